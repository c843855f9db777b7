"""R-hat, effective sample sizes and Monte Carlo error (Vehtari and others, 2021).

They equal ArviZ's, which a test holds them to, but take all the parameters at once, and spare a
printed fit the two seconds that importing it costs. `values` are (parameters, chains, draws).
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from scipy.special import ndtri

from probreg.linalg.reduction import row_blocks
from probreg.support.parallel import thread_map

LEAST_DRAWS = 8  # per chain, for the statistics to exist
_FEW_LAGS = 16  # which are summed directly; chains that mix slowly need the Fourier transform


def statistics(
    values: np.ndarray, names: Sequence[str] = ("mcse", "ess_bulk", "ess_tail", "r_hat")
) -> dict[str, np.ndarray]:
    """NaN for a parameter that is constant."""
    if values.shape[1] == 1:  # R-hat needs two chains
        half = values.shape[2] // 2
        values = values[:, 0, : 2 * half].reshape(len(values), 2, half)
    found = np.full((len(names), len(values)), np.nan)
    if values.shape[2] >= LEAST_DRAWS // 2:
        varying = np.flatnonzero(np.ptp(values, axis=(1, 2)) > 0)
        blocks = [varying[at] for at in row_blocks(len(varying), values[0].size, cells=2**15)]
        parts = thread_map(lambda at: _of_block(values[at], names), blocks)
        for at, part in zip(blocks, parts, strict=True):
            found[:, at] = part
    return dict(zip(names, found, strict=True))


def _of_block(values: np.ndarray, names: Sequence[str]) -> list[np.ndarray]:
    half, found = values.shape[2] // 2, {}
    split = np.concatenate([values[..., :half], values[..., -half:]], axis=1)
    with np.errstate(all="ignore"):
        if "mcse" in names:
            sd = values.std(axis=(1, 2), ddof=1)
            found["mcse"] = sd / _ess(split / sd[:, None, None]) ** 0.5
        if "ess_tail" in names:
            ends = np.quantile(values, [0.05, 0.95], axis=(1, 2), keepdims=True)
            found["ess_tail"] = np.minimum(*(_ess(1.0 * (split <= each)) for each in ends))
        if "ess_bulk" in names or "r_hat" in names:
            scores = _normal_scores(split)
            found["ess_bulk"] = _ess(scores)
        if "r_hat" in names:
            folded = np.abs(split - np.median(split, axis=(1, 2), keepdims=True))
            found["r_hat"] = np.fmax(_r_hat(scores), _r_hat(_normal_scores(folded)))
    return [found[name] for name in names]


@lru_cache(4)
def _scores_by_half_rank(count: int) -> np.ndarray:
    return ndtri((np.arange(2 * count) / 2 + 0.625) / (count + 0.25))


def _normal_scores(values: np.ndarray) -> np.ndarray:
    """Tied draws share their mean rank."""
    flat = values.reshape(len(values), -1)
    count, order = flat.shape[1], flat.argsort(axis=1)
    order += count * np.arange(len(flat))[:, None]
    starts = np.flatnonzero(np.diff(flat.ravel()[order], axis=1, prepend=np.nan))
    lengths, found = np.diff(starts, append=flat.size), np.empty(flat.size)
    scores = _scores_by_half_rank(count)[2 * (starts % count) + lengths - 1]
    found[order.ravel()] = scores.repeat(lengths)
    return found.reshape(values.shape)


def _r_hat(values: np.ndarray) -> np.ndarray:
    between, within = values.mean(axis=2).var(axis=1, ddof=1), values.var(axis=2, ddof=1).mean(1)
    return np.sqrt(between / within + 1 - 1 / values.shape[2])


def _ess(values: np.ndarray, directly: bool = True) -> np.ndarray:
    """By Geyer's initial monotone sequence."""
    _, chains, draws = values.shape
    means, last = values.mean(axis=2), max((draws - 3) // 2, 0)  # the last pair of lags to read
    centred = values - means[..., None]
    if directly := directly and 2 * last + 2 > _FEW_LAGS:
        lagged = (np.vecdot(centred[..., : draws - k], centred[..., k:]) for k in range(_FEW_LAGS))
        covariance = np.transpose([each.mean(axis=1) for each in lagged]) / draws
    else:
        power = (np.abs(np.fft.rfft(centred, 2 * draws)) ** 2).mean(axis=1)
        covariance = np.fft.irfft(power)[:, : 2 * last + 2] / draws
    total = covariance[:, :1] + means.var(axis=1, ddof=1)[:, None]
    rho = 1 - (covariance[:, :1] * draws / (draws - 1) - covariance) / total
    rho[:, 0] = 1
    pairs = rho[:, ::2] + rho[:, 1::2]
    has_ended = (ended := pairs <= 0).any(axis=1)
    end, rows = np.where(has_ended, ended.argmax(axis=1), pairs.shape[1] - 1), np.arange(len(rho))
    summed = np.minimum.accumulate(pairs, axis=1) * (np.arange(pairs.shape[1]) < end[:, None])
    beyond = np.where(pairs[rows, end] >= 0, rho[rows, 2 * end], rho[rows, 2 * end].clip(0))
    time = np.maximum(2 * summed.sum(axis=1) + beyond - 1, 1 / np.log10(chains * draws))
    found = np.where(total[:, 0] > 0, chains * draws / time, chains * draws)
    if directly and not has_ended.all():
        found[~has_ended] = _ess(values[~has_ended], directly=False)
    return found
