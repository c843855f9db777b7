"""The profiled likelihood's gradient and average information (Gilmour, Thompson and Cullis, 1995).

Both are with respect to symmetric matrices E, one for each root, that change a relative covariance
from Λ Λᵀ to Λ (I + E) Λᵀ. They need only the spherical effects u = Λ⁻¹ b, whose precision given
the data is C / σ², and so lose no digits however large a variance is.
"""

import numpy as np
from scipy import linalg

from probreg.engines.mixed.marginal import Factored, Marginal, Roots
from probreg.linalg import stacks


class Sensitivity:
    """At a stack of one set of `roots`. `df` divides the penalised sum of squares to give σ²."""

    def __init__(self, marginal: Marginal, roots: Roots, factored: Factored, df: int) -> None:
        self._marginal, self._roots, self._df = marginal, roots, df
        self._L, self._sse = np.asarray(factored.L[0]), float(factored.sse[0])
        dense = factored.solve()
        #: By root, as (levels, k).
        self._u = {
            at: dense[0, place].reshape(-1, roots[at].shape[1])
            for at, place in marginal.places.items()
        }
        if (first := marginal.first) is None:
            return
        levels, (Z, W), q = marginal.levels, marginal.T, marginal.effects
        F = np.tensordot(roots[first][0], levels.R, (0, 2)).transpose(2, 0, 1).copy()
        weights = levels.weights(roots[first])[0][stacks.packed(levels.k), 0]
        #: As (k, k, kinds): from a level's residuals to its u; and I - C⁻¹, given the rest.
        self._pull = np.einsum("abu,biu->aiu", weights, F)
        self._learned = np.einsum("aiu,aju->iju", F, self._pull)
        self._pull_by_level = self._pull.take(levels.kind, axis=2)
        dense = marginal.scaled(roots, dense.copy())[0]
        residuals = W @ np.append(-dense[q:], 1) - Z @ dense[:q]
        self._u[first] = np.einsum(
            "ail,la->il", self._pull_by_level, residuals.reshape(-1, levels.k)
        ).T

    def gradient(self, reml: bool) -> list[np.ndarray]:
        """Of minus the log likelihood: for each root, half the sum of I - C⁻¹ - u uᵀ / σ²."""
        marginal = self._marginal
        size = marginal.size if reml else marginal.random
        covariance = np.zeros((marginal.size + 1, marginal.size + 1))
        if size:
            lower = linalg.lapack.dpotri(self._L[:size, :size].T)[0].T
            np.add(lower, lower.T, out=covariance[:size, :size])
            np.einsum("ii->i", covariance)[:] /= 2
        learned = {}
        for at, place in marginal.places.items():
            count, k = self._u[at].shape
            own = covariance[place, place].reshape(count, k, count, k)
            learned[at] = (np.eye(k) - np.einsum("lilj->lij", own)).sum(axis=0)
        if marginal.first is not None:
            learned[marginal.first] = self._learned_of_first(covariance)
        squares = {at: u.T @ u * self._df / self._sse for at, u in self._u.items()}
        return [(learned[at] - squares[at]) / 2 for at in range(len(self._roots))]

    def _learned_of_first(self, covariance: np.ndarray) -> np.ndarray:
        """Less what the dense unknowns' `covariance`, which is overwritten, leaves uncertain."""
        marginal, levels, pull = self._marginal, self._marginal.levels, self._pull
        marginal.scale_both_sides(self._roots, covariance[None])
        found, (a, b) = self._learned @ levels.members, levels.pairs
        for i, j in zip(a, b, strict=True):
            weights = (pull[a, i] * pull[b, j] + pull[a, j] * pull[b, i]) / 2
            found[i, j] -= np.vdot(marginal.between(weights[:, None]), covariance)
            found[j, i] = found[i, j]
        return found

    def information(self, changes: list[np.ndarray]) -> np.ndarray:
        """The mean of the observed and expected information along m directions.

        `changes` has each root's E as (m, k, k). With v = E u, this is vᵀ (I - C⁻¹) v / 2σ², less
        the part that σ² takes up.
        """
        marginal, m = self._marginal, len(changes[0])
        v = {at: changes[at] @ u.T for at, u in self._u.items()}
        dense = np.zeros((m, marginal.size))
        for at, place in marginal.places.items():
            dense[:, place] = v[at].transpose(0, 2, 1).reshape(m, -1)
        found = dense @ dense.T
        if marginal.first is not None:
            own, (Z, W) = v[marginal.first], marginal.T
            learned = np.einsum(
                "ijl,mjl->mil", self._learned.take(marginal.levels.kind, axis=2), own
            )
            found += own.reshape(m, -1) @ learned.reshape(m, -1).T
            pulled = np.einsum("ail,mil->mal", self._pull_by_level, own)
            pulled = pulled.transpose(0, 2, 1).reshape(m, -1)
            through = np.hstack([pulled @ Z, pulled @ W[:, :-1]])
            dense -= marginal.scaled(self._roots, through[None], transposed=True)[0]
        white = linalg.solve_triangular(self._L, dense.T, lower=True, check_finite=False)
        of_sse = np.sum([np.tensordot(v[at], u.T) for at, u in self._u.items()], axis=0)
        found -= white.T @ white + np.outer(of_sse, of_sse) / self._sse
        return found * self._df / self._sse / 2
