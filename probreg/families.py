"""The noise distributions. In each, `sigma` is the scale, and `z` is a residual divided by it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import special

from probreg.support import arguments
from probreg.support.lazy import dist, numpyro


@dataclass(frozen=True)
class Family(ABC):
    """A noise distribution, for the NumPyro program and, standardised, for NumPy.

    The methods' `df` is a value of the degrees of freedom, or None in a family without any.
    """

    name: ClassVar[str]
    label: ClassVar[str]
    effect: ClassVar[str]
    sigma_meaning: ClassVar[str]

    @abstractmethod
    def distribution(self, mean: Any, scale: Any) -> Any:
        """The NumPyro distribution of the outcome."""

    @abstractmethod
    def describe(self, mean: str, scale: str) -> list[str]:
        """The distribution in words, then any prior of its own."""

    @abstractmethod
    def log_density(self, z: Any, df: Any = None) -> Any: ...

    @abstractmethod
    def cdf(self, z: Any, df: Any = None) -> Any: ...

    @abstractmethod
    def quantile(self, probability: Any, df: Any = None) -> Any: ...

    @abstractmethod
    def row_weight(self, z: Any, df: Any = None) -> Any:
        """How much the fit heeds a row, from 0 to 1, compared with one that it fits well."""

    @abstractmethod
    def pull(self, z: Any, df: Any = None) -> Any:
        """The row's pull on the coefficients, scaled to have variance 1 if the family is right."""

    @abstractmethod
    def variance(self, df: Any = None) -> Any:
        """Of noise with scale 1."""

    @abstractmethod
    def noise(self, rng: np.random.Generator, shape: Any, df: Any = None) -> np.ndarray:
        """Random noise of scale 1."""


@dataclass(frozen=True)
class Gaussian(Family):
    """Normal noise, whose maximum-likelihood fit is least squares."""

    name = "gaussian"
    label = "Gaussian"
    effect = "under which a row pulls harder the farther out it lies"
    sigma_meaning = "the standard deviation of the noise"

    def distribution(self, mean: Any, scale: Any) -> Any:
        return dist.Normal(mean, scale)

    def describe(self, mean: str, scale: str) -> list[str]:
        return [f"Normal({mean}, {scale})"]

    def log_density(self, z: Any, df: Any = None) -> Any:
        return -0.5 * (z * z + np.log(2 * np.pi))

    def cdf(self, z: Any, df: Any = None) -> Any:
        return special.ndtr(z)

    def quantile(self, probability: Any, df: Any = None) -> Any:
        return special.ndtri(probability)

    def row_weight(self, z: Any, df: Any = None) -> Any:
        return np.ones_like(z)

    def pull(self, z: Any, df: Any = None) -> Any:
        return z

    def variance(self, df: Any = None) -> Any:
        return 1.0

    def noise(self, rng: np.random.Generator, shape: Any, df: Any = None) -> np.ndarray:
        return rng.standard_normal(shape)


@dataclass(frozen=True)
class Laplace(Family):
    """Double-exponential noise, whose maximum-likelihood fit is least absolute deviations."""

    name = "laplace"
    label = "Laplace"
    effect = "which fits the median: a far row pulls no harder than a near one"
    sigma_meaning = "the mean absolute size of the noise; its standard deviation is √2 sigma"

    def distribution(self, mean: Any, scale: Any) -> Any:
        return dist.Laplace(mean, scale)

    def describe(self, mean: str, scale: str) -> list[str]:
        return [f"Laplace({mean}, {scale})"]

    def log_density(self, z: Any, df: Any = None) -> Any:
        return -np.abs(z) - np.log(2)

    def cdf(self, z: Any, df: Any = None) -> Any:
        tail = 0.5 * np.exp(-np.abs(z))
        return np.where(z < 0, tail, 1 - tail)

    def quantile(self, probability: Any, df: Any = None) -> Any:
        tail = np.minimum(probability, 1 - probability)
        return np.sign(0.5 - probability) * np.log(2 * tail)

    def row_weight(self, z: Any, df: Any = None) -> Any:
        return 1 / np.maximum(np.abs(z), 1)

    def pull(self, z: Any, df: Any = None) -> Any:
        return np.clip(1e6 * z, -1, 1)  # the sign, but zero for a row that is fitted exactly

    def variance(self, df: Any = None) -> Any:
        return 2.0

    def noise(self, rng: np.random.Generator, shape: Any, df: Any = None) -> np.ndarray:
        return rng.laplace(size=shape)


@dataclass(frozen=True)
class StudentT(Family):
    """Heavy-tailed noise, which discounts outliers.

    Parameters
    ----------
    df
        The degrees of freedom. By default they are learned, under ``df ~ 1 + Gamma(2, 0.1)``.
    """

    df: float | None = None

    name = "student_t"
    label = "Student-t"
    effect = "under which a row counts for less the farther out it lies"
    sigma_meaning = (
        "the scale of the noise; its standard deviation is sigma √(df / (df − 2)) when df > 2"
    )

    def __post_init__(self) -> None:
        if self.df is not None:
            object.__setattr__(self, "df", arguments.positive("df", self.df))

    def distribution(self, mean: Any, scale: Any) -> Any:
        df = self.df
        if df is None:
            df = numpyro.deterministic("df", 1 + numpyro.sample("_df", dist.Gamma(2.0, 0.1)))
        return dist.StudentT(df, mean, scale)

    def describe(self, mean: str, scale: str) -> list[str]:
        if self.df is None:
            return [f"StudentT(df, {mean}, {scale})", "df ~ 1 + Gamma(shape 2, rate 0.1)"]
        return [f"StudentT({self.df:g}, {mean}, {scale})"]

    def log_density(self, z: Any, df: Any = None) -> Any:
        constant = -special.betaln(0.5, df / 2) - 0.5 * np.log(df)
        return constant - (df + 1) / 2 * np.log1p(z * z / df)

    def cdf(self, z: Any, df: Any = None) -> Any:
        return special.stdtr(df, z)

    def quantile(self, probability: Any, df: Any = None) -> Any:
        return special.stdtrit(df, probability)

    def row_weight(self, z: Any, df: Any = None) -> Any:
        return df / (df + z * z)

    def pull(self, z: Any, df: Any = None) -> Any:
        return z * np.sqrt((df + 1) * (df + 3)) / (df + z * z)

    def variance(self, df: Any = None) -> Any:
        with np.errstate(divide="ignore"):
            return df / np.maximum(df - 2, 0)

    def noise(self, rng: np.random.Generator, shape: Any, df: Any = None) -> np.ndarray:
        return rng.standard_t(df, shape)


FAMILIES: dict[str, type[Family]] = {each.name: each for each in (Gaussian, Laplace, StudentT)}


def as_family(family: str | Family) -> Family:
    if isinstance(family, Family):
        return family
    return FAMILIES[arguments.one_of("family", family, FAMILIES)]()


def given_df(family: Family) -> float | None:
    """The degrees of freedom, if the family has them and they aren't learned."""
    return family.df if isinstance(family, StudentT) else None
