"""Rows to a design matrix, with the state learned from the training data."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.data.columns import Rows
from probreg.formula.expressions import Variable, is_call
from probreg.formula.formula import Formula, Term, is_factor
from probreg.formula.functions import BASES, CALLABLE
from probreg.formula.surveys import State
from probreg.support import limits
from probreg.support.errors import ProbregError

INTERCEPT = "Intercept"


class CodedTerm(NamedTuple):
    """A term's columns in the matrix. A factor that is `contrasted` has no first-level column."""

    variables: Term
    contrasted: tuple[bool, ...]
    columns: slice

    @property
    def width(self) -> int:
        return self.columns.stop - self.columns.start

    @property
    def inputs(self) -> tuple[str, ...]:
        """The table's columns that it reads."""
        return tuple(dict.fromkeys(name for each in self.variables for name in each.columns))

    @property
    def label(self) -> str:
        return ":".join(variable.label for variable in self.variables)


@dataclass(frozen=True, eq=False)
class Encoder:
    """A formula with its levels, centres, scales and knots. `states` is plain JSON data."""

    formula: Formula
    states: dict[str, State]

    def levels(self, variable: Variable) -> list[str]:
        """A factor's levels, the reference first."""
        return self.states[variable.expression.key]["levels"]

    @cached_property
    def terms(self) -> tuple[CodedTerm, ...]:
        coded, start = [], int(self.formula.intercept)
        for term, contrasted in zip(self.formula.terms, _contrasts(self.formula), strict=True):
            width = math.prod(map(len, map(self.column_names, term, contrasted)))
            coded.append(CodedTerm(term, contrasted, slice(start, start + width)))
            start += width
            way_out = f"They run out at the term {coded[-1].label!r}; simplify the formula."
            limits.require(start, limits.DESIGN_COLUMNS, "columns in the design", way_out)
        return tuple(coded)

    @property
    def smooths(self) -> tuple[CodedTerm, ...]:
        """The terms whose columns are penalised."""
        return self.terms[len(self.terms) - self.formula.smooths :]

    @cached_property
    def names(self) -> list[str]:
        """The coefficients' names. In an interaction the first variable varies fastest."""
        names = [INTERCEPT] * self.formula.intercept
        for term in self.terms:
            parts = list(map(self.column_names, term.variables, term.contrasted))
            names += [":".join(each[::-1]) for each in product(*parts[::-1])]
        for name, count in Counter(names).most_common(1):
            if count > 1:
                raise ProbregError(f"Two coefficients would be named {name!r}. Rename one column.")
        return names

    def column_names(self, variable: Variable, contrasted: bool) -> list[str]:
        if is_factor(variable):
            levels = self.levels(variable)[contrasted:]
            return [f"{variable.label}[{'T.' * contrasted}{level}]" for level in levels]
        if is_call(basis := variable.expression, *BASES):
            width = CALLABLE[basis.function].apply(np.zeros(1), **self.states[basis.key]).shape[1]
            return [f"{variable.label}[{number + 1}]" for number in range(width)]
        return [variable.label]

    def matrix(self, rows: Rows) -> np.ndarray:
        """The (rows, coefficients) design matrix, the intercept first."""
        X = np.empty((len(rows), len(self.names)), order="F")
        X[:, : int(self.formula.intercept)] = 1
        self.fill(X[:, int(self.formula.intercept) :], rows, self.terms)
        return X

    def fill(self, out: np.ndarray, rows: Rows, terms: tuple[CodedTerm, ...]) -> None:
        """Write the columns of `terms` side by side into `out`."""
        start = 0
        for term in terms:
            first, *others = (
                self._columns(variable, contrasted, rows)
                for variable, contrasted in zip(term.variables, term.contrasted, strict=True)
            )
            for other in others:
                with np.errstate(over="ignore", invalid="ignore"):
                    first = (other[:, None] * first).reshape(len(other) * len(first), len(rows))
            out[:, start : start + len(first)] = first.T
            start += len(first)

    def _columns(self, variable: Variable, contrasted: bool, rows: Rows) -> np.ndarray:
        """One variable's columns, as (columns, rows)."""
        values = variable.values(rows, self.states)
        if isinstance(values, pd.Categorical):
            levels = np.arange(contrasted, len(values.categories), dtype=values.codes.dtype)
            return levels[:, None] == values.codes
        return values.T if values.ndim == 2 else values[None]

    def outcome(self, rows: Rows) -> np.ndarray:
        return self.formula.outcome.values(rows, self.states)

    def offset(self, rows: Rows) -> np.ndarray:
        each = (offset.values(rows, self.states) for offset in self.formula.offsets)
        return sum(each, np.zeros(len(rows)))

    def weights(self, rows: Rows) -> np.ndarray:
        """The precision weights, with any offset of log sigma; 1 where these rows have none."""
        given = rows.columns.get(self.formula.weights or "", np.ones(len(rows)))
        if self.formula.counts:
            trials = self.trials(rows)
            return given if trials is None else trials
        if (sigma := self.of_sigma(rows)) and sigma.formula.offsets:
            with np.errstate(over="ignore"):
                return given * np.exp(-2 * sigma.offset(rows))
        return given

    def trials(self, rows: Rows) -> np.ndarray | None:
        """Of ``cbind()``; None if they depend on a column that these rows lack."""
        outcome = self.formula.outcome
        missing, found = [name for name in outcome.columns if name not in rows.columns], []
        for start in (1, 4)[: 1 + bool(missing)]:  # in cbind(k, n - k), any k will do
            trial = {
                name: np.full(len(rows), (start + at) ** 2.0) for at, name in enumerate(missing)
            }
            own = Rows(rows.columns | trial, rows.index)
            found.append(sum(outcome.evaluate(at, own, self.states) for at in self.formula.counts))
        return found[0] + np.zeros(len(rows)) if np.array_equal(found[0], found[-1]) else None

    @property
    def success(self) -> str | None:
        """The level of a two-level outcome that counts as 1."""
        factor = self.formula.outcome_factor
        return self.states[factor.key]["levels"][1] if factor else None

    @cached_property
    def sigma(self) -> "Encoder | None":
        return Encoder(self.formula.sigma, self.states) if self.formula.sigma else None

    def of_sigma(self, rows: Rows) -> "Encoder | None":
        """`sigma`, if these rows have its inputs."""
        is_known = self.sigma and self.sigma.formula.inputs.keys() <= rows.columns.keys()
        return self.sigma if is_known else None


def _contrasts(formula: Formula) -> Iterator[tuple[bool, ...]]:
    """A factor loses its first level where earlier terms span the term without it.

    R also drops it in `x:z + x:g`, where they don't, so that its fit depends on the reference.
    """
    spanned: dict[frozenset[Variable], list[frozenset[Variable]]] = {}
    if formula.intercept:
        spanned[frozenset()] = [frozenset()]
    for term in formula.terms:
        factors = frozenset(filter(is_factor, term))
        earlier = spanned.setdefault(frozenset(term) - factors, [])
        yield tuple(
            variable in factors and any(factors - {variable} <= other for other in earlier)
            for variable in term
        )
        earlier.append(factors)
