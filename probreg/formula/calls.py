"""Read R's arithmetic and function calls into an expression tree."""

from collections.abc import Callable, Container

from probreg.formula.expressions import Column, Constant, Expression, is_call
from probreg.formula.functions import CALLABLE, FUNCTIONS, SYNONYMS
from probreg.formula.grammar import Grammar, constant_value
from probreg.formula.syntax import PRECEDENCE, Node, read_tree
from probreg.formula.tokens import NAMED_CONSTANTS, Token
from probreg.support import limits
from probreg.support.errors import ProbregError

_SYMBOLS = {*PRECEDENCE, "**", "&&", "||", *"()[],="} - {":"}
_TREATMENT = ("Treatment", "contr.treatment")
_OPTION_SYNONYMS = {"reference": "ref", "Boundary.knots": "boundary_knots"}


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
                return self._grammar.join(constant_value(self._node(item)) for item in node.parts)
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
        if name == "as.numeric" and any(is_call(each, "factor") for each in arguments):
            name = "level number"  # as in R
        if name not in CALLABLE:
            raise ProbregError(
                f"{name}() isn't available there. Compute it as a column first, or use: "
                f"{', '.join(FUNCTIONS)}; offset(...) stands as a term of its own"
            )
        return self._grammar.call(name, *arguments, **options)
