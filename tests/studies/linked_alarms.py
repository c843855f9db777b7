"""How often the checks warn in the families with a link: of a sound model, and of a fault."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

import probreg as pr
from studies.cells import later, percent, tenths

DRAW = {
    "bernoulli": lambda rng, linear: rng.binomial(1, expit(linear)),
    "binomial": lambda rng, linear: rng.binomial(10, expit(linear)),
    "poisson": lambda rng, linear: rng.poisson(np.exp(linear)),
    "negative_binomial": lambda rng, linear: rng.poisson(
        np.exp(linear) * rng.gamma(2, 1 / 2, len(linear))
    ),
    "gamma": lambda rng, linear: np.exp(linear) * rng.gamma(3, 1 / 3, len(linear)),
}


class Case(NamedTuple):
    """`missed` is added to the linear predictor, and `draw` replaces the family's own noise."""

    family: str
    intercept: float = 0.5
    group_size: int = 0
    missed: Callable = lambda rng, data: 0
    draw: Callable | None = None

    def model(self, rows, seed):
        rng = np.random.default_rng(seed)
        data = pd.DataFrame({"x": rng.normal(size=rows), "w": rng.normal(size=rows)})
        data["g"] = np.arange(rows) // (self.group_size or rows)
        linear = self.intercept + 0.6 * data["x"] - 0.4 * data["w"] + self.missed(rng, data)
        if self.group_size:
            linear += 0.7 * rng.normal(size=rows)[data["g"]]
        data["y"] = (self.draw or DRAW[self.family])(rng, linear.to_numpy())
        outcome = "cbind(y, 10 - y)" if self.family == "binomial" else "y"
        formula = f"{outcome} ~ x + w" + " + (1 | g)" * bool(self.group_size)
        return pr.Model(formula, data, family=self.family)


SOUND = {
    **{family: Case(family) for family in DRAW},
    "bernoulli, rare events": Case("bernoulli", -3),
    "poisson, small counts": Case("poisson", -1.5),
    "negative_binomial, small counts": Case("negative_binomial", -1),
    **{f"{family}, groups of 5": Case(family, group_size=5) for family in DRAW},
}


def _with_zeros(rng, linear):
    return DRAW["poisson"](rng, linear) * (rng.random(len(linear)) > 0.15)


def _uneven(rng, linear):
    shape = 3 * np.exp(0.7 * (linear - linear.mean()))
    return np.exp(linear) * rng.gamma(shape, 1 / shape)


def _square(rng, data):
    return 0.5 * data["x"] ** 2


#: The case, the check that should find it, and what that should say.
FAULTS = {
    "Logistic, 0.5 x² left out": (Case("bernoulli", -0.5, 0, _square), "linearity", "x^2"),
    "The same, in groups of 5": (Case("bernoulli", -0.5, 5, _square), "linearity", "x^2"),
    "Logistic, 0.7 x w left out": (
        Case("bernoulli", 0, 0, lambda rng, data: 0.7 * data["x"] * data["w"]),
        "linearity",
        "x:w",
    ),
    "Poisson, for counts with theta 2": (
        Case("poisson", draw=DRAW["negative_binomial"]),
        "dispersion",
        "overdispersed",
    ),
    "Those counts in groups of 5": (
        Case("poisson", group_size=5, draw=DRAW["negative_binomial"]),
        "dispersion",
        "overdispersed",
    ),
    "Poisson, 15% more zeros": (
        Case("poisson", 1.5, draw=_with_zeros),
        "dispersion",
        "excess zeros",
    ),
    "Those zeros in groups of 5": (
        Case("poisson", 1.5, 5, draw=_with_zeros),
        "dispersion",
        "excess zeros",
    ),
    "Poisson, for successes in 10 trials": (
        Case("poisson", 0, draw=DRAW["binomial"]),
        "dispersion",
        "underdispersed",
    ),
    "Binomial, row effects with sd 0.6": (
        Case("binomial", missed=lambda rng, data: 0.6 * rng.normal(size=len(data))),
        "dispersion",
        "overdispersed",
    ),
    "Gamma, shape ∝ mean^0.7": (Case("gamma", draw=_uneven), "constant_variance", "uneven"),
}


def warnings_of(case, rows, replicates):
    """Of each data set that has an MLE."""
    for seed in range(replicates):
        try:
            fit = case.model(rows, seed).mle()
        except pr.ProbregError:
            continue
        yield pr.diagnose(fit).warnings


def false_alarms(name, rows, replicates):
    """The numbers of fits, of those with any alarm, and of alarms by check."""
    found = list(warnings_of(SOUND[name], rows, replicates))
    return len(found), sum(map(bool, found)), Counter(check for each in found for check in each)


def power(name, replicates, rows=300):
    case, check, words = FAULTS[name]
    found = warnings_of(case, rows, replicates)
    return np.mean([check in each and words in each[check].message for each in found])


def any_alarm(name, rows, replicates):
    fits, alarms, _ = false_alarms(name, rows, replicates)
    return alarms / fits


def tables():
    sizes = 50, 300, 2000
    rates = ([name, *(later(tenths, any_alarm, name, n, 200) for n in sizes)] for name in SOUND)
    yield ["Sound model", *(f"{n:,} rows" for n in sizes)], rates
    found = ([name, later(percent, power, name, 50)] for name in FAULTS)
    yield ["Fault, in 300 rows", "Found and named"], found
