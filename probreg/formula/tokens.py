"""The words and symbols of a formula."""

import re
from itertools import accumulate
from typing import NamedTuple

from probreg.support import limits
from probreg.support.errors import ProbregError

_TOKEN = re.compile(
    r"""(?P<string>"[^"]*"|'[^']*')
      | (?P<quoted>`[^`]+`)
      | (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
      | (?P<name>\.?[^\W\d][\w.]*)
      | (?P<symbol>%in%|::|\*\*|[<>=!]=|&&|\|\||\S)""",
    re.VERBOSE,
)


class Token(NamedTuple):
    kind: str
    text: str
    start: int
    end: int

    @property
    def name(self) -> str | None:
        """The column or function that it names, if it is a name."""
        return self.text.strip("`") if self.kind in ("name", "quoted") else None


def tokenise(formula: str) -> list[Token]:
    if not isinstance(formula, str):
        raise ProbregError(f'The formula must be text, such as "y ~ x", got {type(formula)}.')
    shorter = "Use `.` for all the other columns."
    limits.require(len(formula), limits.FORMULA_CHARACTERS, "characters in the formula", shorter)
    tokens = [Token(str(m.lastgroup), m.group(), *m.span()) for m in _TOKEN.finditer(formula)]
    if any(token.text == "::" for token in tokens):
        raise ProbregError(f"Write functions without their package, as in ns(x, 3): {formula!r}.")
    depths = [0, *nesting(tokens)]
    limits.require(
        max(depths), limits.FORMULA_NESTING, "nested parentheses", "Simplify the formula."
    )
    if min(depths) < 0 or depths[-1]:
        raise ProbregError(f"The parentheses don't match in {formula!r}.")
    return tokens


def nesting(tokens: list[Token]) -> list[int]:
    """The depth of parentheses after each token."""
    return list(accumulate((token.text == "(") - (token.text == ")") for token in tokens))


def column_names(formula: str) -> list[str]:
    """The names in a formula that are neither functions nor their options, without the data."""
    tokens = tokenise(formula)
    following = [token.text for token in tokens[1:]] + [""]
    names = [
        token.name
        for token, after in zip(tokens, following, strict=False)
        if token.name and after not in ("(", "=") and token.text not in NAMED_CONSTANTS
    ]
    return list(dict.fromkeys(names))


def uses_every_column(formula: str) -> bool:
    return any(token.text == "." for token in tokenise(formula))


NAMED_CONSTANTS = {
    **dict.fromkeys(("TRUE", "True", "T"), True),
    **dict.fromkeys(("FALSE", "False", "F"), False),
    **dict.fromkeys(("pi", "np.pi"), 3.141592653589793),
}
