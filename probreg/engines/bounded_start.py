"""Where to start the slopes whose priors are bounded, which no whitening centres."""

import jax
import numpy as np
from scipy.optimize import lsq_linear

from probreg.engines.target import new_keys
from probreg.engines.whiten import BOUNDED
from probreg.families.distributions import bounds, is_improper
from probreg.linalg.reduction import triangle
from probreg.priors.independent import Independent

_DRAWS, _MOST_WIDE, _MOST_STEPS = 64, 500, 20


def bounded_start(slopes: Independent, sigma: float) -> tuple[dict, float]:
    """Their sites' values, and sigma with any misfit, by least squares within the bounds.

    Each prior counts as a normal like it.
    """
    if slopes.coded.p > max(len(slopes.coded.R), _MOST_WIDE):  # so few rows pin no slope down
        return {}, sigma
    data, (loc, scale, low, high) = slopes.coded, _stand_ins(slopes)
    held = np.concatenate([at for at, _ in slopes.bounded])
    weights = sigma / scale
    rows = np.vstack([data.R, np.column_stack([np.diag(weights), weights * loc])])
    R = triangle(rows[:, [*slopes.free, *held, data.p]])[len(slopes.free) : data.p]
    A, b = R[:, len(slopes.free) : -1], R[:, -1]
    lengths, low, high = np.linalg.norm(A, axis=0), low[held], high[held]
    found = lsq_linear(
        A / lengths, b, (low * lengths, high * lengths), "bvls", max_iter=_MOST_STEPS
    )
    variance = sigma**2 + 2 * found.cost / max(data.total_df, 1)
    pressure = found.fun @ A / variance
    # A slope that presses on its bound lies about this far from it.
    margin = np.minimum(1 / np.hypot(lengths / sigma, pressure), (high - low) / 2)
    theta = np.zeros(data.p)
    theta[held] = (found.x / lengths).clip(low + margin, high - margin)
    sites = {f"{BOUNDED}{number}": theta[at] for number, (at, _) in enumerate(slopes.bounded)}
    return sites, variance**0.5


def _stand_ins(slopes: Independent) -> tuple[np.ndarray, ...]:
    """Each slope's normal prior, as its mean and sd, and its bounds."""
    loc, scale = slopes.loc.copy(), slopes.scale.copy()
    low, high = np.full((2, len(loc)), [[-np.inf], [np.inf]])
    for at, prior in slopes.bounded:
        (low[at], high[at]), scale[at] = bounds(prior), np.inf
        if not is_improper(prior):
            with jax.enable_x64(True):
                key = new_keys(np.random.default_rng(0), 1)[0]
                draws = prior.expand([len(at)]).sample(key, (_DRAWS,))
            lower, loc[at], upper = np.quantile(draws, [0.16, 0.5, 0.84], axis=0)
            scale[at] = (upper - lower) / 2
    return loc, scale, low, high
