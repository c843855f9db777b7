"""Counts with no upper limit."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from probreg.families.linked import Counted, Linked, Slopes
from probreg.families.links import softplus
from probreg.support.lazy import dist

if TYPE_CHECKING:
    from jax import Array
    from jax.typing import ArrayLike
    from numpyro.distributions import Distribution

_LARGEST_RATE = 1e18  # that NumPy can draw from


class PoissonCounts(Counted):
    def kernel(self, y: np.ndarray, linear: np.ndarray) -> np.ndarray:
        # Measured from the row's own peak, so that huge counts keep their digits.
        peak = np.maximum(y, 1)
        gap = np.minimum(linear - np.log(peak), 300)
        return y * gap - peak * np.expm1(gap) - (y == 0)

    def constant(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        small, large = y.clip(max=1e4), y.clip(1e4)
        stirling = -np.log(2 * np.pi * large) / 2 - 1 / (12 * large)
        exact = special.xlogy(small, small) - small - special.gammaln(small + 1)
        return np.where(y < 1e4, exact, stirling)

    def slopes(self, y: np.ndarray, linear: np.ndarray) -> Slopes:
        mean = self.mean(linear)
        return Slopes(y - mean, mean, mean)

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return mean

    def at_most(self, count: np.ndarray, linear: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return special.gammaincc(count + 1, self.mean(linear))

    def _rates(self, rng: np.random.Generator, linear: np.ndarray) -> np.ndarray:
        return self.mean(linear)

    def simulate(
        self, rng: np.random.Generator, linear: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        rates = self._rates(rng, linear)
        return np.where(rates < _LARGEST_RATE, rng.poisson(np.fmin(rates, _LARGEST_RATE)), rates)


class DispersedCounts(PoissonCounts):
    def kernel(self, y: np.ndarray, linear: np.ndarray) -> np.ndarray:
        odds = linear - np.log(self._size)
        return (y + self._size) * -softplus(-np.abs(odds)) - np.where(
            odds > 0, self._size, -y
        ) * odds

    def constant(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return -special.betaln(self._size, y + 1) - np.log(self._size + y)

    def slopes(self, y: np.ndarray, linear: np.ndarray) -> Slopes:
        mean = self.mean(linear)
        kept = self._size / (self._size + mean)
        return Slopes((y - mean) * kept, (1 + y / self._size) * mean * kept**2, mean * kept)

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return mean + mean**2 / self._size

    def at_most(self, count: np.ndarray, linear: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return special.betainc(self._size, count + 1, special.expit(np.log(self._size) - linear))

    def _rates(self, rng: np.random.Generator, linear: np.ndarray) -> np.ndarray:
        return self.mean(linear) * rng.gamma(self._size, 1 / self._size, linear.shape)


@dataclass(frozen=True)
class Poisson(Linked):
    """Counts whose variance is their mean. An exposure goes in as ``offset(log(exposure))``."""

    name, label = "poisson", "Poisson"
    shortcuts, edges, predicts = PoissonCounts, (0.0, np.inf), "count"
    without_weights = "For rows of unequal time or size, add offset(log(exposure))."

    def distribution(
        self, location: Array, weights: ArrayLike, **parameters: ArrayLike
    ) -> Distribution:
        return dist.Poisson(location)

    def impossible(self, y: np.ndarray, weights: np.ndarray) -> Iterator[tuple[np.ndarray, str]]:
        yield y < 0, "A count can't be negative. Correct it, or mark it as missing."
        way_out = 'For a rate, model the count with offset(log(exposure)); or use family="gamma".'
        yield y != np.round(y), f"A count is a whole number. {way_out}"


@dataclass(frozen=True)
class NegativeBinomial(Poisson):
    """Counts with the variance ``mean + mean**2 / theta``."""

    name, label = "negative_binomial", "negative binomial"
    shortcuts, size = DispersedCounts, "theta"

    def distribution(
        self, location: Array, weights: ArrayLike, **parameters: ArrayLike
    ) -> Distribution:
        return dist.NegativeBinomial2(location, parameters["theta"])

    def describe(self, linear: str, weights: str | None) -> str:
        return f"NegativeBinomial(mean exp({linear}), theta)"
