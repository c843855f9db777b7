"""How a transformed outcome relates to the column that it came from."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from probreg.data.columns import Rows
from probreg.formula.encoding import Encoder
from probreg.formula.expressions import Call, Column, Constant, Expression

_LOG_BASES = {"log": math.e, "log1p": math.e, "log2": 2.0, "log10": 10.0}


class Logarithm(NamedTuple):
    """The expression log(inner + shift) / rate."""

    inner: Expression
    rate: float
    shift: float

    @property
    def is_of_column(self) -> bool:
        return isinstance(self.inner, Column) and not self.shift

    def undo(self, value: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.exp(self.rate * value) - self.shift

    def percent(self, difference: np.ndarray) -> np.ndarray:
        """A difference on the log scale, as a percentage change in `inner + shift`."""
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


def outcome_slope(encoder: Encoder, spread: float, rows: Rows) -> np.ndarray:
    """d outcome / d column by row, for an outcome of one numeric column of about this spread."""
    outcome = encoder.formula.outcome
    (name,) = outcome.columns
    y = rows.columns[name]
    step = np.maximum(1e-6 * np.minimum(np.abs(y), spread), 4 * np.spacing(np.abs(y)))
    step[y == 0] = 1e-9 * spread
    with np.errstate(all="ignore"):
        above, below = (
            outcome.evaluate(
                outcome.expression, replace(rows, columns={name: each}), encoder.states
            )
            for each in (y + step, y - step)
        )
        return (above - below) / ((y + step) - (y - step))
