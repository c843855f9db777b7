"""An input along an axis, and a curve over it."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from probreg.data.columns import PLAIN
from probreg.data.times import SEVERAL_ZONES
from probreg.design.design import Design
from probreg.effects.changes import enters_as_logarithm
from probreg.fits import Fit
from probreg.plot.grid import grid_for
from probreg.plot.style import (
    annotate,
    panel,
    panels,
    text,
)
from probreg.plot.ticks import short

_LONG_TAIL = 15  # times the median


def is_logarithmic(design: Design, name: str) -> bool:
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
    if may_be_log and is_logarithmic(design, name):
        low, high = design.ranges[name]
        axes.set_xscale("log")
        locator = LogLocator(subs=(1, 2, 5) if high < 30 * low else (1,), numticks=6)  # type: ignore[assignment]
        axes.xaxis.set(
            major_locator=locator,
            major_formatter=FuncFormatter(lambda x, _: short(x)),
            minor_formatter=NullFormatter(),
        )
    return np.asarray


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


def whole_grid(fit: Fit, var: str) -> np.ndarray:
    design = fit.design
    return grid_for(fit, var, design.rows, design.ranges[var], is_logarithmic(design, var))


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
    annotate(figure, note)
    return figure, frames
