"""A formula as plain JSON data, and back. The keys here are the file format.

The parsed structure is saved, so that a change to the grammar can't alter a saved fit.
"""

from typing import Any

from probreg.formula.correlation import AR1
from probreg.formula.expressions import Call, Column, Constant, Expression, Value, Variable
from probreg.formula.factors import FactorInput
from probreg.formula.formula import Formula, Grouping, Part
from probreg.storage import first_grammar

Record = dict[str, Any]


def to_record(formula: Formula) -> Record:
    position = {variable: at for at, variable in enumerate(formula.predictors)}
    return {
        "formula": formula.text,
        "columns": formula.mentioned,
        "weights": formula.weights,
        "outcome": _variable_record(formula.outcome),
        "predictors": list(map(_variable_record, formula.predictors)),
        "terms": [[position[variable] for variable in term] for term in formula.terms],
        "offsets": list(map(_variable_record, formula.offsets)),
        "intercept": formula.intercept,
        "groups": list(map(_grouping_record, formula.groups)),
        "sigma": formula.sigma and to_record(formula.sigma),
        "correlation": formula.correlation and vars(formula.correlation),
        "cluster": formula.cluster,
    }


def _grouping_record(grouping: Grouping) -> Record:
    parts = [
        part._asdict() | {"terms": [list(map(_variable_record, term)) for term in part.terms]}
        for part in grouping.parts
    ]
    return {"variables": list(map(_variable_record, grouping.variables)), "parts": parts}


def _grouping(record: Record, known: dict[str, Variable]) -> Grouping:
    """A variable is one object wherever it stands, as `known` keeps it."""

    def shared(each: Record) -> Variable:
        return known.setdefault((found := _variable(each)).expression.key, found)

    parts = (
        Part(**part | {"terms": tuple(tuple(map(shared, term)) for term in part["terms"])})
        for part in record["parts"]
    )
    return Grouping(tuple(map(_variable, record["variables"])), tuple(parts))


def from_record(record: Record) -> Formula:
    predictors = list(map(_variable, record["predictors"]))
    known = {each.expression.key: each for each in predictors}
    return Formula(
        record["formula"],
        _variable(record["outcome"]),
        tuple(tuple(predictors[at] for at in term) for term in record["terms"]),
        tuple(map(_variable, record["offsets"])),
        record["intercept"],
        record["weights"],
        record["columns"],
        tuple(_grouping(each, known) for each in record.get("groups", ())),
        from_record(record["sigma"]) if record.get("sigma") else None,
        AR1(**record["correlation"]) if record.get("correlation") else None,
        record.get("cluster"),
    )


def upgrade_format_1(record: Record) -> None:
    """Rewrite the record in place, so that it keeps the meaning that it was fitted with."""
    formula, record["states"] = first_grammar.read(
        record["formula"], record["columns"], record["weights"], record["states"]
    )
    record.update(to_record(formula))


def _variable_record(variable: Variable) -> Record:
    return {"label": variable.label, "expression": _expression_record(variable.expression)}


def _variable(record: Record) -> Variable:
    return Variable(record["label"], _expression(record["expression"]))


def _expression_record(expression: Expression) -> Record:
    if isinstance(expression, Constant):
        return {"constant": expression.value}
    if isinstance(expression, Column):
        return {"column": expression.name, "kind": expression.kind}
    return {
        "function": expression.function,
        "arguments": list(map(_expression_record, expression.arguments)),
        "kind": expression.kind,
        "options": dict(expression.options),
    }


def _expression(record: Record) -> Expression:
    if "constant" in record:
        return Constant(_with_tuples(record["constant"]))
    if "column" in record:
        return Column(record["column"], record["kind"])
    options = {
        name: FactorInput(*value) if name == "source" else _with_tuples(value)
        for name, value in record["options"].items()
    }
    arguments = tuple(map(_expression, record["arguments"]))
    return Call(record["function"], arguments, record["kind"], options)


def _with_tuples(value: Value | list) -> Value:
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value
