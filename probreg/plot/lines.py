"""The fitted line over the data, along one input."""

from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from probreg.checks.residuals import residuals_of
from probreg.data.columns import level_name
from probreg.design.design import Design
from probreg.effects.inputs import require_input
from probreg.effects.scenarios import Setting, as_inputs, averager_for, estimate, usual_groups
from probreg.effects.subgroups import subgroups
from probreg.effects.wording import predicted
from probreg.fits import Fit
from probreg.fits.base import INTERVAL
from probreg.fits.bayesian import sigma_reflects_lam
from probreg.fits.group_tables import grouping_named
from probreg.fits.working import is_yes_or_no
from probreg.plot import bands, own_lines
from probreg.plot.axis import curve, frames_for, is_logarithmic, on_axis, spread_out, whole_grid
from probreg.plot.frequencies import bin_means, equal_bins
from probreg.plot.grid import grid_for
from probreg.plot.style import (
    BLUE,
    COLOURS,
    annotate,
    legend,
    points,
    styled,
    wrapped,
)
from probreg.plot.subjects import (
    MOST_GROUPS,
    along_axis,
    groups_of,
    notes,
    which_group,
    with_rows,
)
from probreg.support import arguments
from probreg.support.errors import ProbregError

_MOST_OVERLAID, _MOST_BINS = 3, 12
_MOST_WITHIN = 0.3  # the share of an input's variance left within groups that divide its range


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
    annotate(figure, notes(fit, bands.note(fit, [var, *shared]) * shows_noise))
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
    shown, is_log = found.rows.columns[var], is_logarithmic(design, var)
    # On a shared axis, a group with a narrow range would be a speck.
    sharex = is_log or min(np.ptp(shown[each.inside]) for each in frames) > np.ptp(shown) / 4
    shows_noise = fit.family.is_additive and fit.family.describes_outcomes
    shows_noise = shows_noise and not sigma_reflects_lam(fit) and len(colours) <= 2
    shared = by_panel, by_colour
    held_at = bands.note(fit, [var, *shared]) * shows_noise
    note = notes(fit, which_group(fit), held_at, found.sample_note)
    figure, all_axes = frames_for(len(frames), var, outcome, note, sharex)
    held = with_rows(fit)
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
