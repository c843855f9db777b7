"""Residual plots. Past 20,000 rows they show a random sample, and the most extreme of all."""

from collections.abc import Callable
from functools import partial
from operator import itemgetter

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special

from probreg.checks import diagnose, influence
from probreg.checks.normality import normal_order
from probreg.checks.residuals import Residuals, residuals_of
from probreg.data.columns import PLAIN
from probreg.effects.inputs import levels_of, require_input
from probreg.effects.wording import predicted
from probreg.fits import Fit
from probreg.fits.base import require_fit
from probreg.plot.axis import on_axis, spread_out
from probreg.plot.style import (
    GREY,
    INK,
    ORANGE,
    annotate,
    panel,
    panels,
    points,
    reference,
    styled,
    text,
    wrapped,
)
from probreg.support.errors import ProbregError

MOST_PANELS = 6
_LABEL_ROOM = 0.25, 0.05  # as shares of the axes
_MOST_NAMED, _MOST_LEVELS = 4, 8


def _local_line(u: np.ndarray, y: np.ndarray) -> float:
    """The height at u = 0 of a line with tricube weights. `u` lies between -1 and 1."""
    cubes: np.ndarray = np.abs(u) ** 3
    roots: np.ndarray = (1 - cubes) ** 1.5
    columns: np.ndarray = np.vander(u, 2, increasing=True)
    return float(np.linalg.lstsq(roots[:, None] * columns, roots * y)[0][0])


def _trend(
    axes: Axes,
    x: np.ndarray,
    y: np.ndarray,
    shown_as: Callable = np.asarray,
    quantile: float | None = None,
) -> None:
    """A local linear smooth, with outliers pulled in; or else a running `quantile`."""
    known = np.isfinite(x) & np.isfinite(y)
    x, y = x[known], y[known]
    if len(x) < 15 or len(np.unique(x)) < 5:
        return
    low, high = np.quantile(x, [0.02, 0.98])
    y = y.clip(*np.quantile(y, [0.01, 0.99]))
    grid = np.linspace(low, high, 40)
    smooth, nearest = np.empty(len(grid)), np.empty(len(grid))
    share, least_reach = min(max(5 * len(x) ** -0.45, 0.15), 0.9), float(np.ptp(x)) / 10
    for at, centre in enumerate(grid):
        distance: np.ndarray = np.abs(x - centre)
        reach = max(float(np.quantile(distance, share)), least_reach)
        inside, nearest[at] = distance <= reach, distance.min()
        if quantile:
            smooth[at] = np.quantile(y[inside], quantile)
        else:
            smooth[at] = _local_line((x[inside] - centre) / reach, y[inside])
    # Across a gap in the data there is nothing to smooth.
    smooth[nearest >= least_reach] = np.nan
    axes.plot(shown_as(grid), smooth.clip(y.min(), y.max()), color=ORANGE)


def _predictions(found: Residuals, table: pd.DataFrame) -> np.ndarray:
    """What to set these rows' residuals against, so that a sound fit's trend is level.

    Group effects make the fitted values rise with the residuals, and leaving a row out of the
    coefficients too would make them fall. So only the groups' share of that step is taken.
    """
    fitted, left_out = table["fitted"].to_numpy(), found.predicted(table)
    if not found.fit.design.groups or not np.ptp(found.predicted(found.table)):
        return left_out
    share = max(1 - found.coefficients / found.parameters, 0)
    return fitted + share * (left_out - fitted)


def _trend_along_predictions(
    axes: Axes, found: Residuals, y: np.ndarray, quantile: float | None = None
) -> None:
    x = _predictions(found, found.table)
    if axes.get_xscale() == "log":
        _trend(axes, np.log(x), y, np.exp)
    else:
        _trend(axes, x, y, quantile=quantile)


def _crowds(axes: Axes, spots: np.ndarray) -> list[list[int]]:
    """Points whose names would overprint, and so share one label."""
    axes.get_ylim()  # settles the limits, on which the transform depends
    shares = (axes.transScale + axes.transLimits).transform(spots)
    crowds: list[list[int]] = []
    for at, spot in enumerate(shares):
        near = (each for each in crowds if (np.abs(shares[each[0]] - spot) < _LABEL_ROOM).all())
        if (crowd := next(near, None)) is None:
            crowds.append([at])
        else:
            crowd.append(at)
    return crowds


def _scatter(
    found: Residuals, x: str, y: str, labels: tuple[str, str], transform: Callable | None = None
) -> tuple[Figure, Axes]:
    """Two columns of the residual table, with the flagged rows named."""
    note = found.sample_note and f"{found.sample_note}, and the extremes"
    figure, axes = panel(*labels, note)
    shown = pd.concat([found.table, found.extremes]) if note else found.table
    height = transform or np.asarray
    across = partial(_predictions, found) if x == "predicted" else itemgetter(x)
    points(axes, across(shown), height(shown[y]))
    if x != "leverage" and found.fit.family.is_linked and found.fit.family.link == "log":
        spread_out(axes, np.asarray(across(shown)), "x")
        if y == "observed":
            spread_out(axes, shown[y].to_numpy(), "y")
    flagged = diagnose(found.fit).flagged[:_MOST_NAMED] if not found.obstacle else shown[:0]
    low, high = axes.get_xlim()
    if is_linear := axes.get_xscale() == "linear":
        axes.locator_params(axis="x", nbins=5)
    middle = (low + high) / 2 if is_linear else np.sqrt(abs(low * high))
    spots = np.column_stack([across(flagged), height(flagged[y])]).astype(float)
    for spot in spots:
        axes.plot(*spot, "o", ms=6, mfc="none", color=INK, mew=0.8)
    for near in _crowds(axes, spots):
        side = -1 if spots[near[0], 0] > middle else 1
        left, up = side * (side * spots[near, 0]).max(), spots[near, 1].mean()
        names = flagged.index[near]
        axes.annotate(
            ", ".join(text(name, 20 // len(near) + 4 * (len(near) > 1)) for name in names),
            (left, up),
            (5 * side, 0),
            textcoords="offset points",
            ha="right" if side < 0 else "left",
            va="center",
            fontsize=7,
        )
    return figure, axes


def _fitted_label(fit: Fit) -> str:
    quantile = f"{fit.family.label} of " if fit.family.quantile else ""
    return f"predicted {quantile}{predicted(fit)}"


def _standardised_label(fit: Fit) -> str:
    """Under a correlation, what the row before carries into each is taken out."""
    if fit.family.is_linked:
        return "quantile residual"
    return f"standardised {'innovation' if fit.design.series else 'residual'}"


def _predicted_label(fit: Fit) -> str:
    label = "predicted probability" if fit.family.predicts == "probability" else _fitted_label(fit)
    return label + ", less its own noise" * bool(fit.design.groups)


@styled
def residuals(fit: Fit) -> Figure:
    """Residuals against fitted values. Healthy: an even band around zero.

    For a quantile, the trend is that quantile of the residuals, and only it should keep to zero.
    """
    found = residuals_of(require_fit(fit))
    formula = fit.design.formula
    # In these cases only standardised residuals have an even spread.
    y, label = (
        ("standardised", _standardised_label(fit))
        if formula.weights or formula.groups or formula.models_noise or not fit.family.is_additive
        else ("residual",) * 2
    )
    figure, axes = _scatter(found, "predicted", y, (_predicted_label(fit), label))
    reference(axes)
    _trend_along_predictions(axes, found, found.table[y].to_numpy(), fit.family.quantile)
    return figure


@styled
def residuals_by_predictor(fit: Fit, var: str | list[str] | None = None) -> Figure:
    """Residuals against each input column; by default the six that matter most."""
    found, design = residuals_of(require_fit(fit)), fit.design
    strongest = list(dict.fromkeys(name for each in found.predictors for name in each.columns))
    names = strongest[:MOST_PANELS] if var is None else np.ravel(var).tolist()
    if not names:
        raise ProbregError("The model has no predictors. Use `plot.residuals_in_order`.")
    names = [require_input(design, name) for name in names]
    figure, axes = panels(len(names), sharey=True)
    z = found.table["standardised"].to_numpy()
    for each, name in zip(axes, names, strict=True):
        x = found.rows.columns[name]
        if design.formula.inputs[name] == "logical":
            x = pd.Categorical.from_codes(x.astype(int), ["False", "True"])
        elif design.stored.get(name, PLAIN).levels:
            x = x.set_categories(list(design.read(name, levels_of(design, name))))
        each.locator_params(nbins=4)
        if isinstance(x, pd.Categorical):
            points(each, x.codes + np.random.default_rng(0).uniform(-0.2, 0.2, len(x)), z)
            few = len(x.categories) <= _MOST_LEVELS
            labels = [text(level, 20) for level in x.categories] if few else []
            each.set_xticks(range(len(labels)), labels)
            if len(labels) * max(map(len, labels), default=0) > 16:
                for label in each.get_xticklabels():
                    label.set(rotation=50, ha="right", rotation_mode="anchor")
        else:
            shown_as = on_axis(each, design, name)
            points(each, shown_as(x), z)
            _trend(each, x, z, shown_as, fit.family.quantile)
        reference(each)
        each.set_xlabel(wrapped(name, 24))
    figure.supylabel(_standardised_label(fit), fontsize=9)
    annotate(figure, found.sample_note)
    return figure


@styled
def qq(fit: Fit) -> Figure:
    """Sorted residuals against what the family expects, in a simultaneous 95% band."""
    require_fit(fit).family.require_outcomes("expected shape for the residuals")
    found = residuals_of(fit)
    scores = np.sort(found.scores[~np.isnan(found.scores)])
    count, ranks = len(scores), np.arange(1, len(scores) + 1)
    labels = f"expected under {fit.family.label} noise", "residual, as a normal score"
    if fit.family.is_linked:
        labels = f"expected under the {fit.family.label} family", "quantile residual"
    figure, axes = panel(*labels, found.sample_note)
    expected = normal_order(count)
    at = np.unique(np.geomspace(1, max(count / 2, 1), 60).astype(int)) - 1
    at = np.union1d(at, count - 1 - at) if count else at[:0]
    # The level for each point that gives the whole band 95%, fitted by simulation.
    local = 0.024 / np.log(max(count, 5)) ** 1.55
    shapes = 1 + (ranks[at] - 1) / found.redundancy, 1 + (count - ranks[at]) / found.redundancy
    band = [special.ndtri(special.betaincinv(*shapes, p)) for p in (local / 2, 1 - local / 2)]
    axes.fill_between(expected[at], *band, color=GREY, alpha=0.2, lw=0)
    axes.axline((0, 0), slope=1, color=GREY, lw=0.8)
    points(axes, expected, scores)
    return figure


@styled
def scale_location(fit: Fit) -> Figure:
    """The residuals' size against fitted values. Healthy: a level trend."""
    found = residuals_of(require_fit(fit))

    def size(z: pd.Series) -> np.ndarray:
        return np.sqrt(np.abs(z.to_numpy()))

    figure, axes = _scatter(
        found,
        "predicted",
        "standardised",
        (_predicted_label(fit), f"√|{_standardised_label(fit)}|"),
        size,
    )
    _trend_along_predictions(axes, found, size(found.table["standardised"]))
    axes.set_ylim(bottom=0)
    return figure


@styled
def leverage(fit: Fit) -> Figure:
    """Residuals against leverage. With Gaussian noise, dashes mark the limit on Cook's distance."""
    found = residuals_of(require_fit(fit))
    figure, axes = _scatter(
        found, "leverage", "standardised", ("leverage", _standardised_label(fit))
    )
    reference(axes)
    axes.set(xlim=(0, axes.get_xlim()[1]), ylim=axes.get_ylim())
    # Among groups, leverage alone doesn't settle a row's sway over the coefficients.
    if fit.family.reduces and not found.obstacle and not fit.design.groups:
        h = np.linspace(0, min(axes.get_xlim()[1], 1), 100)[1:]
        edge = np.sqrt(influence.cooks_threshold(found) * found.coefficients * (1 - h) / h)
        axes.plot(h, edge, h, -edge, color=ORANGE, ls="--", lw=1)
    return figure


@styled
def residuals_in_order(fit: Fit) -> Figure:
    """Residuals in the table's order, or by a correlation's time. Healthy: no runs or drift."""
    found = residuals_of(require_fit(fit))
    time = (series := fit.design.series) and series.given.time
    figure, axes = panel(
        time or "position in the table", _standardised_label(fit), found.sample_note
    )
    position = (found.positions + 1) * fit.nobs / len(fit.design.rows)
    shown_as: Callable = np.asarray
    if series and time:
        position = series.times(found.rows)
        shown_as = on_axis(axes, fit.design, time, may_be_log=False)
    else:
        axes.locator_params(axis="x", nbins=5, integer=True)
    z = found.table["standardised"].to_numpy()
    points(axes, shown_as(position), z)
    reference(axes)
    _trend(axes, position, z, shown_as, fit.family.quantile)
    return figure


@styled
def observed_vs_predicted(fit: Fit) -> Figure:
    """The outcome against the fitted values. Healthy: scattered evenly about the diagonal."""
    found = residuals_of(require_fit(fit))
    what = "share" if fit.family.predicts == "probability" else fit.design.formula.outcome.label
    labels = _fitted_label(fit), f"observed {what}"
    figure, axes = _scatter(found, "fitted", "observed", labels)
    if (axes.get_xscale(), axes.get_yscale()) != ("linear", "linear"):
        diagonal = np.geomspace(found.table["fitted"].min(), found.table["fitted"].max(), 100)
        axes.plot(diagonal, diagonal, color=GREY, lw=0.8)
        return figure
    middle = found.table["fitted"].mean()
    axes.axline((middle, middle), slope=1, color=GREY, lw=0.8)
    return figure
