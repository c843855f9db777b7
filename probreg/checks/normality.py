"""Does the noise have its family's shape? The Shapiro-Francia test, on normal scores."""

import numpy as np
from scipy import special

from probreg.checks.auxiliary import auxiliary_of
from probreg.checks.finding import ALPHA, Finding
from probreg.checks.question import heavy_tails, is_lopsided
from probreg.checks.residuals import LEAST_DF, Residuals
from probreg.fits import Fit

CLOSE_ENOUGH = 0.99
MOST_SPREAD = 1.15
ROW_EFFECTS = "`(1 | row)`, where the column `row` has a level for each row"


def normal_order(count: int) -> np.ndarray:
    return special.ndtri((np.arange(count) + 0.625) / (count + 0.25))


def straightness_of(scores: np.ndarray) -> float:
    """Shapiro and Francia's W'."""
    return float(np.corrcoef(np.sort(scores), normal_order(len(scores)))[0, 1] ** 2)


def _null(count: float) -> tuple[float, float]:
    """Royston's (1993) approximation to the mean and sd of log(1 - W')."""
    u = np.log(max(count, 5))
    return -1.2725 + 1.0521 * (np.log(u) - u), 1.0308 - 0.26758 * (np.log(u) + 2 / u)


def straightness_p(straightness: float, count: float) -> float:
    mean, sd = _null(count)
    return float(special.ndtr((mean - np.log1p(-straightness)) / sd))


def _wrong_spread(residuals: Residuals, scores: np.ndarray) -> Finding | None:
    """A family with no scale of its own, such as the Poisson, can't match every spread."""
    spread, count = float(np.sqrt(np.mean(scores**2))), len(scores)
    high, low = np.sqrt(special.chdtri(count, [ALPHA / 2, 1 - ALPHA / 2]) / count)
    fitting = (residuals.df / residuals.fit.nobs) ** 0.5  # the most that it shrinks residuals
    limit = np.clip(spread, min(low, 1 / MOST_SPREAD) * fitting, max(high, MOST_SPREAD))
    if limit == spread:
        return None
    fit = residuals.fit
    source, repair = f"the {fit.family.label} family", "a family with a parameter for its spread"
    if fit.design.sigma:
        source, repair = "`sigma`", "an intercept in `sigma`"
        repair = "`(1 | g)`, with a level for each row" if spread > 1 else repair
    message = (
        f"The residuals, as normal scores, are {spread:.2f} times as spread out as "
        f"{source} allows (limit {limit:.2f}), so the intervals are too "
        f"{'narrow' if spread > 1 else 'wide'}."
    )
    return Finding.warning(spread, limit, message, f"Try {repair}.")


def has_row_effects(fit: Fit) -> bool:
    return any(len(each.levels) == fit.nobs for each in fit.design.groups)


def other_family(fit: Fit) -> str:
    """What to try where a family that has no sigma has the wrong shape or spread."""
    family = fit.family
    if not family.is_linked:
        return "a missing term, another link or another family"
    if family.predicts == "mean":
        return (
            "a missing term, or the log of the outcome with Gaussian noise, which can have `sigma=`"
        )
    if family.predicts == "count" and not family.parameters:
        return 'a missing term, or `family="negative_binomial"`'
    if has_row_effects(fit):
        return "a missing term or grouping"
    return f"a missing term, or {ROW_EFFECTS}"


def check(residuals: Residuals) -> Finding:
    scores = np.sort(residuals.scores[~np.isnan(residuals.scores)])
    if len(scores) < LEAST_DF or not scores.std():
        return Finding.skipped("Too few rows have a residual of their own.")
    has_scale = residuals.fit.family.is_additive and residuals.fit.design.has_scale
    is_judged = has_scale or residuals.fit.family.is_linked  # by `dispersion`, or it is fitted
    if not is_judged and (found := _wrong_spread(residuals, scores)):
        return found
    straightness, (mean, sd) = straightness_of(scores), _null(len(scores) / residuals.redundancy)
    threshold = min(CLOSE_ENOUGH, 1 - np.exp(mean - sd * special.ndtri(ALPHA)))
    family = residuals.fit.family
    evidence = f"QQ straightness W' = {straightness:.3f}; limit {threshold:.3f}"
    if straightness >= threshold:
        message = (
            f"The residuals don't clearly depart from {family.label} noise in shape ({evidence})."
        )
        return Finding.ok(straightness, threshold, message)

    auxiliary = auxiliary_of(residuals.fit)
    z = (scores - scores.mean()) / scores.std()
    skew, kurtosis = np.mean(z**3), np.mean(z**4) - 3
    robust, changes = heavy_tails(residuals.fit)
    robust = "checking the extreme rows for errors" if "df" in family.parameters else robust
    # Heavy tails alone make a sample's skew wild.
    is_skewed = kurtosis < 1 or is_lopsided(residuals.fit) or not family.is_additive
    if is_skewed and abs(skew) > 0.3 and 4 * skew**2 > abs(kurtosis):
        fault = f"skewed to the {'right' if skew > 0 else 'left'}"
        repair = auxiliary.log_repair() or f"another scale for the outcome, or {robust}"
        changes = []
    elif kurtosis > 0:
        fault, repair = "heavy-tailed", robust
    else:
        fault, changes = "light-tailed", []
        repair = (
            "a missing term, or a missing grouping `(1 | g)`"
            if family.reduces
            else '`family="gaussian"`'
        )
    repair = repair if family.is_additive else other_family(residuals.fit)
    message = (
        f"The residuals are too {fault} for {family.label} noise ({evidence}), so intervals for new"
        " rows may be off."
    )
    return Finding.warning(straightness, threshold, message, auxiliary.advice(repair), changes)
