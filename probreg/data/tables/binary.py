"""Workbooks, and the formats that store each column's type."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
from python_calamine import CalamineWorkbook

from probreg.data.containers import as_text
from probreg.data.tables.header import SEARCHED_ROWS, Row, find_header, require_header
from probreg.data.tables.missing import without_missing
from probreg.data.tables.names import column_names
from probreg.data.tables.numbers import too_long_for_floats
from probreg.data.tables.options import Options, option
from probreg.data.tables.stata import decoded, read_stata
from probreg.support.errors import ProbregError, listing, suggestion

WORKBOOK_FORMATS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
TYPED_FORMATS = (".parquet", ".pq", ".dta")


@contextmanager
def _opening(path: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # Each library has its own errors for a damaged file.
        cause = " ".join(str(error).split()).partition(". ")[0].rstrip(".")
        raise ProbregError(
            f"This can't be read as a {path.suffix} file ({cause}). "
            "Correct that and export it again, or check its extension."
        ) from None


def read_typed(path: Path, options: Options) -> pd.DataFrame:
    """A Parquet or Stata file, whose types are taken at their word."""
    with _opening(path):
        if path.suffix.lower() == ".dta":
            table, variables = read_stata(path)
        else:
            table, variables = _read_parquet(path), []
    table.columns = column_names([str(name) for name in table], options)
    for position, name in enumerate(table):
        column = table[name]
        column = decoded(column, variables[position], options) if variables else column
        column = without_missing(_unboxed(column, options), options.missing)
        table[name] = as_text(column) if name in options.text else column
    return table


def _read_parquet(path: Path) -> pd.DataFrame:
    table = pd.read_parquet(path)
    for name in too_long_for_floats(table):
        exact = pd.read_parquet(path, columns=[str(name)], dtype_backend="numpy_nullable")
        if exact.dtypes.iloc[0].kind in "iu":
            table[name] = exact.iloc[:, 0].array
    return table


def _unboxed(column: pd.Series, options: Options) -> pd.Series:
    """Parquet's types that pandas leaves as Python objects."""
    match pd.api.types.infer_dtype(column):
        case "date":
            return column.astype("datetime64[s]")
        case "decimal":
            return column.astype(float)
        case "time" if column.name not in options.text:
            return pd.to_timedelta(as_text(column)).dt.as_unit("us")
    return column


def read_workbook(path: Path, options: Options) -> pd.DataFrame:
    """The cells below the header of the sheet that holds the table."""
    with _opening(path):
        sheets = pd.read_excel(
            path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="calamine"
        )
    headers = {name: find_header(_first_rows(sheets[name]), options) for name in sheets}
    chosen = _choose_sheet(headers, options)
    header = require_header(headers[chosen], options)
    body = sheets[chosen].iloc[header.line :].copy()
    if path.suffix.lower() != ".ods" and body.eq("").any(axis=None):
        _fill_merged_cells(body, path, chosen)
    body = body.mask(body.eq("")).dropna(how="all")
    body = body.iloc[: max(len(body) - (options.skip_footer or 0), 0)].reset_index(drop=True)
    return body.set_axis(column_names(header.cells, options), axis="columns")


def _fill_merged_cells(body: pd.DataFrame, path: Path, sheet: str) -> None:
    """A cell merged down a column shows its value in every row, but stores it in the first."""
    with _opening(path), CalamineWorkbook.from_path(path) as book:
        merged = book.get_sheet_by_name(sheet, load_merged_cells=True).merged_cell_ranges
    for (top, left), (bottom, right) in merged:
        if left == right and top in body.index and left in body.columns:
            body.loc[top:bottom, left] = body.loc[top, left]


def _first_rows(sheet: pd.DataFrame) -> list[Row]:
    cells = sheet.head(SEARCHED_ROWS).to_numpy(object, copy=True, na_value="")
    return [Row([str(cell) for cell in row], line, line) for line, row in enumerate(cells, 1)]


def _choose_sheet(headers: dict[str, Row | None], options: Options) -> str:
    names = list(headers)
    if options.sheet is not None:
        by_position = {str(position): name for position, name in enumerate(names, 1)}
        name = str(options.sheet)
        if name not in names and name not in by_position:
            raise ProbregError(f"There is no sheet {options.sheet!r}. {suggestion(name, names)}")
        return name if name in names else by_position[name]
    counts = {name: header.count_named(options) for name, header in headers.items() if header}
    best = [name for name, count in counts.items() if count == max(counts.values())] or names[:1]
    if len(best) > 1:
        raise ProbregError(
            f"The table could be on any of the sheets {listing(map(repr, best))}. "
            f"Choose one, as in {option('sheet', best[0])}."
        )
    return best[0]
