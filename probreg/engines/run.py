"""What every sampler is asked for, and what it returns."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np


@dataclass(frozen=True)
class Request:
    draws: int
    chains: int
    warmup: int | None
    seed: int
    target_accept: float | None = None
    until_converged: bool = True


class Unsuited(Exception):
    """Why an engine can't draw from this posterior."""


class Trouble(NamedTuple):
    """A reason not to trust the draws, and what to do about it."""

    evidence: str
    advice: str


@dataclass(frozen=True, eq=False)
class Run:
    """Draws of the plain program's sites, each (chains, draws, ...), and how they were made.

    Attributes
    ----------
    statistics
        The sampler's own record of each draw, under ArviZ's names.
    thin
        How many iterations lie between kept draws.
    """

    method: str
    sites: dict[str, np.ndarray]
    statistics: dict[str, np.ndarray] = field(default_factory=dict)
    warmup: int = 0
    thin: int = 1
    troubles: tuple[Trouble, ...] = ()

    @property
    def draws(self) -> dict[str, np.ndarray]:
        """The sites that are reported: those that don't start with an underscore."""
        return {name: each for name, each in self.sites.items() if not name.startswith("_")}

    @property
    def problems(self) -> list[str]:
        return [" ".join(each) for each in self.troubles]
