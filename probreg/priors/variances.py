"""Priors for the spread of group effects and the wiggliness of smooths."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from probreg.design.design import Design
from probreg.priors.scalar import LKJ, Exponential, ScalarPrior
from probreg.support.lazy import dist, jnp, numpyro

if TYPE_CHECKING:
    from jax import Array


class Block(NamedTuple):
    """Correlated effects, or one smooth's coefficients, with the labels of their parameters.

    They are `columns` of the grouping or smooth numbered `root`. `basis` is as in `GroupCoder`.
    """

    root: int
    columns: slice
    basis: np.ndarray
    name: str
    sds: tuple[str, ...]
    cors: dict[tuple[int, int], str]

    @property
    def labels(self) -> tuple[str, ...]:
        return (*self.sds, *self.cors.values())

    def reported(self, root: np.ndarray) -> dict[str, np.ndarray]:
        return _reported(self.sds, tuple(self.cors.values()), root, np)


def _reported(
    sds: tuple[str, ...], cors: tuple[str, ...], root: np.ndarray | Array, numpy: ModuleType
) -> dict[str, np.ndarray]:
    """The sds and correlations of the covariance ``root @ root.T``, over the last two axes."""
    sd = numpy.linalg.norm(root, axis=-1)
    with np.errstate(invalid="ignore"):  # a variance of zero has no correlation
        unit = root / sd[..., None]
    found = {name: sd[..., at] for at, name in enumerate(sds)}
    for name, (i, j) in zip(cors, combinations(range(len(sds)), 2), strict=True):
        found[name] = (unit[..., i, :] * unit[..., j, :]).sum(axis=-1).clip(-1, 1)
    return found


def blocks_of(design: Design) -> Iterator[Block]:
    for at, coder in enumerate(design.groups):
        for columns in coder.blocks:
            names, group = coder.names[columns], coder.label
            pairs = combinations(range(len(names)), 2)
            yield Block(
                at,
                columns,
                coder.basis[columns, columns],
                f"({','.join(names)}|{group})",
                tuple(f"sd({name}|{group})" for name in names),
                {(i, j): f"cor({names[i]},{names[j]}|{group})" for i, j in pairs},
            )
    for at, term in enumerate(design.encoder.smooths, len(design.groups)):
        yield Block(at, slice(0, 1), np.eye(1), f"({term.label})", (f"sd({term.label})",), {})


@dataclass(frozen=True, eq=False)
class Spread:
    """A block's prior: its covariance has the root ``basis @ diag(sd) @ L``, with L from LKJ.

    `basis` is None where the priors are on the columns as written.
    """

    name: str
    sds: tuple[str, ...]
    cors: tuple[str, ...]
    priors: tuple[ScalarPrior, ...]
    concentration: float
    basis: np.ndarray | None

    @classmethod
    def of(cls, block: Block, given: Mapping[str, ScalarPrior], outcome_sd: float) -> Spread:
        own = [
            each.concentration
            for name in block.cors.values()
            if isinstance(each := given.get(name), LKJ)
        ]
        as_written = len(block.sds) == 1 or any(name in given for name in block.labels)
        units = (
            1 / np.linalg.norm(np.linalg.inv(block.basis), axis=0)
            if as_written
            else np.ones(len(block.sds))
        )
        priors = (
            given.get(name, Exponential(float(outcome_sd * unit)))
            for name, unit in zip(block.sds, units, strict=True)
        )
        basis = None if as_written else block.basis
        return cls(
            block.name,
            block.sds,
            tuple(block.cors.values()),
            tuple(priors),
            own[0] if own else 2.0,
            basis,
        )

    @property
    def sd_sites(self) -> list[str]:
        return [name if self.basis is None else f"_{name}" for name in self.sds]

    def sample(self) -> Array:
        """The root, on the columns as written."""
        pairs = zip(self.sd_sites, self.priors, strict=True)
        root = jnp.diag(
            jnp.array([numpyro.sample(name, prior.distribution()) for name, prior in pairs])
        )
        if self.cors:
            root @= numpyro.sample(
                f"_cor{self.name}", dist.LKJCholesky(len(root), self.concentration)
            )
        root = root if self.basis is None else self.basis @ root
        for name, value in _reported(self.sds, self.cors, root, jnp).items():
            if name not in self.sd_sites:
                numpyro.deterministic(name, value)
        return root

    @property
    def size(self) -> int:
        return len(self.sds) + len(self.cors)

    def at(self, free: np.ndarray) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
        """For unconstrained values as (stack, size): the roots, log density and sampled sites."""
        k = len(self.sds)
        sds, densities = zip(
            *(prior.at(each) for prior, each in zip(self.priors, free.T, strict=False)), strict=True
        )
        density, sites = np.sum(densities, axis=0), dict(zip(self.sd_sites, sds, strict=True))
        # Under LKJ the partial correlations are independent betas (Lewandowski et al., 2009).
        L, left = np.zeros((len(free), k, k)), np.ones((k, len(free)))
        for (j, i), x in zip(combinations(range(k), 2), free[:, k:].T.clip(-15, 15), strict=True):
            L[:, i, j] = left[i] * np.tanh(x)
            left[i] /= np.cosh(x)
        for (j, _), x in zip(combinations(range(k), 2), free[:, k:].T, strict=True):
            density -= (2 * self.concentration + k - 2 - j) * np.logaddexp(x, -x)
        np.einsum("sii->si", L)[:] = left.T
        root = np.transpose(sds)[..., None] * L
        sites |= {f"_cor{self.name}": L} if self.cors else {}
        return root if self.basis is None else self.basis @ root, density, sites

    def describe(self) -> list[str]:
        lkj = f"LKJ({self.concentration:g})"
        if self.basis is not None:
            sds = self.priors[0].describe("each sd")
            return [f"{self.name}, on orthogonalised columns: {sds}, correlations ~ {lkj}"]
        lines = [prior.describe(name) for name, prior in zip(self.sds, self.priors, strict=True)]
        return lines + [f"correlations of {self.name} ~ {lkj}"] * bool(self.cors)
