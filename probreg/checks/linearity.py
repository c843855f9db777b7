"""Is a curve or an interaction missing? Each candidate term is tested against the residuals."""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import special

from probreg.checks.auxiliary import Auxiliary, auxiliary_of
from probreg.checks.finding import ALPHA, Finding, p_clause
from probreg.checks.residuals import LEAST_DF, Residuals
from probreg.formula.expressions import Variable, spell
from probreg.formula.formula import is_factor

LEAST_SHARE = 0.01  # of the residual variance
_MOST_CURVES, _MOST_INTERACTING, _MOST_LEVELS = 100, 10, 10


class _Test(NamedTuple):
    p: float
    share: float
    term: str
    columns: int


def check(residuals: Residuals) -> Finding:
    auxiliary = auxiliary_of(residuals.fit)
    if auxiliary.df < LEAST_DF:
        return Finding.skipped("The model has too few rows per coefficient to test another term.")
    root_weights = np.sqrt(residuals.block.weights)
    errors = auxiliary.unexplained(residuals.pulls)

    tests = []
    for candidates in (_curves(auxiliary), _interactions(auxiliary)):
        found = [_test(auxiliary, errors, each, root_weights) for each in candidates]
        count = 2 * sum(each is not None for each in found)  # each kind gets half the error rate
        tests += [(each._replace(p=each.p * count), count) for each in found if each]
    if not tests:
        return Finding.skipped("The model leaves no curve or interaction to test.")
    alarming = [each for each in tests if each[0].p < ALPHA and each[0].share > LEAST_SHARE]
    best, count = max(alarming, key=lambda each: each[0].share) if alarming else min(tests)
    by_chance = special.betainccinv(
        best.columns / 2, (auxiliary.df - best.columns) / 2, ALPHA / count
    )
    threshold = max(LEAST_SHARE, by_chance)
    evidence = (
        f"{best.share:.1%} of the residual variance ({p_clause(best.p)}; limit {threshold:.1%})"
    )
    if not alarming:
        message = (
            f"No clear curve or interaction is missing. At most, {best.term} would explain"
            f" {evidence}."
        )
        return Finding.ok(best.share, threshold, message)
    log = auxiliary.log_repair(-len(errors) / 2 * np.log1p(-min(best.share, 1 - 1e-12)))
    repair = f"Try adding {best.term}" + (f", or {log}, which fits better still." if log else ".")
    message = (
        f"The residuals follow a pattern that the model misses: one more term explains {evidence}."
    )
    return Finding.warning(best.share, threshold, message, repair)


Candidate = list[tuple[str, np.ndarray]]  # alternatives: the first that the model lacks is tested


def _curves(auxiliary: Auxiliary) -> Iterator[Candidate]:
    residuals = auxiliary.residuals
    if not residuals.fit.design.formula.intercept:
        yield [("an intercept", np.ones((len(residuals.rows), 1)))]
    by_columns: dict[tuple[str, ...], list[Variable]] = {}
    for variable in residuals.predictors[:_MOST_CURVES]:
        if not is_factor(variable):
            by_columns.setdefault(variable.columns, []).append(variable)
    for columns, variables in by_columns.items():
        # The plainest spelling of these columns: `hp` rather than `I(hp^2)`.
        simplest = min(variables, key=lambda each: len(each.label))
        x, name = residuals.values(simplest), simplest.spelling
        if x.ndim > 1 or name.startswith("I("):
            x, name = residuals.rows.columns[columns[0]], spell(columns[0])
            if len(columns) > 1 or not isinstance(x, np.ndarray):
                continue
        x = auxiliary.centred(x[:, None]) / (x.std() or 1)
        yield [(f"`{name}`", x), *((f"`I({name}^{power})`", x**power) for power in (2, 3, 4))]


def _interactions(auxiliary: Auxiliary) -> Iterator[Candidate]:
    """Of variables whose main effects the model has, so that centring them changes nothing."""
    residuals = auxiliary.residuals
    columns: dict[tuple[str, ...], tuple[Variable, np.ndarray]] = {}
    for variable in sorted(
        residuals.predictors[:_MOST_INTERACTING], key=lambda each: len(each.label)
    ):
        values = residuals.values(variable)
        if is_factor(variable):
            if len(values.categories) > _MOST_LEVELS:
                continue
            values = values.codes[:, None] == np.arange(1, len(values.categories))
        values = auxiliary.centred(values.reshape(len(values), -1))
        if variable.columns not in columns and auxiliary.spans(values):
            columns[variable.columns] = variable, values
    for (a, first), (b, second) in combinations(columns.values(), 2):
        product = (first[:, :, None] * second[:, None]).reshape(len(first), -1)
        yield [(f"`{a.spelling}:{b.spelling}`", product)]


def _test(
    auxiliary: Auxiliary, errors: np.ndarray, candidate: Candidate, root_weights: np.ndarray
) -> _Test | None:
    """An F test, which a sandwich test must confirm so that unequal variances don't fool it."""
    for term, values in candidate:
        weighted = values * root_weights[:, None]
        U, d, _ = np.linalg.svd(auxiliary.unexplained(weighted), full_matrices=False)
        U = U[:, d > 1e-5 * np.linalg.norm(weighted)]
        count, df = U.shape[1], auxiliary.df - U.shape[1]
        if not count or df < LEAST_DF / 2 or not errors.any():
            continue
        gain = U.T @ errors
        left = errors - U @ gain
        sandwich = (U.T * left**2) @ U * len(left) / df
        wald = min(
            gain @ np.linalg.lstsq(sandwich, gain)[0], gain @ gain * df / (left @ left + 1e-300)
        )
        return _Test(
            special.fdtrc(count, df, wald / count), gain @ gain / (errors @ errors), term, count
        )
    return None
