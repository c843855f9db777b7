"""Shrinkage priors as Gaussian scale mixtures: theta_j ~ Normal(0, sigma · tau · √v_j)."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from probreg.design.reduction import Reduction
from probreg.lazy import dist, numpyro
from probreg.priors.base import Slopes


def standardised(data: Reduction, standardize: bool) -> tuple[Reduction, np.ndarray]:
    """The data with each column divided by its unit, and those units."""
    units = np.ones(data.p + 1)
    if standardize:
        # A constant column has no spread; its size keeps the prior free of units all the same.
        size = np.where(data.constant, np.abs(data.mean), data.sd)[:-1]
        units[:-1] = np.where(size > 0, size, 1)
    return replace(data, R=data.R / units, mean=data.mean / units), units[:-1]


@dataclass(frozen=True, eq=False)
class Shrinkage(Slopes):
    """Slopes theta / units, with a global scale that is HalfCauchy(tau_scale) or set by `lam`."""

    units: np.ndarray
    tau_scale: float
    lam: float | None

    def tau_given(self, sigma: Any) -> Any:
        """The global scale that `lam` implies."""
        raise NotImplementedError

    def implied(self, sigma: Any, tau: Any) -> dict[str, Any]:
        """Quantities to report beside a learned global scale."""
        return {}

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

    @property
    def start(self) -> dict[str, float]:
        return {"tau": self.tau_scale}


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
        """The prior density of log v, up to a factor."""

    @property
    def engine(self) -> str:
        return "gibbs"
