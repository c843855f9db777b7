"""Group-level terms applied to rows: which group each row is in, and the columns that vary."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg
from scipy.sparse import csr_array

from probreg.data.columns import Rows, Values, labelled
from probreg.formula.encoding import CodedTerm, Encoder
from probreg.formula.expressions import States, column_of
from probreg.formula.formula import Formula, Grouping

Groups = Literal["known", "new", "typical"]
GROUPS = ("known", "new", "typical")
JOIN = "\x1f"  # between the parts of a level of a:b, where a colon could be ambiguous


class Loading(NamedTuple):
    """How some rows depend on one grouping's effects, which have k numbers a level.

    Attributes
    ----------
    known : (rows, levels · k)
        The weights of the effects of the levels that the fit saw.
    new : (rows, k)
        Those of a group that it didn't.
    who : (rows,)
        Rows with the same number are in the same new group. Zero is a group to itself.
    """

    known: csr_array
    new: np.ndarray
    who: np.ndarray

    def take(self, which: slice | np.ndarray) -> "Loading":
        return Loading(self.known[which], self.new[which], self.who[which])


def combined_labels(columns: Sequence[Values]) -> tuple[np.ndarray, np.ndarray]:
    """A code for each row's combination of values, and the labels of just those that occur."""
    codes, labels = np.zeros(len(columns[0]), dtype=np.int64), None
    for found in map(labelled, columns):
        codes, pairs = pd.factorize(codes * len(found.categories) + found.codes)
        earlier, own = np.divmod(pairs, max(len(found.categories), 1))
        names = found.categories.to_numpy(object)[own]
        labels = names if labels is None else labels[earlier] + JOIN + names
    return codes, np.asarray(labels)


def labels_of(grouping: Grouping, rows: Rows, states: States) -> tuple[np.ndarray, np.ndarray]:
    """`combined_labels` of a grouping's variables."""
    columns = [
        rows.columns[name] if (name := column_of(each.expression)) else each.values(rows, states)
        for each in grouping.variables
    ]
    return combined_labels(columns)


def part_encoders(
    formula: Formula, grouping: Grouping, states: States, in_order: bool = False
) -> list[Encoder]:
    """One for each bar. `in_order` sorts each factor's levels, whatever its reference."""
    if in_order:
        states = {
            key: state | {"levels": sorted(state["levels"])} if "kind" in state else state
            for key, state in states.items()
        }
    return [
        Encoder(
            replace(formula, terms=part.terms, intercept=part.intercept, groups=()), dict(states)
        )
        for part in grouping.parts
    ]


@dataclass(frozen=True, eq=False)
class GroupCoder:
    """A grouping with its levels.

    Computation uses the columns `written @ basis`, which have a mean square of 1 and are orthogonal
    within a bar. An effect on those is `basis @ effect` on the columns as written.
    """

    grouping: Grouping
    encoder: Encoder

    @property
    def label(self) -> str:
        return self.grouping.label

    @cached_property
    def levels(self) -> pd.Index:
        return pd.Index(self.encoder.states[self.grouping.key]["levels"], dtype=object)

    @cached_property
    def basis(self) -> np.ndarray:
        return linalg.block_diag(*self.encoder.states[self.grouping.key]["bases"])

    @cached_property
    def _parts(self) -> list[Encoder]:
        return part_encoders(self.encoder.formula, self.grouping, self.encoder.states)

    @cached_property
    def names(self) -> list[str]:
        return [name for part in self._parts for name in part.names]

    @property
    def terms(self) -> list[CodedTerm]:
        return [term for part in self._parts for term in part.terms]

    @property
    def size(self) -> int:
        return len(self.levels) * len(self.names)

    @cached_property
    def blocks(self) -> list[slice]:
        """The runs of columns whose effects are correlated."""
        sizes = []
        for part, encoder in zip(self.grouping.parts, self._parts, strict=True):
            sizes += [len(encoder.names)] if part.correlated else [1] * len(encoder.names)
        return [
            slice(int(end - size), int(end))
            for size, end in zip(sizes, np.cumsum(sizes), strict=True)
        ]

    def written(self, rows: Rows) -> np.ndarray:
        return np.hstack([part.matrix(rows) for part in self._parts])

    def values(self, rows: Rows) -> np.ndarray:
        return self.written(rows) @ self.basis

    def codes(self, rows: Rows) -> np.ndarray:
        """Each row's level; -1 if the fit never saw it."""
        codes, labels = labels_of(self.grouping, rows, self.encoder.states)
        return self.levels.get_indexer(pd.Index(labels, dtype=object))[codes]

    def unseen(self, rows: Rows) -> list[str]:
        labels = pd.Index(labels_of(self.grouping, rows, self.encoder.states)[1], dtype=object)
        return [each.replace(JOIN, ":") for each in labels[self.levels.get_indexer(labels) < 0]]

    def loading(
        self, rows: Rows, groups: Groups = "known", values: np.ndarray | None = None
    ) -> Loading:
        """`values` replaces the rows' own columns, as by their derivative."""
        k, who = len(self.names), np.zeros(len(rows), dtype=np.uint64)
        if groups == "typical":
            return Loading(csr_array((len(rows), self.size)), np.zeros((len(rows), k)), who)
        values = self.values(rows) if values is None else values
        if groups == "new":
            return Loading(csr_array((len(rows), self.size)), values, who)
        codes = self.codes(rows)
        new, starts = np.zeros(values.shape), np.arange(0, k * len(rows) + 1, k)
        if not (seen := codes >= 0).all():
            own, labels = labels_of(self.grouping, rows.take(~seen), self.encoder.states)
            who[~seen], new[~seen] = pd.util.hash_array(labels)[own], values[~seen]
            codes, values, starts = codes[seen], values[seen], np.append(0, np.cumsum(k * seen))
        columns = np.column_stack([k * codes + at for at in range(k)]).ravel()
        known = csr_array((values.flatten(), columns, starts), (len(rows), self.size))
        return Loading(known, new, who)


def coders(encoder: Encoder) -> tuple[GroupCoder, ...]:
    return tuple(GroupCoder(each, encoder) for each in encoder.formula.groups)
