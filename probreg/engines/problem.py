"""A design, a prior and a family made concrete: what the engines are given."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from probreg.data.columns import Rows
from probreg.design.block import Block
from probreg.design.design import Design
from probreg.engines.gaussian.hidden_effects import RidgeProfile
from probreg.engines.gaussian.lasso_energy import LassoEnergy
from probreg.engines.gaussian.penalised import AtLam
from probreg.engines.likelihood import LeastSquares, Likelihood
from probreg.engines.linked.likelihood import LinkedLikelihood
from probreg.engines.linked.newton import Surface
from probreg.engines.linked.sampler import improper
from probreg.engines.linked.separation import separation_error
from probreg.engines.mixed.marginal import Marginal
from probreg.engines.mixed.posterior import Hyperposterior, prior_rows, rows_on
from probreg.engines.mixed.shaped import ShapedMarginal
from probreg.engines.pilots import Whitener
from probreg.engines.robust.energy import RobustEnergy
from probreg.engines.robust.likelihoods import HeavyTailed, LeastAbsolute, Robust
from probreg.families import Family, Gaussian, Laplace, Quantile, StudentT
from probreg.families.additive import DF_PRIOR
from probreg.families.linked import LOG_NORMAL, Linked
from probreg.linalg.reduction import Reduction
from probreg.priors.base import JointPrior, OutcomeScales, Prior
from probreg.priors.independent import ByName, Independent
from probreg.priors.mixture import Shrinkage
from probreg.priors.noise import CorrelationPrior, LogSigmaPrior
from probreg.priors.scalar import Gamma, Given, LogNormal, ScalarPrior
from probreg.priors.variances import Spread, blocks_of
from probreg.program import (
    Constant,
    Correlation,
    Fixed,
    LogLinear,
    Offset,
    Predictor,
    Program,
    Smooth,
    Term,
    Varying,
)
from probreg.support.errors import ProbregError

if TYPE_CHECKING:
    from probreg.engines.conflict_leaps import ConflictLeaps
    from probreg.engines.whiten import Whitened

_SOLVERS: dict[type[Family], type[Likelihood]] = {
    Gaussian: LeastSquares,
    Laplace: LeastAbsolute,
    StudentT: HeavyTailed,
    Quantile: LeastAbsolute,
}


@dataclass(frozen=True, eq=False)
class Problem:
    """`scales` replaces the prior's scales from the outcome, as calibration needs."""

    design: Design
    prior: Prior
    family: Family
    parameter_priors: Mapping[str, ScalarPrior] = field(default_factory=dict)
    scales: OutcomeScales | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "design", self.design.shaped(None))  # it may be a fit's

    @cached_property
    def likelihood(self) -> Likelihood:
        if type(self.family) in _SOLVERS:
            return _SOLVERS[type(self.family)](self.design.fixed, self.family)
        if self.family.is_linked:
            return LinkedLikelihood(self.design.fixed, self.family)
        from probreg.engines.general import General

        return General(self.design.fixed, self.family)

    @cached_property
    def kept(self) -> np.ndarray:
        """The positions of the unpenalised coefficients that the prior lets the model estimate."""
        design = self.design.fixed
        if self.prior.shrinks:
            return np.arange(len(design.names))
        require_residual_df(design)
        return design.rank.kept_coefficients

    @property
    def kept_names(self) -> list[str]:
        return [self.design.names[at] for at in self.kept]

    @cached_property
    def data(self) -> Reduction:
        """The reduction of the kept slopes and the working response."""
        design, first = self.design.fixed, int(self.design.formula.intercept)
        if design.reduction.constant[-1] and not self.family.is_linked:
            raise ProbregError(
                f"The outcome {design.formula.outcome.label!r} is {design.reduction.mean[-1]:g} in "
                f"all {design.n:,} rows, so there is no noise to estimate. Check the data."
            )
        if self.family.reduces and len(self.kept) < len(design.names):
            return design.rank.independent
        return self.likelihood.pilot.working.select(self.kept[first:] - first)

    @cached_property
    def _scales(self) -> OutcomeScales:
        if self.scales:
            return self.scales
        found = self.likelihood.scales(self.data)
        if self.design.formula.is_mixed and self.family.is_additive:
            self.marginal.require_noise()
            return found.allowing(self.marginal.rough_sigma)
        return found

    @cached_property
    def marginal(self) -> Marginal:
        return Marginal(self.design, self.kept)

    @cached_property
    def spreads(self) -> list[Spread]:
        """The prior of each block of group effects, and of each smooth."""
        return [
            Spread.of(each, self.parameter_priors, self._scales.sd)
            for each in blocks_of(self.design)
        ]

    @cached_property
    def hyperposterior(self) -> Hyperposterior:
        """For Gaussian noise and normal priors."""
        rows = prior_rows(self.joint, self.marginal)
        noise = self.log_sigma_prior, self.correlation_prior
        return Hyperposterior(self.shaped, self.joint.sigma, self.spreads, rows, *noise)

    @cached_property
    def shaped(self) -> Marginal:
        """`marginal`, with the noise's shape to learn if it has one."""
        has_shape = self.design.formula.models_noise
        return ShapedMarginal(self.design, self.kept) if has_shape else self.marginal

    @cached_property
    def log_sigma_prior(self) -> LogSigmaPrior | None:
        coder = self.design.sigma
        return LogSigmaPrior.of(coder, self.parameter_priors, self.joint.sigma) if coder else None

    @cached_property
    def correlation_prior(self) -> CorrelationPrior | None:
        series = self.design.series
        return CorrelationPrior.of(series, self.parameter_priors) if series else None

    @cached_property
    def bound(self) -> JointPrior:
        """The coefficients' prior. Sigma's is the plain default, which `joint` may replace."""
        bound = self.prior.bind(self.data, self.design.fixed.encoder, self._scales)
        if isinstance(bound.slopes, Shrinkage) and "tau" in self.parameter_priors:
            return replace(bound, slopes=replace(bound.slopes, tau=self.parameter_priors["tau"]))
        return bound

    @cached_property
    def at_given_lam(self) -> AtLam | None:
        return AtLam(self.bound.slopes, lam) if (lam := self.prior.given_lam) else None

    @cached_property
    def joint(self) -> JointPrior:
        if "sigma" in self.parameter_priors:
            return replace(self.bound, sigma=self.parameter_priors["sigma"])
        if self.at_given_lam:
            return replace(self.bound, sigma=self.at_given_lam.left_out.prior)
        return self.bound

    @property
    def sigma_reflects_lam(self) -> bool:
        """Whether the posterior's sigma says more about a given lam than about the noise."""
        return bool(self.at_given_lam and self.at_given_lam.left_out.reflects_lam)

    def prior_of(self, name: str) -> ScalarPrior:
        """Of one of the family's parameters."""
        if name in self.parameter_priors:
            return self.parameter_priors[name]
        # The built-in defaults need no NumPyro. A subclass may have its own.
        if type(self.family).default_prior is Linked.default_prior:
            return LogNormal(*LOG_NORMAL)
        if type(self.family) is StudentT and name == "df":
            return Gamma(*DF_PRIOR)
        default = self.family.default_prior(name)
        return self.joint.sigma if default is None else Given(default)

    @property
    def noise(self) -> float | None:
        """What shrinkage is relative to in a family with no noise scale: the working response's."""
        if self.family.is_additive:
            return None
        return self.scales.noise if self.scales else self.data.rough_sigma

    @property
    def is_proper(self) -> bool:
        priors: dict = {name: self.prior_of(name) for name in self.family.parameters}
        priors |= {"sigma": self.log_sigma_prior} if self.design.sigma else {}
        own = all(each.is_proper for each in priors.values())
        own = own and all(prior.is_proper for each in self.spreads for prior in each.priors)
        slopes = self.bound.slopes
        return (
            own
            and self.bound.is_proper
            and (not isinstance(slopes, Shrinkage) or slopes.tau.is_proper)
        )

    @cached_property
    def start(self) -> dict[str, float]:
        start, slopes = (
            {"sigma": self.data.rough_sigma, **self.likelihood.pilot.start},
            self.joint.slopes,
        )
        # From its prior's scale, tau could shrink the slopes into another mode of the likelihood.
        if isinstance(slopes, Shrinkage) and slopes.lam is None:
            start["tau"] = float(RidgeProfile.of(slopes).modes[0])
        if self.design.formula.has_variances:
            start |= self._whitener.among_groups.start
        return self._whitener.with_bounded(start)

    def program_on(self, rows: Rows) -> Program:
        return self._program_of(self.design.fixed.block(rows), rows)

    def _program_of(self, block: Block, rows: Rows) -> Program:
        formula = self.design.formula
        X = block.X if len(self.kept) == block.X.shape[1] else block.X[:, self.kept]
        offset = block.offset if formula.offsets else 0.0
        weights = block.weights if formula.is_weighted else 1.0
        y = self.family.counted(block.y, block.weights)
        program = self._program(X, y, offset, weights, *self._penalised(rows))
        predictors, design = list(program.predictors), self.design
        if design.sigma and self.log_sigma_prior:
            term = LogLinear(design.sigma.values(rows), self.log_sigma_prior)
            predictors[0] = Predictor("sigma", (term,))
        if self.correlation_prior:
            predictors.insert(-1, Predictor("rho", (Correlation(self.correlation_prior),)))
        links = design.series.links(rows) if design.series else None
        return replace(program, predictors=tuple(predictors), links=links)

    def _penalised(self, rows: Rows) -> Iterator[Term]:
        """Smooths, and then the groupings from the smallest up, as whitening takes them."""
        design, spreads = self.design, defaultdict(list)
        for block, spread in zip(blocks_of(design), self.spreads, strict=True):
            spreads[block.root].append(spread)
        for at, term in enumerate(design.encoder.smooths, len(design.groups)):
            X = term.variables[0].values(rows, design.encoder.states)
            yield Smooth(term.label, tuple(spreads[at]), X)
        for at in design.largest_first[::-1]:
            coder = design.groups[at]
            yield Varying(
                coder.label,
                tuple(spreads[at]),
                coder.written(rows),
                coder.codes(rows),
                len(coder.levels),
            )

    def _program(
        self,
        X: np.ndarray,
        y: np.ndarray,
        offset: np.ndarray | float,
        weights: np.ndarray | float,
        *penalised: Term,
    ) -> Program:
        own = [
            Predictor(name, (Constant(name, self.prior_of(name)),))
            for name in self.family.parameters
        ]
        linear = Predictor("linear", (Fixed(X, self.joint, self.noise), Offset(offset), *penalised))
        return Program((*own, linear), y, weights, self.family)

    @cached_property
    def program(self) -> Program:
        """The plain program, on the rows."""
        return self._program_of(self.likelihood.block, self.design.rows)

    @cached_property
    def _whitener(self) -> Whitener:
        return Whitener(self)

    def whitened(self, program: Program) -> Whitened:
        return self._whitener.whitened(program)

    @property
    def has_fixed_normal_prior(self) -> bool:
        """Flat ones count, and a learned scale doesn't."""
        return self.joint.slopes.is_normal and self.joint.slopes.variances == "fixed"

    @property
    def _is_normal_in_b(self) -> bool:
        """Whether the prior is a normal one for the coefficients of the orthonormal columns."""
        independent = self.design.fixed.rank.kept_coefficients
        return self.has_fixed_normal_prior and len(self.kept) == len(independent)

    @cached_property
    def conflict_leaps(self) -> ConflictLeaps | None:
        """If the user's prior is so far from the data that the posterior has a mode for each."""
        slopes = self.joint.slopes
        has_scales = self.family.parameters or self.design.formula.is_mixed
        if not (isinstance(self.prior, ByName) and isinstance(slopes, Independent) and has_scales):
            return None
        from probreg.engines import conflict_leaps

        counts = [len(each.levels) for each in self.design.groups]
        counts += [each.width for each in self.design.encoder.smooths]
        if not conflict_leaps.has_conflict(slopes, counts):
            return None
        sds = [site for each in self.spreads for site in each.sd_sites]
        return conflict_leaps.prepare(self.fastest_program, self.start, slopes, sds)

    @cached_property
    def lasso_energy(self) -> LassoEnergy | None:
        is_reduced = self.family.reduces and not self.design.formula.has_variances
        return LassoEnergy.of(self.joint) if is_reduced else None

    @cached_property
    def robust_energy(self) -> RobustEnergy | None:
        """The posterior in NumPy, for a robust family with one mode and normal or flat priors."""
        likelihood = self.likelihood
        if not isinstance(likelihood, Robust) or self.design.formula.has_variances:
            return None
        if not (self._is_normal_in_b and likelihood.pilot.start.get("sigma")):
            return None
        priors = {name: self.prior_of(name) for name in self.family.parameters}
        has_modes = likelihood.modes(self.kept) or self.conflict_leaps
        return None if has_modes else RobustEnergy(likelihood, self.joint, priors)

    @cached_property
    def linked_surface(self) -> Surface | None:
        """The posterior in NumPy, for a family with a link whose priors are normal or flat."""
        likelihood = self.likelihood
        if not (isinstance(likelihood, LinkedLikelihood) and self._is_normal_in_b):
            return None
        if self.conflict_leaps:
            return None
        rows = rows_on(self.joint, np.pad(likelihood.to_beta, ((0, 0), (0, 1))))
        own = next(map(self.prior_of, self.family.parameters), None)
        return replace(likelihood.surface, prior=rows, size_prior=own)

    def require_proper(self) -> None:
        """Refuse flat priors on coefficients that separate the outcome."""
        likelihood, joint = self.likelihood, self.joint
        if not isinstance(likelihood, LinkedLikelihood) or joint.is_proper:
            return
        X, flat = likelihood.block.X[:, self.kept], np.isinf(joint.slopes.stand_in()[1])
        first = int(joint.intercept is not None)
        columns = X[:, first:] @ joint.slopes.coding.matrix[:, flat]
        if joint.intercept is not None and joint.intercept.scale is None:
            columns = np.column_stack([X[:, 0], columns])
        if not columns.size:
            return
        surface = replace(likelihood.surface, basis=np.linalg.qr(columns).Q * len(X) ** 0.5)
        if (escape := surface.climb().escape) is not None:
            raise improper(separation_error(self.design.fixed, surface, likelihood.block.X, escape))

    @cached_property
    def fastest_program(self) -> Whitened:
        """A program with the same posterior: on the QR reduction, where that is enough."""
        if not self.family.reduces or self.design.formula.has_variances:
            return self.whitened(self.program)
        data = self.data.with_intercept_column()
        R = np.vstack([data.R, np.append(np.zeros(data.p), self.data.rounding[-1])])
        program = self._program(R[:, :-1], R[:, -1], 0.0, 1.0)
        return self.whitened(replace(program, unseen_rows=float(data.n - len(R))))


def require_residual_df(design: Design) -> None:
    if design.n <= len(design.names) and design.rank.residual_df < 1:
        widest = max(design.encoder.terms, key=lambda term: term.width, default=None)
        culprit = (
            f" ({widest.width:,} are from {widest.label!r})" if widest and widest.width > 1 else ""
        )
        raise ProbregError(
            f"{len(design.names):,} coefficients{culprit} fit {design.n:,} rows exactly, leaving "
            "nothing from which to estimate the noise. Use fewer terms, or sample with "
            "prior=Ridge() or prior=Lasso()."
        )
