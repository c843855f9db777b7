"""Independent posterior draws for Gaussian noise with flat or Gaussian priors.

The coefficients are integrated out, the scales are drawn by inverting their CDFs, and the
coefficients are then drawn given the scales.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from probreg.engines.gaussian.quadrature import NEGLIGIBLE, Grid
from probreg.engines.run import Request, Run
from probreg.linalg.conditional import Conditional
from probreg.linalg.reduction import row_blocks
from probreg.priors.base import JointPrior, Slopes
from probreg.priors.mixture import Shrinkage
from probreg.priors.scalar import ScalarPrior
from probreg.support.errors import ProbregError
from probreg.support.parallel import thread_map

_REACH = 50.0  # in log scale, either side of the data's own
_TAU_POINTS = 256
_SIGMA_POINTS = 256


def sample(prior: JointPrior, request: Request) -> Run:
    slopes, count = prior.slopes, request.chains * request.draws
    rng, extras = np.random.default_rng(request.seed), {}
    if isinstance(slopes, Shrinkage) and slopes.lam is None:
        sigma, tau = _draw_sigma_and_tau(prior, slopes, rng, count)
        gamma, extras = sigma * tau, {"tau": tau, **slopes.implied(sigma, tau)}
    else:
        scale = partial(global_scale, slopes)
        sigma = np.exp(sigma_posterior(prior, scale).draw(rng, count))
        gamma = scale(sigma)
    theta = _draw_coefficients(slopes.conditional, sigma, gamma, rng)
    draws = prior.sites(theta, sigma, rng) | extras
    shape = request.chains, request.draws
    return Run(
        "exact", {name: each.reshape(shape + each.shape[1:]) for name, each in draws.items()}
    )


def global_scale(slopes: Slopes, sigma: np.ndarray) -> np.ndarray:
    """What multiplies the scales of a prior that has no tau to learn."""
    return sigma * slopes.tau_given(sigma) if isinstance(slopes, Shrinkage) else np.ones_like(sigma)


def log_sigma_range(prior: JointPrior, sse: float) -> tuple[float, float]:
    """All the values of log sigma that could matter, for an outcome with this sum of squares."""
    return _within(prior.sigma, sse**0.5)


def _within(prior: ScalarPrior, rough: float) -> tuple[float, float]:
    """The logs far to either side of a rough value that the prior allows."""
    with np.errstate(divide="ignore"):
        least, most = np.log(prior.interior)
    middle = float(np.clip(np.log(rough), least, most))
    return max(middle - _REACH, least), min(middle + _REACH, most)


def sigma_posterior(prior: JointPrior, gamma: Callable) -> Grid:
    """The posterior of log sigma, when the slopes' prior has the scale `gamma(sigma)`."""
    conditional = prior.slopes.conditional

    def log_density(log_sigma: np.ndarray) -> np.ndarray:
        sigma = np.exp(log_sigma)
        return conditional.log_marginal(sigma, gamma(sigma)) + prior.log_sigma_density(sigma)

    low, high = log_sigma_range(prior, conditional.collapsed(0.0)[0])
    grid = Grid.of_modes(log_density, low, high)
    _require_proper(prior, grid, high)
    return grid


def _require_proper(prior: JointPrior, grid: Grid, high: float) -> None:
    still_high = grid.log_density[:, -1] > grid.log_density.max() - NEGLIGIBLE / 2
    open_ended = np.isinf(prior.sigma.bounds[1]) and (still_high & (grid.x[:, -1] >= high)).any()
    if open_ended or not np.isfinite(grid.log_density.max()):
        raise ProbregError(
            "The posterior is improper: these rows and priors can't determine sigma. Give "
            "`sigma_prior` a proper distribution on the outcome's scale, such as an Exponential."
        )


def _draw_sigma_and_tau(
    prior: JointPrior, slopes: Shrinkage, rng: np.random.Generator, count: int
) -> tuple[np.ndarray, np.ndarray]:
    conditional = slopes.conditional
    low, high = log_sigma_range(prior, conditional.collapsed(0.0)[0])

    def sigma_given(log_tau: np.ndarray, points: int = _SIGMA_POINTS) -> Grid:
        tau = np.exp(log_tau).reshape(-1, 1)
        sse, log_determinant = conditional.collapsed(tau)
        rest = slopes.log_tau_density(tau) - 0.5 * log_determinant

        def log_density(log_sigma: np.ndarray) -> np.ndarray:
            sigma = np.exp(log_sigma)
            likelihood = -conditional.df * log_sigma - 0.5 * sse / sigma**2
            return likelihood + prior.log_sigma_density(sigma) + rest

        return Grid.around_mass(
            log_density, np.full(len(tau), low), np.full(len(tau), high), points
        )

    def log_tau_density(log_tau: np.ndarray) -> np.ndarray:
        return sigma_given(log_tau, 64).log_mass.reshape(log_tau.shape)

    taus = Grid.of_modes(log_tau_density, *_within(slopes.tau, slopes.tau_scale), 2 * _TAU_POINTS)
    log_tau = taus.draw(rng, count)

    # Sigma's quantiles vary smoothly with tau, so those at neighbouring nodes are interpolated.
    nodes = np.unique(np.append(taus.x[:, ::2], taus.x[:, -1]))
    sigmas, probability = sigma_given(nodes), rng.random(count)
    _require_proper(prior, sigmas, high)
    left = (np.searchsorted(nodes, log_tau) - 1).clip(0, len(nodes) - 2)
    share = (log_tau - nodes[left]) / (nodes[left + 1] - nodes[left])
    below, above = (sigmas.quantile(left + side, probability) for side in (0, 1))
    return np.exp(below + share * (above - below)), np.exp(log_tau)


def _draw_coefficients(
    conditional: Conditional, sigma: np.ndarray, gamma: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    theta = np.empty((len(sigma), len(conditional.order)))
    blocks = row_blocks(*theta.shape)

    def fill(job: tuple[slice, np.random.Generator]) -> None:
        rows, own = job
        whitening = conditional.whitening(sigma[rows, None], gamma[rows, None])
        theta[rows] = whitening.forward(own.standard_normal(theta[rows].shape))

    list(thread_map(fill, list(zip(blocks, rng.spawn(len(blocks)), strict=True))))
    return theta
