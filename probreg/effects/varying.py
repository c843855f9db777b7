"""Sentences for an input whose slope no single coefficient gives."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from probreg.data.columns import label
from probreg.design.passes import lacks_rows
from probreg.effects import wording
from probreg.effects.changes import enters_as_logarithm
from probreg.effects.inputs import has_slope, is_continuous
from probreg.effects.roles import Roles
from probreg.effects.scenarios import estimate
from probreg.fits import Fit
from probreg.fits.new_rows import show_value
from probreg.support.errors import ProbregError, listing

_MOST_PARTNERS, _MOST_CASES = 3, 6

Case = tuple[Any, np.ndarray]  # a value of the other input, and the design's derivative there


@dataclass(frozen=True, eq=False)
class VaryingSlope:
    fit: Fit
    level: float
    roles: Roles
    name: str

    def sentences(self) -> Iterator[str]:
        """One for each input that the slope changes with; or else one for the whole slope."""
        name, partners = self.name, self.roles.partners(self.name)
        design, averager = self.fit.design, self.roles.averager
        values = {
            along: self.roles.telling_values(
                along, in_steps=is_continuous(design, along) and not has_slope(design, along)
            )
            for along in (name, *partners[:_MOST_PARTNERS])
        }
        settings = [{along: value} for along, each in values.items() for value in each]
        averager.prepare(settings, name, self._per_log)
        tried = {along: self._cases(along, each) for along, each in values.items()}
        varying = {along: cases for along, cases in tried.items() if len(cases) > 1}
        for along, cases in varying.items():
            shape = "follows a curve" if along == name else f"depends on {along}"
            untried = [each for each in partners if not tried.get(each)]
            others = [each for each in (*varying, *untried) if each != along]
            averaged = f", averaging over {listing(others, 4)}" if others else ""
            phrases = [f"{self._difference(row)} where {self._is(along, at)}" for at, row in cases]
            yield f"The slope of {name} {shape}. {self._claim('; '.join(phrases))}{averaged}."
        if varying:
            return
        unknown = lacks_rows(design) and not all(tried.values())
        if tried[name] and not unknown:
            yield f"{self._claim(self._difference(tried[name][0][1]))}."
        else:
            yield (
                f"No single coefficient gives the association of {name}; `contrast` does, between"
                " values that you choose."
            )

    @property
    def _per_log(self) -> bool:
        return enters_as_logarithm(self.fit.design, self.name)

    def _cases(self, along: str, values: list) -> list[Case]:
        """The slope at these values of an input. A run of equal slopes is one case."""
        found = []
        for value in values:
            try:
                row = self.roles.averager.derivative(self.name, {along: value}, self._per_log)
            except ProbregError:  # no finite slope there, or no rows to average over
                continue
            if not estimate(self.fit, row[None], self.level, quiet=True)["estimate"].hasnans:
                found.append((value, row))
        runs: list[list[Case]] = []
        for case in found:
            if not runs or self._differ(runs[-1][0][1], case[1]):
                runs.append([])
            runs[-1].append(case)
        return [run[len(run) // 2] for run in runs][:_MOST_CASES]

    def _differ(self, a: np.ndarray, b: np.ndarray) -> bool:
        """By more than rounding, with each column, and the offset, in units of its own spread."""
        sd = self.fit.design.reduction.sd
        a, b = (each[-len(sd) :] / np.where(sd > 0, sd, np.inf) for each in (a, b))
        return bool(np.abs(a - b).max() > 1e-5 * np.abs(a).max())

    def _is(self, along: str, value: Any) -> str:
        design = self.fit.design
        shown = show_value(design, along, value) if is_continuous(design, along) else label(value)
        return f"{along} is {shown}"

    def _difference(self, row: np.ndarray) -> str:
        values = estimate(self.fit, row[None], self.level).to_numpy()[0]
        size = np.log(1.01) if self._per_log else 1
        return wording.difference(self.fit.design, values * size, self.level)

    def _claim(self, difference: str) -> str:
        step = wording.unit_step(self.fit.design, self.name)
        step = f"1% more {self.name}" if self._per_log else step
        return f"{wording.subject(step)} is associated with {difference}"
