"""The one mechanism behind slopes, contrasts and inverse prediction.

Set some inputs, leave the others as they are in the data, and average the design's rows. Every
answer is then a linear combination of the coefficients, for which any fit gives an interval.
Where the mean isn't the linear predictor, the rows' predictions are averaged for each draw instead.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd

from probreg.data.columns import as_frame
from probreg.design.design import Design
from probreg.effects.averages import Averager as Averager
from probreg.effects.averages import Setting as Setting
from probreg.effects.by_draws import ByDraws
from probreg.effects.inputs import require_input
from probreg.effects.subgroups import ALL_ROWS, Subgroups
from probreg.fits import Fit
from probreg.fits.base import INTERVAL
from probreg.fits.new_rows import extrapolation, warn_unidentified
from probreg.fits.uncertainty import Inputs
from probreg.support import limits
from probreg.support.errors import ProbregError, warn


def columns_of(values: object, what: str) -> dict[str, list]:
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


def combinations(at: object) -> list[Setting]:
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
        values = design.read(require_input(design, name), [each[name] for each in settings])
        if pd.isna(values).any() or (isinstance(values, np.ndarray) and np.isinf(values).any()):
            raise ProbregError(
                f"{name!r} is set to a missing or infinite value. Give it a real one."
            )
        columns[name] = values
    for note in extrapolation(design, columns):
        warn(note)
    return [{name: values[at] for name, values in columns.items()} for at in range(len(settings))]


@dataclass(frozen=True, eq=False, kw_only=True)
class Linear(Averager):
    """Average rows of the design, of which a fit's averages are a linear function."""

    fit: Fit

    def estimate(self, rows: np.ndarray, level: float) -> np.ndarray:
        """(rows, 3): each one's value and bounds. NaN where unidentified."""
        predictive = self.fit.predictive(as_inputs(self.fit, rows))
        found = np.vstack([predictive.mean(), predictive.interval(level)])
        return np.where(identified(self.fit, rows), found, np.nan).T

    def draws(self, rows: np.ndarray) -> np.ndarray:
        found = self.fit.require_draws("draws").at(as_inputs(self.fit, rows))[0]
        return np.where(identified(self.fit, rows)[:, None], found, np.nan)


Averages = Linear | ByDraws


def averager_for(
    fit: Fit, rough: bool = False, by: Subgroups = ALL_ROWS, scale: str = "model"
) -> Averages:
    if scale == "model" and fit.family.is_additive:
        return Linear(fit.design, by, fit=fit)
    return ByDraws(fit, by, fit.chain_for(scale), rough, delta_method=not rough)


def identified(fit: Fit, rows: np.ndarray) -> np.ndarray:
    if len(fit.kept) == len(fit.design.names):
        return np.ones(len(rows), dtype=bool)
    return fit.design.rank.identifies(rows[:, :-1])


def as_inputs(fit: Fit, rows: np.ndarray, weight: float = 1.0) -> Inputs:
    """An `Averager`'s rows, as a fit predicts them."""
    return Inputs(rows[:, fit.kept], rows[:, -1], np.full(len(rows), weight))


def warn_of_gaps(fit: Fit, estimates: np.ndarray) -> None:
    if len(fit.kept) < len(fit.design.names) and (count := int(np.isnan(estimates).sum())):
        warn_unidentified(fit.design, count)


def estimate(fit: Fit, rows: np.ndarray, level: float, quiet: bool = False) -> pd.DataFrame:
    """The value and interval of each row of a rough averager's, as plots take them."""
    found = averager_for(fit, rough=True).estimate(rows, level)
    if not quiet:
        warn_of_gaps(fit, found[:, 0])
    return pd.DataFrame(found, columns=INTERVAL)
