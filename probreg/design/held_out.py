"""The groups of rows that cross-validation leaves out together."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np
import pandas as pd

from probreg.data.columns import Columns, Rows, as_categories, no_such_column
from probreg.design.design import Design
from probreg.design.passes import reduce_over
from probreg.design.sources import InMemory, Partitioned, is_dask
from probreg.formula.encoding import Encoder
from probreg.formula.groups import JOIN, GroupCoder, combined_labels, labels_of
from probreg.support.errors import ProbregError, suggestion

By: TypeAlias = str | pd.Series
_GIVEN = "(by)"


@dataclass(frozen=True, eq=False)
class HeldOut:
    """`design` is the one given, with rows that also hold the `columns` that name the groups.

    `read` gives some rows' codes, and the labels that those stand for.
    """

    design: Design
    name: str
    columns: tuple[str, ...]
    read: Callable[[Rows], tuple[np.ndarray, np.ndarray]]
    levels: pd.Index

    @classmethod
    def of(cls, design: Design, by: By) -> "HeldOut":
        """`by` is a column, a grouping such as ``a:b``, or a Series on the table's index."""
        design.require_every_row("Leaving out groups")
        columns: tuple[str, ...]
        if isinstance(by, str) and (coder := _grouping(design, by)):
            name, read = by, partial(_of_grouping, coder)
            columns = tuple(column for each in coder.grouping.variables for column in each.columns)
        elif isinstance(by, str) and by in design.formula.used:
            name, columns, read = by, (by,), partial(_of_column, by)
        else:
            given = _given(design, by)
            name, columns = "`by`" if given.name is None else str(given.name), (_GIVEN,)
            design, read = _with_given(design, given, name), partial(_of_column, _GIVEN)
        levels, count = reduce_over(
            design,
            "Leaving out groups",
            lambda rows: (pd.Index(read(rows)[1], dtype=object), len(rows)),
            lambda a, b: (a[0].union(b[0], sort=False), a[1] + b[1]),
        )
        if count < design.n:
            raise _incomplete(name, f"{design.n - count:,} of the rows used")
        if len(levels) < 2:
            raise ProbregError(
                f"{name} has only the value {levels[0]!r}, so it makes no groups. "
                "Use a column with at least two values."
            )
        levels = levels.sort_values()
        with suppress(ValueError):
            levels = levels[np.argsort(levels.to_numpy().astype(float), kind="stable")]
        return cls(design, name, columns, read, levels)

    @property
    def index(self) -> pd.Index:
        """The levels, as the user reads them."""
        return pd.Index([each.replace(JOIN, ":") for each in self.levels], name=self.name)

    @property
    def codes(self) -> Callable[[Rows], np.ndarray]:
        """Gives each row's level. It holds no rows, so it can go with Dask's tasks."""
        return partial(_codes, self.read, self.levels)

    def on(self, design: Design) -> "HeldOut":
        """The same groups, for another model of the same rows."""
        ours, theirs = self.design.source, design.source
        if isinstance(ours, InMemory) and isinstance(theirs, InMemory):
            values = pd.Categorical.from_codes(self.codes(ours.rows), self.levels)
            design = _with_column(design, values)
            return replace(self, design=design, columns=(_GIVEN,), read=partial(_of_column, _GIVEN))
        if holds(design, self.name) and (own := self.of(design, self.name)).levels.equals(
            self.levels
        ):
            return own
        if not isinstance(ours, Partitioned) or not isinstance(theirs, Partitioned):
            raise ProbregError(
                f"{design.formula.text!r} lacks {self.name}, and can take it only from a fit "
                "whose rows are held the same way. Fit both in memory, or both on Dask."
            )
        lacking = {name: ours.frame[name] for name in self.columns if name not in theirs.frame}
        source = replace(
            theirs,
            frame=theirs.frame.assign(**lacking) if lacking else theirs.frame,
            extra={name: ours.kinds[name] for name in self.columns if name not in theirs.kinds},
            stored=ours.stored | theirs.stored,
        )
        return replace(self, design=replace(design, source=source))


def clustered(design: Design, by: By | None) -> Design:
    """The design with these clusters as one of its columns, so that a saved fit has them."""
    formula, source = design.formula, design.source
    name = None if by is None else (held := HeldOut.of(design, by)).name.replace("`by`", "cluster")
    if by is None or name is None or holds(design, by):
        formula = replace(formula, cluster=name)
    else:
        name, given = name + "_" * (name in formula.used), held.design.source
        formula = replace(formula, cluster=name, mentioned=formula.mentioned | {name: "text"})
        if isinstance(given, Partitioned):
            frame = given.frame.assign(**{name: given.frame[_GIVEN]})
            source = replace(given, frame=frame, formula=formula, extra={})
        elif isinstance(source, InMemory):
            columns = source.rows.columns | {name: held.design.rows.columns[_GIVEN]}
            source = InMemory(replace(source.screened, rows=Rows(columns, source.rows.index)))
    return replace(design, encoder=Encoder(formula, design.encoder.states), source=source)


def holds(design: Design, by: By) -> bool:
    """Whether the model itself has these groups."""
    return isinstance(by, str) and (by in design.formula.used or bool(_grouping(design, by)))


def _grouping(design: Design, by: str) -> GroupCoder | None:
    return next((each for each in design.groups if each.label == by), None)


def _of_grouping(coder: GroupCoder, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    return labels_of(coder.grouping, rows, coder.encoder.states)


def _of_column(name: str, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    return combined_labels([rows.columns[name]])


def _codes(
    read: Callable[[Rows], tuple[np.ndarray, np.ndarray]], levels: pd.Index, rows: Rows
) -> np.ndarray:
    codes, labels = read(rows)
    return levels.get_indexer(pd.Index(labels, dtype=object))[codes]


def _given(design: Design, by: By) -> pd.Series:
    """The Series that `by` is or, on Dask, where the table is still at hand, names."""
    source = design.source
    if isinstance(source, Partitioned):
        if isinstance(by, str) and by in source.frame.columns:
            return source.frame[by]
        if hasattr(by, "to_frame") and is_dask(by.to_frame()) and not isinstance(by, str):
            return by
        raise ProbregError(
            "On Dask, `by` must name a column of the table, or be a Dask Series computed from it."
        )
    if isinstance(by, pd.Series):
        return by
    if isinstance(by, str) and (frame := design.table.frame) is not None and by in Columns(frame):
        return Columns(frame)[by]
    if not isinstance(by, str):
        raise ProbregError(
            f"`by` must name a column or be a pandas Series, got a {type(by).__name__}."
        )
    known = dict.fromkeys([*(each.label for each in design.groups), *design.formula.inputs])
    if design.table.frame is not None:
        raise no_such_column(by, Columns(design.table.frame))
    raise ProbregError(
        f"The saved model holds no column {by!r}. {suggestion(by, known)} "
        f"For another column of the table, pass the Series: table[{by!r}]."
    )


def _with_given(design: Design, given: pd.Series, name: str) -> Design:
    if isinstance(source := design.source, Partitioned):
        frame = source.frame.assign(**{_GIVEN: given})
        return replace(design, source=replace(source, frame=frame, extra={_GIVEN: "text"}))
    index, kept = design.rows.index, source.screened.kept  # type: ignore[union-attr]
    if len(given) == len(kept) and given.index[kept].equals(index):
        given = given[kept]
    elif not given.index.equals(index):
        if not (given.index.is_unique and index.is_unique):
            raise ProbregError(
                "`by` has a different index from the table, and labels that repeat can't be "
                "matched. Pass a column of the table that was fitted."
            )
        given = given.reindex(index)
    values = as_categories(given)
    if (missing := values.codes < 0).any():
        raise _incomplete(name, f"row {index[missing.argmax()]}")
    return _with_column(design, values)


def _with_column(design: Design, values: pd.Categorical) -> Design:
    rows = design.rows
    return replace(design, source=InMemory.of(Rows(rows.columns | {_GIVEN: values}, rows.index)))


def _incomplete(name: str, where: str) -> ProbregError:
    return ProbregError(
        f"{name} has no value in {where}. Give every row a group, or fit without those rows."
    )
