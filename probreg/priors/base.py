"""What a prior must provide, before and after it meets the data."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple

import numpy as np

from probreg.formula.encoding import Encoder
from probreg.linalg.conditional import Conditional
from probreg.linalg.rank import exact_repeats
from probreg.linalg.reduction import Reduction
from probreg.priors.coding import Coding
from probreg.priors.scalar import Gamma, Reciprocal, ScalarPrior
from probreg.support.lazy import dist, jnp, numpyro

if TYPE_CHECKING:
    from jax import Array
    from numpyro.distributions import Distribution

Variances = Literal["fixed", "global", "local", "unknown"]

WIDTH = 2.5  # of the default priors, in standard deviations of the outcome
_BELOW_RESIDUALS = 30


class OutcomeScales(NamedTuple):
    """All that a prior takes from the outcome, less its offset, on the linear predictor's scale.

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
    def of(cls, data: Reduction) -> OutcomeScales:
        noise = data.noise_scale
        least = min(data.rough_sigma, noise) / _BELOW_RESIDUALS if data.total_df > data.p else noise
        return cls(float(data.mean[-1]), float(data.sd[-1]), noise, least, exact_repeats(data))

    def allowing(self, sigma: float) -> OutcomeScales:
        """With room for noise as small as groups or smooths may leave."""
        return self._replace(least_noise=min(self.least_noise, sigma / _BELOW_RESIDUALS))

    @property
    def sigma_prior(self) -> ScalarPrior:
        if self.repeats:
            # Each would multiply the likelihood by 1 / sigma, and so prove the noise to be zero.
            return Gamma(self.repeats + 1.0, self.noise)
        return Reciprocal(self.least_noise, self.noise)


@dataclass(frozen=True, eq=False, kw_only=True)
class Slopes(ABC):
    """The prior of theta, the coefficients of the columns in `coded`.

    `coding` turns theta into the slopes. The engines use `coded`; the program doesn't.
    """

    coding: Coding
    coded: Reduction = field(default=None, metadata={"traced": False})  # type: ignore[assignment]

    #: What sets theta's variances: nothing, one scale, or a scale each. NUTS whitens accordingly.
    variances: ClassVar[Variances] = "unknown"

    @abstractmethod
    def distribution(self, sigma: Array) -> Distribution | Array:
        """Theta's distribution, after sampling any sites of its own; or else theta itself."""

    def stand_in(self) -> tuple[np.ndarray, np.ndarray]:
        """The means and sds of a normal like it, at a global scale of 1, as `Conditional` takes."""
        return np.zeros(self.coding.size), np.ones(self.coding.size)

    @cached_property
    def conditional(self) -> Conditional:
        return Conditional.of(self.coded, *self.stand_in())

    @property
    def is_normal(self) -> bool:
        """Whether it is exactly its stand-in, given the global scale."""
        return False

    @property
    def near_normal(self) -> bool:
        """Whether plenty of rows make the posterior of all its sites close to normal."""
        return False

    @property
    def corners(self) -> bool:
        """Whether some theta has a Laplace prior that is fixed in advance."""
        return False

    @property
    def is_lasso(self) -> bool:
        """Whether every theta's prior is flat, or a normal or Laplace that is fixed in advance."""
        return False

    @property
    def is_proper(self) -> bool:
        return True


@dataclass(frozen=True, eq=False)
class CentredIntercept:
    """The linear predictor at the predictors' means: Normal(center, scale), or flat if no scale.

    Under Gaussian noise the data inform it apart from the slopes, through `observed` alone.
    """

    center: float
    scale: float | None
    observed: float
    weight: float
    predictor_means: np.ndarray

    @classmethod
    def of(cls, data: Reduction, scales: OutcomeScales, flat: bool) -> CentredIntercept | None:
        if not data.intercept:
            return None
        scale = None if flat else WIDTH * scales.sd
        return cls(scales.center, scale, float(data.mean[-1]), data.weight, data.mean[:-1])

    def distribution(self) -> Distribution:
        from probreg.priors.densities import Density

        if self.scale is None:
            return Density(jnp.zeros_like, None, dist.constraints.real)
        return dist.Normal(self.center, self.scale)

    def given(self, sigma: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Its posterior mean and standard deviation under Gaussian noise."""
        variance = sigma**2 / self.weight
        pull = 0.0 if self.scale is None else variance / (variance + self.scale**2)
        keep = 1.0 if self.scale is None else self.scale**2 / (variance + self.scale**2)
        mean = self.observed + pull * (self.center - self.observed)
        return mean, (keep * variance) ** 0.5  # type: ignore[return-value]

    def log_marginal(self, sigma: np.ndarray) -> np.ndarray | float:
        if self.scale is None:
            return 0.0
        variance = sigma**2 / self.weight + self.scale**2
        return -0.5 * (np.log(variance) + (self.observed - self.center) ** 2 / variance)

    def describe(self) -> str:
        if self.scale is None:
            return "Intercept ~ flat"
        return f"Intercept, at the predictors' means ~ Normal({self.center:.5g}, {self.scale:.4g})"


@dataclass(frozen=True, eq=False)
class JointPrior:
    """The coefficients' prior, and sigma's. With no `intercept`, `slopes` covers every one."""

    slopes: Slopes
    intercept: CentredIntercept | None
    sigma: ScalarPrior

    def sample(self, sigma: Array) -> Array:
        """The site `beta`. Where it has no density, it is a function of sites that do."""
        from probreg.priors.densities import Coefficients, with_intercept

        theta, coding = self.slopes.distribution(sigma), self.slopes.coding
        centre = self.intercept.distribution() if self.intercept else None
        means = self.intercept.predictor_means if self.intercept else np.empty(0)
        if isinstance(theta, dist.Distribution):
            if coding.size == coding.slopes:
                return numpyro.sample("beta", Coefficients(theta, coding, centre, means))
            theta = numpyro.sample("_effects", theta)
        height = centre and numpyro.sample("_centred_intercept", centre)
        return numpyro.deterministic("beta", with_intercept(height, coding.to_slopes(theta), means))

    def sites(
        self, theta: np.ndarray, sigma: np.ndarray, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        """Complete posterior draws of theta and sigma under Gaussian noise, by the same names."""
        coding = self.slopes.coding
        found = {"beta": coding.to_slopes(theta), "sigma": sigma}
        hidden = {"_effects": theta}
        if self.intercept:
            hidden["_centred_intercept"] = height = rng.normal(*self.intercept.given(sigma))
            intercept = height - found["beta"] @ self.intercept.predictor_means
            found["beta"] = np.concatenate([intercept[..., None], found["beta"]], axis=-1)
        return found if coding.size == coding.slopes else found | hidden

    def log_sigma_density(self, sigma: np.ndarray) -> np.ndarray:
        """The prior density of log sigma, times what the intercept's data add to it."""
        density = self.sigma.log_density(sigma) + np.log(sigma)
        return density + self.intercept.log_marginal(sigma) if self.intercept else density

    @property
    def is_proper(self) -> bool:
        """Of the coefficients."""
        return self.slopes.is_proper and not (self.intercept and self.intercept.scale is None)


class Prior(ABC):
    """A prior as the user writes it, before any data."""

    #: Priors that barely shrink treat aliased columns, and too few rows, as the MLE does.
    shrinks: ClassVar[bool] = True
    #: Whether its mode minimises SSE + lam · penalty, and whether that has exact zeros.
    is_penalty: ClassVar[bool] = False
    has_corner: ClassVar[bool] = False

    @property
    def given_lam(self) -> float | None:
        return None

    @property
    def parameters(self) -> tuple[str, ...]:
        """Its own parameters whose priors the user can replace."""
        return ()

    @property
    def sigma_note(self) -> str:
        return (
            f"Under {self!r} the columns can fit most of the noise, so sigma reflects lam "
            f"and not the noise. To estimate it, learn lam with {type(self).__name__}()."
        )

    @abstractmethod
    def bind(self, data: Reduction, encoder: Encoder, scales: OutcomeScales) -> JointPrior:
        """The prior of the slopes in `data`, with its default prior for sigma."""

    def describe(self, joint: JointPrior, sigma: str) -> list[str]:
        """The slopes' prior in words and numbers. `sigma` is what to call the noise scale."""
        return [f"slopes ~ {self!r}"]

    def check(self, names: list[str], intercept: bool) -> None:  # noqa: B027
        """Refuse a model that the prior doesn't fit. `names` are all the coefficients."""
