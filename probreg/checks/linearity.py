"""Is a curve or an interaction missing? Each candidate term is tested against the residuals."""

from typing import NamedTuple

import numpy as np
from scipy import special

from probreg.checks.added_term import Gain
from probreg.checks.auxiliary import Auxiliary, auxiliary_of
from probreg.checks.candidates import (
    MOST_INTERACTING,
    ByInput,
    by_input,
    candidates,
    takes_smooths,
    varying_slopes,
)
from probreg.checks.change import Change
from probreg.checks.finding import ALPHA, Finding, in_words, p_clause
from probreg.checks.residuals import LEAST_DF, Residuals
from probreg.fits import Fit
from probreg.formula.expressions import spell

LEAST_SHARE = 0.01  # of the residual variance, beyond what so many columns explain by chance
#: Each kind of term's part of the error rate.
_KINDS = {"intercept": 4, "power": 8, "two powers": 1, "interaction": 8, "fitted": 2}
_KINDS |= {"slope": 8, "finer": 2, "curve": 3}
_MOST_NAMED, _MOST_POOLED_COLUMNS, _LEAST_FOR_SMOOTH = 3, 60, 10


class _Test(NamedTuple):
    """`p` and `threshold` allow for the other tests. `excess` is the share less chance's part."""

    kind: str
    subject: str
    term: str
    share: float
    excess: float
    p: float
    threshold: float
    change: Change

    @property
    def evidence(self) -> str:
        limits = f"{p_clause(self.p)}; limits {self.threshold:.1%} and p = {ALPHA}"
        return f"{self.share:.1%} of the residual variance ({limits})"


def check(residuals: Residuals) -> Finding:
    auxiliary = auxiliary_of(residuals.fit)
    if auxiliary.df < LEAST_DF:
        return Finding.skipped("The model has too few rows per coefficient to test another term.")
    inputs = by_input(residuals)
    tests = _tests(auxiliary, inputs)
    if not tests and residuals.fit.design.encoder.smooths:
        return Finding.ok(0, LEAST_SHARE, "The smooths leave no curve that these rows could show.")
    if not tests:
        return Finding.skipped("The model leaves no curve or interaction that these rows can test.")
    alarming = [each for each in tests if each.p < ALPHA and each.share > each.threshold]
    if not alarming:
        best = max(tests, key=lambda each: each.share / each.threshold)
        message = (
            f"Nothing that was tried clearly improves the fit: {_tried(tests, len(inputs))}. "
            f"The most promising, {best.term}, would explain {best.evidence}."
        )
        if best.share > best.threshold and not residuals.fit.family.is_linked:
            message += " That would be clear if the noise were known to be even."
        return Finding.ok(best.share, best.threshold, message)

    # A plain term is the better advice, unless a vaguer one explains clearly more.
    handicap = {"two powers": 0.75, "finer": 0.75, "curve": 0.7, "fitted": 0.65}
    best = max(alarming, key=lambda each: each.excess * handicap.get(each.kind, 1))
    message = (
        f"The residuals follow a pattern that the model misses: {best.term} would explain "
        f"{best.evidence}."
    )
    repair, changes = _repair(auxiliary, best, tests), _changes(residuals, best, tests)
    return Finding.warning(best.share, best.threshold, message, repair, changes)


def _changes(residuals: Residuals, best: _Test, tests: list[_Test]) -> list[Change]:
    terms = (each for each in tests if each.change.term and each.excess > 0)
    if not (
        first := best if best.change.term else max(terms, key=lambda t: t.excess, default=None)
    ):
        return []
    smooth = _smooth(residuals, first)
    return [first.change, *[Change(f"s({first.subject[1:-1]})")] * bool(smooth)]


def _repair(auxiliary: Auxiliary, best: _Test, tests: list[_Test]) -> str:
    if best.kind != "fitted":
        rows = len(auxiliary.residuals.rows)
        log = auxiliary.log_repair(-rows / 2 * np.log1p(-min(best.share, 1 - 1e-12)))
        change = best.term if best.kind == "finer" else f"adding {best.term}"
        if best.kind == "slope":
            change = f"letting the slope vary, with {best.subject}"
        better = log and f"{log}, which fits better still"
        return auxiliary.advice(change, _smooth(auxiliary.residuals, best), better)
    scale = auxiliary.log_repair() or _other_scale(auxiliary.residuals.fit)
    terms = [each for each in tests if each.kind not in ("fitted", "slope", "finer", "curve")]
    terms = [each for each in terms if each.excess > 0]
    first = max(terms, key=lambda each: each.excess, default=None)
    return auxiliary.advice(
        scale,
        first and f"adding powers and interactions, first {first.term} ({first.share:.1%} alone)",
    )


def _other_scale(fit: Fit) -> str:
    family = fit.family
    if not family.is_linked:
        return "another scale for the outcome" if family.is_additive else "another link"
    if family.predicts != "probability":
        return "a log or a root of the predictors, whose effects multiply under a log link"
    other = "logit" if family.link == "cloglog" else "cloglog"
    return f'another link, such as `family=pr.families.{type(family).__name__}("{other}")`'


def _smooth(residuals: Residuals, best: _Test) -> str | None:
    """A smooth in place of powers, where this kind of fit can have one."""
    fit, name = residuals.fit, best.subject.strip("`")
    x = residuals.rows.columns.get(name)
    if best.kind not in ("power", "two powers") or not isinstance(x, np.ndarray):
        return None
    if not takes_smooths(fit) or len(np.unique(x)) < _LEAST_FOR_SMOOTH:
        return None
    return f"a smooth, `s({spell(name)})`"


def _tests(auxiliary: Auxiliary, inputs: ByInput) -> list[_Test]:
    errors, most = auxiliary.errors, _MOST_POOLED_COLUMNS if auxiliary.pooled else np.inf
    found: list[tuple[str, str, str, Gain, Change]] = [
        (kind, subject, term, added.gain(errors, confirm_below=ALPHA), change or Change(term[1:-1]))
        for kind, subject, term, added, change in candidates(auxiliary, inputs)
        if 0 < added.columns <= auxiliary.df - LEAST_DF / 2 and errors.any()
        if added.U.shape[1] <= most
    ]
    found += varying_slopes(auxiliary, inputs)
    kinds, tests = [each[0] for each in found], []
    least = _least_share(auxiliary.residuals)
    parts = sum(_KINDS[kind] for kind in set(kinds))
    for kind, subject, term, gain, change in found:
        count, df = kinds.count(kind) * parts / _KINDS[kind], auxiliary.df - gain.columns
        kept = df / auxiliary.df
        by_chance = special.betainccinv(gain.columns / 2, df / 2, ALPHA / count)
        threshold = max(1 - (1 - least) * kept, by_chance)
        excess = 1 - (1 - gain.share) / kept
        p = gain.p * count
        tests.append(_Test(kind, subject, term, gain.share, excess, p, threshold, change))
    return tests


def _least_share(residuals: Residuals) -> float:
    """Rows that each say little hide a large term, so a change of 0.1 on the link matters too."""
    if not residuals.fit.family.is_linked:
        return LEAST_SHARE
    return LEAST_SHARE * min(1.0, float(residuals.working.weights.mean()))


def _tried(tests: list[_Test], inputs: int) -> str:
    powers, pairs = (
        [each.subject for each in tests if each.kind == kind] for kind in ("power", "interaction")
    )
    parts = [each.term for each in tests if each.kind == "intercept"]
    if powers:
        named = in_words(powers) if len(powers) <= _MOST_NAMED else f"{len(powers)} predictors"
        parts.append(f"further powers of {named}")
    if len(pairs) > _MOST_NAMED:
        among = f" among the {MOST_INTERACTING} strongest of {inputs:,} predictors"
        parts.append(f"{len(pairs)} two-way interactions{among * (inputs > MOST_INTERACTING)}")
    elif pairs:
        parts.append(f"the interaction{'s' * (len(pairs) > 1)} {in_words(pairs)}")
    many_of = {
        "curve": "free curves",
        "slope": "slopes that vary by group",
        "finer": "finer smooths",
    }
    for kind, many in many_of.items():
        terms = [each.term for each in tests if each.kind == kind]
        parts += terms if len(terms) <= _MOST_NAMED else [f"{len(terms)} {many}"]
    return "; ".join(parts + [each.term for each in tests if each.kind == "fitted"])
