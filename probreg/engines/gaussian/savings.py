"""Which work the Gibbs engine can spare on wide data, judged from the start of its warm-up."""

from typing import NamedTuple

import numpy as np

from probreg.engines.gaussian import rotation
from probreg.engines.gaussian.kept import Kept
from probreg.priors.horseshoe import HorseshoeSlopes
from probreg.priors.mixture import Mixture
from probreg.priors.penalties import LassoSlopes

LEAST_WORK_TO_ROTATE = 2e7
LEAST_COLUMNS_TO_SWEEP = 300  # below which importing JAX and compiling cost more than they save
SIZES = 128, 192, 256, 320, 448, 640  # of a working set: few, so that compiled code is reused
SIZE_PER_VISIBLE = 7, 3  # wanted, and the least that helps
_WORK_PER_COLUMN = 7e4  # of a factorisation, that each of the set's columns may pay per iteration
_RANKING_DRAWS = 100
SHORTEST_PERIOD, _LONGEST_PERIOD = 2, 25


class Savings(NamedTuple):
    """The columns, from the one that the data affect most; and any working set's size.

    With a working set, theta is drawn whole once in each `period` of iterations.
    """

    ranked: np.ndarray
    size: int = 0
    period: int = 1

    @property
    def rotates(self) -> bool:
        return not self.size

    @property
    def candidates(self) -> np.ndarray:
        return self.ranked[: self.size // 3]


def factoring_work(slopes: Mixture) -> float:
    """Floating-point operations to draw theta once, roughly."""
    data = slopes.coded
    return min(len(data.R), data.p) ** 2 * data.p


def may_sweep(slopes: Mixture) -> bool:
    return isinstance(slopes, HorseshoeSlopes) and slopes.coded.p >= LEAST_COLUMNS_TO_SWEEP


def may_rotate(slopes: Mixture) -> bool:
    data = slopes.coded
    is_wide = data.p >= max(3 * len(data.R), 4 * rotation.LEADING)
    is_costly = factoring_work(slopes) >= LEAST_WORK_TO_ROTATE
    return isinstance(slopes, LassoSlopes) and is_wide and is_costly


def ranking(slopes: Mixture, kept: Kept) -> np.ndarray:
    """The columns by their t statistics given the other slopes, or by the odds that those imply."""
    data, theta = slopes.coded, kept.theta[:, -_RANKING_DRAWS:].reshape(-1, slopes.coded.p)
    length = data.length[:-1] + 1e-150
    pull = (data.y - theta @ data.X.T) @ data.X / length + length * theta
    if not slopes.heavy_tailed:
        return np.argsort(-np.abs(pull.mean(axis=0)))
    t = pull / kept.sigma[:, -_RANKING_DRAWS:].reshape(-1, 1)
    return np.argsort(-np.exp(np.minimum(t * t, 16) / 2).mean(axis=0))


def plan(slopes: Mixture, kept: Kept) -> Savings | None:
    """None if too many slopes are visible to save much."""
    data, ranked = slopes.coded, ranking(slopes, kept)
    if may_rotate(slopes):
        return Savings(ranked)
    visible = np.median((kept.tau[..., None] * kept.local * data.length[:-1] > 1).sum(axis=2))
    wanted, least = (visible * each for each in SIZE_PER_VISIBLE)
    size = min(next((each for each in SIZES if each >= wanted), SIZES[-1]), data.p)
    if size < least:
        return None
    period = int(factoring_work(slopes) / (size * _WORK_PER_COLUMN)) + SHORTEST_PERIOD
    return Savings(ranked, size, min(period, _LONGEST_PERIOD))
