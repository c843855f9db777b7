"""Text files: find the separator and the header in the first lines, then let pandas parse."""

import codecs
import csv
import gzip
import io
import warnings
import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice, takewhile
from pathlib import Path
from typing import Any, TextIO

import pandas as pd

from probreg.data.tables.cells import missing_spellings, without_rows
from probreg.data.tables.header import SEARCHED_ROWS, Row, find_header, require_header
from probreg.data.tables.names import column_names
from probreg.data.tables.numbers import proven_decimal, too_long_for_floats
from probreg.data.tables.options import Options, option
from probreg.support.errors import ProbregError

# Rarest in ordinary text first, which settles ties.
_SEPARATORS = ("\t", ";", "|", ",", " ")
_FEWEST_LINES = 5
_SAMPLED_CHARACTERS = 50_000


@dataclass(frozen=True)
class _Layout:
    separator: str
    header: Row
    sample: list[Row]


def read_delimited(path: Path, options: Options) -> tuple[pd.DataFrame, str | None]:
    """The file's cells, as numbers where that is certain, and its decimal mark if known."""
    try:
        with _open(path, options) as file:
            head = _first_lines(file, options)
        if head and head[0].count("\0") > 1:
            raise UnicodeError
        layout = _find_layout(head, options)
        return _read_body(path, layout, _header_cells(layout, head), options)
    except UnicodeError as error:
        raise ProbregError(
            f"This isn't text in the {options.encoding} encoding. Save it as CSV UTF-8, or name "
            f"its encoding: Excel on Windows writes {option('encoding', 'cp1252')} for CSV and "
            f"{option('encoding', 'utf-16')} for Unicode text."
        ) from error
    except (csv.Error, pd.errors.ParserError) as error:
        raise ProbregError(
            f"The rows can't be split ({error}). Look for a \" that is never closed."
        ) from error
    except (EOFError, zlib.error) as error:
        raise ProbregError(f"The compressed file is damaged ({error}).") from error


def _open(path: Path, options: Options) -> TextIO:
    try:
        encoding = codecs.lookup(options.encoding).name
        encoding = "utf-8-sig" if encoding == "utf-8" else encoding
        if path.suffix.lower() == ".gz":
            return gzip.open(path, "rt", encoding=encoding)
        return path.open(encoding=encoding)
    except (LookupError, TypeError) as error:
        raise ProbregError(
            f"{options.encoding!r} is not an encoding. Try utf-8, cp1252 or utf-16."
        ) from error


def _first_lines(file: TextIO, options: Options) -> list[str]:
    """Enough lines to find the layout in; fewer of them when the table is very wide."""
    lines = list(islice(file, (options.header or 0) + _FEWEST_LINES))
    return lines + file.readlines(_SAMPLED_CHARACTERS)[: SEARCHED_ROWS - _FEWEST_LINES]


def _cells(lines: Iterable[str], separator: str) -> Any:
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _split(lines: Iterable[str], separator: str) -> Iterator[Row]:
    reader, line = _cells(lines, separator), 1
    for cells in reader:
        yield Row(cells, line, reader.line_num)
        line = reader.line_num + 1


def _find_layout(head: list[str], options: Options) -> _Layout:
    layouts, refusal = [], None
    for separator in [options.separator] if options.separator else _SEPARATORS:
        try:
            rows = list(_split(head, separator))
        except csv.Error as error:  # The wrong separator can make a wide row one huge cell.
            refusal = error
            continue
        if header := find_header(rows, options):
            sample = [row for row in rows if row.line > header.line and row.filled]
            layouts.append(_Layout(separator, header, sample))
    if refusal and not layouts:
        raise refusal
    best = max(layouts, key=lambda layout: _plausibility(layout, options), default=None)
    require_header(best.header if best else None, options)
    assert best is not None
    return best


def _plausibility(layout: _Layout, options: Options) -> tuple[int, ...]:
    header, sample = layout.header, layout.sample
    width = len(header.filled)
    fitting = sum(width <= len(row.cells) and len(row.filled) <= width + 1 for row in sample)
    return (
        header.count_named(options),
        len(header.cells) > 1,
        2 * fitting >= len(sample),
        2 * len(header.figures) < width,
        layout.separator != " ",
        -header.line,
    )


def _header_cells(layout: _Layout, head: list[str]) -> list[str]:
    """The header, after a blank where R's `write.table` and `print` leave out the row names'."""
    cells, sample = layout.header.cells, layout.sample
    one_more = all(len(row.cells) == len(cells) + 1 for row in sample)
    if not (one_more and any(row.cells[-1].strip() for row in sample)):
        return cells
    labels = [row.cells[0] for row in sample]
    quoted = all(head[row.line - 1].startswith('"') for row in [layout.header, *sample])
    # With other separators, an extra cell is more likely a decimal comma or a lost name.
    aligned = layout.separator in " \t" and (
        head[layout.header.line - 1].startswith(" ")
        or labels == [str(i + 1) for i in range(len(labels))]
        or not any(0 in row.figures for row in sample)
    )
    return ["", *cells] if (quoted or aligned) and len(set(labels)) == len(labels) else cells


def _read_body(
    path: Path, layout: _Layout, header: list[str], options: Options
) -> tuple[pd.DataFrame, str | None]:
    names = column_names(header, options)
    sampled = zip(
        *(row.cells for row in layout.sample if len(row.cells) >= len(names)), strict=False
    )
    decimal = options.decimal or proven_decimal(sampled)
    body = _Body(path, layout, header, options)
    settings: dict[str, Any] = {
        "decimal": decimal if decimal and decimal != layout.separator else ".",
        "dtype": {i: "str" for i, name in enumerate(names) if name in options.text},
        "na_values": _missing_values(names, options),
    }
    table = body.parse_checked(settings)

    # pandas reads 42.000 as 42, and a column whose text begins late as a mixture of types.
    certain = decimal == settings["decimal"]
    rounded = too_long_for_floats(table)
    doubtful = [
        i
        for i, kind in table.dtypes.items()
        if kind == "object"
        or i in rounded
        or (kind == "float64" and not certain and (decimal or table[i].abs().max() < 1000))
    ]
    if doubtful:
        table[doubtful] = body.parse(settings | {"dtype": "str", "usecols": doubtful})
    if decimal is None and layout.separator == ",":
        decimal = _decimal_of_comma_file(table[doubtful])
    return body.without_empty_rows(table).set_axis(names, axis="columns"), decimal


def _missing_values(names: list[str], options: Options) -> list[str] | dict[int, list[str]]:
    if not options.text:  # One list for all columns is much quicker on a wide table.
        return missing_spellings(names[0], options)
    return {i: missing_spellings(name, options) for i, name in enumerate(names)}


def _decimal_of_comma_file(doubtful: pd.DataFrame) -> str | None:
    """Programs that separate with commas write points; round figures may have been typed."""
    measured = (doubtful[i].str.contains(r"\.\d*[1-9]\s*$").any() for i in doubtful)
    return "." if any(measured) else None


class _Body:
    """The rows below the header."""

    def __init__(
        self, path: Path, layout: _Layout, header: Sequence[str], options: Options
    ) -> None:
        self.path, self.layout, self.options = path, layout, options
        self.width = len(header)
        self.named_width = max(i for i, cell in enumerate(header, 1) if cell.strip())
        self.filled_width: int | None = None
        self.footer_line: int | None = None
        if options.skip_footer:
            footer = deque((row.line for row in self.rows()), maxlen=options.skip_footer)
            self.footer_line = footer[0] if footer else None

    def rows(self) -> Iterator[Row]:
        with _open(self.path, self.options) as file:
            rows = _split(file, self.layout.separator)
            for row in takewhile(lambda row: row.line != self.footer_line, rows):
                if row.line > self.layout.header.line and any(map(str.strip, row.cells)):
                    yield row

    @contextmanager
    def lines(self) -> Iterator[TextIO]:
        above = self.layout.header.last_line
        with _open(self.path, self.options) as file:
            for _ in range(above):
                file.readline()
            if self.footer_line:
                yield io.StringIO("".join(islice(file, self.footer_line - above - 1)))
            else:
                yield file

    def parse(self, settings: dict[str, Any]) -> pd.DataFrame:
        separator = self.layout.separator
        settings = settings | {
            "sep": r"\s+" if separator == " " else separator,
            "header": None,
            "skipinitialspace": True,
            "keep_default_na": False,
        }
        if self.filled_width:  # Given these, pandas ignores the empty cells further right.
            kept = range(self.filled_width)
            settings = {"names": kept, "usecols": kept, "index_col": False} | settings
        with self.lines() as lines, warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            plain = self.layout.header.last_line == 1 and lines.newlines in ("\n", "\r\n")
            if plain and not self.footer_line:  # pandas is twice as fast given the path.
                return pd.read_csv(self.path, skiprows=1, encoding=lines.encoding, **settings)
            return pd.read_csv(lines, **settings)

    def is_rectangular(self) -> bool:
        """Quicker than `measure_rows`, which also says where the fault is."""
        with self.lines() as lines:
            return set(map(len, _cells(lines, self.layout.separator))) <= {0, self.width}

    def without_empty_rows(self, table: pd.DataFrame) -> pd.DataFrame:
        """Drop rows of bare separators. A row that says NA throughout keeps its place."""
        if not all(table[name].hasnans for name in table):
            return table
        empty = table.isna().all(axis="columns")
        if not empty.any():
            return table
        with self.lines() as lines:
            rows = _cells(filter(str.strip, lines), self.layout.separator)
            bare = [len(cells) > 1 and not any(map(str.strip, cells)) for cells in rows]
        return without_rows(table, empty & pd.Series(bare) if len(bare) == len(table) else empty)

    def parse_checked(self, settings: dict[str, Any]) -> pd.DataFrame:
        """Parse, and go through the rows one by one only if some may be ragged."""
        try:
            table = self.parse(settings)
        except pd.errors.EmptyDataError:
            return pd.DataFrame(columns=range(self.width), dtype="str")
        except pd.errors.ParserError:
            self.filled_width = self.measure_rows()
            table = self.parse(settings)
        else:
            # pandas pads a short row with missing values and says nothing.
            last = self.named_width - 1
            suspect = not last < table.shape[1] <= self.width or table[last].hasnans
            if suspect and not self.is_rectangular():
                self.measure_rows()
        return table.reindex(columns=range(self.width))

    def measure_rows(self) -> int:
        """How many columns are named or hold a value. Raises at the first ragged row."""
        filled = self.named_width
        for row in self.rows():
            if len(row.cells) < self.named_width:
                remedy = (
                    "Write NA for a missing value, check its quotes, or leave out notes below "
                    f"the table with {option('skip_footer', 1)}."
                )
            elif any(map(str.strip, row.cells[self.width :])):
                remedy = "Put quotes around values that hold the separator, or name every column."
            else:
                beyond = enumerate(row.cells[filled:], filled + 1)
                filled = max((i for i, cell in beyond if cell.strip()), default=filled)
                continue
            shown = self.layout.separator.join(row.cells)[:60]
            raise ProbregError(
                f"Line {row.line} ({shown!r}) has {len(row.cells)} value(s) separated by "
                f"{self.layout.separator!r}, but line {self.layout.header.line} names "
                f"{self.named_width} column(s). {remedy}"
            )
        return filled
