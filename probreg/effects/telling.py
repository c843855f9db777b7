"""Which changes in an input are worth stating, and within which subgroups.

Steps, baselines and subgroups come from the data alone, so that no coding changes them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.data.columns import PLAIN, level_name
from probreg.design.design import Design
from probreg.effects import shapes, subgroups, wording
from probreg.effects.averages import MOST_OVERSHOOT, Averager, Moved, Pair
from probreg.effects.inputs import has_slope, is_continuous, levels_of, two_values
from probreg.effects.remoteness import partners
from probreg.effects.spreads import Spread, spreads
from probreg.effects.subgroups import Subgroups
from probreg.support.formatting import plain

MOST_LEVELS = 6
_POINTS, _THIRDS, _POINTS_PER_CYCLE = 21, [7, 13], 24
_LEAST_RANGE, _WIDE_RANGE = 2, 1000  # in units: for a step of one, and for a larger one beside it
_BASELINES = ("control", "ctrl", "cont", "placebo", "baseline", "untreated", "none", "no")


class Change(NamedTuple):
    """`rows` leaves out those to which it shouldn't be applied."""

    words: str
    pair: Pair
    rows: tuple[subgroups.Split, ...] = ()

    def within(self, by: Subgroups) -> Subgroups:
        return subgroups.joined(by, self.rows)


class Point(NamedTuple):
    """A value of an input: in words, and as the rows hold it."""

    text: str
    value: object


def between(name: str, before: Point, after: Point) -> Change:
    words = f"{name} = {after.text} rather than {before.text}"
    return Change(words, ({name: before.value}, {name: after.value}))


@dataclass(frozen=True, eq=False)
class Telling:
    """What to state of the inputs `names`. They share the passes that find their quantiles."""

    averager: Averager
    names: Sequence[str]
    by: str | None = None
    _cuts: dict[str, np.ndarray] = field(default_factory=dict)
    _known: dict[str, bool] = field(default_factory=dict)

    @property
    def design(self) -> Design:
        return self.averager.design

    def has_levels(self, name: str) -> bool:
        if name not in self._known:
            design = self.design
            self._known[name] = not is_continuous(design, name) or two_values(design, name)
        return self._known[name]

    def takes_steps(self, name: str) -> bool:
        return not self.has_levels(name) and has_slope(self.design, name)

    def is_straight(self, name: str, per_log: bool = False) -> bool:
        terms = self.averager.reading([name])
        return all(self.averager.is_straight(term, name, per_log) for term in terms)

    def is_plain(self, name: str) -> bool:
        """Whether it is a number with one coefficient, which is its slope in every row."""
        terms = self.averager.reading([name])
        alone = len(terms) == 1 and terms[0].inputs == (name,) and terms[0].columns.stop is not None
        return alone and is_continuous(self.design, name) and self.is_straight(name)

    def partners(self, name: str) -> list[str]:
        return partners(self.averager, [name])[1:]

    @cached_property
    def _spreads(self) -> dict[str, Spread]:
        tangled = (name for name in self.names if not self.is_plain(name))
        wanted = [each for name in tangled for each in (name, *self.partners(name))]
        wanted = list(dict.fromkeys([*wanted, *filter(None, [self.by])]))
        return spreads(self.design, [name for name in wanted if not self.has_levels(name)], _POINTS)

    def _points(self, name: str, values: Sequence[float] | np.ndarray) -> list[Point]:
        return [Point(wording.value_text(self.design, name, float(x)), float(x)) for x in values]

    def points(self, name: str) -> list[Point]:
        """Its levels, the baseline first; or values that stand for equal shares of the rows."""
        design = self.design
        if not self.has_levels(name):
            return self._points(name, self._quantiles(name))
        if is_continuous(design, name):
            return self._points(name, design.ranges[name])
        levels = sorted(levels_of(design, name), key=_baseline_first)
        held = design.read(name, levels)
        return [Point(level_name(each), value) for each, value in zip(levels, held, strict=True)]

    def _quantiles(self, name: str) -> np.ndarray:
        """Without the digits that don't tell one from the next."""
        few, found = self._spreads[name]
        if len(few) <= _POINTS or len(distinct := np.unique(found)) < 2:
            return found
        gaps = np.diff(distinct)
        within = np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps)) / 2
        if self.design.formula.mentioned[name] == "date":
            return found
        short = map(wording.rounded, distinct, within)
        return np.clip(
            np.array(list(short))[distinct.searchsorted(found)], *self.design.ranges[name]
        )

    def split(self, name: str) -> Subgroups:
        """By level or value or, for a column of many values, into about thirds."""
        design = self.design
        if not is_continuous(design, name):
            found = subgroups.subgroups(design, name).splits[0]
            order = sorted(
                range(len(found.labels)), key=lambda at: _baseline_first(found.labels[at])
            )
            values = [found.values[at] for at in order]
            return Subgroups((subgroups.Split(name, found.labels[order], values),))
        few = np.array(design.ranges[name]) if self.has_levels(name) else self._spreads[name].few
        if len(few) <= MOST_LEVELS:
            return Subgroups((subgroups.at_values(design, name, few),))
        cuts = self._quantiles(name)[_THIRDS]
        if design.formula.mentioned[name] == "date" and np.ptp(design.ranges[name]) > 7:
            cuts = design.read(name, [wording.value_text(design, name, x) for x in cuts])
        return Subgroups((subgroups.at_cuts(design, name, cuts),))

    def level_changes(self, name: str, every_pair: bool) -> list[Change]:
        base, *others = points = self.points(name)
        pairs = combinations(points, 2) if every_pair else ((base, each) for each in others)
        return [between(name, *each) for each in pairs]

    def steps(self, name: str, inside: bool = False) -> list[Change]:
        """One unit or a round part of the range, after any step that reads better.

        With `inside`, no row steps beyond the data's range.
        """
        design = self.design
        low, high = design.ranges[name]
        span, is_time = high - low, design.formula.mentioned[name] in ("date", "duration")
        part = 10.0 ** math.floor(math.log10(span / 5) + 1e-9) if span else 1.0
        sizes = [1.0 if span >= _LEAST_RANGE else part]
        if span > _WIDE_RANGE:
            sizes.insert(0, 365.0 if is_time else part)
        unit = "day" if is_time else design.units.get(name, "unit")

        def step(size: float) -> Change:
            many = f"{plain(size)} {unit}{'s' * (unit in ('day', 'unit'))}"
            words = f"{f'one {unit}' if size == 1 else many} more of {name}"
            overshoots = inside or (size > MOST_OVERSHOOT * span and not self.is_straight(name))
            top, cuts = _last_start(high, size) if overshoots else np.inf, self._jumps(name)
            caveats = (
                [f"from {name} ≤ {wording.value_text(design, name, top)}"] if overshoots else []
            )
            caveats += ["crossing no jump"] * bool(len(cuts))
            pair: Pair = {}, {name: Moved(size)}
            if not caveats:
                return Change(words, pair)
            rows = subgroups.Staying(name, pd.Index([""]), cuts, size, top)
            return Change(f"{words} ({', '.join(caveats)})", pair, (rows,))

        if not (low > 0 and self.is_straight(name, per_log=True)):
            return list(map(step, sizes))
        # Under a logarithm, a step that more than doubles some rows is dominated by those rows.
        relative = Change(f"10% more {name}", ({}, {name: Moved(0.1, relative=True)}))
        return [relative, *([step(sizes[0])] if sizes[0] <= low and span <= _WIDE_RANGE else [])]

    def _jumps(self, name: str) -> np.ndarray:
        """None if they are so many that they make up the slope, as under rounding."""
        if name not in self._cuts:
            found = shapes.jumps(self.design, name)
            self._cuts[name] = found[: MOST_LEVELS * (len(found) <= MOST_LEVELS)]
        return self._cuts[name]

    def jumps(self, name: str) -> list[Change]:
        side = shapes.SIDE * np.ptp(self.design.ranges[name])
        return [
            Change(
                f"{name} just above {point.text} rather than just below",
                ({name: at - side}, {name: at + side}),
            )
            for at, point in zip(
                self._jumps(name), self._points(name, self._jumps(name)), strict=True
            )
        ]

    def cycle(self, name: str) -> tuple[float, list[Point]] | None:
        """The longest period of a sine or cosine, and values over one in the data's middle."""
        design, periods = self.design, shapes.periods(self.design, name)
        low, high = design.ranges[name]
        if not periods or (period := max(periods)) > high - low:
            return None
        start = low + period * ((high - low) // period // 2)
        values = np.linspace(start, min(start + period, high), _POINTS_PER_CYCLE + 1)
        whole = design.stored.get(name, PLAIN).whole or design.formula.mentioned[name] == "date"
        within = max(period / 100, 1) if whole and period > 2 else period / 100
        return period, self._points(name, np.unique([wording.rounded(x, within) for x in values]))


def _last_start(high: float, size: float) -> float:
    """The greatest round value from which a step of this size stays within `high`."""
    unit = 10.0 ** math.floor(math.log10(size / 100) + 1e-9)
    return float(f"{math.floor((high - size) / unit + 1e-6) * unit:.12g}")


def _baseline_first(level: object) -> tuple:
    return str(level).lower() not in _BASELINES, level
