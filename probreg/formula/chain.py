"""An expression as a chain of invertible functions of one column.

Each link is `scale * function(inner) + shift`. Sums and quotients of two links over the same
inner chain are links too, which covers a logit or a Box-Cox transformation written out.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from probreg.data.columns import LABELLED
from probreg.formula.expressions import Call, Column, Constant, Expression, States
from probreg.formula.functions import CALLABLE, STATISTICS

Span = Callable[[], np.ndarray]  # the column's least and greatest value


class NotInvertible(Exception):
    """The message says which part of the expression is at fault."""


@dataclass(frozen=True)
class Chain:
    """`scale * function(inner) + shift`. With no `inner`, the function's value is the column.

    The functions are "log", "exp", "tanh", "odd" (a power over the whole line) and "power" (of
    positive numbers). All increase, except a negative power.
    """

    function: str = ""
    inner: "Chain | None" = None
    power: float = 1.0
    scale: float = 1.0
    shift: float = 0.0

    @property
    def is_linear(self) -> bool:
        return self.inner is None

    @property
    def increases(self) -> bool:
        return (self.scale * self.power > 0) == (self.inner is None or self.inner.increases)

    @property
    def rate(self) -> float | None:
        """The change in the column's logarithm per unit of the chain, if that is constant."""
        if self.function != "log":
            return None
        link, per_log = self.inner, self.scale
        while link is not None:
            if link.shift or link.function not in ("", "power", "odd"):
                return None
            per_log *= link.power
            link = link.inner
        return 1 / per_log

    def apply(self, column: ArrayLike) -> np.ndarray:
        x = np.asarray(column, dtype=float) if self.inner is None else self.inner.apply(column)
        with np.errstate(all="ignore"):
            match self.function:
                case "log" | "exp" | "tanh":
                    x = getattr(np, self.function)(x)
                case "odd" | "power":
                    x = (x if self.function == "odd" else np.abs(x)) ** self.power
            return self.scale * x + self.shift

    def undo(self, value: ArrayLike) -> np.ndarray:
        """The column's value. A value that the chain can't reach gives the column's limit."""
        x = np.asarray(value, dtype=float)
        if (self.scale, self.shift) != (1, 0):
            x = (x - self.shift) / self.scale
        with np.errstate(all="ignore"):
            match self.function:
                case "log":
                    x = np.exp(x)
                case "exp":
                    x = np.log(x.clip(0))
                case "tanh":
                    x = np.arctanh(x.clip(-1, 1))
                case "odd":
                    x = np.sign(x) * np.abs(x) ** (1 / self.power)
                case "power":
                    x = np.abs(x.clip(0)) ** (1 / self.power)  # abs, as 1 / -0.0 is -inf
        return x if self.inner is None else self.inner.undo(x)

    def times(self, factor: float, plus: float = 0.0) -> "Chain":
        return replace(self, scale=self.scale * factor, shift=self.shift * factor + plus)

    def is_line_in(self, other: "Chain") -> bool:
        return replace(self, scale=other.scale, shift=other.shift) == other


def column_in(expression: Expression) -> str | None:
    """The first column whose own values reach the expression, and not only a statistic of them."""
    if isinstance(expression, Call) and expression.function not in STATISTICS:
        return next(filter(None, map(column_in, expression.arguments)), None)
    return expression.name if isinstance(expression, Column) else None


def chain_of(expression: Expression, states: States, span: Span) -> Chain:
    """`span` is called only for a function that is invertible on one side of zero."""
    reader = _Reader(states, span, set())
    try:
        found = reader.read(expression)
    except ArithmeticError:
        raise NotInvertible("it doesn't change with its column") from None
    if len(reader.columns) > 1:
        raise NotInvertible("it reads more than one column")
    if not isinstance(found, Chain):
        raise NotInvertible("it doesn't change with its column")
    return found


@dataclass(frozen=True)
class _Reader:
    states: States
    span: Span
    columns: set[str]

    def read(self, part: Expression) -> Chain | float:
        if isinstance(part, Column):
            if part.kind in LABELLED:
                raise NotInvertible("it reads text")
            self.columns.add(part.name)
            return Chain()
        if isinstance(part, Constant):
            if isinstance(part.value, bool | str | tuple):
                raise NotInvertible("it isn't arithmetic")
            return float(part.value)
        if part.function in STATISTICS:
            return float(self.states[part.key]["value"])
        arguments = [self.read(each) for each in part.arguments]
        if not any(isinstance(each, Chain) for each in arguments):
            function = CALLABLE[part.function]
            return float(function.apply(*arguments, **self.states.get(part.key, {})))
        found = self._call(part, *arguments)
        return found if found.scale else found.shift

    def _call(self, part: Call, *arguments: Chain | float) -> Chain:
        match (part.function, *arguments):
            case "I" | "as.numeric", Chain() as x:
                return x
            case "center" | "scale", Chain() as x:
                state = self.states[part.key]
                return x.times(1 / state["unit"], -state["shift"] / state["unit"])
            case "log" | "exp" | "tanh" as name, Chain() as x:
                return Chain(name, x)
            case "log", Chain() as x, float(base):
                return Chain("log", x, scale=1 / math.log(base))
            case "log2" | "log10" as name, Chain() as x:
                return Chain("log", x, scale=1 / math.log(int(name[3:])))
            case "log1p", Chain() as x:
                return Chain("log", x.times(1, 1))
            case "expm1", Chain() as x:
                return Chain("exp", x, shift=-1)
            case "sqrt", Chain() as x:
                return self._power(x, 0.5)
            case "abs", Chain() as x:
                return x.times(self._sign(x))
            case "^", Chain() as x, float(power) if power:
                return self._power(x, power)
            case "^", float(base), Chain() as x if base > 0 and base != 1:
                return Chain("exp", x.times(math.log(base)))
            case ("*", Chain() as x, float(factor)) | ("*", float(factor), Chain() as x):
                return x.times(factor)
            case ("+", Chain() as x, float(added)) | ("+", float(added), Chain() as x):
                return x.times(1, added)
            case "-", Chain() as x, float(taken):
                return x.times(1, -taken)
            case "-", float(start), Chain() as x:
                return x.times(-1, start)
            case "+" | "-" as name, Chain() as x, Chain() as other:
                return self._sum(x, other.times(1 if name == "+" else -1))
            case "/", Chain() as x, float(divisor):
                return x.times(1 / divisor)
            case "/", float(top), Chain() as x:
                return self._power(x, -1).times(top)
            case "/", Chain() as top, Chain() as x:
                return self._quotient(top, x)
        raise NotInvertible(f"its {part.function!r} can't be undone")

    def _sum(self, a: Chain, b: Chain) -> Chain:
        if a.is_line_in(b):
            return replace(a, scale=a.scale + b.scale, shift=a.shift + b.shift)
        if a.inner and b.inner and a.function == b.function == "log" and a.scale == -b.scale:
            return replace(a, inner=self._quotient(a.inner, b.inner), shift=a.shift + b.shift)
        raise NotInvertible("it adds two different functions")

    def _quotient(self, top: Chain, bottom: Chain) -> Chain:
        if not top.is_line_in(bottom):
            raise NotInvertible("it divides two different functions")
        whole = top.scale / bottom.scale
        return self._power(bottom, -1).times(top.shift - whole * bottom.shift, whole)

    def _power(self, x: Chain, power: float) -> Chain:
        if power == 1:
            return x
        if power > 0 and power % 2 == 1:
            return Chain("odd", x, power)
        # A fractional power was finite in every row, so its base was never negative.
        sign = 1.0 if power % 1 else self._sign(x)
        return Chain("power", x.times(sign), power, scale=sign**power)

    def _sign(self, x: Chain) -> float:
        ends = x.apply(self.span())
        if np.isnan(ends).any():
            raise NotInvertible("that needs the data's range, which wasn't saved with this fit")
        if ends.min() < 0 < ends.max():
            raise NotInvertible("it turns back, or jumps, within the data's range")
        return 1.0 if ends.max() > 0 else -1.0
