"""The rows that a fit is asked about: checked, encoded in blocks, and put back in their order."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import cast

import numpy as np
import pandas as pd

from probreg.data.columns import PLAIN, Columns, Kind, Rows, Values, as_frame, level_name, screen
from probreg.data.containers import as_table
from probreg.data.times import in_zone
from probreg.design.design import Design
from probreg.design.series import GAP, Series, correlation, unlinked
from probreg.fits.uncertainty import Before, Inputs
from probreg.formula.formula import Formula
from probreg.formula.groups import GROUPS, JOIN, Groups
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
    only_noise: bool = False

    @classmethod
    def of(
        cls,
        design: Design,
        kept: np.ndarray,
        new: object,
        with_noise: bool,
        quiet: bool = False,
        groups: str = "known",
        forecast: bool = False,
        only_noise: bool = False,
    ) -> "NewRows":
        """Check `new`, or take the training rows if it is None.

        With `forecast`, a row after its series' end is linked to that. `only_noise` needs none of
        the mean's inputs.
        """
        mode = as_groups(groups)
        if new is None:
            rows = unlinked(design.rows)
            every = np.ones(len(rows), dtype=bool)
            return cls(design, kept, rows, every, rows.index, mode, only_noise)
        frame = _as_frame(design, new)
        require_same_units(units_of(frame), design.units, "the new rows", "the fit's data")
        kinds = {} if only_noise else dict(design.formula.inputs)
        for name in () if only_noise else design.formula.labels:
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
        if with_noise and design.formula.counts:
            kinds |= _inputs_of_trials(design, frame)
        if with_noise and design.formula.sigma:
            kinds |= _inputs_of_sigma(design.formula.sigma, frame)
        series = design.series if forecast and design.series and design.series.given.time else None
        if series:
            kinds |= _inputs_of_series(series, frame, mode == "known" or not design.groups)
        screened = screen(frame, kinds, weights, design.stored)
        rows = screened.rows
        if series and (mode == "known" or not design.groups):
            if design.ends is None:
                raise ProbregError(
                    "A forecast starts from each series' last row, and this fit was saved without "
                    'its rows. Save it with them, or use kind="mean".'
                )
            rows = series.after(rows, design.ends)
            notes += _unseen_series(series, rows, design.ends) if not design.groups else []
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
        return cls(design, kept, rows, screened.kept, frame.index, mode, only_noise)

    def paths(self, rho: np.ndarray | None, rng: np.random.Generator) -> np.ndarray | None:
        """(rows, draws): standard normal noise that is correlated along each series, if any is.

        Where a row is a forecast, it is what the series' last row leaves unknown.
        """
        series, rows = self.design.series, self.rows
        if series is None or rho is None:
            return None
        if series.given.time is None:
            codes = series.members(rows)[0] if {*series.given.by} <= {*rows.columns} else None
            own = pd.Series(np.arange(len(rows), dtype=float))
            places = own if codes is None else own.groupby(codes).cumcount().astype(float)
            rows = Rows(rows.columns | {series.given.clock: places.to_numpy()}, rows.index)
        if not {*series.given.columns} <= {*rows.columns}:
            return None  # so each row is in a series of its own
        ahead = rows.columns.get(GAP, np.full(len(rows), np.inf))
        links = series.links(rows, np.isfinite(ahead).astype(int))
        is_first = np.isinf(links.gap)
        # A forecast's first step is from the last row, whose own noise is known.
        # The stream is its own, as the same seed may have drawn the groups' effects.
        found = links.paths(rng.spawn(1)[0], rho, np.where(is_first, ahead, np.inf))
        return found / np.sqrt(1 - correlation(rho, ahead[:, None]) ** 2)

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
            weights, spread = self.design.noise_of(rows)
            if self.only_noise:
                noise = Inputs(np.empty((len(rows), 0)), 0 * weights, weights, (), spread)
                found[:, positions[at]] = work(noise)
                return 0
            X, known = encoder.matrix(rows), np.ones(len(rows), dtype=bool)
            if drops_columns:
                X, known = X[:, self.kept], self.design.rank.identifies(X)
            groups = tuple(
                each.loading(rows, self.groups)
                for each in self.design.groups
                if self.groups != "typical"
            )
            before = (earlier := self.design.earlier(rows)) and Before.of(earlier, self.kept)
            values = work(Inputs(X, encoder.offset(rows), weights, groups, spread, before))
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


def _inputs_of_sigma(sigma: Formula, frame: pd.DataFrame) -> dict[str, Kind]:
    if missing := [name for name in sigma.inputs if name not in Columns(frame)]:
        raise ProbregError(
            f"The new rows have no column {missing[0]!r}, and their noise depends on it, through "
            f"sigma={sigma.text!r}. Add it; only the mean on the model's scale can do without."
        )
    return sigma.inputs


def _inputs_of_trials(design: Design, frame: pd.DataFrame) -> dict[str, Kind]:
    """The fewest of the outcome's columns that give the number of trials."""
    outcome = design.formula.outcome
    names = [name for name in outcome.columns if name in Columns(frame)]

    def suffice(names: list[str]) -> bool:
        trial = {name: np.full(1, 7.0 + at) for at, name in enumerate(names)}
        return design.encoder.trials(Rows(trial, pd.RangeIndex(1))) is not None

    if not suffice(names):
        lacking = [each for each in outcome.columns if each not in names]
        raise ProbregError(
            f"A new outcome of {outcome.label} is a count out of the row's trials, and the new "
            f"rows don't give those. Add {listing(lacking)}; "
            'only the total counts. Or use kind="mean" for the probability.'
        )
    for name in list(names):
        if suffice(fewer := [each for each in names if each != name]):
            names = fewer
    return {name: design.formula.mentioned[name] for name in names}


def _inputs_of_series(series: Series, frame: pd.DataFrame, is_needed: bool) -> dict[str, Kind]:
    missing = [name for name in series.given.columns if name not in Columns(frame)]
    if missing and is_needed:
        raise ProbregError(
            f"The new rows have no column {missing[0]!r}, which {series.given!r} needs to place a "
            'new outcome in its series. Add it, or use kind="mean" for the line alone.'
        )
    return {} if missing else {k: series.formula.mentioned[k] for k in series.given.columns}


def _unseen_series(series: Series, rows: Rows, ends: Rows) -> list[str]:
    unseen = series.members(rows)[1].difference(series.members(ends)[1])
    names = listing(each[1:].replace(JOIN, ":") for each in unseen)
    note = f"The fit never saw {':'.join(series.given.by)} = {names}, so each is a new series."
    return [f"{note} Correct any that is misspelt."] * bool(len(unseen))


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
