"""Inverse prediction: the input at which the mean outcome reaches a target."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from probreg.design.design import Design
from probreg.design.passes import on_sample
from probreg.design.sources import Partitioned
from probreg.effects import scenarios, shapes
from probreg.effects.among_groups import AmongGroups, DrawnLine
from probreg.effects.by_draws import ByDraws
from probreg.effects.inputs import is_continuous, require_input
from probreg.effects.remoteness import warn_if_remote
from probreg.effects.roots import Curve, solutions_of, with_turning_points
from probreg.effects.scenarios import Averager, Averages, Linear, Setting, averager_for
from probreg.effects.through_link import Linked
from probreg.fits import Fit
from probreg.fits.base import INTERVAL, require_fit
from probreg.fits.new_rows import extrapolation
from probreg.formula.chain import Chain
from probreg.support import arguments, limits
from probreg.support.errors import ProbregError, listing, quietly, warn
from probreg.support.formatting import plain

_POINTS_PER_CYCLE = 12
_REACH = 1e6  # times the data's range, beyond which a bound counts as infinite
_MOST_PASSES, _SETTLED = 5, 1e-7  # of the data's range

Along = Callable[[float], np.ndarray]  # from a point to the average row there
Search = tuple[list[tuple[float, float, float]], np.ndarray, np.ndarray]  # solutions, x, outcome


def solve(
    fit: Fit,
    var: str,
    target: ArrayLike,
    at: Mapping[str, object] | None = None,
    level: float = 0.95,
    scale: str = "model",
    kind: str = "mean",
    groups: str = "known",
) -> pd.DataFrame:
    """Every value of `var` at which the predicted mean equals `target`, with an interval.

    The interval holds the values at which the mean could be the target (Fieller's method), so it
    is unbounded when the slope may be zero. With no solution the table is empty, and a warning
    gives the nearest outcome that the model reaches.

    Parameters
    ----------
    target
        A number, or several, which then label the rows.
    at
        Values of other inputs. The prediction is averaged over the data for those not given.
    scale
        "original" gives the target of a transformed outcome in its column's own units, as the
        `median` of `predict`. "link" gives it as a linear predictor. Under a log link a
        posterior's curve is its median.
    kind
        "observation" is calibration: the target is one measured outcome, and the interval holds
        the inputs whose prediction intervals contain it. `at` must then set every other input.
    groups
        As in `predict`.
    """
    design, level = require_fit(fit).design, arguments.probability("level", level)
    is_calibration = arguments.one_of("kind", kind, ("mean", "observation")) == "observation"
    if is_calibration and fit.family.is_linked:
        raise ProbregError(
            f'`solve` has no kind="observation" for the {fit.family.label} family. Use '
            '`predict(kind="observation")` along the input, and see where its intervals hold the '
            "target."
        )
    fit = fit.on_link if scale == "link" else fit
    given, chain = scenarios.combinations(at), fit.chain_for(scale)
    if not is_continuous(design, require_input(design, var)) or var in given[0]:
        raise ProbregError(
            f"{var!r} must be a numeric input that `at` doesn't set. For a factor, use `contrast`."
        )
    targets = [arguments.finite("target", each) for each in np.ravel(np.array(target, object))]
    limits.require(len(targets) * len(given), limits.SCENARIOS, "targets", "List fewer values.")
    goals = [_goal(fit, chain, each) for each in targets]
    averager, measure = _method(fit, var, given[0], level, groups, is_calibration)
    settings = scenarios.converted(design, given)
    # This refuses a bad setting aloud.
    averager.rows([setting | {var: design.ranges[var][1]} for setting in settings])
    found, labels, reached = [], [], []
    grids = _grids(design, var, is_costly=isinstance(averager, Linked))
    for label, setting in zip(given, settings, strict=True):
        on_dask = isinstance(design.source, Partitioned)
        along = cache(_or_nan(averager, var, setting))  # the targets share one grid
        for each, goal in zip(targets, goals, strict=True):
            search = partial(_search, measure, grids, goal)
            if on_dask and isinstance(averager, Linear) and not averager.is_separable(var, setting):
                solutions, x, outcome = _through_sample(search, averager, var, setting)
            else:
                solutions, x, outcome = search(along)
            if not solutions:
                warn(_no_solution(var, each, x, chain.undo(outcome)))
            found += solutions
            labels += [label | ({"target": each} if np.ndim(target) else {})] * len(solutions)
            reached += [setting | {var: solution[0]} for solution in solutions]
    table = pd.DataFrame(found, columns=INTERVAL, dtype=float)
    for note in extrapolation(design, {var: table["estimate"]}):
        warn(note)
    warn_if_remote(design, [var], reached)
    return table.set_axis(scenarios.index_of(labels, var)) if labels and labels[0] else table


def _method(
    fit: Fit, var: str, at: Setting, level: float, groups: str, is_calibration: bool
) -> tuple[Averages, Curve]:
    """What gives the average at each point, and what turns those into estimates and bounds."""
    design, averager = fit.design, averager_for(fit, groups=groups)
    known = {var, *at, *design.formula.labels * (groups != "known")}
    if is_calibration:
        _require_one_row(fit, known)
        return scenarios.linear_for(fit, averager.by, groups), partial(
            _of_an_observation, fit, level
        )
    is_one_row = known >= {*design.formula.inputs} and not (design.groups and groups == "new")
    if fit.family.is_linked and is_one_row and not fit.is_posterior:
        averager = averager_for(fit, scale="link", groups=groups)
        return averager, partial(_through_link, fit, partial(averager.estimate, level=level))
    if isinstance(averager, ByDraws):  # far from the data, the mean is nothing like linear
        averager = replace(averager, delta_method=False)
    if isinstance(averager, Linked):
        averager = replace(averager, few_rows=True)
    if isinstance(averager, AmongGroups) and DrawnLine.suits(averager, var):
        averager = DrawnLine(design, fit=averager.fit, groups=averager.groups)
    return averager, partial(averager.estimate, level=level)


def _goal(fit: Fit, chain: Chain, target: float) -> float:
    """The target on the model's scale."""
    goal, (low, high) = float(chain.apply(target)), np.sort(chain.undo([-np.inf, np.inf]))
    if fit.family.is_linked:
        is_share = fit.family.predicts == "probability"
        if not 0 < target < (1 if is_share else np.inf):
            what = "a probability, between 0 and 1" if is_share else "a mean, above 0"
            raise ProbregError(
                f'`target` must be {what}; got {target:g}. For its link, use scale="link".'
            )
    if not (low <= target <= high and np.isfinite(goal)):
        raise ProbregError(
            f"`target` must lie between {low + 0:g} and {high + 0:g} for the outcome "
            f"{fit.design.formula.outcome.label!r}; got {target:g}."
        )
    return goal


def _require_one_row(fit: Fit, known: set[str]) -> None:
    formula = fit.design.formula
    if unset := [name for name in formula.inputs if name not in known]:
        raise ProbregError(
            f"One observation has its own {listing(unset)}. Give the value in `at`, or use "
            'kind="mean" to average over the data.'
        )
    fit.family.require_outcomes("new outcomes")
    if formula.sigma and formula.sigma.inputs:
        raise ProbregError(
            f"`solve` for an observation takes one sigma, and this fit has sigma="
            f'{formula.sigma.text!r}. Use `predict(kind="observation")` along the input, and see '
            "where its intervals hold the target."
        )
    if formula.weights:
        warn(f"The observation is taken to have weight 1 in {formula.weights!r}.")


def _through_link(fit: Fit, on_link: Curve, rows: np.ndarray) -> np.ndarray:
    """One row's mean and bounds are exactly those of its linear predictor, taken through."""
    return fit.point.outcomes.mean(on_link(rows), np.ones((len(rows), 1)))


def _of_an_observation(fit: Fit, level: float, rows: np.ndarray) -> np.ndarray:
    known = np.isfinite(rows).all(axis=1) & scenarios.identified(fit, rows)
    predictive = fit.predictive(scenarios.as_inputs(fit, np.nan_to_num(rows)))
    found = np.vstack([predictive.mean(), predictive.interval(level, observation=True)])
    return np.where(known, found, np.nan).T


def _grids(design: Design, var: str, is_costly: bool) -> list[np.ndarray]:
    """To be searched in turn. A cycle needs a fine one, which covers the data before all else."""
    low, high = design.ranges[var]
    terms = (averager := Averager(design)).reading([var])
    is_plain = all(term.inputs == (var,) and averager.is_straight(term, var) for term in terms)
    if is_costly and is_plain and not any(var in each.columns for each in design.formula.varying):
        # Each draw's curve is then monotone, so a few points bracket every crossing.
        return [_grid(low, high, inner=13, outer=18, for_logs=0)]
    if not (periods := shapes.periods(design, var)):
        return [_grid(low, high)]
    count = max(int(_POINTS_PER_CYCLE * (high - low) / min(periods)), 120)
    limits.require(count, 5 * limits.SCENARIOS, "points to follow the cycle", "Use `predict`.")
    return [np.linspace(low, high, count), np.linspace(2 * low - high, 2 * high - low, 3 * count)]


def _grid(
    low: float, high: float, inner: int = 121, outer: int = 50, for_logs: int = 30
) -> np.ndarray:
    """So many points within the data, beyond each end, and between the data and zero."""
    outward = (high - low or 1.0) * np.geomspace(0.01, _REACH, outer)
    toward_zero = low * np.geomspace(1e-12, 1, for_logs * (low > 0))
    parts = low - outward, toward_zero, np.linspace(low, high, inner), high + outward
    return np.unique(np.concatenate(parts))


def _or_nan(averager: Averager | Averages, var: str, setting: Setting) -> Along:
    along = averager.along(var, setting)

    def row(x: float) -> np.ndarray:
        try:
            return along(x)
        except ProbregError:  # outside the domain of a log or a root
            return np.nan * along(averager.design.ranges[var][1])

    return row


def _search(measure: Curve, grids: list[np.ndarray], goal: float, along: Along) -> Search:
    def curve(x: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"), quietly():
            rows = np.array([along(each) for each in x])
            return measure(rows).T - goal

    for grid in grids:
        x = with_turning_points(curve, grid)
        values = curve(x)
        if solutions := solutions_of(curve, x, values):
            break
    return solutions, x, values[0] + goal


def _through_sample(
    search: Callable[[Along], Search], averager: Averager, var: str, setting: Setting
) -> Search:
    """Solve in a few passes where each value of `var` needs its own average, as in log(x + z).

    Search the sample's curve, corrected by its gap from the whole table's. One pass finds the gap
    on the grid, and each later one finds it at the last answers, until they settle.
    """
    whole = _or_nan(averager, var, setting)
    rough = _or_nan(Averager(on_sample(averager.design)), var, setting)
    gaps: dict[float, np.ndarray] = {}
    low, high = averager.design.ranges[var]
    wanted = _grid(low, high)
    for _ in range(_MOST_PASSES):
        with np.errstate(all="ignore"):
            averager.prepare([setting | {var: x} for x in wanted])
            gaps |= {x: whole(x) - rough(x) for x in wanted}
        knots = np.array(sorted(gaps))
        found = search(partial(_corrected, rough, knots, np.array([gaps[x] for x in knots])))
        answers = np.setdiff1d(found[1], _grid(low, high)).tolist()  # the turning points
        answers += [x for x in np.ravel(found[0]) if np.isfinite(x)]
        settled = _SETTLED * (high - low)
        wanted = np.array([x for x in answers if np.abs(knots - x).min() > settled])
        if not len(wanted):
            break
    return found


def _corrected(rough: Along, knots: np.ndarray, gaps: np.ndarray, x: float) -> np.ndarray:
    at = int(np.searchsorted(knots, x))
    if knots[at] == x:
        return rough(x) + gaps[at]
    share = (x - knots[at - 1]) / (knots[at] - knots[at - 1])
    return rough(x) + (1 - share) * gaps[at - 1] + share * gaps[at]


def _no_solution(var: str, target: float, x: np.ndarray, outcome: np.ndarray) -> str:
    if np.isnan(outcome).all():
        return f"The fit can't identify the effect of {var}, so there is no solution."
    nearest = np.nanargmin(np.abs(outcome - target))
    return (
        f"No value of {var} gives a prediction of {plain(target, 6)}. The nearest is "
        f"{plain(outcome[nearest], 4)}, at {var} = {plain(x[nearest], 4)}."
    )
