"""The outcome's conditional means along one input, and regression to the mean."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from probreg.checks.residuals import residuals_of
from probreg.effects.wording import predicted
from probreg.fits import Fit
from probreg.plot.axis import on_axis
from probreg.plot.style import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    legend,
    panel,
    points,
    styled,
)
from probreg.plot.subjects import along_axis
from probreg.support import arguments
from probreg.support.errors import ProbregError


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
