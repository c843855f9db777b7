"""The average row's change when an input rises by one unit in every row."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from math import prod

import numpy as np

from probreg.data.columns import Rows
from probreg.design.passes import reduce_over
from probreg.effects.averages import Averager, Setting, Total, _add, _Factor, _Product, _totals
from probreg.formula.encoding import Encoder
from probreg.support.errors import ProbregError


class Stepper(Averager):
    def steps(self, name: str, settings: Sequence[Setting]) -> np.ndarray:
        """One row for each setting. NaN where the step leaves a function's domain."""
        slope, terms = self.slope(name, per_log=False), self._reading([name])
        curved = [each for each in terms if not self._is_straight(each, slope)]
        straight = [each for each in terms if self._is_straight(each, slope)]
        found = self._assemble([self._products(straight, each, slope) for each in settings])
        if not curved:
            return found
        plans, ahead = [self._products(curved, each) for each in settings], self
        if name in settings[0]:
            moved = [self._products(curved, each | {name: each[name] + 1}) for each in settings]
            self._fetch([*plans, *moved])
            found, plans = found - self._assemble(plans), moved
        else:
            ahead = self._of_changes(name, plans)
        changes = np.full_like(found, np.nan)
        for row, plan in zip(changes, plans, strict=True):
            with suppress(ProbregError):
                row[:] = ahead._assemble([plan])[0]
        return found + changes

    def _of_changes(self, name: str, plans: list[list[_Product]]) -> "Stepper":
        """One that holds, in place of these averages, their changes."""
        design = self.design
        factors = list(dict.fromkeys(part.averaged for plan in plans for part in plan))
        work = partial(_changes, design.encoder, factors, name)
        width = max(prod(each.widths) for each in factors)
        totals = reduce_over(design, "An average", work, _add, width)
        means = (each / design.n if isinstance(each, np.ndarray) else each for each in totals)
        return Stepper(design, dict(zip(factors, means, strict=True)))


def _changes(encoder: Encoder, factors: list[_Factor], name: str, rows: Rows) -> list[Total]:
    moved = Rows(rows.columns | {name: rows.columns[name] + 1}, rows.index)
    before = _totals(encoder, factors, rows)
    negated = [-each if isinstance(each, np.ndarray) else each for each in before]
    return _add(_totals(encoder, factors, moved), negated)
