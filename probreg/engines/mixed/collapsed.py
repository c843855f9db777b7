"""Collapsed Gibbs for large crossed designs (Papaspiliopoulos, Roberts and Zanella, 2020).

Each large grouping takes a turn, given the other large ones' effects. Its variances are drawn with
its own effects, the coefficients and the small groupings integrated out, and then all those are
drawn together. The chains run side by side, along the last axis.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import permutations
from typing import NamedTuple

import numpy as np

from probreg.engines.mixed import newton
from probreg.engines.mixed.marginal import Factored, Marginal, product_matrix
from probreg.engines.mixed.posterior import Hyperposterior, Point
from probreg.engines.run import Request, Run, Unsuited
from probreg.linalg import stacks
from probreg.linalg.levels import Levels
from probreg.support import limits
from probreg.support.progress import progress_bar

_WARMUP, _CLIMBS, _TRIES, _DF = 100, 6, 8, 5
_SMALL, _MOST_TOGETHER = 40, 4  # effects that join the coefficients; parameters in one move
_NEGLIGIBLE, _APART = 20.0, 2.0  # in log density; in the log of a scale

Density = Callable[[np.ndarray], np.ndarray]  # from x as (tries, chains, parameters)


@dataclass
class _Move:
    """Resample some parameters from among several tries and their current value.

    While warming up the tries are near that value (Tjelmeland, 2004). Afterwards they come from a
    Student-t that is fitted to the warm-up.
    """

    at: np.ndarray
    root: np.ndarray
    mean: np.ndarray | None = None

    def climb(self, x: np.ndarray, density: Density) -> None:
        """To the first chain's conditional mode, whose curvature gives the scale."""

        def loss(values: np.ndarray) -> np.ndarray:
            tries = np.repeat(x[None], len(values), axis=0)
            tries[..., self.at] = values[:, None]
            return -density(tries)[:, 0]

        found = newton.minimise(loss, x[0, self.at], within=0.1)
        U, lengths, _ = np.linalg.svd(found.root)
        x[:, self.at], self.root = found.x, U * lengths.clip(max=1.5)

    def settle(self, history: np.ndarray) -> None:
        seen = history[..., self.at].reshape(-1, len(self.at))
        self.mean = seen.mean(axis=0)
        spread = (seen - self.mean).T @ (seen - self.mean) + 4 * self.root @ self.root.T
        self.root = np.linalg.cholesky(spread / (len(seen) + 3))

    def draw(self, x: np.ndarray, density: Density, rng: np.random.Generator) -> None:
        tries = np.repeat(x[None], _TRIES + 1, axis=0)
        z = rng.standard_normal((_TRIES + 1, len(x), len(self.at)))
        log_proposal: np.ndarray | float = 0.0
        if self.mean is None:
            tries[1:, :, self.at] += (z[0] + z[1:]) @ self.root.T
        else:
            z *= np.sqrt(_DF / rng.chisquare(_DF, (*z.shape[:2], 1)))
            z[0] = np.linalg.solve(self.root, (x[:, self.at] - self.mean).T).T
            tries[1:, :, self.at] = self.mean + z[1:] @ self.root.T
            log_proposal = -(_DF + len(self.at)) / 2 * np.log1p((z * z).sum(axis=2) / _DF)
        chosen = (density(tries) - log_proposal + rng.gumbel(size=z.shape[:2])).argmax(axis=0)
        x[:] = tries[chosen, np.arange(len(x))]


class _Tried(NamedTuple):
    """Values as (tries, chains, parameters), and what follows from them, in one flat stack."""

    x: np.ndarray
    point: Point
    roots: list[np.ndarray]
    factored: Factored


class _Turn:
    """One large grouping's. `moves` are of the parameters that it updates."""

    def __init__(
        self, posterior: Hyperposterior, own: int, large: list[int], moves: list[_Move]
    ) -> None:
        whole, leaving = posterior.marginal, [at for at in large if at != own]
        design, sums = whole.design, whole.sums
        self.posterior, self.own, self.moves = posterior, own, moves
        self.marginal = Marginal(design, whole.fixed, first=own, leaving=leaving)
        self.rows = design.group_rows[own]
        self.given = np.concatenate(
            [np.arange(0), *(np.r_[design.group_rows[at]] for at in leaving)]
        )
        marginal = self.marginal
        self._T = np.ascontiguousarray(marginal.dense_T[:, :-1])
        self._t_of_outcome = marginal.dense_T[:, -1:].copy()
        self._t_of_given = marginal.levels.reduce @ sums.ZZ[self.rows][:, self.given]
        self._products = product_matrix(marginal.levels, self._T)
        # The cross-products within this grouping's levels, of the dense columns and the outcome
        # with the outcome and with the given effects' columns.
        ZW = sums.ZW[np.ix_(self.given, np.append(marginal.columns, -1))]
        crossed = sums.ZZ[self.given][:, marginal.other_rows].toarray()
        self._within_given = np.hstack([crossed, ZW]) - self._t_of_given.T @ marginal.dense_T
        self._within_outcome = marginal.dense_within[-1]
        self._ZZ = sums.ZZ[self.given][:, self.given]

    def prepare(self, effects: np.ndarray) -> None:
        """Take the other large groupings' effects from the outcome."""
        levels, given = self.marginal.levels, effects.take(self.given, axis=0)
        taken, crossed = self._t_of_given @ given, given.T @ self._within_given
        squares = _squares(given, self._ZZ @ given) - _squares(taken, taken)
        self._within = self._within_outcome - crossed
        self._within[:, -1] += squares - crossed[:, -1]
        self._t = self._t_of_outcome - taken
        t = self._t.reshape(levels.count, levels.k, -1)
        own = levels.products(t, t)
        between = (self._products @ self._t).reshape(*own.shape[:2], -1, t.shape[2])
        between = np.concatenate([between, own[:, :, None]], axis=2)
        self._between = np.ascontiguousarray(between.transpose(3, 0, 1, 2))
        self._tried: _Tried | None = None

    def _factor(self, x: np.ndarray) -> _Tried:
        marginal, point = self.marginal, self.posterior.point(x.reshape(-1, x.shape[2]))
        roots = point.relative
        weights, log_first = marginal.levels.weights(roots[self.own])
        S = marginal.schur(weights)
        by_chain = weights.reshape(len(weights), *x.shape[:2], -1).transpose(2, 0, 1, 3)
        last = (by_chain @ self._between).sum(axis=1).transpose(1, 0, 2) + self._within
        S[:, -1] = S[:, :, -1] = last.reshape(len(S), -1)
        prior = point.sigma[:, None, None] ** 2 * self.posterior.prior
        return _Tried(x, point, roots, marginal.finish(S, roots, prior, log_first))

    def density(self, x: np.ndarray) -> np.ndarray:
        _, point, _, found = self._tried = self._factor(x)
        density = self.posterior.log_likelihood(point.sigma, found) + point.log_prior
        return _finite(density).reshape(x.shape[:2])

    def draw(self, x: np.ndarray, effects: np.ndarray, rng: np.random.Generator) -> None:
        """Its effects, in place, and the `dense` unknowns."""
        marginal, levels, tried = self.marginal, self.marginal.levels, self._tried
        if tried is None or not (tried.x == x).all(axis=2).any(axis=0).all():
            tried = self._factor(x[None])
        at = (tried.x == x).all(axis=2).argmax(axis=0) * len(x) + np.arange(len(x))
        sigma, roots = tried.point.sigma[at], [each[at] for each in tried.roots]
        noise = sigma[:, None] * rng.standard_normal((len(x), marginal.size))
        L, c = np.asarray(tried.factored.L)[at], tried.factored.c[at]
        self.dense = marginal.scaled(roots, stacks.solve_each(L, c + noise, transposed=True))
        # With the levels last, NumPy's inner loops are long.
        left = (self._t.T - self.dense @ self._T.T).reshape(len(x), levels.count, levels.k)
        left = left.transpose(2, 1, 0)
        noise = sigma[:, None] * rng.standard_normal((levels.k, len(x), levels.count))
        own = levels.effects(slice(None), roots[self.own], left, noise.transpose(0, 2, 1))
        effects[self.rows] = own.transpose(1, 0, 2).reshape(-1, len(x))


class _Shift:
    """Redraw a grouping's effects and variances, holding their sums with those nested in it.

    The rows see only those sums, so turns alone would move the two apart slowly.
    """

    def __init__(
        self, posterior: Hyperposterior, outer: int, inner: int, moves: list[_Move]
    ) -> None:
        design = posterior.marginal.design
        self.k = len(design.groups[outer].names)
        self.posterior, self.outer, self.inner, self.moves = posterior, outer, inner, moves
        self._rows = design.group_rows[outer], design.group_rows[inner]
        crossed = posterior.marginal.sums.ZZ[self._rows[1], self._rows[0]]
        self._parent = crossed.indices[crossed.indptr[: -1 : self.k]] // self.k
        counts = np.bincount(self._parent, minlength=len(design.groups[outer].levels))
        self._levels = Levels(counts[:, None, None] * np.eye(self.k))

    @staticmethod
    def suits(marginal: Marginal, outer: int, inner: int) -> bool:
        design = marginal.design
        a, b = design.groups[outer], design.groups[inner]
        crossed = marginal.sums.ZZ[design.group_rows[inner], design.group_rows[outer]].tocoo()
        pairs = np.unique(
            (crossed.row // len(b.names)).astype(np.int64) * a.size + crossed.col // len(a.names)
        )
        has_rows = np.isin(np.arange(0, b.size, len(b.names)), crossed.row).all()
        return (
            a.names == b.names
            and np.allclose(a.basis, b.basis)
            and len(pairs) == len(b.levels)
            and bool(has_rows)
        )

    def prepare(self, effects: np.ndarray) -> None:
        outer, inner = (effects[rows].reshape(-1, self.k, effects.shape[1]) for rows in self._rows)
        self._sums = inner + outer[self._parent]
        flat = self._sums.reshape(len(inner), -1)
        self._totals = np.array(
            [np.bincount(self._parent, each, len(outer)) for each in flat.T]
        ).T.reshape(outer.shape)

    def _white(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The inner root, and the outer levels' pseudo-rows in the units that it sets."""
        inner = self.posterior.point(x).roots[self.inner]
        totals = np.einsum("cij,ljc->lic", np.linalg.inv(inner), self._totals)
        return inner, (self._levels.reduce @ totals.reshape(-1, len(x))).reshape(totals.shape)

    def density(self, x: np.ndarray) -> np.ndarray:
        (inner, t), point = self._white(x[0]), self.posterior.point(x.reshape(-1, x.shape[2]))
        relative = np.linalg.inv(inner) @ point.roots[self.outer].reshape(
            *x.shape[:2], self.k, self.k
        )
        weights, logs = self._levels.weights(relative.reshape(-1, self.k, self.k))
        squares = np.einsum(
            "ptcu,puc->tc",
            weights.reshape(len(weights), *x.shape[:2], -1),
            self._levels.products(t, t),
        )
        return _finite((point.log_prior - logs / 2).reshape(x.shape[:2]) - squares / 2)

    def draw(self, x: np.ndarray, effects: np.ndarray, rng: np.random.Generator) -> None:
        inner, t = self._white(x)
        relative = np.linalg.solve(inner, self.posterior.point(x).roots[self.outer])
        t = t.transpose(1, 0, 2)
        white = self._levels.effects(slice(None), relative, t, rng.standard_normal(t.shape))
        outer = np.einsum("cij,jlc->lic", inner, white)
        effects[self._rows[0]] = outer.reshape(-1, len(x))
        effects[self._rows[1]] = (self._sums - outer[self._parent]).reshape(-1, len(x))


def _squares(A: np.ndarray, B: np.ndarray) -> np.ndarray:
    """Each chain's inner product. With few columns, a matrix product is quicker than a sum."""
    return (A.T @ B).diagonal()


def _finite(density: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(density), density, -np.inf)


def _steps(posterior: Hyperposterior, large: list[int]) -> tuple[list[_Shift], list[_Turn]]:
    def moves(roots: list[int], with_sigma: bool = False) -> list[_Move]:
        runs = [np.zeros(int(with_sigma), dtype=int)]
        for block, place in zip(posterior.blocks, posterior.places, strict=True):
            if block.root not in roots:
                continue
            own = np.r_[place]
            for at in np.array_split(own, -(-len(own) // _MOST_TOGETHER)):
                has_room = len(runs[-1]) + len(at) <= _MOST_TOGETHER
                runs.append(np.append(runs.pop(), at) if has_room else at)
        return [_Move(at, np.eye(len(at))) for at in runs if len(at)]

    small = [each.root for each in posterior.blocks if each.root not in large]
    pairs = (pair for pair in permutations(large, 2) if _Shift.suits(posterior.marginal, *pair))
    return [_Shift(posterior, *pair, moves([pair[0]])) for pair in pairs], [
        _Turn(posterior, at, large, moves([at, *small * (at == large[-1])], at == large[0]))
        for at in large
    ]


def _highest(posterior: Hyperposterior, climb: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """The start that leads to the one mode that matters, since no turn can leave a mode."""
    starts = [posterior.start, *posterior.conflict_starts]
    ends = np.array([climb(each) for each in starts])
    heights = posterior.evaluate(ends)[0]
    rivals = ends[heights > heights.max() - _NEGLIGIBLE]
    if np.ptp(rivals, axis=0).max() > _APART:
        raise Unsuited("its prior conflicts with the data, so its posterior has several modes")
    return starts[heights.argmax()]


def sample(posterior: Hyperposterior, request: Request, thin: int = 1) -> Run:
    whole, rng, chains = posterior.marginal, np.random.default_rng(request.seed), request.chains
    design, order = whole.design, whole.design.largest_first
    behind = np.cumsum([design.groups[at].size for at in order[::-1]])[::-1]
    large = [at for at, size in zip(order, behind, strict=True) if size > _SMALL or at == order[0]]
    cells = chains * request.draws * whole.size
    limits.require(cells, limits.DRAW_CELLS, "draws × group effects", "Ask for fewer draws.")
    shifts, turns = _steps(posterior, large)
    steps: list[_Turn | _Shift] = [*turns, *shifts]
    x, effects = np.tile(posterior.start, (chains, 1)), np.zeros((len(whole.sums.ZW), chains))

    def sweep(climbing: bool = False) -> np.ndarray:
        for step in steps:
            step.prepare(effects)
            for move in step.moves:
                move.climb(x, step.density) if climbing else move.draw(x, step.density, rng)
            step.draw(x, effects, rng)
        return np.hstack([effects.take(turns[0].given, axis=0).T, turns[-1].dense])

    def climb(start: np.ndarray) -> np.ndarray:
        x[:], effects[:] = start, 0
        for _ in range(_CLIMBS):
            sweep(climbing=True)
        return x[0].copy()

    warmup = max(_WARMUP if request.warmup is None else request.warmup, 10)
    history: list[np.ndarray] = []
    kept = np.empty((chains, request.draws, whole.size))
    with np.errstate(all="ignore"), progress_bar("Gibbs", warmup + thin * request.draws) as bar:
        climb(_highest(posterior, climb) if posterior.conflict_starts else posterior.start)
        moves = [move for step in steps for move in step.moves]
        for move in moves:
            x[:, move.at] += rng.standard_normal((chains, len(move.at))) @ move.root.T
        for number in range(-warmup, thin * request.draws):
            for move in moves if number == 0 else ():
                move.settle(np.array(history[warmup // 4 :]))
            dense = sweep()
            if number < 0 or number % thin == 0:
                history.append(x.copy())
            if number >= 0 and number % thin == 0:
                kept[:, number // thin] = dense
            bar.update()
    values = np.array(history[warmup:]).transpose(1, 0, 2).reshape(-1, x.shape[1])
    sites = posterior.sites(values, kept.reshape(len(values), -1))
    by_chain = {name: each.reshape(chains, -1, *each.shape[1:]) for name, each in sites.items()}
    return Run("collapsed", by_chain, {}, warmup, thin)
