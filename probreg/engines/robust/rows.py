"""Laplace and Student-t noise on the rows themselves: the MLE, and a pilot fit for the prior."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from probreg.design.design import Block, Design
from probreg.engines.robust import lad, mode_search
from probreg.engines.robust.cells import levels
from probreg.engines.robust.modes import Modes
from probreg.families import Family, Laplace, StudentT
from probreg.linalg.reduction import Reduction, reduce_arrays
from probreg.support.errors import listing

_MANY_TIES = 0.25


@dataclass(frozen=True, eq=False)
class RobustRows:
    """The weighted rows, with the design in orthonormal coordinates `Q` and coefficients `b`."""

    design: Design
    family: Family

    @cached_property
    def block(self) -> Block:
        return self.design.dense(f"The {self.family.name} family")

    @cached_property
    def _root_weights(self) -> np.ndarray:
        return np.sqrt(self.block.weights)

    @cached_property
    def y(self) -> np.ndarray:
        return (self.block.y - self.block.offset) * self._root_weights

    @cached_property
    def Q(self) -> np.ndarray:
        rank = self.design.rank
        inverse = np.zeros((len(self.design.names), len(rank.kept_coefficients)))
        inverse[rank.kept_coefficients] = rank.inverse_with_intercept
        Q = self.block.X @ inverse
        Q *= self._root_weights[:, None]
        return Q

    @cached_property
    def _median(self) -> np.ndarray:
        """The weighted rows' fit by the median alone, which no outlier moves."""
        median = np.median(self.block.y - self.block.offset) * self.design.formula.intercept
        return median * self._root_weights

    @cached_property
    def _signatures(self) -> np.ndarray:
        return lad.signatures(self.Q, self.y - self._median)

    @cached_property
    def student_t(self) -> mode_search.Found:
        assert isinstance(self.family, StudentT)
        groups = list(levels(self.design, self._root_weights))
        start = self._median @ self.Q
        return mode_search.search(self.Q, self.y, start, self.family.df, self._signatures, groups)

    @cached_property
    def lad(self) -> np.ndarray:
        return lad.solve(self.Q, self.y, self._median @ self.Q, self._signatures)

    @cached_property
    def _on_median(self) -> np.ndarray:
        return lad.fitted_exactly(self.y - self.Q @ self.lad, self.y)

    @property
    def is_exact_but_for_outliers(self) -> bool:
        outcome = self.block.y - self.block.offset
        return lad.exact_but_for_outliers(self._on_median, outcome, self.Q.shape[1])

    def modes(self, kept: np.ndarray) -> Modes | None:
        """The likelihood's modes for a program with these coefficients, if it has several."""
        if not isinstance(self.family, StudentT) or not self.has_rows_to_spare:
            return None
        if not (mixtures := self.student_t.mixtures):
            return None
        return Modes(((self.Q.T * self._root_weights) @ self.block.X)[:, kept], mixtures)

    @property
    def has_rows_to_spare(self) -> bool:
        return self.design.n >= 2 * len(self.design.names) + 2

    @cached_property
    def leverage(self) -> float:
        return float(np.einsum("ij,ij->i", self.Q, self.Q).max()) if self.has_rows_to_spare else 1.0

    @cached_property
    def pilot(self) -> tuple[Reduction, dict[str, float]]:
        """The reduction of an outcome with its outliers tamed, and starting values.

        The priors take their scales from it, and the program its whitening.
        """
        start, df = {}, None
        if not self.has_rows_to_spare:
            fitted = self._median
        elif isinstance(self.family, StudentT):
            best = self.student_t.best
            fitted, df = self.Q @ best.b, best.df
            start = {"sigma": best.sigma, "_df": float(np.clip(df - 1, 0.1, 40))}
        else:
            fitted = self.Q @ self.lad
            start = {"sigma": float(np.abs(self.y - fitted).mean())}
        residuals = self.y - fitted
        spread = lad.robust_sd(residuals, self.y)
        if spread and self.has_rows_to_spare:
            # The scores are orthogonal to the design, so least squares on them stays at the fit.
            z = residuals / (start["sigma"] if df else 0.05 * spread)
            scores = z * self.family.row_weight(z, df)
            residuals = scores * spread / np.sqrt(np.mean(scores**2))
        tamed = (fitted + residuals.clip(-5 * spread, 5 * spread)) / self._root_weights
        intercept = self.design.formula.intercept
        return reduce_arrays(self.block.X, tamed, self.block.weights, intercept), start

    def ties(self) -> list[str]:
        """A warning, if so many rows lie on the fitted median that no predictor can move it."""
        if not isinstance(self.family, Laplace) or not self.has_rows_to_spare:
            return []
        n, outcome = self.design.n, self.design.formula.outcome.label
        tied = int(self._on_median.sum())
        if self.design.rank.fits_exactly:
            return []
        if self.is_exact_but_for_outliers:
            return [
                f"The median fits {tied:,} of {n:,} rows exactly, so its standard errors are zero "
                f"and sigma measures only the other rows. Check whether {outcome!r} is computed "
                "from the predictors."
            ]
        # Rows that line up with different outcomes aren't ties.
        distinct = len(np.unique(self.block.y[self._on_median]))
        if tied - max(distinct, len(self.design.names)) < max(_MANY_TIES * n, 3):
            return []
        return [
            f"{tied:,} of {n:,} rows lie exactly on the fitted median, because {outcome!r} has "
            "many ties. A median hardly responds to predictors then, and its intervals assume a "
            'continuous outcome. To describe the mean, use family="gaussian".'
        ]

    def rivals(self) -> list[str]:
        """A warning, if a point estimate under Student-t noise had a close second."""
        if not isinstance(self.family, StudentT) or not self.has_rows_to_spare:
            return []
        rivals = [each for each in self.student_t.mixtures if each.has_rival]
        if not rivals:
            return []
        split = [each.label for each in rivals if each.label]
        where = f", at {listing(split)}" if split else ""
        return [
            "The Student-t likelihood has a second mode of similar height, which treats other "
            f"rows as the outliers{where}. This estimate and its intervals describe one mode; "
            "`sample()` weighs them all."
        ]
