"""Coordinates for NUTS in which group effects and smooths are nearly standard normal. Imports JAX.

A pilot treats the working response as Gaussian. The coefficients are whitened as that fit has
them, with the effects integrated out; then each term's effects, given its sds and what came before.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from probreg.engines.mixed.marginal import Marginal
from probreg.engines.mixed.posterior import Hyperposterior
from probreg.engines.mixed.shaped import require_noise_everywhere
from probreg.formula.noise import Shape
from probreg.linalg import stacks
from probreg.linalg.reduction import triangle
from probreg.priors.base import JointPrior
from probreg.program import Program, Smooth, Varying


class _ByLevel(NamedTuple):
    """Each level's effect is ``root @ L⁻ᵀ (shift + z)``."""

    root: Array
    L: list
    shift: Array

    def forward(self, z: Array) -> Array:
        return (self.root @ jnp.array(stacks.solve_upper(self.L, self.shift + z.T))).T

    def inverse(self, value: Array) -> Array:
        v, k = jnp.linalg.solve(self.root, value.T), len(self.L)
        return (
            jnp.array([sum(self.L[j][i] * v[j] for j in range(i, k)) for i in range(k)])
            - self.shift
        ).T

    def log_jacobian(self) -> Array:
        own = sum(jnp.log(row[-1]).sum() for row in self.L)
        return self.shift.shape[1] * jnp.linalg.slogdet(self.root)[1] - own


class _Rotated(NamedTuple):
    axes: np.ndarray
    mean: Array
    sd: Array

    def forward(self, z: Array) -> Array:
        return self.axes @ (self.mean + self.sd * z)

    def inverse(self, value: Array) -> Array:
        return (value @ self.axes - self.mean) / self.sd

    def log_jacobian(self) -> Array:
        return jnp.log(self.sd).sum()


@dataclass(frozen=True, eq=False)
class Evidence:
    """What the rows say of one term's effects, in units of 1 / σ².

    Their score is ``score - slope @ (beta - centre)``; if that is None, it comes from the rows.
    `basis` is the grouping's or, for a smooth, the axes on which `information` is diagonal.
    """

    information: np.ndarray
    basis: np.ndarray
    score: np.ndarray | None = None
    slope: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class GroupWhitening:
    """`evidence` is by site. `working` is the response less its offset; `noise` is its sigma.

    `log_sigma` is the rough mean and root of the site of that name, if the program has it.
    `weights` are the working response's, if they aren't the program's.
    """

    evidence: dict[str, Evidence]
    centre: np.ndarray
    working: np.ndarray
    noise: float
    log_sigma: tuple[np.ndarray, np.ndarray] | None = None
    weights: np.ndarray | None = None

    def affine(
        self, program: Program, term: Varying | Smooth, root: Array, sigma: Array, seen: dict
    ) -> _ByLevel | _Rotated:
        found, beta = self.evidence[term.site], seen["beta"]["value"]
        if found.score is not None:
            score = found.score - jnp.dot(found.slope, beta - self.centre)  # type: ignore[arg-type]
        elif isinstance(term, Varying):
            earlier = (each.at(seen[each.site]["value"]) for each in program.penalised[:-1])
            weights = program.weights if self.weights is None else self.weights
            left = weights * (self.working - program.fixed.X @ beta - sum(earlier))
            score = (
                jnp.zeros((term.levels, len(root))).at[term.codes].add(left[:, None] * term.Z)
                @ found.basis
            )
        if isinstance(term, Smooth):
            variance = 1 / (root[0, 0] ** -2 + found.information / sigma**2)
            return _Rotated(found.basis, variance * (score @ found.basis) / sigma**2, variance**0.5)
        relative = jnp.linalg.solve(found.basis, root) / sigma
        L = stacks.cholesky(
            jnp.einsum("ai,lab,bj->ijl", relative, found.information, relative), jnp
        )  # type: ignore[arg-type]
        shift = stacks.solve_lower(L, (score.reshape(term.levels, -1) @ relative).T / sigma)
        return _ByLevel(root, L, jnp.array(shift))


def pilot(
    posterior: Hyperposterior, program: Program, working: np.ndarray
) -> tuple[GroupWhitening, JointPrior, dict[str, float]]:
    """The whitening; the prior, with the data that its own whitening should see; and a start."""
    marginal, mode = posterior.marginal, posterior.modes()[0]
    design, point = marginal.design, posterior.point(x := mode.x[None])
    sigma, roots, log_sigma = float(point.sigma[0]), point.relative, None
    if point.shapes is not None:
        shape = Shape(point.shapes[0, :-1], float(point.shapes[0, -1]))
        marginal = Marginal(design.shaped(shape), marginal.fixed, dense=marginal.first is None)
    if design.sigma and design.sigma.labels:
        require_noise_everywhere(design, design.sigma.values(design.rows) @ shape.tilt)
        own = mode.root[posterior.of_log_sigma]
        log_sigma = mode.x[posterior.of_log_sigma], np.linalg.cholesky(own @ own.T)
    factored = marginal.factor(roots, sigma**2 * posterior.prior)
    dense, p = marginal.scaled(roots, factored.solve())[0], len(marginal.fixed)
    root = sparse.csr_array(marginal.root(roots, factored)[:, -p:]).toarray()
    to_beta = marginal.sums.frame.basis[np.ix_(marginal.fixed, marginal.fixed)]
    R = np.linalg.inv(to_beta @ root[-p:])  # the coefficients' precision is RᵀR / σ²
    centre, follows = marginal.coefficients(dense)[:p], root @ R

    S, evidence = marginal.cross_products(roots), {}
    residual, moves = S @ np.append(-dense, 1), S[:, :-1] @ follows
    names = [each.label for each in design.groups] + [each.label for each in design.encoder.smooths]
    sites = {term.label: term.site for term in program.penalised}
    for at, place in marginal.places.items():
        if at < len(design.groups):
            information = stacks.diagonal_blocks(S[place, place], roots[at].shape[1])
            own, basis = stacks.block_diagonal(information), design.groups[at].basis
        else:
            own = S[place, place].toarray()
            information, basis = np.linalg.eigh(own)
        evidence[sites[names[at]]] = Evidence(
            information.clip(0) if information.ndim == 1 else information,
            basis,
            residual[place] + own @ dense[place],
            moves[place] - own @ follows[place],
        )
    if (first := marginal.first) is not None:
        own = marginal.levels.R[marginal.levels.kind]
        found = Evidence(own.transpose(0, 2, 1) @ own, design.groups[first].basis)
        # From the rows, the score would cost more, and would need the noise's shape too.
        if point.shapes is not None or not marginal.places:
            rows, sums = design.group_rows[first], marginal.sums
            ZW = sums.ZW[rows][:, np.append(marginal.columns, -1)]
            Z = sparse.hstack([sums.ZZ[rows][:, marginal.other_rows], ZW[:, :-1]], "csr")
            found = replace(found, score=ZW[:, -1] - Z @ dense, slope=Z @ follows)
        evidence[sites[names[first]]] = found
    start = {
        name: float(each[0])
        for name, each in posterior.sites(x, dense[None]).items()
        if each.ndim == 1
    }
    noise = program.fixed.noise
    seen = seeing(program.fixed.prior, R * (noise / sigma if noise else 1), centre, sigma)
    return GroupWhitening(evidence, centre, working, sigma, log_sigma), seen, start


def seeing(joint: JointPrior, R: np.ndarray, centre: np.ndarray, sigma: float) -> JointPrior:
    """The prior, as if the data were the rows R, whose least-squares fit is `centre`."""
    slopes, intercept, y = joint.slopes, joint.intercept, R @ centre
    if intercept is not None:
        height = np.append(1, intercept.predictor_means)
        weight = 1 / np.sum(np.linalg.solve(R.T, height) ** 2)
        intercept = replace(intercept, observed=float(height @ centre), weight=float(weight))
        rest = triangle(np.column_stack([R, y]))[1:, 1:]
        R, y = rest[:, :-1], rest[:, -1]
    if slopes.variances != "unknown":
        rows = np.column_stack([R @ slopes.coding.matrix, y])
        rows = np.vstack([rows, sigma * np.eye(1, rows.shape[1], rows.shape[1] - 1)])
        slopes = replace(slopes, coded=replace(slopes.coded, R=triangle(rows)))
    return replace(joint, slopes=slopes, intercept=intercept)
