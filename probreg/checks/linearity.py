"""Is a curve or an interaction missing? Each candidate term is tested against the residuals."""

import re
from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from probreg.checks.added_term import AddedTerm, Gain, varying_slope
from probreg.checks.auxiliary import Auxiliary, auxiliary_of
from probreg.checks.change import Change
from probreg.checks.finding import ALPHA, Finding, in_words, p_clause
from probreg.checks.residuals import LEAST_DF, Residuals
from probreg.fits import Fit, Mode
from probreg.fits.bayesian import BayesianFit
from probreg.formula.expressions import Variable, column_of, spell
from probreg.formula.formula import is_factor

LEAST_SHARE = 0.01  # of the residual variance, beyond what so many columns explain by chance
_MOST_CURVES, _MOST_INTERACTING, _MOST_NAMED = 100, 10, 3
_WAVES, _ROWS_FOR_WAVES, _ROWS_PER_BASIS = 7, 60, 5
_LEAST_SIGNAL = 4  # the fitted values' variance, over what noise alone would give them
#: Each kind of term's part of the error rate.
_KINDS = {"intercept": 4, "power": 8, "two powers": 1, "interaction": 8, "fitted": 2}
_KINDS |= {"slope": 8, "finer": 2, "curve": 3}
_MOST_POOLED_COLUMNS, _LEAST_FOR_SMOOTH = 60, 10


class _Candidate(NamedTuple):
    kind: str
    subject: str
    term: str
    added: AddedTerm
    change: Change | None = None  # by default, to add the term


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
    inputs = _by_columns(residuals)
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
    if not _takes_smooths(fit) or len(np.unique(x)) < _LEAST_FOR_SMOOTH:
        return None
    return f"a smooth, `s({spell(name)})`"


def _tests(auxiliary: Auxiliary, inputs: list[list[Variable]]) -> list[_Test]:
    errors, most = auxiliary.errors, _MOST_POOLED_COLUMNS if auxiliary.pooled else np.inf
    found: list[tuple[str, str, str, Gain, Change]] = [
        (kind, subject, term, added.gain(errors, confirm_below=ALPHA), change or Change(term[1:-1]))
        for source in (_curves, _free_curves, _finer_smooths, _interactions, _curve_in_fitted)
        for kind, subject, term, added, change in source(auxiliary, inputs)
        if 0 < added.columns <= auxiliary.df - LEAST_DF / 2 and errors.any()
        if added.U.shape[1] <= most
    ]
    found += _varying_slopes(auxiliary, inputs)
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
        among = f" among the {_MOST_INTERACTING} strongest of {inputs:,} predictors"
        parts.append(f"{len(pairs)} two-way interactions{among * (inputs > _MOST_INTERACTING)}")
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


def _by_columns(residuals: Residuals) -> list[list[Variable]]:
    """The variables made from each input, strongest input first: `hp`, and then `I(hp^2)`."""
    found: dict[tuple[str, ...], list[Variable]] = {}
    for variable in residuals.predictors:
        found.setdefault(variable.columns, []).append(variable)
    return [sorted(each, key=lambda variable: len(variable.label)) for each in found.values()]


def _curves(auxiliary: Auxiliary, inputs: list[list[Variable]]) -> Iterator[_Candidate]:
    residuals = auxiliary.residuals
    if not residuals.fit.design.formula.intercept:
        ones = np.ones((len(residuals.rows), 1))
        yield _Candidate(
            "intercept", "", "an intercept", AddedTerm.of(auxiliary, ones), Change("1")
        )
    smoothed = {term.inputs for term in residuals.fit.design.encoder.smooths}
    numeric = (next((each for each in group if not is_factor(each)), None) for group in inputs)
    for simplest in list(filter(None, numeric))[:_MOST_CURVES]:
        if simplest.columns in smoothed:
            continue
        x, name, columns = residuals.values(simplest), simplest.spelling, simplest.columns
        if x.ndim > 1 or name.startswith("I("):
            x, name = residuals.rows.columns[columns[0]], spell(columns[0])
            if len(columns) > 1 or not isinstance(x, np.ndarray):
                continue
        x = auxiliary.centred(x[:, None]) / (x.std() or 1)
        for power in (1, 2, 3, 4):
            if (added := AddedTerm.of(auxiliary, x**power)).columns:
                term = name if power == 1 else f"I({name}^{power})"
                yield _Candidate("power", f"`{name}`", f"`{term}`", added)
                # An S-shaped curve has no square in it.
                both = AddedTerm.of(auxiliary, np.hstack([x**power, x ** (power + 1)]))
                if both.columns == 2:
                    yield _Candidate(
                        "two powers", f"`{name}`", f"`{term} + I({name}^{power + 1})`", both
                    )
                break


def _free_curves(auxiliary: Auxiliary, inputs: list[list[Variable]]) -> Iterator[_Candidate]:
    """Bumps and waves, which no low power follows."""
    residuals = auxiliary.residuals
    smoothed = {term.inputs for term in residuals.fit.design.encoder.smooths}
    for variables in inputs[:_MOST_INTERACTING] if auxiliary.df > _ROWS_FOR_WAVES else ():
        name, *others = variables[0].columns
        x = residuals.rows.columns[name]
        if others or (name,) in smoothed or not isinstance(x, np.ndarray):
            continue
        if len(pd.unique(x)) < 2 * _WAVES or any(map(is_factor, variables)):
            continue
        rank = 2 * (pd.Series(x).rank().to_numpy() - 0.5) / len(x) - 1
        waves = np.polynomial.legendre.legvander(rank, _WAVES)[:, 1:]
        term = f"s({spell(name)})" if _takes_smooths(residuals.fit) else f"ns({spell(name)}, 8)"
        yield _Candidate("curve", f"`{name}`", f"`{term}`", AddedTerm.of(auxiliary, waves))


def _takes_smooths(fit: Fit) -> bool:
    is_penalised = isinstance(fit, Mode) or (isinstance(fit, BayesianFit) and fit.prior.given_lam)
    return (fit.family.reduces or fit.family.is_linked) and not is_penalised


def _finer_smooths(auxiliary: Auxiliary, inputs: list[list[Variable]]) -> Iterator[_Candidate]:
    """Waves that are too short for a smooth's basis, and that one twice its size would have."""
    residuals = auxiliary.residuals
    for term in residuals.fit.design.encoder.smooths:
        x, k = residuals.rows.columns[term.inputs[0]], term.width + 2
        if term.inputs[1:] or not isinstance(x, np.ndarray) or len(np.unique(x)) < 2 * k:
            continue
        waves = np.cos(np.pi * np.outer((x - x.min()) / np.ptp(x), np.arange(k - 1, 2 * k)))
        finer = f"a larger basis for `{term.label}` (`k={2 * k}`)"
        larger = f"s({spell(term.inputs[0])}, k={2 * k})"
        is_plain = column_of(term.variables[0].expression.arguments[0])  # type: ignore[union-attr]
        # A basis nearly as large as the data would follow the noise.
        is_fitted = is_plain and 2 * k * _ROWS_PER_BASIS <= len(x)
        change = Change(larger, (re.escape(term.label), larger)) if is_fitted else Change()
        yield _Candidate("finer", "", finer, AddedTerm.of(auxiliary, waves), change)


def _varying_slopes(
    auxiliary: Auxiliary, inputs: list[list[Variable]]
) -> Iterator[tuple[str, str, str, Gain, Change]]:
    residuals = auxiliary.residuals
    for at, coder in enumerate(residuals.fit.design.groups):
        for variable, *_ in inputs[:_MOST_INTERACTING]:
            x, name = residuals.values(variable), variable.spelling
            if isinstance(x, pd.Categorical):
                if len(x.categories) > 2:
                    continue
                x = x.codes * 1.0
            if x.ndim == 1 and (gain := varying_slope(auxiliary, at, x)).columns:
                group = ":".join(each.spelling for each in coder.grouping.variables)
                written = f"`({name} | {group})`"
                if coder.names != ["Intercept"]:
                    written = f"`{name}` among the terms of `(... | {group})`"
                bar = rf"(?=\s*\|\|?\s*{re.escape(group)}\s*\))"
                change = Change(f"({name} | {group})", (bar, f" + {name}"))
                yield (
                    "slope",
                    written,
                    f"a slope of `{name}` that varies by `{group}`",
                    gain,
                    change,
                )


class _Side(NamedTuple):
    """One side of an interaction: a factor's levels, or else centred columns."""

    name: str
    values: np.ndarray
    levels: np.ndarray | None


def _main_effect(auxiliary: Auxiliary, variables: list[Variable]) -> _Side | None:
    """The plainest whose main effect the model has, so that centring it changes nothing."""
    for variable in variables:
        found, levels = auxiliary.residuals.values(variable), None
        if isinstance(found, pd.Categorical):
            values, levels = np.ones((len(found), 1)), pd.factorize(found.codes)[0]
        else:
            values = auxiliary.centred(found.reshape(len(found), -1))
        if AddedTerm.of(auxiliary, values, levels).is_in_model:
            return _Side(variable.spelling, values, levels)
    return None


def _interactions(auxiliary: Auxiliary, inputs: list[list[Variable]]) -> Iterator[_Candidate]:
    sides = filter(None, (_main_effect(auxiliary, each) for each in inputs[:_MOST_INTERACTING]))
    for a, b in combinations(sorted(sides, key=lambda side: len(side.name)), 2):
        product = (a.values[:, :, None] * b.values[:, None]).reshape(len(a.values), -1)
        levels = b.levels if a.levels is None else a.levels
        if a.levels is not None and b.levels is not None:
            levels = pd.factorize(a.levels * (b.levels.max() + 1) + b.levels)[0]
        term = f"`{a.name}:{b.name}`"
        yield _Candidate("interaction", term, term, AddedTerm.of(auxiliary, product, levels))


def _curve_in_fitted(auxiliary: Auxiliary, inputs: list[list[Variable]]) -> Iterator[_Candidate]:
    """Ramsey's RESET, which sees a bend that is spread thinly over many pairs of predictors."""
    fit, block = auxiliary.residuals.fit, auxiliary.residuals.block
    linear = block.X[:, fit.kept] @ fit.beta
    if len(inputs) < 2 or linear.std() <= 1e-12 * np.abs(linear).max():
        return
    x = auxiliary.centred(linear[:, None]) / linear.std()
    # Fitted values that are largely noise are most extreme in the noisiest rows, and seem curved.
    noise = fit.sigma**2 * auxiliary.residuals.coefficients if fit.family.is_additive else 0
    weight = fit.design.reduction.weight
    if fit.family.is_linked:
        noise = auxiliary.residuals.coefficients
        weight = auxiliary.residuals.working.weights.mean() * fit.nobs
    if linear.var() * weight > _LEAST_SIGNAL * noise:
        added = AddedTerm.of(auxiliary, np.hstack([x**2, x**3]))
        yield _Candidate("fitted", "", "a curve in the fitted values", added, Change())
