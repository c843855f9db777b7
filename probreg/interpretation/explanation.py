"""A fit in plain words and the data's units: associations, never causes."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from probreg import arguments
from probreg.design.encoding import CodedTerm
from probreg.design.formula import is_factor
from probreg.design.outcome import as_logarithm
from probreg.errors import ProbregError, quietly
from probreg.fits import Fit
from probreg.fits.base import INTERVAL, require_fit
from probreg.fits.new_rows import show_value
from probreg.formatting import Readable, plain
from probreg.interpretation import wording
from probreg.interpretation.effects import slope
from probreg.interpretation.intercept import describe_intercept, far_from_zero
from probreg.interpretation.roles import Roles
from probreg.interpretation.scenarios import is_continuous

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
    return Explanation(tuple(writer.sentences()), f"These are associations in the data{others}.")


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
                yield from self._whole_effect(name)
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

    def _whole_effect(self, name: str) -> Iterator[str]:
        design = self.fit.design
        along = name if self.roles.is_curved(name) else self.roles.partners(name)[0]
        values = self.roles.telling_values(along)
        is_date = design.formula.inputs[along] in ("date", "duration")
        at = [np.timedelta64(round(each * 86400), "s") for each in values] if is_date else values
        if design.formula.inputs[along] == "date":
            at = [np.datetime64(0, "s") + each for each in at]
        try:
            with quietly():
                table = slope(self.fit, name, {along: at}, self.level)
        except ProbregError:
            yield (
                f"No single coefficient gives the association of {name}; `slope` does, at values"
                " that you choose."
            )
            return
        step, slopes = f"one unit more of {name}", table[INTERVAL].to_numpy()
        if (log := as_logarithm(design.formula.outcome.expression)) and "elasticity" in table:
            elasticities = table.filter(like="elasticity").to_numpy()
            step, slopes = f"1% more {name}", elasticities * np.log(1.01) / log.rate
        cases = [
            f"{wording.difference(design, each, self.level)} where {along} is "
            f"{show_value(design, along, value) if is_continuous(design, along) else value}"
            for each, value in zip(slopes, values, strict=True)
            if not np.isnan(each[0])
        ]
        shape = "follows a curve" if along == name else f"depends on {along}"
        if cases:
            yield (
                f"The slope of {name} {shape}. {_subject(step)} is associated with"
                f" {'; '.join(cases)}."
            )

    def _term(self, term: CodedTerm) -> Iterator[str]:
        design = self.fit.design
        names, values = design.names[term.columns], self._values[term.columns]
        numeric = [each for each in term.variables if not is_factor(each)]
        if any(self.roles.is_curved(name) for each in numeric for name in each.columns):
            return  # these coefficients mean something only together, as the slopes above say
        for position, (name, value) in enumerate(zip(names[:MOST_LEVELS], values, strict=False)):
            if np.isnan(value[0]):
                yield f"{name} can't be estimated: it is a combination of other columns."
            elif len(term.variables) > 1:
                yield self._interaction(term, position, value)
            elif not (numeric and self.roles.is_tangled(term.inputs[0])):
                yield self._main_effect(term, position, value)
        if len(names) > MOST_LEVELS:
            yield (
                f"{term.label} has {len(names) - MOST_LEVELS:,} more coefficients, read the same"
                " way."
            )

    def _step(self, term: CodedTerm, which: int, position: int) -> tuple[str, float]:
        """One variable's part in one of a term's columns, in words, and its size."""
        design, variable = self.fit.design, term.variables[which]
        if self.roles.is_indicator(variable.label):
            return f"{variable.label} = 1 rather than 0", 1.0
        if not is_factor(variable):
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

    def _main_effect(self, term: CodedTerm, position: int, value: np.ndarray) -> str:
        design, (variable,) = self.fit.design, term.variables
        step, size = self._step(term, 0, position)
        if is_factor(variable) and not term.contrasted[0]:
            estimate, interval = wording.with_interval(value, self.level)
            return (
                f"With {step}, and the other terms at zero, {design.formula.outcome.label} is"
                f" predicted to be {estimate}{interval}."
            )
        partners = {
            each: None
            for other in self.roles.terms_by_input[term.inputs[0]]
            if variable in other.variables
            for each in other.variables
            if each is not variable
        }
        where = (
            f", where {' and '.join(wording.baseline(design, each) for each in partners)}"
            if partners
            else ""
        )
        far = far_from_zero(design, list(partners))
        sentence = (
            f"{_subject(step)} is associated with"
            f" {wording.difference(design, value * size, self.level)}{where}"
        )
        log = as_logarithm(design.formula.outcome.expression)
        found = wording.reading(design, variable)
        if log and found and found.is_logarithm:
            sentence += f": an elasticity of {plain(value[0] * size * log.rate / np.log(1.1))}"
        if not far:
            return f"{sentence}."
        return f"{sentence}. That lies far outside the data{self._average(term, position)}."

    def _average(self, term: CodedTerm, position: int) -> str:
        """A main effect with its interactions averaged in, where `slope` gives just that."""
        (variable,), name = term.variables, term.inputs[0]
        if self.fit.design.source is None or not variable.is_column_as_factor(name):
            return ""
        with quietly():
            table = slope(self.fit, name, level=self.level)[INTERVAL].to_numpy()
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
        return f"Having {together} is associated with {change}{beyond}."


def _subject(step: str) -> str:
    return f"Having {step}" if " = " in step else re.sub("^one ", "One ", step)
