"""The columns of the user's table that could name groups of rows, the formula's or not."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.data.columns import LABELLED, Columns, as_categories, as_numbers, kind_of
from probreg.design.design import Design
from probreg.design.sources import Partitioned
from probreg.formula.formula import is_factor
from probreg.support.errors import ProbregError

LEAST_LEVELS = 5
_MOST_CELLS, _ALWAYS_READ, _GLANCE = 1e7, 30, 500


class Labels(NamedTuple):
    """A code for each row used; one without a label has a code of its own, from `levels` up.

    `values` are the levels' own, if they are numbers or dates.
    """

    name: str
    codes: np.ndarray
    levels: int
    values: np.ndarray | None


def label_columns(design: Design) -> Iterator[Labels]:
    """Those with several levels, and most rows not alone in theirs. A huge table's first 30."""
    source, frame = design.source, design.table.frame
    if source is None or design.is_sampled:
        return iter(())
    kept: np.ndarray | slice = slice(None)
    if isinstance(source, Partitioned):
        with suppress(ValueError):  # Dask guessed wrong about a column that the model never needed
            frame = source.with_every_column()
    elif frame is not None:
        kept = source.screened.kept
    # Text is likelier than numbers to name groups, so it is read first.
    columns = sorted(
        _columns(design, frame), key=lambda each: (each[1].dtype.kind in "iuf", each[0])
    )
    found = filter(None, (_as_labels(name, column, kept) for name, column in columns))
    return islice(found, max(_ALWAYS_READ, int(_MOST_CELLS / design.n)))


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


def _as_labels(name: str, column: pd.Series, kept: np.ndarray | slice) -> Labels | None:
    if column.dtype.kind == "f" and (column.iloc[:_GLANCE].dropna() % 1).any():
        return None
    try:
        kind, column = kind_of(column), column[kept]
        if kind in ("logical", "duration"):
            return None
        codes, distinct = pd.factorize(as_categories(column) if kind in LABELLED else column)
    except (ProbregError, TypeError):  # it holds lists, say
        return None
    levels, is_missing = len(distinct), codes < 0
    codes = np.where(is_missing, levels + np.cumsum(is_missing) - 1, codes)
    if levels < LEAST_LEVELS or np.mean(np.bincount(codes)[codes] > 1) < 0.5:
        return None
    if kind in LABELLED:
        return Labels(name, codes, levels, None)
    own = pd.Series(distinct)
    # Long IDs are all one number as floats.
    own = own - own.min() if own.dtype.kind in "iu" else own
    values = (own.rank() if kind == "date" else own).to_numpy(float)
    is_whole = (np.abs(values) < 1e20).all() and not (values % 1).any() and np.ptp(values)
    return Labels(name, codes, levels, values) if is_whole else None
