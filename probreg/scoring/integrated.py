"""Left-out predictions with the coefficients integrated out, given each draw of the scales.

One row can move many coefficients far, which importance weights on them can't follow. It moves
the scales much less, and given those its left-out prediction is a normal in closed form.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from probreg.design.design import Block
from probreg.engines.gaussian.collapsed import factor_scales
from probreg.engines.gaussian.mixture_solver import Wide, solver_for
from probreg.fits import Posterior
from probreg.fits.uncertainty import Draws
from probreg.linalg.rank import TOLERANCE
from probreg.priors.base import JointPrior
from probreg.priors.function import Custom
from probreg.priors.independent import Independent
from probreg.priors.mixture import Mixture
from probreg.priors.penalties import RidgeSlopes
from probreg.scoring.leverage import problem_of

_ROWS_PER_SLOPE = 5  # above which plain weights do as well, and cost less
_MOST_WORK, _DRAWS = 1e11, (250, 2000)
_LOCAL_STEPS, _SETTLING_STEPS = 20, 4


@dataclass(frozen=True, eq=False)
class GivenScales(Draws, ABC):
    """Draws of sigma and of `scales`, given which the slopes are normal."""

    prior: JointPrior
    scales: np.ndarray

    @abstractmethod
    def _predict(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The posterior mean and variance of X @ slopes, as (rows, draws)."""

    def evaluate(self, block: Block, kept: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's left-out error, the same standardised, and its log density."""
        level, X = self.prior.level, block.X[:, kept]
        mean, variance = self._predict(X if level is None else X[:, 1:] - level.predictor_means)
        if level is not None:
            height, sd = level.given(self.sigma)
            mean, variance = mean + height, variance + sd**2
        noise = self.sigma**2 / block.weights[:, None]
        left = 1 - variance / noise
        left = np.where(left > 1e-12, left, np.nan)
        errors, sd = ((block.y - block.offset)[:, None] - mean) / left, np.sqrt(noise / left)
        return errors, errors / sd, self.family.log_density(errors / sd) - np.log(sd)


class _GivenGlobalScale(GivenScales):
    """`scales` multiplies every normal prior's own."""

    def _predict(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        slopes = self.prior.slopes
        assert isinstance(slopes, Independent | RidgeSlopes)
        return slopes.conditional.predict(slopes.in_theta(X), self.sigma, self.scales)


class _GivenLocalScales(GivenScales):
    """`scales` holds each coefficient's prior variance over sigma², as (draws, coefficients)."""

    def blocks(self, rows: int) -> list[slice]:
        return [slice(0, rows)]  # each call factors every draw afresh

    def _predict(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        slopes = self.prior.slopes
        assert isinstance(slopes, Mixture)
        data, solver = slopes.coded, Wide(slopes.coded)
        # Each row is a combination of the reduction's rows.
        mix = np.linalg.lstsq(data.X.T, slopes.in_theta(X).T, TOLERANCE)[0]
        mean, variance = np.empty((2, len(self.sigma), len(X)))
        for at, phi in enumerate(self.scales):
            (factor,) = solver.factor(phi[None]).factors
            white = solve_triangular(factor, np.column_stack([mix, data.y]), trans=1)
            mean[at] = data.y @ mix - white[:, -1] @ white[:, :-1]
            variance[at] = (mix**2 - white[:, :-1] ** 2).sum(axis=0)
        return mean.T, variance.T * self.sigma**2


def given_scales(fit: Posterior) -> GivenScales | None:
    """None unless the slopes are normal given the scales, and integrating them out pays."""
    if fit.family.name != "gaussian" or isinstance(fit.prior, Custom):
        return None
    draws, prior = fit.plausible, problem_of(fit).bound
    slopes, sigma = prior.slopes, fit.plausible.sigma
    if isinstance(slopes, Independent):
        fields = draws.beta, sigma, None, fit.family, prior, np.ones_like(sigma)
        return _GivenGlobalScale(*fields) if slopes.engine == "exact" else None
    assert isinstance(slopes, RidgeSlopes | Mixture)
    tau = slopes.tau_given(sigma) if slopes.lam else fit.run.draws["tau"].ravel()
    if isinstance(slopes, RidgeSlopes):
        return _GivenGlobalScale(draws.beta, sigma, None, fit.family, prior, sigma * tau)
    data = slopes.coded
    if data.n > _ROWS_PER_SLOPE * data.p:
        return None
    count = np.clip(_MOST_WORK / len(data.R) ** 2 / max(data.p, data.n), *_DRAWS)
    at = slice(None, None, max(int(len(sigma) / count), 1))
    phi = _prior_variances(slopes, draws.beta[at, int(data.intercept) :], sigma[at], tau[at])
    return _GivenLocalScales(draws.beta[at], sigma[at], None, fit.family, prior, phi)


def _prior_variances(
    prior: Mixture, slopes: np.ndarray, sigma: np.ndarray, tau: np.ndarray
) -> np.ndarray:
    """Draw again the local variances that a fit doesn't keep, given the draws that it does."""
    rng, coding, solver = np.random.default_rng(0), prior.coding, solver_for(prior.coded)
    theta, scale = coding.shortest_theta(slopes), (sigma * tau)[:, None]
    v = prior.draw_local(rng, theta.shape)
    # With a column for every level the slopes don't determine theta, so Gibbs steps must.
    for settling in range(1 + _SETTLING_STEPS * (coding.size > coding.slopes)):
        for at in np.arange(len(v))[:, None] if settling else ():
            theta[at] = solver.draw(factor_scales(solver, tau[at], v[at]), sigma[at], rng)
        for _ in range(_LOCAL_STEPS if prior.heavy_tailed else 1):
            v = prior.update_local(rng, theta / scale, v)
    return tau[:, None] ** 2 * v
