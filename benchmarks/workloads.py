"""The tables and models on which `calls.py` times every public call."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

import probreg as pr
from benchmarks import tables

_ROWS_PER_GROUP = 23


@dataclass(frozen=True)
class Workload:
    """`options` are those of `Model`, and `flags` say the same to the command line."""

    label: str
    make: Callable[[int, int], pd.DataFrame]
    n: int
    p: int
    formula: str = "y ~ ."
    options: Mapping[str, Any] = field(default_factory=dict)
    flags: tuple[str, ...] = ()
    plots: tuple[str, ...] = ()
    reads_idata: bool = False  # which compiles the prior, and so would lengthen every run

    @property
    def title(self) -> str:
        return f"{self.n:,}×{self.p:,}" + (f", {self.label}" if self.label else "")

    def table(self) -> pd.DataFrame:
        return self.make(self.n, self.p)

    def tenfold(self) -> "Workload":
        return replace(self, p=10 * self.p) if self.p > self.n else replace(self, n=10 * self.n)


def _plain(n: int, p: int) -> pd.DataFrame:
    return tables.simulated(n, p, min(p, 4), heavy_tails=False)


def _with_factor(n: int, p: int, levels: int = 2000) -> pd.DataFrame:
    table, codes = _plain(n, p), np.random.default_rng(1).integers(levels, size=n)
    return table.assign(g=pd.Series(codes).map("site {}".format), y=table["y"] + np.sin(codes))


def _messy(n: int, p: int) -> pd.DataFrame:
    table, rng = _with_factor(n, p, levels=7), np.random.default_rng(2)
    return table.assign(w=rng.uniform(1, 2, n), x1=table["x1"].mask(rng.random(n) < 0.05))


def _grouped(n: int, p: int) -> pd.DataFrame:
    return tables.grouped(n, p, n // _ROWS_PER_GROUP)


def _curved(n: int, p: int) -> pd.DataFrame:
    table = _plain(n, p)
    return table.assign(y=table["y"] + np.sin(2 * table["x0"]))


def _counts(n: int, p: int) -> pd.DataFrame:
    table, rng = _plain(n, p), np.random.default_rng(1)
    mean = np.exp(1 + 0.7 * table["y"] / table["y"].std())
    return table.assign(y=rng.poisson(mean * rng.gamma(4, 1 / 4, n)))


def _grouped_binary(n: int, p: int) -> pd.DataFrame:
    table = _grouped(n, p)
    noise = np.random.default_rng(2).logistic(size=n)
    return table.assign(y=(noise < 1.5 * table["y"] / table["y"].std()).astype(int))


def _of_family(name: str) -> dict[str, Any]:
    return {"options": {"family": name}, "flags": ("--family", name)}


SHAPES = {
    "tiny": Workload("", _plain, 30, 3, reads_idata=True),
    "messy": Workload(
        "weights, gaps", _messy, 50_000, 12, options={"weights": "w"}, flags=("--weights", "w")
    ),
    "levels": Workload("2,000 levels", _with_factor, 60_000, 3),
    "wide": Workload(
        "", _plain, 70, 900, options={"prior": pr.Ridge()}, flags=("--prior", "ridge")
    ),
    "tall": Workload("", _plain, 3_000_000, 8),
}
KINDS = {
    "groups": Workload(
        "groups",
        _grouped,
        3100,
        5,
        "y ~ . + (x0 | g)",
        plots=("group_effects", "pooling"),
        reads_idata=True,
    ),
    "smooth": Workload("smooth", _curved, 2700, 4, "y ~ s(x0) + x1 + x2 + x3"),
    "sigma": Workload(
        "`sigma`",
        tables.uneven,
        3300,
        6,
        options={"sigma": "~ x0 + x1"},
        flags=("--sigma", "~ x0 + x1"),
    ),
    "ar1": Workload(
        "`AR1`",
        tables.serial,
        2900,
        5,
        "y ~ . - t",
        options={"correlation": pr.AR1("t")},
        flags=("--ar1", "t"),
    ),
    "quantile": Workload(
        "quantile",
        tables.uneven,
        1900,
        5,
        options={"family": pr.families.Quantile(0.8)},
        flags=("--family", "quantile", "--q", "0.8"),
    ),
    "bernoulli": Workload(
        "Bernoulli", tables.binary, 4300, 7, plots=("calibration",), **_of_family("bernoulli")
    ),
    "counts": Workload(
        "negative binomial",
        _counts,
        2300,
        6,
        plots=("rootogram",),
        **_of_family("negative_binomial"),
    ),
    "linked_groups": Workload(
        "Bernoulli, groups",
        _grouped_binary,
        1300,
        4,
        "y ~ . + (1 | g)",
        plots=("calibration", "group_effects"),
        **_of_family("bernoulli"),
    ),
}
