"""The rows of a design, split by the values of some columns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from math import prod
from typing import TypeAlias

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from probreg.data.columns import Rows
from probreg.design.design import Design
from probreg.design.passes import reduce_over
from probreg.effects.inputs import is_continuous, level_settings, levels_of
from probreg.support import limits
from probreg.support.errors import ProbregError, suggestion

By: TypeAlias = str | pd.Series | Sequence[str | pd.Series] | Mapping[str, Sequence[object]] | None
Trials: TypeAlias = Callable[[Rows], np.ndarray] | None  # how many times each row counts


@dataclass(frozen=True, eq=False)
class Split:
    """One column's values, as the user knows them and as the rows hold them."""

    name: str
    labels: pd.Index
    values: Sequence[object] | np.ndarray

    def codes(self, rows: Rows) -> np.ndarray:
        column = rows.columns[self.name]
        if isinstance(column, pd.Categorical):
            return pd.Index(self.values).get_indexer(column.categories)[column.codes]
        return pd.Index(np.asarray(self.values, dtype=float)).get_indexer(column)


class Ranges(Split):
    """`values` are cut points, each the top of a range."""

    def codes(self, rows: Rows) -> np.ndarray:
        return np.searchsorted(np.asarray(self.values, float), np.asarray(rows.columns[self.name]))


@dataclass(frozen=True, eq=False)
class Staying(Split):
    """One subgroup: the rows up to `top` that a `step` carries past none of `values`."""

    step: float
    top: float

    def codes(self, rows: Rows) -> np.ndarray:
        x, cuts = rows.columns[self.name][:, None], np.asarray(self.values, float)
        crosses = ((x <= cuts) & (cuts <= x + self.step)).any(axis=1)
        return np.where(crosses | (x[:, 0] > self.top), -1, 0)


@dataclass(frozen=True, eq=False)
class Outside(Split):
    """By a Series that the fit doesn't hold. `values` are its codes, on the index `rows`."""

    rows: pd.Index

    def codes(self, rows: Rows) -> np.ndarray:
        return np.asarray(self.values)[self.rows.get_indexer(rows.index)]


@dataclass(frozen=True)
class Subgroups:
    """Every combination of the splits' values, empty ones included. With no split, all the rows."""

    splits: tuple[Split, ...] = ()

    def __len__(self) -> int:
        return prod(len(each.labels) for each in self.splits)

    @cached_property
    def labels(self) -> pd.Index:
        parts = [each.labels.rename(each.name) for each in self.splits]
        return parts[0] if len(parts) == 1 else pd.MultiIndex.from_product(parts)

    def codes(self, rows: Rows) -> np.ndarray:
        """Each row's subgroup; -1 if it has none."""
        found = np.zeros(len(rows), dtype=np.int64)
        for split in self.splits:
            codes = split.codes(rows)
            found = np.where((found < 0) | (codes < 0), -1, found * len(split.labels) + codes)
        return found

    def members(self, rows: Rows) -> Rows:
        if not self.splits or (inside := self.codes(rows) >= 0).all():
            return rows
        return rows.take(inside)

    def summing(self, rows: Rows, trials: Trials = None) -> np.ndarray | csr_array:
        """The (subgroups, rows) matrix that sums `members` over each subgroup."""
        counts = np.ones(len(rows)) if trials is None else np.asarray(trials(rows), float)
        if not self.splits:
            return counts[None]
        at = self.codes(rows), np.arange(len(rows))
        return csr_array((counts, at), (len(self), len(rows)))


ALL_ROWS = Subgroups()


def joined(by: Subgroups, splits: tuple[Split, ...]) -> Subgroups:
    return Subgroups((*by.splits, *splits)) if splits else by


def subgroups(design: Design, by: By) -> Subgroups:
    """What `by` asks for: columns by name, Series on the table's index, or cut points by name."""
    if by is None:
        return ALL_ROWS
    splits: list[Split]
    if isinstance(by, Mapping):
        splits = [_ranges(design, require_column(design, name), cuts) for name, cuts in by.items()]
    else:
        splits = [
            _outside(design, each) if isinstance(each, pd.Series) else _by_value(design, each)
            for each in (by if isinstance(by, list | tuple) else [by])
        ]
    found = Subgroups(tuple(splits))
    _require_few(prod(float(len(each.labels)) for each in splits))
    return found if splits else ALL_ROWS


def require_column(design: Design, name: object) -> str:
    if not isinstance(name, str) or name not in design.formula.inputs:
        raise ProbregError(
            f"`by` needs one of the model's input columns, and {name!r} isn't one. "
            f"{suggestion(name, design.formula.inputs)} A fit keeps no other column: add it to "
            "the formula or, in `slope` and `contrast`, pass the column itself."
        )
    return name


def _require_few(count: float) -> None:
    way_out = 'Split a numeric column at a few points, as in by={"age": [30, 60]}.'
    limits.require(count, limits.SCENARIOS, "subgroups in `by`", way_out)


def _by_value(design: Design, name: object) -> Split:
    name = require_column(design, name)
    if not is_continuous(design, name):
        return Split(name, pd.Index(levels_of(design, name)), level_settings(design, name))
    values = reduce_over(design, "`by`", partial(_distinct, name), np.union1d)
    return at_values(design, name, values)


def _distinct(name: str, rows: Rows) -> np.ndarray:
    _require_few(len(found := np.unique(rows.columns[name])))
    return found


def at_values(design: Design, name: str, values: np.ndarray) -> Split:
    return Split(name, _as_written(design, name, values), values)


def _ranges(design: Design, name: str, cuts: Sequence[object]) -> Ranges:
    values = design.read(name, list(np.atleast_1d(np.array(cuts, dtype=object))))
    if not is_continuous(design, name) or not len(values) or not np.isfinite(values).all():
        raise ProbregError(
            f"`by` can cut only a numeric input, at finite values; got {cuts!r} for {name!r}. "
            "Name the column alone for one subgroup per value."
        )
    return at_cuts(design, name, values)


def at_cuts(design: Design, name: str, cuts: np.ndarray) -> Ranges:
    cuts, (low, high) = np.unique(cuts), design.ranges[name]
    is_time = design.formula.inputs[name] in ("date", "duration")
    ends = (min(low, cuts[0]) - 1, max(high, cuts[-1])) if is_time else (-np.inf, np.inf)
    breaks = _as_written(design, name, np.concatenate([ends[:1], cuts, ends[1:]]))
    return Ranges(name, pd.IntervalIndex.from_breaks(breaks), cuts)


def _as_written(design: Design, name: str, values: np.ndarray) -> pd.Index:
    kind, stored = design.formula.inputs[name], design.stored.get(name)
    if kind == "number":
        whole = np.isfinite(values).all() and (values == np.round(values)).all()
        return pd.Index(values.astype(np.int64) if whole and abs(values).max() < 2**53 else values)
    elapsed = pd.to_timedelta(values, unit="D").round("ms")
    if kind == "duration":
        return elapsed
    zone = stored.zone if stored and stored.zone else "UTC"
    return (pd.Timestamp(0, tz="UTC") + elapsed).tz_convert(zone).tz_localize(None)


def _outside(design: Design, column: pd.Series) -> Outside:
    design.require_in_memory("A Series in `by`")
    used = design.rows.index
    if not column.index.is_unique or not used.isin(column.index).all():
        raise ProbregError(
            "A Series in `by` must have the index of the model's table, with no label repeated. "
            "Take it from that table, after `reset_index()` if labels repeat."
        )
    codes, labels = pd.factorize(column, sort=True)
    if not len(labels):
        raise ProbregError(f"The Series {column.name!r} in `by` is all missing. Pass another.")
    return Outside(str(column.name or "by"), pd.Index(labels), codes, column.index)
