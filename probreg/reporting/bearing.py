"""Whether a failed check bears on the focus's effect: on its estimate, its interval or neither."""

from typing import NamedTuple

import numpy as np

from probreg.checks import diagnose
from probreg.checks.collinearity import MOST_VIF
from probreg.comparison.answers import Answers
from probreg.design.design import Design
from probreg.formula.encoding import CodedTerm
from probreg.support.formatting import plain

ESTIMATE = "Failed checks that may move the estimate"
INTERVAL = "Failed checks that bear only on its interval"
NEITHER = "Failed checks that don't bear on it"

_OF_THE_MEAN = {
    "linearity": "the formula misses a pattern in the data",
    "influence": "a few rows weigh heavily on the fit",
    "convergence": "the estimate and its interval come from draws that can't be relied on",
}
_OF_THE_NOISE = {
    "constant_variance": "the noise is uneven",
    "normality": "the noise hasn't the assumed shape",
    "independence": "neighbouring rows share their noise",
    "calibration": "the predicted spread doesn't match the rows",
}


class Bearing(NamedTuple):
    on: str
    reason: str


def bearing(check: str, answers: Answers) -> Bearing:
    """For a check that the lead fit fails."""
    fit = answers.fits[answers.lead]
    if check == "collinearity":
        return _of_collinearity(fit.design, answers.focus, answers.by)
    if check == "prior_conflict":
        return _of_the_prior(answers)
    if check == "influence" and (found := diagnose(fit).findings[check]).value <= found.threshold:
        return Bearing(INTERVAL, "there are outliers, but no one row sways the fit")
    if check not in _OF_THE_NOISE:
        return Bearing(ESTIMATE, _OF_THE_MEAN.get(check, "the model misdescribes the data"))
    # Least squares estimates the mean whatever the noise. Other likelihoods needn't.
    if fit.family.reduces or check == "independence":
        return Bearing(INTERVAL, _OF_THE_NOISE[check])
    return Bearing(ESTIMATE, f"{_OF_THE_NOISE[check]}, and this family's estimates rest on that")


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
        return Bearing(ESTIMATE, f"the other predictors determine {focus}, or part of it")
    return Bearing(
        ESTIMATE,
        f"the other predictors nearly determine {focus}, with VIF {plain(vif)}, so the interval"
        " is wide and the estimate depends on which of them are in the model",
    )


def inflation(design: Design, focus: str, by: str | None) -> float:
    """The mean VIF of the focus's own terms, within subgroups, against the terms without it."""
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
    left = np.linalg.svd(ours - others @ (others.T @ ours), compute_uv=False)
    return float(np.mean(np.maximum(left, 1e-9) ** -2.0)) if len(left) else np.inf
