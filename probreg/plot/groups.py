"""Plots of group effects: each level's interval, and how far pooling has moved it."""

from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from probreg.data.columns import level_name
from probreg.design.block import Block
from probreg.effects.inputs import is_continuous
from probreg.fits import Fit
from probreg.fits.base import require_fit
from probreg.fits.group_tables import grouping_named
from probreg.linalg.stacks import diagonal_blocks
from probreg.plot import own_lines
from probreg.plot.axis import on_axis, whole_grid
from probreg.plot.style import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    SIZE,
    SKY,
    Picture,
    legend,
    panel,
    panels,
    points,
    styled,
    text,
    wrapped,
)
from probreg.plot.ticks import short
from probreg.support.errors import ProbregError

MOST_NAMED, _MOST_INTERVALS, _MOST_JOINED = 40, 150, 300


@styled
def group_effects(fit: Fit, grouping: str | None = None, level: float = 0.95) -> Figure:
    """Each level's deviation from the typical group, with its interval: a panel for each term.

    Up to 40 levels are named, in the order of the first term. Beyond that each panel has its own
    order, and past 150 the intervals are those of evenly spaced ranks.
    """
    table = require_fit(fit).group_effects(grouping, level)
    coder = fit.design.groups[grouping_named(fit.design, grouping)]
    count, k = len(coder.levels), len(coder.names)
    values = table[["estimate", "lower", "upper"]].to_numpy().reshape(count, k, 3)
    named, columns = count <= MOST_NAMED, 2 if k == 4 else min(k, 3)
    rows = -(-k // columns)
    height = max(0.45 + 0.13 * count, 1.5) if named else 2.6 if rows == 1 else 1.6
    figure = Picture((SIZE[0], 0.45 + rows * height))
    frames = list(figure.subplots(rows, columns, squeeze=False, sharey=True).flat)
    for spare in frames[k:]:
        spare.remove()
    first = np.argsort(values[:, 0, 0], kind="stable")
    barred = np.linspace(0, count - 1, min(count, _MOST_INTERVALS)).round().astype(int)
    for at, axes in enumerate(frames[:k]):
        order = first if named else np.argsort(values[:, at, 0], kind="stable")
        estimate, lower, upper = values[order, at].T
        colour, width, size = (BLUE, 1.2, 3.5) if named else (SKY, 0.7, 1.8)
        axes.hlines(barred, lower[barred], upper[barred], color=colour, lw=width)
        axes.plot(estimate, range(count), "o", color=BLUE, ms=size, mew=0, rasterized=not named)
        axes.axvline(0, color=GREY, lw=0.8, zorder=1)
        zero = "" if values[:, at].any() else "\n(sd estimated as 0)"
        axes.set_title(wrapped(coder.names[at], 36 // columns) + zero, fontsize=8)
        axes.tick_params(axis="y", length=0, labelsize=7)
        axes.tick_params(axis="x", labelsize=8)
    labels = table.index.get_level_values(0)[::k][first] if named else []
    frames[0].set_yticks(range(len(labels)), [text(level_name(each), 22) for each in labels])
    frames[0].set_ylim(-0.7 - count / 100, 1.01 * count - 0.3)
    name = text(coder.label, 24)
    figure.supylabel(name if named else f"{count:,} levels of {name}, in order", fontsize=9)
    scale = "" if fit.family.link == "identity" else f", on the {fit.family.link} scale"
    some = f"\nintervals for {len(barred)} evenly spaced levels" if len(barred) < count else ""
    figure.supxlabel(f"difference from the typical group{scale}{some}", fontsize=9)
    return figure


class Pooled(NamedTuple):
    """One grouping's effects three ways, as (levels, k) on the orthogonalised columns.

    The rest of the model stays at the fit's estimates. `none` is least squares on each level's own
    rows, and NaN where they don't determine it. `complete` is least squares on all the rows.
    """

    none: np.ndarray
    partial: np.ndarray
    complete: np.ndarray
    sizes: np.ndarray
    weights: np.ndarray


def _sums(fit: Fit, at: int, block: Block) -> np.ndarray:
    """By level: ZᵀZ, Zᵀ times the residuals, and the number of rows."""
    Z, k = block.groups[at].known, len(fit.design.groups[at].names)
    weighted = Z.T.multiply(block.weights).tocsr()
    ZZ = diagonal_blocks(weighted @ Z, k)
    Zr = weighted @ (block.y - fit.mean_of(block))
    sizes = np.bincount(Z.indices[Z.indptr[:-1]] // k, minlength=len(ZZ))
    return np.column_stack([ZZ.reshape(len(ZZ), -1), Zr.reshape(-1, k), sizes])


def pooled(fit: Fit, at: int) -> Pooled:
    fit.design.require_every_row("The plot of pooling")
    effects = fit.grouped.means[at]
    k = effects.shape[1]
    sums = fit.design.reduce_blocks(partial(_sums, fit.portable(), at), lambda a, b: a + b)
    ZZ = sums[:, : k * k].reshape(-1, k, k)
    Zy = sums[:, k * k : -1, None] + ZZ @ effects[..., None]
    spectrum = np.linalg.eigvalsh(ZZ)
    supported = spectrum[:, 0] > 1e-10 * spectrum[:, -1]
    none = np.full_like(effects, np.nan)
    none[supported] = np.linalg.solve(ZZ[supported], Zy[supported])[..., 0]
    complete = np.linalg.lstsq(ZZ.sum(axis=0), Zy.sum(axis=0))[0].T
    return Pooled(none, effects, complete.repeat(len(ZZ), axis=0), sums[:, -1], ZZ[:, 0, 0])


def varying_input(fit: Fit, at: int) -> str | None:
    """The first numeric input whose slope varies by this grouping."""
    terms = (term for part in fit.design.groups[at].grouping.parts for term in part.terms)
    names = (name for term in terms for each in term for name in each.columns)
    return next((name for name in names if is_continuous(fit.design, name)), None)


@styled
def pooling(fit: Fit, grouping: str | None = None) -> Figure:
    """The fit's partial pooling, beside each group fitted alone and all groups fitted as one.

    Where a numeric input's slope varies, there is a panel of lines for each of up to 20 levels.
    Otherwise the estimates are set against the groups' sizes or, if each is one weighted row, their
    standard errors. Both alternatives are least squares, with the rest of the model held at the
    fit's estimates. A group whose rows can't determine its own fit has none drawn.
    """
    at = grouping_named(require_fit(fit).design, grouping)
    if not fit.family.is_additive or fit.family.quantile:
        raise ProbregError(
            f"The {fit.family.label} family has no least-squares fit of each group to set beside"
            " it. Use `plot.group_effects`."
        )
    found, var = pooled(fit, at), varying_input(fit, at)
    return _by_size(fit, at, found) if var is None else _lines(fit, at, found, var)


def _lines(fit: Fit, at: int, found: Pooled, var: str) -> Figure:
    levels, grid = own_lines.chosen_levels(fit, at, var), whole_grid(fit, var)
    figure, frames = own_lines.small_panels(fit, at, levels, var)
    looks = [(ORANGE, "-", 1.0), (BLUE, "-", 1.4), (GREY, "--", 1.0)]
    heights: list[np.ndarray] = []
    for axes, own in zip(frames, own_lines.own_lines(fit, at, levels, var, grid), strict=True):
        shown_as, mean = on_axis(axes, fit.design, var), fit.predictive(own.rows).mean()
        points(axes, shown_as(own.x), own.y, INK, among=max(len(own.x), 25) * len(frames))
        for effects, (colour, style, width) in zip(found[:3], looks, strict=True):
            y = mean + own.rows.groups[at].known @ (effects - found.partial).ravel()
            if not np.isnan(y).any():
                axes.plot(shown_as(grid), y, color=colour, ls=style, lw=width)
                # A line through two close points would flatten every panel.
                heights += [own.y] if effects is found.none else [own.y, y]
    low, high = np.quantile(np.concatenate(heights), [0, 1])
    frames[0].set_ylim(low - 0.06 * (high - low), high + 0.06 * (high - low))
    handles = [Line2D([], [], color=colour, ls=style) for colour, style, _ in looks]
    legend(figure, handles, ["no pooling", "partial", "complete"])
    return figure


def _by_size(fit: Fit, at: int, found: Pooled) -> Figure:
    design = fit.design
    coder, label = design.groups[at], f"rows in each {design.groups[at].label}"
    none, own, complete = (each @ coder.basis.T for each in found[:3])
    typical, sizes = 0.0, found.sizes
    # As in a meta-analysis, where the number of rows doesn't tell the groups apart.
    by_error = coder.names == ["Intercept"] and sizes.max() == 1 and np.ptp(found.weights) > 0
    if by_error:
        sizes, label = fit.sigma / found.weights**0.5, f"standard error of each {coder.label}"
    if coder.names == ["Intercept"]:
        means = np.append(np.ones(int(design.formula.intercept)), design.reduction.mean[:-1])
        typical = float(means[fit.kept] @ fit.beta + design.encoder.offset(design.rows).mean())
        adjusted = ", other inputs held equal" if own_lines.is_adjusted(fit, at, "") else ""
        figure, only = panel(label, design.formula.outcome.label + adjusted)
        frames = [only]
    else:
        figure, frames = panels(len(coder.names), sharex=True)
        figure.supxlabel(text(label, 52), fontsize=9)
        figure.supylabel("difference from the typical group", fontsize=9)
        for axes, name in zip(frames, coder.names, strict=True):
            axes.set_title(wrapped(name, 22), fontsize=9)
    # Groups of one size are spread a little, so that each can be seen.
    is_log = sizes.max() > 8 * sizes.min()
    spread = np.random.default_rng(0).permutation(np.linspace(-1, 1, len(own)))
    x = sizes if by_error else sizes * 1.12**spread if is_log else sizes + 0.3 * spread
    for term, axes in enumerate(frames):
        alone, partly = typical + none[:, term], typical + own[:, term]
        if len(x) <= _MOST_JOINED:
            axes.vlines(x, alone, partly, color=GREY, lw=0.5, rasterized=True)
        points(axes, x, alone, ORANGE)
        points(axes, x, partly, BLUE)
        axes.axhline(typical + complete[0, term], color=INK, ls="--", lw=1)
        if is_log:
            axes.set(xscale="log", xlim=(x.min() / 1.15, x.max() * 1.15))
            wide = sizes.max() > 300 * sizes.min()
            axes.xaxis.set(
                major_locator=LogLocator(subs=(1,) if wide else (1, 2, 5)),
                major_formatter=FuncFormatter(lambda size, _: short(size)),
                minor_formatter=NullFormatter(),
            )
        elif not by_error:
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    handles = [Line2D([], [], color=each, marker="o", ms=4, ls="") for each in (ORANGE, BLUE)]
    handles.append(Line2D([], [], color=INK, ls="--", lw=1))
    legend(figure, handles, ["no pooling", "partial", "complete"])
    return figure
