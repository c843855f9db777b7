"""Dates and times as moments, and the zone in which to read those that name none."""

import pandas as pd
import pyarrow as pa
from pandas.api import types

SEVERAL_ZONES = "several zones"
_NAMES_A_ZONE = r"\d[T ]\d.*[-+Z]"


def zone_of(column: pd.Series) -> str | None:
    """The name of the zone that the column's times are in, if they have one."""
    if column.dtype.kind == "M" and types.infer_dtype(column) != "date":
        zones = [column.dt.tz]
    else:
        zones = [getattr(each, "tzinfo", None) for each in column.dropna().unique()]
    names = {zone and pa.timestamp("s", zone).tz for zone in zones} or {None}
    return names.pop() if len(names) == 1 else SEVERAL_ZONES


def moments(column: pd.Series, zone: str | None) -> pd.Series:
    """The column in UTC. Times with no zone are in `zone`; if that is None, none may have one."""
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    found = pd.to_datetime(column, utc=True, format="ISO8601")
    if zone == "UTC":
        return found
    if column.dtype.kind == "M":
        zoned = found.notna() & (zone_of(column) is not None)
    else:
        zoned = column.astype(str).str.contains(_NAMES_A_ZONE)
    bare = found.notna() & ~zoned
    if zone is None and zoned.any():
        raise ValueError(f"{column[zoned].iloc[0]} has a time zone, and the fit's times have none")
    if zone is None or not bare.any():
        return found
    local = found.astype(f"datetime64[{found.dt.unit}, UTC]").dt.tz_localize(None)
    if zone == SEVERAL_ZONES:
        raise ValueError(f"{local[bare].iloc[0]} needs a time zone, as the fit has {zone}")
    placed = local.dt.tz_localize(zone, ambiguous="NaT", nonexistent="NaT")
    if (unclear := bare & placed.isna()).any():
        raise ValueError(
            f"{local[unclear].iloc[0]} needs an offset, such as +01:00, as the clocks change then "
            f"in {zone}"
        )
    return placed.dt.tz_convert("UTC").where(bare, found)


def in_zone(utc: pd.Series, zone: str | None) -> pd.Series:
    """`moments` as the fit's own clock shows them."""
    return utc.dt.tz_convert("UTC" if zone == SEVERAL_ZONES else zone)
