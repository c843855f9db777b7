"""The group effects and smooths of a family with a link: their peak, given everything else.

They are u ~ Normal(0, I), on the columns A = Z Λ. The largest grouping's block of the curvature
H = AᵀWA + I is block diagonal, so it is eliminated level by level, and the rest is dense.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from probreg.design.block import Block
from probreg.design.design import Design
from probreg.support import limits


class Term(NamedTuple):
    """Each row has the `values` of a few of the effects, which are those at `places`."""

    values: np.ndarray
    places: np.ndarray
    size: int


@dataclass(frozen=True, eq=False)
class Layout:
    """`terms` are as the roots are: groupings and then smooths. `first` is eliminated first."""

    terms: list[Term]
    first: int | None

    @classmethod
    def of(cls, design: Design, block: Block) -> "Layout":
        terms = []
        for coder, loading in zip(design.groups, block.groups, strict=True):
            own = (
                each.reshape(design.n, -1) for each in (loading.known.data, loading.known.indices)
            )
            terms.append(Term(*own, coder.size))  # type: ignore[call-arg]
        for term in design.encoder.smooths:
            places = np.broadcast_to(np.arange(term.width), (design.n, term.width))
            terms.append(Term(block.X[:, term.columns], places, term.width))
        return cls(terms, design.largest_first[0] if design.groups else None)

    @cached_property
    def order(self) -> list[int]:
        return sorted(range(len(self.terms)), key=lambda at: at != self.first)

    @cached_property
    def k(self) -> int:
        return 0 if self.first is None else self.terms[self.first].values.shape[1]

    @cached_property
    def sizes(self) -> tuple[int, int]:
        """Of the first grouping's effects, and of the rest."""
        first = 0 if self.first is None else self.terms[self.first].size
        return first, sum(each.size for each in self.terms) - first

    @cached_property
    def places(self) -> np.ndarray:
        """(rows, entries), among all the effects."""
        starts = np.cumsum([0, *(self.terms[at].size for at in self.order)])
        own = (self.terms[at].places.astype(np.int64) for at in self.order)
        return np.asfortranarray(np.hstack([a + b for a, b in zip(own, starts, strict=False)]))

    @cached_property
    def entries(self) -> dict[int, slice]:
        ends = np.cumsum([0, *(self.terms[at].values.shape[1] for at in self.order)]).tolist()
        return dict(zip(self.order, map(slice, ends, ends[1:]), strict=True))

    @cached_property
    def cells(self) -> np.ndarray:
        """(rows, entries, entries): where each product goes, among the three blocks laid flat."""
        (first, rest), k = self.sizes, self.k
        i, j = self.places[:, :, None], self.places[:, None, :]
        low, high = np.minimum(i, j), np.maximum(i, j)
        dense = first * k + np.where(low < first, low * rest + high, i * rest + j) - first
        return np.where(high < first, i * k + j % max(k, 1), dense)

    @property
    def work(self) -> int:
        first, rest = self.sizes
        return max((first + rest) * rest, len(self.places) * self.places.shape[1] ** 2)

    def require_room(self) -> None:
        way_out = "Use `sample()`, or drop a grouping."
        limits.require(self.work, limits.LAPLACE_CELLS, "cells in the effects' curvature", way_out)

    def columns(self, roots: list[np.ndarray]) -> np.ndarray:
        """A's entries in each row."""
        own = ((self.terms[at].values, roots[at]) for at in self.order)
        return np.hstack([a * root if root.size == 1 else a @ root for a, root in own])

    def times(self, A: np.ndarray, u: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->i", A, u[self.places])

    def summed(self, A: np.ndarray, by_row: np.ndarray) -> np.ndarray:
        """Aᵀ times this."""
        return np.bincount(self.places.ravel("F"), (A.T * by_row).ravel(), sum(self.sizes))


class Curvature:
    """H = [[D, B], [Bᵀ, C]], factored."""

    def __init__(self, layout: Layout, A: np.ndarray, weights: np.ndarray) -> None:
        (first, rest), k = layout.sizes, layout.k
        products = (A * weights[:, None])[:, :, None] * A[:, None, :]
        flat = np.bincount(
            layout.cells.ravel(), products.ravel(), first * k + (first + rest) * rest
        )
        D = flat[: first * k].reshape(first // max(k, 1), k, k) + np.eye(k)
        B, C = np.split(flat[first * k :].reshape(first + rest, rest), [first])
        self._layout, self._inverse = layout, 1 / D if k == 1 else np.linalg.inv(D)
        self._F = (self._inverse @ B.reshape(len(D), k, rest)).reshape(first, rest) / 2
        # Both triangles' products were summed into B.
        self._L = np.linalg.cholesky(C + np.eye(rest) - B.T @ self._F / 2)
        own = np.log(D).sum() if k == 1 else np.linalg.slogdet(D)[1].sum()
        self.log_determinant = own + 2 * np.log(self._L.diagonal()).sum()

    def solve(self, v: np.ndarray) -> np.ndarray:
        top, bottom = np.split(v, [len(self._F)])
        if len(bottom):
            bottom = linalg.cho_solve((self._L, True), bottom - top @ self._F, check_finite=False)
        own = np.einsum("lij,lj->li", self._inverse, top.reshape(self._inverse.shape[:2]))
        return np.append(own.ravel() - self._F @ bottom, bottom)

    def by_row(self, A: np.ndarray) -> np.ndarray:
        """For each row a of A: H⁻¹ a, at that row's own places."""
        (levels, k, _), rest = self._inverse.shape, len(self._L)
        C = linalg.cho_solve((self._L, True), np.eye(rest)) if rest else self._L
        B = -self._F @ C
        by_level = (each.reshape(levels, k, rest) for each in (B, self._F))
        D = self._inverse - np.einsum("lir,ljr->lij", *by_level)
        flat = np.concatenate([D.ravel(), B.ravel(), C.ravel()])
        return np.einsum("nij,nj->ni", flat[self._layout.cells], A)
