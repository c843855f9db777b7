"""Predictions of a log outcome, in the outcome's own units."""

from typing import Any

import numpy as np

from probreg import arguments
from probreg.design.design import Design
from probreg.design.outcome import Logarithm, as_logarithm
from probreg.errors import ProbregError, warn
from probreg.families import Family
from probreg.fits.new_rows import Inputs
from probreg.fits.uncertainty import Draws, bounds


def logarithm_to_undo(design: Design, scale: str) -> Logarithm | None:
    """What stands between the model's scale and `scale`, if anything."""
    outcome = design.formula.outcome
    if arguments.one_of("scale", scale, ("model", "original")) == "model":
        return None
    log = as_logarithm(outcome.expression)
    if log is None and outcome.label not in outcome.columns:
        raise ProbregError(
            f'scale="original" undoes only logarithms, and the outcome is {outcome.label!r}. '
            'Use scale="model", and transform the bounds yourself.'
        )
    return log


def mean_over_median(log: Logarithm, family: Family, sigma: Any) -> np.ndarray:
    """How far the outcome's mean lies above its median, on the log scale. It may be infinite."""
    return family.log_mean_exp(log.rate * np.asarray(sigma)) / log.rate


def warn_if_mean_is_infinite(log: Logarithm, family: Family, sigma: float) -> None:
    if np.isinf(mean_over_median(log, family, sigma)):
        warn(
            f"With this {family.label} noise on the log scale, the outcome's mean can be infinite, "
            "and is then given as NaN. Use the median, or the Gaussian family."
        )


def interval_of_mean(
    log: Logarithm, draws: Draws | None, block: Inputs, level: float
) -> np.ndarray:
    """The bounds of the outcome's mean, on the log scale and without the offset."""
    found = np.full((2, len(block.X)), np.nan)
    if draws is not None:
        for at in draws.blocks(len(block.X)):
            noise = block.noise[at, None] if np.ptp(block.noise[at]) else block.noise[at][0]
            added = mean_over_median(log, draws.family, noise * draws.sigma).clip(max=1e300)
            found[:, at] = bounds(draws.means(block.X[at]) + added, level)
    return found
