"""Diagnostics and cross-validation in the families with a link."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from studies.linked_alarms import FAULTS, SOUND, Case, false_alarms, power

import probreg as pr
from probreg.checks.added_term import AddedTerm
from probreg.checks.auxiliary import auxiliary_of
from probreg.model.fitting import refit
from probreg.scoring import scorers
from probreg.scoring.through_link import without_own_effect


def statsmodels_fit(fit, family):
    block = fit.design.dense("The test")
    return sm.GLM(block.y, block.X, family=family).fit(tol=1e-12)


@pytest.mark.parametrize(
    ("name", "family"), [("bernoulli", sm.families.Binomial()), ("poisson", sm.families.Poisson())]
)
def test_leverage_and_cooks_distance_are_the_glms(name, family):
    fit = Case(name).model(120, 0).mle()
    rows, theirs = pr.diagnose(fit).rows, statsmodels_fit(fit, family).get_influence()
    assert_allclose(rows["leverage"], theirs.hat_matrix_diag, rtol=1e-5)
    assert_allclose(rows["cooks_distance"], theirs.cooks_distance[0], rtol=1e-5)


def test_an_added_term_is_raos_score_test():
    fit = Case("bernoulli").model(200, 0).mle()
    square, auxiliary = fit.design.dense("The test").X[:, [1]] ** 2, auxiliary_of(fit)
    theirs = statsmodels_fit(fit, sm.families.Binomial()).score_test(exog_extra=square)
    ours = AddedTerm.of(auxiliary, square).gain(auxiliary.errors, confirm_below=0)
    assert_allclose(ours.p, theirs[1], rtol=1e-5)


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_found_and_named(name):
    assert power(name, 1, rows=1000) == 1


@pytest.mark.long
@pytest.mark.parametrize("name", SOUND)
def test_a_sound_model_seldom_raises_an_alarm(name):
    fits, alarms, _ = false_alarms(name, 300, 60)
    assert alarms <= stats.binom.ppf(0.999, fits, 0.05)


@pytest.mark.parametrize(
    ("family", "own"),
    [
        ("bernoulli", set()),
        ("poisson", {"dispersion", "constant_variance", "normality"}),
        ("gamma", {"constant_variance", "normality"}),
    ],
)
def test_a_grouped_fit_has_the_checks_that_mean_something(family, own):
    found = pr.diagnose(Case(family, group_size=5).model(150, 0).mle()).to_frame()
    shared = {"linearity", "independence", "influence", "collinearity", "group_effects"}
    assert set(found.index) == shared | {"grouping"} | own
    assert "skipped" not in set(found["status"])


@pytest.mark.parametrize("group_size", [0, 5])
def test_findings_ignore_the_rows_order_and_the_predictors_units(group_size):
    fit = Case("poisson", group_size=group_size).model(150, 1).mle()
    data = fit.design.rows.to_frame().sample(frac=1, random_state=0).eval("x = 3 + 10 * x")
    other = pr.Model(fit.design.formula.text, data, family="poisson").mle()
    a, b = (pr.diagnose(each).to_frame()["value"].drop("independence") for each in (fit, other))
    assert_allclose(a, b, rtol=5e-3)


def test_overdispersion_says_what_robust_errors_allow_for():
    model = FAULTS["Poisson, for counts with theta 2"][0].model(300, 0)
    plain, robust = (
        pr.diagnose(fit).warnings["dispersion"] for fit in (model.mle(), model.mle(cov="HC3"))
    )
    assert "negative_binomial" in plain.repair
    assert "HC3" in plain.repair
    assert "errors allow for that" in robust.evidence
    assert "HC3" not in robust.repair


@pytest.mark.parametrize("family", ["bernoulli", "negative_binomial", "gamma"])
def test_one_step_scores_are_those_of_refitting(family):
    fit = Case(family).model(120, 0).mle()
    block, found = fit.design.dense("The test"), pr.loo(fit)
    assert found.method == "a one-step approximation"
    for row in np.argsort(found.pointwise.to_numpy())[[0, 1, 40, 80]]:
        without = refit(fit, np.delete(np.arange(120), row), 500, 2, 0)
        expected = scorers.held_out(without, block.take(np.array([row])))[0, 0]
        assert_allclose(found.pointwise.iloc[row], expected, rtol=0.03)


def test_left_out_r2_is_withheld_only_under_a_log_link():
    assert np.isnan(pr.loo(Case("poisson").model(150, 0).mle()).r2)
    fit = Case("bernoulli").model(400, 0).mle()
    assert fit.r2 - 0.03 < pr.loo(fit).r2 < fit.r2


def test_integrating_a_rows_own_effect_agrees_with_one_step():
    fit = Case("poisson", 1.5, group_size=3).model(240, 0).mle()
    block, steps = fit.design.dense("The test"), pr.loo(fit).pointwise.to_numpy()
    for row in (0, 50, 100):
        logs = without_own_effect(fit, block.take(np.array([row])), False).log_density
        assert_allclose(-np.log(np.exp(-logs).mean()), steps[row], atol=0.1)


def test_groups_are_left_out_when_their_variance_is_zero():
    data = Case("poisson").model(200, 1).design.rows.to_frame().assign(g=np.arange(200) % 40)
    fit = pr.Model("y ~ x + w + (1 | g)", data, family="poisson").mle()
    assert fit.boundary
    assert_allclose(pr.loo(fit, by="g").elpd, pr.loo(fit).elpd, atol=1.5)


def test_a_ratio_of_heavy_tailed_noise_is_stated_in_full():
    rng, wide = np.random.default_rng(0), np.arange(2000) % 2
    data = {"wide": wide, "y": rng.laplace(size=2000) * (1 + 3 * wide)}
    found = pr.diagnose(pr.Model("y ~ wide", data, family="laplace").mle())
    assert_allclose(found.warnings["constant_variance"].value, 4, rtol=0.15)


def test_a_posterior_is_not_told_to_sample():
    data = pd.DataFrame({"x": np.arange(30.0), "y": np.arange(30) > 14})
    fit = pr.Model("y ~ x", data, family="bernoulli").sample(seed=0)
    found = pr.diagnose(fit).findings["prior_conflict"]
    assert found.status == "skipped"
    assert "sample()" not in found.message
