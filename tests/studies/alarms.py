"""How often each check warns: of a sound model, and of the fault that it is for."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from support import simulated

import probreg as pr

FAULTS = {
    "linearity": ("0.3 x² left out", lambda rng, x, e: e + 0.3 * x**2),
    "constant_variance": ("spread ∝ exp(0.35 x)", lambda rng, x, e: e * np.exp(0.35 * x)),
    "normality": ("Student-t(3) noise", lambda rng, x, e: rng.standard_t(3, len(x))),
    "independence": ("AR(1) noise, 0.4", lambda rng, x, e: lfilter([1], [1, -0.4], e)),
    "influence": ("one row 7 sd out", lambda rng, x, e: e + 7 * (np.arange(len(x)) == 5)),
    "calibration": ("log-normal noise", lambda rng, x, e: np.exp(e)),
}
NOISES = {
    "gaussian": None,
    "laplace": lambda rng, n: rng.laplace(size=n),
    "student_t": lambda rng, n: rng.standard_t(4, n),
}


def warned(fit):
    return pr.diagnose(fit).to_frame()["status"] == "warning"


def false_alarms(n, repeats, family="gaussian", method="sample"):
    """Each check's rate, and that of any alarm, for a correct model with a factor."""
    found = []
    for seed in range(repeats):
        table = simulated(n, 3, [seed, n], NOISES[family]).assign(g=np.resize(list("abc"), n))
        model = pr.Model("y ~ .", table, family=family)
        found.append(warned(model.mle() if method == "mle" else model.sample(seed=seed)))
    found = pd.DataFrame(found)
    return found.assign(any=found.any(axis=1)).mean()


def power(check, n, repeats):
    hits = 0
    for seed in range(repeats):
        rng, table = np.random.default_rng([seed, 1]), simulated(n, 3, [seed, n])
        x, formula, prior = table["x0"].to_numpy(), "y ~ .", None
        table["y"] = x + rng.normal(size=n)
        if check == "collinearity":
            table["x1"] = x + 0.25 * rng.normal(size=n)
        elif check == "prior_conflict":
            prior = pr.Ridge(lam=n / 2)
        else:
            table["y"] = x + FAULTS[check][1](rng, x, rng.normal(size=n))
        model = pr.Model(formula, table, prior=prior)
        hits += warned(
            model.sample(seed=seed) if check in ("calibration", "prior_conflict") else model.mle()
        )[check]
    return hits / repeats


def linearity_alarms(n, levels, slope_sd, repeats):
    """With a factor of many levels, whose slopes differ by `slope_sd`."""
    hits = 0
    for seed in range(repeats):
        rng, table = np.random.default_rng([seed, 2]), simulated(n, 3, [seed, n])
        g = np.arange(n) % levels
        table["y"] += rng.normal(size=levels)[g] + rng.normal(0, slope_sd, levels)[g] * table["x0"]
        table = table.assign(g=[f"g{at}" for at in g], h=rng.choice(list("ab"), n))
        hits += warned(pr.Model("y ~ .", table).mle())["linearity"]
    return hits / repeats


def tables():
    sizes = (30, 150, 1000)
    columns = {f"{n:,} rows": false_alarms(n, 1000) for n in sizes}
    columns |= {
        f"{family} MLE, 150 rows": false_alarms(150, 1000, family, "mle")
        for family in ("laplace", "student_t")
    }
    rates = (
        pd.DataFrame(columns)
        .loc[next(iter(columns.values())).index]
        .map(lambda rate: "" if pd.isna(rate) else f"{rate:.1%}")
    )
    yield ["False alarms", *rates.columns], rates.itertuples()
    faults = {check: fault for check, (fault, _) in FAULTS.items()} | {
        "collinearity": "two predictors with r = 0.97",
        "prior_conflict": "`Ridge(lam=n/2)`",
    }
    yield (
        ["Power", "Fault", *(f"{n:,} rows" for n in sizes)],
        (
            [check, fault, *(f"{power(check, n, 200):.0%}" for n in sizes)]
            for check, fault in faults.items()
        ),
    )
    yield (
        ["Linearity, 300 rows", "Equal slopes", "Slopes with sd 0.5"],
        (
            [
                f"{levels} levels",
                *(f"{linearity_alarms(300, levels, sd, 200):.1%}" for sd in (0, 0.5)),
            ]
            for levels in (5, 30)
        ),
    )
