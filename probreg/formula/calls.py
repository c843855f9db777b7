"""Read R's arithmetic and function calls into an expression tree."""

import inspect
from collections.abc import Callable, Container, Iterable
from itertools import chain
from typing import Any

from probreg.data.columns import LABELLED, Kind, NotNumbers
from probreg.formula.algebra import Product, expand
from probreg.formula.expressions import Call, Column, Constant, Expression, column_of
from probreg.formula.factors import Source
from probreg.formula.functions import BASES, CALLABLE, FUNCTIONS, SYNONYMS
from probreg.formula.syntax import PRECEDENCE, Node, read_tree
from probreg.formula.tokens import NAMED_CONSTANTS, Token
from probreg.support import limits
from probreg.support.errors import ProbregError

Value = bool | float | str | tuple
_FLAG_WORDS: dict[Value, bool] = {"TRUE": True, "True": True, "FALSE": False, "False": False}
_SYMBOLS = {*PRECEDENCE, "**", "&&", "||", *"()[],="} - {":"}
_TREATMENT = ("Treatment", "contr.treatment")
_OPTION_SYNONYMS = {"reference": "ref", "Boundary.knots": "boundary_knots"}


class Grammar:
    """What a formula's symbols mean. The reader of an older saved fit overrides it."""

    precedence = PRECEDENCE

    def number(self, text: str) -> float:
        return float(text)

    def expand(self, tokens: list[Token], others: list[str]) -> tuple[list[Product], bool]:
        return expand(tokens, others)

    def call(
        self,
        name: str,
        *arguments: Expression,
        named: dict[str, Expression] | None = None,
        asked: bool = True,
    ) -> Expression:
        """The call, with R's conversions between flags, numbers and text."""
        function = CALLABLE[name]
        if name == "%in%" and not isinstance(arguments[1], Constant):
            raise ProbregError("%in% needs constants on its right, as in x %in% c(1, 2)")
        if name in ("==", "!=", "%in%") and any(map(_holds_flags, arguments)):
            arguments = _converted(arguments, lambda value: _FLAG_WORDS.get(value, value))
        elif function.returns == "text":
            arguments = tuple(call("factor", x) if x.kind == "logical" else x for x in arguments)
        elif not (function.takes_text or function.learn):
            arguments = _converted(arguments, lambda x: float(x) if isinstance(x, bool) else x)
        found = call(name, *arguments, named=named, asked=asked)
        if function.returns == "logical" and isinstance(found, Constant) and found.value in (0, 1):
            return Constant(bool(found.value))
        return found

    def join(self, items: Iterable[Value]) -> Constant:
        """The list c(...), into which inner lists are flattened."""
        lists = (each if isinstance(each, tuple) else (each,) for each in items)
        return Constant(tuple(chain.from_iterable(lists)))


class CallReader:
    """Reads expressions whose columns are `known`; `column` gives each one's node."""

    def __init__(
        self, known: Container[str], column: Callable[[str], Column], grammar: Grammar
    ) -> None:
        self._known, self._column, self._grammar = known, column, grammar

    def read(self, tokens: list[Token]) -> Expression:
        way_out = "Compute it as a column first"
        limits.require(len(tokens), limits.EXPRESSION_TOKENS, "words and symbols", way_out)
        for token in tokens:
            if token.kind == "symbol" and token.text not in _SYMBOLS:
                raise ProbregError(f"{token.text!r} has no meaning there. {way_out}")
        return self._node(read_tree(tokens, self._grammar.precedence))

    def _node(self, node: Node) -> Expression:
        text = node.token.text
        match node.form:
            case "leaf":
                return self._leaf(node.token)
            case "prefix" if text != "!":
                return self._grammar.call(text, Constant(0.0), self._node(node.parts[0]))
            case "prefix" | "infix":
                return self._grammar.call(text, *map(self._node, node.parts))
            case "call" if text != "c":
                return self._call(text, node.parts)
            case "call" | "list":
                return self._grammar.join(_constant(self._node(item)) for item in node.parts)
        raise ProbregError(f"a list can't have names, such as {text}=")

    def _leaf(self, token: Token) -> Expression:
        if token.kind == "number":
            return Constant(self._grammar.number(token.text))
        if token.name is None:
            return Constant(token.text[1:-1])
        if token.text in NAMED_CONSTANTS and token.text not in self._known:
            return Constant(NAMED_CONSTANTS[token.text])
        return self._column(token.name)

    def _call(self, name: str, parts: tuple[Node, ...]) -> Expression:
        positional = [each for each in parts if each.form != "option"]
        references: list[Node] = []
        if SYNONYMS.get(name, name) == "factor" and len(positional) == 2:
            # C(g, Treatment("b")) and relevel(g, "b") both name a reference level.
            second = positional[1]
            if second.form == "call" and second.token.text in _TREATMENT:
                references = [
                    each.parts[0] if each.form == "option" else each for each in second.parts
                ]
                positional.pop()
            elif name == "relevel":
                references = [positional.pop()]
            elif second.token.name and second.token.text != "c":
                raise ProbregError(
                    "factors have treatment contrasts only. Choose the reference with ref=..., or "
                    "compare levels with `contrast`"
                )
        arguments = [self._node(each) for each in positional]
        options = {"ref": self._node(references[0])} if references else {}
        for each in parts:
            if each.form == "option":
                option = _OPTION_SYNONYMS.get(each.token.text, each.token.text)
                options[option] = self._node(each.parts[0])
        owner, _, method = name.rpartition(".")
        if owner in self._known and method in ("mean", "std", "median", "min", "max"):
            name, arguments = method, [self._column(owner), *arguments]
        name = SYNONYMS.get(name, name)
        if name == "as.numeric" and any(_is_factor_call(each) for each in arguments):
            name = "level number"  # as in R
        if name not in CALLABLE:
            raise ProbregError(
                f"{name}() isn't available there. Compute it as a column first, or use: "
                f"{', '.join(FUNCTIONS)}; offset(...) stands as a term of its own"
            )
        return self._grammar.call(name, *arguments, named=options)


def _constant(expression: Expression) -> Any:
    if not isinstance(expression, Constant):
        raise ProbregError("its options must be constants, not columns")
    return expression.value


def _is_factor_call(expression: Expression) -> bool:
    return isinstance(expression, Call) and expression.function == "factor"


def is_basis(expression: Expression) -> bool:
    return isinstance(expression, Call) and expression.function in BASES


def _holds_flags(expression: Expression) -> bool:
    if isinstance(expression, Call) and expression.function == "factor":
        return _holds_flags(expression.arguments[0])
    return expression.kind == "logical" and not isinstance(expression, Constant)


def _converted(
    arguments: tuple[Expression, ...], convert: Callable[[Value], Value]
) -> tuple[Expression, ...]:
    """Convert the constants, and the items of those that are lists."""

    def each(value: Value) -> Value:
        return tuple(map(convert, value)) if isinstance(value, tuple) else convert(value)

    return tuple(Constant(each(x.value)) if isinstance(x, Constant) else x for x in arguments)


def call(
    name: str,
    *arguments: Expression,
    named: dict[str, Expression] | None = None,
    asked: bool = True,
) -> Expression:
    """Check a call against its function's signature, and work it out if it is constant."""
    function, named = CALLABLE[name], named or {}
    options: dict[str, Any] = {}
    if function.learn:
        if not arguments or isinstance(arguments[0], Constant):
            raise ProbregError(f"{name}() needs a column as its first argument")
        given = {option: _constant(value) for option, value in named.items()}
        if name == "factor":
            given["source"] = Source(arguments[0].kind, explicit=asked)
        bound = inspect.signature(function.learn).bind(*map(_constant, arguments[1:]), **given)
        arguments, options = arguments[:1], dict(bound.arguments)
    else:
        arguments = inspect.signature(function.apply).bind(*arguments, **named).args
    for position, argument in enumerate(arguments):
        _check_argument(name, argument, lists_allowed=(name, position) == ("%in%", 1))
    if all(isinstance(argument, Constant) for argument in arguments):
        value = function.apply(*map(_constant, arguments))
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
    if is_basis(argument):
        raise ProbregError("poly, bs and ns give several columns, so they can't be an argument")
    if isinstance(argument, Constant) and isinstance(argument.value, tuple) and not lists_allowed:
        raise ProbregError("c(...) is only for options and %in%")
