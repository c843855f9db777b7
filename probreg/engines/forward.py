"""Run a program forwards: parameters from the prior, then an outcome."""

from collections.abc import Hashable
from functools import partial
from typing import Any

import jax
import numpy as np
from numpyro import handlers

from probreg.engines.target import compiled, join, reported, split
from probreg.program import Program


@partial(jax.jit, static_argnums=0)
def _run(form: Hashable, numbers: list, keys: Any) -> tuple:
    def once(key: Any) -> tuple:
        trace = handlers.trace(handlers.seed(join(form, numbers), key)).get_trace(observed=False)
        return reported(trace), trace["y"]["value"]

    return jax.vmap(once)(keys)


def draw_prior(program: Program, count: int, seed: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
    keys = np.random.default_rng(seed).integers(2**32, size=(count, 2), dtype=np.uint32)
    with jax.enable_x64(True):
        form, numbers = split(program)
        return jax.tree.map(np.asarray, compiled(_run, form, numbers, keys)(numbers, keys))
