"""Intervals from draws."""

import numpy as np


def bounds(values: np.ndarray, level: float) -> np.ndarray:
    """Each row's equal-tailed interval, as `np.quantile` gives it. Reorders the rows' values."""
    count = values.shape[1]
    rank, share = divmod((count - 1) * (1 - level) / 2, 1)
    inner = int(rank) + 1
    if 2 * inner + 1 >= count:
        return np.quantile(values, [(1 - level) / 2, (1 + level) / 2], axis=1)
    # Two selections of one rank each use NumPy's vectorised code; one of four ranks doesn't.
    values.partition(count - 1 - inner, axis=1)
    outer = values[:, count - inner :].min(axis=1)
    upper = (1 - share) * outer + share * values[:, count - 1 - inner]
    values[:, : count - inner].partition(inner, axis=1)
    lower = (1 - share) * values[:, :inner].max(axis=1) + share * values[:, inner]
    return np.array([lower, upper])
