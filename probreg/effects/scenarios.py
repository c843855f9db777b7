"""The one mechanism behind slopes, contrasts and inverse prediction.

Set some inputs, leave the others as they are in the data, and average the design's rows. Every
answer is then a linear combination of the coefficients, for which any fit gives an interval.
Where the mean isn't the linear predictor, the rows' predictions are averaged for each draw instead.
"""

from collections.abc import Iterator, Mapping
from itertools import product

import numpy as np
import pandas as pd

from probreg.data.columns import Rows, Values, as_frame
from probreg.design.design import Design
from probreg.effects.among_groups import AmongGroups
from probreg.effects.averages import Averager as Averager
from probreg.effects.averages import Setting as Setting
from probreg.effects.by_draws import ByDraws
from probreg.effects.inputs import require_input
from probreg.effects.linear import Linear as Linear
from probreg.effects.linear import as_inputs as as_inputs
from probreg.effects.linear import identified as identified
from probreg.effects.subgroups import ALL_ROWS, Subgroups
from probreg.effects.through_link import Linked, is_nearly_linear
from probreg.fits import Fit
from probreg.fits.base import INTERVAL
from probreg.fits.new_rows import as_groups, extrapolation, unseen_note, warn_unidentified
from probreg.formula.groups import GroupCoder, labels_of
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
    for coder, rows in _grouped(design, columns):
        if unseen := coder.unseen(rows):
            warn(unseen_note(coder.label, unseen))
    return [{name: values[at] for name, values in columns.items()} for at in range(len(settings))]


def _grouped(design: Design, columns: dict[str, Values]) -> Iterator[tuple[GroupCoder, Rows]]:
    """The groupings whose levels these columns name."""
    for coder in design.groups:
        if all(name in columns for each in coder.grouping.variables for name in each.columns):
            yield coder, Rows(columns, pd.RangeIndex(len(next(iter(columns.values())))))


def refuse_two_new_groups(design: Design, before: list[Setting], after: list[Setting]) -> None:
    """An average row has room for one new group, whose effect would cancel."""
    both = {
        name: np.array([each[name] for each in (*before, *after)])
        for name in before[0].keys() & after[0]
    }
    for coder, rows in _grouped(design, both):
        first, second = np.split(labels_of(coder.grouping, rows, design.encoder.states)[0], 2)
        if ((coder.codes(rows).reshape(2, -1) < 0).all(axis=0) & (first != second)).any():
            raise ProbregError(
                f"Both sides name a {coder.label} that the fit never saw. Correct them or, to "
                'compare two new groups, subtract their `predictive_draws(kind="mean")`.'
            )


Averages = Linear | ByDraws


def averager_for(
    fit: Fit,
    rough: bool = False,
    by: Subgroups = ALL_ROWS,
    scale: str = "model",
    groups: str = "typical",
) -> Averages:
    if scale == "link" or (scale == "model" and fit.family.is_additive):
        return linear_for(fit.on_link, by, groups)
    mode = as_groups(groups) if fit.design.groups else "typical"
    if fit.family.is_linked:
        is_narrow = is_nearly_linear(fit)
        delta_method = is_narrow and not rough and mode != "new"
        return Linked(
            fit,
            by,
            fit.chain_for(scale),
            mode,
            rough,
            delta_method=delta_method,
            is_narrow=is_narrow,
        )
    return ByDraws(
        fit, by, fit.chain_for(scale), mode, rough, delta_method=not rough and mode == "typical"
    )


def usual_groups(fit: Fit) -> str:
    """Through a link, a group whose effects are zero doesn't stand for the average."""
    return "known" if fit.family.is_linked else "typical"


def linear_for(fit: Fit, by: Subgroups, groups: str) -> Linear:
    if (mode := as_groups(groups)) == "typical" or not fit.design.groups:
        return Linear(fit.design, by, fit=fit)
    return AmongGroups(fit.design, by, fit=fit, groups=mode)


def warn_of_gaps(fit: Fit, estimates: np.ndarray) -> None:
    if len(fit.kept) < len(fit.design.names) and (count := int(np.isnan(estimates).sum())):
        warn_unidentified(fit.design, count)


def estimate(fit: Fit, rows: np.ndarray, level: float, quiet: bool = False) -> pd.DataFrame:
    """The value and interval of each row of a rough averager's, as plots take them."""
    found = averager_for(fit, rough=True).estimate(rows, level)
    if not quiet:
        warn_of_gaps(fit, found[:, 0])
    return pd.DataFrame(found, columns=INTERVAL)
