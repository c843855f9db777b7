"""How a formula reads each input column: smoothly, in steps, or as levels."""

import operator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from probreg.data.columns import LABELLED, PLAIN, Rows
from probreg.data.levels import name_of_days, value_of
from probreg.design.design import Design
from probreg.design.passes import reduce_over
from probreg.design.sources import Partitioned
from probreg.fits.group_tables import level_labels
from probreg.formula.expressions import Call, Column, Expression, Variable
from probreg.formula.formula import is_factor
from probreg.formula.functions import STATISTICS, STEPS
from probreg.support.errors import ProbregError, suggestion

_FEW_VALUES = 12


def require_input(design: Design, name: object) -> str:
    if not isinstance(name, str) or name not in design.formula.inputs:
        raise ProbregError(
            f"{name!r} isn't one of the model's input columns."
            f" {suggestion(name, design.formula.inputs)}"
        )
    return name


def is_smooth(expression: Expression, name: str) -> bool:
    """Whether a small change in the column moves the expression, away from any jumps."""
    if not isinstance(expression, Call):
        return isinstance(expression, Column) and expression.name == name
    if expression.function in (*STEPS, *STATISTICS) or expression.kind in (*LABELLED, "logical"):
        return False
    results = expression.arguments[expression.function == "ifelse" :]
    return any(is_smooth(each, name) for each in results)


def readers(design: Design, name: str) -> list[Variable]:
    variables = (*design.formula.predictors, *design.formula.offsets, *design.formula.varying)
    return [each for each in variables if name in each.columns]


def has_slope(design: Design, name: str) -> bool:
    return any(is_smooth(each.expression, name) for each in readers(design, name))


def _own_factor(design: Design, name: str) -> Variable | None:
    factors = filter(is_factor, readers(design, name))
    return next((each for each in factors if each.is_column_as_factor(name)), None)


def _few_values(design: Design, name: str) -> list | None:
    """A numeric column's values, if they are few and some term reads them in steps."""
    smooth = [is_smooth(each.expression, name) for each in readers(design, name)]
    if all(smooth):
        return None
    if design.source is None:
        return [0.0, 1.0] if design.ranges[name] == (0, 1) else None
    column, most = design.rows.columns[name], 2 if any(smooth) else _FEW_VALUES
    if len(pd.unique(column[:1000])) > most or len(values := pd.unique(column)) > most:
        return None
    return sorted(values.tolist())


def two_values(design: Design, name: str) -> bool:
    """Whether a numeric column takes only its least and greatest value."""
    ends = design.ranges[name]
    if design.source is None:
        return ends == (0, 1)
    test = partial(_only, name, ends)
    if not (ends[0] < ends[1] and test(design.rows.take(slice(100))) and test(design.rows)):
        return False
    on_dask = isinstance(design.source, Partitioned) and design.is_sampled
    return not on_dask or reduce_over(design, "An explanation", test, operator.and_)


def _only(name: str, values: tuple[float, float], rows: Rows) -> bool:
    return bool(np.isin(rows.columns[name], values).all())


def _held_as_levels(design: Design, name: str) -> bool:
    return design.stored.get(name, PLAIN).levels is not None


def is_continuous(design: Design, name: str) -> bool:
    """Whether the column can take any value along an axis, and not only certain levels."""
    kind = design.formula.inputs[name]
    if (
        name in design.formula.labels
        or kind in (*LABELLED, "logical")
        or _own_factor(design, name)
        or _held_as_levels(design, name)
    ):
        return False
    return kind != "number" or _few_values(design, name) is None


def levels_of(design: Design, name: str) -> list[Any]:
    """The values of a column that isn't continuous, the reference first."""
    kind = design.formula.inputs[name]
    factor = _own_factor(design, name)
    if kind == "logical":
        return (
            [each == "True" for each in design.encoder.levels(factor)] if factor else [False, True]
        )
    if factor:
        return [_value(design, name, each) for each in design.encoder.levels(factor)]
    for coder in design.groups if name in design.formula.labels else ():
        if coder.label == name:
            return list(level_labels(design, coder))
    if kind in LABELLED or _held_as_levels(design, name):
        return sorted(_value(design, name, each) for each in pd.unique(design.rows.columns[name]))
    return _few_values(design, name) or []


def _value(design: Design, name: str, level: str) -> Any:
    kind = design.formula.inputs[name]
    if kind in ("date", "duration") and not _held_as_levels(design, name):
        level = name_of_days(float(level), kind)  # format 1 named them by their count of days
    return value_of(level, kind)


def level_settings(design: Design, name: str) -> list[Any]:
    """`levels_of`, as the design's rows hold them. Flags stay False and True."""
    levels = levels_of(design, name)
    return levels if design.formula.inputs[name] == "logical" else list(design.read(name, levels))
