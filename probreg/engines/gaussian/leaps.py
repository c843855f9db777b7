"""Metropolis moves between far-apart modes of the scales, with theta integrated out.

An effect along nearly collinear columns needs huge coefficients or none. A shrinkage prior then
has a mode for each, and no small step leads from one to the other.
"""

import numpy as np

from probreg.engines.gaussian.collapsed import CollapsedMoves, State
from probreg.engines.gaussian.hidden_effects import HiddenEffect
from probreg.priors.mixture import Mixture

_LEAST_DRAWS = 30


def nearest_mode(modes: np.ndarray, states: np.ndarray) -> np.ndarray:
    """Which of these values of tau each state, whose first entry is log tau, is nearest to."""
    return np.abs(states[:, :1] - np.log(modes)).argmin(axis=1)


class GlobalLeap:
    """Carries log tau and each log local variance from one mode to the same place in another."""

    def __init__(self, by_mode: list[np.ndarray]) -> None:
        self._centres = np.array([each.mean(axis=0) for each in by_mode])
        self._widths = np.array([each.std(axis=0) for each in by_mode])

    @classmethod
    def between(cls, modes: np.ndarray, pilot: np.ndarray) -> "GlobalLeap | None":
        """From draws of those logs, tau first, near these values of tau. None if one is left."""
        nearest = nearest_mode(modes, pilot)
        by_mode = [pilot[nearest == mode] for mode in range(len(modes))]
        by_mode = [each for each in by_mode if len(each) >= _LEAST_DRAWS]
        return cls(by_mode) if len(by_mode) > 1 else None

    def _mode_of(self, state: np.ndarray) -> np.ndarray:
        return np.abs((state[:, :1] - self._centres[:, 0]) / self._widths[:, 0]).argmin(axis=1)

    def move(
        self, rng: np.random.Generator, moves: CollapsedMoves, prior: Mixture, scales: State
    ) -> State:
        v, count = scales.factored.phi / scales.tau[:, None] ** 2, len(self._centres)
        state = np.log(np.column_stack([scales.tau, v]))
        here = self._mode_of(state)
        # Staying put now and then stops a chain from swinging between equal modes in step.
        there = rng.integers(count, size=len(state))
        stretch = self._widths[there] / self._widths[here]
        state = self._centres[there] + stretch * (state - self._centres[here])
        tau, new = np.exp(state[:, 0]), np.exp(state[:, 1:])
        log_ratio = np.log(stretch).sum(axis=1)
        log_ratio += np.log(prior.local_density(new) / prior.local_density(v)).sum(axis=1)
        log_ratio[self._mode_of(state) != there] = -np.inf  # no leap would lead back
        return moves.decide(scales, moves.moved(scales, tau, new), log_ratio)[0]


def local_leap(
    rng: np.random.Generator,
    moves: CollapsedMoves,
    prior: Mixture,
    effect: HiddenEffect,
    scales: State,
) -> State:
    """Propose all of an effect's variances at once."""
    phi, tau = scales.factored.phi.copy(), scales.tau[:, None]
    old, new = phi[:, effect.columns], propose_variances(rng, prior, effect, tau)
    log_ratio = log_excess(prior, effect, tau, old) - log_excess(prior, effect, tau, new)
    phi[:, effect.columns] = new
    return moves.decide(scales, moves.moved(scales, scales.tau, phi / tau**2), log_ratio)[0]


def propose_variances(
    rng: np.random.Generator, prior: Mixture, effect: HiddenEffect, tau: np.ndarray
) -> np.ndarray:
    """For each tau in a column: from their prior, or else at the size that the effect needs."""
    shape = len(tau), len(effect.columns)
    large = effect.sizes**2 / 2 / rng.standard_exponential(shape)
    return np.where(rng.random(tau.shape) < 0.5, tau**2 * prior.draw_local(rng, shape), large)


def log_excess(
    prior: Mixture, effect: HiddenEffect, tau: np.ndarray, phi: np.ndarray
) -> np.ndarray:
    """That proposal's log density over the prior's, but for a constant."""
    ratio = effect.sizes**2 / 2 / phi
    large = np.log(ratio) - ratio - np.log(prior.local_density(phi / tau**2))
    return np.logaddexp(0, large.sum(axis=1))
