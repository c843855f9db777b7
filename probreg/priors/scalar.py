"""Priors for one parameter, such as sigma: for the program, and in NumPy for the fast engines."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from probreg.families import distributions
from probreg.support.lazy import dist, jax, jnp

if TYPE_CHECKING:
    from jax import Array
    from numpyro.distributions import Distribution


class ScalarPrior(ABC):
    is_proper = True

    @abstractmethod
    def distribution(self) -> Distribution:
        """For the NumPyro program."""

    @abstractmethod
    def log_density(self, value: np.ndarray) -> np.ndarray:
        """For the NumPy engines, up to a constant."""

    @abstractmethod
    def describe(self, name: str) -> str: ...

    @property
    def bounds(self) -> tuple[float, float]:
        return 0.0, np.inf

    @property
    def interior(self) -> tuple[float, float]:
        """The bounds of a positive parameter, moved just inside the support."""
        low, high = self.bounds
        return low * (1 + 1e-12), high * (1 - 1e-12)

    def at(self, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For a positive parameter, from unconstrained numbers: its values, and their density."""
        low, high = self.bounds
        log_gap = free if np.isinf(high) else np.log(high - low) - np.logaddexp(0, -free)
        value = low + np.exp(log_gap)
        log_slope = log_gap if np.isinf(high) else log_gap - np.logaddexp(0, free)
        return value, self.log_density(value) + log_slope

    def free(self, value: float) -> float:
        """Undo `at`, for the nearest value that is well within the bounds."""
        low, high = self.bounds
        if np.isinf(high):
            return float(np.log(max(value - low, 0.01 * low)))
        share = np.clip((value - low) / (high - low), 0.01 * low / high + 1e-300, 0.95)
        return float(np.log(share / (1 - share)))


@dataclass(frozen=True)
class Reciprocal(ScalarPrior):
    """1 / sigma between `low` and `high`, made proper: flat below, and exponential above.

    It is the Exponential whose mean is log-uniform between the two.
    """

    low: float
    high: float

    def distribution(self) -> Distribution:
        from probreg.priors.densities import Density

        def draw(key: Array) -> Array:
            share, size = jax.random.split(key)
            mean = self.low * (self.high / self.low) ** jax.random.uniform(share)
            return mean * jax.random.exponential(size)

        return Density(lambda sigma: self.log_density(sigma, jnp), draw, dist.constraints.positive)

    def log_density(self, value: np.ndarray, numpy: ModuleType = np) -> np.ndarray:
        gap = self.high / self.low - 1 + 1e-12  # keeps the limit where the two are equal
        scaled = value / self.high
        return numpy.log(-numpy.expm1(-gap * scaled) / (value * numpy.log1p(gap))) - scaled

    def describe(self, name: str) -> str:
        if self.low == self.high:
            return f"{name} ~ Exponential(mean {self.high:.4g})"
        span = f"from {self.low:.2g} to {self.high:.4g}"
        return f"p({name}) ∝ 1 / {name} {span}; flat below, exponential above"


@dataclass(frozen=True)
class Gamma(ScalarPrior):
    """Of the value less `low`."""

    shape: float
    scale: float
    low: float = field(default=0.0, metadata={"static": True})

    def distribution(self) -> Distribution:
        return distributions.shifted_gamma(self.shape, self.scale, self.low)

    def log_density(self, value: np.ndarray) -> np.ndarray:
        return (self.shape - 1) * np.log(value - self.low) - value / self.scale

    @property
    def bounds(self) -> tuple[float, float]:
        return self.low, np.inf

    def describe(self, name: str) -> str:
        return (
            f"{name} ~ Gamma(shape {self.shape:g}, scale {self.scale:.4g}), so that rows which "
            "repeat others exactly are no evidence of zero noise"
        )


@dataclass(frozen=True)
class Exponential(ScalarPrior):
    mean: float

    def distribution(self) -> Distribution:
        return dist.Exponential(1 / self.mean)

    def log_density(self, value: np.ndarray) -> np.ndarray:
        return -value / self.mean

    def describe(self, name: str) -> str:
        return f"{name} ~ Exponential(mean {self.mean:.4g})"


@dataclass(frozen=True)
class LogNormal(ScalarPrior):
    loc: float
    scale: float

    def distribution(self) -> Distribution:
        return dist.LogNormal(self.loc, self.scale)

    def log_density(self, value: np.ndarray) -> np.ndarray:
        return -(((np.log(value) - self.loc) / self.scale) ** 2) / 2 - np.log(value)

    def describe(self, name: str) -> str:
        return f"{name} ~ LogNormal({self.loc:g}, {self.scale:g})"

    def free(self, value: float) -> float:
        return float(np.clip(np.log(value), self.loc - 3 * self.scale, self.loc + 3 * self.scale))


@dataclass(frozen=True)
class Uniform(ScalarPrior):
    low: float
    high: float

    def distribution(self) -> Distribution:
        return dist.Uniform(self.low, self.high)

    def log_density(self, value: np.ndarray) -> np.ndarray:
        return np.zeros_like(value)

    def describe(self, name: str) -> str:
        return f"{name} ~ Uniform({self.low:g}, {self.high:g})"

    @property
    def bounds(self) -> tuple[float, float]:
        return self.low, self.high


@dataclass(frozen=True)
class LKJ(ScalarPrior):
    """The prior of a block's correlations. As a distribution, it is that of a block of two."""

    concentration: float

    def distribution(self) -> Distribution:
        beta = dist.Beta(self.concentration, self.concentration)
        return dist.TransformedDistribution(beta, dist.transforms.AffineTransform(-1, 2))

    def log_density(self, value: np.ndarray) -> np.ndarray:
        return (self.concentration - 1) * np.log1p(-(value**2))

    def describe(self, name: str) -> str:
        return f"{name} ~ LKJ({self.concentration:g})"


@dataclass(frozen=True)
class HalfCauchy(ScalarPrior):
    scale: float

    def distribution(self) -> Distribution:
        return dist.HalfCauchy(self.scale)

    def log_density(self, value: np.ndarray) -> np.ndarray:
        return -2 * np.log(np.hypot(1, value / self.scale))

    def describe(self, name: str) -> str:
        return f"{name} ~ HalfCauchy({self.scale:.4g})"


@dataclass(frozen=True)
class Power(ScalarPrior):
    """The improper density sigma^(k - 1) exp(-sse / 2 sigma²). By default, 1 / sigma."""

    k: float = 0.0
    sse: float = 0.0

    is_proper = False

    def distribution(self) -> Distribution:
        from probreg.priors.densities import Density

        return Density(lambda sigma: self.log_density(sigma, jnp), None, dist.constraints.positive)

    def log_density(self, value: np.ndarray, numpy: ModuleType = np) -> np.ndarray:
        return (self.k - 1) * numpy.log(value) - 0.5 * self.sse / value**2

    def describe(self, name: str) -> str:
        power = f"{name}^{self.k - 1:.4g}" if self.k else f"1 / {name}"
        return f"p({name}) ∝ {power}" + (f" exp(−{self.sse / 2:.4g} / {name}²)" if self.sse else "")


@dataclass(frozen=True, eq=False)
class Given(ScalarPrior):
    """A NumPyro distribution, the user's own or a family's."""

    given: Distribution

    def distribution(self) -> Distribution:
        return self.given

    def log_density(self, value: np.ndarray) -> np.ndarray:
        from probreg.priors.densities import log_prob_or_minus_infinity

        # JAX compiles once for each shape, so there are few of them.
        padded = np.resize(value, 16 ** math.ceil(math.log(max(np.size(value), 2), 16)))
        with jax.enable_x64(True):
            found = np.asarray(log_prob_or_minus_infinity(self.given, padded))
        found = found[: np.size(value)].reshape(np.shape(value))
        return np.where(np.isnan(found), -np.inf, found)

    def describe(self, name: str) -> str:
        return f"{name} ~ {distributions.show(self.given)}"

    @property
    def is_proper(self) -> bool:  # type: ignore[override]
        return not distributions.is_improper(self.given)

    @cached_property
    def bounds(self) -> tuple[float, float]:  # type: ignore[override]
        return distributions.bounds(self.given)


@dataclass(frozen=True, eq=False)
class Unstored(ScalarPrior):
    """What a saved fit keeps of a distribution that its numbers don't define."""

    text: str

    def distribution(self) -> Distribution:
        raise distributions.not_stored(self.text)

    def log_density(self, value: np.ndarray) -> np.ndarray:
        raise distributions.not_stored(self.text)

    def describe(self, name: str) -> str:
        return f"{name} ~ {self.text}"
