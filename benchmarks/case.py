"""What a benchmark case is, and what is measured of each contender."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd


class Contender(NamedTuple):
    """A task in `benchmarks.contenders`, as "module.function"."""

    name: str
    task: str
    in_peer_environment: bool = False

    @property
    def is_peer(self) -> bool:
        return self.name != "probreg"


@dataclass
class Result:
    """Seconds and megabytes; None where a figure doesn't apply or the run didn't get that far."""

    first: float | None = None
    repeat: float | None = None
    process: float | None = None
    peak_memory: float | None = None
    extra_memory: float | None = None
    table_size: float | None = None
    ess: float | None = None
    r_hat: float | None = None
    divergences: int | None = None
    stopped_at: float | None = None
    error: str | None = None


class Figure(NamedTuple):
    """A value; against a peer that was stopped, only a lower bound."""

    value: float
    is_lower_bound: bool = False


@dataclass(frozen=True)
class Target:
    """A figure computed from probreg's result and the peers', and what it should reach."""

    label: str
    figure: Callable[[Result, list[Result]], Figure | None]
    at_least: float | None = None
    at_most: float | None = None


@dataclass(frozen=True)
class Case:
    """One job, done by each contender. `prior` names a probreg prior, built with no arguments.

    `sigma` is a formula for log sigma, and `time` the column along which the noise is AR(1).
    """

    title: str
    table: Callable[[], pd.DataFrame]
    formula: str
    contenders: tuple[Contender, ...]
    targets: tuple[Target, ...] = ()
    prior: str | None = None
    family: str = "gaussian"
    sigma: str | None = None
    time: str | None = None
