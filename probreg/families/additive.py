"""Families that add symmetric noise of scale `sigma`, with NumPy shortcuts."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from scipy import special

from probreg.families.base import Family, Outcomes, Parameters, strata, sum_of_logs
from probreg.families.distributions import shifted_gamma
from probreg.support import arguments
from probreg.support.lazy import dist, jnp

if TYPE_CHECKING:
    from jax import Array
    from jax.typing import ArrayLike
    from numpyro.distributions import Distribution

DF_PRIOR = 2.0, 10.0, 1.0  # a gamma's shape and scale, and the least df


class Noise(Outcomes):
    """Everything about additive noise, from its form with a scale of 1. `df` may be None."""

    def __init__(self, sigma: np.ndarray, df: np.ndarray | float | None = None) -> None:
        self._sigma, self._df = sigma, np.nan if df is None else df

    @abstractmethod
    def standard_log_density(self, z: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def standard_cdf(self, z: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def standard_quantile(self, probability: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def standard_draws(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray: ...

    @abstractmethod
    def variance(self) -> np.ndarray:
        """Of a row of weight 1."""

    def standard_log_likelihood(self, z: np.ndarray) -> np.ndarray:
        """Summed over the rows. It may overwrite `z`."""
        return self.standard_log_density(z).sum(axis=0)

    def standard_score(self, z: np.ndarray) -> np.ndarray:
        """The slope of the log density."""
        return (self.standard_log_density(z + 1e-6) - self.standard_log_density(z - 1e-6)) / 2e-6

    def mean(self, linear: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return linear

    def standardised(self, y: np.ndarray, linear: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return (y - linear) * np.sqrt(weights) / self._sigma

    def log_density(self, y: np.ndarray, linear: np.ndarray, weights: np.ndarray) -> np.ndarray:
        z = self.standardised(y, linear, weights)
        return self.standard_log_density(z) + np.log(weights) / 2 - np.log(self._sigma)

    def above(self, y: np.ndarray, linear: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self.standard_cdf(-self.standardised(y, linear, weights))

    def place(self, y: np.ndarray, linear: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self.standard_cdf(self.standardised(y, linear, weights))

    def simulate(
        self, rng: np.random.Generator, linear: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        return linear + weights**-0.5 * self._sigma * self.standard_draws(rng, linear.shape)

    @cached_property
    def _stratified(self) -> np.ndarray:
        return self._sigma * self.standard_quantile(strata(len(self._sigma)))

    def spread(self, linear: np.ndarray, weights: np.ndarray) -> np.ndarray:
        linear += self._stratified if (weights == 1).all() else weights**-0.5 * self._stratified
        return linear

    def normal_scores(self, z: np.ndarray) -> np.ndarray:
        return -np.sign(z) * special.ndtri(np.maximum(self.standard_cdf(-np.abs(z)), 1e-300))


class NormalNoise(Noise):
    def standard_log_density(self, z: np.ndarray) -> np.ndarray:
        return -0.5 * (z * z + np.log(2 * np.pi))

    def standard_cdf(self, z: np.ndarray) -> np.ndarray:
        return special.ndtr(z)

    def standard_quantile(self, probability: np.ndarray) -> np.ndarray:
        return special.ndtri(probability)

    def standard_draws(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.standard_normal(shape)

    def variance(self) -> np.ndarray:
        return self._sigma**2


class LaplaceNoise(Noise):
    def standard_log_density(self, z: np.ndarray) -> np.ndarray:
        return -np.abs(z) - np.log(2)

    def standard_log_likelihood(self, z: np.ndarray) -> np.ndarray:
        # The log density is a constant, a multiple of z and a multiple of its size.
        below, middle, above = self.standard_log_density(np.array([-1.0, 0.0, 1.0]))
        ones = np.ones(len(z))
        tilted = (above - below) / 2 * (ones @ z)
        return len(z) * middle + tilted + ((above + below) / 2 - middle) * (ones @ np.abs(z, out=z))

    def standard_cdf(self, z: np.ndarray) -> np.ndarray:
        tail = 0.5 * np.exp(-np.abs(z))
        return np.where(z < 0, tail, 1 - tail)

    def standard_quantile(self, probability: np.ndarray) -> np.ndarray:
        return np.sign(0.5 - probability) * np.log(2 * np.minimum(probability, 1 - probability))

    def standard_draws(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.laplace(size=shape)

    def variance(self) -> np.ndarray:
        return 2 * self._sigma**2

    def row_weight(self, z: np.ndarray) -> np.ndarray:
        return 1 / np.maximum(np.abs(z), 1)

    def pull(self, z: np.ndarray) -> np.ndarray:
        return np.clip(1e6 * z, -1, 1)  # the sign, but zero for a row that is fitted exactly


class StudentTNoise(Noise):
    def standard_log_density(self, z: np.ndarray) -> np.ndarray:
        return self._log_peak - (self._df + 1) / 2 * np.log1p(z * z / self._df)

    @cached_property
    def _log_peak(self) -> np.ndarray:
        return -special.betaln(0.5, self._df / 2) - 0.5 * np.log(self._df)

    def standard_log_likelihood(self, z: np.ndarray) -> np.ndarray:
        z *= z
        z += self._df
        logs = sum_of_logs(z) - len(z) * np.log(self._df)
        return len(z) * self._log_peak - (self._df + 1) / 2 * logs

    def standard_score(self, z: np.ndarray) -> np.ndarray:
        return -(self._df + 1) * z / (self._df + z * z)

    def standard_cdf(self, z: np.ndarray) -> np.ndarray:
        return special.stdtr(self._df, z)

    def standard_quantile(self, probability: np.ndarray) -> np.ndarray:
        return special.stdtrit(self._df, probability)

    def standard_draws(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.standard_t(self._df, shape)

    def variance(self) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return self._sigma**2 * self._df / np.maximum(self._df - 2, 0)

    def row_weight(self, z: np.ndarray) -> np.ndarray:
        return self._df / (self._df + z * z)

    def pull(self, z: np.ndarray) -> np.ndarray:
        return z * np.sqrt((self._df + 1) * (self._df + 3)) / (self._df + z * z)


@dataclass(frozen=True)
class Additive(Family):
    is_additive = True
    noise: ClassVar[type[Noise]]
    #: NumPyro's name for the distribution, whose last two arguments are a location and a scale.
    written: ClassVar[str]

    @property
    def parameters(self) -> tuple[str, ...]:
        return ("sigma",)

    def default_prior(self, name: str) -> Distribution | None:
        return None

    def distribution(
        self, location: Array, weights: ArrayLike, **parameters: ArrayLike
    ) -> Distribution:
        scale = parameters.pop("sigma") / jnp.sqrt(weights)
        return getattr(dist, self.written)(**self.fixed, **parameters, loc=location, scale=scale)

    def describe(self, linear: str, weights: str | None) -> str:
        shape = [*self.parameters[1:], *(f"{each:g}" for each in self.fixed.values())]
        scale = f"sigma / √{weights}" if weights else "sigma"
        return f"{self.written}({', '.join([*shape, linear, scale])})"

    def outcomes(self, parameters: Parameters) -> Noise:
        return self.noise(parameters["sigma"], parameters.get("df", self.fixed.get("df")))


@dataclass(frozen=True)
class Gaussian(Additive):
    """Normal noise, whose maximum-likelihood fit is least squares."""

    name, label, written, noise = "gaussian", "Gaussian", "Normal", NormalNoise
    effect = "under which a row pulls harder the farther out it lies"
    sigma_meaning = "the standard deviation of the noise"
    mle_title = "Least squares"
    reduces = True


@dataclass(frozen=True)
class Laplace(Additive):
    """Double-exponential noise, whose maximum-likelihood fit is least absolute deviations."""

    name, label, written, noise = "laplace", "Laplace", "Laplace", LaplaceNoise
    effect = "which fits the median: a far row pulls no harder than a near one"
    sigma_meaning = "the mean absolute size of the noise; its standard deviation is √2 sigma"
    mle_title = "Least absolute deviations"
    interpolates = True


@dataclass(frozen=True)
class StudentT(Additive):
    """Heavy-tailed noise, which discounts outliers.

    Parameters
    ----------
    df
        The degrees of freedom. By default they are learned, under ``df ~ 1 + Gamma(2, 0.1)``.
    """

    df: float | None = None

    name, label, written, noise = "student_t", "Student-t", "StudentT", StudentTNoise
    effect = "under which a row counts for less the farther out it lies"
    sigma_meaning = (
        "the scale of the noise; its standard deviation is sigma √(df / (df − 2)) when df > 2"
    )
    mle_title = "Student-t maximum likelihood"

    def __post_init__(self) -> None:
        if self.df is not None:
            object.__setattr__(self, "df", arguments.positive("df", self.df))

    @property
    def parameters(self) -> tuple[str, ...]:
        return ("sigma", "df") if self.df is None else ("sigma",)

    @property
    def fixed(self) -> dict[str, float]:
        return {} if self.df is None else {"df": self.df}

    def default_prior(self, name: str) -> Distribution | None:
        return None if name == "sigma" else shifted_gamma(*DF_PRIOR)

    def describe_prior(self, name: str) -> str:
        shape, scale, least = DF_PRIOR
        return f"{least:g} + Gamma(shape {shape:g}, rate {1 / scale:g})"
