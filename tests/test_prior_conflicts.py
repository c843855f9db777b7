"""A prior far from the data makes a second mode, and every engine must weigh the two."""

import numpy as np
import numpyro.distributions as dist
import pytest
from support import assert_same_distribution

import probreg as pr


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
