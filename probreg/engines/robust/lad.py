"""Least absolute deviations, or any quantile `q`, on a design `Q` with orthonormal columns."""

import numpy as np
from scipy import special

from probreg.linalg.reduction import EPSILON, row_blocks
from probreg.support.errors import ProbregError

_MAD_TO_SD = 1.4826
_BANDWIDTH_FACTOR = 0.4
_SAMPLE = 5000  # rows from which a median is estimated
_PERTURBATION = 1e-6  # breaks ties: far above the simplex's tolerance, far below a row's score
_MOST_REPEATS, _LEAST_DF = 4, 3
_ROWS_PER_SLOPE, _LEAST_GAP = 3, 0.2


def weighted_gram(Q: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Qᵀ diag(weights) Q. Q is orthonormal, so no conditioning is lost."""
    gram = np.zeros((Q.shape[1], Q.shape[1]))
    for at in row_blocks(len(Q), len(gram), cells=max(2**16, gram.size)):
        gram += (Q[at].T * weights[at]) @ Q[at]
    return gram


def leverages(Q: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", Q, Q)


def fitted_exactly(residuals: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Which residuals are only rounding error, even where most of the outcome is zero."""
    sample = y[:: 1 + len(y) // _SAMPLE]
    size, spread = (_median_size(each) for each in (sample, sample - np.median(sample)))
    return np.abs(residuals) <= 1e3 * EPSILON * (np.abs(y) + size) + 1e-10 * spread


def _median_size(values: np.ndarray) -> float:
    return float(np.median(np.abs(values[values != 0]))) if values.any() else 0.0


def robust_sd(residuals: np.ndarray, y: np.ndarray) -> float:
    """A spread that ignores outliers, and rows that are fitted exactly. Zero if all are."""
    size = np.abs(residuals[~fitted_exactly(residuals, y)])
    return _MAD_TO_SD * float(np.median(size)) if len(size) else 0.0


def signatures(Q: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A positive number for each row, whatever the rows' order, the units and the columns' coding.

    `y` is measured from its median. Rows tie only if least squares can't tell them apart.
    """
    fitted, leverage = Q @ (y @ Q), leverages(Q)
    mixed = np.arcsinh((y - fitted / np.pi) / (_median_size(y) or 1.0)) + leverage / leverage.mean()
    return 2 + np.sin(mixed)


def approximate(
    Q: np.ndarray, y: np.ndarray, b: np.ndarray, tolerance: float, q: float = 0.5
) -> np.ndarray:
    """Reweighted least squares from `b`, until it moves less than `tolerance` standard errors."""
    # Without a floor, the weights of tied rows would grow until they dominated the fit.
    floor = 1e-4 * robust_sd(y - Q @ b, y)
    for _ in range(100 if floor else 0):
        residuals = y - Q @ b
        size = np.abs(residuals)
        typical = max(float(np.median(size[:: 1 + len(y) // _SAMPLE])), floor)
        weights = 1 / np.maximum(size, 0.05 * typical)
        step = np.linalg.lstsq(weighted_gram(Q, weights), (weights * residuals + 2 * q - 1) @ Q)[0]
        b = b + step
        if np.mean((2 * step / typical) ** 2) < tolerance**2:
            break
    return b


def solve(
    Q: np.ndarray, y: np.ndarray, start: np.ndarray, signatures: np.ndarray, q: float = 0.5
) -> np.ndarray:
    """An optimal vertex of the linear programme.

    Each row's quantile is lowered by a tiny amount, proportional to its signature, which
    makes the optimum unique. Rows far from an approximate fit are assumed to keep the signs of
    their residuals, which leaves a small programme; the assumption is then checked (Portnoy and
    Koenker, 1997).
    """
    from scipy.optimize import linprog

    (n, k), b = Q.shape, approximate(Q, y, start, 0.02, q)
    residuals = y - Q @ b
    unit = robust_sd(residuals, y)
    if not unit:
        return b
    nearest = np.argsort(np.abs(residuals) / (np.sqrt(leverages(Q)) + 1e-300))
    signs, near = np.where(residuals < 0, -1.0, 1.0), np.zeros(n, dtype=bool)
    count, perturbation = int(0.7 * (n * k) ** 0.5) + 4 * k, _PERTURBATION * signatures @ Q
    while True:
        near[nearest[:count]] = True
        # The dual: max r·d with Qᵀ(d + 2q - 1) ≈ 0 and |d| ≤ 1. Its multipliers are the step.
        result = linprog(
            -(residuals[near] / unit).clip(-1e9, 1e9),
            A_eq=Q[near].T * n**0.5,
            b_eq=perturbation - (signs * ~near + 2 * q - 1) @ Q * n**0.5,
            bounds=(-1, 1),
            method="highs-ds",
            options={
                "presolve": False,
                "dual_feasibility_tolerance": 1e-10,
                "primal_feasibility_tolerance": 1e-9,
            },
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


def exact_but_for_outliers(exact: np.ndarray, outcome: np.ndarray, k: int) -> bool:
    """Whether rows on the fit outnumber the others two to one, beyond the k that must be on it.

    Ties in a coarse outcome are no sign of a perfect fit, so each value counts only a few times.
    """
    repeats = np.unique(outcome[exact], return_counts=True)[1]
    return bool(min(repeats.clip(max=_MOST_REPEATS).sum(), exact.sum() - k) >= 2 * (~exact).sum())


def sandwich_root(Q: np.ndarray, residuals: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A square root of Powell's covariance, which allows the noise to differ between rows."""
    (n, k), spread, exact = Q.shape, robust_sd(residuals, y), fitted_exactly(residuals, y)
    # The fit must pass through k rows, which say nothing about the noise's density.
    forced = exact * k / max(exact.sum(), k)
    # Hall and Sheather's bandwidth is for a box kernel; in full it makes the intervals too wide.
    width = _BANDWIDTH_FACTOR * spread * special.ndtri(0.5 + _bandwidth(0.5, n - k))
    density = np.exp(-0.5 * (residuals / width).clip(-30, 30) ** 2) / (width * (2 * np.pi) ** 0.5)
    typical = np.average(density, weights=1 - forced)
    # Their residuals would be small even if they were left out, so they get half weight overall.
    correction = density @ (1 - forced / 2) / (n - k) / typical
    density = correction * (density + forced * (typical - density))
    return 0.5 * np.linalg.inv(weighted_gram(Q, density))


def tail_sandwich_root(
    Q: np.ndarray, y: np.ndarray, b: np.ndarray, signatures: np.ndarray, q: float
) -> np.ndarray:
    """Hendricks and Koenker's. A tail has too few rows for a kernel, so each row's density comes
    from the gap between the quantiles on either side.
    """
    (n, k), share = Q.shape, _bandwidth(q, len(Q) - len(b))
    below, above = (Q @ solve(Q, y, b, signatures, each) for each in (q - share, q + share))
    gaps, typical = above - below, float(np.mean(above - below))
    if typical <= 1e-9 * robust_sd(y - Q @ b, y):  # ties hold all three lines together
        return 2 * (q * (1 - q)) ** 0.5 * sandwich_root(Q, y - Q @ b, y)
    # The gaps' own slopes are noisy, so they are drawn towards their mean by as much.
    rows = 2 * share * (n - k)
    kept = rows / (rows + _ROWS_PER_SLOPE * (k - 1))
    gaps = (typical + kept * (gaps - typical)).clip(_LEAST_GAP * typical)
    widening = special.stdtrit(max(2 * rows, _LEAST_DF), 0.975) / special.ndtri(0.975)
    return widening * (q * (1 - q)) ** 0.5 * np.linalg.inv(weighted_gram(Q, 2 * share / gaps))


def _bandwidth(q: float, df: int) -> float:
    """Hall and Sheather's, as a share of the rows on each side."""
    z = special.ndtri(q)
    return min(0.9716 * (np.exp(-z * z) / (2 * z * z + 1) / df) ** (1 / 3), 0.9 * min(q, 1 - q))
