"""Short, seeded runs of the simulation studies."""

import numpy as np
import pytest
from studies import alarms, coverage, noise, sbc
from support import assert_rate, ignoring_warnings

import probreg as pr
from probreg.priors.penalties import LassoSlopes


def is_quick(case):
    """Those of the exact engine, and one of each other fast engine's. The long run has them all."""
    if case.engine == "gibbs":
        return case.prior == pr.Lasso() and case.n > case.p
    if case.engine == "marginal":
        return "(x0 | uneven)" in case.formula
    return (
        case.engine == "exact"
        or (case.engine == "independence" and case.family == "poisson")
        or (case.engine == "independence" and case.family == "laplace")
    )


@pytest.mark.parametrize("case", list(filter(is_quick, sbc.CASES)), ids=str)
def test_ranks_are_uniform(case):
    p, ran = sbc.study(case, {"exact": 100, "gibbs": 40, "marginal": 40}.get(case.engine, 20))
    assert p > sbc.LEVEL
    assert ran >= 0.8


@pytest.mark.long
def test_a_broken_sampler_fails_the_calibration(monkeypatch):
    correct = LassoSlopes.update_local
    monkeypatch.setattr(LassoSlopes, "update_local", lambda *arguments: 4 * correct(*arguments))
    assert sbc.study(sbc.Case("gibbs", pr.Lasso(), *sbc.WIDE), 150)[0] < sbc.LEVEL


@pytest.mark.parametrize("kind", coverage.NOISES)
@pytest.mark.long
def test_lad_intervals_cover(kind):
    assert 0.92 <= coverage.robust("laplace", "mle", kind, 200, 300).mean() <= 0.98


@pytest.mark.long
@pytest.mark.parametrize("kind", noise.SIGMAS)
def test_the_right_sigma_formula_restores_coverage(kind):
    with ignoring_warnings():
        for rate in noise.with_sigma(kind, "mle", 300):
            assert_rate(300 * rate, 300, 0.95)


@pytest.mark.long
def test_a_trend_and_a_forecast_cover_under_serial_correlation():
    with ignoring_warnings():
        for rate in noise.with_correlation(0.9, 50, "mle", 300):
            assert_rate(300 * rate, 300, 0.95)


@pytest.mark.long
@pytest.mark.parametrize("q", [0.1, 0.5, 0.9])
@pytest.mark.parametrize(("method", "repeats"), [("mle", 500), ("sample", 150)])
def test_a_quantiles_intervals_cover(q, method, repeats):
    with ignoring_warnings():
        assert (
            0.91 <= noise.of_quantile(q, "Spread ∝ 1 + 0.4x", 200, method, repeats).mean() <= 0.98
        )


@pytest.mark.long
@pytest.mark.parametrize("design", noise.SOUND)
def test_modelled_noise_seldom_raises_any_alarm(design):
    assert noise.false_alarms(design, 200)["any"] < 0.05 + 3 * (0.05 * 0.95 / 200) ** 0.5


@pytest.mark.parametrize("method", ["mle", "sample"])
@pytest.mark.long
def test_slopes_contrasts_and_inverse_predictions_cover(method):
    with ignoring_warnings():
        for rate in coverage.questions(method, 80):
            assert_rate(80 * rate, 80, 0.95)


def test_a_small_given_penalty_does_not_narrow_the_intervals():
    with ignoring_warnings():
        assert np.min(coverage.given_penalty(pr.Ridge(lam=0.1), 100, 50, 40)) > 0.92


@pytest.mark.long
def test_a_sound_model_seldom_raises_any_alarm():
    repeats = 200
    assert alarms.false_alarms(60, repeats)["any"] < 0.05 + 3 * (0.05 * 0.95 / repeats) ** 0.5


@pytest.mark.parametrize("check", [*alarms.FAULTS, "collinearity", "prior_conflict"])
def test_each_fault_is_found(check):
    assert alarms.power(check, 1000, 10) >= 0.9
