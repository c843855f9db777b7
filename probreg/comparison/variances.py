"""Why a posterior's variances of groups, smooths and noise differ from the MLE's."""

import numpy as np

from probreg.comparison.names import quoted
from probreg.fits import Fit, Posterior
from probreg.fits.mixed_mle import MixedMLE
from probreg.support.formatting import number

_LEAST_GAP = 0.25  # in posterior sds
_LEAST_WIDENING = 1.1
_FEW_LEVELS, _MOST_NAMED = 30, 3


def names_of(fit: Fit) -> list[str]:
    """The standard deviations and correlations of its groups and smooths, and its noise's own."""
    names = fit.estimates if fit.design.formula.is_mixed else ()
    return [*(name for name in names if name.startswith(("sd(", "cor("))), *fit.design.noise_labels]


def describe(name: str, fit: Posterior, mle_name: str, mle: Fit, level: float) -> list[str]:
    """Sentences on a posterior and the MLE of the same model."""
    if not isinstance(mle, MixedMLE) or not names_of(fit):
        return []
    ours, theirs, lines = quoted(name), quoted(mle_name), []
    draws = {each: np.sort(fit.reported[each].ravel()) for each in names_of(fit)}
    gaps = {
        each: abs(fit.estimates[each] - mle.estimates[each]) / draws[each].std() for each in draws
    }
    far = [each for each in draws if gaps[each] > _LEAST_GAP]
    for each in sorted(far, key=lambda each: (bool(mle.estimates[each]), -gaps[each]))[
        :_MOST_NAMED
    ]:
        values, sd = draws[each], draws[each].std()
        low, high = (number(v, sd) for v in np.quantile(values, [(1 - level) / 2, (1 + level) / 2]))
        lines.append(
            f"{each} is {number(mle.estimates[each], sd)} in {theirs} and"
            f" {number(values.mean(), sd)} in {ours} ({100 * level:g}% interval {low} to {high})."
            f" {_cause(each, values, fit, mle)}"
        )
    if not far:
        kind = "variance" if fit.design.formula.is_mixed else "noise"
        lines.append(
            f"The {kind} parameters of {ours} are within {_LEAST_GAP:g} posterior standard"
            f" deviations of those of {theirs}."
        )
    ratios = (fit.moments()["sd"] / mle.moments()["sd"]).reindex(fit.design.fixed.names).dropna()
    if len(ratios) and ratios.max() > _LEAST_WIDENING:
        lines.append(
            f"The posterior sd of {ratios.idxmax()} in {ours} is {ratios.max():.1f} times its"
            f" standard error in {theirs}, which takes the estimated variances as exact."
        )
    return lines


def _cause(name: str, ordered: np.ndarray, fit: Posterior, mle: MixedMLE) -> str:
    estimate, mean, half = mle.estimates[name], ordered.mean(), len(ordered) // 2
    if name in fit.design.noise_labels:
        return "The posterior averages over the values that the data and its prior allow."
    is_sd = name.startswith("sd(")
    if estimate == 0 if is_sd else abs(estimate) > 1 - 1e-9:
        return (
            "The likelihood peaks on the boundary, but the data don't rule out other values, and"
            " the posterior averages over them."
        )
    # The shortest interval that holds half of the draws surrounds the posterior's peak.
    start = np.argmin(ordered[half : 2 * half] - ordered[:half])
    if is_sd and mean > estimate and ordered[start] <= estimate <= ordered[start + half]:
        counts = (
            f"With only {len(each.levels)} levels of {each.label}, its"
            for each in fit.design.groups
            if name.endswith(f"|{each.label})") and len(each.levels) <= _FEW_LEVELS
        )
        whose = "the prior that you gave it" if fit.has_own_prior(name) else "the default prior"
        return (
            f"{next(counts, 'Its')} posterior is skewed, so the mean lies above the peak, and it"
            f" also reflects {whose}."
        )
    if fit.has_own_prior(name):
        return "The posterior also reflects the prior that you gave it."
    if is_sd and mean > estimate and not mle.variances.reml:
        return "Unlike REML, maximum likelihood underestimates variances."
    if not is_sd and abs(mean) < abs(estimate):
        return "The posterior averages over the values that the data allow, under an LKJ prior."
    return "The posterior also reflects the priors, and averages over the other variances."
