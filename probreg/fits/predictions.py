"""A fit's predictions for a user's table of rows. The methods of `Fit` document them."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from probreg.design.sources import Partitioned, is_dask
from probreg.fits import original_scale
from probreg.fits.new_rows import NewRows
from probreg.fits.smearing import Smearing
from probreg.fits.uncertainty import Inputs, bounds
from probreg.support import arguments, limits
from probreg.support.errors import ProbregError, warn

if TYPE_CHECKING:
    from probreg.fits.base import Fit

INTERVAL = ["estimate", "lower", "upper"]


def _rows(fit: Fit, new: object, with_noise: bool, groups: str, **options: bool) -> NewRows:
    if new is None and fit.design.is_sampled:
        raise ProbregError(
            f"Only a sample of this fit's {fit.nobs:,} rows is in memory. "
            "Pass the rows that you want as `new`."
        )
    return NewRows.of(fit.design, fit.kept, new, with_noise, groups=groups, **options)


def _counts_successes(fit: Fit) -> bool:
    """Whether a new outcome is a count out of the row's weight, though its mean is a share."""
    return fit.family.predicts == "probability"


def _is_observation(fit: Fit, kind: str) -> bool:
    if arguments.one_of("kind", kind, ("mean", "observation")) == "mean":
        return False
    fit.family.require_outcomes("new outcomes")
    return True


def _smearer(fit: Fit, level: float) -> original_scale.Smearer | None:
    smearing = fit.smearing
    if smearing is None and fit.family.reduces:
        smearing = Smearing.gaussian(fit.design, fit.sigma)
    if smearing is None:
        warn(
            "The mean on the original scale needs the residuals, which weren't saved with "
            "this fit, so it is given as NaN. Use the median, or fit the model again."
        )
        return None
    root = getattr(fit, "root", None)  # a mode has none
    return original_scale.Smearer(fit.chain, smearing, fit.design.reduction, fit.kept, root, level)


def predict(
    fit: Fit, new: object, kind: str, level: float, scale: str, groups: str
) -> pd.DataFrame:
    if scale == "link":
        return fit.on_link.predict(new, kind, level, "model", groups)
    with_noise = _is_observation(fit, kind)
    level, chain = arguments.probability("level", level), fit.chain_for(scale)
    columns = original_scale.COLUMNS if scale == "original" else INTERVAL
    if new is None and isinstance(fit.design.source, Partitioned):
        new = fit.design.source.frame
    if is_dask(new):
        carried = fit.to_carry() if scale == "original" else None
        sent = replace(fit.portable(), carried=carried)
        vars(sent.design)["ends"] = fit.design.ends
        predict = partial(
            type(fit).predict, sent, kind=kind, level=level, scale=scale, groups=groups
        )
        return new.map_partitions(predict, meta=pd.DataFrame(columns=columns, dtype=float))
    # A quantile of a transformed outcome is that transformation of the quantile.
    is_exact = chain.is_linear or bool(fit.family.quantile)
    smearer = None if is_exact else _smearer(fit, level)

    def predict_block(block: Inputs) -> np.ndarray:
        predictive = fit.predictive(block)
        location, ends = predictive.mean(), predictive.interval(level, with_noise)
        if with_noise and _counts_successes(fit):
            location, ends = location * block.weights, np.round(ends * block.weights)
        if scale == "model":
            return np.vstack([location, ends])
        inner = predictive.interval(level) if with_noise else ends
        median = np.vstack([chain.undo(location), original_scale.undo_bounds(chain, inner)])
        if smearer is not None and fit.design.formula.has_variances:
            new_groups = fit.grouped.new_variance(block) if block.groups else 0 * location
            mean = smearer.among_groups(block.at_estimate(), location, inner, new_groups)
            if fit.design.formula.models_noise and not with_noise:
                mean[1:] = smearer.bounds_by_draws(fit.require_draws("means"), block, fit.sigma)
        elif smearer is not None:
            mean = smearer.mean(block, location, None if with_noise else ends)
        else:
            mean = median.copy() if is_exact else np.full_like(median, np.nan)
        if with_noise:
            mean[1:] = original_scale.undo_bounds(chain, ends)
        return np.vstack([mean, median])

    rows = _rows(fit, new, with_noise or not is_exact, groups, forecast=with_noise)
    values = rows.map(predict_block, len(columns))
    if smearer is not None and (count := (np.isnan(values[0]) & ~np.isnan(values[3])).sum()):
        warn(
            f"The mean is infinite, and given as NaN, in {count:,} of {len(rows.index):,} "
            f"rows: the noise reaches values that {fit.design.formula.outcome.label} takes "
            "only in the limit. Use the median, or another transformation."
        )
    return pd.DataFrame(values.T, rows.index, columns, copy=False)


def predictive_draws(
    fit: Fit, new: object, scale: str, seed: int | None, kind: str, groups: str
) -> pd.DataFrame:
    if scale == "link":
        return fit.on_link.predictive_draws(new, "model", seed, kind, groups)
    with_noise = _is_observation(fit, kind)
    count, chain = len(fit.require_draws("predictive draws")), fit.chain_for(scale)
    is_exact = chain.is_linear or bool(fit.family.quantile)
    rows = _rows(fit, new, with_noise or not is_exact, groups, forecast=with_noise)
    limits.require(len(rows.index) * count, limits.DRAW_CELLS, "rows × draws", "Pass fewer rows.")
    # A stream of its own, since the same seed may have drawn the group effects.
    rng = np.random.default_rng(arguments.seed_or_fresh(seed)).spawn(1)[0]
    smearer = None if with_noise or is_exact else _smearer(fit, 0.95)
    scores = rows.paths(fit.require_draws("draws").rho, rng) if with_noise else None

    def draw(block: Inputs) -> np.ndarray:
        nonlocal scores
        if scores is not None:
            own, scores = np.split(scores, [len(block.X)])
            return chain.undo(fit.predictive(block).from_scores(own, rng))
        if with_noise:
            return chain.undo(
                fit.family.counted(fit.predictive(block).simulate(rng), block.weights)
            )
        means = fit.predictive(block).mean_draws(rng)
        if smearer is not None and fit.design.formula.models_noise:
            return smearer.by_draws(fit.require_draws("means"), block, fit.sigma, means.T).T
        if smearer is not None and fit.design.formula.is_mixed:
            return smearer.draws_among_groups(block, means)
        if smearer is not None:
            return smearer.mean_draws(block, means, fit.require_draws("draws").beta - fit.beta)
        return chain.undo(means if is_exact else np.nan * means)

    found = rows.map(draw, count, in_order=True).T
    return pd.DataFrame(found, rows.index, pd.RangeIndex(count, name="draw"), copy=False)


def probability_above(
    fit: Fit, threshold: float, new: object, scale: str, groups: str
) -> pd.Series:
    fit.require_draws("probabilities")
    (fit.on_link if scale == "link" else fit).family.require_outcomes("probabilities")
    threshold = arguments.finite("threshold", threshold)
    chain, rows = fit.chain_for(scale), _rows(fit, new, True, groups, forecast=True)
    low, high = np.sort(chain.undo([-np.inf, np.inf]))

    def above(block: Inputs) -> np.ndarray:
        if not low <= threshold < high:
            return np.full(len(block.X), float(threshold < low))
        per = block.weights if _counts_successes(fit) else 1
        tail = fit.predictive(block).above(float(chain.apply(threshold)) / per)
        return tail if chain.increases else 1 - tail

    found = rows.map(lambda block: above(block)[None], 1)[0]
    return pd.Series(found, rows.index, name="probability")


def sigmas(fit: Fit, new: object, level: float) -> pd.DataFrame:
    if not fit.family.is_additive:
        raise ProbregError(f"The {fit.family.label} family has no sigma. See `parameters`.")
    draws, level = fit.require_draws("intervals"), arguments.probability("level", level)

    def scales(rows: Inputs) -> np.ndarray:
        found = np.empty((3, len(rows.X)))
        for at in draws.blocks(len(rows.X)):
            each = draws.parameters["sigma"] / np.sqrt(draws.weights(rows.take(at)))
            found[0, at], found[1:, at] = each.mean(axis=1), bounds(each, level)
        found[0] = found[0] if fit.is_posterior else fit.sigma * rows.noise
        return found

    rows = _rows(fit, new, True, "typical", only_noise=True)
    return pd.DataFrame(rows.map(scales, 3).T, rows.index, INTERVAL)
