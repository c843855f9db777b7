"""Standard errors that hold whatever each row's variance, or however a cluster's rows are related.

HC3 is MacKinnon and White's. For clusters it is CR2, with the degrees of freedom that Bell and
McCaffrey (2002) give it. Both need only each cluster's sums of the orthonormalised design.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from probreg.data.columns import Rows
from probreg.design.design import Design
from probreg.design.held_out import HeldOut
from probreg.linalg.reduction import row_blocks, triangle
from probreg.support import limits

#: From some rows to their orthonormalised columns Q and their weighted residuals.
Scores = Callable[[Rows], tuple[np.ndarray, np.ndarray]]

_ALONE, _FLOOR = 1e-8, 1e-5
_PLENTY = 1000  # degrees of freedom, past which one figure serves every combination


class Sandwich(NamedTuple):
    """In the coordinates of Q.

    Attributes
    ----------
    meat
        The symmetric root of the covariance.
    blind
        An orthonormal basis, by rows, of the directions that one row or cluster decides alone.
    dof
        For every combination, unless there are `axes`.
    axes, leverages, owners
        The eigenvectors and eigenvalues of each cluster's QᵀQ, and whose they are.
    """

    meat: np.ndarray
    blind: np.ndarray
    dof: np.ndarray
    axes: np.ndarray
    leverages: np.ndarray
    owners: np.ndarray

    def dof_along(self, errors: np.ndarray) -> np.ndarray:
        """NaN for a combination whose error the residuals can't show."""
        u = np.linalg.solve(self.meat, errors.T).T
        lengths = np.linalg.norm(u, axis=1)
        found = self._satterthwaite(u) if len(self.axes) else np.full(len(u), float(self.dof))
        return np.where(np.linalg.norm(u @ self.blind.T, axis=1) > 1e-3 * lengths, np.nan, found)

    def _satterthwaite(self, u: np.ndarray) -> np.ndarray:
        h, (size, p), count = self.leverages, self.axes.shape, self.owners[-1] + 1
        add = sparse.csr_array((np.ones(size), (self.owners, np.arange(size))))
        spread = sparse.csr_array(
            (
                (self.axes * (h / np.sqrt(1 - h))[:, None]).ravel(),
                ((p * self.owners[:, None] + np.arange(p)).ravel(), np.arange(size).repeat(p)),
            )
        )
        found = np.empty(len(u))
        for at in row_blocks(len(u), size + count * p):
            along = self.axes @ u[at].T
            own = add @ (h[:, None] * along**2)
            B = np.ascontiguousarray((spread @ along).T).reshape(-1, count, p)
            gram = B @ B.swapaxes(1, 2) if count < p else B.swapaxes(1, 2) @ B
            between = (gram**2).sum(axis=(1, 2)) - ((B**2).sum(axis=2) ** 2).sum(axis=1)
            with np.errstate(invalid="ignore"):
                found[at] = own.sum(axis=0) ** 2 / ((own**2).sum(axis=0) + between.clip(0))
        return np.nan_to_num(found, nan=1e12)


def _symmetric_root(R: np.ndarray) -> np.ndarray:
    """Of RᵀR, kept just invertible, as with few clusters it isn't."""
    _, d, Vt = np.linalg.svd(np.pad(R, ((0, R.shape[1] - len(R)), (0, 0))))
    return Vt.T * np.hypot(d, _FLOOR * (d[0] or 1e-200)) @ Vt


def _basis(rows: np.ndarray) -> np.ndarray:
    _, d, Vt = np.linalg.svd(triangle(rows), full_matrices=False)
    return Vt[d > 1e-4]


def by_row(design: Design, scores: Scores, dof: float) -> Sandwich:
    def of_rows(rows: Rows) -> list[np.ndarray]:
        Q, errors = scores(rows)
        left = 1 - np.einsum("ij,ij->i", Q, Q)
        alone = left < _ALONE
        return [triangle(Q * (errors / np.where(alone, np.inf, left))[:, None]), Q[alone]]

    R, blind = design.reduce(
        of_rows,
        lambda a, b: [triangle(np.vstack(each)) for each in zip(a, b, strict=True)],
        len(design.names),
    )
    nothing = np.empty((0, R.shape[1])), np.empty(0), np.empty(0, np.int64)
    return Sandwich(_symmetric_root(R), _basis(blind), np.array(float(dof)), *nothing)


def _by_size(codes: np.ndarray, A: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """The clusters that have as many rows as each other, and those rows as a stack."""
    order, sizes = np.argsort(codes, kind="stable"), np.bincount(codes)
    starts, found = np.cumsum(sizes) - sizes, []
    for size in np.unique(sizes[sizes > 0]):
        clusters = np.flatnonzero(sizes == size)
        found.append((clusters, A[order[starts[clusters, None] + np.arange(size)]]))
    return found


def _shortened(codes: np.ndarray, A: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each cluster's rows, or their QR triangle where that is shorter."""
    stacks = [
        (clusters, np.asarray(np.linalg.qr(each, "r")) if each.shape[1] > A.shape[1] else each)
        for clusters, each in _by_size(codes, A)
    ]
    return (
        np.concatenate([clusters.repeat(each.shape[1]) for clusters, each in stacks]),
        np.vstack([each.reshape(-1, A.shape[1]) for _, each in stacks]),
    )


def _of_rows(scores: Scores, codes: Callable[[Rows], np.ndarray], rows: Rows) -> list[tuple]:
    return [_shortened(codes(rows), np.column_stack(scores(rows)))]


def _merge(a: list[tuple], b: list[tuple]) -> list[tuple]:
    """Shortened again only once that has doubled, so that no row is handled often."""
    both = a + b
    if sum(len(codes) for codes, _ in both) < 2 * len(a[0][0]):
        return both
    return [_shortened(*map(np.concatenate, zip(*both, strict=True)))]


def by_cluster(held: HeldOut, scores: Scores) -> Sandwich:
    design, p = held.design, len(held.design.names)
    cells = min(design.n, len(held.levels) * (p + 1)) * p
    limits.require(cells, limits.DENSE_CELLS, "cells in the clusters' sums", "Use fewer terms.")
    pieces = design.reduce(partial(_of_rows, scores, held.codes), _merge, p)
    parts = []
    for clusters, stack in _by_size(*map(np.concatenate, zip(*pieces, strict=True))):
        U, d, Vt = np.linalg.svd(stack[..., :-1], full_matrices=False)
        pull = d * np.einsum("gik,gi->gk", U, stack[..., -1])
        parts.append(
            (Vt.reshape(d.size, -1), d.ravel() ** 2, pull.ravel(), clusters.repeat(d.shape[1]))
        )
    axes, h, pull, owners = map(np.concatenate, zip(*parts, strict=True))
    alone = h > 1 - _ALONE
    used = np.flatnonzero(~alone & (h > 1e-14))
    used = used[np.argsort(owners[used], kind="stable")]
    adjusted = pull[used] / np.sqrt(1 - h[used]), (owners[used], np.arange(len(used)))
    totals = sparse.csr_array(adjusted, (len(held.levels), len(used))) @ axes[used]
    meat, blind = _symmetric_root(triangle(totals)), _basis(axes[alone])
    found = Sandwich(meat, blind, np.array(np.nan), axes[used], h[used], owners[used])
    # No cluster holds more than its greatest leverage of any combination's variance.
    if len(used) and (least := 1 / h[used].max()) > _PLENTY:
        return Sandwich(meat, blind, np.array(least), axes[:0], h[:0], owners[:0])
    return found
