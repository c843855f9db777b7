"""What a prior must provide, before and after it meets the data."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from probreg.families import Family
from probreg.formula.encoding import Encoder
from probreg.linalg.rank import exact_repeats
from probreg.linalg.reduction import Reduction
from probreg.priors.sigma import Gamma, Reciprocal, SigmaPrior
from probreg.support.lazy import dist, jnp, numpyro

WIDTH = 2.5  # of the default priors, in standard deviations of the outcome
_BELOW_RESIDUALS = 30


class Scales(NamedTuple):
    """All that a prior takes from the outcome, less its offset.

    `noise` is sigma if no slope explains anything, and `least_noise` is smaller than any sigma
    that the residuals allow. Where no row is spare to show that, the two are equal.
    `repeats` counts the rows of a wide table that copy others.
    """

    center: float
    sd: float
    noise: float
    least_noise: float
    repeats: int = 0

    @classmethod
    def of(cls, data: Reduction) -> "Scales":
        noise = data.noise_scale
        least = min(data.rough_sigma, noise) / _BELOW_RESIDUALS if data.df > data.p else noise
        return cls(float(data.mean[-1]), float(data.sd[-1]), noise, least, exact_repeats(data))

    @property
    def sigma_prior(self) -> SigmaPrior:
        if self.repeats:
            # Each would multiply the likelihood by 1 / sigma, and so prove the noise to be zero.
            return Gamma(self.repeats + 1.0, self.noise)
        return Reciprocal(self.least_noise, self.noise)


class Slopes(ABC):
    """The prior of the slopes for one design."""

    @abstractmethod
    def sample(self, sigma: Any) -> Any:
        """Draw the slopes, in the data's units, inside the NumPyro program."""

    @property
    def engine(self) -> str:
        """The fastest engine for Gaussian noise."""
        return "nuts"

    @property
    def near_gaussian(self) -> bool:
        """Whether plenty of rows make the posterior of all its sites close to normal."""
        return False

    @property
    def is_proper(self) -> bool:
        return True


@dataclass(frozen=True, eq=False)
class Level:
    """The mean outcome at the predictors' means: Normal(center, scale), or flat if scale is None.

    Under Gaussian noise the data inform it apart from the slopes, through `observed` alone.
    """

    center: float
    scale: float | None
    observed: float
    weight: float
    predictor_means: np.ndarray

    @classmethod
    def of(cls, data: Reduction, scales: Scales, flat: bool) -> "Level | None":
        if not data.intercept:
            return None
        scale = None if flat else WIDTH * scales.sd
        return cls(scales.center, scale, float(data.mean[-1]), data.weight, data.mean[:-1])

    def given(self, sigma: Any) -> tuple[Any, Any]:
        """Its posterior mean and standard deviation under Gaussian noise."""
        variance = sigma**2 / self.weight
        pull = 0.0 if self.scale is None else variance / (variance + self.scale**2)
        keep = 1.0 if self.scale is None else self.scale**2 / (variance + self.scale**2)
        return self.observed + pull * (self.center - self.observed), (keep * variance) ** 0.5

    def log_marginal(self, sigma: Any) -> Any:
        if self.scale is None:
            return 0.0
        variance = sigma**2 / self.weight + self.scale**2
        return -0.5 * (np.log(variance) + (self.observed - self.center) ** 2 / variance)

    def sample(self, sigma: Any) -> Any:
        from probreg.priors.densities import flat

        mean, sd = self.given(sigma)
        if self.scale is None:
            return mean + sd * numpyro.sample("_level", flat(lambda z: jnp.log(sd)))
        white = dist.Normal((self.center - mean) / sd, self.scale / sd)
        return mean + sd * numpyro.sample("_level", white)

    def describe(self) -> str:
        if self.scale is None:
            return "Intercept ~ flat"
        return f"Intercept, at the predictors' means ~ Normal({self.center:.5g}, {self.scale:.4g})"


@dataclass(frozen=True, eq=False)
class JointPrior:
    """The prior of every parameter. Without a `level`, `slopes` covers every coefficient."""

    slopes: Slopes
    level: Level | None
    sigma: SigmaPrior

    def coefficients(self, sigma: Any) -> Any:
        slopes = self.slopes.sample(sigma)
        if self.level is None:
            return slopes
        intercept = self.level.sample(sigma) - jnp.dot(self.level.predictor_means, slopes)
        return jnp.concatenate([intercept[None], slopes])

    def draw_intercept(self, slopes: np.ndarray, sigma: np.ndarray, rng: Any) -> np.ndarray:
        """Complete posterior draws of the slopes, under Gaussian noise."""
        if self.level is None:
            return slopes
        level = rng.normal(*self.level.given(sigma))
        intercept = level - slopes @ self.level.predictor_means
        return np.concatenate([intercept[..., None], slopes], axis=-1)

    def log_sigma_density(self, sigma: np.ndarray) -> np.ndarray:
        """The prior density of log sigma, times what the level's data add to it."""
        density = self.sigma.log_density(sigma) + np.log(sigma)
        return density + self.level.log_marginal(sigma) if self.level else density

    @property
    def is_proper(self) -> bool:
        flat_level = self.level is not None and self.level.scale is None
        return self.slopes.is_proper and self.sigma.is_proper and not flat_level


class Prior(ABC):
    """A prior as the user writes it, before any data."""

    #: Priors that barely shrink treat aliased columns, and too few rows, as the MLE does.
    shrinks: ClassVar[bool] = True

    @abstractmethod
    def bind(self, data: Reduction, encoder: Encoder, scales: Scales) -> JointPrior:
        """The prior of the slopes in `data`, with its default prior for sigma."""

    @abstractmethod
    def describe(self, joint: JointPrior) -> list[str]:
        """The slopes' prior in words and numbers."""

    def check(self, names: list[str], intercept: bool, family: Family) -> None:  # noqa: B027
        """Refuse a model that the prior doesn't fit. `names` are all the coefficients."""
