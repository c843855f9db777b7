"""The horseshoe prior (Carvalho, Polson and Scott, 2010)."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from probreg.families import Family
from probreg.formula.encoding import Encoder
from probreg.linalg.reduction import Reduction
from probreg.priors.base import JointPrior, Level, Prior, Scales
from probreg.priors.coding import SYMMETRIC, Standardize, recode, require_standardize
from probreg.priors.mixture import Mixture
from probreg.support import arguments
from probreg.support.errors import ProbregError
from probreg.support.lazy import dist, jax, jnp, numpyro

_MOST_JOINTLY_WHITENED = 40


class _Jointly(NamedTuple):
    """theta = scale · L⁻ᵀ (shift + z): the posterior given every scale, under Gaussian noise."""

    scale: Any
    L: Any
    shift: Any

    def forward(self, z: Any) -> Any:
        return self.scale * jax.scipy.linalg.solve_triangular(self.L.T, self.shift + z)

    def inverse(self, theta: Any) -> Any:
        return self.L.T @ (theta / self.scale) - self.shift

    def log_jacobian(self) -> Any:
        return jnp.log(self.scale / self.L.diagonal()).sum()


class _Singly(NamedTuple):
    """theta = sd · z: non-centred where the prior rules, and centred where the data do."""

    sd: Any

    def forward(self, z: Any) -> Any:
        return self.sd * z

    def inverse(self, theta: Any) -> Any:
        return theta / self.sd

    def log_jacobian(self) -> Any:
        return jnp.log(self.sd).sum()


@dataclass(frozen=True, eq=False)
class HorseshoeSlopes(Mixture):
    """`noise`, a rough sigma, serves only to whiten the program's site."""

    noise: float

    heavy_tailed = True

    def sample(self, sigma: Any) -> Any:
        from probreg.priors.densities import sample_whitened

        size = self.coding.size
        local = numpyro.sample("_local", dist.HalfCauchy(1.0).expand([size]).to_event(1))
        scale = sigma * self.sample_tau(sigma) * local
        prior = dist.Normal(0.0, scale).to_event(1)
        whitening = self._whitening(scale, sigma)
        return self.coding.to_slopes(sample_whitened(prior.log_prob, prior.sample, whitening, size))

    def _whitening(self, scale: Any, sigma: Any) -> _Jointly | _Singly:
        if len(scale) > _MOST_JOINTLY_WHITENED:  # a factorisation per gradient would cost too much
            return _Singly(
                scale / jnp.sqrt(1 + (scale / self.noise) ** 2 * (self.coded.X**2).sum(axis=0))
            )
        A = self.coded.X * (scale / sigma)
        gram = A.T @ A
        # Any factor is a valid whitening, so the diagonal can be padded against rounding.
        L = jnp.linalg.cholesky(gram + jnp.diag(1 + 1e3 * jnp.finfo(A.dtype).eps * gram.diagonal()))
        shift = jax.scipy.linalg.solve_triangular(L, A.T @ self.coded.y / sigma, lower=True)
        return _Jointly(scale, L, shift)

    def draw_local(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return np.tan(np.pi / 2 * (1 - rng.random(shape))) ** 2

    def update_local(self, rng: np.random.Generator, b: np.ndarray, v: np.ndarray) -> np.ndarray:
        # The density of 1 / v is exp(-rate / v) / (1 + 1 / v); slice the second factor.
        rate = 0.5 * b * b + 1e-200
        height, position = 1 - rng.random((2, *b.shape))
        widest = (1 + 1 / v) / height - 1
        return rate / -np.log1p(position * np.expm1(-rate * widest))

    def local_density(self, v: np.ndarray) -> np.ndarray:
        return np.sqrt(v) / (np.pi * (1 + v))


@dataclass(frozen=True)
class Horseshoe(Prior):
    """Global-local shrinkage, for many slopes of which few matter.

    On standardised columns, ``beta[j] ~ Normal(0, sigma * tau * local[j])`` with half-Cauchy
    ``local[j]`` and ``tau``. The scale of ``tau`` follows Piironen and Vehtari (2017).

    Parameters
    ----------
    expected_nonzero
        A guess at how many slopes matter. By default a tenth of the slopes or of the rows,
        whichever are fewer, and at least one.
    standardize
        As for `Ridge`; by default "symmetric".
    """

    expected_nonzero: float | None = None
    standardize: Standardize | None = None

    def __post_init__(self) -> None:
        require_standardize(self.standardize)
        if self.expected_nonzero is not None:
            expected = arguments.positive("expected_nonzero", self.expected_nonzero)
            object.__setattr__(self, "expected_nonzero", expected)

    def __repr__(self) -> str:
        parts = [f"expected_nonzero={self.expected_nonzero:g}"] if self.expected_nonzero else []
        if self.standardize is not None:
            parts.append(f"standardize={self.standardize!r}")
        return f"Horseshoe({', '.join(parts)})"

    def check(self, names: list[str], intercept: bool, family: Family) -> None:
        slopes = len(names) - intercept
        if slopes <= (self.expected_nonzero or 0):
            raise ProbregError(
                f"{self!r} needs more slopes than it expects to be nonzero, and the model has "
                f"{slopes}. Lower `expected_nonzero`, or use another prior."
            )

    def bind(self, data: Reduction, encoder: Encoder, scales: Scales) -> JointPrior:
        standardize = SYMMETRIC if self.standardize is None else self.standardize
        coded, coding = recode(data, encoder, standardize)
        expected = self.expected_nonzero or max(min(coded.p, data.n) / 10, min(1, coded.p / 2))
        tau_scale = expected / (coded.p - expected) / data.weight**0.5
        slopes = HorseshoeSlopes(coded, coding, tau_scale, None, data.rough_sigma)
        return JointPrior(slopes, Level.of(data, scales, flat=False), scales.sigma_prior)

    def describe(self, joint: JointPrior) -> list[str]:
        assert isinstance(joint.slopes, HorseshoeSlopes)
        shrunk = joint.slopes.coding.describe(self.standardize is not False)
        return [
            f"{shrunk} ~ Normal(0, sigma tau local), each local ~ HalfCauchy(1)",
            f"tau ~ HalfCauchy({joint.slopes.tau_scale:.4g})",
        ]
