"""A check, and its result."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from probreg.checks.change import Change
from probreg.fits import Fit
from probreg.support.formatting import p_value

# The chance that each test raises a false alarm. Together they stay near 5%.
ALPHA = 0.007


class Finding(NamedTuple):
    """`status` is "ok", "warning" or "skipped". Only a warning has a `repair`, in words.

    `changes` are those of its repairs that keep the question and can be fitted, the smallest first.
    """

    status: str
    value: float
    threshold: float
    evidence: str
    repair: str = ""
    changes: tuple[Change, ...] = ()

    @property
    def message(self) -> str:
        return f"{self.evidence} {self.repair}".strip()

    @classmethod
    def skipped(cls, reason: str) -> "Finding":
        return cls("skipped", float("nan"), float("nan"), reason)

    @classmethod
    def ok(cls, value: float, threshold: float, evidence: str) -> "Finding":
        return cls("ok", float(value), float(threshold), evidence)

    @classmethod
    def warning(
        cls,
        value: float,
        threshold: float,
        evidence: str,
        repair: str,
        changes: Iterable[Change] = (),
    ) -> "Finding":
        return cls("warning", float(value), float(threshold), evidence, repair, tuple(changes))


class Check(NamedTuple):
    """`find` is called with the fits to which it `applies`."""

    name: str
    find: Callable[..., Finding]
    applies: Callable[[Fit], bool] = lambda fit: True


def in_words(names: Sequence[str]) -> str:
    """A list such as "a, b and c"."""
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def p_clause(p: float) -> str:
    if p > 0.99:  # allowing for several tests can take it to 1, which reads as an error
        return "well within chance"
    return "p < 0.001" if p < 0.001 else f"p = {p_value(p)}"
