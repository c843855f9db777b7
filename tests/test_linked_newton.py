"""Newton's method under a link reaches one peak, whatever its start and the rows' order."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import probreg as pr
from probreg.engines.linked import newton


def _table(family, n=20_000):
    rng = np.random.default_rng(0)
    x, rare = rng.normal(size=n), np.zeros(n)
    rare[[0, *range(1, 32, 2)]] = 1  # the sample has only one of these rows
    mean = np.exp(0.3 + 0.5 * x - rare)
    y = {
        "bernoulli": rng.random(n) < mean / (1 + mean),
        "poisson": rng.poisson(mean),
        "negative_binomial": rng.negative_binomial(2, 2 / (2 + mean)),
        "gamma": rng.gamma(3, mean / 3),
    }[family]
    return pd.DataFrame({"y": 1.0 * y, "x": x, "rare": rare})


@pytest.mark.parametrize("outlier", [0, 300])
@pytest.mark.parametrize("family", ["bernoulli", "poisson", "negative_binomial", "gamma"])
def test_shortcuts_leave_the_peak_where_it_is(family, outlier, monkeypatch):
    table = _table(family)
    table.loc[33, "x"] += outlier
    quick = pr.Model("y ~ x + rare", table, family=family).mle()
    monkeypatch.setattr(newton, "_LEAST_ROWS", np.inf)
    monkeypatch.setattr(newton, "_NEAR", 0)
    plain = pr.Model("y ~ x + rare", table, family=family).mle()
    assert_allclose((quick.coef - plain.coef) / plain.summary()["sd"], 0, atol=1e-5)
    assert_allclose(quick.cov, plain.cov, rtol=1e-5)
    assert quick.loglik == pytest.approx(plain.loglik, abs=1e-6)


def test_separation_is_found_from_a_samples_start():
    table = _table("bernoulli")
    table.loc[table.rare == 1, "y"] = 0
    with pytest.raises(pr.ProbregError, match="the 17 of 20,000 rows where rare is 1"):
        pr.Model("y ~ x + rare", table, family="bernoulli").mle()


def test_huge_counts_in_groups_give_the_same_fit_in_any_order():
    rng, g = np.random.default_rng(0), np.arange(240) % 20
    x, h = rng.normal(size=240), rng.integers(7, size=240)
    linear = 21 + x / 2 + rng.normal(0, 0.6, 20)[g] + rng.normal(0, 0.6, 7)[h]
    table = pd.DataFrame({"y": rng.poisson(np.exp(linear)), "x": x, "g": g, "h": h})
    a, b = (
        pr.Model("y ~ x + (1 | g) + (1 | h)", each, family="poisson").mle()
        for each in (table, table[::-1])
    )
    assert abs(a.coef - b.coef)["Intercept"] < 2e-3 * a.summary().loc["Intercept", "sd"]
