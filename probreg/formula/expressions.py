"""Expressions over columns, as a tree that is interpreted and never run as code."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TypeGuard

import numpy as np
import pandas as pd

from probreg.data.columns import Kind, NotNumbers, Rows, Values, as_numbers
from probreg.formula.functions import CALLABLE
from probreg.formula.surveys import State
from probreg.support.errors import ProbregError

Value = bool | float | str | tuple
States = Mapping[str, State]


@dataclass(frozen=True, eq=False)
class Constant:
    value: Value

    @property
    def kind(self) -> Kind:
        if isinstance(self.value, bool):
            return "logical"
        return "text" if isinstance(self.value, str) else "number"

    @property
    def key(self) -> str:
        return repr(self.value)


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    kind: Kind

    @property
    def key(self) -> str:
        return f"`{self.name}`"


@dataclass(frozen=True, eq=False)
class Call:
    """A function of `arguments`. `options` are the constants from which it learns its state."""

    function: str
    arguments: tuple["Expression", ...]
    kind: Kind
    options: Mapping[str, Value]

    @cached_property
    def key(self) -> str:
        """The call whatever its spelling. Saved fits file its state under this key."""
        options = [f"{name}={value!r}" for name, value in self.options.items() if name != "source"]
        return f"{self.function}({', '.join([each.key for each in self.arguments] + options)})"


Expression = Constant | Column | Call


def walk(expression: Expression) -> Iterator[Expression]:
    """The expression and all its parts, innermost first."""
    if isinstance(expression, Call):
        for argument in expression.arguments:
            yield from walk(argument)
    yield expression


def column_of(expression: Expression) -> str | None:
    """Its name, if the expression is just a column."""
    return expression.name if isinstance(expression, Column) else None


def is_call(expression: Expression, *functions: str) -> TypeGuard[Call]:
    return isinstance(expression, Call) and expression.function in functions


def inside_factors(expression: Expression) -> Expression:
    """The expression without the calls of `factor` around it."""
    return inside_factors(expression.arguments[0]) if is_call(expression, "factor") else expression


@dataclass(frozen=True, eq=False)
class Variable:
    """An expression that stands whole in a formula, with the user's spelling of it."""

    label: str
    expression: Expression

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The table's columns that it reads."""
        parts = walk(self.expression)
        return tuple(dict.fromkeys(part.name for part in parts if isinstance(part, Column)))

    @property
    def spelling(self) -> str:
        """The label as it must be typed in a formula."""
        return spell(self.label) if self.label in self.columns else self.label

    def is_column_as_factor(self, name: str) -> bool:
        """Whether its levels are this column's own values."""
        return column_of(inside_factors(self.expression)) == name

    def values(self, rows: Rows, states: States) -> Values:
        """Its values in each row, all of them defined."""
        if isinstance(self.expression, Column):
            return self.evaluate(self.expression, rows, states)
        with blaming(self.label):
            return self.defined(self.expression, rows, states)

    def defined(self, part: Expression, rows: Rows, states: States) -> Values:
        """Evaluate a part of the expression, naming the first row in which it isn't finite."""
        values = self.evaluate(part, rows, states)
        good = values.codes >= 0 if isinstance(values, pd.Categorical) else np.isfinite(values)
        if not good.all():
            at = np.argwhere(~good)[0][0]
            inputs = ", ".join(f"{name} = {rows.columns[name][at]}" for name in self.columns)
            row = "" if rows.index[at] is None else f" in row {rows.index[at]},"
            raise ProbregError(
                f"it isn't finite{row} where {inputs}. "
                "Change the transformation, or leave such rows out"
            )
        return values

    def argument(self, call: Call, rows: Rows, states: States) -> Values:
        """What a learning call works on. A factor takes a column's levels, not their numbers."""
        if call.function == "factor" and (name := column_of(call.arguments[0])) is not None:
            return rows.columns[name]
        return self.defined(call.arguments[0], rows, states)

    def evaluate(self, part: Expression, rows: Rows, states: States) -> Values:
        if isinstance(part, Constant):
            return part.value
        if isinstance(part, Column):
            return as_numbers(rows.columns[part.name], part.kind)
        function = CALLABLE[part.function]
        if function.learn:
            return function.apply(self.argument(part, rows, states), **states[part.key])
        return function.apply(*[self.evaluate(each, rows, states) for each in part.arguments])


@contextmanager
def blaming(label: str) -> Iterator[None]:
    """Report an error in a formula's function as an error in the term that called it."""
    try:
        with np.errstate(all="ignore"):
            yield
    except NotNumbers as error:
        raise NotNumbers(f"Can't use {label!r}: {error}.", error.column) from None
    except (TypeError, ValueError, ArithmeticError) as error:
        raise ProbregError(f"Can't use {label!r}: {str(error).rstrip('.')}.") from None


def spell(column: str) -> str:
    return column if column.replace(".", "_").isidentifier() else f"`{column}`"
