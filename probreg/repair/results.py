"""What `repairs` returns."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from probreg.fits import Fit
from probreg.support.formatting import Readable, number

OPTIMISM = (
    "A model that was chosen by looking at the data has somewhat optimistic intervals, since they "
    "take the choice as given."
)


class Repair(NamedTuple):
    """One change that was fitted and kept.

    Attributes
    ----------
    code
        The line that makes `fit`, with `data` for your table and `fit` for the original; and
        `weights` for yours, if they were an array.
    mends, leaves
        The original's failed checks that now pass; and the checks that this fit fails.
    gain, se
        In leave-one-out elpd over the original, and its standard error.
    condition
        What it takes for granted that only you can know, such as that the rows are in time order.
    """

    fit: Fit
    description: str
    code: str
    mends: tuple[str, ...]
    leaves: tuple[str, ...]
    gain: float
    se: float
    condition: str = ""


class Repairs(Readable, dict[str, Fit]):
    """A dict of refitted fits, by the check that each mends. Print it to see how they are made.

    Where no one change mends all, the last key joins several checks with " + ".

    Attributes
    ----------
    details
        A `Repair` under each of the same keys.
    unrepaired
        For each failed check that has none: why not, and what else could be done.
    """

    def __init__(self, details: dict[str, Repair], unrepaired: dict[str, str]) -> None:
        super().__init__({check: each.fit for check, each in details.items()})
        self.details, self.unrepaired = details, unrepaired

    def to_frame(self) -> pd.DataFrame:
        """By check: `repair`, `elpd_gain`, `se`, the checks `still_failing`, and `code`."""
        rows = [
            (each.description, each.gain, each.se, ", ".join(each.leaves), each.code)
            for each in self.details.values()
        ]
        columns = ["repair", "elpd_gain", "se", "still_failing", "code"]
        return pd.DataFrame(rows, pd.Index(self.details, name="check"), columns)

    @property
    def distinct(self) -> list[tuple[list[str], Repair]]:
        """Each repair once, with the keys that it stands under."""
        found: dict[str, tuple[list[str], Repair]] = {}
        for check, each in self.details.items():
            found.setdefault(each.code, ([], each))[0].append(check)
        return list(found.values())

    def parts(self) -> Sequence[str | pd.DataFrame]:
        lines = []
        for checks, each in self.distinct:
            left = f"It fails {', '.join(each.leaves)}." if each.leaves else "No check fails."
            gain = f"{number(each.gain, each.se)} ± {number(each.se, each.se)}"
            lines += [
                f"{', '.join(checks)}: {each.description}. It gains {gain} in elpd. {left}"
                + f" {each.condition}" * bool(each.condition),
                f"\n    {each.code}",
                "",
            ]
        lines += [f"{check}: {why}" for check, why in self.unrepaired.items()]
        if not lines:
            return ["No check fails, so there is nothing to repair."]
        return [*lines, *[OPTIMISM] * bool(self.details)]
