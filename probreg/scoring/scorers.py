"""Score each row as if the fit had never seen it: in closed form, or approximately."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from probreg.design.design import Block
from probreg.families import Gaussian, Laplace, StudentT
from probreg.fits import MLE, Fit, Posterior
from probreg.fits.uncertainty import Draws, times
from probreg.priors.independent import Flat
from probreg.priors.penalties import Ridge
from probreg.priors.sigma import Power, is_users_own
from probreg.scoring.integrated import given_scales
from probreg.scoring.leverage import ALONE, hat_of, least_squares_hat, leverage_of, problem_of

MOST_PARETO_K = 0.7
_MOST_STEP_LEVERAGE = 0.3
_SETTLED_DF = 200  # past which the default prior's scores are the flat prior's
_SCREENED_ROWS, _SCREENING_DRAWS, _CALM = 5000, 250, 0.2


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
    """A conjugate fit, whose predictive without a row is a Student-t."""

    fit: Fit
    sse: float
    df: float

    method = "the closed form"

    @classmethod
    def of(cls, fit: Fit) -> "ClosedForm | None":
        if not isinstance(fit.family, Gaussian):
            return None
        if isinstance(fit, MLE):
            return cls(fit, fit.sse, fit.residual_df)
        if not isinstance(fit, Posterior) or is_users_own(fit.sigma_prior):
            return None
        design = fit.design
        if isinstance(fit.prior, Ridge) and fit.prior.lam:
            problem = problem_of(fit)
            slopes, sigma_prior = problem.penalised_slopes, problem.joint.sigma
            assert isinstance(sigma_prior, Power)
            beta = problem.data.coefficients(slopes.coding.to_slopes(problem.at_given_lam.theta))
            sse = slopes.conditional.leftover(fit.prior.lam**-0.5).objective + sigma_prior.sse
            return cls(replace(fit, beta=beta), sse, design.reduction.df - sigma_prior.k)
        rank = design.rank
        if isinstance(fit.prior, Flat) or (
            not fit.prior.shrinks and rank.residual_df > max(_SETTLED_DF, design.n / 2)
        ):
            data = rank.independent
            beta = data.coefficients(rank.inverse @ data.y[:-1])
            return cls(replace(fit, beta=beta), float(data.y[-1] ** 2), rank.residual_df)
        return None

    def score(self, block: Block, with_pit: bool) -> Scores:
        h = leverage_of(hat_of(self.fit).Q(block))
        left = np.where((h < ALONE) & (self.df > 1) & (self.sse > 0), 1 - h, np.nan)
        df = max(self.df - 1, 1e-9)
        residual = (block.y - self.fit.mean_of(block)) / left
        remaining = np.maximum(self.sse - block.weights * residual**2 * left, 1e-16 * self.sse)
        scale = np.sqrt(remaining / df / left / block.weights)
        z, unknown = residual / scale, np.full(len(h), np.nan)
        elpd = StudentT().log_density(z, df) - np.log(scale)
        return Scores(elpd, residual, StudentT().cdf(z, df) if with_pit else unknown, unknown)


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
        residuals, n = block.y - fit.mean_of(block), fit.nobs
        # Sigma is the mean absolute residual, so it shrinks by the row's share of their sum.
        share = np.abs(residuals) * np.sqrt(block.weights) / (n * fit.sigma)
        shrink = (1 - share).clip(1e-12) * n / (n - 1)
        moved = block._replace(
            y=block.y + np.copysign(reach, residuals), weights=block.weights / shrink**2
        )
        draws = fit.plausible.thinned(_SCREENING_DRAWS if fit.nobs > _SCREENED_ROWS else 1000)
        for at in draws.blocks(len(block.y)):
            errors, z, log_density = draws.evaluate(moved.take(at), fit.kept)
            found[:3, at] = _weighted(draws, errors, z, log_density, np.zeros_like(z), with_pit)
        found[:, leverage_of(Q) > _MOST_STEP_LEVERAGE] = np.nan
        return Scores(*found)


@dataclass(frozen=True, eq=False)
class Importance:
    """ArviZ's Pareto-smoothed importance sampling (Vehtari, Gelman and Gabry, 2017)."""

    fit: Fit

    method = "Pareto-smoothed importance sampling"

    @cached_property
    def _draws(self) -> Draws:
        fit = self.fit
        given = given_scales(fit) if isinstance(fit, Posterior) else None
        return given or fit.require_draws("leave-one-out predictions")

    def score(self, block: Block, with_pit: bool) -> Scores:
        draws, found = self._draws, np.full((4, len(block.y)), np.nan)
        pending = np.arange(len(block.y))
        if self.fit.nobs > _SCREENED_ROWS:
            # Most of many rows barely move the posterior: a few plain weights settle those.
            few = self.fit.require_draws("predictions").thinned(_SCREENING_DRAWS)
            for at in few.blocks(len(pending)):
                errors, z, log_density = few.evaluate(block.take(at), self.fit.kept)
                calm = np.flatnonzero(log_density.std(axis=1) < _CALM)
                found[:3, at.start + calm] = _weighted(
                    few, errors[calm], z[calm], log_density[calm], -log_density[calm], with_pit
                )
            pending = np.flatnonzero(np.isnan(found[0]))
        for at in draws.blocks(len(pending)):
            errors, z, log_density = draws.evaluate(block.take(pending[at]), self.fit.kept)
            alone = np.isnan(log_density).any(axis=1)
            log_density[alone] = -np.arange(log_density.shape[1])
            log_weights, k = _smoothed(log_density)
            k[alone] = np.inf
            scores = _weighted(draws, errors, z, log_density, log_weights, with_pit)
            limit = min(MOST_PARETO_K, 1 - 1 / np.log10(max(len(draws.sigma), 11)))
            found[:, pending[at]] = [*np.where(k <= limit, scores, np.nan), k]
        if isinstance(self.fit, Posterior) and not self.fit.prior.shrinks:
            # A row with a coefficient to itself would be scored by a vague prior's width alone.
            found[:3, leverage_of(least_squares_hat(self.fit).Q(block)) >= ALONE] = np.nan
        return Scores(*found)


def scorer_for(fit: Fit) -> ClosedForm | OneStep | Importance:
    if isinstance(fit, MLE) and isinstance(fit.family, Laplace):
        return OneStep(fit)
    return ClosedForm.of(fit) or Importance(fit)


def _smoothed(log_density: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    from arviz_stats.base import array_stats

    try:
        with np.errstate(all="ignore"):
            return array_stats.psislw(log_density.copy())
    except ValueError:  # too few draws, or too few distinct ones, to fit a tail
        return -log_density, np.full(len(log_density), np.inf)


def held_out(fit: Fit, block: Block) -> np.ndarray:
    """The first three `Scores` of rows that this fit never saw."""
    draws = fit.require_draws("predictions")
    errors, z, log_density = draws.evaluate(block, fit.kept)
    scores = _weighted(draws, errors, z, log_density, np.zeros_like(z), with_pit=False)
    identified = len(fit.kept) == block.X.shape[1] or fit.design.rank.identifies(block.X)
    return np.where(identified, scores, np.nan)


def _weighted(
    draws: Draws,
    errors: np.ndarray,
    z: np.ndarray,
    log_density: np.ndarray,
    log_weights: np.ndarray,
    with_pit: bool,
) -> np.ndarray:
    log_weights = log_weights - logsumexp(log_weights, axis=1, keepdims=True)
    weights = np.exp(log_weights)
    pit = (
        (weights * draws.family.cdf(z, draws.df)).sum(axis=1)
        if with_pit
        else np.full(len(z), np.nan)
    )
    return np.array(
        [logsumexp(log_weights + log_density, axis=1), (weights * errors).sum(axis=1), pit]
    )
