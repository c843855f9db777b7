"""A model's assumptions in words and numbers, and what to know before reading its fit."""

import numpy as np

from probreg.design.design import Design
from probreg.engines.problem import Problem
from probreg.engines.robust import adjustment
from probreg.formula.formula import is_factor
from probreg.priors.mixture import Shrinkage
from probreg.support.errors import listing, warn

_MANY_COEFFICIENTS = 0.5  # per row


def likelihood_line(problem: Problem) -> str:
    formula = problem.design.formula
    smooths = (term.label for term in problem.design.encoder.smooths)
    groups = (f"effects of {each.label}" for each in formula.groups)
    linear = " + ".join(
        ["X beta", *(offset.label for offset in formula.offsets), *smooths, *groups]
    )
    success = problem.design.encoder.success
    outcome = formula.outcome.label + (f" is {success!r}" if success else "")
    return f"{outcome} ~ {problem.family.describe(linear, formula.weights)}"


def noise_lines(design: Design) -> list[str]:
    lines = [design.series.describe()] if design.series else []
    if sigma := design.formula.sigma:
        lines.insert(0, f"log(sigma) {sigma.text}")
    return lines


def unit_lines(design: Design) -> list[str]:
    units, formula = {"date": "days since 1970-01-01", "duration": "days"}, design.formula
    numeric = (each for each in formula.predictors if not is_factor(each))
    counted = {
        name for each in (formula.outcome, *numeric, *formula.offsets) for name in each.columns
    }
    return [
        f"{name} is measured in {units[kind]}"
        for name, kind in formula.used.items()
        if kind in units and name in counted
    ]


def assumptions(problem: Problem, with_parameters: bool = True) -> tuple[str, ...]:
    """The likelihood and every prior, with its numbers."""
    bound, family = problem.bound, problem.family
    lines = [likelihood_line(problem), *noise_lines(problem.design)]
    lines += [bound.intercept.describe()] if bound.intercept else []
    lines += problem.prior.describe(
        bound, "sigma" if problem.noise is None else f"{problem.noise:.4g}"
    )
    if isinstance(bound.slopes, Shrinkage) and bound.slopes.lam is None:
        lines.append(bound.slopes.tau.describe("tau"))
    lines += [line for each in problem.spreads for line in each.describe()]
    for name in family.parameters if with_parameters else ():
        if name == "sigma" and problem.log_sigma_prior:
            lines += problem.log_sigma_prior.describe()
            continue
        is_familys = not (name in problem.parameter_priors or family.is_linked)
        is_familys = is_familys and problem.prior_of(name) is not problem.joint.sigma
        own = f"{name} ~ {family.describe_prior(name)}" if is_familys else None
        lines.append(own or problem.prior_of(name).describe(name))
    lines += problem.correlation_prior.describe() if problem.correlation_prior else []
    lines += [adjustment.NOTE] if with_parameters and family.quantile else []
    lines += [problem.prior.sigma_note] if with_parameters and problem.sigma_reflects_lam else []
    return (*lines, *unit_lines(problem.design))


def warn_about_design(problem: Problem) -> None:
    design, count = problem.design.fixed, len(problem.kept)
    if not problem.prior.shrinks:
        warn_about_rank(design, problem.family.is_additive)
        if count > _MANY_COEFFICIENTS * design.n and count > 2:
            warn(
                f"{count:,} coefficients from {design.n:,} rows will overfit, since "
                "this prior barely shrinks. Consider Ridge() or Lasso()."
            )
    elif len(constant := np.flatnonzero(design.reduction.constant[:-1])):
        warn(
            f"These columns never vary, so the data say nothing about their slopes: "
            f"{listing(design.slope_names[at] for at in constant)}. Remove them."
        )


def warn_about_rank(design: Design, has_sigma: bool) -> None:
    rank, names = design.rank, design.slope_names
    if len(rank.aliased):
        aliases = rank.aliases(names)
        more = f"; and {len(aliases) - 8:,} more" if len(aliases) > 8 else ""
        warn(
            f"Collinear columns: {'; '.join(aliases[:8])}{more}. Each is left out, and its "
            "coefficient is NaN. Remove it, or use Ridge() to share the effect."
        )
    if note := rank.ill_conditioning(names):
        warn(note)
    if rank.fits_exactly and has_sigma:
        warn(
            f"The model fits {design.formula.outcome.label!r} exactly, so sigma and the intervals "
            "show only rounding error. Check whether a predictor is computed from the outcome."
        )
