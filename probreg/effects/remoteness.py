"""Scenarios whose inputs are each within the data's range, but together far from every row.

Only the inputs that share a term with a changed one are looked at: the change doesn't depend on the
others. Distance is to the nearest real row of the same level, in within-level standard deviations.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from probreg.design.design import Design
from probreg.effects import wording
from probreg.effects.averages import Averager, Setting, set_inputs
from probreg.effects.inputs import is_continuous, two_values
from probreg.effects.subgroups import ALL_ROWS, Subgroups
from probreg.fits.new_rows import show_value
from probreg.support.errors import warn

_FAR = 2.5  # the root mean square distance of a scenario's rows
_UNSEEN = 2 * _FAR  # the distance of a pair of levels that no row has
_APART = 1e9  # keeps the levels from being one another's neighbours
_MOST_ROWS, _LEAST_ROWS, _MOST_INPUTS, _MOST_SETTINGS = 4000, 20, 12, 400


def warn_if_remote(
    design: Design, changed: Collection[str], settings: Sequence[Setting], by: Subgroups = ALL_ROWS
) -> None:
    if design.source is None or not any(map(set_inputs, settings)):
        return
    near = Neighbours(design, partners(Averager(design), changed))
    # An odd stride reaches both sides of a list of pairs.
    for setting in settings[:: len(settings) // _MOST_SETTINGS | 1]:
        if cause := next(filter(None, near.causes(setting, by)), None):
            warn(
                f"This rests on inputs that together are far from the data: {cause}. For a "
                "subgroup's effect use `by=`, which averages over its own rows, in place of `at=`;"
                " or set the other inputs to values that occur with these."
            )
            return


def partners(averager: Averager, changed: Collection[str]) -> list[str]:
    """The changed inputs, then those that share a term with them."""
    shared = (name for term in averager.reading(changed) for name in term.inputs)
    found = dict.fromkeys([*changed, *shared])
    # An input with no partner has the same effect in every row, whatever else is changed.
    return [
        name for name in found if any(len(term.inputs) > 1 for term in averager.reading([name]))
    ]


@dataclass(frozen=True, eq=False)
class Neighbours:
    """The rows at hand, in the space of some inputs."""

    design: Design
    names: list[str]

    @cached_property
    def _levels(self) -> dict[str, pd.Categorical]:
        design = self.design
        return {
            name: pd.Categorical(design.rows.columns[name])
            for name in self.names[:_MOST_INPUTS]
            if not is_continuous(design, name) or two_values(design, name)
        }

    @cached_property
    def _numeric(self) -> list[str]:
        names = (name for name in self.names[:_MOST_INPUTS] if name not in self._levels)
        return [name for name in names if np.ptp(self.design.ranges[name])]

    @cached_property
    def _clouds(self) -> dict[str | None, "_Cloud"]:
        if not self._numeric:
            return {}
        columns = self.design.rows.columns
        points = np.column_stack([columns[name] for name in self._numeric])
        cells: dict[str | None, np.ndarray] = {
            name: each.codes for name, each in self._levels.items()
        }
        return {
            name: _Cloud(points, codes)
            for name, codes in (cells or {None: np.zeros(len(points), dtype=int)}).items()
        }

    def causes(self, setting: Setting, by: Subgroups = ALL_ROWS) -> list[str | None]:
        """For each subgroup, why its rows are far from the data with these inputs set, or None."""
        found: list[str | None] = [None] * len(by)
        given = {name: setting[name] for name in set_inputs(setting) if name in self.names}
        if not given:
            return found
        group = by.codes(self.design.rows)
        at = _thinned(group)
        at = at[group[at] >= 0][: 1 if len(given) == len(self.names) and len(by) == 1 else None]
        codes = {name: each.codes[at] for name, each in self._levels.items()}
        for name in given.keys() & codes.keys():
            codes[name] = self._levels[name].categories.get_indexer([given[name]]).repeat(len(at))
            if codes[name][0] < 0:  # between two values, or missing from Dask's sample
                del codes[name]
        for distance, limit, describe in self._distances(given, codes, at):
            squares = np.bincount(group[at], distance**2, len(by))
            for each in np.flatnonzero(squares > limit**2 * np.bincount(group[at], None, len(by))):
                farthest = np.where(group[at] == each, distance, 0).argmax()
                found[each] = found[each] or describe(farthest)
        return found

    def _is(self, name: str, code: int) -> str:
        return (
            f"{name} = {wording.value_text(self.design, name, self._levels[name].categories[code])}"
        )

    def _distances(self, given: Setting, codes: dict[str, np.ndarray], at: np.ndarray) -> Iterator:
        """Each way of being far: the rows' distances, their limit, and words for one row's."""
        for a in (name for name in codes if name in given):
            for b in (name for name in codes if name != a):
                seen = np.unique(self._levels[b].codes[self._levels[a].codes == codes[a][0]])

                def unseen(row: int, a: str = a, b: str = b) -> str:
                    return (
                        f"no row with {self._is(a, codes[a][row])} has {self._is(b, codes[b][row])}"
                    )

                yield _UNSEEN * ~np.isin(codes[b], seen), _FAR, unseen
        for name, cloud in self._clouds.items():
            if name is not None and name not in codes:
                continue
            points = cloud.points[at]
            for column, each in enumerate(self._numeric):
                if each in given:  # a value outside its own range has its own warning
                    points[:, column] = np.clip(given[each], *self.design.ranges[each])
            cells = cloud.cells[at] if name is None else codes[name]
            distance, nearest = cloud.nearest(points, cells)
            # With no overlap at all, even a modest distance is all extrapolation.
            limit = 1.0 if name in given and cloud.stands_apart(cells[0]) else cloud.limit
            yield distance, limit, _Gap(self, name, points, cells, cloud.points[nearest])


@dataclass(frozen=True, eq=False)
class _Gap:
    """Words for how a scenario's row differs from its nearest real one."""

    near: Neighbours
    factor: str | None
    points: np.ndarray
    cells: np.ndarray
    nearest: np.ndarray

    def __call__(self, row: int) -> str:
        design, names, cloud = self.near.design, self.near._numeric, self.near._clouds[self.factor]
        gaps = cloud.shares(self.points[row] - self.nearest[row])
        first, *rest = np.argsort(-gaps)[:2]
        own, value = cloud.points[cloud.cells == self.cells[row], first], self.points[row, first]
        level = self.factor and self.near._is(self.factor, self.cells[row])
        if level and not own.min() <= value <= own.max():
            ends = (own.min(), own.max(), *design.ranges[names[first]])
            a, b, low, high = (show_value(design, names[first], each) for each in ends)
            return (
                f"rows with {level} have {names[first]} from {a} to {b}, of the data's {low} to "
                f"{high}"
            )
        values = " together with ".join(
            f"{names[at]} near {show_value(design, names[at], self.points[row, at])}"
            for at in sorted([first, *rest])
        )
        return f"no row{f' with {level}' if level else ''} has {values}"


class _Cloud:
    """Points in cells, whitened by their covariance within the cells."""

    def __init__(self, points: np.ndarray, cells: np.ndarray) -> None:
        from scipy.spatial import KDTree

        self.points, self.cells, self._centre = points, cells, points.mean(axis=0)
        self._kept = _thinned(cells)
        kept, total = pd.DataFrame(points[self._kept]), points.std(axis=0) + 1e-300
        within = (kept - kept.groupby(cells[self._kept]).transform("mean")).to_numpy() / total
        covariance = within.T @ within / len(within) + 1e-4 * np.eye(len(total))
        self._whiten = np.linalg.inv(np.linalg.cholesky(covariance)).T / total[:, None]
        self._tree = KDTree(own := self._placed(kept.to_numpy(), cells[self._kept]))
        # In many dimensions even real rows are far from one another.
        apart = self._tree.query(own[:: len(own) // 500 + 1], 2)[0][:, 1]
        self.limit = max(_FAR, 2 * float(np.median(np.where(apart < _APART / 2, apart, 0))))

    def _placed(self, points: np.ndarray, cells: np.ndarray) -> np.ndarray:
        return np.column_stack([(points - self._centre) @ self._whiten, _APART * cells])

    def stands_apart(self, cell: int) -> bool:
        """Whether, in some input, no other cell's row lies within this one's range."""
        own, others = self.points[self.cells == cell], self.points[self.cells != cell]
        inside = (own.min(axis=0) <= others) & (others <= own.max(axis=0))
        return len(own) >= _LEAST_ROWS / 2 and not inside.any(axis=0).all()

    def shares(self, gap: np.ndarray) -> np.ndarray:
        """Each input's part in the squared length of a gap."""
        return gap * (self._whiten @ (gap @ self._whiten))

    def nearest(self, points: np.ndarray, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        distance, position = self._tree.query(self._placed(points, cells))
        return distance, self._kept[position]


def _thinned(cells: np.ndarray) -> np.ndarray:
    """The positions of a few thousand rows, evenly spaced within each cell."""
    if len(cells) <= _MOST_ROWS:
        return np.arange(len(cells))
    codes = cells.astype(np.int64) + 1
    counts = np.bincount(codes)
    strides = counts // max(_MOST_ROWS // int(np.count_nonzero(counts)), _LEAST_ROWS) + 1
    return np.flatnonzero(pd.Series(codes).groupby(codes).cumcount() % strides[codes] == 0)
