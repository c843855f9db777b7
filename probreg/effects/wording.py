"""Numbers, values and differences in words."""

import math
from itertools import pairwise

import numpy as np

from probreg.data.columns import level_name
from probreg.design.design import Design
from probreg.effects.inputs import is_continuous
from probreg.effects.subgroups import Ranges, Split
from probreg.fits import Fit
from probreg.fits.new_rows import show_value
from probreg.formula.expressions import Column
from probreg.support.formatting import number, plain

POINTS = "percentage points"


def rounded(value: float, within: float) -> float:
    """To a power of ten that is no more than `within`."""
    return round(value, -math.floor(math.log10(within))) if within > 0 else value


def value_text(design: Design, name: str, value: object) -> str:
    """An input's value, with all its digits."""
    if not is_continuous(design, name) or not isinstance(value, float):
        return level_name(value)
    if design.formula.mentioned[name] == "date":
        return show_value(design, name, value)
    return plain(value, 12).replace(",", "")


def subgroup_texts(design: Design, split: Split) -> list[str]:
    name = split.name
    if not isinstance(split, Ranges):
        return [f"{name} = {level_name(each)}" for each in split.labels]
    cuts = [value_text(design, name, each) for each in split.values]
    inner = (f"{low} < {name} ≤ {high}" for low, high in pairwise(cuts))
    return [f"{name} ≤ {cuts[0]}", *inner, f"{name} > {cuts[-1]}"]


def with_interval(values: np.ndarray, level: float) -> tuple[str, str]:
    """An estimate, and its interval as a clause in brackets."""
    estimate, lower, upper = _numbers(values)
    return estimate, _clause(values, level, lower, upper)


def _clause(values: np.ndarray, level: float, lower: str, upper: str) -> str:
    return "" if np.isnan(values[1:]).any() else f" ({100 * level:g}% interval {lower} to {upper})"


def _numbers(values: np.ndarray) -> list[str]:
    """An estimate and its bounds. The long arm of a skewed interval mustn't round the rest away."""
    sd, arms = (values[2] - values[1]) / 4, np.abs(values[1:] - values[0])
    skewed = arms.max() > 2 * arms.min()
    return [number(each, min(sd, abs(each)) if skewed else sd, digits=3) for each in values]


def _percentages(values: np.ndarray) -> list[str]:
    """The same for percentage changes, each to the digits that its own size supports."""
    with np.errstate(divide="ignore", invalid="ignore"):
        sd_of_log = np.ptp(np.log1p(values[1:] / 100)) / 4

    def shown(value: float) -> str:
        left = 100 + value
        if left < 0.01:
            return "over 99.99%"
        sd = np.minimum(sd_of_log * left, min(left, max(abs(value), 10)))
        return number(value, left if left < 1 else sd, digits=3) + "%"

    return [shown(each) for each in values]


def magnitude(values: np.ndarray, unit: str, level: float) -> tuple[str, str]:
    """A difference's size without its sign, and its interval as a clause in brackets."""
    texts = _percentages(values) if unit == "%" else _numbers(values)
    size, lower, upper = (each.removeprefix("-") for each in texts)
    if values[1] < 0 < values[2]:
        lower, upper = (
            f"{text} {way}" if text.strip("0.%") else "about no change"
            for text, way in ((lower, "lower"), (upper, "higher"))
        )
    elif values[0] < 0:
        lower, upper = upper, lower
    if unit == POINTS and size.strip("0."):
        size += f" {POINTS}"
    return size, _clause(values, level, lower, upper)


def predicted(fit: Fit) -> str:
    """What the fit's mean is of: the outcome, or such as "probability that use is 'Y'"."""
    formula = fit.design.formula
    label, expression = formula.outcome.label, formula.outcome.expression
    if fit.family.predicts != "probability":
        return label
    if formula.counts:
        first = formula.counts[0]
        return f"probability of {first.name if isinstance(first, Column) else 'success'}"
    if success := fit.design.encoder.success:
        return f"probability that {formula.outcome.columns[0]} is {success!r}"
    if formula.weights:
        return f"probability of success ({label})"
    if expression.kind != "logical":
        return f"probability that {label} is 1"
    if isinstance(expression, Column):
        return f"probability that {label} is true"
    is_wrapped = label.startswith("I(") and label.endswith(")")
    return f"probability that {label[2:-1] if is_wrapped else label}"


def _ratios(values: np.ndarray) -> list[str]:
    """Each to the digits that its own size supports, and that tell it from 1."""
    with np.errstate(divide="ignore", invalid="ignore"):
        sd_of_log = np.ptp(np.log(values[1:])) / 4
    if np.isnan(sd_of_log):
        sd_of_log = abs(values[0] - 1) / 10
    return [number(each, each * min(sd_of_log, 0.3), digits=3) for each in values]


def with_ratio(difference: str, name: str, ratios: np.ndarray, outcome: str, level: float) -> str:
    """A difference in a probability leads its ratio; one in a count or a mean follows it."""
    if not name or np.isnan(ratios[0]) or difference.startswith("no difference"):
        return difference
    size, lower, upper = _ratios(ratios)
    interval = _clause(ratios, level, lower, upper)
    if name == "rate_ratio":
        return f"{size} times the rate of {outcome}{interval}, or on average {difference}"
    if name == "ratio":
        return f"{size} times the mean {outcome}{interval}, or on average {difference}"
    ratio = f"{name.replace('_', ' ')} {size}"
    if interval and difference.endswith(")"):
        return f"{difference[:-1]}; {ratio}, {lower} to {upper})"
    return f"{difference} ({ratio})"


def quantile_of(quantile: float, outcome: str) -> str:
    return f"the {quantile:g} quantile of {outcome}"


def difference(
    values: np.ndarray, unit: str, outcome: str, level: float, is_phrase: bool = False
) -> str:
    """Such as "0.61 higher kid_score (95% interval 0.49 to 0.72)".

    An outcome that `is_phrase`, such as a quantile's, can't follow "higher".
    """
    size, interval = magnitude(values, unit, level)
    if not np.nan_to_num(values).any():
        return f"no difference in {outcome}"
    if not size.strip("0.%"):
        return f"almost no difference in {outcome}{interval}"
    if is_phrase:
        return f"a {'rise' if values[0] > 0 else 'fall'} of {size} in {outcome}{interval}"
    return f"{size} {'higher' if values[0] > 0 else 'lower'} {outcome}{interval}"
