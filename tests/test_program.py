"""The plain program, priors on its parameters, and NumPyro's and ArviZ's tools on our draws."""

import pickle
import subprocess
import sys

import arviz_base
import arviz_stats
import jax
import matplotlib.pyplot as plt
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from numpyro.infer import MCMC, NUTS, init_to_median, log_likelihood
from numpyro.infer.util import log_density
from scipy import stats
from support import assert_same_distribution, parameters, stock_nuts

import probreg as pr
from probreg.engines.target import split
from probreg.support import limits
from probreg.support.errors import quietly


def density(model, **values):
    with jax.enable_x64(True):
        return float(log_density(model.plain_program, (), {}, values)[0])


def test_the_density_is_the_textbooks(cars):
    model = pr.Model(
        "mpg ~ wt",
        cars,
        prior={"Intercept": dist.Normal(30, 20), "wt": dist.Laplace(0, 3)},
        family="student_t",
        weights="carb",
        parameter_priors={"*": dist.HalfNormal(5), "df": dist.Uniform(2, 30)},
    )
    prior = stats.norm(30, 20).logpdf(37) + stats.laplace(0, 3).logpdf(-5)
    prior += stats.halfnorm(0, 5).logpdf(3) - np.log(28)
    rows = stats.t(4, 37 - 5 * cars["wt"], 3 / cars["carb"] ** 0.5).logpdf(cars["mpg"])
    assert_allclose(
        density(model, beta=np.array([37.0, -5]), sigma=3.0, df=4.0), prior + rows.sum()
    )


@pytest.mark.parametrize(
    "prior", [None, pr.Flat(), pr.Ridge(3), pr.Lasso(3), pr.Lasso(), pr.Horseshoe()], ids=repr
)
def test_numpyro_evaluates_the_program_at_our_draws(prior, cars):
    model = pr.Model("mpg ~ wt + factor(cyl)", cars, prior=prior)
    fit = model.sample(seed=0)
    draws = {name: each.to_numpy()[0, :5] for name, each in fit.draws.items()}
    means = draws["beta"] @ model.design.dense("").X.T
    expected = stats.norm(means, draws["sigma"][:, None]).logpdf(cars["mpg"].to_numpy())
    with jax.enable_x64(True):
        assert_allclose(log_likelihood(model.plain_program, draws)["y"], expected)
    log_prior = sum(each[0, 0].sum() for each in fit.idata["log_prior"].values())
    first = {name: each[0] for name, each in draws.items()}
    assert_allclose(density(model, **first), expected[0].sum() + log_prior)


def test_priors_with_the_same_fields_do_not_share_compiled_code(cars):
    models = [pr.Model("mpg ~ wt", cars, prior=prior) for prior in (pr.Ridge(), pr.Lasso())]
    ridge, lasso = (split(model.plain_program)[0] for model in models)
    assert ridge != lasso


@pytest.mark.long
def test_a_prior_on_tau_reaches_the_fast_engine(cars):
    model = pr.Model(
        "mpg ~ wt + qsec", cars, prior=pr.Lasso(), parameter_priors={"tau": dist.LogNormal(-2, 0.2)}
    )
    fit, names = model.sample(seed=0), ("beta", "sigma", "tau")
    assert_same_distribution(parameters(fit.draws, names), stock_nuts(model.program, 4000, names))
    assert fit.parameters.to_dict() == pytest.approx(dict(fit.summary()["estimate"][3:]))
    assert fit.parameters["tau"] < 0.35


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"parameter_priors": {"sigm": dist.HalfNormal()}}, "'sigm'.*'sigma'"),
        ({"parameter_priors": {"df": dist.HalfNormal()}}, "no parameter 'df'"),
        ({"parameter_priors": {"sigma": dist.Normal()}}, "positive"),
        ({"parameter_priors": {"sigma": dist.Gamma(2)}, "sigma_prior": dist.Gamma(3)}, "Keep one"),
    ],
)
def test_a_bad_parameter_prior_is_refused(options, named, cars):
    with pytest.raises(pr.ProbregError, match=named):
        pr.Model("mpg ~ wt", cars, **options)


def test_the_default_can_cover_the_slopes_that_a_dict_does_not_name(cars):
    def coef(formula):
        prior = {"wt": dist.Normal(-1, 0.001), "*": pr.WeaklyInformative()}
        return pr.Model(formula, cars, prior=prior).map().coef.to_numpy()

    plain, shifted = coef("mpg ~ wt + hp"), coef("mpg ~ wt + I(hp / 100 + 50)")
    assert_allclose(shifted[1:], plain[1:] * [1, 100], rtol=1e-6)
    assert_allclose(plain[1:], [-1, pr.Model("I(mpg + wt) ~ hp", cars).mle().coef["hp"]], rtol=0.01)


def test_stock_nuts_starts_at_the_median_and_arviz_reads_it(cars):
    model = pr.Model("mpg ~ wt", cars, prior=pr.Lasso(lam=30))
    with jax.enable_x64(True):
        kernel = NUTS(model.program, init_strategy=init_to_median)
        mcmc = MCMC(kernel, num_warmup=300, num_samples=2000, progress_bar=False)
        mcmc.run(jax.random.key(0))
        draws = arviz_base.from_numpyro(mcmc).posterior
    assert_same_distribution(parameters(draws), parameters(model.sample(seed=0).draws))


def test_nuts_ignores_the_users_kind_of_random_key(cars):
    model = pr.Model("mpg ~ wt", cars)
    with jax.default_prng_impl("rbg"):
        draws = model.sample(seed=0, method="nuts").draws
    assert_same_distribution(parameters(draws), parameters(model.sample(seed=0).draws))


def test_arviz_takes_the_idata(cars, tmp_path):
    import arviz_plots

    cars.index = pd.date_range("2024-03-30", periods=32, tz="Europe/Oslo")
    fit = pr.Model("mpg ~ wt", cars).sample(seed=0)
    narrow = pr.Model("mpg ~ wt", cars, prior=dist.Normal(0, 0.7)).sample(seed=0)
    weak, strong = (arviz_stats.psense_summary(f.idata, var_names=["beta"]) for f in (fit, narrow))
    assert weak["prior"].max() < 0.05 < strong["prior"].max()
    r2 = arviz_stats.bayesian_r2(fit.idata, pred_mean="mu", scale="sigma", summary=False)
    assert_allclose(np.mean(r2), pr.bayes_r2(fit)["estimate"], atol=0.01)
    for plot in (
        arviz_plots.plot_prior_posterior(fit.idata, var_names=["beta"], backend="matplotlib"),
        arviz_plots.plot_lm(fit.idata, x="wt", y="y", backend="matplotlib"),
    ):
        figure = plot.viz["figure"].item()
        assert figure.axes[0].lines
        plt.close(figure)
    fit.idata.to_netcdf(tmp_path / "idata.nc")
    with xr.open_datatree(tmp_path / "idata.nc") as opened:
        assert_allclose(opened["posterior"]["mu"].mean(["chain", "draw"]), fit.fitted)


def test_a_plain_posteriors_idata_leaves_jax_until_the_priors_groups_are_read():
    code = (
        "import sys, probreg as pr; "
        "tree = pr.Model('mpg ~ wt', pr.datasets.load('mtcars')).sample().idata; "
        "print(tree['prior'].sizes['draw'], *tree['log_prior'].data_vars, 'jax' in sys.modules)"
    )
    found = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert found.split() == ["1000", "beta", "sigma", "False"]


@pytest.mark.parametrize(
    "options",
    [
        {},
        pytest.param({"prior": pr.Ridge()}, marks=pytest.mark.long),
        pytest.param({"prior": pr.Horseshoe()}, marks=pytest.mark.long),
        pytest.param({"family": "student_t"}, marks=pytest.mark.long),
        pytest.param({"sigma": "~ wt", "correlation": pr.AR1()}, marks=pytest.mark.long),
        pytest.param({"formula": "mpg ~ s(hp) + (wt | cyl)"}, marks=pytest.mark.long),
    ],
)
def test_the_deferred_prior_is_the_programs(options, cars):
    model = pr.Model(**{"formula": "mpg ~ wt + hp", "data": cars} | options)
    with quietly():
        fit = model.sample(draws=50, seed=0)
    prior = pickle.loads(pickle.dumps(fit.idata))["prior"].to_dataset()
    expected = model.prior_predictive(1000, seed=0).draws
    assert set(prior.data_vars) == set(expected.data_vars)
    for name in ("beta", *fit.family.parameters * (not fit.design.sigma)):
        assert_allclose(prior[name].isel(draw=[3, 1]), expected[name].isel(draw=[3, 1]))
    assert prior.load().sizes == expected.sizes


def test_a_binomials_deferred_groups_are_its_own_counts():
    doses = {"dose": [1, 2, 3, 4], "dead": [2, 6, 11, 17], "n": [20, 20, 25, 20]}
    fit = pr.Model("cbind(dead, n - dead) ~ dose", doses, family="binomial").sample(seed=0)
    tree = fit.idata
    chance = tree["posterior"]["mu"].to_numpy()
    assert_allclose(chance.mean(axis=(0, 1)), fit.fitted)
    expected = stats.binom.logpmf(doses["dead"], doses["n"], chance)
    assert_allclose(tree["log_likelihood"]["y"], expected)
    simulated = tree["posterior_predictive"]["y"].to_numpy()
    assert simulated.dtype.kind == "i"
    errors = (simulated - chance * doses["n"]).reshape(-1, 4)
    assert (np.abs(errors.mean(axis=0)) < 4 * errors.std(axis=0) / len(errors) ** 0.5).all()


def test_idata_of_too_many_group_effects_keeps_the_rest(monkeypatch):
    monkeypatch.setattr(limits, "IDATA_CELLS", 10_000)
    fit = pr.Model("Reaction ~ Days + (1 | Subject)", pr.datasets.load("sleepstudy")).sample(seed=0)
    with pytest.warns(pr.ProbregWarning) as caught:
        tree = fit.idata
    assert "so many groups" in str(caught[0].message)
    assert "prior" not in tree
    assert_allclose(tree["posterior"]["beta"].mean(["chain", "draw"]), fit.coef)
