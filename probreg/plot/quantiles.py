"""Fits of several quantiles, as a fan over the data."""

from collections.abc import Mapping, Sequence
from itertools import cycle, pairwise

import numpy as np
from matplotlib.figure import Figure

from probreg.checks.residuals import residuals_of
from probreg.comparison import crossing
from probreg.comparison.names import quoted
from probreg.effects.scenarios import averager_for, estimate
from probreg.fits import Fit
from probreg.fits.base import named_fits
from probreg.plot.axis import curve, on_axis, whole_grid
from probreg.plot.style import COLOURS, GREY, legend, panel, points, styled
from probreg.plot.subjects import along_axis
from probreg.support import arguments
from probreg.support.errors import ProbregError, warn


def _ladder(fits: dict[str, Fit]) -> dict[str, Fit]:
    for name, fit in fits.items():
        if not fit.family.quantile:
            raise ProbregError(
                f"The fit {quoted(name)} isn't of a quantile. Fit each with "
                "`family=pr.families.Quantile(q)`, or use `plot.line`."
            )
    ladder = crossing.in_order(fits)
    for (first, lower), (second, upper) in pairwise(ladder.items()):
        both = f"The fits {quoted(first)} and {quoted(second)}"
        if lower.family.quantile == upper.family.quantile:
            raise ProbregError(f"{both} are both of the {lower.family.label}. Leave one out.")
        ours, theirs = (each.design.formula.outcome.label for each in (lower, upper))
        if ours != theirs:
            raise ProbregError(f"{both} are of {ours!r} and {theirs!r}. Fit one outcome.")
    return ladder


@styled
def fan(
    fits: Fit | Sequence[Fit] | Mapping[str, Fit], var: str | None = None, level: float = 0.95
) -> Figure:
    """Fits of different quantiles over the data, each with its interval. Warns where they cross.

    The lines average over any other predictors, and the points are then adjusted by the fit that
    is nearest to the median.
    """
    ladder, level = _ladder(named_fits(fits)), arguments.probability("level", level)
    middle = min(ladder.values(), key=lambda fit: abs((fit.family.quantile or 0) - 0.5))
    design, found, var = middle.design, residuals_of(middle), along_axis(middle, var)
    grid = np.unique(
        np.concatenate([whole_grid(fit, along_axis(fit, var)) for fit in ladder.values()])
    )
    lines = {
        fit: estimate(fit, averager_for(fit).rows([{var: x} for x in grid]), level, quiet=True)
        for fit in ladder.values()
    }
    x, y = found.rows.columns[var], found.block.y
    if adjusted := len(design.formula.inputs) > 1:
        y = y - middle.mean_of(found.block) + np.interp(x, grid, lines[middle]["estimate"])
    note = "; ".join(filter(None, ["for a typical group" * bool(design.groups), found.sample_note]))
    figure, axes = panel(var, design.formula.outcome.label + ", adjusted" * adjusted, note)
    shown_as = on_axis(axes, design, var)
    points(axes, shown_as(x), y, GREY)
    handles = [
        curve(axes, shown_as(grid), table, colour, 0.2)
        for table, colour in zip(lines.values(), cycle(COLOURS[:-1]))
    ]
    legend(figure, handles, [f"{fit.family.quantile:g}" for fit in lines], "quantile")
    crossings = []
    for lower, upper in pairwise(ladder.items()):
        drawn = crossing.is_above(*(lines[fit]["estimate"].to_numpy() for _, fit in (lower, upper)))
        where = crossing.in_rows(lower[1], upper[1], var)
        if not where and drawn.any():
            where = crossing.stretches(design, var, grid, drawn)
        crossings += [crossing.sentence(lower, upper, where)] * bool(where)
    if crossings:
        warn(" ".join([*crossings, crossing.ADVICE]))
    return figure
