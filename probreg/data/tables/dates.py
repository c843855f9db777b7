"""Dates, durations and times of day as people write them."""

import pandas as pd

from probreg.data.tables.options import Options, option
from probreg.support.errors import ProbregError, warn

_TIME = (
    r"(?:,?[ T]\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AaPp][Mm])?(?: ?(?:Z|UTC|[-+]\d\d:?\d\d))?)?"
)
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
_YEAR_FIRST = r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}"
# A short year after unpadded parts and points is more likely a version, such as 1.2.10.
_YEAR_LAST = r"\d{1,2}[-/.]\d{1,2}[-/.]\d{4}|\d{1,2}[-/]\d{1,2}[-/]\d\d|\d\d\.\d\d\.\d\d"
_NAMED_MONTH = rf"(?:{_DAY}[- ]{_MONTH}|{_MONTH} {_DAY}),?[- ](?:\d{{4}}|\d\d)"
# Without its seconds, 1:30 could be hours or minutes.
_DURATION = r"(?:-?\d+ days?,? \+?|1900-01-\d\d |-)?\d{1,6}:[0-5]\d:[0-5]\d(?:\.\d+)?"


def as_durations(name: str, cells: pd.Series) -> pd.Series | None:
    """Distinct cells as timedelta64, or None if most of them are not durations.

    Excel shows 26 hours in a time format as 02:00, and gives it as that time on 1900-01-01.
    """
    shaped = cells.str.fullmatch(_DURATION)
    if 2 * shaped.sum() <= len(cells) or cells[shaped].str.startswith("1900-").all():
        return None
    written = cells.where(shaped).str.replace(r"^1900-01-(\d\d)", r"\1 days", regex=True)
    durations = pd.to_timedelta(written, errors="coerce").dt.round("us").dt.as_unit("us")
    _refuse_strays(name, cells[durations.isna()], "times (hours:minutes:seconds)")
    return durations


def _refuse_strays(name: str, strays: pd.Series, kind: str) -> None:
    for value in strays:
        raise ProbregError(
            f"Column {name!r} holds {kind}, but {value!r} is not one. Correct it, pass "
            f"{option('missing', [value])} if it means missing, or {option('text', [name])} if "
            "the column holds labels."
        )


def as_dates(name: str, cells: pd.Series, options: Options) -> pd.Series | None:
    """Distinct cells as datetime64, or None if most of them are not dates."""
    shaped = cells.str.fullmatch(rf"(?:{_YEAR_FIRST}|{_YEAR_LAST}|{_NAMED_MONTH}){_TIME}")
    if 2 * shaped.sum() <= len(cells):
        return None
    dates = _read_in_either_order(name, cells[shaped], options).reindex(cells.index)
    _refuse_strays(name, cells[dates.isna()], "dates")
    short_years = cells[~cells.str.contains(r"\d{4}")]
    if len(short_years) and options.uses(name):
        warn(
            f"Column {name!r} has two-digit years: {short_years.iloc[0]!r} was read as "
            f"{dates[short_years.index[0]]:%Y-%m-%d}, and the dates run from {dates.min():%Y} to "
            f"{dates.max():%Y}. Write four digits if that is wrong."
        )
    return _with_zone(name, cells, dates)


def _with_zone(name: str, cells: pd.Series, dates: pd.Series) -> pd.Series:
    """Times that were written with an offset keep it, or are in UTC if the offsets differ."""
    written = cells.str.extract(r":\d\d[\d. AaPpMm]*(Z|UTC|[-+]\d\d:?\d\d)$", expand=False)
    if written.isna().all():
        return dates
    if written.hasnans:
        raise ProbregError(
            f"Column {name!r} has times with a zone, such as {cells[written.notna()].iloc[0]!r}, "
            f"and without, such as {cells[written.isna()].iloc[0]!r}. Write them one way."
        )
    zones = {pd.Timestamp(f"2000-01-01 00:00 {each}").tz for each in written.unique()}
    return dates.dt.tz_localize("UTC").dt.tz_convert(zones.pop() if len(zones) == 1 else "UTC")


def _read_in_either_order(name: str, cells: pd.Series, options: Options) -> pd.Series:
    if options.dayfirst is not None or not cells.str.match(_YEAR_LAST).any():
        return _read(cells, dayfirst=bool(options.dayfirst))
    day_first = _read(cells, dayfirst=True)
    month_first = _read(cells, dayfirst=False)
    if day_first.count() != month_first.count() or day_first.hasnans:
        return max(day_first, month_first, key=pd.Series.count)
    differing = cells[day_first != month_first]
    if len(differing):
        raise ProbregError(
            f"Column {name!r} has dates such as {differing.iloc[0]!r}, which could have the day "
            f"or the month first. Pass {option('dayfirst', True)} or {option('dayfirst', False)}."
        )
    return day_first


def _read(cells: pd.Series, *, dayfirst: bool) -> pd.Series:
    # pandas takes `dayfirst` as a hint and swaps cell by cell, so the year is moved to the front.
    order = r"\3-\2-\1" if dayfirst else r"\3-\1-\2"
    day_and_month = r"^(\d{1,2})[-/.](\d{1,2})[-/.]"
    cells = cells.str.replace(day_and_month + r"(69|[7-9]\d)\b", r"\1-\2-19\3", regex=True)
    cells = cells.str.replace(day_and_month + r"(\d\d)\b", r"\1-\2-20\3", regex=True)
    cells = cells.str.replace(day_and_month + r"(\d{4})", order, regex=True)
    return as_moments(cells.mask(cells.str.match(r"\d{4}[-/.](?:1[3-9]|[2-9]\d)")))


def as_moments(cells: pd.Series) -> pd.Series:
    """Text with its year first or its month named, in UTC. NaT where it is no date."""
    dates = pd.to_datetime(cells, format="ISO8601", errors="coerce", utc=True).dt.as_unit("us")
    # One by one, which also reaches past the years 1677 to 2262 that pandas 2 parses together.
    rest = cells[dates.isna()].dropna()
    others = pd.Series(map(_moment, rest), rest.index, "datetime64[us]")
    return dates.dt.tz_localize(None).fillna(others)


def _moment(cell: str) -> pd.Timestamp | None:
    try:
        moment = pd.Timestamp(cell)
    except ValueError:
        return None
    return moment.tz_convert(None) if moment.tz else moment
