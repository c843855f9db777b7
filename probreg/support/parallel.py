"""Threads over blocks of work, each with one BLAS thread."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import TypeVar

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the controller finds it)
from threadpoolctl import ThreadpoolController

from probreg.support.progress import progress_bar

Item = TypeVar("Item")
Result = TypeVar("Result")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

_WIDE_ENOUGH_TO_SHARE = 500

_controller = ThreadpoolController()
_lock = threading.Lock()
_limit = ExitStack()
_holders = 0


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Stop NumPy's and SciPy's separate BLAS pools from competing for the cores.

    The setting is process-wide, so the last thread to leave restores it.
    """
    global _holders
    with _lock:
        if not _holders:
            _limit.enter_context(_controller.limit(limits=1, user_api="blas"))
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if not _holders:
                _limit.close()


def blas_for(columns: int) -> AbstractContextManager:
    """One BLAS thread for a narrow design, where waking the pools can cost 100 ms."""
    return one_blas_thread() if columns < _WIDE_ENOUGH_TO_SHARE else nullcontext()


def thread_map(
    work: Callable[[Item], Result], items: Sequence[Item], stop: threading.Event | None = None
) -> Iterator[Result]:
    """Yield `work(item)` in order, computed on all cores.

    `stop` is set if the caller is interrupted, so that long work can give up.
    """
    if len(items) <= 1:
        yield from map(work, items)
        return
    with one_blas_thread():
        pool = ThreadPoolExecutor(min(CORES, len(items), 8))
        try:
            yield from pool.map(work, items)
        except BaseException:
            if stop:
                stop.set()
            raise
        finally:
            pool.shutdown(cancel_futures=True)


def map_with_progress(
    description: str, work: Callable[[Item], Result], batches: Sequence[Item]
) -> list[Result]:
    """`thread_map`, with a progress bar."""
    found = []
    with progress_bar(description, len(batches), "batch") as bar:
        for each in thread_map(work, batches):
            found.append(each)
            bar.update()
    return found
