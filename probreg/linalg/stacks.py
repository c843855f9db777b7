"""Algebra on many matrices at once.

Tiny matrices are held as (k, k, ...), with the stack last, and worked on entry by entry: that is
many times faster than LAPACK on each, and serves NumPy and JAX alike.
"""

from functools import lru_cache
from types import ModuleType
from typing import Any

import numpy as np
from scipy import linalg, sparse

Stack = Any  # a NumPy or JAX array, or nested lists of them


def cholesky(A: Stack, numpy: ModuleType = np) -> list[list[np.ndarray]]:
    """The rows of the lower factor of I + A, each up to its diagonal."""
    L: list[list[np.ndarray]] = []
    for i in range(len(A)):
        row: list[np.ndarray] = []
        L.append(row)
        for j in range(i + 1):
            left = A[i][j]
            for a, b in zip(row, L[j], strict=False):
                left = left - a * b
            row.append(left / L[j][j] if j < i else numpy.sqrt(1 + numpy.maximum(left, 0)))
    return L


def solve_lower(L: list[list[np.ndarray]], b: Stack) -> list[np.ndarray]:
    x: list[np.ndarray] = []
    for row, left in zip(L, b, strict=True):
        for a, known in zip(row, x, strict=False):
            left = left - a * known
        x.append(left / row[-1])
    return x


def solve_upper(L: list[list[np.ndarray]], b: Stack) -> list[np.ndarray]:
    """Solve with the transpose of `L`."""
    k = len(L)
    reversed_transpose = [[L[k - 1 - j][k - 1 - i] for j in range(i + 1)] for i in range(k)]
    return solve_lower(reversed_transpose, b[::-1])[::-1]


def inverse(L: list[list[np.ndarray]]) -> list[np.ndarray]:
    """The lower triangle of (L Lᵀ)⁻¹, row by row."""
    k, columns = len(L), []
    for j in range(k):
        columns.append(solve_lower([row[j:] for row in L[j:]], [1.0] + [0.0] * (k - j - 1)))
    found = []
    for i in range(k):
        for j in range(i + 1):
            first, *rest = (a * b for a, b in zip(columns[i], columns[j][i - j :], strict=True))
            found.append(sum(rest, first))
    return found


@lru_cache(16)
def packed(k: int) -> np.ndarray:
    """(k, k): where each entry of a symmetric matrix is in its lower triangle, row by row."""
    i, j = np.indices((k, k))
    row = np.maximum(i, j)
    return row * (row + 1) // 2 + np.minimum(i, j)


def cholesky_each(S: np.ndarray) -> np.ndarray:
    """For (stack, d, d), which may be overwritten. NaN for any that rounding left indefinite."""
    if len(S) == 1:
        upper, failed = linalg.lapack.dpotrf(S[0].T, overwrite_a=True)
        return np.full_like(S, np.nan) if failed else upper.T[None]
    try:
        return np.linalg.cholesky(S)
    except np.linalg.LinAlgError:
        return np.concatenate([cholesky_each(half) for half in np.array_split(S, 2)])


def solve_each(L: np.ndarray, b: np.ndarray, transposed: bool = False) -> np.ndarray:
    """For lower triangular L of shape (stack, d, d), and b of shape (stack, d)."""
    if len(L) < b.shape[1]:
        solve, pairs = linalg.lapack.dtrtrs, zip(L, b, strict=True)
        return np.array([solve(own.T, each, trans=not transposed)[0] for own, each in pairs])
    if transposed:
        return solve_each(L.transpose(0, 2, 1)[:, ::-1, ::-1], b[:, ::-1])[:, ::-1]
    x = np.empty_like(b)
    for i in range(b.shape[1]):
        x[:, i] = (b[:, i] - np.einsum("sj,sj->s", L[:, i, :i], x[:, :i])) / L[:, i, i]
    return x


def block_diagonal(blocks: np.ndarray) -> sparse.csr_array:
    """From (count, k, k)."""
    count, k, _ = blocks.shape
    columns = (k * np.arange(count)[:, None, None] + np.arange(k)).repeat(k, axis=1)
    return sparse.csr_array(
        (blocks.ravel(), columns.ravel(), k * np.arange(count * k + 1)), (count * k, count * k)
    )


def diagonal_blocks(A: sparse.csr_array, k: int) -> np.ndarray:
    """(count, k, k)."""
    found = np.empty((A.shape[0] // k, k, k))
    for i, j in zip(*np.tril_indices(k), strict=True):
        found[:, i, j] = found[:, j, i] = A.diagonal(i - j)[j::k]
    return found
