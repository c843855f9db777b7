"""What an explanation covers: which inputs, in what order, and by which changes and subgroups."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from probreg.design.passes import lacks_rows
from probreg.effects.measuring import Measurer
from probreg.effects.subgroups import ALL_ROWS, Subgroups
from probreg.effects.telling import MOST_LEVELS, Change, Point, Telling, between
from probreg.fits import Fit
from probreg.support.errors import ProbregError

MOST_INPUTS, MOST_ASKED = 12, 12
_MOST_PAIRED, _MOST_PARTNERS = 4, 3


class Topic(NamedTuple):
    """One input. With `many_levels`, its one change is between the two that differ most."""

    name: str
    changes: list[Change]
    splits: list[Subgroups]
    many_levels: bool


def shortlist(fit: Fit, names: list[str]) -> list[str]:
    """Of very many inputs, those whose columns move the linear predictor most."""
    design = fit.design
    if len(names) <= 2 * MOST_INPUTS:
        return names
    sd = np.append([0] * design.formula.intercept, design.reduction.sd[:-1])
    moves, sizes = np.nan_to_num(fit.coef.to_numpy() * sd) ** 2, dict.fromkeys(names, 0.0)
    for term in design.encoder.terms:
        for name in sizes.keys() & term.inputs:
            sizes[name] += moves[term.columns].sum()
    return sorted(names, key=lambda name: -sizes[name])[: 2 * MOST_INPUTS]


@dataclass(frozen=True, eq=False)
class Agenda:
    measurer: Measurer
    telling: Telling
    focus: str | None
    _curves: dict[str, np.ndarray] = field(default_factory=dict)

    def topics(self) -> list[Topic]:
        """The focus, then by the sd of the prediction as each input runs over its values."""
        telling, linear = self.telling, self.measurer.linear
        tangled = {
            name: telling.points(name) for name in telling.names if not telling.is_plain(name)
        }
        linear.prepare_changes(
            (between(name, points[0], each).pair, ALL_ROWS)
            for name, points in tangled.items()
            for each in points[1 : 4 * MOST_LEVELS]
        )
        # Rounded, so that rounding error breaks no tie.
        sizes = {name: float(f"{self._size(name):.6g}") for name in telling.names}
        names = sorted(sizes, key=lambda name: (name != self.focus, -sizes[name], name))
        found = [self._topic(name) for name in names[:MOST_INPUTS]]
        linear.prepare_changes(
            (change.pair, change.within(by))
            for topic in found
            for change in topic.changes
            for by in (ALL_ROWS, *topic.splits)
        )
        return found

    def _size(self, name: str) -> float:
        """Negative if it can't be estimated."""
        fit = self.measurer.fit
        design = fit.design
        if self.telling.is_plain(name):
            at = self.measurer.linear.reading([name])[0].columns.start
            size = abs(fit.coef.iloc[at]) * design.reduction.sd[at - design.formula.intercept]
            return size if self.measurer.tells(np.eye(1, len(design.names) + 1, at))[0] else -1.0
        heights = self.heights(name)
        return float(np.nanstd(heights)) if np.isfinite(heights).sum() > 1 else -1.0

    def heights(self, name: str) -> np.ndarray:
        """`Measurer.heights` at the input's points."""
        if name not in self._curves:
            points = self.telling.points(name)
            try:
                self._curves[name] = self.measurer.heights(name, points)
            except ProbregError:
                self._curves[name] = np.full(len(points), np.nan)
        return self._curves[name]

    def _topic(self, name: str) -> Topic:
        telling, is_focus = self.telling, name == self.focus
        if not telling.has_levels(name):
            changes = telling.steps(name) if telling.takes_steps(name) else telling.jumps(name)
        elif (count := len(telling.points(name))) <= (MOST_ASKED if is_focus else MOST_LEVELS):
            changes = telling.level_changes(
                name, is_focus and count <= _MOST_PAIRED - bool(telling.by)
            )
        else:
            return Topic(name, [extremes(name, telling.points(name), self.heights(name))], [], True)
        changes = changes or [extremes(name, telling.points(name), self.heights(name))]
        return Topic(name, changes, self._splits(name), False)

    def _splits(self, name: str) -> list[Subgroups]:
        telling = self.telling
        if lacks_rows(telling.design):
            return []
        asked = [telling.by] if name == self.focus and telling.by else []
        is_straight = telling.is_straight(name) or telling.is_straight(name, per_log=True)
        own = [name] * (telling.takes_steps(name) and not is_straight and not telling.jumps(name))
        along = dict.fromkeys([*asked, *own, *sorted(telling.partners(name))[:_MOST_PARTNERS]])
        return list(map(telling.split, along))


def extremes(name: str, points: Sequence[Point], heights: np.ndarray) -> Change:
    """From the value with the lowest prediction to that with the highest."""
    if np.isfinite(heights).sum() < 2 or np.nanmin(heights) == np.nanmax(heights):
        return between(name, points[0], points[-1])
    ranks = np.round(heights / np.nanmax(np.abs(heights)), 9)  # so that rounding breaks no tie
    return between(name, points[int(np.nanargmin(ranks))], points[int(np.nanargmax(ranks))])
