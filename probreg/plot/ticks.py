"""Ticks that stay apart, whatever the size of the numbers or the width of the panel."""

from functools import lru_cache

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.ticker import FixedLocator, Locator, NullLocator, ScalarFormatter

_UNITS = {"": 1, "k": 1e3, "M": 1e6, "B": 1e9, "T": 1e12}
_GAP = 6  # points


def short(value: float) -> str:
    """A tick of a logarithmic axis, each in its own unit."""
    unit = next((unit for unit, size in reversed(_UNITS.items()) if 1e4 <= value >= size), "")
    return f"{value / _UNITS[unit]:,g}{unit}"


class Numbers(ScalarFormatter):
    """Writes large numbers as 250k or 1.5M, or as 1,000,250 where that is shorter."""

    def format_ticks(self, values: list[float]) -> list[str]:
        labels, top = super().format_ticks(values), np.abs(values).max(initial=0)
        self.is_large = 1e5 <= top < 1e15
        if not self.is_large:
            return labels
        ways = [
            [f"{each / size:,.13g}{unit}".replace("-", "−") if each else "0" for each in values]
            for unit, size in _UNITS.items()
            if size <= top
        ]
        return min(ways, key=lambda way: max(map(len, way)))

    def get_offset(self) -> str:
        return "" if getattr(self, "is_large", False) else super().get_offset()


class Spaced(Locator):
    """Every so many of another locator's ticks, as their labels have room when they are drawn."""

    axis: Axis

    def __init__(self, inner: Locator, size: float) -> None:
        self.inner, self.font = inner, FontProperties(size=size)
        self._last: tuple[tuple, list[float]] = (), []

    def set_params(self, **kwargs: object) -> None:
        self.inner.set_params(**kwargs)
        self._last = (), []

    def nonsingular(self, v0: float, v1: float) -> tuple[float, float]:
        return self.inner.nonsingular(v0, v1)

    def __call__(self) -> list[float]:
        # A layout asks dozens of times for each panel.
        axis, axes = self.axis, self.axis.axes
        view, formatter = tuple(axis.get_view_interval()), axis.get_major_formatter()
        state = view, formatter, axes.bbox.width, axes.figure.dpi
        if state != self._last[0]:
            self._last = state, self._spaced()
        return list(self._last[1])

    def _spaced(self) -> list[float]:
        axis, ticks = self.axis, np.asarray(self.inner())
        scale = axis.get_transform().transform
        low, high = scale(axis.get_view_interval())
        share = (scale(ticks) - low) / (high - low)
        inside = np.abs(share - 0.5) <= 0.5 + 1e-9
        ticks, share = ticks[inside], share[inside]
        places = share * axis.axes.bbox.width * 72 / axis.axes.figure.dpi
        for step in range(1, len(ticks)):
            # Zero is kept if it is there.
            kept = slice(int(np.argmax(ticks == 0)) % step, None, step)
            labels = axis.get_major_formatter().format_ticks(ticks[kept].tolist())
            widths = np.array([_width(each, self.font) for each in labels])
            if (np.abs(np.diff(places[kept])) >= (widths[1:] + widths[:-1]) / 2 + _GAP).all():
                return ticks[kept].tolist()
        return ticks[:1].tolist()


@lru_cache(1024)
def _width(label: str, font: FontProperties) -> float:
    return text_to_path.get_text_width_height_descent(label, font, ismath=False)[0]


def make_legible(axes: Axes, size: float) -> None:
    for axis in (axes.xaxis, axes.yaxis):
        if type(axis.get_major_formatter()) is ScalarFormatter:
            axis.set_major_formatter(Numbers())
    locator = axes.xaxis.get_major_locator()
    if not isinstance(locator, Spaced | FixedLocator | NullLocator):
        axes.xaxis.set_major_locator(Spaced(locator, size))
