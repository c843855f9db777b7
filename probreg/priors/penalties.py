"""Ridge and the lasso: priors whose modes minimise SSE + lam · penalty."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from probreg.formula.encoding import Encoder
from probreg.linalg.reduction import Reduction
from probreg.priors.base import CentredIntercept, JointPrior, OutcomeScales, Prior, Variances
from probreg.priors.coding import SYMMETRIC, Standardize, recode, require_standardize, simplest
from probreg.priors.mixture import Mixture, Shrinkage
from probreg.priors.scalar import HalfCauchy, Power
from probreg.support import arguments
from probreg.support.errors import ProbregError
from probreg.support.lazy import dist, jnp

if TYPE_CHECKING:
    from jax import Array
    from numpyro.distributions import Distribution

_LAM_RANGE = 1e-100, 1e100


class PenalisedSlopes(Shrinkage):
    variances: ClassVar[Variances] = "global"
    #: The standard deviation of the prior with scale 1.
    spread: ClassVar[float]

    @property
    def near_normal(self) -> bool:
        return True


class RidgeSlopes(PenalisedSlopes):
    spread = 1.0

    def distribution(self, sigma: Array) -> Distribution:
        return dist.Normal(jnp.zeros(self.coding.size), self.sample_scale(sigma)).to_event(1)

    def tau_given(self, sigma: np.ndarray) -> np.ndarray:
        return 0 * sigma + self.lam**-0.5  # type: ignore[operator]

    def implied(self, sigma: np.ndarray, tau: np.ndarray) -> dict[str, np.ndarray]:
        return {"lam": 1 / tau**2}

    @property
    def is_normal(self) -> bool:
        return True


class LassoSlopes(PenalisedSlopes, Mixture):
    """A Laplace is a normal whose variance is exponential with mean 2 (Park and Casella, 2008)."""

    spread = 2**0.5
    variances: ClassVar[Variances] = "global"

    def distribution(self, sigma: Array) -> Distribution:
        return dist.Laplace(jnp.zeros(self.coding.size), self.sample_scale(sigma)).to_event(1)

    def local_prior(self) -> Distribution:
        return dist.Weibull(2**0.5, 2.0)

    def tau_given(self, sigma: np.ndarray) -> np.ndarray:
        return 2 * sigma / self.lam  # type: ignore[operator]

    def implied(self, sigma: np.ndarray, tau: np.ndarray) -> dict[str, np.ndarray]:
        return {"lam": 2 * sigma / tau}

    def draw_local(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.exponential(2, shape)

    def update_local(self, rng: np.random.Generator, b: np.ndarray, v: np.ndarray) -> np.ndarray:
        # 1 / v is inverse Gaussian. Drawing v itself stays accurate as b tends to zero.
        size, half = np.abs(b), 0.5 * rng.standard_normal(b.shape) ** 2
        root = size + half + np.sqrt(half * (half + 2 * size))
        return np.where(rng.random(b.shape) * (root + size) < root, root, b * b / root)

    def local_density(self, v: np.ndarray) -> np.ndarray:
        return v / 2 * np.exp(-v / 2)


@dataclass(frozen=True, repr=False)
class Penalty(Prior):
    lam: float | None = None
    standardize: Standardize | None = None

    slopes: ClassVar[type[PenalisedSlopes]]
    penalty: ClassVar[str]
    is_penalty = True

    def __post_init__(self) -> None:
        if self.lam is not None:
            object.__setattr__(self, "lam", arguments.positive("lam", self.lam))
            if not _LAM_RANGE[0] <= self.lam <= _LAM_RANGE[1]:
                raise ProbregError(f"`lam` must lie within {_LAM_RANGE}, got {self.lam}.")
        require_standardize(self.standardize)

    def __repr__(self) -> str:
        parts = [] if self.lam is None else [f"lam={self.lam:.6g}"]
        if self.standardize is not None:
            parts.append(f"standardize={self.standardize!r}")
        return f"{type(self).__name__}({', '.join(parts)})"

    @property
    def given_lam(self) -> float | None:
        return self.lam

    @property
    def parameters(self) -> tuple[str, ...]:
        return ("tau",) if self.lam is None else ()

    @property
    def standardizes(self) -> Standardize:
        if self.standardize is None:
            return SYMMETRIC if self.lam is None else False
        return self.standardize

    def on(self, encoder: Encoder) -> Penalty:
        """The same prior, with the plainest `standardize` that gives it on this design."""
        return type(self)(self.lam, simplest(self.standardizes, encoder))

    def at(self, lam: float | None) -> Penalty:
        """The same penalty on the same columns, with another lam."""
        return type(self)(lam, self.standardizes)

    def check(self, names: list[str], intercept: bool) -> None:
        if len(names) == intercept:
            raise ProbregError(f"{self!r} has no slopes to shrink. Add a predictor.")

    def bind(self, data: Reduction, encoder: Encoder, scales: OutcomeScales) -> JointPrior:
        """With a given lam, the model then adjusts sigma's prior to the penalised fit."""
        coded, coding = recode(data, encoder, self.standardizes)
        # At the hyperprior's median, the slopes together explain as much variance as the noise.
        variance = float(np.sum(coded.length[:-1] ** 2)) / max(data.total_df, 1) or 1.0
        scale = variance**-0.5 / self.slopes.spread
        slopes = self.slopes(
            coded=coded, coding=coding, tau_scale=scale, tau=HalfCauchy(scale), lam=self.lam
        )
        learned = self.lam is None
        sigma = scales.sigma_prior if learned else Power()
        return JointPrior(slopes, CentredIntercept.of(data, scales, flat=not learned), sigma)

    def describe(self, joint: JointPrior, sigma: str) -> list[str]:
        shrunk = joint.slopes.coding.describe(bool(self.standardizes))
        return [f"{shrunk} ~ {self.meaning().replace('sigma', sigma)}"]

    @abstractmethod
    def meaning(self) -> str:
        """The distribution of a slope."""

    @abstractmethod
    def sklearn_alpha(self, total_weight: float) -> float:
        """The `alpha` of scikit-learn's estimator of the same name."""

    def bridge(self, data: Reduction) -> list[str]:
        """A given lam as a penalty, as a prior and as scikit-learn's alpha."""
        spread = "sd" if data.intercept else "root mean square"
        weighted = "weighted " if data.weight != data.n or data.log_weight else ""
        columns = f" on columns divided by their {weighted}{spread}" if self.standardizes else ""
        if self.standardizes == SYMMETRIC:
            columns = " on standardised effects: every level, and products less lower-order terms"
        shrunk = "slope of those columns" if self.standardizes else "slope"
        alpha, those = self.sklearn_alpha(data.weight), columns and " on those columns"
        return [
            f"  its mode minimises SSE + {self.lam:.6g} {self.penalty}{columns}",
            f"  as a prior, each {shrunk} ~ {self.meaning()}",
            f"  in scikit-learn, {type(self).__name__}(alpha={alpha:.6g}){those}",
        ]


@dataclass(frozen=True, repr=False)
class Ridge(Penalty):
    """Gaussian shrinkage: ``beta[j] | sigma ~ Normal(0, sigma / sqrt(lam))``.

    The posterior mean and mode minimise ``SSE + lam * sum(beta**2)``.

    Parameters
    ----------
    lam
        The penalty. By default it is learned, as ``1 / tau**2`` with a half-Cauchy ``tau``.
    standardize
        Which columns' slopes are penalised: False for the design's own, True for those divided by
        their sds, and "symmetric" for standardised columns that depend on no reference level and
        no origin. By default "symmetric" if `lam` is learned, and False if it is given.
        Coefficients are always reported in the data's units.
    """

    slopes = RidgeSlopes
    penalty = "Σβ²"

    def meaning(self) -> str:
        return "Normal(0, sigma tau)" if self.lam is None else f"Normal(0, sigma / √{self.lam:.6g})"

    def sklearn_alpha(self, total_weight: float) -> float:
        return self.lam or np.nan


@dataclass(frozen=True, repr=False)
class Lasso(Penalty):
    """Laplace shrinkage: ``beta[j] | sigma ~ Laplace(0, 2 * sigma**2 / lam)``.

    The posterior mode minimises ``SSE + lam * sum(abs(beta))``, and has exact zeros.

    Parameters
    ----------
    lam
        The penalty. By default it is learned, as ``2 * sigma / tau`` with a half-Cauchy ``tau``.
    standardize
        As for `Ridge`.
    """

    slopes = LassoSlopes
    penalty = "Σ|β|"
    has_corner = True

    def meaning(self) -> str:
        return (
            "Laplace(0, sigma tau)"
            if self.lam is None
            else f"Laplace(0, 2 sigma² / {self.lam:.6g})"
        )

    def sklearn_alpha(self, total_weight: float) -> float:
        return (self.lam or np.nan) / (2 * total_weight)
