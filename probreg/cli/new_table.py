"""The table that `predict` reads, with its columns as the saved fit had them."""

from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

import probreg as pr
from probreg.cli.identifiers import read_with_ids
from probreg.cli.inputs import read_with_labels
from probreg.data.columns import Kind
from probreg.design.design import Design
from probreg.formula.groups import JOIN


def read_new_table(
    file: Path, design: Design, options: dict[str, Any], *, with_groups: bool, with_noise: bool
) -> pd.DataFrame:
    formula = design.formula
    columns = {k: v for k, v in formula.inputs.items() if with_groups or k not in formula.labels}
    columns |= _of_noise(design) if with_noise else {}
    levels = [each for state in design.encoder.states.values() for each in state.get("levels", ())]
    labels = {name: levels for name, kind in columns.items() if kind == "text"}
    known = [*levels]
    if design.series and design.ends:
        known += list(design.series.members(design.ends)[1])
    named = dict.fromkeys([*formula.labels, *(design.series.given.by if design.series else ())])
    parts = [part for each in known for part in each.split(JOIN)] if named else []
    ids = {name: parts for name in named if labels.pop(name, None) is not None}

    def read(needed: list[str]) -> pd.DataFrame:
        reader = partial(read_with_ids, partial(pr.read_table, columns=needed, **options), ids)
        return read_with_labels(reader, file, labels, options.get("text", ()))

    table = read(list(columns))
    if with_noise and formula.counts:
        # Any of the outcome's columns may give the trials, and the fit says if they don't.
        return read([*columns, *filter(table.__contains__, formula.outcome.columns)])
    return table


def _of_noise(design: Design) -> dict[str, Kind]:
    formula = design.formula
    found: dict[str, Kind] = dict(formula.sigma.inputs) if formula.sigma else {}
    if formula.weights:
        found[formula.weights] = "number"
    if formula.correlation and formula.correlation.time:
        found |= {name: formula.mentioned[name] for name in formula.correlation.columns}
    return found
