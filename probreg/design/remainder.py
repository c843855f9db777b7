"""Leave some rows out of a table that may not be in memory."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial

import numpy as np

from probreg.data.columns import Rows
from probreg.design.design import Design
from probreg.design.passes import reduce_over
from probreg.design.scan import finish, merge_partials, reduce_rows
from probreg.design.sources import Merge, Partitioned, Result, merge_present
from probreg.linalg.reduction import Partial, Reduction


@dataclass(frozen=True, eq=False, kw_only=True)
class _Remainder(Design):
    few: Rows
    rest: Partial | None

    def subset(self, positions: np.ndarray) -> Design:
        merged = merge_partials(self.rest, reduce_rows(self.encoder, self.few.take(positions)))
        whole, reduction = Design(**fields_of(self)), finish(self.encoder, merged)
        if not self.formula.has_variances:
            return replace(whole, reduction=reduction)
        out = np.delete(self.few.hashes(), positions)
        # Copies of a row can't be told apart, so all go, and those that stay are put back.
        copies = self.few.take(positions[np.isin(self.few.hashes()[positions], out)])
        return _summed(whole, reduction, lambda rows: ~np.isin(rows.hashes(), out), copies)


@dataclass(frozen=True, eq=False, kw_only=True)
class _Filtered(Design):
    """Its passes see the rows that `keeps` picks, and then `added`."""

    keeps: Callable[[Rows], np.ndarray]
    added: Rows | None

    def reduce(self, work: Callable[[Rows], Result], merge: Merge[Result], width: int) -> Result:
        keeps, join = self.keeps, partial(merge_present, merge)

        def on_kept(rows: Rows) -> Result | None:
            return work(kept) if len(kept := rows.take(keeps(rows))) else None

        found = Design.reduce(self, on_kept, join, width)
        return join(found, work(self.added) if self.added else None)  # type: ignore[return-value]


def _summed(
    design: Design, reduction: Reduction, keeps: Callable[[Rows], np.ndarray], added: Rows | None
) -> Design:
    """The sums by group rest on the reduction, so they take a pass of their own."""
    own = fields_of(replace(design, reduction=reduction))
    sums = _Filtered(**own, keeps=keeps, added=added).summed().sums
    return replace(design, reduction=reduction, sums=sums)


@dataclass(frozen=True, eq=False, kw_only=True)
class _ByLevel(Design):
    codes: Callable[[Rows], np.ndarray]

    def subset(self, positions: np.ndarray) -> Design:
        codes = self.codes
        return _keeping(Design(**fields_of(self)), lambda rows: np.isin(codes(rows), positions))


def by_level(design: Design, codes: Callable[[Rows], np.ndarray]) -> Design:
    """The design, whose `subset` chooses among the levels that `codes` gives the rows."""
    return _ByLevel(**fields_of(design), codes=codes)


def _keeping(design: Design, keeps: Callable[[Rows], np.ndarray]) -> Design:
    if not isinstance(design.source, Partitioned):
        return design.subset(np.flatnonzero(keeps(design.rows)))
    encoder = design.encoder

    def reduce_kept(rows: Rows) -> Partial | None:
        return reduce_rows(encoder, rows.take(keeps(rows)))

    kept = reduce_over(design, "Refitting", reduce_kept, merge_partials, len(design.names))
    return _summed(design, finish(encoder, kept), keeps, None)


def with_only(design: Design, few: Rows) -> Design:
    """The design, whose `subset` chooses among `few` and keeps all the other rows.

    Rows are known by their values, so `few` must hold every copy of a row that repeats.
    """
    encoder, keys = design.encoder, few.hashes()

    def reduce_others(rows: Rows) -> Partial | None:
        return reduce_rows(encoder, rows.take(~np.isin(rows.hashes(), keys)))

    rest = reduce_over(design, "Refitting", reduce_others, merge_partials, len(design.names))
    return _Remainder(**fields_of(design), few=few, rest=rest)


def fields_of(design: Design) -> dict:
    return {each.name: getattr(design, each.name) for each in fields(Design)}
