"""The outcome against one predictor: the fitted line, conditional means, and slopes."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from probreg.checks.residuals import residuals_of
from probreg.data.columns import PLAIN, level_name
from probreg.data.times import SEVERAL_ZONES
from probreg.design.design import Design
from probreg.effects.changes import enters_as_logarithm
from probreg.effects.inputs import is_continuous, levels_of, require_input
from probreg.effects.scenarios import as_inputs, averager_for, estimate
from probreg.fits import Fit
from probreg.fits.base import require_fit
from probreg.fits.bayesian import BayesianFit
from probreg.plot.style import (
    BLUE,
    COLOURS,
    GREY,
    INK,
    ORANGE,
    legend,
    panel,
    points,
    reference,
    styled,
    text,
)
from probreg.support import arguments
from probreg.support.errors import ProbregError
from probreg.support.formatting import plain

MOST_GROUPS = 6
_GRID = 60


def on_axis(axes: Axes, design: Design, name: str) -> Callable[[np.ndarray], np.ndarray]:
    """Prepare the x axis for an input, and return what turns its values into positions."""
    if design.formula.inputs[name] == "date":
        zone = design.stored.get(name, PLAIN).zone
        clock = pd.Timestamp(0, tz="UTC" if zone in (None, SEVERAL_ZONES) else zone).tz
        locator = AutoDateLocator(clock, minticks=2, maxticks=5)
        axes.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator, clock))
        return lambda days: (
            np.datetime64(0, "s") + (np.asarray(days) * 86400).astype("timedelta64[s]")
        )
    low, high = design.ranges[name]
    if enters_as_logarithm(design, name) and high > 5 * low > 0:
        axes.set_xscale("log")
        locator = LogLocator(subs=(1, 2, 5) if high < 30 * low else (1,), numticks=6)  # type: ignore[assignment]
        axes.xaxis.set(
            major_locator=locator,
            major_formatter=FuncFormatter(lambda x, _: plain(x)),
            minor_formatter=NullFormatter(),
        )
    return np.asarray


def groups_of(fit: Fit, name: str) -> list | None:
    """The input's values, if they are few enough to draw a line for each."""
    if not is_continuous(fit.design, name):
        levels = levels_of(fit.design, name)
        return levels if len(levels) <= MOST_GROUPS else None
    values = np.unique(residuals_of(fit).rows.columns[name])
    return values.tolist() if len(values) == 2 else None


def numeric_inputs(fit: Fit) -> list[str]:
    """The inputs that can lie along an axis, the strongest first."""
    names = dict.fromkeys(
        name for each in residuals_of(fit).predictors[:20] for name in each.columns
    )
    return [name for name in names if is_continuous(fit.design, name) and not groups_of(fit, name)]


def sigma_reflects_lam(fit: Fit) -> bool:
    return isinstance(fit, BayesianFit) and fit.problem.sigma_reflects_lam


def _along(fit: Fit, var: str | None) -> str:
    var = next(iter(numeric_inputs(require_fit(fit))), None) if var is None else var
    if var is None or not is_continuous(fit.design, require_input(fit.design, var)):
        raise ProbregError("This plot needs a numeric predictor. Name one, or use `plot.forest`.")
    return var


def _grid(axes: Axes, x: np.ndarray) -> np.ndarray:
    if axes.get_xscale() == "log":
        return np.geomspace(x.min(), x.max(), _GRID)
    return np.linspace(x.min(), x.max(), _GRID)


def _default_group(fit: Fit, var: str) -> str | None:
    names = [name for each in residuals_of(fit).predictors[:20] for name in each.columns]
    partners = [
        name for term in fit.design.encoder.terms if var in term.inputs for name in term.inputs
    ]
    return next(
        (name for name in (*partners, *names) if name != var and groups_of(fit, name)), None
    )


@styled
def line(fit: Fit, var: str | None = None, by: str | None = None, level: float = 0.95) -> Figure:
    """The fit over the data, with a dark band for the mean and a light one for new rows.

    There is one line for each value of `by`, by default the strongest factor. Other predictors
    are averaged over, and the points are adjusted to match. There is no light band when sigma
    reflects a given lam and not the noise. Your own family has neither that band nor adjustment.
    """
    var, level = _along(fit, var), arguments.probability("level", level)
    design, found = fit.design, residuals_of(fit)
    by = _default_group(fit, var) if by is None else require_input(design, by)
    groups = groups_of(fit, by) if by else [None]
    if groups is None:
        raise ProbregError(
            f"{by!r} has too many values for one line each. Use a factor of up to {MOST_GROUPS}"
            " levels."
        )
    adjusted = fit.family.is_additive and bool(set(design.formula.inputs) - {var, by})
    figure, axes = panel(
        var, design.formula.outcome.label + (", adjusted" if adjusted else ""), found.sample_note
    )
    shown_as, averager, lines = on_axis(axes, design, var), averager_for(fit, rough=True), {}
    weight = float(np.median(found.block.weights))
    knows_noise = fit.family.is_additive and not sigma_reflects_lam(fit)
    for colour, group in zip(COLOURS, groups, strict=False):
        setting = {by: design.read(by, [group])[0]} if by else {}
        inside = (
            np.asarray(found.rows.columns[by] == setting[by])
            if by
            else np.ones(len(found.rows), bool)
        )
        if not inside.any():
            continue
        x = found.rows.columns[var][inside]
        grid = _grid(axes, x)
        rows = averager.rows([setting | {var: each} for each in grid])
        mean = estimate(fit, rows, level, quiet=True)
        y = found.block.y[inside]
        if adjusted:
            y = np.interp(x, grid, mean["estimate"]) + found.table["residual"].to_numpy()[inside]
        if knows_noise:
            wide = fit.predictive(as_inputs(fit, rows, weight)).interval(level, observation=True)
            wide += 0 * mean["estimate"].to_numpy()
            axes.fill_between(shown_as(grid), *wide, color=colour, alpha=0.08, lw=0)
        points(axes, shown_as(x), y, colour, among=len(inside))
        axes.fill_between(
            shown_as(grid), mean["lower"], mean["upper"], color=colour, alpha=0.3, lw=0, zorder=3
        )
        (lines[f"{text(by, 16)} = {level_name(group)}"],) = axes.plot(
            shown_as(grid), mean["estimate"], color=colour, zorder=4
        )
    if by:
        legend(figure, list(lines.values()), list(lines))
    return figure


@styled
def binned_means(fit: Fit, var: str | None = None, bins: int = 10) -> Figure:
    """The outcome's mean, ± two standard errors, in equal-count bins, beside the fit's."""
    var, bins = _along(fit, var), arguments.whole_number("bins", bins)
    found = residuals_of(fit)
    x, w = found.rows.columns[var], found.block.weights
    figure, axes = panel(var, f"mean {fit.design.formula.outcome.label}", found.sample_note)
    edges = np.quantile(x, np.linspace(0, 1, min(bins, max(len(x) // 4, 1)) + 1)[1:-1])
    _, which = np.unique(np.searchsorted(edges, x), return_inverse=True)
    total, counts = np.bincount(which, w), np.bincount(which)
    middle, observed, fitted = (
        np.bincount(which, w * each) / total
        for each in (x, found.block.y, found.table["fitted"].to_numpy())
    )
    errors = found.table["residual"].to_numpy() - (observed - fitted)[which]
    se = np.sqrt(np.bincount(which, w * errors**2) / np.maximum(counts - 1, 1) / total)
    shown_as = on_axis(axes, fit.design, var)
    if axes.get_xscale() == "log":  # error bars would stretch the axis down to 1
        axes.set_xlim(middle[0] / 1.2, middle[-1] * 1.2)
    middle = shown_as(middle)
    handles = [
        axes.errorbar(middle, observed, 2 * se, fmt="o", color=BLUE, ms=4),
        *axes.plot(middle, fitted, color=ORANGE),
    ]
    legend(figure, handles, ["observed", "fitted"])
    return figure


@styled
def sd_line(fit: Fit, var: str | None = None) -> Figure:
    """The SD line beside the flatter regression line on one predictor: regression to the mean."""
    var = _along(fit, var)
    found = residuals_of(fit)
    x, y, w = found.rows.columns[var], found.block.y, found.block.weights
    figure, axes = panel(var, fit.design.formula.outcome.label, found.sample_note)
    (var_x, cross), (_, var_y) = np.cov(x, y, aweights=w)
    if not var_x * var_y:
        raise ProbregError("The SD line needs a predictor and an outcome that both vary.")
    centre = (w @ x / w.sum(), w @ y / w.sum())
    correlation = cross / np.sqrt(var_x * var_y)
    if fit.design.formula.inputs[var] == "date":
        on_axis(axes, fit.design, var)  # matplotlib also counts days since 1970
    points(axes, x, y, GREY)
    axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())
    handles = [
        axes.axline(
            centre, slope=np.copysign(np.sqrt(var_y / var_x), cross), color=ORANGE, ls="--"
        ),
        axes.axline(centre, slope=cross / var_x, color=BLUE),
    ]
    axes.plot(*centre, "o", color=INK)
    legend(figure, handles, ["SD line", f"regression line (r = {correlation:.2f})"])
    return figure


@styled
def slope(fit: Fit, var: str, along: str | None = None, level: float = 0.95) -> Figure:
    """The slope of `var`, with its interval, as `along` (by default `var`) changes."""
    var, level = _along(fit, var), arguments.probability("level", level)
    design, averager = fit.design, averager_for(fit)
    along = require_input(design, along or var)
    figure, axes = panel(along, f"slope of {var}")
    groups = groups_of(fit, along) or (
        None if is_continuous(design, along) else levels_of(design, along)
    )
    values: Any
    if groups:
        values = design.read(along, groups)
    else:
        shown_as = on_axis(axes, design, along)
        values = _grid(axes, np.array(design.ranges[along]))
    table = estimate(
        fit,
        averager.derivatives(var, [{along: each} for each in values]),
        level,
        quiet=True,
    )
    if groups:
        axes.vlines(table.index, table["lower"], table["upper"], color=BLUE)
        axes.plot(table.index, table["estimate"], "o", color=BLUE)
        axes.set_xticks(
            table.index,
            [text(level_name(each), 20) for each in groups],
            rotation=60 * (len(groups) > 4),
        )
        axes.set_xlim(-0.7, len(groups) - 0.3)
    else:
        axes.fill_between(
            shown_as(values), table["lower"], table["upper"], color=BLUE, alpha=0.25, lw=0
        )
        axes.plot(shown_as(values), table["estimate"], color=BLUE)
    reference(axes)
    return figure
