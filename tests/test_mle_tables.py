"""What an MLE's table calls its tests, and its rows for the noise."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import probreg as pr

BIRTHS, SLEEP = pr.datasets.load("birthwt"), pr.datasets.load("sleepstudy")


@pytest.mark.parametrize(
    ("formula", "family", "options", "name"),
    [
        ("low ~ smoke", "bernoulli", {}, "z"),
        ("low ~ smoke + (1 | age)", "bernoulli", {}, "z"),
        ("weight ~ smoke + (1 | age)", "gamma", {}, "z"),
        ("low ~ smoke", "bernoulli", {"cluster": "age"}, "t"),
        ("weight ~ smoke", "gamma", {}, "t"),
        ("weight ~ smoke", "gaussian", {}, "t"),
    ],
)
def test_a_z_is_called_a_z(formula, family, options, name):
    fit = pr.Model(formula, BIRTHS, family=family).mle(**options)
    table = fit.summary()
    assert table.columns[4] == name
    assert_allclose(table[name], table["estimate"] / table["sd"])
    assert_allclose(table["t"], table[name])
    assert next(line for line in str(fit).splitlines() if "p_value" in line).split()[4] == name


def test_errors_of_sigmas_coefficients_and_rho_are_nlmes():
    """From `intervals(gls(Reaction ~ Days, ...))`, with `varExp(form = ~ Days)` or `corAR1`."""
    uneven = pr.Model("Reaction ~ Days", SLEEP, sigma="~ Days").mle()
    serial = pr.Model("Reaction ~ Days", SLEEP, correlation=pr.AR1("Days", by="Subject")).mle()
    table, columns = uneven.summary(), ["lower", "estimate", "upper"]
    assert_allclose(table.loc["sigma:Days", columns], [0.053466, 0.09004, 0.12661], atol=2e-4)
    assert_allclose(
        np.exp(table.loc["sigma:Intercept", columns]), [24.575, 29.861, 36.284], rtol=1e-3
    )
    assert_allclose(serial.summary().loc["rho", columns], [0.69954, 0.79995, 0.86939], atol=2e-4)
    for fit, name in ((uneven, "sigma:Days"), (serial, "rho")):
        row = fit.summary().loc[name]
        assert row["sd"] == pytest.approx((row["upper"] - row["lower"]) / 3.92, rel=0.02)
        assert list(fit.moments().index) == ["Intercept", "Days"]
        assert f"({row['sd']:.3f})" in pr.compare([fit]).coefficient_text().loc[name].iloc[0]
        assert any(line.split()[:1] == [name] for line in str(fit).splitlines())
