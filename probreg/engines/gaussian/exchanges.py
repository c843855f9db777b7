"""Metropolis moves that hand large variances to other columns, with theta integrated out.

Among near copies, which column carries an effect can't change by moving one slope at a time.
"""

from collections import Counter

import numpy as np

from probreg.engines.gaussian.collapsed import CollapsedMoves, State
from probreg.linalg.reduction import Reduction

_SOURCES = 8  # this many of the largest variances are equally likely to be handed on
_DEEPEST = 5
_NEAR = 0.9  # a correlation


class Swaps:
    """Exchanges one large variance with that of a correlated column."""

    def __init__(self, data: Reduction) -> None:
        self._columns = data.X.T / (data.length[:-1, None] + 1e-150)

    def move(self, rng: np.random.Generator, moves: CollapsedMoves, scales: State) -> State:
        chains, phi = np.arange(len(scales.tau)), scales.factored.phi.copy()
        rank = max(phi.shape[1] - _SOURCES, 0)
        source = _choose(rng, np.minimum(phi, np.partition(phi, rank)[:, [rank]]))
        there = self._affinity(source)
        target = _choose(rng, there)
        phi[chains, source], phi[chains, target] = phi[chains, target], phi[chains, source]
        log_ratio = np.log(self._affinity(target)[chains, source] / there[chains, target])
        return moves.decide(scales, moves.changed(scales, phi), log_ratio)[0]

    def has_near_copies(self, columns: np.ndarray) -> bool:
        """Whether any of these columns has one, among all the others."""
        is_near = np.abs(self._columns[columns] @ self._columns.T) > _NEAR
        return bool((is_near.sum(axis=1) > 1).any())

    def _affinity(self, columns: np.ndarray) -> np.ndarray:
        """The chance of proposing each other column: far higher for near copies."""
        shared = (self._columns @ self._columns[columns, :, None])[..., 0] ** 2
        weights = (shared / (1.001 - shared)) ** 2 + 1e-12
        weights[np.arange(len(columns)), columns] = 0
        return weights / weights.sum(axis=1, keepdims=True)


class Revisits:
    """Hands the few largest variances, together, to columns that held them in an earlier draw."""

    def __init__(self, earlier: np.ndarray) -> None:
        """`earlier` is (draws, columns), and orders each draw's columns as their variances do."""
        self._leaders = [tuple(each) for each in _leaders(earlier)]
        self._depths = min(_DEEPEST, earlier.shape[1])
        common = Counter(each for leaders in self._leaders for each in leaders).most_common(50)
        #: The columns that have most often held the largest variances.
        self.favourites = np.array([column for column, _ in common])
        self._counts = Counter(
            each[: depth + 1] for each in self._leaders for depth in range(self._depths)
        )

    def move(self, rng: np.random.Generator, moves: CollapsedMoves, scales: State) -> State:
        old = scales.factored.phi
        phi, odds = old.copy(), np.zeros(len(old))
        for chain, leaders in enumerate(_leaders(old)):
            depth = 1 + rng.integers(self._depths)
            here, there = leaders[:depth], self._leaders[rng.integers(len(self._leaders))][:depth]
            odds[chain] = self._counts[tuple(here)] / self._counts[there]
            vacated, taken = sorted({*here} - {*there}), sorted({*there} - {*here})
            phi[chain, [*there, *vacated]] = old[chain, [*here, *taken]]
        return moves.decide(scales, moves.changed(scales, phi), np.log(odds))[0]


def _leaders(variances: np.ndarray) -> list[list[int]]:
    """Each row's largest entries' positions, from the largest down."""
    depth = min(_DEEPEST, variances.shape[1])
    top = np.argpartition(variances, -depth)[:, -depth:]
    order = np.argsort(-np.take_along_axis(variances, top, axis=1))
    return np.take_along_axis(top, order, axis=1).tolist()


def _choose(rng: np.random.Generator, weights: np.ndarray) -> np.ndarray:
    """One position in each row, in proportion to the weights."""
    totals = weights.cumsum(axis=1)
    return (totals < rng.random((len(totals), 1)) * totals[:, -1:]).sum(axis=1)
