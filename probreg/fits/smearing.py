"""Duan's (1983) smearing: an outcome's mean, as its back-transformation averaged over residuals.

The residuals are kept as a Gauss quadrature rule. Its k points share their first 2k - 1 moments,
so rules merge exactly over blocks and partitions, and a saved fit needs no row's own residual.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import linalg

from probreg.data.columns import Rows
from probreg.design.block import Block
from probreg.design.design import Design
from probreg.design.passes import reduce_over

POINTS = 24
_ROWS_PER_POINT = 3
_BLOCK_WIDTH = 128  # keeps a block's Lanczos vectors in the cache


class Smearing(NamedTuple):
    """What the original scale needs of the rows.

    Attributes
    ----------
    points, counts
        The rule for the residuals, each times the root of its weight. `counts` sums to the rows.
    centre
        The mean row of the design, weighted likewise.
    span
        The least and greatest value of the outcome's column.
    """

    points: np.ndarray
    counts: np.ndarray
    centre: np.ndarray
    span: np.ndarray

    @classmethod
    def of(cls, design: Design, mean_of: Callable[[Block], np.ndarray], name: str) -> "Smearing":
        """One pass, for the outcome's column `name`. `mean_of` goes to Dask's workers."""
        bare = replace(design, source=None)

        def summarise(rows: Rows) -> Smearing:
            block, column = bare.block(rows), rows.columns[name]
            root = np.sqrt(block.weights)
            rule = gauss_rule((block.y - mean_of(block)) * root, np.ones(len(rows)), POINTS)
            return cls(*rule, root @ block.X / len(rows), np.array([column.min(), column.max()]))

        width = max(len(design.names), _BLOCK_WIDTH)
        found = reduce_over(design, "Smearing", summarise, cls.merge, width)
        # With as many points as rows, the rule would be the residuals themselves.
        size = min(POINTS, max(design.n // _ROWS_PER_POINT, 2))
        return cls(*gauss_rule(found.points, found.counts, size), found.centre, found.span)

    @classmethod
    def gaussian(cls, design: Design, sigma: float) -> "Smearing":
        """The rule of Gaussian noise, for a fit of which no residual is known."""
        points, shares = np.polynomial.hermite_e.hermegauss(POINTS)
        data = design.reduction
        centre = np.append([1] * data.intercept, data.mean[:-1]) * (data.weight / data.n) ** 0.5
        return cls(sigma * points, data.n * shares / shares.sum(), centre, np.full(2, np.nan))

    def at_least(self, spread: float) -> "Smearing":
        size = np.sqrt(np.average(self.points**2, weights=self.counts))
        return self._replace(points=self.points * spread / size) if spread > size > 0 else self

    def merge(self, other: "Smearing") -> "Smearing":
        points, counts = np.append(self.points, other.points), np.append(self.counts, other.counts)
        centre = self.centre + (other.centre - self.centre) * other.counts.sum() / counts.sum()
        ends = np.sort(np.append(self.span, other.span))[[0, -1]]
        return Smearing(*gauss_rule(points, counts, POINTS), centre, ends)


def gauss_rule(points: np.ndarray, counts: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """At most `size` points and counts with the moments of those given (Golub and Welsch, 1969)."""
    if len(points) <= size:
        return points, counts
    basis, diagonal, beside = np.empty((size + 1, len(points))), [], []
    basis[0], least = np.sqrt(counts / counts.sum()), 1e-12 * np.abs(points).max()
    for at in range(size):
        vector, earlier = points * basis[at], basis[: at + 1]
        diagonal.append(vector @ basis[at])
        for _ in range(2):  # once is not enough after an outlier has been isolated
            vector -= (earlier @ vector) @ earlier
        beside.append(np.linalg.norm(vector))
        if beside[-1] <= least:  # there are no more distinct points
            break
        basis[at + 1] = vector / beside[-1]
    found, vectors = linalg.eigh_tridiagonal(diagonal, beside[:-1])
    # Every rule gives its outermost points about a row or more; far less is rounding error.
    kept = counts.sum() * vectors[0] ** 2 > 1e-12
    return found[kept], counts.sum() * vectors[0, kept] ** 2
