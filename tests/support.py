"""Data and assertions that several test files share."""

import warnings
from contextlib import contextmanager

import arviz_stats
import jax
import numpy as np
import pandas as pd
import pytest
from numpyro.infer import MCMC, NUTS
from scipy.stats import norm

import probreg as pr
from probreg.engines.gaussian import exchanges, rotation, savings
from probreg.engines.gaussian.gibbs_runner import Runner


def simulated(n, p, seed=0, noise=None, nonzero=None):
    """AR(1) predictors x0, x1, ...; the first few have slopes of 1, -1, 1, ..."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    for j in range(1, p):
        X[:, j] = 0.6 * X[:, j - 1] + 0.8 * X[:, j]
    slopes = np.resize([1.0, -1.0], p) * (np.arange(p) < (nonzero or min(p, 3)))
    errors = rng.normal(size=n) if noise is None else noise(rng, n)
    return pd.DataFrame(X).add_prefix("x").assign(y=1 + X @ slopes + errors)


def heavy_tails(rng, n):
    return rng.standard_t(3, n)


@contextmanager
def ignoring_warnings():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pr.ProbregWarning)
        yield


@contextmanager
def as_if_wide():
    """Make the Gibbs engine use, on a few dozen columns, every move that it has for thousands."""
    warm_up = Runner.warm_up

    def warm_up_and_try_harder(runner, *arguments):
        iterations = warm_up(runner, *arguments)
        runner.try_harder(runner.collect(100))
        return iterations

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Runner, "warm_up", warm_up_and_try_harder)
        patch.setattr(exchanges, "_NEAR", 0.0)
        patch.setattr(rotation, "LEADING", 3)
        patch.setattr(savings, "LEAST_WORK_TO_ROTATE", 0)
        patch.setattr(savings, "LEAST_COLUMNS_TO_SWEEP", 0)
        patch.setattr(savings, "SIZES", (15,))
        patch.setattr(savings, "SIZE_PER_VISIBLE", (0, 0))
        patch.setattr(savings, "SHORTEST_PERIOD", 8)
        yield


def parameters(draws, names=("beta", "sigma")):
    """(chains, draws, parameters), with sigma on the log scale, where its tail is light."""
    arrays = [np.asarray(draws[name]) if name == "beta" else np.log(draws[name]) for name in names]
    return np.concatenate(
        [np.reshape(each, (*each.shape[:2], -1)) for each in map(np.asarray, arrays)], axis=-1
    )


def assert_same_distribution(ours, theirs=None, *, mean=None, sd=None):
    """Means and variances agree within Monte Carlo error, with other draws or exact moments."""
    if theirs is not None:
        mean, sd = theirs.mean(axis=(0, 1)), theirs.std(axis=(0, 1))

    def errors(draws):
        z = (draws - mean) / sd
        # Means alone would pass a sampler with the wrong spread.
        both = np.moveaxis(np.concatenate([z, z**2 - 1], axis=-1), -1, 0)
        # A stuck chain would pass on its inflated standard error.
        assert min(arviz_stats.ess(each, method="mean") for each in both) > 200
        return both.mean(axis=(1, 2)), np.array(
            [arviz_stats.mcse(each, method="mean") for each in both]
        )

    gap, mcse = errors(ours)
    if theirs is not None:
        mcse = np.hypot(mcse, errors(theirs)[1])
    # Bonferroni: a correct sampler fails about once in 2,000 seeds.
    np.testing.assert_array_less(np.abs(gap) / mcse, norm.isf(0.0005 / (2 * len(gap))))


def assert_rate(hits, trials, expected):
    """A binomial count is within 3.5 standard errors of its expected rate."""
    assert abs(hits / trials - expected) < 3.5 * (expected * (1 - expected) / trials) ** 0.5


def stock_nuts(program, draws=8000, names=("beta", "sigma")):
    with jax.enable_x64(True):
        mcmc = MCMC(
            NUTS(program, target_accept_prob=0.95),
            num_warmup=1000,
            num_samples=draws,
            progress_bar=False,
        )
        mcmc.run(jax.random.key(0))
        return parameters(mcmc.get_samples(group_by_chain=True), names)
