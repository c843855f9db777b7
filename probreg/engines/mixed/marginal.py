"""Integrate out the coefficients and effects, given their covariances (Bates et al., 2015).

The largest grouping goes level by level. The rest are the *dense* unknowns, in the order: other
groupings from the largest down, smooths' coefficients, and the unpenalised ones. One Cholesky
factor of what is left serves the likelihood, the estimates and the draws.

`roots` are the Λ of each grouping in the formula's order and then of each smooth, each of shape
(stack, k, k). An effect's covariance is σ² Λ Λᵀ, on the orthogonalised columns.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from probreg.design.design import Design
from probreg.design.group_sums import GroupSums
from probreg.linalg import stacks
from probreg.linalg.levels import Levels
from probreg.support import limits
from probreg.support.errors import ProbregError

Roots = Sequence[np.ndarray]
_ROUNDINGS = 100
_CHEAP = 1e5  # nanoseconds
_MOST_OUTER_CELLS, _MOST_BATCHED, _LEAST_SPARSE = 3e7, 100, 300


@dataclass(frozen=True, eq=False)
class Factored:
    """For each of a stack of roots. The dense unknowns, each over its root, have precision
    L Lᵀ / σ² and mean L⁻ᵀ c.

    `log_random` is the log determinant of the rows' relative covariance V, and `log_fixed` that of
    XᵀV⁻¹X. `sse` is the penalised sum of squares.
    """

    L: np.ndarray | list[sparse.csr_array]
    c: np.ndarray
    sse: np.ndarray
    log_random: np.ndarray
    log_fixed: np.ndarray

    def solve(self, noise: np.ndarray | float = 0.0) -> np.ndarray:
        if isinstance(self.L, np.ndarray):
            return stacks.solve_each(self.L, self.c + noise, transposed=True)
        return np.array([_inverse(L).T @ c for L, c in zip(self.L, self.c + noise, strict=True)])


def _inverse(L: sparse.csr_array) -> sparse.csr_array:
    """(I - N)⁻¹ = (I + N)(I + N²)(I + N⁴)..., which ends soon, since groups nest only so deep."""
    found = sparse.diags_array(1 / L.diagonal(), format="csr")
    N = -found @ sparse.tril(L, -1, "csr")
    while N.nnz:
        found, N = found + N @ found, N @ N
    return found


class Marginal:
    """`fixed` are the positions of the unpenalised coefficients. `first` names the grouping that
    goes level by level, and `leaving` those to leave out altogether. With `dense` none goes level
    by level, as none can where a series runs through several of its levels.
    """

    def __init__(
        self,
        design: Design,
        fixed: np.ndarray,
        sums: GroupSums | None = None,
        first: int | None = None,
        leaving: Sequence[int] = (),
        dense: bool = False,
    ) -> None:
        self.design, self.sums, self.fixed = design, sums or design.group_sums, fixed
        coders, smooths = design.groups, design.encoder.smooths
        order = [at for at in design.largest_first if at not in leaving]
        self.first = order[0] if first is None and order else first
        if dense or (design.series and order and not design.series.nested[self.first or 0]):
            self.first = None
        self.others = [at for at in order if at != self.first]
        sizes = {at: coders[at].size for at in self.others}
        sizes |= {len(coders) + at: each.width for at, each in enumerate(smooths)}
        ends = np.cumsum([0, *sizes.values()]).tolist()
        #: Where each root's unknowns are among the dense ones.
        self.places = dict(zip(sizes, map(slice, ends, ends[1:]), strict=True))
        self.random, self.size = ends[-1], ends[-1] + len(fixed)
        self.effects = sum(coders[at].size for at in self.others)
        penalised = np.arange(len(design.fixed.names), len(design.names))
        #: The design's columns among the dense unknowns, which follow the effects.
        self.columns = np.append(penalised, fixed)
        self.other_rows = np.concatenate(
            [np.arange(0), *(np.r_[design.group_rows[at]] for at in self.others)]
        )

    @cached_property
    def levels(self) -> Levels:
        rows = self.design.group_rows[self.first]  # type: ignore[index]
        k = len(self.design.groups[self.first].names)  # type: ignore[index]
        return self.sums.levels(rows, k)

    @cached_property
    def T(self) -> tuple[sparse.csr_array, np.ndarray]:
        """The pseudo-rows of the other groupings' columns; and of the design's, and the outcome."""
        if self.first is None:
            return sparse.csr_array((0, self.effects)), np.zeros((0, len(self.columns) + 1))
        rows, reduce = self.design.group_rows[self.first], self.levels.reduce
        ZW = self.sums.ZW[rows][:, np.append(self.columns, -1)]
        return reduce @ self.sums.ZZ[rows][:, self.other_rows], reduce @ ZW

    @cached_property
    def within(self) -> tuple[sparse.csr_array, np.ndarray, np.ndarray]:
        """The cross-products within the first grouping's levels: ZZ, ZW and WW."""
        (Z, W), sums = self.T, self.sums
        rows, columns = self.other_rows, np.append(self.columns, -1)
        WW = sums.WW[np.ix_(columns, columns)] - W.T @ W
        if sums.within is not None and self.first == self.design.largest_first[0]:
            WW = sums.within[np.ix_(columns, columns)]
        return sums.ZZ[rows][:, rows] - Z.T @ Z, sums.ZW[np.ix_(rows, columns)] - Z.T @ W, WW

    @cached_property
    def rough_sigma(self) -> float:
        """From the residuals within the first grouping, if it leaves rows to spare."""
        WW, n, total = self.within[2], self.design.n, self.sums.WW[-1, -1]
        spare = n - len(self.columns) - (0 if self.first is None else self.levels.rank)
        if spare < 3:
            return float(total / n) ** 0.5 / 2 or self.design.reduction.noise_scale / 2
        left = WW[-1, -1] - WW[-1, :-1] @ np.linalg.lstsq(WW[:-1, :-1], WW[:-1, -1], 1e-12)[0]
        left = left if left > 1e-12 * WW[-1, -1] else 0  # all that subtraction can resolve
        return (
            float(max(left, 1e-24 * total, self.design.reduction.rounding[-1] ** 2) / spare) ** 0.5
        )

    def require_noise(self) -> None:
        """Without any, the likelihood has no maximum and the posterior no scale."""
        if not self.design.has_scale:
            return
        rounding = self.design.reduction.rounding[-1] / self.design.n**0.5
        least = max(_ROUNDINGS * rounding, 1e-11 * (self.sums.WW[-1, -1] / self.design.n) ** 0.5)
        if self.rough_sigma <= least:
            raise self.no_noise()

    def no_noise(self) -> ProbregError:
        return ProbregError(
            f"The model fits {self.design.formula.outcome.label!r} exactly, leaving no noise. If "
            "it is the same throughout each group, fit one row per group without the group term; "
            "or check whether a predictor is computed from it."
        )

    def cross_products(self, roots: Roots) -> sparse.csr_array:
        """`schur` for a stack of one, as a sparse matrix."""
        parts = self.within
        if self.first is not None:
            between = self._between(self.levels.weights(roots[self.first])[0][:, 0])
            parts = tuple(a + b for a, b in zip(parts, between, strict=True))  # type: ignore[assignment]
        ZZ, ZW, WW = map(sparse.csr_array, parts)
        return sparse.csr_array(sparse.block_array([[ZZ, ZW], [ZW.T, WW]], format="csr"))

    @cached_property
    def is_batched(self) -> bool:
        """Whether a whole stack's Schur complements are one matrix product."""
        if self.first is None:
            return True
        cells = len(self.levels.members) * self.levels.k**2 * self.size**2 / 4
        return self.effects <= _MOST_BATCHED and cells <= _MOST_OUTER_CELLS

    @cached_property
    def is_sparse(self) -> bool:
        """Whether the first grouping is nested in a large second, which keeps the rest sparse."""
        if self.effects < _LEAST_SPARSE or self.first is None:
            return False
        second, k = self.places[self.others[0]], len(self.design.groups[self.others[0]].names)
        return bool(np.diff(self.T[0][:, second].indptr).max() <= k)

    @cached_property
    def cost(self) -> float:
        """Roughly, the nanoseconds that one of a stack takes."""
        kinds = 0 if self.first is None else len(self.levels.members) * self.levels.k**2
        dense = 300 * self.size + self.size**3 / 20
        return dense + kinds * (8 + self.size**2 / 50) + 3e6 * (not self.is_batched)

    @property
    def is_cheap(self) -> bool:
        """Whether hundreds of evaluations, as for several starts, take no time to speak of."""
        return self.cost < _CHEAP

    @cached_property
    def dense_within(self) -> np.ndarray:
        way_out = "Use `sample()`, which takes larger crossed designs, or drop a grouping."
        limits.require(
            self.size, limits.CROSSED_EFFECTS, "effects beside the largest grouping's", way_out
        )
        ZZ, ZW, WW = self.within
        return np.block([[ZZ.toarray(), ZW], [ZW.T, WW]])

    @cached_property
    def dense_T(self) -> np.ndarray:
        return np.hstack([self.T[0].toarray(), self.T[1]])

    @cached_property
    def _outer(self) -> np.ndarray:
        return self.levels.outer(self.dense_T)

    @cached_property
    def _transposed(self) -> sparse.csr_array:
        return self.T[0].T.tocsr()

    @cached_property
    def _sparse_outer(self) -> sparse.csr_array | None:
        """From `Levels.weights` to the effects' cells of `between`, if there is room for it."""
        Z, levels, q = self.T[0], self.levels, self.effects
        counts, rows = np.diff(Z.indptr).astype(float), len(levels.members) * levels.k**2 * q
        if counts @ counts * levels.k + rows > _MOST_OUTER_CELLS / 2:
            return None
        found = product_matrix(levels, Z) @ Z
        starts = np.arange(found.shape[0]) % q * (self.size + 1)
        cells = found.indices + starts.astype(np.int32).repeat(np.diff(found.indptr))
        shape = found.shape[0] // q, (self.size + 1) ** 2
        return sparse.csr_array((found.data, cells, found.indptr[::q].copy()), shape)

    def schur(self, weights: np.ndarray) -> np.ndarray:
        """The cross-products of the dense columns and the outcome, given `Levels.weights`."""
        within, S = self.dense_within, self.between(weights)
        S += within
        return S

    def between(self, weights: np.ndarray) -> np.ndarray:
        """The part of `schur` that is between the levels, and linear in `weights`."""
        if self.is_batched and (weights.shape[1] > 1 or self.is_cheap):
            return (weights @ self._outer).sum(axis=0).take(stacks.packed(self.size + 1), axis=1)
        if weights.shape[1] > 1:
            return np.concatenate([self.between(each[:, None]) for each in weights.swapaxes(0, 1)])
        own, q, side = weights[:, 0], self.effects, self.size + 1
        if not q:
            return self._between_columns(own)[1][None]
        if self._sparse_outer is None:
            (ZZ, ZW, WW), S = self._between(own), np.empty((side, side))
            S[:q, :q] = ZZ.toarray()
        else:
            ZW, WW = self._between_columns(own)
            S = (own.ravel() @ self._sparse_outer).reshape(side, side)
        S[:q, q:], S[q:, :q], S[q:, q:] = ZW, ZW.T, WW
        return S[None]

    def _between(self, weights: np.ndarray) -> tuple[sparse.csr_array, np.ndarray, np.ndarray]:
        matrix = self.levels.weight_matrix(weights)
        return self._transposed @ (matrix @ self.T[0]), *self._between_columns(weights)

    @cached_property
    def _by_level(self) -> np.ndarray:
        """The design's pseudo-rows as (k, columns, levels), which keeps NumPy's loops long."""
        return self.T[1].reshape(self.levels.count, self.levels.k, -1).transpose(1, 2, 0).copy()

    def _between_columns(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        levels, W = self.levels, self._by_level
        blocks = weights.take(levels.kind, axis=1)[stacks.packed(levels.k)]
        weighted = np.einsum("abl,bwl->awl", blocks, W)
        WW = (W @ weighted.transpose(0, 2, 1)).sum(axis=0)
        if not self.effects:
            return np.empty((0, len(WW))), WW
        return self._transposed @ weighted.transpose(2, 0, 1).reshape(-1, len(WW)), WW

    def scaled(self, roots: Roots, A: np.ndarray, transposed: bool = False) -> np.ndarray:
        """Multiply dense unknowns, as (stack, ..., size), by their roots, in place."""
        for at, place in self.places.items():
            root, part = roots[at].transpose(0, 2, 1) if transposed else roots[at], A[..., place]
            if root.shape[1] == 1:
                part *= root.reshape(-1, *[1] * (A.ndim - 1))
            else:
                by_level = part.reshape(len(A), -1, root.shape[1])
                A[..., place] = (by_level @ root.transpose(0, 2, 1)).reshape(part.shape)
        return A

    def scale_both_sides(self, roots: Roots, S: np.ndarray, transposed: bool = False) -> None:
        """`scaled` for the rows and the columns of a stack of symmetric matrices."""
        self.scaled(roots, self.scaled(roots, S, transposed).transpose(0, 2, 1), transposed)

    def scaling(self, roots: Roots) -> sparse.csr_array:
        """`scaled` as a matrix, for a stack of one."""
        counts = {
            at: (place.stop - place.start) // roots[at].shape[1]
            for at, place in self.places.items()
        }
        blocks = [
            stacks.block_diagonal(roots[at].repeat(count, axis=0)) for at, count in counts.items()
        ]
        return sparse.csr_array(
            sparse.block_diag([*blocks, sparse.eye_array(len(self.fixed))], "csr")
        )

    def factor(self, roots: Roots, prior: np.ndarray | float = 0.0) -> Factored:
        """`prior` is added to the cross-products of the unpenalised columns and the outcome."""
        if self.first is None:
            count = len(roots[0]) if roots else 1
            return self.finish(self.dense_within[None].repeat(count, axis=0), roots, prior, 0.0)
        weights, log_first = self.levels.weights(roots[self.first])
        if self.is_sparse:
            return self._factor_sparsely(weights, roots, prior, log_first)
        return self.finish(self.schur(weights), roots, prior, log_first)

    def finish(
        self, S: np.ndarray, roots: Roots, prior: np.ndarray | float, log_first: np.ndarray | float
    ) -> Factored:
        """`factor`, from the Schur complements, which are overwritten."""
        self.scale_both_sides(roots, S, transposed=True)
        S[:, self.random :, self.random :] += prior
        diagonal = np.einsum("sii->si", S)
        diagonal[:, : self.random] += 1
        # The last row of the whole factor is c. Its pivot isn't used, and mustn't be negative.
        total, S[:, -1, -1] = S[:, -1, -1].copy(), 1e300
        whole = stacks.cholesky_each(S)
        L, c = whole[:, :-1, :-1], whole[:, -1, :-1]
        return self._factored(L, L.diagonal(0, 1, 2), c, total, log_first)

    def _factored(
        self,
        L: np.ndarray | list,
        diagonal: np.ndarray,
        c: np.ndarray,
        total: np.ndarray,
        log_first: np.ndarray | float,
    ) -> Factored:
        logs, sse = 2 * np.log(diagonal), np.maximum(total - (c * c).sum(axis=1), 1e-15 * total)
        return Factored(
            L,
            c,
            sse,
            log_first + logs[:, : self.random].sum(axis=1),
            logs[:, self.random :].sum(axis=1),
        )

    def _factor_sparsely(
        self, weights: np.ndarray, roots: Roots, prior: np.ndarray | float, log_first: np.ndarray
    ) -> Factored:
        from scipy.sparse.linalg import splu

        priors = np.broadcast_to(prior, (len(log_first), *[len(self.fixed) + 1] * 2))
        found, unit = [], sparse.diags_array(1.0 * (np.arange(self.size) < self.random))
        for at, added in enumerate(priors):
            ZZ, ZW, WW = (
                a + b for a, b in zip(self.within, self._between(weights[:, at]), strict=True)
            )
            WW[-len(added) :, -len(added) :] += added
            scaling = self.scaling([each[at : at + 1] for each in roots])
            S = sparse.block_array([[ZZ, ZW[:, :-1]], [ZW[:, :-1].T, WW[:-1, :-1]]], format="csr")
            S = sparse.csc_array(scaling.T @ S @ scaling + unit)
            LU = splu(S, "NATURAL", 0, options={"SymmetricMode": True})
            L = sparse.csr_array(LU.L @ sparse.diags_array(np.sqrt(LU.U.diagonal())))
            c = L.T @ LU.solve(scaling.T @ np.append(ZW[:, -1], WW[:-1, -1]))
            found.append((L, L.diagonal(), c, WW[-1, -1]))
        factors, *rest = zip(*found, strict=True)
        diagonal, c, total = map(np.array, rest)
        return self._factored(list(factors), diagonal, c, total, log_first)

    def root(self, roots: Roots, factored: Factored) -> np.ndarray | sparse.csr_array:
        """For a stack of one: the dense unknowns' covariance is σ² root rootᵀ."""
        L = factored.L[0]
        if isinstance(L, np.ndarray):
            return self.scaling(roots) @ linalg.lapack.dtrtri(L, lower=True)[0].T
        return self.scaling(roots) @ _inverse(L).T

    def root_of_columns(self, roots: Roots, factored: Factored) -> np.ndarray:
        """The block of `root` that belongs to the design's columns."""
        q = self.effects
        last = factored.L[0][q:, q:]
        inverse = np.linalg.inv(last if isinstance(last, np.ndarray) else last.toarray())
        return self.scaling(roots)[q:, q:] @ inverse.T

    @cached_property
    def to_beta(self) -> np.ndarray:
        """From a change in the design's columns' unknowns to that in beta."""
        return self.sums.frame.basis[np.ix_(np.sort(self.columns), self.columns)]

    def coefficients(self, dense: np.ndarray) -> np.ndarray:
        """Beta, unpenalised and then penalised, from the dense unknowns along the last axis."""
        origin = self.sums.frame.origin[np.sort(self.columns)]
        return origin + dense[..., self.effects :] @ self.to_beta.T

    def unknowns(self, beta: np.ndarray) -> np.ndarray:
        """Undo `coefficients`: the dense unknowns that follow the effects."""
        origin = self.sums.frame.origin[np.sort(self.columns)]
        return np.linalg.solve(self.to_beta, (beta - origin).T).T

    def residuals(self, at: np.ndarray, dense: np.ndarray) -> np.ndarray:
        """Those of some levels' pseudo-rows, as (k, levels, stack), from (size, stack)."""
        k, (Z, W), q = self.levels.k, self.T, self.effects
        rows = (k * at + np.arange(k)[:, None]).ravel()
        found = W[rows, -1:] - W[rows, :-1] @ dense[q:]
        return (found - Z[rows] @ dense[:q] if q else found).reshape(k, len(at), -1)


def product_matrix(levels: Levels, A: np.ndarray | sparse.csr_array) -> sparse.csr_array:
    """`Levels.products` of A's columns with any B, as a matrix that multiplies B's pseudo-rows."""
    entries, k, kinds = sparse.coo_array(A), levels.k, len(levels.members)
    level, own = np.divmod(entries.row, k)
    tables = stacks.packed(k)[own] * kinds + levels.kind[level, None]
    rows, columns = tables * A.shape[1] + entries.col[:, None], k * level[:, None] + np.arange(k)
    shape = len(levels.pairs[0]) * kinds * A.shape[1], levels.count * k
    return sparse.csr_array((entries.data.repeat(k), (rows.ravel(), columns.ravel())), shape)
