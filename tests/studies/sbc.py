"""Simulation-based calibration (Talts and others, 2018).

Draw parameters and an outcome from the NumPyro program, fit that outcome, and rank the true values
among the draws. A correct sampler gives uniform ranks. The prior's scales are held fixed.
"""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy import stats
from support import as_if_wide, simulated

import probreg as pr
from probreg.design.build import build_design
from probreg.engines.choose import draw
from probreg.engines.forward import draw_prior
from probreg.engines.problem import Problem
from probreg.engines.run import Request
from probreg.families import as_family
from probreg.fits.grouped import Sampled
from probreg.priors import as_prior
from probreg.priors.base import OutcomeScales
from probreg.priors.noise import SCALE
from probreg.priors.scalar import Given
from probreg.program import effects_site
from probreg.support.errors import ProbregError, quietly

SCALES = OutcomeScales(center=1.0, sd=0.4, noise=1.0, least_noise=0.01)
ON_LINK = SCALES._replace(center=0.0)
KEPT = 49  # draws to rank among, thinned to be nearly independent
LEVEL = 0.001
REPEATS = {"exact": 1000, "marginal": 500, "independence": 300, "nuts": 100}
_NAMED = "sd(", "cor(", "sigma:", "rho"


class Case(NamedTuple):
    engine: str
    prior: Any
    n: int
    p: int
    family: Any = "gaussian"
    thin: int = 5
    sigma_prior: Any = None
    formula: str = "y ~ ."
    scales: OutcomeScales = SCALES
    sigma: str | None = None
    correlation: pr.AR1 | None = None
    as_if_wide: bool = False

    @property
    def terms(self):
        """Whatever the model has beyond plain columns."""
        formula = self.formula if "(" in self.formula else None
        noise = self.sigma and f"sigma {self.sigma}", self.correlation and repr(self.correlation)
        wide = self.as_if_wide and "the moves for wide data"
        return ", ".join(filter(None, [formula, *noise, wide]))

    @property
    def priors(self):
        """The default for log sigma's slope would draw sigmas that differ by a factor of 1e9."""
        found = {} if self.sigma_prior is None else {"sigma": self.sigma_prior}
        # The default would draw shapes so small that outcomes round to zero.
        found |= {"shape": dist.LogNormal(1, 0.8)} if self.family == "gamma" else {}
        return found | ({f"sigma:{self.sigma[2:]}": dist.Normal(0, 0.7)} if self.sigma else {})

    def design(self, table):
        if as_family(self.family).name == "binomial":
            trials = 1 + np.arange(self.n) % 9
            table = table.assign(y=table["y"] / trials, trials=trials)
            return build_design(self.formula, table, "trials")
        return build_design(self.formula, table, None, self.sigma, self.correlation)

    def __str__(self):
        terms = self.terms and f"-{self.terms}"
        return f"{self.engine}-{as_prior(self.prior)!r}-{self.family}-{self.n}x{self.p}{terms}"


def hierarchical(names):
    spread = numpyro.sample("spread", dist.HalfNormal(1.0))
    return spread * numpyro.sample("_z", dist.Normal().expand([len(names)]))


# A given lam has flat priors for the intercept and sigma, so these cases replace them.
PROPER = {"sigma_prior": dist.Gamma(3.0, 3.0), "formula": "y ~ 0 + ."}
TALL, WIDE = (20, 4), (8, 14)
CASES = [
    Case("exact", None, *TALL, thin=1),
    *(
        Case("exact", prior, *shape, thin=1)
        for prior in (pr.Ridge(), dist.Normal(0.5, 1))
        for shape in (TALL, WIDE)
    ),
    *(Case("exact", pr.Ridge(lam=2), *shape, thin=1, **PROPER) for shape in (TALL, WIDE)),
    *(
        Case("gibbs", prior, *shape)
        for prior in (pr.Lasso(), pr.Horseshoe())
        for shape in (TALL, WIDE)
    ),
    *(Case("gibbs", pr.Lasso(lam=3), *shape, **PROPER) for shape in (TALL, WIDE)),
    *(Case("gibbs", prior, 8, 30, as_if_wide=True) for prior in (pr.Lasso(), pr.Horseshoe())),
    Case("nuts", None, *TALL, "student_t"),
    Case("nuts", None, *TALL, "laplace"),
    *(
        Case("nuts", prior, *shape)
        for prior in (pr.Ridge(), pr.Lasso(), pr.Horseshoe(), dist.Laplace(0, 1))
        for shape in (TALL, WIDE)
    ),
    Case("nuts", hierarchical, *TALL),
    # Sigma's prior as wide data have it. Unwhitened, NUTS can't reach the tiny values of the other.
    Case("nuts", hierarchical, *WIDE, scales=SCALES._replace(least_noise=SCALES.noise)),
    Case("nuts", pr.Lasso(), *WIDE, "student_t"),
    Case("independence", None, 600, 2, "student_t"),
    Case("independence", None, 600, 2, "laplace"),
    Case("independence", pr.Lasso(), 600, 4, thin=2),
    Case("independence", pr.Ridge(), 1500, 6, "student_t"),
    *(
        Case("marginal", None, 40, 2, formula=f"y ~ x0 + {terms}")
        for terms in (
            "(1 | few)",
            "(x0 | uneven)",
            "(x0 || few) + (1 | uneven)",
            "s(x1) + (1 | few)",
        )
    ),
    *(
        Case("collapsed", None, 200, 2, thin=3, formula=f"y ~ x0 + {terms}")
        for terms in ("(x0 | a) + (1 | b) + (1 | few)", "(1 | a / half)")
    ),
    Case("nuts", pr.Lasso(), 40, 2, "student_t", formula="y ~ x0 + x1 + (x0 | uneven)"),
    Case("marginal", None, 40, 2, formula="y ~ x0 + x1", sigma="~ x0"),
    Case("marginal", None, 40, 2, formula="y ~ x0 + x1", correlation=pr.AR1("day")),
    Case(
        "marginal",
        None,
        40,
        2,
        formula="y ~ x0 + (1 | few)",
        sigma="~ x1",
        correlation=pr.AR1("moment", by="few"),
    ),
    Case("nuts", None, 60, 2, "student_t", formula="y ~ x0 + x1", sigma="~ x0"),
    *(
        Case("independence", None, 30, 2, family, thin=2, scales=ON_LINK)
        for family in (
            "bernoulli",
            pr.families.Bernoulli("probit"),
            pr.families.Binomial("cloglog"),
            "poisson",
            "negative_binomial",
            "gamma",
        )
    ),
    Case("nuts", None, 40, 2, "bernoulli", formula="y ~ x0 + (1 | uneven)", scales=ON_LINK),
    Case("nuts", pr.Lasso(), *TALL, "binomial", scales=ON_LINK),
]


def with_groups(table):
    """Four groups; twelve, from singletons to a third of the rows; and two larger crossed ones."""
    rng, n = np.random.default_rng(0), len(table)
    uneven = np.searchsorted(
        np.array([1, 2, 3, 4, 5, 7, 9, 12, 16, 21, 27]) / 40, (np.arange(n) + 0.5) / n
    )
    a, b, half = np.arange(n) % 45, rng.integers(50, size=n), rng.integers(2, size=n)
    return table.assign(few=rng.integers(4, size=n), uneven=uneven, a=a, b=b, half=half)


def with_times(table):
    """Whole days with gaps, and moments at uneven steps. Neither is in the table's order."""
    rng, n = np.random.default_rng(1), len(table)
    return table.assign(day=rng.permutation(n + n // 4)[:n], moment=rng.uniform(0, n, n))


def _draw_or_hand_over(problem, engine, request):
    """An engine may find that it doesn't suit one data set. The user then gets the next one."""
    try:
        return draw(problem, engine, request)
    except ProbregError as error:
        if "doesn't suit this model" not in str(error):
            raise
        return draw(problem, "auto", request)


def study(case, repeats, seed=0):
    """The smallest Bonferroni-corrected p-value for uniformity, and how often the engine ran."""
    table, rng = simulated(case.n, case.p), np.random.default_rng(seed)
    table = with_groups(table) if "|" in case.formula else table
    table = with_times(table) if case.correlation else table
    if as_family(case.family).is_linked:  # any possible outcome, for the first design
        table["y"] = (table["y"] > table["y"].median()) + 1.0 * (case.family == "gamma")
    problem = Problem(
        case.design(table),
        as_prior(case.prior),
        as_family(case.family),
        {name: Given(each) for name, each in case.priors.items()},
        case.scales,
    )
    truths, outcomes = draw_prior(problem.program, repeats, seed)
    X, ranks, ran = problem.program.fixed.X, [], 0
    for number, y in enumerate(outcomes):
        again = replace(problem, design=case.design(table.assign(y=y)))
        with quietly(), as_if_wide() if case.as_if_wide else nullcontext():
            run = _draw_or_hand_over(
                again,
                case.engine,
                Request(
                    KEPT * case.thin,
                    1,
                    100 if case.engine == "collapsed" else 300,
                    number,
                    0.95,
                    until_converged=False,
                ),
            )
        ran += run.method == case.engine
        sites = {name: each[0, :: case.thin] for name, each in run.sites.items()}
        if again.design.groups:
            curves = [sites[effects_site(each.label)] for each in again.design.encoder.smooths]
            beta = np.hstack([sites["beta"], *curves])
            sites |= Sampled(again.design, again.kept, sites, beta, number).missing_sites()
        drawn = _quantities(sites, X, y)
        truth = _quantities({name: each[[number]] for name, each in truths.items()}, X, y)
        ranks.append((drawn < truth).sum(axis=0) + rng.random(truth.shape[1]))
    uniform = np.transpose(ranks) / (KEPT + 1)
    # The second test is the sharper one for draws that are too wide or too narrow.
    spread = stats.chi2(repeats).cdf((stats.norm.ppf(uniform) ** 2).sum(axis=1))
    p_values = [
        *stats.kstest(uniform, "uniform", axis=1).pvalue,
        *(2 * np.minimum(spread, 1 - spread)),
    ]
    return min(1.0, min(p_values) * len(p_values)), ran / repeats


def _quantities(draws, X, y):
    """Three coefficients, the scales, some group effects, and two sums over the coefficients."""
    beta = draws["beta"]
    scales = [
        draws[name] for name in ("sigma", "tau", "df", "spread", "theta", "shape") if name in draws
    ]
    scales += [draws[name] for name in sorted(draws) if name.startswith(_NAMED)]
    for name in sorted(name for name in draws if name.startswith("_effects(")):
        scales += list(draws[name].reshape(len(beta), -1).T[[0, -1]])
    misfit = np.abs(y - beta @ X.T).sum(axis=1) / draws.get("sigma", draws.get(SCALE, 1))
    return np.column_stack([beta[:, [0, 1, -1]], *scales, misfit, np.abs(beta[:, 1:]).sum(axis=1)])


def judged(case, repeats):
    p, ran = study(case, repeats, seed=1)
    assert p > LEVEL, f"{case} is miscalibrated: p = {p:.2g}"
    assert ran >= (0.8 if case.engine == "independence" else 0.95), f"{case} ran {ran:.0%}"
    return [f"{ran:.0%}", f"{p:.3f}"]


def tables():
    def row(case):
        repeats = REPEATS.get(case.engine, 200)
        terms = case.terms and f", `{case.terms}`".replace("|", "\\|")
        model = f"`{as_prior(case.prior)!r}`", case.family, f"{case.n:,}×{case.p}{terms}"
        return [case.engine, *model, repeats, partial(judged, case, repeats)]

    yield ["Engine", "Prior", "Family", "Size", "Data sets", "Engine ran", "p"], map(row, CASES)
