"""One input's slope, as another input changes."""

from typing import cast

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from probreg.checks.residuals import residuals_of
from probreg.data.columns import level_name
from probreg.effects.inputs import is_continuous, require_input
from probreg.effects.scenarios import averager_for, estimate, usual_groups
from probreg.effects.subgroups import subgroups
from probreg.fits import Fit
from probreg.fits.base import INTERVAL
from probreg.plot.axis import curve, is_logarithmic, on_axis
from probreg.plot.grid import grid_for
from probreg.plot.style import (
    BLUE,
    GREY,
    SIZE,
    panel,
    reference,
    styled,
    wrapped,
)
from probreg.plot.subjects import along_axis, groups_of, notes, which_group, with_rows
from probreg.support import arguments

_FEW_LEVELS, _MOST_NAMED = 3, 40


def _by_level(axes: Axes, table: pd.DataFrame, levels: list) -> None:
    """An interval for each level. Names that don't fit side by side go down the page."""
    table = table.assign(name=[level_name(each) for each in levels])
    if len(table) <= _FEW_LEVELS or len(table) * (table["name"].str.len().max() + 2) <= 44:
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
    figure, axes = panel(along, f"slope of {var}", notes(fit, "" if own else which_group(fit)))
    if not is_continuous(design, along) or groups_of(fit, along):
        held = with_rows(fit)
        groups = subgroups(held.design, along)
        averager = averager_for(
            held, rough=True, by=groups, groups="known" if own else usual_groups(fit)
        )
        found = averager.estimate(averager.derivatives(var, [{}]), level)
        _by_level(axes, pd.DataFrame(found, columns=INTERVAL), list(groups.labels))
        return figure
    shown_as = on_axis(axes, design, along)
    is_log = is_logarithmic(design, along)
    grid = grid_for(fit, along, residuals_of(fit).rows, design.ranges[along], is_log)
    averager = averager_for(fit, rough=True, groups=usual_groups(fit))
    rows = averager.derivatives(var, [{along: each} for each in grid])
    curve(axes, shown_as(grid), estimate(fit, rows, level, quiet=True), BLUE, 0.25)
    reference(axes)
    return figure
