"""The quick pilot fits from which a problem's program is whitened."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from probreg.data.columns import Rows
from probreg.design.design import Design, sums_of
from probreg.design.sources import InMemory
from probreg.engines.linked import laplace
from probreg.engines.linked.likelihood import LinkedLikelihood
from probreg.engines.mixed.marginal import Marginal
from probreg.engines.mixed.posterior import Hyperposterior
from probreg.engines.mixed.shaped import ShapedMarginal
from probreg.engines.robust import tilted
from probreg.formula.encoding import Encoder
from probreg.formula.expressions import Column, Variable
from probreg.priors.base import JointPrior
from probreg.priors.independent import Independent
from probreg.priors.noise import LogSigmaPrior
from probreg.priors.scalar import Exponential, LogNormal
from probreg.program import Program
from probreg.support import limits

if TYPE_CHECKING:
    from probreg.engines.mixed.whitening import GroupWhitening
    from probreg.engines.problem import Problem
    from probreg.engines.whiten import Whitened

_VAGUE = 10


class GroupPilot(NamedTuple):
    groups: GroupWhitening
    seeing: JointPrior
    start: dict[str, float]


@dataclass(frozen=True, eq=False)
class Whitener:
    problem: Problem

    def whitened(self, program: Program) -> Whitened:
        from probreg.engines.whiten import Whitened

        problem = self.problem
        if not problem.design.formula.has_variances:
            return Whitened.of(program, problem.noise or problem.data.rough_sigma, self._seeing)
        groups, seeing, _ = self.among_groups
        return Whitened.of(program, problem.noise or groups.noise, seeing, groups)

    def with_bounded(self, start: dict) -> dict:
        """The start, with that of any slopes whose priors are bounded."""
        problem = self.problem
        if not (isinstance(slopes := problem.joint.slopes, Independent) and slopes.bounded):
            return start
        from probreg.engines.bounded_start import bounded_start

        has_groups = problem.design.formula.has_variances
        seeing = (self.among_groups.seeing if has_groups else self._seeing) or problem.joint
        sites, sigma = bounded_start(seeing.slopes, problem.noise or start["sigma"])  # type: ignore[arg-type]
        return start | sites | ({} if problem.noise else {"sigma": sigma})

    @cached_property
    def _seeing(self) -> JointPrior | None:
        """The prior, with the likelihood's own curvature for its whitening to see."""
        problem = self.problem
        found = problem.likelihood.as_least_squares()
        if found is None or len(found[1]) != len(problem.kept) or problem.noise is None:
            return None
        from probreg.engines.mixed.whitening import seeing

        return seeing(problem.joint, found[0] * problem.noise, found[1], problem.noise)

    @cached_property
    def _linked_pilot(self) -> laplace.Found | None:
        if not isinstance(likelihood := self.problem.likelihood, LinkedLikelihood):
            return None
        surface, start = likelihood.steadied
        approximation = laplace.Approximation(self.problem.design, surface, steadies=True)
        if approximation.layout.work > limits.LAPLACE_CELLS:
            return None
        return approximation.minimum(start)[1]

    @cached_property
    def among_groups(self) -> GroupPilot:
        from probreg.engines.mixed.whitening import pilot

        problem = self.problem
        design, working = problem.design, problem.likelihood.working_response()
        marginal, data = problem.shaped, problem.data
        if design.sigma and not problem.family.reduces:  # or outliers would set the pilot's tilt
            marginal = ShapedMarginal(_with_outcome(design, self._tamed), problem.kept)
        weights = None
        if found := self._linked_pilot:
            weights, offset = found.curvature.clip(1e-12), problem.likelihood.block.offset
            working = found.linear - offset + found.score / weights
            marginal = Marginal(design, problem.kept, laplace.working_sums(design, found, False))
        elif not problem.family.is_additive:
            frame = design.group_sums.frame
            frame = frame._replace(origin=0 * frame.origin)
            block = design.block(design.rows)
            marginal = Marginal(
                design, problem.kept, sums_of(frame, block._replace(y=working + block.offset))
            )
        # A vague prior stands in for any other, so that the pilot exists however wide the data.
        vague = np.eye(len(problem.kept), len(problem.kept) + 1) / (
            _VAGUE
            * np.hypot(data.sd[-1], data.mean[-1] * (not problem.family.is_additive))
            * data.weight**0.5
        )
        sigma = LogNormal(0.0, 1e-3 * design.n**-0.5) if found else Exponential(data.noise_scale)
        log_sigma = (
            LogSigmaPrior.of(design.sigma, problem.parameter_priors, sigma)
            if design.sigma
            else None
        )
        posterior = Hyperposterior(
            marginal, sigma, problem.spreads, vague, log_sigma, problem.correlation_prior
        )
        groups, seeing, start = pilot(posterior, problem.program, working)
        if not problem.family.is_additive:
            start = {name: each for name, each in start.items() if name != "sigma"}
        return GroupPilot(replace(groups, weights=weights), seeing, start)

    @cached_property
    def _tamed(self) -> np.ndarray:
        """The outcome, with what lies far from a robust fit drawn in."""
        problem = self.problem
        block, likelihood = problem.likelihood.block, problem.likelihood
        if problem.design.formula.is_mixed or not likelihood.has_rows_to_spare:
            return block.y
        return tilted.tamed(likelihood)


def _with_outcome(design: Design, y: np.ndarray) -> Design:
    name = "(outcome)"
    formula = replace(design.formula, outcome=Variable(name, Column(name, "number")))
    rows = Rows(design.rows.columns | {name: y}, design.rows.index)
    encoder = Encoder(formula, design.encoder.states)
    return replace(design, encoder=encoder, source=InMemory.of(rows)).subset(np.arange(design.n))
