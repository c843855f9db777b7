"""The size of a change in the outcome's own units, where the data can tell it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from probreg.design.passes import lacks_rows
from probreg.effects.averages import set_inputs
from probreg.effects.ratios import Ratios, from_logs
from probreg.effects.relative import Relative
from probreg.effects.remoteness import Neighbours, partners
from probreg.effects.scenarios import Averages, Linear, averager_for, usual_groups
from probreg.effects.subgroups import ALL_ROWS, Subgroups
from probreg.effects.telling import Change, Point
from probreg.effects.wording import POINTS, predicted, quantile_of
from probreg.fits import Fit
from probreg.formula.chain import Chain
from probreg.formula.outcome import as_logarithm
from probreg.support.errors import ProbregError

_MATERIAL = 0.2  # of the largest effect among the subgroups


class Measured(NamedTuple):
    """By subgroup: the averager's rows, their values and bounds, and why any has none."""

    rows: np.ndarray
    values: np.ndarray
    obstacles: list[str | None]
    averager: Averages
    #: The same on a link's scale, where the link's own bend makes no subgroup differ.
    on_link: "Measured | None" = None

    @property
    def ratios(self) -> np.ndarray:
        return from_logs(self.on_link.values) if self.on_link else np.nan * self.values

    @property
    def sizes(self) -> np.ndarray:
        """The estimates that there are."""
        return self.values[np.isfinite(self.values[:, 0]), 0]


@dataclass(frozen=True, eq=False)
class Measurer:
    fit: Fit
    level: float
    _near: dict[str, Neighbours] = field(default_factory=dict)

    @cached_property
    def linear(self) -> Linear:
        return Linear(self.fit.design, fit=self.fit)

    @cached_property
    def _relative(self) -> Relative | None:
        """Set if a change is the same percentage of the outcome everywhere."""
        found = Relative.of(averager_for(self.fit), self.level, lambda: np.empty(0))
        return found if found and found.rate is not None else None

    @cached_property
    def scale(self) -> str:
        """The original one, if every row's fit can be taken back to the outcome's column."""
        fit = self.fit
        try:
            chain = fit.chain_for("original")
        except ProbregError:
            return "model"
        if self._relative or chain == Chain() or lacks_rows(fit.design):
            return "model"
        return "original" if np.isfinite(chain.undo(fit.on_rows.fitted)).all() else "model"

    @cached_property
    def averager(self) -> Averages:
        if self.scale == "model" and self.fit.family.is_additive:
            return self.linear
        return averager_for(self.fit, scale=self.scale, groups=usual_groups(self.fit))

    @property
    def unit(self) -> str:
        if self.fit.family.predicts == "probability":
            return POINTS
        return "%" if self._relative else ""

    @cached_property
    def outcome(self) -> str:
        """What changes: the outcome, or its quantile."""
        if not (quantile := self.fit.family.quantile):
            return self._column
        if self._relative:
            increases = (self._relative.rate or 0) > 0
        else:
            increases = self.fit.chain_for(self.scale).increases
        return quantile_of(quantile if increases else 1 - quantile, self._column)

    @property
    def _column(self) -> str:
        if self.fit.family.is_linked:
            return predicted(self.fit)
        outcome = self.fit.design.formula.outcome
        if self._relative and len(outcome.columns) > 1 and as_logarithm(outcome.expression):
            return outcome.label[outcome.label.index("(") + 1 : -1].split(",")[0]
        return outcome.columns[0] if self._relative or self.scale == "original" else outcome.label

    def measure(
        self, name: str, change: Change, by: Subgroups = ALL_ROWS, groups: str = "typical"
    ) -> Measured:
        """Raises if the change leaves a function's domain, or needs rows that weren't saved."""
        by = change.within(by)
        averager = replace(self.averager, by=by)
        if (
            any(split.name in self.fit.design.formula.labels for split in by.splits)
            and groups == "typical"
        ):
            groups = "known"
        if groups != "typical":
            averager = averager_for(self.fit, by=by, scale=self.scale, groups=groups)
        rows = averager.changes([change.pair])
        relative, linear = self._relative, replace(self.linear, by=by).changes([change.pair])
        values = relative.percent(rows) if relative else averager.estimate(rows, self.level)
        if (
            self.averager is self.linear and groups == "typical"
        ):  # a whole cycle sums to zero, but for rounding
            data = self.fit.design.reduction
            sd = np.concatenate([[1] * data.intercept, data.sd])
            values[(np.abs(linear) < 1e-13 * sd).all(axis=1)] *= 0
        obstacles = self._remote(name, change, by)
        for at in np.flatnonzero(~self.tells(linear) | np.isnan(values[:, 0])):
            obstacles[at] = obstacles[at] or self._entangled(name, linear[at])
        values[[each is not None for each in obstacles]] = np.nan
        found = Measured(rows, values * (100 if self.unit == POINTS else 1), obstacles, averager)
        if not self.fit.family.is_linked:
            return found
        ratios = Ratios.of(self.fit, by, groups, self.level)
        rows = ratios.net(ratios.averager.changes([change.pair]))
        logs = np.where(np.isnan(values[:, :1]), np.nan, ratios.logs(rows))
        return found._replace(on_link=Measured(rows, logs, obstacles, ratios.averager))

    def tells(self, rows: np.ndarray) -> np.ndarray:
        """Whether the data identify each of these differences between average rows."""
        # On wide data only the prior tells any input from the others, and that is its purpose.
        if len(self.fit.kept) >= self.fit.nobs and len(self.fit.kept) == rows.shape[1] - 1:
            return np.ones(len(rows), dtype=bool)
        return self.fit.design.rank.identifies(rows[:, :-1])

    def _remote(self, name: str, change: Change, by: Subgroups) -> list[str | None]:
        design, names = self.fit.design, partners(self.linear, [name])
        if not names or not any(map(set_inputs, change.pair)):
            return [None] * len(by)
        if design.source is None:
            return ["it depends on other inputs, and the fit was saved without its rows"] * len(by)
        near = self._near.setdefault(name, Neighbours(design, names))
        before, after = (near.causes(side, by) for side in change.pair)
        causes = (a or b for a, b in zip(before, after, strict=True))
        return [cause and f"there are no like rows to compare: {cause}" for cause in causes]

    def _entangled(self, name: str, row: np.ndarray) -> str:
        """Why the data don't identify a change, naming the inputs that it is tied to."""
        design = self.fit.design
        if np.isnan(row).any():
            return "no row has room for that step"
        rank, first = design.rank, int(design.formula.intercept)
        if name in design.ranges and not np.ptp(design.ranges[name]):
            return f"{name} never varies"
        slopes, length = row[first:-1], design.reduction.length[:-1]
        gaps = slopes[rank.aliased] - slopes[rank.kept] @ rank.combinations
        broken = np.abs(gaps) > 1e-6 * np.abs(gaps).max(initial=0)
        if (length[rank.aliased[broken]] == 0).any():
            return "no row has some of the combinations that it needs"
        shares = np.abs(rank.combinations[:, broken]) * length[rank.kept, None]
        tied = np.zeros(len(design.names), dtype=bool)
        tied[rank.aliased[broken] + first] = True
        tied[rank.kept[(shares > 1e-7 * length[rank.aliased[broken]]).any(axis=1)] + first] = True
        terms = [term for term in design.encoder.terms if tied[term.columns].any()]
        if any(name in term.inputs and len(term.inputs) > 1 for term in terms):
            return "no row has some of the combinations that it needs"
        others = sorted({each for term in terms for each in term.inputs} - {name})
        if not others:
            return "the model has no finite prediction for some rows after that change"
        return f"the data can't tell it apart from {' and '.join(others[:3])}"

    def heights(self, name: str, points: list[Point]) -> np.ndarray:
        """The average linear predictor at each value, less that at the first; NaN if unknown."""
        fit = self.fit
        rows = self.linear.rows([{name: each.value} for each in points], only=[name])
        rows -= rows[0].copy()
        return np.where(self.tells(rows), rows[:, fit.kept] @ fit.beta + rows[:, -1], np.nan)

    def differ(self, found: Measured) -> bool | None:
        """Whether the subgroups differ by more than chance would make them. None if unknown."""
        found = found.on_link or found
        rows = found.rows[np.isfinite(found.values[:, 0])]
        if len(rows) < 2 or not self.fit.has_intervals:
            return False
        gap, lower, upper = found.averager.estimate(rows - rows.mean(axis=0), 0.95).T
        if np.isnan(lower).any() and np.ptp(found.sizes):
            return None
        # Of two subgroups, one gap is the other's negative.
        limit = special.ndtri(1 - 0.025 / (len(rows) - (len(rows) == 2))) / special.ndtri(0.975)
        size = np.abs(found.averager.estimate(rows, 0.95)[:, 0]).max()
        return bool((np.abs(gap) > np.fmax(limit * (upper - lower) / 2, 1e-6 * size)).any())

    def matters(self, found: Measured) -> bool:
        """Whether they differ, and by enough to change what a reader would conclude."""
        sizes = (found.on_link or found).sizes
        is_material = len(sizes) > 1 and np.ptp(sizes) > _MATERIAL * abs(sizes).max()
        return bool(is_material and self.differ(found))
