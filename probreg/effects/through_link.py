"""Average predictions of the built-in families with a link.

Each row's first-order response to the coefficients and effects averages to one row of the design.
That is all the delta method needs. Draws add what is left, which a sample of the rows can give.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from probreg.effects.by_draws import ByDraws, Summing
from probreg.effects.linear import as_inputs
from probreg.fits import Fit
from probreg.fits.base import once_per_fit
from probreg.fits.predictive import averaged
from probreg.fits.uncertainty import Draws, Inputs, bounds

_NUDGE = 1e-3
_MOST_SD = 0.25  # of the log of the rows' means, the larger counting for more
_MOST_ROWS, _MOST_ROUGH_ROWS, _LEAST_IN_SUBGROUP, _ROUGH_DRAWS = 2000, 150, 100, 1000

Mean = Callable[[np.ndarray, np.ndarray], np.ndarray]  # of linear predictors and groups' variances


@dataclass(frozen=True, eq=False)
class Linked(ByDraws):
    """A row of results is the value at the estimates, and then its gradient or its draws.

    For a posterior's new groups, draws of the average over groups precede those of one group.
    """

    is_narrow: bool = True
    few_rows: bool = False

    @cached_property
    def _draws(self) -> list[Draws]:
        if self._mle or (draws := self.fit.plausible) is None:
            return []
        return [draws.thinned(_ROUGH_DRAWS) if self.rough else draws]

    @property
    def _share(self) -> float:
        """Of the rows, for which draws are evaluated."""
        most = _MOST_ROUGH_ROWS if self.rough or self.few_rows else _MOST_ROWS
        return min(most * (1 if self.is_narrow else 10) / self.fit.nobs, 1.0)

    @property
    def _width(self) -> int:
        return 8 * (len(self.design.names) + 4)

    @property
    def _has_two_sets(self) -> bool:
        return self.fit.is_posterior and self.groups == "new"

    def _mean(self, linear: np.ndarray, among: np.ndarray) -> np.ndarray:
        return averaged(self.fit.family.link, linear, among)

    def _totals(self, inputs: Inputs, is_known: np.ndarray, summing: Summing) -> np.ndarray:
        fit, summing = self.fit, sparse.csr_array(summing)
        linear, none = fit.point.at(inputs)[0][:, 0], np.zeros(len(inputs.X))
        among = fit.grouped.new_variance(inputs) if inputs.groups else none
        mean = self._mean
        found = [summing @ mean(linear, among)[:, None]]
        if self._mle:
            found.append(self._response(inputs, summing * _steepness(mean, linear, among)))
        elif self._draws:
            if self._has_two_sets:
                old = tuple(each._replace(new=0 * each.new) for each in inputs.groups)
                found.append(self._by_draws(inputs._replace(groups=old), linear, among, summing))
            found.append(self._by_draws(inputs, linear, none, summing))
        return np.where((summing @ ~is_known)[:, None] > 0, np.nan, np.hstack(found))

    def _response(self, inputs: Inputs, weights: sparse.csr_array) -> np.ndarray:
        """Weighted sums of the rows, laid out as a `Linear` averager's."""
        X = np.zeros((weights.shape[0], len(self.design.names)))
        X[:, self.fit.kept] = weights @ inputs.X
        groups = (((weights @ each.known).toarray(), weights @ each.new) for each in inputs.groups)
        return np.hstack([X, *(part for each in groups for part in each), 0 * X[:, :1]])

    def _by_draws(
        self, inputs: Inputs, linear: np.ndarray, among: np.ndarray, summing: sparse.csr_array
    ) -> np.ndarray:
        fit, (draws,) = self.fit, self._draws
        mean = self._mean
        counts, sizes = summing.sum(axis=0), (summing > 0).T @ summing.sum(axis=1)
        by_size = self._share * len(counts) / max(counts.sum(), 1)
        chance = np.minimum(counts * np.maximum(_LEAST_IN_SUBGROUP / sizes, by_size), 1)
        chance = chance.clip(min=self._share)
        chosen = np.flatnonzero(np.random.default_rng(0).random(len(linear)) < chance)
        weights = sparse.csc_array(summing / chance)[:, chosen]
        found = np.zeros((summing.shape[0], len(draws)))
        for at in draws.blocks(len(chosen)):
            drawn = draws.at(inputs.take(chosen[at]))[0]
            found += weights[:, at] @ mean(drawn, among[chosen[at], None])
        if len(chosen) == len(linear):
            return found
        # What the sample misses of all the rows, to first order.
        excess = np.ones(len(linear))
        excess[chosen] -= 1 / chance[chosen]
        missed = sparse.csr_array(summing * (excess * _steepness(mean, linear, among)))
        response = as_inputs(fit, self._response(inputs, missed))
        level = summing @ (excess * mean(linear, among))
        return found + level[:, None] + draws.at(response)[0] - fit.point.at(response)[0]

    def _margins(self, rows: np.ndarray, level: float) -> np.ndarray:
        """(rows, 2): the delta method's bounds, less the estimate."""
        linear = self.fit.on_link.predictive(as_inputs(self.fit, rows[:, 1:]))
        return (linear.interval(level) - linear.mean()).T

    def estimate(self, rows: np.ndarray, level: float) -> np.ndarray:
        found, known = np.full((len(rows), 3), np.nan), np.isfinite(rows).all(axis=1)
        if not len(rows := rows[known]):
            return found
        found[known, 0] = rows[:, 0]
        if self._mle:
            found[known, 1:] = rows[:, :1] + self._margins(rows, level)
        elif self._draws:
            found[known, 1:] = bounds(self.draws(rows).copy(), level).T
        if self.fit.is_posterior:
            # Under a log link a few draws can carry the mean beyond the interval.
            drawn, is_log = rows[:, 1 : 1 + len(self._draws[0])], self.fit.family.link == "log"
            found[known, 0] = np.median(drawn, axis=1) if is_log else drawn.mean(axis=1)
        return found

    def draws(self, rows: np.ndarray) -> np.ndarray:
        if not self._mle:
            return rows[:, -len(self._draws[0]) :]
        finite = np.nan_to_num(rows)
        response = as_inputs(self.fit, finite[:, 1:])
        moves = self._mle.plausible.at(response)[0] - self.fit.point.at(response)[0]
        # A sandwich can't see the error of every combination.
        return np.where(np.isnan(self._margins(finite, 0.95)[:, :1]), np.nan, rows[:, :1] + moves)


@once_per_fit
def is_nearly_linear(fit: Fit) -> bool:
    """Whether first order nearly does. Under a log link, a few uncertain rows can skew a mean."""
    if fit.family.link != "log" or fit.plausible is None or fit.design.source is None:
        return True
    rows = fit.design.rows
    block = fit.design.block(rows.take(slice(None, None, len(rows) // (10 * _MOST_ROWS) + 1)))
    linear = fit.plausible.thinned(200).linear(block.X[:, fit.kept])
    return bool(np.average(linear.var(axis=1), weights=fit.mean_of(block)) <= _MOST_SD**2)


def _steepness(mean: Mean, linear: np.ndarray, among: np.ndarray) -> np.ndarray:
    return (mean(linear + _NUDGE, among) - mean(linear - _NUDGE, among)) / (2 * _NUDGE)
