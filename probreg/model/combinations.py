"""What goes with what: decided here, before any work. The manual shows it as one table."""

import re
from collections.abc import Mapping

from probreg.design.design import Design
from probreg.design.sources import Partitioned
from probreg.engines.problem import Problem
from probreg.engines.run import Request
from probreg.families import Binomial, Family, distributions
from probreg.families.linked import Linked
from probreg.priors.base import Prior
from probreg.priors.function import FunctionPrior
from probreg.priors.independent import Flat
from probreg.priors.scalar import LKJ, Given, ScalarPrior
from probreg.priors.variances import blocks_of
from probreg.support import arguments, limits
from probreg.support.errors import ProbregError, suggestion


def resolve_priors(
    given: Mapping[str, object] | None,
    sigma_prior: object,
    prior: Prior,
    family: Family,
    design: Design,
) -> dict[str, ScalarPrior]:
    """The user's priors by the label of each parameter. A whole label wins over a wildcard."""
    if not isinstance(given, Mapping | None):
        raise ProbregError(
            '`parameter_priors` must be a dict, such as {"sigma": dist.HalfNormal(5)}.'
        )
    given, found = dict(given or {}), {}
    if sigma_prior is not None and given.setdefault("sigma", sigma_prior) is not sigma_prior:
        raise ProbregError(
            "`sigma_prior` and `parameter_priors` both give sigma's prior. Keep one."
        )
    if design.sigma and "sigma" in given:
        raise ProbregError(
            "With a formula for sigma, the priors are of its coefficients, on the log scale, as "
            'in parameter_priors={"sigma:Intercept": dist.Normal(0, 1)}.'
        )
    blocks = list(blocks_of(design))
    labels = (
        *(name for name in family.parameters if name != "sigma" or not design.sigma),
        *design.noise_labels,
        *prior.parameters,
        *(name for each in blocks for name in each.labels),
    )
    cors = {name for each in blocks for name in each.cors.values()}
    for pattern in sorted(given, key=lambda each: "*" not in str(each)):
        wild = re.escape(str(pattern)).replace(r"\*", ".*")
        matches = [label for label in labels if re.fullmatch(wild, label)]
        if not matches:
            hint = suggestion(pattern, labels) if labels else "It has only coefficients."
            raise ProbregError(f"This model has no parameter {pattern!r} to give a prior. {hint}")
        for label in matches:
            if label in design.noise_labels:
                if label == pattern or {*design.noise_labels}.issuperset(matches):
                    found[label] = _of_noise(label, given[pattern], design)
            elif label not in cors:
                found[label] = _checked(label, given[pattern], family)
            elif cors.issuperset(matches):  # a wildcard for scales passes over the correlations
                found[label] = _concentration(label, given[pattern])
    for block in blocks:
        if len({found[name] for name in block.cors.values() if name in found}) > 1:
            raise ProbregError(
                f"The correlations of {block.name} share one LKJ prior. Give them one number."
            )
    return found


def _concentration(label: str, given: object) -> LKJ:
    if isinstance(given, LKJ):
        return given
    is_lkj = type(given).__name__ in ("LKJ", "LKJCholesky")
    value = float(getattr(given, "concentration")) if is_lkj else given  # noqa: B009
    return LKJ(arguments.positive(f"The LKJ concentration for {label}", value))


def _of_noise(label: str, given: object, design: Design) -> ScalarPrior:
    if isinstance(given, ScalarPrior):
        return given
    distributions.require_scalar(given, f"The prior for {label}")
    low, high = distributions.bounds(given)
    if label == "rho" and design.series:
        if low < (least := -1 * design.series.signed) or high > 1:
            why = "" if least else " (the time steps are uneven, so rho can't be negative)"
            raise ProbregError(
                f"The prior for rho must lie between {least} and 1{why}, and "
                f"{distributions.show(given)} doesn't. Use one such as dist.Beta(2, 2)."
            )
    elif low > -float("inf") or high < float("inf"):
        raise ProbregError(
            f"{label} is on the log scale, so its prior must allow any number, and "
            f"{distributions.show(given)} doesn't. Use one such as dist.Normal(0, 1)."
        )
    return Given(given)


def _checked(label: str, given: object, family: Family) -> ScalarPrior:
    if isinstance(given, ScalarPrior):  # as a fit holds it
        return given
    own = (
        family.default_prior(label)
        if label in family.parameters and not family.is_additive
        else None
    )
    low = 0.0 if own is None else min(distributions.bounds(own)[0], 0)
    distributions.require_scalar(
        given, f"The prior for {label}", low if low == 0 else -float("inf")
    )
    return Given(given)


def require_sound(problem: Problem) -> Problem:
    """Refuse what no method of fitting can use."""
    design, prior, family = problem.design, problem.prior, problem.family
    if prior.given_lam and not family.reduces:
        raise ProbregError(
            f"{prior!r} penalises the sum of squared errors, so it needs the Gaussian family. "
            f"With {family.label} noise, use Ridge() or Lasso(), which learn the penalty."
        )
    if design.formula.counts and family.name != Binomial.name:
        raise ProbregError(
            f"{design.formula.outcome.label} counts successes and failures, which needs "
            'family="binomial".'
        )
    if isinstance(family, Linked):
        _require_possible(design, family)
    elif design.formula.weights and not family.is_additive:
        raise ProbregError(
            f"`weights` divide the variance of the noise, and the {family.label} family has no "
            "sigma to scale. Leave them out, or use a built-in family."
        )
    if isinstance(design.source, Partitioned) and not family.reduces:
        design.require_in_memory(f"The {family.label} family")
    if design.formula.has_variances and prior.given_lam:
        raise ProbregError(
            f"{prior!r} penalises the sum of squared errors, which a model with groups, smooths, "
            "`sigma` or `correlation` doesn't minimise. Use Ridge() or Lasso(), which learn the "
            "penalty."
        )
    _require_sound_groups(problem)
    _require_sound_noise(problem)
    prior.check(design.fixed.names, design.formula.intercept)
    return problem


def _require_possible(design: Design, family: Linked) -> None:
    formula = design.formula
    if formula.weights and family.without_weights:
        raise ProbregError(
            f"The {family.label} family takes no `weights`. {family.without_weights}"
        )
    design.require_in_memory(f"The {family.label} family")
    rows = design.rows
    y = design.encoder.outcome(rows)
    for bad, needs in family.impossible(y, design.encoder.weights(rows)):
        if bad.any():
            raise ProbregError(
                f"The outcome {formula.outcome.label!r} has the value {y[bad.argmax()]:.10g} in "
                f"row {rows.index[bad.argmax()]}, which is impossible under the {family.label} "
                f"family. {needs}"
            )
    if y.min() == y.max() and (y[0] in family.edges or family.predicts == "mean"):
        raise ProbregError(
            f"The outcome {formula.outcome.label!r} is {y[0]:g} in all {design.n:,} rows, so they "
            "show nothing of what changes it. Check the data."
        )


def _require_sound_noise(problem: Problem) -> None:
    design, family = problem.design, problem.family
    if design.sigma and not (family.is_additive and family.describes_outcomes):
        raise ProbregError(
            f"`sigma` is for Gaussian, Laplace and Student-t noise, and the {family.label} family "
            "has no such scale to model. Leave it out."
        )
    if design.series and not family.reduces:
        raise ProbregError(
            f"`correlation` needs Gaussian noise, and the family is {family.label}. Leave out "
            "one or the other."
        )
    if design.sigma and design.sigma.size:
        design.require_in_memory("A formula for sigma")


def _require_sound_groups(problem: Problem) -> None:
    limits.require(
        sum(len(block.labels) for block in blocks_of(problem.design)),
        limits.VARIANCE_PARAMETERS,
        "standard deviations and correlations of groups and smooths",
        "Drop correlations by writing (x || g), or use ns(x, 4) in place of some smooths.",
    )
    has_noise = problem.family.is_additive and problem.design.has_scale
    is_binary = problem.family.predicts == "probability" and not problem.design.formula.is_weighted
    for coder in problem.design.groups if has_noise or is_binary else ():
        if len(coder.levels) == problem.design.n:
            raise ProbregError(
                f"{coder.label} has a different value in every row, so its effects can't be told "
                "from the noise. Group by a column whose values repeat, or remove the term."
            )


def require_room_to_sample(problem: Problem, method: str, request: Request) -> None:
    """Where the effects can't be integrated out, each step reads every row and is kept whole."""
    design, family = problem.design, problem.family
    if not design.formula.is_mixed:
        return
    if family.reduces and method != "nuts":
        slopes = problem.joint.slopes
        if slopes.is_normal and slopes.variances == "fixed":
            return
    instead = "Use `mle()`" if family.is_linked else "Use the default family, prior and method"
    limits.require(
        design.n,
        limits.ROWS_SAMPLED_WITH_EFFECTS,
        "rows to sample this model's groups or smooths on",
        f"{instead}, or fit a sample of the rows.",
    )
    length = request.chains * (request.draws + (request.warmup or 0))
    limits.require(
        length * sum(each.size for each in design.groups),
        limits.DRAW_CELLS,
        "draws × group effects",
        f"{instead}, ask for fewer draws, or fit a sample of the groups.",
    )


def require_mle(problem: Problem, method: str) -> None:
    if problem.design.formula.models_noise and method == "numpyro":
        raise ProbregError("With `sigma` or `correlation`, `mle()` has only its default method.")
    has_mle = problem.family.reduces or problem.family.is_linked
    if problem.design.formula.is_mixed and (not has_mle or method == "numpyro"):
        raise ProbregError(
            "With groups or smooths, `mle()` integrates the effects out, which needs the Gaussian "
            "family or a built-in one with a link, and the default method. Use `sample()`."
        )


def why_no_mode(problem: Problem) -> str | None:
    """Why `map()` has no answer, if it hasn't."""
    prior, family = problem.prior, problem.family
    if problem.design.formula.is_mixed:
        return "with groups or smooths the density is highest where their variance is zero"
    if problem.design.formula.models_noise:
        return "with `sigma` or `correlation` it depends on how the noise's parameters are written"
    if prior.is_penalty:
        return (
            None if family.reduces else "the penalised estimate is defined for Gaussian noise only"
        )
    if isinstance(prior, Flat) and not family.reduces:
        return None
    if isinstance(prior, FunctionPrior) or (slopes := problem.bound.slopes).variances == "unknown":
        return "the mode of a prior with its own parameters depends on how they are written"
    if slopes.variances != "fixed":
        return "a prior with a scale for each slope has its highest density where they are all zero"
    if problem.design.rank.residual_df < 1:
        return (
            "the rows can be fitted exactly, so the density is highest at sigma = 0; "
            "Ridge(lam=...) and Lasso(lam=...) do have a mode"
        )
    if not slopes.near_normal:
        return "a bounded prior can put the mode on its edge, where no solver is reliable"
    if family.interpolates or (slopes.corners and not (family.reduces and slopes.is_lasso)):
        return "no reliable solver combines Laplace's corner with these other terms"
    return None
