"""A scikit-learn estimator, for pipelines and grid search."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from probreg.families import Family
from probreg.fits.uncertainty import Inputs
from probreg.linalg.reduction import row_blocks
from probreg.model import Model
from probreg.support.errors import warn


def _unmasked(array: Any) -> Any:
    """scikit-learn would read what lies under a mask. As NaN, it is refused like any other gap."""
    return array.astype(np.float64).filled(np.nan) if np.ma.is_masked(array) else array


class BayesianRegressor(RegressorMixin, BaseEstimator):
    """Bayesian linear regression, predicting with the posterior mean.

    The parameters are those of `Model.from_arrays` and `Model.sample`.

    Attributes
    ----------
    coef_, intercept_
        Posterior means. A column that is a combination of earlier ones has 0.
    posterior_
        The whole fit, for `summary`, `diagnose` and `report`. It holds the training rows.
    """

    def __init__(
        self,
        prior: object = None,
        *,
        sigma_prior: object = None,
        family: str | Family = "gaussian",
        fit_intercept: bool = True,
        draws: int = 1000,
        chains: int = 4,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.prior = prior
        self.sigma_prior = sigma_prior
        self.family = family
        self.fit_intercept = fit_intercept
        self.draws = draws
        self.chains = chains
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> "BayesianRegressor":
        """Draw from the posterior."""
        X, y = _unmasked(X), _unmasked(y)
        X, y = validate_data(self, X, y, dtype=np.float64, y_numeric=True, ensure_min_samples=2)
        table = (
            pd.DataFrame(X, columns=self.feature_names_in_)
            if hasattr(self, "feature_names_in_")
            else X
        )
        options = {"prior": self.prior, "sigma_prior": self.sigma_prior, "family": self.family}
        model = Model.from_arrays(table, y, intercept=self.fit_intercept, **options)
        seed = int(check_random_state(self.random_state).randint(2**31))
        self.posterior_ = model.sample(self.draws, self.chains, seed=seed)
        beta = self.posterior_.coef.fillna(0).to_numpy(copy=True)
        self.intercept_ = float(beta[0]) if self.fit_intercept else 0.0
        self.coef_ = beta[int(self.fit_intercept) :]
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The predicted mean and, if asked, the standard deviation of a new outcome."""
        check_is_fitted(self)
        X = validate_data(self, _unmasked(X), dtype=np.float64, reset=False)
        fit = self.posterior_
        mean, variance = X @ self.coef_ + self.intercept_, np.zeros(len(X))
        drops_columns, unknown = len(fit.kept) < len(fit.design.names), 0
        for at in (
            row_blocks(*X.shape)
            if return_std or drops_columns or not fit.family.is_additive
            else ()
        ):
            block = np.pad(X[at], ((0, 0), (int(self.fit_intercept), 0)), constant_values=1)
            ones = np.ones(len(block))
            predictive = fit.predictive(Inputs(block[:, fit.kept], 0 * ones, ones))
            mean[at] = predictive.mean()
            variance[at] = predictive.sd() ** 2 if return_std else 0
            if drops_columns and not (known := fit.design.rank.identifies(block)).all():
                variance[at][~known], unknown = np.inf, unknown + int((~known).sum())
        if unknown:
            warn(
                f"{unknown:,} rows break a pattern that held in all the training rows, so their "
                "predictions treat the aliased columns as having no effect. Use prior=Ridge()."
            )
        return (mean, np.sqrt(variance)) if return_std else mean
