"""One module per contender. Importing it loads its libraries, before the clock starts.

A task is a function of a case and its table. It prepares whatever is not to be timed and returns
the function to time, which returns a `Sampled` if it draws from a posterior.
"""

from typing import NamedTuple

import numpy as np

CHAINS, DRAWS = 4, 1000


class Sampled(NamedTuple):
    """Draws by parameter, each of shape (chain, draw, ...)."""

    draws: dict[str, np.ndarray]
    divergences: int | None
