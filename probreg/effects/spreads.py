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
    """A column's least distinct values, one more than any count; and quantiles for each count."""

    few: np.ndarray
    quantiles: list[np.ndarray]


def spreads(design: Design, names: Sequence[str], counts: Sequence[int]) -> dict[str, Spread]:
    """On Dask, all the columns share two passes."""
    most, cuts = max(counts) + 1, np.cumsum(counts)[:-1]
    shares = np.concatenate([np.linspace(0.3 / count, 1 - 0.3 / count, count) for count in counts])
    last = len(design.rows) - 1
    if not (isinstance(design.source, Partitioned) and design.is_sampled):
        ranks = np.round(shares * last).astype(int)
        ordered = ((name, np.sort(design.rows.columns[name])) for name in names)
        return {name: Spread(np.unique(x)[:most], np.split(x[ranks], cuts)) for name, x in ordered}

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
            found[names[at]] = Spread(few[at], np.split(np.array(done.value), cuts))
    return found


def _survey(design: Design, names: Sequence[str], surveys: list[Survey]) -> list:
    work, merge = partial(_summarise, names, surveys), partial(_merge, surveys)
    return reduce_over(design, "An explanation", work, merge)


def _summarise(names: Sequence[str], surveys: list[Survey], rows: Rows) -> list:
    return [each.summarise(rows.columns[name]) for name, each in zip(names, surveys, strict=True)]


def _merge(surveys: list[Survey], first: list, second: list) -> list:
    return [each.merge(a, b) for each, a, b in zip(surveys, first, second, strict=True)]
