"""The linear algebra of theta ~ Normal(0, sigma² phi), for a batch of chains.

Tall data is solved among the p coefficients, and wide data among the rows (Bhattacharya,
Chakraborty and Mallick, 2016). Cholesky is used while its pivots show that it is accurate, and
QR, which doesn't square the condition number, otherwise.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from probreg.linalg.reduction import Reduction, triangle

_LEAST_PIVOT = 1e-8  # as a share of its diagonal entry
_SAME_RATIO = 1e-14  # which rounding alone may part
_RESOLUTION = 1e3  # rounding errors of the outcome, below which sigma can't be told from zero


class Factored(NamedTuple):
    """Per chain: the factor (upper, in each C-ordered slice), and the least penalised SSE.

    `gram` is X diag(phi) Xᵀ if `refactor` will start from it, and otherwise empty.
    """

    phi: np.ndarray
    factors: np.ndarray
    sse: np.ndarray
    log_determinant: np.ndarray
    gram: np.ndarray

    def where(self, condition: np.ndarray, other: "Factored") -> "Factored":
        """Take `other`'s chains where the condition holds. Overwrites this one."""
        for own, new in zip(self, other, strict=True):
            own[condition] = new[condition]  # type: ignore[attr-defined,index]
        return self


def least_sse(data: Reduction) -> float:
    return float(_RESOLUTION * data.rounding[-1]) ** 2


def _diagonals(matrices: np.ndarray) -> np.ndarray:
    return matrices.reshape(len(matrices), -1)[:, :: matrices.shape[1] + 1]


def _cholesky(matrices: np.ndarray) -> np.ndarray:
    """Factor in place, and return the chains whose factor can't be trusted."""
    diagonal = _diagonals(matrices)
    least = _LEAST_PIVOT * diagonal
    failed = [lapack.dpotrf(each.T, 1, 0, 1)[1] for each in matrices]
    accurate = diagonal * diagonal > least
    if accurate.all() and not any(failed):
        return np.empty(0, int)
    return np.flatnonzero(~accurate.all(axis=1) | np.array(failed, bool))


class Tall:
    def __init__(self, data: Reduction) -> None:
        self.R = np.vstack([data.R, np.append(np.zeros(data.p), least_sse(data) ** 0.5)])
        self._gram = self.R.T @ self.R

    def factor(self, phi: np.ndarray) -> Factored:
        """The last row and column carry the outcome, so the last pivot is the root of the SSE."""
        factors = np.empty((len(phi), *self._gram.shape))
        factors[:] = self._gram
        diagonal = _diagonals(factors)
        diagonal[:, :-1] += 1 / phi
        for chain in _cholesky(factors):
            prior = np.eye(phi.shape[1], phi.shape[1] + 1) * phi[chain, :, None] ** -0.5
            factors[chain] = triangle(np.vstack([self.R, prior]))
        pivots = diagonal * diagonal
        log_determinant = np.log(pivots[:, :-1] * phi).sum(axis=1)
        return Factored(phi, factors, pivots[:, -1], log_determinant, phi[:, :0])

    def refactor(self, old: Factored, growth: np.ndarray, phi: np.ndarray) -> Factored:
        return self.factor(phi)

    def draw(self, factored: Factored, sigma: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        solved = sigma[:, None] * rng.standard_normal(factored.factors.shape[:2])
        solved[:, -1] = -factored.factors[:, -1, -1]
        for factor, each in zip(factored.factors, solved, strict=True):
            each[:] = lapack.dtrtrs(factor.T, each, 1, 1)[0]
        return solved[:, :-1]


class Wide:
    def __init__(self, data: Reduction) -> None:
        self._X, self._y = np.asfortranarray(data.X), data.y.copy()
        self._least_sse = least_sse(data)
        self._squares = (self._X**2).sum(axis=0)

    def _stacked(self, phi: np.ndarray) -> np.ndarray:
        return np.vstack([(self._X * np.sqrt(phi)).T, np.eye(len(self._X))])

    def factor(self, phi: np.ndarray) -> Factored:
        gram = np.empty((len(phi), len(self._X), len(self._X)))
        for each, scale in zip(gram, np.sqrt(phi), strict=True):
            scaled = self._X * scale
            np.matmul(scaled, scaled.T, out=each)
        return self._from_gram(phi, gram)

    def refactor(self, old: Factored, growth: np.ndarray, phi: np.ndarray) -> Factored:
        """`factor(phi)`, cheaply when most of phi is just `growth` times what it was."""
        gram = old.gram * growth[:, :, None]
        for each, change in zip(gram, phi - growth * old.phi, strict=True):
            columns = self._X[:, change != 0]
            each += (columns * change[change != 0]) @ columns.T
        return self._from_gram(phi, gram)

    def _from_gram(self, phi: np.ndarray, gram: np.ndarray, keep: bool = True) -> Factored:
        factors, gram = (gram.copy(), gram) if keep else (gram, phi[:, :0])
        diagonal = _diagonals(factors)
        diagonal += 1
        for chain in _cholesky(factors):
            factors[chain] = triangle(self._stacked(phi[chain]))
        white = np.array([lapack.dtrtrs(factor.T, self._y, 1)[0] for factor in factors])
        sse = (white * white).sum(axis=1) + self._least_sse
        return Factored(phi, factors, sse, np.log(diagonal * diagonal).sum(axis=1), gram)

    def draw(self, factored: Factored, sigma: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw from the prior, then correct by the least change that fits the data."""
        phi, (rows, p) = factored.phi, self._X.shape
        noise = sigma[:, None] * rng.standard_normal((len(phi), p + rows))
        theta = np.sqrt(phi) * noise[:, :p]
        # A product for each chain reads X once, where one for all of them would first copy it.
        misfit = self._y - (theta[:, None] @ self._X.T)[:, 0] - noise[:, p:]
        # Chains whose signal dwarfs the noise need the orthogonal factor too.
        delicate = phi @ self._squares > 1e10
        for chain, factor in enumerate(factored.factors):
            if delicate[chain]:
                Q, T = np.linalg.qr(self._stacked(phi[chain]))
                theta[chain] += np.sqrt(phi[chain]) * (
                    Q[:p] @ lapack.dtrtrs(T, misfit[chain], 0, 1)[0]
                )
                misfit[chain] = 0
            else:
                misfit[chain] = lapack.dpotrs(factor.T, misfit[chain], 1)[0]
        return theta + phi * (misfit[:, None] @ self._X)[:, 0]

    def products(self, factored: Factored, columns: np.ndarray) -> np.ndarray:
        """Each chain's cross-products of these columns and y, with theta integrated out."""
        both = np.column_stack([self._X[:, columns], self._y])
        white = np.array([lapack.dtrtrs(factor.T, both, 1)[0] for factor in factored.factors])
        return white.mT @ white


class WideInBlocks(Wide):
    """Keeps each block of columns' share of X diag(phi) Xᵀ while its variances keep their ratios."""

    def __init__(self, data: Reduction, blocks: list[np.ndarray], chains: int) -> None:
        super().__init__(data)
        self._order, rows = np.concatenate(blocks), len(self._X)
        self._starts = np.cumsum([0, *map(len, blocks)])
        self._ordered = np.ascontiguousarray(self._X.T[self._order])
        self._phi = np.full((chains, data.p), np.nan)
        self._shares = np.zeros((chains, len(blocks), rows, rows))

    def factor(self, phi: np.ndarray) -> Factored:
        ordered, starts = phi[:, self._order], self._starts
        ratios = ordered / self._phi
        growth = np.maximum.reduceat(ratios, starts[:-1], axis=1)
        is_kept = np.minimum.reduceat(ratios, starts[:-1], axis=1) > growth * (1 - _SAME_RATIO)
        for chain, block in np.argwhere(~is_kept):
            at = slice(starts[block], starts[block + 1])
            scaled = self._ordered[at] * np.sqrt(ordered[chain, at, None])
            np.matmul(scaled.T, scaled, out=self._shares[chain, block])
            self._phi[chain, at], growth[chain, block] = ordered[chain, at], 1
        gram = growth[:, None] @ self._shares.reshape(*growth.shape, -1)
        return self._from_gram(phi, gram.reshape(self._shares[:, 0].shape), keep=False)

    def refactor(self, old: Factored, growth: np.ndarray, phi: np.ndarray) -> Factored:
        return self.factor(phi)


def solver_for(data: Reduction) -> Tall | Wide:
    return Tall(data) if len(data.R) > data.p else Wide(data)
