"""Are the groups' effects one normal population, unrelated to the predictors?"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special

from probreg.checks.added_term import AddedTerm
from probreg.checks.auxiliary import Auxiliary, auxiliary_of
from probreg.checks.finding import ALPHA, Finding, in_words, p_clause
from probreg.checks.normality import CLOSE_ENOUGH, straightness_of, straightness_p
from probreg.checks.residuals import Residuals
from probreg.fits import Fit
from probreg.fits.group_tables import level_labels
from probreg.fits.mixed_mle import MixedMLE
from probreg.fits.pooling import pooling_of
from probreg.fits.uncertainty import Inputs
from probreg.formula.groups import Loading

LEAST_SHARE = 0.01  # of the effects' sum of squares
_LEAST_LEVELS, _LEAST_FOR_SHAPE, _MOST_PREDICTORS, _MOST_COLUMNS = 4, 8, 10, 20
_TRIED = {
    "outlier": "an outlying group",
    "shape": "a shape that isn't normal",
    "mean": "a relation to the groups' means of a predictor",
    "curve": "a curve along a predictor that is constant within groups",
}


class _Test(NamedTuple):
    kind: str
    p: float
    matters: bool
    evidence: str
    repair: str


def standardised_effects(fit: Fit, at: int) -> tuple[np.ndarray, bool]:
    """(levels, k), and whether each is over its own sd. NaN where the data say nothing.

    Otherwise they are over the population's sd, which understates them.
    """
    pooling, coder = pooling_of(fit), fit.design.groups[at]
    prior = np.diag(pooling.joint.covariances[at])
    if pooling.apart or not fit.family.reduces:
        return fit.grouped.means[at] / np.sqrt(np.where(prior > 0, prior, np.nan)), False
    size, nobody = coder.size, np.zeros(coder.size, np.uint64)
    loadings = tuple(
        Loading(
            sparse.eye_array(size, format="csr")
            if each is coder
            else sparse.csr_array((size, each.size)),
            np.zeros((size, len(each.names))),
            nobody,
        )
        for each in fit.design.groups
    )
    X = np.broadcast_to(0.0, (size, len(pooling.columns)))
    error = pooling.joint.normal.variance(Inputs(X, X[:, 0], np.ones(size), loadings))
    variance = prior - error.reshape(-1, len(prior))
    variance[variance <= 1e-6 * prior] = np.nan
    return pooling.joint.means[at] / np.sqrt(variance), True


def _of_effects(fit: Fit, at: int) -> Iterator[_Test]:
    coder, (effects, is_exact) = fit.design.groups[at], standardised_effects(fit, at)
    coarser = sum(len(each.levels) for each in fit.design.groups if each.size < coder.size)
    for name, column in zip(coder.names, effects.T, strict=True):
        z = column[~np.isnan(column)]
        if len(z) < _LEAST_LEVELS or not z.std():
            continue
        what = "intercept" if name == "Intercept" else f"effect of `{name}`"
        worst, count = int(np.nanargmax(np.abs(column))), len(z)
        share, size = column[worst] ** 2 / (z @ z), abs(column[worst])
        p = 2 * special.ndtr(-size)
        if is_exact:  # Grubbs's test
            share = min(share * count / (count - 1), 1 - 1e-12)
            p = special.betaincc(0.5, (count - 2) / 2, share)
            size = ((count - 2) * share / (1 - share)) ** 0.5
        level = level_labels(fit.design, coder)[worst]
        yield _Test(
            "outlier",
            p * count,
            share > LEAST_SHARE,
            f"The {what} of level {level} of `{coder.label}` lies {size:.1f} standard deviations "
            "from the others'",
            "Check its rows for errors; if there are none, add a predictor for what sets it apart.",
        )
        if is_exact and count >= _LEAST_FOR_SHAPE:
            straightness = straightness_of(z)
            yield _Test(
                "shape",
                # Effects within one level of a coarser grouping partly mirror each other.
                straightness_p(straightness, max(count - coarser, count / 2)),
                straightness < CLOSE_ENOUGH,
                f"The {what} isn't normal across the levels of `{coder.label}`, with QQ "
                f"straightness W' = {straightness:.3f}",
                "Intervals for new groups may be off. Try a predictor that describes the groups, "
                "or another scale for the outcome.",
            )


def _of_predictors(auxiliary: Auxiliary, at: int) -> Iterator[_Test]:
    """Mundlak's (1978) test, which adds each group's mean of a predictor."""
    residuals = auxiliary.residuals
    design, block = residuals.fit.design, residuals.block
    group, codes = design.groups[at].label, pd.factorize(design.groups[at].codes(residuals.rows))[0]
    members = sparse.csr_array((block.weights, (codes, np.arange(len(codes)))))
    plain = {
        each.variables[0]: each for each in design.fixed.encoder.terms if not each.variables[1:]
    }
    for variable in [each for each in residuals.predictors if each in plain][:_MOST_PREDICTORS]:
        X, name = block.X[:, plain[variable].columns], variable.spelling
        if X.shape[1] > _MOST_COLUMNS:
            continue
        X = auxiliary.centred(X)
        means = (members @ X / members.sum(axis=1)[:, None])[codes]
        means *= np.abs(means).max(axis=0) > 1e-9 * np.abs(X).max(axis=0)
        kind, added = "mean", AddedTerm.of(auxiliary, means)
        evidence = (
            f"The effects of `{group}` follow the groups' means of `{name}`, so its coefficient "
            "mixes an effect within groups with a different one between them"
        )
        repair = f"Add a column with each group's mean of `{name}` to the table and the formula."
        if X.shape[1] > 1:
            repair = f"Add each group's means of the columns of `{name}` as predictors."
        elif np.abs(means - X).max() <= 1e-9 * np.abs(X).max():
            kind, added = "curve", AddedTerm.of(auxiliary, means**2)
            evidence = f"The effects of `{group}` follow a curve along `{name}`"
            repair = f"Try adding `I({name}^2)`."
        if 0 < added.columns <= members.shape[0] - _LEAST_LEVELS:
            gain = added.gain(auxiliary.errors, confirm_below=ALPHA)
            matters = gain.share * auxiliary.df - gain.columns > LEAST_SHARE * members.shape[0]
            yield _Test(kind, gain.p, matters, evidence, repair)


def check(residuals: Residuals) -> Finding:
    fit, tests = residuals.fit, list[_Test]()
    for at in range(len(fit.design.groups)):
        tests += [*_of_predictors(auxiliary_of(fit), at), *_of_effects(fit, at)]
    boundary = [each for each in fit.boundary if "|" in each] if isinstance(fit, MixedMLE) else []
    note = ""
    if boundary:
        note = (
            f" On the boundary, {in_words(boundary)}: a result that is common with few or similar "
            "groups. `sample()` shows how much they could vary."
        )
    if not tests:
        return Finding.skipped(f"The groups are too few, or too alike, to judge.{note}")
    kinds = [each.kind for each in tests]
    tests = [each._replace(p=each.p * kinds.count(each.kind) * len(set(kinds))) for each in tests]
    alarming = [each for each in tests if each.p < ALPHA and each.matters]
    if alarming:
        # A missing term or one far group also spoils the shape, and is the more useful to name.
        best = min(alarming, key=lambda each: (each.kind == "shape", each.p))
        return Finding.warning(best.p, ALPHA, f"{best.evidence} ({p_clause(best.p)}).", best.repair)
    p = min(1, *(each.p for each in tests))
    tried = "; ".join(words for kind, words in _TRIED.items() if kind in kinds)
    evidence = p_clause(p) if p >= ALPHA else "beyond chance, but too slight to matter"
    message = f"The groups' effects show no clear fault of those tested: {tried} ({evidence})."
    return Finding.ok(p, ALPHA, message + note)
