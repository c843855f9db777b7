"""Cross-products by group: all that a Gaussian model with groups or smooths needs of its rows.

They are of the orthonormalised columns and the least-squares residuals, which the QR reduction
supplies, so that squaring them costs no accuracy. They merge by addition.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from probreg.linalg.levels import Levels
from probreg.linalg.rank import Rank
from probreg.linalg.reduction import Reduction
from probreg.linalg.stacks import block_diagonal, diagonal_blocks


class Frame(NamedTuple):
    """Coefficients b such that beta = origin + basis @ b."""

    origin: np.ndarray
    basis: np.ndarray

    @classmethod
    def of(cls, whole: Reduction, rank: Rank) -> "Frame":
        """`rank` is that of the unpenalised columns, which come first."""
        size, kept, data = whole.p + whole.intercept, rank.kept_coefficients, rank.independent
        origin, basis = np.zeros(size), np.eye(size)
        origin[kept] = data.coefficients(rank.inverse @ data.y[:-1])
        basis[np.ix_(kept, kept)] = rank.inverse_with_intercept
        aliased = rank.aliased + whole.intercept
        lengths = np.linalg.norm(whole.with_intercept_column().X[:, aliased], axis=0)
        basis[aliased, aliased] = 1 / np.where(lengths > 0, lengths, 1)
        return cls(origin, basis)

    def columns(self, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        """W: the design's columns in this frame and, last, the residuals."""
        W = X @ np.column_stack([self.basis, -self.origin])
        W[:, -1] += y
        return W


@dataclass(frozen=True, eq=False)
class GroupSums:
    """Weighted cross-products of Z, the groupings' columns side by side, and of `frame`'s W.

    Attributes
    ----------
    within
        WᵀW less what the largest grouping's own columns explain, if subtraction can't find that
        accurately.
    """

    frame: Frame
    ZZ: sparse.csr_array
    ZW: np.ndarray
    WW: np.ndarray
    within: np.ndarray | None = None
    _levels: dict[int, Levels] = field(default_factory=dict, init=False)

    @classmethod
    def of(
        cls, frame: Frame, Zs: list[sparse.csr_array], W: np.ndarray, weights: np.ndarray
    ) -> "GroupSums":
        Z = sparse.hstack([sparse.csr_array((len(W), 0)), *Zs], "csr") if len(Zs) != 1 else Zs[0]
        if (weights != 1).any():
            Z, W = sparse.diags_array(weights**0.5) @ Z, W * np.sqrt(weights)[:, None]
        return cls(frame, _gram(Z), Z.T @ W, W.T @ W)

    def levels(self, rows: slice, k: int) -> Levels:
        """Of the grouping whose effects are these rows of ZZ."""
        if rows.start not in self._levels:
            self._levels[rows.start] = Levels(diagonal_blocks(self.ZZ[rows, rows], k))
        return self._levels[rows.start]

    def merge(self, other: "GroupSums") -> "GroupSums":
        return replace(self, ZZ=self.ZZ + other.ZZ, ZW=self.ZW + other.ZW, WW=self.WW + other.WW)


def _gram(Z: sparse.csr_array) -> sparse.csr_array:
    """ZᵀZ. If each row has the k columns of one level, it is block diagonal and far quicker."""
    rows, k = Z.shape[0], int(Z.indptr[1]) if Z.shape[0] else 0
    if k and not Z.shape[1] % k and (np.diff(Z.indptr) == k).all():
        first, *others = Z.indices.reshape(rows, k).T
        is_run = all((each == first + at).all() for at, each in enumerate(others, 1))
        if is_run and not (first % k).any():
            found = block_diagonal((Z.T @ Z.data.reshape(rows, k)).reshape(-1, k, k))
            found.eliminate_zeros()
            return found
    return sparse.csr_array(Z.T @ Z)
