"""Is the noise the same size everywhere? Koenker's Breusch-Pagan test, one variable at a time."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import special

from probreg.checks.auxiliary import auxiliary_of
from probreg.checks.finding import ALPHA, Finding, in_words, p_clause
from probreg.checks.residuals import Residuals
from probreg.data.columns import Values

LEAST_RATIO = 1.3  # of the noise's sizes
_MOST_VARIABLES, _MOST_GROUPS, _LEAST_GROUP, _MOST_NAMED = 50, 10, 8, 4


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
            spread = np.sqrt(pd.Series(scores[inside] ** 2).groupby(groups[inside]).mean())
            ratio = spread.max() / max(spread.min(), 1e-3 * spread.max(), 1e-300)
            p = breusch_pagan(scores[inside], Z[inside], residuals.redundancy)[1]
            tests.append((p, ratio, name))
            some = f" ({Z.shape[1]} of its levels)"
            tried.append(name if inside.all() else name + some)
    if not tests:
        return Finding.skipped(
            "There are too few rows, or no predictor, to compare the noise along."
        )
    alarming = [each for each in tests if each[0] * len(tests) < ALPHA and each[1] > LEAST_RATIO]
    p, ratio, name = min(alarming or tests)
    evidence = (
        f"{ratio:.1f} times as large at some values of {name} as at others "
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
    repairs = [
        auxiliary.log_repair(),
        "`weights` that are low where the noise is large",
    ]
    if not residuals.fit.family.is_additive:
        repairs = ["a family whose spread changes with its mean as these residuals' does"]
    if residuals.fit.family.reduces and not residuals.is_mixed:
        repairs.append('`mle().summary(cov="HC3")` for standard errors that allow for it')
    message = f"The noise is uneven, so intervals are too narrow in places: it is {evidence}."
    return Finding.warning(ratio, LEAST_RATIO, message, auxiliary.advice(*repairs))


def _variables(residuals: Residuals) -> Iterator[tuple[str, Values]]:
    names = dict.fromkeys(
        name for each in residuals.predictors[:_MOST_VARIABLES] for name in each.columns
    )
    if len(names) > 1 or residuals.fit.design.groups:
        yield "the prediction", residuals.predicted(residuals.table)
    if weights := residuals.fit.design.formula.weights:
        names[weights] = None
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
