"""High-breakdown starts for a Student-t fit, on a design `Q` with orthonormal columns."""

import numpy as np

_ELEMENTAL, _DIRECTIONS, _PROJECTED, _FINALISTS, _MOST_STARTS = 100, 100, 30, 16, 6
_WORK = 3e7  # multiplications in one step of all the candidates
_GAP = 50.0  # in log likelihood
_APART = 2.0  # in sigmas, of some row's fitted value


def refit(Q: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Least squares for each row of weights. Unidentified directions stay at zero."""
    gram = (Q.T * weights[:, None]) @ Q
    ridge = 1e-11 * np.trace(gram, axis1=1, axis2=2)[:, None, None] + 1e-300
    moments = ((weights * y) @ Q)[..., None]
    return np.linalg.solve(gram + ridge * np.eye(Q.shape[1]), moments)[..., 0]


def smallest(values: np.ndarray, count: int) -> np.ndarray:
    """Weights of 1 for the `count` smallest values in each row, and for any that tie with them."""
    limit = np.partition(values, count - 1, axis=1)[:, [count - 1]]
    return 1.0 * (values <= limit * (1 + 1e-9))


def distinct(fitted: np.ndarray, apart: np.ndarray) -> list[int]:
    """The fits that differ somewhere from every earlier one by more than their `apart`."""
    kept: list[int] = []
    for at, each in enumerate(fitted):
        if (np.abs(fitted[kept] - each).max(axis=1) > apart[at]).all():
            kept.append(at)
    return kept


def high_breakdown(Q: np.ndarray, y: np.ndarray, df: float, unit: float) -> np.ndarray:
    """Coefficients near the highest modes, the best first. `y` holds a robust fit's residuals.

    Elemental subsets are improved by concentration steps (Rousseeuw and Van Driessen, 2006). With
    many columns few of them are free of outliers, so other starts project the rows onto one row's
    direction and take the half nearest the median, which separates that row's cluster. The rows
    must be in a canonical order. `df` is the Student-t distribution's parameter.
    """
    (n, k), rng = Q.shape, np.random.default_rng(0)
    share = float(np.clip(_WORK / (_ELEMENTAL * n * k * k), 0.1, 1))
    half, y = (n + k + 1) // 2, y / unit
    rows = np.column_stack([Q, y.clip(-5, 5) * np.linalg.norm(Q) / (n * k) ** 0.5])
    distance = rows[:_DIRECTIONS] @ rows.T
    distance = np.abs(distance - np.median(distance, axis=1, keepdims=True))
    compact = np.median(distance, axis=1) / (distance.mean(axis=1) + 1e-300)
    central = smallest(distance[np.argsort(compact)[: int(_PROJECTED * share**0.5)]], half)
    elemental = smallest(rng.random((int(_ELEMENTAL * share), n)), k)
    b = refit(Q, y, np.vstack([central, elemental]))
    for _ in range(2):
        b = refit(Q, y, smallest(np.abs(y - b @ Q.T), half))

    b = np.vstack([np.zeros(k), b])
    variance = np.median((y - b @ Q.T) ** 2, axis=1, keepdims=True).clip(1e-12)
    for steps, survivors in ((2, max(int(_FINALISTS * share), 4)), (15, _FINALISTS)):
        for _ in range(steps):  # of EM
            weights = 1 / (df + (y - b @ Q.T) ** 2 / variance)
            b = refit(Q, y, weights)
            squares = (y - b @ Q.T) ** 2
            variance = np.average(squares, axis=1, weights=weights, keepdims=True).clip(1e-12)
        loss = ((df + 1) * np.log1p(squares / variance / df) + np.log(variance)).sum(axis=1) / 2
        order = np.argsort(loss)
        order = order[loss[order] < loss.min() + _GAP]
        order = order[distinct(b[order] @ Q.T, _APART * variance[order, 0] ** 0.5)][:survivors]
        b, variance = b[order], variance[order]
    return b[:_MOST_STARTS] * unit
