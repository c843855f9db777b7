"""The pass that finds each grouping's levels, and orthogonalises the columns that vary by it."""

from collections import Counter
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.data.columns import Rows
from probreg.design.sources import Source, over_rows
from probreg.formula.expressions import States
from probreg.formula.formula import Formula, Grouping
from probreg.formula.groups import JOIN, labels_of, part_encoders
from probreg.formula.surveys import State
from probreg.linalg.rank import TOLERANCE
from probreg.linalg.reduction import triangle
from probreg.support import limits
from probreg.support.errors import ProbregError


class _Seen(NamedTuple):
    """`triangles` are, by bar, of its columns with the levels sorted, and then as written."""

    levels: pd.Index
    triangles: list[np.ndarray]
    rows: int


def learn_groups(formula: Formula, states: States, source: Source) -> dict[str, State]:
    if not formula.groups:
        return {}
    for grouping in formula.groups:
        names = [name for each in part_encoders(formula, grouping, states) for name in each.names]
        way_out = f"Let fewer terms vary by {grouping.label}."
        limits.require(len(names), limits.VARYING_COLUMNS, "columns that vary by group", way_out)
        if (repeated := Counter(names).most_common(1)[0])[1] > 1:
            raise ProbregError(
                f"{repeated[0]} varies by {grouping.label} twice. A bar has an intercept unless it "
                f"starts with 0, as in (0 + x | {grouping.label})."
            )
    seen = over_rows(source, partial(_see, formula, states), lambda a, b: list(map(_merge, a, b)))
    return {
        grouping.key: _state(formula, grouping, states, each)
        for grouping, each in zip(formula.groups, seen, strict=True)
    }


def _see(formula: Formula, states: States, rows: Rows) -> list[_Seen]:
    found = []
    for grouping in formula.groups:
        pairs = zip(
            *(part_encoders(formula, grouping, states, each) for each in (True, False)), strict=True
        )
        triangles = [_triangle(a.matrix(rows), b.matrix(rows)) for a, b in pairs]
        levels = pd.Index(labels_of(grouping, rows, states)[1], dtype=object)
        found.append(_checked(_Seen(levels, triangles, len(rows))))
    return found


def _triangle(in_order: np.ndarray, written: np.ndarray) -> np.ndarray:
    if np.array_equal(in_order, written):  # as in any bar without a factor
        return np.tile(triangle(written), 2)
    return triangle(np.hstack([in_order, written]))


def _merge(a: _Seen, b: _Seen) -> _Seen:
    triangles = [triangle(np.vstack(pair)) for pair in zip(a.triangles, b.triangles, strict=True)]
    return _checked(_Seen(a.levels.union(b.levels, sort=False), triangles, a.rows + b.rows))


def _checked(seen: _Seen) -> _Seen:
    way_out = "Group by a coarser column, or fit a sample of the groups."
    limits.require(len(seen.levels), limits.GROUP_LEVELS, "groups", way_out)
    return seen


def _state(formula: Formula, grouping: Grouping, states: States, seen: _Seen) -> State:
    if len(seen.levels) < 2:
        only = seen.levels[0].replace(JOIN, ":")
        raise ProbregError(
            f"{grouping.label} has only the value {only!r} in the rows used, so nothing can vary "
            "by it. Remove the term."
        )
    bases = []
    encoders = part_encoders(formula, grouping, states)
    for part, encoder, R in zip(grouping.parts, encoders, seen.triangles, strict=True):
        k = len(encoder.names)
        R = np.pad(R, ((0, 2 * k - len(R)), (0, 0)))
        lengths = np.linalg.norm(R, axis=0)
        own = np.abs(R.diagonal()[:k]) if part.correlated else lengths[k:]
        if (lost := own <= TOLERANCE * lengths[:k]).any():
            raise ProbregError(
                f"{encoder.names[lost.argmax()]} can't vary by {grouping.label}: it is zero, or a "
                "combination of the other columns in its bar. Remove it there."
            )
        whole = np.sign(R.diagonal()[:k, None]) * R[:k, k:] if part.correlated else np.diag(own)
        bases.append((np.linalg.inv(whole) * seen.rows**0.5).tolist())
    return {"levels": _in_order(seen.levels), "bases": bases}


def _in_order(levels: pd.Index) -> list[str]:
    ordered = np.array(sorted(levels), dtype=object)
    with suppress(ValueError):
        ordered = ordered[np.argsort(ordered.astype(float), kind="stable")]
    return ordered.tolist()
