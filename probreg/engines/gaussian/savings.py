"""Which work the Gibbs engine can spare on wide data, judged from the start of its warm-up."""

import os
from typing import NamedTuple

import numpy as np

from probreg.engines.gaussian import rotation
from probreg.priors.horseshoe import HorseshoeSlopes
from probreg.priors.mixture import Mixture
from probreg.priors.penalties import LassoSlopes

LEAST_WORK_TO_ROTATE = 2e7
LEAST_COLUMNS_TO_SWEEP = 300  # below which importing JAX and compiling cost more than they save
SIZES = 128, 192, 256, 320, 448, 640  # of a working set: few, so that compiled code is reused
SIZE_PER_VISIBLE = int(os.environ.get("SPV", 7)), 3  # wanted, and the least that helps
_WORK_PER_COLUMN = 7e4  # of a factorisation, that each of the set's columns may pay per iteration
SHORTEST_PERIOD, _LONGEST_PERIOD = 2, 25


class Savings(NamedTuple):
    """Columns ranked from the one that the data affect most, and the working set, if one is used."""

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


def plan(slopes: Mixture, theta: np.ndarray, tau: np.ndarray, local: np.ndarray) -> Savings | None:
    """From draws, each (chains, draws, ...). None if too many slopes are visible to save much."""
    data, mean = slopes.coded, theta.mean(axis=(0, 1))
    length = data.length[:-1] + 1e-150
    pull = (data.y - data.X @ mean) @ data.X / length + length * mean
    ranked = np.argsort(-np.abs(pull))
    if may_rotate(slopes):
        return Savings(ranked)
    visible = np.median((tau[..., None] * local * length > 1).sum(axis=2))
    wanted, least = (visible * each for each in SIZE_PER_VISIBLE)
    size = min(next((each for each in SIZES if each >= wanted), SIZES[-1]), data.p)
    if size < least:
        return None
    period = int(factoring_work(slopes) / (size * _WORK_PER_COLUMN)) + SHORTEST_PERIOD
    if "SHOW" in os.environ:
        print(visible, size, period)
    return Savings(ranked, size, min(period, _LONGEST_PERIOD))
