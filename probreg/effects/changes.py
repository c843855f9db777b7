"""Slopes and contrasts: a variable's whole effect, across all the terms that it is in."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from probreg.design.design import Design
from probreg.effects import scenarios
from probreg.effects.averages import MOST_OVERSHOOT, Averager, Moved, Pair
from probreg.effects.by_draws import ByDraws
from probreg.effects.inputs import is_continuous, levels_of, require_input
from probreg.effects.ratios import Ratios, from_logs, ratio_name
from probreg.effects.relative import Relative
from probreg.effects.remoteness import warn_if_remote
from probreg.effects.scenarios import Averages, Setting, averager_for, converted
from probreg.effects.subgroups import By, subgroups
from probreg.fits import Fit
from probreg.fits.base import INTERVAL, require_fit
from probreg.formula.expressions import Column
from probreg.formula.outcome import as_logarithm
from probreg.support import arguments, limits
from probreg.support.errors import ProbregError, warn
from probreg.support.formatting import plain


def slope(
    fit: Fit,
    var: str,
    at: Mapping[str, object] | None = None,
    level: float = 0.95,
    *,
    by: By = None,
    step: float | str | None = None,
    scale: str = "model",
    draws: bool = False,
    groups: str = "known",
) -> pd.DataFrame:
    """The change in the predicted outcome per unit of `var`: `estimate`, `lower`, `upper`.

    Parameters
    ----------
    var
        An input column. For a factor, each level is compared with the reference. A jump, as
        from ``I(x > 5)``, is no part of a slope: `contrast` or `step` measures it.
    at
        Values given to every row, such as ``{"mom_hs": [0, 1]}``; there is one result per
        combination. The slope is averaged over the data's values of the inputs not given.
    by
        Subgroups, each averaged over its own rows: an input's name or a list of them, cut points
        such as ``{"age": [30, 60]}``, or a Series on the table's index.
    step
        In place of the derivative, the change when `var` rises by this much in every row: a
        number, or a percentage such as ``"10%"``.
    scale
        "original" gives changes in a transformed outcome's own column, as `predict`'s `median`.
        "link" gives changes in the linear predictor.
    draws
        Give results × draws, from the posterior or the sampling distribution.
    groups
        As in `predict`. If the slope varies by group, "known" averages these groups' own slopes,
        "typical" gives the population's, and "new" that of one more group: its
        estimate is averaged over groups, and its interval holds their spread.

    Notes
    -----
    With a log outcome there are also `percent` columns: the change in the outcome's own column
    when `var` rises by `step`, or by one whole unit. It is NaN outside a function's domain.
    When `var` enters through a logarithm, there are `elasticity` columns too: the percentage
    change per 1% of `var`. Under a shifted logarithm both are taken at the average prediction.

    Under a link, the same step gives `odds_ratio` (logit), `hazard_ratio` (cloglog), `rate_ratio`
    (counts, per unit of exposure) or `ratio` (of gamma means) columns. A ratio is within a row and
    its group; where the rows' differ, it is their geometric mean. Under a log link a posterior's
    `estimate` is its median, since a few draws can dominate the mean. An MLE's interval is the
    delta method's unless that link would skew it; it then comes from simulated coefficients.
    """
    design, level = require_fit(fit).design, arguments.probability("level", level)
    require_input(design, var)
    given, averager = scenarios.combinations(at), _averager(fit, by, scale, draws, groups)
    if not is_continuous(design, var):
        if var in given[0] or step is not None:
            raise ProbregError(
                f"{var!r} is a factor, so it takes no `step` and `at` can't set it. Use "
                "`contrast` for two levels."
            )
        reference, *others = levels_of(design, var)
        given = [setting | {var: other} for setting in given for other in others]
        base = converted(design, [{var: reference}])[0]
        pairs = [(each | base, each) for each in converted(design, given)]
        table = _changes(fit, averager, groups, pairs, [var], level, draws)
        return _labelled(table, averager, scenarios.index_of(given, var))

    settings = converted(design, given)
    if step is not None:
        pairs = [stepped(each, var, move := _as_move(step)) for each in settings]
        _warn_of_overshoot(design, var, move, settings)
        table = _changes(fit, averager, groups, pairs, [var], level, draws)
    else:
        warn_if_remote(design, [var], settings, averager.by)
        table = _table(averager, averager.derivatives(var, settings), level, draws)
        if not draws and (name := ratio_name(fit)):
            ratios = Ratios.of(fit, averager.by, groups, level)
            table[_named(name)] = from_logs(
                ratios.logs(_unit_steps(ratios.averager, var, settings))
            )
            if fit.family.link == "log" and enters_as_logarithm(design, var):
                per_log = ratios.averager.derivatives(var, settings, per_log=True)
                table[_named("elasticity")] = ratios.logs(per_log)
        start, has_percent = partial(averager.rows, settings), fit.family.is_additive and not draws
        relative = Relative.of(averager, level, start) if has_percent else None
        if relative:
            table[_named("percent")] = relative.percent(_unit_steps(averager, var, settings))
        if relative and enters_as_logarithm(design, var):
            per_log = averager.derivatives(var, settings, per_log=True)
            table[_named("elasticity")] = relative.elasticity(per_log)
    return _labelled(table, averager, scenarios.index_of(given, var))


def contrast(
    fit: Fit,
    before: Mapping[str, object] | pd.DataFrame,
    after: Mapping[str, object] | pd.DataFrame,
    level: float = 0.95,
    *,
    by: By = None,
    scale: str = "model",
    draws: bool = False,
    groups: str = "known",
) -> pd.DataFrame:
    """The change in the predicted outcome when inputs go from `before` to `after`.

    Each is a dict of values by column, or a table. Lists give one row per position. Inputs that
    a side doesn't set keep their values in the data, and the change is averaged over its rows.
    With a log outcome there are also `percent` columns, and under a link those of a ratio.
    `by`, `scale`, `draws` and `groups` are
    as in `slope`.
    """
    design, level = require_fit(fit).design, arguments.probability("level", level)
    sides = [_side(design, before, "before"), _side(design, after, "after")]
    lengths = {len(values) for side in sides for values in side.values()} | {1}
    if len(lengths) > 2 or not any(sides):
        raise ProbregError(
            "`before` and `after` need values for some input, in lists of one length."
        )
    old, new = (converted(design, _by_position(side, max(lengths))) for side in sides)
    averager, pairs = _averager(fit, by, scale, draws, groups), list(zip(old, new, strict=True))
    if groups == "known":
        scenarios.refuse_two_new_groups(design, old, new)
    changed = [
        name for name in sides[0] | sides[1] if any(a.get(name) != b.get(name) for a, b in pairs)
    ]
    table = _changes(fit, averager, groups, pairs, changed, level, draws)
    return _labelled(table, averager, pd.RangeIndex(len(pairs)))


def stepped(setting: Setting, name: str, move: Moved) -> Pair:
    return setting, setting | {name: move.apply(setting[name]) if name in setting else move}


def _as_move(step: float | str) -> Moved:
    if isinstance(step, str) and (percent := re.fullmatch(r"\s*([-+]?\d*\.?\d+)\s*%\s*", step)):
        if float(percent[1]) <= -100:
            raise ProbregError(f"A `step` of {step} leaves nothing. Give one above -100%.")
        return Moved(float(percent[1]) / 100, relative=True)
    return Moved(arguments.finite("step", step))


def _warn_of_overshoot(design: Design, name: str, move: Moved, settings: list[Setting]) -> None:
    (low, high), averager = design.ranges[name], Averager(design)
    reached = move.apply(
        np.array([each.get(name, end) for each in settings for end in (low, high)])
    )
    beyond = max(reached.max() - high, low - reached.min())
    terms = averager.reading([name])
    if beyond > MOST_OVERSHOOT * (high - low) and not all(
        averager.is_straight(term, name, move.relative) for term in terms
    ):
        warn(
            f"This step carries {name} as far as {plain(beyond)} beyond the data's range, where "
            "its curve is a guess. Take a smaller step, or choose the rows with `by=`."
        )


def _averager(fit: Fit, by: By, scale: str, draws: bool, groups: str) -> Averages:
    found = averager_for(fit, by=subgroups(fit.design, by), scale=scale, groups=groups)
    return replace(found, every_draw=True) if draws and isinstance(found, ByDraws) else found


def _unit_steps(averager: Averages, name: str, settings: list[Setting]) -> np.ndarray:
    """NaN where one unit more leaves a function's domain."""
    pairs, found = [stepped(each, name, Moved(1.0)) for each in settings], []
    averager.prepare_changes((each, averager.by) for each in pairs)
    for pair in pairs:
        try:
            found.append(averager.changes([pair]))
        except ProbregError:
            found.append(np.nan * averager.changes([({}, {})]))
    return np.concatenate(found)


def _changes(
    fit: Fit,
    averager: Averages,
    groups: str,
    pairs: list[Pair],
    changed: list[str],
    level: float,
    draws: bool,
) -> pd.DataFrame:
    rows = averager.changes(pairs)
    warn_if_remote(averager.design, changed, [side for pair in pairs for side in pair], averager.by)
    table = _table(averager, rows, level, draws)
    start = partial(averager.rows, [before for before, _ in pairs])
    if not draws and (name := ratio_name(fit)):
        ratios = Ratios.of(fit, averager.by, groups, level)
        table[_named(name)] = from_logs(ratios.logs(ratios.averager.changes(pairs)))
    if fit.family.is_additive and not draws and (relative := Relative.of(averager, level, start)):
        table[_named("percent")] = relative.percent(rows)
    return table


def _table(averager: Averages, rows: np.ndarray, level: float, draws: bool) -> pd.DataFrame:
    if draws:
        count = len(rows) * len(averager.fit.require_draws("draws"))
        limits.require(count, limits.DRAW_CELLS, "results × draws", "Ask for fewer results.")
        return pd.DataFrame(averager.draws(rows)).rename_axis(columns="draw")
    return pd.DataFrame(averager.estimate(rows, level), columns=INTERVAL)


def _labelled(table: pd.DataFrame, averager: Averages, index: pd.Index) -> pd.DataFrame:
    """On the settings' `index` and, before it, that of the subgroups that have rows."""
    by = averager.by
    if by.splits:
        groups = np.flatnonzero(averager.present)
        group, setting = np.repeat(groups, len(index)), np.tile(np.arange(len(index)), len(groups))
        table, labels = table.iloc[setting * len(by) + group], by.labels[group]
        if len(index) > 1 or any(index.names):
            levels = [
                each.get_level_values(at)
                for each in (labels, index[setting])
                for at in range(each.nlevels)
            ]
            labels = pd.MultiIndex.from_arrays(levels)
        index = labels
    scenarios.warn_of_gaps(averager.fit, table.iloc[:, 0].to_numpy())
    return table.set_axis(index)


def _side(design: Design, values: object, what: str) -> dict[str, list]:
    """Whole rows of a table set every input, so their other columns can't be misspelt ones."""
    columns, inputs = scenarios.columns_of(values, what), design.formula.inputs
    if not isinstance(values, Mapping) and inputs.keys() <= columns.keys():
        return {name: columns[name] for name in inputs}
    return columns


def _by_position(side: dict[str, list], count: int) -> list[Setting]:
    return [{name: each[at % len(each)] for name, each in side.items()} for at in range(count)]


def enters_as_logarithm(design: Design, name: str) -> bool:
    logs = (as_logarithm(each.expression) for each in design.formula.predictors)
    return any(log and isinstance(log.inner, Column) and log.inner.name == name for log in logs)


def _named(measure: str) -> list[str]:
    return [measure, f"{measure}_lower", f"{measure}_upper"]
