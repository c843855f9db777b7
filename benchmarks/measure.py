"""Start a worker, and judge its draws. One ArviZ judges every contender."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import arviz_stats
import numpy as np

from benchmarks.case import Contender, Result
from benchmarks.environment import PEER_PYTHON, ROOT
from benchmarks.worker import DRAWS_FILE, RESULT_FILE


def measure(case: str, contender: Contender, peer_limit: float) -> Result:
    limit = peer_limit if contender.is_peer else 0
    python = PEER_PYTHON if contender.in_peer_environment else sys.executable
    with TemporaryDirectory() as name:
        folder = Path(name)
        arguments = [case, contender.task, folder, limit, time.time()]
        status = _run(
            [str(each) for each in (python, "-m", "benchmarks.worker", *arguments)], folder
        )
        saved = folder / RESULT_FILE
        result = Result(**json.loads(saved.read_text())) if saved.exists() else Result()
        if status == -signal.SIGALRM:
            result.stopped_at = limit
        elif status:
            log = (folder / "log").read_text(errors="replace").strip()
            print(log[-3000:], file=sys.stderr)
            result.error = log.splitlines()[-1] if log and status > 0 else f"exit status {status}"
        if (folder / DRAWS_FILE).exists():
            draws = np.load(folder / DRAWS_FILE)
            axes = {"chain_axis": 0, "draw_axis": 1}
            result.ess = float(np.min(arviz_stats.ess(draws, method="bulk", **axes)))
            result.r_hat = float(np.max(arviz_stats.rhat(draws, **axes)))
    return result


def _run(command: list[str], folder: Path) -> int:
    with (folder / "log").open("w") as log:
        worker = subprocess.Popen(command, cwd=ROOT, stdout=log, stderr=log, process_group=0)
    try:
        return worker.wait()
    finally:
        # A stopped worker's children would slow the next contender.
        with suppress(ProcessLookupError):
            os.killpg(worker.pid, signal.SIGKILL)
