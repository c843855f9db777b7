"""Where a curve and its band cross zero, refined from their values on a grid."""

from collections.abc import Callable

import numpy as np

_MOST_TURNS = 2000

# From points to (3, points): the estimate and its bounds, less the target.
Curve = Callable[[np.ndarray], np.ndarray]


def with_turning_points(curve: Curve, x: np.ndarray) -> np.ndarray:
    """Two solutions close to a peak could otherwise share one cell of the grid."""
    from scipy.optimize import minimize_scalar

    with np.errstate(invalid="ignore"):
        rising = np.sign(np.diff(curve(x)[0]))
    turns = np.flatnonzero(rising[:-1] * rising[1:] < 0)[:_MOST_TURNS]
    peaks = [
        minimize_scalar(
            lambda at, sign=rising[turn]: -sign * curve(np.array([at]))[0, 0],
            bounds=(x[turn], x[turn + 2]),
            options={"xatol": 1e-9 * (x[turn + 2] - x[turn])},
        ).x
        for turn in turns
    ]
    return np.union1d(x, peaks)


def _crossings(
    curve: Curve, x: np.ndarray, values: np.ndarray, which: int
) -> list[tuple[float, bool]]:
    """Where one of the three curves changes sign, and whether it passes through zero there."""
    from scipy.optimize import brentq

    def f(at: float) -> float:
        return float(np.nan_to_num(curve(np.array([at]))[which, 0]))

    y, found = values[which], []
    is_known, changes_sign = np.isfinite(y), np.diff(y < 0)
    for at in np.flatnonzero(changes_sign & is_known[:-1] & is_known[1:]):
        if f(x[at]) * f(x[at + 1]) > 0:  # the sign was only rounding, so the root is at an end
            root = x[at + np.abs(y[at : at + 2]).argmin()]
        else:
            root = brentq(f, x[at], x[at + 1], xtol=1e-13 * (x[at + 1] - x[at]))
        found.append((root, abs(f(root)) <= 1e-6 * abs(y[at + 1] - y[at])))
    return found


def solutions_of(
    curve: Curve, x: np.ndarray, values: np.ndarray
) -> list[tuple[float, float, float]]:
    zeros = [root for root, is_zero in _crossings(curve, x, values, 0) if is_zero]
    roots: np.ndarray = np.array(zeros)
    if not len(roots) or np.isnan(values[1]).all():
        return [(root, np.nan, np.nan) for root in roots]
    defined = np.flatnonzero(np.isfinite(values[0]))
    inner = sorted(at for which in (1, 2) for at, _ in _crossings(curve, x, values, which))
    points: list[float] = [float(x[defined[0]]), *inner, float(x[defined[-1]])]
    finite, edges = np.array(points), np.array(points)
    if defined[0] == 0:
        edges[0] = -np.inf
    if defined[-1] == len(x) - 1:
        edges[-1] = np.inf
    _, lower, upper = curve((finite[:-1] + finite[1:]) / 2)
    bounds = np.tile(roots, (2, 1))
    # Each stretch where the mean could be the target goes to the solutions in it, or the nearest.
    for at in np.flatnonzero((lower <= 0) & (upper >= 0)):
        distance = np.maximum(finite[at] - roots, roots - finite[at + 1]).clip(0)
        owners = distance == distance.min()
        bounds[0, owners] = np.minimum(bounds[0, owners], edges[at])
        bounds[1, owners] = np.maximum(bounds[1, owners], edges[at + 1])
    return list(zip(roots, *bounds, strict=True))
