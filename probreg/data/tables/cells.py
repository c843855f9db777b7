"""From columns of cells to columns of numbers, dates, durations, truth values or labels."""

import numpy as np
import pandas as pd

from probreg.data.columns import EXACT_INTEGERS
from probreg.data.tables.dates import as_dates, as_durations
from probreg.data.tables.missing import without_missing
from probreg.data.tables.names import tidy_text
from probreg.data.tables.numbers import as_numbers, proven_decimal
from probreg.data.tables.options import Options
from probreg.support.errors import ProbregError
from probreg.support.units import UNITS

NOT_GIVEN = ("NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NaN", "nan", "NaT", "NULL", "null")
# These could be levels, so they are missing only among numbers or dates.
_MISSING_FIGURES = frozenset((".", "..", "-", "--", "–", "—", "?", "na", "n.a.", "n/a", "missing"))
_TRUTH = {"true": True, "false": False}
_TIDY_ASCII = r"[!-~]+(?: [!-~]+)*"
_SAMPLED_CELLS = 200


def missing_spellings(column: str, options: Options) -> list[str]:
    """What stands for a missing value in this column."""
    return ["", *options.missing, *(() if column in options.text else NOT_GIVEN)]


def convert_columns(
    table: pd.DataFrame, file_decimal: str | None, options: Options
) -> pd.DataFrame:
    """Give each column of cells its type. An ambiguous column that isn't used stays text."""
    pending = [name for name, kind in table.dtypes.items() if kind.kind == "O"]
    samples = (table[name].head(_SAMPLED_CELLS) for name in pending)
    file_decimal = file_decimal or proven_decimal(samples)
    units = {}
    for name in pending:
        table[name], units[name] = _convert(table[name], file_decimal, options)
    if any(units.values()):
        table.attrs[UNITS] = {name: unit for name, unit in units.items() if unit}
    return table


def _convert(
    column: pd.Series, file_decimal: str | None, options: Options
) -> tuple[pd.Series, str]:
    """The column, and any unit or currency that was written with its numbers."""
    name = str(column.name)
    # Each distinct cell is looked at once.
    codes, distinct = pd.factorize(column)
    cells = _tidy_cells(pd.Series(distinct))
    cells = cells[~cells.astype(str).isin(missing_spellings(name, options))]
    values = None
    if name not in options.text:
        try:
            values = _interpret(name, cells, file_decimal, options)
        except ProbregError:
            if options.uses(name):
                raise
    values = cells.astype(str) if values is None else values
    # A code such as -99.9 may have been written -99,9 or -99.90.
    result = without_missing(values, options.missing).reindex(codes).set_axis(column.index)
    if result.dtype == "boolean" and not result.hasnans:
        result = result.astype(bool)
    elif result.dtype == "float64" and result.abs().max() < EXACT_INTEGERS:
        result = result.astype("int64") if result.eq(result.round()).all() else result
    return result, values.attrs.get("unit", "")


def _tidy_cells(cells: pd.Series) -> pd.Series:
    if pd.api.types.infer_dtype(cells) == "string":
        untidy = ~cells.str.fullmatch(_TIDY_ASCII)
        return cells.mask(untidy, cells[untidy].map(tidy_text))
    # A workbook's numbers stay numbers, since no decimal mark applies to them.
    tidied = [cell if type(cell) in (int, float) else tidy_text(str(cell)) for cell in cells]
    return pd.Series(tidied, dtype=object)


def _interpret(
    name: str, cells: pd.Series, file_decimal: str | None, options: Options
) -> pd.Series | None:
    if cells.empty:
        return pd.Series(np.nan, index=cells.index)
    lower = cells.astype(str).str.lower()
    if lower.isin(_TRUTH).all():
        return lower.map(_TRUTH).astype("boolean")
    figures = cells[~lower.isin(_MISSING_FIGURES)]
    numbers = as_numbers(name, figures, file_decimal, options)
    if numbers is not None:
        return numbers
    durations = as_durations(name, figures.astype(str))
    return as_dates(name, figures.astype(str), options) if durations is None else durations
