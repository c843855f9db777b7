"""How often 95% intervals hold the truth."""

import numpy as np
import pandas as pd
from support import simulated

import probreg as pr
from studies.cells import later, percent, tenths

NOISES = {
    "Gaussian": lambda rng, x: rng.normal(size=len(x)),
    "Student-t(2)": lambda rng, x: rng.standard_t(2, len(x)),
    "spread ∝ exp(x/2)": lambda rng, x: rng.normal(size=len(x)) * np.exp(x / 2),
    "spread ∝ 0.5 + abs(x)": lambda rng, x: rng.normal(size=len(x)) * (0.5 + np.abs(x)),
}


def covers(table, truth):
    return (table["lower"].to_numpy() <= truth) & (truth <= table["upper"].to_numpy())


def robust(family, method, noise, n, repeats):
    """By coefficient: the intercept, the slope on which the spread may depend, and another."""
    hits = []
    for seed in range(repeats):
        rng = np.random.default_rng([seed, n])
        x, z = rng.normal(size=(2, n))
        table = pd.DataFrame({"x": x, "z": z, "y": 1 + 2 * x - z + NOISES[noise](rng, x)})
        model = pr.Model("y ~ x + z", table, family=family)
        fit = model.mle() if method == "mle" else model.sample(draws=500, chains=2, seed=seed)
        hits.append(covers(fit.moments(), [1, 2, -1]))
    return np.mean(hits, axis=0)


def given_penalty(prior, n, p, repeats):
    """Over all slopes, and for a new row's outcome. Three slopes are 1 in size; the rest are 0."""
    slopes, outcomes = [], []
    for seed in range(repeats):
        table = simulated(n + 20, p, seed)
        fit = pr.Model("y ~ .", table[:n], prior=prior).sample(draws=300, chains=2, seed=seed)
        slopes.append(covers(fit.moments()[1:], np.pad([1, -1, 1], (0, p - 3))).mean())
        outcomes.append(covers(fit.predict(table[n:], "observation"), table["y"][n:]).mean())
    return np.mean(slopes), np.mean(outcomes)


def questions(method, repeats):
    """A slope, a contrast, an inverse prediction and a new outcome, on a curve of 60 rows."""
    hits = []
    for seed in range(repeats):
        rng = np.random.default_rng(seed)
        x, g = rng.uniform(0, 4, 61), np.arange(61) % 2
        table = pd.DataFrame({"x": x, "g": g, "y": x + 0.2 * x**2 + g * x + rng.normal(size=61)})
        model = pr.Model("y ~ x * g + I(x^2)", table[:60])
        fit = model.mle() if method == "mle" else model.sample(seed=seed)
        found = [
            covers(pr.slope(fit, "x", at={"x": 3, "g": 1}), 3.2),
            covers(pr.contrast(fit, {"g": 0}, {"g": 1}), x[:60].mean()),
            covers(pr.solve(fit, "x", 4.8, at={"g": 1}), 2.0),
            covers(fit.predict(table[60:], "observation"), table["y"][60]),
        ]
        hits.append([each.any() for each in found])
    return np.mean(hits, axis=0)


def tables():
    fits = [
        *(("laplace", "mle", n, 2000) for n in (50, 200, 1000)),
        ("student_t", "mle", 200, 1000),
        ("laplace", "sample", 200, 150),
        ("student_t", "sample", 200, 150),
    ]
    rows = []
    for family, method, n, repeats in fits:
        cells = (later(percent, robust, family, method, noise, n, repeats) for noise in NOISES)
        rows.append([f"{family} `{method}`", repeats, n, *cells])
    yield ["Fit", "Data sets", "Rows", *NOISES], rows

    cases = [(kind, n, p) for kind in (pr.Ridge, pr.Lasso) for n, p in [(100, 50), (40, 100)]]
    rows = [
        [lam, *(later(percent, given_penalty, kind(lam=lam), n, p, 40) for kind, n, p in cases)]
        for lam in (0.1, 3, 20)
    ]
    yield ["λ", *(f"{kind.__name__}, {n}×{p}" for kind, n, p in cases)], rows

    rows = [[f"`{method}`", later(tenths, questions, method, 600)] for method in ("mle", "sample")]
    yield ["Fit", "`slope`", "`contrast`", "`solve`", "`predict`"], rows
