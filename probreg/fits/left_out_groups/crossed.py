"""Under Gaussian noise, with large crossed groupings: integrate out everything but the variances.

Leaving out a group moves the crossed effects too far for importance weights over their draws. Given
the variances there is a closed form: from the group's block of the hat matrix or, if it has many
rows, from the marginal likelihood of the others.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from probreg.design.block import Block
from probreg.design.design import sums_of
from probreg.design.sources import InMemory
from probreg.engines.mixed.marginal import Factored, Marginal
from probreg.engines.mixed.posterior import prior_rows
from probreg.engines.mixed.roots import free_entries, unpacked
from probreg.fits import Fit, Posterior
from probreg.fits.group_draws import OnDemand
from probreg.fits.grouped import Normal
from probreg.fits.left_out_groups.base import (
    Densities,
    LeftOutGroups,
    relative_roots,
    student_density,
)
from probreg.fits.uncertainty import Inputs
from probreg.linalg import stacks
from probreg.support import limits
from probreg.support.parallel import thread_map
from probreg.support.progress import progress_bar

_MOST_HAT_ROWS, _BATCH_CELLS = 1000, 2**20


class _Given(NamedTuple):
    """A stack of one set of relative roots, and what the prior adds to the cross-products."""

    roots: list[np.ndarray]
    prior: np.ndarray | float


class _Predicted(NamedTuple):
    """By level: the log determinant of its weighted rows' relative covariance, given the others;
    and the others' penalised sum of squares. `errors` are the rows', times the weights' roots.
    """

    logs: np.ndarray
    rest: np.ndarray
    errors: np.ndarray


@dataclass(frozen=True, eq=False)
class Crossed(LeftOutGroups):
    @property
    def suits(self) -> bool:
        fit, design = self.fit, self.held.design
        if not self.is_normal or (isinstance(fit, Posterior) and fit.prior.shrinks):
            return False
        if not isinstance(design.source, InMemory) or design.is_sampled:
            return False
        has_room = design.n * len(design.names) <= limits.DENSE_CELLS
        return has_room and self._whole.size <= limits.CROSSED_EFFECTS and not self._whole.is_sparse

    @property
    def is_exact(self) -> bool:
        return True

    @property
    def needs_coefficients(self) -> bool:
        return False

    @cached_property
    def _whole(self) -> Marginal:
        return Marginal(self.fit.design, self.fit.fixed)

    @cached_property
    def _block(self) -> Block:
        return self.held.design.dense("Leaving out groups")

    @cached_property
    def _level(self) -> np.ndarray:
        return self.held.codes(self.held.design.rows)

    def _points(self, source: Fit) -> list[_Given]:
        """An MLE's variances; or 2m points with the mean and covariance of a posterior's m."""
        if not isinstance(source, Posterior):
            return [_Given(relative_roots(source, slice(None), np.ones(1)), 0.0)]
        sigma, masks = source.run.sites["sigma"].ravel(), free_entries(source.design)
        roots = relative_roots(source, slice(None), sigma)
        triangles = [stacks.cholesky_each(each @ each.transpose(0, 2, 1)) for each in roots]
        x = np.hstack([each[:, free] for each, free in zip(triangles, masks, strict=True)])
        x = x[np.isfinite(x).all(axis=1)]
        axes = np.linalg.cholesky(np.atleast_2d(np.cov(x.T))).T * x.shape[1] ** 0.5
        rows = prior_rows(source.problem.bound, self._whole)
        prior, points = rows.T @ rows * np.mean(sigma**2), x.mean(axis=0) + np.vstack([axes, -axes])
        return [_Given(unpacked(masks, each[None]), prior) for each in points]

    def _batches(self, levels: np.ndarray, n: np.ndarray) -> list[np.ndarray]:
        """The rows of some levels, as (levels, rows) for levels of one size. `n` has every size."""
        order, starts, found = np.argsort(self._level, kind="stable"), n.cumsum() - n, []
        for size in np.unique(n[levels]):
            rows = order[starts[levels[n[levels] == size], None] + np.arange(size)]
            step = max(_BATCH_CELLS // (size * (size + self._whole.size)), 1)
            found += np.split(rows, range(step, len(rows), step))
        return found

    def densities(self, source: Fit, wanted: np.ndarray) -> Densities:
        block, level, count = self._block, self._level, len(self.held.levels)
        n, points = np.bincount(level, minlength=count), self._points(source)
        logs, rest = np.zeros((2, count, len(points)))
        sse, whole_logs = np.zeros((2, len(points)))
        errors, is_large = np.zeros((len(level), len(points))), n[wanted] > _MOST_HAT_ROWS
        batches = self._batches(wanted[~is_large], n)
        with progress_bar("Leaving out", len(points) + int(is_large.sum()), "step") as bar:
            for at, given in enumerate(points):
                factored = self._whole.factor(*given)
                sse[at], whole_logs[at] = factored.sse[0], _log_determinant(factored)
                if batches:
                    residuals = _errors(self._whole, given, factored, block)
                    predict = partial(
                        self._by_hat, self._normal(given, factored), residuals, sse[at]
                    )
                    for rows, found in zip(batches, thread_map(predict, batches), strict=True):
                        own = level[rows[:, 0]]
                        logs[own, at], rest[own, at], errors[rows, at] = found
                bar.update()
            for each in wanted[is_large]:
                logs[each], rest[each], errors[level == each] = self._from_others(each, points)
                logs[each] += whole_logs
                bar.update()
        logs -= np.bincount(level, np.log(block.weights), count)[:, None]
        sizes, df = n[wanted, None], len(level) - len(self.fit.fixed)

        def squares(weights: np.ndarray) -> np.ndarray:
            every = np.zeros((count, len(points)))
            every[wanted] = weights
            return np.bincount(level, (errors * every[level]).sum(axis=1) ** 2, count)[wanted]

        return Densities(
            student_density(sizes, df - sizes, logs[wanted], sse, rest[wanted]), squares
        )

    def _normal(self, given: _Given, factored: Factored) -> Normal:
        whole = self._whole
        return Normal(whole, whole.root(given.roots, factored), given.roots[whole.first or 0], 1.0)

    def _by_hat(
        self, normal: Normal, residuals: np.ndarray, sse: float, rows: np.ndarray
    ) -> _Predicted:
        """Given the other rows, a level's have the relative covariance (I - H)⁻¹."""
        inputs, first = Inputs.of(self._block.take(rows.ravel()), self.fit.kept), self._whole.first
        (shared, own), k = normal.parts(inputs), self._whole.levels.k
        A = shared.reshape(*rows.shape, -1)
        B = (own @ np.tile(np.eye(k), (own.shape[1] // k, 1))).reshape(*rows.shape, k)
        codes = inputs.groups[first or 0].known.indices[::k].reshape(rows.shape)
        H = B @ B.transpose(0, 2, 1) * (codes[:, None] == codes[..., None])
        H += A @ A.transpose(0, 2, 1)
        scale = np.sqrt(inputs.weights).reshape(rows.shape)
        L = stacks.cholesky_each(np.eye(rows.shape[1]) - H * scale[:, None] * scale[..., None])
        white = stacks.solve_each(L, residuals[rows])
        logs = -2 * np.log(L.diagonal(0, 1, 2)).sum(axis=1)
        return _Predicted(logs, sse - (white**2).sum(axis=1), stacks.solve_each(L, white, True))

    def _from_others(self, level: int, points: list[_Given]) -> _Predicted:
        """For one level, with the points along the last axis. `logs` lacks the whole table's."""
        block, whole, out = self._block, self._whole, self._level == level
        sums = sums_of(whole.sums.frame, block.take(np.flatnonzero(~out)))
        others, own = Marginal(whole.design, whole.fixed, sums), block.take(np.flatnonzero(out))
        found = []
        for given in points:
            factored = others.factor(*given)
            errors = _errors(others, given, factored, own)
            found.append((-_log_determinant(factored), factored.sse[0], errors))
        return _Predicted(*(np.transpose(each) for each in zip(*found, strict=True)))


def _log_determinant(factored: Factored) -> float:
    return float(factored.log_random[0] + factored.log_fixed[0])


def _errors(marginal: Marginal, given: _Given, factored: Factored, block: Block) -> np.ndarray:
    """Some rows' outcomes less their conditional means, times the roots of their weights."""
    dense, first = marginal.scaled(given.roots, factored.solve()), marginal.first or 0
    own = OnDemand(marginal, given.roots[first], np.ones(1), dense.T, 0).mean()
    mean = block.X[:, np.sort(marginal.columns)] @ marginal.coefficients(dense[0]) + block.offset
    mean += block.groups[first].known @ own.ravel()
    for at in marginal.others:
        mean += block.groups[at].known @ dense[0, marginal.places[at]]
    return (block.y - mean) * np.sqrt(block.weights)
