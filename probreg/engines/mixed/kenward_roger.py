"""How far the coefficients' errors rest on the groups' covariances (Kenward and Roger, 1997).

Satterthwaite's method holds a variance of zero, or a correlation of ±1, fixed. This one works with
the covariances' own entries and their expected information, which a boundary doesn't affect.
"""

from typing import NamedTuple

import numpy as np

from probreg.engines.mixed import newton
from probreg.engines.mixed.batches import in_batches
from probreg.engines.mixed.marginal import Marginal, Roots
from probreg.engines.mixed.roots import free_entries, unpacked

_STEP = 5e-4  # as a share of a covariance, plus the variance that shrinks a level by half
_INSIDE = 3 * _STEP  # in the same units: keeps each covariance positive definite
_MOST_NANOSECONDS = 5e9


class KenwardRoger(NamedTuple):
    """In coordinates in which the coefficients' covariance, given the variances, is the identity.

    `moves` are as in `Variances`. `widened` is that covariance, allowing for the variances' error.
    """

    moves: np.ndarray
    widened: np.ndarray

    @classmethod
    def of(cls, marginal: Marginal, roots: Roots) -> "KenwardRoger | None":
        """At a REML fit's relative roots; None if it takes too long. Smooths are held fixed."""
        near = _Neighbourhood(marginal, roots)
        if near.size**2 / 2 * marginal.cost > _MOST_NANOSECONDS:
            return None
        origin, scale = np.zeros(near.size), _STEP / newton.STEP
        here = float(near.determinants(origin[None])[0])
        _, hessian = newton.derivatives(near.determinants, origin, here, scale * np.eye(near.size))
        if not np.isfinite(hessian).all():
            return None
        information, axes = np.linalg.eigh(-hessian / scale**2 / 2)
        variances = 1 / information.clip(1e-8 * information[-1])
        whiten = np.linalg.pinv(centre := near.root(origin), 1e-14)
        centre = whiten @ centre
        moved = [whiten @ near.root(each) for each in _STEP * np.vstack([axes.T, -axes.T])]
        changes = np.array([each @ each.T for each in moved]) - centre @ centre.T
        ahead, behind = np.split(changes, 2)
        moves = (ahead - behind) * np.sqrt(variances)[:, None, None] / (2 * _STEP)
        curvature = np.tensordot(variances, ahead + behind, 1) / _STEP**2
        return cls(moves, np.eye(len(whiten)) - curvature)


class _Neighbourhood:
    """Steps on which the rows' covariance depends linearly: one for each free entry of a
    grouping's covariance, and then the relative change in σ², if there is one to learn.
    """

    def __init__(self, marginal: Marginal, roots: Roots) -> None:
        design, self._marginal, self._roots = marginal.design, marginal, roots
        self._free = free_entries(design)[: len(design.groups)]
        self.size = sum(int(each.sum()) for each in self._free) + design.has_scale

    def _at(self, steps: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """The relative roots, and σ² over its estimate."""
        noise = 1 + steps[:, -1] * self._marginal.design.has_scale
        found = [each.repeat(len(steps), axis=0) for each in self._roots]
        for at, lower in enumerate(unpacked(self._free, steps)):
            unit = np.eye(lower.shape[1])
            change = lower + np.tril(lower, -1).transpose(0, 2, 1) + _INSIDE * unit
            covariance = found[at][0] @ found[at][0].T
            scale = np.linalg.cholesky(covariance + self._half(at) * unit)
            moved = covariance + scale @ change @ scale.T
            found[at] = np.linalg.cholesky(moved / noise[:, None, None])
        return found, noise

    def _half(self, at: int) -> float:
        """The relative variance at which a typical level of a grouping is shrunk by half."""
        marginal = self._marginal
        return 1 / float(marginal.sums.ZZ.diagonal()[marginal.design.group_rows[at]].mean())

    def determinants(self, steps: np.ndarray) -> np.ndarray:
        """log |V| + log |XᵀV⁻¹X|, whose Hessian is -2 times the expected information."""
        marginal, (roots, noise) = self._marginal, self._at(steps)

        def logs(*roots: np.ndarray) -> tuple[np.ndarray]:
            found = marginal.factor(roots)
            return (found.log_random + found.log_fixed,)

        df = marginal.design.n - len(marginal.fixed)
        return in_batches(marginal, logs, *roots)[0] + df * np.log(noise)

    def root(self, step: np.ndarray) -> np.ndarray:
        """Of the covariance of the design's columns' unknowns, over the estimate of σ²."""
        marginal, (roots, noise) = self._marginal, self._at(step[None])
        return marginal.root_of_columns(roots, marginal.factor(roots)) * np.sqrt(noise)
