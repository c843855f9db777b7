"""A program as a function of one unconstrained vector, compiled once per shape.

The program's numbers are arguments of the compiled code, so another model of the same form and
size reuses it. Call everything here inside `jax.enable_x64(True)`.
"""

import dataclasses
import threading
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.tree_util import PyTreeDef
from numpyro import handlers
from numpyro.distributions.transforms import biject_to
from numpyro.infer.util import potential_energy

from probreg.engines import whiten
from probreg.program import Program
from probreg.support.errors import ProbregError

# NumPyro keeps its handlers on one stack for the whole process.
TRACING = threading.RLock()
_registered: set[type] = set()
_UNOPTIMISED = {"xla_backend_optimization_level": 0, "xla_llvm_disable_expensive_passes": True}

Model = TypeVar("Model", Program, whiten.Whitened)


def _flatten(program: Model) -> tuple[list, Hashable]:
    """Flatten, after registering each dataclass met. They are defined before JAX is imported."""
    while True:
        leaves, structure = jax.tree.flatten(program)
        unknown: set[Any] = {
            type(leaf) for leaf in leaves if dataclasses.is_dataclass(leaf)
        } - _registered
        if not unknown:
            return leaves, structure
        for each in unknown:
            marks = {field.name: field.metadata for field in dataclasses.fields(each)}
            static = [name for name in marks if marks[name].get("static")]
            dropped = [name for name in marks if not marks[name].get("traced", True)]
            traced = [name for name in marks if name not in static + dropped]
            jax.tree_util.register_dataclass(each, traced, static, dropped)
            _registered.add(each)


def split(program: Model) -> tuple[Hashable, list]:
    """The program's form, for `jax.jit` to key on, and its numbers."""
    with TRACING:
        leaves, structure = _flatten(program)
    is_number = [isinstance(leaf, float | np.ndarray | np.floating | jax.Array) for leaf in leaves]
    fixed = tuple(None if number else leaf for leaf, number in zip(leaves, is_number, strict=True))
    numbers = [_widen(leaf) for leaf, number in zip(leaves, is_number, strict=True) if number]
    return (structure, fixed, _classes(structure)), jax.device_put(numbers)


def _classes(structure: PyTreeDef) -> tuple:
    """JAX takes two dataclasses with the same fields for one, as a ridge for a lasso."""
    node = structure.node_data()
    return node and (node[0], *map(_classes, structure.children()))


def _widen(number: float | np.ndarray | Array) -> np.ndarray:
    array = np.asarray(number)
    return array.astype(np.float64, copy=False) if array.dtype.kind == "f" else array


def join(form: Any, numbers: list) -> Any:
    structure, fixed, _ = form
    remaining = iter(numbers)
    return structure.unflatten([next(remaining) if leaf is None else leaf for leaf in fixed])


def with_fresh_arrays(program: Model) -> Model:
    """The same program on new views of its arrays.

    JAX 0.12 remembers a constant's precision by the array's identity, so one array can't serve
    both inside and outside `enable_x64`.
    """
    with TRACING:
        leaves, structure = _flatten(program)
    return structure.unflatten(  # type: ignore[attr-defined]
        [each.view() if type(each) is np.ndarray else each for each in leaves]
    )


def compiled(function: Any, form: Hashable, *arguments: Any, is_brief: bool = False) -> Callable:
    """A jitted `function(form, ...)`, ready to be called from any thread without `form`.

    Code whose whole use `is_brief` isn't optimised, which would take longer than it saves.
    """
    with TRACING:
        lowered = function.lower(form, *arguments)
    options = dict(_UNOPTIMISED) if is_brief else {}
    # JAX 0.10 still has XLA's older code generator, which takes half as long for code as fast.
    if jax.__version_info__ < (0, 11):
        options["xla_cpu_use_fusion_emitters"] = False
    return lowered.compile(options or None)


def new_keys(rng: np.random.Generator, count: int) -> Array:
    """The same keys whatever generator the user has chosen for JAX."""
    data = rng.integers(2**32, size=(count, 2), dtype=np.uint32)
    return jax.random.wrap_key_data(jnp.asarray(data), impl="threefry2x32")


def reported(trace: dict) -> dict[str, Array]:
    """The values of the plain program's sites, but for the outcome."""
    return {
        name: site["value"]
        for name, site in trace.items()
        if site["type"] in ("sample", "deterministic")
        and not (site.get("is_observed") or name == "y" or name.startswith(whiten.PREFIX))
    }


def log_densities(program: Program, values: dict[str, Array]) -> dict[str, Array]:
    """The log density of each sample site, at these values."""
    trace = handlers.trace(handlers.substitute(program, values)).get_trace()
    sampled = {name: site for name, site in trace.items() if site["type"] == "sample"}
    return {name: site["fn"].log_prob(site["value"]).sum() for name, site in sampled.items()}


class Target:
    """Use inside a jitted function."""

    def __init__(self, form: Hashable, numbers: list, start: dict | None = None) -> None:
        self.program = join(form, numbers)
        found = {}

        def at_start(site: dict) -> Array | None:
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
        self.start, self.unravel = ravel_pytree(found)
        white = whiten.SLOPES, whiten.INTERCEPT, whiten.NOISE
        masks = {name: jnp.full(each.shape, name in white) for name, each in found.items()}
        self.is_white = ravel_pytree(masks)[0]

    def energy(self, z: Array) -> Array:
        """Minus the log density of the unconstrained vector."""
        return potential_energy(self.program, (), {}, self.unravel(z))

    def trace(self, z: Array) -> dict:
        free = self.unravel(z)

        def constrained(site: dict) -> Array | None:
            if site["type"] == "sample" and site["name"] in free:
                return biject_to(site["fn"].support)(free[site["name"]])
            return None

        return handlers.trace(
            handlers.substitute(self.program, substitute_fn=constrained)
        ).get_trace()

    def parameters(self, z: Array) -> dict[str, Array]:
        return reported(self.trace(z))


@partial(jax.jit, static_argnums=0)
def _start(form: Hashable, numbers: list, start: dict) -> tuple[Array, Array]:
    target = Target(form, numbers, start)
    return target.start, target.is_white


def starting_point(
    form: Hashable, numbers: list, start: dict[str, float]
) -> tuple[np.ndarray, np.ndarray]:
    """The unconstrained vector for these sites' values, and which of its entries are whitened."""
    z, is_white = compiled(_start, form, numbers, start)(numbers, start)
    return np.asarray(z), np.asarray(is_white)


@partial(jax.jit, static_argnums=0)
def _energy(form: Hashable, numbers: list, z: Array) -> tuple:
    target = Target(form, numbers)
    return *jax.value_and_grad(target.energy)(z), target.unravel(jnp.arange(len(z), dtype=z.dtype))


class ByPoint:
    """A program's energy and gradient at one point at a time, for NumPy code in any thread."""

    def __init__(self, program: whiten.Whitened, start: dict[str, float]) -> None:
        with jax.enable_x64(True):
            form, numbers = split(program)
            self.start = starting_point(form, numbers, start)[0]
            self._energy = partial(compiled(_energy, form, numbers, self.start), numbers)
            self._entries = jax.tree.map(np.ravel, self._energy(self.start)[2])

    def __call__(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with jax.enable_x64(True):
            energy, gradient, _ = self._energy(z)
        return np.asarray(energy), np.asarray(gradient)

    def entries(self, site: str) -> np.ndarray:
        """Where it lies in the unconstrained vector: nowhere, if the program doesn't sample it."""
        return np.array(self._entries.get(site, []), dtype=int)
