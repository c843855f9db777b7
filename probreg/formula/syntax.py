"""Tokens to a tree, by the precedence of their operators. Terms and arithmetic share it."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from probreg.formula.tokens import Token
from probreg.support import limits
from probreg.support.errors import ProbregError

_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
# R's, loosest first. "sign" is a + or - with nothing on its left.
_RANKED = [
    ("|",),
    ("&",),
    ("!",),
    _COMPARISONS,
    ("+", "-"),
    ("*", "/"),
    ("%in%",),
    (":",),
    ("sign",),
    ("^",),
]
PRECEDENCE = {symbol: rank for rank, symbols in enumerate(_RANKED) for symbol in symbols}
_SYNONYMS = {"**": "^", "&&": "&", "||": "|"}
_END = Token("symbol", "", 0, 0)


class Node(NamedTuple):
    """`token` is the leaf itself, or the operator, function or option that heads `parts`."""

    form: Literal["leaf", "prefix", "infix", "call", "option", "list"]
    token: Token
    parts: tuple["Node", ...] = ()


def read_tree(tokens: list[Token], precedence: Mapping[str, int] = PRECEDENCE) -> Node:
    parser = _Parser(tokens, precedence)
    tree = parser.expression(0, depth=0)
    parser.expect("")
    return tree


class _Parser:
    """Precedence climbing. `_ahead` holds the unread tokens, the next one last."""

    def __init__(self, tokens: list[Token], precedence: Mapping[str, int]) -> None:
        spelt = [each._replace(text=_SYNONYMS.get(each.text, each.text)) for each in tokens]
        self._ahead, self._precedence = [_END, *reversed(spelt)], precedence

    def expect(self, symbol: str) -> None:
        if not self._accept(symbol):
            raise self._misplaced()

    def expression(self, loosest: int, depth: int) -> Node:
        way_out = "Simplify the formula"
        limits.require(depth, 4 * limits.FORMULA_NESTING, "nested operations", way_out)
        left, compared = self._operand(depth + 1), False
        while (rank := self._rank(self._ahead[-1])) >= loosest:
            if self._ahead[-1].text in _COMPARISONS:
                if compared:
                    raise ProbregError("comparisons don't chain. Join them with &")
                compared = True
            operator = self._ahead.pop()
            # Only ^ groups from the right.
            right = self.expression(rank + (operator.text != "^"), depth + 1)
            left = Node("infix", operator, (left, right))
        return left

    def _rank(self, token: Token) -> int:
        is_infix = token.kind == "symbol" and token.text != "!"
        return self._precedence.get(token.text, -1) if is_infix else -1

    def _operand(self, depth: int) -> Node:
        token = self._ahead[-1]
        if token.kind != "symbol":
            self._ahead.pop()
            if token.name and self._accept("("):
                return Node("call", token, self._items(")", depth))
            return Node("leaf", token)
        if self._accept("+") or self._accept("-") or self._accept("!"):
            rank = self._precedence["!" if token.text == "!" else "sign"]
            return Node("prefix", token, (self.expression(rank, depth),))
        if self._accept("["):
            return Node("list", token, self._items("]", depth))
        self.expect("(")
        first = self.expression(0, depth)
        if self._accept(","):
            return Node("list", token, (first, *self._items(")", depth)))
        self.expect(")")
        return first

    def _items(self, closer: str, depth: int) -> tuple[Node, ...]:
        items = []
        while not self._accept(closer):
            if self._ahead[-1].name and self._ahead[-2].text == "=":
                name, _ = self._ahead.pop(), self._ahead.pop()
                items.append(Node("option", name, (self.expression(0, depth),)))
            else:
                items.append(self.expression(0, depth))
            if self._ahead[-1].text != closer:
                self.expect(",")
        return tuple(items)

    def _accept(self, symbol: str) -> bool:
        found = self._ahead[-1].text == symbol
        if found:
            self._ahead.pop()
        return found

    def _misplaced(self) -> ProbregError:
        token = self._ahead[-1]
        place = "the end" if token is _END else f"character {token.start + 1}"
        return ProbregError(f"an operator, a comma or an operand is missing or extra at {place}")
