"""Average rows that include the groups' columns, for known or new groups.

Each row is the design's columns, then each grouping's `Loading` laid flat, and last the offset.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse

from probreg.data.columns import Rows
from probreg.design.passes import reduce_over
from probreg.effects.averages import Pair, Setting, Slope, differentiate, set_inputs, with_setting
from probreg.effects.linear import Linear, as_inputs
from probreg.effects.subgroups import Subgroups, Trials
from probreg.formula.groups import GroupCoder, Groups
from probreg.support import limits
from probreg.support.quantiles import bounds


@dataclass(frozen=True, eq=False, kw_only=True)
class AmongGroups(Linear):
    groups: Groups

    def _reads(self, coder: GroupCoder) -> list[str]:
        terms = (term for part in coder.grouping.parts for term in part.terms)
        variables = [
            *(each for term in terms for each in term),
            *coder.grouping.variables * (self.groups == "known"),
        ]
        return list(dict.fromkeys(name for each in variables for name in each.columns))

    def _loadings(
        self, settings: Sequence[Setting], only: Collection[str] | None, slope: Slope | None = None
    ) -> np.ndarray:
        """Zero for a grouping that reads none of `only`."""
        found, count = [], len(settings) * len(self.by)
        for coder in self.design.groups:
            width, inputs = coder.size + len(coder.names), self._reads(coder)
            limits.require(
                count * width,
                limits.DENSE_CELLS,
                "results × group effects",
                'Use groups="typical".',
            )
            work = partial(_sums, coder, self.groups, inputs, self.by, self.trials, settings, slope)
            if only is not None and not set(only) & set(inputs):
                found.append(np.zeros((count, width)))
                continue
            if not self.by.splits and all(
                set(inputs) <= set(set_inputs(each)) for each in settings
            ):
                sums = work(Rows({}, pd.Index([None])))
            else:
                sums = reduce_over(
                    self.design, "An average over groups", work, np.add, len(coder.names)
                )
            with np.errstate(invalid="ignore"):  # an empty subgroup
                found.append(sums[:, 1:] / sums[:, :1])
        return np.hstack(found)

    def rows(self, settings: Sequence[Setting], only: Collection[str] | None = None) -> np.ndarray:
        return _with(super().rows(settings, only), self._loadings(settings, only))

    def changes(self, pairs: Sequence[Pair]) -> np.ndarray:
        changed = {name for a, b in pairs for name in a | b if a.get(name) != b.get(name)}
        before, after = np.split(
            self._loadings([pair[at] for at in (0, 1) for pair in pairs], changed), 2
        )
        return _with(super().changes(pairs), after - before)

    def derivatives(
        self, name: str, settings: Sequence[Setting], per_log: bool = False
    ) -> np.ndarray:
        own = self._loadings(settings, [name], self.slope(name, per_log))
        return _with(super().derivatives(name, settings, per_log), own)

    def _loadings_are_straight(self, name: str) -> bool:
        groups, (low, high) = self.design.groups, self.design.ranges[name]
        if any(name in each.columns for coder in groups for each in coder.grouping.variables):
            return False
        terms = (term for coder in groups for term in coder.terms if name in term.inputs)
        return low < high and all(self.is_straight(term, name) for term in terms)

    def along(self, name: str, setting: Setting) -> Callable[[float], np.ndarray]:
        fixed, (low, high) = super().along(name, setting), self.design.ranges[name]
        if not self._loadings_are_straight(name):
            return lambda x: _with(fixed(x)[None], self._loadings([setting | {name: x}], None))[0]
        start, end = self._loadings([setting | {name: low}, setting | {name: high}], None)
        return lambda x: _with(
            fixed(x)[None], (start + (x - low) / (high - low) * (end - start))[None]
        )[0]

    def is_separable(self, name: str, setting: Setting) -> bool:
        return True  # the search through a sample of the rows doesn't know about groups


@dataclass(frozen=True, eq=False, kw_only=True)
class DrawnLine(AmongGroups):
    """Where each draw's average is a line in one input, so the effects are summed only twice.

    A point `along` it is the estimate and then the draws, and `estimate` takes such points.
    """

    @staticmethod
    def suits(averager: AmongGroups, name: str) -> bool:
        fit = averager.fit
        has_draws = fit.is_posterior and fit.grouped.normal is None
        is_identified = len(fit.kept) == len(fit.design.names)
        is_straight = all(averager.is_straight(term, name) for term in averager.reading([name]))
        return has_draws and is_identified and is_straight and averager._loadings_are_straight(name)

    def along(self, name: str, setting: Setting) -> Callable[[float], np.ndarray]:
        low, high = self.design.ranges[name]
        rows = self.rows([setting | {name: low}, setting | {name: high}])
        means = self.fit.predictive(as_inputs(self.fit, rows)).mean()
        start, end = np.column_stack([means, self.draws(rows)])
        return lambda x: start + (x - low) / (high - low) * (end - start)

    def estimate(self, rows: np.ndarray, level: float) -> np.ndarray:
        return np.vstack([rows[:, 0], bounds(rows[:, 1:].copy(), level)]).T


def _with(rows: np.ndarray, loadings: np.ndarray) -> np.ndarray:
    return np.hstack([rows[:, :-1], loadings, rows[:, -1:]])


def _sums(
    coder: GroupCoder,
    groups: Groups,
    inputs: list[str],
    by: Subgroups,
    trials: Trials,
    settings: Sequence[Setting],
    slope: Slope | None,
    data: Rows,
) -> np.ndarray:
    """For each setting and subgroup: the number of rows, and the total of their loadings."""
    found, data = [], by.members(data)
    summing = sparse.csr_array(by.summing(data, trials))
    for setting in settings:
        own = {name: value for name, value in setting.items() if name in inputs}
        rows = with_setting(data, [name for name in inputs if name not in set_inputs(own)], own)
        loading = coder.loading(
            rows, groups, differentiate(slope, coder.values, rows) if slope else None
        )
        totals = (
            summing.sum(axis=1)[:, None],
            (summing @ loading.known).toarray(),
            summing @ loading.new,
        )
        found.append(np.hstack(totals))
    return np.vstack(found)
