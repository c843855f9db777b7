"""One grouping's effects, integrated out level by level.

A level's rows reduce to k pseudo-rows: R for its own columns Z, and T for the other columns. With
effects of covariance σ² Λ Λᵀ, those rows have covariance σ² (I + R Λ Λᵀ Rᵀ). What is left of the
other columns within the levels doesn't depend on Λ, so nothing is subtracted afterwards.
"""

from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from probreg.linalg import stacks


class Levels:
    """From ZᵀZ as (levels, k, k). Levels with the same ZᵀZ are of one kind, and share work."""

    def __init__(self, ZZ: np.ndarray) -> None:
        self.count, self.k = ZZ.shape[:2]
        self.pairs = np.tril_indices(self.k)
        kind = np.zeros(self.count, dtype=np.int64)
        for entry in ZZ[:, *self.pairs].T:
            kind = pd.factorize(kind * self.count + pd.factorize(entry)[0])[0]
        self.kind, self.members = kind, np.bincount(kind).astype(float)
        example = np.empty(len(self.members), dtype=np.int64)
        example[kind] = np.arange(self.count)
        values, vectors = np.linalg.eigh(ZZ[example])
        seen = values > 1e-11 * values[:, -1:]
        lengths, rows = (
            np.sqrt(np.where(seen, values, 1))[..., None],
            vectors.transpose(0, 2, 1) * seen[..., None],
        )
        self.R = rows * lengths
        self.rank = float(self.members @ seen.sum(axis=1))
        #: From Zᵀ times some columns, to their pseudo-rows T.
        self.reduce = stacks.block_diagonal((rows / lengths)[kind])

    @cached_property
    def _squares(self) -> np.ndarray:
        """R Σ Rᵀ is linear in Σ: this has a row for each entry of Σ, and one table per pair."""
        a, b = self.pairs
        return np.einsum("upi,upj->piju", self.R[:, a], self.R[:, b]).reshape(len(a), self.k**2, -1)

    def weights(self, roots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For Λ as (stack, k, k): V⁻¹ as (pairs, stack, kinds), and log |V|."""
        entries = iter((roots @ roots.transpose(0, 2, 1)).reshape(len(roots), -1) @ self._squares)
        L = stacks.cholesky([[next(entries) for _ in range(i + 1)] for i in range(self.k)])
        diagonal = np.prod([row[-1] for row in L], axis=0) if self.k > 1 else L[0][0]
        return np.array(stacks.inverse(L)), 2 * np.log(diagonal) @ self.members

    def weight_matrix(self, weights: np.ndarray) -> sparse.csr_array:
        """One of `weights`, as (pairs, kinds), over all the pseudo-rows."""
        blocks, (a, b) = np.empty((len(self.members), self.k, self.k)), self.pairs
        blocks[:, a, b] = blocks[:, b, a] = weights.T
        return stacks.block_diagonal(blocks[self.kind])

    @cached_property
    def _by_kind(self) -> sparse.csr_array:
        return sparse.csr_array((np.ones(self.count), (self.kind, np.arange(self.count))))

    def products(self, A: np.ndarray, B: np.ndarray) -> np.ndarray:
        """(pairs, kinds, ...) from (levels, k, ...): with `weights`, they sum to Aᵀ V⁻¹ B."""
        found = []
        for a, b in zip(*self.pairs, strict=True):
            each = A[:, a] * B[:, b] + A[:, b] * B[:, a] if a != b else A[:, a] * B[:, a]
            found.append(
                (self._by_kind @ each.reshape(self.count, -1)).reshape(-1, *each.shape[1:])
            )
        return np.array(found)

    def outer(self, T: np.ndarray) -> np.ndarray:
        """`products` of every two columns of T, for its lower triangle."""
        T = T.reshape(self.count, self.k, -1)
        rows = [self.products(T[..., i, None], T[..., : i + 1]) for i in range(T.shape[2])]
        return np.concatenate(rows, axis=-1)

    def effects(
        self,
        at: np.ndarray | slice,
        roots: np.ndarray,
        residuals: np.ndarray,
        noise: np.ndarray | float,
    ) -> np.ndarray:
        """Some levels' effects given the rest, as (k, levels, stack).

        In that shape too are their pseudo-rows' `residuals`, and `noise`: σ times standard normals.
        """
        # F[a][b] is (levels, stack).
        F = np.matmul(
            self.R[self.kind[at]].transpose(1, 0, 2)[:, None], roots.transpose(2, 1, 0)[None]
        )
        L = stacks.cholesky(np.einsum("ai...,aj...->ij...", F, F))
        white = np.array(stacks.solve_lower(L, np.einsum("ai...,a...->i...", F, residuals))) + noise
        return np.einsum("sij,j...s->i...s", roots, np.array(stacks.solve_upper(L, white)))
