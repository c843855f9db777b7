"""Rank fits by how well they predict left-out rows."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.comparison.kinds import question_of
from probreg.comparison.names import all_quoted, quoted
from probreg.comparison.same_rows import require_same_counts, require_same_rows
from probreg.design.held_out import By, HeldOut, holds
from probreg.design.passes import collect
from probreg.fits import Fit
from probreg.fits.uncertainty import Inputs
from probreg.formula.expressions import Column
from probreg.formula.outcome import outcome_slope
from probreg.scoring.leave_one_out import loo_of_groups, predicted, quiet_loo, total
from probreg.support.errors import ProbregError, listing

_LEAST_ROWS = 2
_ONE_QUANTILE = (
    "a fit of a quantile compares only with fits of the same quantile of the same outcome"
)


class Ranking(NamedTuple):
    """The table, best first; notes on how to read it; and the rows that it leaves out."""

    table: pd.DataFrame
    notes: list[str]
    left_out: pd.Index


def groups_of(fits: Mapping[str, Fit], by: By) -> HeldOut:
    """From the first fit that has them."""
    return HeldOut.of(
        max((fit.design for fit in fits.values()), key=lambda each: holds(each, by)), by
    )


def rank(fits: Mapping[str, Fit], held: HeldOut | None = None) -> Ranking:
    scored = {name: fit for name, fit in fits.items() if fit.has_intervals}
    if not scored:
        raise ProbregError(
            "A mode has no predictive distribution to rank. Use `sample()` or `mle()`."
        )
    # A mode may be the one fit that has the groups.
    lenders = {name: fit for name, fit in fits.items() if held and holds(fit.design, held.name)}
    counted = {name: fit for name, fit in (scored | lenders).items() if _is_counted(fit)}
    if counted:
        require_same_counts(counted)
    if not counted or len(counted) < len(scored | lenders):
        rest = {name: fit for name, fit in (scored | lenders).items() if name not in [*counted][1:]}
        require_same_rows(rest, "Ranking")
    notes = []
    if modes := [name for name in fits if name not in scored]:
        notes.append(
            f"Not ranked, since a mode has no predictive distribution: {all_quoted(modes)}."
        )
    scored, apart = _of_one_question(scored)
    if apart:
        notes.append(f"Not ranked, since {_ONE_QUANTILE}: {all_quoted(apart)}.")
    densities = [name for name, fit in scored.items() if not _has_atoms(fit)]
    if 0 < len(densities) < len(scored):
        scored = {name: fit for name, fit in scored.items() if name not in densities}
        if len(scored) == 1:
            raise ProbregError(
                f"The fit {all_quoted(scored)} gives some outcomes a probability, which can't be "
                f"ranked against the density of {all_quoted(densities)}. Compare fits of one kind."
            )
        notes.append(
            "Not ranked, since a density can't be compared with the probability that the others "
            f"give some outcomes: {all_quoted(densities)}."
        )
    names, first = pd.Index(scored, name="fit"), next(iter(scored.values()))
    loos = [
        loo_of_groups(fit, held.on(fit.design)) if held else quiet_loo(fit)
        for fit in scored.values()
    ]
    pointwise, unit = (
        np.array([each.pointwise.to_numpy() for each in loos]),
        "group" if held else "row",
    )
    groupings = [[each.label for each in fit.design.groups] for fit in scored.values()]
    unshared = [
        label for own in groupings for label in own if any(label not in each for each in groupings)
    ]
    if unshared and not held:
        notes.append(
            "Each row is predicted with the help of the rest of its group. To rank the fits for "
            f"new groups, use compare(fits, by={quoted(unshared[0])})."
        )
    notes += _what_is_predicted(scored, held)
    outcomes = {fit.design.formula.outcome.expression.key for fit in scored.values()}
    if len(outcomes) > 1 and not all(map(_is_counted, scored.values())):
        for each, (name, fit) in zip(pointwise, scored.items(), strict=True):
            logs = _log_jacobian(name, fit)
            each += np.bincount(_codes(held), logs) if held and np.ndim(logs) else logs
        notes.append(f"All are scored on the scale of {first.design.formula.outcome.columns[0]}.")

    unscored = np.isnan(pointwise)
    ranked = (~unscored).sum(axis=1) >= _LEAST_ROWS
    common = ~unscored[ranked].any(axis=0)
    if not ranked.any() or common.sum() < _LEAST_ROWS:
        raise ProbregError(
            f"Too few {unit}s can be predicted from the others by every fit. "
            f"Use more {unit}s or fewer terms."
        )
    if not ranked.all():
        notes.append(
            f"Not ranked, since too few {unit}s can be predicted from the others: "
            f"{all_quoted(names[~ranked])}."
        )
    left_out = loos[0].pointwise.index[~common]
    if len(left_out):
        rows, them = (unit, "it") if len(left_out) == 1 else (f"{unit}s", "them")
        notes.append(
            f"Ranked on the {common.sum():,} of {len(common):,} {unit}s that every fit can score. "
            f"Left out: {rows} {listing(left_out)}, since "
            f"{all_quoted(names[ranked & unscored.any(axis=1)])} can't predict {them} from the "
            "others."
        )
    if unscored.any():
        pointwise = pointwise[np.ix_(ranked, common)]
    best = pointwise[pointwise.sum(axis=1).argmax()]
    sums = [(*total(each), *total(each - best)) for each in pointwise]
    table = pd.DataFrame(np.nan, names, ["elpd", "se", "elpd_diff", "diff_se", "weight"])
    table.loc[ranked] = np.column_stack([sums, stacking_weights(pointwise)])
    return Ranking(table.sort_values("elpd", ascending=False, kind="stable"), notes, left_out)


def _of_one_question(fits: dict[str, Fit]) -> tuple[dict[str, Fit], list[str]]:
    """The fits of the mean if there are several, or else the most that share a quantile."""
    sets: dict[tuple, dict[str, Fit]] = {}
    for name, fit in fits.items():
        sets.setdefault(question_of(fit), {})[name] = fit
    chosen = sets[()] if len(sets.get((), ())) > 1 else max(sets.values(), key=len)
    if len(chosen) == 1 < len(sets):
        raise ProbregError(
            f"The fits {all_quoted(fits)} answer different questions, so they can't be ranked: "
            f"{_ONE_QUANTILE}."
        )
    return chosen, [name for name in fits if name not in chosen]


def _what_is_predicted(fits: dict[str, Fit], held: HeldOut | None) -> Iterator[str]:
    if (family := next(iter(fits.values())).family).quantile:
        yield f"The score is that of the {family.label}'s pinball loss."
    serial = [name for name, fit in fits.items() if fit.design.series]
    if held or not serial:
        return
    others = [name for name in fits if name not in serial]
    said = predicted(fits[serial[0]])
    yield f"In {all_quoted(serial)}, {said[0].lower()}{said[1:]}" if others else said
    if others:
        yield (
            f"Without a correlation ({all_quoted(others)}), a row is scored with both its "
            "neighbours still in the fit, which flatters a flexible curve or a group's own line."
        )


def _codes(held: HeldOut) -> np.ndarray:
    return np.concatenate(collect(held.design, "Ranking", held.codes))


def _is_counted(fit: Fit) -> bool:
    return fit.family.is_linked and fit.family.predicts != "mean"


def _has_atoms(fit: Fit) -> bool:
    if fit.family.is_additive or fit.family.is_linked:
        return _is_counted(fit)
    block, point = fit.design.dense("Ranking"), fit.point
    return bool(
        point.outcomes.is_atom(block.y[:, None], *point.at(Inputs.of(block, fit.kept))).any()
    )


def _log_jacobian(name: str, fit: Fit) -> np.ndarray | float:
    design, outcome = fit.design, fit.design.formula.outcome
    if isinstance(outcome.expression, Column):
        return 0.0
    if (
        not _is_counted(fit)
        and len(outcome.columns) == 1
        and design.formula.used[outcome.columns[0]] == "number"
    ):
        spread = float(np.ptp(design.rows.columns[outcome.columns[0]])) or 1.0
        work = partial(outcome_slope, design.encoder, spread)
        slope = np.concatenate(collect(design, "Ranking", work))
        if (slope > 0).all() or (slope < 0).all():
            return np.log(np.abs(slope))
    raise ProbregError(
        f"The outcome of {quoted(name)}, {outcome.label!r}, isn't a smooth, monotone function of "
        "one column, so it can't be put on the others' scale. Use one outcome."
    )


def stacking_weights(pointwise: np.ndarray) -> np.ndarray:
    """The mixture of the fits that predicts left-out rows best (Yao and others, 2018)."""
    from scipy.optimize import minimize

    density, count = pointwise - pointwise.max(axis=0), len(pointwise)
    np.exp(density, out=density)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        mixed = weights @ density + 1e-12
        return -np.log(mixed).mean(), -(density @ (1 / mixed)) / len(mixed)

    found = minimize(
        loss,
        np.full(count, 1 / count),
        jac=True,
        method="SLSQP",
        bounds=[(0, 1)] * count,
        constraints={"type": "eq", "fun": lambda weights: weights.sum() - 1},
        options={"ftol": 1e-12, "maxiter": 200},
    ).x.clip(0)
    return found / found.sum()
