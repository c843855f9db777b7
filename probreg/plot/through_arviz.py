"""Call one of ArviZ's plots, and hand back a figure like our own."""

import warnings
from typing import Any

import xarray as xr
from matplotlib.figure import Figure

from probreg.plot.style import Picture
from probreg.support.lazy import arviz_plots


def draw(
    name: str, groups: dict[str, xr.Dataset], size: tuple[float, float], **options: Any
) -> Figure:
    from matplotlib import pyplot

    layout = {"figsize": size, "FigureClass": Picture} | options.pop("figure_kwargs", {})
    # ArviZ draws through pyplot, which would otherwise show the figure and keep it open.
    with pyplot.ioff(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="arviz")  # they concern its internals
        before = set(pyplot.get_fignums())
        try:
            plot = getattr(arviz_plots, f"plot_{name}")
            collection = plot(
                xr.DataTree.from_dict(groups), backend="matplotlib", figure_kwargs=layout, **options
            )
        finally:
            for number in set(pyplot.get_fignums()) - before:
                pyplot.close(number)
    figure = collection.viz["figure"].item()
    figure.legends.clear()
    return figure
