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

_MOST_DISTINCT, _MOST_KNOTS = 20_000, 300
_QUANTILES, _EVEN, _EVEN_WEIGHT = 50, 100, 0.1


def learn(k: int = 10) -> Learner[State]:
    """Each distinct value is a knot or, if they are many, is counted with the nearest."""
    k, most = whole_option("k", k, 3, limits.BASIS_COLUMNS), _MOST_DISTINCT + 1
    values = yield Survey(lambda x: np.unique(x)[:most], lambda a, b: np.union1d(a, b)[:most])
    weights = np.ones(len(values))
    if len(values) == most:
        shares = np.linspace(0, 1, max(_QUANTILES, 2 * k)).tolist()
        common = np.unique((yield from quantiles(shares)))
        # Quantiles alone would leave sparse tails, and whatever lies beside a heavy tie, bare.
        values = np.union1d(common, np.linspace(common[0], common[-1], _EVEN))
        weights = np.where(np.isin(values, common), 1, _EVEN_WEIGHT)
    knots = values
    if len(values) > _MOST_KNOTS:
        by_rank = np.linspace(0, len(values) - 1, _MOST_KNOTS - _EVEN).round().astype(int)
        by_size = values.searchsorted(np.linspace(values[0], values[-1], _EVEN)[1:-1])
        knots = values[np.union1d(by_rank, by_size)]
    # Knots that differ only by rounding would make the interpolation wild.
    knots = knots[np.diff(knots, prepend=-np.inf) > 1e-9 * np.ptp(knots)]
    if len(knots) < 3:
        raise ProbregError(f"it needs 3 distinct values, and has {len(knots)}. Use a plain term")
    counts = np.bincount(((knots[1:] + knots[:-1]) / 2).searchsorted(values), weights)
    heights = _heights(knots, counts / counts.sum(), min(k, len(knots)))
    return {"knots": knots.tolist(), "heights": heights.tolist()}


def _heights(knots: np.ndarray, shares: np.ndarray, k: int) -> np.ndarray:
    """(knots, k - 2). Independent standard normal coefficients give a curve of mean square 1."""
    x, root = (knots - knots.mean()) / np.ptp(knots), np.sqrt(shares)[:, None]
    line = np.linalg.qr(root * np.column_stack([np.ones_like(x), x])).Q
    values, vectors = np.linalg.eigh(root * np.abs(x[:, None] - x) ** 3 * root.T)
    leading = np.argsort(-np.abs(values))[:k]
    values, vectors = values[leading], vectors[:, leading]
    natural = linalg.null_space(line.T @ vectors)
    roughness, axes = np.linalg.eigh(natural.T * values @ natural)
    usable = roughness > 1e-13 * roughness[-1]
    curves = vectors * values @ natural @ (axes[:, usable] / np.sqrt(roughness[usable]))
    U, d, _ = np.linalg.svd(curves - line @ (line.T @ curves), full_matrices=False)
    return U / root * np.where(U[0] < 0, -d, d) / np.linalg.norm(d)


def basis(x: np.ndarray, knots: Sequence[float], heights: Sequence) -> np.ndarray:
    from scipy.interpolate import CubicSpline

    spline, inside = CubicSpline(knots, heights, bc_type="natural"), x.clip(knots[0], knots[-1])
    found = spline(inside)
    if (beyond := x != inside).any():
        found[beyond] += (x - inside)[beyond, None] * spline(inside[beyond], 1)
    return found
