"""The horseshoe prior (Carvalho, Polson and Scott, 2010)."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from probreg import arguments
from probreg.design.reduction import Reduction
from probreg.errors import ProbregError
from probreg.families import Family
from probreg.lazy import dist, jax, jnp, numpyro
from probreg.priors.base import JointPrior, Level, Prior, Scales
from probreg.priors.mixture import Mixture, standardised
from probreg.priors.sigma import Exponential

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
    """`X`, `y` and `noise`, a rough sigma, serve only to whiten the program's site."""

    X: np.ndarray
    y: np.ndarray
    noise: float

    heavy_tailed = True

    def sample(self, sigma: Any) -> Any:
        from probreg.priors.densities import sample_whitened

        size = len(self.units)
        local = numpyro.sample("_local", dist.HalfCauchy(1.0).expand([size]).to_event(1))
        scale = sigma * self.sample_tau(sigma) * local
        prior = dist.Normal(0.0, scale).to_event(1)
        whitening = self._whitening(scale, sigma)
        return sample_whitened(prior.log_prob, prior.sample, whitening, size) / self.units

    def _whitening(self, scale: Any, sigma: Any) -> _Jointly | _Singly:
        if len(scale) > _MOST_JOINTLY_WHITENED:  # a factorisation per gradient would cost too much
            return _Singly(
                scale / jnp.sqrt(1 + (scale / self.noise) ** 2 * (self.X**2).sum(axis=0))
            )
        A = self.X * (scale / sigma)
        gram = A.T @ A
        # Any factor is a valid whitening, so the diagonal can be padded against rounding.
        L = jnp.linalg.cholesky(gram + jnp.diag(1 + 1e3 * jnp.finfo(A.dtype).eps * gram.diagonal()))
        shift = jax.scipy.linalg.solve_triangular(L, A.T @ self.y / sigma, lower=True)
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
        return np.sqrt(v) / (1 + v)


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
    """

    expected_nonzero: float | None = None

    def __post_init__(self) -> None:
        if self.expected_nonzero is not None:
            expected = arguments.positive("expected_nonzero", self.expected_nonzero)
            object.__setattr__(self, "expected_nonzero", expected)

    def __repr__(self) -> str:
        given = f"expected_nonzero={self.expected_nonzero:g}" if self.expected_nonzero else ""
        return f"Horseshoe({given})"

    def check(self, names: list[str], intercept: bool, family: Family) -> None:
        slopes = len(names) - intercept
        if slopes <= (self.expected_nonzero or 0):
            raise ProbregError(
                f"{self!r} needs more slopes than it expects to be nonzero, and the model has "
                f"{slopes}. Lower `expected_nonzero`, or use another prior."
            )

    def bind(self, data: Reduction, names: list[str], scales: Scales) -> JointPrior:
        scaled, units = standardised(data, True)
        expected = self.expected_nonzero or max(min(data.p, data.n) / 10, min(1, data.p / 2))
        tau_scale = expected / (data.p - expected) / data.weight**0.5
        slopes = HorseshoeSlopes(units, tau_scale, None, scaled.X, scaled.y, data.rough_sigma)
        return JointPrior(slopes, Level.of(data, scales, flat=False), Exponential(scales.noise))

    def describe(self, joint: JointPrior) -> list[str]:
        assert isinstance(joint.slopes, HorseshoeSlopes)
        return [
            "standardised slopes ~ Normal(0, sigma tau local), each local ~ HalfCauchy(1)",
            f"tau ~ HalfCauchy({joint.slopes.tau_scale:.4g})",
        ]
