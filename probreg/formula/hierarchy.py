"""How a design's columns are built from one another: levels of a factor, products and powers.

Another reference level, or another origin, adds lower-order columns to a term's own. What is
left of the term without them is the same in every coding.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from probreg.formula.encoding import CodedTerm, Encoder
from probreg.formula.expressions import Call, Column, Constant, Expression
from probreg.formula.formula import is_factor
from probreg.formula.functions import STATISTICS

Powers = Counter[str]  # of the expressions that aren't themselves products or powers
_ONE_CELL = sparse.csr_array([[1.0]])


class Effect(NamedTuple):
    """One numeric column, or none, across the cells of a term's factors.

    Attributes
    ----------
    columns, lower
        Positions among the slopes: its own, and those of its lower-order terms.
    cells : (columns, cells)
        Each cell, reference levels included, as a combination of `columns` and of `lower`.
    parts
        For an interaction whose variables all have main effects, the first column of each.
    """

    columns: np.ndarray
    lower: np.ndarray
    cells: sparse.csr_array
    parts: list[int]


class _Product(NamedTuple):
    term: CodedTerm
    columns: np.ndarray
    powers: Powers
    factors: dict[str, bool]  # whether each is contrasted
    parts: tuple[tuple[str, int], ...]  # each variable, and which of its columns


def compound_effects(encoder: Encoder) -> list[Effect]:
    """The effects whose columns depend on a reference level or an origin, lowest order first."""
    variables = [each.expression for term in encoder.terms for each in term.variables]
    if len(variables) == len(encoder.terms) and all(isinstance(each, Column) for each in variables):
        return []
    products = sorted(
        (each for term in encoder.terms for each in _products(encoder, term)),
        key=lambda each: (each.powers.total(), len(each.factors)),
    )
    main = {each.parts[0]: int(each.columns[0]) for each in products if len(each.parts) == 1}
    earlier: dict[str | None, list[int]] = defaultdict(list)
    below: list[set[int]] = []
    effects = []
    for number, each in enumerate(products):
        related = {at for key in (None, *each.powers) for at in earlier[key]}
        direct = {at for at in related if _is_below(products[at], each, encoder.formula.intercept)}
        below.append(direct.union(*(below[at] for at in direct)))
        earlier[next(iter(each.powers), None)].append(number)
        if below[-1] or len(each.columns) > 1:
            lower = [at for other in sorted(below[-1]) for at in products[other].columns]
            parts = [main[part] for part in each.parts if part in main]
            parts = parts if 1 < len(parts) == len(each.parts) else []
            cells = _cells(encoder, each.term)
            effects.append(Effect(each.columns, np.array(lower, int), cells, parts))
    return effects


def _is_below(low: _Product, high: _Product, intercept: bool) -> bool:
    """Whether `low` is a margin of `high`, or spans one because a factor keeps all its levels."""
    summed_out = low.factors.keys() - high.factors.keys()
    if not low.powers <= high.powers or any(low.factors[name] for name in summed_out):
        return False
    shared = len(low.factors) - len(summed_out)
    if not low.powers and not shared:
        return not intercept
    return low.powers != high.powers or shared < len(high.factors)


def _products(encoder: Encoder, term: CodedTerm) -> Iterator[_Product]:
    first = term.columns.start - int(encoder.formula.intercept)
    widths = list(map(len, map(encoder.column_names, term.variables, term.contrasted)))
    positions = np.arange(first, first + term.width).reshape(widths, order="F")
    expressions = [each.expression for each in term.variables]
    labelled = list(map(is_factor, term.variables))
    factors = {
        each.key: contrasted
        for each, contrasted, factor in zip(expressions, term.contrasted, labelled, strict=True)
        if factor
    }
    for chosen in np.ndindex(*np.where(labelled, 1, widths)):
        powers, index = Powers(), []
        for each, column, factor in zip(expressions, chosen, labelled, strict=True):
            index.append(slice(None) if factor else slice(column, column + 1))
            powers += Powers() if factor else _powers(each, column)
        parts = tuple(zip((each.key for each in expressions), chosen, strict=True))
        yield _Product(term, positions[tuple(index)].ravel(order="F"), powers, factors, parts)


def _powers(expression: Expression, column: int = 0) -> Powers:
    """The leading powers in one of its columns. Shifts and rescalings make no difference."""
    if isinstance(expression, Constant):
        return Powers()
    if isinstance(expression, Call):
        inner = [_powers(each) for each in expression.arguments]
        match expression.function, expression.arguments:
            case name, _ if name in STATISTICS:
                return Powers()
            case "I" | "center" | "scale", _:
                return inner[0]
            case "poly", _:
                return _raised(inner[0], column + 1)
            case "^", (_, Constant(value=int() | float() as power)) if (
                power >= 1 and power % 1 == 0
            ):
                return _raised(inner[0], int(power))
            case "*", _:
                return inner[0] + inner[1]
            case "/", _ if not inner[1]:
                return inner[0]
            case "+" | "-", _ if inner[0] <= inner[1] or inner[1] <= inner[0]:
                return inner[0] | inner[1]
    return Powers([expression.key])


def _raised(powers: Powers, power: int) -> Powers:
    return Powers({name: power * each for name, each in powers.items()})


def _cells(encoder: Encoder, term: CodedTerm) -> sparse.csr_array:
    """Up to lower-order terms, a reference level's column is minus the sum of the others."""
    cells = _ONE_CELL
    for variable, contrasted in zip(term.variables, term.contrasted, strict=True):
        if is_factor(variable):
            width = len(encoder.levels(variable)) - contrasted
            # Of two levels, the reference would only repeat the other's column.
            reference = sparse.coo_array(np.full((width, int(contrasted and width > 1)), -1.0))
            cells = sparse.kron(sparse.hstack([reference, sparse.eye_array(width)]), cells, "csr")
    return cells
