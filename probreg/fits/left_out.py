"""Left-out predictions under Gaussian noise, with the coefficients integrated out.

One row can move many coefficients far, which importance weights on them can't follow. It moves
the scales much less, and given those its left-out prediction is a normal in closed form.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import solve_triangular

from probreg.design.block import Block
from probreg.engines.gaussian.exact import global_scale
from probreg.engines.gaussian.mixture_solver import Wide
from probreg.engines.mixed.marginal import Marginal
from probreg.families.additive import StudentTNoise
from probreg.fits import MLE, Fit, Posterior
from probreg.fits.leverage import ALONE, hat_of, leverage_of
from probreg.fits.mixed_mle import MixedMLE
from probreg.fits.uncertainty import Draws, Evaluated, Inputs, evaluate
from probreg.linalg import stacks
from probreg.linalg.rank import TOLERANCE
from probreg.priors.base import JointPrior
from probreg.priors.function import FunctionPrior
from probreg.priors.independent import Flat
from probreg.priors.mixture import Mixture
from probreg.priors.scalar import Power

_SETTLED_DF = 200  # past which the default prior's scores are the flat prior's
_ROWS_PER_SLOPE = 5  # above which plain weights do as well, and cost less
_MOST_WORK, _DRAWS = 1e11, (250, 2000)
_LOCAL_STEPS, _KNOWN_DF, _PROBE, _MOST_SHARE = 20, 1e8, 1e-3, 0.5


@dataclass(frozen=True, eq=False)
class Conjugate:
    """A fit whose predictive without a row is a Student-t, so that nothing needs reweighting.

    With groups or smooths, that holds at the estimated ratios of their variances to the noise's,
    and `sse` includes their penalty.
    """

    fit: Fit
    sse: float
    df: float

    @classmethod
    def of(cls, fit: Fit) -> "Conjugate | None":
        if isinstance(fit, MixedMLE) and fit.family.reduces:
            if not fit.design.has_scale:
                return cls(fit, _KNOWN_DF, _KNOWN_DF)
            df = fit.residual_df if fit.variances.reml else fit.nobs
            return cls(fit, df * fit.sigma**2, fit.residual_df)
        if isinstance(fit, MLE) and fit.is_least_squares:
            return cls(fit, fit.sse, fit.residual_df)
        if not isinstance(fit, Posterior) or fit.method != "exact" or fit.has_own_prior("sigma"):
            return None
        if (at_lam := fit.problem.at_given_lam) and isinstance(
            prior := fit.problem.joint.sigma, Power
        ):
            slopes, data = at_lam.slopes, fit.design.reduction
            beta = data.coefficients(slopes.coding.to_slopes(at_lam.mode.theta))
            sse = slopes.conditional.leftover(at_lam.lam**-0.5).objective + prior.sse
            return cls(replace(fit, beta=beta), sse, data.total_df - prior.k)
        if fit.prior.shrinks:
            return None
        rank = fit.design.rank
        if isinstance(fit.prior, Flat) or rank.residual_df > max(_SETTLED_DF, fit.nobs / 2):
            data = rank.independent
            beta = data.coefficients(rank.inverse @ data.y[:-1])
            return cls(replace(fit, beta=beta), float(data.y[-1] ** 2), rank.residual_df)
        return None

    def _leverage(self, block: Block) -> np.ndarray:
        if not (fit := self.fit).design.formula.has_variances:
            return leverage_of(hat_of(fit).Q(block))
        return fit.predictive(Inputs.of(block, fit.kept)).variance() * block.weights / fit.sigma**2

    def evaluate(self, block: Block, with_place: bool) -> Evaluated:
        """Each row's left-out prediction, as one draw. NaN where there is none."""
        optimism, block = shape_optimism(self.fit, block), block.innovations()
        h = self._leverage(block)
        left = np.where((h < ALONE) & (self.df > 1) & (self.sse > 0), 1 - h, np.nan)
        df = max(self.df - 1, 1e-9)
        errors = (block.y - self.fit.mean_of(block)) / left
        remaining = np.maximum(self.sse - block.weights * errors**2 * left, 1e-16 * self.sse)
        precision = (df * left * block.weights / remaining)[:, None]
        noise = StudentTNoise(np.ones(1), df)
        found = evaluate(noise, errors, np.zeros((1, 1)), precision, with_place)
        return found._replace(log_density=found.log_density - optimism[:, None])


def shape_optimism(fit: Fit, block: Block) -> np.ndarray:
    """What each row's log density gains by its pull on an MLE's tilt and rho.

    That is by one Newton step, with the row's own share taken out of the information.
    """
    design = fit.design
    if not isinstance(fit, MLE) or fit.noise_root is None or design.shape is None:
        return np.zeros(len(block.y))
    # Along the axes of the shape's error, with the sigma that goes with each.
    _, d, Vt = np.linalg.svd(fit.noise_root[1:], full_matrices=False)
    axes = fit.noise_root @ Vt[d > 1e-12].T
    # Near a unit root the likelihood is flat, and no quadratic describes it far along these logs.
    axes *= _PROBE / np.abs(axes).max(axis=0, initial=1)
    if not axes.size:
        return np.zeros(len(block.y))
    count, point = 2 * axes.shape[1] + 1, fit.point
    still = replace(
        point,
        beta=point.beta.repeat(count, axis=0),
        parameters={name: each.repeat(count) for name, each in point.parameters.items()},
        effects=point.effects and replace(point.effects, which=np.zeros(count, dtype=int)),
    )
    moved = fit.with_noise_moved(still, np.hstack([0 * axes[:, :1], axes, -axes]))
    found = moved.evaluate(block, fit.kept).log_density
    ahead, behind = np.split(found[:, 1:] - found[:, :1], 2, axis=1)
    pull = (((ahead - behind) / (2 * _PROBE)) ** 2).sum(axis=1)
    share = (-(ahead + behind).sum(axis=1) / _PROBE**2).clip(0, _MOST_SHARE)
    return pull * (1 - share / 2) / (1 - share) ** 2


@dataclass(frozen=True, eq=False, kw_only=True)
class GivenScales(Draws, ABC):
    """Draws of sigma and of `scales`, given which the slopes are normal."""

    prior: JointPrior
    scales: np.ndarray

    @abstractmethod
    def _predict(self, Z: np.ndarray, sigma: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The posterior mean and variance of Z @ theta, as (rows, draws)."""

    def evaluate(self, block: Block, kept: np.ndarray, with_place: bool = False) -> Evaluated:
        """Of each row's left-out prediction. NaN where there is none."""
        centre, X, sigma = self.prior.intercept, block.X[:, kept], self.parameters["sigma"]
        X = X if centre is None else X[:, 1:] - centre.predictor_means
        mean, variance = self._predict(X @ self.prior.slopes.coding.matrix, sigma)
        if centre is not None:
            height, sd = centre.given(sigma)
            mean, variance = mean + height, variance + sd**2
        y, weights = block.y - block.offset, block.weights[:, None]
        left = 1 - variance * weights / sigma**2
        left = np.where(left > 1e-12, left, np.nan)
        predicted = y[:, None] - (y[:, None] - mean) / left
        return evaluate(self.outcomes, y, predicted, weights * left, with_place)


class _GivenGlobalScale(GivenScales):
    """`scales` multiplies every normal prior's own."""

    def _predict(self, Z: np.ndarray, sigma: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.prior.slopes.conditional.predict(Z, sigma, self.scales)


class _GivenLocalScales(GivenScales):
    """`scales` holds each coefficient's prior variance over sigma², as (draws, coefficients)."""

    def blocks(self, rows: int) -> list[slice]:
        return [slice(0, rows)]  # each call factors every draw afresh

    def _predict(self, Z: np.ndarray, sigma: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        data = self.prior.slopes.coded
        # Each row is a combination of the reduction's rows.
        mix, solver = np.linalg.lstsq(data.X.T, Z.T, TOLERANCE)[0], Wide(data)
        mean, variance = np.empty((2, len(sigma), len(Z)))
        for at, phi in enumerate(self.scales):
            (factor,) = solver.factor(phi[None]).factors
            white = solve_triangular(factor, np.column_stack([mix, data.y]), trans=1)
            mean[at] = data.y @ mix - white[:, -1] @ white[:, :-1]
            variance[at] = (mix**2 - white[:, :-1] ** 2).sum(axis=0)
        return mean.T, variance.T * sigma**2


@dataclass(frozen=True, eq=False, kw_only=True)
class GivenOtherEffects(Draws):
    """Draws of all but the largest grouping's effects, which are normal given those.

    `roots` are that grouping's, relative to sigma, and `dense` is as in `Marginal.residuals`.
    """

    marginal: Marginal
    roots: np.ndarray
    dense: np.ndarray

    @classmethod
    def of(cls, fit: Fit, most: int | None = None) -> "GivenOtherEffects":
        draws, effects = fit.require_draws("predictions"), fit.grouped.draws
        marginal, at = Marginal(fit.design.without_rows(), fit.fixed), slice(None)
        if most:
            at = slice(None, None, max(len(draws) // most, 1))
        beta, sigma = draws.beta[at], draws.parameters["sigma"][at]
        others = (
            effects.known[each][np.arange(len(fit.design.groups[each].levels))][..., at]
            for each in marginal.others
        )
        return cls(
            beta,
            {"sigma": sigma},
            fit.family,
            marginal=marginal,
            roots=effects.roots[fit.design.largest_first[0]][at] / sigma[:, None, None],
            dense=np.vstack([*map(np.concatenate, others), marginal.unknowns(beta).T]),
        )

    def evaluate(self, block: Block, kept: np.ndarray, with_place: bool = False) -> Evaluated:
        """Of each row's left-out prediction. NaN where there is none."""
        marginal, levels = self.marginal, self.marginal.levels
        errors = (block.y - block.offset)[:, None] - self.linear(block.X[:, kept])
        for at in marginal.others:
            errors -= block.groups[at].known @ self.dense[marginal.places[at]]
        own, k = block.groups[marginal.design.largest_first[0]].known, levels.k
        present, places = np.unique(own.indices[::k] // k, return_inverse=True)
        # As in `Levels.effects`. Sums over the k columns come first, and the draws last.
        columns = self.roots.transpose(2, 1, 0)
        F = np.matmul(levels.R[levels.kind[present]].transpose(1, 0, 2)[:, None], columns)
        L = stacks.cholesky(np.einsum("ai...,aj...->ij...", F, F))
        pull = np.einsum("ai...,a...->i...", F, marginal.residuals(present, self.dense))
        white = stacks.solve_lower(
            [[each[places] for each in row] for row in L], own.data.reshape(-1, k) @ columns
        )
        weights, left = block.weights[:, None], np.ones_like(errors)
        for z, effect in zip(white, stacks.solve_lower(L, pull), strict=True):
            errors -= z * effect[places]
            left -= weights * z**2
        left[left <= 1e-12] = np.nan
        return evaluate(self.outcomes, 0 * block.y, -errors / left, weights * left, with_place)


def given_scales(fit: Posterior) -> GivenScales | None:
    """None unless the slopes are normal given the scales, and integrating them out pays."""
    if (
        not fit.family.reduces
        or fit.design.formula.has_variances
        or isinstance(fit.prior, FunctionPrior)
    ):
        return None
    prior = fit.problem.bound
    slopes, data = prior.slopes, prior.slopes.coded
    is_local = isinstance(slopes, Mixture) and data.n <= _ROWS_PER_SLOPE * data.p
    if not is_local and not slopes.is_normal:
        return None
    count = np.clip(_MOST_WORK / len(data.R) ** 2 / max(data.p, data.n), *_DRAWS)
    step = max(int(len(fit.plausible) / count), 1) if is_local else 1
    sites = {k: each.reshape(-1, *each.shape[2:])[::step] for k, each in fit.run.sites.items()}
    sigma = sites["sigma"]
    gamma = sigma * sites["tau"] if "tau" in sites else global_scale(slopes, sigma)
    common = sites["beta"], {"sigma": sigma}, fit.family
    if not isinstance(slopes, Mixture):
        return _GivenGlobalScale(*common, prior=prior, scales=gamma)
    return _GivenLocalScales(
        *common, prior=prior, scales=(gamma / sigma)[:, None] ** 2 * _local(slopes, sites, gamma)
    )


def _local(prior: Mixture, sites: dict[str, np.ndarray], gamma: np.ndarray) -> np.ndarray:
    """The local variances, drawn again given theta if the fit doesn't keep them."""
    if "_local" in sites:
        return sites["_local"] ** 2
    slopes, rng = sites["beta"][:, -prior.coding.slopes :], np.random.default_rng(0)
    theta = sites["_effects"] if "_effects" in sites else prior.coding.to_theta(slopes)[0]
    v = prior.draw_local(rng, theta.shape)
    for _ in range(_LOCAL_STEPS if prior.heavy_tailed else 1):
        v = prior.update_local(rng, theta / gamma[:, None], v)
    return v
