"""Evaluate the marginal likelihood at many values of the variances, on all cores."""

from collections.abc import Callable
from contextlib import nullcontext

import numpy as np

from probreg.engines.mixed.marginal import Marginal
from probreg.support.parallel import thread_map
from probreg.support.progress import progress_bar

_BATCH_CELLS = 2**18


def in_batches(
    marginal: Marginal, work: Callable[..., tuple[np.ndarray, ...]], *stacks: np.ndarray
) -> list[np.ndarray]:
    """Apply `work` to parts of the stacks that fit in the cache, and join its results."""
    kinds = 1 if marginal.first is None else len(marginal.levels.members)
    step = max(_BATCH_CELLS // (kinds + marginal.size**2), 8) if marginal.is_batched else 1
    parts = [[each[at : at + step] for each in stacks] for at in range(0, len(stacks[0]), step)]

    def run(part: list[np.ndarray]) -> tuple[np.ndarray, ...]:
        with np.errstate(all="ignore"):
            return work(*part)

    seconds = marginal.cost * len(stacks[0]) / 1e9
    with progress_bar("Variances", len(parts), "batch") if seconds > 1 else nullcontext() as bar:
        found = [run(parts[0])]  # alone, since it fills the caches
        for each in (thread_map if seconds > 0.01 else map)(run, parts[1:]):  # type: ignore[operator]
            found.append(each)
            if bar:
                bar.update()
    return [np.concatenate(each) for each in zip(*found, strict=True)]
