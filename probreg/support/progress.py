"""A progress bar for long work, in terminals and notebooks."""

import sys

from tqdm import tqdm


def progress_bar(description: str, total: int, unit: str = "it") -> tqdm:
    """A bar on stderr that appears after two seconds, and never in a log file."""
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return tqdm(desc=description, total=total, unit=unit, delay=2, leave=False, disable=not watched)
