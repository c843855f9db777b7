"""A Metropolis sweep that lets each slope jump between nil and large in one step."""

import numpy as np

from probreg.linalg.reduction import Reduction
from probreg.priors.mixture import Mixture

_BLOCK = 128
_FAR_SHARE = 0.25  # of the proposals, made at the size that the data can just detect


class Jumps:
    """Proposes each slope afresh, with its local variance, and tests them one after another.

    Each test depends only on the earlier ones, so iterating all of a block's tests at once until
    none changes gives exactly the sequential result, in a few matrix products.
    """

    def __init__(self, data: Reduction, prior: Mixture) -> None:
        self._prior, self._X, self._y = prior, np.asfortranarray(data.X), data.y
        self._squares = data.length[:-1] ** 2
        self._blocks = [slice(at, at + _BLOCK) for at in range(0, data.p, _BLOCK)]
        self._overlaps = [np.triu(self._X[:, at].T @ self._X[:, at], 1) for at in self._blocks]

    def sweep(
        self,
        rng: np.random.Generator,
        theta: np.ndarray,
        v: np.ndarray,
        sigma: np.ndarray,
        tau: np.ndarray,
    ) -> None:
        """Update `theta` and `v` in place. `sigma` and `tau` are columns."""
        far = 1 + 4 / (tau**2 * self._squares.max())
        pick, test = rng.random((2, *v.shape))
        proposed = self._prior.draw_local(rng, v.shape) * np.where(pick < _FAR_SHARE, far, 1)
        change = sigma * tau * np.sqrt(proposed) * rng.standard_normal(v.shape) - theta
        odds = (1 - test) * self._excess(proposed, far) / self._excess(v, far)
        hurdle = sigma**2 * np.log(odds) + 0.5 * self._squares * change**2

        residuals = self._y - theta @ self._X.T
        for at, overlaps in zip(self._blocks, self._overlaps, strict=True):
            X, step, bar = self._X[:, at], change[:, at], hurdle[:, at]
            pull = residuals @ X
            accepted, previous = step * pull > bar, None
            while previous is None or (accepted != previous).any():
                moved = step * accepted
                accepted, previous = step * (pull - moved @ overlaps) > bar, accepted
            residuals -= moved @ X.T
            theta[:, at] += moved
            np.copyto(v[:, at], proposed[:, at], where=accepted)

    def _excess(self, v: np.ndarray, far: np.ndarray) -> np.ndarray:
        """The proposal's density over the prior's."""
        density = self._prior.local_density
        return 1 - _FAR_SHARE + _FAR_SHARE * density(v / far) / density(v)
