"""Rank fits by how well they predict left-out rows."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from probreg.design.outcome import log_jacobian
from probreg.diagnostics.leave_one_out import quiet_loo, total
from probreg.errors import ProbregError, listing
from probreg.fits import Fit


def require_same_rows(fits: Mapping[str, Fit]) -> None:
    (first_name, first), *others = fits.items()
    rows, columns = first.design.rows, first.design.formula.outcome.columns
    for name, fit in others:
        outcome = fit.design.formula.outcome
        if outcome.columns != columns:
            raise ProbregError(
                f"{first_name} predicts {first.design.formula.outcome.label!r} and {name} predicts "
                f"{outcome.label!r}, so they can't be ranked. Compare models of one outcome."
            )
        theirs = fit.design.rows
        same = fit.nobs == first.nobs and rows.index.equals(theirs.index)
        if not same or not all(
            np.array_equal(rows.columns[each], theirs.columns[each]) for each in columns
        ):
            raise ProbregError(
                f"{first_name} and {name} were fitted to different rows ({first.nobs:,} and "
                f"{fit.nobs:,}), or to rows in another order, so they can't be ranked. Fit both to "
                "one table, after dropping the rows that either finds incomplete."
            )


def rank(fits: Mapping[str, Fit]) -> tuple[pd.DataFrame, list[str]]:
    """The ranking, best first, and notes on how to read it."""
    scored = {name: fit for name, fit in fits.items() if fit.plausible is not None}
    if not scored:
        raise ProbregError(
            "A mode has no predictive distribution to rank. Use `sample()` or `mle()`."
        )
    require_same_rows(scored)
    notes = []
    if modes := [name for name in fits if name not in scored]:
        notes.append(f"Not ranked, since a mode has no predictive distribution: {listing(modes)}.")
    pointwise = np.array([quiet_loo(fit).pointwise.to_numpy() for fit in scored.values()])
    first = next(iter(scored.values())).design
    if len({fit.design.formula.outcome.expression.key for fit in scored.values()}) > 1:
        pointwise += [_jacobian(name, fit) for name, fit in scored.items()]
        notes.append(f"All are scored on the scale of {first.formula.outcome.columns[0]}.")

    hopeless = np.isnan(pointwise).all(axis=0)
    if hopeless.all():
        raise ProbregError("No row can be predicted from the others. Use more rows or fewer terms.")
    if hopeless.any():
        notes.append(
            "No fit can predict these rows, which are left out:"
            f" {listing(first.rows.index[hopeless])}."
        )
    pointwise, rows = pointwise[:, ~hopeless], round(first.n * (~hopeless).mean())
    complete = ~np.isnan(pointwise).any(axis=1)
    if not complete.all():
        withheld = listing(np.array(list(scored))[~complete])
        notes.append(
            f"Withheld, since some rows can't be predicted without themselves: {withheld}."
        )
    table = pd.DataFrame(
        np.nan, pd.Index(scored, name="fit"), ["elpd", "se", "elpd_diff", "diff_se", "weight"]
    )
    if complete.any():
        pointwise = pointwise[complete]
        best = pointwise[pointwise.sum(axis=1).argmax()]
        sums = [(*total(each, rows), *total(each - best, rows)) for each in pointwise]
        table.loc[complete] = np.column_stack([sums, stacking_weights(pointwise)])
    if first.is_sampled:
        notes.append(f"Scaled up from a random sample of {len(first.rows):,} rows.")
    return table.sort_values("elpd", ascending=False, kind="stable"), notes


def _jacobian(name: str, fit: Fit) -> np.ndarray:
    found = log_jacobian(fit.design.encoder, fit.design.rows)
    if found is None:
        raise ProbregError(
            f"The outcome of {name}, {fit.design.formula.outcome.label!r}, isn't a smooth, monotone"
            " function of one column, so it can't be put on the others' scale. Use one outcome."
        )
    return found


def stacking_weights(pointwise: np.ndarray) -> np.ndarray:
    """The mixture of the fits that predicts left-out rows best (Yao and others, 2018)."""
    from scipy.optimize import minimize

    density, count = np.exp(pointwise - pointwise.max(axis=0)), len(pointwise)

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
