"""The pass over the rows that reduces them, and notes their ranges and what was left out."""

from collections import Counter
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from probreg.data.columns import LABELLED, Rows, Screened, as_numbers
from probreg.design.sources import NoUsableRows, merge_present
from probreg.formula.encoding import CodedTerm, Encoder
from probreg.formula.formula import is_factor
from probreg.linalg.reduction import Partial, Reduction, reduction_blocks
from probreg.support import limits
from probreg.support.errors import ProbregError
from probreg.support.parallel import blas_for, thread_map

_LARGE_FACTOR = 30  # levels


class Scan(NamedTuple):
    """The result of the pass over some partitions."""

    partial: Partial | None
    ranges: dict[str, tuple[float, float]]
    reasons: Counter[str]
    rows: int

    @classmethod
    def of(cls, encoder: Encoder, part: Screened) -> "Scan":
        rows, ranges = part.rows, {}
        formula = encoder.formula
        for name, kind in (formula.inputs | (formula.sigma or formula).inputs).items():
            if len(rows) and kind not in LABELLED and name not in formula.labels:
                values = as_numbers(rows.columns[name], kind)
                ranges[name] = float(values.min()), float(values.max())
        return cls(reduce_rows(encoder, rows), ranges, part.reasons, len(part.kept))

    def merge(self, other: "Scan") -> "Scan":
        ranges = self.ranges | other.ranges
        for name, (low, high) in self.ranges.items():
            ranges[name] = min(low, ranges[name][0]), max(high, ranges[name][1])
        merged = merge_partials(self.partial, other.partial)
        return Scan(merged, ranges, self.reasons + other.reasons, self.rows + other.rows)


def merge_partials(*partials: Partial | None) -> Partial | None:
    return merge_present(Partial.merge, *partials)


def large_factor(encoder: Encoder) -> CodedTerm | None:
    """The main effect of the largest factor, if it is worth centring within its levels."""
    main = (term for term in encoder.terms if len(term.variables) == 1)
    large = (term for term in main if is_factor(*term.variables) and term.width >= _LARGE_FACTOR)
    return max(large, key=lambda term: term.width, default=None)


def reduce_rows(encoder: Encoder, rows: Rows) -> Partial | None:
    if not len(rows):
        return None
    _require_room(encoder, len(rows))
    group = large_factor(encoder)
    terms = tuple(term for term in encoder.terms if term is not group)
    width = sum(term.width for term in terms) + 1

    def reduce_block(which: slice) -> Partial:
        block = rows.take(which)
        A = np.empty((len(block), width), order="F")
        encoder.fill(A, block, terms)
        A[:, -1] = encoder.outcome(block) - encoder.offset(block)
        weights = encoder.weights(block) if encoder.formula.is_weighted else None
        if group is None:
            return Partial.of(A, weights)
        levels = group.variables[0].values(block, encoder.states)
        return Partial.of(A, weights, levels.codes, len(levels.categories))

    with blas_for(width):
        return reduce(Partial.merge, thread_map(reduce_block, reduction_blocks(len(rows), width)))


def finish(encoder: Encoder, partial: Partial | None) -> Reduction:
    if partial is None:
        raise NoUsableRows("No rows are left to fit. Use more rows, or fewer folds.")
    _require_room(encoder, partial.n)
    formula, group = encoder.formula, large_factor(encoder)
    first = int(formula.intercept)
    start, width = (group.columns.start - first, group.width) if group else (0, 0)
    reduction = partial.finish(formula.intercept, slice(start, start + width))
    _require_sane_magnitudes(reduction, [*encoder.names[first:], formula.outcome.label])
    if not reduction.constant.any():  # a wide table's R is as large as the table
        return reduction
    return replace(reduction, R=reduction.R * ~reduction.constant)


def _require_room(encoder: Encoder, rows: int) -> None:
    if encoder.terms:
        width = len(encoder.names)
        widest = max(encoder.terms, key=lambda term: term.width)
        way_out = f"The widest term is {widest.label!r}, with {widest.width:,} columns. Use fewer."
        limits.require(
            min(rows, width) * width, limits.REDUCED_CELLS, "cells in the reduced design", way_out
        )


def _require_sane_magnitudes(reduction: Reduction, names: list[str]) -> None:
    """Squares of the columns, and of their ratios, must stay within float64."""
    largest = np.maximum(reduction.R.max(axis=0), -reduction.R.min(axis=0))
    size = np.maximum(largest, np.abs(reduction.mean))
    sane = (size == 0) | ((size > 1 / limits.MAGNITUDE) & (size < limits.MAGNITUDE))
    if not sane.all():
        raise ProbregError(
            f"{names[sane.argmin()]!r} has values outside the magnitudes {1 / limits.MAGNITUDE:g} "
            f"to {limits.MAGNITUDE:g} (allowing for weights). Correct them, or change its units."
        )
