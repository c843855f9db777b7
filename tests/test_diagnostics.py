"""Checks, leave-one-out scores and comparisons."""

import arviz_stats
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.special import logsumexp
from statsmodels.stats.diagnostic import het_breuschpagan
from statsmodels.stats.outliers_influence import variance_inflation_factor
from statsmodels.stats.stattools import durbin_watson
from support import heavy_tails, simulated

import probreg as pr
from probreg.checks.variance import breusch_pagan
from probreg.scoring import scorers as scoring
from probreg.scoring.pareto import MOST_PARETO_K

RESIDUAL_CHECKS = ["linearity", "constant_variance", "normality", "independence", "influence"]


def test_the_statistics_are_statsmodels(cars):
    theirs = smf.ols("mpg ~ wt + hp + qsec", cars).fit()
    diagnosis = pr.diagnose(pr.Model("mpg ~ wt + hp + qsec", cars).mle())
    influence = theirs.get_influence()
    expected = [
        influence.hat_matrix_diag,
        influence.resid_studentized_internal,
        influence.cooks_distance[0],
    ]
    assert_allclose(diagnosis.rows[["leverage", "standardised", "cooks_distance"]].T, expected)
    X, values = theirs.model.exog, diagnosis.to_frame()["value"]
    assert_allclose(diagnosis.vif, [variance_inflation_factor(X, at) for at in (1, 2, 3)])
    assert values["collinearity"] == pytest.approx(diagnosis.vif.max())
    assert values["independence"] == pytest.approx(durbin_watson(theirs.resid))
    assert_allclose(
        breusch_pagan(theirs.resid.to_numpy(), X[:, 1:]), het_breuschpagan(theirs.resid, X)[:2]
    )


@pytest.mark.parametrize(
    ("formula", "outcome", "check", "repair"),
    [
        ("y ~ x0 + x1", lambda d: d.y + d.x1**2, "linearity", "`I(x1^2)`"),
        ("y ~ x0 + I(x0^2) + x1", lambda d: d.y + d.x0**3, "linearity", "`I(x0^3)`"),
        ("y ~ x0 + x1 + g", lambda d: d.y + 2 * d.x0 * (d.g == "b"), "linearity", "`g:x0`"),
        ("y ~ x0 + x1", lambda d: np.exp(d.y / 2), "constant_variance", "`log(y)`"),
        (
            "y ~ x0 + x1",
            lambda d: d.y + heavy_tails(np.random.default_rng(1), 400),
            "normality",
            "student_t",
        ),
        ("y ~ x0 + x1", lambda d: d.y + 20 * (d.index == "row 7"), "influence", "row 7"),
        ("y ~ x0 + near", lambda d: d.y, "collinearity", "Ridge()"),
    ],
)
def test_a_fault_comes_with_its_repair(formula, outcome, check, repair):
    data = (
        simulated(400, 2)
        .assign(g=list("ab") * 200, near=lambda d: d.x0 + d.x1 / 20)
        .rename(index="row {}".format)
        .assign(y=outcome)
    )
    assert repair in pr.diagnose(pr.Model(formula, data).mle()).warnings[check].message


def test_a_fit_is_judged_against_its_own_family():
    data = simulated(1500, 2, noise=heavy_tails)
    assert "normality" in pr.diagnose(pr.Model("y ~ .", data).mle()).warnings
    assert not pr.diagnose(pr.Model("y ~ .", data, family="student_t").mle()).warnings


def test_at_half_a_million_rows_only_what_matters_raises_an_alarm():
    data = simulated(500_000, 2, noise=lambda rng, n: rng.standard_t(30, n))
    noise = data.y - 1 - data.x0 + data.x1
    data["y"] += 0.02 * data.x0**2 + noise * 0.03 * data.x1 + 0.03 * noise.shift(fill_value=0)
    assert not pr.diagnose(pr.Model("y ~ .", data).sample(seed=0)).warnings
    data.loc[123_456, "y"] = 999
    assert list(pr.diagnose(pr.Model("y ~ .", data).mle()).flagged.index) == [123_456]


def test_a_check_that_cannot_be_made_says_why():
    findings = pr.diagnose(
        pr.Model("y ~ .", simulated(20, 40), prior=pr.Ridge(lam=0.1)).map()
    ).to_frame()
    assert (findings["status"] == "skipped").all()
    assert findings.loc[RESIDUAL_CHECKS, "message"].str.contains("degrees of freedom").all()


@pytest.mark.parametrize("prior", [pr.Flat(), pr.Ridge(lam=4)], ids=repr)
def test_the_closed_form_is_what_importance_sampling_estimates(prior):
    fit = pr.Model("y ~ .", simulated(60, 3), prior=prior, weights=np.linspace(1, 5, 60)).sample(
        5000, seed=0
    )
    ours, theirs = pr.loo(fit), arviz_stats.loo(fit.idata, pointwise=True)
    assert ours.method == "the closed form"
    error = fit.idata["log_likelihood"]["y"].std(["chain", "draw"]) / 20_000**0.5
    assert (np.abs(ours.pointwise.to_numpy() - theirs.elpd_i) < 6 * error).all()


def test_least_squares_is_scored_as_by_refitting(cars):
    expected = []
    for name, row in cars.iterrows():
        without = pr.Model("mpg ~ wt", cars.drop(name), weights="carb").mle()
        x = np.array([1, row.wt])
        scale = np.sqrt(x @ without.cov @ x + without.sigma**2 / row.carb)
        expected.append(stats.t.logpdf(row.mpg, 29, x @ without.beta, scale))
    assert_allclose(pr.loo(pr.Model("mpg ~ wt", cars, weights="carb").mle()).pointwise, expected)


@pytest.mark.long
def test_screening_many_rows_agrees_with_arviz():
    fit = pr.Model("y ~ .", simulated(6000, 3), prior=pr.Lasso()).sample(500, seed=0)
    # The total log likelihood has sd √(parameters / 2) over draws, and 250 are used.
    assert pr.loo(fit).elpd == pytest.approx(
        arviz_stats.loo(fit.idata).elpd, abs=5 * (2.5 / 250) ** 0.5
    )


def test_an_unreliable_row_is_refitted(monkeypatch):
    data = simulated(30, 1)
    data.loc[0] = 12.0, 5.0
    monkeypatch.setattr(scoring, "given_scales", lambda fit: None)  # plain weights fail sooner
    fit = pr.Model("y ~ x0", data, prior=pr.Ridge()).sample(seed=0)
    found = pr.loo(fit)
    assert found.pareto_k[0] > MOST_PARETO_K
    assert found.refitted == 1
    draws = pr.Model("y ~ x0", data[1:], prior=pr.Ridge()).sample(10_000, seed=1).plausible
    log_density = stats.norm.logpdf(5, draws.beta @ [1, 12], draws.parameters["sigma"])
    error = stats.variation(np.exp(log_density)) / 1000**0.5  # a refit takes 1,000 draws
    assert found.pointwise[0] == pytest.approx(logsumexp(log_density, b=1 / 40_000), abs=4 * error)


def test_a_row_that_nothing_can_predict_withholds_the_total(cars):
    fit = pr.Model("mpg ~ factor(carb)", cars).mle()
    with pytest.warns(pr.ProbregWarning, match="Ferrari Dino, Maserati Bora"):
        found = pr.loo(fit)
    assert np.isnan(found.elpd)
    comparison = pr.compare({"a": fit, "b": pr.Model("mpg ~ wt", cars).mle()})
    assert comparison.predictive.loc["a", "elpd"] == pytest.approx(found.pointwise.sum())
    assert comparison.left_out.equals(found.withheld)


def test_bayesian_and_left_out_r2(kids):
    fit = pr.Model("kid_score ~ mom_iq", kids).sample(seed=0)
    fitted = fit.plausible.beta[:, 1] ** 2 * kids.mom_iq.var()
    assert pr.bayes_r2(fit)["estimate"] == pytest.approx(
        np.mean(fitted / (fitted + fit.plausible.parameters["sigma"] ** 2))
    )
    press = smf.ols("kid_score ~ mom_iq", kids).fit().get_influence().resid_press
    assert pr.loo(fit).r2 == pytest.approx(1 - np.mean(press**2) / kids.kid_score.var(ddof=0))


def test_gaps_are_put_down_to_the_prior_or_to_chance(kids):
    priors = {"flat": pr.Flat(), "ridge": pr.Ridge(lam=3e4)}
    fits = {
        name: pr.Model("kid_score ~ mom_iq", kids, prior=prior).sample(seed=0)
        for name, prior in priors.items()
    }
    ols = pr.Model("kid_score ~ mom_iq", kids).mle()
    comparison = pr.compare({"OLS": ols, **fits})
    assert comparison.gaps["cause"].groupby("fit").unique().map(list).to_dict() == {
        "flat": ["Monte Carlo error"],
        "ridge": ["prior"],
    }
    assert_allclose(
        comparison.gaps.loc["ridge", "gap"], (fits["ridge"].coef - ols.coef) / ols.summary()["sd"]
    )
    assert_allclose(comparison.coefficients["OLS", "estimate"], ols.coef)


def test_a_lasso_comparison_says_why_only_the_mode_is_sparse(diabetes):
    model = pr.Model("target ~ .", diabetes, prior=pr.Lasso(lam=5000))
    comparison = pr.compare(
        {"OLS": model.mle(), "mode": model.map(), "posterior": model.sample(seed=0)}
    )
    assert "can be exactly zero" in str(comparison)
    assert set(comparison.predictive.index) == {"OLS", "posterior"}


def test_transformed_outcomes_are_ranked_on_one_scale(cars):
    fits = {
        y: pr.Model(f"{y} ~ wt", cars).mle()
        for y in ("mpg", "I(mpg / 1000)", "log(mpg)", "log10(mpg)")
    }
    elpd = pr.compare(fits).predictive["elpd"]
    assert elpd["I(mpg / 1000)"] == pytest.approx(elpd["mpg"])
    assert_allclose(
        elpd[["log(mpg)", "log10(mpg)"]], pr.loo(fits["log(mpg)"]).elpd - np.log(cars.mpg).sum()
    )


def test_stacking_weights_are_optimal(cars):
    fits = {each: pr.Model(f"mpg ~ {each}", cars).mle() for each in ("wt", "hp")}
    a, b = (np.exp(pr.loo(fit).pointwise) for fit in fits.values())
    best = optimize.minimize_scalar(lambda w: -np.log(w * a + (1 - w) * b).sum(), bounds=(0, 1)).x
    assert pr.compare(fits).predictive.loc["wt", "weight"] == pytest.approx(best, abs=1e-4)


def test_fits_to_other_rows_or_outcomes_are_not_ranked(cars):
    for formula, data in (
        ("mpg ~ wt", cars[1:]),
        ("mpg ~ wt", cars.assign(mpg=cars.qsec)),
        ("hp ~ wt", cars),
    ):
        comparison = pr.compare([pr.Model("mpg ~ wt", cars).mle(), pr.Model(formula, data).mle()])
        with pytest.raises(pr.ProbregError, match="can't be ranked"):
            _ = comparison.predictive
        assert isinstance(comparison.coefficients, pd.DataFrame)


@pytest.mark.parametrize(
    ("formula", "larger", "repair"),
    [("mpg ~ 0 + wt", "mpg ~ wt", "an intercept"), ("mpg ~ I(hp^2)", "mpg ~ I(hp^2) + hp", "`hp`")],
)
def test_the_term_that_linearity_names_is_the_one_it_tested(formula, larger, repair, cars):
    fit = pr.Model(formula, cars).mle()
    finding = pr.diagnose(fit).findings["linearity"]
    assert repair in finding.repair
    assert finding.value == pytest.approx(1 - pr.Model(larger, cars).mle().sse / fit.sse)


def test_the_one_step_lad_score_forgets_a_gross_outlier_as_a_refit_does():
    data = simulated(300, 2)
    data.loc[7, "y"] += 150
    found = pr.loo(pr.Model("y ~ .", data, family="laplace").mle())
    without = pr.Model("y ~ .", data.drop(index=7), family="laplace").mle()
    z = (data["y"][7] - without.predict(data[7:8])["estimate"].item()) / without.sigma
    # Sigma's uncertainty can only raise the density of so far a row above the plug-in one.
    plug_in, in_sample = (-size - np.log(2 * without.sigma) for size in (z, z / 1.5))
    assert "one-step" in found.method
    assert plug_in < found.pointwise[7] < in_sample
