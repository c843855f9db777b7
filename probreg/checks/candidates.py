"""The terms that a model may be missing, for the check of linearity to test."""

import re
from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.checks.added_term import AddedTerm, Gain, varying_slope
from probreg.checks.auxiliary import Auxiliary
from probreg.checks.change import Change
from probreg.checks.residuals import Residuals
from probreg.fits import Fit, Mode
from probreg.fits.bayesian import BayesianFit
from probreg.formula.expressions import Variable, column_of, spell
from probreg.formula.formula import is_factor

MOST_INTERACTING = 10
_MOST_CURVES = 100
_WAVES, _ROWS_FOR_WAVES, _ROWS_PER_BASIS = 7, 60, 5
_LEAST_SIGNAL = 4  # the fitted values' variance, over what noise alone would give them

#: The formula's variables, by the input that they are made from.
ByInput = list[list[Variable]]


class Candidate(NamedTuple):
    kind: str
    subject: str
    term: str
    added: AddedTerm
    change: Change | None = None  # by default, to add the term


def candidates(auxiliary: Auxiliary, inputs: ByInput) -> Iterator[Candidate]:
    """All but `varying_slopes`, which are tested in a way of their own."""
    for source in (_curves, _free_curves, _finer_smooths, _interactions, _curve_in_fitted):
        yield from source(auxiliary, inputs)


def by_input(residuals: Residuals) -> ByInput:
    """The variables made from each input, strongest input first: `hp`, and then `I(hp^2)`."""
    found: dict[tuple[str, ...], list[Variable]] = {}
    for variable in residuals.predictors:
        found.setdefault(variable.columns, []).append(variable)
    return [sorted(each, key=lambda variable: len(variable.label)) for each in found.values()]


def _curves(auxiliary: Auxiliary, inputs: ByInput) -> Iterator[Candidate]:
    residuals = auxiliary.residuals
    if not residuals.fit.design.formula.intercept:
        ones = np.ones((len(residuals.rows), 1))
        yield Candidate("intercept", "", "an intercept", AddedTerm.of(auxiliary, ones), Change("1"))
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
                yield Candidate("power", f"`{name}`", f"`{term}`", added)
                # An S-shaped curve has no square in it.
                both = AddedTerm.of(auxiliary, np.hstack([x**power, x ** (power + 1)]))
                if both.columns == 2:
                    yield Candidate(
                        "two powers", f"`{name}`", f"`{term} + I({name}^{power + 1})`", both
                    )
                break


def _free_curves(auxiliary: Auxiliary, inputs: ByInput) -> Iterator[Candidate]:
    """Bumps and waves, which no low power follows."""
    residuals = auxiliary.residuals
    smoothed = {term.inputs for term in residuals.fit.design.encoder.smooths}
    for variables in inputs[:MOST_INTERACTING] if auxiliary.df > _ROWS_FOR_WAVES else ():
        name, *others = variables[0].columns
        x = residuals.rows.columns[name]
        if others or (name,) in smoothed or not isinstance(x, np.ndarray):
            continue
        if len(pd.unique(x)) < 2 * _WAVES or any(map(is_factor, variables)):
            continue
        rank = 2 * (pd.Series(x).rank().to_numpy() - 0.5) / len(x) - 1
        waves = np.polynomial.legendre.legvander(rank, _WAVES)[:, 1:]
        term = f"s({spell(name)})" if takes_smooths(residuals.fit) else f"ns({spell(name)}, 8)"
        yield Candidate("curve", f"`{name}`", f"`{term}`", AddedTerm.of(auxiliary, waves))


def takes_smooths(fit: Fit) -> bool:
    is_penalised = isinstance(fit, Mode) or (isinstance(fit, BayesianFit) and fit.prior.given_lam)
    return (fit.family.reduces or fit.family.is_linked) and not is_penalised


def _finer_smooths(auxiliary: Auxiliary, inputs: ByInput) -> Iterator[Candidate]:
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
        yield Candidate("finer", "", finer, AddedTerm.of(auxiliary, waves), change)


def varying_slopes(
    auxiliary: Auxiliary, inputs: ByInput
) -> Iterator[tuple[str, str, str, Gain, Change]]:
    residuals = auxiliary.residuals
    for at, coder in enumerate(residuals.fit.design.groups):
        for variable, *_ in inputs[:MOST_INTERACTING]:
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


def _interactions(auxiliary: Auxiliary, inputs: ByInput) -> Iterator[Candidate]:
    sides = filter(None, (_main_effect(auxiliary, each) for each in inputs[:MOST_INTERACTING]))
    for a, b in combinations(sorted(sides, key=lambda side: len(side.name)), 2):
        product = (a.values[:, :, None] * b.values[:, None]).reshape(len(a.values), -1)
        levels = b.levels if a.levels is None else a.levels
        if a.levels is not None and b.levels is not None:
            levels = pd.factorize(a.levels * (b.levels.max() + 1) + b.levels)[0]
        term = f"`{a.name}:{b.name}`"
        yield Candidate("interaction", term, term, AddedTerm.of(auxiliary, product, levels))


def _curve_in_fitted(auxiliary: Auxiliary, inputs: ByInput) -> Iterator[Candidate]:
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
        yield Candidate("fitted", "", "a curve in the fitted values", added, Change())
