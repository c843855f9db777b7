"""The part that each input column plays in a formula: straight, curved, or in an interaction."""

import operator
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from probreg.data.columns import Rows
from probreg.design.design import Design
from probreg.design.passes import reduce_over
from probreg.design.sources import Partitioned
from probreg.effects import wording
from probreg.effects.averages import Averager
from probreg.effects.inputs import has_slope, is_continuous, is_smooth, level_settings
from probreg.effects.spreads import Spread, spreads
from probreg.formula.encoding import CodedTerm
from probreg.formula.expressions import Column, States, Variable

_MOST_LEVELS, _COUNTS = 6, (3, 21)


@dataclass(frozen=True, eq=False)
class Roles:
    design: Design
    _indicators: dict[str, bool] = field(default_factory=dict)

    @cached_property
    def averager(self) -> Averager:
        return Averager(self.design)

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
        design, key = self.design, variable.expression.key
        if design.source is None:
            return False
        if key not in self._indicators:
            test = partial(_is_zero_or_one, variable, design.encoder.states)
            found = test(design.rows.take(slice(100))) and test(design.rows)
            if found and isinstance(design.source, Partitioned) and design.is_sampled:
                found = reduce_over(design, "An explanation", test, operator.and_)
            self._indicators[key] = found
        return self._indicators[key]

    def telling_values(self, name: str, in_steps: bool) -> list:
        """Its levels, or values that span the data: many, if the formula reads it in steps."""
        if not is_continuous(self.design, name):
            return level_settings(self.design, name)[:_MOST_LEVELS]
        count = _COUNTS[in_steps]
        if self.design.source is None:
            return list(np.linspace(*self.design.ranges[name], count + 2)[1:-1])
        few, spread = self._spread[name]
        return list(few if len(few) <= count else np.unique(spread[in_steps]))

    @cached_property
    def _spread(self) -> dict[str, Spread]:
        design = self.design
        tangled = filter(self.is_tangled, design.formula.inputs)
        wanted = {each for name in tangled for each in (name, *self.partners(name))}
        return spreads(design, [name for name in wanted if is_continuous(design, name)], _COUNTS)


def _is_zero_or_one(variable: Variable, states: States, rows: Rows) -> bool:
    return bool(np.isin(variable.values(rows, states), (0, 1)).all())
