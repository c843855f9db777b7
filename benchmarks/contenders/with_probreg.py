"""probreg, through its public interface."""

import importlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

import probreg as pr
from benchmarks.case import Case
from benchmarks.contenders import Sampled

# probreg, or xarray, loads these on first use, which would put imports on the clock.
LOADED_LAZILY = (
    *("probreg.model", "jax", "numpyro", "xarray", "arviz_stats", "dask.array"),
    *("scipy.linalg", "scipy.optimize", "scipy.sparse", "scipy.special", "scipy.stats"),
)
for module in LOADED_LAZILY:
    importlib.import_module(module)


def _model(case: Case, table: pd.DataFrame) -> Any:
    prior = getattr(pr, case.prior)() if case.prior else None
    noise = {"sigma": case.sigma, "correlation": pr.AR1(case.time) if case.time else None}
    return pr.Model(case.formula, table, prior=prior, family=case.family, **noise)


def sample(case: Case, table: pd.DataFrame) -> Callable[[], Sampled]:
    def run() -> Sampled:
        fit = _model(case, table).sample(seed=0)
        draws = {name: values.to_numpy() for name, values in fit.draws.items() if name[0] != "_"}
        return Sampled(draws, fit.divergences)

    return run


def mle(case: Case, table: pd.DataFrame) -> Callable[[], object]:
    return lambda: _model(case, table).mle().coef


def plain_sample(case: Case, table: pd.DataFrame) -> Callable[[], Sampled]:
    return sample(replace(case, time=None), table)


def plain_mle(case: Case, table: pd.DataFrame) -> Callable[[], object]:
    return mle(replace(case, time=None), table)


def report(case: Case, table: pd.DataFrame) -> Callable[[], None]:
    for plotting in ("arviz_plots", "matplotlib.pyplot", "probreg.reporting"):
        importlib.import_module(plotting)
    model = _model(case, table)
    fits = {"OLS": model.mle(), "Bayes": model.sample(seed=0)}

    def run() -> None:
        with TemporaryDirectory() as folder:
            pr.report(fits, Path(folder) / "report.html")

    return run


def predict(case: Case, table: pd.DataFrame) -> Callable[[], object]:
    fit = _model(case, table.head(10_000)).sample(seed=0)
    return lambda: fit.predict(table, kind="observation")
