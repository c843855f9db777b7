"""Shrinkage priors as Gaussian scale mixtures: theta_j ~ Normal(0, sigma · tau · √v_j)."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from probreg.priors.base import Slopes, Variances
from probreg.priors.scalar import ScalarPrior
from probreg.support.lazy import dist, jnp, numpyro

if TYPE_CHECKING:
    from jax import Array
    from numpyro.distributions import Distribution


@dataclass(frozen=True, eq=False, kw_only=True)
class Shrinkage(Slopes):
    """Slopes with a global scale tau, of about `tau_scale`, that has a prior or is set by `lam`."""

    tau_scale: float
    tau: ScalarPrior
    lam: float | None = None

    def tau_given(self, sigma: np.ndarray) -> np.ndarray:
        """The global scale that `lam` implies."""
        raise NotImplementedError

    def implied(self, sigma: np.ndarray, tau: np.ndarray) -> dict[str, np.ndarray]:
        """Quantities to report beside a learned global scale."""
        return {}

    def sample_scale(self, sigma: Array) -> Array:
        """Sigma times tau."""
        if self.lam is not None:
            return jnp.multiply(sigma, self.tau_given(sigma))  # type: ignore[arg-type]
        tau = numpyro.sample("tau", self.tau.distribution())
        for name, value in self.implied(sigma, tau).items():  # type: ignore[arg-type]
            numpyro.deterministic(name, value)
        return sigma * tau

    def log_tau_density(self, tau: np.ndarray) -> np.ndarray:
        """The prior density of log tau, up to a constant."""
        return self.tau.log_density(tau) + np.log(tau)


class Mixture(Shrinkage):
    """Shrinkage with a local variance v for each slope, which the Gibbs engine samples."""

    variances: ClassVar[Variances] = "local"
    #: Heavy tails let a slope be either nil or large, and the sampler must jump between the two.
    heavy_tailed: ClassVar[bool] = False

    @abstractmethod
    def local_prior(self) -> Distribution:
        """The distribution of √v, for the program."""

    @abstractmethod
    def draw_local(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """Local variances from their prior."""

    @abstractmethod
    def local_density(self, v: np.ndarray) -> np.ndarray:
        """The prior density of log v."""

    def distribution(self, sigma: Array) -> Distribution:
        local = numpyro.sample("_local", self.local_prior().expand([self.coding.size]).to_event(1))
        return dist.Normal(jnp.zeros_like(local), self.sample_scale(sigma) * local).to_event(1)

    def update_local(self, rng: np.random.Generator, b: np.ndarray, v: np.ndarray) -> np.ndarray:
        """A Markov step for v, given b = theta / (sigma · tau). By default, Metropolis in log v."""
        for size in (2.0, 0.7):
            both = np.array([v, v * rng.lognormal(0, size, v.shape)])
            height = self.local_density(both) * np.exp(b * b / 2 * (1 / v - 1 / both)) / both**0.5
            v = np.where(rng.random(v.shape) * height[0] < height[1], both[1], v)
        return v
