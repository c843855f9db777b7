"""Whether a failed check bears on the focus's effect: on its estimate, its interval or neither."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.checks.collinearity import MOST_VIF
from probreg.checks.influence import influential, rows_in_words
from probreg.checks.residuals import residuals_of
from probreg.comparison.answers import Answers
from probreg.design.design import Design
from probreg.fits import MLE, Fit
from probreg.fits.mixed_mle import MixedMLE
from probreg.fits.robust_errors import SandwichMLE
from probreg.formula.encoding import CodedTerm
from probreg.model.fitting import refit
from probreg.reporting.next_steps import AFTER, BEFORE
from probreg.support.errors import ProbregError
from probreg.support.formatting import plain

ESTIMATE = "Failed checks that may move the estimate"
INTERVAL = "Failed checks that bear only on its interval"
NEITHER = "Failed checks that don't bear on it"

_OF_THE_MEAN = {
    "linearity": "the formula misses a pattern in the data",
    "group_effects": "the groups' effects aren't the one unrelated normal population assumed",
    "convergence": "the estimate and its interval come from draws that can't be relied on",
}
_OF_THE_NOISE = {
    "constant_variance": "the noise is uneven",
    "normality": "the noise hasn't the assumed shape",
    "independence": "neighbouring rows share their noise",
    "dispersion": "the outcomes' spread isn't the one that the family assumes",
    "calibration": "the predicted spread doesn't match the rows",
}


class Bearing(NamedTuple):
    on: str
    reason: str


def bearing(
    check: str, answers: Answers, repaired: Callable[[str], Answers | None] = lambda check: None
) -> Bearing:
    """For a check that the lead fit fails. `repaired` gives the effect around a check's repair."""
    fit = answers.fits[answers.lead]
    if check in fit.errors_allow_for:
        return Bearing(NEITHER, "its interval allows for that")
    if check == "collinearity":
        return _of_collinearity(fit.design.fixed, answers.focus, answers.by)
    if check == "prior_sensitivity" and answers.mle is None:
        return Bearing(ESTIMATE, "a stronger or weaker prior moves the coefficients")
    if check in ("prior_conflict", "prior_sensitivity"):
        return _of_the_prior(answers)
    if check == "grouping":
        return _of_grouping(repaired(check))
    if check == "influence":
        return _of_influence(answers)
    if check not in _OF_THE_NOISE:
        return Bearing(ESTIMATE, _OF_THE_MEAN.get(check, "the model misdescribes the data"))
    reason = _OF_THE_NOISE[check]
    if check == "normality" and fit.family.is_linked:
        reason = "the outcomes haven't the family's shape"
    if check == "constant_variance" and fit.design.sigma:
        reason += " in a way that the formula for sigma misses"
    if check == "independence" and fit.design.series:
        reason += " in a way that AR(1) misses"
    if any(answers.focus in term.inputs for term in fit.design.encoder.smooths):
        return Bearing(ESTIMATE, f"{reason}, and the curve's smoothness rests on that")
    # Gaussian fits estimate the mean whatever the noise. Other likelihoods needn't.
    # Nor does a link's estimate of the mean rest on the spread.
    if (
        fit.family.reduces
        or check in ("independence", "dispersion")
        or (fit.family.is_linked and check == "constant_variance")
    ):
        return Bearing(INTERVAL, reason)
    return Bearing(ESTIMATE, f"{reason}, and this family's estimates rest on that")


def _without(fit: Fit, named: pd.DataFrame) -> Fit | None:
    """Refitted without these rows, but averaging over all of them, so that it states the same.

    None if the refit would be slow, or can't be made with the same coefficients.
    """
    design = fit.design
    if design.is_sampled or fit.method == "nuts":
        return None
    # The user's labels may repeat, so a row is known by its label and its outcome together.
    wanted = set(zip(named.index, named["observed"], strict=True))
    suspects = np.flatnonzero(design.rows.index.isin(named.index))
    block = design.block(design.rows.take(suspects))
    out = suspects[[each in wanted for each in zip(block.labels, block.y, strict=True)]]
    if len(out) != len(named):
        return None
    try:
        found = refit(fit, np.delete(np.arange(design.n), out), draws=1000, chains=4, seed=0)
        if isinstance(fit, SandwichMLE) and isinstance(found, MLE):
            found = SandwichMLE.of(found, design.formula.cluster)
    except ProbregError:
        return None
    if not np.array_equal(found.design.fixed.rank.kept, design.fixed.rank.kept):
        return None
    moved = replace(found, design=design)
    if design.formula.is_mixed or isinstance(found, MixedMLE):
        # Or its effects would be solved for again, from all the rows.
        vars(moved)["grouped"] = found.grouped
    return moved


def _of_influence(answers: Answers) -> Bearing:
    fit = answers.fits[answers.lead]
    named = influential(residuals_of(fit))
    rows = rows_in_words(named)
    untested = Bearing(ESTIMATE, f"the shift from leaving out {rows} wasn't computed")
    if answers.lead not in answers.tables or (without := _without(fit, named)) is None:
        return untested
    both = replace(answers, fits={"with": fit, "without": without}, lead="with")
    if "without" not in both.tables or (gaps := both.gap("without", "with")).isna().all():
        return untested
    row = 0 if gaps.iloc[0] > 1 else int(np.nanargmax(gaps))
    before, after = (both.cell(table, row) for table in both.tables.values())
    where = f" for {both.labels[row]}" if len(gaps) > 1 else ""
    shift = f"leaving out {rows} takes it from {before} to {after}{where}"
    if gaps.iloc[row] > 1:
        return Bearing(ESTIMATE, shift)
    return Bearing(INTERVAL, f"{shift}; no estimate moves by half a standard error")


def _of_grouping(both: Answers | None) -> Bearing:
    """Groups that differ in the focus too confound it, which only the repair can show."""
    reason = "rows with the same label share their noise"
    if both is None or np.isnan(gap := both.gap(BEFORE, AFTER).iloc[0]):
        return Bearing(ESTIMATE, f"{reason}, and the shift from allowing for it wasn't computed")
    before, after = (both.cell(table, 0) for table in both.tables.values())
    shift = f"{reason}; allowing for that takes it from {before} to {after}"
    return Bearing(ESTIMATE if gap > 1 else INTERVAL, shift)


def _of_the_prior(answers: Answers) -> Bearing:
    if answers.mle is None:
        return Bearing(
            ESTIMATE, "the prior overrides the data, and there is no MLE here to compare"
        )
    if answers.departure(answers.lead, answers.mle).max() <= 1:
        return Bearing(NEITHER, "the MLE, which has no prior, gives much the same")
    if answers.gap(answers.lead, answers.mle).max() <= 1:
        return Bearing(INTERVAL, "the prior changes its width, and the estimate is near the MLE")
    return Bearing(ESTIMATE, "the prior pulls it away from the MLE")


def _of_collinearity(design: Design, focus: str, by: str | None) -> Bearing:
    vif = inflation(design, focus, by)
    if vif <= MOST_VIF:
        return Bearing(NEITHER, f"it lies among other terms: {focus} has VIF {plain(vif, 2)}")
    if vif > 1e12:
        return Bearing(
            ESTIMATE,
            f"some terms with {focus} are combinations of others, as when no row has some pair of"
            " levels, so the data can't tell all of its effects",
        )
    return Bearing(
        ESTIMATE,
        f"the other predictors nearly determine {focus}, with VIF {plain(vif)}, so the interval"
        " is wide and the estimate depends on which of them are in the model",
    )


def inflation(design: Design, focus: str, by: str | None) -> float:
    """The mean VIF of the focus's own terms, within subgroups, against the terms without it.

    Infinite if any term with the focus, in whatever interaction, is aliased.
    """
    terms, X = design.encoder.terms, design.reduction.X
    X = X / np.maximum(np.linalg.norm(X, axis=0), np.finfo(float).tiny)
    position = np.arange(len(design.names)) - design.formula.intercept

    def span(chosen: list[CodedTerm], without: np.ndarray) -> np.ndarray:
        columns = X[:, [at for term in chosen for at in position[term.columns]]]
        basis, sizes, _ = np.linalg.svd(columns - without @ (without.T @ columns), False)
        return basis[:, sizes > 1e-9]

    with_focus = [term for term in terms if focus in term.inputs]
    own = [term for term in with_focus if {*term.inputs} <= {focus, by}] or with_focus
    if not own:  # it enters only through an offset
        return 1.0
    subgroups = span([term for term in terms if term.inputs == (by,)], X[:, :0])
    ours = span(own, subgroups)
    others = span([term for term in terms if focus not in term.inputs], X[:, :0])
    if span(with_focus, others).shape[1] < sum(term.width for term in with_focus):
        return np.inf
    left = np.linalg.svd(ours - others @ (others.T @ ours), compute_uv=False)
    return float(np.mean(np.maximum(left, 1e-9) ** -2.0)) if len(left) else np.inf
