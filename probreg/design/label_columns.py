"""The columns of the user's table that could name groups of rows, the formula's or not."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.data.columns import LABELLED, Columns, as_categories, as_numbers, kind_of
from probreg.design.design import Design
from probreg.design.sources import InMemory
from probreg.formula.formula import is_factor
from probreg.support.errors import ProbregError

LEAST_LEVELS = 5
_MOST_COLUMNS, _GLANCE = 30, 500


class Labels(NamedTuple):
    """A code for each row used. `values` are the levels' own, if they are numbers or dates."""

    name: str
    codes: np.ndarray
    values: np.ndarray | None


def label_columns(design: Design) -> Iterator[Labels]:
    """Those with a value in every row, several levels, and most rows not alone in theirs."""
    if not isinstance(design.source, InMemory):
        return
    formula, frame, count = design.formula, design.table.frame, 0
    numeric = (each for each in (*formula.predictors, *formula.offsets) if not is_factor(each))
    taken = {name for each in (formula.outcome, *numeric) for name in each.columns}
    taken |= {formula.weights, formula.cluster, *(each.label for each in design.groups)}  # type: ignore[arg-type]
    table = None if frame is None else Columns(frame)
    for name in sorted(formula.used if table is None else table, key=str):
        if name in taken or name.startswith("("):
            continue
        try:
            if table is None:
                column = pd.Series(as_numbers(design.rows.columns[name], formula.used[name]))
            else:
                column = table[name]
            found = _as_labels(name, column, design.source.screened.kept if table else slice(None))
        except (ProbregError, TypeError):  # it holds lists, say, or its name repeats
            continue
        if found:
            yield found
            if (count := count + 1) == _MOST_COLUMNS:
                return


def _as_labels(name: str, column: pd.Series, kept: np.ndarray | slice) -> Labels | None:
    if column.dtype.kind == "f" and (column.iloc[:_GLANCE].dropna() % 1).any():
        return None
    kind, column = kind_of(column), column[kept]
    if kind in ("logical", "duration"):
        return None
    codes, distinct = pd.factorize(as_categories(column) if kind in LABELLED else column)
    if codes.min() < 0 or len(distinct) < LEAST_LEVELS:
        return None
    if np.mean(np.bincount(codes)[codes] > 1) < 0.5 or len(distinct) > 0.75 * len(codes):
        return None
    if kind in LABELLED:
        return Labels(name, codes, None)
    order = pd.Series(distinct).rank().to_numpy(float)
    values = order if kind == "date" else pd.Series(distinct).to_numpy(float)
    return None if (values % 1).any() else Labels(name, codes, values)
