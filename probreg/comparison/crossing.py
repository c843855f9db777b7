"""Where fits of different quantiles cross, as true quantiles can't."""

from collections.abc import Iterator, Mapping
from itertools import pairwise

import numpy as np

from probreg.comparison.names import quoted
from probreg.design.design import Design
from probreg.effects.inputs import is_continuous
from probreg.fits import Fit
from probreg.fits.new_rows import show_value

_MOST_STRETCHES = 3
ADVICE = (
    "True quantiles can't cross, so don't rely on either there. Use fewer terms, quantiles further "
    "apart, or a transformed outcome."
)


def in_order(fits: Mapping[str, Fit]) -> dict[str, Fit]:
    return dict(sorted(fits.items(), key=lambda each: each[1].family.quantile or 0))


def ladders(fits: Mapping[str, Fit]) -> list[dict[str, Fit]]:
    """For each formula fitted at several quantiles, the first fit of each. The longest leads."""
    found: dict[tuple, dict[float, str]] = {}
    for name, fit in fits.items():
        if quantile := fit.family.quantile:
            found.setdefault((fit.design.formula.text, fit.nobs), {}).setdefault(quantile, name)
    several = sorted((each for each in found.values() if len(each) > 1), key=len, reverse=True)
    return [in_order({name: fits[name] for name in each.values()}) for each in several]


def is_above(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """Beyond rounding, since two lines often pass through the same row."""
    return lower - upper > 1e-9 * np.nanmax(np.abs(upper))


def stretches(design: Design, name: str, x: np.ndarray, crossed: np.ndarray) -> str:
    """Such as "where x is 1 to 3 or 8 to 9"."""
    values, which = np.unique(x, return_inverse=True)
    edges = np.diff(np.bincount(which, crossed) > 0, prepend=False, append=False)
    spans = np.flatnonzero(edges).reshape(-1, 2) - [0, 1]
    spans = spans if len(spans) <= _MOST_STRETCHES else [(spans[0, 0], spans[-1, 1])]  # type: ignore[assignment]
    ends = (dict.fromkeys(show_value(design, name, values[at]) for at in each) for each in spans)
    return f"where {name} is {' or '.join(map(' to '.join, ends))}"


def sentence(lower: tuple[str, Fit], upper: tuple[str, Fit], where: str) -> str:
    below, above = (f"{fit.family.label} ({quoted(name)})" for name, fit in (lower, upper))
    return f"The fitted {below} crosses above the {above} {where}."


def in_rows(lower: Fit, upper: Fit, var: str | None = None) -> str:
    """Where among the data's rows, if anywhere: along `var`, or the input that confines it most."""
    design = lower.design
    if design.source is None or upper.design.source is None:
        return ""
    rows = design.rows
    if not rows.index.equals(upper.design.rows.index):
        return ""
    if not (crossed := is_above(lower.on_rows.fitted, upper.on_rows.fitted)).any():
        return ""
    shares = {
        name: np.ptp(rows.columns[name][crossed]) / (np.ptp(rows.columns[name]) or 1)
        for name in design.formula.inputs
        if is_continuous(design, name)
    }
    var = var or min(shares, key=shares.__getitem__, default=None)
    where = f", {stretches(design, var, rows.columns[var], crossed)}" if var else ""
    return f"in {crossed.sum():,} of {len(rows):,} rows{where}"


def describe(fits: Mapping[str, Fit]) -> Iterator[str]:
    for ladder in ladders(fits):
        found = [
            sentence(lower, upper, where)
            for lower, upper in pairwise(ladder.items())
            if (where := in_rows(lower[1], upper[1]))
        ]
        if found:
            yield " ".join([*found, ADVICE])
