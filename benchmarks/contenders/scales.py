"""The numbers in probreg's priors, for the peers to match."""

import math

WEAK_SDS = 2.5
DF_SHAPE, DF_RATE = 2.0, 0.1


def global_scale(prior: str, n: int, p: int) -> float:
    """The scale of the half-Cauchy prior on tau."""
    if prior == "Lasso":
        return 1 / math.sqrt(2 * p)
    nonzero = max(min(p, n) / 10, min(1, p / 2))
    return nonzero / (p - nonzero) / math.sqrt(n)
