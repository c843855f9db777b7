"""What a fit says about the outcomes of some rows: the one path to means, intervals and draws.

Each row's answer depends on that row and the fit alone.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from probreg.fits.uncertainty import Draws, Elliptical, Inputs, bounds, row_norms

if TYPE_CHECKING:
    from probreg.fits.base import Fit

Measure = Callable[[np.ndarray, np.ndarray], np.ndarray]  # of linear predictors and weights


@dataclass(frozen=True, eq=False)
class Predictive:
    """From the fit's draws and the family's distribution."""

    fit: Fit
    rows: Inputs

    def _each(self, draws: Draws, measure: Measure) -> np.ndarray:
        """Apply `measure`, which puts the rows last, a few rows at a time."""
        blocks = draws.blocks(len(self.rows.X)) or [slice(0)]
        return np.concatenate([measure(*draws.at(self.rows.take(at))) for at in blocks], axis=-1)

    def mean(self) -> np.ndarray:
        """At the estimates or, for a posterior, averaged over it."""
        fit = self.fit
        if fit.family.is_additive:
            return self.rows.X @ fit.beta + self.rows.offset
        draws = fit.require_draws("means") if fit.is_posterior else fit.point
        return self._each(draws, lambda *at: draws.outcomes.mean(*at).mean(axis=1))

    def interval(self, level: float, observation: bool = False) -> np.ndarray:
        """(2, rows): the bounds of the mean, or of one new outcome. NaN for a mode."""
        if (draws := self.fit.plausible) is None:
            return np.full((2, len(self.rows.X)), np.nan)
        values = draws.outcomes.spread if observation else draws.outcomes.mean
        return self._each(draws, lambda *at: bounds(values(*at), level))

    def above(self, threshold: float) -> np.ndarray:
        draws, y = self.fit.require_draws("probabilities"), np.full((1, 1), threshold)
        return self._each(draws, lambda *at: draws.outcomes.above(y, *at).mean(axis=1))

    def simulate(self, rng: np.random.Generator, most: int | None = None) -> np.ndarray:
        """(draws, rows): a new outcome for each draw, or for about `most` of them."""
        draws = self.fit.require_draws("predictive draws")
        draws = draws.thinned(most) if most else draws
        return self._each(draws, lambda *at: draws.outcomes.simulate(rng, *at).T)

    def mean_draws(self) -> np.ndarray:
        """(draws, rows)."""
        draws = self.fit.require_draws("draws")
        return self._each(draws, lambda *at: draws.outcomes.mean(*at).T)

    def sd(self) -> np.ndarray:
        """Of one new outcome."""
        draws = self.fit.require_draws("standard deviations")
        if not self.fit.family.is_additive:
            return self._each(draws, lambda *at: draws.outcomes.spread(*at).std(axis=1))
        noise = np.mean(draws.outcomes.variance()) / self.rows.weights  # type: ignore[attr-defined]
        return np.sqrt(row_norms(self.rows.X, self.fit.root) ** 2 + noise)  # type: ignore[attr-defined]


@dataclass(frozen=True, eq=False)
class ClosedForm(Predictive):
    """Where the coefficients are a Student-t. So is a new outcome, if the noise is Gaussian."""

    shape: Elliptical

    def _scale(self, observation: bool) -> np.ndarray:
        noise = self.shape.sigma * self.rows.noise if observation else 0
        return np.hypot(row_norms(self.rows.X, self.shape.root), noise)

    def interval(self, level: float, observation: bool = False) -> np.ndarray:
        if observation and not self.fit.family.reduces:
            return super().interval(level, observation)
        half = special.stdtrit(self.shape.dof, (1 + level) / 2) * self._scale(observation)
        return self.mean() + np.outer([-1, 1], half)

    def above(self, threshold: float) -> np.ndarray:
        if not self.fit.family.reduces:
            return super().above(threshold)
        return special.stdtr(self.shape.dof, (self.mean() - threshold) / self._scale(True))
