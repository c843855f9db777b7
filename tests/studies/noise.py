"""Modelled noise, quantiles and clustered errors: coverage, and false alarms."""

from itertools import product

import numpy as np
import pandas as pd
from scipy import stats
from scipy.signal import lfilter

import probreg as pr
from studies.alarms import warned
from studies.cells import alarm_rates, later, percent, tenths
from studies.coverage import NOISES, covers

SIGMAS = {"spread ∝ exp(x/2)": "~ x", "spread ∝ 0.5 + abs(x)": "~ log(0.5 + abs(x))"}
#: For a quantile: the standard noise, and its spread, which is linear so that every quantile is.
SHAPES = {
    "Gaussian": (stats.norm(), 0),
    "Student-t(3)": (stats.t(3), 0),
    "Log-normal": (stats.lognorm(0.7), 0),
    "Spread ∝ 1 + 0.4x": (stats.norm(), 0.4),
}
SIZES, QUANTILES = (200, 1000), (0.1, 0.5, 0.9)
CLUSTERS = {"8 of 10": [10] * 8, "30 of 10": [10] * 30, "30 of 1 to 60": [1, 2, 5, 10, 60] * 6}


def fitted(model, method, seed):
    return model.mle() if method == "mle" else model.sample(draws=500, chains=2, seed=seed)


def uneven(noise, n, seed):
    rng = np.random.default_rng([seed, n])
    x, z = rng.normal(size=(2, n))
    return pd.DataFrame({"x": x, "z": z, "y": 1 + 2 * x - z + NOISES[noise](rng, x)})


def series(rho, n, seed, count=1):
    """`count` stationary series that share a trend, and a predictor z that doesn't persist."""
    rng = np.random.default_rng([seed, n, 5])
    shocks = rng.normal(size=(count, n)) * np.where(np.arange(n), (1 - rho**2) ** 0.5, 1)
    t, z = np.tile(np.arange(n), count), rng.normal(size=count * n)
    y = 1 + 2 * t / n - z + lfilter([1], [1, -rho], shocks).ravel()
    return pd.DataFrame({"t": t, "x": t / n, "z": z, "g": np.arange(count).repeat(n), "y": y})


def with_sigma(noise, method, repeats, n=200):
    """The three coefficients, and new outcomes in the third of the rows that is noisiest."""
    hits = []
    for seed in range(repeats):
        table = uneven(noise, n + 60, seed)
        fit = fitted(pr.Model("y ~ x + z", table[:n], sigma=SIGMAS[noise]), method, seed)
        new = table[n:].nlargest(20, "x")
        outcomes = covers(fit.predict(new, "observation"), new["y"]).mean()
        hits.append([*covers(fit.moments()[:3], [1, 2, -1]), outcomes])
    return np.mean(hits, axis=0)


def with_correlation(rho, n, method, repeats):
    """The intercept, the trend, z, and the next outcome."""
    hits = []
    for seed in range(repeats):
        table = series(rho, n + 1, seed)
        fit = fitted(pr.Model("y ~ x + z", table[:n], correlation=pr.AR1("t")), method, seed)
        ahead = covers(fit.predict(table[n:], "observation"), table["y"][n])
        hits.append([*covers(fit.moments()[:3], [1, 2, -1]), *ahead])
    return np.mean(hits, axis=0)


def of_quantile(q, shape, n, method, repeats):
    (noise, growth), hits = SHAPES[shape], []
    truth = np.array([1, 2, -1]) + noise.ppf(q) * np.array([1, growth, 0])
    for seed in range(repeats):
        rng = np.random.default_rng([seed, n, 6])
        x, z = rng.uniform(-2, 2, n), rng.normal(size=n)
        y = 1 + 2 * x - z + (1 + growth * x) * noise.rvs(n, random_state=rng)
        table = pd.DataFrame({"x": x, "z": z, "y": y})
        fit = fitted(pr.Model("y ~ x + z", table, family=pr.families.Quantile(q)), method, seed)
        hits.append(covers(fit.moments()[:3], truth))
    return np.mean(hits, axis=0)


def clustered(sizes, repeats):
    """The intercept, a predictor that varies within clusters, and one that doesn't."""
    g, hits = np.arange(len(sizes)).repeat(sizes), []
    for seed in range(repeats):
        rng = np.random.default_rng([seed, 7])
        (x, e), (w, level, slope) = rng.normal(size=(2, len(g))), rng.normal(size=(3, len(sizes)))
        y = 1 + 2 * x - w[g] + 0.5 * (level[g] + slope[g] * x) + e
        table = pd.DataFrame({"x": x, "w": w[g], "g": g, "y": y})
        hits.append(covers(pr.Model("y ~ x + w", table).mle(cluster="g").moments(), [1, 2, -1]))
    return np.mean(hits, axis=0)


SOUND = {
    "`sigma`, 150 rows": lambda seed: pr.Model(
        "y ~ x + z", uneven("spread ∝ exp(x/2)", 150, seed), sigma="~ x"
    ),
    "AR(1) of 0.7, 150 rows": lambda seed: pr.Model(
        "y ~ x + z", series(0.7, 150, seed), correlation=pr.AR1("t")
    ),
    "AR(1) of 0.5, 30 series of 6": lambda seed: pr.Model(
        "y ~ x + z", series(0.5, 6, seed, 30), correlation=pr.AR1("t", by="g")
    ),
}


def false_alarms(design, repeats):
    found = pd.DataFrame([warned(SOUND[design](seed).mle()) for seed in range(repeats)])
    return found.assign(any=found.any(axis=1)).mean()


def tables():
    methods = "mle", "sample"
    rows = [
        [method, *(later(percent, with_sigma, noise, method, 500) for noise in SIGMAS)]
        for method in methods
    ]
    yield ["`sigma`", *SIGMAS], rows

    cases = [(0.5, 50), (0.9, 50), (0.9, 200), (-0.5, 50)]
    rows = [
        [method, *(later(percent, with_correlation, *case, method, 500) for case in cases)]
        for method in methods
    ]
    yield ["AR(1)", *(f"ρ = {rho}, {n} rows" for rho, n in cases)], rows

    rows = []
    for (method, repeats), n, q in product([("mle", 500), ("sample", 150)], SIZES, QUANTILES):
        cells = (later(percent, of_quantile, q, each, n, method, repeats) for each in SHAPES)
        rows.append([method, repeats, n, q, *cells])
    yield ["Quantile", "Data sets", "Rows", "q", *SHAPES], rows

    rows = [[name, later(tenths, clustered, sizes, 1000)] for name, sizes in CLUSTERS.items()]
    yield ["Clusters", "Intercept", "Within", "Between"], rows

    rows = [[design, later(alarm_rates, false_alarms, design, 500)] for design in SOUND]
    yield ["Sound model", "Any alarm", "By check"], rows
