"""Arrow, Polars and masked columns as pandas ones, with no value changed on the way."""

from typing import Protocol, runtime_checkable

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike

# Left to itself, Arrow turns integers with a gap into floats, which can't hold a long ID.
_EXACT = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
_ENCODED = (pa.dictionary(pa.int8(), pa.string()).id, pa.string_view().id)


@runtime_checkable
class Foreign(Protocol):
    """Another library's table or column."""

    def to_pandas(self, **options: object) -> pd.DataFrame | pd.Series: ...


def to_pandas(data: Foreign) -> pd.DataFrame | pd.Series:
    """An Arrow or Polars table or column as a pandas one."""
    library = type(data).__module__.partition(".")[0]
    if library not in ("pyarrow", "polars"):
        return data.to_pandas()
    found = data.to_pandas(types_mapper=_EXACT.get, date_as_object=False)
    if library == "pyarrow":
        return found
    if isinstance(found, pd.Series):
        return _sort_unordered(found)
    for name in found.select_dtypes("category"):
        found[name] = _sort_unordered(found[name])
    return found


def _sort_unordered(column: pd.Series) -> pd.Series:
    """Polars lists a Categorical's levels as they first appear. Only an Enum's order is chosen."""
    if isinstance(column.dtype, pd.CategoricalDtype) and not column.cat.ordered:
        return column.cat.reorder_categories(column.cat.categories.sort_values())
    return column


def decoded(frame: pd.DataFrame) -> pd.DataFrame:
    """The table without the Arrow encodings that pandas can hold but not work on."""
    for at, dtype in enumerate(frame.dtypes):
        if isinstance(dtype, pd.ArrowDtype) and dtype.pyarrow_dtype.id in _ENCODED:
            frame = frame.copy(deep=False)
            frame.isetitem(at, to_pandas(pa.array(frame.iloc[:, at].array)).array)
    return frame


def as_text(column: pd.Series) -> pd.Series:
    """The values as text, with missing ones still missing."""
    return column.astype(str).where(column.notna())


def text_columns(table: pd.DataFrame) -> list[str]:
    """The names of the columns that hold text, however it is stored."""
    return [name for name, kind in table.dtypes.items() if pd.api.types.is_string_dtype(kind)]


def as_column(values: ArrayLike) -> ArrayLike | None:
    """One column's values in a form that pandas takes in whole, with masked values missing."""
    if isinstance(values, np.ma.MaskedArray) and values.ndim == 1:
        column = pd.array(values.data, copy=True)
        column[np.ma.getmaskarray(values)] = None
        return column
    if isinstance(values, np.ma.MaskedArray) and values.ndim == 0:
        return None if values.mask else values.data[()]
    if isinstance(values, Foreign) and not hasattr(values, "dims"):
        return to_pandas(values).array
    if isinstance(values, list | tuple) and pd.api.types.infer_dtype(values) == "integer":
        return pd.array(values)
    return values


def as_table(array: ArrayLike) -> pd.DataFrame:
    """The columns of an array, with masked values missing."""
    if not np.ma.is_masked(array):
        return pd.DataFrame(np.asarray(array), copy=False)
    return pd.DataFrame(dict(enumerate(map(as_column, np.atleast_2d(np.ma.asarray(array).T)))))
