"""Whether a Student-t fit would still estimate the mean, as it does if the noise is symmetric."""

import numpy as np
from scipy import special

from probreg.checks.change import Change
from probreg.checks.residuals import residuals_of
from probreg.engines.robust.lad import approximate
from probreg.fits import Fit
from probreg.fits.base import once_per_fit

_CHANCE = 0.01  # for each of the two tests
_TAIL, _LEAST_LOPSIDED, _LEAST_SHIFT, _SHUFFLES = 0.075, 0.1, 0.5, 400


@once_per_fit
def is_lopsided(fit: Fit) -> bool:
    """Whether the noise's mean is clearly not its median, overall or along some predictor."""
    residuals = residuals_of(fit)
    if not fit.family.is_additive or residuals.obstacle:
        return False
    block = residuals.block._replace(earlier=None)
    root = np.sqrt(block.weights)
    errors = (block.y - fit.mean_of(block)) * root
    U, d, _ = np.linalg.svd(_unit_columns(fit, block.X) * root[:, None], full_matrices=False)
    Q = U[:, d > 1e-8 * d[0]]
    errors = errors - Q @ approximate(Q, errors, np.zeros(Q.shape[1]), tolerance=0.02)
    return _has_a_longer_tail(errors) or _moves_the_line(Q, errors)


def _unit_columns(fit: Fit, X: np.ndarray) -> np.ndarray:
    """The unpenalised columns, or just a constant if they are too many for a second fit."""
    rank = fit.design.fixed.rank
    if 5 * len(rank.kept_coefficients) > len(X) or len(rank.kept_coefficients) > 100:
        return np.ones((len(X), 1))
    return X[:, rank.kept_coefficients] @ rank.inverse_with_intercept


def _lopsidedness(errors: np.ndarray) -> np.ndarray:
    low, middle, high = np.quantile(errors, [_TAIL, 0.5, 1 - _TAIL], axis=-1)
    return np.abs(high + low - 2 * middle) / np.maximum(high - low, 1e-300)


def _has_a_longer_tail(errors: np.ndarray) -> bool:
    """Against the same sizes with random signs."""
    sizes = np.sort(np.abs(errors))[:: len(errors) // 2000 + 1]
    signs = np.random.default_rng(0).choice([-1, 1], (_SHUFFLES, len(sizes)))
    by_chance = np.quantile(_lopsidedness(signs * sizes), 1 - _CHANCE)
    return bool(_lopsidedness(errors) > max(by_chance, _LEAST_LOPSIDED))


def _moves_the_line(Q: np.ndarray, errors: np.ndarray) -> bool:
    """Hausman's test: least squares on a median's residuals should find nothing."""
    scale = np.abs(errors).mean()
    # Less their signs, which sum to nothing and stand for the median's own error.
    parts = Q * (errors - scale * np.sign(errors))[:, None]
    shift = errors @ Q
    statistic = shift @ np.linalg.lstsq(parts.T @ parts + (Q.T * scale**2 / 4) @ Q, shift)[0]
    is_large = shift @ shift > _LEAST_SHIFT**2 * errors.var()
    return bool(special.chdtrc(len(shift), statistic) < _CHANCE and is_large)


def misses_the_mean(fit: Fit) -> bool:
    """Whether a Student-t fit's residuals clearly don't average zero, as even few rows can show."""
    block = residuals_of(fit).block
    errors = block.y - fit.mean_of(block)
    # One outlier gives a t statistic of 1. Tails with no variance get less leeway.
    t = 1.5 if fit.parameters["df"] < 2 else 2
    least = max(_LEAST_LOPSIDED, t / len(errors) ** 0.5)
    return bool(abs(errors.mean()) > least * errors.std())


def heavy_tails(fit: Fit) -> tuple[str, list[Change]]:
    """Student-t noise as advice, and as a change if it keeps the question."""
    if not is_lopsided(fit):
        return '`family="student_t"`', [Change(family="student_t")] * fit.family.reduces
    advice = (
        '`family="student_t"` only if the typical outcome is what you want: with noise this '
        "lopsided it no longer estimates the mean"
    )
    return advice, []
