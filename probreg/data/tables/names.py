"""From a header's cells to column names, in the caller's spelling."""

import unicodedata
from collections import Counter
from collections.abc import Sequence

import pandas as pd

from probreg.data.tables.options import Options
from probreg.support.errors import ProbregError, listing

ROW_NAMES = "(row names)"
_UNNAMED = "Unnamed: "
_INVISIBLE = dict.fromkeys(map(ord, "\0\u200b\ufeff"))


def tidy_text(text: str) -> str:
    """Text without the differences that nobody can see: padding, kinds of space, split accents."""
    return " ".join(unicodedata.normalize("NFC", text).translate(_INVISIBLE).split())


def folded(name: str) -> str:
    """What stays of a name when case and padding are ignored."""
    return tidy_text(name).casefold()


def column_names(header: Sequence[str], options: Options) -> list[str]:
    """Distinct names for a header's cells."""
    names = [tidy_text(cell) or f"{_UNNAMED}{i}" for i, cell in enumerate(header, 1)]
    exact = set(names)
    near: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        if name not in options.names:
            near.setdefault(folded(name), []).append(position)
    for wanted in options.names:
        positions = [] if wanted in exact else near.pop(folded(wanted), [])
        if len(positions) > 1:
            found = listing(repr(names[position]) for position in positions)
            raise ProbregError(f"{wanted!r} could be any of the columns {found}. Rename one.")
        if positions:
            names[positions[0]] = wanted
    return _number_repeats(names, options)


def _number_repeats(names: list[str], options: Options) -> list[str]:
    counts = Counter(names)
    for name, count in counts.items():
        if count > 1 and options.uses(name):
            raise ProbregError(f"{count} columns are called {name!r}. Rename all but one.")
    return [f"{name} (column {i})" if counts[name] > 1 else name for i, name in enumerate(names, 1)]


def drop_empty_unnamed(table: pd.DataFrame) -> pd.DataFrame:
    """Drop the columns that stray separators make. A first column with no name labels the rows."""
    unnamed = [name for name in table if name.startswith(_UNNAMED)]
    table = table.drop(columns=[name for name in unnamed if table[name].isna().all()])
    if table.shape[1] > 1 and table.columns[0] in unnamed:
        return table.rename(columns={table.columns[0]: ROW_NAMES})
    return table
