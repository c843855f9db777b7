"""Maximise a program's density in the data's units, by Newton's method on its own derivatives."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.optimize import minimize

from probreg.engines.robust import mode_jumps
from probreg.engines.robust.modes import Modes
from probreg.engines.target import Target, compiled, split, starting_point
from probreg.priors.base import JointPrior
from probreg.priors.independent import Independent
from probreg.program import Program
from probreg.support.errors import ProbregError

_LIKELIHOOD = ("y", "_unseen_rows")


def _log_whitening(prior: JointPrior, sigma: Any) -> Any:
    assert isinstance(prior.slopes, Independent)
    volume = prior.slopes.conditional.whitening(sigma, 1.0, jnp).log_jacobian()
    return volume + jnp.log(prior.level.given(sigma)[1]) if prior.level else volume


@partial(jax.jit, static_argnums=0)
def _derivatives(form: tuple, numbers: list, z: Any) -> tuple:
    program_form, with_prior = form
    target = Target(program_form, numbers)

    def loss(z: Any) -> Any:
        trace = target.trace(z)
        density = sum(
            site["fn"].log_prob(site["value"]).sum()
            for name, site in trace.items()
            if site["type"] == "sample" and (with_prior or name in _LIKELIHOOD)
        )
        if not with_prior:
            return -density
        # A mode in the data's units leaves out the volume that whitening adds.
        return _log_whitening(target.program.prior, trace["sigma"]["value"]) - density

    return *jax.value_and_grad(loss)(z), jax.hessian(loss)(z), target.parameters(z)


def maximise(
    program: Program, start: dict[str, float], with_prior: bool, modes: Modes | None = None
) -> dict[str, np.ndarray]:
    """The parameters at the highest point reached. Without the prior, that is the MLE."""
    with jax.enable_x64(True):
        form, numbers = split(program)
        z, is_white = starting_point(form, numbers, start)
        z = z + is_white  # away from least squares, on which the whitening is centred
        derivatives = compiled(_derivatives, (form, with_prior), numbers, z)
        latest: dict[bytes, tuple] = {}

        def at(z: np.ndarray) -> tuple:
            if z.tobytes() not in latest:
                latest.clear()
                latest[z.tobytes()] = jax.tree.map(np.asarray, derivatives(numbers, z))
            return latest[z.tobytes()]

        def climb(z: np.ndarray) -> np.ndarray:
            return minimize(
                lambda z: at(z)[:2], z, jac=True, hess=lambda z: at(z)[2], method="trust-exact"
            ).x

        z = climb(z)
        if jumps := mode_jumps.prepare(program, start, modes):
            z = jumps.highest(z, climb, lambda z: float(at(z)[0]))
        # The gradient still points the way when the values no longer differ. A sigma on the
        # edge of its prior takes the most steps.
        for _ in range(20):
            _, gradient, hessian, _ = at(z)
            step = np.linalg.lstsq(hessian, gradient, rcond=1e-12)[0]
            z = z - step
            if abs(step @ gradient) < 1e-18:
                break
        if not abs(step @ gradient) < 1e-6:
            raise ProbregError(
                "The optimiser found no smooth maximum of this model. Use `sample()`, or "
                "`mle()` with its default method."
            )
        return at(z)[3]
