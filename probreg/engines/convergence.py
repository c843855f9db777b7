"""Whether chains can be trusted, by R-hat and effective sample sizes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from probreg.engines.chain_statistics import LEAST_DRAWS, statistics
from probreg.engines.run import Trouble

MOST_R_HAT = 1.01
LEAST_ESS = 400
_CANDIDATES = 2
_BATCH = 20


def by_parameter(
    draws: dict[str, np.ndarray], coefficients: Sequence[str]
) -> tuple[list[str], np.ndarray]:
    """A name for each number drawn, and all of them as (parameters, chains, draws)."""
    names: list[str] = []
    arrays = []
    for name in sorted(draws, key=lambda name: (name != "beta", name != "sigma")):
        shape = draws[name].shape
        if name == "beta":
            names += coefficients
        else:
            names += [f"{name}{list(at) or ''}" for at in np.ndindex(shape[2:])]
        arrays.append(np.moveaxis(draws[name].reshape(*shape[:2], -1), -1, 0))
    return names, np.concatenate(arrays)


class Worst(NamedTuple):
    """The highest R-hat and the lowest bulk ESS, with the parameters' positions."""

    r_hat: float
    r_hat_at: int
    ess: float
    ess_at: int
    chains: int

    @property
    def parts(self) -> str:
        """What R-hat compares."""
        return "The chains" if self.chains > 1 else "The two halves of the chain"

    def troubles(self, names: Sequence[str], advice: str) -> tuple[Trouble, ...]:
        if np.isnan(self.ess):
            return (Trouble("The chains are too short to be judged.", "Ask for more `draws`."),)
        found = []
        if self.r_hat > MOST_R_HAT:
            found.append(
                f"{self.parts} disagree on {names[self.r_hat_at]} "
                f"(R-hat {self.r_hat:#.4g}, above {MOST_R_HAT})."
            )
        if self.ess < LEAST_ESS:
            found.append(
                f"The draws of {names[self.ess_at]} are worth only {self.ess:.0f} independent "
                f"ones (bulk ESS, below {LEAST_ESS})."
            )
        return tuple(Trouble(each, advice) for each in found)


def worst(values: np.ndarray) -> Worst:
    """Of all the parameters."""
    _, chains, draws = values.shape
    if draws < LEAST_DRAWS:
        return Worst(np.nan, 0, np.nan, 0, chains)
    found = statistics(values, ["r_hat", "ess_bulk"])
    r_hat = np.nan_to_num(found["r_hat"], nan=1, posinf=np.inf)
    ess = np.nan_to_num(found["ess_bulk"], nan=np.inf)
    return Worst(
        float(r_hat.max()), int(r_hat.argmax()), float(ess.min()), int(ess.argmin()), chains
    )
