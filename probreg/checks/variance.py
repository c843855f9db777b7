"""Is the noise the same size everywhere? Koenker's Breusch-Pagan test, one variable at a time."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import special

from probreg.checks.auxiliary import auxiliary_of
from probreg.checks.change import Change
from probreg.checks.finding import ALPHA, Finding, in_words, p_clause
from probreg.checks.normality import other_family
from probreg.checks.residuals import Residuals
from probreg.data.columns import Values
from probreg.fits import MLE, Posterior
from probreg.formula.expressions import spell
from probreg.support import limits

LEAST_RATIO = 1.3  # of the noise's sizes
_PREDICTION = "the prediction"
_MOST_VARIABLES, _MOST_GROUPS, _LEAST_GROUP, _MOST_NAMED = 50, 10, 8, 4
_MOST_SIGMA_LEVELS = limits.SIGMA_COLUMNS // _MOST_NAMED  # so that all those named fit in `sigma`


def breusch_pagan(errors: np.ndarray, Z: np.ndarray, redundancy: float = 1) -> tuple[float, float]:
    """n R² of the squared errors on Z and a constant, and its p-value. n is over `redundancy`."""
    squares = errors**2 - np.mean(errors**2)
    coefficients, _, rank, _ = np.linalg.lstsq(Z - Z.mean(axis=0), squares)
    explained = (Z @ coefficients).var() / (squares.var() or 1)
    statistic = len(errors) * explained / redundancy
    return statistic, float(special.chdtrc(max(rank, 1), statistic))


def check(residuals: Residuals) -> Finding:
    usable, tests = ~np.isnan(residuals.scores), []
    scores, tried = residuals.scores[usable], []
    for name, values in _variables(residuals):
        groups, Z = _groups(values[usable])
        inside = groups >= 0
        if len(np.unique(groups[inside])) > 1:
            spread = _spreads(residuals, np.flatnonzero(usable)[inside], groups[inside])
            ratio = spread.max() / max(spread.min(), 1e-3 * spread.max(), 1e-300)
            p = breusch_pagan(scores[inside], Z[inside], residuals.redundancy)[1]
            is_ranked = Z.max() < 1
            where = (
                f"in one third of the rows, by {name}," if is_ranked else f"at one value of {name}"
            )
            tests.append((p, ratio, name, f"{where} as {'in' if is_ranked else 'at'} another"))
            some = f" ({Z.shape[1]} of its levels)"
            tried.append(name if inside.all() else name + some)
    if not tests:
        return Finding.skipped(
            "There are too few rows, or no predictor, to compare the noise along."
        )
    alarming = [each for each in tests if each[0] * len(tests) < ALPHA and each[1] > LEAST_RATIO]
    p, ratio, name, where = min(alarming or tests)
    evidence = (
        f"{ratio:.1f} times as large {where} "
        f"({p_clause(p * len(tests))}; limits {LEAST_RATIO} and p = {ALPHA})"
    )
    if not alarming:
        if len(tried) > _MOST_NAMED:
            tried[_MOST_NAMED - 1 :] = [f"{len(tried) - _MOST_NAMED + 1} other inputs"]
        message = (
            f"The noise isn't clearly uneven along {in_words(tried)}. "
            f"Where the sign is strongest, it is {evidence}."
        )
        return Finding.ok(ratio, LEAST_RATIO, message)
    auxiliary = auxiliary_of(residuals.fit)
    fit, changes = residuals.fit, list[Change]()
    if fit.family.is_linked:
        repairs = [other_family(fit)]
    elif not fit.family.is_additive:
        repairs = ["a family whose spread changes with its mean as these residuals' does"]
    else:
        advice, changes = _sigma_repair(residuals, [each[2] for each in sorted(alarming)])
        repairs = [advice]
        repairs += filter(None, [auxiliary.log_repair()])
    is_allowed_for = "constant_variance" in fit.errors_allow_for
    has_sandwich = fit.family.reduces or fit.family.is_linked
    if isinstance(fit, MLE | Posterior) and has_sandwich and not is_allowed_for:
        is_plain = not fit.design.formula.has_variances
        repairs += ['`mle(cov="HC3")` for standard errors that allow for it'] * is_plain
    intervals = "intervals for new rows" if is_allowed_for else "intervals"
    message = f"The noise is uneven, so {intervals} are too narrow in places: it is {evidence}."
    message += " The coefficients' errors allow for that." * is_allowed_for
    return Finding.warning(ratio, LEAST_RATIO, message, auxiliary.advice(*repairs), changes)


def _spreads(residuals: Residuals, rows: np.ndarray, groups: np.ndarray) -> pd.Series:
    """By group. Normal scores draw in heavy tails, which would understate a ratio of scales."""
    family = residuals.fit.family
    sizes = residuals.table["standardised"].iloc[rows].abs().groupby(groups)
    if family.is_additive and not family.reduces:
        return sizes.median()
    return sizes.apply(lambda each: np.mean(each**2) ** 0.5)


def _levels(column: Values) -> int:
    return len(column.categories) if isinstance(column, pd.Categorical) else 1


def _sigma_repair(residuals: Residuals, alarming: list[str]) -> tuple[str, list[Change]]:
    names = [each[1:-1] for each in alarming if each != _PREDICTION][:_MOST_NAMED]
    names = names or [name for each in residuals.predictors[:3] for name in each.columns]
    formula, columns = residuals.fit.design.formula, residuals.rows.columns
    names = [name for name in dict.fromkeys(names) if not name.startswith("(")]
    names = [name for name in names if _levels(columns[name]) <= _MOST_SIGMA_LEVELS]
    if not names:
        return "`weights` that are low where the noise is large", []

    def as_written(name: str) -> str:
        """As the mean has it, if that is by one plain function such as a log or a factor."""
        own = [each for each in residuals.predictors if each.columns == (name,)]
        if name == formula.weights:
            return f"log({spell(name)})"
        is_plain = len(own) == 1 and np.ndim(residuals.values(own[0])) == 1
        return own[0].spelling if is_plain else spell(name)

    new = [name for name in names if not formula.sigma or name not in formula.sigma.inputs]
    first = columns[names[0]]
    curve = f"ns({spell(names[0])}, 3)" * (isinstance(first, np.ndarray) and len({*first}) > 5)
    if not new:
        advice = f"a curve in `sigma`, such as `{curve}`" if curve else "an interaction in `sigma`"
        terms = formula.sigma.predictors if formula.sigma else ()
        has_curve = any(curve == each.label for each in terms)
        square = f"I({as_written(names[0])}^2)"
        return advice, [Change(sigma=square)] * bool(curve and not has_curve)
    every = " + ".join(map(as_written, new))
    advice = f"adding `{every}` to `sigma`" if formula.sigma else f'`sigma="~ {every}"`'
    options = dict.fromkeys([as_written(new[0]), curve * (new[0] == names[0]), every])
    return advice, [Change(sigma=each) for each in options if each]


def _variables(residuals: Residuals) -> Iterator[tuple[str, Values]]:
    names = dict.fromkeys(
        name for each in residuals.predictors[:_MOST_VARIABLES] for name in each.columns
    )
    if len(names) > 1 or residuals.fit.design.groups:
        yield _PREDICTION, residuals.predicted(residuals.table)
    if weights := residuals.fit.design.formula.weights:
        names[weights] = None
    if sigma := residuals.fit.design.formula.sigma:
        names |= dict.fromkeys(sigma.inputs)
    for name in names:
        yield f"`{name}`", residuals.rows.columns[name]


def _groups(values: Values) -> tuple[np.ndarray, np.ndarray]:
    """Groups whose spreads are compared (-1 for none), and the test's regressors."""
    codes, distinct = pd.factorize(values)
    if isinstance(values, pd.Categorical) or len(distinct) <= 3:
        sizes = np.bincount(codes)
        largest = np.argsort(-sizes)[:_MOST_GROUPS]
        members = codes[:, None] == largest[sizes[largest] >= _LEAST_GROUP]
        return np.where(members.any(axis=1), codes, -1), members * 1.0
    # Ranks keep one far-off value from deciding the test.
    rank = (pd.Series(values).rank().to_numpy() - 0.5) / len(values)
    return (3 * rank).astype(int), np.column_stack([rank, (rank - 0.5) ** 2])
