"""A design, a prior and a family made concrete: what the engines are given."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from probreg.design.design import Block, Design
from probreg.engines.gaussian.hidden_effects import global_modes
from probreg.engines.gaussian.penalised import AtLam
from probreg.engines.likelihood import LeastSquares, Likelihood
from probreg.engines.robust.likelihoods import HeavyTailed, LeastAbsolute
from probreg.families import Family, Gaussian, Laplace, StudentT
from probreg.linalg.reduction import Reduction
from probreg.priors.base import JointPrior, OutcomeScales, Prior
from probreg.priors.mixture import Shrinkage
from probreg.priors.scalar import Given, ScalarPrior
from probreg.program import Constant, Fixed, Offset, Predictor, Program
from probreg.support.errors import ProbregError

if TYPE_CHECKING:
    from probreg.engines.whiten import Whitened

_SOLVERS = {Gaussian: LeastSquares, Laplace: LeastAbsolute, StudentT: HeavyTailed}


@dataclass(frozen=True, eq=False)
class Problem:
    """`scales` replaces the prior's scales from the outcome, as calibration needs."""

    design: Design
    prior: Prior
    family: Family
    parameter_priors: Mapping[str, ScalarPrior] = field(default_factory=dict)
    scales: OutcomeScales | None = None

    @cached_property
    def likelihood(self) -> Likelihood:
        if type(self.family) in _SOLVERS:
            return _SOLVERS[type(self.family)](self.design, self.family)  # type: ignore[index,abstract]
        from probreg.engines.general import General

        return General(self.design, self.family)

    @cached_property
    def kept(self) -> np.ndarray:
        """The positions of the coefficients that the prior lets the model estimate."""
        if self.prior.shrinks:
            return np.arange(len(self.design.names))
        require_residual_df(self.design)
        return self.design.rank.kept_coefficients

    @property
    def kept_names(self) -> list[str]:
        return [self.design.names[at] for at in self.kept]

    @cached_property
    def data(self) -> Reduction:
        """The reduction of the kept slopes and the working response."""
        design, first = self.design, int(self.design.formula.intercept)
        if design.reduction.constant[-1]:
            raise ProbregError(
                f"The outcome {design.formula.outcome.label!r} is {design.reduction.mean[-1]:g} in "
                f"all {design.n:,} rows, so there is no noise to estimate. Check the data."
            )
        if self.family.reduces and len(self.kept) < len(design.names):
            return design.rank.independent
        return self.likelihood.pilot.working.select(self.kept[first:] - first)

    @cached_property
    def bound(self) -> JointPrior:
        """The coefficients' prior. Sigma's is the plain default, which `joint` may replace."""
        scales = self.scales or self.likelihood.scales(self.data)
        bound = self.prior.bind(self.data, self.design.encoder, scales)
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
        default = self.family.default_prior(name)
        return self.joint.sigma if default is None else Given(default)

    @property
    def noise(self) -> float | None:
        """What shrinkage is relative to in a family with no noise scale: the working response's."""
        return None if self.family.is_additive else self.data.rough_sigma

    @property
    def is_proper(self) -> bool:
        own = all(self.prior_of(name).is_proper for name in self.family.parameters)
        slopes = self.bound.slopes
        return (
            own
            and self.bound.is_proper
            and (not isinstance(slopes, Shrinkage) or slopes.tau.is_proper)
        )

    @property
    def start(self) -> dict[str, float]:
        start, slopes = (
            {"sigma": self.data.rough_sigma, **self.likelihood.pilot.start},
            self.joint.slopes,
        )
        # From its prior's scale, tau could shrink the slopes into another mode of the likelihood.
        if isinstance(slopes, Shrinkage) and slopes.lam is None:
            start["tau"] = float(global_modes(slopes)[0])
        return start

    def program_on(self, block: Block) -> Program:
        formula = self.design.formula
        X = block.X if len(self.kept) == block.X.shape[1] else block.X[:, self.kept]
        offset = block.offset if formula.offsets else 0.0
        return self._program(X, block.y, offset, block.weights if formula.weights else 1.0)

    def _program(
        self, X: np.ndarray, y: np.ndarray, offset: np.ndarray | float, weights: np.ndarray | float
    ) -> Program:
        own = [
            Predictor(name, (Constant(name, self.prior_of(name)),))
            for name in self.family.parameters
        ]
        linear = Predictor("linear", (Fixed(X, self.joint, self.noise), Offset(offset)))
        return Program((*own, linear), y, weights, self.family)

    @cached_property
    def program(self) -> Program:
        """The plain program, on the rows."""
        return self.program_on(self.likelihood.block)

    def whitened(self, program: Program) -> Whitened:
        from probreg.engines.whiten import Whitened

        return Whitened.of(program, self.data.rough_sigma)

    @cached_property
    def fastest_program(self) -> Whitened:
        """A program with the same posterior: on the QR reduction, where that is enough."""
        if not self.family.reduces:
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
