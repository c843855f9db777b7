"""The part that each input column plays in a formula: straight, curved, or in an interaction."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from probreg.design.design import Design
from probreg.design.encoding import CodedTerm
from probreg.design.expressions import Column, Variable
from probreg.interpretation import wording
from probreg.interpretation.inputs import has_slope, is_continuous, is_smooth, levels_of

_MOST_LEVELS, _ENOUGH_ROWS = 6, 20_000


@dataclass(frozen=True, eq=False)
class Roles:
    design: Design

    @cached_property
    def terms_by_input(self) -> dict[str, list[CodedTerm]]:
        found = defaultdict(list)
        for term in self.design.encoder.terms:
            for name in term.inputs:
                found[name].append(term)
        return found

    def is_spread(self, name: str) -> bool:
        """Whether its slope comes from several variables, or from one with no plain reading."""
        design = self.design
        if not is_continuous(design, name):
            return False
        variables = {each for term in self.terms_by_input[name] for each in term.variables}
        smooth = [
            each
            for each in (*variables, *design.formula.offsets)
            if is_smooth(each.expression, name)
        ]
        return len(smooth) > 1 or any(not wording.reading(design, each) for each in smooth)

    def partners(self, name: str) -> list[str]:
        inputs = (other for term in self.terms_by_input[name] for other in term.inputs)
        return [other for other in dict.fromkeys(inputs) if other != name]

    def is_tangled(self, name: str) -> bool:
        """Whether no single coefficient gives this numeric input's effect."""
        design = self.design
        if not is_continuous(design, name) or not has_slope(design, name):
            return False
        if self.is_spread(name):
            return True
        column = Variable(name, Column(name, design.formula.inputs[name]))
        return bool(self.partners(name)) and not self.is_indicator(column)

    def held_at_zero(self, term: CodedTerm) -> list[Variable]:
        """The variables that must be zero for this term's coefficient to be the whole story."""
        own, inputs, found = set(term.variables), set(term.inputs), []
        for other in self.terms_by_input[term.inputs[0]]:
            if inputs <= set(other.inputs):
                contains = own <= set(other.variables)
                for each in other.variables:
                    if each not in own and (contains or not inputs.issuperset(each.columns)):
                        found.append(each)
        return list(dict.fromkeys(found))

    def is_indicator(self, variable: Variable) -> bool:
        """Whether a numeric variable is only ever 0 or 1."""
        design = self.design
        if design.source is None:
            return False
        return all(
            np.isin(variable.values(rows, design.encoder.states), (0, 1)).all()
            for rows in (design.rows.take(slice(100)), design.rows)
        )

    def telling_values(self, name: str, count: int) -> list:
        """Its levels, or `count` values that span the data."""
        design = self.design
        if not is_continuous(design, name):
            return levels_of(design, name)[:_MOST_LEVELS]
        if design.source is None:
            return list(np.linspace(*design.ranges[name], count + 2)[1:-1])
        values = design.rows.columns[name]
        values = values[:: 1 + len(values) // _ENOUGH_ROWS]
        if len(few := np.unique(values)) <= count:
            return list(few)
        shares = np.linspace(0.3 / count, 1 - 0.3 / count, count)
        return list(np.unique(np.quantile(values, shares, method="nearest")))
