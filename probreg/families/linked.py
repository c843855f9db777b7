"""What the built-in families with a link share. Each one's log density is concave in X beta."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np
from scipy import special

from probreg.families.base import Family, Outcomes, Parameters, within_step
from probreg.families.links import LINKS
from probreg.support import arguments
from probreg.support.lazy import dist

if TYPE_CHECKING:
    from numpyro.distributions import Distribution

#: The mean and sd of the log of `theta` or `shape`, by default.
LOG_NORMAL = 1.0, 3.0
_LEAST_TAIL = 1e-15
_GOLDEN = (5**0.5 - 1) / 2
_SCORES = np.linspace(-3.6, 3.6, 97)


class Slopes(NamedTuple):
    """Of the log density in the linear predictor: its slope, and minus its curvature, as observed
    and as expected.
    """

    score: np.ndarray
    curvature: np.ndarray
    information: np.ndarray


class LinkedOutcomes(Outcomes):
    """The log density is ``weights * kernel + constant``. `size` is the family's own parameter."""

    def __init__(self, link: str, size: np.ndarray | None = None) -> None:
        self._link, self._size = link, np.full(1, np.nan) if size is None else size

    @abstractmethod
    def kernel(self, y: np.ndarray, linear: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def constant(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def slopes(self, y: np.ndarray, linear: np.ndarray) -> Slopes:
        """Of the kernel."""

    @abstractmethod
    def variance(self, mean: np.ndarray) -> np.ndarray:
        """Of an outcome of weight 1."""

    @abstractmethod
    def cdf(self, y: np.ndarray, linear: np.ndarray, weights: np.ndarray) -> np.ndarray: ...

    def total(self, y: np.ndarray, linear: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """(draws,): the weighted kernel, summed over the rows. It may overwrite `linear`."""
        return weights @ self.kernel(y[:, None], linear)

    def mean(self, linear: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        return LINKS[self._link].mean(linear)

    def log_density(self, y: np.ndarray, linear: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return weights * self.kernel(y, linear) + self.constant(y, weights)

    def above(self, y: np.ndarray, linear: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return 1 - self.cdf(y, linear, weights)

    def place(self, y: np.ndarray, linear: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self.cdf(y, linear, weights)

    def standardised(self, y: np.ndarray, linear: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Randomised quantile residuals (Dunn and Smyth, 1996)."""
        return special.ndtri(self.place(y, linear, weights).clip(_LEAST_TAIL, 1 - _LEAST_TAIL))

    def sd(self, linear: np.ndarray, weights: np.ndarray) -> np.ndarray:
        mean = self.mean(linear)
        return np.sqrt(mean.var(axis=1) + (self.variance(mean) / weights).mean(axis=1))


class Counted(LinkedOutcomes):
    """The outcome times its weight is a whole number."""

    @abstractmethod
    def at_most(self, count: np.ndarray, linear: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The cdf, at a whole number that isn't negative."""

    def _cdf(self, count: np.ndarray, linear: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.where(count < 0, 0, self.at_most(count.clip(0), linear, weights))

    def cdf(self, y: np.ndarray, linear: np.ndarray, weights: np.ndarray) -> np.ndarray:
        count = np.where(weights == 0, -1.0 * (y < 0), y) * np.maximum(weights, 1)
        return self._cdf(np.floor(count * (1 + 1e-15) + 1e-7), linear, weights)

    def is_atom(self, y: np.ndarray, linear: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.ones(linear.shape, bool)

    def place(self, y: np.ndarray, linear: np.ndarray, weights: np.ndarray) -> np.ndarray:
        count = np.round(y * weights)
        return within_step(y, linear, *(self._cdf(k, linear, weights) for k in (count - 1, count)))

    def spread(self, linear: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self.simulate(np.random.default_rng(0), linear, weights)

    def interval(self, linear: np.ndarray, weights: np.ndarray, level: float) -> np.ndarray:
        """The least counts at which the cdf, averaged over draws, reaches each tail."""
        count, known = linear.shape[1], np.isfinite(linear).all(axis=1)
        # A few of the draws in order stand for them all, more closely in the tails.
        ranks = np.minimum(special.ndtr(_SCORES) * count, count - 1).astype(int)
        linear = np.where(known[:, None], np.sort(linear, axis=1)[:, ranks], 0)
        shares = special.softmax(-(_SCORES**2) / 2)
        few = type(self)(self._link, _standing_for(self._size, shares))
        means = few.mean(linear).clip(max=1e17)
        centre, per = means @ shares, np.maximum(weights, 1)  # a row may have no trials
        spread = ((means - centre[:, None]) ** 2 + few.variance(means) / per) @ shares
        found = []
        for tail in ((1 - level) / 2, (1 + level) / 2):
            guess = (centre + special.ndtri(tail) * spread**0.5) * weights[:, 0]
            found.append(few._first_reaching(tail, guess, linear, weights, shares))
        return np.where(known, found, np.nan) / per[:, 0]

    def _first_reaching(
        self,
        tail: float,
        guess: np.ndarray,
        linear: np.ndarray,
        weights: np.ndarray,
        shares: np.ndarray,
    ) -> np.ndarray:
        """The least count whose cdf is `tail` or more: bracket it from the guess, then bisect."""
        low, high = np.full(len(guess), -1.0), np.full(len(guess), np.inf)
        trial, stride = np.round(np.nan_to_num(guess).clip(0, 1e17)), 1.0
        while len(at := np.flatnonzero((high - low > 1.5 + 1e-12 * low) & (low < 1e18))):
            reached = self.at_most(trial[at, None], linear[at], weights[at]) @ shares >= tail
            high[at[reached]], low[at[~reached]] = trial[at[reached]], trial[at[~reached]]
            middle = np.floor((low + high) / 2)
            trial = np.where(low < 0, np.maximum(high - stride, middle), middle)
            trial, stride = np.where(np.isinf(high), low + stride, trial), 3 * stride
        return high


def _standing_for(draws: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """A value for each share, so that they have the draws' distribution, in a scattered order."""
    order, levels = np.argsort(np.arange(len(shares)) * _GOLDEN % 1), np.empty(len(shares))
    levels[order] = np.cumsum(shares[order]) - shares[order] / 2
    return np.sort(draws)[(levels * len(draws)).astype(int)]


@dataclass(frozen=True)
class Linked(Family):
    links: ClassVar[tuple[str, ...]] = ("log",)
    shortcuts: ClassVar[type[LinkedOutcomes]]
    #: The name of its one parameter beside the coefficients, if it has one.
    size: ClassVar[str | None] = None
    #: The least and greatest outcome, if a row can lie on them; the mean never does.
    edges: ClassVar[tuple[float, float]] = (np.nan, np.nan)
    #: What to do in place of `weights`, if it takes none.
    without_weights: ClassVar[str] = ""

    link: str = "log"

    is_linked = True

    def __post_init__(self) -> None:
        arguments.one_of("link", self.link, self.links)

    @abstractmethod
    def impossible(self, y: np.ndarray, weights: np.ndarray) -> Iterator[tuple[np.ndarray, str]]:
        """Which outcomes it can't give, and what it needs instead."""

    @property
    def parameters(self) -> tuple[str, ...]:
        return (self.size,) if self.size else ()

    def default_prior(self, name: str) -> Distribution:
        return dist.LogNormal(*LOG_NORMAL)

    def moved(self, name: str, value: float, steps: np.ndarray) -> np.ndarray:
        return value * np.exp(np.clip(steps, -20, 20))

    def outcomes(self, parameters: Parameters) -> LinkedOutcomes:
        return self.shortcuts(self.link, parameters[self.size] if self.size else None)

    def at_log_size(self, logs: np.ndarray) -> LinkedOutcomes:
        """`outcomes`, for a stack of the logs of its parameters."""
        return self.outcomes(dict(zip(self.parameters, np.exp(logs.T), strict=True)))
