"""The joint mode of beta and sigma, for Gaussian noise and flat, normal or Laplace priors."""

import numpy as np
from scipy.linalg import solve_triangular

from probreg.engines.gaussian import lasso
from probreg.engines.gaussian.exact import log_sigma_range
from probreg.engines.gaussian.quadrature import maximise
from probreg.linalg.reduction import Reduction, triangle
from probreg.priors.base import JointPrior
from probreg.priors.independent import Independent


def find(prior: JointPrior) -> tuple[np.ndarray, float]:
    """Alternate between theta and sigma, from a small sigma and from a large one."""
    data = prior.slopes.coded
    largest = float(data.length[-1] + np.linalg.norm(data.X @ _given_sigma(prior, data, None)[0]))
    climbs = [_climb(prior, data, sigma, largest**2) for sigma in (data.rough_sigma, largest)]
    _, theta, sigma = max(climbs, key=lambda each: each[0])
    slopes, centre = prior.slopes.coding.to_slopes(theta), prior.intercept
    return np.append(
        [centre.observed - slopes @ centre.predictor_means] if centre else [], slopes
    ), sigma


def _climb(prior: JointPrior, data: Reduction, sigma: float, total: float) -> tuple:
    for _ in range(1000):
        slopes, log_prior = _given_sigma(prior, data, sigma)
        sse = max(data.sse(slopes), data.rounding[-1] ** 2)

        def log_density(log_sigma: np.ndarray, sse: float = sse) -> np.ndarray:
            sigma = np.exp(log_sigma)
            return prior.sigma.log_density(sigma) - data.n * log_sigma - 0.5 * sse / sigma**2

        best = maximise(log_density, *log_sigma_range(prior, total))
        previous, sigma = sigma, float(np.exp(best))
        if abs(sigma / previous - 1) < 1e-7:
            break
    return log_density(np.array([best]))[0] + log_prior, slopes, sigma


def _given_sigma(
    prior: JointPrior, data: Reduction, sigma: float | None
) -> tuple[np.ndarray, float]:
    """The best theta and their log prior density. A sigma of None lets the priors rule."""
    slopes = prior.slopes
    assert isinstance(slopes, Independent)
    sigma = 1e8 * data.noise_scale if sigma is None else sigma
    if slopes.others:
        theta, log_prior = _with_laplace_priors(slopes, data, sigma)
    else:
        theta = slopes.conditional.whitening(sigma, 1.0).forward(np.zeros(data.p))
        log_prior = 0.0
    log_prior -= 0.5 * np.sum(
        ((theta[slopes.normal] - slopes.loc[slopes.normal]) / slopes.scale[slopes.normal]) ** 2
    )
    return theta, log_prior


def _with_laplace_priors(slopes: Independent, data: Reduction, sigma: float) -> tuple:
    """Normal priors become rows; with their columns projected out, a lasso is left."""
    theta, scale = np.zeros(data.p), np.zeros(data.p)
    for at, laplace in slopes.others:
        theta[at], scale[at] = laplace.loc, laplace.scale
    theta[slopes.normal] = slopes.loc[slopes.normal]
    pseudo = np.zeros((len(slopes.normal), data.p + 1))
    pseudo[np.arange(len(pseudo)), slopes.normal] = sigma / slopes.scale[slopes.normal]
    rows = np.vstack([np.column_stack([data.X, data.y - data.X @ theta]), pseudo])
    smooth, sparse = np.flatnonzero(scale == 0), np.flatnonzero(scale)
    R, f = triangle(rows[:, [*smooth, *sparse, -1]]), len(smooth)
    R[:, f:-1] *= scale[sparse]
    b = lasso.solve(R[f:, f:-1], R[f:, -1], 2 * sigma**2)
    theta[smooth] += solve_triangular(R[:f, :f], R[:f, -1] - R[:f, f:-1] @ b)
    theta[sparse] += b * scale[sparse]
    return theta, -np.abs(b).sum()
