"""The part that each input column plays in a formula: straight, curved, or in an interaction."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from probreg.design.design import Design
from probreg.design.encoding import CodedTerm
from probreg.design.formula import is_factor
from probreg.interpretation import wording
from probreg.interpretation.scenarios import is_continuous, levels_of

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

    def is_curved(self, name: str) -> bool:
        variables = {
            each
            for term in self.terms_by_input[name]
            for each in term.variables
            if name in each.columns
        }
        return len(variables) > 1 or any(
            not is_factor(each) and not wording.reading(self.design, each) for each in variables
        )

    def partners(self, name: str) -> list[str]:
        inputs = (other for term in self.terms_by_input[name] for other in term.inputs)
        return [other for other in dict.fromkeys(inputs) if other != name]

    def is_tangled(self, name: str) -> bool:
        """Whether no single coefficient gives this numeric input's effect."""
        design = self.design
        return is_continuous(design, name) and (
            self.is_curved(name) or (bool(self.partners(name)) and not self.is_indicator(name))
        )

    def is_indicator(self, name: str) -> bool:
        design = self.design
        if design.source is None or design.ranges.get(name) != (0, 1):
            return False
        return bool(np.isin(design.rows.columns[name], (0, 1)).all())

    def telling_values(self, name: str) -> list:
        design = self.design
        if not is_continuous(design, name):
            return levels_of(design, name)[:_MOST_LEVELS]
        if design.source is None:
            return list(np.linspace(*design.ranges[name], 5)[1:-1])
        values = design.rows.columns[name]
        values = values[:: 1 + len(values) // _ENOUGH_ROWS]
        few = np.unique(values)
        return list(
            few
            if len(few) <= 3
            else np.unique(np.quantile(values, [0.1, 0.5, 0.9], method="nearest"))
        )
