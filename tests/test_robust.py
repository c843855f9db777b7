"""Least absolute deviations and Student-t noise."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, sparse, stats
from support import heavy_tails, ignoring_warnings, simulated

import probreg as pr


def least_absolute_sum(X, y):
    """The whole primal programme, with none of our shortcuts."""
    n, p = X.shape
    A = sparse.hstack([X, sparse.eye(n), -sparse.eye(n)])
    bounds = [(None, None)] * p + [(0, None)] * 2 * n
    return optimize.linprog(
        np.append(np.zeros(p), np.ones(2 * n)), A_eq=A, b_eq=y, bounds=bounds
    ).fun


@given(st.integers(0, 10**6), st.sampled_from([9, 60, 1200]), st.booleans(), st.booleans())
def test_lad_is_the_optimum_of_its_linear_programme(seed, n, ties, weighted):
    data = simulated(n, 3, seed, heavy_tails).assign(rare=np.arange(n) < 2)
    data, w = data.round() if ties else data, np.linspace(1, 9 if weighted else 1, n)
    with ignoring_warnings():
        model = pr.Model("y ~ x0 + x1 + rare + offset(x2)", data, family="laplace", weights=w)
        fit = model.mle()
    expected = least_absolute_sum(
        model.design.dense("").X * np.sqrt(w)[:, None], (data.y - data.x2) * np.sqrt(w)
    )
    assert np.sqrt(w) @ fit.residuals.abs() == pytest.approx(expected, rel=1e-9, abs=1e-9)
    assert fit.sigma == pytest.approx(expected / n)


def test_lad_on_stackloss_gives_the_published_fit():
    fit = pr.Model("stack.loss ~ .", pr.datasets.load("stackloss"), family="laplace").mle()
    assert fit.coef.round(3).tolist() == [-39.690, 0.832, 0.574, -0.061]
    assert {3, 20} <= set(pr.diagnose(fit).flagged.index)


@pytest.mark.parametrize("df", [None, 4])
def test_the_student_t_mle_is_a_maximum_with_its_curvature(df):
    data, w = simulated(300, 2, noise=heavy_tails), np.linspace(1, 4, 300)
    model = pr.Model("y ~ .", data, family=pr.families.StudentT(df), weights=w)
    fit = model.mle()

    def loss(theta):
        mean = theta[0] + data[["x0", "x1"]] @ theta[1:3]
        return -stats.t.logpdf(data.y, df or theta[4], mean, theta[3] / np.sqrt(w)).sum()

    ours = np.array([*fit.coef, fit.sigma, fit.df])
    assert -loss(ours) == pytest.approx(fit.loglik)
    assert_allclose(optimize.approx_fprime(ours, loss, 1e-8), 0, atol=1e-3)
    curvature = optimize.approx_fprime(
        ours[:4], lambda at: optimize.approx_fprime(at, lambda t: loss([*t, fit.df]), 1e-5), 1e-5
    )
    assert_allclose(
        fit.summary()["sd"], np.sqrt(np.diag(np.linalg.inv(curvature))[:3] * 300 / 297), rtol=1e-3
    )
    assert_allclose(model.mle("numpyro").coef, fit.coef, rtol=1e-6)


@pytest.mark.parametrize("family", ["laplace", "student_t"])
def test_a_gross_outlier_moves_neither_the_fit_nor_the_prior(family):
    clean = simulated(200, 2)
    models = [
        pr.Model("y ~ .", data, family=family)
        for data in (clean, clean.assign(y=clean.y.mask(clean.index == 7, 1e12)))
    ]
    before, after = (model.plain_program.fixed.prior for model in models)
    assert after.intercept.scale == pytest.approx(before.intercept.scale, rel=0.1)
    assert after.sigma.high == pytest.approx(before.sigma.high, rel=0.1)
    assert_allclose(models[1].mle().coef, models[0].mle().coef, atol=0.15)
    if family == "student_t":
        assert_allclose(models[1].sample(seed=0).coef, models[0].mle().coef, atol=0.15)


def test_a_rare_but_real_effect_is_not_taken_for_outliers():
    data = simulated(400, 1).assign(
        g=lambda d: d.index < 40, y=lambda d: d.y + 1e4 * (d.index < 40)
    )
    fit = pr.Model("y ~ x0 + g", data, family="student_t").sample(seed=0)
    assert fit.coef["g[T.True]"] == pytest.approx(1e4, abs=1)


def test_leverage_hands_over_to_nuts():
    data = simulated(1000, 2, noise=heavy_tails)
    data.loc[0, "x0"] = 30
    model = pr.Model("y ~ .", data, family="student_t")
    assert model.sample(seed=0).method == "nuts"
    with pytest.warns(pr.ProbregWarning, match="leverage.*the nuts engine took over"):
        assert model.sample(seed=0, method="independence").method == "nuts"


def test_a_posterior_far_from_normal_hands_over_to_nuts():
    model = pr.Model("y ~ .", simulated(12, 6), prior=dist.Cauchy(0, 0.05))
    with pytest.warns(pr.ProbregWarning) as caught:
        assert model.sample(seed=0, method="independence").method == "nuts"
    assert "the nuts engine took over" in str(caught.pop(pr.ProbregWarning).message)


def test_a_single_chain_is_compared_with_itself(cars):
    model = pr.Model("mpg ~ wt + hp", cars, prior=pr.Lasso())
    found = pr.diagnose(model.sample(chains=1, draws=4000, seed=0)).to_frame()
    assert found.loc["convergence", "message"].startswith("The two halves of the chain agree")


def test_an_unsuited_independence_engine_hands_a_horseshoe_to_gibbs(cars):
    with pytest.warns(pr.ProbregWarning, match="the gibbs engine took over"):
        fit = pr.Model("mpg ~ wt + hp", cars, prior=pr.Horseshoe()).sample(
            seed=0, method="independence"
        )
    assert fit.method == "gibbs"


def test_a_two_row_level_is_warned_of():
    data = simulated(300, 1).assign(g=["pair"] * 2 + ["a", "b"] * 149)
    data.loc[0, "y"] += 30
    with pytest.warns(pr.ProbregWarning) as caught:
        pr.Model("y ~ .", data, family="student_t").mle()
    assert "g = pair (2 rows)" in str(caught.pop(pr.ProbregWarning).message)


def test_clustered_outliers_with_leverage_do_not_capture_the_fit():
    rng = np.random.default_rng(0)
    x = np.append(rng.normal(size=900), rng.normal(8, 0.3, 100))
    y = np.append(3 * x[:900] + rng.normal(0, 0.3, 900), rng.normal(-5, 0.3, 100))
    model = pr.Model("y ~ x", pd.DataFrame({"x": x, "y": y}), family=pr.families.StudentT(2))
    for fit in (model.mle(), model.sample(seed=0)):
        assert fit.coef["x"] == pytest.approx(3, abs=0.05)


def test_an_unbounded_likelihood_is_refused():
    data = simulated(100, 1).assign(y=lambda d: d.y * (d.index < 15))
    with pytest.raises(pr.ProbregError, match="no maximum"):
        pr.Model("y ~ x0", data, family="student_t").sample()


@pytest.mark.parametrize(
    ("family", "noise"), [("laplace", stats.laplace), (pr.families.StudentT(3), stats.t(3))]
)
def test_observation_intervals_are_the_familys_own(family, noise):
    model = pr.Model(
        "y ~ x0",
        simulated(5000, 1, noise=lambda rng, n: noise.rvs(size=n, random_state=rng)),
        family=family,
    )
    for fit in (model.mle(), model.sample(seed=0)):
        estimate, lower, upper = fit.predict({"x0": 0}, "observation").iloc[0]
        assert_allclose(
            [lower - estimate, upper - estimate], fit.sigma * noise.ppf([0.025, 0.975]), rtol=0.02
        )


def mostly_tied(share, at, seed=0):
    rng = np.random.default_rng(seed)
    x, others = rng.normal(size=400), rng.integers(1, 8, 400)
    return pd.DataFrame({"x": x, "y": at + np.where(rng.random(400) < share, 0, others)})


@pytest.mark.parametrize(("share", "at"), [(0.55, 5), (0.65, 0), (0.95, 0)])
def test_ties_do_not_collapse_the_prior_or_the_standard_errors(share, at):
    data = mostly_tied(share, at)
    model = pr.Model("y ~ x", data, family="laplace")
    with pytest.warns(pr.ProbregWarning, match="many ties"):
        fit = model.mle()
    assert fit.sigma == pytest.approx((data["y"] - at).abs().mean())
    assert (fit.summary()["sd"] > 0.01).all()
    assert model.plain_program.fixed.prior.sigma.high > fit.sigma
    assert "independence" not in pr.diagnose(fit).warnings


@pytest.mark.parametrize("df", [4, 30])
def test_the_student_t_mle_of_a_mostly_zero_outcome_shifts_with_it(df):
    family = pr.families.StudentT(df)
    at_zero, at_five = (pr.Model("y ~ 1", mostly_tied(0.65, at), family=family) for at in (0, 5))
    _, centre, scale = stats.t.fit(mostly_tied(0.65, 0)["y"], fdf=df)
    for fit, at in ((at_zero.mle(), 0), (at_five.mle(), 5)):
        assert [fit.coef.item() - at, fit.sigma] == pytest.approx([centre, scale], abs=1e-3)


def recoded(data):
    """Other row order, units, origins and reference level."""
    names = dict(zip("abcde", "zcbad", strict=True))
    moved = data.assign(g=data.g.map(names), x=1000 + 3 * data.x, y=7 * data.y - 300)
    return moved.sample(frac=1, random_state=1)


@pytest.mark.parametrize("family", ["laplace", "student_t"])
@pytest.mark.parametrize("formula", ["y ~ g", "y ~ g + h", "y ~ g * h + x", "y ~ g * x"])
def test_the_optimum_chosen_ignores_order_and_coding(formula, family):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        g, x = np.repeat(list("abcde"), [4, 8, 8, 20, 20]), rng.normal(size=60)
        y = x + rng.normal(size=60) + 9 * (rng.random(60) < 0.5) * (g < "c")
        data = pd.DataFrame({"g": g, "h": ["u", "v"] * 30, "x": x, "y": y.round(1)})
        with ignoring_warnings():
            models = [pr.Model(formula, each, family=family) for each in (data, recoded(data))]
            first, second = (model.mle() for model in models)
        assert_allclose(second.fitted.sort_index(), 7 * first.fitted - 300, atol=1e-5)
        new = data.iloc[:20]
        widths = [
            fit.predict(rows).sort_index().eval("upper - lower")
            for fit, rows in ((first, new), (second, recoded(new)))
        ]
        assert_allclose(widths[1], 7 * widths[0], rtol=1e-4)
        if family == "laplace":
            through = models[0].design.dense("").X[first.residuals.abs() < 1e-9]
            assert np.linalg.matrix_rank(through) == len(first.coef)


def test_the_median_of_an_even_number_of_rows_is_the_lower_one():
    assert pr.Model(
        "y ~ 1", {"y": [9, 1, 2, 5]}, family="laplace"
    ).mle().coef.item() == pytest.approx(2)


@pytest.mark.parametrize(("slope", "outliers"), [(2, 1), (2, 5), (0, 1), (0, 2)])
@pytest.mark.parametrize("far", [900, 1e12])
def test_outliers_from_an_exact_fit_leave_no_standard_error(slope, outliers, far):
    x = np.arange(1.0, 21)
    y = np.where(np.isin(x, [20, 3, 8, 11, 15][:outliers]), far, 3 + slope * x)
    with pytest.warns(pr.ProbregWarning, match=f"fits {20 - outliers} of 20 rows exactly"):
        fit = pr.Model("y ~ x", {"x": x, "y": y}, family="laplace").mle()
    assert_allclose(fit.coef, [3, slope], atol=1e-6)
    assert fit.summary()["sd"].tolist() == [0, 0]
