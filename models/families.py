"""Two families of one's own, for `family=` or a model file's `family = "families.py:NAME"`."""

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from jax.scipy.stats import norm
from jax.typing import ArrayLike

import probreg as pr

# Beta regression (Ferrari and Cribari-Neto, 2004), for a proportion strictly between 0 and 1.
beta = pr.families.Custom(dist.BetaProportion, link="logit", concentration=dist.LogNormal(4, 3))


class TopCoded(dist.Distribution):
    """A normal outcome that is recorded as `limit` whenever it is higher (Tobin, 1958)."""

    pytree_data_fields = ("loc", "scale", "limit")
    support = dist.constraints.real

    def __init__(self, loc: ArrayLike, scale: ArrayLike, limit: float) -> None:
        self.loc, self.scale, self.limit = loc, scale, limit
        super().__init__(jnp.broadcast_shapes(jnp.shape(loc), jnp.shape(scale)))

    def log_prob(self, value: ArrayLike) -> Array:
        at_limit = norm.logsf(self.limit, self.loc, self.scale)
        below = norm.logpdf(value, self.loc, self.scale)
        return jnp.select([value < self.limit, value == self.limit], [below, at_limit], -jnp.inf)

    def cdf(self, value: ArrayLike) -> Array:
        return jnp.where(value < self.limit, norm.cdf(value, self.loc, self.scale), 1)

    def icdf(self, q: ArrayLike) -> Array:
        return jnp.minimum(norm.ppf(q, self.loc, self.scale), self.limit)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return self.icdf(jax.random.uniform(key, self.shape(sample_shape)))

    @property
    def mean(self) -> Array:
        z = (self.limit - self.loc) / self.scale
        return self.limit - self.scale * (z * norm.cdf(z) + norm.pdf(z))


def top_coded(location: Array, spread: Array) -> TopCoded:
    return TopCoded(location, spread, limit=70.0)


tobit = pr.families.Custom(top_coded, spread=dist.HalfNormal(10))
