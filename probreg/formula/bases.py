"""Polynomial and spline bases, equal to R's `poly`, `bs` and `ns`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.polynomial.chebyshev import chebvander

from probreg.formula.surveys import MOMENTS, Learner, State, Survey, quantiles
from probreg.support import limits
from probreg.support.errors import ProbregError

if TYPE_CHECKING:
    from scipy.interpolate import BSpline

_Knots = tuple[float, ...] | None


def whole_option(name: str, value: object, least: int, most: int) -> int:
    if not isinstance(value, float | int) or not least <= value <= most or value % 1:
        raise ProbregError(f"{name} must be a whole number from {least} to {most}, got {value}")
    return int(value)


def _chebyshev(x: np.ndarray, degree: int, low: float, high: float) -> np.ndarray:
    return chebvander((2 * x - low - high) / (high - low), degree)


def _spread() -> Learner[tuple[float, float]]:
    moments = yield MOMENTS
    if moments.low == moments.high:
        raise ProbregError(f"its input is always {moments.low:g}. Remove the term")
    return moments.low, moments.high


def learn_poly(degree: int = 1, raw: bool = False) -> Learner[State]:
    degree = whole_option("degree", degree, 1, limits.POLYNOMIAL_DEGREE)
    if raw:
        return {"degree": degree}
    low, high = yield from _spread()
    R = yield Survey(
        lambda x: np.linalg.qr(_chebyshev(x, degree, low, high), mode="r"),
        lambda a, b: np.linalg.qr(np.vstack([a, b]), mode="r"),
    )
    if len(R) <= degree or np.abs(R.diagonal()).min() < 1e-11 * abs(R[0, 0]):
        raise ProbregError(f"it needs more than {degree} distinct values. Lower the degree")
    mixing = np.linalg.inv(R * np.sign(R.diagonal())[:, None])[:, 1:]
    return {"degree": degree, "bounds": [low, high], "mixing": mixing.tolist()}


def poly(
    x: np.ndarray, degree: int, bounds: Sequence[float] = (), mixing: Sequence = ()
) -> np.ndarray:
    if not mixing:
        return x[:, None] ** np.arange(1, degree + 1)
    return _chebyshev(x, degree, *bounds) @ np.array(mixing)


def _learn_knots(
    df: int | None, knots: _Knots, bounds: _Knots, fewest_columns: int
) -> Learner[State]:
    inner = [] if knots is None else sorted(map(float, np.atleast_1d(knots)))
    count = 0
    if df is not None and not inner:
        count = whole_option("df", df, fewest_columns, limits.BASIS_COLUMNS) - fewest_columns
    probabilities = np.linspace(0, 1, count + 2).tolist()
    if bounds is not None:
        if np.shape(bounds) != (2,):
            raise ProbregError(f"Boundary.knots must be two numbers, as in c(0, 10), got {bounds}")
        low, high = sorted(map(float, bounds))
        if count:
            inner = yield from quantiles(probabilities[1:-1], between=(low, high))
    elif count:
        low, *inner, high = yield from quantiles(probabilities)
    else:
        low, high = yield from _spread()
    if not (low < high and all(low < knot < high for knot in inner)):
        raise ProbregError(
            f"its knots {inner} must lie strictly between {low:g} and {high:g}. "
            "Lower df, or give knots=c(...)"
        )
    return {"knots": inner, "bounds": [low, high]}


def learn_bs(
    df: int | None = None, knots: _Knots = None, degree: int = 3, boundary_knots: _Knots = None
) -> Learner[State]:
    degree = whole_option("degree", degree, 1, 10)
    return {"degree": degree, **(yield from _learn_knots(df, knots, boundary_knots, degree))}


def learn_ns(
    df: int | None = None, knots: _Knots = None, boundary_knots: _Knots = None
) -> Learner[State]:
    return (yield from _learn_knots(df, knots, boundary_knots, 1))


def _splines(knots: Sequence[float], bounds: Sequence[float], degree: int) -> "BSpline":
    """All B-splines but the first, whose place the intercept takes."""
    from scipy.interpolate import BSpline

    padded = np.array([*[bounds[0]] * (degree + 1), *knots, *[bounds[1]] * (degree + 1)])
    return BSpline(padded, np.eye(len(knots) + degree + 1)[:, 1:], degree)


def bs(x: np.ndarray, knots: Sequence[float], bounds: Sequence[float], degree: int) -> np.ndarray:
    return _splines(knots, bounds, degree)(x)


def ns(x: np.ndarray, knots: Sequence[float], bounds: Sequence[float]) -> np.ndarray:
    splines, inside = _splines(knots, bounds, 3), x.clip(bounds[0], bounds[1])
    straight_at_ends = np.linalg.qr(splines(bounds, 2).T, mode="complete").Q[:, 2:]
    return (splines(inside) + (x - inside)[:, None] * splines(inside, 1)) @ straight_at_ends
