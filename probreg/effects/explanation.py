"""A fit in plain words and the data's units: associations, never causes."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from probreg.data.columns import label
from probreg.effects import wording
from probreg.effects.changes import contrast, enters_as_logarithm, slope
from probreg.effects.inputs import is_continuous, is_smooth, levels_of
from probreg.effects.intercept import describe_intercept, far_from_zero
from probreg.effects.roles import Roles
from probreg.effects.scenarios import averager_for, estimate
from probreg.effects.varying import VaryingSlope
from probreg.fits import Fit
from probreg.fits.base import INTERVAL, require_fit
from probreg.formula.encoding import CodedTerm
from probreg.formula.expressions import Column, Variable
from probreg.formula.formula import is_factor
from probreg.formula.outcome import as_logarithm
from probreg.support import arguments
from probreg.support.errors import ProbregError, quietly
from probreg.support.formatting import Readable, plain

MOST_TERMS, MOST_LEVELS = 12, 6


@dataclass(frozen=True, repr=False)
class Explanation(Readable):
    """The result of `explain`: sentences, and the caveat that goes with them."""

    sentences: tuple[str, ...]
    caveat: str

    def parts(self) -> Sequence[str]:
        wrapped = (
            textwrap.fill(each, 100, initial_indent="- ", subsequent_indent="  ")
            for each in self.sentences
        )
        return [*wrapped, self.caveat]


def explain(fit: Fit, level: float = 0.95) -> Explanation:
    """Say what each term means, in the data's units. Of many terms, the 12 clearest."""
    writer = _Writer(require_fit(fit), arguments.probability("level", level), Roles(fit.design))
    others = (
        ", comparing rows alike in the other predictors"
        if len(fit.design.formula.inputs) > 1
        else ""
    )
    if not fit.family.is_additive:
        caveat = f"These are associations in the data{others}, and averages over its rows."
        return Explanation(tuple(_on_average(fit, level)), caveat)
    return Explanation(tuple(writer.sentences()), f"These are associations in the data{others}.")


def _on_average(fit: Fit, level: float) -> Iterator[str]:
    """Where a coefficient isn't a change in the mean: each input's slope, or its levels'."""
    design = fit.design
    for name in list(design.formula.inputs)[:MOST_TERMS]:
        try:
            with quietly():
                steps, table = _average_changes(fit, name, level)
        except ProbregError as error:
            yield f"{name}: {error}"
            continue
        for step, values in zip(steps[:MOST_LEVELS], table[INTERVAL].to_numpy(), strict=False):
            change = "a change that can't be estimated"
            change = change if np.isnan(values[0]) else wording.difference(design, values, level)
            yield f"{wording.subject(step)} is associated with {change}."
        if len(steps) > MOST_LEVELS:
            yield f"{name} has {len(steps) - MOST_LEVELS:,} more levels."
    if (hidden := len(design.formula.inputs) - MOST_TERMS) > 0:
        yield f"{hidden:,} more inputs are not described."


def _average_changes(fit: Fit, name: str, level: float) -> tuple[list[str], pd.DataFrame]:
    design = fit.design
    if not is_continuous(design, name):
        reference, *others = map(label, levels_of(design, name))
        steps = [f"{name} = {each} rather than {reference}" for each in others]
        return steps, slope(fit, name, level=level)
    if Roles(design).is_indicator(Variable(name, Column(name, design.formula.inputs[name]))):
        return [f"{name} = 1 rather than 0"], contrast(fit, {name: 0}, {name: 1}, level)
    if enters_as_logarithm(design, name):
        per_log = averager_for(fit).derivatives(name, [{}], per_log=True)
        return [f"1% more {name}, at the margin,"], estimate(fit, per_log / 100, level)
    return [f"{wording.unit_step(design, name)}, at the margin,"], slope(fit, name, level=level)


@dataclass(frozen=True, eq=False)
class _Writer:
    fit: Fit
    level: float
    roles: Roles

    @cached_property
    def _values(self) -> np.ndarray:
        return self.fit.moments(self.level)[INTERVAL].to_numpy()

    def sentences(self) -> Iterator[str]:
        design, terms = self.fit.design, list(self.fit.design.encoder.terms)
        if len(terms) > MOST_TERMS:
            clarity = self._clarity()
            terms = sorted(terms, key=lambda term: -clarity[term.columns].max())[:MOST_TERMS]
        done: set[str] = set()
        for term in terms:
            tangled = [
                name for name in term.inputs if self.roles.is_tangled(name) and name not in done
            ]
            for name in tangled:
                done.add(name)
                yield from VaryingSlope(self.fit, self.level, self.roles, name).sentences()
            yield from self._term(term)
        if hidden := len(design.encoder.terms) - len(terms):
            yield f"{hidden:,} terms with weaker evidence are not described."
        if design.formula.intercept:
            yield describe_intercept(design, self._values[0], self.level)

    def _clarity(self) -> np.ndarray:
        """Each estimate over its interval's width or, with no intervals, times its column's sd."""
        design, (estimate, lower, upper) = self.fit.design, self._values.T
        clarity = np.abs(estimate) / (upper - lower + 1e-300)
        if np.isnan(clarity).all():
            sd = np.append([0] * design.formula.intercept, design.reduction.sd[:-1])
            clarity = np.abs(estimate) * sd
        return np.nan_to_num(clarity)

    def _term(self, term: CodedTerm) -> Iterator[str]:
        design = self.fit.design
        names, values = design.names[term.columns], self._values[term.columns]
        smooth = [
            name
            for each in term.variables
            for name in each.columns
            if is_smooth(each.expression, name)
        ]
        if any(map(self.roles.is_spread, smooth)):
            return  # these coefficients mean something only together, as the slopes above say
        for position, (name, value) in enumerate(zip(names[:MOST_LEVELS], values, strict=False)):
            if np.isnan(value[0]):
                yield f"{name} can't be estimated: it is a combination of other columns."
            elif all(map(is_factor, term.variables)) and not any(term.contrasted):
                yield self._cell(term, position, value)
            elif len(term.variables) > 1:
                yield self._interaction(term, position, value)
            elif not any(map(self.roles.is_tangled, smooth)):
                yield self._main_effect(term, position, value)
        if len(names) > MOST_LEVELS:
            yield (
                f"{term.label} has {len(names) - MOST_LEVELS:,} more coefficients, read the same"
                " way."
            )

    def _step(self, term: CodedTerm, which: int, position: int) -> tuple[str, float]:
        """One variable's part in one of a term's columns, in words, and its size."""
        design, variable = self.fit.design, term.variables[which]
        if not is_factor(variable):
            if self.roles.is_indicator(variable):
                return f"{variable.label} = 1 rather than 0", 1.0
            found = wording.reading(design, variable) or wording.Reading(
                f"one unit more of {variable.label}"
            )
            return found.step, found.size
        widths = [
            len(design.encoder.levels(each)) - contrasted if is_factor(each) else 1
            for each, contrasted in zip(term.variables, term.contrasted, strict=True)
        ]
        levels = design.encoder.levels(variable)
        at = np.unravel_index(position, widths, order="F")[which]
        contrasted = term.contrasted[which]
        return (
            f"{wording.factor_name(variable)} = {levels[at + contrasted]}"
            + (f" rather than {levels[0]}" if contrasted else ""),
            1.0,
        )

    def _cell(self, term: CodedTerm, position: int, value: np.ndarray) -> str:
        """A term whose factors have no reference level."""
        design = self.fit.design
        cell = " and ".join(self._step(term, at, position)[0] for at in range(len(term.variables)))
        if design.formula.intercept:
            change = wording.difference(design, value, self.level)
            return f"Having {cell} is associated with {change}, compared with the intercept."
        estimate, interval = wording.with_interval(value, self.level)
        others = ", and the other terms at zero" if len(design.encoder.terms) > 1 else ""
        outcome = design.formula.outcome.label
        return f"With {cell}{others}, {outcome} is predicted to be {estimate}{interval}."

    def _where(self, term: CodedTerm) -> str:
        held = (wording.baseline(self.fit.design, each) for each in self.roles.held_at_zero(term))
        conditions = " and ".join(dict.fromkeys(held))
        return conditions and f", where {conditions}"

    def _main_effect(self, term: CodedTerm, position: int, value: np.ndarray) -> str:
        design, (variable,) = self.fit.design, term.variables
        step, size = self._step(term, 0, position)
        change = wording.difference(design, value * size, self.level)
        sentence = f"{wording.subject(step)} is associated with {change}{self._where(term)}"
        log, own = map(as_logarithm, (design.formula.outcome.expression, variable.expression))
        if log and own and log.is_of_column and own.is_of_column:
            sentence += f": an elasticity of {plain(value[0] * size * log.rate / np.log(1.1))}"
        if not far_from_zero(design, self.roles.held_at_zero(term)):
            return f"{sentence}."
        return f"{sentence}. That lies far outside the data{self._average(term, position)}."

    def _average(self, term: CodedTerm, position: int) -> str:
        """A main effect with its interactions averaged in, where `slope` gives just that."""
        (variable,), name = term.variables, term.inputs[0]
        if not variable.is_column_as_factor(name):
            return ""
        if not is_factor(variable) and not self.roles.is_indicator(variable):
            return ""
        try:
            with quietly():
                table = slope(self.fit, name, level=self.level)[INTERVAL].to_numpy()
        except ProbregError:  # a saved fit may lack the rows to average over
            return ""
        if position >= len(table) or np.isnan(table[position, 0]):
            return ""
        return (
            "; over the actual rows it averages"
            f" {wording.difference(self.fit.design, table[position], self.level)}"
        )

    def _interaction(self, term: CodedTerm, position: int, value: np.ndarray) -> str:
        steps, sizes = zip(
            *(self._step(term, which, position) for which in range(len(term.variables))),
            strict=True,
        )
        change = wording.difference(self.fit.design, value * np.prod(sizes), self.level)
        together = " together with ".join(steps)
        beyond = (
            ", beyond what each has alone"
            if all(
                contrasted or not is_factor(each)
                for each, contrasted in zip(term.variables, term.contrasted, strict=True)
            )
            else ""
        )
        return f"Having {together} is associated with {change}{beyond}{self._where(term)}."
