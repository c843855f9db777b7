"""Series, with their fitted lines and their forecasts."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from probreg.data.columns import Rows
from probreg.design.series import GAP, Series, unlinked
from probreg.fits import Fit
from probreg.fits.base import require_fit
from probreg.fits.new_rows import NewRows
from probreg.fits.uncertainty import Inputs
from probreg.formula.groups import JOIN
from probreg.plot.axis import frames_for, on_axis
from probreg.plot.style import BLUE, GREY, ORANGE, legend, points, styled, wrapped
from probreg.support import arguments, limits
from probreg.support.errors import ProbregError, listing

MOST_SERIES, _MOST_ROWS = 4, 300


def _times_after(series: Series, last: float, steps: int) -> np.ndarray:
    ahead = series.step * np.arange(1, steps + 1)
    if not series.calendar:
        return last + ahead
    start = pd.Timestamp(last, unit="D").round("s")
    dates = (
        start
        + (pd.offsets.MonthEnd(months) if start.is_month_end else pd.DateOffset(months=months))
        for months in np.round(ahead).astype(int).tolist()
    )
    return np.array([each.timestamp() / 86400 for each in dates])


def _continued(fit: Fit, series: Series, steps: int) -> NewRows:
    """The first few series, each carried on from its last row."""
    design, formula, time = fit.design, fit.design.formula, series.given.clock
    ends = series.ends(design.rows)
    groupings = (
        each.grouping for each, nested in zip(design.groups, series.nested, strict=True) if nested
    )
    constant = {name for each in groupings for part in each.variables for name in part.columns}
    needed = [*formula.inputs, *(formula.sigma.inputs if formula.sigma else ()), formula.weights]
    known = {None, *series.given.columns, *constant}
    if unknown := [name for name in dict.fromkeys(needed) if name not in known]:
        raise ProbregError(
            f"A forecast needs the future values of {listing(unknown)}. Pass those rows as `new`."
        )
    if isinstance(ends.columns[time], pd.Categorical):
        raise ProbregError(f"The model reads {time} as levels. Pass the rows to forecast as `new`.")
    limits.require(steps, limits.SCENARIOS, "steps", "Forecast fewer.")
    shown = ends.take(slice(MOST_SERIES))
    times = np.concatenate([_times_after(series, each, steps) for each in series.times(shown)])
    columns = shown.take(np.arange(len(shown)).repeat(steps)).columns | {time: times}
    rows = series.after(Rows(columns, pd.RangeIndex(len(times))), ends)
    return NewRows(design, fit.kept, rows, np.ones(len(rows), bool), rows.index)


def _predicted(fit: Fit, level: float, rows: Inputs) -> np.ndarray:
    """The line, the forecast and its bounds."""
    ahead, line = fit.predictive(rows), fit.predictive(rows._replace(before=None))
    return np.vstack([line.mean(), ahead.mean(), ahead.interval(level, observation=True)])


@styled
def forecast(fit: Fit, steps: int = 10, new: object = None, level: float = 0.95) -> Figure:
    """A series' last 300 rows, its fitted line, and a forecast with its band for new outcomes.

    The fit needs ``correlation=AR1(time)``. Of several series, the first four have a panel each.

    Parameters
    ----------
    steps
        How many of the series' usual steps to forecast.
    new
        In place of `steps`, the rows to forecast. A model with inputs other than the time needs it.
    """
    design, level = require_fit(fit).design, arguments.probability("level", level)
    if (series := design.series) is None or (time := series.given.time) is None:
        raise ProbregError(
            'A forecast needs a fit whose time is named, as in correlation=pr.AR1("year").'
        )
    if new is None:
        future = _continued(fit, series, arguments.whole_number("steps", steps))
    else:
        future = NewRows.of(design, fit.kept, new, with_noise=True, forecast=True)
    if not (is_ahead := np.isfinite(future.rows.columns[GAP])).any():
        raise ProbregError(
            f"No row of `new` comes after the end of a series that was fitted. Give later values "
            f"of {time}, or use `predict`."
        )
    values = future.map(partial(_predicted, fit, level), 4)[:, future.complete][:, is_ahead]
    later = future.rows.take(is_ahead)
    (codes, labels), (past_codes, past_labels) = series.members(later), series.members(design.rows)
    count = min(len(labels), MOST_SERIES)
    note = f"{count} of {len(past_labels):,} series" if count < len(past_labels) else ""
    figure, frames = frames_for(count, time, design.formula.outcome.label, note, sharex=True)
    for at, axes in enumerate(frames):
        shown_as = on_axis(axes, design, time, may_be_log=False)
        past = design.rows.take(past_codes == past_labels.get_loc(labels[at]))
        past = unlinked(past).take(np.argsort(series.times(past))[-_MOST_ROWS:])
        own = np.flatnonzero(codes == at)
        own = own[np.argsort(series.times(later)[own])]
        block, before, after = design.block(past), series.times(past), series.times(later)[own]
        axes.plot(shown_as(before), block.y, color=GREY, lw=0.6, rasterized=True)
        points(axes, shown_as(before), block.y, GREY, among=100)
        line = np.append(fit.mean_of(block), values[0, own])
        axes.plot(shown_as(np.append(before, after)), line, color=BLUE, lw=1.2)
        # From the last row, which is known, so that even one step has a band to see.
        x, (_, centre, *band) = (
            shown_as(np.append(before[-1], after)),
            np.insert(values[:, own], 0, block.y[-1], axis=1),
        )
        axes.fill_between(x, *band, color=ORANGE, alpha=0.2, lw=0)
        axes.plot(x, centre, color=ORANGE)
        if series.given.by:
            label = f"{':'.join(series.given.by)} = {labels[at][1:].replace(JOIN, ':')}"
            axes.set_title(wrapped(label, 22), fontsize=9)
    handles = [Line2D([], [], color=each) for each in (GREY, BLUE, ORANGE)]
    if count > 1:  # the legend would cover the figure's title
        figure.suptitle("")
    names = ["observed", "line", f"forecast, {100 * level:g}%"]
    legend(figure, handles, names, note if count > 1 and note else None)
    return figure
