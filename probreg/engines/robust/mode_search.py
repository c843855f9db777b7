"""Find the modes of the Student-t likelihood, on a design `Q` with orthonormal columns.

High-breakdown starts find the modes that change the whole fit. A factor's level whose rows form
several clusters has modes of its own, which combine freely with other levels', so each level is
searched separately. Here `df` is always the Student-t distribution's parameter.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, orth

from probreg.engines.robust import lad, starts, student_t
from probreg.engines.robust.modes import ModeSet
from probreg.engines.robust.student_t import Optimum

_SAMPLE, _ROWS_PER_COLUMN, _LEVEL_SAMPLE = 500, 8, 200  # rows that the first, rough steps use
_LEAST_LEVERAGE = 0.5  # that a group must have along a direction, to have modes there
_LEVEL_STARTS, _MOST_MODES = 24, 8
_TIE, _NEAR_MISS, _FAR_BEHIND = 1e-6, 3.0, 50.0  # in log likelihood
_SAME = 0.1  # in sigmas


class RowGroup(NamedTuple):
    """Some rows, and the weighted columns that may have coefficients for those rows alone."""

    label: str
    rows: np.ndarray
    columns: np.ndarray


class Found(NamedTuple):
    best: Optimum
    mixtures: tuple[ModeSet, ...]


class _Subspace(NamedTuple):
    """Directions of b, and the fitted values `Z` that they give the rows that they move."""

    label: str
    basis: np.ndarray
    moved: np.ndarray
    Z: np.ndarray
    own: np.ndarray  # a sample of the level's positions in `moved`, in the canonical order
    others: np.ndarray  # which of `moved` are outside the level


def search(
    Q: np.ndarray,
    y: np.ndarray,
    start: np.ndarray,
    df: float | None,
    signatures: np.ndarray,
    levels: list[RowGroup],
) -> Found:
    """The highest maximum, and a mixture for each subspace that has others."""
    (n, k), leverage = Q.shape, lad.leverages(Q)
    median = lad.approximate(Q, y, start, tolerance=0.2)
    first, bounds = _first_maximum(Q, y, median, df)

    # The order of sampling: random, independent of the table's order, highest leverages first.
    priority = np.empty(n)
    priority[np.argsort(signatures)] = np.random.default_rng(0).random(n)
    priority -= leverage > np.partition(leverage, -k)[-k] * (1 + 1e-6)
    rows_alone = np.flatnonzero(leverage > _LEAST_LEVERAGE)[:, None]
    groups = [*levels, *(RowGroup("", row, np.ones((1, 1))) for row in rows_alone)]
    subspaces = [each for group in groups if (each := _subspace(Q, group, priority))]
    likelihood = _Likelihood(Q, y, bounds, signatures @ Q, subspaces)

    rows, residuals = np.argsort(priority)[: max(_SAMPLE, _ROWS_PER_COLUMN * k)], y - Q @ median
    steps = starts.high_breakdown(Q[rows], residuals[rows], bounds[0], lad.robust_sd(residuals, y))
    climbed = (likelihood.climb(median + step, bounds[0]) for step in steps)
    optima = likelihood.ranked([first, *filter(None, climbed)])
    leading = (each for each in optima if each.loglik > optima[0].loglik - _FAR_BEHIND)
    searched = list(map(likelihood.search_subspaces, leading))
    optima = likelihood.ranked([*(each.best for each in searched), *optima])
    best = min(searched, key=lambda each: np.linalg.norm(each.best.b - optima[0].b))
    others = [each for each in optima[1:] if not _is_combination(each, best)]
    whole = (_in_whole_space([best.best, *others], n, df is None),) if others else ()
    return Found(best.best, (*whole, *best.mixtures))


def _first_maximum(
    Q: np.ndarray, y: np.ndarray, b: np.ndarray, df: float | None
) -> tuple[Optimum, tuple[float, float]]:
    """A maximum, and df's bounds. The lower bound is raised if a few rows can be fitted exactly."""
    n, k = Q.shape
    bounds = student_t.df_bounds(n, k, df)
    while True:
        try:
            return student_t.climb(Q, y, b, np.prod(bounds) ** 0.5, bounds), bounds
        except student_t.Unbounded as spike:
            if not spike.is_narrow(n, k, bounds[0]):
                raise
            if (raised := student_t.df_bounds(n, spike.exact, df)) <= bounds:
                raise
            bounds = raised


def _subspace(Q: np.ndarray, group: RowGroup, priority: np.ndarray) -> _Subspace | None:
    columns = orth(group.columns / np.linalg.norm(group.columns, axis=0).clip(1e-300), 1e-10)
    directions, cosines, _ = np.linalg.svd(Q[group.rows].T @ columns, full_matrices=False)
    basis = directions[:, cosines**2 > _LEAST_LEVERAGE + 1e-9]
    if not basis.size or len(group.rows) == len(Q):
        return None
    Z = Q @ basis
    is_own = np.zeros(len(Q), dtype=bool)
    is_own[group.rows] = True
    moved = np.flatnonzero(is_own | (lad.leverages(Z) > 1e-16))
    if len(moved) <= basis.shape[1]:
        return None
    own = np.flatnonzero(is_own[moved])
    own = own[np.argsort(priority[moved[own]])[:_LEVEL_SAMPLE]]
    return _Subspace(group.label, basis, moved, Z[moved], own, ~is_own[moved])


@dataclass(frozen=True, eq=False)
class _Likelihood:
    """Of modes that are equally high, the best has the least `b @ tie_break`."""

    Q: np.ndarray
    y: np.ndarray
    bounds: tuple[float, float]
    tie_break: np.ndarray
    subspaces: list[_Subspace]

    def climb(self, b: np.ndarray, df: float) -> Optimum | None:
        try:
            return student_t.climb(self.Q, self.y, b, df, self.bounds)
        except student_t.Unbounded as spike:
            n, k = self.Q.shape
            if not spike.is_narrow(n, k, self.bounds[0]):
                raise
            return None

    def _order(self, loglik: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.lexsort([b @ self.tie_break, (loglik.max() - loglik).clip(_TIE)])

    def ranked(self, optima: list[Optimum]) -> list[Optimum]:
        """The distinct ones, the best first."""
        b, sigma, _, loglik = (np.array([each[at] for each in optima]) for at in range(4))
        order = self._order(loglik, b)
        places = np.column_stack([b, sigma])[order]
        return [optima[order[at]] for at in starts.distinct(places, _SAME * sigma[order])]

    def search_subspaces(self, optimum: Optimum) -> Found:
        """Move each subspace to its best mode, and repeat while the likelihood rises."""
        while True:
            b, mixtures = optimum.b, []
            for subspace in self.subspaces:
                if mixture := self._modes_in(subspace, optimum._replace(b=b)):
                    b = b + subspace.basis @ (mixture.centres[0] - b @ subspace.basis)
                    mixtures.append(mixture)
            # A mode that is a little lower may be the best once the other parameters are refitted.
            misses = [
                (gap, b + each.basis[:-2] @ (centre - each.centres[0]))
                for each in mixtures
                for centre, gap in zip(each.centres[1:], each.gaps[1:], strict=True)
                if _TIE < gap < _NEAR_MISS
            ]
            trials = [each for _, each in sorted(misses, key=lambda miss: miss[0])[:_MOST_MODES]]
            if np.linalg.norm(b - optimum.b) > _SAME * optimum.sigma:
                trials = [b]
            climbed = filter(None, (self.climb(each, optimum.df) for each in trials))
            best = self.ranked([optimum, *climbed])[0]
            if np.linalg.norm(best.b - optimum.b) <= _SAME * optimum.sigma:
                return Found(optimum, tuple(mixtures))
            optimum = best

    def _modes_in(self, subspace: _Subspace, at: Optimum) -> ModeSet | None:
        """The modes in a subspace, with the other parameters held fixed, if there are several."""
        label, basis, moved, Z, own, others = subspace
        z, size = (self.y - self.Q @ at.b)[moved] / at.sigma, basis.shape[1]
        if size == 1:  # rows from the lowest to the highest
            ranks = np.linspace(0, len(own) - 1, min(len(own), _LEVEL_STARTS)).round().astype(int)
            elemental = np.eye(len(own))[np.argsort(z[own])[ranks]]
        else:
            draws = np.random.default_rng(0).random((_LEVEL_STARTS * size, len(own)))
            elemental = starts.smallest(draws, size)
        present, through = np.zeros((1, size)), starts.refit(Z[own], z[own], elemental)
        steps = _em_maxima(Z[own], z[own], np.vstack([present, through]), at.df, 1e-2)[1:]
        if others.any():  # also start from a fit to the rows outside the group
            steps = np.vstack([steps, through[:1], starts.refit(Z, z, 1.0 * others[None])])
        if not len(steps):
            return None
        steps = _em_maxima(Z, z, np.vstack([present, steps]), at.df, 1e-6)
        if len(steps) == 1:
            return None

        squares = (z - steps @ Z.T) ** 2
        loglik = -(at.df + 1) / 2 * np.log1p(squares / at.df).sum(axis=1)
        order = self._order(loglik, steps @ basis.T)[:_MOST_MODES]
        weights = (at.df + 1) ** 2 / (at.df + 3) / (at.df + squares[order])
        return ModeSet(
            label,
            np.vstack([basis, np.zeros((2, size))]),
            at.b @ basis + steps[order] * at.sigma,
            _inverse_root((Z.T * weights[:, None]) @ Z) * at.sigma,
            loglik[order[0]] - loglik[order],
        )


def _em_maxima(
    Z: np.ndarray, z: np.ndarray, t: np.ndarray, df: float, tolerance: float
) -> np.ndarray:
    """The distinct maxima that EM reaches from the rows of `t`, when sigma is 1."""
    for _ in range(200):
        residuals = z - t @ Z.T
        step = starts.refit(Z, residuals, 1 / (df + residuals**2))
        t = t + step
        if np.linalg.norm(step, axis=1).max() < tolerance:
            break
    return t[starts.distinct(t @ Z.T, np.full(len(t), 3 * _SAME))]


def _is_combination(optimum: Optimum, found: Found) -> bool:
    """Whether it differs from the best only by the levels' modes."""
    b, best = optimum.b, found.best
    for _, basis, centres, _, _ in found.mixtures:
        nearest = np.linalg.norm(centres - b @ basis[:-2], axis=1).argmin()
        b = b - basis[:-2] @ (centres[nearest] - centres[0])
    moved = np.linalg.norm(b - best.b) / best.sigma
    return bool(found.mixtures and moved < 1 and abs(np.log(optimum.sigma / best.sigma)) < 0.03)


def _in_whole_space(optima: list[Optimum], n: int, learns_df: bool) -> ModeSet:
    size = len(optima[0].b) + 1 + learns_df
    scales = np.diag([1 / n**0.5, min(0.7, 6 / n**0.5)])
    centres = [[*each.b, *np.log([each.sigma, np.clip(each.df - 1, 0.3, 30)])] for each in optima]
    roots = [block_diag(_inverse_root(each.information), scales) for each in optima]
    return ModeSet(
        "",
        np.eye(len(centres[0]), size),
        np.array(centres)[:, :size],
        np.array(roots)[:, :size, :size],
        optima[0].loglik - np.array([each.loglik for each in optima]),
    )


def _inverse_root(information: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(information)
    values = np.maximum(values, 1e-12 * values[..., -1:])
    return vectors / np.sqrt(values)[..., None, :] @ vectors.mT
