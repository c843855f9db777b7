"""Make one Ctrl-C enough."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def keeping_interrupts() -> Iterator[None]:
    """Raise again, at the next function call, a KeyboardInterrupt that Python would discard.

    Python discards exceptions in finalisers and in garbage-collection callbacks. JAX has such a
    callback, which is the first Python code to run after a signal arrives during a collection.
    """
    previous = sys.unraisablehook

    def hook(unraisable: "sys.UnraisableHookArgs") -> None:
        if issubclass(unraisable.exc_type, KeyboardInterrupt):
            sys.setprofile(_interrupt)
        else:
            previous(unraisable)

    sys.unraisablehook = hook
    try:
        yield
    finally:
        sys.unraisablehook = previous


def _interrupt(frame: FrameType, event: str, argument: object) -> None:
    if event in ("call", "c_call"):
        raise KeyboardInterrupt  # Python removes a profile function that raises
