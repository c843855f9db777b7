"""A Metropolis sweep that lets each slope jump between nil and large in one step."""

from collections.abc import Callable

import numpy as np

from probreg.linalg.reduction import Reduction
from probreg.priors.mixture import Mixture
from probreg.support.lazy import Numbers

_BLOCK = 128
_FAR_SHARE = 0.25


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
        far = detectable(tau, self._squares.max())
        pick, test = rng.random((2, *v.shape))
        proposed = self._prior.draw_local(rng, v.shape) * np.where(pick < _FAR_SHARE, far, 1)
        change = sigma * tau * np.sqrt(proposed) * rng.standard_normal(v.shape) - theta
        forth, back = (
            excess(self._prior.local_density, each, far, _FAR_SHARE) for each in (proposed, v)
        )
        odds = (1 - test) * forth / back
        hurdle = sigma**2 * np.log(odds) + 0.5 * self._squares * change**2

        residuals = self._y - (theta[:, None] @ self._X.T)[:, 0]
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


def detectable(tau: Numbers, squares: Numbers) -> Numbers:
    """The factor that brings a typical v to the size that the data can just detect."""
    return 1 + 4 / (tau**2 * squares)


def excess(
    density: Callable[[Numbers], Numbers], v: Numbers, far: Numbers, share: Numbers
) -> Numbers:
    """The proposal's density over the prior's, if this share of draws is `far` times larger."""
    return 1 - share + share * density(v / far) / density(v)
