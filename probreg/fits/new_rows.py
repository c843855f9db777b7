"""The rows that a fit is asked about: checked, encoded in blocks, and put back in their order."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import cast

import numpy as np
import pandas as pd

from probreg.data.columns import PLAIN, Columns, Rows, Values, as_frame, level_name, screen
from probreg.data.containers import as_table
from probreg.data.times import in_zone
from probreg.design.design import Design
from probreg.fits.uncertainty import Inputs
from probreg.formula.groups import GROUPS, Groups
from probreg.linalg.reduction import row_blocks
from probreg.support import arguments
from probreg.support.errors import ProbregError, listing, warn
from probreg.support.formatting import plain
from probreg.support.parallel import thread_map
from probreg.support.progress import progress_bar
from probreg.support.units import require_same_units, units_of

_FEW_DAYS = 7


@dataclass(frozen=True, eq=False)
class NewRows:
    design: Design
    kept: np.ndarray
    rows: Rows
    complete: np.ndarray
    index: pd.Index
    groups: Groups = "known"

    @classmethod
    def of(
        cls,
        design: Design,
        kept: np.ndarray,
        new: object,
        with_noise: bool,
        quiet: bool = False,
        groups: str = "known",
    ) -> "NewRows":
        """Check `new`, or take the training rows if it is None."""
        mode = as_groups(groups)
        if new is None:
            rows = design.rows
            return cls(design, kept, rows, np.ones(len(rows), dtype=bool), rows.index, mode)
        frame = _as_frame(design, new)
        require_same_units(units_of(frame), design.units, "the new rows", "the fit's data")
        kinds = dict(design.formula.inputs)
        for name in design.formula.labels:
            if mode != "known":
                del kinds[name]
            elif name not in Columns(frame):
                raise ProbregError(
                    f"The new rows have no column {name!r}, which names their groups. Add it, or "
                    'pass groups="new" for new groups or groups="typical" for effects of zero.'
                )
        weights = None
        notes = []
        if with_noise and design.formula.weights:
            if design.formula.weights in Columns(frame):
                weights = design.formula.weights
                kinds[weights] = "number"
            else:
                notes.append(
                    f"The new rows have no {design.formula.weights!r} column, so each is taken to "
                    "have weight 1. Add that column if they don't."
                )
        screened = screen(frame, kinds, weights, design.stored)
        if screened.reasons:
            reasons = listing(
                f"{count:,} with {reason}" for reason, count in screened.reasons.items()
            )
            notes.append(f"Some rows can't be predicted, and get NaN: {reasons}.")
        for coder in design.groups if mode == "known" else ():
            if unseen := coder.unseen(screened.rows):
                notes.append(unseen_note(coder.label, unseen))
        for note in () if quiet else (*notes, *extrapolation(design, screened.rows.columns)):
            warn(note)
        return cls(design, kept, screened.rows, screened.kept, frame.index, mode)

    def map(
        self, work: Callable[[Inputs], np.ndarray], width: int, in_order: bool = False
    ) -> np.ndarray:
        """`work` gives (width, rows) for a block. Rows that can't be answered get NaN."""
        encoder = self.design.encoder
        drops_columns = len(self.kept) < len(self.design.names)
        found = np.full((width, len(self.index)), np.nan)
        positions = np.flatnonzero(self.complete)

        def answer(at: slice) -> int:
            rows = self.rows.take(at)
            X, known = encoder.matrix(rows), np.ones(len(rows), dtype=bool)
            if drops_columns:
                X, known = X[:, self.kept], self.design.rank.identifies(X)
            groups = tuple(
                each.loading(rows, self.groups)
                for each in self.design.groups
                if self.groups != "typical"
            )
            values = work(Inputs(X, encoder.offset(rows), encoder.weights(rows), groups))
            found[:, positions[at]] = np.where(known, values, np.nan)
            return int((~known).sum())

        blocks = row_blocks(len(self.rows), max(len(self.design.names), width, 64))
        unknown = 0
        with progress_bar("Predicting", len(blocks), "block") as bar:
            for count in map(answer, blocks) if in_order else thread_map(answer, blocks):
                unknown += count
                bar.update()
        if unknown:
            warn_unidentified(self.design, unknown)
        return found


def as_groups(groups: str) -> Groups:
    return cast(Groups, arguments.one_of("groups", groups, GROUPS))


def unseen_note(grouping: str, levels: list[str]) -> str:
    return (
        f"The fit never saw {grouping} = {listing(levels)}, so each is taken for a new group. "
        'Correct any that is misspelt, or pass groups="new".'
    )


def warn_unidentified(design: Design, count: int) -> None:
    warn(
        f"The fit can't identify {count:,} of these rows, which get NaN: they break a pattern "
        f"that held in all the data ({listing(design.rank.aliases(design.slope_names), 3)}). "
        "Add such rows to the data, or use a shrinkage prior."
    )


def _as_frame(design: Design, new: object) -> pd.DataFrame:
    if not isinstance(new, np.ndarray | list):
        return as_frame(new)
    names, array = list(design.formula.inputs), np.asanyarray(new)
    if array.ndim == 1 and len(names) == 1:
        array = array[:, None]
    if array.ndim != 2 or array.shape[1] != len(names) or not design.formula.text.endswith("."):
        raise ProbregError(
            f"The new rows must be a table with the columns {listing(names)}; got an array of "
            f"shape {array.shape}."
        )
    return as_table(array).set_axis(names, axis=1)


def show_value(design: Design, name: str, value: float) -> str:
    """A value of a numeric input, as the user would write it."""
    if design.formula.mentioned[name] == "date":
        utc = pd.to_datetime(pd.Series([round(value * 1440) * 60]), unit="s", utc=True)
        local = in_zone(utc, design.stored.get(name, PLAIN).zone)[0].tz_localize(None)
        low, high = design.ranges.get(name, (-np.inf, np.inf))
        # Where the data span only a few days, the time of day tells values apart.
        return level_name(local.round("min" if high - low < _FEW_DAYS else "D"))
    return plain(value, 4).replace(",", "")


def extrapolation(design: Design, columns: dict[str, Values]) -> Iterator[str]:
    """A note, if any of these values lies outside the data's range."""
    outside = []
    for name, (low, high) in design.ranges.items():
        if design.stored.get(name, PLAIN).levels:
            continue  # a level outside the range is one that the fit never saw, which is an error
        values = np.asarray(columns.get(name, ()), dtype=float)
        slack = 1e-9 * (high - low)
        if count := int(((values < low - slack) | (values > high + slack)).sum()):
            span = f"{show_value(design, name, low)} to {show_value(design, name, high)}"
            outside.append(f"{name} is outside {span} in {count:,} of {len(values):,} rows")
    if outside:
        yield (
            f"Extrapolating beyond the data's range: {listing(outside, 4)}. The intervals assume "
            "that the model still holds there."
        )
