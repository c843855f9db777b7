"""Under Gaussian noise: integrate out a group's own effects and, where they are normal and few
enough, the coefficients and other effects.

What remains of a draw then moves little when a group is left out, which importance weights can
follow.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from probreg.data.columns import Rows
from probreg.design.block import Block
from probreg.design.group_sums import Frame, GroupSums
from probreg.engines.gaussian.exact import global_scale
from probreg.engines.mixed.marginal import Marginal
from probreg.engines.mixed.posterior import prior_rows
from probreg.fits import Fit, Posterior
from probreg.fits.left_out import Conjugate
from probreg.fits.left_out_groups.base import (
    MOST_CELLS,
    Densities,
    LeftOutGroups,
    relative_roots,
    student_density,
    thinned,
    without_effects,
)
from probreg.fits.uncertainty import Draws, Inputs
from probreg.linalg.reduction import row_blocks

_MOST_WORK, _MOST_OTHER_EFFECTS = 1e9, 150


def _summing(codes: np.ndarray, count: int, weights: np.ndarray | None = None) -> sparse.csr_array:
    values = np.ones(len(codes)) if weights is None else weights
    return sparse.csr_array((values, (codes, np.arange(len(codes)))), (count, len(codes)))


class _Columns(NamedTuple):
    """What is integrated out: `chain`, then the `others`' effects, and the design's `columns`."""

    chain: list[int]
    others: list[int]
    columns: np.ndarray
    frame: Frame

    def of(
        self, block: Block, kept: np.ndarray, draws: Draws | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Those columns, and the outcome less all else, as (rows, draws)."""
        n, y = len(block.y), block.y - block.offset
        own = [block.groups[at].known.data.reshape(n, -1) for at in self.chain]
        own += [block.groups[at].known.toarray() for at in self.others]
        loadings = without_effects(block, self.chain + self.others)
        if not len(self.columns):
            inputs = Inputs.of(block._replace(groups=loadings), kept)
            left = block.y[:, None] - draws.at(inputs)[0] if draws else y[:, None]
            return np.hstack([np.empty((n, 0)), *own]), left
        W = self.frame.columns(block.X, y)
        left = W[:, -1:] - (draws.effects.linear(loadings) if draws and draws.effects else 0)
        return np.hstack([*own, W[:, self.columns]]), left


@dataclass(frozen=True, eq=False)
class ByCell(LeftOutGroups):
    """From the cross-products in each *cell*: a level of the innermost nested grouping."""

    @cached_property
    def _is_flat(self) -> bool:
        fit = self.fit
        return not isinstance(fit, Posterior) or (not fit.prior.shrinks and bool(Conjugate.of(fit)))

    @cached_property
    def _cells(self) -> int:
        chain = self.nesting[0]
        return len(self.fit.design.groups[chain[0]].levels if chain else self.held.levels)

    def _work(self, dense: int) -> float:
        """Roughly, the operations for one draw."""
        own = sum(len(self.fit.design.groups[at].names) for at in self.nesting[0])
        return (self._cells + len(self.held.levels) * dense / 30) * (own + dense + 2) ** 2 * 4

    @cached_property
    def _columns(self) -> _Columns:
        fit, design, chain = self.fit, self.fit.design, self.nesting[0]
        frame = Frame.of(design.reduction, design.fixed.rank)
        if not self.is_normal or self._work(len(fit.kept)) > _MOST_WORK:
            return _Columns(chain, [], np.arange(0), frame)
        others: list[int] = []
        size = 0
        for at in design.largest_first[::-1]:
            grown = size + design.groups[at].size
            if at in chain or grown > _MOST_OTHER_EFFECTS:
                continue
            if self._work(len(fit.kept) + grown) <= _MOST_WORK / (20 if fit.is_posterior else 5):
                others, size = [*others, at], grown
        return _Columns(chain, others, np.append(fit.kept[len(fit.fixed) :], fit.fixed), frame)

    @property
    def needs_coefficients(self) -> bool:
        return not len(self._columns.columns) and bool(len(self.fit.kept))

    @property
    def _conditions(self) -> bool:
        """Whether the residuals differ from draw to draw."""
        return self.needs_coefficients or self.leaves_effects

    @property
    def leaves_effects(self) -> bool:
        """Whether some groupings have too many effects to integrate out."""
        chain, others, *_ = self._columns
        return len(chain + others) < len(self.fit.design.groups)

    @property
    def is_exact(self) -> bool:
        return self._is_flat and not self._conditions

    def _prior(self, source: Fit, at: slice, sigma: np.ndarray) -> Callable[[slice], np.ndarray]:
        """For some of the draws, what it adds to the cross-products of the last columns."""
        fit, nothing = self.fit, np.empty((0, 0))
        if self._is_flat or not len(self._columns.columns):
            return lambda _: np.zeros((1, 1, 1))
        joint, sites = fit.problem.bound, source.run.sites  # type: ignore[attr-defined]
        sums = GroupSums(self._columns.frame, sparse.csr_array(nothing), nothing, nothing)
        rows = prior_rows(joint, Marginal(fit.design, fit.fixed, sums))
        slopes, centre = (each.T @ each for each in np.split(rows, [joint.slopes.coding.size]))
        gamma = (
            sigma * sites["tau"].ravel()[at]
            if "tau" in sites
            else global_scale(joint.slopes, sigma)
        )
        scales = np.array([sigma / gamma, sigma])[..., None, None] ** 2
        return lambda part: scales[0, part] * slopes + scales[1, part] * centre

    def densities(self, source: Fit, wanted: np.ndarray) -> Densities:
        columns, design, codes = self._columns, self.fit.design, self.held.codes
        bare, kept = design.without_rows(), source.kept
        count, cells = len(self.held.levels), self._cells
        dense = len(columns.columns) + sum(design.groups[at].size for at in columns.others)
        width = dense + sum(len(design.groups[at].names) for at in columns.chain)
        at, draws, sigma = slice(None), None, np.ones(1)
        if not self.is_exact:
            most = min(_MOST_WORK / self._work(dense), MOST_CELLS / 5 / cells / (width + 1))
            at, draws = thinned(
                source, min(most, _MOST_WORK / design.n) if self._conditions else most
            )
            sigma = draws.parameters["sigma"]
        given = draws if self._conditions else None

        def cross_products(rows: Rows) -> list[np.ndarray]:
            block, level = bare.block(rows), codes(rows)
            A, left = columns.of(block, kept, given)
            cell = bare.groups[columns.chain[0]].codes(rows) if columns.chain else level
            add = _summing(cell, cells, block.weights)
            AA, Ay = np.empty((width, cells, width)), np.empty((width, cells, left.shape[1]))
            for i, column in enumerate(A.T):
                scaled = sparse.csr_array(add * column)
                AA[i], Ay[i] = scaled @ A, scaled @ left
            sizes = [np.bincount(level, each, count) for each in (None, np.log(block.weights))]
            return [AA, Ay, add @ left**2, *sizes]

        # Long blocks, since each one's sums span every cell.
        span = (width + len(given or ())) // 8 + 1
        AA, Ay, yy, n, log_weight = self.held.design.reduce(
            cross_products, lambda a, b: list(map(np.add, a, b)), span
        )
        roots, prior = relative_roots(source, at, sigma), self._prior(source, at, sigma)
        parts = []
        for part in row_blocks(len(sigma), cells * (width + 1) ** 2, 2**20):
            own = part if given else slice(None)
            S = np.empty((width + 1, width + 1, len(sigma[part]), cells))
            S[:-1, :-1], S[-1, -1] = AA.transpose(0, 2, 1)[:, :, None], yy.T[own]
            S[:-1, -1] = S[-1, :-1] = Ay.transpose(0, 2, 1)[:, own]
            parts.append(self._integrate(S, [each[part] for each in roots], prior(part), wanted))
        logs, sse, rest, fitted = map(np.concatenate, zip(*parts, strict=True))
        n, logs = n[wanted], logs - log_weight[wanted]
        if self.is_exact:
            found = student_density(n, design.n - len(self.fit.fixed) - n, logs, sse, rest)
        else:
            variance = sigma[:, None] ** 2
            found = -(logs + n * np.log(2 * np.pi * variance) + (sse - rest) / variance) / 2

        def squares(weights: np.ndarray) -> np.ndarray:
            means, places = np.einsum("gs,sgi->gi", weights, fitted), np.full(count, -1)
            places[wanted] = np.arange(len(wanted))

            def of_rows(rows: Rows) -> np.ndarray:
                place = places[codes(rows)]
                if not len(rows := rows.take(place >= 0)):
                    return np.zeros(len(means))
                block, place = bare.block(rows), place[place >= 0]
                A, left = columns.of(block, kept, given)
                errors = (left * weights[place]).sum(axis=1) if given else left[:, 0]
                errors = errors - (A[:, width - dense :] * means[place]).sum(axis=1)
                return np.bincount(place, block.weights * errors**2, len(means))

            return self.held.design.reduce(of_rows, np.add, span)

        return Densities(found.T, squares)

    def _integrate(
        self, S: np.ndarray, roots: list[np.ndarray], prior: np.ndarray, wanted: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """From cross-products as (columns, columns, draws, cells). By draw and level: the log
        determinant of the rows' relative covariance, the penalised sum of squares with and without
        them, and the dense unknowns' means without them.
        """
        design, (chain, parents), logs = self.fit.design, self.nesting, np.zeros(S.shape[2:])
        for at, parent in zip(chain, parents, strict=True):
            k = roots[at].shape[1]
            S[:k] = np.einsum("sij,icsg->jcsg", roots[at], S[:k])
            S[:, :k] = np.einsum("sij,cisg->cjsg", roots[at], S[:, :k])
            for _ in range(k):
                pivot = 1 + S[0, 0].clip(0)
                S, logs = S[1:, 1:] - S[1:, :1] * (S[:1, 1:] / pivot), logs + np.log(pivot)
            add = _summing(parent, parent.max() + 1)
            S = (add @ S.reshape(-1, len(parent)).T).T.reshape(*S.shape[:3], -1)
            logs = (add @ logs.T).T
        S, size = S.transpose(2, 3, 0, 1), len(S)
        scaling, start = np.tile(np.eye(size), (len(S), 1, 1)), 0
        penalised = [(at, len(design.groups[at].levels)) for at in self._columns.others]
        if len(self._columns.columns):
            smooths = enumerate(design.encoder.smooths, len(design.groups))
            penalised += [(at, each.width) for at, each in smooths]
        for at, repeats in penalised:
            for _ in range(repeats):
                place = slice(start, start := start + roots[at].shape[1])
                scaling[:, place, place] = roots[at]
        whole, S = S.sum(axis=1, keepdims=True), S[:, wanted]
        if start:
            whole, S = (
                scaling.transpose(0, 2, 1)[:, None] @ each @ scaling[:, None] for each in (whole, S)
            )
        whole[:, 0, -prior.shape[1] :, -prior.shape[1] :] += prior
        diagonal = np.einsum("sgii->sgi", whole)
        # The last term keeps what subtraction leaves positive definite.
        diagonal += (np.arange(size) < start) + 1e-13 * diagonal + 1e-300
        L, whole = np.linalg.cholesky(whole - S), np.linalg.cholesky(whole)
        ours, all_rows = (np.einsum("sgii->sgi", each) for each in (L, whole))
        logs = logs[:, wanted] + 2 * np.log(all_rows[..., :-1] / ours[..., :-1]).sum(axis=2)
        means = np.linalg.solve(L[..., :-1, :-1].swapaxes(2, 3), L[..., -1, :-1, None])
        means = (scaling[:, None, :-1, :-1] @ means)[..., 0]
        return logs, all_rows[..., -1] ** 2, ours[..., -1] ** 2, means
