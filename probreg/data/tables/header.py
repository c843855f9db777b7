"""Which of a file's first rows holds the column names."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from statistics import median_high
from typing import NamedTuple

from probreg.data.tables.names import folded
from probreg.data.tables.options import Options, option
from probreg.support.errors import ProbregError, listing

SEARCHED_ROWS = 200
_STARTS_AS_NUMBER = re.compile(r"[-+−$€£.]*\d")


class Row(NamedTuple):
    """Cells, and the first and last line that they take up, counting from 1."""

    cells: list[str]
    line: int
    last_line: int

    @property
    def filled(self) -> list[str]:
        return [cell.strip() for cell in self.cells if cell.strip()]

    @property
    def figures(self) -> set[int]:
        """Positions of the cells that look like numbers or dates."""
        return {i for i, cell in enumerate(self.cells) if _STARTS_AS_NUMBER.match(cell.strip())}

    def count_named(self, options: Options) -> int:
        """How many of the caller's column names are in this row."""
        if not options.columns:
            return 0
        return len({folded(name) for name in options.columns} & set(map(folded, self.cells)))


def find_header(rows: Sequence[Row], options: Options) -> Row | None:
    """The first full row among those with most of the caller's names. None if all are empty."""
    rows = [row for row in rows if row.filled]
    if options.header is not None:
        return next((row for row in rows if row.line == options.header), None)
    if not rows:
        return None
    counts = [row.count_named(options) for row in rows]
    most = max(counts)
    candidates = [row for row, count in zip(rows, counts, strict=True) if count == most]
    usual = median_high(len(row.filled) for row in rows)
    # A header may leave one cell blank, above the row names; a title fills only one.
    least = max(usual - 1, min(usual, 2))
    full = [row for row in candidates if len(row.filled) >= least] or candidates
    later = _labels_above_first_figures(rows)
    return later if later in full else full[0]


def _labels_above_first_figures(rows: Sequence[Row]) -> Row | None:
    """A row of words set apart from the notes above it, which can be as wide as the table."""
    figures_above: Counter[int] = Counter()
    for (above, row), below in zip(pairwise(rows), rows[2:], strict=False):
        figures_above.update(above.figures)
        if below.figures and all(figures_above[i] for i in below.figures):
            return None  # The data have begun.
        set_apart = row.line > above.last_line + 1 or len(above.filled) < len(row.filled) - 1
        if set_apart and below.figures and not row.figures and len(row.filled) >= len(below.filled):
            return row
    return None


def require_header(header: Row | None, options: Options) -> Row:
    """The header, unless there is none or it looks like data."""
    if header is None:
        where = "The file" if options.header is None else f"Line {options.header}"
        raise ProbregError(f"{where} is empty, so there are no column names.")
    confirmed = options.header is not None or header.count_named(options)
    if not confirmed and len(header.figures) == len(header.filled):
        raise ProbregError(
            f"Line {header.line} holds numbers ({listing(header.filled, 4)}) where the column "
            f"names should be. Add a line of names, or pass {option('header', header.line)} "
            "if these are the names."
        )
    return header
