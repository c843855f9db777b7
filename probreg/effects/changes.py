"""Slopes and contrasts: a variable's whole effect, across all the terms that it is in."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd

from probreg.design.design import Design
from probreg.effects import scenarios
from probreg.effects.by_draws import ByDraws
from probreg.effects.inputs import is_continuous, levels_of, require_input
from probreg.effects.relative import Relative
from probreg.effects.scenarios import Averager, Setting, averager_for, converted, estimate
from probreg.effects.steps import Stepper
from probreg.fits import Fit
from probreg.fits.base import require_fit
from probreg.formula.expressions import Column
from probreg.formula.outcome import as_logarithm
from probreg.support import arguments
from probreg.support.errors import ProbregError


def slope(
    fit: Fit, var: str, at: Mapping[str, object] | None = None, level: float = 0.95
) -> pd.DataFrame:
    """The change in the predicted outcome per unit of `var`: `estimate`, `lower`, `upper`.

    Parameters
    ----------
    var
        An input column. For a factor, each level is compared with the reference. A jump, as
        from ``I(x > 5)``, is no part of a slope: `contrast` measures it.
    at
        Values of any inputs, such as ``{"mom_hs": [0, 1]}``; there is one row per combination.
        The slope is averaged over the data's values of the inputs not given.

    Notes
    -----
    With a log outcome there are also `percent` columns: the change in the outcome's own column
    when `var` rises by one whole unit, jumps included. It is NaN outside a function's domain.
    When `var` enters through a logarithm, there are `elasticity` columns too: the percentage
    change per 1% of `var`. Under a shifted logarithm both are taken at the average prediction.
    """
    design, level = require_fit(fit).design, arguments.probability("level", level)
    require_input(design, var)
    given, averager = scenarios.combinations(at), averager_for(fit)
    if not is_continuous(design, var):
        if var in given[0]:
            raise ProbregError(
                f"{var!r} is a factor, so `at` can't set it. Use `contrast` for two levels."
            )
        reference, *others = levels_of(design, var)
        given = [setting | {var: other} for setting in given for other in others]
        base = converted(design, [{var: reference}])[0]
        after = converted(design, given)
        table = _changes(fit, averager, [each | base for each in after], after, {var}, level)
        return table.set_axis(scenarios.index_of(given, var))

    settings = converted(design, given)
    rows = averager.derivatives(var, settings)
    table = estimate(fit, rows, level)
    relative = Relative.of(fit, level, partial(averager.rows, settings))
    if relative and isinstance(averager, Stepper):
        steps = averager.steps(var, settings)
        defined = np.isfinite(steps).all(axis=1, keepdims=True)
        percent = relative.percent(np.where(defined, steps, 0))
        table[_named("percent")] = np.where(defined, percent, np.nan)
        if enters_as_logarithm(design, var):
            per_log = averager.derivatives(var, settings, per_log=True)
            table[_named("elasticity")] = relative.elasticity(per_log)
    return table.set_axis(scenarios.index_of(given, var))


def contrast(
    fit: Fit,
    before: Mapping[str, object] | pd.DataFrame,
    after: Mapping[str, object] | pd.DataFrame,
    level: float = 0.95,
) -> pd.DataFrame:
    """The change in the predicted outcome when inputs go from `before` to `after`.

    Each is a dict of values by column, or a table. Lists give one row per position. Inputs that
    a side doesn't set keep their values in the data, and the change is averaged over its rows.
    With a log outcome there are also `percent` columns.
    """
    design, level = require_fit(fit).design, arguments.probability("level", level)
    sides = [_side(design, before, "before"), _side(design, after, "after")]
    lengths = {len(values) for side in sides for values in side.values()} | {1}
    if len(lengths) > 2 or not any(sides):
        raise ProbregError(
            "`before` and `after` need values for some input, in lists of one length."
        )
    old, new = (converted(design, _by_position(side, max(lengths))) for side in sides)
    return _changes(fit, averager_for(fit), old, new, {*sides[0], *sides[1]}, level)


def _changes(
    fit: Fit,
    averager: Averager | ByDraws,
    old: list[Setting],
    new: list[Setting],
    changed: set[str],
    level: float,
) -> pd.DataFrame:
    before, after = np.split(averager.rows([*old, *new], only=changed), 2)
    table = estimate(fit, after - before, level)
    if relative := Relative.of(fit, level, partial(averager.rows, old)):
        table[_named("percent")] = relative.percent(after - before)
    return table


def _side(design: Design, values: object, what: str) -> dict[str, list]:
    """Whole rows of a table set every input, so their other columns can't be misspelt ones."""
    columns, inputs = scenarios.columns_of(values, what), design.formula.inputs
    if not isinstance(values, Mapping) and inputs.keys() <= columns.keys():
        return {name: columns[name] for name in inputs}
    return columns


def _by_position(side: dict[str, list], count: int) -> list[Setting]:
    return [{name: each[at % len(each)] for name, each in side.items()} for at in range(count)]


def enters_as_logarithm(design: Design, name: str) -> bool:
    logs = (as_logarithm(each.expression) for each in design.formula.predictors)
    return any(log and isinstance(log.inner, Column) and log.inner.name == name for log in logs)


def _named(measure: str) -> list[str]:
    return [measure, f"{measure}_lower", f"{measure}_upper"]
