"""What a fit holds of its group effects: their means, draws and, in closed form, variances."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from probreg.design.design import Design
from probreg.engines.mixed.marginal import Marginal
from probreg.fits.group_draws import GroupDraws, OnDemand
from probreg.fits.uncertainty import Inputs
from probreg.linalg import stacks
from probreg.linalg.reduction import row_blocks, triangle
from probreg.priors.noise import SCALE
from probreg.program import effects_site, root_site

_MOST_STACKED_CELLS = 2e7


@dataclass(frozen=True, eq=False)
class Normal:
    """The joint normal distribution of coefficients and effects, at one value of the variances.

    The dense unknowns' covariance is ``root @ root.T``; `first` is the first grouping's relative
    root.
    """

    marginal: Marginal
    root: np.ndarray | sparse.csr_array
    first: np.ndarray | None
    sigma: float

    @cached_property
    def _by_level(self) -> tuple[sparse.csr_array, sparse.csr_array]:
        """How the first grouping's effects follow their pseudo-rows; and their own root."""
        levels = self.marginal.levels
        unit = np.broadcast_to(np.eye(levels.k)[:, None], (levels.k, levels.count, levels.k))
        roots = np.repeat(np.asarray(self.first), levels.k, axis=0)
        pull, own = (
            levels.effects(slice(None), roots, *each)
            for each in ((unit, 0.0), (0 * unit, self.sigma * unit))
        )
        pull, own = pull.transpose(1, 0, 2), own.transpose(1, 0, 2)
        return stacks.block_diagonal(pull), stacks.block_diagonal(own)

    @cached_property
    def _stacked_root(self) -> np.ndarray | None:
        """`root`, above the pseudo-rows times it. A row then takes a few of these rows."""
        (Z, W), root, q = self.marginal.T, self.root, self.marginal.effects
        is_crossed = isinstance(root, np.ndarray) and Z.nnz > W.size
        if not is_crossed or len(W) * root.shape[1] > _MOST_STACKED_CELLS:
            return None
        return np.vstack([root, Z @ root[:q] + W[:, :-1] @ root[q:]])

    def parts(self, rows: Inputs) -> list[np.ndarray | sparse.csr_array]:
        """Matrices A such that the A Aᵀ sum to the means' covariance, but for new groups."""
        marginal = self.marginal
        W, q = rows.X @ marginal.to_beta, marginal.effects
        if not rows.groups:
            return [W @ self.root[q:]]
        Z = sparse.hstack(
            [sparse.csr_array((len(W), 0)), *(rows.groups[at].known for at in marginal.others)],
            "csr",
        )
        if marginal.first is None:
            return [W @ self.root[q:] + Z @ self.root[:q]]
        (pull, own), known = self._by_level, rows.groups[marginal.first].known
        follows = known @ pull
        if self._stacked_root is not None:
            every = sparse.hstack([Z, sparse.csr_array(W), -follows], "csr")
            return [every @ self._stacked_root, known @ own]
        Z, W = Z - follows @ marginal.T[0], W - follows @ marginal.T[1][:, :-1]
        if isinstance(self.root, np.ndarray):
            found = [W @ self.root[q:] + (Z @ self.root[:q] if q else 0)]
        else:
            found = [sparse.hstack([Z, sparse.csr_array(W)], "csr") @ self.root]
        return [*found, known @ own]

    def variance(self, rows: Inputs) -> np.ndarray:
        """Of each row's mean, less what any new group adds."""
        width = self.root.shape[1] if isinstance(self.root, np.ndarray) else rows.X.shape[1] + 16
        found = np.zeros(len(rows.X))
        for at in row_blocks(len(found), width, 2**22):
            found[at] = sum((each * each).sum(axis=1) for each in self.parts(rows.take(at)))
        return found


class Grouped(ABC):
    """All is on the orthogonalised columns, with one entry for each grouping."""

    @property
    @abstractmethod
    def means(self) -> list[np.ndarray]:
        """Each (levels, k)."""

    @property
    @abstractmethod
    def covariances(self) -> list[np.ndarray]:
        """Of a new group's effects."""

    @property
    @abstractmethod
    def draws(self) -> GroupDraws: ...

    @property
    @abstractmethod
    def normal(self) -> Normal | None:
        """None if intervals come from the draws."""

    @cached_property
    def point(self) -> GroupDraws:
        nothing = [np.zeros((1, *each.shape)) for each in self.covariances]
        return GroupDraws([each[..., None] for each in self.means], nothing, np.arange(1))

    def mean(self, rows: Inputs) -> np.ndarray | int:
        return sum(each.known @ self.means[at].ravel() for at, each in enumerate(rows.groups))

    def new_variance(self, rows: Inputs) -> np.ndarray:
        parts = (
            ((each.new @ self.covariances[at]) * each.new).sum(axis=1)
            for at, each in enumerate(rows.groups)
        )
        return sum(parts, np.zeros(len(rows.X)))


@dataclass(frozen=True, eq=False)
class Sampled(Grouped):
    """From a posterior's sites, as (draws, ...). The first grouping's effects may be missing."""

    design: Design
    fixed: np.ndarray
    sites: dict[str, np.ndarray]
    beta: np.ndarray
    seed: int

    @cached_property
    def draws(self) -> GroupDraws:
        roots: list[np.ndarray] = []
        known: list = []
        for coder in self.design.groups:
            back = np.linalg.inv(coder.basis)
            roots.append(back @ self.sites[root_site(coder.label)])
            if (found := self.sites.get(effects_site(coder.label))) is not None:
                found = (np.einsum("ij,slj->sli", back, found)).transpose(1, 2, 0)
            known.append(found)
        if any(each is None for each in known):
            marginal = Marginal(self.design, self.fixed)
            sigma = self.sites[SCALE if self.design.sigma else "sigma"]
            dense = [
                *(np.concatenate(known[at]) for at in marginal.others),
                marginal.unknowns(self.beta).T,
            ]
            relative = roots[first := self.design.largest_first[0]] / sigma[:, None, None]
            known[first] = OnDemand(marginal, relative, sigma, np.vstack(dense), self.seed)
        return GroupDraws(known, roots, np.arange(len(self.beta)))

    @cached_property
    def _too_many(self) -> OnDemand | None:
        return next(
            (each for each in self.draws.known if isinstance(each, OnDemand) and not each.is_small),
            None,
        )

    def missing_sites(self) -> dict[str, np.ndarray]:
        """Those that the engine left out, if they are few enough to hold."""
        return {
            effects_site(coder.label): each.all.transpose(2, 0, 1) @ coder.basis.T
            for coder, each in zip(self.design.groups, self.draws.known, strict=True)
            if isinstance(each, OnDemand) and each.is_small
        }

    @cached_property
    def means(self) -> list[np.ndarray]:
        def mean(effects: np.ndarray | OnDemand) -> np.ndarray:
            if isinstance(effects, np.ndarray):
                return effects.mean(axis=2)
            return effects.all.mean(axis=2) if effects.is_small else effects.mean()

        return [mean(each) for each in self.draws.known]

    @cached_property
    def covariances(self) -> list[np.ndarray]:
        return [np.einsum("sij,skj->ik", each, each) / len(each) for each in self.draws.roots]

    @cached_property
    def normal(self) -> Normal | None:
        if (first := self._too_many) is None:
            return None
        sigma = float(np.mean(first.sigma**2)) ** 0.5
        root = triangle(first.dense.T - first.dense.mean(axis=1)).T / len(first.sigma) ** 0.5
        own = np.linalg.cholesky(self.covariances[self.design.largest_first[0]])
        return Normal(first.marginal, root, own[None] / sigma, sigma)


@dataclass(frozen=True, eq=False)
class Estimated(Grouped):
    """At the relative `roots` that maximise a likelihood. `standard` are the draws' errors for the
    design's columns, in standard errors, and `stretch` is each draw's sigma over the estimate.
    """

    marginal: Marginal
    roots: list[np.ndarray]
    sigma: float
    standard: np.ndarray
    stretch: np.ndarray
    widening: np.ndarray | None = None

    @cached_property
    def _solved(self) -> tuple[np.ndarray, np.ndarray | sparse.csr_array]:
        marginal, factored = self.marginal, self.marginal.factor(self.roots)
        root = self.sigma * marginal.root(self.roots, factored)
        if self.widening is not None:
            others = sparse.eye_array(marginal.random)
            root = root @ sparse.csr_array(sparse.block_diag([others, self.widening]))
        return marginal.scaled(self.roots, factored.solve()).T, root

    def _effects(self, dense: np.ndarray, stretch: np.ndarray) -> list[np.ndarray | OnDemand]:
        marginal, count = self.marginal, len(stretch)
        return [
            OnDemand(marginal, self.roots[at].repeat(count, axis=0), self.sigma * stretch, dense, 0)
            if at == marginal.first
            else dense[marginal.places[at]].reshape(len(coder.levels), -1, count)
            for at, coder in enumerate(marginal.design.groups)
        ]

    @cached_property
    def means(self) -> list[np.ndarray]:
        found = self._effects(self._solved[0], np.ones(1))
        return [each[..., 0] if isinstance(each, np.ndarray) else each.mean() for each in found]

    @cached_property
    def covariances(self) -> list[np.ndarray]:
        return [
            self.sigma**2 * each[0] @ each[0].T
            for each in self.roots[: len(self.marginal.design.groups)]
        ]

    @cached_property
    def normal(self) -> Normal:
        first = self.marginal.first
        return Normal(
            self.marginal, self._solved[1], None if first is None else self.roots[first], self.sigma
        )

    @cached_property
    def draws(self) -> GroupDraws:
        (mean, root), count = self._solved, len(self.stretch)
        half = np.random.default_rng(2).standard_normal((self.marginal.effects, count // 2))
        dense = mean + root @ np.vstack([np.hstack([half, -half]), self.standard.T])
        groups = range(len(self.marginal.design.groups))
        roots = [self.sigma * self.roots[at].repeat(count, axis=0) for at in groups]
        return GroupDraws(self._effects(dense, self.stretch), roots, np.arange(count))
