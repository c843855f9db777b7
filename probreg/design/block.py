"""Some rows of a design, as arrays."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from probreg.formula.groups import Loading


class Block(NamedTuple):
    """`X` has the intercept first, and `y` includes the offset.

    In a fit's design, `weights` follow each row's estimated sigma. `spread` holds the columns that
    the noise's tilt multiplies.
    """

    X: np.ndarray
    y: np.ndarray
    offset: np.ndarray
    weights: np.ndarray
    labels: pd.Index
    groups: tuple[Loading, ...] = ()
    spread: np.ndarray | None = None
    earlier: "Earlier | None" = None

    def take(self, which: slice | np.ndarray) -> "Block":
        return Block(
            self.X[which],
            self.y[which],
            self.offset[which],
            self.weights[which],
            self.labels[which],
            tuple(each.take(which) for each in self.groups),
            None if self.spread is None else self.spread[which],
            self.earlier and self.earlier.take(which),
        )

    def innovations(self) -> "Block":
        """The rows less what the row before carries into each, so that their noise is unrelated."""
        if self.earlier is None:
            return self
        before, _, correlation = self.earlier
        carry = correlation * np.sqrt(before.weights / self.weights)
        groups = (
            own._replace(known=own.known - sparse.diags_array(carry) @ earlier.known)
            for own, earlier in zip(self.groups, before.groups, strict=False)
        )
        return Block(
            self.X - carry[:, None] * before.X,
            self.y - carry * before.y,
            self.offset - carry * before.offset,
            self.weights / (1 - correlation**2),
            self.labels,
            tuple(groups),
            self.spread,
        )


class Earlier(NamedTuple):
    """The row before each in its series, the steps between them, and their correlation."""

    block: Block
    gap: np.ndarray
    correlation: np.ndarray

    def take(self, which: slice | np.ndarray) -> "Earlier":
        return Earlier(self.block.take(which), self.gap[which], self.correlation[which])
