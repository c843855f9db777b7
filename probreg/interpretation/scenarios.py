"""The one mechanism behind slopes, contrasts and inverse prediction.

Set some inputs, leave the others as they are in the data, and average the design's rows. Every
answer is then a linear combination of the coefficients, for which any fit gives an interval.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from probreg import limits
from probreg.design.columns import LABELLED, Rows, as_frame, convert
from probreg.design.design import Design
from probreg.design.encoding import CodedTerm
from probreg.design.expressions import Variable
from probreg.design.reduction import row_blocks
from probreg.errors import ProbregError, warn
from probreg.fits import Fit
from probreg.fits.base import INTERVAL
from probreg.fits.new_rows import extrapolation, warn_unidentified
from probreg.interpretation.inputs import has_slope, require_input

Setting = dict[str, Any]  # a number, or a level's label, for some inputs
Part = CodedTerm | Variable  # a term, or an offset
Placed = tuple[Part, tuple[str, ...], slice]  # with its inputs, and its place in a row
Measure = Callable[[Callable[[Rows], np.ndarray], Rows], np.ndarray]


def columns_of(values: Any, what: str) -> dict[str, list]:
    if hasattr(values, "columns"):
        values = as_frame(values).to_dict("list")
    if not isinstance(values, Mapping | pd.Series):
        raise ProbregError(
            f'`{what}` must give values by column, such as {{"x": 1}}; got {values!r}.'
        )
    found = {name: list(each) if np.ndim(each) else [each] for name, each in values.items()}
    if not all(found.values()):
        raise ProbregError(f"`{what}` has an empty list of values.")
    return found


def combinations(at: Any) -> list[Setting]:
    """Every combination of the listed values, as the user wrote them."""
    columns = columns_of({} if at is None else at, "at")
    count = np.prod([len(each) for each in columns.values()], dtype=float)
    limits.require(count, limits.SCENARIOS, "combinations in `at`", "List fewer values.")
    return [dict(zip(columns, values, strict=True)) for values in product(*columns.values())]


def index_of(settings: list[Setting], default: str) -> pd.Index:
    if not settings[0]:
        return pd.Index([default] * len(settings))
    index = pd.MultiIndex.from_frame(pd.DataFrame(settings))
    return index if index.nlevels > 1 else index.get_level_values(0)


def converted(design: Design, settings: list[Setting]) -> list[Setting]:
    """The settings in the model's own terms, with a warning of any outside the data."""
    columns = {}
    for name in settings[0]:
        kind = design.formula.inputs[require_input(design, name)]
        values = convert(pd.Series([each[name] for each in settings], name=name), kind)
        if pd.isna(values).any() or (kind not in LABELLED and np.isinf(values).any()):
            raise ProbregError(
                f"{name!r} is set to a missing or infinite value. Give it a real one."
            )
        columns[name] = values
    for note in extrapolation(design, columns):
        warn(note)
    return [{name: values[at] for name, values in columns.items()} for at in range(len(settings))]


@dataclass(frozen=True, eq=False)
class Averager:
    """Average rows of the design, with the offset as a last entry. Terms are cached by setting."""

    design: Design
    _cache: dict = field(default_factory=dict)

    def row(self, setting: Setting) -> np.ndarray:
        return self._sum(self._parts(), setting, self.design.formula.intercept)

    def along(self, name: str, setting: Setting) -> Callable[[float], np.ndarray]:
        """`row` as a function of one input, which revisits only that input's terms."""
        parts = self._parts()
        moving = [each for each in parts if name in each[1]]
        others = [each for each in parts if name not in each[1]]
        rest = self._sum(others, setting, self.design.formula.intercept)
        return lambda value: rest + self._sum(moving, setting | {name: value}, False)

    def _sum(self, parts: list[Placed], setting: Setting, intercept: bool) -> np.ndarray:
        found = np.zeros(len(self.design.names) + 1)
        found[0] = intercept
        for part, columns, where in parts:
            key = id(part), *(setting.get(name) for name in columns)
            if key not in self._cache:
                self._cache[key] = self._average(
                    part, columns, setting, lambda encode, rows: encode(rows)
                )
            found[where] += self._cache[key]
        return found

    def derivative(self, name: str, setting: Setting, per_log: bool = False) -> np.ndarray:
        """The average row's derivative in one input, or in its logarithm."""
        if not has_slope(self.design, name):
            raise ProbregError(
                f"The model reads {name!r} only in steps, so it has no slope. Use `contrast` "
                "between two of its values."
            )
        low, high = self.design.ranges[name]
        span = high - low or abs(high) or 1.0
        measure = partial(
            _derivative, name, (min(low, span) if low > 0 else 1e-3 * span, span), per_log
        )
        found = np.zeros(len(self.design.names) + 1)
        for part, columns, where in self._parts():
            if name in columns:
                found[where] += self._average(part, columns, setting, measure)
        return found

    def _parts(self) -> list[Placed]:
        terms = [(term, term.inputs, term.columns) for term in self.design.encoder.terms]
        return [
            *terms,
            *((each, each.columns, slice(-1, None)) for each in self.design.formula.offsets),
        ]

    def _average(
        self, part: Part, columns: tuple[str, ...], setting: Setting, measure: Measure
    ) -> np.ndarray:
        encoder = self.design.encoder
        free = [name for name in columns if name not in setting]
        data = self.design.rows if free else Rows({}, pd.Index([None]))
        data = Rows({name: data.columns[name] for name in free}, data.index)
        width = part.width if isinstance(part, CodedTerm) else 1

        def encode(rows: Rows) -> np.ndarray:
            if isinstance(part, Variable):
                return part.values(rows, encoder.states)[:, None]
            out = np.empty((len(rows), width), order="F")
            encoder.fill(out, rows, (part,))
            return out

        total = np.zeros(width)
        for at in row_blocks(len(data), width):
            rows = data.take(at)
            rows.columns.update(
                {name: _repeated(setting[name], len(rows)) for name in columns if name in setting}
            )
            total += measure(encode, rows).sum(axis=0)
        return total / len(data)


def _repeated(value: Any, count: int) -> Any:
    if isinstance(value, str):
        return pd.Categorical.from_codes(np.zeros(count, dtype=np.int8), pd.Index([value], object))
    return np.full(count, float(value))


def _derivative(
    name: str, sizes: tuple[float, float], per_log: bool, encode: Callable, rows: Rows
) -> np.ndarray:
    x = rows.columns[name]
    step, here = 1e-5 * np.abs(x).clip(*sizes), encode(rows)
    try:
        ahead, behind = (
            (encode(Rows(rows.columns | {name: moved}, rows.index)) - here) / (moved - x)[:, None]
            for moved in (x + step, x - step)
        )
    except ProbregError:
        raise ProbregError(
            f"The slope of {name!r} isn't defined at the edge of a function's domain, such as 0 "
            f"under a root. Set {name!r} to other values with `at`, or use `contrast`."
        ) from None
    # Exactly at a jump or a corner the two sides disagree, and the gentler one is the slope.
    smooth = np.abs(ahead - behind) <= 0.5 * (np.abs(ahead) + np.abs(behind))
    gentler = np.where(np.abs(ahead) < np.abs(behind), ahead, behind) * (ahead * behind > 0)
    return np.where(smooth, (ahead + behind) / 2, gentler) * (x[:, None] if per_log else 1)


def estimate(fit: Fit, rows: np.ndarray, level: float, quiet: bool = False) -> pd.DataFrame:
    """The value and interval of each of an `Averager`'s rows. NaN where unidentified."""
    X, offset = rows[:, :-1], rows[:, -1]
    found = np.vstack([X[:, fit.kept] @ fit.beta, fit.interval(X[:, fit.kept], level)]) + offset
    if len(fit.kept) < X.shape[1]:
        unknown = ~fit.design.rank.identifies(X)
        found[:, unknown] = np.nan
        if unknown.any() and not quiet:
            warn_unidentified(fit.design, int(unknown.sum()))
    return pd.DataFrame(found.T, columns=INTERVAL)
