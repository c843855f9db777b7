"""NUTS on the same model, as a careful NumPyro user would write it.

As a script: python -m benchmarks.contenders.with_numpyro DATA.csv FORMULA
"""

import sys
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from formulaic import model_matrix
from numpyro.diagnostics import print_summary
from numpyro.infer import MCMC, NUTS

from benchmarks.case import Case
from benchmarks.contenders import CHAINS, DRAWS, Sampled
from benchmarks.contenders.scales import DF_RATE, DF_SHAPE, WEAK_SDS, global_scale

numpyro.set_host_device_count(CHAINS)
numpyro.enable_x64()


def _weak(name: str, Z: np.ndarray, scale: float) -> jax.Array:
    """Independent normals on the orthogonalised predictors, written for the unrotated ones."""
    precision = Z.T @ Z / len(Z) / (WEAK_SDS * scale) ** 2
    weak = dist.MultivariateNormal(np.zeros(Z.shape[1]), precision_matrix=precision)
    return numpyro.sample(name, weak)


def _logistic(Z: np.ndarray, y: np.ndarray) -> None:
    centre = numpyro.sample("centre", dist.Normal(0, WEAK_SDS))
    numpyro.sample("y", dist.BernoulliLogits(centre + jnp.dot(Z, _weak("slopes", Z, 1))), obs=y)


def _program(
    Z: np.ndarray, y: np.ndarray, prior: str | None, family: str, W: np.ndarray | None
) -> None:
    """`W` has the standardised predictors of log sigma."""
    n, p = Z.shape
    sigma = numpyro.sample("sigma", dist.Exponential(1 / y.std()))
    centre = numpyro.sample("centre", dist.Normal(y.mean(), WEAK_SDS * y.std()))
    if prior is None:
        slopes = _weak("slopes", Z, y.std())
    else:
        tau = numpyro.sample("tau", dist.HalfCauchy(global_scale(prior, n, p)))
        slopes = _SHRINKAGE[prior](sigma * tau, p)
    mean = centre + jnp.dot(Z, slopes)
    if W is not None:
        sigma = sigma * jnp.exp(jnp.dot(W, _weak("tilt", W, 1)))
    if family == "student_t":
        df = 1 + numpyro.sample("df", dist.Gamma(DF_SHAPE, DF_RATE))
        numpyro.sample("y", dist.StudentT(df, mean, sigma), obs=y)
    else:
        numpyro.sample("y", dist.Normal(mean, sigma), obs=y)


def _lasso(scale: jax.Array, p: int) -> object:
    return numpyro.sample("slopes", dist.Laplace(0, scale).expand([p]))


def _horseshoe(scale: jax.Array, p: int) -> object:
    local = numpyro.sample("local", dist.HalfCauchy(1).expand([p]))
    unit = numpyro.sample("unit", dist.Normal().expand([p]))
    return numpyro.deterministic("slopes", scale * local * unit)


_SHRINKAGE = {"Lasso": _lasso, "Horseshoe": _horseshoe}


def _fit(
    formula: str,
    table: pd.DataFrame,
    prior: str | None = None,
    family: str = "gaussian",
    sigma: str | None = None,
) -> Sampled:
    outcome, design = model_matrix(formula, table)
    y, X = outcome.to_numpy(float)[:, 0], design.to_numpy(float)[:, 1:]
    means, sds = X.mean(axis=0), X.std(axis=0)
    Z, W = (X - means) / sds, None
    if sigma:
        W = model_matrix(sigma, table).to_numpy(float)[:, 1:]
        W = (W - W.mean(axis=0)) / W.std(axis=0)
    is_logistic = family == "bernoulli"
    kernel = NUTS(
        partial(_logistic, Z, y) if is_logistic else partial(_program, Z, y, prior, family, W)
    )
    mcmc = MCMC(kernel, num_warmup=DRAWS, num_samples=DRAWS, num_chains=CHAINS, progress_bar=False)
    mcmc.run(jax.random.key(0))
    sites = jax.device_get(mcmc.get_samples(group_by_chain=True))
    slopes = sites["slopes"] / sds
    draws = {name: sites[name] for name in ("sigma", "tilt", "tau", "df") if name in sites}
    draws |= {"intercept": sites["centre"] - slopes @ means, "slopes": slopes}
    return Sampled(draws, int(mcmc.get_extra_fields()["diverging"].sum()))


def sample(case: Case, table: pd.DataFrame) -> Callable[[], Sampled]:
    return partial(_fit, case.formula, table, case.prior, case.family, case.sigma)


if __name__ == "__main__":
    print_summary(_fit(sys.argv[2], pd.read_csv(sys.argv[1])).draws)
