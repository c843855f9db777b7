"""Quantile regression, by the asymmetric Laplace likelihood."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NoReturn

import numpy as np
from scipy import special

from probreg.families.additive import Additive, LaplaceNoise
from probreg.families.base import Parameters
from probreg.support import arguments
from probreg.support.errors import ProbregError
from probreg.support.lazy import dist, jnp

if TYPE_CHECKING:
    from jax import Array
    from jax.typing import ArrayLike
    from numpyro.distributions import Distribution


class PinballNoise(LaplaceNoise):
    """Its `mean` is the line, which is the quantile."""

    def __init__(self, sigma: np.ndarray, q: float) -> None:
        super().__init__(sigma)
        self._q = q

    def standard_log_density(self, z: np.ndarray) -> np.ndarray:
        return np.log(self._q * (1 - self._q)) - z * (self._q - (z < 0))

    def standard_cdf(self, z: np.ndarray) -> np.ndarray:
        tail = np.exp(-z * (self._q - (z < 0)))
        return np.where(z < 0, self._q * tail, 1 - (1 - self._q) * tail)

    def standard_quantile(self, probability: np.ndarray) -> np.ndarray:
        q = self._q
        below, above = np.log(probability / q) / (1 - q), -np.log((1 - probability) / (1 - q)) / q
        return np.where(probability < q, below, above)

    def standard_draws(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.exponential(1 / self._q, shape) - rng.exponential(1 / (1 - self._q), shape)

    def above(self, y: np.ndarray, linear: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return 1 - self.place(y, linear, weights)

    def normal_scores(self, z: np.ndarray) -> np.ndarray:
        share = np.where(z < 0, self._q, 1 - self._q)
        tail = np.maximum(share * np.exp(-z * (self._q - (z < 0))), 1e-300)
        return np.where(z < 0, 1, -1) * special.ndtri(tail)

    def variance(self) -> np.ndarray:
        return self._sigma**2 * (self._q**-2 + (1 - self._q) ** -2)

    def row_weight(self, z: np.ndarray) -> np.ndarray:
        return np.ones_like(z)  # it counts every row's side, and no row's distance

    def pull(self, z: np.ndarray) -> np.ndarray:
        q = self._q
        return np.clip(1e6 * z, q - 1, q) / np.sqrt(q * (1 - q))


@dataclass(frozen=True)
class Quantile(Additive):
    """The line below which a share `q` of the outcomes lie. It assumes no shape for the noise.

    Parameters
    ----------
    q
        Between 0 and 1: 0.5 is the median.
    """

    q: float

    name, written = "quantile", "AsymmetricLaplace"
    sigma_meaning = "the mean pinball loss, which is least at this line"
    interpolates, describes_outcomes = True, False

    def __post_init__(self) -> None:
        object.__setattr__(self, "q", arguments.probability("q", self.q))

    @property
    def label(self) -> str:  # type: ignore[override]
        return f"{self.q:g} quantile"

    @property
    def quantile(self) -> float:  # type: ignore[override]
        return self.q

    @property
    def effect(self) -> str:  # type: ignore[override]
        return f"which fits the line that {100 * self.q:g}% of the outcomes lie below"

    @property
    def mle_title(self) -> str:  # type: ignore[override]
        return f"Regression of the {self.label}"

    def distribution(
        self, location: Array, weights: ArrayLike, **parameters: ArrayLike
    ) -> Distribution:
        scale = parameters["sigma"] / jnp.sqrt(weights)
        return dist.AsymmetricLaplaceQuantile(location, scale, self.q)

    def describe(self, linear: str, weights: str | None) -> str:
        return f"{super().describe(linear, weights)[:-1]}, q = {self.q:g})"

    def outcomes(self, parameters: Parameters) -> PinballNoise:
        return PinballNoise(parameters["sigma"], self.q)

    def require_outcomes(self, what: str) -> NoReturn:
        raise ProbregError(
            f"A fit of the {self.label} says nothing of the rest of the outcome's distribution, "
            f"so it gives no {what}. For a 90% interval of new outcomes, fit Quantile(0.05) and "
            'Quantile(0.95); for the quantile\'s own uncertainty, use kind="mean".'
        )
