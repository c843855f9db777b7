"""One contender on one case, in a process of its own.

python -m benchmarks.worker CASE TASK FOLDER LIMIT STARTED
"""

import gc
import importlib
import json
import resource
import signal
import sys
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

import numpy as np

from benchmarks.case import Result
from benchmarks.cases import CASES
from benchmarks.contenders import Sampled
from benchmarks.environment import proc_megabytes

RESULT_FILE, DRAWS_FILE = "result.json", "draws.npy"
_LONGEST_REPEATED = 4.0  # seconds


def _timed(run: Callable[[], object], limit: float) -> tuple[object, float]:
    # With no handler the alarm ends the process, even inside compiled code.
    signal.setitimer(signal.ITIMER_REAL, limit)
    start = time.perf_counter()
    outcome = run()
    seconds = time.perf_counter() - start
    signal.setitimer(signal.ITIMER_REAL, 0)
    return outcome, seconds


def main(name: str, task: str, folder: Path, limit: float, started: float) -> None:
    case = CASES[name]
    module, function = task.split(".")
    prepare = getattr(importlib.import_module(f"benchmarks.contenders.{module}"), function)
    imports = time.time() - started
    table = case.table()
    run = prepare(case, table)
    gc.collect()  # The imports have earned a full collection, which would land on the clock.
    before = proc_megabytes("self/status", "VmRSS")

    outcome, first = _timed(run, limit)
    result = Result(first=first, table_size=table.memory_usage().sum() / 1e6)
    if module == "commands":  # The timed child is the whole process.
        unit = 1 if sys.platform == "darwin" else 1024
        result.process = first
        result.peak_memory = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * unit / 1e6
    elif module != "with_r":  # whose memory and start are another process's
        result.process = imports + first
        # getrusage would count the memory of the process that started this one.
        result.peak_memory = peak = proc_megabytes("self/status", "VmHWM")
        result.extra_memory = peak - before if peak and before else None
    if isinstance(outcome, Sampled):
        result.divergences = None if outcome.divergences is None else int(outcome.divergences)
        flat = [each.reshape(*each.shape[:2], -1) for each in outcome.draws.values()]
        np.save(folder / DRAWS_FILE, np.concatenate(flat, axis=-1))
    del outcome

    # Written twice, since the repeat may be stopped.
    (folder / RESULT_FILE).write_text(json.dumps(asdict(result)))
    if first < _LONGEST_REPEATED:
        result.repeat = _timed(run, limit)[1]
        (folder / RESULT_FILE).write_text(json.dumps(asdict(result)))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]), float(sys.argv[4]), float(sys.argv[5]))
