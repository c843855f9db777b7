"""The columns whose coefficients a shrinkage prior shrinks, and the way back to the slopes."""

from dataclasses import dataclass, replace
from types import ModuleType
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeVar

import numpy as np
from scipy import linalg, sparse

from probreg.formula.encoding import Encoder
from probreg.formula.hierarchy import Effect, compound_effects
from probreg.linalg.rank import TOLERANCE
from probreg.linalg.reduction import Reduction, triangle
from probreg.support.errors import ProbregError
from probreg.support.lazy import jnp

if TYPE_CHECKING:
    from jax import Array

Vectors = TypeVar("Vectors", np.ndarray, "Array")
SYMMETRIC: Literal["symmetric"] = "symmetric"
Standardize = bool | Literal["symmetric"]

_DENSE = 0.05  # the share of nonzero entries past which a dense product is faster


def require_standardize(value: object) -> None:
    if value not in (None, True, False, SYMMETRIC):
        raise ProbregError(f'`standardize` must be True, False or "symmetric", got {value!r}.')


def simplest(standardize: Standardize, encoder: Encoder) -> Standardize:
    """True in place of "symmetric", where this design makes them the same."""
    return True if standardize == SYMMETRIC and not compound_effects(encoder) else standardize


@dataclass(frozen=True, eq=False)
class Coding:
    """slopes = A @ theta, for a sparse A of shape (`slopes`, `size`)."""

    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    slopes: int
    size: int
    #: Whether it does more than divide each column by a unit.
    mixes: bool

    @property
    def matrix(self) -> sparse.csr_array:
        return sparse.csr_array((self.values, (self.rows, self.columns)), (self.slopes, self.size))

    @classmethod
    def of(cls, A: np.ndarray) -> "Coding":
        """From an upper triangular matrix, or from its diagonal."""
        if A.ndim == 1:
            return cls(np.arange(len(A)), np.arange(len(A)), A, len(A), len(A), mixes=False)
        rows, columns = np.triu_indices(len(A))
        return cls(rows, columns, A[rows, columns], len(A), len(A), mixes=True)

    def describe(self, standardised: bool) -> str:
        if self.mixes:
            return "standardised effects (every level; products less their lower-order terms)"
        return "standardised slopes" if standardised else "slopes"

    def _dense(self, numpy: ModuleType) -> np.ndarray:
        A = numpy.zeros((self.slopes, self.size))
        if numpy is not np:
            return A.at[self.rows, self.columns].set(self.values)
        A[self.rows, self.columns] = self.values
        return A

    def to_slopes(self, theta: Vectors) -> Vectors:
        """For one JAX vector, or NumPy arrays with theta along the last axis."""
        if not self.mixes:
            return theta * self.values
        numpy = np if isinstance(theta, np.ndarray) else jnp
        if len(self.values) >= _DENSE * self.slopes * self.size:
            return theta @ self._dense(numpy).T
        if numpy is jnp:
            return jnp.zeros(self.slopes).at[self.rows].add(self.values * theta[self.columns])  # type: ignore[return-value]
        return (theta.reshape(-1, self.size) @ self.matrix.T).reshape(*theta.shape[:-1], -1)

    def to_theta(self, slopes: Vectors, numpy: ModuleType = np) -> tuple[Vectors, float]:
        """Undo a square coding. The second result is its log determinant."""
        if not self.mixes:
            return slopes / self.values, numpy.log(self.values).sum()
        A = self._dense(numpy)
        return numpy.linalg.solve(A, slopes.T).T, numpy.linalg.slogdet(A)[1]


def column_units(data: Reduction) -> np.ndarray:
    """Each column's sd. A constant one has no spread, so its size keeps the prior free of units."""
    size = np.where(data.constant, np.abs(data.mean), data.sd)[:-1]
    return np.where(size > 0, size, 1)


def recode(data: Reduction, encoder: Encoder, standardize: Standardize) -> tuple[Reduction, Coding]:
    """The reduction of the columns that are shrunk, and the map from their coefficients."""
    units = column_units(data) if standardize else np.ones(data.p)
    effects = compound_effects(encoder) if standardize == SYMMETRIC else []
    if effects:
        return _symmetric(data, units, effects)
    whole = np.append(units, 1)
    return replace(data, R=data.R / whole, mean=data.mean / whole), Coding.of(1 / units)


class _Block(NamedTuple):
    """The coded columns of one effect: ``Z = X[:, rows] @ A``."""

    Z: np.ndarray
    rows: np.ndarray
    A: np.ndarray


def _symmetric(
    data: Reduction, units: np.ndarray, effects: list[Effect]
) -> tuple[Reduction, Coding]:
    """One column for each cell, less its lower-order terms. An effect's cells share one unit.

    With a unit of its own, a cell with little data would be free to take any value.
    """
    plain = np.setdiff1d(np.arange(data.p), np.concatenate([each.columns for each in effects]))
    # Each is filed under the first of the design's columns that it codes.
    blocks = {
        at: _Block(data.X[:, [at]] / units[at], np.array([at]), np.array([[1 / units[at]]]))
        for at in plain
    }
    to_sd, units = (data.n / data.weight / max(data.total_df, 1)) ** 0.5, units.copy()
    for effect in effects:
        lower = [blocks[at] for at in effect.lower if at in blocks]
        left, rows, A = _without_lower_order(data, effect, lower)
        unit = to_sd * np.linalg.norm(left) / left.shape[1] ** 0.5
        # The data may say nothing of an interaction, as when one of four cells is empty.
        unit = unit or units[effect.parts or effect.columns[0]].prod()
        units[effect.columns] = unit
        blocks[effect.columns[0]] = _Block(left / unit, rows, A / unit)
    entries, size = [], 0
    for block in blocks.values():
        row, cell = np.nonzero(block.A)
        entries.append((block.rows[row], size + cell, block.A[row, cell]))
        size += block.A.shape[1]
    rows, columns, values = map(np.concatenate, zip(*entries, strict=True))
    coding = Coding(rows, columns, values, data.p, size, mixes=True)
    R = np.column_stack([*(block.Z for block in blocks.values()), data.y])
    if len(R) > data.p:  # what no column explains stays in the last row, by itself
        R = np.vstack([triangle(R[:-1]), np.zeros((size - data.p, size + 1)), R[-1]])
    else:
        R = triangle(R)
    mean = np.append(data.mean[:-1] @ coding.matrix, data.mean[-1])
    return replace(data, R=R, mean=mean), coding


def _without_lower_order(data: Reduction, effect: Effect, lower: list[_Block]) -> _Block:
    """What the lower-order effects leave of each cell's column; zero if that is only rounding.

    Empty cells leave the regression's weights open. The least ones favour no level, provided that
    they are weights of coded columns.
    """
    left, noise = data.X[:, effect.columns] @ effect.cells, 20 * data.rounding
    rows = np.concatenate([effect.lower, effect.columns])
    A = np.vstack([np.zeros((len(effect.lower), left.shape[1])), effect.cells.toarray()])
    if lower:
        Z = np.hstack([each.Z for each in lower])
        errors = np.concatenate([noise[each.rows] @ np.abs(each.A) for each in lower])
        lengths = np.linalg.norm(Z, axis=0)
        tolerance = np.max(errors[lengths > 0] / lengths.max(), initial=TOLERANCE)
        weights = linalg.lstsq(Z, left, tolerance, lapack_driver="gelsy")[0]
        left, place = left - Z @ weights, np.zeros(data.p, int)
        place[rows] = np.arange(len(rows))
        for each in lower:
            own, weights = np.split(weights, [each.A.shape[1]])
            A[place[each.rows]] -= each.A @ own
    return _Block(left * (np.linalg.norm(left, axis=0) > noise[rows] @ np.abs(A)), rows, A)
