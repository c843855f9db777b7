"""Statistics of a whole column, from summaries of its partitions.

A learner is a generator. Each `Survey` that it yields costs one pass over the data, which it
shares with the other learners; it is sent the merged result, and finally returns its state.
"""

from collections.abc import Callable, Generator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from probreg.data.columns import Values
from probreg.support.errors import ProbregError

Summary = TypeVar("Summary")
Result = TypeVar("Result")
State = dict[str, Any]  # JSON data, whose keys are the keywords of the function that applies it
_SKETCH_POINTS = 2000


class Survey(NamedTuple, Generic[Summary]):
    summarise: Callable[[Values], Summary]
    merge: Callable[[Summary, Summary], Summary]


Learner = Generator[Survey, Any, Result]  # each survey is answered with its own type of summary


class Moments(NamedTuple):
    n: int
    mean: float
    sum_of_squares: float
    low: float
    high: float

    @property
    def sd(self) -> float:
        return (self.sum_of_squares / (self.n - 1)) ** 0.5 if self.low < self.high else 0.0


def _moments(x: np.ndarray) -> Moments:
    return Moments(len(x), float(x.mean()), float(x.var() * len(x)), float(x.min()), float(x.max()))


def _merge_moments(a: Moments, b: Moments) -> Moments:
    n, gap = a.n + b.n, b.mean - a.mean
    squares = a.sum_of_squares + b.sum_of_squares + gap * gap * a.n * b.n / n
    return Moments(n, a.mean + gap * b.n / n, squares, min(a.low, b.low), max(a.high, b.high))


MOMENTS = Survey(_moments, _merge_moments)


class _Tally(NamedTuple):
    """Values, and how many rows each stands for."""

    values: np.ndarray
    counts: np.ndarray


def _sketch(x: np.ndarray) -> list[_Tally]:
    """Evenly spaced order statistics."""
    ranks = np.unique(np.linspace(0, len(x) - 1, _SKETCH_POINTS).astype(int))
    return [_Tally(np.sort(x)[ranks], np.diff(ranks, prepend=-1))] if len(x) else []


def _clipped(x: np.ndarray, low: float, high: float) -> _Tally:
    """The tally of `x.clip(low, high)`, whose order statistics within that range are those of x."""
    values, counts = np.unique(x[(low < x) & (x < high)], return_counts=True)
    below = np.count_nonzero(x <= low)
    return _Tally(np.r_[low, values, high], np.r_[below, counts, len(x) - below - counts.sum()])


def _order_statistics(tallies: Sequence[_Tally], ranks: ArrayLike) -> np.ndarray:
    """The pooled values at these ranks, which count from zero."""
    values, counts = map(np.concatenate, zip(*tallies, strict=True))
    shares = (np.clip(ranks, 0, counts.sum() - 1) + 0.5) / counts.sum()
    return np.quantile(values, shares, weights=counts, method="inverted_cdf")


def quantiles(
    probabilities: Sequence[float], between: tuple[float, float] = (-np.inf, np.inf)
) -> Learner[list[float]]:
    """Exact quantiles (R's type 7) of the values in the closed range `between`.

    A sketch brackets each quantile, then a second pass tallies the values inside the brackets.
    """

    def counted(x: np.ndarray) -> np.ndarray:
        return x[(between[0] <= x) & (x <= between[1])]

    sketches = yield Survey(lambda x: _sketch(counted(x)), list.__add__)
    if not sketches:
        raise ProbregError(f"no value is from {between[0]:g} to {between[1]:g}. Widen that range")
    ranks = np.asarray(probabilities) * (sum(each.counts.sum() for each in sketches) - 1)
    slack = sum(each.counts.max() for each in sketches)
    brackets = _order_statistics(sketches, [np.floor(ranks) - slack - 1, np.ceil(ranks)]).T

    def tally(x: np.ndarray) -> list[_Tally]:
        return [_clipped(x, low, high) for low, high in brackets]

    partitions = yield Survey(lambda x: [tally(counted(x))], list.__add__)
    found = []
    for rank, tallies in zip(ranks, zip(*partitions, strict=True), strict=True):
        left, right = _order_statistics(tallies, [np.floor(rank), np.ceil(rank)])
        found.append(float(left + (right - left) * (rank % 1)))
    return found
