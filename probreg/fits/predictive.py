"""What a fit says about the outcomes of some rows: the one path to means, intervals and draws.

Each row's answer depends on that row and the fit alone.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import special

from probreg.families.links import LINKS, averaged
from probreg.fits.grouped import Normal
from probreg.fits.uncertainty import Draws, Elliptical, Inputs, bounds, row_norms

if TYPE_CHECKING:
    from probreg.fits.base import Fit

_MANY_ROWS, _NARROW = 2000, 0.02

Measure = Callable[[np.ndarray, np.ndarray], np.ndarray]  # of linear predictors and weights


@dataclass(frozen=True, eq=False)
class Predictive:
    """From the fit's draws and the family's distribution."""

    fit: Fit
    rows: Inputs

    def _each(
        self, draws: Draws, measure: Measure, rng: np.random.Generator | None = None
    ) -> np.ndarray:
        """Apply `measure`, which puts the rows last, a few rows at a time."""
        blocks = draws.blocks(len(self.rows.X)) or [slice(0)]
        return np.concatenate(
            [measure(*draws.at(self.rows.take(at), rng)) for at in blocks], axis=-1
        )

    @property
    def _for_means(self) -> Predictive:
        """Without each draw's own sigma for each row, which only a forecast's mean reads."""
        return self if self.rows.before else Predictive(self.fit, self.rows._replace(spread=None))

    def mean(self) -> np.ndarray:
        """At the estimates or, for a posterior, averaged over it."""
        fit = self.fit
        if fit.family.is_additive and not (fit.is_posterior and self.rows.before):
            rows = self.rows.at_estimate()
            return rows.X @ fit.beta + rows.offset + (fit.grouped.mean(rows) if rows.groups else 0)
        draws = fit.require_draws("means") if fit.is_posterior else fit.point
        return self._each(draws, lambda *at: draws.outcomes.mean(*at).mean(axis=1))

    def interval(self, level: float, observation: bool = False) -> np.ndarray:
        """(2, rows): the bounds of the mean, or of one new outcome. NaN for a mode."""
        if (draws := self.fit.plausible) is None:
            return np.full((2, len(self.rows.X)), np.nan)
        if observation:
            return self._each(draws, partial(draws.outcomes.interval, level=level))
        return self._for_means._each(draws, lambda *at: bounds(draws.outcomes.mean(*at), level))

    def above(self, threshold: np.ndarray | float) -> np.ndarray:
        draws, y = self.fit.require_draws("probabilities"), threshold + np.zeros(len(self.rows.X))
        parts = (
            draws.outcomes.above(y[at, None], *draws.at(self.rows.take(at))).mean(axis=1)
            for at in draws.blocks(len(y)) or [slice(0)]
        )
        return np.concatenate(list(parts))

    def simulate(self, rng: np.random.Generator, most: int | None = None) -> np.ndarray:
        """(draws, rows): a new outcome for each draw, or for about `most` of them."""
        draws = self.fit.require_draws("predictive draws")
        draws = draws.thinned(most) if most else draws
        return self._each(draws, lambda *at: draws.outcomes.simulate(rng, *at).T, rng)

    def from_scores(self, scores: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """(draws, rows): outcomes under Gaussian noise that is `scores` once standardised."""
        draws = self.fit.require_draws("predictive draws")
        linear, weights = draws.at(self.rows, rng)
        return (linear + draws.parameters["sigma"] / np.sqrt(weights) * scores).T

    def mean_draws(self, rng: np.random.Generator) -> np.ndarray:
        """(draws, rows)."""
        draws = self.fit.require_draws("draws")
        return self._for_means._each(draws, lambda *at: draws.outcomes.mean(*at).T, rng)

    def sd(self) -> np.ndarray:
        """Of one new outcome."""
        draws = self.fit.require_draws("standard deviations")
        if not self.fit.family.is_additive:
            return self._each(draws, draws.outcomes.sd)
        noise = draws.outcomes.variance()  # type: ignore[attr-defined]
        if self.rows.spread is None and self.rows.before is None:
            return np.sqrt(self.variance() + np.mean(noise) / self.rows.weights)
        return self._each(draws, lambda at, w: np.sqrt(at.var(axis=1) + (noise / w).mean(axis=1)))

    def variance(self) -> np.ndarray:
        """Of the linear predictor."""
        if not self.rows.groups:
            return row_norms(self.rows.X, self.fit.root) ** 2  # type: ignore[attr-defined]
        return self._each(self.fit.require_draws("variances"), lambda linear, _: linear.var(axis=1))


@dataclass(frozen=True, eq=False)
class ThroughLink(Predictive):
    """Where the mean is an increasing function of the linear predictor alone."""

    @property
    def _linear(self) -> Predictive:
        return self.fit.on_link.predictive(self.rows)

    def mean(self) -> np.ndarray:
        """A new group's is averaged over groups."""
        fit, rows = self.fit, self.rows
        among = fit.grouped.new_variance(rows) if rows.groups else np.zeros(len(rows.X))
        if not fit.is_posterior:
            return averaged(fit.family.link, self._linear.mean(), among)
        found, wide = np.empty(len(among)), np.arange(len(among))
        if not rows.groups and fit.nobs > _MANY_ROWS:  # two moments do for a narrow posterior
            own = self._linear.variance()
            found = averaged(fit.family.link, self._linear.mean(), own.clip(max=_NARROW))
            wide = np.flatnonzero(own > _NARROW)
        known = rows._replace(groups=tuple(each._replace(new=0 * each.new) for each in rows.groups))
        draws = fit.require_draws("means")
        for at in (wide[each] for each in draws.blocks(len(wide))):
            linear = draws.at(known.take(at))[0]
            found[at] = averaged(fit.family.link, linear, among[at, None]).mean(axis=1)
        return found

    def interval(self, level: float, observation: bool = False) -> np.ndarray:
        if observation:
            return super().interval(level, observation)
        return LINKS[self.fit.family.link].mean(self._linear.interval(level))


@dataclass(frozen=True, eq=False)
class ClosedForm(Predictive):
    """Where the coefficients are a Student-t. So is a new outcome, if the noise is Gaussian."""

    shape: Elliptical

    def _student(self, observation: bool) -> tuple[np.ndarray, np.ndarray | float]:
        """Its scale and degrees of freedom."""
        noise = self.shape.sigma * self.rows.noise if observation else 0
        known = row_norms(self.rows.X, self.shape.root)
        return np.hypot(known, noise), self.fit.dof_of(self.rows, known**2, observation)

    def interval(self, level: float, observation: bool = False) -> np.ndarray:
        if observation and not self.fit.family.reduces:
            return super().interval(level, observation)
        scale, dof = self._student(observation)
        half = _quantile(dof, (1 + level) / 2) * scale
        return self.mean() + np.outer([-1, 1], half)

    def above(self, threshold: np.ndarray | float) -> np.ndarray:
        if not self.fit.family.reduces:
            return super().above(threshold)
        scale, dof = self._student(observation=True)
        return special.stdtr(dof, (self.mean() - threshold) / scale)


@dataclass(frozen=True, eq=False)
class WithEffects(ClosedForm):
    """Where coefficients and effects are jointly normal, given the variances."""

    shape: Normal  # type: ignore[assignment]

    @cached_property
    def _rows(self) -> Inputs:
        return self.rows.at_estimate()

    @cached_property
    def _known(self) -> np.ndarray:
        return self.shape.variance(self._rows)

    def variance(self) -> np.ndarray:
        return self._known + self.fit.grouped.new_variance(self.rows)

    def _student(self, observation: bool) -> tuple[np.ndarray, np.ndarray | float]:
        noise = self.shape.sigma**2 / self._rows.weights if observation else 0
        return np.sqrt(self.variance() + noise), self.fit.dof_of(
            self.rows, self._known, observation
        )

    def sd(self) -> np.ndarray:
        return self._student(observation=True)[0]


def _quantile(dof: np.ndarray | float, probability: float) -> np.ndarray:
    """Student's. It is slow, so degrees of freedom that agree to five digits share one."""
    if np.ndim(dof) == 0:
        return special.stdtrit(dof, probability)
    codes, distinct = pd.factorize(np.round(np.log(dof), 5))
    return np.append(special.stdtrit(np.exp(distinct), probability), np.nan)[codes]
