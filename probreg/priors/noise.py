"""Priors for a formula for log sigma, and for a serial correlation."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from probreg.design.series import Series
from probreg.formula.noise import SigmaCoder
from probreg.priors.base import WIDTH
from probreg.priors.scalar import ScalarPrior, Uniform
from probreg.support.errors import ProbregError, listing
from probreg.support.lazy import dist, jax, jnp, numpyro

if TYPE_CHECKING:
    from jax import Array
    from numpyro.distributions import Distribution

#: Sites: the log scale and the tilt, as `SigmaCoder` has them; that scale; and rho over one step.
LOG_SIGMA, SCALE, STEP_RHO = "_log_sigma", "_sigma", "_rho"


@dataclass(frozen=True, eq=False)
class LogSigmaPrior:
    """Of the log scale, if there is one, and the tilt.

    `parts` turns them into independent parts: the log scale, if it has the prior `scale`; the
    coefficients that have a prior `given`; and standard normals.
    """

    labels: tuple[str, ...]
    to_written: np.ndarray
    has_scale: bool
    parts: np.ndarray
    scale: ScalarPrior | None
    given: tuple[tuple[str, ScalarPrior], ...]

    @classmethod
    def of(
        cls, coder: SigmaCoder, priors: Mapping[str, ScalarPrior], scale: ScalarPrior
    ) -> LogSigmaPrior:
        labels, written, first = coder.labels, coder.to_written, int(coder.has_scale)
        own = [at for at, name in enumerate(labels) if name in priors]
        rest = [at for at in range(len(labels)) if at not in own]
        if own and rest and not coder.encoder.formula.intercept:
            raise ProbregError(
                "A formula for sigma with no intercept needs a prior for all its coefficients or "
                f"for none. Add one for {listing(labels[at] for at in rest)}."
            )
        normal = np.eye(len(labels))[first:]
        if own and (own != [0] or not rest):
            sds = np.linalg.norm(np.linalg.inv(written)[first:], axis=0)
            normal = (written * sds[:, None])[[at for at in rest if at]]
        is_scaled = coder.has_scale and 0 not in own
        parts = np.vstack([np.eye(int(is_scaled), len(labels)), written[own], normal / WIDTH])
        given = tuple((labels[at], priors[labels[at]]) for at in own)
        return cls(
            tuple(labels), written, coder.has_scale, parts, scale if is_scaled else None, given
        )

    @property
    def is_proper(self) -> bool:
        return all(each.is_proper for each in self._priors)

    @property
    def _priors(self) -> list[ScalarPrior]:
        return [self.scale] * (self.scale is not None) + [each for _, each in self.given]  # type: ignore[return-value]

    def log_density(self, free: np.ndarray, numpy: ModuleType = np) -> np.ndarray:
        """Along the last axis."""
        parts, priors = free @ self.parts.T, self._priors
        found = -((parts[..., len(priors) :] ** 2 + np.log(2 * np.pi)) / 2).sum(axis=-1)
        for at, prior in enumerate(priors):
            density = prior.log_density if numpy is np else prior.distribution().log_prob
            part, is_scale = parts[..., at], at == 0 and self.scale is not None
            found = found + (density(numpy.exp(part)) + part if is_scale else density(part))
        return found

    def distribution(self) -> Distribution:
        from probreg.priors.densities import Density

        def draw(key: Array) -> Array:
            keys = jax.random.split(key, len(self._priors) + 1)
            parts = jax.random.normal(keys[-1], (len(self.labels),))
            for at, prior in enumerate(self._priors):
                part = prior.distribution().sample(keys[at])
                parts = parts.at[at].set(jnp.log(part) if self.scale and not at else part)
            return jnp.linalg.solve(self.parts, parts)

        return Density(
            lambda free: self.log_density(free, jnp) + jnp.linalg.slogdet(self.parts)[1],
            draw if self.is_proper else None,
            dist.constraints.real_vector,
            (len(self.labels),),
        )

    def sample(self) -> tuple[Array, Array]:
        """The scale and the tilt."""
        free = numpyro.sample(LOG_SIGMA, self.distribution()) if self.labels else jnp.zeros(0)
        for name, value in zip(self.labels, jnp.dot(self.to_written, free), strict=True):
            numpyro.deterministic(name, value)
        scale = jnp.exp(free[0]) if self.has_scale else jnp.ones(())
        return numpyro.deterministic(SCALE, scale), free[int(self.has_scale) :]

    def describe(self) -> list[str]:
        lines = [prior.describe(name) for name, prior in self.given]
        if self.scale is not None:
            lines.insert(0, f"{self.scale.describe('sigma')}, for the rows' geometric mean")
        if len(self.labels) > len(lines):
            as_written = any(name != "sigma:Intercept" for name, _ in self.given)
            columns = "standardised" if as_written else "orthogonalised, unit-variance"
            others = "other " * as_written
            lines.append(f"log sigma's {others}slopes, on {columns} columns ~ Normal(0, {WIDTH})")
        return lines


@dataclass(frozen=True, eq=False)
class CorrelationPrior:
    """By default, rho over one step is uniform. The user's prior is of rho as it is reported."""

    prior: ScalarPrior
    per_step: float
    site: str

    @classmethod
    def of(cls, series: Series, priors: Mapping[str, ScalarPrior]) -> CorrelationPrior:
        default = Uniform(-1.0 * series.signed, 1.0)
        site = "rho" if "rho" in priors or series.per_step == 1 else STEP_RHO
        return cls(priors.get("rho", default), series.per_step, site)

    def both(self, value: np.ndarray, numpy: ModuleType = np) -> dict[str, np.ndarray]:
        """From the sampled site: rho as reported, and over one step."""
        other, power = ("rho", 1 / self.per_step)
        if self.site == "rho":
            other, power = STEP_RHO, self.per_step
        # The floor keeps the gradient finite at zero.
        size = numpy.maximum(numpy.abs(value), 1e-150) ** power
        return {self.site: value, other: numpy.where(value < 0, -size, size)}

    def sample(self) -> Array:
        """Rho over one step."""
        found = self.both(numpyro.sample(self.site, self.prior.distribution()), jnp)
        for name in found.keys() - {self.site}:
            numpyro.deterministic(name, found[name])
        return found[STEP_RHO]  # type: ignore[return-value]

    def describe(self) -> list[str]:
        name = "rho" if self.site == "rho" else f"rho^{self.per_step:.4g}, over one step,"
        return [self.prior.describe(name)]
