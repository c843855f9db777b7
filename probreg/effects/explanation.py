"""A fit in plain words and the data's units: associations of variables, never coefficients."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd

from probreg.design.design import Design
from probreg.design.passes import lacks_rows
from probreg.effects import noise, wording
from probreg.effects.agenda import Agenda, shortlist
from probreg.effects.inputs import require_input
from probreg.effects.linear import trials_of
from probreg.effects.measuring import Measurer
from probreg.effects.near_copies import near_copies
from probreg.effects.ratios import ratio_name
from probreg.effects.scenarios import averager_for, usual_groups
from probreg.effects.sentences import Effect, Sentence, Writer
from probreg.effects.subgroups import require_column
from probreg.effects.telling import Telling
from probreg.fits import Fit
from probreg.fits.base import require_fit
from probreg.support import arguments
from probreg.support.errors import ProbregError, quietly, warn
from probreg.support.formatting import Readable


@dataclass(frozen=True, repr=False)
class Explanation(Readable):
    """The result of `explain`.

    Attributes
    ----------
    caveat
        How to read the sentences.
    """

    told: tuple[Sentence, ...]
    caveat: str
    focus: str | None = None
    _effects: tuple[Effect, ...] = field(default=(), compare=False)
    _ratio: str = ""

    @property
    def sentences(self) -> tuple[str, ...]:
        """What the fit says."""
        return tuple(each.text for each in self.told)

    @property
    def answer(self) -> tuple[str, ...]:
        """The first of the sentences: those about the focus."""
        return tuple(each.text for each in self.told if self.focus and each.about == self.focus)

    @property
    def noise(self) -> tuple[str, ...]:
        """The last of the sentences: those about a formula for sigma, or a correlation."""
        return tuple(each.text for each in self.told if each.kind == "noise")

    def to_frame(self) -> pd.DataFrame:
        """One row for each change that is stated, unrounded. NaN where it can't be estimated.

        Under a link there are also the ratio's columns, as in `slope`.
        """
        table = pd.DataFrame(self._effects, columns=Effect._fields)
        ratios = table.pop("ratio")
        for at, end in enumerate(("", "_lower", "_upper") if self._ratio else ()):
            table[self._ratio + end] = [each[at] for each in ratios]
        return table

    def parts(self) -> Sequence[str]:
        wrapped = (
            textwrap.fill(each, 100, initial_indent="- ", subsequent_indent="  ")
            for each in self.sentences
        )
        return [*wrapped, self.caveat]


def explain(
    fit: Fit, level: float = 0.95, focus: str | None = None, by: str | None = None
) -> Explanation:
    """Say how the predicted outcome differs with each input, the largest differences first.

    Every number is one that `slope(..., step=)` or `contrast` returns. Of many inputs, twelve are
    described. Under a link, differences are averaged over the data's groups, and the ratio beside
    each is that within a typical group.

    Parameters
    ----------
    focus
        The input that the reader cares about, which then leads.
    by
        Another input, for whose subgroups the focus is given too.
    """
    return _explanation(require_fit(fit), level, focus, by, only_focus=False)


def answer(fit: Fit, focus: str, by: str | None = None, level: float = 0.95) -> Explanation:
    """`explain`, for the focus alone."""
    return _explanation(fit, level, focus, by, only_focus=True)


def require_question(design: Design, focus: str | None, by: str | None) -> None:
    if focus is not None:
        require_input(design, focus)
    if by is not None:
        require_column(design, by)
        if focus is None:
            raise ProbregError(f"`by={by!r}` splits the effect of one input. Name it as `focus`.")


def _explanation(
    fit: Fit, level: float, focus: str | None, by: str | None, only_focus: bool
) -> Explanation:
    require_question(fit.design, focus, by)
    if by is not None and not only_focus and lacks_rows(fit.design):
        warn("The fit was saved without all its rows, so `by` has no subgroups to give.")
    measurer = Measurer(fit, arguments.probability("level", level))
    inputs = dict.fromkeys(name for term in fit.design.encoder.terms for name in term.inputs)
    others = [] if only_focus else [name for name in inputs if name != focus]
    telling = Telling(measurer.linear, [*filter(None, [focus]), *shortlist(fit, others)], by)
    agenda = Agenda(measurer, telling, focus)
    with quietly():
        topics = agenda.topics()
        copies = list(near_copies(telling, (topic.name for topic in topics)))
        writers = [Writer(agenda, topic, copies) for topic in topics]
        told = [each for writer in writers for each in writer.sentences()]
    if untold := len({*others, *telling.names}) - len(writers):
        more = "more input is" if untold == 1 else "more inputs are"
        text = f"{untold:,} {more} left out, with smaller associations or no estimate."
        told.append(Sentence(text, "whole model"))
    if not writers:
        told.append(Sentence(_average(fit, level), "whole model"))
    if not only_focus:
        told += [Sentence(text, "noise") for text in noise.sentences(fit, level)]
    return Explanation(
        tuple(told),
        _caveat(measurer, telling) + noise.allowance(fit),
        focus,
        tuple(each for writer in writers for each in writer.effects),
        ratio_name(fit),
    )


def _average(fit: Fit, level: float) -> str:
    """All that a model with no terms says."""
    label = wording.predicted(fit)
    if fit.design.formula.offsets and lacks_rows(fit.design):
        return f"Beyond its offset, the model predicts the same {label} for every row."
    averager = averager_for(fit, rough=fit.family.is_linked, groups=usual_groups(fit))
    size, interval = wording.with_interval(averager.estimate(averager.rows([{}]), level)[0], level)
    if fit.family.quantile:
        label = wording.quantile_of(fit.family.quantile, label)
        return f"The estimate of {label} is {size}{interval}."
    return f"The predicted {label} averages {size}{interval}."


def _caveat(measurer: Measurer, telling: Telling) -> str:
    text = "These are associations in the data"
    formula = telling.design.formula
    terms = (*formula.predictors, *formula.varying, *formula.offsets)
    if len({name for each in terms for name in each.columns}) > 1:
        text += ", comparing rows alike in the other inputs"
    if measurer.averager is not measurer.linear or any(
        telling.partners(name) or (telling.takes_steps(name) and not telling.is_straight(name))
        for name in telling.names
    ):
        text += f", and averaged over its {'trials' if trials_of(measurer.fit) else 'rows'}"
    fit, groups = measurer.fit, " and ".join(each.label for each in telling.design.formula.groups)
    if fit.family.is_linked:
        ratio = ratio_name(fit).replace("_", " ") * bool(telling.names)
        text += f" and over its levels of {groups}, each with its own effect" * bool(groups)
        text += f". The {ratio}s are those within a typical {groups}" * bool(groups and ratio)
        if ratio == "rate ratio" and (offsets := fit.design.formula.offsets):
            exposure = " and ".join(
                dict.fromkeys(name for each in offsets for name in each.columns)
            )
            text += (
                f". Rates are per unit of {exposure}; differences are at each row's own exposure"
            )
        return f"{text}."
    if groups:
        text += f", for a typical {groups}"
    if measurer.fit.family.quantile:
        text += f". They describe {measurer.outcome}, and other quantiles may behave differently"
    elif measurer.unit or (measurer.scale == "original" and not measurer.fit.chain.is_linear):
        text += f". They are changes in the typical {measurer.outcome} (the fit transformed back)"
        text += ", not in its mean"
    return f"{text}."
