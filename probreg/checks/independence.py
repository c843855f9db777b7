"""Do neighbouring rows share their noise? The Durbin-Watson test, in the table's order; or,
if the model has a correlation, what that leaves in the order of time.
"""

from collections.abc import Iterator

import numpy as np
from scipy import special

from probreg.checks.change import Change
from probreg.checks.finding import ALPHA, Finding
from probreg.checks.residuals import LEAST_DF, Residuals
from probreg.data.columns import as_numbers
from probreg.design.label_columns import label_columns
from probreg.fits import Fit
from probreg.fits.pooling import squares_by_row
from probreg.formula.correlation import AR1
from probreg.formula.expressions import column_of

LEAST_CORRELATION, _LAGS = 0.1, (1, 2, 3)


def _of_innovations(residuals: Residuals) -> Finding:
    block, z, parts = residuals.in_time_order()
    assert block.earlier is not None
    series = np.cumsum(np.isinf(block.earlier.gap))
    left = 1 - sum(map(squares_by_row, parts))
    found = []
    for lag in _LAGS:
        at = np.flatnonzero(series[lag:] == series[:-lag])
        if len(at) < 2 * LEAST_DF:
            continue
        # The fit itself makes residuals correlated, by minus the hat matrix.
        absorbed = sum((each[at] * each[at + lag]).sum() for each in parts)
        products = z[at] @ z[at + lag] / (z @ z / left.sum()) + absorbed  # type: ignore[union-attr]
        limit = max(LEAST_CORRELATION, -special.ndtri(ALPHA / 2 / len(_LAGS)) / len(at) ** 0.5)
        found.append((abs(products / len(at)) / limit, products / len(at), limit, lag))
    if not found:
        return Finding.skipped("The series are too short to show what the correlation leaves.")
    excess, value, limit, lag = max(found)
    evidence = f"{value:.2f} at a lag of {lag}; limit ±{limit:.2f}"
    if excess <= 1:
        return Finding.ok(
            value,
            limit,
            f"Beyond the AR(1) correlation, successive rows' residuals are not clearly related "
            f"(at most {evidence}). Lags past {_LAGS[-1]} and other groupings weren't tested.",
        )
    return Finding.warning(
        value,
        limit,
        f"Successive rows' residuals are related in a way that AR(1) misses ({evidence}), so the "
        "intervals and forecasts may be off.",
        "Add a season or a curve in time or, for several series, `(1 | g)` for their own levels.",
    )


def check(residuals: Residuals) -> Finding:
    if residuals.fit.design.series:
        return _of_innovations(residuals)
    steps, data = np.diff(residuals.block.y), residuals.fit.design.reduction
    # A steady trend in time is sorted too, but then the model explains nearly all of it.
    fit = residuals.fit
    noise = fit.sigma if fit.family.is_additive else residuals.table["residual"].std()
    unexplained = noise > 0.3 * data.noise_scale
    if unexplained and ((steps >= 0).all() or (steps <= 0).all()):
        return Finding.skipped("The rows are sorted by the outcome, so their order shows nothing.")
    if name := fit.design.formula.cluster:
        return Finding.skipped(
            f"The errors allow for any relation among the rows of one {name}. Relations between "
            "clusters weren't tested."
        )
    serial = residuals.serial
    df = residuals.df * serial.rows / data.n
    # With ties at the median, the signs of the other residuals needn't balance.
    lopsided = serial.total**2 / serial.rows if residuals.fit.family.interpolates else 0
    statistic, expected = (
        serial.steps / max(serial.squares - lopsided, 1e-300),
        serial.expected_steps / df,
    )
    margin = 2 * max(LEAST_CORRELATION, -special.ndtri(ALPHA / 2) / np.sqrt(df + 2))
    threshold = expected - margin if statistic < expected else expected + margin
    side = "lower" if statistic < expected else "upper"
    evidence = f"Durbin-Watson {statistic:.2f}; {side} limit {threshold:.2f}"
    beyond = " beyond the groups' effects" * bool(fit.design.groups)
    others = "other groupings" if beyond else "groups of rows"
    serial_repair = "`correlation=AR1()`, " * fit.family.reduces
    if abs(statistic - expected) <= margin:
        return Finding.ok(
            statistic,
            threshold,
            f"In the table's order, neighbouring rows' residuals are not clearly related{beyond} "
            f"({evidence}). Other orders, longer lags and {others} weren't tested.",
        )
    return Finding.warning(
        statistic,
        threshold,
        f"In the table's order, neighbouring rows' residuals are correlated{beyond}, at about "
        f"{(expected - statistic) / 2:.2f} ({evidence}), so the intervals can't be taken at face "
        "value.",
        f"If the rows are in time order, add {serial_repair}a trend or a season; if they come"
        f" in {'further ' * bool(beyond)}groups, add `(1 | g)` for the column g that names them; "
        "if they are sorted by a predictor, see linearity.",
        _likely_series(fit) if fit.family.reduces else [],
    )


def _is_time(steps: np.ndarray) -> bool:
    return bool(steps.min() > 0 and np.mean(steps < 1.15 * steps.min()) > 0.7)


def _panels(fit: Fit) -> Iterator[Change]:
    """Several series, if a time starts afresh with each run of rows that share a label."""
    design = fit.design
    if design.groups or design.is_sampled:
        return
    labels = [each for each in label_columns(design) if each.codes.max() < each.levels]
    times = _numeric_inputs(fit) | {
        each.name: each.values[each.codes] for each in labels if each.values is not None
    }
    for each in sorted(labels, key=lambda each: -each.levels):
        starts = np.diff(each.codes) != 0
        for name, values in times.items() if starts.sum() < each.levels else ():
            if _is_time((steps := np.diff(values))[~starts]) and (steps[starts] < 0).any():
                yield Change(correlation=AR1(name, each.name), condition=f"`{name}` is a time")


def _numeric_inputs(fit: Fit) -> dict[str, np.ndarray]:
    formula, rows = fit.design.formula, fit.design.rows
    return {
        name: as_numbers(rows.columns[name], kind)
        for name, kind in formula.inputs.items()
        if kind in ("number", "date") and name not in formula.labels
    }


def _likely_series(fit: Fit) -> list[Change]:
    """Within the innermost groups if their rows are together, and by a time if one is evident."""
    design = fit.design
    rows, by, starts = design.rows, list[str](), np.zeros(len(design.rows) - 1, dtype=bool)
    for coder in sorted(design.groups, key=lambda each: -len(each.levels))[:1]:
        names = [column_of(each.expression) for each in coder.grouping.variables]
        changes = np.diff(coder.codes(rows)) != 0
        if changes.sum() < len(coder.levels) < len(rows) / 2 and all(names):
            by, starts = list(filter(None, names)), changes
    for name, values in _numeric_inputs(fit).items():
        if _is_time(np.diff(values)[~starts]):
            return [Change(correlation=AR1(name, by or None), condition=f"`{name}` is a time")]
    in_order = Change(correlation=AR1(by=by or None), condition="the rows are in time order")
    return [next(_panels(fit), in_order)]
