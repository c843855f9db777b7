"""The wide solver for variances that change a block of columns at a time."""

from dataclasses import replace

import numpy as np
from scipy.linalg import lapack

from probreg.engines.gaussian.mixture_solver import Factored, Wide
from probreg.linalg.reduction import Reduction

_SAME_RATIO = 1e-13  # but for rounding


class WideInBlocks(Wide):
    """Keeps each block's share of X diag(phi) Xᵀ for as long as its variances keep their ratios.

    The first block is small. `refactor` takes any change in it, a multiple of the second block's
    variances, and one multiple of all the others'.
    """

    def __init__(self, data: Reduction, blocks: list[np.ndarray], chains: int) -> None:
        self._order, rows = np.concatenate(blocks), len(data.R)
        self._back = np.argsort(self._order)
        columns = np.append(self._order, data.p)
        super().__init__(replace(data, R=data.R[:, columns], mean=data.mean[columns]))
        self._starts = np.cumsum([0, *map(len, blocks)])
        self._kept_at = np.full((chains, data.p), np.nan)
        self._shares = np.zeros((chains, len(blocks), rows, rows))
        # The second block's share and the sum of the later ones, and a variance from each.
        self._pair, self._pair_at = np.zeros((chains, 2, rows * rows)), np.ones((chains, 2))

    def factor(self, phi: np.ndarray) -> Factored:
        ordered, starts = phi.take(self._order, axis=1), self._starts
        ratios = ordered / self._kept_at
        growth = np.maximum.reduceat(ratios, starts[:-1], axis=1)
        is_kept = np.minimum.reduceat(ratios, starts[:-1], axis=1) > growth * (1 - _SAME_RATIO)
        for chain, block in np.argwhere(~is_kept[:, 1:]) + np.array([0, 1]):
            at = slice(starts[block], starts[block + 1])
            scaled = self._X[:, at] * np.sqrt(ordered[chain, at])
            np.matmul(scaled, scaled.T, out=self._shares[chain, block])
            self._kept_at[chain, at], growth[chain, block] = ordered[chain, at], 1
        shares = self._shares.reshape(*growth.shape, -1)
        np.multiply(shares[:, 1], growth[:, 1:2], out=self._pair[:, 0])
        np.matmul(growth[:, None, 2:], shares[:, 2:], out=self._pair[:, 1:])
        self._pair_at = ordered[:, starts[1:3]]
        return self._from_pair(phi)

    def refactor(self, old: Factored, growth: np.ndarray, phi: np.ndarray) -> Factored:
        return self._from_pair(phi)

    def _from_pair(self, phi: np.ndarray) -> Factored:
        size = self._starts[1]
        growth = phi[:, self._order[self._starts[1:3]]] / self._pair_at
        gram = (self._X[:, :size] * phi[:, None, self._order[:size]]) @ self._X[:, :size].T
        gram += (growth[:, None] @ self._pair).reshape(gram.shape)
        found = self._from_gram(phi.take(self._order, axis=1), gram)
        return found._replace(phi=phi, gram=phi[:, :0])

    def draw(self, factored: Factored, sigma: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        ordered = factored._replace(phi=factored.phi.take(self._order, axis=1))
        return super().draw(ordered, sigma, rng).take(self._back, axis=1)

    def first_products(self, factored: Factored) -> np.ndarray:
        """Each chain's cross-products of the first block and y, with theta integrated out."""
        both = np.column_stack([self._X[:, : self._starts[1]], self._y])
        white = np.array([lapack.dtrtrs(factor, both, 0, 1)[0] for factor in factored.factors])
        return white.mT @ white
