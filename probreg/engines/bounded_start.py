"""Where to start the slopes whose priors are bounded, which no whitening centres."""

import jax
import numpy as np
from numpyro.distributions import biject_to
from scipy.optimize import lsq_linear

from probreg.engines.whiten import BOUNDED
from probreg.families.distributions import bounds
from probreg.linalg.reduction import triangle
from probreg.priors.independent import Independent

_MOST_STEPS = 20


def bounded_start(slopes: Independent, sigma: float) -> tuple[dict, float]:
    """Their sites' values, and sigma with any misfit, by least squares within the bounds.

    There are no values if the posterior is higher at the sites' own start, inside their supports.
    """
    data, free, df = slopes.coded, slopes.free, slopes.coded.total_df
    if data.p > min(len(data.R), df):
        return {}, sigma
    held = np.concatenate([at for at, _ in slopes.bounded])
    weights = sigma / slopes.scale[free]
    stand_ins = np.column_stack([np.eye(data.p)[free], slopes.loc[free]]) * weights[:, None]
    R = triangle(np.vstack([data.R, stand_ins])[:, [*free, *held, data.p]])[len(free) : data.p]
    A, b = R[:, len(free) : -1], R[:, -1]
    if not (lengths := np.linalg.norm(A, axis=0)).all():
        return {}, sigma

    def variance(theta: np.ndarray) -> float:
        return sigma**2 + np.sum((A @ theta[held] - b) ** 2) / df

    low, high = np.array([bounds(prior) for at, prior in slopes.bounded for _ in at]).T
    limits = low * lengths, high * lengths
    fitted, usual = slopes.loc.copy(), slopes.loc.copy()
    fitted[held] = lsq_linear(A / lengths, b, limits, "bvls", max_iter=_MOST_STEPS).x / lengths
    pressure = (A @ fitted[held] - b) @ A / variance(fitted)
    # A slope that presses on its bound lies about this far from it.
    margin = np.minimum(1 / np.hypot(lengths / sigma, pressure), (high - low) / 2)
    fitted[held] = fitted[held].clip(low + margin, high - margin)
    with jax.enable_x64(True):
        for at, prior in slopes.bounded:
            usual[at] = biject_to(prior.support)(np.zeros(len(at)))
        at_fit, at_usual = (
            float(slopes.log_prob(jax.numpy.asarray(each))) - df / 2 * np.log(variance(each))
            for each in (fitted, usual)
        )
    if not at_fit > at_usual:
        return {}, sigma
    sites = {f"{BOUNDED}{number}": fitted[at] for number, (at, _) in enumerate(slopes.bounded)}
    return sites, variance(fitted) ** 0.5
