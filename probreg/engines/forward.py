"""Run a program for many draws: forwards from the prior, or at given values. Imports JAX."""

from collections.abc import Callable, Hashable
from functools import partial

import jax
import numpy as np
from jax import Array
from numpyro import handlers

from probreg.engines.target import compiled, join, log_densities, new_keys, reported, split
from probreg.program import Program

_BATCH, _FEW_ROWS = 100, 2000


@partial(jax.jit, static_argnums=0)
def _simulate(form: Hashable, numbers: list, keys: Array) -> tuple:
    def once(key: Array) -> tuple:
        trace = handlers.trace(handlers.seed(join(form, numbers), key)).get_trace(observed=False)
        return reported(trace), trace["y"]["value"]

    return jax.vmap(once)(keys)


@partial(jax.jit, static_argnums=0)
def _densities(form: Hashable, numbers: list, draws: dict[str, Array]) -> dict[str, Array]:
    return jax.lax.map(partial(log_densities, join(form, numbers)), draws, batch_size=_BATCH)


def _run(function: Callable, program: Program, argument: object) -> tuple:
    with jax.enable_x64(True):
        form, numbers = split(program)
        is_brief = len(program.y) <= _FEW_ROWS
        found = compiled(function, form, numbers, argument, is_brief=is_brief)(numbers, argument)
        return jax.tree.map(np.asarray, found)


def draw_prior(program: Program, count: int, seed: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
    return _run(_simulate, program, new_keys(np.random.default_rng(seed), count))


def log_prior(program: Program, draws: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Each site's log prior density, for draws of shape (chains, draws, ...)."""
    shape = draws["beta"].shape[:2]
    flat = {name: each.reshape(-1, *each.shape[2:]) for name, each in draws.items()}
    found = dict(_run(_densities, program, flat))
    return {name: each.reshape(shape) for name, each in found.items() if name != "y"}
