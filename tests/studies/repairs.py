"""Whether `repairs` finds a planted fault's remedy, and what choosing it costs the intervals."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import probreg as pr
from studies.cells import later, percent, tenths

ROWS, SITES, EFFECT = 400, 25, 0.3


def serial(values, correlation):
    return lfilter([(1 - correlation**2) ** 0.5], [1, -correlation], values)


def by_site(rng, table):
    return rng.normal(size=SITES)[pd.factorize(table.site)[0]]


class Fault(NamedTuple):
    """`w`, whose effect is the focus, is such that the fault matters to it."""

    sizes: tuple[float, float]  # clear, and faint enough to be missed about half of the time
    focus: Callable
    outcome: Callable
    right: dict
    is_right: Callable


FAULTS = {
    "Curve": Fault(
        (0.3, 0.13),
        lambda rng, t: t.w + 0.3 * t.x**2,
        lambda rng, t, size: t["mean"] + size * t.x**2 + t.e,
        {"formula": "y ~ x + w + I(x^2)"},
        lambda code: "I(x^2)" in code or "s(x)" in code,
    ),
    "Uneven noise": Fault(
        (0.35, 0.13),
        lambda rng, t: t.w,
        lambda rng, t, size: t["mean"] + t.e * np.exp(size * t.w),
        {"sigma": "~ w"},
        lambda code: 'sigma="~ w"' in code and "student_t" not in code,
    ),
    "Heavy tails": Fault(
        (3, 8),
        lambda rng, t: t.w,
        lambda rng, t, size: t["mean"] + rng.standard_t(size, len(t)),
        {"family": "student_t"},
        lambda code: "student_t" in code,
    ),
    "AR(1)": Fault(
        (0.5, 0.14),
        lambda rng, t: serial(t.w, 0.7),
        lambda rng, t, size: t["mean"] + serial(t.e, size),
        {"correlation": pr.AR1()},
        lambda code: "AR1()" in code,
    ),
    "Groups": Fault(
        (0.5, 0.25),
        lambda rng, t: 0.6 * t.w + 0.8 * by_site(rng, t),
        lambda rng, t, size: t["mean"] + size * by_site(rng, t) + t.e,
        {"formula": "y ~ x + w + (1 | site)"},
        lambda code: "(1 | site)" in code,
    ),
    "Overdispersed counts": Fault(
        (2, 14),
        lambda rng, t: t.w,
        lambda rng, t, size: rng.poisson(np.exp(t["mean"]) * rng.gamma(size, 1 / size, len(t))),
        {"family": "negative_binomial"},
        lambda code: "negative_binomial" in code,
    ),
}
SOUND = {
    "gaussian": lambda rng, t: t["mean"] + t.e,
    "poisson": lambda rng, t: rng.poisson(np.exp(t["mean"])),
    "bernoulli": lambda rng, t: rng.logistic(size=len(t)) < t["mean"] - 1,
}


def simulated(seed, focus, outcome):
    """With three columns of labels beside the formula's, in no order."""
    rng = np.random.default_rng([seed, 5])
    table = pd.DataFrame(rng.normal(size=(ROWS, 3)), columns=["x", "w", "e"])
    for name, count in {"site": SITES, "ward": 8, "family": 150}.items():
        table[name] = [f"{name} {at}" for at in rng.integers(count, size=ROWS)]
    table["w"] = focus(rng, table)
    table["mean"] = 1 + 0.5 * table.x + EFFECT * table.w
    return table.assign(y=outcome(rng, table)).drop(columns=["e", "mean"])


def planted(name, seed, faint=False):
    """The fit that misses the fault, and its table."""
    fault = FAULTS[name]
    table = simulated(seed, fault.focus, lambda rng, t: fault.outcome(rng, t, fault.sizes[faint]))
    family = "poisson" if "counts" in name else "gaussian"
    return pr.Model("y ~ x + w", table, family=family).mle(), table


def best(found):
    """What a reader would take: the repair that leaves least, and then predicts best."""
    return min(found.details.values(), key=lambda r: (len(r.leaves), -r.gain), default=None)


def covers(fit):
    low, high = fit.summary().loc["w", ["lower", "upper"]]
    return low < EFFECT < high


def trial(name, seed, faint=False):
    (fit, table), fault = planted(name, seed, faint), FAULTS[name]
    found, right = pr.repairs(fit), {"formula": "y ~ x + w"} | fault.right
    chosen = best(found)
    return {
        "found": bool(chosen) and fault.is_right(chosen.code),
        "before": covers(fit),
        "after": covers(chosen.fit if chosen else fit),
        "in advance": covers(pr.Model(right.pop("formula"), table, **right).mle()),
    }


def is_offered(family, seed):
    table = simulated(seed, lambda rng, t: t.w, SOUND[family])
    return bool(pr.repairs(pr.Model("y ~ x + w", table, family=family).mle()))


def shares(name, faint, repeats):
    return pd.DataFrame([trial(name, seed, faint) for seed in range(repeats)]).mean()


def offered(family, repeats):
    return np.mean([is_offered(family, seed) for seed in range(repeats)])


def tables(repeats=100):
    header = ["Size", "Right repair", "Coverage before", "After", "Right model in advance"]
    for faint, title in enumerate(["Clear fault", "Faint fault"]):
        rows = [
            [name, fault.sizes[faint], later(tenths, shares, name, faint, repeats)]
            for name, fault in FAULTS.items()
        ]
        yield [title, *header], rows
    rows = [[family, later(percent, offered, family, repeats)] for family in SOUND]
    yield ["Sound model", "Offered a repair"], rows
