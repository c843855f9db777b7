"""Draws of group effects, on the orthogonalised columns: kept, or made when they are asked for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special
from scipy.sparse import csr_array

from probreg.engines.mixed.marginal import Marginal
from probreg.formula.groups import Loading
from probreg.linalg.reduction import row_blocks
from probreg.support import limits
from probreg.support.parallel import thread_map


@dataclass(frozen=True, eq=False)
class OnDemand:
    """The first grouping's effects, given draws of all else. `roots` are relative to `sigma`."""

    marginal: Marginal
    roots: np.ndarray
    sigma: np.ndarray
    dense: np.ndarray  # (size, draws)
    seed: int

    @property
    def is_small(self) -> bool:
        levels = self.marginal.levels
        return levels.count * levels.k * len(self.sigma) <= limits.IDATA_CELLS

    def _given(self, at: np.ndarray, noise: np.ndarray | float) -> np.ndarray:
        residuals = self.marginal.residuals(at, self.dense)
        return self.marginal.levels.effects(
            at, self.roots, residuals, noise * self.sigma
        ).transpose(1, 0, 2)

    def _blocks(self) -> list[np.ndarray]:
        every = np.arange(self.marginal.levels.count)
        return [every[at] for at in row_blocks(len(every), self.roots.size, 2**18)]

    @cached_property
    def all(self) -> np.ndarray:
        def draw(at: np.ndarray) -> np.ndarray:
            rng = np.random.default_rng([self.seed, at[0]])
            return self._given(
                at, rng.standard_normal((self.roots.shape[1], len(at), len(self.sigma)))
            )

        return np.concatenate(list(thread_map(draw, self._blocks())))

    def __getitem__(self, at: np.ndarray) -> np.ndarray:
        """(levels, k, draws). A level's draws are the same whichever others are asked for."""
        if self.is_small:
            return self.all[at]
        shape = self.roots.shape[1], len(self.sigma)
        noise = [np.random.default_rng([self.seed, each]).standard_normal(shape) for each in at]
        return self._given(at, np.stack(noise, axis=1))

    def mean(self) -> np.ndarray:
        """(levels, k): the conditional mean, averaged over as many draws as is quick."""
        step = len(self.sigma) // max(limits.IDATA_CELLS // 4 // self.marginal.levels.count, 20) + 1
        dense = self.dense[:, ::step]
        dense = dense + (self.dense.mean(axis=1) - dense.mean(axis=1))[:, None]
        few = replace(self, roots=self.roots[::step], sigma=self.sigma[::step], dense=dense)
        return np.concatenate(
            list(thread_map(lambda at: few._given(at, 0.0).mean(axis=2), few._blocks()))
        )


@dataclass(frozen=True, eq=False)
class GroupDraws:
    """By grouping: the known levels' effects as (levels, k, draws), and their covariance's root.

    `which` picks the draws that are in use.
    """

    known: Sequence[np.ndarray | OnDemand]
    roots: Sequence[np.ndarray]
    which: np.ndarray

    def thinned(self, at: slice) -> "GroupDraws":
        return replace(self, which=self.which[at])

    def _new(self, at: int, noise: np.ndarray) -> np.ndarray:
        return np.einsum("sij,...js->...is", self.roots[at][self.which], noise)

    @cached_property
    def _strangers(self) -> list[np.ndarray]:
        """One new group of each grouping, as (k, draws), from evenly spaced quantiles."""
        rng, count = np.random.default_rng(1), len(self.which)
        scores = special.ndtri((np.arange(count) + 0.5) / count)
        shuffled = (rng.permuted(np.tile(scores, (len(each[0]), 1)), axis=1) for each in self.roots)
        return [self._new(at, noise) for at, noise in enumerate(shuffled)]

    def linear(
        self, loadings: Sequence[Loading], rng: np.random.Generator | None = None
    ) -> np.ndarray:
        """(rows, draws). With `rng`, rows of different new groups get independent effects."""
        found = np.zeros((len(loadings[0].who), len(self.which)))
        for at, (known, new, who) in enumerate(loadings):
            if known.nnz:
                found += self._of_known(at, known)
            if not (is_new := new.any(axis=1)).any():
                continue
            if rng is None:
                found += new @ self._strangers[at]
                continue
            shape = new.shape[1], len(self.which)
            sources = (np.random.default_rng([at, int(key)]) if key else rng for key in who[is_new])
            effects = self._new(at, np.array([each.standard_normal(shape) for each in sources]))
            found[is_new] += np.einsum("ri,ris->rs", new[is_new], effects)
        return found

    def _of_known(self, at: int, weights: csr_array) -> np.ndarray:
        k = len(self.roots[at][0])
        levels, places = np.unique(weights.indices // k, return_inverse=True)
        used = csr_array(
            (weights.data, k * places + weights.indices % k, weights.indptr),
            (weights.shape[0], k * len(levels)),
        )
        found, count = np.zeros((weights.shape[0], len(self.which))), len(self.roots[at])
        for part in row_blocks(len(levels), k * count, 2**22):
            effects = self.known[at][levels[part]].reshape(-1, count)
            effects = effects if len(self.which) == count else effects.take(self.which, axis=1)
            found += (
                used if len(effects) == used.shape[1] else used[:, k * part.start : k * part.stop]
            ) @ effects
        return found
