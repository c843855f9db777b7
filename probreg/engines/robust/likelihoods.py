"""The Laplace and Student-t likelihoods: their maxima, and pilot fits with the outliers tamed."""

from abc import abstractmethod
from functools import cached_property

import numpy as np

from probreg.engines.likelihood import Likelihood, Maximum, Pilot
from probreg.engines.robust import lad, mode_search
from probreg.engines.robust.cells import levels
from probreg.engines.robust.modes import Modes
from probreg.linalg.reduction import reduce_arrays
from probreg.support.errors import listing

_MANY_TIES, _ROWS_BEYOND = 0.25, 2.5


class Robust(Likelihood):
    @property
    @abstractmethod
    def best(self) -> tuple[np.ndarray, dict[str, float]]:
        """The maximum's `b` and parameters."""

    @cached_property
    def _root_weights(self) -> np.ndarray:
        return np.sqrt(self.block.weights)

    @cached_property
    def y(self) -> np.ndarray:
        return (self.block.y - self.block.offset) * self._root_weights

    @property
    def _q(self) -> float:
        return self.family.quantile or 0.5

    @cached_property
    def _median(self) -> np.ndarray:
        """The weighted rows' fit by the outcome's own quantile, which no outlier moves."""
        median = (
            np.quantile(self.block.y - self.block.offset, self._q) * self.design.formula.intercept
        )
        return median * self._root_weights

    @cached_property
    def _signatures(self) -> np.ndarray:
        return lad.signatures(self.Q, self.y - self._median)

    def _maximum(self, method: str, root: np.ndarray) -> Maximum:
        (b, parameters), inverse = self.best, self.design.rank.inverse_with_intercept
        loglik = np.inf
        if parameters["sigma"]:
            noise = self.family.outcomes({k: np.array(each) for k, each in parameters.items()})
            loglik = noise.log_density(self.y, self.Q @ b, np.ones(1)).sum()
            loglik += self.design.reduction.log_weight / 2
        return Maximum(method, inverse @ b, inverse @ root, parameters, loglik)

    def find_pilot(self) -> Pilot:
        b, start = self.best if self.has_rows_to_spare else (None, {})
        fitted = self._median if b is None else self.Q @ b
        residuals = self.y - fitted
        spread = lad.robust_sd(residuals, self.y)
        if spread and start:
            # The scores are orthogonal to the design, so least squares on them stays at the fit.
            noise = self.family.outcomes({k: np.array(each) for k, each in start.items()})
            z = residuals / (0.05 * spread if self.family.interpolates else start["sigma"])
            scores = z * noise.row_weight(z)
            scores = noise.pull(z) if self.family.quantile else scores
            residuals = scores * spread / np.sqrt(np.mean(scores**2))
        tamed = (fitted + residuals.clip(-5 * spread, 5 * spread)) / self._root_weights
        working = reduce_arrays(
            self.block.X, tamed, self.block.weights, self.design.formula.intercept
        )
        return Pilot(
            working, start | {k: np.clip(start[k], 1.1, 41) for k in start.keys() & {"df"}}
        )


class LeastAbsolute(Robust):
    @cached_property
    def best(self) -> tuple[np.ndarray, dict[str, float]]:
        b = lad.solve(self.Q, self.y, self._median @ self.Q, self._signatures, self._q)
        residuals = self.y - self.Q @ b
        if self.family.quantile:
            residuals *= self._q - (residuals < 0)
        return b, {"sigma": float(np.abs(residuals).mean())}

    @cached_property
    def _on_median(self) -> np.ndarray:
        return lad.fitted_exactly(self.y - self.Q @ self.best[0], self.y)

    @property
    def _is_exact_but_for_outliers(self) -> bool:
        outcome = self.block.y - self.block.offset
        return lad.exact_but_for_outliers(self._on_median, outcome, self.Q.shape[1])

    def maximum(self) -> Maximum:
        root = np.zeros((self.Q.shape[1],) * 2)
        if not self._is_exact_but_for_outliers:
            Q, y, b = self.Q, self.y, self.best[0]
            if self._q == 0.5:
                root = lad.sandwich_root(Q, y - Q @ b, y)
            else:
                root = lad.tail_sandwich_root(Q, y, b, self._signatures, self._q)
        return self._maximum("simplex", root)

    def notes(self, at_maximum: bool) -> list[str]:
        """A warning, if so many rows lie on the fitted median that no predictor can move it."""
        if not self.has_rows_to_spare or self.design.rank.fits_exactly:
            return []
        n, outcome = self.design.n, self.design.formula.outcome.label
        tied = int(self._on_median.sum())
        line = self.family.label if self.family.quantile else "median"
        beyond = n * min(self._q, 1 - self._q)
        few = [
            f"Only about {beyond:.2g} of the {n:,} rows lie beyond the {line}, for "
            f"{self.Q.shape[1]:,} coefficients, so its intervals are too narrow. Use a quantile "
            "nearer the median, or fewer terms."
        ] * bool(self.family.quantile and beyond < _ROWS_BEYOND * self.Q.shape[1])
        if self._is_exact_but_for_outliers:
            return [
                f"The {line} fits {tied:,} of {n:,} rows exactly, so its standard errors are zero "
                f"and sigma measures only the other rows. Check whether {outcome!r} is computed "
                "from the predictors."
            ]
        # Rows that line up with different outcomes aren't ties.
        distinct = len(np.unique(self.block.y[self._on_median]))
        if tied - max(distinct, len(self.design.names)) < max(_MANY_TIES * n, 3):
            return few
        return [
            f"{tied:,} of {n:,} rows lie exactly on the fitted {line}, because {outcome!r} has "
            f"many ties. A {line} hardly responds to predictors then, and its intervals assume a "
            'continuous outcome. To describe the mean, use family="gaussian".'
        ]


class HeavyTailed(Robust):
    @cached_property
    def found(self) -> mode_search.Found:
        groups = list(levels(self.design, self._root_weights))
        start, df = self._median @ self.Q, self.family.fixed.get("df")
        return mode_search.search(self.Q, self.y, start, df, self._signatures, groups)

    @property
    def best(self) -> tuple[np.ndarray, dict[str, float]]:
        best = self.found.best
        return best.b, {name: getattr(best, name) for name in self.family.parameters}

    def maximum(self) -> Maximum:
        values, vectors = np.linalg.eigh(self.found.best.information)
        # As least squares does, allow for the degrees of freedom that the coefficients used.
        spare = self.design.rank.residual_df / self.design.n
        return self._maximum("newton", vectors / np.sqrt(values.clip(1e-12 * values.max()) * spare))

    def modes(self, kept: np.ndarray) -> Modes | None:
        if not self.has_rows_to_spare or not self.found.mixtures:
            return None
        return Modes(((self.Q.T * self._root_weights) @ self.block.X)[:, kept], self.found.mixtures)

    def notes(self, at_maximum: bool) -> list[str]:
        """A warning, if the maximum had a close second."""
        searched = self.found.mixtures if at_maximum and self.has_rows_to_spare else ()
        if not (rivals := [each for each in searched if each.has_rival]):
            return []
        split = [each.label for each in rivals if each.label]
        where = f", at {listing(split)}" if split else ""
        return [
            "The Student-t likelihood has a second mode of similar height, which treats other "
            f"rows as the outliers{where}. This estimate and its intervals describe one mode; "
            "`sample()` weighs them all."
        ]
