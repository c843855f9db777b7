"""Where the rows live: in memory, or in the partitions of a Dask frame."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from itertools import accumulate
from typing import TYPE_CHECKING, TypeGuard, TypeVar

import numpy as np
import pandas as pd

from probreg.data.columns import Kind, Rows, Screened, Stored, screen
from probreg.formula.formula import Formula
from probreg.support.errors import ProbregError
from probreg.support.progress import progress_bar

if TYPE_CHECKING:
    from dask.dataframe import DataFrame as DaskFrame
    from dask.delayed import Delayed

SAMPLE_ROWS = 20_000
_FAN_IN = 8

Result = TypeVar("Result")
Merge = Callable[[Result, Result], Result]
#: Work on some rows, which is told how many usable rows come before them.
Placed = Callable[[Rows, int], Result]
Screen = Callable[[pd.DataFrame], Screened]


class NoUsableRows(ProbregError):
    """Every row is incomplete or has zero weight."""


@dataclass(frozen=True, eq=False)
class InMemory:
    screened: Screened

    @classmethod
    def of(cls, rows: Rows) -> "InMemory":
        return cls(Screened(rows, np.ones(len(rows), dtype=bool), Counter()))

    def survey(self, summarise: Callable[[Screened], Result], merge: Merge[Result]) -> Result:
        return summarise(self.screened)

    def over_placed_rows(self, work: Placed[Result], merge: Merge[Result]) -> Result:
        return work(self.rows, 0)

    @property
    def rows(self) -> Rows:
        return self.screened.rows


def is_dask(table: object) -> TypeGuard["DaskFrame"]:
    return type(table).__module__.startswith("dask") and hasattr(table, "columns")


@dataclass(frozen=True, eq=False)
class Partitioned:
    """`extra` are columns to read beside the formula's."""

    frame: "DaskFrame"
    formula: Formula
    stored: dict[str, Stored]
    extra: dict[str, Kind] = field(default_factory=dict)

    @property
    def kinds(self) -> dict[str, Kind]:
        return self.formula.used | self.extra

    @property
    def _used(self) -> "DaskFrame":
        return self.frame[[name for name in self.frame.columns if str(name) in self.kinds]]

    def without_other_columns(self) -> "Partitioned":
        return replace(self, frame=self._used)

    def __getstate__(self) -> dict[str, object]:
        """Pickle the optimised graph of the columns used, so that no other column is included."""
        from dask.core import get_dependencies
        from dask.dataframe import from_graph

        frame = self._used.optimize()
        graph = dict(frame.__dask_graph__())
        roots = (task for key, task in graph.items() if not get_dependencies(graph, key))
        if all(isinstance(getattr(task, "value", task), pd.DataFrame) for task in roots):
            # The table itself is in the graph, with any column that a filter or `persist` kept.
            frame = frame.persist(scheduler="threads")
            graph = dict(frame.__dask_graph__())
        keys = frame.__dask_keys__()
        return vars(self) | {"frame": from_graph(graph, frame._meta, frame.divisions, keys, "rows")}

    @property
    def _screen(self) -> Screen:
        return partial(screen, kinds=self.kinds, weights=self.formula.weights, stored=self.stored)

    def survey(self, summarise: Callable[[Screened], Result], merge: Merge[Result]) -> Result:
        """One pass: merge the summaries of all the partitions."""
        from dask import delayed

        read = self._screen
        task = delayed(lambda frame: summarise(read(frame)))
        return _merge_as_tree([task(each) for each in self._used.to_delayed()], merge)

    def over_placed_rows(self, work: Placed[Result], merge: Merge[Result]) -> Result:
        """Two passes, of which the first counts each partition's usable rows."""
        from dask import delayed

        read = self._screen
        counts = self.survey(lambda part: [len(part.rows)], list.__add__)
        task = delayed(lambda frame, start: work(read(frame).rows, start))
        starts = accumulate(counts, initial=0)
        parts = zip(self._used.to_delayed(), starts, counts, strict=False)
        return _merge_as_tree([task(each, start) for each, start, count in parts if count], merge)

    def survey_every_column(
        self, summarise: Callable[[pd.DataFrame, Rows, int], Result], merge: Merge[Result]
    ) -> Result:
        """One pass, over each partition's usable rows as they are and as read, and its number."""
        from dask import delayed

        read = self._screen

        def work(frame: pd.DataFrame, number: int) -> Result | None:
            part = read(frame)
            return summarise(frame[part.kept], part.rows, number) if len(part.rows) else None

        parts = enumerate(self.frame.to_delayed())
        return _merge_as_tree([delayed(work)(each, number) for number, each in parts], merge)

    def with_every_column(self) -> pd.DataFrame:
        """All the usable rows, in memory."""
        return pd.concat(self.survey_every_column(lambda frame, *_: [frame], list.__add__))

    @cached_property
    def rows(self) -> Rows:
        """A uniform sample in the table's order: the rows that draw the smallest random keys."""
        from dask import delayed

        task = delayed(partial(_keyed_sample, self._screen))
        samples = [task(each, number) for number, each in enumerate(self._used.to_delayed())]
        frame, _ = _merge_as_tree(samples, _merge_samples)
        return Rows.from_frame(frame)


Source = InMemory | Partitioned


@dataclass(frozen=True, eq=False)
class AtHand:
    """The user's whole table, for as long as this process has it. It is never pickled or saved."""

    frame: pd.DataFrame | None = None

    def __reduce__(self) -> tuple:
        return AtHand, ()


def merge_present(merge: Merge[Result], *summaries: Result | None) -> Result | None:
    present = [summary for summary in summaries if summary is not None]
    return reduce(merge, present) if present else None


def over_rows(source: Source, work: Callable[[Rows], Result], merge: Merge[Result]) -> Result:
    """Merge `work` over the partitions that have usable rows."""
    # A result is wrapped in a list, because None may be a result too.
    found: list[Result] = source.survey(
        lambda part: [work(part.rows)] if len(part.rows) else [],
        lambda a, b: [merge(*a, *b)] if a and b else a or b,
    )
    if not found:
        raise NoUsableRows("The table has no usable rows.")
    return found[0]


def _merge_as_tree(tasks: list["Delayed"], merge: Merge[Result]) -> Result:
    from dask import delayed
    from dask.callbacks import Callback

    partitions = {task.key for task in tasks}
    merge_task = delayed(partial(merge_present, merge))
    while len(tasks) > 1:
        tasks = [merge_task(*tasks[at : at + _FAN_IN]) for at in range(0, len(tasks), _FAN_IN)]
    with (
        progress_bar("Reading", len(partitions), "partition") as bar,
        Callback(posttask=lambda key, *_: bar.update(key in partitions)),
    ):
        return tasks[0].compute()


Sample = tuple[pd.DataFrame, np.ndarray]


def _smallest(keys: np.ndarray) -> np.ndarray:
    return np.sort(keys.argpartition(min(SAMPLE_ROWS, len(keys)) - 1)[:SAMPLE_ROWS])


def _keyed_sample(read: Screen, frame: pd.DataFrame, seed: int) -> Sample | None:
    rows = read(frame).rows
    if not len(rows):
        return None
    keys = np.random.default_rng(seed).random(len(rows))
    chosen = _smallest(keys)
    return rows.take(chosen).to_frame(), keys[chosen]


def _merge_samples(a: Sample, b: Sample) -> Sample:
    keys = np.concatenate([a[1], b[1]])
    chosen = _smallest(keys)
    return pd.concat([a[0], b[0]]).iloc[chosen], keys[chosen]
