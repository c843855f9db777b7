"""Least absolute deviations, on a design `Q` with orthonormal columns."""

import numpy as np
from scipy import special

from probreg.design.reduction import EPSILON, row_blocks
from probreg.errors import ProbregError

_MAD_TO_SD = 1.4826
_NARROWING = 0.4
_SAMPLE = 5000  # rows that give a typical size


def weighted_gram(Q: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Qᵀ diag(weights) Q. Q is orthonormal, so no conditioning is lost."""
    gram = np.zeros((Q.shape[1], Q.shape[1]))
    for at in row_blocks(len(Q), len(gram), cells=max(2**16, gram.size)):
        gram += (Q[at].T * weights[at]) @ Q[at]
    return gram


def fitted_exactly(residuals: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Which residuals are only rounding error, even where most of the outcome is zero."""
    sample = y[:: 1 + len(y) // _SAMPLE]
    size, spread = (_typical(each) for each in (sample, sample - np.median(sample)))
    return np.abs(residuals) <= 1e3 * EPSILON * (np.abs(y) + size) + 1e-10 * spread


def _typical(values: np.ndarray) -> float:
    return float(np.median(np.abs(values[values != 0]))) if values.any() else 0.0


def robust_sd(residuals: np.ndarray, y: np.ndarray) -> float:
    """A spread that ignores outliers, and rows that are fitted exactly. Zero if all are."""
    size = np.abs(residuals[~fitted_exactly(residuals, y)])
    return _MAD_TO_SD * float(np.median(size)) if len(size) else 0.0


def approximate(
    Q: np.ndarray, y: np.ndarray, b: np.ndarray, tolerance: float, heed: np.ndarray | float = 1.0
) -> np.ndarray:
    """Reweighted least squares from `b`, until it moves less than `tolerance` standard errors."""
    for _ in range(100):
        residuals = y - Q @ b
        size = np.abs(residuals)
        typical = float(np.median(size[:: 1 + len(y) // _SAMPLE])) or float(size.mean())
        if not typical:
            break
        weights = heed / np.maximum(size, 0.05 * typical)
        step = np.linalg.lstsq(weighted_gram(Q, weights), (weights * residuals) @ Q)[0]
        b = b + step
        if np.abs(step).max() < tolerance * typical:
            break
    return _through_ties(Q, y, b)


def _through_ties(Q: np.ndarray, y: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Finish a fit that is closing in on many tied rows, or its error would pass for noise."""
    residuals = y - Q @ b
    size = np.abs(residuals)
    for limit in np.quantile(size[:: 1 + len(y) // _SAMPLE], [0.9, 0.75, 0.5, 0.25]):
        if limit < 0.05 * size.mean() and (tied := size <= limit).sum() >= 2 * len(b):
            exact = b + np.linalg.lstsq(Q[tied], residuals[tied], rcond=1e-8)[0]
            if fitted_exactly(y - Q @ exact, y)[tied].all():
                return exact
    return b


def solve(Q: np.ndarray, y: np.ndarray, start: np.ndarray) -> np.ndarray:
    """The exact optimum of the linear programme.

    Rows far from an approximate fit are assumed to stay on their side of it, which leaves a small
    programme; the assumption is then checked (Portnoy and Koenker, 1997).
    """
    from scipy.optimize import linprog

    (n, k), b = Q.shape, approximate(Q, y, start, tolerance=0.02)
    residuals = y - Q @ b
    unit = robust_sd(residuals, y)
    if not unit:
        return b
    reach = np.sqrt(np.einsum("ij,ij->i", Q, Q)) + 1e-300
    nearest = np.argsort(np.abs(residuals) / reach)
    signs, near = np.where(residuals < 0, -1.0, 1.0), np.zeros(n, dtype=bool)
    count = int(0.7 * (n * k) ** 0.5) + 4 * k
    while True:
        near[nearest[:count]] = True
        # The dual: maximise r·d subject to Qᵀd = 0 and |d| ≤ 1. Its multipliers are the step.
        result = linprog(
            -(residuals[near] / unit).clip(-1e9, 1e9),
            A_eq=Q[near].T * n**0.5,
            b_eq=-(signs * ~near) @ Q * n**0.5,
            bounds=(-1, 1),
            method="highs-ds",
            options={"presolve": False, "dual_feasibility_tolerance": 1e-10},
        )
        if result.success:
            step = -result.eqlin.marginals * unit * n**0.5
            crossed = ~near & (signs * (residuals - Q @ step) < -1e-10 * unit)
            if not crossed.any():
                return b + step
            if crossed.sum() < count:
                near |= crossed
                continue
        elif near.all():
            raise ProbregError(f"The linear programme failed ({result.message}). Try student_t.")
        count *= 2


def sandwich_root(Q: np.ndarray, residuals: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A square root of Powell's covariance, which allows the noise to differ between rows."""
    n, k = Q.shape
    # The k rows that the fit passes through say nothing about the noise's density.
    informative = np.ones(n, dtype=bool)
    informative[np.argsort(np.abs(residuals))[:k]] = False
    spread = robust_sd(residuals[informative], y[informative])
    if not spread:
        return np.zeros((k, k))
    # Hall and Sheather's bandwidth is for a box kernel; in full it makes the intervals too wide.
    share = min(0.9716 * (n - k) ** (-1 / 3), 0.45)
    width = _NARROWING * spread * special.ndtri(0.5 + share)
    density = np.exp(-0.5 * (residuals / width).clip(-30, 30) ** 2) / (width * (2 * np.pi) ** 0.5)
    typical = density[informative].mean()
    # Those rows would have lain near zero even if left out, so the estimate gives them half credit.
    credit = (density[informative].sum() + 0.5 * density[~informative].sum()) / (n - k) / typical
    density = credit * np.where(informative, density, typical)
    return 0.5 * np.linalg.inv(weighted_gram(Q, density))
