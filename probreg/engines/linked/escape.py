"""Whether some rows' linear predictors can run off towards their outcomes, leaving the rest."""

import numpy as np

from probreg.linalg.reduction import triangle

_ROUNDING, _SOLVER_ERROR = 1e-9, 1e-6


def escaping(held: np.ndarray, loose: np.ndarray, guesses: np.ndarray) -> np.ndarray:
    """The rows of `loose` that some d makes positive, with ``loose @ d >= 0 == held @ d``.

    Columns have a mean square of about 1. Each row of `guesses` may be such a d.
    """
    _, sizes, axes = np.linalg.svd(triangle(np.vstack([held, np.zeros(held.shape[1:] * 2)])))
    free = axes[sizes < _ROUNDING * (len(held) + len(loose)) ** 0.5].T
    lengths = np.linalg.norm(moves := loose @ free, axis=1)
    movable = lengths > _ROUNDING * np.linalg.norm(loose, axis=1)
    moves, guesses = moves[movable] / lengths[movable, None], guesses @ free
    is_outward = moves @ guesses.T > 1e-12 * np.linalg.norm(guesses, axis=1)
    if not is_outward.all(axis=0).any():
        distinct, places = np.unique(moves, axis=0, return_inverse=True)
        movable[movable] = _most_that_move(distinct)[places.ravel()]
    return movable


def _most_that_move(moves: np.ndarray) -> np.ndarray:
    """By linear programmes (Konis, 2007). Rows that have escaped can't hold the others back."""
    from scipy.optimize import linprog

    found = np.zeros(len(moves), bool)
    while len(left := moves[~found]):
        d = linprog(-left.sum(axis=0), -left, np.zeros(len(left)), bounds=(-1, 1)).x
        if d is None or not (more := left @ d > _SOLVER_ERROR).any():
            break
        found[~found] = more
    return found
