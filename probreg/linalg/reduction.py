"""The QR reduction: a sufficient statistic for the coefficients under Gaussian noise.

Blocks of rows are centred and factored, and their factors merge by stacking and factoring again.
XᵀX squares the condition number, so only a long block that is far from collinear is factored by it.
"""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from probreg.support.parallel import thread_map

EPSILON = float(np.finfo(float).eps)
_CACHED_ROWS = 2048
_MOST_INFLATION = 1e4  # of any column's variance by the others, the outcome's included
_LENGTHS = 1e-140, 1e140  # whose squares stay within float64


def triangle(A: np.ndarray, overwrite: bool = False) -> np.ndarray:
    """The R of A's QR factorisation, with min(A.shape) rows."""
    rows, columns = A.shape
    if not A.size:
        return np.zeros((min(A.shape), columns))
    step = max(_CACHED_ROWS, 8 * columns)
    if rows > 2 * step:
        if (R := _from_cross_products(A)) is not None:
            return R
        return triangle(np.vstack([triangle(A[at : at + step]) for at in range(0, rows, step)]))
    R = lapack.dgeqrf(A, lwork=64 * columns, overwrite_a=overwrite)[0]
    if rows >= columns:
        return np.triu(R[:columns])
    R[:, :rows] = np.triu(R[:, :rows])  # in place, since a wide R is as large as the table
    return R


def _from_cross_products(A: np.ndarray) -> np.ndarray | None:
    """Several times faster than QR, if the columns let it keep all but about four digits."""
    with np.errstate(all="ignore"):
        gram = A.T @ A
        length = np.sqrt(gram.diagonal())
        if not ((length > _LENGTHS[0]) & (length < _LENGTHS[1])).all():
            return None
    gram /= np.outer(length, length)
    R, failed = lapack.dpotrf(gram)
    if failed or (lapack.dtrtri(R)[0] ** 2).sum(axis=1).max() > _MOST_INFLATION:
        return None
    return R * length


def row_blocks(rows: int, columns: int, cells: int = 2**20) -> list[slice]:
    """Slices of about `cells` numbers each."""
    step = max(cells // max(columns, 1), 16)
    return [slice(start, start + step) for start in range(0, rows, step)]


def reduction_blocks(rows: int, columns: int) -> list[slice]:
    # Factoring shrinks a block only if it has more rows than columns.
    return row_blocks(rows, columns, max(2**20, 2 * columns**2))


@dataclass(frozen=True, eq=False)
class Reduction:
    """The slopes' columns and, last, the outcome less its offset.

    Attributes
    ----------
    R : (k, p + 1)
        RᵀR holds the weighted cross-products of the columns about `mean`.
    mean : (p + 1,)
        The weighted means with an intercept; zeros without.
    n, weight, log_weight
        The number of rows, and the sums of their weights and of the weights' logarithms.
    """

    R: np.ndarray
    mean: np.ndarray
    n: int
    weight: float
    log_weight: float
    intercept: bool

    @property
    def p(self) -> int:
        return self.R.shape[1] - 1

    @property
    def total_df(self) -> int:
        """The degrees of freedom of the total sum of squares, for the slopes and the noise."""
        return self.n - self.intercept

    @property
    def X(self) -> np.ndarray:
        return self.R[:, :-1]

    @property
    def y(self) -> np.ndarray:
        return self.R[:, -1]

    @cached_property
    def length(self) -> np.ndarray:
        return np.sqrt(np.einsum("ij,ij->j", self.R, self.R))

    @cached_property
    def rounding(self) -> np.ndarray:
        """The length of the error that storing each column in float64 may have caused."""
        return EPSILON * np.hypot(self.length, self.mean * self.weight**0.5)

    @cached_property
    def constant(self) -> np.ndarray:
        return self.length <= 16 * self.rounding

    @cached_property
    def sd(self) -> np.ndarray:
        """Weighted standard deviations; root mean squares without an intercept."""
        return self.length * (self.n / self.weight / max(self.total_df, 1)) ** 0.5

    @property
    def noise_scale(self) -> float:
        """The outcome's spread in a row of weight 1: sigma if no slope explained anything."""
        return float(self.sd[-1] * (self.weight / self.n) ** 0.5)

    @property
    def rough_sigma(self) -> float:
        """A value to start from: least squares' estimate, if there are rows to spare."""
        if self.total_df <= self.p or len(self.R) <= self.p:
            return self.noise_scale / 2
        return float(max(abs(self.R[-1, -1]), self.rounding[-1]) / (self.total_df - self.p) ** 0.5)

    def select(self, slopes: np.ndarray) -> "Reduction":
        """The reduction of the slopes at these positions, in this order."""
        if np.array_equal(slopes, np.arange(self.p)):
            return self
        columns = np.append(slopes, self.p).astype(int)
        return replace(self, R=triangle(self.R[:, columns]), mean=self.mean[columns])

    def with_intercept_column(self) -> "Reduction":
        """The same problem with the intercept as an ordinary, first column."""
        if not self.intercept:
            return self
        top = np.append(1, self.mean) * self.weight**0.5
        R = np.vstack([top, np.pad(self.R, ((0, 0), (1, 0)))])
        return replace(self, R=R, mean=np.zeros(len(top)), intercept=False)

    def coefficients(
        self, slopes: np.ndarray, level: np.ndarray | float | None = None
    ) -> np.ndarray:
        """Put the intercept before `slopes`, given the mean outcome at the predictors' means."""
        if not self.intercept:
            return slopes
        intercept = (self.mean[-1] if level is None else level) - slopes @ self.mean[:-1]
        return np.concatenate([intercept[..., None], slopes], axis=-1)

    def root_with_intercept(self, root: np.ndarray) -> np.ndarray:
        """Extend a square root of the slopes' covariance, in units of sigma, to the intercept."""
        if not self.intercept:
            return root
        whole = np.pad(root, ((1, 0), (1, 0)))
        whole[0] = np.append(self.weight**-0.5, -self.mean[:-1] @ root)
        return whole

    def sse(self, slopes: np.ndarray) -> float:
        """The weighted sum of squared errors, with the best intercept for these slopes."""
        return float(np.sum((self.y - self.X @ slopes) ** 2))


class Partial(NamedTuple):
    """The reduction of some rows, centred within groups.

    The groups are the levels of one large factor, whose dummies then cost nothing per row.
    Without such a factor there is one group.
    """

    R: np.ndarray
    means: np.ndarray
    weights: np.ndarray
    n: int
    log_weight: float

    @classmethod
    def of(
        cls,
        A: np.ndarray,
        weights: np.ndarray | None,
        codes: np.ndarray | None = None,
        groups: int = 1,
    ) -> "Partial":
        """Reduce the block `A`, which is overwritten."""
        w = np.ones(len(A)) if weights is None else weights
        with np.errstate(all="ignore"):  # overflow is reported once, from the result
            if codes is None:
                totals = w.sum(keepdims=True)
                means = (w @ A)[None] / totals
                A -= means
            else:
                totals = np.bincount(codes, w, groups)
                sums = np.column_stack([np.bincount(codes, w * each, groups) for each in A.T])
                means = sums / np.where(totals > 0, totals, 1)[:, None]
                A -= means[codes]
            if weights is not None:
                A *= np.sqrt(w)[:, None]
        log_weight = 0.0 if weights is None else float(np.log(w).sum())
        return cls(triangle(A, overwrite=True), means, totals, len(A), log_weight)

    def merge(self, other: "Partial") -> "Partial":
        weights = self.weights + other.weights
        share = (other.weights / np.where(weights > 0, weights, 1))[:, None]
        with np.errstate(all="ignore"):
            gap = other.means - self.means
            R = triangle(np.vstack([self.R, other.R, np.sqrt(self.weights[:, None] * share) * gap]))
            means = self.means + share * gap
        return Partial(R, means, weights, self.n + other.n, self.log_weight + other.log_weight)

    def finish(self, intercept: bool, dummies: slice = slice(0, 0)) -> Reduction:
        """The reduction, with the grouping factor's columns put back at `dummies`."""
        groups, width = len(self.weights), dummies.stop - dummies.start
        places = [dummies.start] * width
        R = np.insert(self.R, places, 0.0, axis=1) if width else self.R
        means = np.insert(self.means, places, 0.0, axis=1)
        means[groups - width :, dummies] = np.eye(width)
        weight = float(self.weights.sum())
        with np.errstate(all="ignore"):
            mean = (self.weights / weight) @ means * intercept
            if width or not intercept:
                R = triangle(np.vstack([np.sqrt(self.weights)[:, None] * (means - mean), R]))
        return Reduction(R, mean, self.n, weight, self.log_weight, intercept)


def reduce_arrays(X: np.ndarray, y: np.ndarray, weights: np.ndarray, intercept: bool) -> Reduction:
    """Reduce a design matrix that is already in memory. `X` includes any intercept column."""

    def reduce_block(rows: slice) -> Partial:
        A = np.empty((len(y[rows]), X.shape[1] + 1 - intercept), order="F")
        A[:, :-1], A[:, -1] = X[rows, int(intercept) :], y[rows]
        return Partial.of(A, weights[rows])

    blocks = thread_map(reduce_block, reduction_blocks(*X.shape))
    return reduce(Partial.merge, blocks).finish(intercept)
