"""Positive outcomes whose spread is proportional to their mean."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from probreg.families.base import strata
from probreg.families.linked import Linked, LinkedOutcomes, Slopes
from probreg.support.lazy import dist

if TYPE_CHECKING:
    from jax import Array
    from jax.typing import ArrayLike
    from numpyro.distributions import Distribution


class Amounts(LinkedOutcomes):
    def kernel(self, y: np.ndarray, linear: np.ndarray) -> np.ndarray:
        gap = np.minimum(np.log(y) - linear, 300)
        return self._size * (gap - np.expm1(gap))

    def constant(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        shape = self._size * weights
        small, large = shape.clip(max=1e4), shape.clip(1e4)
        exact = small * np.log(small) - small - special.gammaln(small)
        stirling = np.log(large / (2 * np.pi)) / 2 - 1 / (12 * large)
        return np.where(shape < 1e4, exact, stirling) - np.log(y)

    def slopes(self, y: np.ndarray, linear: np.ndarray) -> Slopes:
        ratio = y / self.mean(linear)
        return Slopes(self._size * (ratio - 1), self._size * ratio, self._size + 0 * ratio)

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return mean**2 / self._size

    def cdf(self, y: np.ndarray, linear: np.ndarray, weights: np.ndarray) -> np.ndarray:
        shape = self._size * weights
        return special.gammainc(shape, shape * y.clip(0) / self.mean(linear))

    def simulate(
        self, rng: np.random.Generator, linear: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        shape = self._size * weights
        return self.mean(linear) * rng.gamma(shape, 1 / shape, linear.shape)

    def spread(self, linear: np.ndarray, weights: np.ndarray) -> np.ndarray:
        distinct, places = np.unique(weights[:, 0], return_inverse=True)
        return self.mean(linear) * np.array([self._ratios(each) for each in distinct])[places]

    def _ratios(self, weight: float) -> np.ndarray:
        """Of outcomes to their mean. The last weight's are kept, since most rows share it."""
        last = vars(self).get("_last", (None, None))
        if last[0] != weight:
            shape = self._size * weight
            self._last = last = weight, special.gammaincinv(shape, strata(len(shape))) / shape
        return last[1]


@dataclass(frozen=True)
class Gamma(Linked):
    """Positive outcomes with the variance ``mean**2 / shape``. `weights` multiply the shape."""

    name = label = "gamma"
    shortcuts, size = Amounts, "shape"

    def distribution(
        self, location: Array, weights: ArrayLike, **parameters: ArrayLike
    ) -> Distribution:
        shape = parameters["shape"] * weights
        return dist.Gamma(shape, shape / location)

    def describe(self, linear: str, weights: str | None) -> str:
        return f"Gamma(mean exp({linear}), shape{f' × {weights}' if weights else ''})"

    def impossible(self, y: np.ndarray, weights: np.ndarray) -> Iterator[tuple[np.ndarray, str]]:
        way_out = (
            'Model whether it is zero with family="bernoulli", and its size in the other rows.'
        )
        yield y <= 0, f"It must be above zero. {way_out}"
