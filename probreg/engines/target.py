"""A program as a function of one unconstrained vector, compiled once per shape.

The program's numbers are arguments of the compiled code, so another model of the same form and
size reuses it. Call everything here inside `jax.enable_x64(True)`.
"""

import dataclasses
import threading
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from numpyro import handlers
from numpyro.distributions.transforms import biject_to
from numpyro.infer.util import potential_energy

from probreg.program import Program
from probreg.support.errors import ProbregError

# NumPyro keeps its handlers on one stack for the whole process.
TRACING = threading.RLock()
_registered: set[type] = set()


def _flatten(program: Program) -> tuple[list, Any]:
    """Flatten, teaching JAX each dataclass that it meets."""
    while True:
        leaves, structure = jax.tree.flatten(program)
        unknown: set[Any] = {
            type(leaf) for leaf in leaves if dataclasses.is_dataclass(leaf)
        } - _registered
        if not unknown:
            return leaves, structure
        for each in unknown:
            names = [field.name for field in dataclasses.fields(each)]
            jax.tree_util.register_pytree_node(
                each, partial(_fields, names), partial(_rebuild, each)
            )
            _registered.add(each)


def _fields(names: list[str], value: Any) -> tuple[list, tuple[str, ...]]:
    return [getattr(value, name) for name in names], tuple(names)


def _rebuild(cls: type, names: tuple[str, ...], values: list) -> Any:
    # Skips the constructor, whose checks can't read traced values.
    rebuilt: Any = object.__new__(cls)
    vars(rebuilt).update(zip(names, values, strict=True))
    return rebuilt


def split(program: Program) -> tuple[Hashable, list]:
    """The program's form, for `jax.jit` to key on, and its numbers."""
    with TRACING:
        leaves, structure = _flatten(program)
    is_number = [isinstance(leaf, float | np.ndarray | np.floating | jax.Array) for leaf in leaves]
    fixed = tuple(None if number else leaf for leaf, number in zip(leaves, is_number, strict=True))
    numbers = [_widen(leaf) for leaf, number in zip(leaves, is_number, strict=True) if number]
    return (structure, fixed), jax.device_put(numbers)


def _widen(number: Any) -> np.ndarray:
    array = np.asarray(number)
    return array.astype(np.float64, copy=False) if array.dtype.kind == "f" else array


def join(form: Any, numbers: list) -> Program:
    structure, fixed = form
    remaining = iter(numbers)
    return structure.unflatten([next(remaining) if leaf is None else leaf for leaf in fixed])


def with_fresh_arrays(program: Program) -> Program:
    """The same program on new views of its arrays.

    JAX 0.12 remembers a constant's precision by the array's identity, so one array can't serve
    both inside and outside `enable_x64`.
    """
    with TRACING:
        leaves, structure = _flatten(program)
    return structure.unflatten(
        [each.view() if type(each) is np.ndarray else each for each in leaves]
    )


def compiled(function: Any, form: Hashable, *arguments: Any) -> Callable:
    """A jitted `function(form, ...)`, ready to be called from any thread without `form`."""
    with TRACING:
        lowered = function.lower(form, *arguments)
    return lowered.compile()


def reported(trace: dict) -> dict[str, Any]:
    """The sites of a trace that the user sees as parameters."""
    return {
        name: site["value"]
        for name, site in trace.items()
        if site["type"] in ("sample", "deterministic")
        and not (site.get("is_observed") or name == "y" or name.startswith("_"))
    }


class Target:
    """Use inside a jitted function."""

    def __init__(self, form: Hashable, numbers: list, start: dict | None = None) -> None:
        self.program = join(form, numbers)
        found = {}

        def at_start(site: dict) -> Any:
            if site["type"] != "sample" or site["is_observed"]:
                return None
            if site["fn"].support.is_discrete:
                raise ProbregError(
                    f"The prior's site {site['name']!r} is discrete, and NUTS needs continuous "
                    "parameters. Sum it out, or use Horseshoe() to select predictors."
                )
            transform = biject_to(site["fn"].support)
            shape = transform.inverse_shape(site["fn"].shape(site["kwargs"]["sample_shape"]))
            free = jnp.zeros(shape)
            if site["name"] in (start or {}):
                given = transform.inv(start[site["name"]])  # type: ignore[index]
                free = jnp.where(jnp.isfinite(given), given, free)
            found[site["name"]] = free
            return transform(free)

        handlers.substitute(self.program, substitute_fn=at_start)()
        self.start, self._unravel = ravel_pytree(found)
        self._shapes = {name: each.shape for name, each in found.items()}
        self.is_white = self.entries("_slopes", "_level")

    def entries(self, *names: str) -> Any:
        """Which entries of the unconstrained vector belong to these sites."""
        masks = {name: jnp.full(shape, name in names) for name, shape in self._shapes.items()}
        return ravel_pytree(masks)[0]

    def energy(self, z: Any) -> Any:
        """Minus the log density of the unconstrained vector."""
        return potential_energy(self.program, (), {}, self._unravel(z))

    def trace(self, z: Any) -> dict:
        free = self._unravel(z)

        def constrained(site: dict) -> Any:
            if site["type"] == "sample" and site["name"] in free:
                return biject_to(site["fn"].support)(free[site["name"]])
            return None

        return handlers.trace(
            handlers.substitute(self.program, substitute_fn=constrained)
        ).get_trace()

    def parameters(self, z: Any) -> dict[str, Any]:
        return reported(self.trace(z))


@partial(jax.jit, static_argnums=0)
def _start(form: Hashable, numbers: list, start: dict) -> tuple[Any, Any]:
    target = Target(form, numbers, start)
    return target.start, target.is_white


def starting_point(
    form: Hashable, numbers: list, start: dict[str, float]
) -> tuple[np.ndarray, np.ndarray]:
    """The unconstrained vector for these sites' values, and which of its entries are whitened."""
    z, is_white = compiled(_start, form, numbers, start)(numbers, start)
    return np.asarray(z), np.asarray(is_white)
