"""Ridge and the lasso: priors whose modes minimise SSE + lam · penalty."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from probreg.families import Family, Gaussian
from probreg.formula.encoding import Encoder
from probreg.linalg.conditional import Conditional
from probreg.linalg.reduction import Reduction
from probreg.priors.base import JointPrior, Level, Prior, Scales
from probreg.priors.coding import SYMMETRIC, Standardize, recode, require_standardize, simplest
from probreg.priors.mixture import Mixture, Shrinkage
from probreg.priors.sigma import Power
from probreg.support import arguments
from probreg.support.errors import ProbregError
from probreg.support.lazy import dist, jnp

_LAM_RANGE = 1e-100, 1e100


@dataclass(frozen=True, eq=False)
class PenalisedSlopes(Shrinkage):
    conditional: Conditional

    #: The standard deviation of the prior with scale 1.
    spread: ClassVar[float]

    @abstractmethod
    def distribution(self, scale: Any) -> Any: ...

    def sample(self, sigma: Any) -> Any:
        from probreg.priors.densities import sample_whitened

        scale, size = sigma * self.sample_tau(sigma), self.coding.size
        prior = self.distribution(scale).expand([size]).to_event(1)
        whitening = self.conditional.whitening(sigma, self.spread * scale, jnp)
        return self.coding.to_slopes(sample_whitened(prior.log_prob, prior.sample, whitening, size))

    @property
    def near_gaussian(self) -> bool:
        return True


@dataclass(frozen=True, eq=False)
class RidgeSlopes(PenalisedSlopes):
    spread = 1.0

    def distribution(self, scale: Any) -> Any:
        return dist.Normal(0.0, scale)

    def tau_given(self, sigma: Any) -> Any:
        return self.lam**-0.5  # type: ignore[operator]

    def implied(self, sigma: Any, tau: Any) -> dict[str, Any]:
        return {"lam": 1 / tau**2}

    @property
    def engine(self) -> str:
        return "exact"


@dataclass(frozen=True, eq=False)
class LassoSlopes(PenalisedSlopes, Mixture):
    """A Laplace is a normal whose variance is exponential with mean 2 (Park and Casella, 2008)."""

    spread = 2**0.5

    def distribution(self, scale: Any) -> Any:
        return dist.Laplace(0.0, scale)

    def tau_given(self, sigma: Any) -> Any:
        return 2 * sigma / self.lam

    def implied(self, sigma: Any, tau: Any) -> dict[str, Any]:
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
    def standardizes(self) -> Standardize:
        if self.standardize is None:
            return SYMMETRIC if self.lam is None else False
        return self.standardize

    def on(self, encoder: Encoder) -> "Penalty":
        """The same prior, with the plainest `standardize` that gives it on this design."""
        return type(self)(self.lam, simplest(self.standardizes, encoder))

    def at(self, lam: float | None) -> "Penalty":
        """The same penalty on the same columns, with another lam."""
        return type(self)(lam, self.standardizes)

    def check(self, names: list[str], intercept: bool, family: Family) -> None:
        if self.lam is not None and not isinstance(family, Gaussian):
            raise ProbregError(
                f"{self!r} penalises the sum of squared errors, so it needs the Gaussian family. "
                f"With {family.name} noise, use Ridge() or Lasso(), which learn the penalty."
            )
        if len(names) == intercept:
            raise ProbregError(f"{self!r} has no slopes to shrink. Add a predictor.")

    def bind(self, data: Reduction, encoder: Encoder, scales: Scales) -> JointPrior:
        """With a given lam, the model then adjusts sigma's prior to the penalised fit."""
        coded, coding = recode(data, encoder, self.standardizes)
        # At the hyperprior's median, the slopes together explain as much variance as the noise.
        variance = float(np.sum(coded.length[:-1] ** 2)) / max(data.df, 1) or 1.0
        conditional = Conditional.of(coded, np.zeros(coded.p), np.ones(coded.p))
        slopes = self.slopes(
            coded, coding, variance**-0.5 / self.slopes.spread, self.lam, conditional
        )
        learned = self.lam is None
        sigma = scales.sigma_prior if learned else Power()
        return JointPrior(slopes, Level.of(data, scales, flat=not learned), sigma)

    def describe(self, joint: JointPrior) -> list[str]:
        assert isinstance(joint.slopes, Shrinkage)
        slopes = joint.slopes.coding.describe(bool(self.standardizes))
        if self.lam is not None:
            return [f"{slopes} ~ {self.meaning()}"]
        return [f"{slopes} ~ {self.meaning()}", f"tau ~ HalfCauchy({joint.slopes.tau_scale:.4g})"]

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

    def meaning(self) -> str:
        return (
            "Laplace(0, sigma tau)"
            if self.lam is None
            else f"Laplace(0, 2 sigma² / {self.lam:.6g})"
        )

    def sklearn_alpha(self, total_weight: float) -> float:
        return (self.lam or np.nan) / (2 * total_weight)
