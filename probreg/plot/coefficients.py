"""Plots of coefficients: across fits, along a penalty, and as random quantities."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from scipy import special, stats

from probreg.effects import bootstrap
from probreg.fits import Fit, Posterior
from probreg.fits.base import named_fits, require_fit
from probreg.model import Model
from probreg.model.path import PenaltyPath
from probreg.plot import through_arviz
from probreg.plot.style import (
    BLUE,
    COLOURS,
    GREEN,
    GREY,
    INK,
    ORANGE,
    SIZE,
    Picture,
    legend,
    panel,
    reference,
    styled,
    text,
)
from probreg.support import arguments
from probreg.support.errors import ProbregError, suggestion

MOST_ROWS, MOST_NAMED_PATHS = 20, 6
_QUANTILES = (np.arange(400) + 0.5) / 400


def column_sds(fit: Fit) -> pd.Series:
    return pd.Series(fit.design.reduction.sd[:-1], fit.design.slope_names)


def largest_slopes(fits: dict[str, Fit], most: int) -> list[str]:
    """The slopes that move the outcome most, for any of the fits, in the formulas' order."""
    sizes = [
        (fit.coef * column_sds(fit)).reindex(fit.design.slope_names).abs()
        / (fit.design.reduction.sd[-1] or 1)
        for fit in fits.values()
    ]
    size = pd.concat(sizes, axis=1, sort=False).max(axis=1).dropna()
    return list(size.index[size.index.isin(size.nlargest(most).index)])


def _quantiles(fit: Fit, names: list[str]) -> np.ndarray:
    """Evenly spaced quantiles of each coefficient, as (quantiles, names). NaN if it has none."""
    if isinstance(fit, Posterior):
        draws = pd.DataFrame(fit.plausible.beta, columns=fit.kept_names, copy=False).reindex(
            columns=names
        )
        return np.quantile(draws, _QUANTILES, axis=0)
    table = fit.moments().reindex(names)
    t = special.stdtrit(max(fit.nobs - len(fit.kept), 1), _QUANTILES)
    return table["estimate"].to_numpy() + np.outer(t, table["sd"].fillna(0))


@styled
def forest(
    fits: Fit | Sequence[Fit] | Mapping[str, Fit],
    names: list[str] | None = None,
    standardize: bool = True,
) -> Figure:
    """Slopes with 50% and 95% intervals, for one fit or a dict of them; by default the largest 20.

    With `standardize`, each is multiplied by its column's standard deviation to share one axis.
    """
    named = named_fits(fits)
    sds = (
        pd.concat([column_sds(fit) for fit in named.values()]).groupby(level=0, sort=False).first()
    )
    chosen = list(names or largest_slopes(named, MOST_ROWS) or ["Intercept"])
    known = {name for fit in named.values() for name in fit.design.names}
    for name in set(chosen) - known:
        raise ProbregError(f"No fit has the coefficient {name!r}. {suggestion(name, known)}")
    standardize = standardize and "Intercept" not in chosen
    values = np.array([_quantiles(fit, chosen) for fit in named.values()]) * (
        sds[chosen].to_numpy() if standardize else 1
    )
    coords = {
        "chain": [0],
        "draw": range(len(_QUANTILES)),
        "coef": range(len(chosen)),
        "model": range(len(named)),
    }
    data = xr.Dataset(
        {"beta": (("chain", "draw", "coef", "model"), values.transpose(1, 2, 0)[None])}, coords
    )
    colours = np.resize(COLOURS, len(named)).tolist()
    height = max(1.2 + len(chosen) * (0.1 + 0.1 * len(named)), 2.2)
    intervals = {
        "ci_kind": "eti",
        "ci_probs": (0.5, 0.95),
        "point_estimate": "mean",
        "combined": True,
    }
    figure = through_arviz.draw(
        "forest",
        {"posterior": data},
        (SIZE[0], height),
        labels=["coef"],
        color=colours,
        figure_kwargs={"width_ratios": [1e-6, 1]},
        **intervals,
    )
    spare, axes = figure.axes
    spare.remove()
    # ArviZ's own column of labels doesn't widen to fit them.
    heights = np.arange(len(chosen))[::-1] - 0.2
    axes.set_yticks(heights, [text(name, 26) for name in chosen])
    axes.set_ylim(heights[-1] - 0.6, heights[0] + 0.6)
    axes.tick_params(axis="y", length=0, labelleft=True)
    axes.axvline(0, color=GREY, lw=0.8, zorder=0)
    links = list(dict.fromkeys(fit.family.link for fit in named.values()))
    scale = "" if links == ["identity"] else f", on the {' or '.join(links)} scale"
    axes.set_xlabel(("slope × column's sd" if standardize else "coefficient") + scale)
    if not names and len(sds) > MOST_ROWS:
        axes.set_title(
            f"the largest {MOST_ROWS} of {len(sds):,}", loc="right", fontsize=7, color=GREY
        )
    if len(named) > 1:
        legend(figure, [Line2D([], [], color=each, marker="o") for each in colours], list(named))
    return figure


@styled
def path(result: PenaltyPath | Model) -> Figure:
    """Slopes and cross-validated error along lam, with the learned and the best lam marked."""
    found = result.path() if isinstance(result, Model) else result
    if not isinstance(found, PenaltyPath):
        raise ProbregError("This plot needs a model, or the result of `model.path()`.")
    figure = Picture((SIZE[0], 4.6))
    top, bottom = figure.subplots(2, sharex=True, height_ratios=[3, 2])
    slopes = found.coef[found.sd.index] * found.sd
    order = slopes.abs().mean().sort_values(ascending=False).index
    top.plot(slopes[order[MOST_NAMED_PATHS:100]], color=GREY, lw=0.6, alpha=0.6)
    lines = [
        top.plot(slopes[name], color=colour)[0]
        for name, colour in zip(order[:MOST_NAMED_PATHS], COLOURS, strict=False)
    ]
    legend(figure, lines, list(order[:MOST_NAMED_PATHS]))
    reference(top)
    error, se = found.cv["error"], found.cv["se"]
    bottom.fill_between(error.index, error - se, error + se, color=BLUE, alpha=0.2, lw=0)
    bottom.plot(error, color=BLUE)
    for axes in (top, bottom):
        marks = [
            axes.axvline(found.learned_lam, color=INK, lw=1),
            axes.axvline(found.best_lam, color=INK, lw=1, ls=":"),
        ]
    bottom.legend(
        marks,
        ["learned", "least error"],
        loc="upper left",
        frameon=True,
        edgecolor="none",
        framealpha=0.9,
    )
    top.set(ylabel="slope × column's sd", xscale="log")
    bottom.set(
        xlabel=f"{type(found.penalty).__name__.lower()} penalty, lam",
        ylabel="held-out squared error",
    )
    return figure


@styled
def sampling_distribution(
    fit: Fit, coef: str | None = None, n: int = 1000, seed: int = 0
) -> Figure:
    """One coefficient three ways: its sampling distribution, its bootstrap and its posterior.

    Unless `fit` is a posterior, the one shown is under the default prior.
    """
    design = require_fit(fit).design
    name = arguments.one_of(
        "coef", coef or (largest_slopes({"": fit}, 1) or ["Intercept"])[0], design.names
    )
    model = Model.from_design(design, family=fit.family)
    mle = model.mle()
    posterior = fit if isinstance(fit, Posterior) else model.sample(seed=seed)
    centre, sd = mle.summary().loc[name, ["estimate", "sd"]]
    if not sd > 0:
        raise ProbregError(
            f"{name!r} has no standard error: it is aliased, or the fit is exact. Choose another."
        )
    figure, axes = panel(name, "density")
    samples = (
        bootstrap(mle, n, seed)[name].dropna(),
        posterior.draws["beta"].sel(coef=name).to_numpy().ravel(),
    )
    low, high = np.quantile(
        np.concatenate([*samples, centre + sd * np.array([-3.5, 3.5]).repeat(20)]), [0.001, 0.999]
    )
    edges, x = np.linspace(low, high, 36).tolist(), np.linspace(low, high, 200)
    axes.hist(samples[0], edges, density=True, color=ORANGE, alpha=0.35)
    axes.hist(samples[1], edges, density=True, color=GREEN, histtype="step", lw=1.5)
    axes.plot(x, stats.t.pdf(x, mle.residual_df, centre, sd), color=BLUE)
    handles = [
        Line2D([], [], color=BLUE),
        Line2D([], [], color=ORANGE, alpha=0.35, lw=7),
        Line2D([], [], color=GREEN),
    ]
    legend(figure, handles, ["sampling", "bootstrap", "posterior"])
    return figure
