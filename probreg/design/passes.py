"""Passes over every row of a design, wherever the rows are."""

from collections.abc import Callable
from dataclasses import replace

from probreg.data.columns import Rows
from probreg.design.design import Design
from probreg.design.sources import InMemory, Merge, Partitioned, Result


def lacks_rows(design: Design) -> bool:
    """Whether this is a saved fit's design, with no rows or with only a sample of Dask's."""
    if isinstance(design.source, Partitioned):
        return False
    return design.source is None or design.is_sampled


def on_sample(design: Design) -> Design:
    """The design as if the rows at hand were all of them. Of its reduction, only `n` changes."""
    reduction = replace(design.reduction, n=len(design.rows))
    return replace(design, reduction=reduction, source=InMemory.of(design.rows))


def reduce_over(
    design: Design,
    purpose: str,
    work: Callable[[Rows], Result],
    merge: Merge[Result],
    width: int = 1,
) -> Result:
    """Merge `work` over every block of rows, in order. `width` is the numbers it holds per row."""
    design.require_every_row(purpose)
    return design.reduce(work, merge, width)


def collect(
    design: Design, purpose: str, work: Callable[[Rows], Result], width: int = 1
) -> list[Result]:
    """The result of `work` for every block of rows, in order."""
    return reduce_over(design, purpose, lambda rows: [work(rows)], list.__add__, width)
