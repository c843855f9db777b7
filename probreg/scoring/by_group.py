"""Score each group of rows as if the fit had seen none of them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax, logsumexp

from probreg.design.held_out import HeldOut
from probreg.design.remainder import by_level
from probreg.fits import MLE, Fit, Posterior
from probreg.fits.left_out_groups import left_out_groups
from probreg.fits.left_out_groups.base import LeftOutGroups, relative_roots
from probreg.fits.mixed_mle import MixedMLE
from probreg.model.fitting import refit
from probreg.scoring.pareto import pareto_limit, smoothed
from probreg.scoring.scorers import CALM, MOST_REFITS, Importance
from probreg.support.errors import ProbregError
from probreg.support.progress import progress_bar

_REFIT_EVERY_GROUP = 30  # levels, up to which one of them weighs much in an MLE's variances
_SCREENED_LEVELS = 200
_MOST_VARIANCE_RATIO = 1e14  # of a level's effect, to the noise in its mean
_WIDENING, _MOST_LOSS = 0.02, 0.5  # of a variance, in proportion; of a level's log density
_MOST_SPREAD = 0.7  # of a log density over a few points, up to which they can stand for the draws


class GroupScores(NamedTuple):
    """By level, NaN where withheld; `squares` is the weighted sum of squared errors."""

    elpd: np.ndarray
    pareto_k: np.ndarray
    squares: np.ndarray
    method: str
    refitted: int


def score_groups(fit: Fit, held: HeldOut) -> GroupScores:
    fit.require_draws("leave-one-out predictions")
    groups, count = left_out_groups(fit, held), len(held.levels)
    elpd, k, squares = np.full((3, count), np.nan)
    wanted, is_mixed = np.flatnonzero(~groups.alone), fit.design.formula.has_variances
    # A sandwich covariance isn't the likelihood's curvature, so its draws can't be reweighted.
    unweighted = isinstance(fit, MLE) and fit.family.interpolates
    has_variances = isinstance(fit, MLE) and (is_mixed or not fit.family.reduces)
    every = has_variances and count <= _REFIT_EVERY_GROUP
    method = "refitting" if every or unweighted else Importance.method
    if loses_digits(fit):
        return GroupScores(elpd, k, squares, method, 0)
    if len(wanted) and not every and not unweighted:
        found = groups.densities(fit, wanted)
        if groups.is_exact:
            where = (
                "over the variances' posterior"
                if fit.is_posterior
                else "at the estimated variances"
            )
            method = "the closed form" + f", {where}" * is_mixed
            log_weights = log_softmax(-found.log_density, axis=1)
            is_unreliable = found.log_density.std(axis=1) > _MOST_SPREAD
            if isinstance(fit, MixedMLE):
                is_unreliable |= _sways_variances(fit, groups, wanted, found.log_density[:, 0])
        else:
            log_weights, k[wanted] = _weights(found.log_density)
            is_unreliable = k[wanted] > pareto_limit(log_weights.shape[1])
        scores = logsumexp(log_weights + found.log_density, axis=1)
        elpd[wanted] = np.where(is_unreliable, np.nan, scores)
        squares[wanted] = found.squares(np.exp(log_weights))
        if groups.is_exact and not is_unreliable.any():
            return GroupScores(elpd, k, squares, method, 0)
    doubtful = wanted[np.isnan(elpd[wanted])]
    folds = len(doubtful) if every else min(len(doubtful), MOST_REFITS)
    whole = replace(fit, design=by_level(held.design, held.codes))
    with progress_bar("Refitting", folds, "fit") as bar:
        for fold in range(folds):
            out = doubtful[fold::folds]
            try:
                without = refit(whole, np.delete(np.arange(count), out), 1000, 2, fold)
            except ProbregError:
                continue
            if groups.needs_coefficients and len(without.kept) < len(fit.kept):
                continue
            found = groups.densities(without, out)
            draws = found.log_density.shape[1]
            elpd[out] = logsumexp(found.log_density, axis=1) - np.log(draws)
            squares[out] = found.squares(np.full((len(out), draws), 1 / draws))
            bar.update()
    refitted = int(np.isfinite(elpd[doubtful]).sum())
    method += f" and {folds}-fold cross-validation" if refitted > folds else ""
    return GroupScores(elpd, k, squares, method, refitted)


def loses_digits(fit: Fit) -> bool:
    """Whether groups differ by so much more than the noise that it is lost in their squares."""
    design = fit.design
    if not (design.groups and fit.family.reduces) or design.formula.models_noise:
        return False
    sigma = fit.run.sites["sigma"].ravel() if isinstance(fit, Posterior) else np.ones(1)
    roots = zip(design.groups, relative_roots(fit, slice(None), sigma), strict=False)
    ratios = [np.median((root**2).sum(axis=(1, 2))) / len(coder.levels) for coder, root in roots]
    return max(ratios) * design.reduction.weight > _MOST_VARIANCE_RATIO


def _sways_variances(
    fit: MixedMLE, groups: LeftOutGroups, wanted: np.ndarray, log_density: np.ndarray
) -> np.ndarray:
    """The levels that would score much worse at variances estimated without them.

    To first order a level loses its squared score for a log variance over the information, which
    is at most half the number of levels.
    """
    loss = np.zeros(len(wanted))
    for at, coder in enumerate(fit.design.groups):
        roots, count = list(fit.variances.roots), len(coder.levels)
        root = roots[at][0]
        # A level's mean varies by its noise too, so this widens even a variance of zero.
        of_noise = np.eye(len(root)) * count / fit.design.reduction.weight
        columns = np.hstack([(1 + _WIDENING) ** 0.5 * root, np.sqrt(_WIDENING * of_noise)])
        roots[at] = np.linalg.qr(columns.T).R.T[None]
        wider = replace(fit, variances=fit.variances._replace(roots=roots))
        score = (groups.densities(wider, wanted).log_density[:, 0] - log_density) / _WIDENING
        loss += score**2 / (count / 2)
    return loss > _MOST_LOSS


def _weights(log_density: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Normalised log weights, and Pareto k where they needed smoothing."""
    finite = np.isfinite(log_density).all(axis=1)
    log_weights = np.where(finite[:, None], -log_density, 0)
    k, rough = np.where(finite, np.nan, np.inf), finite.copy()
    if len(k) > _SCREENED_LEVELS:  # most of many groups barely move the posterior
        rough &= log_weights.std(axis=1) >= CALM
    if rough.any():
        log_weights[rough], k[rough] = smoothed(log_density[rough])
    k[rough & np.isnan(k)] = np.inf
    return log_weights - logsumexp(log_weights, axis=1, keepdims=True), k
