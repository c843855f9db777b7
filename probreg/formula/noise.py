"""The noise beyond a constant sigma: its shape, and the columns of a formula for log sigma."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from probreg.data.columns import Rows
from probreg.formula.encoding import Encoder

SIGMA = "sigma formula"  # its key among the states


class Shape(NamedTuple):
    """The noise but for its overall size.

    Attributes
    ----------
    tilt
        Log sigma's coefficients on `SigmaCoder.values`.
    rho
        The correlation of rows one step apart.
    """

    tilt: np.ndarray
    rho: float


@dataclass(frozen=True, eq=False)
class SigmaCoder:
    """Log sigma is the offset, plus the log of an overall scale, plus ``values @ tilt``.

    The columns of `values` are orthogonal, with a mean square of 1. If the formula spans a constant
    they are centred; if not, the scale is 1.
    """

    encoder: Encoder

    @property
    def labels(self) -> list[str]:
        return [f"sigma:{name}" for name in self.encoder.names]

    @property
    def has_scale(self) -> bool:
        return self.encoder.states[SIGMA]["has_scale"]

    @cached_property
    def to_written(self) -> np.ndarray:
        """From the log scale, if there is one, and the tilt, to the formula's own coefficients."""
        count = len(self.encoder.names)
        return np.reshape(self.encoder.states[SIGMA]["to_written"], (count, count))

    @property
    def size(self) -> int:
        """Of the tilt."""
        return len(self.to_written) - self.has_scale

    def values(self, rows: Rows) -> np.ndarray:
        return self.encoder.matrix(rows) @ self.to_written[:, int(self.has_scale) :]

    def reported(self, scale: np.ndarray, tilt: np.ndarray) -> dict[str, np.ndarray]:
        """By label, from stacks of scales and tilts."""
        free = np.column_stack([np.log(scale), tilt]) if self.has_scale else tilt
        return dict(zip(self.labels, self.to_written @ free.T, strict=True))
