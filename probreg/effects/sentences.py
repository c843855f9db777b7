"""The sentences about one input, and a record of each number in them."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from probreg.design.passes import lacks_rows
from probreg.effects import noise, wording
from probreg.effects.agenda import MOST_ASKED, Agenda, Topic, extremes
from probreg.effects.measuring import Measured
from probreg.effects.near_copies import NearCopies
from probreg.effects.ratios import ratio_name
from probreg.effects.subgroups import Subgroups
from probreg.effects.telling import MOST_LEVELS, Change
from probreg.fits.mixed_mle import MixedMLE
from probreg.support.errors import ProbregError, listing
from probreg.support.formatting import plain

_MOST_VARYING, _MOST_COPIES_NAMED = 3, 4
_TURN = 0.2  # a curve turns if it goes against its general way by this share of its height
# The extremes were picked by their size, which an interval would ignore.
_NO_INTERVAL = np.array([1, np.nan, np.nan])
_NO_RATIO = np.full(3, np.nan)


class Sentence(NamedTuple):
    """`about` is the input that it describes. "asked" is for the subgroups that `by` asks for."""

    text: str
    kind: Literal["effect", "asked", "whole model", "noise"]
    about: str | None = None


class Effect(NamedTuple):
    """One number of an explanation."""

    variable: str
    change: str
    subgroup: str
    estimate: float
    lower: float
    upper: float
    unit: str
    outcome: str
    ratio: tuple[float, ...] = (np.nan,) * 3


@dataclass(frozen=True, eq=False)
class Writer:
    agenda: Agenda
    topic: Topic
    copies: Sequence[NearCopies]
    effects: list[Effect] = field(default_factory=list)

    def sentences(self) -> Iterator[Sentence]:
        """What near copies do together comes first, unless the reader asked about one of them."""
        parts = [self._together(), self._alone()]
        for part in parts[::-1] if self.topic.name == self.agenda.focus else parts:
            yield from part

    def _together(self) -> Iterator[Sentence]:
        name = self.topic.name
        copies = next((each for each in self.copies if each.lead == name), None)
        if copies is None:
            return
        text = _likeness(copies)
        with suppress(ProbregError):  # a saved fit may lack the rows to average over
            change = copies.change(self.agenda.telling)
            if not (found := self.agenda.measurer.measure(name, change)).obstacles[0]:
                size = self._state(change, found.values[0], ratios=found.ratios[0])
                text += f" {_subject(change.words)} is associated with {size}."
        yield Sentence(text, "effect", name)

    def _alone(self) -> Iterator[Sentence]:
        name, telling = self.topic.name, self.agenda.telling
        effect = partial(Sentence, kind="effect", about=name)
        if reason := self._without_a_term():
            self._state(self.topic.changes[0], np.full(3, np.nan))
            yield effect(f"{name}: {reason}.")
            return
        try:
            changes, found = self._measured()
        except ProbregError as error:
            self._state(self.topic.changes[0], np.full(3, np.nan))
            yield effect(f"{name}: {error}")
            return
        if not (takes_steps := telling.takes_steps(name)):
            sizes = [-float(f"{abs(each.sizes).sum():.6g}") for each in found]
            order = np.argsort(sizes, kind="stable")
            changes, found = [changes[at] for at in order], [found[at] for at in order]
        yield from map(effect, self._overall(changes, found))
        for by in self.topic.splits:
            yield from self._by_subgroup(changes[: 1 if takes_steps else None], found, by)
        if not found[0].obstacles[0] and not self.topic.many_levels:
            with suppress(ProbregError):  # a saved fit may lack the rows to average over
                yield from map(effect, self._among_groups(changes[0]))
        if takes_steps and not telling.is_straight(name):
            with suppress(ProbregError):
                yield from map(effect, self._jumps() if telling.jumps(name) else self._turn())

    def _without_a_term(self) -> str:
        """Why an exposure or a grouping has no association to state."""
        fit, name = self.agenda.measurer.fit, self.topic.name
        terms = (*fit.design.formula.predictors, *fit.design.formula.varying)
        if not fit.family.is_linked or any(name in each.columns for each in terms):
            return ""
        if name in fit.design.formula.labels:
            return "it names groups, whose own effects are in `group_effects`"
        return "it is only in the offset, so its part is assumed and not estimated"

    def _only_varies(self) -> bool:
        formula, name = self.agenda.measurer.fit.design.formula, self.topic.name
        is_fixed = any(name in each.columns for each in formula.predictors)
        return not is_fixed and any(name in each.columns for each in formula.varying)

    def _state(
        self,
        change: Change,
        values: np.ndarray,
        subgroup: str = "",
        is_extreme: bool = False,
        ratios: np.ndarray = _NO_RATIO,
    ) -> str:
        """A difference in words, noted as stated."""
        fit = self.agenda.measurer.fit
        why = "" if is_extreme else noise.why_no_interval(fit, values)
        if is_extreme:
            values, ratios = values * _NO_INTERVAL, ratios * _NO_INTERVAL
        measurer, (estimate, lower, upper) = self.agenda.measurer, values
        unit, outcome = measurer.unit, measurer.outcome
        self.effects.append(
            Effect(
                self.topic.name,
                change.words,
                subgroup,
                estimate,
                lower,
                upper,
                unit,
                outcome,
                tuple(ratios),
            )
        )
        if np.isnan(estimate):
            return "no estimate"
        text = wording.difference(values, unit, outcome, measurer.level, bool(fit.family.quantile))
        return wording.with_ratio(text, ratio_name(fit), ratios, outcome, measurer.level) + why

    def _measured(self) -> tuple[list[Change], list[Measured]]:
        name, changes, telling = self.topic.name, self.topic.changes, self.agenda.telling
        try:
            return changes, [self.agenda.measurer.measure(name, each) for each in changes]
        except ProbregError:
            if not telling.takes_steps(name) or lacks_rows(telling.design):
                raise
        step = telling.steps(name, inside=True)[0]  # beyond the data lies a function's edge
        return [step], [self.agenda.measurer.measure(name, step)]

    def _overall(self, changes: list[Change], found: list[Measured]) -> Iterator[str]:
        name, stated, unknown = self.topic.name, [], []
        for change, each in zip(changes, found, strict=True):
            size = self._state(change, each.values[0], "", self.topic.many_levels, each.ratios[0])
            if obstacle := each.obstacles[0]:
                unknown.append((change.words, obstacle))
            else:
                stated.append((change.words, size))
        if stated and self._only_varies() and not any(each.values[0].any() for each in found):
            yield (
                f"{name} is only in a group-level term, so the model assumes that it has no "
                "association in a typical group. Add it outside the bar to estimate one."
            )
        elif stated and self.topic.many_levels:
            heights = self.agenda.heights(name)
            known = np.isfinite(heights).sum()
            which = f"{known:,} that can be compared" if known < len(heights) else "them"
            yield (
                f"{name} has {len(heights):,} levels. The widest gap among {which} is "
                f"{stated[0][1]} with {stated[0][0]}."
            )
        elif stated and (name != self.agenda.focus or self.agenda.telling.takes_steps(name)):
            beside = "".join(f"; {words} with {size}" for words, size in stated[1:])
            is_copy = any(name == each.lead or name in each.slopes for each in self.copies)
            subject = _subject(stated[0][0]) + " with its near copies held fixed" * is_copy
            yield f"{subject} is associated with {stated[0][1]}{beside}."
        else:
            yield from (f"{_subject(words)} is associated with {size}." for words, size in stated)
        if not stated:
            yield f"{name}: its association can't be estimated, because {unknown[0][1]}."
        elif unknown:
            which = " or ".join(words for words, _ in unknown[:3])
            yield f"There is no estimate for {which}, because {unknown[0][1]}."

    def _by_subgroup(
        self, changes: list[Change], overall: list[Measured], by: Subgroups
    ) -> Iterator[Sentence]:
        measurer, name = self.agenda.measurer, self.topic.name
        is_asked = name == self.agenda.focus and by.splits[0].name == self.agenda.telling.by
        worth = []
        for change, whole in zip(changes, overall, strict=False):
            found = measurer.measure(name, change, by)
            # Where all the rows give no estimate, some subgroups may.
            if is_asked or measurer.matters(found) or (whole.obstacles[0] and len(found.sizes)):
                worth.append((change, found))
        if worth and not is_asked:
            worth = worth[:_MOST_VARYING]
        for change, found in worth:
            text = self._cases(change, found, by, is_asked)
            yield Sentence(text, "asked" if is_asked else "effect", name)

    def _cases(self, change: Change, found: Measured, by: Subgroups, is_asked: bool) -> str:
        measurer, name, along = self.agenda.measurer, self.topic.name, by.splits[0].name
        labels = wording.subgroup_texts(measurer.fit.design, by.splits[0])
        present = np.flatnonzero(replace(measurer.linear, by=change.within(by)).present)
        known, values = present[np.isfinite(found.values[present, 0])], found.values
        shown = present if is_asked else known
        most = MOST_ASKED if is_asked else MOST_LEVELS
        if are_extremes := len(shown) > most and len(known) > 0:
            shown = np.unique(known[np.argsort(values[known, 0], kind="stable")][[0, -1]])
            opening = f"These are the extremes among {len(known):,} values of {along}."
        elif is_asked or not measurer.matters(found):
            opening = f"By {along}:"
        else:
            how = "follows a curve" if along == name else f"depends on {along}"
            opening = f"The association of {name} {how}."
        cases = "; ".join(
            self._state(change, values[at], labels[at], are_extremes, found.ratios[at])
            + f" where {labels[at]}"
            for at in shown
        )
        subject = _subject(change.words)
        if opening.endswith(":"):
            subject = subject[0].lower() + subject[1:]
        verdict = self._verdict(found, present) if is_asked or len(known) < len(present) else ""
        return f"{opening} {subject} is associated with {cases}.{verdict}"

    def _verdict(self, found: Measured, present: np.ndarray) -> str:
        """Of subgroups that were asked for."""
        measurer, sizes = self.agenda.measurer, found.sizes
        cause = next(filter(None, (found.obstacles[at] for at in present)), None)
        text = f" Where there is no estimate, {cause}." if cause else ""
        if len(sizes) > 1 and np.ptp(sizes) <= 1e-8 * np.abs(sizes).max():
            return f"{text} They are equal because the model doesn't let them differ."
        logs = found.on_link.sizes if found.on_link else sizes[:0]
        if len(logs) > 1 and np.ptp(logs) <= 1e-8 * np.abs(logs).max():
            same = ratio_name(measurer.fit).replace("_", " ") or "change on the link's scale"
            return (
                f"{text} The model gives them all one {same}, so they differ only because they "
                "start from different levels."
            )
        if len(sizes) < 2 or not measurer.fit.has_intervals:
            return text
        if (differ := measurer.differ(found)) is None:
            return (
                f"{text} Without intervals, there is no telling whether chance explains the gaps."
            )
        if found.on_link:
            which = ratio_name(measurer.fit).replace("_", " ") or "link-scale change"
            if differ:
                return f"{text} The {which}s differ by more than chance would explain."
            return f"{text} Chance could explain the differences among the {which}s."
        if differ:
            return f"{text} These differ by more than chance would explain."
        return f"{text} Chance could explain the differences among these."

    def _among_groups(self, change: Change) -> Iterator[str]:
        name, measurer = self.topic.name, self.agenda.measurer
        labels = [
            group.label
            for group in measurer.fit.design.formula.groups
            if any(
                name in each.columns for part in group.parts for term in part.terms for each in term
            )
        ]
        if labels:
            which = " and ".join(labels)
            found = measurer.measure(name, change, groups="new")
            size = self._state(change, found.values[0], f"a new {which}", ratios=found.ratios[0])
            is_doubtful = isinstance(measurer.fit, MixedMLE) and measurer.fit.boundary
            varies = "may vary" if is_doubtful else "varies"
            yield f"The association of {name} {varies} by {which}. For a new one, it is {size}."

    def _jumps(self) -> Iterator[str]:
        name = self.topic.name
        for change in self.agenda.telling.jumps(name):
            if not (found := self.agenda.measurer.measure(name, change)).obstacles[0]:
                size = self._state(change, found.values[0], ratios=found.ratios[0])
                yield f"There is also a jump: {change.words} is associated with {size}."

    def _turn(self) -> Iterator[str]:
        """A peak or a cycle, which an average step hides."""
        name, telling, measurer = self.topic.name, self.agenda.telling, self.agenda.measurer
        period, points = telling.cycle(name) or (None, telling.points(name))
        heights = measurer.heights(name, points) if period else self.agenda.heights(name)
        if np.isnan(heights).any() or not np.ptp(heights):
            return
        against = (np.maximum.accumulate(each) - each for each in (heights, -heights))
        if min(each.max() for each in against) < _TURN * np.ptp(heights):
            return
        change = extremes(name, points, heights)
        values = measurer.measure(name, change).values[0]
        if np.isnan(values[0]) or values[1] < 0 < values[2]:
            return
        self._state(change, values)
        size, interval = wording.magnitude(values, measurer.unit, measurer.level)
        opening = f"The curve of {name} turns. Within the data"
        if period:
            opening = f"There is a cycle of length {plain(period, 5)} in {name}. Within one"
        interval += noise.why_no_interval(measurer.fit, values)
        outcome = "the " * (measurer.unit == wording.POINTS) + measurer.outcome
        way = "rises" if values[0] > 0 else "falls"
        yield (
            f"{opening}, {outcome} {way} by {size}{interval} from one extreme to the "
            f"other{', any trend included' * bool(period)}, with {change.words}."
        )


def _likeness(copies: NearCopies) -> str:
    least = plain(math.floor(1000 * copies.least) / 1000)
    is_opposed = min(copies.slopes.values()) < 0
    if len(copies.slopes) == 1:
        size = f"correlation {'-' * is_opposed}{least}"
    else:
        size = f"correlations of {least}{' or more' * (copies.least < 1)}{' in size' * is_opposed}"
    named = listing(copies.slopes, _MOST_COPIES_NAMED)
    return f"{copies.lead} moves almost as one with {named} ({size})."


def _subject(words: str) -> str:
    return f"Having {words}" if " rather than " in words else re.sub("^one ", "One ", words)
