"""Priors that are fixed in advance and independent of sigma: the default, flat, and by name."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from scipy import linalg

from probreg.families import distributions
from probreg.formula.encoding import INTERCEPT, Encoder
from probreg.linalg.conditional import Conditional
from probreg.linalg.rank import find_rank
from probreg.linalg.reduction import Reduction, triangle
from probreg.priors.base import WIDTH, CentredIntercept, JointPrior, OutcomeScales, Prior, Slopes
from probreg.priors.coding import Coding
from probreg.priors.scalar import Power
from probreg.support.errors import ProbregError, listing, suggestion
from probreg.support.lazy import dist, jax, jnp

if TYPE_CHECKING:
    from jax import Array
    from numpyro.distributions import Distribution

OTHER_SLOPES = "*"

Group = tuple[np.ndarray, "Distribution"]  # positions, and the distribution that they share


@dataclass(frozen=True, eq=False, kw_only=True)
class Independent(Slopes):
    """An independent prior on each theta.

    Attributes
    ----------
    loc, scale
        Of each normal prior, or of a normal like it. The scale is infinite where the prior is
        flat, and NaN where it is bounded.
    normal, free
        The positions with normal priors, and all those that aren't bounded.
    others, bounded
        The positions with other priors on the whole real line, and on a part of it.
    """

    loc: np.ndarray
    scale: np.ndarray
    normal: np.ndarray
    free: np.ndarray
    others: tuple[Group, ...] = ()
    bounded: tuple[Group, ...] = ()

    variances = "fixed"

    @classmethod
    def of(cls, coded: Reduction, coding: Coding, scale: float) -> Independent:
        """The same normal, or flat, prior on each."""
        every, scales = np.arange(coded.p), np.full(coded.p, scale)
        normal = every[np.isfinite(scales)]
        return cls(
            coded=coded, coding=coding, loc=0.0 * every, scale=scales, normal=normal, free=every
        )

    def _groups(self, with_bounded: bool = True) -> list[Group]:
        normal = dist.Normal(self.loc[self.normal], self.scale[self.normal])
        return [(self.normal, normal), *self.others, *self.bounded * with_bounded]

    def log_prob(self, theta: Array, with_bounded: bool = True) -> Array:
        from probreg.priors.densities import log_prob_or_minus_infinity as log_prob

        groups = self._groups(with_bounded)
        return jnp.array([log_prob(prior, theta[at]).sum() for at, prior in groups]).sum()

    def distribution(self, sigma: Array) -> Distribution:
        from probreg.priors.densities import Density

        def draw(key: Array) -> Array:
            theta, groups = jnp.zeros(self.coding.size), self._groups()
            for (at, prior), own in zip(groups, jax.random.split(key, len(groups)), strict=True):
                theta = theta.at[at].set(prior.expand([len(at)]).sample(own))
            return theta

        support, shape = dist.constraints.real_vector, (self.coding.size,)
        return Density(self.log_prob, draw if self.is_proper else None, support, shape)

    def stand_in(self) -> tuple[np.ndarray, np.ndarray]:
        return self.loc, self.scale

    @property
    def is_normal(self) -> bool:
        return not self.others and not self.bounded

    @property
    def near_normal(self) -> bool:
        return not self.bounded

    @property
    def corners(self) -> bool:
        return any(isinstance(prior, dist.Laplace) for _, prior in self.others)

    @property
    def is_lasso(self) -> bool:
        return not self.bounded and all(type(prior) is dist.Laplace for _, prior in self.others)

    @property
    def is_proper(self) -> bool:
        others = (*self.others, *self.bounded)
        covered = len(self.normal) + sum(len(at) for at, _ in others)
        return covered == self.coding.size and not any(
            distributions.is_improper(each) for _, each in others
        )


def _orthogonalised(data: Reduction) -> tuple[Reduction, np.ndarray]:
    """The reduction of orthogonal, unit-variance columns, and the map from their coefficients."""
    p, unit_length = data.p, (max(data.total_df, 1) * data.weight / data.n) ** 0.5
    R = np.column_stack([unit_length * np.eye(len(data.R), p), data.y])
    orthogonal = replace(data, R=R, mean=np.append(np.zeros(p), data.mean[-1]))
    return orthogonal, linalg.solve_triangular(data.X[:p], unit_length * np.eye(p))


@dataclass(frozen=True)
class WeaklyInformative(Prior):
    """The default: Normal(0, 2.5 sd(y)) on the orthogonalised, unit-variance predictors.

    It barely shrinks, and gives the same predictions under any linear recoding of the predictors.
    """

    shrinks = False

    def bind(self, data: Reduction, encoder: Encoder, scales: OutcomeScales) -> JointPrior:
        orthogonal, basis = _orthogonalised(data)
        slopes = Independent.of(orthogonal, Coding.of(basis), WIDTH * scales.sd)
        return JointPrior(slopes, CentredIntercept.of(data, scales, flat=False), scales.sigma_prior)

    def describe(self, joint: JointPrior, sigma: str) -> list[str]:
        return [
            f"slopes of the orthogonalised, unit-variance predictors ~ Normal(0, {scale:.4g})"
            for scale in joint.slopes.stand_in()[1][:1]
        ]


@dataclass(frozen=True)
class Flat(Prior):
    """No prior information: credible intervals equal least squares' confidence intervals."""

    shrinks = False

    def bind(self, data: Reduction, encoder: Encoder, scales: OutcomeScales) -> JointPrior:
        slopes = Independent.of(data, Coding.of(np.ones(data.p)), np.inf)
        return JointPrior(slopes, CentredIntercept.of(data, scales, flat=True), Power())

    def describe(self, joint: JointPrior, sigma: str) -> list[str]:
        return ["slopes ~ flat"]


@dataclass(frozen=True, eq=False, repr=False)
class ByName(Prior):
    """NumPyro distributions for coefficients in the data's units. "*" covers the other slopes."""

    by_name: dict[str, Distribution]
    flat_intercept: bool = True

    def __repr__(self) -> str:
        if not self.flat_intercept:
            return distributions.show(self.by_name[OTHER_SLOPES])
        shown = (f"{name!r}: {distributions.show(each)}" for name, each in self.by_name.items())
        return f"{{{listing(shown, 4)}}}"

    def check(self, names: list[str], intercept: bool) -> None:
        known = set(names)
        others = len(set(names[int(intercept) :]) - set(self.by_name))
        for name, prior in self.by_name.items():
            if name != OTHER_SLOPES and name not in known:
                raise ProbregError(
                    f"The prior names {name!r}, which isn't a coefficient."
                    f" {suggestion(name, names)}"
                )
            if name == OTHER_SLOPES and self._rest_is_weak:
                continue
            distributions.require_continuous(prior, f"The prior for {name!r}")
            count = others if name == OTHER_SLOPES else 1
            if prior.batch_shape not in ((), (1,), (count,)):
                raise ProbregError(
                    f"The prior for {name!r} has shape {prior.batch_shape}, but covers {count} "
                    "coefficients. Give it single numbers, or one for each."
                )

    def bind(self, data: Reduction, encoder: Encoder, scales: OutcomeScales) -> JointPrior:
        intercept = CentredIntercept.of(
            data, scales, self.flat_intercept and not self._rest_is_weak
        )
        names, centred = encoder.names[int(data.intercept) :], data
        if INTERCEPT in self.by_name:
            data, names, intercept = data.with_intercept_column(), [INTERCEPT, *names], None
        position = {name: at for at, name in enumerate(names)}
        rest = np.array([at for name, at in position.items() if name not in self.by_name], int)
        loc, scale, coding = np.zeros(data.p), np.full(data.p, np.inf), Coding.of(np.ones(data.p))
        others, bounded = [], []
        for name, prior in self.by_name.items():
            at = rest if name == OTHER_SLOPES else np.array([position[name]])
            if not len(at):
                continue
            if isinstance(prior, WeaklyInformative):
                own = centred.select(rest - (data.p - centred.p))
                _require_identified(own, np.arange(own.p), [names[each] for each in rest])
                A = np.eye(data.p)
                A[np.ix_(rest, rest)], scale[at] = _orthogonalised(own)[1], WIDTH * scales.sd
                R = triangle(np.column_stack([data.X @ A, data.y]))
                data = replace(data, R=R, mean=np.append(data.mean[:-1] @ A, data.mean[-1]))
                coding = Coding.of(A)
            elif type(prior) is dist.Normal:
                loc[at], scale[at] = prior.loc, prior.scale
            elif np.isfinite(distributions.bounds(prior)).any():
                bounded.append((at, prior))
                scale[at] = np.nan
            elif not distributions.is_improper(prior):
                others.append((at, prior))
                loc[at], scale[at] = getattr(prior, "loc", 0.0), getattr(prior, "scale", 1.0)

        improper = [at for at, prior in bounded if distributions.is_improper(prior)]
        _require_identified(
            data, np.concatenate([np.flatnonzero(np.isinf(scale)), *improper]), names
        )
        free = np.flatnonzero(~np.isnan(scale))
        is_other = np.isin(np.arange(data.p), [at for each, _ in others for at in each])
        normal = np.flatnonzero(np.isfinite(scale) & ~is_other)
        if others:
            # A heavy tail yields to the data, so the whitening must reach their estimate too.
            vague = Conditional.of(data, loc, np.where(is_other, 1e4 * scale, scale))
            held = np.zeros(data.p - len(free))
            estimate = vague.whitening(scales.noise, 1.0, held=held).forward(np.zeros(len(free)))
            reach = np.hypot(scale[free], estimate - loc[free])
            scale[free] = np.where(is_other[free], reach, scale[free])
        slopes = Independent(
            coded=data,
            coding=coding,
            loc=loc,
            scale=scale,
            normal=normal,
            free=free,
            others=tuple(others),
            bounded=tuple(bounded),
        )
        return JointPrior(slopes, intercept, scales.sigma_prior)

    @property
    def _rest_is_weak(self) -> bool:
        return isinstance(self.by_name.get(OTHER_SLOPES), WeaklyInformative)

    def describe(self, joint: JointPrior, sigma: str) -> list[str]:
        rest = "other slopes" if set(self.by_name) - {INTERCEPT, OTHER_SLOPES} else "slopes"
        shown = {name: distributions.show(prior) for name, prior in self.by_name.items()}
        last = f"{rest} ~ {shown.pop(OTHER_SLOPES, 'flat')}"
        if self._rest_is_weak:
            last = f"{rest}, of orthogonalised, unit-variance predictors ~ the default's normal"
        return [*(f"{name} ~ {prior}" for name, prior in shown.items()), last]


def _require_identified(data: Reduction, flat: np.ndarray, names: list[str]) -> None:
    rank = find_rank(data.select(flat))
    if len(rank.aliased) or (len(flat) and rank.residual_df < 1):
        cause = listing(rank.aliases([names[at] for at in flat]), 3)
        raise ProbregError(
            "The posterior is improper: the data can't determine the coefficients whose priors "
            f"are flat ({cause if rank.residual_df > 0 else 'there are too few rows'}). Give them "
            'proper priors, by name or with "*", or use Ridge() or Lasso().'
        )
