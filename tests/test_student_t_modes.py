"""Student-t likelihoods with several modes: the best is found, and each gets its share."""

import arviz_stats
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.special import logsumexp, softmax
from support import ignoring_warnings

import probreg as pr

T3 = pr.families.StudentT(3)
SIGMA_PRIOR, SIGMAS = dist.LogNormal(0.0, 1.0), np.geomspace(0.3, 6, 120)


def clustered(n, p, share, seed):
    rng, count = np.random.default_rng(seed), int(share * n)
    X = rng.normal(size=(n, p))
    y = 2 * X[:, 0] + rng.normal(0, 0.3, n)
    X[:count] = rng.normal(0, 0.1, (count, p)) + 10 * np.eye(p)[0]
    y[:count] = rng.normal(size=count)
    return pd.DataFrame(X).add_prefix("x").assign(y=y)


def split_levels(seed=0):
    """Half of the rows of a, the reference, and of b lie 8 higher."""
    g = np.repeat(list("abc"), [12, 12, 60])
    y = np.random.default_rng(seed).normal(size=84) + 8 * (np.arange(84) % 2) * (g != "c")
    return pd.DataFrame({"g": g, "y": y})


def by_level(data, means, log_prior):
    """The log density of each level's mean and sigma, which are independent given sigma."""
    return [
        stats.t.logpdf(y.to_numpy()[:, None, None], 3, means, SIGMAS[:, None]).sum(axis=0)
        + log_prior(means)
        for _, y in data.groupby("g").y
    ]


def assert_share(hits, expected):
    assert 0.03 < expected < 0.97
    assert arviz_stats.ess(1.0 * hits, method="mean") > 200
    assert abs(hits.mean() - expected) < 3.5 * arviz_stats.mcse(1.0 * hits, method="mean")


@pytest.mark.parametrize(("n", "p", "share"), [(500, 10, 0.1), (500, 10, 0.15), (1000, 40, 0.15)])
def test_a_tight_cluster_does_not_trap_the_mle(n, p, share):
    for seed in range(3):
        fit = pr.Model("y ~ .", clustered(n, p, share, seed), family="student_t").mle()
        assert fit.coef["x0"] == pytest.approx(2, abs=0.08)


def test_a_mode_without_mass_leaves_the_fast_engine_in_charge():
    model = pr.Model("y ~ .", clustered(2000, 5, 0.15, 0), family=pr.families.StudentT(1))
    fit = model.sample(seed=0)
    assert fit.method == "independence"
    assert fit.coef["x0"] == pytest.approx(2, abs=0.05)


@pytest.mark.parametrize("formula", ["y ~ g", "y ~ is_b + is_c", "y ~ is_b * is_c", "y ~ 0 + g"])
def test_the_mle_takes_the_best_mode_of_every_split_level(formula):
    for seed in range(4):
        data = split_levels(seed).assign(is_b=lambda d: 1.0 * (d.g == "b"))
        data["is_c"] = 3.0 + 2 * (data.g == "c")
        grids = by_level(data, np.linspace(-2, 10, 241), np.zeros_like)
        profile = sum(each.max(axis=1) for each in grids)
        expected = [np.linspace(-2, 10, 241)[each[profile.argmax()].argmax()] for each in grids]
        with ignoring_warnings():
            fit = pr.Model(formula, data, family=T3).mle()
        assert fit.loglik >= profile.max()
        assert_allclose(fit.fitted.groupby(data.g).mean(), expected, atol=0.05)


def test_the_mle_is_warned_of_a_rival():
    model = pr.Model("y ~ g", split_levels(), family=T3)
    with pytest.warns(pr.ProbregWarning, match=r"second mode.*g = a \(12 rows\)"):
        model.mle()


@pytest.mark.parametrize(
    ("prior", "log_prior"),
    [
        (dist.Normal(0, 6), stats.norm(0, 6).logpdf),
        pytest.param(dist.Uniform(-3, 10), stats.uniform(-3, 13).logpdf, marks=pytest.mark.long),
    ],
    ids=["whitened", "bounded"],
)
def test_split_levels_share_the_draws_as_quadrature_does(prior, log_prior):
    data, means = split_levels(), np.linspace(-3, 12, 601)
    grids = by_level(data, means, log_prior)
    totals = [logsumexp(each, axis=1) for each in grids]
    weights = softmax(sum(totals) + stats.norm.logpdf(np.log(SIGMAS)))
    a, b = (softmax(each, axis=1)[:, means > 4].sum(axis=1) for each in grids[:2])

    model = pr.Model("y ~ 0 + g", data, family=T3, prior=prior, sigma_prior=SIGMA_PRIOR)
    upper = model.sample(1000, 4, seed=0).draws["beta"].to_numpy() > 4
    assert_share(upper[..., 0], weights @ a)
    assert_share(upper[..., 1], weights @ b)
    assert_share(upper[..., 0] == upper[..., 1], weights @ (a * b + (1 - a) * (1 - b)))


def two_lines():
    """A line through the origin, and a cluster that suggests a flat one with a wider sigma."""
    rng = np.random.default_rng(0)
    x = np.append(rng.normal(size=60), rng.normal(10, 0.1, 10))
    return pd.DataFrame(
        {"x": x, "y": np.append(2 * x[:60], np.zeros(10)) + rng.normal(0, 0.42, 70)}
    )


@pytest.mark.long
def test_modes_with_different_sigmas_share_the_draws_as_quadrature_does():
    data, slopes = two_lines(), np.linspace(-1, 3, 401)[:, None, None]
    residuals = (data.y.to_numpy() - slopes * data.x.to_numpy())[..., None, :]
    dfs, sigmas = (
        1 + np.geomspace(0.002, 150, 40)[:, None],
        np.geomspace(0.15, 4, 50)[:, None, None],
    )
    density = stats.t.logpdf(residuals, dfs, 0, sigmas).sum(axis=-1)
    density += stats.norm.logpdf(slopes, 0, 3) + stats.norm.logpdf(np.log(sigmas[..., 0]))
    density += (stats.gamma.logpdf(dfs - 1, 2, scale=10) + np.log(dfs - 1))[:, 0]
    expected = softmax(density)[slopes.ravel() > 1].sum()

    options = {"prior": dist.Normal(0, 3), "sigma_prior": SIGMA_PRIOR}
    fit = pr.Model("y ~ 0 + x", data, family="student_t", **options).sample(3000, 2, seed=0)
    assert_share(fit.draws["beta"].to_numpy()[..., 0] > 1, expected)


@pytest.mark.parametrize("centre", [0.0, 8.0])
def test_the_prior_decides_which_mode_is_the_map(centre):
    data = split_levels()
    options = {"prior": dist.Normal(centre, 4), "sigma_prior": SIGMA_PRIOR}
    found = pr.Model("y ~ 0 + g", data, family=T3, **options).map()

    def loss(theta):
        means, sigma = theta[:3], np.exp(theta[3])
        density = stats.t.logpdf(data.y, 3, np.repeat(means, [12, 12, 60]), sigma).sum()
        return -density - stats.norm.logpdf(means, centre, 4).sum() - stats.lognorm.logpdf(sigma, 1)

    climbs = [optimize.minimize(loss, [a, b, 0, 0]) for a in (0, 8) for b in (0, 8)]
    assert_allclose(found.coef, min(climbs, key=lambda each: each.fun).x[:3], atol=1e-3)


def test_a_shrinkage_prior_does_not_pull_the_chains_into_a_tight_cluster():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 4))
    y = 2 * X[:, 0] + rng.normal(0, 0.3, 200)
    X[:30], y[:30] = rng.normal(0, 0.1, (30, 4)) + 10 * np.eye(4)[0], rng.normal(size=30)
    clean = pr.Model.from_arrays(X[30:], y[30:]).mle().summary().loc["x0"]
    fit = pr.Model.from_arrays(X, y, family="student_t", prior=pr.Ridge()).sample(500, seed=0)
    assert clean["lower"] < fit.coef["x0"] < clean["upper"]
