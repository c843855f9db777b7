"""Phrases for a formula's variables and for differences in the outcome."""

import math
import re
from typing import NamedTuple

import numpy as np

from probreg.design.design import Design
from probreg.fits.new_rows import show_value
from probreg.formula.expressions import Call, Column, Variable
from probreg.formula.formula import is_factor
from probreg.formula.outcome import as_logarithm
from probreg.support.formatting import number, plain


class Reading(NamedTuple):
    """How to speak of a numeric variable.

    Attributes
    ----------
    step, size
        A rise in the column in words, and the rise in the variable that it makes.
    zero
        The column's value at which the variable is zero, if there is a simple one.
    """

    step: str
    size: float = 1.0
    zero: float | None = None
    zero_note: str = ""
    is_logarithm: bool = False


def unit_step(design: Design, name: str) -> str:
    unit = "day" if design.formula.mentioned[name] in ("date", "duration") else "unit"
    return f"one {unit} more of {name}"


def subject(step: str) -> str:
    return f"Having {step}" if " = " in step else re.sub("^one ", "One ", step)


def reading(design: Design, variable: Variable) -> Reading | None:
    """None for a factor, and for a power or basis that has no reading of its own."""
    expression, log = variable.expression, as_logarithm(variable.expression)
    if log and isinstance(log.inner, Column):
        name = log.inner.name + (f" + {log.shift:g}" if log.shift else "")
        return Reading(
            f"10% more {name}", math.log(1.1) / log.rate, 1 - log.shift, is_logarithm=True
        )
    match expression:
        case Column(name=name):
            return Reading(unit_step(design, name), zero=0.0)
        case Call(function="center" | "scale", arguments=(Column(name=name),), options=options) if (
            not options
        ):
            state = design.encoder.states[expression.key]
            step = f"one standard deviation ({plain(state['unit'])}) more of {name}"
            return Reading(
                step if expression.function == "scale" else unit_step(design, name),
                1.0,
                state["shift"],
                " (its mean)",
            )
    return None


def baseline(design: Design, variable: Variable) -> str:
    """The condition under which the variable's columns are zero."""
    if is_factor(variable):
        shares_column = any(
            each is not variable and each.label in variable.columns
            for each in design.formula.predictors
        )
        name = variable.label if shares_column else factor_name(variable)
        return f"{name} is {design.encoder.levels(variable)[0]}"
    expression, found = variable.expression, reading(design, variable)
    if found and found.zero is not None:
        name = variable.columns[0]
        return f"{name} is {show_value(design, name, found.zero)}{found.zero_note}"
    match expression:
        case Call(function="bs" | "ns", arguments=(Column(name=name),)):
            low = design.encoder.states[expression.key]["bounds"][0]
            return f"{name} is {show_value(design, name, low)}"
        case Call(function="poly") if "mixing" in design.encoder.states[expression.key]:
            return f"the curve {variable.label} is at its average height"
    return f"{variable.label} is 0"


def factor_name(variable: Variable) -> str:
    return (
        variable.columns[0] if variable.is_column_as_factor(variable.columns[0]) else variable.label
    )


def with_interval(values: np.ndarray, level: float) -> tuple[str, str]:
    """An estimate, and its interval as a clause in brackets."""
    estimate, lower, upper = _numbers(values)
    return estimate, _clause(values, level, lower, upper)


def _clause(values: np.ndarray, level: float, lower: str, upper: str) -> str:
    return "" if np.isnan(values[1:]).any() else f" ({100 * level:g}% interval {lower} to {upper})"


def _numbers(values: np.ndarray) -> list[str]:
    """An estimate and its bounds. The long arm of a skewed interval mustn't round the rest away."""
    sd, arms = (values[2] - values[1]) / 4, np.abs(values[1:] - values[0])
    skewed = arms.max() > 2 * arms.min()
    return [number(each, min(sd, abs(each)) if skewed else sd, digits=3) for each in values]


def _percentages(values: np.ndarray) -> list[str]:
    """The same for percentage changes, each to the digits that its own size supports."""
    with np.errstate(divide="ignore", invalid="ignore"):
        sd_of_log = np.ptp(np.log1p(values[1:] / 100)) / 4

    def shown(value: float) -> str:
        left = 100 + value
        if left < 0.01:
            return "over 99.99%"
        sd = np.minimum(sd_of_log * left, min(left, max(abs(value), 10)))
        return number(value, left if left < 1 else sd, digits=3) + "%"

    return [shown(each) for each in values]


def outcome_name(design: Design) -> str:
    """What differences are spoken of: for a log outcome, the quantity inside the logarithm."""
    outcome = design.formula.outcome
    log = as_logarithm(design.formula.outcome.expression)
    if log and isinstance(log.inner, Column):
        return log.inner.name + (f" + {log.shift:g}" if log.shift else "")
    return outcome.label


def in_outcome_units(design: Design, values: np.ndarray) -> tuple[np.ndarray, str]:
    """Differences as they are best read: in percent if the outcome is a column's logarithm."""
    log = as_logarithm(design.formula.outcome.expression)
    return (log.percent(values), "%") if log and isinstance(log.inner, Column) else (values, "")


def difference(design: Design, values: np.ndarray, level: float) -> str:
    """Such as "0.61 higher kid_score (95% interval 0.49 to 0.72)"."""
    if values[0] == 0 and np.isnan(values[1]):
        return f"no difference in {outcome_name(design)}"
    values, unit = in_outcome_units(design, values)
    direction = "higher" if values[0] >= 0 else "lower"
    texts = _percentages(values) if unit else _numbers(values)
    size, lower, upper = (each.removeprefix("-") for each in texts)
    if values[1] < 0 < values[2]:
        lower, upper = f"{lower} lower", f"{upper} higher"
    elif values[0] < 0:
        lower, upper = upper, lower
    return f"{size} {direction} {outcome_name(design)}{_clause(values, level, lower, upper)}"
