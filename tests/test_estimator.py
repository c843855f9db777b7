"""The scikit-learn estimators."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import simulated

import probreg as pr
from probreg.sklearn import BayesianClassifier, BayesianRegressor


@pytest.mark.filterwarnings("ignore::probreg.support.errors.ProbregWarning")
@parametrize_with_checks([BayesianRegressor(), BayesianClassifier()])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_the_prediction_has_the_predictive_sd(cars):
    X = cars[["wt", "hp"]]
    estimator = BayesianRegressor(draws=10_000, random_state=0).fit(X, cars.mpg)
    mean, sd = estimator.predict(X, return_std=True)
    assert_allclose(mean, estimator.posterior_.fitted)
    assert_allclose(
        sd, estimator.posterior_.predictive_draws(seed=0).std(axis=1), rtol=5 / np.sqrt(2 * 40_000)
    )


def test_grid_search_prefers_the_sensible_prior():
    data = simulated(80, 5)
    grid = {"bayesianregressor__prior": [pr.Ridge(lam=1e6), pr.Lasso()]}
    search = GridSearchCV(
        make_pipeline(StandardScaler(), BayesianRegressor(random_state=0)), grid, cv=3
    )
    assert search.fit(data.drop(columns="y"), data.y).best_params_ == {
        "bayesianregressor__prior": pr.Lasso()
    }


@pytest.mark.parametrize(("link", "mean"), [("logit", special.expit), ("probit", special.ndtr)])
def test_a_class_has_its_posterior_mean_probability(link, mean):
    births = pr.datasets.load("birthwt")
    X, y = births[["weight", "smoke"]], births["low"].map({1: "small", 0: "normal"})
    estimator = BayesianClassifier(link=link, random_state=0).fit(X, y)
    beta = estimator.posterior_.draws["beta"].to_numpy().reshape(-1, 3)
    chance = mean(beta[:, 0] + X.to_numpy() @ beta[:, 1:].T).mean(axis=1)
    assert_allclose(estimator.predict_proba(X), np.c_[1 - chance, chance])
    assert list(estimator.predict(X)) == list(np.where(chance > 0.5, "small", "normal"))
    assert chance.mean() == pytest.approx(births["low"].mean(), abs=0.01)


@pytest.mark.parametrize("family", ["poisson", "gamma"])
def test_counts_and_amounts_are_predicted_on_their_own_scale(family, cars):
    X, y = cars[["wt"]], cars["mpg"].round()
    estimator = BayesianRegressor(family=family, random_state=0).fit(X, y)
    mean, sd = estimator.predict(X, return_std=True)
    assert_allclose(mean, estimator.posterior_.fitted)
    assert_allclose(estimator.predict(X), mean)
    assert_allclose(sd, estimator.posterior_.predictive_draws(seed=0).std(axis=1), rtol=0.06)
