"""Columns that only name groups, which are read as labels: 007 isn't 7, and 1.10 isn't 1.1."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path

import pandas as pd

from probreg.data.tables.binary import TYPED_FORMATS
from probreg.data.tables.cells import NOT_GIVEN
from probreg.formula.tokens import nesting, tokenise
from probreg.support.errors import ProbregError

_GAPS = (".", "..", "-", "--", "–", "—", "?")
_AS_FACTOR = ("factor", "as.factor", "C")


def grouping_columns(
    formulas: Iterable[str], named: Iterable[str] = (), numeric: Iterable[str] = ()
) -> list[str]:
    """The names right of a bar, and those `named`, that aren't `numeric` or otherwise in use."""
    labels, others = [*named], {*numeric}
    for tokens in map(tokenise, formulas):
        calls: list[str | None] = []  # for each open parenthesis, its function
        bar = 0  # the depth of the bar that we are to the right of
        for at, (token, depth) in enumerate(zip(tokens, nesting(tokens), strict=True)):
            del calls[depth:]
            bar = bar if depth >= bar else 0
            if token.text == "(":
                calls.append(tokens[at - 1].name if at else None)
            elif token.text in ("|", "||") and not any(calls):
                bar = depth
            elif at + 1 < len(tokens) and tokens[at + 1].text == "(":
                continue  # a function's name
            elif token.name and bar and set(calls) <= {None, *_AS_FACTOR}:
                labels.append(token.name)
            elif token.name:
                others.add(token.name)
    return [name for name in dict.fromkeys(labels) if name not in others]


def read_as_text(
    reader: Callable[..., pd.DataFrame], file: Path, text: Sequence[str], wanted: Collection[str]
) -> pd.DataFrame:
    """With any of `wanted` that the file has as text. The model says which column it lacks."""
    try:
        return reader(file, text=[*text, *wanted])
    except ProbregError:
        present = list(filter(reader(file, text=text).__contains__, wanted))
        if len(present) == len(wanted):
            raise
        return reader(file, text=[*text, *present])


def read_with_ids(
    reader: Callable[..., pd.DataFrame],
    ids: Mapping[str, Collection[str]],
    file: Path,
    text: Sequence[str] = (),
) -> pd.DataFrame:
    """`ids` has each such column's known levels. Those in `text` are left just as they are."""
    wanted = [name for name in ids if name not in text]
    if not wanted or file.suffix.lower() in TYPED_FORMATS:
        return reader(file, text=text)
    table = read_as_text(reader, file, text, wanted)
    for name in filter(table.__contains__, wanted):
        cells = table[name]
        # A column of whole numbers with a gap is often saved as 308.0.
        tidy = cells.mask(cells.isin([*NOT_GIVEN, *_GAPS]))
        tidy = tidy.str.replace(r"^(\d+)\.0$", r"\1", regex=True)
        table[name] = cells.where(cells.isin(ids[name]), tidy)
    return table
