"""Sigma's default priors, the user's own in a mode, and left-out scores on wide data."""

from pathlib import Path

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats
from scipy.special import logsumexp
from support import assert_same_distribution, ignoring_warnings, simulated

import probreg as pr
from probreg.engines.run import Request
from probreg.model.fitting import posterior
from probreg.priors.scalar import Reciprocal

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.mark.parametrize("low", [1e-9, 0.1, 3.0])
def test_the_default_is_a_proper_density(low):
    def density(log_sigma):
        return np.exp(Reciprocal(low, 3.0).log_density(np.exp(log_sigma)) + log_sigma)

    assert integrate.quad(density, -60, 10, limit=200)[0] == pytest.approx(1, rel=1e-7)


@pytest.mark.parametrize("prior", [None, dist.Normal(0, 100)], ids=["default", "normal"])
@pytest.mark.parametrize(("n", "noise"), [(4, 0.1), (5, 1e-7)])
def test_a_short_calibration_line_has_least_squares_intervals(prior, n, noise):
    x = np.linspace(0, 100, n)
    y = 2 * x + np.random.default_rng(1).normal(0, noise, n)
    model = pr.Model("y ~ x", {"x": x, "y": y}, prior=prior)
    ols, slopes = model.mle().summary().loc["x"], model.sample(5000, seed=0).draws["beta"][..., 1]
    t = (slopes.to_numpy().ravel() - ols["estimate"]) / ols["sd"]
    assert stats.kstest(t, stats.t(n - 2).cdf).pvalue > 0.001


@pytest.mark.parametrize(
    ("prior", "p", "repeats"),
    [
        (pr.Ridge(lam=0.1), 100, 30),
        (pr.Ridge(lam=1), 45, 30),
        (pr.Ridge(lam=20), 100, 30),
        (pr.Lasso(lam=1), 60, 4),
    ],
    ids=str,
)
def test_a_given_penalty_predicts_errors_of_the_right_size(prior, p, repeats):
    log_ratios = []
    for seed in range(repeats):
        data = simulated(240, p, seed)
        with ignoring_warnings():
            problem = pr.Model("y ~ .", data[:40], prior=prior)._problem
            fit = posterior(problem, "auto", Request(300, 2, None, seed, until_converged=False))
            found = fit.predict(data[40:], "observation")
        errors = (data.y[40:] - found["estimate"]) / (found["upper"] - found["lower"]) * 3.92
        log_ratios.append(np.log((errors**2).mean()) / 2)
    # One data set's 40 left-out errors give their size to no better than 1 / √80.
    assert abs(np.mean(log_ratios)) < 3.5 * max(np.std(log_ratios), 80**-0.5) / repeats**0.5


@pytest.mark.parametrize("prior", [pr.Ridge(lam=0.1), pr.Lasso(lam=1)], ids=repr)
def test_a_sigma_that_reflects_lam_is_said_to_and_gives_no_r2(prior):
    with pytest.warns(pr.ProbregWarning, match="sigma reflects lam"):
        fit = pr.Model("y ~ .", simulated(20, 40), prior=prior).sample(seed=0)
    assert "sigma reflects lam" in str(fit)
    with pytest.warns(pr.ProbregWarning, match="withheld"):
        assert pr.bayes_r2(fit).isna().all()
    tall = pr.Model("y ~ .", simulated(60, 20), prior=prior).sample(seed=0)
    assert 0.4 < pr.bayes_r2(tall)["estimate"] < 0.9


@pytest.mark.parametrize(
    "options",
    [
        {"prior": pr.Ridge(lam=1)},
        {"prior": pr.Lasso()},
        {"prior": pr.Flat()},
        {"prior": pr.Flat(), "family": "laplace"},
        {"prior": pr.Flat(), "family": "student_t"},
    ],
    ids=str,
)
def test_the_mode_stays_within_sigmas_prior(options, cars):
    fit = pr.Model("mpg ~ wt", cars, sigma_prior=dist.Uniform(10, 20), **options).map()
    assert fit.sigma == pytest.approx(10, rel=1e-6)


def test_the_medians_mode_is_the_joint_one(cars):
    options = {"prior": pr.Flat(), "family": "laplace", "sigma_prior": dist.LogNormal(0, 0.2)}
    fit = pr.Model("mpg ~ wt", cars, **options).map()

    def loss(sigma):
        return -stats.laplace.logpdf(fit.residuals, 0, sigma).sum() - stats.lognorm.logpdf(
            sigma, 0.2
        )

    assert fit.sigma == pytest.approx(optimize.minimize_scalar(loss, bounds=(0.5, 5)).x, rel=1e-4)


@pytest.mark.parametrize(
    "prior",
    [pr.Ridge(), {"x0": dist.Normal(1, 1), "*": dist.Normal(0, 0.3)}],
    ids=["ridge", "named"],
)
def test_scores_on_wide_data_are_those_of_refitting_under_the_same_prior(prior):
    data, weights = simulated(20, 40).assign(g=list("abcd") * 5), np.linspace(1, 2, 20)
    model = pr.Model("y ~ .", data, prior=prior, weights=weights)
    found = pr.loo(model.sample(seed=0))
    X, joint = model.design.dense("").X, model.plain_program.fixed.prior
    # The outcome is normal given the scales, so a grid over them gives each row's exact score.
    sigma, tau = np.exp(np.mgrid[-7:2:45j, -7:7:70j]).reshape(2, -1, 1, 1)
    centred = X[:, 1:] - joint.intercept.predictor_means
    if isinstance(prior, pr.Ridge):
        Z, mean, level = centred @ joint.slopes.coding.matrix, 0, joint.intercept.scale
        spread, log_prior = sigma * tau, joint.slopes.log_tau_density(tau)
    else:
        Z, mean, level = centred * np.append(1, [0.3] * 42), centred[:, 0], 1e3
        spread, log_prior = 1, 0
    precision = np.linalg.inv(spread**2 * (Z @ Z.T) + level**2 + sigma**2 * np.diag(1 / weights))
    y = data.y.to_numpy() - mean - joint.intercept.center
    pull, diagonal = precision @ y, np.diagonal(precision, axis1=1, axis2=2)
    height = (log_prior + joint.sigma.log_density(sigma) + np.log(sigma)).ravel()
    height += (np.linalg.slogdet(precision)[1] - pull @ y) / 2
    given = stats.norm.logpdf(pull / diagonal, 0, diagonal**-0.5)
    exact = logsumexp(height) - logsumexp(height[:, None] - given, axis=0)
    log_posterior = (height - logsumexp(height))[:, None]
    error = np.sqrt(np.expm1(logsumexp(log_posterior + 2 * (exact - given), axis=0)) / 4000)
    assert not found.refitted
    assert (np.abs(found.pointwise - exact) < 4.5 * error).all()


@pytest.mark.parametrize(
    "prior", [pr.Lasso(), pytest.param(pr.Horseshoe(), marks=pytest.mark.long)], ids=repr
)
def test_scores_given_the_local_scales_are_those_of_plain_weights(prior, monkeypatch):
    """With few slopes a row, plain weights are sound, so the two must agree."""
    data = simulated(40, 2).assign(g=list("abcd") * 10)
    model = pr.Model("y ~ x0 + x1 + g", data, prior=prior, weights=np.linspace(1, 2, 40))
    fit = model.sample(8000, seed=0)  # enough that every row's weights are worth 1,000 draws
    plain = pr.loo(fit).pointwise
    monkeypatch.setattr("probreg.fits.left_out._ROWS_PER_SLOPE", 100)
    error = fit.idata["log_likelihood"]["y"].std(["chain", "draw"]).to_numpy() / 1000**0.5
    assert (np.abs(pr.loo(model.sample(8000, seed=1)).pointwise - plain) < 4.5 * error).all()


def test_a_row_with_its_own_level_is_not_scored_by_the_default_priors_width():
    data = simulated(40, 1).assign(g=["alone"] + ["a", "b", "c"] * 13)
    with pytest.warns(pr.ProbregWarning, match="withheld"):
        assert list(pr.loo(pr.Model("y ~ .", data).sample(seed=0)).withheld) == [0]


@pytest.mark.parametrize("prior", [pr.Ridge(), pr.Ridge(lam=0.1), pr.Lasso(lam=1)], ids=repr)
def test_repeated_rows_do_not_shrink_a_wide_fits_noise_or_intervals(prior):
    data, found = simulated(60, 50), []
    for rows in (data[:20], pd.concat([data[:20], data[:4]])):
        with ignoring_warnings():
            fit = pr.Model("y ~ .", rows, prior=prior).sample(seed=0)
            bounds = fit.predict(data[20:], "observation")
        found.append([fit.sigma, (bounds["upper"] - bounds["lower"]).mean()])
    # The four copies act as weights of 2, which can change a spread by no more than √2.
    assert np.abs(np.log(np.divide(*found))).max() < np.log(2) / 2


def test_a_wide_shrinkage_fit_smears_by_its_noise_and_not_its_small_residuals():
    data = simulated(60, 120).assign(y=lambda d: np.exp(d.y / 2))
    fit = pr.Model("log(y) ~ .", data, prior=pr.Ridge()).sample(seed=0)
    found = fit.predict(data[:1], scale="original").iloc[0]
    stretched = fit.residuals * fit.sigma / np.sqrt((fit.residuals**2).mean())
    assert fit.residuals.std() < fit.sigma
    assert found["estimate"] / found["median"] == pytest.approx(np.exp(stretched).mean())


def test_format_1_keeps_the_priors_that_it_was_fitted_under(tmp_path):
    """The figures are those that the release which wrote these files computed from them."""
    learned, given = (pr.load_fit(FIXTURES / f"format1_{k}_ridge.nc") for k in ("learned", "given"))
    for _ in range(2):
        assert learned.prior == pr.Ridge(standardize=True)
        assert (
            learned.parameter_priors["sigma"].describe("sigma") == "sigma ~ Exponential(mean 6.027)"
        )
        assert_allclose(pr.diagnose(learned).rows["leverage"].sum(), 4.199220572239197)
        assert pr.loo(given).elpd == pytest.approx(-22.003117, abs=1e-3)  # printed to four digits
        for name, fit in {"learned": learned, "given": given}.items():
            pr.save_fit(fit, tmp_path / name)
        learned, given = pr.load_fit(tmp_path / "learned"), pr.load_fit(tmp_path / "given")


@pytest.mark.parametrize("kind", [pr.Ridge, pr.Lasso])
def test_the_printed_call_reproduces_a_learned_mode_with_factors(kind, cars):
    formula = "mpg ~ wt * factor(cyl) + I(wt^2)"
    fit = pr.Model(formula, cars, prior=kind()).map()
    call = fit.bridge()[0].split(": ")[1]
    assert call.endswith("standardize='symmetric')")
    again = pr.Model(formula, cars, prior=eval(f"pr.{call}")).map()
    pd.testing.assert_series_equal(again.coef, fit.coef, rtol=1e-4)


def test_a_given_lasso_on_tall_data_has_the_documented_posterior(cars):
    centred = cars[["wt", "qsec", "mpg"]].pipe(lambda each: each - each.mean()).to_numpy()
    grid = np.stack(np.meshgrid(np.linspace(-9, 1, 401), np.linspace(-2, 3, 401)), -1).reshape(
        -1, 2
    )
    sse = ((centred[:, 2] - grid @ centred[:, :2].T) ** 2).sum(axis=1)
    objective = sse + 60 * np.abs(grid).sum(axis=1)
    k = 31 + 2 - objective.min() * (31 - 2) / sse[objective.argmin()]
    weights = objective ** (-(31 + 4 - max(k, 0)) / 2)
    mean = np.average(grid, axis=0, weights=weights)
    sd = np.average((grid - mean) ** 2, axis=0, weights=weights) ** 0.5
    fit = pr.Model("mpg ~ wt + qsec", cars, prior=pr.Lasso(60)).sample(3000, seed=0)
    assert_same_distribution(fit.draws["beta"].to_numpy()[..., 1:], mean=mean, sd=sd)
