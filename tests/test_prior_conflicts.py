"""A prior far from the data makes a second mode, and every engine must weigh the two."""

import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import optimize, special, stats
from support import assert_same_distribution

import probreg as pr
from probreg.engines.mixed import newton


@pytest.mark.parametrize(
    ("family", "prior", "slope", "n"),
    [
        ("laplace", dist.Normal(0, 1), 100, 500),
        pytest.param("laplace", dist.Normal(0, 1), 11.3, 20, marks=pytest.mark.long),
        pytest.param("gaussian", dist.Laplace(0, 1), 1000, 30, marks=pytest.mark.long),
    ],
)
def test_a_conflicting_prior_gets_the_mass_that_a_grid_gives_it(family, prior, slope, n):
    rng = np.random.default_rng(0)
    x = rng.normal(size=n)
    y = slope * x + rng.standard_t(5, n) / 2
    noise = dist.LogNormal(1, 4)
    model = pr.Model("y ~ 0 + x", {"x": x, "y": y}, prior=prior, family=family, sigma_prior=noise)
    draws = np.log(model.sample(1000 if n > 100 else 5000, seed=1).draws["sigma"].to_numpy())

    beta = np.append(np.linspace(-10, slope - 1, 4000), np.linspace(slope - 1, slope + 1, 1000))
    log_sigma, power = np.linspace(-2, 9, 2000)[:, None], 1 + (family == "gaussian")
    loss = (np.abs(y - beta[:, None] * x) ** power).sum(axis=1) / power
    height = -n * log_sigma - loss * np.exp(-power * log_sigma) - ((log_sigma - 1) / 4) ** 2 / 2
    height += np.asarray(prior.log_prob(beta))
    mass = np.exp(height - height.max()) @ np.gradient(beta)
    mean = np.average(log_sigma[:, 0], weights=mass)
    sd = np.average((log_sigma[:, 0] - mean) ** 2, weights=mass) ** 0.5
    assert_same_distribution(draws[..., None], mean=mean, sd=sd)


def _long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


@pytest.mark.parametrize(
    ("terms", "noise", "is_between", "options"),
    [
        ("(1 | g)", 5e-4, False, {}),
        ("(1 | g)", 0.15, True, {}),
        ("(1 | g) + (1 | h)", 0.5, False, {}),
        ("(1 | g) + (1 | h)", 0.15, True, {}),
        _long("1", 0.5, False, {"family": "student_t", "sigma": "~ w"}),
        _long("(1 | g)", 0.15, True, {"family": "student_t"}),
    ],
)
def test_any_scale_may_take_up_a_priors_conflict(terms, noise, is_between, options):
    rng, rows = np.random.default_rng(0), np.arange(1000)
    (x, w, e), g = rng.normal(size=(3, len(rows))), rows % 100
    x, slope, count = (x[g], 60, 100) if is_between else (x, 200, 1000)
    table = {"x": x, "w": w, "g": g, "h": rows // 10, "y": slope * x + noise * e}
    model = pr.Model(f"y ~ x + {terms}", table, prior={"x": dist.Normal(0, 1)}, **options)
    # With the scale integrated out, the far mode is of exp(-b² / 2) (slope - b)^-count.
    expected = (slope - (slope**2 - 4 * count) ** 0.5) / 2
    assert model.sample(seed=0).coef["x"] == pytest.approx(expected, abs=0.15)


@pytest.mark.long
def test_a_prior_centred_far_from_a_slope_of_zero_wins_too():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 1000))
    model = pr.Model("y ~ x", {"x": x, "y": y}, prior={"x": dist.Normal(200, 1)}, family="laplace")
    assert 190 < model.sample(seed=0).coef["x"] < 200


def test_the_mode_is_the_higher_of_a_conflicts_two():
    x, e = np.random.default_rng(0).normal(size=(2, 40))
    y, family = 100 * x + e / 20, pr.families.StudentT(4)
    options = {"prior": dist.Normal(0, 1), "sigma_prior": dist.HalfNormal(100), "family": family}

    def loss(at):
        rows = stats.t.logpdf(y, 4, at[0] * x, np.exp(at[1])).sum()
        return at[0] ** 2 / 2 + np.exp(2 * at[1]) / 2e4 - rows

    near, far = (optimize.minimize(loss, start) for start in ([100, -3], [0, 4]))
    assert near.x[0] > 99
    assert far.fun < near.fun
    found = pr.Model("y ~ 0 + x", {"x": x, "y": y}, **options).map()
    assert found.coef["x"] == pytest.approx(far.x[0], abs=1e-3)


@pytest.mark.long
@pytest.mark.parametrize("width", [0.06, 0.08])
def test_a_gammas_narrow_mode_gets_the_mass_that_a_grid_gives_it(width):
    x, e = np.random.default_rng(0).normal(size=(2, 40))
    y = np.exp(x + 0.02 * e)
    beta = np.append(np.linspace(-0.5, 0.899, 1500), np.linspace(0.9, 1.1, 2000))
    log_shape, gaps = np.linspace(-4, 13, 600)[:, None], np.log(y) - beta[:, None] * x
    shape = np.exp(log_shape)
    height = shape * (gaps - np.exp(gaps)).sum(axis=1) - (beta / width) ** 2 / 2
    height += len(y) * (shape * log_shape - special.gammaln(shape)) - (log_shape - 1) ** 2 / 18
    mass = np.exp(height - height.max()).sum(axis=0) * np.gradient(beta)
    mean = np.average(beta, weights=mass)
    sd = np.average((beta - mean) ** 2, weights=mass) ** 0.5
    model = pr.Model("y ~ 0 + x", {"x": x, "y": y}, prior=dist.Normal(0, width), family="gamma")
    assert_same_distribution(model.sample(seed=0).draws["beta"].to_numpy(), mean=mean, sd=sd)


@pytest.mark.long
def test_the_rows_can_win_against_a_bounded_prior():
    x, e = np.random.default_rng(0).normal(size=(2, 200))
    # Fitting the rows costs the prior 450, and gains about 200 log(24 / 0.2) = 950.
    model = pr.Model("y ~ x", {"x": x, "y": 30 * x + e / 5}, prior={"x": dist.HalfNormal(1)})
    assert model.sample(seed=0).coef["x"] == pytest.approx(30, abs=0.1)


def test_two_minima_of_one_depth_are_both_kept():
    found = newton.distinct_minima(
        lambda x: 10 * (x[:, 0] ** 2 - 1) ** 2, np.array([[0.8]]), 1, also=np.array([[-0.8], [1.2]])
    )
    assert sorted(each.x[0] for each in found) == pytest.approx([-1, 1], abs=1e-3)
