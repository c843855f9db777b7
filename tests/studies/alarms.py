"""How often each check warns: of a sound model, and of the fault that it is for."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from support import simulated

import probreg as pr
from studies.cells import alarm_rates, later, percent, tenths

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


#: The formula, the number of groups, their sizes in turn, and the sd of their intercepts.
GROUPED = {
    "30 groups of 8": ("y ~ x + w + (1 | g)", 30, [8], 1),
    "6 groups of 20": ("y ~ x + w + (1 | g)", 6, [20], 1),
    "100 pairs": ("y ~ x + w + (1 | g)", 100, [2], 3),
    "Sizes 1 to 30": ("y ~ x + w + (1 | g)", 60, [1, 1, 1, 2, 5, 30], 2),
    "No group variance": ("y ~ x + w + (1 | g)", 30, [5], 0),
    "Varying slopes": ("y ~ x + w + (x | g)", 30, [6], 1),
    "Nested": ("y ~ x + w + (1 | outer/g)", 60, [3], 1),
    "Crossed": ("y ~ x + w + (1 | g) + (1 | h)", 30, [8], 1),
    "Smooth": ("y ~ s(x) + w", 200, [1], 0),
    "Smooth and groups": ("y ~ s(x) + w + (1 | g)", 30, [8], 1),
}
#: The check that should find it, and what is added to the outcome of a table t.
GROUP_FAULTS = {
    "0.3 x² left out": ("linearity", lambda rng, t: 0.3 * t.x**2),
    "Slopes with sd 0.6": ("linearity", lambda rng, t: rng.normal(0, 0.6, len(t))[t.g] * t.x),
    "Spread ∝ exp(0.35 x)": ("constant_variance", lambda rng, t: t.e * np.expm1(0.35 * t.x)),
    "Student-t(3) noise": ("normality", lambda rng, t: rng.standard_t(3, len(t)) - t.e),
    "AR(1) noise, 0.5": ("independence", lambda rng, t: lfilter([1], [1, -0.5], t.e) - t.e),
    "One row 7 sd out": ("influence", lambda rng, t: 7 * (t.index == 5)),
    "One group 6 sd out": ("group_effects", lambda rng, t: 6 * (t.g == 3)),
    "Between slope 2 more": (
        "group_effects",
        lambda rng, t: 2 * t.x.groupby(t.g).transform("mean"),
    ),
}


def grouped(design, seed, groups=None):
    """A sound model's formula and table. x varies within the groups, and w only between them."""
    formula, count, sizes, sd = GROUPED[design]
    rng, count = np.random.default_rng([seed, 3]), groups or count
    g = np.repeat(np.arange(count), np.resize(sizes, count))
    x, e, h = rng.normal(size=len(g)), rng.normal(size=len(g)), rng.integers(12, size=len(g))
    w, centre, own, slope, other = rng.normal(size=(5, max(count, 12)))
    x = 0.8 * x + 0.6 * centre[g]
    y = x + w[g] + sd * own[g] + e + 2 * np.sin(1.5 * x) * ("s(x)" in formula)
    y += 0.7 * slope[g] * x * ("(x |" in formula) + other[h] * ("| h" in formula)
    y += other[g // 2] * ("outer" in formula)
    return formula, pd.DataFrame(
        {"y": y, "x": x, "w": w[g], "g": g, "h": h, "outer": g // 2, "e": e}
    )


def grouped_alarms(design, repeats):
    found = pd.DataFrame(
        [warned(pr.Model(*grouped(design, seed)).mle()) for seed in range(repeats)]
    )
    return found.assign(any=found.any(axis=1)).mean()


def with_fault(fault, seed, groups=None):
    formula, table = grouped("30 groups of 8", seed, groups)
    table["y"] += GROUP_FAULTS[fault][1](np.random.default_rng([seed, 4]), table)
    return formula, table


def grouped_power(fault, repeats):
    fits = (pr.Model(*with_fault(fault, seed)).mle() for seed in range(repeats))
    return np.mean([warned(fit)[GROUP_FAULTS[fault][0]] for fit in fits])


def warned(fit):
    return pr.diagnose(fit).to_frame()["status"] == "warning"


def false_alarms(n, repeats, family="gaussian", method="sample"):
    """Each check's rate, and that of any alarm, for a correct model with a factor."""
    found = []
    for seed in range(repeats):
        table = simulated(n, 3, [seed, n], NOISES[family]).assign(g=np.resize(list("abc"), n))
        table["site"] = [f"site {at}" for at in np.arange(n) * 10 // n]
        model = pr.Model("y ~ . - site", table, family=family)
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
    sizes = 30, 150, 1000
    fits = [("gaussian", "sample", n) for n in sizes]
    fits += [(family, "mle", 150) for family in ("laplace", "student_t")]
    rows = [
        [f"{family} `{method}`", n, later(alarm_rates, false_alarms, n, 200, family, method)]
        for family, method, n in fits
    ]
    yield ["Sound model", "Rows", "Any alarm", "By check"], rows

    faults = {check: fault for check, (fault, _) in FAULTS.items()} | {
        "collinearity": "two predictors with r = 0.97",
        "prior_conflict": "`Ridge(lam=n/2)`",
    }
    rows = [
        [f"`{check}`", fault, *(later(percent, power, check, n, 200) for n in sizes)]
        for check, fault in faults.items()
    ]
    yield ["Check", "Fault", *(f"{n:,} rows" for n in sizes)], rows

    rows = [
        [levels, *(later(tenths, linearity_alarms, 300, levels, sd, 200) for sd in (0, 0.5))]
        for levels in (5, 30)
    ]
    yield ["Levels in 300 rows", "Equal slopes", "Slopes with sd 0.5"], rows

    rows = [[design, later(alarm_rates, grouped_alarms, design, 200)] for design in GROUPED]
    yield ["Sound model", "Any alarm", "By check"], rows

    rows = [
        [fault, f"`{check}`", later(percent, grouped_power, fault, 50)]
        for fault, (check, _) in GROUP_FAULTS.items()
    ]
    yield ["Fault, in 30 groups of 8", "Check", "Found"], rows
