"""Read R's arithmetic and function calls into an expression tree."""

import ast
import inspect
from collections.abc import Callable, Container
from functools import reduce
from typing import Any

from probreg import limits
from probreg.design.columns import LABELLED, Kind, NotNumbers
from probreg.design.expressions import Call, Column, Constant, Expression, column_of
from probreg.design.factors import Source
from probreg.design.functions import BASES, CALLABLE, FUNCTIONS, SYNONYMS
from probreg.design.tokens import NAMED_CONSTANTS, Token
from probreg.errors import ProbregError

# Python's words for these have R's precedence; its own ^, & and | don't.
_AS_PYTHON = {"^": "**", "&": "and", "&&": "and", "|": "or", "||": "or", "!": "not", "%in%": "in"}
_OPERATORS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.Pow: "^",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.And: "&",
    ast.Or: "|",
    ast.In: "%in%",
}
_SYMBOLS = {*_AS_PYTHON, *_OPERATORS.values(), "**", *"()[],="}
_TREATMENT = ("Treatment", "contr.treatment")
_OPTION_SYNONYMS = {"reference": "ref", "Boundary.knots": "boundary_knots"}


class CallReader:
    """Reads expressions whose columns are `known`; `column` gives each one's node."""

    def __init__(self, known: Container[str], column: Callable[[str], Column]) -> None:
        self._known, self._column = known, column
        self._tokens: list[Token] = []

    def read(self, tokens: list[Token]) -> Expression:
        way_out = "Compute it as a column first"
        limits.require(len(tokens), limits.EXPRESSION_TOKENS, "words and symbols", way_out)
        self._tokens = tokens
        for token in tokens:
            if token.kind == "symbol" and token.text not in _SYMBOLS:
                raise ProbregError(f"{token.text!r} has no meaning there")
        # Python sees only operators and placeholders, never the user's words.
        source = " ".join(
            _AS_PYTHON.get(token.text, token.text) if token.kind == "symbol" else f"_{position}"
            for position, token in enumerate(tokens)
        )
        try:
            tree = ast.parse(source, mode="eval")
        except SyntaxError:
            raise ProbregError("an operator, a comma or an operand is missing or extra") from None
        return self._node(tree.body)

    def _token(self, placeholder: str) -> Token:
        return self._tokens[int(placeholder[1:])]

    def _node(self, node: ast.expr) -> Expression:
        match node:
            case ast.Name(id=placeholder):
                return self._leaf(self._token(placeholder))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                return call(_OPERATORS[type(op)], self._node(left), self._node(right))
            case ast.Compare(left=left, ops=[test], comparators=[right]) if (
                type(test) in _OPERATORS
            ):
                return call(_OPERATORS[type(test)], self._node(left), self._node(right))
            case ast.BoolOp(op=logic, values=values):
                name = _OPERATORS[type(logic)]
                return reduce(lambda a, b: call(name, a, b), map(self._node, values))
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return call("==", self._node(operand), Constant(0.0))
            case ast.UnaryOp(op=sign, operand=operand):
                return call(
                    "+" if isinstance(sign, ast.UAdd) else "-", Constant(0.0), self._node(operand)
                )
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return self._list(items)
            case ast.Call(func=ast.Name(id=placeholder)):
                return self._call(self._token(placeholder).text, node)
        raise ProbregError("only arithmetic, single comparisons and formula functions are allowed")

    def _leaf(self, token: Token) -> Expression:
        if token.kind == "number":
            return Constant(float(token.text))
        if token.name is None:
            return Constant(token.text[1:-1])
        if token.text in NAMED_CONSTANTS and token.text not in self._known:
            return Constant(NAMED_CONSTANTS[token.text])
        return self._column(token.name)

    def _list(self, items: list[ast.expr]) -> Constant:
        return Constant(tuple(_constant(self._node(item)) for item in items))

    def _call(self, name: str, node: ast.Call) -> Expression:
        if name == "c" and not node.keywords:
            return self._list(node.args)
        positional, named = list(node.args), list(node.keywords)
        references = []
        if SYNONYMS.get(name, name) == "factor" and len(positional) == 2:
            # C(g, Treatment("b")) and relevel(g, "b") both name a reference level.
            second = positional[1]
            if isinstance(second, ast.Call) and self._is_treatment(second.func):
                references = [*second.args, *(each.value for each in second.keywords)]
                positional.pop()
            elif name == "relevel":
                references = [positional.pop()]
            elif self._is_other_contrast(second):
                raise ProbregError(
                    "factors have treatment contrasts only. Choose the reference with ref=..., or "
                    "compare levels with `contrast`"
                )
        arguments = [self._node(each) for each in positional]
        options = {"ref": self._node(references[0])} if references else {}
        for keyword in named:
            if keyword.arg is None:
                raise ProbregError("** needs a number on its left")
            option = self._token(keyword.arg).text
            options[_OPTION_SYNONYMS.get(option, option)] = self._node(keyword.value)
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
        return call(name, *arguments, named=options)

    def _is_treatment(self, function: ast.expr) -> bool:
        return isinstance(function, ast.Name) and self._token(function.id).text in _TREATMENT

    def _is_other_contrast(self, node: ast.expr) -> bool:
        name = node.func if isinstance(node, ast.Call) else node
        return isinstance(name, ast.Name) and self._token(name.id).text != "c"


def _constant(expression: Expression) -> Any:
    if not isinstance(expression, Constant):
        raise ProbregError("its options must be constants, not columns")
    return expression.value


def _is_factor_call(expression: Expression) -> bool:
    return isinstance(expression, Call) and expression.function == "factor"


def is_basis(expression: Expression) -> bool:
    return isinstance(expression, Call) and expression.function in BASES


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
    kind: Kind = function.returns or arguments[-1].kind
    return Call(name, arguments, kind, options)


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
