"""The horseshoe on wide data: many cheap sweeps over the few columns that the data can see.

Tau moves only as fast as the set of visible slopes turns over. That takes one dot product for each
of them, so it is done here, with all the other slopes carried along as one fitted vector.
"""

import os

import jax
import numpy as np

from probreg.engines.gaussian.mixture_solver import least_sse
from probreg.engines.gaussian.working_set_kernel import Fixed, Noise, State, run_sweeps
from probreg.priors.base import JointPrior
from probreg.priors.horseshoe import HorseshoeSlopes

SWEEPS = int(os.environ.get("SWEEPS", 16))
_SCALE_MOVES = int(os.environ.get("MOVES", 2))
_SCALE_STEPS = np.array([-4, -3, -2, 2, 3, 4])
_POINTS = 41
_SCALE_SPACING = float(os.environ.get("STEP", 0.09))  # in log tau
_SIGMA_SPACING = 0.6  # in log sigma, times the root of the number of rows


class WorkingSet:
    """The `candidates`, and as many of the columns with the largest local variances as fill `size`.

    The latter stay above every variance outside the set, so the set doesn't change within a call.
    """

    def __init__(self, prior: JointPrior, candidates: np.ndarray, size: int) -> None:
        assert isinstance(prior.slopes, HorseshoeSlopes)
        self._prior, self._slopes, self._data = prior, prior.slopes, prior.slopes.coded
        self._candidates, self._size = candidates, size
        self._columns = np.ascontiguousarray(self._data.X.T)

    def update(
        self, rng: np.random.Generator, theta: np.ndarray, v: np.ndarray, sigma: float, tau: float
    ) -> tuple[float, float]:
        """Update one chain's `theta` and `v` in place, and return its sigma and tau."""
        data, scale = self._data, sigma * tau
        at, least = self._choose(v)
        X, own = self._columns[at], theta[at]
        theta[at] = 0
        rest = theta @ self._columns

        # Any prior can be evaluated beforehand on a lattice, placed at random about the start.
        start, (uneven, unevener) = rng.integers(_POINTS, size=2), rng.uniform(0.7, 1.3, 2)
        steps = np.arange(_POINTS) - start[:, None]
        sigmas = sigma * np.exp(steps[0] * uneven * _SIGMA_SPACING / data.total_df**0.5)
        scales = scale * np.exp(steps[1] * unevener * _SCALE_SPACING)
        of_sigma = self._prior.log_sigma_density(sigmas) - data.total_df * np.log(sigmas)
        log_prior = of_sigma[:, None] + self._slopes.log_tau_density(scales / sigmas[:, None])

        fixed = Fixed(X, data.y, rest / scale, least, least_sse(data), sigmas, scales, log_prior)
        state = State(own, v[at], data.y - rest - own @ X, start[0], start[1])
        with jax.enable_x64(True):
            end = State(*map(np.asarray, run_sweeps(fixed, state, self._noise(rng, least))))
        theta *= scales[end.scale_at] / scale
        theta[at], v[at] = end.theta, end.v
        return sigmas[end.sigma_at], scales[end.scale_at] / sigmas[end.sigma_at]

    def _choose(self, v: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The set's columns, and the least v that each may take."""
        size = self._size
        if size == len(v):
            return np.arange(size), np.zeros(size)
        priority = v.copy()
        priority[self._candidates] = np.inf
        order = np.argpartition(-priority, size)
        return order[:size], np.where(np.isinf(priority[order[:size]]), 0, v[order[size]])

    def _noise(self, rng: np.random.Generator, least: np.ndarray) -> Noise:
        columns, moves = (SWEEPS, self._size), (SWEEPS, _SCALE_MOVES)
        return Noise(
            v=self._slopes.draw_local(rng, columns, least),
            pick=rng.random(columns),
            test=1 - rng.random(columns),
            normal=rng.standard_normal(columns),
            steps=_SCALE_STEPS[rng.integers(len(_SCALE_STEPS), size=moves)],
            step_tests=rng.standard_exponential(moves),
            gumbel=rng.gumbel(size=(SWEEPS, _POINTS)),
        )
