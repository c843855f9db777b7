"""The horseshoe on wide data: many cheap sweeps over the few columns that the data can see.

Tau moves only as fast as the set of visible slopes turns over. That takes one dot product for each
of them, so it is done here, with all the other slopes carried along as one fitted vector.
"""

import jax
import numpy as np

from probreg.engines.gaussian.mixture_solver import least_sse
from probreg.engines.gaussian.working_set_kernel import Fixed, Noise, State, run_sweeps
from probreg.priors.base import JointPrior
from probreg.priors.horseshoe import HorseshoeSlopes

_SWEEPS = 20
_SCALE_MOVES = 2
_SCALE_STEPS = np.array([-4, -3, -2, 2, 3, 4])
_POINTS, _BLOCKS = 41, 24
_SCALE_SPACING = 0.09  # in log tau
_SIGMA_SPACING = 0.6  # in log sigma, times the root of the number of rows


class WorkingSet:
    """The `candidates`, and as many of the columns with the largest local variances as fill `size`.

    The latter stay above every variance outside the set, so the set doesn't change within a call.
    """

    def __init__(self, prior: JointPrior, candidates: np.ndarray, size: int) -> None:
        assert isinstance(prior.slopes, HorseshoeSlopes)
        self._prior, self._slopes, self._data = prior, prior.slopes, prior.slopes.coded
        self._candidates, self._size = candidates, size
        rows, p = self._data.X.shape
        self._columns = np.zeros((-(-p // _BLOCKS) * _BLOCKS, rows))
        self._columns[:p] = self._data.X.T

    def update(
        self, rng: np.random.Generator, theta: np.ndarray, v: np.ndarray, sigma: float, tau: float
    ) -> tuple[float, float]:
        """Update one chain's `theta` and `v` in place, and return its sigma and tau."""
        data, scale = self._data, sigma * tau
        at, least, bounding = self._choose(v)
        X, own, within = self._columns[at], theta[at], v[at]
        theta[at], left, rest = 0, data.y - own @ X, np.zeros(len(data.y))
        if bounding is not None:
            rest = self._redraw_rest(rng, theta, v, bounding, left, sigma, tau)

        # Any prior can be evaluated beforehand on a lattice, placed at random about the start.
        start = rng.integers(_POINTS, size=2)
        steps = (np.arange(_POINTS) - start[:, None]) * rng.uniform(0.7, 1.3, (2, 1))
        sigmas = sigma * np.exp(steps[0] * _SIGMA_SPACING / data.total_df**0.5)
        scales = scale * np.exp(steps[1] * _SCALE_SPACING)
        of_sigma = self._prior.log_sigma_density(sigmas) - data.total_df * np.log(sigmas)
        log_prior = of_sigma[:, None] + self._slopes.log_tau_density(scales / sigmas[:, None])

        fixed = Fixed(X, data.y, rest / scale, least, least_sse(data), sigmas, scales, log_prior)
        state = State(own, within, left - rest, start[0], start[1])
        with jax.enable_x64(True):
            end = State(*map(np.asarray, run_sweeps(fixed, state, self._noise(rng, least))))
        theta *= scales[end.scale_at] / scale
        theta[at], v[at] = end.theta, end.v
        return sigmas[end.sigma_at], scales[end.scale_at] / sigmas[end.sigma_at]

    def _choose(self, v: np.ndarray) -> tuple[np.ndarray, np.ndarray, int | None]:
        """The set's columns, the least v that each may take, and the column that sets that."""
        size = self._size
        if size == len(v):
            return np.arange(size), np.zeros(size), None
        priority = v.copy()
        priority[self._candidates] = np.inf
        order = np.argpartition(-priority, size)
        at, bounding = order[:size], order[size]
        return at, np.where(np.isinf(priority[at]), 0, v[bounding]), bounding

    def _redraw_rest(
        self,
        rng: np.random.Generator,
        theta: np.ndarray,
        v: np.ndarray,
        bounding: int,
        left: np.ndarray,
        sigma: float,
        tau: float,
    ) -> np.ndarray:
        """Propose the slopes outside the set from their bounded prior, a block at a time.

        The set's own are zero in `theta`, and leave `left` of the outcome. Returns the rest's fit.
        """
        p, both = len(v), np.zeros((2, len(self._columns)))
        proposed = self._slopes.draw_local(rng, (p,), most=v[bounding])
        proposed[bounding] = v[bounding]
        both[0, :p] = theta
        both[1, :p] = sigma * tau * np.sqrt(proposed) * rng.standard_normal(p) * (theta != 0)
        blocks = self._columns.reshape(_BLOCKS, -1, len(left))
        old, new = (both.reshape(2, _BLOCKS, -1).swapaxes(0, 1) @ blocks).swapaxes(0, 1)
        changes, rest = new - old, old.sum(axis=0)
        hurdles = (changes**2).sum(axis=1) / 2 - sigma**2 * rng.standard_exponential(_BLOCKS)
        accepted = np.zeros(_BLOCKS, bool)
        for block, change in enumerate(changes):
            if change @ (left - rest) > hurdles[block]:
                accepted[block], rest = True, rest + change
        taken = accepted.repeat(blocks.shape[1])[:p]
        np.copyto(theta, both[1, :p], where=taken)
        np.copyto(v, proposed, where=taken)
        return rest

    def _noise(self, rng: np.random.Generator, least: np.ndarray) -> Noise:
        columns, moves = (_SWEEPS, self._size), (_SWEEPS, _SCALE_MOVES)
        return Noise(
            v=self._slopes.draw_local(rng, columns, least=least),
            pick=rng.random(columns),
            test=1 - rng.random(columns),
            normal=rng.standard_normal(columns),
            steps=_SCALE_STEPS[rng.integers(len(_SCALE_STEPS), size=moves)],
            step_tests=rng.standard_exponential(moves),
            gumbel=rng.gumbel(size=(_SWEEPS, _POINTS)),
        )
