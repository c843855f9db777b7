"""The marginal likelihood where the noise has a shape to learn: a tilt in log sigma, and rho.

Given the shape, the rows can be whitened, and their cross-products are a weighted sum of products
that don't depend on it. So those of a whole stack of shapes are one matrix product.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pandas as pd

from probreg.design.block import Block
from probreg.design.design import Design
from probreg.design.series import Links, correlation
from probreg.engines.mixed.marginal import Factored, Marginal, Roots
from probreg.formula.noise import Shape
from probreg.linalg.reduction import row_blocks
from probreg.support.errors import ProbregError

_MOST_DENSE_EFFECTS, _MOST_KEPT_CELLS, _CACHED_CELLS = 160, 3e7, 2**16
_ROWS_PER_KIND = 16  # from which rows that are alike are summed
_LEAST_SIGMA = 1e-6  # of the largest, below which cross-products lose a row's noise


class ShapedMarginal(Marginal):
    """The last of `roots` is a stack of shapes: the tilt, and then rho.

    With few effects they are all dense. With many, the rows are summed afresh for each shape.
    """

    def __init__(self, design: Design, fixed: np.ndarray) -> None:
        effects = sum(each.size for each in design.groups)
        self.tilts = design.sigma.size if design.sigma else 0
        self.learns = bool(self.tilts or design.series)
        self.is_stacked = self.learns and effects <= _MOST_DENSE_EFFECTS
        super().__init__(design, fixed, dense=self.is_stacked)

    @cached_property
    def is_batched(self) -> bool:
        return self.is_stacked or (not self.learns and super().is_batched)

    @cached_property
    def cost(self) -> float:
        if not self.is_stacked:
            return super().cost + self.learns * (1e7 + self.design.n * 30 * len(self.columns))
        parts = 3 if self.design.series else 1
        return super().cost + len(self._kinds[0]) * parts * (5 + len(self._cells[0]) / 15)

    def factor(self, roots: Roots, prior: np.ndarray | float = 0.0) -> Factored:
        if not self.learns:
            return super().factor(roots, prior)
        if self.is_stacked:
            S, logs = self._cross_products(roots[-1])
            return self.finish(S, roots, prior, logs)
        priors = np.broadcast_to(prior, (len(roots[-1]), *[len(self.fixed) + 1] * 2))
        found = []
        for at, shape in enumerate(roots[-1]):
            marginal = Marginal(self.design.shaped(Shape(shape[:-1], shape[-1])), self.fixed)
            found.append(marginal.factor([each[at : at + 1] for each in roots], priors[at]))
        L, c, sse, log_random, log_fixed = zip(
            *(vars(each).values() for each in found), strict=True
        )
        return Factored(
            np.concatenate(L) if isinstance(L[0], np.ndarray) else [each[0] for each in L],
            np.concatenate(c),
            np.concatenate(sse),
            np.concatenate(log_random) + self._log_determinant(roots[-1]),
            np.concatenate(log_fixed),
        )

    @cached_property
    def _links(self) -> Links | None:
        return Links.of(self.design.rows) if self.design.series else None

    @cached_property
    def spread(self) -> np.ndarray:
        sigma = self.design.sigma
        return sigma.values(self.design.rows) if sigma else np.empty((self.design.n, 0))

    @cached_property
    def _kinds(self) -> tuple[np.ndarray, np.ndarray | None]:
        """A row of each kind that has its own weights; and every row's kind, if they are few."""
        keys, n = [*self.spread.T], self.design.n
        if links := self._links:
            keys += [*self.spread[links.previous].T, links.gap]
        kind = np.zeros(n, dtype=np.int64)
        for key in keys:
            kind = pd.factorize(kind * n + pd.factorize(key)[0])[0]
            if (kind.max() + 1) * _ROWS_PER_KIND > n:
                return np.arange(n), None
        example = np.empty(kind.max() + 1, dtype=np.int64)
        example[kind] = np.arange(n)
        return example, kind

    @cached_property
    def _rows(self) -> np.ndarray:
        """The dense unknowns' columns and the outcome, times the root of the given weights."""
        frame, columns = self.sums.frame, np.append(self.columns, -1)

        def of_block(block: Block) -> np.ndarray:
            W = frame.columns(block.X, block.y - block.offset)[:, columns]
            A = np.hstack([*(block.groups[at].known.toarray() for at in self.others), W])
            return A * np.sqrt(block.weights)[:, None]

        return np.concatenate(list(self.design.map_blocks(of_block, self.size)))

    @cached_property
    def _cells(self) -> tuple[np.ndarray, ...]:
        """The entries of the lower triangle that aren't always zero."""
        if not self.effects:
            return np.tril_indices(self.size + 1)
        present = (self._rows != 0).astype(np.float32)
        if self._links:
            present += present[self._links.previous]
        return np.nonzero(np.tril(present.T @ present))

    def _parts(self, at: np.ndarray | slice) -> list[np.ndarray]:
        """A whitened row is a sum of these. Differences keep their digits as rho nears 1."""
        if not self._links:
            return [self._rows[at]]
        earlier = self._rows[self._links.previous[at]]
        return [self._rows[at] - earlier, earlier]

    def _products(self, at: slice) -> list[np.ndarray]:
        """For some kinds: of the parts' squares and their cross-term, each (kinds, cells)."""
        (i, j), kind = self._cells, self._kinds[1]
        if kind is None:
            a, *rest = self._parts(at)
            pairs = [(a, a), *((each, b) for b in rest for each in (a, b))]
            return [
                x[:, i] * y[:, j] if x is y else x[:, i] * y[:, j] + y[:, i] * x[:, j]
                for x, y in pairs
            ]
        found, size = [], self.size + 1
        for members in self._members[at]:
            pieces = (
                np.hstack(self._parts(members[each])) for each in row_blocks(len(members), size)
            )
            gram = sum(each.T @ each for each in pieces)
            own = [gram[i, j]]  # type: ignore[index]
            if self._links:
                own += [gram[i, j + size] + gram[j, i + size], gram[i + size, j + size]]  # type: ignore[index]
            found.append(own)
        return list(np.ascontiguousarray(np.swapaxes(found, 0, 1)))

    @cached_property
    def _members(self) -> list[np.ndarray]:
        kind: np.ndarray = self._kinds[1]  # type: ignore[assignment]
        return np.split(np.argsort(kind, kind="stable"), np.bincount(kind).cumsum()[:-1])

    @cached_property
    def _kept(self) -> list[np.ndarray] | None:
        is_small = len(self._kinds[0]) * len(self._cells[0]) <= _MOST_KEPT_CELLS
        return self._products(slice(None)) if is_small else None

    def _weights(self, shapes: np.ndarray, at: slice) -> Iterator[np.ndarray]:
        """Of each of `_products`, as (stack, kinds)."""
        rows, tilt = self._kinds[0][at], shapes[:, :-1]
        if not self._links:
            yield np.exp(-2 * tilt @ self.spread[rows].T)
            return
        carried = correlation(shapes[:, -1:], self._links.gap[rows])
        own = (1 - carried**2) ** -0.5
        earlier = carried * own
        if self.tilts:
            own *= np.exp(-tilt @ self.spread[rows].T)
            earlier *= np.exp(-tilt @ self.spread[self._links.previous[rows]].T)
        yield from (own * own, own * (own - earlier), (own - earlier) ** 2)

    @cached_property
    def _gaps(self) -> tuple[np.ndarray, np.ndarray]:
        return np.unique(self._links.gap if self._links else [], return_counts=True)

    @cached_property
    def _total_spread(self) -> np.ndarray:
        return self.spread.sum(axis=0)

    def _log_determinant(self, shapes: np.ndarray) -> np.ndarray:
        found, (gaps, counts) = 2 * shapes[:, :-1] @ self._total_spread, self._gaps
        for at in row_blocks(len(gaps), len(shapes), _CACHED_CELLS):
            found += np.log1p(-(correlation(shapes[:, -1:], gaps[at]) ** 2)) @ counts[at]
        return found

    def _cross_products(self, shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (i, j), kept = self._cells, self._kept
        cells, width = np.zeros((len(shapes), len(i))), len(shapes) + len(i) * (kept is None)
        for at in row_blocks(len(self._kinds[0]), min(width, 512), _CACHED_CELLS * 2):
            products = [each[at] for each in kept] if kept else self._products(at)
            for weights, each in zip(self._weights(shapes, at), products, strict=True):
                cells += weights @ each
        S = np.zeros((len(shapes), self.size + 1, self.size + 1))
        S[:, i, j] = S[:, j, i] = cells
        return S, self._log_determinant(shapes)


def require_noise_everywhere(design: Design, logs: np.ndarray) -> None:
    """Refuse a fit in which some row's log sigma runs off towards infinity."""
    if logs.min() - logs.max() < np.log(_LEAST_SIGMA):
        # A row with its own coefficient says nothing of its sigma, which may drift up instead.
        is_alone_above = int(np.sum(logs > (logs.min() + logs.max()) / 2)) == 1
        raise no_noise_at(design, int(logs.argmax() if is_alone_above else logs.argmin()))


def no_noise_at(design: Design, position: int) -> ProbregError:
    return ProbregError(
        f"sigma={design.formula.sigma.text!r} gives row {design.rows.index[position]} and any like "  # type: ignore[union-attr]
        "it a sigma of their own, and the model fits them all but exactly, so nothing determines "
        "it. Merge a level that has one row or one outcome with another, or simplify `sigma`."
    )
