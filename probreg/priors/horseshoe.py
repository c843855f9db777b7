"""The horseshoe prior (Carvalho, Polson and Scott, 2010)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from probreg.formula.encoding import Encoder
from probreg.linalg.reduction import Reduction
from probreg.priors.base import CentredIntercept, JointPrior, OutcomeScales, Prior
from probreg.priors.coding import SYMMETRIC, Standardize, recode, require_standardize
from probreg.priors.mixture import Mixture
from probreg.priors.scalar import HalfCauchy
from probreg.support import arguments
from probreg.support.errors import ProbregError
from probreg.support.lazy import dist

if TYPE_CHECKING:
    from numpyro.distributions import Distribution


class HorseshoeSlopes(Mixture):
    heavy_tailed = True

    def local_prior(self) -> Distribution:
        return dist.HalfCauchy(1.0)

    def draw_local(
        self,
        rng: np.random.Generator,
        shape: tuple[int, ...],
        least: np.ndarray | float = 0.0,
        most: float = np.inf,
    ) -> np.ndarray:
        """Given that they lie between these bounds."""
        low, high = np.arctan(least**0.5), np.arctan(most**0.5)
        return np.tan(high - (high - low) * rng.random(shape)) ** 2

    def update_local(self, rng: np.random.Generator, b: np.ndarray, v: np.ndarray) -> np.ndarray:
        # The density of 1 / v is exp(-rate / v) / (1 + 1 / v); slice the second factor.
        rate = 0.5 * b * b + 1e-200
        height, position = 1 - rng.random((2, *b.shape))
        widest = (1 + 1 / v) / height - 1
        return rate / -np.log1p(position * np.expm1(-rate * widest))

    @staticmethod
    def local_density(v: np.ndarray) -> np.ndarray:
        return v**0.5 / (np.pi * (1 + v))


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

    @property
    def parameters(self) -> tuple[str, ...]:
        return ("tau",)

    def check(self, names: list[str], intercept: bool) -> None:
        slopes = len(names) - intercept
        if slopes <= (self.expected_nonzero or 0):
            raise ProbregError(
                f"{self!r} needs more slopes than it expects to be nonzero, and the model has "
                f"{slopes}. Lower `expected_nonzero`, or use another prior."
            )

    def bind(self, data: Reduction, encoder: Encoder, scales: OutcomeScales) -> JointPrior:
        standardize = SYMMETRIC if self.standardize is None else self.standardize
        coded, coding = recode(data, encoder, standardize)
        expected = self.expected_nonzero or max(min(coded.p, data.n) / 10, min(1, coded.p / 2))
        tau_scale = expected / (coded.p - expected) / data.weight**0.5
        tau = HalfCauchy(tau_scale)
        slopes = HorseshoeSlopes(coded=coded, coding=coding, tau_scale=tau_scale, tau=tau)
        return JointPrior(slopes, CentredIntercept.of(data, scales, flat=False), scales.sigma_prior)

    def describe(self, joint: JointPrior, sigma: str) -> list[str]:
        shrunk = joint.slopes.coding.describe(self.standardize is not False)
        return [f"{shrunk} ~ Normal(0, {sigma} tau local), each local ~ HalfCauchy(1)"]
