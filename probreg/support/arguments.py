"""Checks of the plain arguments that many public calls share."""

import math
import secrets
from collections.abc import Collection
from numbers import Integral, Real

from probreg.support.errors import ProbregError, listing


def whole_number(name: str, value: object, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ProbregError(f"`{name}` must be a whole number of at least {least}, got {value!r}.")
    return int(value)


def positive(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ProbregError(f"`{name}` must be a positive, finite number, got {value!r}.")
    return float(value)


def finite(name: str, value: object) -> float:
    if not isinstance(value, Real) or not math.isfinite(value):
        raise ProbregError(f"`{name}` must be a finite number, got {value!r}.")
    return float(value)


def probability(name: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise ProbregError(f"`{name}` must lie between 0 and 1, such as 0.95, got {value!r}.")
    return float(value)


def one_of(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ProbregError(f"`{name}` must be one of {listing(map(repr, choices))}, got {value!r}.")
    return value


def seed_or_fresh(seed: object) -> int:
    """The user's seed, or a new one that the result can record."""
    return secrets.randbits(32) if seed is None else whole_number("seed", seed, least=0)
