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
    """`apply` is the link and `mean` its inverse, in NumPy. `inverse` is `mean` in JAX."""

    apply: Callable[[np.ndarray], np.ndarray]
    inverse: Callable[[Array], Array]
    written: str
    mean: Callable[[np.ndarray], np.ndarray]


def softplus(x: np.ndarray) -> np.ndarray:
    """log(1 + exp(x)), several times as fast as `np.logaddexp`."""
    found = np.minimum(x, 700)
    np.log1p(np.exp(found, out=found), out=found)
    return np.maximum(found, x, out=found)


def _exp(x: np.ndarray) -> np.ndarray:
    return np.exp(np.minimum(x, 300))


LINKS = {
    "identity": Link(np.asarray, lambda linear: linear, "{}", np.asarray),
    "log": Link(np.log, lambda linear: jnp.exp(linear), "exp({})", _exp),
    "logit": Link(
        special.logit, lambda linear: jax.nn.sigmoid(linear), "logistic({})", special.expit
    ),
    "probit": Link(
        special.ndtri, lambda linear: jax.scipy.special.ndtr(linear), "Phi({})", special.ndtr
    ),
    "cloglog": Link(
        lambda p: np.log(-np.log1p(-p)),
        lambda linear: -jnp.expm1(-jnp.exp(linear)),
        "1 - exp(-exp({}))",
        lambda linear: -np.expm1(-_exp(linear)),
    ),
}


def averaged(link: str, linear: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """The mean, averaged over a normal linear predictor."""
    mean = LINKS[link].mean
    if link in ("identity", "log") or not variance.any():
        return mean(linear + variance / 2 * (link == "log"))
    if link == "probit":
        return mean(linear / np.sqrt(1 + variance))
    # The trapezium rule is all but exact here once its step is small beside the link's own bend.
    sd = np.sqrt(variance)
    step = 0.8 / max(1.0, float(sd.max()) * (1 + (link == "cloglog")))
    reach = int((4.8 + min(float(sd.max()), 4)) / step)
    scores = step * np.arange(-reach, reach + 1)
    shares = special.softmax(-(scores**2) / 2)
    return sum(a * mean(linear + z * sd) for a, z in zip(shares, scores, strict=True))  # type: ignore[return-value]
