"""Plots of coefficients: across fits, along a penalty, and as random quantities."""

from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from scipy import stats

from probreg.comparison.kinds import mixed_links
from probreg.effects import bootstrap
from probreg.fits import MLE, Fit, Posterior
from probreg.fits.base import named_fits, require_fit
from probreg.formula.expressions import Variable
from probreg.formula.formula import is_factor
from probreg.model import Model
from probreg.model.path import PenaltyPath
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
    wrapped,
)
from probreg.support import arguments
from probreg.support.errors import ProbregError, suggestion

MOST_ROWS, MOST_NAMED_PATHS = 20, 6
_LEVELS = np.array([0.025, 0.25, 0.75, 0.975])
_MOST_SCALES, _MOST_RATIO = 3, 10


def column_sds(fit: Fit) -> pd.Series:
    return pd.Series(fit.design.reduction.sd[:-1], fit.design.slope_names)


def _described(fits: dict[str, Fit]) -> pd.DataFrame:
    """Each coefficient's term, and a label such as "grade = 2 × dose"."""
    found = {"Intercept": ("Intercept", "Intercept")}
    for fit in fits.values():
        for term in fit.design.encoder.terms:
            parts = [
                _parts(fit, *each) for each in zip(term.variables, term.contrasted, strict=True)
            ]
            # In an interaction the first variable varies fastest.
            labels = (" × ".join(each[::-1]) for each in product(*parts[::-1]))
            for name, label in zip(fit.design.names[term.columns], labels, strict=True):
                found[name] = term.label, label
    table = pd.DataFrame.from_dict(found, orient="index", columns=["term", "label"])
    return table.assign(label=table["label"].mask(table["label"].duplicated(False), table.index))


def _parts(fit: Fit, variable: Variable, contrasted: bool) -> list[str]:
    names = fit.design.encoder.column_names(variable, contrasted)
    if not (is_factor(variable) and variable.is_column_as_factor(variable.columns[0])):
        return names
    levels = fit.design.encoder.levels(variable)[int(contrasted) :]
    return [f"{variable.columns[0]} = {level}" for level in levels]


def largest_slopes(fits: dict[str, Fit], most: int) -> list[str]:
    """The slopes that move the outcome most, for any of the fits, in the formulas' order.

    Terms take turns, so that a factor with many levels doesn't crowd out the others. A
    smooth's basis coefficients are never among them.
    """
    sizes = [
        (fit.coef * column_sds(fit)).reindex(fit.design.fixed.slope_names).abs()
        / (fit.design.reduction.sd[-1] or 1)
        for fit in fits.values()
    ]
    size = pd.concat(sizes, axis=1, sort=False).max(axis=1).dropna()
    ranked = size.sort_values(ascending=False, kind="stable")
    turn = ranked.groupby(_described(fits)["term"]).cumcount().sort_values(kind="stable")
    return list(size.index[size.index.isin(turn.index[:most])])


def _intervals(fit: Fit, names: list[str]) -> np.ndarray:
    """Each coefficient's estimate and then its quantiles, as (5, names). NaN if it has none."""
    if isinstance(fit, Posterior):
        draws = pd.DataFrame(fit.plausible.beta, columns=fit.kept_names, copy=False)
        return np.vstack(
            [fit.coef.reindex(names), np.quantile(draws.reindex(columns=names), _LEVELS, axis=0)]
        )
    table = fit.moments().reindex(names)
    if isinstance(fit, MLE):  # each coefficient has its own degrees of freedom
        half = fit.moments(0.5).reindex(names)
        ends = table["lower"], half["lower"], half["upper"], table["upper"]
        return np.vstack([table["estimate"], *ends])
    return np.tile(table["estimate"], (5, 1))


def _by_scale(values: np.ndarray, terms: np.ndarray) -> list[np.ndarray]:
    """The rows in a few sets, the largest first, split where one axis would flatten some."""
    reach = pd.Series(np.nan_to_num(np.abs(values)).max(axis=(0, 1)))
    # A factor's small levels stay with its others, and an exact zero shows on any scale.
    size = np.maximum(reach, reach.groupby(terms).transform("median")).to_numpy()
    size = np.log(np.where(size > 1e-12 * size.max(), size, size.max() or 1))
    sets = [np.argsort(-size, kind="stable")]
    for _ in range(_MOST_SCALES - 1):
        at = int(np.argmax([np.ptp(size[each]) for each in sets]))
        if np.ptp(size[sets[at]]) > np.log(_MOST_RATIO):
            sets[at : at + 1] = np.split(sets[at], [np.diff(size[sets[at]]).argmin() + 1])
    return [np.sort(each) for each in sets]


@styled
def forest(
    fits: Fit | Sequence[Fit] | Mapping[str, Fit],
    names: list[str] | None = None,
    standardize: bool = True,
) -> Figure:
    """Slopes with 50% and 95% intervals, for one fit or a dict of them; by default the largest 20.

    With `standardize`, each is multiplied by its column's standard deviation, and slopes too small
    to be seen beside the largest get a panel with a finer scale. Without it, there is one axis.
    """
    named = named_fits(fits)
    if mixed_links(named):
        raise ProbregError(
            "These fits have different links, so their coefficients are on different scales. Plot "
            "those of one link, or compare their effects with `plot.effect`."
        )
    sds = (
        pd.concat([column_sds(fit) for fit in named.values()]).groupby(level=0, sort=False).first()
    )
    chosen = list(names or largest_slopes(named, MOST_ROWS) or ["Intercept"])
    known = {name for fit in named.values() for name in fit.design.names}
    for name in set(chosen) - known:
        raise ProbregError(f"No fit has the coefficient {name!r}. {suggestion(name, known)}")
    one_axis, standardize = not standardize, standardize and "Intercept" not in chosen
    values = np.array([_intervals(fit, chosen) for fit in named.values()]) * (
        sds[chosen].to_numpy() if standardize else 1
    )
    described = _described(named).loc[chosen]
    labels = [wrapped(each, 26) for each in described["label"]]
    inches = np.array(
        [0.06 + 0.14 * max(each.count("\n") + 1, 0.7 * len(named)) for each in labels]
    )
    sets = [np.arange(len(chosen))] if one_axis else _by_scale(values, described["term"].to_numpy())
    heights = [inches[rows].sum() + 0.1 for rows in sets]
    figure = Picture((SIZE[0], max(0.4 + 0.55 * len(sets) + sum(heights), 1.8)))
    column = figure.subplots(len(sets), squeeze=False, height_ratios=heights)[:, 0]
    colours = np.resize(COLOURS, len(named)).tolist()
    for axes, rows, height in zip(column, sets, heights, strict=True):
        middles = inches[rows] / 2 - np.cumsum(inches[rows]) - 0.05
        for at, colour in enumerate(colours):
            y, each = middles + 0.08 * ((len(named) - 1) / 2 - at), values[at][:, rows]
            for ends, width in (([1, 4], 1), ([2, 3], 2.5)):
                axes.plot(each[ends], [y, y], color=colour, lw=width, solid_capstyle="butt")
            axes.scatter(each[0], y, s=14, facecolor="white", edgecolor=colour, zorder=3)
        axes.set_yticks(middles, [labels[at] for at in rows])
        axes.set_ylim(-height, 0)
        axes.tick_params(axis="y", length=0)
        axes.spines["left"].set_visible(False)
        axes.axvline(0, color=GREY, lw=0.8, zorder=0)
        if axes is not column[0]:
            axes.set_title("on a finer scale", loc="right", fontsize=7, color=GREY)
    links = list(dict.fromkeys(fit.family.link for fit in named.values()))
    scale = "" if links == ["identity"] else f",\non the {' or '.join(links)} scale"
    column[-1].set_xlabel(("slope × column's sd" if standardize else "coefficient") + scale)
    count = len({name for fit in named.values() for name in fit.design.fixed.slope_names})
    if not names and count > MOST_ROWS:
        note = f"{MOST_ROWS} of {count:,}, each term's largest first"
        note = (
            note
            if described["term"].duplicated().any()
            else f"the largest {MOST_ROWS} of {count:,}"
        )
        column[0].set_title(note, loc="right", fontsize=7, color=GREY)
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
    if design.formula.is_mixed:
        raise ProbregError(
            "This plot resamples single rows, which doesn't suit groups or smooths. Set the fits"
            ' side by side with `plot.forest({"REML": model.mle(), "Bayes": model.sample()})`.'
        )
    name = arguments.one_of(
        "coef", coef or (largest_slopes({"": fit}, 1) or ["Intercept"])[0], design.names
    )
    model = Model.from_design(design, family=fit.family)
    mle = fit if isinstance(fit, MLE) else model.mle()
    posterior = fit if isinstance(fit, Posterior) else model.sample(seed=seed)
    centre, sd = mle.moments().loc[name, ["estimate", "sd"]]
    if not sd > 0:
        raise ProbregError(
            f"{name!r} has no standard error: it is aliased, it rests on one row or cluster, or "
            "the fit is exact. Choose another."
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
    dof = mle.by_coefficient({"df": mle.dof_along(mle.root)}).loc[name, "df"]
    axes.plot(x, stats.t.pdf(x, dof, centre, sd), color=BLUE)
    handles = [
        Line2D([], [], color=BLUE),
        Line2D([], [], color=ORANGE, alpha=0.35, lw=7),
        Line2D([], [], color=GREEN),
    ]
    legend(figure, handles, ["sampling", "bootstrap", "posterior"])
    return figure
