"""Checks of fits with groups or smooths."""

import dask.dataframe as dd
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import linalg
from studies.alarms import GROUP_FAULTS, grouped, with_fault

import probreg as pr
from probreg.checks import collinearity
from probreg.checks.residuals import residuals_of


@pytest.mark.parametrize("design", ["Varying slopes", "Crossed", "Nested", "Smooth and groups"])
def test_residual_measures_match_dense_algebra(design):
    formula, table = grouped(design, 0)
    table["k"] = np.resize([1.0, 2.0, 0.5], len(table))
    fit = pr.Model(formula, table, weights="k").mle()
    block, roots = fit.design.block(fit.design.rows), fit.variances.roots
    p, q = len(fit.fixed), len(fit.design.groups)
    Z = [
        each.known.toarray() @ linalg.block_diag(*[root[0]] * len(coder.levels))
        for each, coder, root in zip(block.groups, fit.design.groups, roots, strict=False)
    ]
    curve = [block.X[:, p:] * root.item() for root in roots[q:]]
    A = np.hstack([block.X[:, :p], *curve, *Z]) * block.weights[:, None] ** 0.5
    y, penalty = block.y * block.weights**0.5, np.diag(np.arange(A.shape[1]) >= p)
    covariance = np.linalg.inv(A.T @ A + penalty)
    H, found = A @ covariance @ A.T, residuals_of(fit)
    h, rows = H.diagonal(), pr.diagnose(fit).rows
    np.testing.assert_allclose(rows["leverage"], h, rtol=1e-7)
    np.testing.assert_allclose(
        rows["standardised"], (y - H @ y) / np.sqrt(1 - h) / fit.sigma, atol=1e-7
    )
    assert found.parameters == pytest.approx(h.sum())
    steps = np.diff(np.eye(len(y)), axis=0)
    assert found.serial.expected_steps == pytest.approx(np.sum(steps * (steps - steps @ H)))
    correlations = (np.eye(len(y)) - H) / np.sqrt(np.outer(1 - h, 1 - h))
    assert found.redundancy == pytest.approx(np.sum(correlations**2) / len(y))

    without = np.linalg.solve(A[1:].T @ A[1:] + penalty, A[1:].T @ y[1:])
    shift = (covariance @ A.T @ y - without)[: (m := len(fit.kept))]
    distance = shift @ np.linalg.solve(covariance[:m, :m], shift) / fit.sigma**2
    count = m - np.trace(covariance[p:m, p:m])
    assert rows["cooks_distance"].iloc[0] == pytest.approx(distance / count)
    assert found.predicted(rows)[0] == pytest.approx(A[0] @ without)


ADVICE = {
    "0.3 x² left out": "adding `I(x^2)`, or a smooth, `s(x)`",
    "Slopes with sd 0.6": "`(x | g)`",
    "Spread ∝ exp(0.35 x)": '`sigma="~ x"`',
    "AR(1) noise, 0.5": "time order",
    "Between slope 2 more": "each group's mean of `x`",
}


@pytest.mark.parametrize("fault", ADVICE)
def test_planted_faults_get_fitting_advice(fault):
    warnings = pr.diagnose(pr.Model(*with_fault(fault, 0, groups=100)).mle()).warnings
    repair = warnings[GROUP_FAULTS[fault][0]].repair
    assert ADVICE[fault] in repair
    assert "HC3" not in repair


def test_a_far_group_is_named():
    formula, table = grouped("30 groups of 8", 0)
    table["y"] += 10 * (table["g"] == 3)
    found = pr.diagnose(pr.Model(formula, table).mle()).warnings
    assert "level 3 of `g`" in found["group_effects"].evidence


def test_the_advised_group_mean_clears_the_warning():
    formula, table = with_fault("Between slope 2 more", 0, groups=100)
    table["m"] = table.groupby("g")["x"].transform("mean")
    assert not pr.diagnose(pr.Model(f"{formula} + m", table).mle()).warnings


def test_a_smooth_that_is_too_stiff_is_found():
    table = grouped("Smooth", 0)[1].assign(x=np.linspace(0, 1, 200))
    table["y"] = 2 * np.sin(14 * np.pi * table["x"]) + table["e"]
    assert "k=20" in pr.diagnose(pr.Model("y ~ s(x)", table).mle()).warnings["linearity"].repair
    assert not pr.diagnose(pr.Model("y ~ s(x, k=20)", table).mle()).warnings


def test_mirrored_residuals_of_pairs_raise_no_alarm():
    found = pr.diagnose(pr.Model(*grouped("100 pairs", 0, groups=1000)).mle())
    assert found.findings["independence"].value == pytest.approx(3, abs=0.15)
    assert not found.warnings


def test_a_boundary_is_described():
    table = grouped("No group variance", 0)[1]
    table["y"] -= table.groupby("g")["y"].transform("mean")
    found = pr.diagnose(pr.Model("y ~ 1 + (1 | g)", table).mle()).findings["group_effects"]
    assert found.status != "warning"
    assert "sd(Intercept|g) is estimated as zero" in found.message


def test_a_posterior_has_nearly_the_leverage_of_reml():
    model = pr.Model(*grouped("Smooth and groups", 0))
    posterior, reml = residuals_of(model.sample(seed=0)), residuals_of(model.mle())
    assert posterior.parameters == pytest.approx(reml.parameters, rel=0.05)


def test_small_groups_are_sampled_whole_from_dask():
    formula, table = with_fault("Slopes with sd 0.6", 0, groups=6000)
    on_dask = pr.diagnose(pr.Model(formula, dd.from_pandas(table, 3)).mle())
    in_memory = residuals_of(pr.Model(formula, table).mle())
    assert "`(x | g)`" in on_dask.warnings["linearity"].repair
    assert residuals_of(on_dask.fit).parameters == pytest.approx(in_memory.parameters)


@pytest.mark.parametrize(("scale", "status"), [(0.4, "ok"), (100, "warning")])
def test_the_groups_variance_is_not_held_against_a_prior_that_steadies(scale, status):
    table = grouped("30 groups of 8", 1)[1]
    table["v"] = table["w"] + 0.1 * np.random.default_rng(0).normal(size=30)[table["g"]]
    prior = dict.fromkeys("wv", dist.Normal(0, scale))
    fit = pr.Model("y ~ w + v + (1 | g)", table, prior=prior).sample(seed=0)
    assert collinearity.check(fit).status == status


def test_a_constant_prediction_raises_no_alarm_of_uneven_noise():
    y = np.random.default_rng(0).normal(size=(6, 10))
    data = {"g": np.repeat(np.arange(6), 10), "y": (y - y.mean(axis=1, keepdims=True)).ravel()}
    assert "constant_variance" not in pr.diagnose(pr.Model("y ~ (1 | g)", data).mle()).warnings


def test_residuals_are_drawn_when_no_row_is_flagged():
    g = np.repeat(np.arange(10), 6)
    fit = pr.Model("y ~ (1 | g)", {"g": g, "y": g + np.tile([-1.0, 1], 30)}).mle()
    assert pr.diagnose(fit).flagged.empty
    assert len(pr.plot.residuals(fit).axes[0].lines[0].get_xdata()) == 60
