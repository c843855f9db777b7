"""Priors for the noise scale."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from probreg.priors import distributions
from probreg.support.errors import ProbregError
from probreg.support.lazy import dist, jax, jnp


class SigmaPrior(ABC):
    @abstractmethod
    def distribution(self) -> Any:
        """For the NumPyro program."""

    @abstractmethod
    def log_density(self, sigma: np.ndarray) -> np.ndarray:
        """For the NumPy engines, up to a constant."""

    @abstractmethod
    def describe(self) -> str: ...

    @property
    def is_proper(self) -> bool:
        return True

    @property
    def bounds(self) -> tuple[float, float]:
        return 0.0, np.inf

    @property
    def interior(self) -> tuple[float, float]:
        """The bounds, moved just inside the support."""
        low, high = self.bounds
        return low * (1 + 1e-12), high * (1 - 1e-12)


@dataclass(frozen=True)
class Reciprocal(SigmaPrior):
    """1 / sigma between `low` and `high`, made proper: flat below, and exponential above.

    It is the Exponential whose mean is log-uniform between the two.
    """

    low: float
    high: float

    def distribution(self) -> Any:
        from probreg.priors.densities import Density

        def draw(key: Any) -> Any:
            share, size = jax.random.split(key)
            mean = self.low * (self.high / self.low) ** jax.random.uniform(share)
            return mean * jax.random.exponential(size)

        return Density(lambda sigma: self._log_density(sigma, jnp), draw, dist.constraints.positive)

    def log_density(self, sigma: np.ndarray) -> np.ndarray:
        return self._log_density(sigma, np)

    def _log_density(self, sigma: Any, numpy: Any) -> Any:
        gap = self.high / self.low - 1 + 1e-12  # keeps the limit where the two are equal
        scaled = sigma / self.high
        return numpy.log(-numpy.expm1(-gap * scaled) / (sigma * numpy.log1p(gap))) - scaled

    def describe(self) -> str:
        if self.low == self.high:
            return f"sigma ~ Exponential(mean {self.high:.4g})"
        return (
            f"p(sigma) ∝ 1 / sigma from {self.low:.2g} to {self.high:.4g}; "
            "flat below, exponential above"
        )


@dataclass(frozen=True)
class Gamma(SigmaPrior):
    shape: float
    scale: float

    def distribution(self) -> Any:
        return dist.Gamma(self.shape, 1 / self.scale)

    def log_density(self, sigma: np.ndarray) -> np.ndarray:
        return (self.shape - 1) * np.log(sigma) - sigma / self.scale

    def describe(self) -> str:
        return (
            f"sigma ~ Gamma(shape {self.shape:g}, scale {self.scale:.4g}), so that rows which "
            "repeat others exactly are no evidence of zero noise"
        )


@dataclass(frozen=True)
class Power(SigmaPrior):
    """The improper density sigma^(k - 1) exp(-sse / 2 sigma²). By default, 1 / sigma."""

    k: float = 0.0
    sse: float = 0.0

    def distribution(self) -> Any:
        from probreg.priors.densities import flat

        return flat(lambda sigma: self._log_density(sigma, jnp), dist.constraints.positive)

    def log_density(self, sigma: np.ndarray) -> np.ndarray:
        return self._log_density(sigma, np)

    def _log_density(self, sigma: Any, numpy: Any) -> Any:
        return (self.k - 1) * numpy.log(sigma) - 0.5 * self.sse / sigma**2

    def describe(self) -> str:
        power = f"sigma^{self.k - 1:.4g}" if self.k else "1 / sigma"
        return f"p(sigma) ∝ {power}" + (f" exp(−{self.sse / 2:.4g} / sigma²)" if self.sse else "")

    @property
    def is_proper(self) -> bool:
        return False


@dataclass(frozen=True, eq=False)
class Given(SigmaPrior):
    """The user's own distribution."""

    given: Any

    def __post_init__(self) -> None:
        given = self.given
        distributions.require_continuous(given, "`sigma_prior`")
        if given.batch_shape or distributions.bounds(given)[0] < 0:
            raise ProbregError(
                f"`sigma_prior` must be one distribution of positive numbers, and "
                f"{distributions.show(given)} isn't. Use HalfNormal, Exponential, LogNormal or "
                "TruncatedNormal(..., low=0)."
            )

    def distribution(self) -> Any:
        return self.given

    def log_density(self, sigma: np.ndarray) -> np.ndarray:
        from probreg.priors.densities import log_prob_or_minus_infinity

        with jax.enable_x64(True):
            found = np.asarray(log_prob_or_minus_infinity(self.given, sigma))
        return np.where(np.isnan(found), -np.inf, found)

    def describe(self) -> str:
        return f"sigma ~ {distributions.show(self.given)}"

    @property
    def is_proper(self) -> bool:
        return not distributions.is_improper(self.given)

    @property
    def bounds(self) -> tuple[float, float]:
        return distributions.bounds(self.given)


def as_sigma_prior(given: Any) -> SigmaPrior:
    """The user's distribution, or the default of an earlier release that a saved fit kept."""
    return given if isinstance(given, SigmaPrior) else Given(given)


def is_users_own(sigma_prior: Any) -> bool:
    return sigma_prior is not None and not isinstance(sigma_prior, SigmaPrior)
