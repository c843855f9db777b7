"""An MLE's standard errors for the coefficients of log sigma and for rho.

They are Wald's, as in nlme: normal on the log scale for sigma, and on rho's unconstrained scale.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import special

from probreg.support.formatting import number, rounded_summary

if TYPE_CHECKING:
    from probreg.fits.mle import MLE


def tests(fit: MLE, level: float) -> pd.DataFrame:
    """A row for each of the design's `noise_labels`."""
    design, rows = fit.design, {}
    quantile = special.ndtri((1 + level) / 2)
    if design.sigma and fit.noise_root is not None:
        root = design.sigma.to_written @ fit.noise_root[int(not design.sigma.has_scale) : -1]
        for name, sd in zip(design.sigma.labels, np.linalg.norm(root, axis=1), strict=True):
            value = fit.estimates[name]
            z = value / sd if sd else np.nan
            rows[name] = [value, sd, value - quantile * sd, value + quantile * sd, z]
    if (series := design.series) and design.shape and fit.noise_root is not None:
        below, above, lower, upper = series.reported(_rho_moved(fit, -1, 1, -quantile, quantile))
        error = np.linalg.norm(fit.noise_root[-1])
        # Where rho must be positive, zero is on the boundary, and Wald's test doesn't hold.
        z = series.free(design.shape.rho) / error if series.signed and error else np.nan
        rows["rho"] = [fit.estimates["rho"], (above - below) / 2, lower, upper, z]
    table = pd.DataFrame.from_dict(rows, "index", float, ["estimate", "sd", "lower", "upper", "z"])
    return table.assign(p_value=2 * special.ndtr(-table["z"].abs()))


def _rho_moved(fit: MLE, *errors: float) -> np.ndarray:
    """The correlation over one step, so many standard errors from its estimate."""
    series, shape, root = fit.design.series, fit.design.shape, fit.noise_root
    if series is None or shape is None or root is None:
        return np.zeros(len(errors))
    return series.rho_at(series.free(shape.rho) + np.linalg.norm(root[-1]) * np.array(errors))


def printed(fit: MLE) -> list[str | pd.DataFrame]:
    if not fit.design.noise_labels:
        return []
    parts: list[str | pd.DataFrame] = [rounded_summary(tests(fit, 0.95))]
    if (series := fit.design.series) and series.signed:
        parts.append("rho is tested on an unbounded scale, so its z isn't estimate / sd")
    if series and series.per_step != 1:
        values = _rho_moved(fit, 0, *special.ndtri([0.025, 0.975]))
        rho, low, high = (number(each, np.ptp(values) / 4) for each in values)
        parts.append(
            f"over one step of {series.step_in_words}, the correlation is {rho} "
            f"(95% interval {low} to {high})"
        )
    return parts
