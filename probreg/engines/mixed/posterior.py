"""The posterior of sigma and the variances, with every coefficient and effect integrated out."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from probreg.engines.mixed import newton
from probreg.engines.mixed.batches import in_batches
from probreg.engines.mixed.marginal import Factored, Marginal
from probreg.engines.mixed.shaped import ShapedMarginal, require_noise_everywhere
from probreg.priors.base import JointPrior
from probreg.priors.noise import LOG_SIGMA, SCALE, STEP_RHO, CorrelationPrior, LogSigmaPrior
from probreg.priors.scalar import ScalarPrior
from probreg.priors.variances import Block, Spread, blocks_of
from probreg.program import effects_site, root_site

LEAST_CONFLICT = 8.0  # in a prior's log density, below which its modes are within easy reach
_STARTS = 200


class Point(NamedTuple):
    """A stack of values: sigma, the roots in the data's units, and their log prior density."""

    sigma: np.ndarray
    roots: list[np.ndarray]
    log_prior: np.ndarray
    shapes: np.ndarray | None = None

    @property
    def relative(self) -> list[np.ndarray]:
        """As `Marginal.factor` takes them."""
        found = [each / self.sigma[:, None, None] for each in self.roots]
        return found if self.shapes is None else [*found, self.shapes]


def prior_rows(joint: JointPrior, marginal: Marginal) -> np.ndarray:
    """A normal prior on the unpenalised unknowns, as rows [A, m] such that A b ~ Normal(m, 1)."""
    origin, basis = marginal.sums.frame
    # Beta as a function of (b, -1).
    beta = np.column_stack([basis[np.ix_(marginal.fixed, marginal.fixed)], -origin[marginal.fixed]])
    return rows_on(joint, beta)


def rows_on(joint: JointPrior, beta: np.ndarray) -> np.ndarray:
    """The same, for any b of which the coefficients are ``beta @ (b, -1)``."""
    centre, (loc, scale) = joint.intercept, joint.slopes.stand_in()
    rows = joint.slopes.coding.to_theta(beta[centre is not None :].T)[0].T
    if centre is not None and centre.scale is not None:
        rows = np.vstack([rows, np.append(1, centre.predictor_means) @ beta])
        loc, scale = np.append(loc, centre.center), np.append(scale, centre.scale)
    rows[:, -1] += loc
    return rows / scale[:, None]


@dataclass(frozen=True, eq=False)
class Hyperposterior:
    """Over unconstrained values: sigma's, each block's, and then the noise's tilt and rho."""

    marginal: Marginal
    sigma: ScalarPrior
    spreads: Sequence[Spread]
    rows: np.ndarray  # from `prior_rows`
    log_sigma: LogSigmaPrior | None = None  # in place of `sigma`
    correlation: CorrelationPrior | None = None

    @cached_property
    def of_log_sigma(self) -> np.ndarray:
        """Where the log scale, if there is one, and the tilt are."""
        design = self.marginal.design
        first = 1 + sum(each.size for each in self.spreads)
        tilts = first + np.arange(design.sigma.size if design.sigma else 0)
        return np.append(np.zeros(int(design.has_scale), dtype=int), tilts)

    @cached_property
    def blocks(self) -> list[Block]:
        return list(blocks_of(self.marginal.design))

    @cached_property
    def places(self) -> list[slice]:
        ends = np.cumsum([1, *(each.size for each in self.spreads)]).tolist()
        return list(map(slice, ends, ends[1:]))

    @cached_property
    def prior(self) -> np.ndarray:
        return self.rows.T @ self.rows

    @cached_property
    def _to_orthogonal(self) -> list[np.ndarray]:
        return [np.linalg.inv(each.basis) for each in self.blocks]

    def block_at(self, at: int, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One block's root on the orthogonalised columns, and its log prior density."""
        spread = self.spreads[at]
        if spread.size == 1:  # collapsed Gibbs asks thousands of times, for a few values each
            sd, density = spread.priors[0].at(free[:, 0])
            return sd[:, None, None] * self._to_orthogonal[at], density
        root, density, _ = spread.at(free)
        return self._to_orthogonal[at] @ root, density

    def point(self, x: np.ndarray) -> Point:
        design = self.marginal.design
        sizes = [len(each.names) for each in design.groups] + [1] * len(design.encoder.smooths)
        roots = [np.zeros((len(x), k, k)) for k in sizes]
        if self.log_sigma is None:
            sigma, log_prior = self.sigma.at(x[:, 0])
        else:
            sigma = np.exp(x[:, 0] * design.has_scale)
            # With no scale to learn, its place holds a standard normal that nothing reads.
            idle = 0 if design.has_scale else x[:, 0] ** 2 / 2
            log_prior = self.log_sigma.log_density(x[:, self.of_log_sigma]) - idle
        for at, (block, place) in enumerate(zip(self.blocks, self.places, strict=True)):
            roots[block.root][:, block.columns, block.columns], density = self.block_at(
                at, x[:, place]
            )
            log_prior = log_prior + density
        if not design.formula.models_noise:
            return Point(sigma, roots, log_prior)
        rho = np.zeros(len(x))
        if self.correlation:
            value, density = self.correlation.prior.at(x[:, -1])
            rho, log_prior = self.correlation.both(value)[STEP_RHO], log_prior + density
        tilt = x[:, self.of_log_sigma[int(design.has_scale) :]]
        return Point(sigma, roots, log_prior, np.column_stack([tilt, rho]))

    def log_likelihood(self, sigma: np.ndarray, found: Factored) -> np.ndarray:
        logs = found.log_random + found.log_fixed + found.sse / sigma**2
        return (len(self.marginal.fixed) - self.marginal.design.n) * np.log(sigma) - logs / 2

    def evaluate(
        self, x: np.ndarray, noise: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The log density and, given standard normal `noise`, a draw of the dense unknowns."""
        marginal = self.marginal

        def batch(
            sigma: np.ndarray, noise: np.ndarray, *roots: np.ndarray
        ) -> tuple[np.ndarray, np.ndarray]:
            found = marginal.factor(roots, sigma[:, None, None] ** 2 * self.prior)
            density = self.log_likelihood(sigma, found)
            if noise.size:
                noise = marginal.scaled(roots, found.solve(sigma[:, None] * noise))
            return density, noise

        with np.errstate(all="ignore"):
            point, noise = self.point(x), np.empty((len(x), 0)) if noise is None else noise
            density, dense = in_batches(marginal, batch, point.sigma, noise, *point.relative)
            density += point.log_prior
        return np.where(np.isfinite(density), density, -np.inf), dense

    @cached_property
    def start(self) -> np.ndarray:
        """Sigma from within the largest grouping, and sds of about half the residuals' spread."""
        marginal, data = self.marginal, self.marginal.design.reduction
        total = (marginal.sums.WW[-1, -1] / data.weight) ** 0.5 or float(data.sd[-1])
        return self._start_at(marginal.rough_sigma, total)

    @cached_property
    def conflict_starts(self) -> list[np.ndarray]:
        """If the prior is far from least squares, starts at which one scale takes up the misfit."""
        A, m = self.rows[:, :-1], self.rows[:, -1]
        if (m @ m - np.count_nonzero(m)) / 2 < LEAST_CONFLICT:
            return []
        marginal, liked = self.marginal, np.append(np.linalg.lstsq(A, m)[0], -1)
        at = np.append(marginal.fixed, -1)
        squares = liked @ marginal.sums.WW[np.ix_(at, at)] @ liked
        misfit = (squares / marginal.design.reduction.weight) ** 0.5
        far = self._start_at((squares / marginal.design.n) ** 0.5, 2 * misfit)
        places = [slice(0, 1)] * marginal.design.has_scale + self.places
        is_raised = (np.isin(np.arange(len(far)), np.r_[place]) for place in places)
        return [np.where(each, far, self.start) for each in is_raised]

    def _start_at(self, sigma: float, total: float) -> np.ndarray:
        marginal = self.marginal
        x = [self.sigma.free(sigma) * marginal.design.has_scale]
        for block, spread in zip(self.blocks, self.spreads, strict=True):
            units = (
                np.linalg.norm(block.basis, axis=1)
                if spread.basis is None
                else [1] * len(block.sds)
            )
            x += [
                prior.free(total * unit / 2)
                for prior, unit in zip(spread.priors, units, strict=True)
            ]
            x += [0.0] * len(spread.cors)
        tilts = marginal.design.sigma.size if marginal.design.sigma else 0
        return np.array(x + [0.0] * tilts + [0.5] * bool(self.correlation))

    def modes(self) -> list[newton.Minimum]:
        shifts = np.random.default_rng(0).normal(0, 2, (_STARTS, len(self.start)))
        shifts[:, self.of_log_sigma[self.of_log_sigma > 0]] /= 4
        shifts[0], most = 0, 3 if self.marginal.is_cheap else 1
        found = newton.distinct_minima(
            lambda x: -self.evaluate(x)[0], self.start + shifts, most, 1e-2, self.conflict_starts
        )
        if isinstance(marginal := self.marginal, ShapedMarginal) and marginal.tilts:
            (x, _, root), at = found[0], self.of_log_sigma[self.of_log_sigma > 0]
            errors = np.linalg.norm(marginal.spread @ root[at], axis=1)
            require_noise_everywhere(marginal.design, marginal.spread @ x[at] - 2 * errors)
        return found

    def sites(self, x: np.ndarray, dense: np.ndarray) -> dict[str, np.ndarray]:
        """The program's sites, but for the effects of groupings that aren't among the dense."""
        marginal, point = self.marginal, self.point(x)
        design = marginal.design
        sites = {
            "beta": marginal.coefficients(dense)[:, : len(marginal.fixed)],
            "sigma" if design.sigma is None else SCALE: point.sigma,
        }
        if design.sigma and design.sigma.labels:
            sites[LOG_SIGMA] = x[:, self.of_log_sigma]
            sites |= design.sigma.reported(point.sigma, point.relative[-1][:, :-1])
        if self.correlation:
            sites |= self.correlation.both(self.correlation.prior.at(x[:, -1])[0])
        for block, spread, place in zip(self.blocks, self.spreads, self.places, strict=True):
            root, _, sampled = spread.at(x[:, place])
            sites |= block.reported(root) | sampled
        for at, coder in enumerate(design.groups):
            sites[root_site(coder.label)] = coder.basis @ point.roots[at]
            if at in marginal.places:
                effects = dense[:, marginal.places[at]].reshape(len(x), len(coder.levels), -1)
                sites[effects_site(coder.label)] = effects @ coder.basis.T
        for at, term in enumerate(design.encoder.smooths, len(design.groups)):
            sites[effects_site(term.label)] = dense[:, marginal.places[at]]
        return sites
