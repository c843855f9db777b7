"""Stata's value labels and dates, which pandas would apply to any number that has them."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.io.stata import StataReader

from probreg.data.tables.missing import without_missing
from probreg.data.tables.options import Options, option
from probreg.support.errors import ProbregError, warn

_EPOCH = np.datetime64("1960", "Y")
_MONTHS = {"m": 1, "q": 3, "h": 6}
# Each format's count at the end of 9999, where Stata's calendar stops. A year is its own number.
_LATEST = {"c": 254e12, "C": 254e12, "d": 2936549, "w": 418079, "m": 96479, "q": 32159, "h": 16079}
# The months that began after a leap second.
_LEAPS = np.array(
    [f"{year}-01" for year in (*range(1973, 1981), 1988, 1990, 1991, 1996, 1999, 2006, 2009, 2017)]
    + [f"{year}-07" for year in (1972, 1981, 1982, 1983, 1985, 1992, 1993, 1994, 1997, 2012, 2015)],
    "M8[ms]",
)


class Variable(NamedTuple):
    """What the file says about a column's numbers."""

    format: str
    labels: dict[int, str]


def read_stata(path: Path) -> tuple[pd.DataFrame, list[Variable]]:
    """The values as they are stored, and how to read each column."""
    with StataReader(path, convert_dates=False, convert_categoricals=False) as reader:
        table, labels = reader.read(), reader.value_labels()
        # pandas has no public way to a column's format, or to the name of its set of labels.
        described = zip(reader._fmtlist, reader._lbllist, strict=True)
        return table, [Variable(format, labels.get(name, {})) for format, name in described]


def decoded(column: pd.Series, variable: Variable, options: Options) -> pd.Series:
    """Numbers as dates, as labelled levels, or as they are."""
    if column.dtype.kind not in "iuf":
        return column
    labels = {int(code): label for code, label in variable.labels.items() if label.strip()}
    named = set(options.missing)
    if absent := [code for code, label in labels.items() if named & {label, str(code)}]:
        column = column.mask(column.isin(absent))
    unit = variable.format.lstrip("%-").removeprefix("t")[:1]
    if unit in _LATEST:
        impossible = column.astype(float).abs() > _LATEST[unit]
        stray = without_missing(column[impossible], options.missing).dropna()
        if len(stray) and options.uses(str(column.name)):
            code = str(stray.iloc[0]).removesuffix(".0")
            raise ProbregError(
                f"Column {column.name!r} holds dates, but {code} is not one. Correct it, or pass "
                f"{option('missing', [code])} if it means missing."
            )
        return _dates(column.mask(impossible), unit)
    if not labels:
        return column
    column = without_missing(column, options.missing)
    codes = np.sort(column.dropna().unique())
    labelled = np.isin(codes, list(labels))
    if 2 * labelled.sum() > len(codes) or column.name in options.text:
        return _levels(column, codes, labels)
    if labelled.any() and options.uses(str(column.name)):
        _warn_of_outlying_codes(str(column.name), codes[labelled], codes[~labelled], labels)
    return column


def _levels(column: pd.Series, codes: np.ndarray, labels: dict[int, str]) -> pd.Series:
    """Each code is a level, even where two share a label."""
    names = {code: str(code).removesuffix(".0") for code in codes} | labels
    counts = Counter(names.values())
    levels = [f"{names[c]} ({c:.0f})" if counts[names[c]] > 1 else names[c] for c in codes]
    found = pd.Categorical(column, codes, ordered=True).rename_categories(levels)
    return pd.Series(found, column.index, name=column.name)


def _warn_of_outlying_codes(
    name: str, labelled: np.ndarray, others: np.ndarray, labels: dict[int, str]
) -> None:
    """A label at the end of a scale describes it. One set apart usually marks a non-answer."""
    for code in map(int, labelled):
        if not float(others[0]) - 1 <= code <= float(others[-1]) + 1:
            warn(
                f"Column {name!r} is read as numbers, among them {code}, which is labelled "
                f"{labels[code]!r}. Pass {option('missing', [labels[code]])} if it means missing."
            )


def _dates(column: pd.Series, unit: str) -> pd.Series:
    """Counts from 1960 as the moments at which they begin."""
    counts = np.floor(column.fillna(0).to_numpy(float)).astype(np.int64)
    if unit in _MONTHS:
        moments = _EPOCH + (counts * _MONTHS[unit]).astype("m8[M]")
    elif unit == "w":  # Each year has 52 weeks, the last of them longer.
        moments = _EPOCH + (counts // 52).astype("m8[Y]") + (counts % 52 * 7).astype("m8[D]")
    else:
        moments = _EPOCH + counts.astype("m8[D]" if unit == "d" else "m8[ms]")
    if unit == "C":  # This clock counts leap seconds.
        second = np.timedelta64(1, "s")
        leaps = np.sort(_LEAPS) + second * np.arange(len(_LEAPS))
        moments = moments - second * np.searchsorted(leaps, moments, side="right")
    return pd.Series(moments, column.index, name=column.name).mask(column.isna())
