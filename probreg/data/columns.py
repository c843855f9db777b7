"""A table's columns, whatever their storage, as float64 numbers or labelled categories."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike
from pandas.api import types

from probreg.data.containers import Foreign, as_column, decoded, to_pandas
from probreg.data.times import in_zone, moments, zone_of
from probreg.support.errors import ProbregError, suggestion
from probreg.support.parallel import thread_map

Kind = Literal["number", "logical", "date", "duration", "text", "category"]
Values = Any  # a float64 array, or a pandas Categorical with string categories
LABELLED = ("text", "category")
EXACT_INTEGERS = 2**53  # float64 skips some beyond this
_COPIED_ROWS = 4096

_KIND_BY_CONTENT: dict[str, Kind] = {
    **dict.fromkeys(("integer", "floating", "mixed-integer-float", "decimal", "empty"), "number"),
    **dict.fromkeys(("datetime64", "datetime", "date", "period"), "date"),
    **dict.fromkeys(("timedelta64", "timedelta"), "duration"),
    **dict.fromkeys(("string", "mixed", "mixed-integer", "time", "interval"), "text"),
    "boolean": "logical",
    "categorical": "category",
}


class Stored(NamedTuple):
    """How the fit's table held a column.

    Attributes
    ----------
    levels
        If its values name a factor's levels, their kind, or "category" if that isn't known.
        They are then held as those names.
    zone
        The zone of its times, if they had one.
    single, whole
        Whether it was float32; whether it was integers.
    """

    levels: Kind | None = None
    zone: str | None = "UTC"
    single: bool = False
    whole: bool = False


PLAIN = Stored()


class NotNumbers(ProbregError):
    """A formula needs numbers from this column, which holds text."""

    def __init__(self, message: str, column: str | None = None) -> None:
        super().__init__(message)
        self.column = column


def as_frame(table: object) -> pd.DataFrame:
    """A pandas view of a pandas, Polars or Arrow table, or of a dict of columns."""
    if isinstance(table, pd.DataFrame):
        return decoded(table)
    if isinstance(table, pd.Series):
        return table.to_frame().T.infer_objects()
    if isinstance(table, Mapping):
        columns = {name: as_column(column) for name, column in table.items()}
        one_row = all(column is None or np.ndim(column) == 0 for column in columns.values())
        try:
            return decoded(pd.DataFrame([columns] if one_row else columns))
        except ValueError as error:
            raise ProbregError(f"The columns don't make a table: {error}.") from None
    if isinstance(table, Foreign):
        return to_pandas(table)
    raise ProbregError(
        f"Expected a table (pandas, Polars, Arrow, Dask or a dict of columns), got a "
        f"{type(table).__name__}. Read a file with `read_table`, collect a lazy frame, or use "
        "`Model.from_arrays` for arrays."
    )


class Columns(Mapping[str, pd.Series]):
    """A frame's columns by the names that a formula gives them."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self._frame = decoded(frame)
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


def no_such_column(name: str, known: Collection[str]) -> ProbregError:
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


def label(value: object) -> str:
    """A level's name: 4, 4.0 and "4" are the same level."""
    if isinstance(value, Decimal):
        value = int(value) if value.is_finite() and value == int(value) else float(value)
    if (
        isinstance(value, float | np.floating)
        and float(value).is_integer()
        and -1e18 < value < 1e18
    ):
        return str(int(value))
    return str(value)


def level_name(value: object) -> str:
    """`label`, with a plain date for a midnight."""
    name = label(value)
    return name.removesuffix(" 00:00:00") if isinstance(value, pd.Timestamp) else name


def as_categories(values: ArrayLike) -> pd.Categorical:
    """Label the values. Blank text is missing."""
    found = pd.Categorical(values)
    return _named(found.codes, map(label, found.categories))


def labelled(values: Values) -> pd.Categorical:
    """`as_categories`, for values that `convert` made, whose categories are labels already."""
    return values if isinstance(values, pd.Categorical) else as_categories(values)


def _named(codes: np.ndarray, labels: Iterable[str]) -> pd.Categorical:
    names = np.array(list(labels), dtype=object)
    names[[not name.strip() for name in names]] = None
    recode, levels = pd.factorize(names)
    return pd.Categorical.from_codes(np.append(recode, -1)[codes], pd.Index(levels, object))


def convert(column: pd.Series, kind: Kind, stored: Stored = PLAIN) -> Values:
    """The column's values as `kind`, with NaN where missing. Dates and durations count days."""
    try:
        if stored.levels == "category":
            return _as_found(column)
        if stored.levels:
            kind = stored.levels
            return _as_levels(column, kind, stored)
        if kind in LABELLED:
            return as_categories(column)
        if column.dtype == np.float64 and kind == "number" and not stored.single:
            return column.to_numpy()
        if isinstance(column.dtype, pd.CategoricalDtype):
            column = column.astype(object)
        if column.isna().all():
            return np.full(len(column), np.nan)
        values = _typed(column, kind, stored)
        if kind == "date":
            values = values - pd.Timestamp(0, unit="s", tz="UTC")
        if kind in ("date", "duration"):
            values = values / pd.Timedelta(days=1)
        return values.to_numpy(dtype=np.float64, na_value=np.nan)
    except (TypeError, ValueError, OverflowError) as error:
        reason = str(error).splitlines()[0]
        raise ProbregError(
            f"Column {column.name!r} should hold {kind} values: {reason}. Correct or convert it."
        ) from None


def _as_found(column: pd.Series) -> pd.Categorical:
    """Levels of whatever kind. Files store an order only for text, so the others are sorted."""
    found = pd.Categorical(column)
    distinct = pd.Series(found.categories)
    if (kind := kind_of(distinct)) in (*LABELLED, "logical"):
        return as_categories(found)
    ordered = pd.Series(found.reorder_categories(found.categories.sort_values()), column.index)
    return _as_levels(ordered, kind, Stored(kind, zone_of(distinct) if kind == "date" else None))


def _as_levels(column: pd.Series, kind: Kind, stored: Stored) -> pd.Categorical:
    """Name each distinct value without passing it through float64. Categories keep their order."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes, distinct = column.cat.codes.to_numpy(), column.cat.categories
    else:
        codes, distinct = pd.factorize(column)
    if not len(distinct):
        return _named(codes, ())
    values = pd.Series(distinct).infer_objects()
    # Blank text is missing, and a gap among the values would make floats of them.
    present = values.astype(str).str.strip() != "" if kind_of(values) == "text" else values.notna()
    codes = np.append(np.where(present, present.cumsum() - 1, -1), -1)[codes]
    values = _typed(values[present], kind, stored)
    if kind == "date":
        values = in_zone(values, stored.zone)
    elif types.is_float_dtype(values):
        bad = np.append(values.abs() >= (EXACT_INTEGERS if stored.whole else np.inf), False)[codes]
        if bad.any():
            value, row = column.iloc[bad.argmax()], column.index[bad.argmax()]
            why = "infinite" if np.isinf(float(value)) else "a float, too coarse for such an ID"
            raise ValueError(f"the value {value} in row {row} is {why}")
    values = values + 0 if types.is_bool_dtype(values) else values
    return _named(
        codes, map(str if types.is_integer_dtype(values) else level_name, values.tolist())
    )


def _typed(column: pd.Series, kind: Kind, stored: Stored) -> pd.Series:
    found = kind_of(column)
    if found != "text" and found != kind and {found, kind} != {"number", "logical"}:
        raise TypeError(f"it holds {found} values, such as {column.dropna().iloc[0]}")
    if kind == "date":
        return moments(column, stored.zone)
    if kind == "duration":
        return pd.to_timedelta(column)
    if stored.single or (stored.levels and is_single(column)):
        return _as_written(pd.to_numeric(column))
    return pd.to_numeric(column)


def is_single(column: pd.Series) -> bool:
    return getattr(column.dtype, "numpy_dtype", column.dtype) == np.float32


def _as_written(numbers: pd.Series) -> pd.Series:
    """The shortest decimals that give these in float32: 0.2, where a cast gives 0.2000000030."""
    single = pa.array(numbers.to_numpy(dtype=np.float32, na_value=np.nan))
    return single.cast(pa.string()).cast(pa.float64()).to_pandas()


def as_numbers(values: Values, kind: Kind) -> Values:
    """The numbers behind a column that is held as levels. Other columns are left as they are."""
    if kind in LABELLED or not isinstance(values, pd.Categorical):
        return values
    return convert(pd.Series(values.categories), kind)[values.codes]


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

    def hashes(self) -> np.ndarray:
        """A number for each row, which depends only on its values."""
        return pd.util.hash_pandas_object(self.to_frame(), index=False).to_numpy()


@dataclass(frozen=True, eq=False)
class Screened:
    """The usable rows of a table, which they were, and why others were left out."""

    rows: Rows
    kept: np.ndarray
    reasons: Counter[str]


def screen(
    frame: pd.DataFrame,
    kinds: Mapping[str, Kind],
    weights: str | None = None,
    stored: Mapping[str, Stored] | None = None,
    copy: bool = False,
) -> Screened:
    """Convert the named columns; leave out incomplete rows and those of zero weight.

    Without `copy`, the rows may share memory with the table.
    """
    source, kept, reasons = Columns(frame), np.ones(len(frame), dtype=bool), Counter[str]()
    columns = {
        name: convert(source[name], kind, (stored or {}).get(name, PLAIN))
        for name, kind in kinds.items()
    }
    if copy:
        columns |= _copies(columns, len(frame))
    for name, values in columns.items():
        is_labelled = isinstance(values, pd.Categorical)
        present = values.codes >= 0 if is_labelled else np.isfinite(values)
        if not present.all():
            if not is_labelled:
                _refuse(name, values, np.isinf(values), frame, "Correct it, or mark it missing.")
            reasons[f"missing {name}"] = int((~present).sum())
            kept &= present
    if weights is not None:
        if isinstance(columns[weights], pd.Categorical):
            raise ProbregError(
                f"Column {weights!r} is both the weights and a set of labels in the formula. Copy "
                "it to another column for one of the two."
            )
        _refuse(
            weights, columns[weights], columns[weights] < 0, frame, "Weights can't be negative."
        )
        if (weightless := columns[weights] == 0).any():
            reasons[f"zero {weights}"] = int(weightless.sum())
            kept &= ~weightless
    rows = Rows(columns, frame.index.copy(deep=copy))
    return Screened(rows.take(kept) if reasons else rows, kept, reasons)


def _copies(columns: dict[str, Values], length: int) -> dict[str, np.ndarray]:
    """Copy the numbers a block of rows at a time, so that a row-major table is read only once."""
    views = {name: each for name, each in columns.items() if isinstance(each, np.ndarray)}
    copies = np.empty((len(views), length))

    def copy_block(start: int) -> None:
        for target, view in zip(copies, views.values(), strict=True):
            target[start : start + step] = view[start : start + step]

    step = _COPIED_ROWS * (32 if all(each.flags.contiguous for each in views.values()) else 1)
    list(thread_map(copy_block, range(0, length, step)))
    return dict(zip(views, copies, strict=True))


def _refuse(name: str, values: Values, bad: np.ndarray, frame: pd.DataFrame, way_out: str) -> None:
    if bad.any():
        at = bad.argmax()
        raise ProbregError(
            f"Column {name!r} has the value {values[at]:g} in row {frame.index[at]}. {way_out}"
        )
