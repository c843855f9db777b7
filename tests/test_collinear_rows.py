"""Robust fits of small tables in which some rows happen to lie exactly on a line."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import probreg as pr

FORMALDEHYDE = pd.DataFrame(
    {"x": [0.1, 0.3, 0.5, 0.6, 0.7, 0.9], "y": [0.086, 0.269, 0.446, 0.538, 0.626, 0.782]}
)


@pytest.mark.parametrize(("unit", "origin", "step"), [(1, 0, 1), (1e6, 0, -1), (1e-3, 5, 1)])
def test_a_learned_df_stays_above_where_sigma_collapses(unit, origin, step):
    x, y = FORMALDEHYDE["x"], FORMALDEHYDE["y"]
    data = FORMALDEHYDE.assign(y=origin + unit * y)[::step]
    fit = pr.Model("y ~ x", data, family="student_t").mle()
    best = optimize.minimize(
        lambda p: -stats.t.logpdf(y, 2, p[0] + p[1] * x, np.exp(p[2])).sum(),
        [0.01, 0.88, -5],
        method="Nelder-Mead",
        options={"xatol": 1e-9, "fatol": 1e-12, "maxiter": 2000},
    ).x
    assert fit.df == pytest.approx(2)  # twice three exact rows, over three others
    assert fit.coef["x"] / unit == pytest.approx(best[1], rel=1e-5)
    assert fit.sigma / unit == pytest.approx(np.exp(best[2]), rel=1e-4)


def test_a_given_df_at_which_sigma_collapses_is_refused():
    with pytest.raises(pr.ProbregError, match="no maximum"):
        pr.Model("y ~ x", FORMALDEHYDE, family=pr.families.StudentT(1)).mle()


def test_distinct_outcomes_on_a_line_are_not_ties():
    y = [7.46, 6.77, 12.74, 7.11, 7.81, 8.84, 6.08, 5.39, 8.15, 6.42, 5.73]
    anscombe = pd.DataFrame({"x": [10, 8, 13, 9, 11, 14, 6, 4, 12, 7, 5], "y": y})
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        fit = pr.Model("y ~ x", anscombe, family="laplace").mle()
    assert fit.coef["x"] == pytest.approx(0.345)
