"""From a formula's text to its structure."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from itertools import chain

from probreg.data.columns import LABELLED, Kind, NotNumbers, no_such_column
from probreg.formula.algebra import distinct
from probreg.formula.calls import CallReader
from probreg.formula.correlation import AR1, POSITION
from probreg.formula.expressions import (
    Call,
    Column,
    Constant,
    Variable,
    blaming,
    column_of,
    inside_factors,
    is_call,
    walk,
)
from probreg.formula.formula import Formula, Grouping, Part, Term
from probreg.formula.functions import BASES
from probreg.formula.grammar import Grammar, as_factor
from probreg.formula.tokens import Token, nesting, tokenise
from probreg.support.errors import ProbregError

_ALGEBRA = {*"+-*/:^()", "**", "%in%"}


def parse(
    text: str,
    columns: Collection[str],
    kind_of: Callable[[str], Kind],
    weights: str | None,
    grammar: Grammar,
    outcome: Variable | None = None,
    is_binary: bool = False,
    aside: Collection[str] = (),
) -> Formula:
    """Parse `text` against a table's columns. `kind_of` sees only those that it mentions.

    Given an `outcome`, the text is a formula for its log sigma, and starts with the ~.
    If the outcome `is_binary`, it may be labels. A dot leaves out the columns set `aside`.
    """
    tokens = tokenise(text)
    tildes = [position for position, token in enumerate(tokens) if token.text == "~"]
    is_sigma = outcome is not None
    if is_sigma and (tildes != [0] or len(tokens) < 2):
        raise ProbregError(f'`sigma` is a formula with no outcome, as in "~ x"; got {text!r}.')
    if not is_sigma and (len(tildes) != 1 or tildes[0] in (0, len(tokens) - 1)):
        raise ProbregError(
            f'A formula has an outcome, one ~ and predictors, as in "y ~ x"; got {text!r}.'
        )
    reader = _Reader(text, columns, kind_of, grammar)
    outcome = outcome or _outcome(reader.variable(tokens[: tildes[0]]), is_binary)
    if weights is not None and reader.column(weights).kind not in ("number", "logical"):
        raise NotNumbers(f"The weights {weights!r} must be numbers. Convert that column.", weights)
    algebra = list(reader.algebra(tokens[tildes[0] + 1 :]))

    others = []
    if any(token.text == "." for token in algebra):
        excluded = {weights, *outcome.columns, *aside}
        excluded.update(name for each in reader.offsets.values() for name in each.columns)
        bars = (each for found in reader.bars.values() for each, _ in found)
        excluded.update(name for group in bars for each in group for name in each.columns)
        others = [reader.other(name) for name in columns if name not in excluded]
    with blaming(text):
        expanded, intercept = grammar.expand(algebra, others)

    terms, offsets, smooths = [], [], []
    groups: dict[frozenset[str], Grouping] = {}
    lines = [(reader.lines[names[0]],) for names in expanded if names[0] in reader.lines]
    for names in sorted(distinct([*expanded, *lines]).values(), key=len):
        if len(names) > 1 and any(name in reader.bars or name in reader.lines for name in names):
            raise ProbregError(
                f"A group-level term or a smooth can't be part of an interaction, in {text!r}. Put "
                "the interaction inside the bar, or use ns(x, 4) for a curve that differs by level."
            )
        if names[0] in reader.bars:
            for variables, part in reader.bars[names[0]]:
                key = frozenset(each.expression.key for each in variables)
                earlier = groups.get(key, Grouping(variables, ()))
                groups[key] = earlier._replace(parts=(*earlier.parts, part))
        elif names[0] in reader.lines:
            smooths.append((reader.predictor(names[0]),))
        elif reader.offsets.keys().isdisjoint(names):
            terms.append(tuple(map(reader.predictor, names)))
        elif len(names) == 1:
            offsets.append(reader.offsets[names[0]])
        else:
            raise ProbregError(f"An offset can't be part of an interaction, in {text!r}.")
    if len(offsets) < len(reader.offsets):
        raise ProbregError("An offset can't be removed with -. Write + offset(-x) to subtract x.")
    if any(len(term) == 1 and term[0].label == outcome.label for term in terms):
        raise ProbregError(f"The outcome {outcome.label!r} is also a predictor. Remove it there.")
    if not terms and not intercept and not (is_sigma and offsets):
        raise ProbregError(f"{text!r} has no coefficients. Add a predictor or an intercept.")
    parts = (part for each in (*chain(*terms), *offsets) for part in walk(each.expression))
    inner = list(walk(outcome.expression))[:-1]
    if any(is_call(each, "cbind") for each in (*parts, *inner)):
        raise ProbregError(
            f"cbind(successes, failures) can only be the whole outcome, in {text!r}."
        )
    mentioned = {name: reader.kinds[name] for name in columns if name in reader.kinds}
    return Formula(
        text,
        outcome,
        (*terms, *smooths),
        tuple(offsets),
        intercept,
        weights,
        mentioned,
        tuple(groups.values()),
    )


def with_noise(
    formula: Formula,
    sigma: str | None,
    correlation: AR1 | None,
    columns: Collection[str],
    kind_of: Callable[[str], Kind],
    grammar: Grammar,
) -> Formula:
    """The formula, with one for log sigma and a correlation."""
    mentioned, own = dict(formula.mentioned), None
    if sigma is not None:
        own = parse(
            sigma, columns, kind_of, formula.weights, grammar, formula.outcome, aside=[POSITION]
        )
        if own.is_mixed:
            raise ProbregError(
                f"sigma={sigma!r} can't hold groups or smooths. Use a factor, or ns(x, 3)."
            )
        if shared := own.inputs.keys() & {*formula.outcome.columns} - formula.inputs.keys():
            raise ProbregError(
                f"sigma={sigma!r} uses the outcome's own column {shared.pop()!r}, which no "
                "prediction could know. Use the predictors that make the outcome large."
            )
        mentioned |= own.mentioned
    for name in correlation.columns if correlation else ():
        if name not in columns:
            raise no_such_column(name, dict.fromkeys(columns))
        mentioned[name] = kind_of(name)
    if correlation and mentioned[correlation.clock] in (*LABELLED, "logical"):
        raise NotNumbers(
            f"The time {correlation.time!r} must hold numbers or dates, which say how far apart "
            "rows are. Convert it, as with pandas.to_datetime.",
            correlation.time,
        )
    return replace(formula, sigma=own, correlation=correlation, mentioned=mentioned)


class _Reader:
    """Replaces each name or call by its key, as a placeholder, and remembers its variable."""

    def __init__(
        self, text: str, columns: Collection[str], kind_of: Callable[[str], Kind], grammar: Grammar
    ) -> None:
        self._text, self._columns, self._kind_of = text, columns, kind_of
        self._grammar = grammar
        self._calls = CallReader(columns, self.column, grammar)
        self._variables: dict[str, Variable | str] = {}
        self._predictors: dict[str, Variable] = {}
        self.kinds: dict[str, Kind] = {}
        self.offsets: dict[str, Variable] = {}
        self.bars: dict[str, list[tuple[Term, Part]]] = {}
        #: The placeholder of each smooth's straight line.
        self.lines: dict[str, str] = {}

    def column(self, name: str) -> Column:
        if name not in self._columns:
            raise no_such_column(name, dict.fromkeys(self._columns))
        if name not in self.kinds:
            self.kinds[name] = self._kind_of(name)
        return Column(name, self.kinds[name])

    def other(self, name: str) -> str:
        """A column's placeholder. Its kind is read only if it stays among the terms."""
        return self._placeholder(f"`{name}`", name)

    def predictor(self, placeholder: str) -> Variable:
        """The variable that a placeholder stands for. Text and logical predictors are factors."""
        if placeholder not in self._predictors:
            found = self._variables[placeholder]
            if isinstance(found, str):
                label = "`Intercept`" if found == "Intercept" else found
                found = Variable(label, self.column(found))
            expression = found.expression
            if expression.kind in (*LABELLED, "logical") and not is_call(expression, "factor"):
                expression = as_factor(expression, explicit=False)
            self._predictors[placeholder] = Variable(found.label, expression)
        return self._predictors[placeholder]

    def algebra(self, tokens: list[Token]) -> Iterator[Token]:
        depths, position = nesting(tokens), 0
        while position < len(tokens):
            token, end = tokens[position], position + 1
            if token.text == "(" and (bar := _bar_in(tokens, depths, position)):
                end = depths.index(depths[position] - 1, end) + 1
                yield token._replace(
                    kind="variable", text=self._bar(tokens[position:end], bar - position)
                )
            elif token.name is None:
                yield self._operator(token)
            elif end < len(tokens) and tokens[end].text == "(":
                end = depths.index(depths[position], end) + 1
                yield token._replace(kind="variable", text=self._call(tokens[position:end]))
            else:
                self.column(token.name)
                yield token._replace(kind="variable", text=self.other(token.name))
            position = end

    def _bar(self, tokens: list[Token], bar: int) -> str:
        """`tokens` include the parentheses, and `bar` is a position among them."""
        written = self._text[tokens[0].start : tokens[-1].end]
        sides = [list(self.algebra(each)) for each in (tokens[1:bar], tokens[bar + 1 : -1])]
        with blaming(written):
            if any(
                each.text == "."
                or each.text in self.bars
                or each.text in self.lines
                or each.text in self.offsets
                for side in sides
                for each in side
            ):
                raise ProbregError("a bar can't hold a dot, an offset, a smooth or another bar")
            (left, intercept), (right, _) = (self._grammar.expand(each, []) for each in sides)
            if not right or not (left or intercept):
                raise ProbregError(
                    "it needs terms on its left and groups on its right, as in (1 | g)"
                )
            terms = tuple(tuple(map(self.predictor, names)) for names in sorted(left, key=len))
            groups = [tuple(map(self._label, names)) for names in right]
        part = Part(terms, intercept, correlated=tokens[bar].text == "|")
        placeholder = "".join(each.text for each in tokens)
        self.bars[placeholder] = [(each, part) for each in groups]
        return placeholder

    def _label(self, placeholder: str) -> Variable:
        """A variable whose values name groups, however many there are."""
        found = self.predictor(placeholder)
        if is_call(found.expression, *BASES):
            raise ProbregError(f"{found.label} has several columns, so it can't name groups")
        inner = inside_factors(found.expression)
        return Variable(column_of(inner) or found.label, inner)

    def _operator(self, token: Token) -> Token:
        if token.text == ".":
            return token._replace(kind="variable")
        if token.kind == "number" or token.text in _ALGEBRA:
            return token
        hint = "Terms are joined by + - * / : ^ and %in%; arithmetic goes inside I(...)."
        if token.kind == "string":
            hint = "A name with spaces or symbols goes in backticks."
        if token.text in ("|", "||"):
            hint = "A group-level term has one bar, in parentheses of its own, as in (1 + x | g)."
        raise ProbregError(f"Unexpected {token.text} in {self._text!r}. {hint}")

    def _call(self, tokens: list[Token]) -> str:
        if tokens[0].text != "offset":
            variable = self.variable(tokens)
            if is_call(call := variable.expression, "s"):
                ends = (
                    at
                    for at, depth in enumerate(nesting(tokens))
                    if depth + (tokens[at].text != ",") == 1
                )
                inner = self.variable(tokens[2 : next(at for at in ends if at)])
                self.lines[call.key] = self._placeholder(inner.expression.key, inner)
            return self._placeholder(call.key, variable)
        variable = _numeric(self.variable(tokens, skip=1), "offset")
        placeholder = self._placeholder(f"offset({variable.expression.key})", variable)
        self.offsets[placeholder] = variable
        return placeholder

    def variable(self, tokens: list[Token], skip: int = 0) -> Variable:
        if len(tokens) == 1 and tokens[0].name:
            return Variable(tokens[0].name, self.column(tokens[0].name))
        label = self._text[tokens[0].start : tokens[-1].end]
        with blaming(label):
            expression = self._calls.read(tokens[skip:])
            if isinstance(expression, Constant):
                raise ProbregError("it uses no column. A test goes in I(), as in I(x %in% c(1, 2))")
        return Variable(label, expression)

    def _placeholder(self, key: str, variable: Variable | str) -> str:
        self._variables.setdefault(key, variable)
        return key


def _bar_in(tokens: list[Token], depths: list[int], opening: int) -> int | None:
    """The position of a bar directly within these parentheses."""
    inside = range(opening, depths.index(depths[opening] - 1, opening))
    bars = (at for at in inside if tokens[at].text in ("|", "||") and depths[at] == depths[opening])
    return next(bars, None)


def _outcome(variable: Variable, is_binary: bool) -> Variable:
    found = variable.expression
    if not is_binary or found.kind not in LABELLED:
        return _numeric(variable, "outcome")
    factor = found if is_call(found, "factor") else as_factor(found, explicit=True)
    return Variable(variable.label, Call("second level", (factor,), "number", {}))


def _numeric(variable: Variable, role: str) -> Variable:
    if variable.expression.kind in LABELLED or is_call(variable.expression, *BASES):
        advice = 'For two values, such as yes and no, use family="bernoulli". ' * (
            role == "outcome"
        )
        raise NotNumbers(
            f"The {role} {variable.label!r} must be one column of numbers. {advice}If it is meant "
            f"to be numbers, as.numeric({variable.label}) converts it or names the value that "
            f'is not one. For 0 or 1, write I({variable.label} == "level").',
            column_of(variable.expression),
        )
    return variable
