"""Pareto-smoothed importance weights (Vehtari, Simpson, Gelman, Yao and Gabry, 2024).

They equal ArviZ's, which a test holds them to, but take all the rows at once.
"""

import numpy as np
from scipy import special

MOST_PARETO_K = 0.7
_LEAST_TAIL = 5
_PRIOR_K, _PRIOR_DRAWS = 0.5, 10


def pareto_limit(draws: int) -> float:
    return min(MOST_PARETO_K, 1 - 1 / np.log10(max(draws, 11)))


def log_sum_exp(values: np.ndarray) -> np.ndarray:
    """Of each row, as a column. Several times as fast as SciPy's."""
    top = np.nan_to_num(values.max(axis=1, keepdims=True), posinf=0, neginf=0)
    shifted = values - top
    with np.errstate(divide="ignore"):
        return top + np.log(np.exp(shifted, out=shifted).sum(axis=1, keepdims=True))


def smoothed(log_density: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The log weights that leave each row out, up to a constant, and each row's Pareto k.

    `log_density` is (rows, draws). k is infinite with too few distinct draws to fit a tail.
    """
    count = log_density.shape[1]
    size = int(3 * count**0.5) if count > 225 else count // 5
    logs = log_density.min(axis=1, keepdims=True) - log_density
    if size < _LEAST_TAIL:
        return logs, np.full(len(logs), np.inf)
    largest = np.argpartition(log_density, size, axis=1)[:, : size + 1]
    order = np.take_along_axis(logs, largest, axis=1).argsort(axis=1)
    largest = np.take_along_axis(largest, order, axis=1)
    ordered = np.take_along_axis(logs, largest, axis=1)
    cutoff, tail = np.exp(ordered[:, :1]), ordered[:, 1:]
    with np.errstate(all="ignore"):
        k, scale = _generalised_pareto(np.exp(tail) - cutoff)
        exponential = -np.log1p(-np.arange(0.5, size) / size)
        quantiles = cutoff + scale * exponential * special.exprel(k * exponential)
        fitted = np.log(quantiles).clip(max=0)
    is_fitted = np.isfinite(k) & (tail[:, :1] < 0)
    np.put_along_axis(logs, largest[:, 1:], np.where(is_fitted, fitted, tail), axis=1)
    return logs, np.where(is_fitted, k, np.inf)[:, 0]


def _generalised_pareto(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shape and scale of each ascending row, as columns (Zhang and Stephens, 2009)."""
    n = x.shape[1]
    points = 30 + int(n**0.5)
    steps = 1 - np.sqrt(points / np.arange(0.5, points))
    quartile = x[:, int(n / 4 + 0.5) - 1, None]
    grid = steps / (3 * quartile) + 1 / x[:, -1:]
    shapes = np.empty_like(grid)
    for at in range(points):
        shapes[:, at] = np.log1p(-grid[:, at, None] * x).mean(axis=1)
    profile = n * (np.log(-grid / shapes) - shapes - 1)
    theta = (grid * np.exp(profile - log_sum_exp(profile))).sum(axis=1, keepdims=True)
    k = np.log1p(-theta * x).mean(axis=1, keepdims=True)
    return (n * k + _PRIOR_DRAWS * _PRIOR_K) / (n + _PRIOR_DRAWS), -k / theta
