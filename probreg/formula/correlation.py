"""The user's statement that noise persists from row to row."""

from collections.abc import Sequence
from dataclasses import dataclass

from probreg.support.errors import ProbregError

POSITION = "(position)"  # the column that stands for time when none is named


@dataclass(frozen=True, init=False, repr=False)
class AR1:
    """Noise with the correlation ``rho ** gap`` between rows of a series; sigma is its overall sd.

    Parameters
    ----------
    time
        A column of numbers, dates or durations, which orders the rows however they are sorted.
        `rho` is per unit of a number, and per usual step of dates. By default, the table's order.
    by
        The column, or columns, that tell separate series apart.
    """

    time: str | None
    by: tuple[str, ...]

    def __init__(self, time: str | None = None, by: str | Sequence[str] | None = None) -> None:
        names = () if by is None else tuple(by) if isinstance(by, list | tuple) else (by,)
        if not isinstance(time, str | None) or not all(isinstance(each, str) for each in names):
            raise ProbregError('AR1 takes the names of columns, as in AR1("year", by="firm").')
        object.__setattr__(self, "time", time)
        object.__setattr__(self, "by", names)

    @property
    def clock(self) -> str:
        return self.time or POSITION

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.clock, *self.by)

    def __repr__(self) -> str:
        by = f"by={(self.by[0] if len(self.by) == 1 else list(self.by))!r}" if self.by else ""
        return f"AR1({', '.join(filter(None, [self.time and repr(self.time), by]))})"
