"""scikit-learn estimators, for pipelines and grid search."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from probreg.families import FAMILIES, Bernoulli, Family
from probreg.fits.uncertainty import Inputs
from probreg.linalg.reduction import row_blocks
from probreg.model import Model
from probreg.support.errors import ProbregError, listing, warn


def _unmasked(array: Any) -> Any:
    """scikit-learn would read what lies under a mask. As NaN, it is refused like any other gap."""
    return array.astype(np.float64).filled(np.nan) if np.ma.is_masked(array) else array


class _Estimator(BaseEstimator):
    """A posterior from arrays, and its predictions for arrays."""

    prior: object
    fit_intercept: bool
    draws: int
    chains: int
    random_state: int | np.random.RandomState | None

    def _validated(self, X: Any, y: Any, **checks: bool) -> tuple[np.ndarray, np.ndarray]:
        return validate_data(
            self, _unmasked(X), y, dtype=np.float64, ensure_min_samples=2, **checks
        )

    def _sample(self, X: np.ndarray, y: np.ndarray, **options: Any) -> tuple[float, np.ndarray]:
        """Set `posterior_`, and return the means of the intercept and the slopes."""
        names = getattr(self, "feature_names_in_", None)
        table = X if names is None else pd.DataFrame(X, columns=names)
        model = Model.from_arrays(
            table, y, intercept=self.fit_intercept, prior=self.prior, **options
        )
        seed = int(check_random_state(self.random_state).randint(2**31))
        self.posterior_ = model.sample(self.draws, self.chains, seed=seed)
        beta = self.posterior_.coef.fillna(0).to_numpy(copy=True)
        return (float(beta[0]), beta[1:]) if self.fit_intercept else (0.0, beta)

    def _moments(self, X: Any, with_sd: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Each row's posterior mean and, if asked, the standard deviation of a new outcome."""
        check_is_fitted(self)
        X = validate_data(self, _unmasked(X), dtype=np.float64, reset=False)
        fit = self.posterior_
        mean, sd = X @ np.ravel(self.coef_) + self.intercept_, np.zeros(len(X))
        drops_columns, unknown = len(fit.kept) < len(fit.design.names), 0
        is_line = fit.family.is_additive and not (with_sd or drops_columns)
        for at in () if is_line else row_blocks(*X.shape):
            block = np.pad(X[at], ((0, 0), (int(self.fit_intercept), 0)), constant_values=1)
            ones = np.ones(len(block))
            predictive = fit.predictive(Inputs(block[:, fit.kept], 0 * ones, ones))
            mean[at] = predictive.mean()
            sd[at] = predictive.sd() if with_sd else 0
            if drops_columns and not (known := fit.design.rank.identifies(block)).all():
                sd[at][~known], unknown = np.inf, unknown + int((~known).sum())
        if unknown:
            warn(
                f"{unknown:,} rows break a pattern that held in all the training rows, so their "
                "predictions treat the aliased columns as having no effect. Use prior=Ridge()."
            )
        return mean, sd


class BayesianRegressor(RegressorMixin, _Estimator):
    """Bayesian linear regression, predicting with the posterior mean.

    The parameters are those of `Model.from_arrays` and `Model.sample`.

    Attributes
    ----------
    coef_, intercept_
        Posterior means, on the scale of the family's link. A column that is a combination of
        earlier ones has 0.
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

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        family = FAMILIES.get(self.family) if isinstance(self.family, str) else self.family
        tags.target_tags.positive_only = bool(getattr(family, "is_linked", False))
        return tags

    def fit(self, X: Any, y: Any) -> "BayesianRegressor":
        """Draw from the posterior."""
        X, y = self._validated(X, _unmasked(y), y_numeric=True)
        self.intercept_, self.coef_ = self._sample(
            X, y, sigma_prior=self.sigma_prior, family=self.family
        )
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The predicted mean and, if asked, the standard deviation of a new outcome."""
        mean, sd = self._moments(X, return_std)
        return (mean, sd) if return_std else mean


class BayesianClassifier(ClassifierMixin, _Estimator):
    """Bayesian regression of two classes, predicting with the posterior mean probability.

    `link` is "logit", "probit" or "cloglog". The other parameters are those of `Model.from_arrays`
    and `Model.sample`.

    Attributes
    ----------
    classes_
        The two labels, sorted. The model is of the second.
    coef_, intercept_
        Posterior means on the link's scale, of shapes (1, features) and (1,).
    posterior_
        The whole fit, for `summary`, `diagnose` and `report`. It holds the training rows.
    """

    def __init__(
        self,
        prior: object = None,
        *,
        link: str = "logit",
        fit_intercept: bool = True,
        draws: int = 1000,
        chains: int = 4,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.prior = prior
        self.link = link
        self.fit_intercept = fit_intercept
        self.draws = draws
        self.chains = chains
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def fit(self, X: Any, y: Any) -> "BayesianClassifier":
        """Draw from the posterior."""
        if np.ma.is_masked(y):
            raise ProbregError("`y` has masked labels. Leave those rows out.")
        X, y = self._validated(X, y)
        check_classification_targets(y)
        classes, codes = np.unique(y, return_inverse=True)
        if len(classes) == 1:
            raise ProbregError(f"`y` has only one class, {classes[0]}. Give rows of both classes.")
        if len(classes) > 2:
            raise ProbregError(
                f"Only binary classification is supported. `y` has {len(classes):,} classes "
                f"({listing(classes)}): wrap the estimator in OneVsRestClassifier."
            )
        intercept, slopes = self._sample(X, codes, family=Bernoulli(self.link))
        self.classes_, self.intercept_, self.coef_ = classes, np.array([intercept]), slopes[None]
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's probability, averaged over the posterior, in the order of `classes_`."""
        chance = self._moments(X)[0]
        return np.column_stack([1 - chance, chance])

    def predict(self, X: Any) -> np.ndarray:
        """The likelier class."""
        likelier = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likelier]
