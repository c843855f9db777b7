"""What probreg raises or warns about the user's input."""

import difflib
import re
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

_PACKAGE = str(Path(__file__).parents[1])
_quiet = ContextVar("quiet", default=False)
# Controls, what reorders or breaks a line, and the surrogates that stand for undecodable bytes.
_CONTROL = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


def printable(text: str) -> str:
    """One line, with whatever a terminal would act on spelt as in Python: ``\\x1b``."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


class ProbregError(ValueError):
    """Input that probreg can't use. The message names the cause and the way out."""

    def __str__(self) -> str:
        return printable(super().__str__())


class ProbregWarning(UserWarning):
    """Something about the data or the fit that changes how the result should be read."""

    def __str__(self) -> str:
        return printable(super().__str__())


@contextmanager
def quietly() -> Iterator[None]:
    """Silence `warn` in this thread, for work that probreg does on its own account."""
    token = _quiet.set(True)
    try:
        yield
    finally:
        _quiet.reset(token)


def warn(message: str) -> None:
    """Raise a `ProbregWarning` that points at the user's own line."""
    if _quiet.get():
        return
    frame, level = sys._getframe(), 1
    while frame.f_back and (
        frame.f_code.co_filename.startswith(_PACKAGE)
        or frame.f_globals.get("__name__") == "functools"
    ):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, ProbregWarning, stacklevel=level)


def listing(items: Iterable[object], most: int = 8) -> str:
    """Join items with commas, counting those past the first `most`."""
    words = [str(item) for item in items]
    rest = f" and {len(words) - most:,} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest


def suggestion(name: object, known: Iterable[object]) -> str:
    """A sentence offering the nearest known name, or else listing the known names."""
    by_folded = {str(each).strip().casefold(): each for each in known}
    close = difflib.get_close_matches(str(name).casefold(), by_folded, n=1)
    if close:
        return f"Did you mean {by_folded[close[0]]!r}?"
    return f"Choose from: {listing(by_folded.values(), 20)}."
