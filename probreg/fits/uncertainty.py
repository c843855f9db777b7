"""A fit's uncertainty: as draws, or as a Student-t."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from probreg.design.block import Block, Earlier
from probreg.design.series import correlation
from probreg.families.base import Family, Outcomes, Parameters
from probreg.fits.group_draws import GroupDraws
from probreg.formula.groups import Loading
from probreg.linalg.reduction import row_blocks
from probreg.support.quantiles import bounds as bounds

_CACHED_CELLS = 2**17
_SPARSE_COLUMNS, _SPARSE_SHARE = 100, 0.05
SIMULATED_DRAWS = 4000


def times(X: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """X @ matrix, skipping the zeros of a design that is mostly dummies."""
    if X.shape[1] > _SPARSE_COLUMNS and np.count_nonzero(X[:16]) < _SPARSE_SHARE * X[:16].size:
        from scipy.sparse import csc_array

        columns, rows = np.nonzero(X.T)
        return csc_array((X[rows, columns], (rows, columns)), X.shape).tocsr() @ matrix
    return X @ matrix


def row_norms(X: np.ndarray, root: np.ndarray) -> np.ndarray:
    product = times(X, root)
    return np.sqrt(np.einsum("ij,ij->i", product, product))


class Inputs(NamedTuple):
    """Some rows' estimated columns, offsets and weights. No `groups` means typical ones.

    `spread` is as in a `Block`. With `before`, the outcomes are given an earlier row's.
    """

    X: np.ndarray
    offset: np.ndarray
    weights: np.ndarray
    groups: tuple[Loading, ...] = ()
    spread: np.ndarray | None = None
    before: "Before | None" = None

    @classmethod
    def of(cls, block: Block, kept: np.ndarray) -> "Inputs":
        X = block.X if len(kept) == block.X.shape[1] else block.X[:, kept]
        before = block.earlier and Before.of(block.earlier, kept)
        return cls(X, block.offset, block.weights, block.groups, block.spread, before)

    def take(self, which: slice | np.ndarray) -> "Inputs":
        return Inputs(
            self.X[which],
            self.offset[which],
            self.weights[which],
            tuple(each.take(which) for each in self.groups),
            None if self.spread is None else self.spread[which],
            self.before and self.before.take(which),
        )

    @property
    def noise(self) -> np.ndarray:
        """Each row's noise scale, as a multiple of sigma."""
        return self.weights**-0.5

    def at_estimate(self) -> "Inputs":
        """Rows with no `before` that have the same outcomes, at the estimated correlation."""
        if self.before is None:
            return self
        (rows, y, gap, correlation), index = self.before, pd.RangeIndex(len(self.X))
        earlier = Earlier(Block(rows.X, y, *rows[1:3], index, rows.groups), gap, correlation)
        own = Block(self.X, 0 * y, *self[1:3], index, self.groups, None, earlier).innovations()
        return Inputs(own.X, own.offset - own.y, own.weights, own.groups, self.spread)


class Before(NamedTuple):
    """An `Earlier`, as a fit predicts it."""

    rows: Inputs
    y: np.ndarray
    gap: np.ndarray
    correlation: np.ndarray

    @classmethod
    def of(cls, earlier: Earlier, kept: np.ndarray) -> "Before":
        return cls(Inputs.of(earlier.block, kept), earlier.block.y, *earlier[1:])

    def take(self, which: slice | np.ndarray) -> "Before":
        return Before(self.rows.take(which), *(each[which] for each in self[1:]))  # type: ignore[arg-type]


class Evaluated(NamedTuple):
    """As (rows, draws): the outcome less its mean, its log density, and its place in the cdf."""

    errors: np.ndarray
    log_density: np.ndarray
    place: np.ndarray


@dataclass(frozen=True, eq=False)
class Draws:
    """Plausible values of beta, as (draws, coefficients), and of the family's parameters.

    `tilt` is the noise's less its estimate, and `rho` is over one step. None means the estimate.
    """

    beta: np.ndarray
    parameters: Parameters
    family: Family
    effects: GroupDraws | None = None
    tilt: np.ndarray | None = None
    rho: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.beta)

    @cached_property
    def outcomes(self) -> Outcomes:
        return self.family.outcomes(self.parameters)

    @cached_property
    def _by_column(self) -> np.ndarray:
        return np.ascontiguousarray(self.beta.T)

    def linear(self, X: np.ndarray) -> np.ndarray:
        """X @ beta for every draw, as (rows, draws)."""
        return times(X, self._by_column)

    def at(
        self, rows: Inputs, rng: np.random.Generator | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The linear predictor and the weights, as `outcomes` takes them.

        `rng` is for draws that are used jointly: it makes different new groups independent.
        """
        linear = self.linear(rows.X)
        if rows.groups and self.effects:
            linear += self.effects.linear(rows.groups, rng)
        if rows.offset.any():
            linear += rows.offset[:, None]
        weights = self.weights(rows)
        if rows.before is None:
            return linear, weights
        carried = self.carried(rows.before)
        earlier, its_weights = self.at(rows.before.rows)
        linear += carried * np.sqrt(its_weights / weights) * (rows.before.y[:, None] - earlier)
        return linear, weights / (1 - carried**2)

    def weights(self, rows: Inputs) -> np.ndarray:
        if rows.spread is None or self.tilt is None:
            return rows.weights[:, None]
        found = (-2 * rows.spread) @ self.tilt.T
        np.exp(found.clip(-200, 200, out=found), out=found)
        found *= rows.weights[:, None]
        return found

    def carried(self, before: Before) -> np.ndarray:
        """The correlation of each row's noise with that of the row before."""
        if self.rho is None:
            return before.correlation[:, None]
        return correlation(self.rho, before.gap[:, None])

    def thinned(self, most: int) -> "Draws":
        at = slice(None, None, max(len(self) // most, 1))
        parameters = {name: each[at] for name, each in self.parameters.items()}
        effects = self.effects and self.effects.thinned(at)
        shape = (None if each is None else each[at] for each in (self.tilt, self.rho))
        return Draws(self.beta[at], parameters, self.family, effects, *shape)

    def evaluate(self, block: Block, kept: np.ndarray, with_place: bool = False) -> Evaluated:
        return evaluate(self.outcomes, block.y, *self.at(Inputs.of(block, kept)), with_place)

    def blocks(self, rows: int) -> list[slice]:
        return row_blocks(rows, len(self), _CACHED_CELLS)


def evaluate(
    outcomes: Outcomes, y: np.ndarray, linear: np.ndarray, weights: np.ndarray, with_place: bool
) -> Evaluated:
    at = y[:, None], linear, weights
    place = outcomes.place(*at) if with_place else np.full_like(at[0], np.nan)
    return Evaluated(at[0] - outcomes.mean(linear, weights), outcomes.log_density(*at), place)


@dataclass(frozen=True, eq=False)
class Elliptical:
    """A multivariate Student-t, beta + root @ t, whose scale follows that of the noise, sigma."""

    beta: np.ndarray
    root: np.ndarray
    sigma: float
    dof: float

    def standard_draws(self) -> tuple[np.ndarray, np.ndarray]:
        """Draws of t, in opposite pairs, and the ratio of each one's sigma to the estimate."""
        rng, half = np.random.default_rng(0), SIMULATED_DRAWS // 2
        stretch = np.sqrt(self.dof / special.chdtri(self.dof, (np.arange(half) + 0.5) / half))
        t = stretch[:, None] * rng.standard_normal((half, self.root.shape[1]))
        return np.vstack([t, -t]), np.tile(stretch, 2)
