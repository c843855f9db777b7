"""The basis of `s(x)`: a thin plate regression spline (Wood, 2003), less its straight line.

The columns are scaled so that the spline's roughness, the integral of its squared second
derivative, is proportional to the sum of their squared coefficients.
"""

from collections.abc import Sequence

import numpy as np
from scipy import linalg

from probreg.formula.bases import whole_option
from probreg.formula.surveys import Learner, State, Survey, quantiles
from probreg.support import limits
from probreg.support.errors import ProbregError

_MOST_KNOTS, _LEAST_QUANTILES = 300, 50


def learn(k: int = 10) -> Learner[State]:
    k = whole_option("k", k, 3, limits.BASIS_COLUMNS)
    knots = yield Survey(
        lambda x: np.unique(x)[: _MOST_KNOTS + 1], lambda a, b: np.union1d(a, b)[: _MOST_KNOTS + 1]
    )
    if len(knots) > _MOST_KNOTS:
        shares = np.linspace(0, 1, max(_LEAST_QUANTILES, 2 * k)).tolist()
        knots = np.unique((yield from quantiles(shares)))
    if len(knots) < 3:
        raise ProbregError(f"it needs 3 distinct values, and has {len(knots)}. Use a plain term")
    # Knots that differ only by rounding would make the interpolation wild.
    knots = knots[np.diff(knots, prepend=-np.inf) > 1e-9 * np.ptp(knots)]
    return {"knots": knots.tolist(), "heights": _heights(knots, min(k, len(knots))).tolist()}


def _heights(knots: np.ndarray, k: int) -> np.ndarray:
    """(knots, k - 2). Independent standard normal coefficients give a curve of mean square 1."""
    x = (knots - knots.mean()) / np.ptp(knots)
    line = np.linalg.qr(np.column_stack([np.ones_like(x), x])).Q
    values, vectors = np.linalg.eigh(np.abs(x[:, None] - x) ** 3)
    leading = np.argsort(-np.abs(values))[:k]
    values, vectors = values[leading], vectors[:, leading]
    natural = linalg.null_space(line.T @ vectors)
    roughness, axes = np.linalg.eigh(natural.T * values @ natural)
    usable = roughness > 1e-13 * roughness[-1]
    curves = vectors * values @ natural @ (axes[:, usable] / np.sqrt(roughness[usable]))
    U, d, _ = np.linalg.svd(curves - line @ (line.T @ curves), full_matrices=False)
    return U * np.where(U[0] < 0, -d, d) * (len(x) / (d @ d)) ** 0.5


def basis(x: np.ndarray, knots: Sequence[float], heights: Sequence) -> np.ndarray:
    from scipy.interpolate import CubicSpline

    spline, inside = CubicSpline(knots, heights, bc_type="natural"), x.clip(knots[0], knots[-1])
    found = spline(inside)
    if (beyond := x != inside).any():
        found[beyond] += (x - inside)[beyond, None] * spline(inside[beyond], 1)
    return found
