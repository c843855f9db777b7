"""Intervals for linear combinations of the coefficients, with or without a new row's noise.

Each row's interval depends on that row and the fit alone.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from probreg.design.design import Block
from probreg.families import Family
from probreg.linalg.reduction import row_blocks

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


def bounds(values: np.ndarray, level: float) -> np.ndarray:
    """Each row's equal-tailed interval, as `np.quantile` gives it. Reorders the rows' values."""
    count = values.shape[1]
    rank, share = divmod((count - 1) * (1 - level) / 2, 1)
    inner = int(rank) + 1
    if 2 * inner + 1 >= count:
        return np.quantile(values, [(1 - level) / 2, (1 + level) / 2], axis=1)
    # Two selections of one rank each use NumPy's vectorised code; one of four ranks doesn't.
    values.partition(count - 1 - inner, axis=1)
    outer = values[:, count - inner :].min(axis=1)
    upper = (1 - share) * outer + share * values[:, count - 1 - inner]
    values[:, : count - inner].partition(inner, axis=1)
    lower = (1 - share) * values[:, :inner].max(axis=1) + share * values[:, inner]
    return np.array([lower, upper])


@dataclass(frozen=True, eq=False)
class Draws:
    """Plausible parameter values: beta (draws, coefficients), sigma, and df if there is one."""

    beta: np.ndarray
    sigma: np.ndarray
    df: np.ndarray | float | None
    family: Family

    @cached_property
    def noise(self) -> np.ndarray:
        """One fixed, stratified draw of the noise for each draw of the parameters."""
        order = np.random.default_rng(0).permutation(len(self.sigma))
        return self.sigma * self.family.quantile((order + 0.5) / len(order), self.df)

    @cached_property
    def _by_column(self) -> np.ndarray:
        return np.ascontiguousarray(self.beta.T)

    def means(self, X: np.ndarray) -> np.ndarray:
        """X @ beta for every draw, as (rows, draws)."""
        return times(X, self._by_column)

    def thinned(self, most: int) -> "Draws":
        at = slice(None, None, max(len(self.sigma) // most, 1))
        df = self.df[at] if isinstance(self.df, np.ndarray) else self.df
        return Draws(self.beta[at], self.sigma[at], df, self.family)

    def evaluate(self, block: Block, kept: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's residual, standardised residual and log density, as (rows, draws)."""
        errors = (block.y - block.offset)[:, None] - self.means(block.X[:, kept])
        root_weights = np.sqrt(block.weights)[:, None]
        z = errors * root_weights / self.sigma
        return (
            errors,
            z,
            self.family.log_density(z, self.df) + np.log(root_weights) - np.log(self.sigma),
        )

    def blocks(self, rows: int) -> list[slice]:
        return row_blocks(rows, len(self.sigma), _CACHED_CELLS)

    def interval(self, X: np.ndarray, level: float, noise: np.ndarray | None = None) -> np.ndarray:
        """(2, rows). `noise` is each row's noise scale as a multiple of sigma."""
        found = np.empty((2, len(X)))
        for at in self.blocks(len(X)):
            values = self.means(X[at])
            if noise is not None:
                values += self.noise if (noise[at] == 1).all() else noise[at, None] * self.noise
            found[:, at] = bounds(values, level)
        return found


@dataclass(frozen=True, eq=False)
class Elliptical:
    """A multivariate Student-t: beta + root @ t, with Gaussian noise of estimated scale sigma."""

    beta: np.ndarray
    root: np.ndarray
    sigma: float
    dof: float

    def interval(self, X: np.ndarray, level: float, noise: np.ndarray | None = None) -> np.ndarray:
        scale = row_norms(X, self.root)
        if noise is not None:
            scale = np.hypot(scale, self.sigma * noise)
        return X @ self.beta + np.outer([-1, 1], special.stdtrit(self.dof, (1 + level) / 2) * scale)

    def simulate(self, family: Family, df: float | None) -> Draws:
        """The same distribution as draws, for what isn't linear in the coefficients."""
        rng, half = np.random.default_rng(0), SIMULATED_DRAWS // 2
        stretch = np.sqrt(self.dof / special.chdtri(self.dof, (np.arange(half) + 0.5) / half))
        errors = stretch[:, None] * (rng.standard_normal((half, self.root.shape[1])) @ self.root.T)
        return Draws(
            self.beta + np.vstack([errors, -errors]), self.sigma * np.tile(stretch, 2), df, family
        )
