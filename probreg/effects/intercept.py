"""What the intercept means, and whether that point is anywhere near the data."""

from collections.abc import Sequence

import numpy as np

from probreg.design.design import Design
from probreg.effects import wording
from probreg.fits.new_rows import show_value
from probreg.formula.expressions import Variable
from probreg.formula.formula import is_factor
from probreg.formula.outcome import as_logarithm
from probreg.support.errors import listing


def far_from_zero(design: Design, variables: Sequence[Variable]) -> list[str]:
    """The range of each variable whose zero lies well outside the data."""
    far = []
    for variable in variables:
        if (found := wording.reading(design, variable)) and found.zero is not None:
            name = variable.columns[0]
            low, high = design.ranges[name]
            ends = (
                np.log(np.array([low, high]) + 1 - found.zero)
                if found.is_logarithm
                else np.array([low, high]) - found.zero
            )
            if max(ends[0], -ends[1]) > 0.15 * (ends[1] - ends[0]):
                far.append(
                    f"{name} runs from {show_value(design, name, low)} to"
                    f" {show_value(design, name, high)}"
                )
    return list(dict.fromkeys(far))


def describe_intercept(design: Design, value: np.ndarray, level: float) -> str:
    variables = design.formula.predictors
    readable = [each for each in variables if is_factor(each) or wording.reading(design, each)]
    covered = {name for each in readable for name in each.columns}
    shown = [
        *readable,
        *(each for each in variables if each not in readable and not set(each.columns) <= covered),
    ]
    conditions = dict.fromkeys(
        wording.baseline(design, each) for each in (*shown, *design.formula.offsets)
    )
    where = f" where {listing(conditions, 4)}" if conditions else ""
    log = as_logarithm(design.formula.outcome.expression)
    name = design.formula.outcome.label
    if log and wording.in_outcome_units(design, value)[1]:
        value, name = log.undo(value), f"median {design.formula.outcome.columns[0]}"
    estimate, interval = wording.with_interval(value, level)
    sentence = f"The intercept gives the predicted {name}{where}: {estimate}{interval}."
    if far := far_from_zero(design, readable):
        sentence += (
            f" That lies far outside the data ({listing(far, 2)}), so it means little;"
            " `center(...)` moves it inside."
        )
    return sentence
