"""Print the studies' tables as Markdown: `python -m studies`, and any of the names below."""

import os
import sys
import traceback
import warnings
from concurrent.futures import Future, ProcessPoolExecutor
from multiprocessing import get_context

from studies import alarms, coverage, groups, linked_alarms, noise, repairs, sbc

STUDIES = {
    "sbc": sbc.tables,
    "coverage": coverage.tables,
    "noise": noise.tables,
    "groups": groups.tables,
    "alarms": alarms.tables,
    "linked_alarms": linked_alarms.tables,
    "repairs": repairs.tables,
}
FAILED = "FAILED"


def finished(cell):
    """A list of cells. One that fails is reported, and doesn't stop the others."""
    if isinstance(cell, Future) and (error := cell.exception()):
        traceback.print_exception(error)
        return [FAILED]
    found = cell.result() if isinstance(cell, Future) else cell
    return found if isinstance(found, list) else [found]


def main(names):
    os.environ["OMP_NUM_THREADS"] = "1"  # the workers fill the cores by themselves
    failures = 0
    with ProcessPoolExecutor(
        None, get_context("spawn"), warnings.simplefilter, ("ignore",)
    ) as pool:
        tables = [
            (header, [[pool.submit(c) if callable(c) else c for c in row] for row in rows])
            for name in names
            for header, rows in STUDIES[name]()
        ]
        for header, rows in tables:
            print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
            for row in rows:
                cells = [str(each) for cell in row for each in finished(cell)]
                failures += cells.count(FAILED)
                print(f"| {' | '.join(cells)} |", flush=True)
    return f"{failures} cells failed." if failures else None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or STUDIES))
