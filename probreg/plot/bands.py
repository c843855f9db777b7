"""The band for new rows around a line, which follows their own sigma."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from probreg.data.columns import Rows, Values
from probreg.effects.noise import value_in_words
from probreg.fits import Fit
from probreg.fits.uncertainty import Inputs
from probreg.support.errors import ProbregError, listing


def _typical(column: Values) -> Values:
    """The median or the commonest level, as a column of one row."""
    if isinstance(column, pd.Categorical):
        return column[[np.argmax(column.codes == np.bincount(column.codes).argmax())]]
    return np.sort(column)[[len(column) // 2]]


def _held(fit: Fit, shown: Collection[str | None]) -> dict[str, Values]:
    """Sigma's inputs that the plot doesn't show, at their typical values."""
    sigma, columns = fit.design.formula.sigma, fit.design.rows.columns
    names = sigma.inputs if sigma else ()
    return {name: _typical(columns[name]) for name in names if name not in shown}


def note(fit: Fit, shown: Collection[str | None]) -> str:
    held = _held(fit, shown).items()
    values = [f"{name} = {value_in_words(fit.design, name, value)}" for name, value in held]
    return f"light band at {listing(values, 3)}" if values else ""


def for_new_rows(
    fit: Fit,
    line: Inputs,
    own: Rows,
    var: str,
    grid: np.ndarray,
    shared: Collection[str | None],
    level: float,
) -> np.ndarray:
    """(2, grid). `own` are the line's rows, which have one value of each input in `shared`."""
    design, first = fit.design, np.zeros(len(grid), int)
    columns = own.take(first).columns
    columns |= {name: value[first] for name, value in _held(fit, [var, *shared]).items()}
    if name := design.formula.weights:
        columns[name] = np.full(len(grid), np.median(own.columns[name]))
    index = pd.RangeIndex(len(grid))
    try:
        weights, spread = design.noise_of(Rows(columns | {var: grid}, index))
    except ProbregError:  # sigma reads the input as levels, and has none between the data's
        seen = np.unique(own.columns[var])
        nearest = seen[np.searchsorted((seen[1:] + seen[:-1]) / 2, grid)]
        weights, spread = design.noise_of(Rows(columns | {var: nearest}, index))
    rows = line._replace(weights=weights, spread=spread)
    return fit.predictive(rows).interval(level, observation=True)
