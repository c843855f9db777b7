"""How a transformed outcome relates to the column that it came from."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from probreg.design.columns import Rows
from probreg.design.encoding import Encoder
from probreg.design.expressions import Call, Column, Constant, Expression

_LOG_BASES = {"log": math.e, "log1p": math.e, "log2": 2.0, "log10": 10.0}


class Logarithm(NamedTuple):
    """The expression log(inner + shift) / rate."""

    inner: Expression
    rate: float
    shift: float

    def undo(self, value: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.exp(self.rate * value) - self.shift

    def percent(self, difference: np.ndarray) -> np.ndarray:
        """A difference on the log scale, as a percentage change."""
        with np.errstate(over="ignore"):
            return 100 * np.expm1(self.rate * difference)


def as_logarithm(expression: Expression) -> Logarithm | None:
    match expression:
        case Call(function="I", arguments=(inner,)):
            return as_logarithm(inner)
        case Call(function="log", arguments=(inner, Constant(value=base))) if base > 1:
            rate, shift = math.log(base), 0.0
        case Call(function=name, arguments=(inner,)) if name in _LOG_BASES:
            rate, shift = math.log(_LOG_BASES[name]), float(name == "log1p")
        case _:
            return None
    match inner:
        case Call(
            function="+", arguments=(rest, Constant(value=added)) | (Constant(value=added), rest)
        ):
            return Logarithm(rest, rate, shift + added)
    return Logarithm(inner, rate, shift)


def log_jacobian(encoder: Encoder, rows: Rows) -> np.ndarray | None:
    """log |d outcome / d column| by row, or None unless it is a monotone function of one column."""
    outcome = encoder.formula.outcome
    if isinstance(outcome.expression, Column):
        return np.zeros(len(rows))
    if len(outcome.columns) != 1 or encoder.formula.used[outcome.columns[0]] != "number":
        return None
    (name,) = outcome.columns
    y = rows.columns[name]
    step = 1e-6 * np.where(y == 0, np.abs(y[y != 0]).min(initial=1.0), np.abs(y))
    with np.errstate(all="ignore"):
        above, below = (
            outcome.evaluate(
                outcome.expression, replace(rows, columns={name: y + each}), encoder.states
            )
            for each in (step, -step)
        )
        slope = (above - below) / (2 * step)
    return np.log(np.abs(slope)) if (slope > 0).all() or (slope < 0).all() else None
