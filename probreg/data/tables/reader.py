"""`read_table`: choose the format, then tidy what it gives."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from probreg.data.tables.binary import TYPED_FORMATS, WORKBOOK_FORMATS, read_typed, read_workbook
from probreg.data.tables.cells import convert_columns
from probreg.data.tables.delimited import read_delimited
from probreg.data.tables.names import ROW_NAMES, drop_empty_unnamed
from probreg.data.tables.options import SEPARATOR_NAMES, Options
from probreg.data.tables.totals import refuse_totals
from probreg.support.errors import ProbregError, suggestion
from probreg.support.files import FilePath, as_path


def read_table(
    path: FilePath,
    *,
    columns: Iterable[str] | None = None,
    all_columns: bool = False,
    encoding: str = "utf-8",
    separator: str | None = None,
    header: int | None = None,
    skip_footer: int | None = None,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    sheet: str | int | None = None,
    missing: Iterable[str | float] = (),
    text: Iterable[str] = (),
) -> pd.DataFrame:
    """Read a CSV, TSV, space-aligned, Excel, Parquet or Stata file as people save it.

    What can be read in two ways raises a `ProbregError` that names the option to settle it.

    Parameters
    ----------
    path
        The file. Its extension gives the format; any unknown extension means text.
    columns
        The names that you will use. They locate the header, which takes their spelling where it
        differs only in case or padding. Other columns are returned too, as text if ambiguous.
    all_columns
        Every column will be used, not only `columns`. Implied when `columns` is None.
    encoding
        Of a text file, such as ``"cp1252"`` or ``"utf-16"``.
    separator
        One character, ``"tab"``, or ``"space"`` for runs of spaces.
    header
        The line or row that holds the column names, counting from 1.
    skip_footer
        How many non-empty rows to leave out at the end. 0 says that every row is data.
    decimal
        ``"."`` or ``","``. The other one then separates thousands.
    dayfirst
        Whether 01/02/2024 is the first of February.
    sheet
        A workbook's sheet: its name, or its position counting from 1.
    missing
        More spellings of a missing value, such as ``-999``.
    text
        Columns to keep as text, whatever they look like.
    """
    source = as_path(path)
    options = Options(
        columns=_strings(columns),
        all_columns=all_columns or columns is None,
        encoding=encoding,
        separator=SEPARATOR_NAMES.get(str(separator), separator),
        header=header,
        skip_footer=skip_footer,
        decimal=decimal,
        dayfirst=dayfirst,
        sheet=sheet,
        missing=_strings(missing),
        text=_strings(text),
    )
    try:
        return _read(source, options)
    except OSError as error:
        raise ProbregError(f"Can't read {path}: {error.strerror or error}.") from error
    except ProbregError as error:
        raise ProbregError(f"{path}: {error}") from error.__cause__


def _strings(values: Iterable[object] | None) -> tuple[str, ...]:
    if values is None:
        return ()
    return (str(values),) if isinstance(values, str | int | float) else tuple(map(str, values))


def _read(path: Path, options: Options) -> pd.DataFrame:
    path.stat()  # One message for a missing file, whatever its format.
    suffix = path.suffix.lower()
    if suffix in TYPED_FORMATS:
        table = read_typed(path, options)
    elif suffix in WORKBOOK_FORMATS:
        table = _tidy(read_workbook(path, options), None, options)
    else:
        table = _tidy(*read_delimited(path, options), options)
    for name in options.text:
        if name not in table:
            raise ProbregError(f"`text` names {name!r}, not a column. {suggestion(name, table)}")
    if table.empty:
        raise ProbregError("There are no rows of data below the column names.")
    return table


def _tidy(table: pd.DataFrame, file_decimal: str | None, options: Options) -> pd.DataFrame:
    # A rule of dashes under the header is no row of data.
    first = [str(cell).strip() for cell in table[:1].to_numpy(object).flat if pd.notna(cell)]
    if len(first) > 1 and not "".join(first).strip("-–—"):
        table = table[1:].reset_index(drop=True)
    table = drop_empty_unnamed(convert_columns(table, file_decimal, options))
    if options.skip_footer is None:
        refuse_totals(table)
    return table.set_index(ROW_NAMES).rename_axis(None) if ROW_NAMES in table else table
