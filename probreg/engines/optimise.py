"""Maximise a program's density in the data's units, by Newton's method on its own derivatives."""

from collections.abc import Callable, Hashable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.optimize import minimize

from probreg.engines import conflict_leaps
from probreg.engines.robust import mode_jumps
from probreg.engines.robust.modes import Modes
from probreg.engines.target import Target, compiled, log_densities, split, starting_point
from probreg.engines.whiten import Whitened
from probreg.priors.independent import Independent
from probreg.support.errors import ProbregError

_LIKELIHOOD = ("y", "_unseen_rows")


class Derivatives(NamedTuple):
    value: float
    gradient: np.ndarray
    hessian: np.ndarray
    extra: Any

    @property
    def step(self) -> np.ndarray:
        return np.linalg.lstsq(self.hessian, self.gradient, rcond=1e-14)[0]

    @property
    def is_minimum(self) -> bool:
        curvature = np.linalg.eigvalsh(self.hessian)
        return bool(curvature[0] > max(1e-14 * curvature[-1], 1e-7) and abs(self.step).max() < 1e-6)


def newton(
    derivatives: Callable[[np.ndarray], tuple], x: np.ndarray
) -> tuple[np.ndarray, Derivatives]:
    """Minimise within a trust region, and then follow the gradient until it vanishes."""

    @lru_cache(2)
    def cached(x: bytes) -> Derivatives:
        value, gradient, hessian, extra = jax.tree.map(np.asarray, derivatives(np.frombuffer(x)))
        if not all(np.isfinite(each).all() for each in (value, gradient, hessian)):
            return Derivatives(np.inf, np.zeros_like(gradient), np.eye(len(gradient)), extra)
        return Derivatives(float(value), gradient, hessian, extra)

    def at(x: np.ndarray) -> Derivatives:
        return cached(x.tobytes())

    if len(x):
        options = {"max_trust_radius": 1e6}
        hessian = lambda x: at(x).hessian  # noqa: E731
        x = minimize(lambda x: at(x)[:2], x, (), "trust-exact", True, hessian, options=options).x
    # Values stop differing first. A parameter on the edge of its prior takes the most steps.
    for _ in range(20):
        here = at(x)
        gain = abs(here.step @ here.gradient)
        if gain < 1e-20 or at(x - here.step).value > here.value + 1e-9 * (1 + abs(here.value)):
            break
        x = x - here.step
    return x, at(x)


@partial(jax.jit, static_argnums=0)
def _derivatives(form: tuple[Hashable, bool], numbers: list, z: Array) -> tuple:
    program_form, with_prior = form
    target = Target(program_form, numbers)

    def loss(z: Array) -> Array:
        # A mode in the data's units is the plain program's, which whitening would move.
        densities = log_densities(target.program.plain, target.parameters(z))
        return -jnp.array(
            [densities[name] for name in densities if with_prior or name in _LIKELIHOOD]
        ).sum()

    return *jax.value_and_grad(loss)(z), jax.hessian(loss)(z), target.parameters(z)


def _conflict_modes(program: Whitened, start: dict[str, float]) -> list[np.ndarray]:
    """The modes that matter, if a prior's conflict with the data makes several."""
    slopes, has_scales = program.plain.fixed.prior.slopes, program.plain.family.parameters
    if not (has_scales and isinstance(slopes, Independent) and conflict_leaps.has_conflict(slopes)):
        return []
    leaps = conflict_leaps.prepare(program, start, slopes, ())
    return list(leaps.modes) if leaps else []


def maximise(
    program: Whitened, start: dict[str, float], with_prior: bool, modes: Modes | None = None
) -> dict[str, np.ndarray]:
    """The parameters at the highest point reached. Without the prior, that is the MLE."""
    with jax.enable_x64(True):
        form, numbers = split(program)
        z, is_white = starting_point(form, numbers, start)
        z = z + is_white  # away from least squares, on which the whitening is centred
        derivatives = partial(compiled(_derivatives, (form, with_prior), numbers, z), numbers)
        starts = [z, *_conflict_modes(program, start)] if with_prior else [z]
        z, found = min((newton(derivatives, z) for z in starts), key=lambda each: each[1].value)
        if jumps := mode_jumps.prepare(program, start, modes):
            z = jumps.highest(z, lambda z: newton(derivatives, z)[0], lambda z: derivatives(z)[0])
            found = newton(derivatives, z)[1]
    if not abs(found.step @ found.gradient) < 1e-6 or np.isinf(found.value):
        raise ProbregError(
            "The optimiser found no smooth maximum of this model. Use `sample()`, or "
            "`mle()` with its default method."
        )
    return found.extra
