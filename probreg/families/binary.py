"""Yes-or-no outcomes, singly or counted out of some trials."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from probreg.families.base import sum_of_logs
from probreg.families.linked import Counted, Linked, Slopes
from probreg.families.links import LINKS, softplus
from probreg.support.lazy import dist, jax, jnp

if TYPE_CHECKING:
    from jax import Array
    from jax.typing import ArrayLike
    from numpyro.distributions import Distribution


class Successes(Counted):
    """`y` is the share of successes, and `weights` the number of trials."""

    def kernel(self, y: np.ndarray, linear: np.ndarray) -> np.ndarray:
        if self._link == "logit":
            return y * linear - softplus(linear)
        if self._link == "probit":
            if ((y == 0) | (y == 1)).all():
                return special.log_ndtr((2 * y - 1) * linear)
            return y * special.log_ndtr(linear) + (1 - y) * special.log_ndtr(-linear)
        rate = np.exp(linear.clip(-700, 300))
        return y * (np.log(-np.expm1(-rate)) + np.minimum(linear + 700, 0)) - (1 - y) * rate

    def total(self, y: np.ndarray, linear: np.ndarray, weights: np.ndarray) -> np.ndarray:
        is_plain = self._link == "logit" and linear.shape[1] > 1 and (weights == 1).all()
        if not is_plain or not linear.max() < 700:
            return super().total(y, linear, weights)
        found = y @ linear
        np.exp(linear, out=linear)
        linear += 1
        return found - sum_of_logs(linear)

    def constant(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return -special.betaln(1 + y * weights, 1 + (1 - y) * weights) - np.log1p(weights)

    def slopes(self, y: np.ndarray, linear: np.ndarray) -> Slopes:
        # `up` and `down` are the slopes of log p and of -log(1 - p).
        if self._link == "logit":
            up, down = special.expit(-linear), special.expit(linear)
            bends = up * down, up * down
        elif self._link == "probit":
            up, down = ((2 / np.pi) ** 0.5 / special.erfcx(s * linear / 2**0.5) for s in (-1, 1))
            bends = up * (up + linear), down * (down - linear)
        else:
            down = np.exp(linear.clip(-700, 300))
            up = down * np.exp(-down) / -np.expm1(-down)
            bends = (up * (up + down - 1)).clip(0), down
        return Slopes(y * up - (1 - y) * down, y * bends[0] + (1 - y) * bends[1], up * down)

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return mean * (1 - mean)

    def at_most(self, count: np.ndarray, linear: np.ndarray, weights: np.ndarray) -> np.ndarray:
        chance = self.mean(linear)
        if (weights != 1).any():
            chance = special.betainc(count + 1, (weights - count).clip(1), chance)
        return np.where(count >= weights, 1.0, 1 - chance)

    def simulate(
        self, rng: np.random.Generator, linear: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        chance = self.mean(linear)
        found = rng.binomial(weights.round().astype(np.int64), np.nan_to_num(chance))
        return found / np.maximum(weights, 1) + 0 * chance


@dataclass(frozen=True)
class Binomial(Linked):
    """Successes out of some trials: ``cbind(successes, failures)``, or a share with the trials as
    `weights`. Predictions are probabilities.

    Parameters
    ----------
    link
        "logit", "probit" or "cloglog".
    """

    link: str = "logit"

    name = label = "binomial"
    links, shortcuts, edges = ("logit", "probit", "cloglog"), Successes, (0.0, 1.0)
    predicts = "probability"

    def distribution(
        self, location: Array, weights: ArrayLike, **parameters: ArrayLike
    ) -> Distribution:
        return dist.Binomial(jnp.round(weights).astype(int), location)

    def at(self, linear: Array, weights: ArrayLike, **parameters: ArrayLike) -> Distribution:
        return dist.Binomial(jnp.round(weights).astype(int), logits=self._log_odds(linear))

    def _log_odds(self, linear: Array) -> Array:
        """A probability near 1 would lose its digits."""
        if self.link == "logit":
            # At exactly zero, NumPyro's gradient is wrong.
            return jnp.where(linear == 0, linear + 1e-30, linear)
        if self.link == "probit":
            return jax.scipy.special.log_ndtr(linear) - jax.scipy.special.log_ndtr(-linear)
        rate = jnp.exp(linear)
        return jnp.log(-jnp.expm1(-rate)) + rate

    def counted(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.round(y * weights)

    def describe(self, linear: str, weights: str | None) -> str:
        return f"Binomial({weights or 'trials'}, {LINKS[self.link].written.format(linear)})"

    def impossible(self, y: np.ndarray, weights: np.ndarray) -> Iterator[tuple[np.ndarray, str]]:
        way_out = "write cbind(successes, failures), or give a share with the trials as `weights`"
        yield (y < 0) | (y > 1), f"To count successes out of several trials, {way_out}."
        apart = np.abs([y * weights - np.round(y * weights), weights - np.round(weights)])
        yield apart.max(axis=0) > 1e-6, f"Successes and trials must be whole numbers: {way_out}."


@dataclass(frozen=True)
class Bernoulli(Binomial):
    """A yes-or-no outcome: 1 or True is success, and so is the second of two levels.

    Parameters
    ----------
    link
        "logit", "probit" or "cloglog".
    """

    name, label = "bernoulli", "Bernoulli"
    without_weights = 'For rows that each stand for several trials, use family="binomial".'

    def distribution(
        self, location: Array, weights: ArrayLike, **parameters: ArrayLike
    ) -> Distribution:
        return dist.Bernoulli(location)

    def at(self, linear: Array, weights: ArrayLike, **parameters: ArrayLike) -> Distribution:
        return dist.Bernoulli(logits=self._log_odds(linear))

    def describe(self, linear: str, weights: str | None) -> str:
        return f"Bernoulli({LINKS[self.link].written.format(linear)})"

    def impossible(self, y: np.ndarray, weights: np.ndarray) -> Iterator[tuple[np.ndarray, str]]:
        way_out = 'For another code write I(column == value); for counts, use family="binomial".'
        yield (y != 0) & (y != 1), f"It must be 0 or 1. {way_out}"
