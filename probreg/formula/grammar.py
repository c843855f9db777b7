"""What a formula's symbols and constants mean, and which calls are valid."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import chain

import pandas as pd

from probreg.data.columns import EXACT_INTEGERS, LABELLED, Kind, NotNumbers, Stored, convert
from probreg.formula.algebra import Product, expand
from probreg.formula.expressions import (
    Call,
    Column,
    Constant,
    Expression,
    Value,
    column_of,
    inside_factors,
    is_call,
)
from probreg.formula.factors import FactorInput, as_tuple
from probreg.formula.functions import BASES, CALLABLE
from probreg.formula.syntax import PRECEDENCE
from probreg.formula.tokens import Token
from probreg.support.errors import ProbregError

_EQUALITIES = ("==", "!=", "%in%")
_FLAG_WORDS: dict[Value, bool] = {"TRUE": True, "True": True, "FALSE": False, "False": False}


@dataclass(frozen=True)
class Grammar:
    """R's rules, with constants read as the table's values are: long IDs whole, times in `zone`.

    The reader of an older saved fit overrides it.
    """

    zone: str = "UTC"
    precedence = PRECEDENCE

    def number(self, text: str) -> float:
        return int(text) if text.isdigit() and EXACT_INTEGERS <= float(text) < 1e40 else float(text)

    def expand(self, tokens: list[Token], others: list[str]) -> tuple[list[Product], bool]:
        return expand(tokens, others)

    def call(self, name: str, /, *arguments: Expression, **named: Expression) -> Expression:
        match name, *arguments:
            case "as.Date", Constant(value=str(text)):
                days = convert(pd.Series([text], name=name), "date", Stored(zone=self.zone))
                return Constant(float(days[0]))
            case "-", Constant(value=0), Constant(value=int(value)) if _is_long(value):
                return Constant(-value)
            case "%in%", _, Column() | Call():
                raise ProbregError("%in% needs constants on its right, as in x %in% c(1, 2)")
        found = call(name, _coerced(name, _with_long_ids(name, arguments)), named)
        if isinstance(found, Constant):
            is_flag = CALLABLE[name].returns == "logical" and found.value in (0, 1)
            return Constant(bool(found.value)) if is_flag else found
        return replace(found, kind="date") if name == "as.Date" else found

    def join(self, items: Iterable[Value]) -> Constant:
        """The list c(...), into which inner lists are flattened."""
        return Constant(tuple(chain.from_iterable(map(as_tuple, items))))


def _is_long(value: object) -> bool:
    return any(map(_is_long, value)) if isinstance(value, tuple) else type(value) is int


def _with_long_ids(name: str, arguments: tuple[Expression, ...]) -> tuple[Expression, ...]:
    """Integers beyond float64 stay exact as a factor's levels, and are rounded for arithmetic."""
    if name in _EQUALITIES and any(_is_long(getattr(x, "value", None)) for x in arguments):
        return tuple(
            as_factor(x) if isinstance(x, Column) and x.kind == "number" else x for x in arguments
        )
    return arguments if name == "factor" else tuple(map(_rounded, arguments))


def _rounded(argument: Expression) -> Expression:
    if isinstance(argument, Constant) and type(argument.value) is int:
        return Constant(float(argument.value))
    return argument


def _coerced(name: str, arguments: tuple[Expression, ...]) -> tuple[Expression, ...]:
    """R's conversions between flags, numbers and text."""
    function = CALLABLE[name]
    if name in _EQUALITIES and any(map(_holds_flags, arguments)):
        return _converted(arguments, lambda value: _FLAG_WORDS.get(value, value))
    if function.returns == "text":
        return tuple(as_factor(x) if x.kind == "logical" else x for x in arguments)
    if function.takes_text or function.learn:
        return arguments
    return _converted(arguments, lambda x: float(x) if isinstance(x, bool) else x)


def _holds_flags(expression: Expression) -> bool:
    return inside_factors(expression).kind == "logical" and not isinstance(expression, Constant)


def _converted(
    arguments: tuple[Expression, ...], convert: Callable[[Value], Value]
) -> tuple[Expression, ...]:
    """Convert the constants, and the items of those that are lists."""

    def each(value: Value) -> Value:
        return tuple(map(convert, value)) if isinstance(value, tuple) else convert(value)

    return tuple(Constant(each(x.value)) if isinstance(x, Constant) else x for x in arguments)


def constant_value(expression: Expression) -> Value:
    if not isinstance(expression, Constant):
        raise ProbregError("its options must be constants, not columns")
    return expression.value


def as_factor(expression: Expression, explicit: bool = True) -> Expression:
    return call("factor", (expression,), {}, explicit)


def call(
    name: str,
    arguments: tuple[Expression, ...],
    named: dict[str, Expression],
    explicit: bool = True,
) -> Constant | Call:
    """Check a call against its function's signature, and work it out if it is constant."""
    function, options = CALLABLE[name], {}
    if function.learn:
        if not arguments or isinstance(arguments[0], Constant):
            raise ProbregError(f"{name}() needs a column as its first argument")
        given = {option: constant_value(value) for option, value in named.items()}
        if name == "factor":
            given["source"] = FactorInput(arguments[0].kind, explicit)
        bound = inspect.signature(function.learn).bind(*map(constant_value, arguments[1:]), **given)
        arguments, options = arguments[:1], dict(bound.arguments)
    else:
        arguments = inspect.signature(function.apply).bind(*arguments, **named).args
    for position, argument in enumerate(arguments):
        _check_argument(name, argument, lists_allowed=(name, position) == ("%in%", 1))
    if all(isinstance(argument, Constant) for argument in arguments):
        value = function.apply(*map(constant_value, arguments))
        return Constant(value if isinstance(value, str) else float(value))
    return Call(name, arguments, function.returns or _common_kind(arguments[-2:]), options)


def _common_kind(results: tuple[Expression, ...]) -> Kind:
    first, last = results[0].kind, results[-1].kind
    return last if first == last or last in LABELLED else "number"


def _check_argument(name: str, argument: Expression, lists_allowed: bool) -> None:
    if argument.kind in LABELLED and not CALLABLE[name].takes_text:
        way_out = "Convert it with as.numeric(...), or test its levels with == or %in% c(...)"
        if isinstance(argument, Constant):
            way_out = 'Write a number without quotes, and a date as as.Date("2021-01-31")'
        raise NotNumbers(
            f"{name} needs numbers, and {argument.key} is text or a factor. {way_out}",
            column_of(argument),
        )
    if is_call(argument, *BASES):
        raise ProbregError("poly, bs, ns and s give several columns, so they can't be an argument")
    if isinstance(argument, Constant) and isinstance(argument.value, tuple) and not lists_allowed:
        raise ProbregError("c(...) is only for options and %in%")
