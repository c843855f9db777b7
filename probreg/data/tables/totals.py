"""Rows of totals, which would otherwise be fitted as observations."""

import re

import numpy as np
import pandas as pd

from probreg.data.containers import text_columns
from probreg.data.tables.options import option
from probreg.support.errors import ProbregError

_TOTAL = r"(?i:^(?:(?:grand |sub-? ?)?totals?|sum|summe|gesamt)\b|\btotal:?$)"
_AVERAGE = r"(?i)(?:mean|average|avg)\W?"
# With fewer rows, a last value equals the sum of the others too often by chance.
_FEWEST_ROWS = 4
_ROUNDING = 1e-3


def refuse_totals(table: pd.DataFrame) -> None:
    """Raise if a row seems to sum up other rows."""
    if len(table) < 3:
        return
    numbers = table.select_dtypes("number")
    for name in numbers.select_dtypes("timedelta"):
        numbers[name] = numbers[name].dt.total_seconds()
    last = len(table) - 1
    for name in text_columns(table):
        column = table[name]
        rows = np.flatnonzero(column.str.contains(_TOTAL, na=False))
        if len(rows) and (row := _labelled_total(column.iloc[rows], numbers)) is not None:
            _refuse(f"The row with {column[row]!r} in column {name!r}", row == last)
        if (
            re.fullmatch(_AVERAGE, str(column[last]))
            and (column == column[last]).sum() == 1
            and _matches(numbers.iloc[last], numbers.iloc[:last].mean()).any()
        ):
            _refuse(f"The row with {column[last]!r} in column {name!r}", True)
    if len(table) >= _FEWEST_ROWS and _is_unlabelled_total(table, numbers):
        _refuse("The last row", True)


def _labelled_total(labels: pd.Series, numbers: pd.DataFrame) -> int | None:
    """The first total among the rows with these labels, whose index is their position.

    A level can be called "Total knee": it takes the sums, or the bare word at the foot, to be one.
    """
    rows, size = labels.index.to_numpy(), len(numbers)
    found = (rows == size - 1) & ~labels.duplicated() & labels.str.fullmatch(rf"{_TOTAL}\W?")
    # A total covers the rows back to the one before it, or on to the next, under any such label
    # or under its own.
    blocks = []
    for alike in (pd.Series(rows), pd.Series(rows).groupby(labels.to_numpy())):
        blocks.append((alike.shift(1, fill_value=-1).to_numpy() + 1, rows))
        blocks.append((rows + 1, alike.shift(-1, fill_value=size).to_numpy()))
    for name in numbers:
        values = numbers[name].to_numpy(float)
        terms = np.where(np.isfinite(values), values, 0)
        sums, counts = (np.append(0, np.cumsum(each)) for each in (terms, terms != 0))
        # Small counts add up by chance, but only to a value that other rows have too.
        unusual = ~np.isin(values[rows], np.delete(values, rows))
        for start, end in blocks:
            adds_up = np.isclose(values[rows], sums[end] - sums[start], rtol=_ROUNDING, atol=0)
            telling = adds_up & unusual & (counts[end] - counts[start] > 1)
            if telling.any():
                share = pd.Series(adds_up).groupby(labels.to_numpy()).transform("mean")
                found |= telling & (share.to_numpy() > 0.5)
    return int(found.idxmax()) if found.any() else None


def _matches(row: pd.Series, summary: pd.Series) -> np.ndarray:
    """Column by column, allowing for a total that was rounded."""
    return np.isclose(row.to_numpy(float), summary.to_numpy(float), rtol=_ROUNDING, atol=0) & (
        row.to_numpy(float) != 0
    )


def _is_unlabelled_total(table: pd.DataFrame, numbers: pd.DataFrame) -> bool:
    row = numbers.iloc[-1].dropna()
    if row.empty or not np.isfinite(row).all():
        return False
    if len(row) == 1 and table.iloc[-1].notna().all():
        return False
    # Column by column, so that a table of data is cleared by its first one.
    return all(_matches(row[[name]], numbers[[name]].iloc[:-1].sum()).all() for name in row.index)


def _refuse(row: str, is_last: bool) -> None:
    remove = f"Leave it out with {option('skip_footer', 1)}" if is_last else "Delete such rows"
    raise ProbregError(
        f"{row} looks like a summary of other rows, not an observation. {remove}, or pass "
        f"{option('skip_footer', 0)} if every row is data."
    )
