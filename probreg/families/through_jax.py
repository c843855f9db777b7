"""Any family's density, mean, cdf and draws, from its NumPyro distribution. Imports JAX."""

from collections.abc import Callable
from functools import lru_cache, partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import Distribution
from scipy import special

from probreg.families.base import Family, Outcomes, Parameters, strata, within_step
from probreg.families.distributions import is_valid
from probreg.support.errors import ProbregError, warn

Method = Callable[[Distribution, Array], Array]

_CHUNKS = 512, 16_384  # the only sizes that are compiled
_SIMULATIONS = 4000  # for each row, where there is no cdf
_REPEATS = 4  # of each draw, where no quantile function lets them be stratified
_NODES, _SHARES = special.roots_hermitenorm(20)


def _log_density(found: Distribution, y: Array) -> Array:
    return jnp.where(found.support(y), found.log_prob(y), -jnp.inf)


def _mean(found: Distribution, _: Array) -> Array:
    return found.mean


def _mean_of_quantiles(found: Distribution, _: Array) -> Array:
    """NaN if the outermost nodes matter, as they do when the mean is infinite."""
    terms = jax.vmap(found.icdf)(special.ndtr(_NODES)) * (_SHARES / _SHARES.sum())
    sizes = jnp.abs(terms)
    return jnp.where(sizes[0] + sizes[-1] > 0.003 * sizes.sum(), jnp.nan, terms.sum())


def _cdf(found: Distribution, y: Array) -> Array:
    low, high = (getattr(found.support, end, None) for end in ("lower_bound", "upper_bound"))
    inside = found.cdf(jnp.floor(y) if found.support.is_discrete else y)
    inside = inside if low is None else jnp.where(y < low, 0, inside)
    return inside if high is None else jnp.where(y >= high, 1, inside)


def _quantile(found: Distribution, probability: Array) -> Array:
    return found.icdf(probability)


def _draw(found: Distribution, seed: Array) -> Array:
    return found.sample(jax.random.key(seed.astype(jnp.int64), impl="threefry2x32"))


@partial(jax.jit, static_argnums=(0, 1))
def _apply(family: Family, method: Method, values: Array) -> tuple[Array, Array]:
    """`values` has the rows: argument, linear predictor, weight, then the parameters."""

    def one(argument: Array, linear: Array, weight: Array, *parameters: Array) -> tuple:
        found = family.at(linear, weight, **dict(zip(family.parameters, parameters, strict=True)))
        return jnp.asarray(method(found, argument), float), is_valid(found)

    return jax.vmap(one)(*values)


@lru_cache(64)
def _has(family: Family, method: Method) -> bool:
    try:
        jax.eval_shape(partial(_apply, family, method), np.ones((3 + len(family.parameters), 1)))
    except (NotImplementedError, ImportError):
        return False
    return True


def _from_valid_draws(results: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Let a row's other draws stand in for those that put it out of the family's range."""
    count, first = valid.sum(axis=-1, keepdims=True), np.argsort(~valid, axis=-1, kind="stable")
    others = np.take_along_axis(first, np.arange(valid.shape[-1]) % np.maximum(count, 1), axis=-1)
    found = np.where(valid, results, np.take_along_axis(results, others, axis=-1))
    return np.where(count > 0, found, np.nan)


class ThroughJax(Outcomes):
    def __init__(self, family: Family, parameters: Parameters) -> None:
        self._family, self._parameters = family, [parameters[each] for each in family.parameters]

    def _map(self, method: Method, *arrays: np.ndarray | float) -> np.ndarray:
        """`method` at each (argument, linear predictor, weight), in chunks of a fixed size."""
        columns = np.broadcast_arrays(*arrays, *self._parameters)
        values, found = np.array(columns, float).reshape(len(columns), -1), [np.empty((2, 0))]
        size = _CHUNKS[values.shape[1] > 8 * _CHUNKS[0]]
        with jax.enable_x64(True):
            for start in range(0, values.shape[1], size):
                chunk = values[:, start : start + size]
                padded = np.pad(chunk, ((0, 0), (0, size - chunk.shape[1])), "edge")
                found.append(np.array(_apply(self._family, method, padded))[:, : chunk.shape[1]])
        results, valid = np.hstack(found).reshape(2, *columns[0].shape)
        if method in (_mean, _mean_of_quantiles) and not np.isfinite(results[valid > 0]).all():
            warn(
                f"The {self._family.label} distribution has no finite mean at some of its "
                "parameters, and predictions and effects are means. Use `predictive_draws`."
            )
        return results if valid.all() else _from_valid_draws(results, valid > 0)

    def mean(self, linear: np.ndarray, weights: np.ndarray) -> np.ndarray:
        for method in (_mean, _mean_of_quantiles):
            if _has(self._family, method):
                return self._map(method, 0.0, linear, weights)
        raise ProbregError(
            f"Predictions are the mean of the {self._family.label} distribution, which defines "
            "neither `mean` nor `icdf`. Give it one of them."
        )

    def log_density(self, y: np.ndarray, linear: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self._map(_log_density, y, linear, weights)

    def _cdf(self, y: np.ndarray, linear: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """`y` may have further axes in front."""
        if _has(self._family, _cdf):
            return self._map(_cdf, y, linear, weights)
        repeats = -(-_SIMULATIONS // linear.shape[1])
        below = sum(
            (self._repeated(linear, weights, at, min(at + 100, repeats)) <= y[..., None, :, :]).sum(
                -3
            )
            for at in range(0, repeats, 100)
        )
        return below / repeats + np.zeros(linear.shape)

    def _repeated(
        self, linear: np.ndarray, weights: np.ndarray, start: int, stop: int
    ) -> np.ndarray:
        """(repeats, rows, draws), with the same seeds in every row."""
        draws = linear.shape[1]
        seeds = np.arange(start * draws, stop * draws).reshape(-1, 1, draws)
        return self._map(_draw, seeds, linear, weights)

    def above(self, y: np.ndarray, linear: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return 1 - self._cdf(y, linear, weights)

    def _step(self, y: np.ndarray, linear: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The cdf just below `y`, and at it."""
        return self._cdf(np.array([y - 1e-14 * np.abs(y) - 1e-300, y]), linear, weights)

    def is_atom(self, y: np.ndarray, linear: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.diff(self._step(y, linear, weights), axis=0)[0] > 1e-4

    def place(self, y: np.ndarray, linear: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return within_step(y, linear, *self._step(y, linear, weights))

    def simulate(
        self, rng: np.random.Generator, linear: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        return self._map(_draw, rng.integers(2**52, size=linear.shape), linear, weights)

    def spread(self, linear: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if _has(self._family, _quantile):
            return self._map(_quantile, strata(linear.shape[1]), linear, weights)
        return np.hstack(list(self._repeated(linear, weights, 0, _REPEATS)))

    def standardised(self, y: np.ndarray, linear: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Randomised quantile residuals (Dunn and Smyth, 1996)."""
        least = 1e-15 if _has(self._family, _cdf) else 0.5 / _SIMULATIONS
        return special.ndtri(self.place(y, linear, weights).clip(least, 1 - least))
