"""The caller's codes for a missing value, in a column of any type."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from probreg.data.columns import EXACT_INTEGERS
from probreg.data.tables.dates import as_moments


def without_missing(column: pd.Series, missing: Sequence[str]) -> pd.Series:
    """Blank the values that `missing` names, and empty text, which is all that Stata has."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = column.cat.categories
        return column.cat.remove_categories(levels[_named(pd.Series(levels), missing)])
    absent = _named(column, missing)
    if not absent.any():
        return column
    if column.dtype.kind in "iu" and column.abs().max() >= EXACT_INTEGERS:
        column = column.convert_dtypes()
    return column.mask(absent)


def _named(column: pd.Series, missing: Sequence[str]) -> np.ndarray:
    kind, codes = column.dtype.kind, pd.Series(missing, dtype=object)
    if kind in "OU" and pd.api.types.infer_dtype(column) == "string":
        return column.isin(["", *codes]).to_numpy()
    if codes.empty or kind not in "iufM":
        return np.zeros(len(column), bool)
    if kind == "M":
        dates = as_moments(codes[codes.str.match(r"\d{4}-\d\d-\d\d")]).dropna()
        return column.dt.tz_localize(None).dt.as_unit("us").isin(dates).to_numpy()
    numbers = pd.to_numeric(codes, errors="coerce").dropna()
    if kind == "f":  # -99.9 in single precision is not -99.9 in double.
        with np.errstate(over="ignore"):
            numbers = numbers.astype(column.dtype)
    return column.isin(numbers).to_numpy(bool)
