"""What a formula meant in format 1, which saved only its text, as current expressions.

There `%in%` bound as loosely as a comparison and matched labels, 1 was a term like any other,
`round` was NumPy's, and `ifelse` had the kind of its last argument.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import groupby

from probreg.data.columns import LABELLED, Kind
from probreg.formula.algebra import Algebra, Product, Terms, distinct, left_to_right
from probreg.formula.expressions import Call, Constant, Expression, States, Value
from probreg.formula.factors import as_tuple
from probreg.formula.formula import Formula
from probreg.formula.grammar import Grammar, call
from probreg.formula.parser import parse
from probreg.formula.syntax import PRECEDENCE, Node, read_tree
from probreg.formula.tokens import Token

_ONE = Token("number", "1", 0, 0)
_PLUS, _MINUS = (Token("symbol", sign, 0, 0) for sign in "+-")


def read(
    text: str, columns: dict[str, Kind], weights: str | None, states: States
) -> tuple[Formula, States]:
    """The formula, and its states under the keys that its calls now have."""
    formula = parse(text, columns, columns.__getitem__, weights, _FirstGrammar())
    renamed = {}

    def translate(written: Expression) -> Expression:
        if not isinstance(written, Call):
            return written
        meant = _meaning(replace(written, arguments=tuple(map(translate, written.arguments))))
        if written.key in states:
            renamed[meant.key] = states[written.key]
        return meant

    now = {each: replace(each, expression=translate(each.expression)) for each in formula.variables}
    terms = tuple(tuple(now[each] for each in term) for term in formula.terms)
    offsets = tuple(now[each] for each in formula.offsets)
    return replace(formula, outcome=now[formula.outcome], terms=terms, offsets=offsets), renamed


class _FirstGrammar(Grammar):
    precedence = PRECEDENCE | {"%in%": PRECEDENCE["=="]}

    def expand(self, tokens: list[Token], others: list[str]) -> tuple[list[Product], bool]:
        # A formula began with "1 +", 0 stood for "- 1", and a run of signs was multiplied out.
        spelt = [_ONE, _PLUS]
        for token in tokens:
            spelt += [_MINUS, _ONE] if token.text == "0" else [token]
        merged: list[Token] = []
        for are_signs, run in groupby(spelt, lambda token: token.text in ("+", "-")):
            if are_signs:
                merged.append(_MINUS if sum(each.text == "-" for each in run) % 2 else _PLUS)
            else:
                merged += run
        tree = read_tree(merged, PRECEDENCE | {"sign": PRECEDENCE["*"]})
        products = _terms(tree, others).values()
        terms = dict.fromkeys(tuple(name for name in each if name != "1") for each in products)
        return list(filter(None, terms)), () in terms

    def number(self, text: str) -> float:
        return float(text)

    def call(self, name: str, /, *arguments: Expression, **named: Expression) -> Expression:
        if name == "!":
            name, arguments = "==", (*arguments, Constant(0.0))
        found = call(name, arguments, named)
        if name == "ifelse" and isinstance(found, Call):
            last = found.arguments[-1]
            return replace(found, kind="number" if _is_flag(last) else last.kind)
        return found

    def join(self, items: Iterable[Value]) -> Constant:
        return Constant(tuple(items))


def _terms(tree: Node, others: list[str]) -> Terms:
    first, steps = left_to_right(tree)
    text = first.token.text
    if first.form == "prefix":
        terms = _terms(first.parts[0], others) if text == "+" else {}
    else:
        terms = distinct([name] for name in (others if text == "." else [text]))
    for operator, node in steps:
        if operator == "^":
            terms = Algebra().power(terms, int(left_to_right(node)[0].token.text))
        else:
            terms = Algebra().combine(operator, terms, _terms(node, others))
    return terms


def _meaning(written: Call) -> Call:
    match written.function, written.arguments:
        case "%in%", (x, choices):
            return replace(written, arguments=(x, _matchable(choices, x.kind in LABELLED)))
        case "==" | "!=", sides if any(each.kind in LABELLED for each in sides):
            labels = (Constant(each.key) if _is_flag(each) else each for each in sides)
            return replace(written, arguments=tuple(labels))
        case "round", (x, Constant(value=int() | float() as digits)):
            there, back = "*/" if digits >= 0 else "/*"
            unit = Constant(10.0 ** abs(int(digits)))
            whole = Call("round", (Call(there, (x, unit), "number", {}),), "number", {})
            return Call(back, (whole, unit), "number", {})
    return written


def _is_flag(expression: Expression) -> bool:
    return isinstance(expression, Constant) and isinstance(expression.value, bool)


def _matchable(choices: Expression, text: bool) -> Constant:
    """TRUE matched only the text "True", and text only the number that it spelt exactly.

    A column or an inner list matched nothing.
    """
    given = choices.value if isinstance(choices, Constant) else ()
    found: list[str | float] = []
    for each in as_tuple(given):
        if isinstance(each, float):
            found.append(each)
        elif text:
            found.append(str(each))
        else:
            with suppress(ValueError):
                number = float(str(each))
                found += [number] * (each == str(int(number) if number.is_integer() else number))
    return Constant(tuple(found))
