"""The lasso's posterior on the reduction, in NumPy, for the independence engine.

With many rows each slope is known far better than its prior's scale, so the posterior is nearly
normal, and all the proposals can be weighed at once.
"""

import numpy as np
from scipy.linalg import solve_triangular

from probreg.engines.gaussian.hidden_effects import RidgeProfile
from probreg.engines.gaussian.mixture_solver import least_sse
from probreg.engines.independence import Energy, Evaluated
from probreg.priors.base import JointPrior
from probreg.priors.penalties import LassoSlopes

_ROWS_PER_SLOPE, _LEAST_ROWS = 4, 100
_NEGLIGIBLE = 8.0  # in log density below the peak
_LEAST_SCALE = 0.12  # of the prior, over the least-squares error of the worst-determined direction
_CELLS, _THINNING = 200, (2, 4)
_NUDGE = 1e-5


class LassoEnergy:
    """Over x: theta less least squares', whitened; log sigma; and log tau."""

    def __init__(self, prior: JointPrior, slopes: LassoSlopes) -> None:
        self._prior, self._slopes = prior, slopes
        data, p = slopes.coded, slopes.coded.p
        self._sigma = data.rough_sigma
        self._root = solve_triangular(data.X[:p], np.eye(p)) * self._sigma
        self._theta = self._root @ data.y[:p] / self._sigma
        self._sse = data.y[p] ** 2 + least_sse(data)
        self._scale = np.abs(self._theta).mean()

    @classmethod
    def of(cls, prior: JointPrior) -> "LassoEnergy | None":
        """None unless the posterior is likely to be nearly normal."""
        slopes = prior.slopes
        if not isinstance(slopes, LassoSlopes) or slopes.lam is not None:
            return None
        data = slopes.coded
        if data.total_df < max(_ROWS_PER_SLOPE * data.p, _LEAST_ROWS):
            return None
        profile = RidgeProfile.of(slopes)
        least = profile.tau[profile.height > profile.height.max() - _NEGLIGIBLE][0]
        # Where tau may fall far below a direction's error, the posterior is a funnel.
        if least * slopes.conditional.d.min() < _LEAST_SCALE or len(profile.modes) > 1:
            return None
        return cls(prior, slopes)

    def energy(self) -> Energy:
        data = self._slopes.coded
        centre = np.append(np.zeros(data.p), np.log([self._sigma, self._scale / self._sigma]))
        widths = np.append(np.ones(data.p), [(2 * data.total_df) ** -0.5, data.p**-0.5])
        thin = int(np.clip(_CELLS // data.p, *_THINNING))
        return Energy(centre, widths, self._evaluate, self._gradients, thin)

    def _parts(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Theta, the sum of its sizes, and the sum of squared errors."""
        z = x[:, :-2]
        theta = self._theta + z @ self._root.T
        return theta, np.abs(theta).sum(axis=1), self._sse + self._sigma**2 * np.vecdot(z, z)

    def _given(self, size: np.ndarray, sse: np.ndarray, logs: np.ndarray) -> np.ndarray:
        data, (sigma, tau) = self._slopes.coded, np.exp(logs.T)
        found = sse / (2 * sigma**2) + size / (sigma * tau)
        found += data.total_df * logs[:, 0] + data.p * logs.sum(axis=1)
        return found - self._prior.log_sigma_density(sigma) - self._slopes.log_tau_density(tau)

    def _evaluate(self, x: np.ndarray) -> Evaluated:
        with np.errstate(all="ignore"):  # a proposal that overflows is simply rejected
            theta, size, sse = self._parts(x)
            values = self._given(size, sse, x[:, -2:])
        return values, lambda at, rng: self._sites(theta[at], x[at, -2:], rng)

    def _gradients(self, x: np.ndarray) -> np.ndarray:
        (theta, size, sse), logs = self._parts(x), x[:, -2:]
        with np.errstate(all="ignore"):
            sigma, tau = np.exp(logs.T)[..., None]
            of_z = x[:, :-2] * (self._sigma / sigma) ** 2
            of_z += np.sign(theta) @ self._root / (sigma * tau)
            rises = [
                self._given(size, sse, logs + each) - self._given(size, sse, logs - each)
                for each in _NUDGE * np.eye(2)
            ]
        return np.column_stack([of_z, np.transpose(rises) / (2 * _NUDGE)])

    def _sites(
        self, theta: np.ndarray, logs: np.ndarray, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        sigma, tau = np.exp(logs.T)
        sites = self._prior.sites(theta, sigma, rng)
        return sites | {"tau": tau, **self._slopes.implied(sigma, tau)}
