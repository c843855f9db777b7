"""The linear algebra of theta ~ Normal(0, sigma² phi), for a batch of chains.

Tall data is solved among the p coefficients, and wide data among the rows (Bhattacharya,
Chakraborty and Mallick, 2016). Cholesky is used while its pivots show that it is accurate, and
QR, which doesn't square the condition number, otherwise.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from probreg.linalg.reduction import Reduction, row_blocks, triangle

_LEAST_PIVOT = 1e-8  # as a share of its diagonal entry
_CACHED_CELLS, _LEAST_THREADED = 2**16, 64
THREADED_WORK = 2e7  # per iteration, past which two threads beat one batch
_RESOLUTION = 1e3  # rounding errors of the outcome, below which sigma can't be told from zero


class Factored(NamedTuple):
    """Per chain: the upper factor, and the least penalised SSE.

    `gram` is X diag(phi) Xᵀ if `refactor` will start from it, and otherwise empty.
    """

    phi: np.ndarray
    factors: np.ndarray
    sse: np.ndarray
    log_determinant: np.ndarray
    gram: np.ndarray

    def where(self, condition: np.ndarray, other: "Factored") -> "Factored":
        """Take `other`'s chains where the condition holds. Overwrites this one."""
        for chain in condition.nonzero()[0]:
            for own, new in zip(self, other, strict=True):
                own[chain] = new[chain]  # type: ignore[attr-defined,index]
        return self


def least_sse(data: Reduction) -> float:
    return float(_RESOLUTION * data.rounding[-1]) ** 2


def _diagonals(matrices: np.ndarray) -> np.ndarray:
    """A view, of contiguous matrices."""
    return matrices.reshape(len(matrices), -1)[:, :: matrices.shape[1] + 1]


def _cholesky(matrices: np.ndarray, is_threaded: bool) -> tuple[np.ndarray, np.ndarray]:
    """The upper factors, and the chains whose factor can't be trusted."""
    if not is_threaded:
        lower = matrices.copy()
        failed = [lapack.dpotrf(each.T, 0, 1, 1)[1] for each in lower]
    else:  # NumPy's routine costs more to call, but lets other threads run
        try:
            lower, failed = np.linalg.cholesky(matrices.mT), []
        except np.linalg.LinAlgError:
            lower, failed = np.empty_like(matrices), [1]
    if any(failed):
        return lower.mT, np.arange(len(matrices))
    is_accurate = _diagonals(lower) ** 2 > _LEAST_PIVOT * _diagonals(matrices)
    return lower.mT, np.flatnonzero(~is_accurate.all(axis=1))


class Tall:
    def __init__(self, data: Reduction) -> None:
        self.R = np.vstack([data.R, np.append(np.zeros(data.p), least_sse(data) ** 0.5)])
        self._gram = self.R.T @ self.R

    def factor(self, phi: np.ndarray) -> Factored:
        """The last row and column carry the outcome, so the last pivot is the root of the SSE."""
        precision = np.empty((len(phi), *self._gram.shape))
        precision[:] = self._gram
        _diagonals(precision)[:, :-1] += 1 / phi
        factors, inaccurate = _cholesky(precision, len(self.R) ** 3 > THREADED_WORK)
        for chain in inaccurate:
            prior = np.eye(phi.shape[1], phi.shape[1] + 1) * phi[chain, :, None] ** -0.5
            factors[chain] = triangle(np.vstack([self.R, prior]))
        pivots = _diagonals(factors.mT) ** 2
        log_determinant = np.log(pivots[:, :-1] * phi).sum(axis=1)
        return Factored(phi, factors, pivots[:, -1], log_determinant, phi[:, :0])

    def refactor(self, old: Factored, growth: np.ndarray, phi: np.ndarray) -> Factored:
        return self.factor(phi)

    def draw(self, factored: Factored, sigma: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        solved = sigma[:, None] * rng.standard_normal(factored.factors.shape[:2])
        solved[:, -1] = -factored.factors[:, -1, -1]
        for factor, each in zip(factored.factors, solved, strict=True):
            each[:] = lapack.dtrtrs(factor, each)[0]
        return solved[:, :-1]


class Wide:
    def __init__(self, data: Reduction) -> None:
        self._X, self._y = np.asfortranarray(data.X), data.y.copy()
        self._least_sse = least_sse(data)
        self._squares = (self._X**2).sum(axis=0)
        # Reading X is what a product with a few vectors costs, so the chains share each reading.
        self._cached = row_blocks(data.p, len(data.R), _CACHED_CELLS)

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
            if len(at := change.nonzero()[0]):
                columns = self._X[:, at]
                each += (columns * change[at]) @ columns.T
        return self._from_gram(phi, gram)

    def _from_gram(self, phi: np.ndarray, gram: np.ndarray) -> Factored:
        own = _diagonals(gram).copy()
        _diagonals(gram)[:] += 1
        factors, inaccurate = _cholesky(gram, len(self._X) >= _LEAST_THREADED)
        _diagonals(gram)[:] = own
        for chain in inaccurate:
            factors[chain] = triangle(self._stacked(phi[chain]))
        white = np.array([lapack.dtrtrs(factor, self._y, 0, 1)[0] for factor in factors])
        sse = (white * white).sum(axis=1) + self._least_sse
        return Factored(phi, factors, sse, np.log(_diagonals(factors.mT) ** 2).sum(axis=1), gram)

    def draw(self, factored: Factored, sigma: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw from the prior, then correct by the least change that fits the data."""
        phi, (rows, p) = factored.phi, self._X.shape
        noise = sigma[:, None] * rng.standard_normal((len(phi), p + rows))
        theta = np.sqrt(phi) * noise[:, :p]
        misfit = self._y - noise[:, p:]
        for at in self._cached:
            misfit -= (theta[:, None, at] @ self._X[:, at].T)[:, 0]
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
                misfit[chain] = lapack.dpotrs(factor, misfit[chain])[0]
        pull = np.hstack([(misfit[:, None] @ self._X[:, at])[:, 0] for at in self._cached])
        return theta + phi * pull


def solver_for(data: Reduction) -> Tall | Wide:
    return Tall(data) if len(data.R) > data.p else Wide(data)
