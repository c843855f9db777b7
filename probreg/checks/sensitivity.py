"""Do the coefficients hang on the prior? Power scaling (Kallioinen and others, 2024), by ArviZ."""

import numpy as np

from probreg.checks.bayesian import why_it_shrinks
from probreg.checks.change import Change
from probreg.checks.finding import Finding
from probreg.fits import Posterior
from probreg.fits.prior_density import log_prior
from probreg.model import Model
from probreg.support.errors import ProbregError, quietly
from probreg.support.lazy import arviz_stats

MOST_SENSITIVITY = 0.05
# The defaults are meant to steady a few rows or groups. Past this they supply the answer.
MOST_BY_DEFAULT = 0.15
_POWERS = 1 / 1.01, 1.01
_CANDIDATES, _LEAST_DRAWS, _MANY_SLOPES = 6, 200, 5


def sensitivities(fit: Posterior) -> dict[str, float]:
    """Of the slopes that move most with the prior; of the intercept, if there is nothing else."""
    count = len(fit.fixed)
    first = int(fit.design.formula.intercept and count > 1)
    draws, logs = fit.plausible.beta[:, first:count], log_prior(fit)
    if not np.ptp(logs):
        return {}
    z = (draws - draws.mean(axis=0)) / draws.std(axis=0).clip(1e-300)
    shifts = np.hypot((logs - logs.mean()) @ z, (logs - logs.mean()) @ z**2 / 2)
    stats, found = arviz_stats.base.array_stats, {}
    # So slight a change leaves the weights nearly equal, with no tail to smooth.
    weights = [np.exp((power - 1) * (logs - logs.max()))[None] for power in _POWERS]
    weaker, stronger = (each / each.sum() for each in weights)
    for at in np.argsort(-shifts)[:_CANDIDATES]:
        name = fit.kept_names[first + at]
        found[name] = float(stats.power_scale_sense(z[None, :, at], weaker, stronger, *_POWERS))
    return found


def check(fit: Posterior) -> Finding:
    if len(fit.plausible) < _LEAST_DRAWS:
        return Finding.skipped("There are too few draws to reweight.")
    try:
        found = sensitivities(fit)
    except ProbregError as error:
        return Finding.skipped(str(error))
    if not found:
        return Finding.ok(0, MOST_SENSITIVITY, "The priors are flat, so there is nothing to scale.")
    name = max(found, key=found.__getitem__)
    value, prior = found[name], fit.prior
    is_own = prior.shrinks or bool(fit.parameter_priors)
    limit = MOST_SENSITIVITY if is_own else MOST_BY_DEFAULT
    evidence = f"{name}, at {value:.2g} (power-scaling sensitivity; limit {limit})"
    if value <= MOST_SENSITIVITY:
        learned = ", given the scale that the data chose" * ("tau" in prior.parameters)
        message = (
            f"Stronger or weaker priors barely move any coefficient{learned}: most, {evidence}."
        )
        return Finding.ok(value, limit, message)
    if value <= limit:
        message = f"The data say little enough that the default priors have some say in {evidence}."
        return Finding.ok(value, limit, message)
    if reason := _why_it_is_meant(fit):
        message = (
            f"The prior shrinks the slopes, as it is meant to, and {reason}. The one that follows "
            f"it most is {evidence}."
        )
        return Finding.ok(value, limit, message)
    repair = (
        "If the prior is what you believe, report it with the result. If not, widen it, or use the "
        "default."
        if is_own
        else "The data say little here: report the prior with the result, or give one that holds "
        "what is known."
    )
    return Finding.warning(
        value,
        limit,
        f"The answer depends on the prior: a stronger or weaker one moves {evidence}.",
        repair,
        [Change(default_priors=True)] * is_own,
    )


def _why_it_is_meant(fit: Posterior) -> str:
    prior = fit.prior
    if prior.given_lam:
        return "`lam` says how much"
    if "tau" in prior.parameters:
        return "the data chose how much"
    if not prior.shrinks or len(fit.fixed) <= _MANY_SLOPES:
        return ""
    if fit.design.fixed.rank.residual_df < 1:
        return "without it these rows would give no answer"
    try:
        with quietly():
            return why_it_shrinks(fit, Model.from_design(fit.design, family=fit.family).mle())
    except ProbregError:
        return ""
