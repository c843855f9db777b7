"""Bayesian linear regression: one NumPyro program, fitted by MLE, mode and posterior sampling."""

import importlib
from typing import TYPE_CHECKING

from probreg.support.errors import ProbregError, ProbregWarning

if TYPE_CHECKING:
    from probreg import datasets, families, plot
    from probreg.checks import diagnose
    from probreg.comparison import compare, f_test
    from probreg.data.tables import read_table
    from probreg.effects import bootstrap, contrast, explain, slope, solve
    from probreg.model import Model
    from probreg.priors import Flat, Horseshoe, Lasso, Ridge, WeaklyInformative
    from probreg.reporting import report
    from probreg.scoring import bayes_r2, loo
    from probreg.storage import load_fit, save_fit

__version__ = "0.1.0"

__all__ = [
    "Flat",
    "Horseshoe",
    "Lasso",
    "Model",
    "ProbregError",
    "ProbregWarning",
    "Ridge",
    "WeaklyInformative",
    "bayes_r2",
    "bootstrap",
    "compare",
    "contrast",
    "datasets",
    "diagnose",
    "explain",
    "f_test",
    "families",
    "load_fit",
    "loo",
    "plot",
    "read_table",
    "report",
    "save_fit",
    "slope",
    "solve",
]

# Names load on first use, so that `probreg --help` and a plain fit import only what they need.
_MODULES = ("datasets", "families", "plot")
_HOMES = {
    "model": ("Model",),
    "priors": ("Flat", "Horseshoe", "Lasso", "Ridge", "WeaklyInformative"),
    "checks": ("diagnose",),
    "scoring": ("bayes_r2", "loo"),
    "effects": ("bootstrap", "contrast", "explain", "slope", "solve"),
    "comparison": ("compare", "f_test"),
    "reporting": ("report",),
    "storage": ("load_fit", "save_fit"),
    "data.tables": ("read_table",),
}


def __getattr__(name: str) -> object:
    if name in _MODULES:
        return importlib.import_module(f"probreg.{name}")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"probreg.{home}"), name)
    raise AttributeError(f"module 'probreg' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
