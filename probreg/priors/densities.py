"""NumPyro distributions defined by a log density. Importing this module imports JAX."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import Distribution, constraints

from probreg.priors.coding import Coding


class Density(Distribution):
    """A distribution made of two functions of one value. Without `draw` it is improper."""

    support = constraints.dependent

    def __init__(
        self,
        log_prob: Callable,
        draw: Callable[[Array], Array] | None,
        support: constraints.Constraint,
        shape: tuple[int, ...] = (),
    ) -> None:
        self._log_prob, self.draw, self.support = log_prob, draw, support
        super().__init__((), shape, validate_args=False)

    def log_prob(self, value: Array, intermediates: object = None) -> Array:
        signature = f"({','.join('mn'[: len(self.event_shape)])})->()"
        return jnp.vectorize(self._log_prob, signature=signature)(value)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        if self.draw is None:
            raise NotImplementedError("An improper prior can't be drawn from.")
        draws = jax.vmap(self.draw)(jax.random.split(key, int(np.prod(sample_shape))))
        return draws.reshape(sample_shape + self.event_shape)


def can_draw(distribution: Distribution) -> bool:
    return not isinstance(distribution, Density) or distribution.draw is not None


class Coefficients(Density):
    """The prior of beta, from those of theta and of the intercept at the predictors' means."""

    def __init__(
        self, theta: Distribution, coding: Coding, centre: Distribution | None, means: np.ndarray
    ) -> None:
        self.theta, self.centre = theta, centre
        first = int(centre is not None)

        def log_prob(beta: Array) -> Array:
            found, log_volume = coding.to_theta(beta[first:], jnp)
            density = theta.log_prob(found) - log_volume
            return density + centre.log_prob(beta[0] + beta[1:] @ means) if centre else density

        def draw(key: Array) -> Array:
            keys = jax.random.split(key)
            slopes = coding.to_slopes(theta.sample(keys[0]))
            return with_intercept(centre and centre.sample(keys[1]), slopes, means)

        proper = can_draw(theta) and (centre is None or can_draw(centre))
        shape = (first + coding.slopes,)
        super().__init__(log_prob, draw if proper else None, constraints.real_vector, shape)


class Effects(Density):
    """Independent rows, each normal with mean zero and the covariance ``root @ root.T``.

    The root needn't be triangular, and is never squared.
    """

    def __init__(self, root: Array, shape: tuple[int, ...]) -> None:
        self.root, k = root, len(root)

        def log_prob(value: Array) -> Array:
            z = jnp.linalg.inv(root) @ value.reshape(-1, k).T
            return jax.scipy.stats.norm.logpdf(z).sum() - z.shape[1] * jnp.linalg.slogdet(root)[1]

        def draw(key: Array) -> Array:
            return (jax.random.normal(key, shape).reshape(-1, k) @ root.T).reshape(shape)

        super().__init__(
            log_prob, draw, constraints.independent(constraints.real, len(shape)), shape
        )


def with_intercept(centre: Array | None, slopes: Array, means: np.ndarray) -> Array:
    return slopes if centre is None else jnp.append(centre - slopes @ means, slopes)


@jax.jit
def log_prob_or_minus_infinity(distribution: Distribution, value: Array) -> Array:
    return jnp.where(distribution.support(value), distribution.log_prob(value), -jnp.inf)
