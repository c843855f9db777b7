"""The command line. Heavy imports wait until the arguments are read, so `--help` is instant."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

from probreg.cli.interrupts import keeping_interrupts
from probreg.cli.parser import build_parser
from probreg.support.errors import ProbregError, ProbregWarning, printable


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    _keep_compilations()
    try:
        from probreg.cli import commands
        from probreg.support.formatting import SPELT_OUT

        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors=SPELT_OUT)
        with keeping_interrupts(), warnings.catch_warnings():
            warnings.simplefilter("always", ProbregWarning)
            warnings.showwarning = _WarningPrinter()
            getattr(commands, arguments.command)(arguments)
    except ProbregError as error:
        return _fail(str(error))
    except MemoryError:
        return _fail(
            "Out of memory. Use fewer rows, columns or draws, or a folder of Parquet files."
        )
    except KeyboardInterrupt:
        status = _fail("Interrupted.", 130)
        if argv is None:  # run as a program
            # XLA may still be compiling in a thread, and would crash while Python shuts down.
            os._exit(status)
        return status
    except Exception as error:  # such as a fault in the user's own prior function
        return _fail(f"{type(error).__name__}: {error}")
    return 0


def _fail(message: str, status: int = 1) -> int:
    print(f"probreg: error: {printable(' '.join(message.splitlines()))}", file=sys.stderr)
    return status


class _WarningPrinter:
    """Prints each distinct warning once, on one line."""

    def __init__(self) -> None:
        self._seen: set[str] = set()

    def __call__(self, message: Warning | str, *where: object, **more: object) -> None:
        if str(message) not in self._seen:
            self._seen.add(str(message))
            print(f"probreg: warning: {printable(str(message))}", file=sys.stderr)


def _keep_compilations() -> None:
    """The process is ours, so JAX's process-wide cache can save the next run its compilation."""
    if "jax" not in sys.modules:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser())
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache / "probreg" / "jax"))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
