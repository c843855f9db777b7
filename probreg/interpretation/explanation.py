"""A fit in plain words and the data's units: associations, never causes."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from probreg import arguments
from probreg.design.encoding import CodedTerm
from probreg.design.formula import is_factor
from probreg.design.outcome import as_logarithm
from probreg.errors import ProbregError, listing, quietly
from probreg.fits import Fit
from probreg.fits.base import INTERVAL, require_fit
from probreg.fits.new_rows import show_value
from probreg.formatting import Readable, plain
from probreg.interpretation import wording
from probreg.interpretation.effects import enters_as_logarithm, slope
from probreg.interpretation.scenarios import is_continuous, levels_of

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
    writer = _Writer(require_fit(fit), arguments.probability("level", level))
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

    @cached_property
    def _values(self) -> np.ndarray:
        return self.fit.moments(self.level)[INTERVAL].to_numpy()

    @cached_property
    def _terms_by_input(self) -> dict[str, list[CodedTerm]]:
        found = defaultdict(list)
        for term in self.fit.design.encoder.terms:
            for name in term.inputs:
                found[name].append(term)
        return found

    def sentences(self) -> Iterator[str]:
        design, terms = self.fit.design, list(self.fit.design.encoder.terms)
        if len(terms) > MOST_TERMS:
            clarity = np.abs(self._values[:, 0]) / (
                self._values[:, 2] - self._values[:, 1] + 1e-300
            )
            if np.isnan(clarity).all():
                clarity = np.abs(self._values[:, 0]) * np.append(
                    [0] * design.formula.intercept, design.reduction.sd[:-1]
                )
            terms = sorted(terms, key=lambda term: -np.nan_to_num(clarity[term.columns]).max())[
                :MOST_TERMS
            ]
        done: set[str] = set()
        for term in terms:
            tangled = [name for name in term.inputs if self._is_tangled(name) and name not in done]
            for name in tangled:
                done.add(name)
                yield from self._whole_effect(name)
            yield from self._term(term)
        if hidden := len(design.encoder.terms) - len(terms):
            yield f"{hidden:,} terms with weaker evidence are not described."
        if design.formula.intercept:
            yield self._intercept()

    def _is_curved(self, name: str) -> bool:
        variables = {
            each
            for term in self._terms_by_input[name]
            for each in term.variables
            if name in each.columns
        }
        return len(variables) > 1 or any(
            not is_factor(each) and not wording.reading(self.fit.design, each) for each in variables
        )

    def _partners(self, name: str) -> list[str]:
        inputs = (other for term in self._terms_by_input[name] for other in term.inputs)
        return [other for other in dict.fromkeys(inputs) if other != name]

    def _is_tangled(self, name: str) -> bool:
        """Whether no single coefficient gives this numeric input's effect."""
        design = self.fit.design
        return is_continuous(design, name) and (
            self._is_curved(name) or (bool(self._partners(name)) and not self._is_indicator(name))
        )

    def _is_indicator(self, name: str) -> bool:
        design = self.fit.design
        if design.source is None or design.ranges.get(name) != (0, 1):
            return False
        return bool(np.isin(design.rows.columns[name], (0, 1)).all())

    def _telling_values(self, name: str) -> list:
        design = self.fit.design
        if not is_continuous(design, name):
            return levels_of(design, name)[:MOST_LEVELS]
        if design.source is None:
            return list(np.linspace(*design.ranges[name], 5)[1:-1])
        values = design.rows.columns[name]
        values = values[:: 1 + len(values) // 20_000]
        few = np.unique(values)
        return list(
            few
            if len(few) <= 3
            else np.unique(np.quantile(values, [0.1, 0.5, 0.9], method="nearest"))
        )

    def _whole_effect(self, name: str) -> Iterator[str]:
        design = self.fit.design
        along = name if self._is_curved(name) else self._partners(name)[0]
        values = self._telling_values(along)
        is_date = design.formula.inputs[along] in ("date", "duration")
        at = [np.timedelta64(round(each * 86400), "s") for each in values] if is_date else values
        if design.formula.inputs[along] == "date":
            at = [np.datetime64(0, "s") + each for each in at]
        try:
            with quietly():
                table = slope(self.fit, name, {along: at}, self.level)
        except ProbregError:
            yield f"No single coefficient gives the association of {name}; `slope` does, at values that you choose."
            return
        step, slopes = f"one unit more of {name}", table[INTERVAL].to_numpy()
        if "elasticity" in table and enters_as_logarithm(design, name):
            log = as_logarithm(design.formula.outcome.expression)
            step, slopes = (
                f"1% more {name}",
                table.filter(like="elasticity").to_numpy() * np.log(1.01) / log.rate,
            )  # type: ignore[union-attr]
        cases = [
            f"{wording.difference(design, each, self.level)} where {along} is "
            f"{show_value(design, along, value) if is_continuous(design, along) else value}"
            for each, value in zip(slopes, values, strict=True)
            if not np.isnan(each[0])
        ]
        shape = "follows a curve" if along == name else f"depends on {along}"
        if cases:
            yield f"The slope of {name} {shape}. {_subject(step)} is associated with {'; '.join(cases)}."

    def _term(self, term: CodedTerm) -> Iterator[str]:
        design = self.fit.design
        names, values = design.names[term.columns], self._values[term.columns]
        numeric = [each for each in term.variables if not is_factor(each)]
        if any(self._is_curved(name) for each in numeric for name in each.columns):
            return  # these coefficients mean something only together, as the slopes above say
        for position, (name, value) in enumerate(zip(names[:MOST_LEVELS], values, strict=False)):
            if np.isnan(value[0]):
                yield f"{name} can't be estimated: it is a combination of other columns."
            elif len(term.variables) > 1:
                yield self._interaction(term, position, value)
            elif not (numeric and self._is_tangled(term.inputs[0])):
                yield self._main_effect(term, position, value)
        if len(names) > MOST_LEVELS:
            yield f"{term.label} has {len(names) - MOST_LEVELS:,} more coefficients, read the same way."

    def _step(self, term: CodedTerm, which: int, position: int) -> tuple[str, float]:
        """One variable's part in one of a term's columns, in words, and its size."""
        design, variable = self.fit.design, term.variables[which]
        if self._is_indicator(variable.label):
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
        levels, at = (
            design.encoder.levels(variable),
            np.unravel_index(position, widths, order="F")[which],
        )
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
            return f"With {step}, and the other terms at zero, {design.formula.outcome.label} is predicted to be {estimate}{interval}."
        partners = {
            each: None
            for other in self._terms_by_input[term.inputs[0]]
            if variable in other.variables
            for each in other.variables
            if each is not variable
        }
        where = (
            f", where {' and '.join(wording.baseline(design, each) for each in partners)}"
            if partners
            else ""
        )
        far = self._far_from_zero(list(partners))
        sentence = f"{_subject(step)} is associated with {wording.difference(design, value * size, self.level)}{where}"
        log, found = (
            as_logarithm(design.formula.outcome.expression),
            wording.reading(design, variable),
        )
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
        return f"; over the actual rows it averages {wording.difference(self.fit.design, table[position], self.level)}"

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

    def _far_from_zero(self, variables: Sequence) -> list[str]:
        design, far = self.fit.design, []
        for variable in variables:
            if (found := wording.reading(design, variable)) and found.zero is not None:
                name = variable.columns[0]
                low, high = design.ranges[name]
                ends = (
                    np.log(np.array([low, high]) + 1 - found.zero)
                    if found.is_logarithm
                    else np.array([low, high]) - found.zero
                )
                if max(ends[0], -ends[1]) > 0.1 * (ends[1] - ends[0]):
                    far.append(
                        f"{name} runs from {show_value(design, name, low)} to {show_value(design, name, high)}"
                    )
        return list(dict.fromkeys(far))

    def _intercept(self) -> str:
        design, value = self.fit.design, self._values[0]
        variables = design.formula.predictors
        readable = [each for each in variables if is_factor(each) or wording.reading(design, each)]
        covered = {name for each in readable for name in each.columns}
        shown = [
            *readable,
            *(
                each
                for each in variables
                if each not in readable and not set(each.columns) <= covered
            ),
        ]
        conditions = dict.fromkeys(
            wording.baseline(design, each) for each in (*shown, *design.formula.offsets)
        )
        where = f" where {listing(conditions, 4)}" if conditions else ""
        log, name = as_logarithm(design.formula.outcome.expression), design.formula.outcome.label
        if log and wording.in_outcome_units(design, value)[1]:
            value, name = log.undo(value), f"median {design.formula.outcome.columns[0]}"
        estimate, interval = wording.with_interval(value, self.level)
        sentence = f"The intercept gives the predicted {name}{where}: {estimate}{interval}."
        if far := self._far_from_zero(readable):
            sentence += f" That lies far outside the data ({listing(far, 2)}), so it means little; `center(...)` moves it inside."
        return sentence


def _subject(step: str) -> str:
    return f"Having {step}" if " = " in step else re.sub("^one ", "One ", step)
