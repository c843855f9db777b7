"""Normal noise that is a first-order autoregression. Imports JAX."""

import jax
import jax.numpy as jnp
from jax import Array
from numpyro.distributions import Distribution, Normal, constraints

from probreg.design.series import Links, correlation


class Serial(Distribution):
    """Rows whose own distributions are `marginal`. Each one's density is given the row before."""

    support = constraints.real

    def __init__(self, marginal: Normal, rho: Array, links: Links) -> None:
        self._links, self._carried = links, correlation(rho, links.gap, jnp)  # type: ignore[arg-type]
        self.loc, self.scale = jnp.broadcast_arrays(marginal.loc, marginal.scale)
        super().__init__(self.loc.shape, validate_args=False)

    @property
    def mean(self) -> Array:
        return self.loc

    def log_prob(self, value: Array, intermediates: object = None) -> Array:
        z, carried = (value - self.loc) / self.scale, self._carried
        given = Normal(carried * z[..., self._links.previous], jnp.sqrt(1 - carried**2))
        return given.log_prob(z) - jnp.log(self.scale)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        fresh = jax.random.normal(key, sample_shape + self.batch_shape)
        carried = jnp.broadcast_to(self._carried[self._links.order], fresh.shape)
        _, z = jax.lax.associative_scan(
            lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]),
            (carried, fresh * jnp.sqrt(1 - carried**2)),
            axis=fresh.ndim - 1,
        )
        return self.loc + self.scale * z[..., jnp.argsort(self._links.order)]
