"""Laplace and Student-t noise on the rows themselves: the MLE, and a pilot fit for the prior."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from probreg.design.design import Block, Design
from probreg.design.formula import is_factor
from probreg.design.reduction import Reduction, reduce_arrays
from probreg.engines import lad, student_t
from probreg.errors import listing
from probreg.families import Family, Laplace, StudentT

_RARE_LEVEL = 12  # rows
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

    @property
    def start(self) -> np.ndarray:
        return self._median @ self.Q

    @cached_property
    def student_t(self) -> student_t.Optimum:
        assert isinstance(self.family, StudentT)
        return student_t.solve(self.Q, self.y, self.start, self.family.df)

    @cached_property
    def _near_median(self) -> np.ndarray:
        return self.Q @ lad.approximate(self.Q, self.y, self.start, tolerance=0.05)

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
            fitted, df = self.Q @ self.student_t.b, self.student_t.df
            start = {"sigma": self.student_t.sigma, "_df": float(np.clip(df - 1, 0.1, 40))}
        else:
            fitted = self._near_median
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
        tied = int(lad.fitted_exactly(self.y - self._near_median, self.y).sum())
        if tied - len(self.design.names) < max(_MANY_TIES * n, 3) or self.design.rank.fits_exactly:
            return []
        return [
            f"{tied:,} of {n:,} rows lie exactly on the fitted median, because {outcome!r} has "
            "many ties. A median hardly responds to predictors then, and its intervals assume a "
            'continuous outcome. To describe the mean, use family="gaussian".'
        ]

    def hidden_modes(self) -> list[str]:
        """Warnings of second modes under Student-t noise, which no sampler's diagnostics show."""
        if not isinstance(self.family, StudentT) or not self.has_rows_to_spare:
            return []
        optimum, notes = self.student_t, []
        z = (self.y - self.Q @ optimum.b) / optimum.sigma
        discounted, split = self.family.row_weight(z, optimum.df) < 0.5, []
        for variable in self.design.formula.predictors:
            values = variable.values(self.design.rows, self.design.encoder.states)
            if is_factor(variable):
                codes, levels = values.codes, values.categories
            elif values.ndim == 1 and ((values == 0) | (values == 1)).all():
                codes, levels = values.astype(int), ["0", "1"]
            else:
                continue
            rows, far = np.bincount(codes), np.bincount(codes, discounted)
            doubtful = (rows == 2) | ((rows > 2) & (rows <= _RARE_LEVEL) & (2.5 * far >= rows))
            split += [
                f"{variable.label} = {levels[at]} ({rows[at]} rows)"
                for at in np.flatnonzero(doubtful)
            ]
        if split:
            notes.append(
                f"Under Student-t noise a rare level's rows can each be taken for the outlier, "
                f"giving modes that a fit may miss: {listing(split)}. Merge such levels, or use "
                'family="laplace".'
            )
        if optimum.has_rival:
            notes.append(
                "The Student-t likelihood has a second mode of similar height, which treats other "
                'rows as the outliers. Look at the residuals, and compare with family="laplace".'
            )
        return notes
