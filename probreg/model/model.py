"""The `Model` class."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from probreg.data.columns import as_frame
from probreg.data.containers import as_table
from probreg.design.build import build_design
from probreg.design.design import Design
from probreg.design.held_out import By, clustered
from probreg.engines.problem import Problem
from probreg.engines.run import Request
from probreg.families import Family, as_family
from probreg.fits import MLE, Mode, Posterior
from probreg.fits.bayesian import BayesianFit
from probreg.fits.robust_errors import SandwichMLE
from probreg.formula.correlation import AR1
from probreg.model import description
from probreg.model.combinations import require_sound, resolve_priors
from probreg.model.fitting import maximum_likelihood, posterior, posterior_mode
from probreg.model.path import PenaltyPath, penalty_path
from probreg.model.simulation import PriorPredictive, prior_predictive, simulate
from probreg.priors import as_prior
from probreg.priors.base import Prior
from probreg.program import Program
from probreg.support import arguments
from probreg.support.errors import ProbregError
from probreg.support.formatting import Readable
from probreg.support.parallel import blas_for

if TYPE_CHECKING:
    from probreg.engines.whiten import Whitened


class Model(Readable):
    """A linear regression, y = X beta + noise. Immutable; print it to see every assumption.

    Parameters
    ----------
    formula
        As in R: ``"kid_score ~ mom_hs * mom_iq"``, with lme4's ``(1 + x | g)`` and mgcv's ``s(x)``.
    data
        A pandas, Polars, Arrow or Dask table. Incomplete rows are dropped, with a warning.
    prior
        `Flat`, `Ridge`, `Lasso`, `Horseshoe`, a NumPyro distribution for every slope, a dict of
        them by coefficient, or a NumPyro function of the slopes' names. By default
        `WeaklyInformative`.
    sigma_prior
        A NumPyro distribution of positive numbers.
    parameter_priors
        Distributions in the data's units, by the labels of `fit.parameters`; ``*`` is a wildcard.
        A ``cor(...)`` takes an LKJ concentration.
    family
        "gaussian", "laplace", "student_t", "bernoulli", "binomial", "poisson", "negative_binomial"
        or "gamma"; a class such as ``families.Bernoulli(link="probit")`` or
        ``families.Quantile(0.9)``; or your own `families.Custom`.
    weights
        A column of precision weights: a row's noise has the scale ``sigma / sqrt(weight)``.
        For the binomial they are the trials.
    sigma
        A formula for log sigma, such as ``"~ x"``. With ``"~ 0 + offset(log(se))"`` each row's is
        known, as in a meta-analysis.
    correlation
        An `AR1`, for noise that persists from row to row.
    """

    def __init__(
        self,
        formula: str,
        data: object,
        *,
        prior: object = None,
        sigma_prior: object = None,
        family: str | Family = "gaussian",
        weights: str | ArrayLike | None = None,
        parameter_priors: Mapping[str, object] | None = None,
        sigma: str | None = None,
        correlation: AR1 | None = None,
    ) -> None:
        chosen = as_prior(prior), as_family(family)  # refused before the table is read
        design = build_design(
            formula, data, weights, sigma, correlation, chosen[1].predicts == "probability"
        )
        self._problem = _problem(design, *chosen, parameter_priors, sigma_prior)

    @classmethod
    def from_arrays(
        cls, X: Any, y: ArrayLike, *, intercept: bool = True, **options: Any
    ) -> "Model":
        """A model of `y` (n,) on the columns of `X` (n, p), named x0, x1, ... unless it is a table.

        The other options are those of `Model`; `weights` may be an array.
        """
        frame = _predictors(X)
        if np.ndim(y) not in (1, 2) or np.shape(y) not in ((len(frame),), (len(frame), 1)):
            raise ProbregError(
                f"`y` needs one value for each of X's {len(frame):,} rows, and has shape"
                f" {np.shape(y)}."
            )
        if isinstance(X, pd.DataFrame) and isinstance(y, pd.Series) and not y.index.equals(X.index):
            raise ProbregError("`X` and `y` have different indexes. Align them, or pass arrays.")
        name = "y"
        while name in frame.columns:
            name += "_"
        outcome = as_table(y).set_axis(frame.index).set_axis([name], axis=1)
        formula = f"{name} ~ ." if intercept else f"{name} ~ 0 + ."
        return cls(formula, pd.concat([frame, outcome], axis=1), **options)

    @classmethod
    def from_design(
        cls,
        design: Design,
        *,
        prior: object = None,
        sigma_prior: object = None,
        family: str | Family = "gaussian",
        parameter_priors: Mapping[str, object] | None = None,
    ) -> "Model":
        """Another model of the `design` of a model or a fit, without reading the table again."""
        model = cls.__new__(cls)
        model._problem = _problem(
            design, as_prior(prior), as_family(family), parameter_priors, sigma_prior
        )
        return model

    @classmethod
    def of(cls, fit: BayesianFit) -> "Model":
        """The model that a mode or a posterior is a fit of."""
        return cls.from_design(
            fit.design, prior=fit.prior, family=fit.family, parameter_priors=fit.parameter_priors
        )

    @property
    def design(self) -> Design:
        """The formula applied to the data."""
        return self._problem.design

    @property
    def prior(self) -> Prior:
        return self._problem.prior

    @property
    def family(self) -> Family:
        return self._problem.family

    @property
    def plain_program(self) -> Program:
        """The NumPyro program as a textbook writes it, in the data's units.

        Its sample sites are `beta` (the intercept first), the other parameters and `y`. Called with
        no arguments it conditions on the outcome; with ``observed=False`` it simulates one.
        """
        from probreg.engines.target import with_fresh_arrays

        return with_fresh_arrays(self._problem.program)

    @property
    def program(self) -> "Whitened":
        """`plain_program`, reparameterised so that NUTS samples it well."""
        from probreg.engines.target import with_fresh_arrays

        return with_fresh_arrays(self._problem.whitened(self._problem.program))

    def mle(
        self,
        method: str = "auto",
        reml: bool = True,
        cov: str | None = None,
        cluster: By | None = None,
    ) -> MLE:
        """The maximum-likelihood fit, which ignores the prior.

        With ``method="numpyro"`` it is found by maximising the program numerically. Under Gaussian
        noise, variance parameters beyond sigma are estimated by REML unless `reml` is False;
        `loglik`, `aic` and `bic` always come from plain maximum likelihood, so that they compare.

        Parameters
        ----------
        cov
            "HC3" gives errors that allow for unequal variances.
        cluster
            A column of the table, or a Series on its index. The errors then allow for any relation
            among a cluster's rows (CR2, with Satterthwaite's degrees of freedom).
        """
        is_hc3 = arguments.one_of("cov", cov or "classical", ("classical", "HC3")) == "HC3"
        if is_hc3 and cluster is not None:
            raise ProbregError("`cluster` allows for unequal variances too. Leave out `cov`.")
        with blas_for(len(self.design.names)):
            fit = maximum_likelihood(self._problem, method, reml)
            return SandwichMLE.of(fit, cluster) if is_hc3 or cluster is not None else fit

    def map(self) -> Mode:
        """The posterior mode: under `Ridge` or `Lasso`, the exact penalised estimate.

        A learned penalty is set to its posterior median.
        """
        with blas_for(len(self.design.names)):
            return posterior_mode(self._problem)

    def sample(
        self,
        draws: int = 1000,
        chains: int = 4,
        warmup: int | None = None,
        seed: int | None = None,
        method: str = "auto",
        target_accept: float | None = None,
    ) -> Posterior:
        """Draw from the posterior. Draws that can't be trusted come with a warning.

        Parameters
        ----------
        draws, warmup
            Per chain. Each engine has its own default warm-up; the exact engine needs none.
        seed
            By default a fresh one, which the fit records.
        method
            "exact", "gibbs", "marginal", "collapsed", "independence" or "nuts". By default the
            fastest that is sound.
        target_accept
            For NUTS. Higher values take smaller steps, and diverge less. By default 0.9, and then
            0.99 if any transition diverges.
        """
        if warmup is not None:
            warmup = arguments.whole_number("warmup", warmup, least=0)
        if target_accept is not None:
            target_accept = arguments.probability("target_accept", target_accept)
        request = Request(
            arguments.whole_number("draws", draws),
            arguments.whole_number("chains", chains),
            warmup,
            arguments.seed_or_fresh(seed),
            target_accept,
        )
        with blas_for(len(self.design.names)):
            return posterior(self._problem, method, request)

    def path(
        self, lams: ArrayLike | None = None, folds: int = 10, seed: int = 0, by: By | None = None
    ) -> PenaltyPath:
        """Ridge or lasso coefficients at each lam, with the error on held-out folds.

        With `by`, as in `loo`, a group's rows are all in the same fold. With a `correlation`, each
        fold is a stretch of time, predicted from the time before it.
        """
        with blas_for(len(self.design.names)):
            return penalty_path(self._problem, lams, folds, arguments.seed_or_fresh(seed), by)

    def prior_predictive(self, draws: int = 500, seed: int | None = None) -> PriorPredictive:
        """Parameters drawn from the prior, and the outcomes that they imply."""
        count = arguments.whole_number("draws", draws)
        return prior_predictive(self._problem, count, arguments.seed_or_fresh(seed))

    def simulate(
        self,
        coef: ArrayLike | Mapping[str, float],
        sigma: float | None = None,
        seed: int | None = None,
        df: float | None = None,
        **parameters: float,
    ) -> pd.Series:
        """An outcome for the rows used, from coefficients given in order or by name.

        It needs a value for each parameter that the family learns. Groups get new effects,
        from sds and correlations given by their labels, as in ``**fit.parameters``.
        """
        given = {"sigma": sigma, "df": df, **parameters}
        return simulate(self._problem, coef, given, arguments.seed_or_fresh(seed))

    def parts(self) -> Sequence[str]:
        design = self.design
        try:
            lines = description.assumptions(self._problem)
        except ProbregError as error:
            lines = (
                description.likelihood_line(self._problem),
                f"{self.prior!r} can't be used: {error}",
            )
        size = f"{design.n:,} rows, {len(design.fixed.names):,} coefficients{design.group_sizes}"
        return [f"Model: {design.formula.whole}  ({size})", *(f"  {line}" for line in lines)]


def _problem(
    design: Design,
    prior: Prior,
    family: Family,
    by_label: Mapping[str, object] | None,
    sigma_prior: object,
) -> Problem:
    design = clustered(design, None) if design.formula.cluster else design
    priors = resolve_priors(by_label, sigma_prior, prior, family, design)
    return require_sound(Problem(design, prior, family, priors))


def _predictors(X: Any) -> pd.DataFrame:
    if hasattr(X, "columns") or isinstance(X, Mapping):
        return as_frame(X)
    try:
        frame = as_table(X)
    except ValueError:
        raise ProbregError(
            "`X` must be a dense array of shape (rows, predictors), or a table."
        ) from None
    return frame.add_prefix("x")
