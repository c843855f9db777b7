"""The posterior of a robust family under normal priors, in NumPy, so that nothing is compiled."""

from collections.abc import Iterator, Mapping

import numpy as np

from probreg.engines.independence import Energy, Evaluated
from probreg.engines.mixed.posterior import rows_on
from probreg.engines.robust.likelihoods import Robust
from probreg.families.additive import Additive, Noise
from probreg.linalg.reduction import row_blocks
from probreg.priors.base import JointPrior
from probreg.priors.scalar import ScalarPrior
from probreg.support.parallel import map_with_progress

_BATCH, _CACHED_CELLS = 64, 2**15
_NUDGE = 1e-5


class RobustEnergy:
    """Over x: b less its maximum, in units of sigma there, and the unconstrained parameters."""

    def __init__(
        self, likelihood: Robust, joint: JointPrior, priors: Mapping[str, ScalarPrior]
    ) -> None:
        assert isinstance(likelihood.family, Additive)
        self._family, self._priors = likelihood.family, priors
        b, self._start = likelihood.best[0], likelihood.pilot.start
        Q, unit = likelihood.Q, self._start["sigma"]
        inverse = likelihood.design.rank.inverse_with_intercept
        self._size = len(b)
        # Each of these three multiplies x's coefficients with -1 appended.
        self._to_residuals = -np.column_stack([Q * unit, likelihood.y - Q @ b])
        self._to_beta = np.column_stack([inverse * unit, -inverse @ b])
        self._to_prior = rows_on(joint, self._to_beta)

    def energy(self) -> Energy:
        free = [prior.free(self._start[name]) for name, prior in self._priors.items()]
        centre = np.append(np.zeros(self._size), free)
        widths = np.where(np.arange(len(centre)) < self._size, 1, len(self._to_residuals) ** -0.5)
        return Energy(centre, widths, self.evaluate, self.gradients)

    def evaluate(self, x: np.ndarray) -> Evaluated:
        batches = np.array_split(x, -(-len(x) // _BATCH))
        values = np.concatenate(map_with_progress("Proposals", self._values, batches))
        return values, lambda at, rng: self._sites(x[at])

    def _sites(self, x: np.ndarray) -> dict[str, np.ndarray]:
        return {"beta": self._coefficients(x) @ self._to_beta.T, **self._parameters(x)[0]}

    def gradients(self, x: np.ndarray) -> np.ndarray:
        """The parameters' are differences, which are close enough to shape a proposal."""
        batches = np.array_split(x, max(len(x) // (_BATCH // 2), 1))
        return np.vstack(map_with_progress("Proposals", self._gradients, batches))

    def _coefficients(self, x: np.ndarray) -> np.ndarray:
        return np.column_stack([x[:, : self._size], -np.ones(len(x))])

    def _parameters(self, x: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Their values, and their prior's log density."""
        free = zip(self._priors.values(), x.T[self._size :], strict=True)
        values, densities = zip(*(prior.at(each) for prior, each in free), strict=True)
        return dict(zip(self._priors, values, strict=True)), np.sum(densities, axis=0)

    def _standardised(self, x: np.ndarray) -> Iterator[tuple[Noise, np.ndarray, np.ndarray]]:
        """The noise, each block of rows, and its residuals over sigma as (rows, points)."""
        parameters = self._parameters(x)[0]
        noise, scaled = (
            self._family.outcomes(parameters),
            self._coefficients(x).T / parameters["sigma"],
        )
        for at in row_blocks(len(self._to_residuals), len(x), _CACHED_CELLS):
            yield noise, self._to_residuals[at], self._to_residuals[at] @ scaled

    def _values(self, x: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):  # a proposal that overflows is simply rejected
            parameters, density = self._parameters(x)
            density -= len(self._to_residuals) * np.log(parameters["sigma"])
            for noise, _, z in self._standardised(x):
                density += noise.standard_log_likelihood(z)
        return 0.5 * ((self._coefficients(x) @ self._to_prior.T) ** 2).sum(axis=1) - density

    def _gradients(self, x: np.ndarray) -> np.ndarray:
        of_b = self._coefficients(x) @ self._to_prior.T @ self._to_prior
        with np.errstate(all="ignore"):
            sigma = self._parameters(x)[0]["sigma"]
            for noise, rows, z in self._standardised(x):
                of_b -= noise.standard_score(z).T @ rows / sigma[:, None]
        nudges = _NUDGE * np.eye(x.shape[1])[self._size :]
        rises = [self._values(x + each) - self._values(x - each) for each in nudges]
        return np.column_stack([of_b[:, :-1], np.transpose(rises) / (2 * _NUDGE)])
