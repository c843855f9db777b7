"""A table's columns, whatever their storage, as float64 numbers or labelled categories."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from pandas.api import types

from probreg.errors import ProbregError, suggestion

Kind = Literal["number", "logical", "date", "duration", "text", "category"]
Values = Any  # a float64 array, or a pandas Categorical with string categories
LABELLED = ("text", "category")

_KIND_BY_CONTENT: dict[str, Kind] = {
    **dict.fromkeys(("integer", "floating", "mixed-integer-float", "decimal", "empty"), "number"),
    **dict.fromkeys(("datetime64", "datetime", "date", "period"), "date"),
    **dict.fromkeys(("timedelta64", "timedelta"), "duration"),
    **dict.fromkeys(("string", "mixed", "mixed-integer", "time", "interval"), "text"),
    "boolean": "logical",
    "categorical": "category",
}


class NotNumbers(ProbregError):
    """A formula needs numbers from this column, which holds text."""

    def __init__(self, message: str, column: str | None = None) -> None:
        super().__init__(message)
        self.column = column


def as_frame(table: Any) -> pd.DataFrame:
    """A pandas view of a pandas, Polars or Arrow table, or of a dict of columns."""
    if isinstance(table, pd.DataFrame):
        return table
    if isinstance(table, pd.Series):
        return table.to_frame().T.infer_objects()
    if isinstance(table, Mapping):
        one_row = all(np.ndim(column) == 0 for column in table.values())
        try:
            return pd.DataFrame([table] if one_row else dict(table))
        except ValueError as error:
            raise ProbregError(f"The columns don't make a table: {error}.") from None
    if hasattr(table, "to_pandas"):
        return table.to_pandas()
    raise ProbregError(
        f"Expected a table (pandas, Polars, Arrow, Dask or a dict of columns), got a "
        f"{type(table).__name__}. Read a file with `read_table`, collect a lazy frame, or use "
        "`Model.from_arrays` for arrays."
    )


class Columns(Mapping[str, pd.Series]):
    """A frame's columns by the names that a formula gives them."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self._frame = frame
        self._labels: dict[str, Hashable] = {str(label): label for label in frame.columns}
        self._counts = Counter(map(str, frame.columns))

    def __getitem__(self, name: str) -> pd.Series:
        if name not in self._labels:
            raise no_such_column(name, self)
        if self._counts[name] > 1:
            raise ProbregError(f"The table has more than one column named {name!r}. Rename one.")
        return self._frame[self._labels[name]]

    def __contains__(self, name: object) -> bool:
        return name in self._labels

    def __iter__(self) -> Iterator[str]:
        return iter(self._labels)

    def __len__(self) -> int:
        return len(self._labels)


def no_such_column(name: str, known: Mapping[str, Any]) -> ProbregError:
    hint = suggestion(name, known) if len(known) else "It has no columns at all."
    if any(name in each and not each.replace(".", "_").isidentifier() for each in known):
        hint += " A name with spaces or symbols goes in backticks."
    return ProbregError(f"The table has no column {name!r}. {hint}")


def kind_of(column: pd.Series) -> Kind:
    if column.dtype.kind in "iuf":
        return "number"
    content = types.infer_dtype(column, skipna=True)
    if content not in _KIND_BY_CONTENT:
        raise ProbregError(
            f"Column {column.name!r} holds {content} values. Convert it to numbers, text or dates."
        )
    return _KIND_BY_CONTENT[content]


def refuse_stray_word(column: pd.Series) -> None:
    """In a column of mostly numbers, name the first value that isn't one."""
    numbers = pd.to_numeric(column.astype(object), errors="coerce")
    words = (column.notna() & numbers.isna()).to_numpy()
    if 0 < words.sum() < numbers.count():
        at = words.argmax()
        raise ProbregError(
            f"The formula needs numbers in column {column.name!r}, which has {column.iloc[at]!r} "
            f"in row {column.index[at]}. Correct such values, or mark them as missing."
        ) from None


def label(value: Any) -> str:
    """A level's name: 4, 4.0 and "4" are the same level."""
    whole = isinstance(value, float | np.floating) and float(value).is_integer()
    if whole and abs(value) < 1e18:
        return str(int(value))
    return str(value)


def as_categories(values: Any) -> pd.Categorical:
    """Label the values. Blank text is missing."""
    found = pd.Categorical(values)
    names = np.array([label(each) for each in found.categories], dtype=object)
    names[[not name.strip() for name in names]] = None
    recode, levels = pd.factorize(names)
    return pd.Categorical.from_codes(np.append(recode, -1)[found.codes], pd.Index(levels, object))


def convert(column: pd.Series, kind: Kind) -> Values:
    """The column's values as `kind`, with NaN where missing. Dates and durations count days."""
    try:
        if kind in LABELLED:
            return as_categories(column)
        if column.dtype == np.float64 and kind == "number":
            return column.to_numpy()
        if isinstance(column.dtype, pd.CategoricalDtype):
            column = column.astype(object)
        if column.isna().all():
            return np.full(len(column), np.nan)
        return _numbers(column, kind).to_numpy(dtype=np.float64, na_value=np.nan)
    except (TypeError, ValueError, OverflowError) as error:
        reason = str(error).splitlines()[0]
        raise ProbregError(
            f"Column {column.name!r} should hold {kind} values: {reason}. Correct or convert it."
        ) from None


def _numbers(column: pd.Series, kind: Kind) -> pd.Series:
    found = kind_of(column)
    if found != "text" and found != kind and {found, kind} != {"number", "logical"}:
        raise TypeError(f"it holds {found} values, such as {column.dropna().iloc[0]}")
    if kind == "date":
        if isinstance(column.dtype, pd.PeriodDtype):
            column = column.dt.to_timestamp()
        moments = pd.to_datetime(column, utc=True, format="ISO8601")
        return (moments - pd.Timestamp(0, unit="s", tz="UTC")) / pd.Timedelta(days=1)
    if kind == "duration":
        return pd.to_timedelta(column) / pd.Timedelta(days=1)
    return pd.to_numeric(column)


@dataclass(frozen=True, eq=False)
class Rows:
    """Converted columns of equal length, on the user's index."""

    columns: dict[str, Values]
    index: pd.Index

    def __len__(self) -> int:
        return len(self.index)

    def take(self, which: slice | np.ndarray) -> "Rows":
        return Rows({name: each[which] for name, each in self.columns.items()}, self.index[which])

    @classmethod
    def from_frame(cls, frame: pd.DataFrame) -> "Rows":
        """Undo `to_frame`."""
        columns = {
            name: each.to_numpy() if each.dtype == np.float64 else as_categories(each)
            for name, each in frame.items()
        }
        return cls(columns, frame.index)

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.columns, index=self.index, copy=False)


@dataclass(frozen=True, eq=False)
class Screened:
    """The usable rows of a table, which they were, and why others were left out."""

    rows: Rows
    kept: np.ndarray
    reasons: Counter[str]


def screen(frame: pd.DataFrame, kinds: Mapping[str, Kind], weights: str | None = None) -> Screened:
    """Convert the named columns; leave out incomplete rows and those of zero weight."""
    source, kept = Columns(frame), np.ones(len(frame), dtype=bool)
    columns, reasons = {}, Counter[str]()
    for name, kind in kinds.items():
        values = columns[name] = convert(source[name], kind)
        present = values.codes >= 0 if kind in LABELLED else np.isfinite(values)
        if not present.all():
            if kind not in LABELLED:
                _refuse(name, values, np.isinf(values), frame, "Correct it, or mark it missing.")
            reasons[f"missing {name}"] = int((~present).sum())
            kept &= present
    if weights is not None:
        _refuse(
            weights, columns[weights], columns[weights] < 0, frame, "Weights can't be negative."
        )
        if (weightless := columns[weights] == 0).any():
            reasons[f"zero {weights}"] = int(weightless.sum())
            kept &= ~weightless
    rows = Rows(columns, frame.index)
    return Screened(rows.take(kept) if reasons else rows, kept, reasons)


def _refuse(name: str, values: Values, bad: np.ndarray, frame: pd.DataFrame, way_out: str) -> None:
    if bad.any():
        at = bad.argmax()
        raise ProbregError(
            f"Column {name!r} has the value {values[at]:g} in row {frame.index[at]}. {way_out}"
        )
