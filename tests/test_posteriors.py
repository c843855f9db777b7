"""Every engine against closed forms, the program, and a textbook model written apart from it."""

import re
import runpy
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import arviz_stats
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from numpyro.infer import Predictive
from scipy import signal, stats
from support import (
    assert_same_distribution,
    heavy_tails,
    ignoring_warnings,
    parameters,
    simulated,
    stock_nuts,
)

import probreg as pr
from probreg.engines import convergence, nuts

OWN_PRIORS = runpy.run_path(Path(__file__).parent.parent / "models" / "priors.py")


@pytest.mark.parametrize(
    ("engine", "n", "options"),
    [
        ("exact", 30, {}),
        ("exact", 30, {"prior": pr.Ridge(lam=9), "weights": np.linspace(1, 9, 30)}),
        pytest.param(
            "exact",
            30,
            {"prior": pr.Ridge(), "sigma_prior": dist.Uniform(1.0, 1.4)},
            marks=pytest.mark.long,
        ),
        ("gibbs", 30, {"prior": pr.Lasso(lam=12)}),
        pytest.param(
            "gibbs",
            30,
            {"prior": pr.Lasso(), "sigma_prior": dist.LogNormal(0.5, 0.05)},
            marks=pytest.mark.long,
        ),
        ("gibbs", 30, {"prior": pr.Horseshoe()}),
        pytest.param(
            "nuts",
            30,
            {"prior": OWN_PRIORS["r2d2"], "weights": np.linspace(1, 9, 30)},
            marks=pytest.mark.long,
        ),
        pytest.param(
            "independence",
            1000,
            {"family": "student_t", "prior": pr.Lasso()},
            marks=pytest.mark.long,
        ),
        ("independence", 1000, {"family": "laplace", "weights": np.linspace(1, 2, 1000)}),
    ],
)
@pytest.mark.filterwarnings("ignore:\\d of 8,000 NUTS transitions diverged")  # R2-D2's funnel
def test_each_engine_agrees_with_stock_nuts_on_the_program(engine, n, options):
    model = pr.Model("y ~ x0 + x1 + x2 + offset(x3)", simulated(n, 4, noise=heavy_tails), **options)
    fit = model.sample(draws=2000, seed=0, target_accept=0.99)
    assert fit.method == engine
    assert_same_distribution(parameters(fit.draws), stock_nuts(model.program))


def test_the_whitened_program_is_the_textbook_model():
    data = simulated(15, 4)
    by_name = {
        "Intercept": dist.StudentT(4, 0, 1),
        "x0": dist.HalfNormal(0.5),
        "x1": dist.Normal(1, 0.4),
        "x2": dist.Laplace(0, 0.3),
    }

    def textbook():
        flat = dist.ImproperUniform(dist.constraints.real, (), ())
        each = [numpyro.sample(name, prior) for name, prior in (by_name | {"x3": flat}).items()]
        beta = numpyro.deterministic("beta", jnp.stack(each))
        sigma = numpyro.sample("sigma", dist.HalfNormal(2))
        numpyro.sample(
            "y",
            dist.Normal(beta[0] + data.to_numpy()[:, :4] @ beta[1:], sigma),
            obs=data.y.to_numpy(),
        )

    fit = pr.Model("y ~ .", data, prior=by_name, sigma_prior=dist.HalfNormal(2)).sample(
        2000, seed=0, target_accept=0.95
    )
    assert_same_distribution(parameters(fit.draws), stock_nuts(textbook))


@settings(max_examples=6)
@given(st.integers(0, 10**6), st.sampled_from([pr.Flat(), pr.Ridge(lam=1e-6), pr.Lasso(lam=1e-6)]))
def test_flat_and_vanishing_priors_give_the_confidence_intervals(seed, prior):
    model = pr.Model("y ~ .", simulated(16, 6, seed), prior=prior)
    expected, count = model.mle().summary(), 12_000
    summary = model.sample(draws=count // 4, seed=seed).summary()[:7]
    t = stats.t(9)
    error = (0.025 * 0.975 / summary["ess_tail"]) ** 0.5 / t.pdf(t.ppf(0.025))  # of a quantile
    for bound in ("lower", "upper"):
        assert ((summary[bound] - expected[bound]).abs() < 4.5 * error * expected["sd"]).all()


def test_a_prior_in_conflict_with_the_data_keeps_both_modes():
    data, loc, scale = simulated(40, 1), 30.0, 1.95
    x, y = (data[name] - data[name].mean() for name in ("x0", "y"))
    grid = np.linspace(-2, 45, 20_001)
    flat = dist.ImproperUniform(dist.constraints.positive, (), ())
    log_density = (
        -19 * np.log(y @ y - 2 * grid * (x @ y) + grid**2 * (x @ x))
        - 0.5 * ((grid - loc) / scale) ** 2
    )
    density = np.exp(log_density - log_density.max())
    assert 0.3 < density[grid < 10].sum() / density.sum() < 0.7
    mean = np.average(grid, weights=density)
    sd = np.average((grid - mean) ** 2, weights=density) ** 0.5
    fit = pr.Model("y ~ x0", data, prior={"x0": dist.Normal(loc, scale)}, sigma_prior=flat).sample(
        5000, seed=0
    )
    assert_same_distribution(fit.draws["beta"].to_numpy()[..., 1:], mean=mean, sd=sd)


def test_the_default_prior_ignores_how_the_predictors_are_coded(cars):
    data = cars.assign(year=1990 + cars.wt)
    raw, orthogonal = (
        pr.Model(each, data).sample(seed=0)
        for each in ("mpg ~ year + I(year^2)", "mpg ~ poly(wt, 2)")
    )
    assert_allclose(raw.draws["sigma"], orthogonal.draws["sigma"], rtol=1e-6)
    assert_allclose(raw.fitted, orthogonal.fitted, atol=4 * raw.sigma / 4000**0.5)


@pytest.mark.parametrize("prior", [None, pr.Ridge(), pr.Lasso(), pr.Horseshoe()], ids=repr)
def test_units_and_the_scale_of_the_weights_do_not_matter(prior):
    data, weights = simulated(40, 4), np.linspace(1, 3, 40)
    plain = pr.Model("y ~ .", data, prior=prior, weights=weights).sample(seed=0)
    scaled = pr.Model(
        "y ~ .", data * [1e7, 1, 1, 1, 1e-9], prior=prior, weights=1e6 * weights
    ).sample(seed=1)
    undone = scaled.draws["beta"].to_numpy() * 1e9 * [1, 1e7, 1, 1, 1]
    assert_same_distribution(undone, plain.draws["beta"].to_numpy())


@pytest.mark.parametrize(
    "prior", [pr.Ridge(), pr.Lasso(), pr.Horseshoe(), pr.Ridge(lam=0.01), pr.Lasso(lam=3)], ids=repr
)
@pytest.mark.filterwarnings("ignore:.*sigma reflects lam")
def test_wide_data_converges_at_the_defaults(prior):
    fit = pr.Model("y ~ .", simulated(30, 80), prior=prior).sample(seed=0)
    summary = fit.summary()
    assert summary["r_hat"].max() <= 1.01
    assert summary["ess_bulk"].min() >= 400
    assert "sigma reflects lam" in str(fit) if getattr(prior, "lam", None) else 0.3 < fit.sigma < 3


@pytest.mark.parametrize("prior", [pr.Ridge(), pr.Lasso(), pr.Horseshoe()], ids=repr)
def test_copied_and_constant_columns_and_a_near_perfect_fit(prior):
    data = simulated(50, 3, noise=lambda rng, n: 1e-9 * rng.normal(size=n)).assign(
        twin=lambda d: d.x0, still=2.0
    )
    with ignoring_warnings():
        fit = pr.Model("y ~ .", data, prior=prior).sample(seed=0)
    beta = fit.draws["beta"]
    assert_allclose(beta.sel(coef="x0") + beta.sel(coef="twin"), 1, atol=5e-9)
    assert 0.6e-9 < fit.sigma < 1.6e-9


@pytest.mark.long
def test_the_horseshoe_recovers_a_noiseless_sparse_signal_from_wide_data():
    data = simulated(30, 60, noise=lambda rng, n: 1e-8 * rng.normal(size=n))
    with ignoring_warnings():
        fit = pr.Model("y ~ .", data, prior=pr.Horseshoe()).sample(draws=200, chains=2, seed=0)
    assert_allclose(fit.coef[1:], np.pad([1, -1, 1], (0, 57)), atol=1e-7)


@pytest.mark.parametrize("kind", [pr.Ridge, pr.Lasso])
def test_a_huge_penalty_leaves_the_mean_alone(kind, cars):
    fit = pr.Model("mpg ~ wt + hp", cars, prior=kind(lam=1e30)).sample(seed=0)
    assert np.abs(fit.draws["beta"][..., 1:]).max() < 1e-12
    expected = pr.Model("mpg ~ 1", cars, prior=pr.Flat()).sample(seed=1)
    assert_same_distribution(parameters(fit.draws)[..., [0, -1]], parameters(expected.draws))


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"prior": {"weight": dist.Normal()}}, "'weight'"),
        ({"prior": dist.Poisson(1.0)}, "continuous"),
        ({"prior": pr.Ridge}, r"Ridge\(\.\.\.\)"),
        ({"sigma_prior": dist.Normal()}, "HalfNormal"),
        ({"prior": pr.Ridge(lam=1), "family": "laplace"}, r"Ridge\(\)"),
        ({"prior": {"hp": dist.Normal()}}, "improper.*twin equals wt"),
        ({"prior": pr.Horseshoe(9)}, "expected_nonzero"),
        ({"prior": lambda names: jnp.zeros(9)}, "one slope for each"),
        ({"family": "weibull"}, "student_t"),
    ],
)
def test_an_unusable_prior_is_refused_with_a_way_out(options, named, cars):
    with pytest.raises(pr.ProbregError, match=named):
        pr.Model("mpg ~ wt + hp + twin", cars.assign(twin=cars.wt), **options).sample()


def test_too_few_rows_for_a_weak_prior(cars):
    with pytest.raises(pr.ProbregError, match=r"Ridge\(\)"):
        pr.Model("y ~ .", simulated(8, 7)).sample()
    with pytest.warns(pr.ProbregWarning, match="overfit"):
        pr.Model("y ~ .", simulated(12, 7)).sample()
    flat = dist.ImproperUniform(dist.constraints.positive, (), ())
    with pytest.raises(pr.ProbregError, match="improper"):
        pr.Model("y ~ .", simulated(3, 1), prior=pr.Flat(), sigma_prior=flat).sample()
    with pytest.raises(pr.ProbregError, match="draws × parameters"):
        pr.Model("mpg ~ wt", cars).sample(draws=10**9)


def test_poor_draws_come_with_advice(cars):
    model = pr.Model("mpg ~ wt", cars)
    with pytest.warns(pr.ProbregWarning) as caught:
        fit = model.sample(draws=40, method="nuts", target_accept=0.05, seed=0)
    messages = " ".join(str(each.message) for each in caught)
    assert all(word in messages for word in ("diverged", "target_accept", "R-hat", "ESS"))
    assert fit.divergences
    assert pr.diagnose(fit).findings["convergence"].status == "warning"


def test_nuts_compiles_once_for_a_shape_and_threads_do_not_interfere():
    def fit(seed):
        model = pr.Model("y ~ .", simulated(40 + seed, 2, seed), prior=dist.Laplace(0, 1.0 + seed))
        return model.sample(seed=seed).draws

    alone = [fit(0)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(nuts, "hmc", None)  # tracing again would fail
        alone += [fit(1), fit(2)]
        with ThreadPoolExecutor(3) as pool:
            together = list(pool.map(fit, range(3)))
    assert all(a.equals(b) for a, b in zip(alone, together, strict=True))
    assert not jax.config.jax_enable_x64
    assert alone[0]["beta"].dtype == np.float64


def test_the_recorded_seed_repeats_the_draws(cars):
    model = pr.Model("mpg ~ wt + hp", cars, prior=pr.Lasso())
    first = model.sample()
    assert first.draws.equals(model.sample(seed=first.seed).draws)
    assert not first.draws.equals(model.sample().draws)


def test_the_worst_parameter_is_found():
    values = np.random.default_rng(0).normal(size=(300, 4, 500))
    values[17, 0] *= 1.6
    values[211] = signal.lfilter([1], [1, -0.5], values[211])
    worst, everything = convergence.worst(values), convergence.statistics(values)
    assert (worst.r_hat, worst.r_hat_at) == (everything["r_hat"].max(), 17)
    assert (worst.ess, worst.ess_at) == (everything["ess_bulk"].min(), 211)


def test_the_summary_and_idata_are_arviz_compatible(cars):
    fit = pr.Model("mpg ~ wt + qsec", cars, prior=pr.Lasso()).sample(seed=0)
    summary = fit.summary()
    assert list(summary.index) == ["Intercept", "wt", "qsec", "sigma", "tau", "lam"]
    assert_allclose(summary["ess_bulk"][:3], arviz_stats.ess(fit.idata)["beta"])
    assert_allclose(
        summary[["lower", "upper"]][:3].T,
        fit.draws["beta"].quantile([0.025, 0.975], ["chain", "draw"]),
    )
    assert fit.idata["posterior_predictive"]["y"].shape == (4, 1000, 32)
    assert list(fit.idata["log_likelihood"]["row"]) == list(cars.index)


def test_the_program_simulates_from_our_draws(cars):
    model = pr.Model("mpg ~ wt", cars, prior=pr.Flat())
    fit = model.sample(seed=0)
    draws = {
        "beta": fit.draws["beta"].to_numpy().reshape(-1, 2),
        "sigma": fit.draws["sigma"].to_numpy().ravel(),
    }
    y = Predictive(model.program, draws, condition_deterministic=True)(
        jax.random.key(0), observed=False
    )["y"]
    assert_allclose(y.mean(axis=0), fit.fitted, atol=4.5 * fit.sigma / 4000**0.5)


def test_prior_predictive_draws_follow_the_printed_prior(cars):
    model = pr.Model("mpg ~ wt + hp", cars, prior=dist.Normal(1, 2))
    drawn = model.prior_predictive(2000, seed=0)
    assert "slopes ~ Normal(loc=1, scale=2)" in str(model)
    assert stats.kstest(drawn.draws["beta"][0, :, 1], stats.norm(1, 2).cdf).pvalue > 0.001
    low, high = map(float, re.search(r"1 / sigma from (\S+) to (\S+);", str(model)).groups())
    means = np.geomspace(low, high, 500)
    mixed = lambda sigma: stats.expon.cdf(sigma[:, None], scale=means).mean(axis=1)  # noqa: E731
    assert high == pytest.approx(cars.mpg.std(), rel=1e-3)
    assert stats.kstest(drawn.draws["sigma"][0], mixed).pvalue > 0.001
    assert drawn.y.shape == (32, 2000)
    with pytest.raises(pr.ProbregError, match="improper"):
        pr.Model("mpg ~ wt", cars, prior=pr.Ridge(lam=1)).prior_predictive()


def test_a_prior_function_may_use_our_site_names_and_is_read_afresh(cars):
    centre = [0.0]

    def prior(names):
        return centre[0] + 0.01 * numpyro.sample("beta", dist.Normal().expand([len(names)]))

    for centre[0] in (0.0, -5.0):
        fit = pr.Model("mpg ~ wt", cars, prior=prior).sample(seed=0)
        assert fit.coef["wt"] == pytest.approx(centre[0], abs=0.01)
    assert "prior_beta[0]" in fit.summary().index


@pytest.mark.parametrize("formula", ["y ~ .", "y ~ 0 + x0 + x1 + x4"])
def test_a_tall_lasso_has_one_posterior_under_both_its_engines(formula):
    data = simulated(300, 5).assign(w=np.linspace(1, 3, 300))
    model = pr.Model(formula, data, prior=pr.Lasso(), weights="w")
    quick, gibbs = model.sample(seed=0), model.sample(seed=0, method="gibbs")
    assert quick.method == "independence"
    names = "beta", "sigma", "tau"
    assert_same_distribution(parameters(quick.draws, names), parameters(gibbs.draws, names))


def test_a_lasso_whose_scale_may_be_near_zero_is_left_to_gibbs():
    data = simulated(300, 2).assign(y=np.random.default_rng(1).normal(size=300))
    assert pr.Model("y ~ .", data, prior=pr.Lasso()).sample(seed=0).method == "gibbs"


@pytest.mark.parametrize("family", ["student_t", "laplace", pr.families.Quantile(0.8)], ids=str)
def test_a_robust_familys_energy_in_numpy_is_the_programs(family):
    data = simulated(200, 3, noise=heavy_tails).assign(w=np.linspace(1, 3, 200))
    model = pr.Model("y ~ x0 + x1 + offset(x2)", data, family=family, weights="w")
    energy, rng = model._problem.robust_energy.energy(), np.random.default_rng(0)
    x = energy.centre + energy.widths * rng.normal(size=(4, len(energy.centre)))
    values, sites_at = energy.evaluate(x)
    sites, program = sites_at(np.arange(4), rng), model.plain_program
    with jax.enable_x64(True):
        at_each = ({name: each[at] for name, each in sites.items()} for at in range(4))
        densities = [numpyro.infer.util.log_density(program, (), {}, at)[0] for at in at_each]
    gaps = values + np.array(densities) + x[:, 3:].sum(axis=1)  # the last is the Jacobian
    assert np.ptp(gaps) < 1e-8

    nudges = 1e-6 * np.eye(x.shape[1])
    slopes = [(energy.evaluate(x + d)[0] - energy.evaluate(x - d)[0]) / 2e-6 for d in nudges]
    np.testing.assert_allclose(energy.gradients(x), np.transpose(slopes), atol=1e-4)


def test_nuts_needs_no_long_trajectories_to_learn_that_sigma_is_narrow():
    fit = pr.Model("y ~ .", simulated(200_000, 2)).sample(400, warmup=15, seed=0, method="nuts")
    # A warm-up this short adapts no mass matrix. With a unit one, a transition takes hundreds.
    assert fit.run.statistics["n_steps"].mean() < 16
