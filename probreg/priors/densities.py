"""NumPyro distributions defined by a log density. Importing this module imports JAX."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpyro.distributions import constraints


class Density(dist.Distribution):
    """A distribution made of two functions. One that can't be drawn from gives NaN."""

    support = constraints.dependent

    def __init__(self, log_prob: Callable, draw: Callable | None, support: Any, shape: tuple = ()):
        self._log_prob, self._draw, self.support = log_prob, draw, support
        super().__init__((), shape, validate_args=False)

    def log_prob(self, value: Any, intermediates: Any = None) -> Any:
        return self._log_prob(value)

    def sample(self, key: Any, sample_shape: tuple = ()) -> Any:
        if self._draw is None:
            return jnp.full(sample_shape + self.event_shape, jnp.nan)
        return (
            jnp.vectorize(self._draw)(jax.random.split(key, sample_shape))
            if sample_shape
            else self._draw(key)
        )


def flat(log_prob: Callable, support: Any = constraints.real) -> Density:
    """An improper distribution of one number."""
    return Density(log_prob, None, support)


def sample_whitened(log_prob: Callable, draw: Callable, whitening: Any, size: int) -> Any:
    """Draw theta from a prior, through a site that holds `whitening.inverse(theta)`.

    The site's distribution is exactly the prior, carried through that affine map.
    """
    if not size:
        return jnp.zeros(0)
    white = Density(
        lambda z: log_prob(whitening.forward(z)) + whitening.log_jacobian(),
        lambda key: whitening.inverse(draw(key)),
        constraints.real_vector,
        (size,),
    )
    return whitening.forward(numpyro.sample("_slopes", white))


@jax.jit
def log_prob_or_minus_infinity(distribution: Any, value: Any) -> Any:
    return jnp.where(distribution.support(value), distribution.log_prob(value), -jnp.inf)
