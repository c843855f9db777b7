"""The Gaussian MLE, against textbooks, statsmodels and its own geometry."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from support import simulated

import probreg as pr

SEEDS, SIZES = st.integers(0, 10**6), st.integers(8, 200)


@pytest.mark.parametrize(
    ("data", "formula", "printed", "decimals"),
    [
        ("kidiq", "kid_score ~ mom_iq", [25.80, 0.61], 2),
        ("kidiq", "kid_score ~ mom_hs * mom_iq", [-11.48, 51.27, 0.97, -0.48], 2),
        ("mtcars", "mpg ~ hp + I(hp^2)", [40.4091, -0.2133, 0.0004], 4),
    ],
)
@pytest.mark.parametrize("method", ["auto", "numpyro"])
def test_the_textbook_figures(data, formula, printed, decimals, method):
    assert (
        pr.Model(formula, pr.datasets.load(data)).mle(method).coef.round(decimals).tolist()
        == printed
    )


@pytest.mark.parametrize("formula", ["mpg ~ wt * hp + C(cyl)", "mpg ~ 0 + wt + qsec"])
@pytest.mark.parametrize("weights", [None, "carb"])
def test_agrees_with_statsmodels(formula, weights, cars):
    fit = pr.Model(formula, cars, weights=weights).mle()
    theirs = smf.wls(formula, cars, weights=cars[weights] if weights else 1.0).fit()
    columns = [
        theirs.params,
        theirs.bse,
        *theirs.conf_int().T.to_numpy(),
        theirs.tvalues,
        theirs.pvalues,
    ]
    assert_allclose(fit.summary().loc[theirs.params.index].T, columns, rtol=1e-8)
    assert_allclose(fit.summary(cov="HC3")["sd"][theirs.params.index], theirs.HC3_se, rtol=1e-8)
    assert_allclose(
        [
            fit.sigma**2,
            fit.r2,
            fit.r2_adjusted,
            fit.loglik,
            fit.f_test.statistic,
            fit.f_test.p_value,
        ],
        [
            theirs.scale,
            theirs.rsquared,
            theirs.rsquared_adj,
            theirs.llf,
            theirs.fvalue,
            theirs.f_pvalue,
        ],
    )
    assert fit.aic == pytest.approx(theirs.aic + 2)  # R counts sigma
    intervals = theirs.get_prediction().summary_frame()
    assert_allclose(fit.predict(cars), intervals[["mean", "mean_ci_lower", "mean_ci_upper"]])
    assert_allclose(
        fit.predict(cars, "observation"), intervals[["mean", "obs_ci_lower", "obs_ci_upper"]]
    )
    assert ("uncentred" in str(fit)) == ("0 +" in formula)


def test_the_program_reaches_the_same_fit_with_weights_and_an_offset(cars):
    model = pr.Model("mpg ~ wt * hp + offset(qsec)", cars, weights="carb", prior=pr.Lasso(lam=99))
    assert_allclose(model.mle("numpyro").summary(), model.mle().summary(), rtol=1e-7)
    assert model.mle("numpyro").loglik == pytest.approx(model.mle().loglik)
    assert_allclose(
        model.mle().coef, pr.Model("mpg - qsec ~ wt * hp", cars, weights="carb").mle().coef
    )


@given(SEEDS, SIZES, st.integers(1, 4))
def test_residuals_are_orthogonal_and_the_fit_passes_through_the_averages(seed, n, p):
    data = simulated(n, p, seed)
    fit = pr.Model("y ~ .", data).mle()
    assert_allclose(fit.residuals @ data.drop(columns="y"), 0, atol=1e-10)
    assert fit.predict(data.mean())["estimate"].item() == pytest.approx(data.y.mean())


@given(SEEDS, SIZES)
def test_the_slope_is_the_correlation_times_the_ratio_of_sds(seed, n):
    data = simulated(n, 1, seed)
    expected = data.x0.corr(data.y) * data.y.std() / data.x0.std()
    assert pr.Model("y ~ x0", data).mle().coef["x0"] == pytest.approx(expected)


def test_many_blocks_merge_to_the_answer_of_one():
    data = simulated(150_000, 20)
    data["x0"] += np.linspace(1e6, 1e6 + 50, len(data))
    centred = data - data.mean()
    expected = np.linalg.lstsq(centred.drop(columns="y"), centred.y)[0]
    assert_allclose(pr.Model("y ~ .", data).mle().coef[1:], expected, atol=1e-9)


@pytest.mark.parametrize(
    ("extra", "words"),
    [
        (lambda d: d.mom_iq, "extra equals mom_iq"),
        (lambda d: 2 * d.mom_iq - d.mom_hs + 5, "extra equals 2 × mom_iq - mom_hs \\+ 5"),
        (lambda d: d.mom_iq + 1e9, "extra equals mom_iq \\+ 1e\\+09"),
        (lambda d: 0.1, "extra is always 0.1"),
    ],
)
def test_the_later_of_collinear_columns_is_nan_and_named(extra, words, kids):
    with pytest.warns(pr.ProbregWarning, match=words):
        fit = pr.Model(
            "kid_score ~ mom_iq + mom_hs + extra + mom_age", kids.assign(extra=extra)
        ).mle()
    assert np.isnan(fit.coef["extra"])
    assert_allclose(
        fit.summary().dropna(),
        pr.Model("kid_score ~ mom_iq + mom_hs + mom_age", kids).mle().summary(),
    )


def test_a_row_that_a_collinear_fit_cannot_identify_is_nan(kids):
    with pytest.warns(pr.ProbregWarning):
        fit = pr.Model("kid_score ~ mom_iq + twin", kids.assign(twin=kids.mom_iq)).mle()
    with pytest.warns(pr.ProbregWarning, match="can't identify 1 "):
        predicted = fit.predict({"mom_iq": [100, 100], "twin": [100, 110]})
    assert predicted["estimate"].isna().tolist() == [False, True]


@pytest.mark.parametrize("unit", [1e-20, 1e20])
def test_the_rank_ignores_units(unit, cars):
    fit = pr.Model("mpg ~ wt + hp", cars.assign(wt=cars.wt * unit)).mle()
    assert_allclose(fit.coef * [1, unit, 1], pr.Model("mpg ~ wt + hp", cars).mle().coef)


def test_a_tenth_degree_polynomial_keeps_its_rank_and_is_explained():
    """As ill-conditioned as NIST's Filip problem, which has the same range and degree."""
    x = np.linspace(-8.8, -3.1, 82)
    data = pd.DataFrame({"x": x, "y": np.sin(x) + np.random.default_rng(0).normal(0, 0.01, 82)})
    with pytest.warns(pr.ProbregWarning, match="ill-conditioned"):
        raw = pr.Model("y ~ poly(x, 10, raw = TRUE)", data).mle()
    assert raw.coef.notna().all()
    assert_allclose(raw.fitted, pr.Model("y ~ poly(x, 10)", data).mle().fitted, atol=1e-6)


def test_an_exact_fit_and_too_few_rows_are_explained(cars):
    with pytest.warns(pr.ProbregWarning, match="fits 'y' exactly"):
        pr.Model("y ~ wt", cars.assign(y=0.3 * cars.wt + 1)).mle()
    with pytest.raises(pr.ProbregError, match=r"21 coefficients fit 10 rows.*Ridge"):
        pr.Model("y ~ .", simulated(10, 20)).mle()


def test_the_f_test_agrees_with_statsmodels_and_needs_nesting(cars):
    small, large = "mpg ~ wt", "mpg ~ wt + C(cyl)"
    test = pr.f_test(*(pr.Model(each, cars).mle() for each in (large, small)))
    expected = smf.ols(large, cars).fit().compare_f_test(smf.ols(small, cars).fit())
    assert_allclose([test.statistic, test.p_value, test.df], expected)
    with pytest.raises(pr.ProbregError, match="special case"):
        pr.f_test(*(pr.Model(each, cars).mle() for each in ("mpg ~ hp", large)))


def test_a_wide_table_is_held_only_as_its_rows_and_its_reduction():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(1000, 4000))).add_prefix("x")
    tracemalloc.start()
    try:
        pr.Model("x0 ~ .", table, prior=pr.Ridge())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 3 * table.size * 8


@pytest.mark.parametrize("apart", [1, 2e-2, 1e-7])
def test_a_long_table_keeps_its_accuracy_however_collinear(apart):
    rng = np.random.default_rng(0)
    x, other, noise = rng.normal(size=(3, 20_000))
    X, y = np.column_stack([np.ones(len(x)), x, x + apart * other]), x + noise
    fit = pr.Model("y ~ a + b", {"y": y, "a": X[:, 1], "b": X[:, 2]}).mle()
    assert_allclose(fit.coef, np.linalg.lstsq(X, y)[0], rtol=1e-13 / min(apart, 1e-3))
