"""Where a shrinkage prior's posterior may have modes that a chain wouldn't find by itself."""

from typing import NamedTuple

import numpy as np

from probreg.design.rank import find_rank
from probreg.design.reduction import Reduction, row_blocks
from probreg.priors.conditional import Conditional
from probreg.priors.mixture import Shrinkage

_REACH, _POINTS = 50.0, 1000  # in log tau, either side of its prior's scale
_LEAST_DIP = 1.0  # in log density
_LEAST_T, _ENTANGLED = 3.0, 0.9
_MOST_CANDIDATES, _SPARE_ROWS = 500, 5


class HiddenEffect(NamedTuple):
    """Columns that matter only together, and their coefficients as multiples of sigma."""

    columns: np.ndarray
    sizes: np.ndarray


def global_modes(slopes: Shrinkage) -> np.ndarray:
    """The modes of tau over its whole range, were every local variance 1."""
    data = slopes.coded
    conditional = getattr(slopes, "conditional", None) or Conditional.of(
        data, np.zeros(data.p), np.ones(data.p)
    )
    tau = slopes.tau_scale * np.exp(np.linspace(-_REACH, _REACH, _POINTS))
    sse, log_determinant = conditional.collapsed(tau)
    height = slopes.log_tau_density(tau) - 0.5 * (data.df * np.log(sse) + log_determinant)
    peaks = np.flatnonzero((height[1:-1] > height[:-2]) & (height[1:-1] >= height[2:])) + 1
    modes: list[int] = []
    for peak in peaks[np.argsort(-height[peaks])]:
        dips = (height[min(peak, other) : max(peak, other)].min() for other in modes)
        if all(dip < height[peak] - _LEAST_DIP for dip in dips):
            modes.append(peak)
    return tau[modes or [height.argmax()]]


def hidden_effects(data: Reduction) -> list[HiddenEffect]:
    """Sets of columns whose least-squares slopes are clearly nonzero and rise and fall together."""
    columns = _candidates(data)
    rank = find_rank(data.select(columns))
    columns, y = columns[rank.kept], rank.independent.y
    if rank.residual_df < 1 or not len(columns):
        return []
    sigma = max(abs(y[-1]), data.rounding[-1]) / rank.residual_df**0.5
    slopes, root = rank.inverse @ y[:-1] / sigma, rank.inverse.copy()
    while len(columns):  # backward elimination
        sd = np.linalg.norm(root, axis=1)
        weakest = np.abs(slopes / sd).argmin()
        if abs(slopes[weakest]) > _LEAST_T * sd[weakest]:
            break
        along = root @ root[weakest] / sd[weakest] ** 2
        slopes, root = slopes - along * slopes[weakest], root - np.outer(along, root[weakest])
        slopes, root, columns = (np.delete(each, weakest, 0) for each in (slopes, root, columns))
    unit = root / np.linalg.norm(root, axis=1, keepdims=True)
    together = np.unique(np.abs(unit @ unit.T) > _ENTANGLED, axis=0)
    return [HiddenEffect(columns[each], slopes[each]) for each in together if each.sum() > 1]


def _candidates(data: Reduction) -> np.ndarray:
    """Every column or, of too many, those that explain most with their closest neighbour."""
    if data.p <= min(data.df - _SPARE_ROWS, _MOST_CANDIDATES):
        return np.arange(data.p)
    X = data.X / np.where(data.constant, 1, data.length)[:-1]
    closest = np.empty(data.p, int)
    for at in row_blocks(data.p, data.p):
        overlap = np.abs(X[:, at].T @ X)
        overlap[overlap > 1 - 1e-14] = 0  # itself, or a copy
        closest[at] = overlap.argmax(axis=1)
    apart = X - X[:, closest] * np.einsum("ij,ij->j", X, X[:, closest])
    gain = (data.y @ X[:, closest]) ** 2 + (data.y @ apart) ** 2 / ((apart**2).sum(axis=0) + 1e-20)
    best = np.argsort(-gain)
    in_pairs = np.array(list(dict.fromkeys(np.column_stack([best, closest[best]]).ravel())))
    return np.sort(in_pairs[: min(data.df // 2, _MOST_CANDIDATES)])
