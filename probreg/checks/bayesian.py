"""Checks that only a posterior has: convergence, calibration and conflict with the prior."""

import numpy as np
from scipy import linalg, special

from probreg.checks.auxiliary import auxiliary_of
from probreg.checks.change import Change
from probreg.checks.finding import ALPHA, Finding
from probreg.checks.normality import other_family
from probreg.checks.question import heavy_tails
from probreg.checks.residuals import LEAST_DF, SAVED_WITHOUT_ROWS
from probreg.engines import convergence as chains
from probreg.fits import Fit, Posterior
from probreg.fits.mixed_mle import MixedMLE
from probreg.model import Model
from probreg.scoring.leave_one_out import loo, loo_pit
from probreg.support.errors import ProbregError, quietly

LEAST_MISCALIBRATION = 0.05  # the largest gap between nominal and actual probability


def convergence(fit: Posterior) -> Finding:
    worst = chains.worst(fit.by_parameter()[1])
    if fit.run.troubles:
        parts = zip(*fit.run.troubles, strict=True)
        evidence, repair = (" ".join(dict.fromkeys(each)) for each in parts)
        return Finding.warning(worst.r_hat, chains.MOST_R_HAT, evidence, repair)
    verdict = "The draws are exact and independent"
    if fit.method != "exact":
        verdict = f"{worst.parts} agree"
    evidence = (
        f"largest R-hat {worst.r_hat:.3f}, limit {chains.MOST_R_HAT}; "
        f"smallest bulk ESS {worst.ess:,.0f}, limit {chains.LEAST_ESS}"
    )
    return Finding.ok(worst.r_hat, chains.MOST_R_HAT, f"{verdict} ({evidence}).")


def calibration(fit: Posterior) -> Finding:
    if fit.design.source is None:
        return Finding.skipped(SAVED_WITHOUT_ROWS)
    pit = loo_pit(fit)
    known = np.sort(pit[~np.isnan(pit)])
    if len(known) < max(2 * LEAST_DF, 0.9 * len(pit)):
        return Finding.skipped("Too few rows can be reliably predicted from the others.")
    count = len(known)
    gap = np.abs(known - (np.arange(count) + 0.5) / count).max() + 0.5 / count
    threshold = max(LEAST_MISCALIBRATION, special.kolmogi(ALPHA) / count**0.5)
    half, most = (np.mean(np.abs(known - 0.5) < level / 2) for level in (0.5, 0.9))
    evidence = (
        f"50% and 90% intervals hold {half:.0%} and {most:.0%} of left-out rows "
        f"(LOO-PIT distance from uniform {gap:.3f}; limit {threshold:.3f})"
    )
    if gap <= threshold:
        message = f"Over all rows together, predictions aren't clearly miscalibrated: {evidence}."
        return Finding.ok(gap, threshold, message)
    family = heavy_tails(fit)[0] if fit.family.reduces else "another family"
    family = other_family(fit) if fit.family.is_linked else family
    auxiliary = auxiliary_of(fit)
    repair = f"Mend any other finding first. {auxiliary.advice(auxiliary.log_repair(), family)}"
    if fit.prior.given_lam:
        repair += f" If `lam` was a guess, learn it with `{type(fit.prior).__name__}()`."
    return Finding.warning(gap, threshold, f"Predictions are miscalibrated: {evidence}.", repair)


def prior_conflict(fit: Posterior) -> Finding:
    """How far the posterior lies from what the likelihood alone says, in its standard errors."""
    design = fit.design.fixed
    if design.rank.residual_df < LEAST_DF:
        return Finding.skipped("The data alone give no estimate to compare the posterior with.")
    try:
        with quietly():
            mle = Model.from_design(fit.design, family=fit.family).mle()
    except ProbregError as error:
        # Its way out is to sample, which is what was done.
        why = str(error).partition("Use `sample()`")[0]
        return Finding.skipped(f"There is no MLE to compare the posterior with. {why}".strip())
    if not fit.family.is_linked and (not mle.sigma or design.rank.fits_exactly):
        return Finding.skipped("The fit is exact, so the data's standard errors are zero.")
    # Columns that the MLE left out are credited to those that they are combinations of.
    df, own, kept = mle.residual_df, fit.fixed, mle.fixed
    estimate, root = mle.beta[: len(kept)], mle.root[: len(kept)]
    beta, roots = fit.beta[: len(own)], [root]
    if len(own) > len(kept):
        R, inverse = design.reduction.with_intercept_column().X, design.rank.inverse_with_intercept
        beta = inverse @ ((R[:, kept] @ inverse).T @ (R[:, own] @ beta))
    elif fit.design.formula.is_mixed:
        # REML's errors take its variances as exact, even at zero, so the posterior's may be wider.
        roots.append(fit.root[: len(own)])
    errors = np.max([np.linalg.norm(each, axis=1) for each in roots], axis=0)
    gaps = dict(zip(np.array(design.names)[kept], (beta - estimate) / errors, strict=True))
    threshold = -special.stdtrit(df, ALPHA / 2 / (len(gaps) + 2))
    if len(gaps) > 2:
        joint = min(_squared_distance(each, beta - estimate) for each in roots) / len(gaps)
        tail = max(special.fdtrc(len(gaps), df, joint), 1e-300)
        gaps["the coefficients together"] = max(-special.stdtrit(df, tail), 0)
    if fit.has_own_prior("sigma") and fit.family.reduces:
        spread = (2 * df) ** -0.5
        if isinstance(mle, MixedMLE):
            spread = float(np.linalg.norm(mle.variances.of_noise)) / (2 * mle.sigma**2)
        gaps["sigma"] = np.log(fit.sigma / mle.sigma) / spread
    reason = ""
    if max(abs(gap) for name, gap in gaps.items() if name != "sigma") > threshold:
        reason = why_it_shrinks(fit, mle)
    if reason and abs(gaps.get("sigma", 0)) > threshold:
        gaps, reason = {"sigma": gaps["sigma"]}, ""
    slopes_first = sorted(
        gaps, key=lambda name: -abs(gaps[name]) * (0.5 if name == "Intercept" else 1)
    )
    name = next(
        (each for each in slopes_first if abs(gaps[each]) > threshold),
        max(gaps, key=lambda each: abs(gaps[each])),
    )
    size = abs(gaps[name])
    evidence = f"{name} by {size:.2g} standard errors from the MLE (limit {threshold:.1f})"
    if size <= threshold:
        message = f"The prior doesn't clearly conflict with the data: at most, it moves {evidence}."
        if fit.design.formula.is_mixed:
            message += " The sds of groups and smooths weren't compared."
        return Finding.ok(size, threshold, message)
    if reason:
        message = (
            f"The prior shrinks the slopes, as it is meant to, and {reason}. It moves {name} by "
            f"{size:.2g} standard errors from the MLE, so read each slope as a shrunken estimate."
        )
        return Finding.ok(size, threshold, message)
    repair = "If that isn't meant, widen the prior, and check that it is in the data's units."
    if name == "sigma":
        repair = "Widen sigma's prior, and check that it is in the outcome's units."
    elif fit.prior.given_lam:
        repair = f"Lower `lam`, or learn it with `{type(fit.prior).__name__}()`."
    elif fit.has_own_prior("tau"):
        repair = "Widen the prior of `tau`, or leave it at its default."
    return Finding.warning(
        size,
        threshold,
        f"The prior overrides the data: it moves {evidence}.",
        repair,
        [Change(default_priors=True)],
    )


def _squared_distance(root: np.ndarray, gap: np.ndarray) -> float:
    """Mahalanobis's, for the covariance `root` @ `root`ᵀ. Least squares' root is triangular."""
    is_triangular = len(root) == root.shape[1] and not linalg.bandwidth(root)[0]
    if is_triangular and root.diagonal().all():
        white = linalg.solve_triangular(root, gap, check_finite=False)
    else:
        white = np.linalg.lstsq(root, gap)[0]
    return float(white @ white)


def why_it_shrinks(fit: Posterior, mle: Fit) -> str:
    """What justifies a shrinkage prior's distance from the MLE; empty if nothing does."""
    prior = fit.prior
    if "tau" in prior.parameters and not fit.has_own_prior("tau"):
        return "the data chose how much"
    # A gain on the other slopes mustn't excuse a wrong belief about one.
    is_belief = any(name in getattr(prior, "by_name", ()) for name in fit.design.names)
    if is_belief or not prior.shrinks or fit.design.source is None or fit.design.is_sampled:
        return ""
    with quietly():
        gain = np.nansum(loo(fit).pointwise.to_numpy() - loo(mle).pointwise.to_numpy())
    if gain <= 0:
        return ""
    return f"it predicts left-out rows better than the MLE (by {gain:,.1f} in elpd)"
