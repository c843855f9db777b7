"""A formula applied to a table: the encoder, the reduction and the rows behind them."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce

import numpy as np
import pandas as pd

from probreg.data.columns import PLAIN, Rows, Stored, Values, convert
from probreg.design.block import Block, Earlier
from probreg.design.group_sums import Frame, GroupSums
from probreg.design.scan import finish, reduce_rows
from probreg.design.series import GAP, Series, correlation, earlier_rows
from probreg.design.sources import AtHand, InMemory, Merge, Partitioned, Result, Source, over_rows
from probreg.formula.encoding import Encoder
from probreg.formula.formula import Formula
from probreg.formula.groups import GroupCoder, coders
from probreg.formula.noise import Shape, SigmaCoder
from probreg.linalg.rank import Rank, find_rank
from probreg.linalg.reduction import Reduction, row_blocks
from probreg.support import limits
from probreg.support.errors import ProbregError
from probreg.support.parallel import thread_map

_LOST_TO_SUBTRACTION = 1e-4  # the share within groups, below which it is summed by itself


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
    sums
        By group, if the formula has variances to learn. They are of the rows as `block` gives them.
    shape
        In a fit's design, the noise's as estimated. The reduction has only the given weights.
    table
        Where columns that the formula doesn't use can be looked up.
    """

    encoder: Encoder
    reduction: Reduction
    ranges: dict[str, tuple[float, float]]
    dropped: dict[str, int]
    dropped_rows: int
    source: Source | None
    units: dict[str, str]
    stored: dict[str, Stored]
    sums: GroupSums | None = None
    shape: Shape | None = None
    table: AtHand = AtHand()  # noqa: RUF009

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

    @cached_property
    def groups(self) -> tuple[GroupCoder, ...]:
        return coders(self.encoder)

    @cached_property
    def sigma(self) -> SigmaCoder | None:
        return SigmaCoder(self.encoder.sigma) if self.encoder.sigma else None

    @property
    def has_scale(self) -> bool:
        """False if the formula for sigma leaves no overall scale to learn."""
        return self.sigma is None or self.sigma.has_scale

    @cached_property
    def series(self) -> Series | None:
        return Series.of(self.encoder)

    @cached_property
    def ends(self) -> Rows | None:
        """Each series' last row, if the rows are here."""
        return self.series.ends(self.rows) if self.series and self.source else None

    @property
    def noise_labels(self) -> list[str]:
        return [*(self.sigma.labels if self.sigma else ()), *["rho"] * bool(self.series)]

    def noise_parameters(self, scale: float, shape: Shape) -> dict[str, float]:
        found = self.sigma.reported(np.array([scale]), shape.tilt[None]) if self.sigma else {}
        found |= {"rho": self.series.reported(np.array([shape.rho]))} if self.series else {}
        return {name: float(each[0]) for name, each in found.items()}

    def shaped(self, shape: Shape | None) -> "Design":
        """With the noise of this shape, or of none."""
        if shape is self.shape or self.source is None:
            return self
        if shape is not None and not len(shape.tilt) and not self.series:
            return replace(self, shape=shape)
        return replace(self, shape=shape).summed()

    @property
    def group_sizes(self) -> str:
        """In words, to follow the number of rows."""
        return "".join(f", {len(each.levels):,} levels of {each.label}" for each in self.groups)

    @cached_property
    def largest_first(self) -> list[int]:
        """The groupings' numbers, by how many effects they have."""
        return sorted(range(len(self.groups)), key=lambda at: -self.groups[at].size)

    @cached_property
    def group_rows(self) -> list[slice]:
        """Where each grouping's effects are among them all."""
        ends = np.cumsum([0, *(each.size for each in self.groups)]).tolist()
        return list(map(slice, ends, ends[1:]))

    @cached_property
    def fixed(self) -> "Design":
        """The design without its groups and its smooths' curves."""
        formula = self.formula
        if not formula.is_mixed:
            return self
        terms = formula.terms[: len(formula.terms) - formula.smooths]
        encoder = Encoder(replace(formula, terms=terms, groups=()), self.encoder.states)
        reduction = self.reduction.select(np.arange(len(encoder.names) - formula.intercept))
        return replace(self, encoder=encoder, reduction=reduction, sums=None)

    def with_smooths(self, kept: np.ndarray) -> np.ndarray:
        """Positions of unpenalised coefficients, followed by those of all the penalised."""
        return np.append(kept, np.arange(len(self.fixed.names), len(self.names)))

    @property
    def group_sums(self) -> GroupSums:
        if self.sums is None:
            raise ProbregError(
                f"{self.formula.text!r} has no groups or smooths. Add one, such as (1 | g)."
            )
        return self.sums

    def summed(self) -> "Design":
        """With its `sums`, from one more pass."""
        if not self.formula.has_variances:
            return self
        cells = sum(each.size for each in self.groups) * len(self.names)
        limits.require(cells, limits.REDUCED_CELLS, "group effects × columns", "Use fewer terms.")
        frame, bare = Frame.of(self.reduction, self.fixed.rank), self.without_rows()
        width = len(self.names) // 4 + 1  # long blocks, since each one's sums span every level
        sums = self.reduce(lambda rows: sums_of(frame, bare.block(rows)), GroupSums.merge, width)
        if self.groups and not self.series:
            first = self.largest_first[0]
            rows, k = self.group_rows[first], len(self.groups[first].names)
            reduce = sums.levels(rows, k).reduce
            if (
                np.sum((reduce @ sums.ZW[rows, -1]) ** 2)
                > (1 - _LOST_TO_SUBTRACTION) * sums.WW[-1, -1]
            ):
                fits = reduce.T @ (reduce @ sums.ZW[rows])  # of W on the grouping's columns
                within = self.reduce_blocks(partial(_within, frame, first, fits), operator.add)
                sums = replace(sums, within=within)
        return replace(self, sums=sums)

    def without_rows(self) -> "Design":
        """To send with each of Dask's tasks."""
        bare = replace(self, source=None, table=AtHand())
        vars(bare).update(groups=self.groups, ends=vars(self).get("ends"))
        return bare

    @property
    def present_source(self) -> Source:
        if self.source is None:
            raise ProbregError(
                "This fit was saved without its rows, and this needs them. "
                "Save it again with its rows; or, to predict or for an effect, set every input."
            )
        return self.source

    @property
    def rows(self) -> Rows:
        """The rows used. For data on Dask, a random sample of them: see `is_sampled`."""
        return self.present_source.rows

    @property
    def is_sampled(self) -> bool:
        return len(self.rows) < self.n

    def read(self, name: str, values: Sequence[object]) -> Values:
        """Values of an input, as `rows` would hold them."""
        column = pd.Series(values, name=name)
        return convert(column, self.formula.inputs[name], self.stored.get(name, PLAIN))

    def block(self, rows: Rows) -> Block:
        encoder, (weights, spread) = self.encoder, self.noise_of(rows)
        return Block(
            encoder.matrix(rows),
            encoder.outcome(rows),
            encoder.offset(rows),
            weights,
            rows.index,
            tuple(each.loading(rows) for each in self.groups),
            spread,
            self.earlier(rows),
        )

    def noise_of(self, rows: Rows) -> tuple[np.ndarray, np.ndarray | None]:
        """A block's `weights` and `spread`."""
        weights = self.encoder.weights(rows)
        if not (self.shape and self.sigma and self.sigma.size and self.encoder.of_sigma(rows)):
            return weights, None
        spread = self.sigma.values(rows)
        return weights * np.exp(-2 * (spread @ self.shape.tilt).clip(-150, 150)), spread

    def earlier(self, rows: Rows) -> Earlier | None:
        if self.shape is None or GAP not in rows.columns:
            return None
        gap = rows.columns[GAP]
        return Earlier(self.block(earlier_rows(rows)), gap, correlation(self.shape.rho, gap))

    def map_blocks(self, work: Callable[[Block], Result], width: int = 0) -> Iterator[Result]:
        """Apply `work` to `rows`, block by block. `width` is the numbers it holds per row."""
        return _map_rows(lambda rows: work(self.block(rows)), self.rows, len(self.names) + width)

    def reduce(self, work: Callable[[Rows], Result], merge: Merge[Result], width: int) -> Result:
        """Merge `work` over every block of the rows used, in order, wherever they are."""
        return over_rows(
            self.present_source, lambda rows: reduce(merge, _map_rows(work, rows, width)), merge
        )

    def reduce_blocks(self, work: Callable[[Block], Result], merge: Merge[Result]) -> Result:
        """`reduce`, for `work` that takes the rows as arrays."""
        bare = self.without_rows()
        return self.reduce(lambda rows: work(bare.block(rows)), merge, len(self.names))

    def subset(self, positions: np.ndarray) -> "Design":
        """The design of some of the rows, which may repeat, with the encoding of all of them."""
        rows = self.rows.take(positions)
        rows = self.series.linked(rows) if self.series else rows
        reduction = finish(self.encoder, reduce_rows(self.encoder, rows))
        own = {"source": InMemory.of(rows), "shape": None, "table": AtHand()}
        return replace(self, reduction=reduction, **own).summed()  # type: ignore[arg-type]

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


def sums_of(frame: Frame, block: Block) -> GroupSums:
    block = block.innovations()
    W = frame.columns(block.X, block.y - block.offset)
    return GroupSums.of(frame, [each.known for each in block.groups], W, block.weights)


def _within(frame: Frame, grouping: int, fits: np.ndarray, block: Block) -> np.ndarray:
    left = frame.columns(block.X, block.y - block.offset) - block.groups[grouping].known @ fits
    return left.T * block.weights @ left


def _map_rows(work: Callable[[Rows], Result], rows: Rows, width: int) -> Iterator[Result]:
    return thread_map(lambda at: work(rows.take(at)), row_blocks(len(rows), width))
