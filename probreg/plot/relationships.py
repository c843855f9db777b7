"""The outcome against one predictor: the fitted line, conditional means, and slopes."""

from collections.abc import Callable
from typing import cast

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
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
from probreg.plot.grid import grid_for
from probreg.plot.style import (
    BLUE,
    COLOURS,
    GREY,
    INK,
    ORANGE,
    SIZE,
    legend,
    panel,
    panels,
    points,
    reference,
    styled,
    text,
    wrapped,
)
from probreg.plot.ticks import short
from probreg.support import arguments
from probreg.support.errors import ProbregError

MOST_GROUPS = 6
_MOST_OVERLAID, _MOST_NAMED = 3, 40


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
            major_formatter=FuncFormatter(lambda x, _: short(x)),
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


def _curve(axes: Axes, x: np.ndarray, table: pd.DataFrame, colour: str, alpha: float) -> Line2D:
    """An estimate in its band. A line with many turns is thin, so that they stay apart."""
    turns = np.count_nonzero(np.diff(np.diff(table["estimate"].dropna()) > 0))
    width = 0.7 if turns > 30 and len(x) > 100 else 1.5
    axes.fill_between(x, table["lower"], table["upper"], color=colour, alpha=alpha, lw=0, zorder=3)
    darker = tuple(0.7 * each for each in to_rgb(colour))  # than the points beneath it
    return axes.plot(x, table["estimate"], color=darker, lw=width, zorder=4)[0]


def _frames(count: int, x: str, y: str, note: str) -> tuple[Figure, list[Axes]]:
    """The axes for each of some lines: the same for a few, and otherwise a panel each."""
    if count <= _MOST_OVERLAID:
        figure, axes = panel(x, y, note)
        return figure, [axes] * count
    figure, frames = panels(count, sharex=True, sharey=True)
    figure.supxlabel(text(x, 52), fontsize=9)
    figure.supylabel(text(y), fontsize=9)
    if note:
        figure.suptitle(note, fontsize=7, color=GREY, x=0.98, ha="right")
    return figure, frames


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

    There is one line for each value of `by`, by default the strongest factor, and past three a
    panel each. A line spans its own rows and averages the other predictors over them, and the
    points are adjusted to match. There is no light band where three lines share a panel, or when
    sigma reflects a given lam. Your own family has neither that band nor adjustment.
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
    members = {
        group: np.asarray(found.rows.columns[by] == design.read(by, [group])[0])
        if by
        else np.ones(len(found.rows), bool)
        for group in groups
    }
    members = {group: inside for group, inside in members.items() if inside.any()}
    outcome = design.formula.outcome.label + (", adjusted" if adjusted else "")
    figure, frames = _frames(len(members), var, outcome, found.sample_note)
    averager, lines = averager_for(fit, rough=True), {}
    weight, overlaid = float(np.median(found.block.weights)), frames.count(frames[0])
    shows_noise = fit.family.is_additive and not sigma_reflects_lam(fit) and overlaid <= 2
    colours = COLOURS if overlaid > 1 else [BLUE] * len(frames)
    for axes, colour, (group, inside) in zip(frames, colours, members.items(), strict=False):
        setting = {by: design.read(by, [group])[0]} if by else {}
        shown_as, x = on_axis(axes, design, var), found.rows.columns[var][inside]
        own, is_log = found.rows.take(np.flatnonzero(inside)), axes.get_xscale() == "log"
        grid = grid_for(fit, var, own, (x.min(), x.max()), is_log)
        rows = averager.rows([setting | {var: each} for each in grid])
        mean = estimate(fit, rows, level, quiet=True)
        y = found.block.y[inside]
        if adjusted:
            y = np.interp(x, grid, mean["estimate"]) + found.table["residual"].to_numpy()[inside]
        if shows_noise:
            wide = fit.predictive(as_inputs(fit, rows, weight)).interval(level, observation=True)
            wide += 0 * mean["estimate"].to_numpy()
            axes.fill_between(shown_as(grid), *wide, color=colour, alpha=0.08, lw=0)
        points(axes, shown_as(x), y, colour, among=len(inside))
        label = f"{by} = {level_name(group)}"
        lines[label] = _curve(axes, shown_as(grid), mean, colour, 0.3)
        if overlaid < len(frames):
            axes.set_title(wrapped(label, 22), fontsize=9)
    if by and overlaid == len(frames):
        legend(figure, list(lines.values()), list(lines))
    return figure


@styled
def binned_means(fit: Fit, var: str | None = None, bins: int = 10) -> Figure:
    """The outcome's mean, ± two standard errors, in equal-count bins, beside the fit's.

    The fit's means aren't joined, since a line through them would show a cycle as a slower one.
    """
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
        axes.set_xlim(x.min() / 1.1, x.max() * 1.1)
    middle, spans = shown_as(middle), pd.Series(x).groupby(which).agg(["min", "max"]).to_numpy()
    axes.hlines(fitted, *shown_as(spans.T), color=ORANGE)
    handles = [
        axes.errorbar(middle, observed, 2 * se, fmt="o", color=BLUE, ms=4, zorder=3),
        *axes.plot(middle, fitted, "_", color=ORANGE, ms=10, mew=1.5),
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


def _by_level(axes: Axes, table: pd.DataFrame, levels: list) -> None:
    """An interval for each level. Names that don't fit side by side go down the page."""
    table = table.assign(name=[level_name(each) for each in levels])
    if len(table) <= _MOST_OVERLAID or len(table) * (table["name"].str.len().max() + 2) <= 44:
        axes.vlines(table.index, table["lower"], table["upper"], color=BLUE)
        axes.plot(table.index, table["estimate"], "o", color=BLUE)
        axes.set_xticks(table.index, [wrapped(each, 15) for each in table["name"]])
        axes.set_xlim(-0.5, len(table) - 0.5)
        reference(axes)
        return
    names, title = [wrapped(each, 26) for each in table["name"]], axes.get_xlabel()
    if len(table) > _MOST_NAMED:
        table, names = table.sort_values("estimate", ignore_index=True), []
        title += f", {len(table):,} levels by slope"
    axes.hlines(table.index, table["lower"], table["upper"], color=BLUE, lw=1 if names else 0.4)
    axes.plot(table["estimate"], table.index, "o", color=BLUE, ms=4 if names else 2)
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel=axes.get_ylabel(), ylabel=title, ylim=(len(table) - 0.3, -0.7))
    axes.axvline(0, color=GREY, lw=0.8, zorder=1)
    lines = max((each.count("\n") + 1 for each in names), default=0)
    cast(Figure, axes.figure).set_figheight(max(SIZE[1], 0.7 + 0.16 * lines * len(names)))


@styled
def slope(fit: Fit, var: str, along: str | None = None, level: float = 0.95) -> Figure:
    """The slope of `var`, with its interval, as `along` (by default `var`) changes.

    Where `along` has levels, each level's slope is the average over its own rows.
    """
    var, level = _along(fit, var), arguments.probability("level", level)
    design, averager = fit.design, averager_for(fit)
    along = require_input(design, along or var)
    figure, axes = panel(along, f"slope of {var}")
    if not is_continuous(design, along) or groups_of(fit, along):
        groups = groups_of(fit, along) or levels_of(design, along)
        rows = averager.derivatives(var, [{along: each} for each in design.read(along, groups)])
        _by_level(axes, estimate(fit, rows, level, quiet=True), groups)
        return figure
    shown_as = on_axis(axes, design, along)
    is_log = axes.get_xscale() == "log"
    grid = grid_for(fit, along, residuals_of(fit).rows, design.ranges[along], is_log)
    rows = averager.derivatives(var, [{along: each} for each in grid])
    _curve(axes, shown_as(grid), estimate(fit, rows, level, quiet=True), BLUE, 0.25)
    reference(axes)
    return figure
