"""Plots of fits. Each returns a matplotlib figure, and leaves matplotlib's settings alone."""

from probreg.plot.coefficients import forest, path, sampling_distribution
from probreg.plot.draws import (
    loo_pit,
    posterior_predictive,
    prior_posterior,
    prior_predictive,
    rank,
    trace,
)
from probreg.plot.effects import effect
from probreg.plot.forecasts import forecast
from probreg.plot.frequencies import calibration, rootogram
from probreg.plot.groups import group_effects, pooling
from probreg.plot.lines import line
from probreg.plot.means import binned_means, sd_line
from probreg.plot.quantiles import fan
from probreg.plot.residual import (
    leverage,
    observed_vs_predicted,
    qq,
    residuals,
    residuals_by_predictor,
    residuals_in_order,
    scale_location,
)
from probreg.plot.slopes import slope

__all__ = [
    "binned_means",
    "calibration",
    "effect",
    "fan",
    "forecast",
    "forest",
    "group_effects",
    "leverage",
    "line",
    "loo_pit",
    "observed_vs_predicted",
    "path",
    "pooling",
    "posterior_predictive",
    "prior_posterior",
    "prior_predictive",
    "qq",
    "rank",
    "residuals",
    "residuals_by_predictor",
    "residuals_in_order",
    "rootogram",
    "sampling_distribution",
    "scale_location",
    "sd_line",
    "slope",
    "trace",
]
