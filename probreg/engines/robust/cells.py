"""The groups of rows that a formula gives coefficients of their own."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from probreg.design.design import Design
from probreg.engines.robust.mode_search import RowGroup
from probreg.formula.expressions import Variable


def levels(design: Design, root_weights: np.ndarray) -> Iterator[RowGroup]:
    """Every level of a factor or of a column with two values, and every cell of an interaction."""
    discrete: dict[Variable, pd.Categorical] = {}
    numeric: dict[Variable, np.ndarray] = {}
    flags = []
    for variable in design.formula.predictors:
        values = variable.values(design.rows, design.encoder.states)
        if isinstance(values, pd.Categorical):
            discrete[variable] = values
        elif values.ndim == 1 and ((values == values.min()) | (values == values.max())).all():
            discrete[variable] = pd.Categorical(values).rename_categories("{:.15g}".format)
            flags.append(variable)
        else:
            numeric[variable] = values.reshape(design.n, -1)

    # Dummies made by hand have their reference level among the flags' joint cells.
    crossings = [*([each] for each in discrete), flags]
    slopes: dict[frozenset[Variable], list[np.ndarray]] = {
        frozenset(each): [] for each in crossings
    }
    for term in design.formula.terms:
        if crossed := frozenset(term) & discrete.keys():
            product = np.ones((design.n, 1))
            for values in (numeric[each] for each in term if each in numeric):
                product = (product[:, :, None] * values[:, None]).reshape(design.n, -1)
            slopes.setdefault(frozenset(crossed), []).append(product)

    for crossing, columns in slopes.items():
        variables = [each for each in discrete if each in crossing]
        if not variables:
            continue
        cells = pd.DataFrame({at: discrete[each] for at, each in enumerate(variables)})
        grouped = cells.groupby(list(cells), observed=True)
        if grouped.ngroups > 2 * len(design.names):  # too many for each to have a coefficient
            continue
        own = np.column_stack([np.ones(design.n), *columns]) * root_weights[:, None]
        for rows in map(np.asarray, grouped.indices.values()):
            name = " and ".join(f"{each.label} = {discrete[each][rows[0]]}" for each in variables)
            yield RowGroup(f"{name} ({len(rows):,} rows)", rows, own[rows])
