"""What every sampler is asked for, and what it returns."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Request:
    draws: int
    chains: int
    warmup: int | None
    seed: int
    target_accept: float | None = None
    until_converged: bool = True


@dataclass(frozen=True, eq=False)
class Run:
    """Draws by parameter, each (chains, draws, ...), and how they were made.

    Attributes
    ----------
    statistics
        The sampler's own record of each draw, under ArviZ's names.
    thin
        How many iterations lie between kept draws.
    problems
        Reasons not to trust the draws, each with what to do.
    """

    method: str
    draws: dict[str, np.ndarray]
    statistics: dict[str, np.ndarray] = field(default_factory=dict)
    warmup: int = 0
    thin: int = 1
    problems: tuple[str, ...] = ()
