"""A full posterior from a Parquet folder on Dask, beside only reading it.

`python -m benchmarks.parquet [MILLIONS...]` writes 170 MB per million rows to a temporary folder.
"""

import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import dask
import dask.dataframe as dd

import probreg as pr
from benchmarks.environment import proc_megabytes
from benchmarks.tables import simulated

FILE_ROWS, COLUMNS = 500_000, 20


def write(folder: Path, rows: int) -> None:
    """Every file holds the same rows, which costs a reader just as much as fresh ones."""
    content = simulated(FILE_ROWS, COLUMNS, COLUMNS, heavy_tails=False).to_parquet()
    for number in range(rows // FILE_ROWS):
        (folder / f"part{number:04}.parquet").write_bytes(content)


def measure(task: str, folder: str) -> None:
    model, frame = pr.Model, dd.read_parquet(folder)
    start = time.perf_counter()
    if task == "read":
        dask.compute(*map(dask.delayed(len), frame.to_delayed()))
    else:
        model("y ~ .", frame).sample(seed=0)
    print(time.perf_counter() - start, proc_megabytes("self/status", "VmHWM"))


def in_fresh_process(task: str, folder: str) -> list[float]:
    code = f"from benchmarks.parquet import measure; measure({task!r}, {folder!r})"
    return list(map(float, subprocess.check_output([sys.executable, "-c", code]).split()))


def main(millions: list[int]) -> None:
    print("| Rows × 20 | Read only, s | Posterior, s | Ratio | Peak MB |\n|---|--:|--:|--:|--:|")
    for count in millions:
        with TemporaryDirectory() as folder:
            write(Path(folder), count * 10**6)
            in_fresh_process("read", folder)  # so that both find the disk's cache equally warm
            (read, _), (fit, peak) = (in_fresh_process(task, folder) for task in ("read", "fit"))
        print(f"| {count} million | {read:.1f} | {fit:.1f} | {fit / read:.2f} | {peak:,.0f} |")


if __name__ == "__main__":
    main([int(each) for each in sys.argv[1:]] or [10, 100])
