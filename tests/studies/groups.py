"""How often 95% intervals cover the coefficients, and new groups' outcomes, with few groups."""

import numpy as np
import pandas as pd

import probreg as pr
from probreg.support.errors import quietly
from studies.cells import later, tenths

TRUTH = pd.Series({"Intercept": 1.0, "x": 0.5, "treated": -1.0})


def simulate(rng, groups, slope_sd):
    """Groups of 3 to 15 rows. `x` varies within them, and `treated` between them."""
    g = np.repeat(np.arange(groups), rng.integers(3, 16, groups))
    data = pd.DataFrame({"g": g, "x": rng.normal(size=len(g)), "treated": g % 2})
    effects = rng.normal(size=groups)[g] + slope_sd * rng.normal(size=groups)[g] * data.x
    return data.assign(
        y=data.assign(Intercept=1)[TRUTH.index] @ TRUTH + effects + rng.normal(size=len(g))
    )


def coverage(method, groups, slope_sd, repeats, seed=0):
    """Of each coefficient, and of an outcome in a new group."""
    rng, covered = np.random.default_rng(seed), []
    formula = f"y ~ x + treated + ({'x' if slope_sd else 1} | g)"
    for number in range(repeats):
        model = pr.Model(formula, simulate(rng, groups, slope_sd))
        with quietly():
            fit = model.mle() if method == "mle" else model.sample(500, 2, seed=number)
            new = simulate(rng, 1, slope_sd)[:1]
            table = pd.concat([fit.moments(), fit.predict(new, "observation", groups="new")])
        truth = np.append(TRUTH, new.y)
        covered.append((table.lower <= truth) & (truth <= table.upper))
    return np.mean(covered, axis=0)


def tables():
    rows = (
        (title, groups, terms, later(tenths, coverage, method, groups, sd, 500))
        for method, title in (("mle", "REML"), ("sample", "Posterior"))
        for groups in (6, 30)
        for terms, sd in (("intercepts", 0), ("and slopes", 0.5))
    )
    yield ["Fit", "Groups", "Varying", "Intercept", "Within", "Between", "New outcome"], rows
