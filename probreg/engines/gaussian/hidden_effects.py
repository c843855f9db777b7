"""Where a shrinkage prior's posterior may have modes that a chain wouldn't find by itself."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from probreg.linalg.rank import TOLERANCE, find_rank
from probreg.linalg.reduction import Reduction, row_blocks
from probreg.priors.mixture import Shrinkage
from probreg.support.parallel import thread_map

_REACH, _POINTS = 50.0, 1000  # in log tau, either side of its prior's scale
_LEAST_DIP = 1.0  # in log density
_LEAST_T, _ENTANGLED = 3.0, 0.9
_MOST_CANDIDATES, _SPARE_ROWS, _MOST_PARTNERS = 500, 5, 6


class HiddenEffect(NamedTuple):
    """Columns that matter only together, and their coefficients as multiples of sigma."""

    columns: np.ndarray
    sizes: np.ndarray


class RidgeProfile(NamedTuple):
    """Values of tau over its whole range, and their log density were every local variance 1."""

    tau: np.ndarray
    height: np.ndarray

    @classmethod
    def of(cls, slopes: Shrinkage) -> "RidgeProfile":
        tau = slopes.tau_scale * np.exp(np.linspace(-_REACH, _REACH, _POINTS))
        tau = np.unique(tau.clip(*slopes.tau.interior))
        sse, log_determinant = slopes.conditional.collapsed(tau)
        misfit = slopes.coded.total_df * np.log(sse) + log_determinant
        return cls(tau, slopes.log_tau_density(tau) - 0.5 * misfit)

    @property
    def modes(self) -> np.ndarray:
        """From the highest."""
        tau, height = self
        peaks = np.flatnonzero((height[1:-1] > height[:-2]) & (height[1:-1] >= height[2:])) + 1
        modes: list[int] = []
        for peak in peaks[np.argsort(-height[peaks])]:
            dips = (height[min(peak, other) : max(peak, other)].min() for other in modes)
            if all(dip < height[peak] - _LEAST_DIP for dip in dips):
                modes.append(peak)
        return tau[modes or [int(height.argmax())]]


def hidden_effects(data: Reduction, tick: Callable[[], object] = object) -> list[HiddenEffect]:
    """Sets of columns whose least-squares slopes are clearly nonzero and rise and fall together."""
    columns = _candidates(data, tick)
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


def _candidates(data: Reduction, tick: Callable[[], object]) -> np.ndarray:
    """Every column or, of too many, those that explain most with any that nearly determine them."""
    if data.p <= min(data.total_df - _SPARE_ROWS, _MOST_CANDIDATES):
        return np.arange(data.p)
    X = data.X / np.where(data.constant, 1, data.length)[:-1]
    steps = int(np.clip(data.total_df // 4, 1, _MOST_PARTNERS))
    pieces = []
    for piece in thread_map(lambda at: _pursue(X, X[:, at], steps), row_blocks(data.p, data.p)):
        pieces.append(piece)
        tick()
    left, partners = (np.hstack(each) for each in zip(*pieces, strict=True))
    squares = (left**2).sum(axis=0)
    entangled = (squares < 1 - _ENTANGLED) & (squares > TOLERANCE**2)
    gain = (data.y @ X) ** 2 + (data.y @ left) ** 2 / np.where(entangled, squares, np.inf)
    ranked = (
        each for at in np.argsort(-gain) for each in (at, *partners[:, at][: steps * entangled[at]])
    )
    return np.sort(list(dict.fromkeys(ranked))[: min(data.total_df // 2, _MOST_CANDIDATES)]).astype(
        int
    )


def _pursue(X: np.ndarray, targets: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Forward regression of each target on X's other columns: its residual, and those chosen."""
    left, basis, chosen = targets.copy(), list[np.ndarray](), []
    for step in range(steps):
        overlap = left.T @ X
        np.abs(overlap, out=overlap)
        if step == 0:
            copies = np.nonzero(overlap >= 1 - 1e-14)  # and the target itself
        overlap[copies] = 0
        chosen.append(overlap.argmax(axis=1))
        new = X[:, chosen[-1]]
        for each in basis:
            new = new - each * (each * new).sum(axis=0)
        basis.append(new / np.linalg.norm(new, axis=0).clip(TOLERANCE))
        left -= basis[-1] * (basis[-1] * left).sum(axis=0)
    return left, np.array(chosen)
