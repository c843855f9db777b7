"""Do neighbouring rows share their noise? The Durbin-Watson test, in the table's order."""

import numpy as np
from scipy import special

from probreg.checks.finding import ALPHA, Finding
from probreg.checks.residuals import Residuals

LEAST_CORRELATION = 0.1


def check(residuals: Residuals) -> Finding:
    steps, data = np.diff(residuals.block.y), residuals.fit.design.reduction
    # A steady trend in time is sorted too, but then the model explains nearly all of it.
    fit = residuals.fit
    noise = fit.sigma if fit.family.is_additive else residuals.table["residual"].std()
    unexplained = noise > 0.3 * data.noise_scale
    if unexplained and ((steps >= 0).all() or (steps <= 0).all()):
        return Finding.skipped("The rows are sorted by the outcome, so their order shows nothing.")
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
        "If the rows are in time order, add a trend, a season or the previous outcome; if they come"
        f" in {'further ' * bool(beyond)}groups, add `(1 | g)` for the column g that names them; "
        "if they are sorted by a predictor, see linearity.",
    )
