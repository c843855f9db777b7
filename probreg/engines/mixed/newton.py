"""Newton's method for a few parameters of a function that is evaluated in batches.

Differences are taken along the axes of the last Hessian, in its units, so no scaling is needed.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from probreg.support.progress import require_time

Batched = Callable[[np.ndarray], np.ndarray]  # from (points, parameters) to minus a log density
Derivatives = tuple[np.ndarray, np.ndarray]  # the gradient and the Hessian

STEP = 0.01  # standard errors
WIDEST = 20.0  # a standard error of this size marks a flat direction
_LONGEST_STEP, _MOST_ITERATIONS = 3.0, 200


class Minimum(NamedTuple):
    """The inverse of the Hessian is ``root @ root.T``."""

    x: np.ndarray
    value: float
    root: np.ndarray


def derivatives(
    f: Batched, x: np.ndarray, value: float, root: np.ndarray, crossed: bool = True
) -> Derivatives:
    """The gradient and Hessian along the columns of `root`."""
    m, axes = len(x), STEP * root.T
    i, j = np.tril_indices(m if crossed else 0, -1)
    found = f(x + np.vstack([axes, -axes, axes[i] + axes[j]])) - value
    ahead, behind, both = np.split(found, [m, 2 * m])
    hessian = np.diag(ahead + behind)
    hessian[i, j] = hessian[j, i] = both - ahead[i] - ahead[j]
    return (ahead - behind) / (2 * STEP), hessian / STEP**2


def minimise(
    f: Batched,
    x: np.ndarray,
    root: np.ndarray | None = None,
    within: float = 1e-9,
    slopes: Callable[[np.ndarray, np.ndarray], Derivatives] | None = None,
) -> Minimum:
    """Stop once a step would gain less than `within`. `root` is that of a similar function.

    `slopes` takes x and a root, and replaces the finite differences.
    """
    value, gain = float(f(x[None])[0]), np.inf if root is None else 0.0
    root = 0.3 * np.eye(len(x)) if root is None else root
    for _ in range(_MOST_ITERATIONS * bool(len(x))):
        require_time()
        with np.errstate(invalid="ignore"):
            gradient, hessian = (
                slopes(x, root) if slopes else derivatives(f, x, value, root, crossed=gain > 1e-3)
            )
        if not np.isfinite(hessian).all():
            break
        curvature, axes = np.linalg.eigh(hessian)
        units = np.sqrt(np.abs(curvature).clip(1e-4))
        move, root = -(gradient @ axes) / units, root @ axes / units
        at_saddle = (curvature < -1e-3) & (np.abs(move) < 0.3)  # as at a variance of 0
        move[at_saddle] = 0.3
        gain, step = move @ move / 2, root @ move
        U, lengths, _ = np.linalg.svd(root)
        root = U * lengths.clip(max=WIDEST)
        step *= min(1, _LONGEST_STEP / (np.linalg.norm(step) + 1e-300))
        for shares in ([1.0], [0.5, 0.2, 0.05], [0.01, 1e-3, -0.2]):
            values = f(x + np.outer(shares, step))
            if values.min() < value + within * (gain < within):
                break
        else:
            break
        x, value = x + shares[values.argmin()] * step, float(values.min())
        if gain < within:
            break
    return Minimum(x, value, root)


def distinct_minima(
    f: Batched, starts: np.ndarray, most: int, within: float = 1e-9, also: Iterable[np.ndarray] = ()
) -> list[Minimum]:
    """From the first start, the best of the others that lie apart, and `also`. Lowest first."""
    found = [minimise(f, each, within=within) for each in (starts[0], *also)]
    values, taken = f(starts) if most > 1 and starts.size else np.empty(0), [starts[0], found[0].x]
    for at in np.argsort(values)[: len(values) // 4]:
        if len(taken) < 2 * most and np.abs(starts[at] - taken).max(axis=1).min() > 1.5:
            found.append(minimise(f, starts[at], within=within))
            taken += [starts[at], found[-1].x]
    found.sort(key=lambda each: each.value)
    return [a for at, a in enumerate(found) if all(_are_distinct(f, a, b) for b in found[:at])]


def _are_distinct(f: Batched, higher: Minimum, lower: Minimum) -> bool:
    """Minima of one depth are two only if the function rises between them."""
    if higher.value - lower.value > 0.01:
        return True
    return bool(f((higher.x + lower.x)[None] / 2)[0] > higher.value + 1)
