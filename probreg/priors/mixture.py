"""Shrinkage priors as Gaussian scale mixtures: theta_j ~ Normal(0, sigma · tau · √v_j)."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from probreg.linalg.reduction import Reduction
from probreg.priors.base import Slopes
from probreg.priors.coding import Coding
from probreg.support.lazy import dist, numpyro


@dataclass(frozen=True, eq=False)
class Shrinkage(Slopes):
    """Coefficients theta of the columns in `coded`, which `coding` turns into the slopes.

    Their global scale is HalfCauchy(tau_scale), or is set by `lam`.
    """

    coded: Reduction
    coding: Coding
    tau_scale: float
    lam: float | None

    def tau_given(self, sigma: Any) -> Any:
        """The global scale that `lam` implies."""
        raise NotImplementedError

    def implied(self, sigma: Any, tau: Any) -> dict[str, Any]:
        """Quantities to report beside a learned global scale."""
        return {}

    def in_theta(self, X: np.ndarray) -> np.ndarray:
        """The columns that theta multiplies."""
        return X @ self.coding.matrix

    def sample_tau(self, sigma: Any) -> Any:
        if self.lam is not None:
            return self.tau_given(sigma)
        tau = numpyro.sample("tau", dist.HalfCauchy(self.tau_scale))
        for name, value in self.implied(sigma, tau).items():
            numpyro.deterministic(name, value)
        return tau

    def log_tau_density(self, tau: np.ndarray) -> np.ndarray:
        """The prior density of log tau, up to a constant."""
        return -np.log(tau / self.tau_scale + self.tau_scale / tau)


@dataclass(frozen=True, eq=False)
class Mixture(Shrinkage):
    """Shrinkage with a local variance v for each slope, which the Gibbs engine samples."""

    #: Heavy tails let a slope be either nil or large, and the sampler must jump between the two.
    heavy_tailed: ClassVar[bool] = False

    @abstractmethod
    def draw_local(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """Local variances from their prior."""

    @abstractmethod
    def update_local(self, rng: np.random.Generator, b: np.ndarray, v: np.ndarray) -> np.ndarray:
        """A Markov step for v, given b = theta / (sigma · tau)."""

    @abstractmethod
    def local_density(self, v: np.ndarray) -> np.ndarray:
        """The prior density of log v."""

    @property
    def engine(self) -> str:
        return "gibbs"
