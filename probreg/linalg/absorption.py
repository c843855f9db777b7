"""Least squares with a large factor absorbed, so that its cost doesn't grow with the levels' cube.

A factor's columns are orthogonal to one another. Taking each level's mean out of the other columns
projects them out, and leaves a problem as narrow as those others (Frisch, Waugh and Lovell).
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from probreg.linalg.reduction import Partial, Reduction, triangle


@dataclass(frozen=True, eq=False)
class Absorbed:
    """An orthonormal basis of a design's weighted columns, in which the factor's stay sparse.

    Attributes
    ----------
    dummies, others
        Positions among the coefficients: the factor's, and the rest with the intercept.
    totals : (dummies,)
        The weight of each dummy's rows.
    means : (dummies, others)
        The other columns' means over those rows.
    root : (others, others)
        Makes the other columns orthonormal, once those means are taken out.
    """

    dummies: np.ndarray
    others: np.ndarray
    totals: np.ndarray
    means: np.ndarray
    root: np.ndarray

    @classmethod
    def of(cls, data: Reduction, kept: np.ndarray, factor: slice) -> "Absorbed":
        """For the `kept` coefficients, which are independent. `factor` is its place among all."""
        is_dummy = (factor.start <= kept) & (kept < factor.stop)
        dummies, others = kept[is_dummy], kept[~is_dummy]
        R = data.with_intercept_column().X
        D, W = R[:, dummies], R[:, others]
        totals = np.einsum("ij,ij->j", D, D)
        means = D.T @ W / totals[:, None]
        root = linalg.solve_triangular(triangle(W - D @ means), np.eye(len(others)))
        return cls(dummies, others, totals, means, root)

    @classmethod
    def without_factor(cls, kept: np.ndarray, root: np.ndarray) -> "Absorbed":
        """Plain least squares, where `root` makes the `kept` columns orthonormal."""
        return cls(kept[:0], kept, np.zeros(0), np.zeros((0, len(kept))), root)

    def parts(self, X: np.ndarray, weights: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
        """Some rows of the basis: the factor's columns, and the others."""
        numbers = np.zeros(X.shape[1])
        numbers[self.dummies] = 1 + np.arange(len(self.dummies))
        codes = (X @ numbers).astype(int) - 1  # -1 in a level with no dummy, such as the reference
        rows = np.flatnonzero(codes >= 0)
        shape = len(X), len(self.dummies)
        D = sparse.csr_array((np.ones(len(rows)), (rows, codes[rows])), shape)
        within, scale = X[:, self.others] - D @ self.means, np.sqrt(weights)
        D.data = scale[rows] / np.sqrt(self.totals[codes[rows]])
        return D, within @ self.root * scale[:, None]

    def coefficients(self, of_dummies: np.ndarray, of_others: np.ndarray) -> np.ndarray:
        """From columns of coordinates in the basis to those of coefficients, in their order."""
        others = self.root @ of_others
        dummies = of_dummies / np.sqrt(self.totals)[:, None] - self.means @ others
        order = np.argsort(np.append(self.dummies, self.others))
        return np.vstack([dummies, others])[order]


def without_levels(rows: Partial) -> Partial:
    """The same rows as one group: the reduction of the other columns alone."""
    total = rows.weights.sum(keepdims=True)
    mean = rows.weights @ rows.means / total
    between = np.sqrt(rows.weights)[:, None] * (rows.means - mean)
    R = triangle(np.vstack([rows.R, between]))
    return rows._replace(R=R, means=mean[None], weights=total)


def ridge_path(
    rows: Partial, coding: np.ndarray, variances: np.ndarray, lams: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Ridge, with a free intercept, for rows that were reduced within a factor's levels.

    The penalty is lam (‖theta‖² + Σ effects² / `variances`), where the other columns' slopes are
    `coding` @ theta. A variance of zero holds that level's effect at zero.

    Returns
    -------
    heights : (lams, levels)
        The intercept plus each level's effect.
    slopes : (lams, other columns)
    """
    size = coding.shape[1]
    code = linalg.block_diag(coding, 1.0)
    within, means = rows.R @ code, rows.means @ code
    heights, slopes = np.empty((len(lams), len(means))), np.empty((len(lams), len(coding)))
    for at, lam in enumerate(lams):
        # With its effect minimised out, a level's mean is one row of this weight.
        signal = rows.weights * variances
        weights = rows.weights * lam / (lam + signal)
        centre = weights @ means / weights.sum()
        between = np.sqrt(weights)[:, None] * (means - centre)
        R = triangle(np.vstack([within, between, lam**0.5 * np.eye(size, size + 1)]))
        theta = linalg.solve_triangular(R[:size, :size], R[:size, -1])
        residual = np.append(-theta, 1)
        effects = (means - centre) @ residual * signal / (lam + signal)
        heights[at], slopes[at] = centre @ residual + effects, coding @ theta
    return heights, slopes
