"""Rows as series in time: which row comes before which, and how many steps lie between them.

Linked rows carry a copy of the row before them, so that any block of them stands alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.data.columns import Rows, as_numbers
from probreg.formula.correlation import AR1
from probreg.formula.encoding import Encoder
from probreg.formula.formula import Formula
from probreg.formula.groups import coders, combined_labels
from probreg.formula.surveys import State
from probreg.support.errors import ProbregError

SERIES = "series"  # its key among the states
GAP, _PLACE, _EARLIER = "(gap)", "(place)", "(earlier)"
_MONTH, _MONTH_SLACK, _STEP_SLACK = 30.436875, 2.6, 0.05
_MOST_STEPS_IN_USUAL_GAP = 4
_UNITS = {"week": 7, "day": 1, "hour": 1 / 24, "minute": 1 / 1440, "second": 1 / 86400}


def correlation(rho: np.ndarray | float, gap: np.ndarray, numpy: ModuleType = np) -> np.ndarray:
    """Of rows `gap` steps apart; zero where that is infinite, as before a series' first row."""
    steps = numpy.where(numpy.isfinite(gap), gap, 0)
    size = numpy.exp(steps * numpy.log(numpy.maximum(numpy.abs(rho), 1e-300)))
    return size * numpy.where(rho < 0, numpy.cos(np.pi * steps), 1) * numpy.isfinite(gap)


class Links(NamedTuple):
    """`order` sorts the rows by series and time. A first row is its own `previous`."""

    order: np.ndarray
    previous: np.ndarray
    gap: np.ndarray

    @classmethod
    def of(cls, linked: Rows) -> "Links":
        """Of all the rows that were linked together."""
        place, gap = linked.columns[_PLACE].astype(np.int64), linked.columns[GAP]
        order = np.empty_like(place)
        order[place] = np.arange(len(place))
        return cls(order, order[place - np.isfinite(gap)], gap)

    def paths(
        self, rng: np.random.Generator, rho: np.ndarray, from_zero: np.ndarray | None = None
    ) -> np.ndarray:
        """(rows, draws): standard normal noise with this correlation, for each of `rho`.

        `from_zero` gives a first row's steps since a time at which the noise was zero.
        """
        noise = rng.standard_normal((len(self.order), len(rho)))
        carried = correlation(rho, self.gap[self.order, None])
        noise *= np.sqrt(1 - carried**2)
        if from_zero is not None:
            noise *= np.sqrt(1 - correlation(rho, from_zero[self.order, None]) ** 2)
        reach = 1  # doubling it takes a few passes over the rows, in place of a loop through them
        while reach < len(noise) and carried.any():
            noise[reach:] += carried[reach:] * noise[:-reach]
            carried[reach:], carried[:reach] = carried[reach:] * carried[:-reach], 0
            reach *= 2
        return noise[np.argsort(self.order)]


@dataclass(frozen=True, eq=False)
class Series:
    """`step` is the usual gap: in months if `calendar`, and else in the time column's own units.

    The correlation can be negative, or `signed`, only if every gap is a whole number of steps.
    `nested` says of each grouping whether every series stays within one of its levels.
    """

    formula: Formula
    step: float = 1.0
    calendar: bool = False
    signed: bool = True
    nested: Sequence[bool] = ()

    @classmethod
    def of(cls, encoder: Encoder) -> "Series | None":
        return (
            cls(encoder.formula, **encoder.states[SERIES]) if encoder.formula.correlation else None
        )

    @property
    def given(self) -> AR1:
        return self.formula.correlation  # type: ignore[return-value]

    @property
    def per_step(self) -> float:
        """How many of the units that `rho` is reported in make a step."""
        return self.step if self.formula.mentioned[self.given.clock] == "number" else 1.0

    def reported(self, rho: np.ndarray, numpy: ModuleType = np) -> np.ndarray:
        return numpy.sign(rho) * numpy.abs(rho) ** (1 / self.per_step)

    def rho_at(self, free: np.ndarray) -> np.ndarray:
        """The correlation over one step, from an unconstrained number."""
        found = np.tanh(np.clip(free, -12, 12))
        return found if self.signed else (1 + found) / 2

    def free(self, rho: float) -> float:
        return float(np.arctanh(rho if self.signed else 2 * rho - 1))

    @property
    def step_in_words(self) -> str:
        if self.given.time is None:
            return "one row"
        if self.formula.mentioned[self.given.time] == "number":
            return f"{self.step:.4g} in {self.given.time}"
        units = {"year": 12, "month": 1} if self.calendar else _UNITS
        counts = {name: self.step / size for name, size in units.items()}
        whole = (name for name, each in counts.items() if abs(each - round(each)) < 1e-4 < each)
        name = next(whole, next((name for name in counts if counts[name] >= 1), "second"))
        return f"{counts[name]:.4g} {name}{'s' * (abs(counts[name] - 1) > 1e-4)}"

    def describe(self) -> str:
        within = f" within each {':'.join(self.given.by)}" if self.given.by else ""
        if self.given.time is None:
            return f"noise has the correlation rho^k between rows k apart in the table{within}"
        is_number = self.formula.mentioned[self.given.time] == "number"
        unit = "" if is_number else f", counted in steps of {self.step_in_words}"
        flips = f"; a negative rho changes sign with each {self.step_in_words}"
        flips *= self.signed and self.per_step != 1
        return f"noise has the correlation rho^(gap in {self.given.time}{unit}){within}{flips}"

    def times(self, rows: Rows) -> np.ndarray:
        name = self.given.clock
        return as_numbers(rows.columns[name], self.formula.mentioned[name])

    def members(self, rows: Rows) -> tuple[np.ndarray, pd.Index]:
        """A code for each row's series, and their labels, in which `JOIN` precedes each part."""
        blank = pd.Categorical.from_codes(np.zeros(len(rows), np.int8), [""])
        codes, labels = combined_labels([blank, *(rows.columns[name] for name in self.given.by)])
        return codes, pd.Index(labels, dtype=object)

    def steps(self, gap: np.ndarray) -> np.ndarray:
        if self.calendar:
            months = np.round(gap / _MONTH)
            with np.errstate(invalid="ignore"):
                is_whole = (np.abs(gap - months * _MONTH) < _MONTH_SLACK) & (months > 0)
            gap = np.where(is_whole, months, gap / _MONTH)
        steps = gap / self.step
        if not self.signed:
            return steps
        whole = np.round(steps)  # a day is one step even when the clocks change
        with np.errstate(invalid="ignore"):
            return np.where((np.abs(steps - whole) < _STEP_SLACK) & (whole > 0), whole, steps)

    def links(self, rows: Rows, parts: np.ndarray | None = None) -> Links:
        """Among just these rows. Different `parts` of a series are taken for unrelated."""
        time, codes = self.times(rows), self.members(rows)[0]
        codes = codes if parts is None else codes * (parts.max(initial=0) + 1) + parts
        order = np.argsort(time, kind="stable")
        order = order[np.argsort(codes[order], kind="stable")] if codes.any() else order
        follows = np.diff(codes[order], prepend=-1) == 0
        previous = np.empty_like(order)
        previous[order] = order[np.arange(len(order)) - follows]
        is_first = previous == np.arange(len(order))
        return Links(order, previous, self.steps(np.where(is_first, np.inf, time - time[previous])))

    def linked(self, rows: Rows, links: Links | None = None) -> Rows:
        rows = unlinked(rows)
        order, previous, gap = links or self.links(rows)
        place = np.empty(len(rows))
        place[order] = np.arange(len(rows))
        return _following(rows, rows, previous, {GAP: gap, _PLACE: place})

    def ends(self, linked: Rows) -> Rows:
        """Each series' last row."""
        order, _, gap = Links.of(linked)
        return unlinked(linked).take(order[np.roll(np.isinf(gap[order]), -1)])

    def after(self, rows: Rows, ends: Rows) -> Rows:
        """New rows, each linked to the end of its series if it comes later than that."""
        (codes, labels), (own, known) = self.members(rows), self.members(ends)
        at = known[own].get_indexer(labels)[codes]
        gap = self.times(rows) - self.times(ends)[at]
        gap = self.steps(np.where((at >= 0) & (gap > 0), gap, np.inf))
        return _following(rows, ends, at, {GAP: gap})


def _following(rows: Rows, earlier: Rows, at: np.ndarray, more: dict[str, np.ndarray]) -> Rows:
    copies = {_EARLIER + name: each[at] for name, each in earlier.columns.items()}
    return Rows(rows.columns | copies | more, rows.index)


def earlier_rows(linked: Rows) -> Rows:
    columns = linked.columns.items()
    own = {name.removeprefix(_EARLIER): each for name, each in columns if name.startswith(_EARLIER)}
    return Rows(own, linked.index)


def unlinked(rows: Rows) -> Rows:
    hidden = GAP, _PLACE, _EARLIER
    return Rows({k: v for k, v in rows.columns.items() if not k.startswith(hidden)}, rows.index)


def learn_series(encoder: Encoder, rows: Rows) -> tuple[State, Rows]:
    """What `Series` holds, and the rows linked."""
    formula = encoder.formula
    plain = Series(formula, signed=False)
    links = plain.links(rows)
    _require_distinct_times(plain, rows, links)
    gaps = links.gap[np.isfinite(links.gap)]
    if len(gaps) < 2:
        raise ProbregError(
            f"{plain.given!r} finds {len(gaps)} pairs of successive rows, too few for a "
            "correlation. Check that `by` names whole series, and not single rows."
        )
    calendar = formula.mentioned[plain.given.clock] == "date" and _are_months(gaps)
    gaps = np.round(gaps / _MONTH) if calendar else gaps
    least, usual = gaps.min(), np.quantile(gaps, 0.5, method="lower")
    # Times may have been rounded, as months are when they are written as fractions of a year.
    shortest = gaps[gaps < least * (1 + 2 * _STEP_SLACK)]
    is_date = formula.mentioned[plain.given.clock] == "date"
    base = float(np.median(shortest) if is_date else shortest.mean())
    signed = bool(np.abs(gaps / base - np.round(gaps / base)).max() < _STEP_SLACK)
    signed &= bool(usual < (_MOST_STEPS_IN_USUAL_GAP + 0.5) * base)
    step = float(f"{base if signed else usual:.10g}")
    codes = (each.codes(rows) for each in coders(encoder))
    nested = [bool((each == each[links.previous]).all()) for each in codes]
    state = {"step": step, "calendar": calendar, "signed": signed, "nested": nested}
    series = Series(formula, step, calendar, signed)
    return state, series.linked(rows, links._replace(gap=series.steps(links.gap)))


def _are_months(gaps: np.ndarray) -> bool:
    months = np.round(gaps / _MONTH)
    is_close = (np.abs(gaps - months * _MONTH) < _MONTH_SLACK) & (months > 0)
    return bool(is_close.all() and (np.round(gaps) % 7).any())


def _require_distinct_times(series: Series, rows: Rows, links: Links) -> None:
    if not (repeats := links.gap == 0).any():
        return
    at, given = repeats.argmax(), series.given
    value = series.times(rows)[at]
    is_date = series.formula.mentioned[given.clock] == "date"
    shown = f"{pd.Timestamp(value, unit='D').round('s')} UTC" if is_date else f"{value:.12g}"
    within = f" within one {':'.join(given.by)}" if given.by else ""
    raise ProbregError(
        f"The time {given.time!r} has the value {shown} in both row "
        f"{rows.index[links.previous[at]]} and row {rows.index[at]}{within}. If they are in "
        f"different series, name what tells those apart, as in AR1({given.time!r}, by=...). "
        "Otherwise keep one row for each time."
    )
