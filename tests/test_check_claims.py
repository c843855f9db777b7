"""A check claims only what it tested, and advises only what can be done."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from support import simulated

import probreg as pr
from probreg.checks.auxiliary import is_named_as_log


def finding(fit, check):
    return pr.diagnose(fit).findings[check]


def grouped(n=600, levels=40, seed=0):
    rng = np.random.default_rng(seed)
    g, h = rng.integers(levels, size=n), rng.integers(3, size=n)
    x, w = rng.normal(1e4, 1, n), rng.uniform(1, 3, n)
    noise = rng.normal(size=n) / w**0.5
    slopes, cells = rng.normal(size=levels)[g] * (x - 1e4), rng.normal(size=(levels, 3))[g, h]
    columns = {"x": x, "w": w, "noise": noise, "slopes": slopes + noise, "cells": cells + noise}
    return pd.DataFrame(columns).assign(g=[f"g{at}" for at in g], h=[f"h{at}" for at in h])


@pytest.mark.parametrize(
    ("formula", "term"),
    [
        ("slopes ~ x + g + h", "g:x"),
        ("cells ~ x + g + h", "g:h"),
        ("slopes ~ 0 + g + poly(x, 2)", "g:poly(x, 2)"),
    ],
)
def test_an_interaction_of_many_levels_explains_what_a_refit_does(formula, term):
    fit, larger = (
        pr.Model(each, grouped(1500), weights="w").mle()
        for each in (formula, f"{formula} + {term}")
    )
    found = finding(fit, "linearity")
    assert any(f"`{':'.join(term.split(':')[::way])}`" in found.repair for way in (1, -1))
    assert found.value == pytest.approx(1 - larger.sse / fit.sse)


def test_uneven_noise_is_not_taken_for_slopes_that_differ():
    def alarms(seed):
        data = grouped(300, 20, seed).assign(y=lambda d: d.noise * np.exp(0.7 * (d.x - 1e4)))
        return finding(pr.Model("y ~ x + g + h", data).mle(), "linearity").status == "warning"

    assert sum(map(alarms, range(40))) <= 2


def test_a_curve_in_the_fitted_values_is_found_where_no_one_term_shows_it():
    data = simulated(500, 20)
    total = data.drop(columns="y").sum(axis=1) / 20**0.5
    data["y"] = 5 * total + total**2 / 2 + np.random.default_rng(1).normal(size=500)
    fit = pr.Model("y ~ .", data).mle()
    larger = pr.Model("y ~ .", data.assign(a=fit.fitted**2, b=fit.fitted**3)).mle()
    found = finding(fit, "linearity")
    assert "a curve in the fitted values" in found.evidence
    assert found.value == pytest.approx(1 - larger.sse / fit.sse)
    assert "first `" in found.repair
    assert "log(" not in found.repair


def test_an_s_shaped_curve_is_found():
    x = np.linspace(-2, 2, 200)
    y = x**3 + np.random.default_rng(0).normal(size=200)
    found = finding(pr.Model("y ~ x", {"x": x, "y": y}).mle(), "linearity")
    assert found.repair == "Try adding `I(x^2) + I(x^3)`, or a smooth, `s(x)`."


def test_a_pass_names_what_was_tried():
    said = finding(pr.Model("noise ~ x + g", grouped(), weights="w").mle(), "linearity").evidence
    assert "powers of `x`; the interaction" in said
    said = finding(pr.Model("y ~ .", simulated(300, 14)).mle(), "linearity").evidence
    assert "45 two-way interactions among the 10 strongest of 14 predictors" in said
    said = finding(pr.Model("noise ~ g + x", grouped()).mle(), "constant_variance").evidence
    assert "`g` (10 of its levels)" in said


@pytest.mark.parametrize("method", ["sample", "map"])
@pytest.mark.parametrize(
    ("prior", "status"),
    [
        ({"hp": dist.Normal(0, 1)}, "warning"),
        ({"again": dist.Normal(0, 1)}, "ok"),
        (dist.Normal(0, 1000), "warning"),
        (pr.Ridge(lam=1e-6), "warning"),
        (pr.Ridge(lam=2), "ok"),
    ],
)
def test_a_prior_excuses_only_the_collinearity_that_it_constrains(prior, status, method, cars):
    cars = cars.assign(again=cars.wt + np.random.default_rng(0).normal(0, 0.01, 32))
    model = pr.Model("mpg ~ wt + again + hp", cars, prior=prior)
    fit = model.map() if method == "map" else model.sample(seed=0)
    assert finding(fit, "collinearity").status == status


def test_neither_an_interaction_nor_a_steadied_alias_hides_collinearity(cars):
    cars = cars.assign(again=cars.wt + np.random.default_rng(0).normal(0, 0.01, 32), copy=cars.hp)
    found = finding(pr.Model("mpg ~ wt * again", cars).mle(), "collinearity")
    assert found.value == pytest.approx(1 / (1 - cars.wt.corr(cars.again) ** 2))
    assert finding(pr.Model("mpg ~ wt * hp", cars).mle(), "collinearity").status == "ok"
    for formula, status in (
        ("mpg ~ hp + copy + wt", "ok"),
        ("mpg ~ hp + copy + wt + again", "warning"),
    ):
        fit = pr.Model(formula, cars, prior={"copy": dist.Normal(0, 0.01)}).sample(seed=0)
        assert finding(fit, "collinearity").status == status


@pytest.mark.parametrize(
    ("prior", "said"),
    [(pr.Ridge(), "the data chose how much"), (pr.Ridge(lam=300), "better than the MLE")],
)
def test_shrinkage_that_helps_is_described(prior, said):
    data = simulated(400, 200)
    data["y"] = data["x0"] + np.random.default_rng(3).normal(size=400)
    found = finding(pr.Model("y ~ .", data, prior=prior).sample(seed=0), "prior_conflict")
    assert found.value > found.threshold
    assert (found.status, found.repair) == ("ok", "")
    assert said in found.evidence


def test_a_log_is_advised_only_where_it_can_be_taken_and_with_its_price():
    data = simulated(400, 2).assign(y=lambda d: np.exp(d.y))

    def advice(outcome, rows):
        warnings = pr.diagnose(pr.Model(f"{outcome} ~ x0 + x1", rows).sample(seed=0)).warnings
        assert "calibration" in warnings
        return {check: each.repair for check, each in warnings.items() if "log" in each.repair}

    assert set(repairs := advice("y", data)) >= {"constant_variance", "normality", "calibration"}
    assert all("changes what is estimated" in each for each in repairs.values())
    assert not advice("y", data.assign(y=data.y - data.y.min()))
    assert not advice("log_y", data.assign(log_y=data.y))
    assert not advice("log(y)", data.assign(y=np.exp(data.y.clip(upper=500))))


def test_a_zero_outside_the_sample_rules_out_a_log():
    data = simulated(40_000, 2).assign(y=lambda d: np.exp(d.y))
    diagnosis = pr.diagnose(pr.Model("y ~ .", data).mle())
    assert "log(y)" in diagnosis.findings["normality"].repair
    data.loc[data.index.difference(diagnosis.rows.index)[0], "y"] = 0
    assert "log(y)" not in str(pr.diagnose(pr.Model("y ~ .", data).mle()))


def test_names_that_say_log():
    assert all(
        map(is_named_as_log, ["log_y", "LogPrice", "lnwage", "lwage", "y.log10", "logincome"])
    )
    assert not any(map(is_named_as_log, ["logins", "length", "backlog", "logistics_cost", "loss"]))


@pytest.mark.parametrize("terms", ["I(wt / qsec) + I(again / qsec)", "wt:qsec + again:qsec"])
def test_a_shared_column_hides_no_collinearity(terms, cars):
    data = cars.assign(again=cars.wt + np.random.default_rng(0).normal(0, 0.01, 32))
    assert "collinearity" in pr.diagnose(pr.Model(f"mpg ~ {terms}", data).mle()).warnings
