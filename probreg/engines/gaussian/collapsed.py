"""Metropolis moves of the scales, with theta integrated out. Each costs a small factorisation."""

from typing import NamedTuple

import numpy as np

from probreg.engines.gaussian.mixture_solver import Factored, Tall, Wide
from probreg.linalg.reduction import Reduction
from probreg.priors.base import JointPrior
from probreg.priors.mixture import Mixture

_TARGET_ACCEPTANCE = 0.44
_VARIANCE_RANGE = 1e-250, 1e250
# Prior variances, as multiples of a least-squares slope's variance.
_VISIBLE, _DOMINANT = 10.0, 3000.0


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
        self._solver = solver
        self._rng = rng
        self._squares = data.length[:-1] ** 2 + 1e-300
        # The wider the data, the cheaper a move is beside the rest of an iteration.
        count = 3 if 2 * data.p > data.total_df else 1
        self._holds_large = [self._slopes.heavy_tailed and move % 2 == 0 for move in range(count)]
        self._step_sizes = np.full((count, chains), 0.5)

    def rescale(self, scales: State, adaptation: float) -> State:
        """Random walks in log tau, carrying sigma along."""
        for holds_large, size in zip(self._holds_large, self._step_sizes, strict=True):
            current, _, tau = scales
            # Steps of nearly fixed length, in either direction, explore faster than normal ones.
            step = self._rng.uniform(-0.8, 0.8, len(tau))
            factor = np.exp(size * (step + np.copysign(0.6, step)))
            growth = factor[:, None] ** 2
            phi, log_ratio = (
                self._hold_large(current.phi, growth, tau)
                if holds_large
                else (growth * current.phi, 0.0)
            )
            proposed = self._carried(
                scales, self._solver.refactor(current, growth, phi), tau * factor
            )
            scales, accepted = self.decide(scales, proposed, log_ratio)
            size *= np.exp(adaptation * (accepted - _TARGET_ACCEPTANCE))
        return scales

    def moved(self, scales: State, tau: np.ndarray, v: np.ndarray) -> State:
        """Other scales, factored afresh."""
        return self._carried(scales, factor_scales(self._solver, tau, v), tau)

    def _carried(self, scales: State, factored: Factored, tau: np.ndarray) -> State:
        """Sigma follows the residuals or, under a given lam, tau."""
        learned = self._slopes.lam is None
        growth = np.sqrt(factored.sse / scales.factored.sse) if learned else tau / scales.tau
        return State(factored, scales.sigma * growth, tau)

    def swap(self, scales: State) -> State:
        """Hand a large variance to a correlated column, which no move of one slope can do."""
        chains, phi = np.arange(len(scales.tau)), scales.factored.phi.copy()
        source = self._choose(np.minimum(phi * self._squares.max(), _DOMINANT))
        there = self._affinity(source)
        target = self._choose(there)
        phi[chains, source], phi[chains, target] = phi[chains, target], phi[chains, source]
        proposed = self._solver.refactor(scales.factored, np.ones((len(phi), 1)), phi)
        log_ratio = np.log(self._affinity(target)[chains, source] / there[chains, target])
        return self.decide(scales, scales._replace(factored=proposed), log_ratio)[0]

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
        """Scale the variances that the data can't see with tau, and hold the others nearly still.

        The step is added to log phi below the least visible variance and to phi itself above, so
        the opposite step undoes it. The second result is the change in the local
        variances' log density, Jacobian included.
        """
        visible, new = _VISIBLE / self._squares.max(), growth * phi
        chain, at = np.nonzero(np.maximum(phi, new) > visible)
        old, growth = phi[chain, at] / visible, growth[chain, 0]
        shifted = np.where(old < 1, np.log(old), old - 1) + np.log(growth)
        moved = np.where(shifted < 0, np.exp(shifted), shifted + 1)
        new[chain, at] = moved * visible
        density, unit = self._slopes.local_density, tau[chain] ** 2 / visible
        ratio = density(moved / (unit * growth)) / density(old / unit)
        jacobian = np.maximum(old, 1) / np.maximum(moved, 1)
        return new, np.bincount(chain, np.log(ratio * jacobian), len(phi))

    def _affinity(self, columns: np.ndarray) -> np.ndarray:
        """The chance of proposing each other column: far higher for near copies."""
        X = self._data.X
        shared = (X[:, columns].T @ X) ** 2 / self._squares / self._squares[columns, None]
        weights = (shared / (1.001 - shared)) ** 2 + 1e-12
        weights[np.arange(len(columns)), columns] = 0
        return weights / weights.sum(axis=1, keepdims=True)

    def _choose(self, weights: np.ndarray) -> np.ndarray:
        """One position in each row, in proportion to the weights."""
        totals = weights.cumsum(axis=1)
        return (totals < self._rng.random((len(totals), 1)) * totals[:, -1:]).sum(axis=1)
