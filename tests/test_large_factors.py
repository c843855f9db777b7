"""Absorbing a large factor gives the answers of its dense columns."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import ignoring_warnings

import probreg as pr
from probreg.checks import collinearity
from probreg.checks.auxiliary import auxiliary_of
from probreg.design import absorbing


def sites(n=900, levels=60):
    rng = np.random.default_rng(0)
    codes = np.append(np.arange(levels), rng.integers(levels - 5, size=n - levels))
    x, h = rng.normal(size=n), rng.choice([*"abc"], n)
    noise = rng.normal(size=n) * (1 + np.abs(x) / 2)
    return pd.DataFrame(
        {
            "g": [f"s{each:02}" for each in codes],
            "x": x,
            "t": 1e4 + rng.normal(size=n),
            "h": h,
            "z": np.cos(codes),
            "w": rng.uniform(1, 3, n),
            "clinic": rng.choice([*"pqrstuvw"], n),
            "y": (1 + np.sin(3 * codes)) * x + np.sin(codes) * (1 + (h == "a")) + noise,
            "count": rng.poisson(np.exp(2 + x / 4 + x**2 / 20)),
        }
    )


@pytest.fixture
def dense(monkeypatch):
    """Calling it turns absorption off."""
    return lambda: monkeypatch.setattr(absorbing, "_LEAST_SHARE", np.inf)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + g + t + h", {"weights": "w"}),
        ("y ~ g + h", {}),
        ("y ~ z + g + x", {}),
        ("y ~ 0 + g", {}),
        ("count ~ x + g", {"family": "poisson"}),
    ],
)
@pytest.mark.parametrize("sampled", [False, True])
def test_the_checks_find_the_same(formula, options, sampled, dense, monkeypatch):
    if sampled:
        monkeypatch.setattr("probreg.checks.residuals.SAMPLE_ROWS", 500)

    def diagnosed():
        with ignoring_warnings():
            return pr.diagnose(pr.Model(formula, sites(), **options).mle())

    fast = diagnosed()
    dense()
    plain = diagnosed()
    assert not isinstance(auxiliary_of(fast.fit).Q, np.ndarray)
    assert isinstance(auxiliary_of(plain.fit).Q, np.ndarray)
    pd.testing.assert_frame_equal(fast.to_frame(), plain.to_frame(), rtol=1e-7)
    pd.testing.assert_frame_equal(fast.rows, plain.rows, rtol=1e-6)


def test_collinearity_of_many_columns_is_that_of_the_whole_matrix(monkeypatch):
    monkeypatch.setattr(collinearity, "_MOST_FOR_SVD", 0)
    design = pr.Model("y ~ x + g + t", sites()).design
    X = design.dense("The test").X[:, 1:]
    correlations, at = np.corrcoef(X.T), np.arange(1, X.shape[1] - 1)
    own, inverse = (each[np.ix_(at, at)] for each in (correlations, np.linalg.inv(correlations)))
    assert collinearity._inflation(design.rank, at) == pytest.approx(
        np.mean(np.diag(own @ inverse))
    )
    condition = np.linalg.cond(correlations) ** 0.5
    assert collinearity._condition_number(design.rank) == pytest.approx(condition, rel=1e-4)


@pytest.mark.parametrize("standardize", [False, True, "symmetric"])
@pytest.mark.parametrize("formula", ["y ~ x * h + g + t", "y ~ g"])
def test_the_ridge_path_is_the_same(formula, standardize, dense):
    model = pr.Model(formula, sites(), prior=pr.Ridge(standardize=standardize), weights="w")
    assert absorbing.separable_factor(model.design.encoder)
    fast = model.path(lams=[1e-3, 1, 30, 1e4], folds=4)
    dense()
    assert_allclose(fast.cv, model.path(lams=[1e-3, 1, 30, 1e4], folds=4).cv, rtol=1e-8)


@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ 0 + g + x"])
@pytest.mark.filterwarnings("ignore:Extrapolating")
def test_the_paths_error_is_that_of_refits(formula):
    table, prior = sites().iloc[60:].assign(half=np.arange(840) % 2), pr.Ridge(lam=3)
    found = pr.Model(formula, table, prior=prior).path(lams=[3], by=table.half)
    squares = 0
    for _, test in table.groupby("half"):
        fit = pr.Model(formula, table.drop(test.index), prior=prior).map()
        squares += np.sum((test.y - fit.predict(test).iloc[:, 0]) ** 2)
    assert found.cv["error"].item() == pytest.approx(squares / len(table))


@pytest.mark.parametrize("formula", ["y ~ x + g + t", "y ~ 0 + g + x", "y ~ g + x + z"])
def test_each_resample_is_least_squares_on_its_rows(formula):
    table = sites(200)
    with ignoring_warnings():
        fit = pr.Model(formula, table, weights="w").mle()
        found = pr.bootstrap(fit, 30, seed=0).to_numpy()[:, fit.kept]
    X = fit.design.dense("The test").X[:, fit.kept]
    X, y = X * table.w.to_numpy()[:, None] ** 0.5, (table.y * table.w**0.5).to_numpy()
    lengths = np.linalg.norm(X, axis=0)
    for number, beta in enumerate(found):
        rows = np.random.default_rng([0, number]).integers(200, size=200)
        inverse = np.linalg.pinv(X[rows] / lengths, rcond=1e-10)
        is_known = np.diag(inverse @ (X[rows] / lengths)) > 1 - 1e-9
        expected = np.where(is_known, inverse @ y[rows] / lengths, np.nan)
        assert_allclose(beta, expected, rtol=1e-6, atol=1e-8)
    assert 0 < np.isnan(found).mean() < 0.5


def test_the_advice_on_spread_leaves_out_a_factor_too_large_for_sigma():
    rng = np.random.default_rng(0)
    g, x = np.arange(4000) % 100, rng.normal(size=4000)
    rows = {
        "g": "at " + g.astype(str),
        "x": x,
        "y": rng.normal(size=4000) * np.exp(x / 2 + np.sin(g)),
    }
    assert 'sigma="~ x"' in str(pr.diagnose(pr.Model("y ~ x + g", rows).mle()))


def test_the_path_counts_a_level_once_whichever_is_the_reference():
    g, noise = np.arange(600) % 6, np.random.default_rng(0).normal(size=600)
    rows = {"g": [f"level {each}" for each in g], "y": 5.0 * (g == 0) + noise}
    assert pr.Model("y ~ g", rows, prior=pr.Lasso()).path([1000]).nonzero.item() == 1
