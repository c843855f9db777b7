"""Pareto smoothing of all rows at once equals ArviZ's, row by row."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from numpy.testing import assert_allclose
from scipy.special import logsumexp

from probreg.scoring.pareto import log_sum_exp, smoothed


@pytest.mark.parametrize("draws", [30, 200, 4000])
def test_weights_and_k_equal_arvizs(draws):
    spreads = np.geomspace(0.01, 5, 12)[:, None]
    log_density = -((1 + spreads * np.random.default_rng(0).normal(size=(12, draws))) ** 2) / 2
    weights, k = smoothed(log_density)
    expected_weights, expected_k = array_stats.psislw(log_density.copy())
    assert_allclose(k, expected_k, atol=1e-8)
    assert_allclose(weights - log_sum_exp(weights), expected_weights, atol=1e-8)


def test_a_tail_that_cannot_be_fitted_spoils_only_its_own_row():
    log_density = np.random.default_rng(0).normal(size=(2, 500)) * [[0], [0.3]]
    weights, k = smoothed(log_density)
    assert k[0] == np.inf
    assert not weights[0].any()
    assert k[1] == smoothed(log_density[1:])[1][0] < 0.7
    assert (smoothed(log_density[:, :20])[1] == np.inf).all()


def test_sums_of_exponentials_equal_scipys():
    values = np.array([[800, 799], [-np.inf, 1], [-np.inf, -np.inf], [np.nan, 0], [np.inf, 0]])
    assert_allclose(log_sum_exp(values)[:, 0], logsumexp(values, axis=1))
