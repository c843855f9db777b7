"""Text files: find the separator and the header in the first lines, then let pandas parse."""

import codecs
import csv
import gzip
import warnings
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice, takewhile
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TextIO

import pandas as pd

from probreg.data.tables.cells import missing_spellings
from probreg.data.tables.header import SEARCHED_ROWS, Row, find_header, require_header
from probreg.data.tables.names import column_names
from probreg.data.tables.numbers import proven_decimal, too_long_for_floats
from probreg.data.tables.options import Options, option
from probreg.support.errors import ProbregError

if TYPE_CHECKING:
    from _csv import Reader

# Rarest in ordinary text first, which settles ties.
_SEPARATORS = ("\t", ";", "|", ",", " ")
_FEWEST_LINES = 5
_SAMPLED_CHARACTERS = 50_000


class _Layout(NamedTuple):
    separator: str
    header: Row
    sample: list[Row]


def read_delimited(path: Path, options: Options) -> tuple[pd.DataFrame, str | None]:
    """The file's cells, as numbers where that is certain, and its decimal mark if known."""
    try:
        with _open(path, options) as file:
            head = list(islice(file, (options.header or 0) + _FEWEST_LINES))
            head += file.readlines(_SAMPLED_CHARACTERS)[: SEARCHED_ROWS - _FEWEST_LINES]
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
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        encoding = codecs.lookup(options.encoding).name
        return opener(path, "rt", encoding="utf-8-sig" if encoding == "utf-8" else encoding)
    except (LookupError, TypeError) as error:
        raise ProbregError(
            f"{options.encoding!r} is not an encoding. Try utf-8, cp1252 or utf-16."
        ) from error


def _cells(lines: Iterable[str], separator: str) -> "Reader":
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
    names, separator = column_names(header, options), layout.separator
    sampled = (row.cells for row in layout.sample if len(row.cells) >= len(names))
    decimal = options.decimal or proven_decimal(zip(*sampled, strict=False))
    mark = decimal if decimal and decimal != separator else "."
    spellings = {i: missing_spellings(name, options) for i, name in enumerate(names)}
    settings: dict[str, object] = {
        "sep": r"\s+" if separator == " " else separator,
        "header": None,
        "skipinitialspace": True,
        "decimal": mark,
        "dtype": {i: str for i, name in enumerate(names) if name in options.text},
        "keep_default_na": False,
        # One list for all columns is much quicker on a wide table.
        "na_values": spellings if options.text else spellings[0],
    }

    def parse(**more: object) -> pd.DataFrame:
        with _open(path, options) as file, warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            for _ in range(layout.header.last_line):
                file.readline()
            source: Path | TextIO = file
            plain = layout.header.last_line == 1 and file.newlines in ("\n", "\r\n")
            if plain and "skiprows" not in settings:  # pandas is quicker given the path.
                source, more = path, more | {"skiprows": 1, "encoding": file.encoding}
            try:
                return pd.read_csv(source, **settings | more)
            except pd.errors.EmptyDataError:
                return pd.DataFrame()

    table, named = None, max(i for i, cell in enumerate(header, 1) if cell.strip())
    if not options.skip_footer:
        with suppress(pd.errors.ParserError):
            table = parse()
    # pandas pads a short row with missing values and says nothing.
    if table is None or not named <= table.shape[1] <= len(names) or table[named - 1].hasnans:
        with _open(path, options) as file:
            skipped, width = _check_rows(file, layout, named, len(names), options.skip_footer)
        if table is None or skipped or table.shape[1] < width:
            kept = range(width)  # Given these, pandas ignores the empty cells further right.
            settings |= {"names": kept, "usecols": kept, "index_col": False, "skiprows": skipped}
            table = parse()
    table = table.reindex(columns=range(len(names)))

    # pandas reads 42.000 as 42, and a column whose text begins late as a mixture of types.
    rounded = too_long_for_floats(table)
    doubtful = [
        i
        for i, kind in table.dtypes.items()
        if (kind == "object" and pd.api.types.infer_dtype(table[i]) != "string")
        or i in rounded
        or (kind == "float64" and decimal != mark and (decimal or table[i].abs().max() < 1000))
    ]
    if doubtful := [i for i in doubtful if table[i].count()]:
        table[doubtful] = parse(dtype=str, usecols=doubtful)
    # Programs that separate with commas write points; round figures may have been typed.
    measured = (table[i].str.contains(r"\.\d*[1-9]\s*$", na=False).any() for i in doubtful)
    if decimal is None and separator == "," and any(measured):
        decimal = "."
    return table.set_axis(names, axis="columns"), decimal


def _check_rows(
    file: TextIO, layout: _Layout, named: int, most: int, footer: int | None
) -> tuple[set[int], int]:
    """Refuse a ragged row. Return the rows to skip, and how many columns have a name or a value.

    Those to skip are the footer and rows of bare separators, counted from below the header.
    """
    above = layout.header.last_line
    reader = _cells(islice(file, above, None), layout.separator)
    bare, last, odd, width, line = [], deque[int](maxlen=footer or 0), [], named, 0
    for at, cells in enumerate(reader):
        if (cells and cells[0].strip()) or "".join(cells).strip():
            last.append(at)
            if len(cells) != width and (len(cells) < named or "".join(cells[width:]).strip()):
                width = max(width, *(i for i, cell in enumerate(cells, 1) if cell.strip()))
                odd.append((at, above + line + 1, cells, width))
        elif len(cells) > 1:
            bare.append(at)
        line = reader.line_num
    end, width = last[0] if last else line, named
    for _, start, cells, width in takewhile(lambda row: row[0] < end, odd):
        if len(cells) < named or width > most:
            remedy = (
                "Put quotes around values that hold the separator, or name every column."
                if width > most
                else "Write NA for a missing value, check its quotes, or leave out notes below "
                f"the table with {option('skip_footer', 1)}."
            )
            raise ProbregError(
                f"Line {start} ({layout.separator.join(cells)[:60]!r}) has {len(cells)} value(s) "
                f"separated by {layout.separator!r}, but line {layout.header.line} names "
                f"{named} column(s). {remedy}"
            )
    return {*bare, *range(end, line)}, width
