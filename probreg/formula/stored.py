"""What a fit must remember of how each column was stored, to read new values the same way."""

from dataclasses import replace

import pandas as pd

from probreg.data.columns import LABELLED, Columns, Stored, is_single, kind_of
from probreg.data.times import zone_of
from probreg.formula.expressions import Call, column_of, is_call, walk
from probreg.formula.formula import Formula


def how_stored(formula: Formula, table: Columns) -> dict[str, Stored]:
    """By column, for those that need more than their kind."""
    parts = [part for variable in formula.variables for part in walk(variable.expression)]
    calls = [part for part in parts if isinstance(part, Call)]
    factors = {column_of(x) for call in calls if call.function == "factor" for x in call.arguments}
    tested = {column_of(x) for call in calls if call.kind == "logical" for x in call.arguments}
    # These are read as numbers without going through the formula's expressions.
    factors -= {formula.weights, *(() if formula.outcome_factor else formula.outcome.columns)}
    factors |= {column_of(x.expression) for each in formula.groups for x in each.variables} & {
        *formula.labels
    }
    # A factor in the formula for sigma mustn't change how the mean reads that column.
    in_mean = (
        part for each in replace(formula, sigma=None).variables for part in walk(each.expression)
    )
    own = {column_of(call.arguments[0]) for call in in_mean if is_call(call, "factor")}
    factors -= formula.inputs.keys() - own - {*formula.labels}
    if formula.correlation:
        read = {name for each in formula.variables for name in each.columns}
        factors |= {*formula.correlation.by} - read - {formula.weights, formula.correlation.time}
    found = {}
    for name, kind in formula.used.items():
        if kind in ("text", "logical") or (kind == "number" and name not in factors | tested):
            continue
        column = table[name]
        if isinstance(column.dtype, pd.CategoricalDtype):
            column = pd.Series(column.cat.categories, name=name)
        holds = kind_of(column) if kind == "category" else kind
        if holds in (*LABELLED, "logical"):
            continue
        found[name] = Stored(
            levels=holds if kind == "category" or name in factors else None,
            zone=zone_of(column) if holds == "date" else None,
            single=is_single(column),
            whole=pd.api.types.infer_dtype(column) == "integer",
        )
    return found
