"""What to try next: the lead's repairs, fitted, and words for what has none."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from probreg.checks import Diagnosis
from probreg.comparison.answers import Answers
from probreg.design.passes import lacks_rows
from probreg.design.sources import Partitioned
from probreg.fits import Mode
from probreg.repair import Repair, Repairs, repairs
from probreg.repair.results import OPTIMISM
from probreg.support.errors import ProbregError, listing
from probreg.support.formatting import MISSING, number

SECONDS, MOST_ROWS, MOST_COLUMNS = 20, 20_000, 200
BEFORE, AFTER = "before", "after"


class Row(NamedTuple):
    """One repair, as text. The effects are empty without a focus."""

    description: str
    code: str
    passes: str
    fails: str
    gain: str
    before: str
    after: str


def spaced(check: str) -> str:
    return check.replace("_", " ")


@dataclass(frozen=True, eq=False)
class NextSteps:
    """A repair may use a column outside the formula, so nothing here shows its fit's levels."""

    diagnosis: Diagnosis
    focus: str | None
    is_wanted: bool

    @cached_property
    def _found(self) -> Repairs | str:
        """The repairs; or else why none was fitted, if that needs saying."""
        fit = self.diagnosis.fit
        design = fit.design
        if not self.is_wanted or not any(each.changes for each in self.diagnosis.warnings.values()):
            return ""
        if isinstance(fit, Mode):
            return "No repair was fitted, since a mode has no predictive score to judge one by."
        if lacks_rows(design):
            return "No repair was fitted, since the fit was saved without all of its rows."
        is_large = design.n > MOST_ROWS or len(design.fixed.names) > MOST_COLUMNS
        if is_large or isinstance(design.source, Partitioned):
            return "A report fits no repairs to data of this size. `pr.repairs(fit)` does."
        try:
            return repairs(fit, SECONDS)
        except ProbregError:
            return "No repair could be fitted. `pr.repairs(fit)` says why."

    @property
    def note(self) -> str:
        return self._found if isinstance(self._found, str) else ""

    @property
    def _repairs(self) -> Repairs:
        return Repairs({}, {}) if isinstance(self._found, str) else self._found

    @cached_property
    def _effects(self) -> Answers | None:
        """In the original, and in each repair under its code."""
        fits = {each.code: each.fit for each in self._repairs.details.values()}
        if self.focus is None or not fits:
            return None
        return Answers({BEFORE: self.diagnosis.fit, **fits}, BEFORE, self.focus, None)

    def effect(self, check: str) -> Answers | None:
        """Before and after this check's repair, if both state it alike."""
        mending = (each for each in self._repairs.details.values() if check in each.mends)
        repair = self._repairs.details.get(check) or next(mending, None)
        if repair is None or self.focus is None:
            return None
        both = Answers({BEFORE: self.diagnosis.fit, AFTER: repair.fit}, BEFORE, self.focus, None)
        return both if len(both.tables) == 2 else None

    @cached_property
    def rows(self) -> list[Row]:
        return [
            Row(
                f"{each.description}. {each.condition}" if each.condition else each.description,
                each.code,
                listing(map(spaced, each.mends), 13),
                listing(map(spaced, each.leaves), 13) if each.leaves else "none",
                f"{number(each.gain, each.se)} ± {number(each.se, each.se)}",
                *self._before_and_after(each),
            )
            for _, each in self._repairs.distinct
        ]

    def _before_and_after(self, repair: Repair) -> tuple[str, str]:
        if (every := self._effects) is None:
            return "", ""
        before = every.cell(every.tables[BEFORE], 0) if BEFORE in every.tables else MISSING
        if repair.code in every.tables:
            return before, every.cell(every.tables[repair.code], 0)
        own = Answers({AFTER: repair.fit}, AFTER, every.focus, None)  # it may have its own step
        if not own.tables:
            return before, MISSING
        return before, f"{own.cell(own.tables[AFTER], 0)} for {own.first_change}"

    @property
    def caption(self) -> str:
        text = (
            "The gain is in elpd, the summed log probability of left-out data, with its standard"
            " error. In the code, `data` is your table"
        )
        has_fit = any(re.search(r"=fit\.", each.code) for each in self.rows)
        text += " and `fit` is the original" * has_fit + "."
        if (every := self._effects) and every.tables:
            text += (
                f" The effect is the {every.quantity}, for {every.first_change}, with its"
                f" {100 * every.level:g}% interval."
            )
        return f"{text} {OPTIMISM}"

    def in_words(self) -> Iterator[tuple[str, str]]:
        """The failed checks that no fitted repair mends, each with its advice."""
        found = self._repairs
        for check, finding in self.diagnosis.warnings.items():
            if check in found.unrepaired or not found.details:
                yield spaced(check), found.unrepaired.get(check, finding.repair)
