"""Apply a formula to a table."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from probreg.design import columns
from probreg.design.columns import Columns
from probreg.design.design import Design
from probreg.design.encoding import Encoder
from probreg.design.formula import Formula, parse
from probreg.design.learning import learn_states
from probreg.design.scan import Scan, finish
from probreg.design.sources import InMemory, Partitioned, Source, is_dask
from probreg.errors import ProbregError, listing, warn
from probreg.units import units_of

_WEIGHTS = "(weights)"


def build_design(formula: str, table: Any, weights: Any = None) -> Design:
    """Apply the formula. `weights` names a column, or holds one number per row."""
    frame = table if is_dask(table) else columns.as_frame(table)
    if weights is not None and not isinstance(weights, str):
        frame, weights = _with_weights(frame, weights), _WEIGHTS
    source: Source
    if is_dask(frame):
        parsed = parse(formula, Columns(frame._meta_nonempty), _kind_on_dask(frame), weights)
        source = Partitioned(frame, parsed)
    else:
        parsed = _parse_in_memory(formula, Columns(frame), weights)
        # A shallow copy makes pandas copy a column before the user can change it under us.
        source = InMemory(columns.screen(frame, parsed.used, weights), frame.copy(deep=False))

    states = learn_states(parsed, source)
    encoder = Encoder(parsed, states or {})
    found = source.survey(partial(Scan.of, encoder), Scan.merge)
    reasons = listing(f"{count:,} with {reason}" for reason, count in found.reasons.items())
    if found.partial is None:
        cause = f": {reasons}. Leave out the columns that are mostly missing" if reasons else ""
        raise ProbregError(f"The table has no usable rows{cause}.")
    dropped = found.rows - found.partial.n
    if dropped:
        warn(f"Dropped {dropped:,} of {found.rows:,} rows: {reasons}.")

    reduction = finish(encoder, found.partial)
    units = {name: unit for name, unit in units_of(frame).items() if name in parsed.inputs}
    return Design(encoder, reduction, found.ranges, dict(found.reasons), dropped, source, units)


def _parse_in_memory(formula: str, table: Columns, weights: str | None) -> Formula:
    try:
        return parse(formula, table, columns.kind_of, weights)
    except columns.NotNumbers as error:
        if error.column is not None and columns.kind_of(table[error.column]) in columns.LABELLED:
            columns.refuse_stray_word(table[error.column])
        raise


def _with_weights(frame: Any, weights: Any) -> pd.DataFrame:
    if is_dask(frame) or np.shape(weights) != (len(frame),):
        raise ProbregError("`weights` must name a column, or hold one number for each row.")
    if isinstance(weights, pd.Series) and not weights.index.equals(frame.index):
        raise ProbregError("`weights` has a different index from the table. Make it a column.")
    return frame.assign(**{_WEIGHTS: np.array(weights)})


def _kind_on_dask(frame: Any) -> Callable[[pd.Series], columns.Kind]:
    def kind_of(example: pd.Series) -> columns.Kind:
        kind = columns.kind_of(example)
        # Categories that Dask hasn't read have no agreed order.
        return "text" if kind == "category" and not frame[example.name].cat.known else kind

    return kind_of
