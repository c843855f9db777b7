"""A formula applied to a table: the encoder, the reduction and the rows behind them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd

from probreg.data.columns import PLAIN, Rows, Screened, Stored, Values, convert
from probreg.design.scan import finish, reduce_rows
from probreg.design.sources import InMemory, Partitioned, Source, merge_present
from probreg.formula.encoding import Encoder
from probreg.formula.formula import Formula
from probreg.linalg.rank import Rank, find_rank
from probreg.linalg.reduction import Partial, Reduction, row_blocks
from probreg.support import limits
from probreg.support.errors import ProbregError
from probreg.support.parallel import thread_map

Result = TypeVar("Result")


class Block(NamedTuple):
    """Some rows as arrays. `X` has the intercept first, and `y` includes the offset."""

    X: np.ndarray
    y: np.ndarray
    offset: np.ndarray
    weights: np.ndarray
    labels: pd.Index

    def take(self, which: slice | np.ndarray) -> "Block":
        return Block(*(each[which] for each in self))  # type: ignore[index]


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
        rows = self.rows
        slices = row_blocks(len(rows), len(self.names) + width)
        return thread_map(lambda each: work(self.block(rows.take(each))), slices)

    def reduce_blocks(
        self, work: Callable[[Block], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        """Merge `work` over all the rows used, wherever they are."""
        bare = replace(self, source=None)

        def summarise(part: Screened) -> Result | None:
            here = replace(bare, source=InMemory(part))
            return reduce(merge, here.map_blocks(work)) if len(part.rows) else None

        return self._source.survey(summarise, merge)

    def splits(self, folds: int, seed: int) -> list[tuple[Reduction, Reduction]]:
        """The training and test reductions of a random split into folds."""
        self.require_every_row("Cross-validation")
        encoder, merge = self.encoder, partial(merge_present, Partial.merge)

        def by_fold(part: Screened) -> list[Partial | None]:
            fold = np.random.default_rng(seed).permutation(len(part.rows)) % folds
            return [reduce_rows(encoder, part.rows.take(fold == each)) for each in range(folds)]

        merged = self._source.survey(by_fold, lambda a, b: list(map(merge, a, b)))
        tests = [each for each in merged if each is not None]
        return [
            (finish(encoder, merge(*tests[:at], *tests[at + 1 :])), finish(encoder, test))
            for at, test in enumerate(tests)
        ]

    def subset(self, positions: np.ndarray) -> "Design":
        """The design of some of the rows, which may repeat, with the encoding of all of them."""
        rows = self.rows.take(positions)
        reduction = finish(self.encoder, reduce_rows(self.encoder, rows))  # type: ignore[arg-type]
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
