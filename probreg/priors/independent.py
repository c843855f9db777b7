"""Priors that are fixed in advance and independent of sigma: the default, flat, and by name."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg

from probreg.families import Family
from probreg.formula.encoding import INTERCEPT, Encoder
from probreg.linalg.conditional import Conditional
from probreg.linalg.rank import find_rank
from probreg.linalg.reduction import Reduction
from probreg.priors import distributions
from probreg.priors.base import WIDTH, JointPrior, Level, Prior, Scales, Slopes
from probreg.priors.sigma import Power
from probreg.support.errors import ProbregError, listing, suggestion
from probreg.support.lazy import dist, jax, jnp, numpyro

OTHER_SLOPES = "*"

Group = tuple[np.ndarray, Any]  # positions, and the distribution that they share


@dataclass(frozen=True, eq=False)
class Independent(Slopes):
    """slopes = basis @ theta, with an independent prior on each theta.

    Attributes
    ----------
    normal, loc, scale
        The positions with normal priors, and those priors.
    others, bounded
        The positions with other priors on the whole real line, and on a part of it.
    free
        The positions that aren't bounded. `conditional` whitens them.
    """

    conditional: Conditional
    normal: np.ndarray
    loc: np.ndarray
    scale: np.ndarray
    free: np.ndarray
    others: tuple[Group, ...] = ()
    bounded: tuple[Group, ...] = ()
    basis: np.ndarray | None = None

    def sample(self, sigma: Any) -> Any:
        from probreg.priors.densities import sample_whitened

        size = len(self.free) + sum(len(at) for at, _ in self.bounded)
        theta = jnp.zeros(size)
        for number, (at, prior) in enumerate(self.bounded):
            site = numpyro.sample(f"_bounded{number}", prior.expand([len(at)]).to_event(1))
            theta = theta.at[at].set(site)
        groups = [(self.normal, dist.Normal(self.loc, self.scale)), *self.others]

        def log_prob(free: Any) -> Any:
            placed = theta.at[self.free].set(free)
            return sum(prior.log_prob(placed[at]).sum() for at, prior in groups)

        def draw(key: Any) -> Any:
            drawn = theta
            for (at, prior), each in zip(groups, jax.random.split(key, len(groups)), strict=True):
                drawn = drawn.at[at].set(prior.expand([len(at)]).sample(each))
            return drawn[self.free]

        held = jnp.delete(theta, self.free, assume_unique_indices=True) if self.bounded else ()
        whitening = self.conditional.whitening(sigma, 1.0, jnp, held)
        free = sample_whitened(log_prob, draw, whitening, len(self.free))
        return self.to_slopes(theta.at[self.free].set(free))

    def to_slopes(self, theta: Any) -> Any:
        return theta if self.basis is None else theta @ self.basis.T

    def in_theta(self, X: np.ndarray) -> np.ndarray:
        """The columns that theta multiplies."""
        return X if self.basis is None else X @ self.basis

    @property
    def engine(self) -> str:
        return "nuts" if self.others or self.bounded else "exact"

    @property
    def near_gaussian(self) -> bool:
        return not self.bounded

    @property
    def is_proper(self) -> bool:
        improper = any(distributions.is_improper(prior) for _, prior in self.bounded)
        return not improper and not len(self.conditional.flat_inverse)


def _normal_or_flat(data: Reduction, loc: np.ndarray, scale: np.ndarray) -> Independent:
    normal = np.flatnonzero(np.isfinite(scale))
    conditional = Conditional.of(data, loc, scale)
    return Independent(conditional, normal, loc[normal], scale[normal], np.arange(data.p))


@dataclass(frozen=True)
class WeaklyInformative(Prior):
    """The default: Normal(0, 2.5 sd(y)) on the orthogonalised, unit-variance predictors.

    It barely shrinks, and gives the same predictions under any linear recoding of the predictors.
    """

    shrinks = False

    def bind(self, data: Reduction, encoder: Encoder, scales: Scales) -> JointPrior:
        p, unit_length = data.p, (max(data.df, 1) * data.weight / data.n) ** 0.5
        R = np.column_stack([unit_length * np.eye(p + 1, p), data.y])
        orthogonal = replace(data, R=R, mean=np.append(np.zeros(p), data.mean[-1]))
        slopes = _normal_or_flat(orthogonal, np.zeros(p), np.full(p, WIDTH * scales.sd))
        basis = linalg.solve_triangular(data.X[:p], unit_length * np.eye(p))
        level = Level.of(data, scales, flat=False)
        return JointPrior(replace(slopes, basis=basis), level, scales.sigma_prior)

    def describe(self, joint: JointPrior) -> list[str]:
        assert isinstance(joint.slopes, Independent)
        return [
            f"slopes of the orthogonalised, unit-variance predictors ~ Normal(0, {scale:.4g})"
            for scale in joint.slopes.scale[:1]
        ]


@dataclass(frozen=True)
class Flat(Prior):
    """No prior information: credible intervals equal least squares' confidence intervals."""

    shrinks = False

    def bind(self, data: Reduction, encoder: Encoder, scales: Scales) -> JointPrior:
        slopes = _normal_or_flat(data, np.zeros(data.p), np.full(data.p, np.inf))
        return JointPrior(slopes, Level.of(data, scales, flat=True), Power())

    def describe(self, joint: JointPrior) -> list[str]:
        return ["slopes ~ flat"]


@dataclass(frozen=True, eq=False, repr=False)
class ByName(Prior):
    """NumPyro distributions for coefficients in the data's units. "*" covers the other slopes."""

    by_name: dict[str, Any]
    flat_intercept: bool = True

    def __repr__(self) -> str:
        if not self.flat_intercept:
            return distributions.show(self.by_name[OTHER_SLOPES])
        shown = (f"{name!r}: {distributions.show(each)}" for name, each in self.by_name.items())
        return f"{{{listing(shown, 4)}}}"

    def check(self, names: list[str], intercept: bool, family: Family) -> None:
        known = set(names)
        others = len(set(names[int(intercept) :]) - set(self.by_name))
        for name, prior in self.by_name.items():
            if name != OTHER_SLOPES and name not in known:
                raise ProbregError(
                    f"The prior names {name!r}, which isn't a coefficient."
                    f" {suggestion(name, names)}"
                )
            distributions.require_continuous(prior, f"The prior for {name!r}")
            count = others if name == OTHER_SLOPES else 1
            if prior.batch_shape not in ((), (1,), (count,)):
                raise ProbregError(
                    f"The prior for {name!r} has shape {prior.batch_shape}, but covers {count} "
                    "coefficients. Give it single numbers, or one for each."
                )

    def bind(self, data: Reduction, encoder: Encoder, scales: Scales) -> JointPrior:
        level = Level.of(data, scales, self.flat_intercept)
        names = encoder.names[int(data.intercept) :]
        if INTERCEPT in self.by_name:
            data, names, level = data.with_intercept_column(), [INTERCEPT, *names], None
        position = {name: at for at, name in enumerate(names)}
        loc, scale = np.zeros(data.p), np.full(data.p, np.inf)
        others, bounded = [], []
        for name, prior in self.by_name.items():
            rest = (at for each, at in position.items() if each not in self.by_name)
            at = np.fromiter(rest if name == OTHER_SLOPES else [position[name]], int)
            if not len(at):
                continue
            if type(prior) is dist.Normal:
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
        conditional = Conditional.of(data, loc, scale)
        slopes = Independent(
            conditional, normal, loc[normal], scale[normal], free, tuple(others), tuple(bounded)
        )
        return JointPrior(slopes, level, scales.sigma_prior)

    def describe(self, joint: JointPrior) -> list[str]:
        rest = "other slopes" if set(self.by_name) - {INTERCEPT, OTHER_SLOPES} else "slopes"
        shown = {name: distributions.show(prior) for name, prior in self.by_name.items()}
        last = shown.pop(OTHER_SLOPES, "flat")
        return [*(f"{name} ~ {prior}" for name, prior in shown.items()), f"{rest} ~ {last}"]


def _require_identified(data: Reduction, flat: np.ndarray, names: list[str]) -> None:
    rank = find_rank(data.select(flat))
    if len(rank.aliased) or (len(flat) and rank.residual_df < 1):
        cause = listing(rank.aliases([names[at] for at in flat]), 3)
        raise ProbregError(
            "The posterior is improper: the data can't determine the coefficients whose priors "
            f"are flat ({cause if rank.residual_df > 0 else 'there are too few rows'}). Give them "
            'proper priors, by name or with "*", or use Ridge() or Lasso().'
        )
