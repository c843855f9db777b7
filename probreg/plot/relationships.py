"""The outcome against one predictor: the fitted line, conditional means, and slopes."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple, cast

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
from probreg.design.passes import lacks_rows, on_sample
from probreg.effects.changes import enters_as_logarithm
from probreg.effects.inputs import is_continuous, levels_of, require_input
from probreg.effects.scenarios import Setting, as_inputs, averager_for, estimate, usual_groups
from probreg.effects.subgroups import subgroups
from probreg.effects.wording import predicted
from probreg.fits import Fit
from probreg.fits.base import INTERVAL, require_fit
from probreg.fits.bayesian import BayesianFit
from probreg.fits.group_tables import grouping_named
from probreg.plot import bands, own_lines
from probreg.plot.frequencies import bin_means, equal_bins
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
_MOST_OVERLAID, _MOST_NAMED, _MOST_BINS = 3, 40, 12
_LONG_TAIL = 15  # times the median
_MOST_WITHIN = 0.3  # the share of an input's variance left within groups that divide its range


def _is_logarithmic(design: Design, name: str) -> bool:
    low, high = design.ranges[name]
    is_date = design.formula.inputs[name] == "date"
    return not is_date and enters_as_logarithm(design, name) and high > 5 * low > 0


def on_axis(
    axes: Axes, design: Design, name: str, may_be_log: bool = True
) -> Callable[[np.ndarray], np.ndarray]:
    """Prepare the x axis for an input, and return what turns its values into positions."""
    if design.formula.mentioned[name] == "date":
        zone = design.stored.get(name, PLAIN).zone
        clock = pd.Timestamp(0, tz="UTC" if zone in (None, SEVERAL_ZONES) else zone).tz
        locator = AutoDateLocator(clock, minticks=2, maxticks=5)
        axes.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator, clock))
        return lambda days: (
            np.datetime64(0, "s") + (np.asarray(days) * 86400).astype("timedelta64[s]")
        )
    if may_be_log and _is_logarithmic(design, name):
        low, high = design.ranges[name]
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


def along_axis(fit: Fit, var: str | None) -> str:
    var = next(iter(numeric_inputs(require_fit(fit))), None) if var is None else var
    if var is None or not is_continuous(fit.design, require_input(fit.design, var)):
        raise ProbregError("This plot needs a numeric predictor. Name one, or use `plot.forest`.")
    return var


def curve(axes: Axes, x: np.ndarray, table: pd.DataFrame, colour: str, alpha: float) -> Line2D:
    """An estimate in its band. A line with many turns is thin, so that they stay apart."""
    turns = np.count_nonzero(np.diff(np.diff(table["estimate"].dropna()) > 0))
    width = 0.7 if turns > 30 and len(x) > 100 else 1.5
    axes.fill_between(x, table["lower"], table["upper"], color=colour, alpha=alpha, lw=0, zorder=3)
    darker = tuple(0.7 * each for each in to_rgb(colour))  # than the points beneath it
    return axes.plot(x, table["estimate"], color=darker, lw=width, zorder=4)[0]


def frames_for(count: int, x: str, y: str, note: str, sharex: bool) -> tuple[Figure, list[Axes]]:
    if count == 1:
        figure, axes = panel(x, y, note)
        return figure, [axes]
    figure, frames = panels(count, sharex=sharex, sharey=True)
    figure.supxlabel(text(x, 52), fontsize=9)
    figure.supylabel(text(y), fontsize=9)
    if note:
        figure.suptitle(note, fontsize=7, color=GREY, x=0.98, ha="right")
    return figure, frames


class _Part(NamedTuple):
    """Some of the rows that are shown, and the value of an input that they share."""

    label: str
    setting: Setting
    inside: np.ndarray


def _parts(fit: Fit, name: str | None) -> list[_Part]:
    rows = residuals_of(fit).rows
    if name is None:
        return [_Part("", {}, np.ones(len(rows), bool))]
    groups = groups_of(fit, name) or []
    parts = (
        _Part(
            f"{name} = {level_name(group)}", {name: value}, np.asarray(rows.columns[name] == value)
        )
        for group, value in zip(groups, fit.design.read(name, groups), strict=True)
    )
    return [each for each in parts if each.inside.any()]


def _separates(fit: Fit, name: str, var: str) -> bool:
    """Whether the groups of `name` lie in different parts of `var`'s range."""
    x = residuals_of(fit).rows.columns[var]
    within = sum(x[each.inside].var() * each.inside.sum() for each in _parts(fit, name))
    return within < _MOST_WITHIN * x.var() * len(x)


def _layout(fit: Fit, var: str, by: str | None) -> tuple[str | None, str | None]:
    """The input that has a panel for each value, and the one that has a colour for each."""
    design = fit.design
    partners = [name for term in design.encoder.terms if var in term.inputs for name in term.inputs]
    partners = [name for name in dict.fromkeys(partners) if name != var and groups_of(fit, name)]
    # One line across such groups would give each of them values that none of its rows has.
    apart = next((name for name in partners if _separates(fit, name, var)), None)
    if by is None:
        names = [name for each in residuals_of(fit).predictors[:20] for name in each.columns]
        others = (name for name in names if name != var and groups_of(fit, name))
        by = apart or next(chain(partners, others), None)
    elif not groups_of(fit, require_input(design, by)):
        raise ProbregError(
            f"{by!r} has too many values for one line each. Use a factor of up to {MOST_GROUPS}"
            " levels."
        )
    if len(_parts(fit, by)) > _MOST_OVERLAID:
        return by, None
    return None if apart == by else apart, by


def _with_rows(fit: Fit) -> Fit:
    """A fit that was saved with a sample of its rows averages each group over that sample."""
    return replace(fit, design=on_sample(fit.design)) if lacks_rows(fit.design) else fit


def _typical(fit: Fit) -> str:
    words = "averaged over the groups" if fit.family.is_linked else "for a typical group"
    return words if fit.design.groups else ""


def is_yes_or_no(fit: Fit) -> bool:
    return fit.family.predicts == "probability" and bool(
        (residuals_of(fit).block.weights == 1).all()
    )


def _yes_or_no(
    axes: Axes,
    fit: Fit,
    inside: np.ndarray,
    x: np.ndarray,
    height: Callable,
    colour: str,
    shown_as: Callable,
) -> None:
    """The rows along the edges and, in bins, the line plus their mean residual."""
    found, ones = residuals_of(fit), np.ones(len(x))
    y, errors = found.block.y[inside], found.table["residual"].to_numpy()[inside]
    jitter = np.random.default_rng(0).uniform(0, 0.04, len(x))
    points(axes, shown_as(x), y + (2 * y - 1) * jitter, colour, among=4 * len(found.rows))
    middle, error = bin_means(equal_bins(x, ones, _MOST_BINS), ones, x, errors)
    shares = np.clip(height(middle) + error, 0, 1)
    axes.plot(shown_as(middle), shares, "o", color=colour, ms=4, mec="white", mew=0.5, zorder=5)


def spread_out(axes: Axes, values: np.ndarray, axis: str) -> None:
    """A long tail of counts or sizes gets a logarithmic axis, which keeps any zero."""
    if values.max() <= max(_LONG_TAIL * np.median(values), 30 * (values.min() < 1e-9)):
        return
    own, set_scale = (axes.yaxis, axes.set_yscale) if axis == "y" else (axes.xaxis, axes.set_xscale)
    if values.min() > 0:
        set_scale("log")
    else:
        set_scale("symlog", linthresh=1, linscale=0.4)
        axes.autoscale_view()
        (axes.set_ylim if axis == "y" else axes.set_xlim)(-0.3)
    own.set(major_formatter=FuncFormatter(lambda x, _: short(x)), minor_formatter=NullFormatter())


def _notes(fit: Fit, *others: str) -> str:
    quantile = f"the {fit.family.label}" if fit.family.quantile else ""
    return wrapped("; ".join(filter(None, [quantile, *others])), 64)


def whole_grid(fit: Fit, var: str) -> np.ndarray:
    design = fit.design
    return grid_for(fit, var, design.rows, design.ranges[var], _is_logarithmic(design, var))


def _names_groups(design: Design, name: object) -> bool:
    """Whether it is a grouping, or part of one, and no predictor."""
    is_input = isinstance(name, str) and name in design.formula.inputs
    return name in design.formula.labels if is_input else bool(design.groups) and ":" in str(name)


def _line_by_group(fit: Fit, var: str, at: int, level: float) -> Figure:
    levels, grid = own_lines.chosen_levels(fit, at, var), whole_grid(fit, var)
    figure, frames = own_lines.small_panels(fit, at, levels, var)
    shared, shows_noise = (
        own_lines.naming(fit, at),
        fit.family.describes_outcomes and fit.family.is_additive,
    )
    if note := _notes(fit, bands.note(fit, [var, *shared]) * shows_noise):
        figure.suptitle(note, fontsize=7, color=GREY, x=0.98, ha="right")
    for axes, own in zip(frames, own_lines.own_lines(fit, at, levels, var, grid), strict=True):
        shown_as = on_axis(axes, fit.design, var)
        predictive = fit.predictive(own.rows)
        if shows_noise:
            wide = bands.for_new_rows(fit, own.rows, own.own, var, grid, shared, level)
            axes.fill_between(shown_as(grid), *wide, color=BLUE, alpha=0.08, lw=0)
        points(axes, shown_as(own.x), own.y, among=max(len(own.x), 25) * len(frames))
        mean = np.vstack([predictive.mean(), predictive.interval(level)]).T
        curve(axes, shown_as(grid), pd.DataFrame(mean, columns=INTERVAL), BLUE, 0.3)
    return figure


@styled
def line(fit: Fit, var: str | None = None, by: str | None = None, level: float = 0.95) -> Figure:
    """The fit over the data, with a dark band for the mean and a light one for new rows.

    There is one line for each value of `by`, by default the strongest factor, and past three a
    panel each. A factor that interacts with `var` and divides its range also has a panel for each
    level. A line spans its own rows and averages the other predictors over them, and the
    points are adjusted to match. There is no light band where three lines share a panel, or when
    sigma reflects a given lam. Your own family has neither that band nor adjustment.

    Under a formula for sigma the light band follows `var` and `by`, with sigma's other inputs at
    their median or commonest level. A quantile has only the dark band, which is its own.

    Under a link the line is the probability or the mean, averaged over the rows and their groups.
    Yes-or-no rows lie along the edges, and larger dots give their share in bins, adjusted.

    Otherwise, with groups the line is a typical group's, whose effects are zero. If `by` is a
    grouping, each of up to 20 levels has a panel with its own line.
    """
    var, level = along_axis(fit, var), arguments.probability("level", level)
    if _names_groups(fit.design, by):
        return _line_by_group(fit, var, grouping_named(fit.design, by), level)
    design, found = fit.design, residuals_of(fit)
    by_panel, by_colour = _layout(fit, var, by)
    frames, colours = _parts(fit, by_panel), _parts(fit, by_colour)
    adjusted = fit.family.is_additive and bool(
        set(design.formula.inputs) - {var, by_panel, by_colour}
    )
    outcome = design.formula.outcome.label + (", adjusted" if adjusted else "")
    if fit.family.is_linked:
        outcome = predicted(fit)
    shown, is_log = found.rows.columns[var], _is_logarithmic(design, var)
    # On a shared axis, a group with a narrow range would be a speck.
    sharex = is_log or min(np.ptp(shown[each.inside]) for each in frames) > np.ptp(shown) / 4
    shows_noise = fit.family.is_additive and fit.family.describes_outcomes
    shows_noise = shows_noise and not sigma_reflects_lam(fit) and len(colours) <= 2
    shared = by_panel, by_colour
    held_at = bands.note(fit, [var, *shared]) * shows_noise
    note = _notes(fit, _typical(fit), held_at, found.sample_note)
    figure, all_axes = frames_for(len(frames), var, outcome, note, sharex)
    held = _with_rows(fit)
    groups = subgroups(held.design, [name for name in (by_panel, by_colour) if name])
    averager, lines = averager_for(held, rough=True, by=groups, groups=usual_groups(fit)), {}
    for axes, frame in zip(all_axes, frames, strict=True):
        shown_as = on_axis(axes, design, var)
        axes.set_title(wrapped(frame.label, 22), fontsize=9)
        for colour, part in zip(COLOURS, colours, strict=False):
            inside = np.flatnonzero(frame.inside & part.inside)
            if not len(inside):
                continue
            own, x, y = found.rows.take(inside), shown[inside], found.block.y[inside]
            grid = grid_for(fit, var, own, (x.min(), x.max()), is_log)
            rows = averager.rows([frame.setting | part.setting | {var: each} for each in grid])
            rows = rows[groups.codes(own)[0] :: len(groups)]
            mean = estimate(fit, rows, level, quiet=True)
            if adjusted:
                y = (
                    np.interp(x, grid, mean["estimate"])
                    + found.table["residual"].to_numpy()[inside]
                )
            if shows_noise:
                wide = bands.for_new_rows(fit, as_inputs(fit, rows), own, var, grid, shared, level)
                wide += 0 * mean["estimate"].to_numpy()
                axes.fill_between(shown_as(grid), *wide, color=colour, alpha=0.08, lw=0)
            if is_yes_or_no(fit):
                height = partial(np.interp, xp=grid, fp=mean["estimate"])
                _yes_or_no(axes, fit, inside, x, height, colour, shown_as)
            else:
                points(axes, shown_as(x), y, colour, among=len(shown))
            lines[part.label] = curve(axes, shown_as(grid), mean, colour, 0.3)
    if fit.family.is_linked and fit.family.predicts != "probability":
        spread_out(all_axes[0], found.block.y, "y")
    if by_colour:
        legend(figure, list(lines.values()), list(lines))
    return figure


@styled
def binned_means(fit: Fit, var: str | None = None, bins: int = 10) -> Figure:
    """The outcome's mean, ± two standard errors, in equal-count bins, beside the fit's.

    The fit's means aren't joined, since a line through them would show a cycle as a slower one.
    """
    var, bins = along_axis(fit, var), arguments.whole_number("bins", bins)
    if fit.family.quantile:
        raise ProbregError(
            f"A fit of the {fit.family.label} needn't pass through the outcome's means. Use "
            "`plot.line`, or `plot.residuals`."
        )
    found = residuals_of(fit)
    x, w = found.rows.columns[var], found.block.weights
    label = "mean " * (fit.family.predicts != "probability") + predicted(fit)
    figure, axes = panel(var, label, found.sample_note)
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
    var = along_axis(fit, var)
    if fit.family.is_linked:
        raise ProbregError(
            f"The SD line is for a straight line, and the {fit.family.label} family has a link. Use"
            " `plot.line`."
        )
    if fit.design.groups:
        raise ProbregError(
            "The SD line takes no account of groups. `plot.pooling` shows how they regress to the"
            " mean."
        )
    found = residuals_of(fit)
    x, y, w = found.rows.columns[var], found.block.y, fit.design.encoder.weights(found.rows)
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

    Where `along` has levels, each level's slope is the average over its own rows. It is a typical
    group's, unless `along` names groups: then each has its own effects. Under a link it is on the
    outcome's scale, averaged over the groups; `fit.on_link` gives the link's.
    """
    var, level = along_axis(fit, var), arguments.probability("level", level)
    design = fit.design
    along = require_input(design, along or var)
    own = along in design.formula.labels
    figure, axes = panel(along, f"slope of {var}", _notes(fit, "" if own else _typical(fit)))
    if not is_continuous(design, along) or groups_of(fit, along):
        held = _with_rows(fit)
        groups = subgroups(held.design, along)
        averager = averager_for(
            held, rough=True, by=groups, groups="known" if own else usual_groups(fit)
        )
        found = averager.estimate(averager.derivatives(var, [{}]), level)
        _by_level(axes, pd.DataFrame(found, columns=INTERVAL), list(groups.labels))
        return figure
    shown_as = on_axis(axes, design, along)
    is_log = _is_logarithmic(design, along)
    grid = grid_for(fit, along, residuals_of(fit).rows, design.ranges[along], is_log)
    averager = averager_for(fit, rough=True, groups=usual_groups(fit))
    rows = averager.derivatives(var, [{along: each} for each in grid])
    curve(axes, shown_as(grid), estimate(fit, rows, level, quiet=True), BLUE, 0.25)
    reference(axes)
    return figure
