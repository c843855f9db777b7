"""Small classic data sets, installed with the package."""

from importlib.resources import files

import pandas as pd

from probreg.datasets.catalogue import CATALOGUE, Description
from probreg.support.errors import ProbregError, suggestion

__all__ = ["Description", "describe", "load", "names"]


def names() -> list[str]:
    """The names that `load` and `describe` take."""
    return list(CATALOGUE)


def describe(name: str) -> Description:
    """A data set's columns, source and licence."""
    if name not in names():
        raise ProbregError(f"There is no data set called {name!r}. {suggestion(name, names())}")
    return CATALOGUE[name]


def load(name: str) -> pd.DataFrame:
    """A fresh copy of a data set."""
    entry = describe(name)
    with (files(__name__) / f"{name}.csv").open("rb") as file:
        table = pd.read_csv(file, index_col=entry.index)
    return table.astype(dict.fromkeys(entry.dates, "datetime64[us]"))
