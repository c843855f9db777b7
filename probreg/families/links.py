"""Links between a family's location and the linear predictor."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import special

from probreg.support.lazy import jax, jnp

if TYPE_CHECKING:
    from jax import Array


class Link(NamedTuple):
    """`apply` serves only to find a start, in NumPy. `inverse` is a part of the program."""

    apply: Callable[[np.ndarray], np.ndarray]
    inverse: Callable[[Array], Array]
    written: str


LINKS = {
    "identity": Link(np.asarray, lambda linear: linear, "{}"),
    "log": Link(np.log, lambda linear: jnp.exp(linear), "exp({})"),
    "logit": Link(special.logit, lambda linear: jax.nn.sigmoid(linear), "logistic({})"),
    "probit": Link(special.ndtri, lambda linear: jax.scipy.special.ndtr(linear), "Phi({})"),
    "cloglog": Link(
        lambda p: np.log(-np.log1p(-p)),
        lambda linear: -jnp.expm1(-jnp.exp(linear)),
        "1 - exp(-exp({}))",
    ),
}
