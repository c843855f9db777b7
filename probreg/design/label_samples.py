"""For each column of labels, a sample drawn group by group: random rows seldom share a small group.

Groups are chosen by a hash of their label, and rows by a hash of their values, so that the order of
the rows makes no difference.
"""

from collections.abc import Callable, Collection, Iterator
from functools import cache, partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.util import hash_array

from probreg.data.columns import Columns, Rows
from probreg.design.design import Design
from probreg.design.label_columns import (
    Census,
    Labels,
    as_labels,
    candidates,
    label_columns,
    most_columns,
)
from probreg.design.sources import Partitioned

LEAST_SAMPLED_GROUPS = 1000
_MOST_LEVELS_ON_DASK = 2_000_000  # of one column, whose sizes are counted in memory

_Censuses = dict[str, Census]
_Parts = dict[str, list[tuple[pd.DataFrame, pd.Series]]]


class LabelSample(NamedTuple):
    """The `labels` of some `rows`, which are None for all of them, and the census of all."""

    labels: Labels
    census: Census
    rows: Rows | None


class _Choice(NamedTuple):
    """The groups with keys up to `last_key`, and this `share` of their rows."""

    last_key: np.uint64
    share: float

    @classmethod
    def of(cls, census: Census, size: int) -> "_Choice":
        """For about `size` rows. A few large groups may make it up to twice as many."""
        sizes = census.sizes.sort_index()
        share = size / sizes.sum()
        count = min(max(round(share * len(sizes)), LEAST_SAMPLED_GROUPS), len(sizes))
        of_rows = min(share * len(sizes) / count, 2 * size / sizes.iloc[:count].sum())
        return cls(sizes.index[count - 1], float(of_rows))

    def among(self, labels: Labels, row_keys: Callable[[], np.ndarray]) -> np.ndarray:
        """The positions of the chosen rows."""
        is_chosen = np.append(labels.keys <= self.last_key, False)
        rows = np.flatnonzero(is_chosen.take(labels.codes, mode="clip"))
        if self.share > 0.99:
            return rows
        keys = row_keys()[rows] + labels.keys[labels.codes[rows]]
        ordered = np.sort(keys)
        if (ordered[1:] == ordered[:-1]).any():
            # Equal rows are numbered, or they would all be in the sample or all out of it.
            repeats = pd.Series(keys).groupby(keys, sort=False).cumcount()
            keys += repeats.to_numpy(np.uint64)
        return rows[hash_array(keys) < self.share * 2.0**64]


def _row_keys(rows: Rows, partition: int = 0) -> np.ndarray:
    """Equal rows in different partitions can't be numbered together, so their keys must differ."""
    return rows.hashes() + hash_array(np.array([partition]))


def has_label_columns(design: Design) -> bool:
    """False only where that is known without a pass over Dask's partitions."""
    return design.is_sampled or bool(label_columns(design))


def label_samples(design: Design, size: int, left_out: Collection[str]) -> Iterator[LabelSample]:
    """Of about `size` rows each, for the columns that make groups. It needs every row."""
    if design.is_sampled and isinstance(source := design.source, Partitioned):
        yield from _on_dask(design.without_rows(), source, size, left_out)
        return
    row_keys = cache(partial(_row_keys, design.rows))
    for labels in label_columns(design):
        if labels.name in left_out:
            continue
        census = labels.census
        if design.n <= size:
            yield LabelSample(labels, census, None)
        else:
            chosen = _Choice.of(census, size).among(labels, row_keys)
            yield LabelSample(labels.take(chosen), census, design.rows.take(chosen))


def _on_dask(
    design: Design, source: Partitioned, size: int, left_out: Collection[str]
) -> Iterator[LabelSample]:
    """One pass counts each label's rows, and a second gathers the chosen ones."""
    count = partial(_count, design, left_out)
    try:
        counted = source.survey_every_column(count, _merge_censuses)
    except ValueError:  # Dask guessed wrong about a column outside the model
        source = source.without_other_columns()
        counted = source.survey_every_column(count, _merge_censuses)
    names = (name for name, census in counted.items() if census.makes_groups)
    choices = {
        name: _Choice.of(counted[name], size) for name in islice(names, most_columns(design))
    }
    if not choices:
        return
    for name, parts in source.survey_every_column(partial(_gather, choices), _merge_parts).items():
        rows, column = map(pd.concat, zip(*parts, strict=True))
        if labels := as_labels(name, column):
            yield LabelSample(labels, counted[name], Rows.from_frame(rows))


def _count(
    design: Design, left_out: Collection[str], frame: pd.DataFrame, rows: Rows, partition: int
) -> _Censuses:
    read = (as_labels(*each) for each in candidates(design, frame) if each[0] not in left_out)
    return {each.name: each.census for each in read if each}


def _merge_censuses(a: _Censuses, b: _Censuses) -> _Censuses:
    merged = {}
    for name in filter(b.__contains__, a):
        sizes = pd.concat([a[name].sizes, b[name].sizes]).groupby(level=0, sort=False).sum()
        if len(sizes) <= _MOST_LEVELS_ON_DASK:
            merged[name] = Census(sizes, a[name].unlabelled + b[name].unlabelled)
    return merged


def _gather(choices: dict[str, _Choice], frame: pd.DataFrame, rows: Rows, partition: int) -> _Parts:
    table, row_keys, found = Columns(frame), cache(partial(_row_keys, rows, partition)), _Parts()
    for name, choice in choices.items():
        labels = as_labels(name, table[name])
        if labels and len(chosen := choice.among(labels, row_keys)):
            found[name] = [(rows.take(chosen).to_frame(), table[name].iloc[chosen])]
    return found


def _merge_parts(a: _Parts, b: _Parts) -> _Parts:
    return {name: a.get(name, []) + b.get(name, []) for name in a | b}
