"""Metropolis moves of the scales, with theta integrated out. Each costs a small factorisation."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from probreg.engines.gaussian.mixture_solver import Factored, Tall, Wide
from probreg.linalg.reduction import Reduction
from probreg.priors.base import JointPrior
from probreg.priors.mixture import Mixture
from probreg.support.lazy import Numbers

_TARGET_ACCEPTANCE = 0.44
_VARIANCE_RANGE = 1e-250, 1e250
_VISIBLE = 10.0  # a prior variance, as a multiple of a least-squares slope's variance

#: From phi, the growth of tau² and tau: the new phi, and the change in the local variances' log
#: density, Jacobian included.
Carry = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


class State(NamedTuple):
    """Each chain's prior variances, factored, with its sigma and tau."""

    factored: Factored
    sigma: np.ndarray
    tau: np.ndarray

    def where(self, condition: np.ndarray, other: "State") -> "State":
        """Take `other`'s chains where the condition holds. Overwrites this one's factors."""
        sigma, tau = np.where(condition, other[1:], self[1:])
        return State(self.factored.where(condition, other.factored), sigma, tau)


def accepts(rng: np.random.Generator, log_ratio: np.ndarray) -> np.ndarray:
    return rng.standard_exponential(len(log_ratio)) > -log_ratio


def factor_scales(solver: Tall | Wide, tau: np.ndarray, v: np.ndarray) -> Factored:
    return solver.factor((tau[:, None] ** 2 * v).clip(*_VARIANCE_RANGE))


class CollapsedMoves:
    def __init__(
        self,
        data: Reduction,
        prior: JointPrior,
        solver: Tall | Wide,
        chains: int,
        rng: np.random.Generator,
    ) -> None:
        assert isinstance(prior.slopes, Mixture)
        self._data, self._prior, self._slopes = data, prior, prior.slopes
        self.solver, self._rng = solver, rng
        self._visible = _VISIBLE / (data.length[:-1].max() ** 2 + 1e-300)
        # The wider the data, the cheaper a move is beside the rest of an iteration.
        count = 3 if 2 * data.p > data.total_df else 1
        first: Carry = self._hold_large if self._slopes.heavy_tailed else _scale_all
        self.carries: list[Carry] = [first, _scale_all, first][:count]
        self._step_sizes = np.full((count, chains), 0.5)

    def rescale(self, scales: State, adaptation: float) -> State:
        """Random walks in log tau, one for each way of carrying the variances. Sigma follows."""
        for carry, size in zip(self.carries, self._step_sizes, strict=True):
            current, _, tau = scales
            # Steps of nearly fixed length, in either direction, explore faster than normal ones.
            step = self._rng.uniform(-0.8, 0.8, len(tau))
            factor = np.exp(size * (step + np.copysign(0.6, step)))
            growth = factor[:, None] ** 2
            phi, log_ratio = carry(current.phi, growth, tau)
            proposed = self._carried(
                scales, self.solver.refactor(current, growth, phi), tau * factor
            )
            scales, accepted = self.decide(scales, proposed, log_ratio)
            size *= np.exp(adaptation * (accepted - _TARGET_ACCEPTANCE))
        return scales

    def moved(self, scales: State, tau: np.ndarray, v: np.ndarray) -> State:
        """Other scales, factored afresh."""
        return self._carried(scales, factor_scales(self.solver, tau, v), tau)

    def _carried(self, scales: State, factored: Factored, tau: np.ndarray) -> State:
        """Sigma follows the residuals or, under a given lam, tau."""
        learned = self._slopes.lam is None
        growth = np.sqrt(factored.sse / scales.factored.sse) if learned else tau / scales.tau
        return State(factored, scales.sigma * growth, tau)

    def changed(self, scales: State, phi: np.ndarray) -> State:
        """The same sigma and tau, with a few of the variances changed."""
        same = np.ones((len(phi), 1))
        return scales._replace(factored=self.solver.refactor(scales.factored, same, phi))

    def decide(
        self, current: State, proposed: State, log_ratio: np.ndarray | float
    ) -> tuple[State, np.ndarray]:
        accepted = accepts(
            self._rng, log_ratio + self._log_density(proposed) - self._log_density(current)
        )
        return current.where(accepted, proposed), accepted

    def _log_density(self, scales: State) -> np.ndarray:
        factored, sigma, tau = scales
        density = self._prior.log_sigma_density(sigma) - self._data.total_df * np.log(sigma)
        density -= 0.5 * (factored.sse / sigma**2 + factored.log_determinant)
        return density + self._slopes.log_tau_density(tau) if self._slopes.lam is None else density

    def _hold_large(
        self, phi: np.ndarray, growth: np.ndarray, tau: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Variances that the data can't see follow tau, and the others stay nearly still."""
        visible, new = self._visible, growth * phi
        chain, at = np.nonzero(np.maximum(phi, new) > visible)
        old, growth = phi[chain, at] / visible, growth[chain, 0]
        moved, jacobian = grow_or_hold(old, growth)
        new[chain, at] = moved * visible
        density, unit = self._slopes.local_density, tau[chain] ** 2 / visible
        ratio = density(moved / (unit * growth)) / density(old / unit)
        return new, np.bincount(chain, np.log(ratio * jacobian), len(phi))


def _scale_all(
    phi: np.ndarray, growth: np.ndarray, tau: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    return growth * phi, np.zeros(len(phi))


def grow_or_hold(old: Numbers, growth: Numbers) -> tuple[Numbers, Numbers]:
    """Multiply values below 1 by `growth`, and add its log to those above.

    The inverse growth undoes it. The second result is the Jacobian of the logs.
    NumPy's arrays and JAX's both serve.
    """
    xp = old.__array_namespace__()
    shifted = xp.where(old < 1, xp.log(old), old - 1) + xp.log(growth)
    new = xp.where(shifted < 0, xp.exp(shifted), shifted + 1)
    return new, xp.maximum(old, 1) / xp.maximum(new, 1)
