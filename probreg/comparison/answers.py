"""One variable's effect according to each fit, and whether they agree about it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from probreg.comparison import questions
from probreg.comparison.kinds import has_sounder_twin, likelihood_of, model_of
from probreg.comparison.names import all_quoted, quoted, with_prior
from probreg.design.design import Design
from probreg.design.passes import lacks_rows
from probreg.effects.explanation import Explanation, answer, require_question
from probreg.effects.inputs import has_slope
from probreg.effects.wording import POINTS
from probreg.fits import MLE, Fit, Mode
from probreg.support.errors import ProbregError, quietly
from probreg.support.formatting import Readable, number

# Of the distance from an estimate to its interval's end: at 95%, about half a standard error.
MOST_GAP = 0.25
MOST_WIDTH_RATIO = 1.5
_ROW = ["change", "subgroup"]


def able_to_answer(designs: Mapping[str, Design], focus: str | None, by: str | None) -> list[str]:
    """The names of the models that have both columns. It is an error if none has."""
    able, errors = [], []
    for name, design in designs.items():
        try:
            if focus is not None or by is not None:
                require_question(design, focus, by)
            able.append(name)
        except ProbregError as error:
            inputs = list(design.formula.inputs)
            errors.append((focus in inputs, len(inputs), error))
    if not able:  # the model that came nearest says best what is wrong
        raise max(errors, key=lambda each: each[:2])[2]
    return able


def able_to_lead(fits: Mapping[str, Fit], focus: str | None, by: str | None) -> list[str]:
    """Of those able to answer, the fits of the question as it was first asked.

    That is of the mean, or else of the most central quantile.
    """
    able = able_to_answer({name: fit.design for name, fit in fits.items()}, focus, by)
    quantiles = {name: fits[name].family.quantile for name in able}
    chosen = min(quantiles.values(), key=lambda q: round(abs(q - 0.5), 9) if q else -1)
    alike = {name: fits[name] for name in able if quantiles[name] == chosen}
    asked = questions.first_asked(alike)
    others = (
        questions.other_questions(alike, asked)
        if focus is None
        else Answers(alike, asked, focus, by).other_questions
    )
    return [name for name in alike if name not in others]


@dataclass(frozen=True, eq=False, repr=False)
class Answers(Readable):
    """The effects that the fit named `lead` states, and the same ones in the other fits."""

    fits: dict[str, Fit]
    lead: str
    focus: str
    by: str | None
    level: float = 0.95

    @classmethod
    def of(cls, fits: dict[str, Fit], focus: str, by: str | None, level: float = 0.95) -> "Answers":
        """Led by the first posterior that has both columns, or else the first MLE.

        A mean leads before a quantile, and a sandwich before plain errors of the same model.
        """
        lead = min(
            able_to_lead(fits, focus, by),
            key=lambda name: (
                isinstance(fits[name], Mode),
                has_sounder_twin(fits[name], fits),
                not fits[name].is_posterior,
            ),
        )
        return cls(fits, lead, focus, by, level)

    @cached_property
    def each(self) -> dict[str, Explanation]:
        """For the fits that have the focus. One that lacks `by` answers for all its rows."""
        with quietly():
            return {
                name: answer(fit, self.focus, self.by if self.by in inputs else None, self.level)
                for name, fit in self.fits.items()
                if self.focus in (inputs := fit.design.formula.inputs)
            }

    @cached_property
    def _frames(self) -> dict[str, pd.DataFrame]:
        frames = {name: each.to_frame() for name, each in self.each.items()}
        if has_slope(self.fits[self.lead].design, self.focus):
            # A curve's whole rise would dwarf the steps, and each fit picks its own extremes.
            lead = frames[self.lead]
            frames[self.lead] = lead[lead["change"].isin(lead["change"][:1])]
        return {name: each.drop_duplicates(_ROW).set_index(_ROW) for name, each in frames.items()}

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """By fit, the lead's rows, for the fits that estimate any of them in the same units."""
        lead, tables = self._frames[self.lead], {}
        for name, frame in self._frames.items():
            table = frame.reindex(lead.index)
            alike = (table[["unit", "outcome"]] == lead[["unit", "outcome"]]).all(axis=1)
            table = table[["estimate", "lower", "upper"]].astype(float).where(alike, axis=0)
            if table["estimate"].notna().any():
                tables[name] = table
        return tables

    @property
    def unit(self) -> str:
        return next(iter(self._frames[self.lead]["unit"]), "")

    @property
    def quantity(self) -> str:
        """What the estimates measure."""
        outcome = next(iter(self._frames[self.lead]["outcome"]), "")
        if self.unit == POINTS:
            return f"difference in {outcome}, in {POINTS}"
        return f"{self.unit} difference in {outcome}".strip()

    @property
    def labels(self) -> list[str]:
        """For each row. A change that all of them share is left to `heading`."""
        rows = self._frames[self.lead].index
        if self.heading:
            return [subgroup or "all rows" for _, subgroup in rows]
        return [", ".join(filter(None, row)) for row in rows]

    @property
    def importance(self) -> np.ndarray:
        """By row: 0 for the first change and its subgroups, 1 for other changes, 2 for theirs."""
        changes, subgroups = map(self._frames[self.lead].index.get_level_values, _ROW)
        return (changes != changes[0]) * (1 + (subgroups != ""))

    @property
    def heading(self) -> str:
        changes = self._frames[self.lead].index.unique("change")
        return str(changes[0]) if len(changes) == 1 else ""

    @property
    def first_change(self) -> str:
        return ", ".join(filter(None, self._frames[self.lead].index[0]))

    def text(self) -> pd.DataFrame:
        """Each fit's estimates with their intervals."""
        cells = {
            name: [self.cell(table, row) for row in range(len(table))]
            for name, table in self.tables.items()
        }
        return pd.DataFrame(cells, self.labels)

    @property
    def caption(self) -> str:
        change = f" for {self.heading}" if self.heading else ""
        gaps = any(each["estimate"].isna().any() for each in self.tables.values())
        dashes = " (a dash where a fit states none)" if gaps else ""
        change = "," * bool(change and self.unit == POINTS) + change
        return f"The {self.quantity}{change}, with {100 * self.level:g}% intervals{dashes}"

    def cell(self, table: pd.DataFrame, row: int) -> str:
        widths = pd.Series([self._width(name).iloc[row] for name in self.tables])
        estimate, lower, upper = (
            number(each, widths.min() / 4) + "%" * bool(self.unit == "%" and np.isfinite(each))
            for each in table.iloc[row]
        )
        return (
            estimate if np.isnan(table["lower"].iloc[row]) else f"{estimate} ({lower} to {upper})"
        )

    def _width(self, name: str) -> pd.Series:
        return self.tables[name]["upper"] - self.tables[name]["lower"]

    def gap(self, name: str, reference: str) -> pd.Series:
        """By row, the distance between two fits' estimates. Above 1, they disagree."""
        margin = self._width(reference).fillna(self._width(name)) / 2
        distance = self.tables[name]["estimate"] - self.tables[reference]["estimate"]
        return distance.abs() / (MOST_GAP * margin)

    def departure(self, name: str, reference: str) -> pd.Series:
        """`gap`, or the like for the intervals' widths if that is greater."""
        ratio = np.log((self._width(name) / self._width(reference)).where(lambda r: r > 0))
        return np.fmax(self.gap(name, reference), ratio.abs() / np.log(MOST_WIDTH_RATIO))

    @property
    def _alike(self) -> list[str]:
        """The fits that differ from the lead only in their prior, and the lead."""
        model = model_of(self.fits[self.lead])
        return [name for name in self.tables if model_of(self.fits[name]) == model]

    @property
    def mle(self) -> str | None:
        """The name of the MLE of the lead's model."""
        return next((name for name in self._alike if isinstance(self.fits[name], MLE)), None)

    def agreement(self) -> list[str]:
        """Whether the priors, and then the other models, change the answer."""
        if self.lead not in self.tables:
            return []
        bayesian = [name for name in self._alike if not isinstance(self.fits[name], MLE)]
        priors = "the prior" if len(bayesian) == 1 else "the priors"
        apart = {*self._alike, *self.other_questions}
        others = [name for name in self.tables if name not in apart]
        own = likelihood_of(self.fits[self.lead])
        twins = [name for name in others if likelihood_of(self.fits[name]) == own]
        if self.mle and bayesian:
            lines = [self._compared(f"The MLE and {priors}", bayesian, self.mle)]
        elif self.mle:
            lines = ["There is no Bayesian fit of this model to compare the MLE with."] * (
                not twins
            )
        else:
            lines = ["There is no MLE of this effect to compare the Bayesian estimate with."] * (
                not twins
            )
            if rest := [name for name in bayesian if name != self.lead]:
                lines.append(self._compared("The priors", rest, self.lead))
        if twins:
            lines.append(self._compared("The kinds of standard error", twins, self.lead))
        if others := [name for name in others if name not in twins]:
            lines.append(self._compared("The models", others, self.lead))
        return [*lines, *self._other_questions(), *self._absences()]

    @cached_property
    def other_questions(self) -> dict[str, str]:
        """By fit, what it estimates instead. Other covariates count if they change the effect."""
        asked, found = self.fits[self.lead], {}
        for name, fit in self.fits.items():
            if self.focus not in fit.design.formula.inputs:
                continue
            conditions = questions.other_conditions(fit, asked)
            if reason := questions.other_target(fit, asked, self.fits):
                found[name] = reason
            elif conditions and name in self.tables and self.gap(name, self.lead).iloc[0] > 1:
                found[name] = conditions
        return found

    def _asks_another(self, name: str) -> bool:
        """Whether it states the effect on another quantile than the lead's, or on the mean."""
        quantiles = (self.fits[each].family.quantile for each in (name, self.lead))
        is_stated = name in self.each and self._frames[name]["estimate"].notna().any()
        return is_stated and name not in self.tables and len({*quantiles}) > 1

    def _other_questions(self) -> Iterator[str]:
        for name in filter(self._asks_another, self.fits):
            first = self.each[name].answer[0]
            yield f"The fit {quoted(name)} answers another question. {first}"
        for name, reason in self.other_questions.items():
            if name in self.tables:
                ours, theirs = (self.cell(self.tables[each], 0) for each in (name, self.lead))
                own = f"For {self.first_change}, it gives {ours} in place of {theirs}."
            else:
                own = next(iter(self.each[name].answer), "")
            yield f"{questions.in_words(name, self.lead, reason)} {own}".strip()

    def disagreement(self) -> str:
        """The widest gap between fits that differ only in their prior, if they disagree."""
        reference = self.mle or self.lead
        names = [name for name in self._alike if name != reference]
        if self.lead not in self.tables or not names:
            return ""
        far = np.array([self.departure(name, reference) for name in names])
        if not (far > 1).any():
            return ""
        return f"The prior changes the answer{self._furthest(far, names, reference)}"

    def _furthest(self, far: np.ndarray, names: list[str], reference: str) -> str:
        at, row = map(int, np.unravel_index(np.nanargmax(far), far.shape))
        ours, theirs = (
            f"{with_prior(name, self.fits[name]) if far[at, row] > 1 else quoted(name)} gives"
            f" {self.cell(self.tables[name], row)}"
            for name in (names[at], reference)
        )
        where = f" ({self.labels[row]})" if len(self.labels) > 1 else ""
        return f"{where}: {ours}, and {theirs}."

    def _compared(self, subject: str, names: list[str], reference: str) -> str:
        far = np.array([self.departure(name, reference) for name in names])
        if np.isnan(far).all():
            return f"{subject} have no interval to be compared by."
        verdict = "differ" if (far > 1).any() else "agree"
        near = [name for name, each in zip(names, np.fmax.reduce(far, 1), strict=True) if each <= 1]
        but = (
            f" In line with {quoted(reference)}: {all_quoted(near)}."
            if near and verdict == "differ"
            else ""
        )
        return f"{subject} {verdict}. Furthest apart{self._furthest(far, names, reference)}{but}"

    def _absences(self) -> Iterator[str]:
        reasons: dict[str, list[str]] = {}
        for name, fit in self.fits.items():
            if self._asks_another(name) or name in self.other_questions:
                continue
            if name not in self.each:
                reason = f"Not compared, for lack of {self.focus}"
            elif self._frames[name]["estimate"].isna().all():
                reason = "Can't estimate this effect"
            elif name not in self.tables:
                reason = "Not compared, being in other units or over another step"
            elif self.by is not None and self.by not in fit.design.formula.inputs:
                reason = f"Without subgroups, for lack of {self.by}"
            elif self.by is not None and lacks_rows(fit.design):
                reason = "Without subgroups, being saved without every row"
            else:
                continue
            reasons.setdefault(reason, []).append(name)
        return (f"{reason}: {all_quoted(names)}." for reason, names in reasons.items())

    def parts(self) -> Sequence[str | pd.DataFrame]:
        table = [f"{self.caption}:", self.text()] if len(self.tables) > 1 else []
        return [
            f"The effect of {self.focus}, from the fit {quoted(self.lead)}",
            *self.each[self.lead].parts(),
            "",
            *table,
            *self.agreement(),
        ]
