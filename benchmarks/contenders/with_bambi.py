"""Bambi with nutpie. It runs in the peers' environment.

As a script: python -m benchmarks.contenders.with_bambi DATA.csv FORMULA
"""

import os
import sys
from collections.abc import Callable
from typing import Any

import arviz
import bambi
import nutpie  # noqa: F401  (PyMC would import it on the clock)
import pandas as pd
import pymc

from benchmarks.case import Case
from benchmarks.contenders import CHAINS, DRAWS, Sampled
from benchmarks.contenders.scales import DF_RATE, DF_SHAPE, global_scale


def _sigma(mean: float) -> Any:
    """Made once, for whichever of the slopes and the likelihood Bambi builds first."""
    known = pymc.modelcontext(None).named_vars
    return known["sigma"] if "sigma" in known else pymc.Exponential("sigma", 1 / mean)


def _df(name: str, **_: object) -> Any:
    return pymc.Deterministic(name, 1 + pymc.Gamma("excess", DF_SHAPE, DF_RATE))


def _shrinkage(prior: str, n: int, p: int, sd: float) -> bambi.Prior:
    """Bambi has no hyperpriors for common terms, so this one is written in PyMC."""

    def slopes(name: str, dims: Any = None) -> Any:
        scale = _sigma(sd) * pymc.HalfCauchy("tau", global_scale(prior, n, p))
        if prior == "Lasso":
            return pymc.Laplace(name, 0, scale, dims=dims, shape=p)
        local, unit = pymc.HalfCauchy("local", 1, shape=p), pymc.Normal("unit", shape=p)
        return pymc.Deterministic(name, scale * local * unit, dims=dims)

    return bambi.Prior(prior, auto_scale=False, dist=slopes)


def _fit(
    formula: str,
    table: pd.DataFrame,
    prior: str | None = None,
    family: str = "gaussian",
    sigma: str | None = None,
) -> Any:
    outcome = formula.partition("~")[0].strip()
    sd = table[outcome].std()
    priors = {"sigma": bambi.Prior("Exponential", dist=lambda *_, **__: _sigma(sd))}
    priors, matrices = {} if sigma or family == "bernoulli" else priors, {}
    if family == "student_t":
        priors["nu"] = bambi.Prior("ShiftedGamma", dist=_df)
    if prior:
        X = table.drop(columns=outcome).to_numpy(float)
        formula, matrices = f"{outcome} ~ I(Z)", {"Z": (X - X.mean(axis=0)) / X.std(axis=0)}
        priors["I(Z)"] = _shrinkage(prior, len(X), X.shape[1], sd)
    family = "t" if family == "student_t" else family
    whole = bambi.Formula(formula, f"sigma {sigma}") if sigma else formula
    model = bambi.Model(whole, table, family=family, priors=priors, extra_namespace=matrices)
    return model.fit(
        inference_method="nutpie",
        draws=DRAWS,
        tune=DRAWS,
        chains=CHAINS,
        cores=os.cpu_count(),
        random_seed=0,
        progressbar=False,
    )


def sample(case: Case, table: pd.DataFrame) -> Callable[[], Sampled]:
    def run() -> Sampled:
        result = _fit(case.formula, table, case.prior, case.family, case.sigma)
        # Bambi leaves `nu` out of the posterior; `excess` is nu - 1, with the same ESS.
        auxiliary = ("mu", "p", "local", "unit", *["sigma"] * bool(case.sigma))
        draws = {
            name: values.to_numpy()
            for name, values in result.posterior.data_vars.items()
            if name not in auxiliary
            and not name.endswith("__")
            and ("|" not in name or name.endswith("_sigma"))
        }
        return Sampled(draws, int(result.sample_stats["diverging"].sum()))

    return run


if __name__ == "__main__":
    print(arviz.summary(_fit(sys.argv[2], pd.read_csv(sys.argv[1]))))
