"""R's algebra of terms, over placeholders for the variables."""

from collections.abc import Iterable
from itertools import chain

from probreg.formula.syntax import Node, read_tree
from probreg.formula.tokens import Token
from probreg.support import limits
from probreg.support.errors import ProbregError

Product = tuple[str, ...]
# An ordered set in which a:b and b:a are one term, spelt as it first appeared.
Terms = dict[frozenset[str], Product]


def expand(tokens: list[Token], others: list[str]) -> tuple[list[Product], bool]:
    """The terms, and whether there is an intercept. `others` are what a dot stands for."""
    expansion = _Expansion(others)
    return list(expansion.terms(read_tree(tokens), adding=True).values()), expansion.intercept


def distinct(products: Iterable[Iterable[str]]) -> Terms:
    terms: Terms = {}
    for each in products:
        product = tuple(dict.fromkeys(each))
        terms.setdefault(frozenset(product), product)
    return terms


def left_to_right(tree: Node) -> tuple[Node, list[tuple[str, Node]]]:
    """The first operand, then each operator with its right side. A long sum can't be recursed."""
    steps = []
    while tree.form == "infix":
        steps.append((tree.token.text, tree.parts[1]))
        tree = tree.parts[0]
    return tree, steps[::-1]


class Algebra:
    """The operators, which together may form only so many products."""

    def __init__(self) -> None:
        self._products = 0

    def combine(self, operator: str, left: Terms, right: Terms) -> Terms:
        """Apply an operator. This may change `left`, so that a long sum takes linear time."""
        match operator:
            case "+":
                left.update({key: each for key, each in right.items() if key not in left})
            case "-":
                for key in right:
                    left.pop(key, None)
            case ":":
                return self._interact(left, right)
            case "%in%":
                return self._interact(left, _joined(right))
            case "*":
                products = self._interact(left, right)
                return self.combine("+", self.combine("+", left, right), products)
            case "/":
                return self.combine("+", left, self._interact(_joined(left), right))
        return left

    def power(self, terms: Terms, degree: int) -> Terms:
        result = terms
        for _ in range(min(degree, len(terms)) - 1):
            result = self._interact(terms, result)
        return result

    def _interact(self, left: Terms, right: Terms) -> Terms:
        self._count(len(left) * len(right))
        return distinct(a + b for a in left.values() for b in right.values())

    def _count(self, products: int) -> None:
        self._products += products
        way_out = "Use fewer interactions."
        limits.require(self._products, limits.FORMULA_TERMS, "products to expand", way_out)


def _joined(terms: Terms) -> Terms:
    return distinct([chain.from_iterable(terms.values())])


class _Expansion(Algebra):
    """As in R, 0 and 1 aren't terms: wherever they stand, the last one decides the intercept."""

    def __init__(self, others: list[str]) -> None:
        super().__init__()
        self._others = distinct([name] for name in others)
        self.intercept = True

    def terms(self, tree: Node, adding: bool) -> Terms:
        first, steps = left_to_right(tree)
        terms = self._operand(first, adding)
        for operator, node in steps:
            if operator == "^":
                terms = self.power(terms, _degree(node))
                continue
            right = self.terms(node, adding != (operator == "-"))
            # R would silently drop the a of a:1 and of 1 * a.
            if (operator in ("*", "/") and right and not terms) or (
                operator in (":", "%in%") and bool(terms) != bool(right)
            ):
                raise ProbregError(
                    f"one side of {operator} has no variable. Give 0, 1 and removed terms a place "
                    "of their own, as in 0 + a:b - c"
                )
            terms = self.combine(operator, terms, right)
        return terms

    def _operand(self, node: Node, adding: bool) -> Terms:
        token = node.token
        if node.form == "prefix":
            terms = self.terms(node.parts[0], adding != (token.text == "-"))
            return terms if token.text == "+" else {}
        if token.text == ".":
            self._count(len(self._others))
            return dict(self._others)
        if token.kind != "number":
            return distinct([[token.text]])
        if float(token.text) not in (0, 1):
            raise ProbregError(
                f"the number {token.text} stands as a term. Arithmetic goes inside I(...), as in "
                "I(2 * x)"
            )
        self.intercept = adding == bool(float(token.text))
        return {}


def _degree(node: Node) -> int:
    if not node.token.text.isdecimal() or not 1 <= float(node.token.text) < 100:
        raise ProbregError("^ needs a whole number from 1 to 99. Arithmetic goes inside I(...)")
    return int(float(node.token.text))
