"""Collapsed Gibbs for large crossed designs (Papaspiliopoulos, Roberts and Zanella, 2020).

Each large grouping takes a turn, given the other large ones' effects. Its variances are drawn with
its own effects, the coefficients and the small groupings integrated out, and then all those are
drawn together. The chains run side by side, along the last axis.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from probreg.engines.mixed import newton
from probreg.engines.mixed.marginal import Factored, Marginal
from probreg.engines.mixed.posterior import Hyperposterior, Point
from probreg.engines.run import Request, Run
from probreg.linalg.levels import Levels
from probreg.support import limits
from probreg.support.progress import progress_bar

_WARMUP, _CLIMBS, _TRIES, _DF = 100, 6, 8, 5
_SMALL, _MOST_TOGETHER = 40, 4  # effects that join the coefficients; parameters in one move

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
        self._ZZ = sums.ZZ[:, self.given]
        self._ZW = sums.ZW[np.ix_(self.given, np.append(whole.columns, -1))]
        self._T = np.ascontiguousarray(self.marginal.dense_T[:, :-1])
        self._products = self.marginal.levels.product_matrix(self._T)

    def prepare(self, effects: np.ndarray) -> None:
        """Take the other large groupings' effects from the outcome."""
        marginal, given = self.marginal, effects[self.given]
        sums, levels = marginal.sums, marginal.levels
        ZZ, ZW = self._ZZ @ given, self._ZW.T @ given
        left = sums.ZW[:, -1:] - ZZ
        self._t = levels.reduce @ left[self.rows]
        total = np.vstack([left[marginal.other_rows], sums.WW[marginal.columns, -1:] - ZW[:-1]])
        squares = sums.WW[-1, -1] - 2 * ZW[-1] + (given * ZZ[self.given]).sum(axis=0)
        self._within = np.vstack(
            [total - self._T.T @ self._t, squares - (self._t**2).sum(axis=0)]
        ).T
        t = self._t.reshape(levels.count, levels.k, -1)
        own = levels.products(t, t)
        between = (self._products @ self._t).reshape(*own.shape[:2], -1, t.shape[2])
        self._between = np.concatenate([between, own[:, :, None]], axis=2).transpose(3, 0, 1, 2)

    def _factor(self, x: np.ndarray) -> tuple[Point, Factored]:
        marginal, point = self.marginal, self.posterior.point(x.reshape(-1, x.shape[2]))
        roots = point.relative
        weights, log_first = marginal.levels.weights(roots[self.own])
        S = marginal.schur(weights)
        by_chain = weights.reshape(len(weights), *x.shape[:2], -1).transpose(2, 0, 1, 3)
        last = (by_chain @ self._between).sum(axis=1).transpose(1, 0, 2) + self._within
        S[:, -1] = S[:, :, -1] = last.reshape(len(S), -1)
        return point, marginal.finish(
            S, roots, point.sigma[:, None, None] ** 2 * self.posterior.prior, log_first
        )

    def density(self, x: np.ndarray) -> np.ndarray:
        point, found = self._factor(x)
        return _finite(self.posterior.log_likelihood(point.sigma, found) + point.log_prior).reshape(
            x.shape[:2]
        )

    def draw(self, x: np.ndarray, effects: np.ndarray, rng: np.random.Generator) -> None:
        """Its effects, in place, and the `dense` unknowns."""
        marginal, (point, found) = self.marginal, self._factor(x[None])
        levels, roots = marginal.levels, point.relative
        noise = point.sigma[:, None] * rng.standard_normal((len(x), marginal.size))
        self.dense = marginal.scaled(roots, found.solve(noise))
        left = (
            (self._t - self._T @ self.dense.T)
            .reshape(levels.count, levels.k, -1)
            .transpose(1, 0, 2)
        )
        own = levels.effects(
            slice(None), roots[self.own], left, point.sigma * rng.standard_normal(left.shape)
        )
        effects[self.rows] = own.transpose(1, 0, 2).reshape(-1, len(x))


class _Shift:
    """Redraw a grouping's effects and variances, holding their sums with those nested in it.

    The rows see only those sums, so turns alone would move the two apart slowly.
    """

    def __init__(
        self, posterior: Hyperposterior, outer: int, inner: int, moves: list[_Move]
    ) -> None:
        design, self.k = (
            posterior.marginal.design,
            len(posterior.marginal.design.groups[outer].names),
        )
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
        relative, t = (
            np.linalg.solve(inner, self.posterior.point(x).roots[self.outer]),
            t.transpose(1, 0, 2),
        )
        outer = np.einsum(
            "cij,jlc->lic",
            inner,
            self._levels.effects(slice(None), relative, t, rng.standard_normal(t.shape)),
        )
        effects[self._rows[0]] = outer.reshape(-1, len(x))
        effects[self._rows[1]] = (self._sums - outer[self._parent]).reshape(-1, len(x))


def _finite(density: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(density), density, -np.inf)


def _steps(posterior: Hyperposterior, large: list[int]) -> tuple[list[_Shift], list[_Turn]]:
    def moves(roots: list[int], with_sigma: bool = False) -> list[_Move]:
        runs = [np.zeros(int(with_sigma), dtype=int)]
        for block, place in zip(posterior.blocks, posterior.places, strict=True):
            for at in (
                np.array_split(np.r_[place], -(-(place.stop - place.start) // _MOST_TOGETHER))
                if block.root in roots
                else ()
            ):
                runs += [
                    np.append(runs.pop(), at) if len(runs[-1]) + len(at) <= _MOST_TOGETHER else at
                ]
        return [_Move(at, np.eye(len(at))) for at in runs if len(at)]

    small = [each.root for each in posterior.blocks if each.root not in large]
    pairs = (pair for pair in permutations(large, 2) if _Shift.suits(posterior.marginal, *pair))
    return [_Shift(posterior, *pair, moves([pair[0]])) for pair in pairs], [
        _Turn(posterior, at, large, moves([at, *small * (at == large[-1])], at == large[0]))
        for at in large
    ]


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
        return np.hstack([effects[turns[0].given].T, turns[-1].dense])

    warmup = max(_WARMUP if request.warmup is None else request.warmup, 10)
    history: list[np.ndarray] = []
    kept = np.empty((chains, request.draws, whole.size))
    with np.errstate(all="ignore"), progress_bar("Gibbs", warmup + thin * request.draws) as bar:
        for _ in range(_CLIMBS):
            sweep(climbing=True)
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
