"""An effect along nearly collinear columns gives a shrinkage prior two modes."""

import arviz_stats
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp

import probreg as pr


def hidden_effect(t, others, n=300):
    """x0 and x1 are near copies, and only their difference matters, with this t statistic."""
    rng = np.random.default_rng(0)
    x, apart, rest = rng.normal(size=n), rng.normal(size=n), rng.normal(size=(n, others))
    noise = rng.normal(size=n)
    direction = np.linalg.qr(np.column_stack([np.ones(n), x, rest, apart])).Q[:, -1]
    y = noise + (t - direction @ noise) * direction
    return pd.DataFrame(np.column_stack([x, x + 0.003 * apart, rest])).add_prefix("x").assign(y=y)


def large_share(data, horseshoe, count=60_000):
    """The large mode's mass and its error, by importance sampling of the documented prior."""
    rng, X = np.random.default_rng(1), data.drop(columns="y")
    X, y = ((X - X.mean()) / X.std()).to_numpy(), (data.y - data.y.mean()).to_numpy()
    (n, p), tau = X.shape, np.exp(rng.uniform(-9, 7, count))
    if horseshoe:
        local, expected = stats.betaprime(0.5, 0.5), max(p / 10, 1)
        scale = expected / (p - expected) / n**0.5
        wide = [stats.loguniform(1e-6, 1e12), local]
    else:
        local, scale = stats.expon(scale=2), (2 * p) ** -0.5
        wide = [stats.gamma(min(p / 3, 4), scale=2), stats.gamma(0.5, scale=2)]
    v, other = local.rvs((count, p), rng), wide[1].rvs((count, p), rng)
    other[:, :2] = wide[0].rvs((count, 2), rng)
    v[::2] = other[::2]
    log_prior = local.logpdf(v).sum(axis=1)
    log_other = wide[0].logpdf(v[:, :2]).sum(axis=1) + wide[1].logpdf(v[:, 2:]).sum(axis=1)
    phi = tau[:, None] ** 2 * v
    A = X.T @ X + np.eye(p) / phi[:, None]
    theta = np.linalg.solve(A, np.tile(y @ X, (count, 1))[..., None])[..., 0]
    sse = y @ y - theta @ (y @ X)
    log_weight = log_prior - np.logaddexp(log_prior, log_other) - np.log(tau / scale + scale / tau)
    log_weight -= (np.linalg.slogdet(A)[1] + np.log(phi).sum(axis=1) + (n - 1) * np.log(sse)) / 2
    weights = np.exp(log_weight - np.sqrt(sse / n) / data.y.std() - logsumexp(log_weight))
    weights, large = weights / weights.sum(), np.abs(theta[:, 1]) > 30
    share = weights @ large
    return share, np.linalg.norm(weights * (large - share))


@pytest.mark.parametrize(
    ("prior", "others", "t", "method"),
    [
        (pr.Lasso(), 1, 6.8, "gibbs"),
        (pr.Lasso(), 10, 14.6, "gibbs"),
        (pr.Horseshoe(), 1, 7, "gibbs"),
        (pr.Horseshoe(), 10, 8, "gibbs"),
        pytest.param(pr.Lasso(), 1, 6.8, "nuts", marks=pytest.mark.long),
    ],
    ids=str,
)
def test_both_modes_get_their_share_of_the_draws(prior, others, t, method):
    data = hidden_effect(t, others)
    fit = pr.Model("y ~ .", data, prior=prior).sample(seed=0, method=method)
    large = (np.abs(fit.draws["beta"].sel(coef="x1").to_numpy()) * data.x1.std() > 30) * 1.0
    share, error = large_share(data, isinstance(prior, pr.Horseshoe))
    assert 0.15 < share < 0.85
    assert abs(large.mean() - share) < 3.5 * np.hypot(error, arviz_stats.mcse(large))


@pytest.mark.parametrize(
    ("options", "others", "extra", "n", "t"),
    [
        ({"prior": pr.Lasso()}, 30, 0, 300, 40),
        ({"prior": pr.Horseshoe()}, 0, 70, 60, 40),
        pytest.param(
            {"prior": pr.Ridge(), "family": "student_t"}, 1, 0, 300, 11, marks=pytest.mark.long
        ),
    ],
    ids=str,
)
def test_a_strong_hidden_effect_is_found(options, others, extra, n, t):
    data = hidden_effect(t, others, n)
    unrelated = np.random.default_rng(2).normal(size=(n, extra))
    fit = pr.Model("y ~ .", data.join(pd.DataFrame(unrelated).add_prefix("z")), **options)
    expected = pr.Model("y ~ .", data).mle().summary().loc["x1"]
    assert expected["lower"] < fit.sample(seed=0).coef["x1"] < expected["upper"]


def test_an_effect_hidden_in_a_total_and_its_parts_is_found_on_wide_data():
    rng = np.random.default_rng(0)
    X, rest = rng.normal(size=(50, 60)), rng.normal(size=50)
    X[:, 2] = X[:, 0] + X[:, 1] + 0.1 * rest
    y = 5 * rest + rng.normal(size=50)
    expected = pr.Model.from_arrays(X[:, :3], y).mle().summary().loc["x2"]
    fit = pr.Model.from_arrays(X, y, prior=pr.Horseshoe()).sample(seed=0)
    assert expected["lower"] < fit.coef["x2"] < expected["upper"]
