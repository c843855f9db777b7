"""Any whitened program's energy, compiled for the independence engine's batches."""

from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from probreg.engines.independence import Energy, Evaluated
from probreg.engines.target import Target, compiled, split, starting_point
from probreg.engines.whiten import Whitened
from probreg.support.parallel import map_with_progress

_BATCH_CELLS = 2**21  # rows × proposals in memory at once


@partial(jax.jit, static_argnums=0)
def _evaluate(form: Hashable, numbers: list, z: Array) -> tuple:
    target = Target(form, numbers)
    return jax.vmap(lambda z: (target.energy(z), target.parameters(z)))(z)


@partial(jax.jit, static_argnums=0)
def _gradients(form: Hashable, numbers: list, z: Array) -> Array:
    return jax.vmap(jax.grad(Target(form, numbers).energy))(z)


def of_program(program: Whitened, start: dict[str, float]) -> Energy:
    n = len(program.plain.y)
    with jax.enable_x64(True):
        form, numbers = split(program)
        centre, is_white = starting_point(form, numbers, start)
    example = np.zeros((int(np.clip(_BATCH_CELLS // n, 8, 64)), len(centre)))

    def batched(function: Callable) -> Callable:
        with jax.enable_x64(True):
            ready = compiled(function, form, numbers, example)
        return partial(_in_batches, ready, numbers, len(example))

    with ThreadPoolExecutor(2) as pool:
        gradients, evaluate = pool.map(batched, (_gradients, _evaluate))

    def with_sites(z: np.ndarray) -> Evaluated:
        values, sites = evaluate(z)
        return values, lambda at, rng: {name: each[at] for name, each in sites.items()}

    return Energy(centre, np.where(is_white, 1, n**-0.5), with_sites, gradients)


def _in_batches(function: Callable, numbers: list, size: int, z: np.ndarray) -> Any:
    def evaluate(batch: np.ndarray) -> Any:
        with jax.enable_x64(True):
            return jax.tree.map(np.asarray, function(numbers, batch))

    padded = np.resize(z, (-(-len(z) // size), size, z.shape[1]))
    pieces = map_with_progress("Proposals", evaluate, list(padded))
    return jax.tree.map(lambda *each: np.concatenate(each)[: len(z)], *pieces)
