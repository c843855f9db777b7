"""The units that a file wrote beside its numbers, which `read_table` leaves in `attrs`."""

from collections.abc import Mapping

from probreg.support.errors import ProbregError

UNITS = "probreg_units"


def units_of(table: object) -> dict[str, str]:
    attributes = getattr(table, "attrs", None)
    return dict(attributes.get(UNITS, {})) if isinstance(attributes, dict) else {}


def require_same_units(
    ours: Mapping[str, str], theirs: Mapping[str, str], here: str, there: str
) -> None:
    """Refuse a column that has one unit `here` and another `there`."""
    for name in sorted(ours.keys() & theirs.keys()):
        if ours[name] != theirs[name]:
            one, other = (repr(each[name]) if each[name] else "no unit" for each in (ours, theirs))
            raise ProbregError(
                f"Column {name!r} is written with {one} in {here}, but with {other} in {there}. "
                "Convert it to one unit, or read it as text if it holds labels."
            )
