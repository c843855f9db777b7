"""Where to evaluate a curve so that straight segments between the points show its true shape.

An average over the rows is too dear to take at thousands of points, but one row is cheap. So the
formula's variables are probed densely in one row, and the axis is halved wherever they bend.
"""

import numpy as np

from probreg.data.columns import Rows
from probreg.effects.inputs import readers
from probreg.fits import Fit
from probreg.formula.encoding import CodedTerm
from probreg.support.errors import ProbregError

_PROBES, _COARSEST, _FINEST = 2**14, 64, 512  # parts of the axis; the finest is about a pixel
_TOLERANCE = 0.01  # of a variable's range


def grid_for(fit: Fit, name: str, rows: Rows, span: tuple[float, float], log: bool) -> np.ndarray:
    """Values of one input across `span`, closer together at cycles, steps and corners."""
    rng, observed = np.random.default_rng(0), np.unique(rows.columns[name])
    # Evenly spaced probes would miss a cycle whose period divides their spacing.
    jitter = rng.uniform(-0.4, 0.4, _PROBES + 1)
    jitter[:: _PROBES // _FINEST] = 0
    share = (np.arange(_PROBES + 1) + jitter) / _PROBES
    x = np.exp(np.interp(share, (0, 1), np.log(span))) if log else np.interp(share, (0, 1), span)
    x[[0, -1]] = span
    try:
        shapes = _shapes(fit, name, _probe(fit, rows, name, x), share)
    except ProbregError:  # as with factor(floor(x)), which has no level across a gap
        if len(observed) <= 4 * _FINEST:
            return observed
        return np.union1d(span, _extremes(fit, name, rows, np.array_split(observed, 2 * _FINEST)))
    size = _PROBES // _COARSEST
    starts = np.arange(0, _PROBES, size)
    chosen = [starts, np.array([_PROBES])]
    while len(starts := _bent(shapes, share, starts, size)) and size > _PROBES // _FINEST:
        size //= 2
        chosen.append(starts + size)
        starts = np.concatenate([starts, starts + size])
    grid = x[np.concatenate(chosen)]
    if not len(starts):
        return np.unique(grid)
    # What still bends is narrower than a pixel, so its top and bottom are all that shows.
    cells = [x[each : each + size + 1] for each in starts]
    # A row that lies exactly at a step must meet the curve on its own side.
    within = observed[np.isin((np.searchsorted(x, observed) - 1) // size * size, starts)]
    exact = within if len(within) <= _FINEST else within[:0]
    return np.unique(np.concatenate([grid, _extremes(fit, name, rows, cells), exact]))


def _probe(fit: Fit, rows: Rows, name: str, x: np.ndarray) -> Rows:
    """The row with the input's median, at each of `x`. It has just the columns read beside it."""
    terms = (term for term in fit.design.encoder.terms if name in term.inputs)
    variables = [*readers(fit.design, name), *fit.design.formula.offsets]
    variables += [each for term in terms for each in term.variables]
    needed = {column: rows.columns[column] for each in variables for column in each.columns}
    middle = np.argsort(rows.columns[name])[len(rows) // 2]
    copies = Rows(needed, rows.index).take(np.full(len(x), middle))
    return Rows(copies.columns | {name: x}, copies.index)


def _encoded(fit: Fit, term: CodedTerm, rows: Rows) -> np.ndarray:
    out = np.empty((len(rows), term.width), order="F")
    fit.design.encoder.fill(out, rows, (term,))
    return out


def _shapes(fit: Fit, name: str, rows: Rows, share: np.ndarray) -> np.ndarray:
    """The variables that read the input, and their slopes, as (probes, shapes) of size one."""
    design, rng, found = fit.design, np.random.default_rng(0), [share[:, None]]
    for variable in readers(design, name):
        if name in variable.columns:
            width = len(design.encoder.column_names(variable, False))
            columns = _encoded(fit, CodedTerm((variable,), (False,), slice(0, width)), rows)
            # A few random mixtures bend wherever any of a basis's many columns does.
            found.append(columns @ rng.normal(size=(width, min(width, 3))))
    values = np.hstack(found)
    values = (values - values[0]) / (np.ptp(values, axis=0) + 1e-300)
    slopes = np.gradient(values, share, axis=0)
    return np.hstack([values, slopes / (3 * np.abs(slopes).max(axis=0) + 1e-300)])


def _bent(shapes: np.ndarray, share: np.ndarray, starts: np.ndarray, size: int) -> np.ndarray:
    """The starts of the cells in which some shape strays from its chord."""
    at = starts[:, None] + np.arange(size + 1)
    x, y = share[at, None], shapes[at]
    chord = y[:, :1] + (y[:, -1:] - y[:, :1]) * (x - x[:, :1]) / (x[:, -1:] - x[:, :1])
    return starts[np.abs(y - chord).max(axis=(1, 2)) > _TOLERANCE]


def _extremes(fit: Fit, name: str, rows: Rows, cells: list[np.ndarray]) -> np.ndarray:
    """Where the fit is lowest and highest in each cell."""
    probe, coef = _probe(fit, rows, name, np.concatenate(cells)), fit.coef.fillna(0).to_numpy()
    curve = np.zeros(len(probe)) + fit.design.encoder.offset(probe)
    for term in fit.design.encoder.terms:
        if name in term.inputs:
            curve += _encoded(fit, term, probe) @ coef[term.columns]
    parts = np.split(curve, np.cumsum([len(each) for each in cells])[:-1])
    return np.ravel([x[[y.argmin(), y.argmax()]] for x, y in zip(cells, parts, strict=True)])
