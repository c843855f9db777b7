"""Ridge, the lasso and other posterior modes, and the path along lam."""

import re

import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats
from sklearn import linear_model
from support import ignoring_warnings, simulated

import probreg as pr


@pytest.mark.parametrize("kind", ["Ridge", "Lasso"])
@pytest.mark.parametrize("shape", [(60, 8), (20, 50)])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.filterwarnings("ignore:Under Lasso.*sigma reflects lam")
def test_the_printed_alpha_reproduces_the_mode_in_scikit_learn(kind, shape, weighted):
    data, weights = simulated(*shape), np.linspace(1, 4, shape[0]) if weighted else None
    fit = pr.Model("y ~ .", data, prior=getattr(pr, kind)(lam=7), weights=weights).map()
    alpha = float(re.search(r"alpha=([\d.e-]+)", str(fit))[1])
    theirs = getattr(linear_model, kind)(alpha, tol=1e-13, max_iter=10**6).fit(
        data.drop(columns="y"), data.y, weights
    )
    assert_allclose(fit.coef, [theirs.intercept_, *theirs.coef_], atol=1e-5)  # alpha has six digits
    assert_allclose(fit.coef[1:] == 0, theirs.coef_ == 0)
    assert fit.summary()["sd"].isna().all()


@given(
    st.integers(0, 10**6),
    st.integers(5, 40),
    st.sampled_from([3, 12, 60, 130]),
    st.floats(-5, 3),
    st.booleans(),
)
def test_the_lasso_meets_its_optimality_conditions(seed, n, p, log_lam, awkward):
    data, lam = simulated(n, p, seed), 10**log_lam
    if awkward:
        data = data.assign(twin=data.x0, mix=(data.x0 + data.x1) / 2, big=1e3 * data.x2, still=3.0)
    with ignoring_warnings():
        fit = pr.Model("y ~ .", data, prior=pr.Lasso(lam=lam)).map()
    X, slopes = data.drop(columns="y").pipe(lambda d: d - d.mean()), fit.coef[1:]
    pull = 2 * fit.residuals @ X / lam
    rounding = 1e-9 + 1e-13 * np.linalg.norm(X, axis=0) * np.linalg.norm(data.y) / lam
    assert (
        np.where(slopes == 0, np.abs(pull) - 1, np.abs(pull - np.sign(slopes))) <= rounding
    ).all()


def test_ridge_is_accurate_whatever_the_columns_scales():
    data = simulated(40, 4) * [1e9, 1, 1e-6, 1e3, 1]
    X, y = data.drop(columns="y").pipe(lambda d: d - d.mean()).to_numpy(), data.y - data.y.mean()
    stacked = np.vstack([X, np.eye(4)])
    lengths = np.linalg.norm(stacked, axis=0)
    expected = np.linalg.lstsq(stacked / lengths, np.pad(y, (0, 4)))[0] / lengths
    assert_allclose(
        pr.Model("y ~ .", data, prior=pr.Ridge(lam=1)).map().coef[1:], expected, rtol=1e-9
    )


@given(st.integers(0, 10**6), st.sampled_from([pr.Ridge, pr.Lasso]))
def test_a_vanishing_penalty_gives_least_squares(seed, kind):
    model = pr.Model("y ~ .", simulated(30, 5, seed), prior=kind(lam=1e-9))
    assert_allclose(model.map().coef, model.mle().coef, atol=1e-7)
    assert model.map().sigma == pytest.approx(model.mle().sigma)


@pytest.mark.parametrize("kind", [pr.Ridge, pr.Lasso])
def test_a_learned_penalty_prints_the_call_that_reuses_it(kind, diabetes):
    fit = pr.Model("target ~ .", diabetes, prior=kind()).map()
    lam = float(re.search(rf"{kind.__name__}\(lam=([\d.]+), standardize=True\)", str(fit))[1])
    again = pr.Model("target ~ .", diabetes, prior=kind(lam=lam, standardize=True)).map()
    assert_allclose(again.coef, fit.coef, rtol=1e-4)
    scaled = diabetes.drop(columns="target").pipe(lambda d: d / d.std())
    by_hand = pr.Model.from_arrays(scaled, diabetes.target, prior=kind(lam=lam)).map()
    assert_allclose(by_hand.fitted, again.fitted)


@pytest.mark.parametrize(
    ("prior", "log_prior"),
    [
        (dist.Normal(1, 0.5), lambda b: stats.norm.logpdf(b, 1, 0.5).sum()),
        (dist.Laplace(0, 0.3), lambda b: stats.laplace.logpdf(b, 0, 0.3).sum()),
        (dist.StudentT(5, 0, 1), lambda b: stats.t.logpdf(b, 5).sum()),
    ],
    ids=["normal", "laplace", "student"],
)
def test_the_mode_maximises_the_joint_density_in_the_datas_units(prior, log_prior, cars):
    def loss(theta):
        mean = theta[0] + cars[["wt", "drat"]] @ theta[1:3]
        likelihood = stats.norm.logpdf(cars.mpg, mean, abs(theta[3])).sum()
        sigma_prior = -np.log(abs(theta[3])) - abs(theta[3]) / cars.mpg.std()
        return -likelihood - log_prior(theta[1:3]) - sigma_prior

    fit = pr.Model("mpg ~ wt + drat", cars, prior={"*": prior}).map()
    ours = [*fit.coef, fit.sigma]
    best = min(
        optimize.minimize(loss, start, method="Nelder-Mead").fun for start in (ours, [20, -1, 1, 4])
    )
    assert loss(np.array(ours)) <= best + 1e-9


@pytest.mark.parametrize("prior", [pr.Horseshoe(), dist.HalfNormal(1.0), lambda names: np.zeros(2)])
def test_a_mode_that_means_nothing_is_refused(prior, cars):
    with pytest.raises(pr.ProbregError, match=r"sample\(\)"):
        pr.Model("mpg ~ wt + hp", cars, prior=prior).map()


@pytest.mark.parametrize("kind", [pr.Ridge, pr.Lasso])
def test_the_path_holds_the_modes_and_their_held_out_errors(kind):
    data = simulated(25, 6)
    path = pr.Model("y ~ .", data, prior=kind(standardize=False)).path([0.5, 8], folds=25)
    for lam in (0.5, 8):
        assert_allclose(path.coef.loc[lam], pr.Model("y ~ .", data, prior=kind(lam=lam)).map().coef)
        left_out = [
            pr.Model("y ~ .", data.drop(at), prior=kind(lam=lam)).map().coef for at in data.index
        ]
        errors = data.y - (np.array(left_out) * np.c_[np.ones(25), data.drop(columns="y")]).sum(
            axis=1
        )
        assert path.cv.loc[lam, "error"] == pytest.approx(np.mean(errors**2), rel=1e-3)


def test_the_default_path_starts_empty_and_spans_the_learned_penalty(diabetes):
    path = pr.Model("target ~ .", diabetes, prior=pr.Lasso()).path()
    assert (path.coef.iloc[0, 1:] == 0).all()
    assert path.coef.index.min() < path.learned_lam < path.coef.index.max()
