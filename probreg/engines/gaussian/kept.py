"""The draws that Gibbs chains have kept."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np


class Kept(NamedTuple):
    """Draws, each (chains, draws, ...). `local` is empty unless the program has local scales."""

    theta: np.ndarray
    sigma: np.ndarray
    tau: np.ndarray
    local: np.ndarray

    def take(self, which: slice) -> "Kept":
        return Kept(*(each[:, which] for each in self))

    @classmethod
    def joined(cls, pieces: Iterable["Kept"], axis: int) -> "Kept":
        return cls(*(np.concatenate(each, axis) for each in zip(*pieces, strict=True)))
