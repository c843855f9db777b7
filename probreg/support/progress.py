"""A progress bar for long work, in terminals and notebooks, and a deadline that stops such work."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from math import inf
from time import monotonic

from tqdm import tqdm

_deadline = ContextVar("deadline", default=inf)


class OutOfTime(Exception):
    pass


@contextmanager
def until(deadline: float) -> Iterator[None]:
    """Within this, long work raises `OutOfTime` at its first step past that `monotonic` time."""
    token = _deadline.set(deadline)
    try:
        yield
    finally:
        _deadline.reset(token)


def require_time(seconds: float = 0) -> None:
    if monotonic() + seconds > _deadline.get():
        raise OutOfTime


class _Bar(tqdm):
    deadline = inf  # its own, since other threads update it

    def update(self, n: float | None = 1) -> bool | None:
        if monotonic() > self.deadline:
            raise OutOfTime
        return super().update(n)


def progress_bar(description: str, total: int, unit: str = "it") -> tqdm:
    """A bar on stderr that appears after half a second, and never in a log file."""
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    bar = _Bar(
        desc=description, total=total, unit=unit, delay=0.5, leave=False, disable=not watched
    )
    bar.deadline = _deadline.get()
    return bar
