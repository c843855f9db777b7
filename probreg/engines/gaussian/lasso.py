"""The exact minimiser of ‖y − X b‖² + lam Σ|b|, by an active-set method."""

import threading
import warnings

import numpy as np
from scipy.linalg import lapack, null_space, solve_triangular

from probreg.linalg.rank import TOLERANCE
from probreg.linalg.reduction import EPSILON, triangle
from probreg.support.errors import ProbregError

_MANY_COLUMNS = 100
_filters = threading.Lock()  # overlapping threads would restore each other's warning filters


def largest_useful_lam(X: np.ndarray, y: np.ndarray) -> float:
    """The least lam at which every slope is zero."""
    return 2 * float(np.abs(y @ X).max(initial=0))


def solve(X: np.ndarray, y: np.ndarray, lam: float, start: np.ndarray | None = None) -> np.ndarray:
    """The solution, which meets the optimality conditions to rounding and has exact zeros."""
    if start is None and X.shape[1] > _MANY_COLUMNS and lam < largest_useful_lam(X, y):
        start = approximate_path(X, y, np.geomspace(largest_useful_lam(X, y), lam, 20))[-1]
    b = np.zeros(X.shape[1]) if start is None else start.copy()
    signs, lengths = np.sign(b), np.linalg.norm(X, axis=0)
    for _ in range(100 * len(b) + 100):
        _minimise_within_signs(X, y, lam, b, signs, lengths)
        pull = 2 * (y - X @ b) @ X
        rounding = 16 * EPSILON * lengths * (np.linalg.norm(y) + lengths @ np.abs(b))
        excess = (np.abs(pull) - lam * (1 + 1e-10) - rounding) * (signs == 0)
        if not (excess > 0).any():
            return b
        entering = (excess.clip(0) / np.where(lengths > 0, lengths, 1)).argmax()
        signs[entering] = np.sign(pull[entering])
    raise ProbregError(f"The lasso didn't converge at lam={lam:g}. Use a larger lam, or Ridge.")


def shortest(X: np.ndarray, y: np.ndarray, lam: float, b: np.ndarray) -> tuple[np.ndarray, int]:
    """Of the solutions as good as `b`, the shortest, and how many directions it uses.

    There are many when the columns that pull as hard as lam are collinear.
    """
    from scipy.optimize import nnls

    pull = 2 * (y - X @ b) @ X
    tied = np.flatnonzero((b != 0) | (np.abs(pull) > lam * (1 - 1e-8)))
    signs = np.sign(np.where(b[tied], b[tied], pull[tied]))
    free = _null_space(X[:, tied] * signs)
    if not free.size:
        return b, int(np.count_nonzero(b))
    # The least step along `free` that keeps every sign (Lawson and Hanson, 1974, chapter 23).
    unit = np.abs(b).max()
    sizes = (np.abs(b[tied]) - free @ (np.abs(b[tied]) @ free)) / unit
    system, goal = np.vstack([free.T, -sizes - 1e-13]), np.append(np.zeros(free.shape[1]), 1)
    miss = system @ nnls(system, goal)[0] - goal
    sizes, found = sizes - free @ miss[:-1] / miss[-1], np.zeros_like(b)
    found[tied] = unit * signs * sizes * (sizes > 1e-11)
    return found, int(np.linalg.matrix_rank(X[:, found != 0], rtol=TOLERANCE))


def _null_space(A: np.ndarray) -> np.ndarray:
    """Usually it is empty, which a QR factor shows at a fraction of an SVD's cost."""
    R, columns = triangle(A), A.shape[1]
    # A triangle is its own LU factor. The margin covers the estimate and the change of norm.
    norm = np.linalg.norm(R, 1)
    if len(R) == columns and lapack.dgecon(R, norm)[0] > 1e3 * columns * TOLERANCE:
        return np.zeros((columns, 0))
    return null_space(R, TOLERANCE)


def _minimise_within_signs(
    X: np.ndarray, y: np.ndarray, lam: float, b: np.ndarray, signs: np.ndarray, lengths: np.ndarray
) -> None:
    """Move `b` downhill, in place, setting to zero each slope that would change its sign."""
    while len(active := np.flatnonzero(signs)):
        R = triangle(np.column_stack([X[:, active], y]))
        s = signs[active]
        size = len(active)
        pivots = np.pad(np.abs(R.diagonal()[:size]), (0, max(size - len(R), 0)))
        dependent = pivots <= TOLERANCE * lengths[active]
        if dependent.any():
            # This direction leaves the fit alone, so follow it whichever way the penalty falls.
            j, step, reach = int(dependent.argmax()), np.zeros(size), np.inf
            step[:j], step[j] = solve_triangular(R[:j, :j], R[:j, j]), -1
            step *= -1 if s @ step > 0 else 1
        else:
            T = R[:size, :size]
            target = solve_triangular(T, R[:size, -1] - lam / 2 * solve_triangular(T, s, trans=1))
            step, reach = target - b[active], 1.0
        shrinking = step * s < 0
        room = np.where(shrinking, -b[active] / np.where(shrinking, step, 1), np.inf)
        if room.min() > reach:
            b[active] = target
            return
        b[active] += room.min() * step
        leaving = active[room.argmin()]
        b[leaving] = signs[leaving] = 0


def approximate_path(X: np.ndarray, y: np.ndarray, lams: np.ndarray) -> np.ndarray:
    """Solutions by coordinate descent, one row for each of the decreasing `lams`."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import lasso_path

    with _filters, warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return lasso_path(X, y, alphas=lams / (2 * len(y)), tol=1e-6, max_iter=2000)[1].T
