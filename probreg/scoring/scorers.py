"""Score each row as if the fit had never seen it: in closed form, or approximately."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from probreg.design.block import Block
from probreg.engines.robust.adjustment import WIDENING
from probreg.fits import MLE, Fit, Posterior
from probreg.fits.left_out import Conjugate, GivenOtherEffects, given_scales, shape_optimism
from probreg.fits.leverage import ALONE, Hat, least_squares_hat, leverage_of
from probreg.fits.uncertainty import Draws, Evaluated, times
from probreg.scoring.pareto import log_sum_exp, pareto_limit, smoothed
from probreg.scoring.through_link import one_step, without_own_effect

MOST_REFITS = 10
_MOST_STEP_LEVERAGE = 0.3
_SCREENED_ROWS, _SCREENING_DRAWS, CALM = 5000, 250, 0.2
_SCREENED_LINKED_ROWS = 500  # their densities and cdfs cost more
_SCREENED_CELLS, _LEAST_DRAWS = 50_000_000, 50


class Scores(NamedTuple):
    """By row: log predictive density, residual, probability of a lower outcome, and Pareto k.

    The density is NaN where it can't be trusted.
    """

    elpd: np.ndarray
    residual: np.ndarray
    pit: np.ndarray
    pareto_k: np.ndarray


@dataclass(frozen=True, eq=False)
class ClosedForm:
    conjugate: Conjugate

    @property
    def method(self) -> str:
        formula = self.conjugate.fit.design.formula
        step = ", less a one-step allowance for fitting the noise" * formula.models_noise
        return "the closed form" + ", at the estimated variances" * formula.is_mixed + step

    def score(self, block: Block, with_pit: bool) -> Scores:
        errors, elpd, pit = (each[:, 0] for each in self.conjugate.evaluate(block, with_pit))
        return Scores(elpd, errors, pit, np.full(len(elpd), np.nan))


@dataclass(frozen=True, eq=False)
class OneStep:
    """Least absolute deviations, moved by one Newton step to forget each row's pull.

    Its sandwich covariance isn't the likelihood's curvature, so importance weights would be wrong.
    """

    fit: MLE

    method = "a one-step approximation"

    def score(self, block: Block, with_pit: bool) -> Scores:
        fit, found = self.fit, np.full((4, len(block.y)), np.nan)
        if not fit.sigma:
            return Scores(*found)
        Q = least_squares_hat(fit).Q(block)
        # In orthonormal coordinates, the sandwich's root is the inverse of that curvature.
        reach = np.einsum("ij,ij->i", times(block.X[:, fit.kept], fit.root), Q)
        residuals = block.y - fit.mean_of(block)
        q = fit.family.quantile or 0.5
        reach = reach * np.abs(q - (residuals < 0)) / np.sqrt(q * (1 - q))
        shrink = _sigma_without(fit, block)
        moved = block._replace(
            y=block.y + np.copysign(reach, residuals), weights=block.weights / shrink**2
        )
        draws = fit.plausible.thinned(_SCREENING_DRAWS if fit.nobs > _SCREENED_ROWS else 1000)
        for at in draws.blocks(len(block.y)):
            found[:3, at] = _weighted(draws.evaluate(moved.take(at), fit.kept, with_pit))
        found[0] -= shape_optimism(fit, block)
        found[:, leverage_of(Q) > _MOST_STEP_LEVERAGE] = np.nan
        return Scores(*found)


def _sigma_without(fit: Fit, block: Block) -> np.ndarray:
    """As a multiple of sigma, which is the mean loss and so shrinks by the row's share."""
    residuals, q, n = block.y - fit.mean_of(block), fit.family.quantile, fit.nobs
    loss = np.abs(residuals) * (np.abs(q - (residuals < 0)) if q else 1) * np.sqrt(block.weights)
    return (1 - loss / (n * fit.sigma)).clip(1e-12) * n / (n - 1)


@dataclass(frozen=True, eq=False)
class LinkedStep:
    """An MLE under a link."""

    fit: MLE

    @property
    def method(self) -> str:
        is_mixed = self.fit.design.formula.is_mixed
        return "a one-step approximation" + ", at the estimated variances" * is_mixed

    def score(self, block: Block, with_pit: bool) -> Scores:
        found = one_step(self.fit, block, with_pit)
        found[:, _is_alone(self.fit, block)] = np.nan
        return Scores(found[0], found[1], found[2], np.full(len(block.y), np.nan))


@dataclass(frozen=True, eq=False)
class Importance:
    """Pareto-smoothed importance sampling (Vehtari, Gelman and Gabry, 2017)."""

    fit: Fit

    method = "Pareto-smoothed importance sampling"

    @cached_property
    def _draws(self) -> Draws:
        fit = self.fit
        if _has_normal_effects(fit):
            return GivenOtherEffects.of(fit)
        given = given_scales(fit) if isinstance(fit, Posterior) else None
        return given or fit.require_draws("leave-one-out predictions")

    @cached_property
    def _few(self) -> Draws:
        fit = self.fit
        if _has_normal_effects(fit):
            most = np.clip(_SCREENED_CELLS // fit.nobs, _LEAST_DRAWS, _SCREENING_DRAWS)
            return GivenOtherEffects.of(fit, int(most))
        return fit.require_draws("predictions").thinned(_SCREENING_DRAWS)

    @property
    def _power(self) -> float:
        """Of the weights. In draws that were widened, full weights would move the line too far."""
        statistics = self.fit.run.statistics if isinstance(self.fit, Posterior) else {}
        return 1 / float(np.mean(statistics.get(WIDENING, 1.0)))

    def score(self, block: Block, with_pit: bool) -> Scores:
        draws, found, power = self._draws, np.full((4, len(block.y)), np.nan), self._power
        if power != 1:  # sigma's draws weren't widened, so the rest of its move is made directly
            shrink = _sigma_without(self.fit, block) ** (1 - power)
            block = block._replace(weights=block.weights / shrink**2)
        pending = np.arange(len(block.y))
        is_linked = self.fit.family.is_linked
        if self.fit.nobs > (_SCREENED_LINKED_ROWS if is_linked else _SCREENED_ROWS):
            # Most of many rows barely move the posterior: a few plain weights settle those.
            few = self._few
            for at in few.blocks(len(pending)):
                each = few.evaluate(block.take(at), self.fit.kept, with_pit)
                calm = each.log_density.std(axis=1) < CALM
                found[:3, at] = np.where(calm, _weighted(each, -power * each.log_density), np.nan)
            pending = np.flatnonzero(np.isnan(found[0]))
        for at in draws.blocks(len(pending)):
            each = draws.evaluate(block.take(pending[at]), self.fit.kept, with_pit)
            found[:, pending[at]] = _by_importance(each, power)
        if is_linked and self.fit.design.groups and self.fit.design.source is not None:
            # A row can move its own group's effect further than any weights can follow.
            for row in np.flatnonzero(np.isnan(found[0])):
                own = without_own_effect(self.fit, block.take(np.array([row])), with_pit)
                found[:, [row]] = _by_importance(own)
        if isinstance(self.fit, Posterior) and not self.fit.prior.shrinks:
            # A row with a coefficient to itself would be scored by a vague prior's width alone.
            found[:3, _is_alone(self.fit, block)] = np.nan
        return Scores(*found)


def _by_importance(each: Evaluated, power: float = 1.0) -> np.ndarray:
    """The four `Scores`."""
    count, alone = each.log_density.shape[1], ~np.isfinite(each.log_density).all(axis=1)
    each.log_density[alone] = -np.arange(count)
    log_weights, k = smoothed(each.log_density if power == 1 else power * each.log_density)
    scores, k = _weighted(each, log_weights), np.where(alone, np.inf, k)
    return np.array([*np.where(k <= pareto_limit(count), scores, np.nan), k])


def _is_alone(fit: Fit, block: Block) -> np.ndarray:
    rank = fit.design.fixed.rank
    return leverage_of(Hat(rank.kept_coefficients, rank.inverse_with_intercept).Q(block)) >= ALONE


def _has_normal_effects(fit: Fit) -> bool:
    """Whether they are normal given the rest, with weights that no draw changes."""
    design = fit.design
    has_shape = design.series or (design.sigma and design.sigma.size)
    return bool(design.groups) and fit.family.reduces and not has_shape


def scorer_for(fit: Fit) -> ClosedForm | OneStep | LinkedStep | Importance:
    if isinstance(fit, MLE) and fit.family.is_linked:
        return LinkedStep(fit)
    if isinstance(fit, MLE) and fit.family.interpolates:
        return OneStep(fit)
    return ClosedForm(conjugate) if (conjugate := Conjugate.of(fit)) else Importance(fit)


def held_out(fit: Fit, block: Block) -> np.ndarray:
    """The first three `Scores` of rows that this fit never saw."""
    scores = _weighted(fit.require_draws("predictions").evaluate(block, fit.kept))
    fixed = fit.design.fixed
    identified = len(fit.kept) == block.X.shape[1] or fixed.rank.identifies(
        block.X[:, : len(fixed.names)]
    )
    return np.where(identified, scores, np.nan)


def _weighted(found: Evaluated, log_weights: np.ndarray | None = None) -> np.ndarray:
    """The first three `Scores`, with the draws weighted equally or as given."""
    log_weights = np.zeros(found.errors.shape) if log_weights is None else log_weights
    log_weights = log_weights - log_weights.max(axis=1, keepdims=True)
    weights = np.exp(log_weights)
    total = weights.sum(axis=1)
    elpd = log_sum_exp(log_weights + found.log_density)[:, 0] - np.log(total)
    residual, pit = ((weights * each).sum(axis=1) / total for each in (found.errors, found.place))
    return np.array([elpd, residual, pit])
