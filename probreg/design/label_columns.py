"""The columns of the user's table that could name groups of rows, the formula's or not."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from pandas.util import hash_pandas_object

from probreg.data.columns import LABELLED, Columns, as_categories, as_numbers, kind_of
from probreg.design.design import Design
from probreg.design.sources import Partitioned
from probreg.formula.formula import is_factor
from probreg.support.errors import ProbregError

LEAST_LEVELS = 5
_MOST_CELLS, _ALWAYS_READ, _GLANCE = 1e7, 30, 500


# Not on the design or the fit, which may be pickled: these columns' values must never leave.
_READ: WeakKeyDictionary[Design, list["Labels"]] = WeakKeyDictionary()


class Census(NamedTuple):
    """How many rows have each label, by its key, and how many have none."""

    sizes: pd.Series
    unlabelled: int

    @property
    def pairs(self) -> float:
        """The ordered pairs of rows that share a label."""
        sizes = self.sizes.to_numpy(float)
        return float(sizes @ (sizes - 1))

    @property
    def makes_groups(self) -> bool:
        """Whether there are several levels, and most rows aren't alone in theirs."""
        sizes = self.sizes.to_numpy()
        together = sizes[sizes > 1].sum()
        return len(sizes) >= LEAST_LEVELS and 2 * together >= sizes.sum() + self.unlabelled


class Labels(NamedTuple):
    """A code for each row used; one without a label has a code of its own, from `levels` up.

    Attributes
    ----------
    keys : (levels,)
        A hash of each label, which is the same in any order of the rows and in any partition.
    values : (levels,)
        The levels' own, if they are numbers or dates.
    """

    name: str
    codes: np.ndarray
    keys: np.ndarray
    values: np.ndarray | None

    @property
    def levels(self) -> int:
        return len(self.keys)

    @property
    def census(self) -> Census:
        sizes = np.bincount(self.codes, minlength=self.levels)
        return Census(pd.Series(sizes[: self.levels], self.keys), len(sizes) - self.levels)

    def take(self, rows: np.ndarray) -> "Labels":
        """For some of the rows that have a label."""
        present, codes = np.unique(self.codes[rows], return_inverse=True)
        values = None if self.values is None else self.values[present]
        return Labels(self.name, codes, self.keys[present], values)


def most_columns(design: Design) -> int:
    """How many are read: all, unless the table is huge."""
    return max(_ALWAYS_READ, int(_MOST_CELLS / design.n))


def label_columns(design: Design) -> list[Labels]:
    """Those that make groups, read once. There are none unless all the rows are in memory."""
    source, frame = design.source, design.table.frame
    if source is None or design.is_sampled:
        return []
    if design not in _READ:
        kept: np.ndarray | slice = slice(None)
        if isinstance(source, Partitioned):
            with suppress(ValueError):  # Dask guessed wrong about a column outside the model
                frame = source.with_every_column()
        elif frame is not None and design.dropped_rows:
            kept = source.screened.kept
        read = (as_labels(name, column, kept) for name, column in candidates(design, frame))
        found = (each for each in read if each and each.census.makes_groups)
        _READ[design] = list(islice(found, most_columns(design)))
    return _READ[design]


def candidates(design: Design, frame: pd.DataFrame | None) -> list[tuple[str, pd.Series]]:
    """Text is likelier than numbers to name groups, so it comes first."""
    return sorted(_columns(design, frame), key=lambda each: (each[1].dtype.kind in "iuf", each[0]))


def _columns(design: Design, frame: pd.DataFrame | None) -> Iterator[tuple[str, pd.Series]]:
    """But for the outcome, the measurements and the groups that the model has."""
    formula = design.formula
    numeric = (each for each in (*formula.predictors, *formula.offsets) if not is_factor(each))
    taken = {name for each in (formula.outcome, *numeric) for name in each.columns}
    taken |= {formula.weights, formula.cluster, *(each.label for each in design.groups)}  # type: ignore[arg-type]
    table = None if frame is None else Columns(frame)
    for name in formula.used if table is None else table:
        if name in taken or name.startswith("("):
            continue
        if table is None:
            yield name, pd.Series(as_numbers(design.rows.columns[name], formula.used[name]))
        else:
            with suppress(ProbregError):  # its name repeats
                yield name, table[name]


def as_labels(
    name: str, column: pd.Series, kept: np.ndarray | slice = slice(None)
) -> Labels | None:
    """None unless the column holds text, dates or whole numbers."""
    if column.dtype.kind == "f" and (column.iloc[:_GLANCE].dropna() % 1).any():
        return None
    try:
        kind, column = kind_of(column), column.iloc[kept]
        if kind in ("logical", "duration"):
            return None
        codes, distinct = pd.factorize(as_categories(column) if kind in LABELLED else column)
    except (ProbregError, TypeError):  # it holds lists, say
        return None
    own, values = pd.Series(distinct), None
    if kind not in LABELLED and len(own):
        # Long IDs are all one number as floats.
        shifted = own - own.min() if own.dtype.kind in "iu" else own
        values = (own.rank() if kind == "date" else shifted).to_numpy(float)
        if not (np.abs(values) < 2.0**63).all() or (values % 1).any():
            return None
        if own.dtype.kind == "f":  # a partition with a gap holds its integers as floats
            own = own.astype(np.int64)
    is_missing = codes < 0
    codes[is_missing] = len(own) + np.arange(is_missing.sum())
    codes = codes.astype(np.min_scalar_type(-1 - codes.max(initial=0)))
    return Labels(name, codes, hash_pandas_object(own, index=False).to_numpy(), values)
