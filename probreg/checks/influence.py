"""Does the fit hang on a few rows? Cook's distance, and gross outliers."""

import numpy as np
import pandas as pd
from scipy import special

from probreg.checks.change import Change
from probreg.checks.finding import ALPHA, Finding
from probreg.checks.normality import ROW_EFFECTS, has_row_effects
from probreg.checks.question import heavy_tails
from probreg.checks.residuals import Residuals
from probreg.engines.robust.lad import robust_sd
from probreg.fits import Fit
from probreg.fits.working import is_yes_or_no
from probreg.support.errors import listing

LEAST_COOKS = 0.5
LEAST_SHARE = 0.01  # of the residual sum of squares, in one row
MOST_LISTED = 10


def cooks_threshold(residuals: Residuals) -> float:
    """The distance that chance alone seldom gives any row of this design; at least 0.5."""
    (h, own, _), df = residuals.reach, max(residuals.df, 2)
    usable = (own > 0) & ~np.isnan(residuals.table["cooks_distance"].to_numpy())
    slack = np.where(usable, (1 - h) / own.clip(1e-300), np.inf)
    at = np.argsort(slack)[: min(200, usable.sum())]
    distances = LEAST_COOKS * np.geomspace(1, 1e4, 200)
    squares = distances[:, None] * max(residuals.coefficients, 1) * slack[at]
    if residuals.fit.family.is_linked:
        chance = _chance_beyond(residuals, at, squares.T).sum(axis=0)
    else:
        chance = special.betaincc(0.5, (df - 1) / 2, np.minimum(squares / df, 1)).sum(axis=1)
    return float(distances[min((chance > 2 * ALPHA).sum(), len(distances) - 1)])


def _chance_beyond(residuals: Residuals, at: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """That these rows' squared Pearson residuals exceed `squares`. They are far from normal."""
    outcomes = residuals.fit.point.outcomes
    given = residuals.linear[at, None], residuals.block.weights[at, None]
    mean = outcomes.mean(*given)
    reach = np.sqrt(squares * outcomes.variance(mean) / given[1])  # type: ignore[attr-defined]
    return outcomes.cdf(mean - reach, *given) + 1 - outcomes.cdf(mean + reach, *given)  # type: ignore[attr-defined]


def influential(residuals: Residuals) -> pd.DataFrame:
    """The rows that raise the alarm, the most influential first."""
    rows = residuals.extremes
    flagged = rows["cooks_distance"].to_numpy() > cooks_threshold(residuals)
    if residuals.fit.family.reduces or not residuals.fit.family.is_additive:
        z = rows["standardised"].to_numpy()
        beyond_chance = np.abs(residuals.normal_scores(z)) > -special.ndtri(
            ALPHA / 4 / residuals.fit.nobs
        )
        flagged |= beyond_chance & (z**2 > LEAST_SHARE * residuals.df)
    return rows[flagged].sort_values("cooks_distance", ascending=False)


def discounted(residuals: Residuals) -> pd.DataFrame:
    """The outliers to which a robust family gives under half the usual weight."""
    z = residuals.table["standardised"].dropna().to_numpy()
    rows = residuals.extremes
    far = (rows["weight"] < 0.5) & (rows["standardised"].abs() > 2.5 * robust_sd(z, np.ones(1)))
    return rows[far.to_numpy()].sort_values("weight")


def check(residuals: Residuals) -> Finding:
    distances = residuals.extremes["cooks_distance"].dropna()
    threshold = cooks_threshold(residuals)
    if distances.empty:
        return Finding.skipped("Every row has a coefficient to itself.")
    rows, largest = influential(residuals), distances.max()
    if rows.empty:
        what = "the population's coefficients" if residuals.fit.design.groups else "the whole fit"
        message = (
            f"No single row has much sway over {what}: the largest Cook's distance is "
            f"{largest:.3g} (limit {threshold:.3g})."
        )
        if len(far := discounted(residuals)):
            message += f" The fit discounts {rows_in_words(far)}."
        return Finding.ok(largest, threshold, message)
    remedy, changes = "transform the predictor that sets it apart", list[Change]()
    if residuals.fit.family.reduces:
        advice, changes = heavy_tails(residuals.fit)
        remedy = f"use {advice}"
    size = rows["standardised"].abs().max()
    residual, effect = f"{size:.1f} times the noise", " and widens every interval"
    if not residuals.fit.family.is_additive:
        remedy = _remedy(residuals.fit)
        residual, effect = f"a normal score of at least {np.floor(10 * size) / 10:.1f}", ""
    if largest > threshold:
        evidence = f"The fit leans on {rows_in_words(rows)}: Cook's distance reaches {largest:.3g}"
        evidence += f" (limit {threshold:.3g}), and the residual {residual}."
    else:
        evidence = (
            f"The residual of {rows_in_words(rows)} reaches {residual}, which is beyond chance"
        )
        evidence += f"{effect}."
    repair = f"Check for recording errors; if there are none, {remedy}."
    return Finding.warning(largest, threshold, evidence, repair, changes)


def _remedy(fit: Fit) -> str:
    if not fit.family.is_linked:
        return "use a family with heavier tails"
    if is_yes_or_no(fit):
        return "transform the predictor that sets it apart, or steady the fit with a prior"
    if fit.family.parameters or has_row_effects(fit):
        return "transform the predictor that sets it apart, or add one that explains it"
    if fit.family.predicts == "count":
        return 'use `family="negative_binomial"`'
    return f"add {ROW_EFFECTS}"


def rows_in_words(table: pd.DataFrame) -> str:
    shown = listing(table.index[:MOST_LISTED], MOST_LISTED) + (
        " and others" if len(table) > MOST_LISTED else ""
    )
    return f"row {shown}" if len(table) == 1 else f"rows {shown}"
