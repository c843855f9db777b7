"""The scikit-learn estimator."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import simulated

import probreg as pr
from probreg.sklearn import BayesianRegressor


@pytest.mark.filterwarnings("ignore::probreg.support.errors.ProbregWarning")
@parametrize_with_checks([BayesianRegressor()])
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
