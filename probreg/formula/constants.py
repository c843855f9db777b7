"""A formula's constants, read as its table's values are: long IDs whole, times in their zone."""

from dataclasses import dataclass, replace

import pandas as pd

from probreg.data.columns import EXACT_INTEGERS, Stored, convert
from probreg.formula.calls import Grammar
from probreg.formula.expressions import Call, Column, Constant, Expression

_EQUALITIES = ("==", "!=", "%in%")


@dataclass(frozen=True)
class TableGrammar(Grammar):
    zone: str = "UTC"

    def number(self, text: str) -> float:
        return int(text) if text.isdigit() and EXACT_INTEGERS <= float(text) < 1e40 else float(text)

    def call(
        self,
        name: str,
        *arguments: Expression,
        named: dict[str, Expression] | None = None,
        asked: bool = True,
    ) -> Expression:
        match name, *arguments:
            case "as.Date", Constant(value=str(text)):
                days = convert(pd.Series([text], name=name), "date", Stored(zone=self.zone))
                return Constant(float(days[0]))
            case "-", Constant(value=0), Constant(value=value) if _is_long(value):
                return Constant(-value)
        if name in _EQUALITIES and any(_is_long(getattr(x, "value", None)) for x in arguments):
            # Levels can tell such IDs apart, and floats can't.
            arguments = tuple(
                self.call("factor", x) if isinstance(x, Column) and x.kind == "number" else x
                for x in arguments
            )
        elif name != "factor":
            arguments = tuple(map(_rounded, arguments))
        found = super().call(name, *arguments, named=named, asked=asked)
        return (
            replace(found, kind="date") if name == "as.Date" and isinstance(found, Call) else found
        )


def _is_long(value: object) -> bool:
    return any(map(_is_long, value)) if isinstance(value, tuple) else type(value) is int


def _rounded(argument: Expression) -> Expression:
    if isinstance(argument, Constant) and type(argument.value) is int:
        return Constant(float(argument.value))
    return argument
