"""How often 95% intervals hold the truth."""

import numpy as np
import pandas as pd
from support import simulated

import probreg as pr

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


def percent(shares):
    return ", ".join(f"{100 * each:.0f}" for each in shares)


def tables():
    fits = [
        ("laplace", "mle", 2000),
        ("student_t", "mle", 1000),
        ("laplace", "sample", 150),
        ("student_t", "sample", 150),
    ]
    yield (
        ["Fit", "Rows", *NOISES],
        (
            [
                f"{family} `{method}`",
                n,
                *(percent(robust(family, method, noise, n, repeats)) for noise in NOISES),
            ]
            for family, method, repeats in fits
            for n in ((50, 200, 1000) if (family, method) == ("laplace", "mle") else (200,))
        ),
    )
    shapes = [(100, 50), (40, 100)]
    yield (
        ["Prior", *(f"{n}×{p}" for n, p in shapes)],
        (
            [f"`{prior!r}`", *(percent(given_penalty(prior, n, p, 40)) for n, p in shapes)]
            for prior in (kind(lam=lam) for kind in (pr.Ridge, pr.Lasso) for lam in (0.1, 3, 20))
        ),
    )
    yield (
        ["Fit", "`slope`", "`contrast`", "`solve`", "`predict`"],
        (
            [f"`{method}`", *(f"{each:.1%}" for each in questions(method, 600))]
            for method in ("mle", "sample")
        ),
    )
