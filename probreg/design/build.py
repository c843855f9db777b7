"""Apply a formula to a table."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from probreg.data import columns
from probreg.data.columns import Columns
from probreg.data.containers import as_column
from probreg.data.times import SEVERAL_ZONES
from probreg.design.design import Design
from probreg.design.group_learning import learn_groups
from probreg.design.learning import learn_states
from probreg.design.scan import Scan, finish
from probreg.design.series import SERIES, learn_series
from probreg.design.sigma_learning import learn_sigma
from probreg.design.sources import AtHand, InMemory, NoUsableRows, Partitioned, Source, is_dask
from probreg.design.trials import with_success, with_trials
from probreg.formula.correlation import AR1, POSITION
from probreg.formula.encoding import Encoder
from probreg.formula.formula import Formula
from probreg.formula.grammar import Grammar
from probreg.formula.noise import SIGMA
from probreg.formula.parser import parse, with_noise
from probreg.formula.stored import how_stored
from probreg.support.errors import ProbregError, listing, warn
from probreg.support.units import units_of

if TYPE_CHECKING:
    from dask.dataframe import DataFrame as DaskFrame

_WEIGHTS = "(weights)"

Parsed = tuple[Formula, dict[str, columns.Stored]]


class _Written(NamedTuple):
    formula: str
    weights: str | None
    sigma: str | None
    correlation: AR1 | None
    is_binary: bool


def build_design(
    formula: str,
    table: object,
    weights: ArrayLike | None = None,
    sigma: str | None = None,
    correlation: AR1 | None = None,
    is_binary: bool = False,
) -> Design:
    """Apply the formula. `weights` names a column, or holds one number per row.

    If the outcome `is_binary`, it may be two labels.
    """
    frame = table if is_dask(table) else columns.as_frame(table)
    if weights is not None and not isinstance(weights, str):
        frame, weights = _with_weights(frame, weights), _WEIGHTS
    if not isinstance(sigma, str | None):
        raise ProbregError(
            f'`sigma` must be a formula for log sigma, such as "~ x"; got a {type(sigma).__name__}.'
            ' For known standard errors, put them in a column: "~ 0 + offset(log(se))".'
        )
    if not isinstance(correlation, AR1 | None):
        raise ProbregError(f'`correlation` must be like AR1("year"); got {correlation!r}.')
    written = _Written(formula, weights, sigma and sigma.strip(), correlation, is_binary)
    source: Source
    at_hand = AtHand()
    if is_dask(frame):
        if correlation:
            raise ProbregError(
                f"{correlation!r} needs every row in memory, to put them in order. Call "
                "`.compute()` on the table."
            )
        meta = Columns(frame._meta_nonempty)
        parsed, stored = _parse(written, meta, _kind_on_dask(frame))
        stored |= _unread_categories(frame, parsed)
        source = Partitioned(frame, parsed, stored)
    else:
        at_hand = AtHand(frame.copy(deep=False))
        parsed, stored = _parse_in_memory(written, Columns(frame := _timed(frame, correlation)))
        screened = columns.screen(frame, parsed.used, weights, stored, copy=True)
        source = InMemory(with_trials(parsed, screened) if parsed.counts else screened)

    try:
        states = learn_states(parsed, source)
        states |= with_success(parsed, states)
        states |= learn_groups(parsed, states, source)
        if parsed.sigma:
            states[SIGMA] = learn_sigma(Encoder(parsed.sigma, states), source)
        encoder = Encoder(parsed, states)
    except NoUsableRows:  # the scan below finds the reasons
        encoder = Encoder(parsed, {})
    found = source.survey(partial(Scan.of, encoder), Scan.merge)
    reasons = listing(f"{count:,} with {reason}" for reason, count in found.reasons.items())
    if found.partial is None:
        cause = f": {reasons}. Leave out the columns that are mostly missing" if reasons else ""
        raise ProbregError(f"The table has no usable rows{cause}.")
    dropped = found.rows - found.partial.n
    if dropped:
        warn(f"Dropped {dropped:,} of {found.rows:,} rows: {reasons}.")

    reduction = finish(encoder, found.partial)
    if correlation and isinstance(source, InMemory):
        states[SERIES], linked = learn_series(encoder, source.rows)
        source = InMemory(replace(source.screened, rows=linked))
    units = {name: unit for name, unit in units_of(frame).items() if name in parsed.inputs}
    counts = dict(found.reasons)
    return Design(
        encoder, reduction, found.ranges, counts, dropped, source, units, stored, table=at_hand
    ).summed()


def _timed(frame: pd.DataFrame, correlation: AR1 | None) -> pd.DataFrame:
    """With each row's place in its series, if no time is named. A dropped row leaves a gap."""
    if correlation is None or correlation.time:
        return frame
    keys = [columns.as_categories(Columns(frame)[name]).codes for name in correlation.by]
    places = pd.Series(np.arange(len(frame)))
    return frame.assign(**{POSITION: (places.groupby(keys).cumcount() if keys else places).array})


def _parse(
    written: _Written, table: Columns, kind_of: Callable[[pd.Series], columns.Kind]
) -> Parsed:
    aside = (POSITION, *written.correlation.by) if written.correlation else ()

    def kind(name: str) -> columns.Kind:
        return kind_of(table[name])

    def read(grammar: Grammar) -> Formula:
        formula = parse(
            written.formula, table, kind, written.weights, grammar, None, written.is_binary, aside
        )
        return with_noise(formula, written.sigma, written.correlation, table, kind, grammar)

    parsed = read(Grammar())
    stored = how_stored(parsed, table)
    if zones := {each.zone for each in stored.values() if each.zone}:
        parsed = read(Grammar(zones.pop() if len(zones) == 1 else SEVERAL_ZONES))
    return parsed, stored


def _parse_in_memory(written: _Written, table: Columns) -> Parsed:
    try:
        return _parse(written, table, columns.kind_of)
    except columns.NotNumbers as error:
        if error.column is not None and columns.kind_of(table[error.column]) in columns.LABELLED:
            columns.refuse_stray_word(table[error.column])
        raise


def _with_weights(frame: pd.DataFrame, weights: ArrayLike) -> pd.DataFrame:
    if is_dask(frame) or np.shape(weights) != (len(frame),):
        raise ProbregError("`weights` must name a column, or hold one number for each row.")
    if isinstance(weights, pd.Series) and not weights.index.equals(frame.index):
        raise ProbregError("`weights` has a different index from the table. Make it a column.")
    return frame.assign(**{_WEIGHTS: pd.array(as_column(weights))})


def _unread_categories(frame: "DaskFrame", formula: Formula) -> dict[str, columns.Stored]:
    """Dask can't say what these hold until it reads them."""
    from dask.dataframe.utils import UNKNOWN_CATEGORIES

    meta = Columns(frame._meta)
    return {
        name: columns.Stored(levels="category")
        for name, kind in formula.used.items()
        if kind == "category" and not set(meta[name].cat.categories) - {UNKNOWN_CATEGORIES}
    }


def _kind_on_dask(frame: "DaskFrame") -> Callable[[pd.Series], columns.Kind]:
    """Dask reads the keys that partition a folder as categories, whatever they were."""
    from dask.dataframe.dask_expr.io.parquet import ReadParquet

    readers = frame.expr.find_operations(ReadParquet)
    read = [dtype for reader in readers for dtype in reader._meta.dtypes]

    def kind_of(example: pd.Series) -> columns.Kind:
        kind = columns.kind_of(example)
        dtype = frame.dtypes[example.name]
        if not isinstance(dtype, pd.CategoricalDtype) or dtype not in read:
            return kind
        # The categories inside files are unknown until they are read, so these are folder names.
        keys = dtype.categories
        if keys.dtype.kind == "i" or (len(keys) and pd.to_numeric(keys, "coerce").notna().all()):
            return "number"
        if len(keys) and pd.to_datetime(keys, errors="coerce", format="ISO8601").notna().all():
            return "date"
        return kind

    return kind_of
