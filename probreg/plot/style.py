"""One colour-blind-safe look (Okabe and Ito's palette), applied only while a plot is made."""

import io
import textwrap
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import ParamSpec

import matplotlib.style
import numpy as np
from cycler import cycler
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from probreg.plot.ticks import make_legible

BLUE = "#0072B2"
ORANGE = "#D55E00"
GREEN = "#009E73"
PINK = "#CC79A7"
SKY = "#56B4E9"
AMBER = "#E69F00"
GREY, INK = "#8A8F98", "#22262B"
COLOURS = (BLUE, ORANGE, GREEN, PINK, AMBER, SKY, INK, GREY)
SIZE = 4.2, 3.1  # inches: legible across a phone

_SETTINGS = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-4, 7),
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "legend.frameon": False,
    "legend.fontsize": 8,
    "lines.linewidth": 1.5,
    "svg.fonttype": "none",
    "svg.hashsalt": "probreg",
    "figure.constrained_layout.use": True,
}
_lock = threading.RLock()  # matplotlib's settings are process-wide
Parameters = ParamSpec("Parameters")


class Picture(Figure):
    """A figure that pyplot doesn't hold on to, and that a notebook shows all the same."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        with look():
            self.savefig(buffer, format="png", dpi=110)
        return buffer.getvalue()


@contextmanager
def look() -> Iterator[None]:
    with _lock, matplotlib.style.context(["default", _SETTINGS]):
        yield


def styled(draw: Callable[Parameters, Figure]) -> Callable[Parameters, Figure]:
    @wraps(draw)
    def in_style(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Figure:
        with look():
            figure = draw(*args, **kwargs)
            for axes in figure.axes:
                make_legible(axes, matplotlib.rcParams["font.size"])
            return figure

    return in_style


def text(value: object, most: int = 42) -> str:
    """The user's words, shortened, and never read as mathematics."""
    words = "".join(each if each.isprintable() else " " for each in str(value))
    if len(words) > most:
        words = f"{words[: most // 2]}…{words[len(words) - most // 2 + 1 :]}"
    return words.replace("$", r"\$")


def wrapped(value: object, width: int) -> str:
    """As `text`, but on up to four lines, so that names which differ still do."""
    words = text(value, 4 * width).replace(r"\$", "$")
    return "\n".join(textwrap.wrap(words, width, break_on_hyphens=False)).replace("$", r"\$")


def panel(x: object = "", y: object = "", note: str = "") -> tuple[Figure, Axes]:
    figure = Picture(SIZE)
    axes = figure.add_subplot(xlabel=text(x, 52), ylabel=text(y))
    if note:
        axes.set_title(note, loc="right", fontsize=7, color=GREY)
    return figure, axes


def grid_shape(count: int) -> tuple[int, int, tuple[float, float]]:
    columns = min(count, 2)
    rows = -(-count // columns)
    return rows, columns, (SIZE[0], max(1.55 * rows, SIZE[1]))


def panels(count: int, sharey: bool = False, sharex: bool = False) -> tuple[Figure, list[Axes]]:
    rows, columns, size = grid_shape(count)
    figure = Picture(size)
    axes = list(figure.subplots(rows, columns, squeeze=False, sharex=sharex, sharey=sharey).flat)
    for spare in axes[count:]:
        spare.remove()
        axes[count - columns].tick_params(labelbottom=True)
    return figure, axes[:count]


def points(axes: Axes, x: np.ndarray, y: np.ndarray, colour: str = BLUE, among: int = 0) -> None:
    """Rasterised, so that a page stays small and holds no row's values."""
    count = max(len(x), among, 1)
    size = np.clip(40 / count**0.5 + 1.5, 1.5, 4.5)
    alpha = np.clip(12 / count**0.5, 0.12, 0.8)
    axes.plot(x, y, "o", color=colour, ms=size, mew=0, alpha=alpha, rasterized=True)


def annotate(figure: Figure, note: str) -> None:
    """A small note above all the panels."""
    if note:
        figure.suptitle(note, fontsize=7, color=GREY, x=0.98, ha="right")


def reference(axes: Axes, y: float = 0.0) -> None:
    axes.axhline(y, color=GREY, lw=0.8, zorder=1)


def legend(figure: Figure, handles: list, labels: list, title: str | None = None) -> None:
    shown = [wrapped(each, 52) for each in labels]
    columns = max(min(len(shown), 52 // (max(map(len, shown)) + 6)), 1)
    # A leading space keeps matplotlib from hiding a label that starts with an underscore.
    figure.legend(
        handles,
        [f" {each}" for each in shown],
        loc="outside upper center",
        ncols=columns,
        title=title,
        handletextpad=0.3,
        columnspacing=1.2,
    )
