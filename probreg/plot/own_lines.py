"""Each group's own fitted line over its own rows, in a small panel of its own."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import sparse

from probreg.data.columns import Rows, level_name
from probreg.effects.wording import predicted
from probreg.fits import Fit
from probreg.fits.group_tables import level_labels
from probreg.fits.uncertainty import Inputs
from probreg.formula.groups import Loading
from probreg.linalg.reduction import row_blocks
from probreg.plot.style import SIZE, Picture, text
from probreg.support.errors import ProbregError

MOST_PANELS, _MOST_ROWS = 20, 2000


class OwnLine(NamedTuple):
    """One level: its points, and its average row at each value of the grid."""

    level: int
    x: np.ndarray
    y: np.ndarray
    own: Rows
    rows: Inputs


def chosen_levels(fit: Fit, at: int, var: str) -> np.ndarray:
    """Levels from the lowest effect on `var`'s slope to the highest; evenly spaced, if many."""
    coder = fit.design.groups[at]
    labels = [each.label for each in fit.design.formula.varying if var in each.columns]
    term = next((i for i, name in enumerate(coder.names) if name.startswith(tuple(labels))), 0)
    present = np.unique(coder.codes(fit.design.rows))
    order = present[np.argsort(fit.grouped.means[at][present] @ coder.basis[term], kind="stable")]
    return order[np.linspace(0, len(order) - 1, min(len(order), MOST_PANELS)).round().astype(int)]


def own_lines(
    fit: Fit, at: int, levels: np.ndarray, var: str, grid: np.ndarray
) -> Iterator[OwnLine]:
    """Where there are other inputs, each point is the line plus that row's residual."""
    design, rng = fit.design, np.random.default_rng(0)
    if not (fit.family.is_additive or fit.family.is_linked):
        raise ProbregError(
            f"The {fit.family.label} family has no line for each group. Use `plot.group_effects`."
        )
    codes = design.groups[at].codes(design.rows)
    for level in levels:
        own = design.rows.take(rng.permutation(np.flatnonzero(codes == level))[:_MOST_ROWS])
        block, x = design.block(own), np.asarray(own.columns[var])
        rows, y = _averages(fit, own, var, grid), block.y
        if is_adjusted(fit, at, var):
            y = y - fit.mean_of(block) + np.interp(x, grid, fit.predictive(rows).mean())
        yield OwnLine(level, x, y, own, rows)


def naming(fit: Fit, at: int) -> set[str]:
    """The columns that name this grouping's levels."""
    return {name for each in fit.design.groups[at].grouping.variables for name in each.columns}


def is_adjusted(fit: Fit, at: int, var: str) -> bool:
    return fit.family.is_additive and bool(set(fit.design.formula.inputs) - {var, *naming(fit, at)})


def _averages(fit: Fit, own: Rows, var: str, grid: np.ndarray) -> Inputs:
    design, count = fit.design, len(own)
    X, offsets, known = [], [], []
    for part in row_blocks(len(grid), count * len(design.names), 2**22):
        values = grid[part]
        copies = own.take(np.tile(np.arange(count), len(values)))
        rows = Rows(copies.columns | {var: values.repeat(count)}, copies.index)
        mean = sparse.kron(sparse.eye_array(len(values)), np.full((1, count), 1 / count), "csr")
        X.append(mean @ design.encoder.matrix(rows)[:, fit.kept])
        offsets.append(mean @ design.encoder.offset(rows))
        known.append([mean @ each.loading(rows).known for each in design.groups])
    loadings = (
        Loading(
            sparse.vstack(parts, "csr"),
            np.zeros((len(grid), len(coder.names))),
            np.zeros(len(grid), np.uint64),
        )
        for coder, parts in zip(design.groups, zip(*known, strict=True), strict=True)
    )
    return Inputs(np.vstack(X), np.concatenate(offsets), np.ones(len(grid)), tuple(loadings))


def small_panels(fit: Fit, at: int, levels: np.ndarray, var: str) -> tuple[Figure, list[Axes]]:
    design, count = fit.design, len(levels)
    coder = design.groups[at]
    columns = 2 if count <= 4 else 3 if count <= 9 else 4 if count <= 16 else 5
    rows = -(-count // columns)
    figure = Picture((SIZE[0], max(1.0 + 0.9 * rows, SIZE[1])))
    frames = list(figure.subplots(rows, columns, squeeze=False, sharex=True, sharey=True).flat)
    for spare in frames[count:]:
        spare.remove()
    for axes in frames[max(count - columns, 0) : count]:
        axes.tick_params(labelbottom=True)
    for axes, name in zip(frames, level_labels(design, coder)[levels], strict=False):
        axes.set_title(text(level_name(name), 52 // columns), fontsize=7, pad=2)
        axes.tick_params(labelsize=7, length=2)
    some = f" ({count} of {len(coder.levels):,})" if count < len(coder.levels) else ""
    sample = ", on a sample of the rows" if design.is_sampled else ""
    figure.supxlabel(f"{text(var, 20)}, by {text(coder.label, 20)}{some}{sample}", fontsize=9)
    adjusted = ", adjusted" if is_adjusted(fit, at, var) else ""
    figure.supylabel(text(predicted(fit) + adjusted), fontsize=9)
    return figure, frames[:count]
