"""Rows of totals, which would otherwise be fitted as observations."""

import numpy as np
import pandas as pd

from probreg.errors import ProbregError
from probreg.tables.options import option

_TOTAL = r"(?i)^(?:(?:grand |sub-? ?)?totals?|sum|summe|gesamt)\b|\btotal:?$"
_AVERAGE = r"(?i)(?:mean|average|avg)\W?"
# With fewer rows, a last value equals the sum of the others too often by chance.
_FEWEST_ROWS = 4


def refuse_totals(table: pd.DataFrame) -> None:
    """Raise if a row seems to sum up other rows."""
    if len(table) < 3:
        return
    numbers, labels = table.select_dtypes("number"), table.select_dtypes("str")
    last = len(table) - 1
    for name in labels:
        column = labels[name]
        totals = np.flatnonzero(column.str.contains(_TOTAL))
        if len(totals):
            first = totals[0]
            # A level can be called Total: it takes the sum, or a place at the foot, to be one.
            others = numbers.iloc[:first] if first else numbers.iloc[1:]
            at_foot = first == last and column.tail(1).str.fullmatch(rf"(?:{_TOTAL})\W?").all()
            if at_foot or (len(others) > 1 and _matches(numbers.iloc[first], others.sum()).any()):
                _refuse(f"The row with {column.iloc[first]!r} in column {name!r}", first == last)
        if (
            column.tail(1).str.fullmatch(_AVERAGE).all()
            and (column == column[last]).sum() == 1
            and _matches(numbers.iloc[last], numbers.iloc[:last].mean()).any()
        ):
            _refuse(f"The row with {column[last]!r} in column {name!r}", True)
    if len(table) >= _FEWEST_ROWS and _is_unlabelled_total(table, numbers):
        _refuse("The last row", True)


def _matches(row: pd.Series, summary: pd.Series) -> np.ndarray:
    """Column by column, allowing for a total that was rounded."""
    return np.isclose(row.to_numpy(float), summary.to_numpy(float), rtol=1e-3, atol=0) & (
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
