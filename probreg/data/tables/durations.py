"""Durations, and times of day as the time since midnight."""

import pandas as pd

from probreg.data.tables.options import Options, option
from probreg.support.errors import ProbregError

# Without its seconds, 1:30 could be hours or minutes.
_DURATION = (
    r"(?:(?P<days>-?\d+) days?,? \+?|1900-01-(?P<day>\d\d) |(?P<minus>-))?"
    r"(?P<hours>\d{1,6}):(?P<minutes>[0-5]\d):(?P<seconds>[0-5]\d(?:\.\d+)?)"
)


def as_durations(name: str, cells: pd.Series, options: Options) -> pd.Series | None:
    """Distinct cells as timedelta64, or None if most of them are not durations.

    Excel shows 26 hours in a time format as 02:00, and gives it as that time on 1900-01-01.
    """
    shaped = cells.str.fullmatch(_DURATION)
    if 2 * shaped.sum() <= len(cells) or cells[shaped].str.startswith("1900-").all():
        return None
    if not shaped.all():
        value = cells[~shaped].iloc[0]
        raise ProbregError(
            f"Column {name!r} holds times, but {value!r} is not one. Write it as hours:minutes:"
            f"seconds, pass {option('missing', [value])} if it means missing, or "
            f"{option('text', [name])} if the column holds labels."
        )
    found = cells.str.extract(_DURATION)
    part = found.drop(columns="minus").astype(float).fillna(0)
    hours = 24 * (part["days"] + part["day"]) + part["hours"]
    seconds = 3600 * hours + 60 * part["minutes"] + part["seconds"]
    microseconds = (1e6 * seconds.where(found["minus"].isna(), -seconds)).round()
    return microseconds.astype("int64").astype("timedelta64[us]")
