"""Statistics of a whole column, from summaries of its partitions.

A learner is a generator. Each `Survey` that it yields costs one pass over the data, which it
shares with the other learners; it is sent the merged result, and finally returns its state.
"""

from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from probreg.support.errors import ProbregError

State = TypeVar("State")
_SKETCH_POINTS = 2000


class Survey(NamedTuple):
    summarise: Callable[[Any], Any]
    merge: Callable[[Any, Any], Any]


Learner = Generator[Survey, Any, State]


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


def _sketch(x: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Evenly spaced order statistics, and how many values each stands for."""
    if not len(x):
        return []
    ranks = np.unique(np.linspace(0, len(x) - 1, _SKETCH_POINTS).astype(int))
    return [(np.sort(x)[ranks], np.diff(ranks, prepend=-1))]


def quantiles(
    probabilities: Sequence[float], between: tuple[float, float] | None = None
) -> Learner[list[float]]:
    """Exact quantiles (R's type 7): a sketch brackets each, then a second pass looks inside.

    With `between`, only the values in that closed range count.
    """

    def counted(x: np.ndarray) -> np.ndarray:
        return x if between is None else x[(between[0] <= x) & (x <= between[1])]

    sketches = yield Survey(lambda x: _sketch(counted(x)), list.__add__)
    if between and not sketches:
        raise ProbregError(f"no value is from {between[0]:g} to {between[1]:g}. Widen that range")
    points, counts = map(np.concatenate, zip(*sketches, strict=True))
    order = points.argsort()
    points, at_least = points[order], counts[order].cumsum()
    slack = sum(each.max() for _, each in sketches)
    ranks = np.asarray(probabilities) * (at_least[-1] - 1)
    edges = np.searchsorted(at_least, [ranks - slack - 1, ranks + 2])
    brackets = points[edges.clip(max=len(points) - 1)].T

    def look_inside(x: np.ndarray) -> list[list[tuple]]:
        return [
            [
                ((x < low).sum(), *np.unique(x[(low <= x) & (x <= high)], return_counts=True))
                for low, high in brackets
            ]
        ]

    partitions = yield Survey(lambda x: look_inside(counted(x)), list.__add__)
    found = []
    for rank, pieces in zip(ranks, zip(*partitions, strict=True), strict=True):
        below, values, repeats = zip(*pieces, strict=True)
        inside = np.concatenate(values)
        order = inside.argsort()
        reached = sum(below) + np.concatenate(repeats)[order].cumsum()
        left, right = inside[order][np.searchsorted(reached, [rank // 1, np.ceil(rank)], "right")]
        found.append(float(left + (right - left) * (rank % 1)))
    return found
