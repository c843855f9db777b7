"""What a fit says of its noise, in words: how its size varies, and how it persists."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from probreg.data.columns import Rows, Values, level_name
from probreg.design.design import Design
from probreg.effects import wording
from probreg.fits import Fit
from probreg.fits.new_rows import show_value
from probreg.fits.robust_errors import SandwichMLE
from probreg.fits.uncertainty import bounds
from probreg.support.errors import listing

_MOST_INPUTS, _MOST_LEVELS, _MOST_ROWS = 3, 50, 2000


def sentences(fit: Fit, level: float) -> Iterator[str]:
    yield from _of_its_size(fit, level)
    if (series := fit.design.series) and (shape := fit.design.shape):
        rho = np.asarray(fit.require_draws("intervals").rho)
        centre = rho.mean() if fit.is_posterior else shape.rho
        size, interval = wording.with_interval(_with_bounds(centre, rho, level), level)
        within = f" within each {':'.join(series.given.by)}" if series.given.by else ""
        yield (
            f"Over a step of {series.step_in_words}{within}, the noise has a correlation of "
            f"{size}{interval}, which the intervals allow for."
        )


def allowance(fit: Fit) -> str:
    """A sentence to append, if the errors come from a sandwich."""
    if not isinstance(fit, SandwichMLE):
        return ""
    if not fit.clusters:
        return " The intervals allow for noise of unequal size (HC3)."
    return (
        f" The errors are clustered by {fit.design.formula.cluster}: the intervals allow for any "
        f"relation within each of its {fit.clusters:,} clusters."
    )


def why_no_interval(fit: Fit, values: np.ndarray) -> str:
    """A clause to append to an estimate whose bounds a sandwich can't give."""
    if not isinstance(fit, SandwichMLE) or np.isnan(values[0]) or not np.isnan(values[1]):
        return ""
    return f" (no interval, since it rests on a single {'cluster' if fit.clusters else 'row'})"


def value_in_words(design: Design, name: str, value: Values) -> str:
    """`value` is a column of one row. It may be an input of sigma alone."""
    if isinstance(value, pd.Categorical):
        return level_name(value[0])
    if design.formula.mentioned[name] == "logical":
        return str(bool(value[0]))
    return show_value(design, name, float(value[0]))


def _with_bounds(estimate: float, draws: np.ndarray, level: float) -> np.ndarray:
    return np.append(estimate, bounds(draws[None].copy(), level))


def _of_its_size(fit: Fit, level: float) -> Iterator[str]:
    design = fit.design
    if (sigma := design.formula.sigma) is None:
        return
    learned = list(dict.fromkeys(name for each in sigma.predictors for name in each.columns))
    if given := [name for name in sigma.inputs if name not in learned]:
        how = (
            "is scaled by" if design.noise_labels[: -1 if design.series else None] else "is set by"
        )
        yield f"The size of each row's noise {how} {listing(given)}, taken as known."
    told = learned[: _MOST_INPUTS * (design.source is not None)]
    for name in told:
        yield _along(fit, name, level)
    if rest := learned[len(told) :]:
        yield f"The noise's size {'also ' * bool(told)}depends on {listing(rest)}: see `sigmas`."


def _log_sigma(fit: Fit, rows: Rows, name: str, value: Values) -> np.ndarray:
    """The rows' mean with one input set, but for a constant: the estimate, and then each draw."""
    repeated = value[np.zeros(len(rows), int)]
    weights, spread = fit.design.noise_of(Rows(rows.columns | {name: repeated}, rows.index))
    tilt = fit.require_draws("intervals").tilt
    moves = np.zeros(1) if spread is None or tilt is None else tilt @ spread.mean(axis=0)
    return np.append(0, moves) - np.log(weights).mean() / 2


def _along(fit: Fit, name: str, level: float) -> str:
    """Between a number's quartiles, or between the levels with the least and the most noise."""
    design = fit.design
    column, rows = design.rows.columns[name], design.rows
    rows = rows.take(slice(None, None, len(rows) // _MOST_ROWS + 1))
    if isinstance(column, pd.Categorical):
        _, firsts, counts = np.unique(column.codes, return_index=True, return_counts=True)
        firsts = firsts[np.argsort(-counts, kind="stable")[:_MOST_LEVELS]]
        sizes = [_log_sigma(fit, rows, name, column[[at]])[0] for at in firsts]
        ends = [column[[at]] for at in firsts[np.argsort(sizes, kind="stable")[[0, -1]]]]
        is_picked = len(firsts) > 2  # by their size, which an interval would ignore
        which = "all" if len(firsts) == len(counts) else "the commonest"
        remark = f", the widest gap among {which} {len(firsts)} levels" * is_picked
    else:
        found = np.quantile(column.astype(float), [0.25, 0.75, 0, 1], method="nearest")
        is_picked, is_spread = False, bool(found[0] < found[1])
        ends = np.split(found[:2] if is_spread else found[2:], 2)
        remark = " (its quartiles)" * (is_spread and not np.array_equal(found[:2], found[2:]))
    low, high = (_log_sigma(fit, rows, name, each) for each in ends)
    ratios = np.exp(high - low)
    values = _with_bounds(ratios[0], ratios[1:], level)
    size, interval = wording.with_interval(values * [1, *[np.nan if is_picked else 1] * 2], level)
    before, after = (value_in_words(design, name, each) for each in ends)
    return (
        f"The noise is {size} times as large{interval} at {name} = {after} as at {before}{remark}."
    )
