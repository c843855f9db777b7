"""A bounded prior's slope is found however narrow its posterior is, and in any units."""

import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats
from support import assert_same_distribution

import probreg as pr

X, Z, E = np.random.default_rng(0).normal(size=(3, 200))
GROUP = np.arange(200) % 10


@pytest.mark.parametrize(("unit", "noise"), [(1, 1e-3), (1, 1e-6), (1e8, 1), (1e-8, 1)])
def test_a_slope_far_from_its_bound_has_least_squares_posterior(unit, noise):
    y = unit * (40 * X + noise * E)
    model = pr.Model("y ~ x", {"x": X, "y": y}, prior={"x": dist.HalfNormal(1e4 * unit)})
    line = stats.linregress(X, y - 40 * unit * X)
    draws = model.sample(seed=0).draws["beta"].to_numpy()[..., 1:] - 40 * unit
    assert_same_distribution(draws / line.stderr, mean=line.slope / line.stderr, sd=1.0)


@pytest.mark.long
def test_a_slope_that_presses_on_its_bound_leaves_the_others_their_fit_without_it():
    data = {"x": X, "z": X + Z, "y": 40 * X - 5 * (X + Z) + 1e-3 * E}
    fit, line = (
        pr.Model("y ~ x + z", data, prior=dist.HalfNormal(100)),
        stats.linregress(X, data["y"]),
    )
    found = fit.sample(seed=0).coef
    assert 0 < found["z"] < 0.1
    assert found["x"] == pytest.approx(line.slope, abs=line.stderr / 2)


@pytest.mark.long
@pytest.mark.parametrize(
    ("formula", "y", "options"),
    [
        ("y ~ x", 40 * X + 1e-3 * E, {"family": "student_t"}),
        ("y ~ x + (1 | g)", 40 * X + Z[GROUP] + 1e-3 * E, {}),
        ("y ~ x", 40 * X + 1e-3 * E * np.exp(Z / 2), {"sigma": "~ z"}),
        ("y ~ x", np.random.default_rng(1).poisson(np.exp(12 + 0.3 * X)), {"family": "poisson"}),
    ],
    ids=["student_t", "groups", "sigma", "poisson"],
)
def test_a_narrow_slope_matches_the_mle_in_every_kind_of_model(formula, y, options):
    data = {"x": X, "z": Z, "g": GROUP, "y": y}
    mle = pr.Model(formula, data, **options).mle().summary().loc["x"]
    fit = pr.Model(formula, data, prior={"x": dist.HalfNormal(100)}, **options).sample(seed=0)
    assert fit.coef["x"] == pytest.approx(mle["estimate"], abs=mle["sd"] / 2)


@pytest.mark.long
@pytest.mark.parametrize(
    "prior", [dist.Gamma(1e-3, 1e-3), dist.InverseGamma(1e-3, 1e-3), dist.HalfCauchy(1e-4)]
)
def test_a_heavy_tail_yields_to_the_rows(prior):
    line = stats.linregress(X, 40 * X + E)
    fit = pr.Model("y ~ x", {"x": X, "y": 40 * X + E}, prior={"x": prior}).sample(seed=0)
    assert fit.coef["x"] == pytest.approx(line.slope, abs=line.stderr / 2)
