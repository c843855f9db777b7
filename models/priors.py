"""Two priors as NumPyro functions: `pr.Model(formula, data, prior=r2d2)`.

A prior function takes the slopes' names and returns the slopes in the data's units. If it has
parameters called `sigma` or `sd`, it is also given the noise scale and the columns' sds.
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array


def pooled_levels(names: list[str], sigma: Array, sd: Array) -> Array:
    """Pool each factor's levels towards each other, by as much as the data suggest.

    Every level, the reference included, has an effect from Normal(0, spread). The coefficients
    are differences from the reference, so the answer doesn't depend on which level that is.
    """
    factors: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        if "[T." in name and ":" not in name:
            factors.setdefault(name.partition("[T.")[0], []).append(position)
    others = np.setdiff1d(np.arange(len(names)), [at for each in factors.values() for at in each])

    slopes = jnp.zeros(len(names))
    if len(others):
        effect = numpyro.sample("effect", dist.StudentT(3, 0, 2.5).expand([len(others)]))
        slopes = slopes.at[others].set(sigma * effect / sd[others])
    for number, positions in enumerate(factors.values()):
        spread = numpyro.sample(f"spread{number}", dist.HalfNormal(1.0))
        level = numpyro.sample(f"_level{number}", dist.Normal().expand([len(positions) + 1]))
        slopes = slopes.at[np.array(positions)].set(sigma * spread * (level[1:] - level[0]))
    return slopes


def r2d2(names: list[str], sigma: Array, sd: Array) -> Array:
    """A prior on R², shared among the slopes (Zhang, Naughton, Bondell and Reich, 2022)."""
    r2 = numpyro.sample("R2", dist.Beta(1.0, 2.0))
    share = numpyro.sample("_share", dist.Dirichlet(jnp.ones(len(names))))
    z = numpyro.sample("_z", dist.Normal().expand([len(names)]))
    return z * sigma * jnp.sqrt(share * r2 / (1 - r2)) / sd
