"""Values that span each of some columns: the same in memory and on Dask, in any row order."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from probreg.data.columns import Rows
from probreg.design.design import Design
from probreg.design.passes import reduce_over
from probreg.design.sources import Partitioned
from probreg.formula.surveys import Survey, quantiles


class Spread(NamedTuple):
    """A column's least distinct values, at most one more than the count, and its quantiles."""

    few: np.ndarray
    quantiles: np.ndarray


def spreads(design: Design, names: Sequence[str], count: int) -> dict[str, Spread]:
    """On Dask, all the columns share two passes."""
    most, shares = count + 1, (np.arange(count) + 0.5) / count
    if design.source is None or not names:
        evenly = {name: np.interp(shares, [0, 1], design.ranges[name]) for name in names}
        return {name: Spread(np.linspace(x[0], x[-1], most), x) for name, x in evenly.items()}
    last = len(design.rows) - 1
    if not (isinstance(design.source, Partitioned) and design.is_sampled):
        ranks = np.round(shares * last).astype(int)
        ordered = ((name, np.sort(design.rows.columns[name])) for name in names)
        return {name: Spread(np.unique(x)[:most], x[ranks]) for name, x in ordered}

    on_rows = np.round(shares * (design.n - 1)) / (design.n - 1)
    learners = [quantiles(on_rows.tolist()) for _ in names]
    distinct = Survey(lambda x: np.unique(x)[:most], lambda a, b: np.union1d(a, b)[:most])
    surveys = [*map(next, learners), *[distinct] * len(names)]
    first = _survey(design, [*names, *names], surveys)
    sketches, few = first[: len(names)], first[len(names) :]
    surveys = [each.send(sketch) for each, sketch in zip(learners, sketches, strict=True)]
    found = {}
    for at, inside in enumerate(_survey(design, names, surveys)):
        try:
            learners[at].send(inside)
        except StopIteration as done:
            found[names[at]] = Spread(few[at], np.array(done.value))
    return found


def _survey(design: Design, names: Sequence[str], surveys: list[Survey]) -> list:
    work, merge = partial(_summarise, names, surveys), partial(_merge, surveys)
    return reduce_over(design, "An explanation", work, merge)


def _summarise(names: Sequence[str], surveys: list[Survey], rows: Rows) -> list:
    return [each.summarise(rows.columns[name]) for name, each in zip(names, surveys, strict=True)]


def _merge(surveys: list[Survey], first: list, second: list) -> list:
    return [each.merge(a, b) for each, a, b in zip(surveys, first, second, strict=True)]
