"""How a transformed outcome relates to the column that it came from."""

import math
from dataclasses import replace
from functools import partial
from itertools import permutations
from typing import NamedTuple

import numpy as np

from probreg.data.columns import Rows
from probreg.formula.encoding import Encoder
from probreg.formula.expressions import Call, Constant, Expression, is_call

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
        """A difference on the log scale, as a percentage change in `inner + shift`."""
        with np.errstate(over="ignore"):
            return 100 * np.expm1(self.rate * difference)


def as_logarithm(expression: Expression) -> Logarithm | None:
    match expression:
        case Call(function="I", arguments=(inner,)):
            return as_logarithm(inner)
        case Call(function="log", arguments=(inner, Constant(value=float(base)))) if base > 1:
            rate, shift = math.log(base), 0.0
        case Call(function=name, arguments=(inner,)) if name in _LOG_BASES:
            rate, shift = math.log(_LOG_BASES[name]), float(name == "log1p")
        case _:
            return None
    if is_call(inner, "+"):
        for rest, added in permutations(inner.arguments):
            if isinstance(added, Constant) and isinstance(added.value, int | float):
                return Logarithm(rest, rate, shift + added.value)
    return Logarithm(inner, rate, shift)


def outcome_slope(encoder: Encoder, spread: float, rows: Rows) -> np.ndarray:
    """d outcome / d column by row, for an outcome of one numeric column of about this spread."""
    outcome = encoder.formula.outcome
    (name,) = outcome.columns
    y = rows.columns[name]
    step = np.maximum(1e-6 * np.minimum(np.abs(y), spread), 4 * np.spacing(np.abs(y)))
    step[y == 0] = 1e-9 * spread
    above, below = (replace(rows, columns={name: each}) for each in (y + step, y - step))
    evaluate = partial(outcome.evaluate, outcome.expression, states=encoder.states)
    with np.errstate(all="ignore"):
        return (evaluate(above) - evaluate(below)) / ((y + step) - (y - step))
