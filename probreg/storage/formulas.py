"""A formula as plain JSON data, and back. The keys here are the file format."""

from typing import Any

from probreg.design.formula import Formula, parse


def to_record(formula: Formula) -> dict[str, Any]:
    return {"formula": formula.text, "columns": formula.mentioned, "weights": formula.weights}


def from_record(record: dict[str, Any]) -> Formula:
    return parse(record["formula"], record["columns"], lambda kind: kind, record["weights"])


def upgrade_format_1(record: dict[str, Any]) -> None:
    """Rewrite the record in place, so that it keeps the meaning that it was fitted with."""
