"""A formula applied to a table: the encoder, the reduction and the rows behind them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.data.columns import PLAIN, Rows, Stored, Values, convert
from probreg.design.scan import finish, merge_partials, reduce_rows
from probreg.design.sources import InMemory, Merge, Partitioned, Result, Source, over_rows
from probreg.formula.encoding import Encoder
from probreg.formula.formula import Formula
from probreg.linalg.rank import Rank, find_rank
from probreg.linalg.reduction import Partial, Reduction, row_blocks
from probreg.support import limits
from probreg.support.errors import ProbregError
from probreg.support.parallel import thread_map


class Block(NamedTuple):
    """Some rows as arrays. `X` has the intercept first, and `y` includes the offset."""

    X: np.ndarray
    y: np.ndarray
    offset: np.ndarray
    weights: np.ndarray
    labels: pd.Index

    def take(self, which: slice | np.ndarray) -> "Block":
        X, y, offset, weights, labels = self
        return Block(X[which], y[which], offset[which], weights[which], labels[which])


@dataclass(frozen=True, eq=False)
class Design:
    """What a model knows of its data.

    Attributes
    ----------
    ranges
        The least and greatest value of each numeric input.
    dropped, dropped_rows
        How many rows each reason excluded, and how many rows that makes.
    source
        None for a fit that was saved without its rows.
    units
        Of the inputs that a file wrote with one, such as kg.
    stored
        How the table held the columns whose kind doesn't say enough.
    """

    encoder: Encoder
    reduction: Reduction
    ranges: dict[str, tuple[float, float]]
    dropped: dict[str, int]
    dropped_rows: int
    source: Source | None
    units: dict[str, str]
    stored: dict[str, Stored]

    @property
    def formula(self) -> Formula:
        return self.encoder.formula

    @property
    def names(self) -> list[str]:
        return self.encoder.names

    @property
    def slope_names(self) -> list[str]:
        return self.names[int(self.formula.intercept) :]

    @property
    def n(self) -> int:
        return self.reduction.n

    @cached_property
    def rank(self) -> Rank:
        return find_rank(self.reduction)

    @property
    def _source(self) -> Source:
        if self.source is None:
            raise ProbregError(
                "This fit was saved without its rows, and this needs them. "
                "Save it again with its rows; or, to predict or for an effect, set every input."
            )
        return self.source

    @property
    def rows(self) -> Rows:
        """The rows used. For data on Dask, a random sample of them: see `is_sampled`."""
        return self._source.rows

    @property
    def is_sampled(self) -> bool:
        return len(self.rows) < self.n

    def read(self, name: str, values: Sequence[object]) -> Values:
        """Values of an input, as `rows` would hold them."""
        column = pd.Series(values, name=name)
        return convert(column, self.formula.inputs[name], self.stored.get(name, PLAIN))

    def block(self, rows: Rows) -> Block:
        encoder = self.encoder
        return Block(
            encoder.matrix(rows),
            encoder.outcome(rows),
            encoder.offset(rows),
            encoder.weights(rows),
            rows.index,
        )

    def map_blocks(self, work: Callable[[Block], Result], width: int = 0) -> Iterator[Result]:
        """Apply `work` to `rows`, block by block. `width` is the numbers it holds per row."""
        return _map_rows(lambda rows: work(self.block(rows)), self.rows, len(self.names) + width)

    def reduce(self, work: Callable[[Rows], Result], merge: Merge[Result], width: int) -> Result:
        """Merge `work` over every block of the rows used, in order, wherever they are."""
        return over_rows(
            self._source, lambda rows: reduce(merge, _map_rows(work, rows, width)), merge
        )

    def reduce_blocks(self, work: Callable[[Block], Result], merge: Merge[Result]) -> Result:
        """`reduce`, for `work` that takes the rows as arrays."""
        bare = replace(self, source=None)  # the rows mustn't be sent with each of Dask's tasks
        return self.reduce(lambda rows: work(bare.block(rows)), merge, len(self.names))

    def splits(self, folds: int, seed: int) -> list[tuple[Reduction, Reduction]]:
        """The training and test reductions of a random split into folds."""
        self.require_every_row("Cross-validation")
        encoder = self.encoder

        def by_fold(rows: Rows) -> list[Partial | None]:
            fold = np.random.default_rng(seed).permutation(len(rows)) % folds
            return [reduce_rows(encoder, rows.take(fold == each)) for each in range(folds)]

        merged = over_rows(self._source, by_fold, lambda a, b: list(map(merge_partials, a, b)))
        tests = [each for each in merged if each is not None]
        trains = (merge_partials(*tests[:at], *tests[at + 1 :]) for at in range(len(tests)))
        return [
            (finish(encoder, a), finish(encoder, b)) for a, b in zip(trains, tests, strict=True)
        ]

    def subset(self, positions: np.ndarray) -> "Design":
        """The design of some of the rows, which may repeat, with the encoding of all of them."""
        rows = self.rows.take(positions)
        reduction = finish(self.encoder, reduce_rows(self.encoder, rows))
        return replace(self, reduction=reduction, source=InMemory.of(rows))

    def require_every_row(self, purpose: str) -> None:
        """Refuse a saved fit to Dask data, which holds only a sample of its rows."""
        if not isinstance(self.source, Partitioned) and self.is_sampled:
            raise ProbregError(
                f"{purpose} needs every row, and this fit was saved with a sample. Fit it again."
            )

    def require_in_memory(self, purpose: str) -> None:
        if isinstance(self.source, Partitioned) or self.is_sampled:
            raise ProbregError(
                f"{purpose} needs every row in memory, which Dask data doesn't give: only Gaussian "
                "fits can be reduced partition by partition. Call `.compute()` on the table or on "
                "a sample of it."
            )

    def dense(self, purpose: str) -> Block:
        """All the rows at once, for a `purpose` that the reduction can't serve."""
        self.require_in_memory(purpose)
        way_out = f"{purpose} holds them all in memory. Use a sample of the rows."
        limits.require(self.n * len(self.names), limits.DENSE_CELLS, "rows × columns", way_out)
        return self.block(self.rows)


def _map_rows(work: Callable[[Rows], Result], rows: Rows, width: int) -> Iterator[Result]:
    return thread_map(lambda at: work(rows.take(at)), row_blocks(len(rows), width))
