"""Whether chains can be trusted, by ArviZ's R-hat and effective sample sizes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from probreg.engines.run import Trouble
from probreg.linalg.reduction import row_blocks
from probreg.support.lazy import arviz_stats
from probreg.support.parallel import thread_map

MOST_R_HAT = 1.01
LEAST_ESS = 400
LEAST_DRAWS = 8  # per chain, for the statistics to exist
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


def statistics(
    values: np.ndarray, names: Sequence[str] = ("mcse", "ess_bulk", "ess_tail", "r_hat")
) -> dict[str, np.ndarray]:
    """ArviZ's diagnostics for each parameter of (parameters, chains, draws). NaN if constant."""
    array_stats = arviz_stats.base.array_stats
    if values.shape[1] == 1:  # R-hat needs two chains
        half = values.shape[2] // 2
        values = values[:, 0, : 2 * half].reshape(len(values), 2, half)
    found = {name: np.full(len(values), np.nan) for name in names}
    if values.shape[2] < LEAST_DRAWS // 2:
        return found
    spread = values.std(axis=(1, 2))
    varies = spread > 0
    if not varies.any():
        return found
    # ArviZ takes a parameter with a range below 1e-15 for a constant.
    unit = values[varies] / spread[varies, None, None]
    compute = {
        "mcse": lambda: array_stats.mcse(unit) * spread[varies],
        "ess_bulk": lambda: array_stats.ess(unit, method="bulk"),
        "ess_tail": lambda: array_stats.ess(unit, method="tail", prob=(0.05, 0.95)),
        "r_hat": lambda: array_stats.rhat(unit),
    }
    with np.errstate(all="ignore"):
        for name in names:
            found[name][varies] = compute[name]()
    return found


class Worst(NamedTuple):
    """The highest R-hat and the lowest bulk ESS, with the parameters' positions."""

    r_hat: float
    r_hat_at: int
    ess: float
    ess_at: int

    def troubles(self, names: Sequence[str], advice: str) -> tuple[Trouble, ...]:
        if np.isnan(self.ess):
            return (Trouble("The chains are too short to be judged.", "Ask for more `draws`."),)
        found = []
        if self.r_hat > MOST_R_HAT:
            found.append(
                f"The chains disagree on {names[self.r_hat_at]} "
                f"(R-hat {self.r_hat:.3f}, above {MOST_R_HAT})."
            )
        if self.ess < LEAST_ESS:
            found.append(
                f"The draws of {names[self.ess_at]} are worth only {self.ess:.0f} independent "
                f"ones (bulk ESS, below {LEAST_ESS})."
            )
        return tuple(Trouble(each, advice) for each in found)


def worst(values: np.ndarray) -> Worst:
    """ArviZ's diagnostics, on only the parameters that `screen` ranks worst.

    ArviZ takes 2 ms a parameter, which on all of them would often outlast the sampling.
    """
    if values.shape[2] < LEAST_DRAWS:
        return Worst(np.nan, 0, np.nan, 0)
    disagreement, autocorrelation = screen(values)
    count = _CANDIDATES + len(values) // 100
    r_hat = _worst_of(values, "r_hat", disagreement, count)
    ess = _worst_of(values, "ess_bulk", autocorrelation, count)
    if ess[0] < 2 * LEAST_ESS:  # close enough to the limit that the screen's own noise matters
        ess = _worst_of(values, "ess_bulk", autocorrelation, count + 30)
    return Worst(*r_hat, *ess)


def _worst_of(values: np.ndarray, name: str, screened: np.ndarray, count: int) -> tuple[float, int]:
    """The worst value of a statistic among the `count` ranked worst, and that one's position."""
    candidates, sign = np.argsort(-screened)[:count], 1 if name == "r_hat" else -1
    exact = np.nan_to_num(statistics(values[candidates], [name])[name], nan=np.inf * sign)
    at = (sign * exact).argmax()
    return float(exact[at]), int(candidates[at])


def screen(values: np.ndarray) -> np.ndarray:
    """The variance between half-chains and between short batches, of rank-normalised draws."""
    if values.shape[2] < LEAST_DRAWS:
        return np.zeros((2, len(values)))
    blocks = row_blocks(len(values), values[0].size, cells=2**15)
    return np.hstack(list(thread_map(lambda at: _screen(values[at]), blocks)))


def _screen(values: np.ndarray) -> np.ndarray:
    count, half = len(values), values.shape[2] // 2
    flat = values[..., : 2 * half].reshape(count, -1)
    scores = ndtri((np.arange(flat.shape[1]) + 0.625) / (flat.shape[1] + 0.25))
    order = flat.argsort(axis=1)
    median = np.take_along_axis(flat, order[:, None, flat.shape[1] // 2], axis=1)
    bulk, folded = np.empty_like(flat), np.empty_like(flat)
    np.put_along_axis(bulk, order, scores, axis=1)
    np.put_along_axis(folded, np.abs(flat - median).argsort(axis=1), scores, axis=1)
    between = np.maximum(
        *(z.reshape(count, -1, half).mean(axis=2).var(axis=1) for z in (bulk, folded))
    )
    size = min(_BATCH, half)
    batches = bulk[:, : flat.shape[1] // size * size].reshape(count, -1, size).mean(axis=2)
    varies = np.ptp(flat, axis=1) > 0
    return np.array([between, batches.var(axis=1) + 2 * between]) * varies
