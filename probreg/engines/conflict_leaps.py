"""Leaps between the modes that a prior makes when it conflicts with the data.

The data may win, with little noise; or the prior may, with the misfit put down to a large sigma.
"""

import jax
import numpy as np
from scipy.optimize import minimize

from probreg.engines.robust.mode_jumps import Point
from probreg.engines.target import ByPoint
from probreg.engines.whiten import Whitened
from probreg.priors.independent import Independent

_LEAST_RANGE = 2.0  # of sigma, from least squares' to that of no fit at all
_LEAST_COST = 0.25  # of least squares' fit to the prior's log density, for each row
_STARTS = 5
_APART = 0.3  # in log sigma
_JITTER = 0.05


def has_conflict(slopes: Independent) -> bool:
    """Whether giving up the fit could gain more from the prior than it loses from the rows."""
    data = slopes.coded
    if data.total_df <= data.p or data.noise_scale < _LEAST_RANGE * data.rough_sigma:
        return False
    lengths = np.where(data.constant, 1, data.length)[:-1]
    theta = (
        slopes.loc + np.linalg.lstsq(data.X / lengths, data.y - data.X @ slopes.loc)[0] / lengths
    )
    with jax.enable_x64(True):
        at_centre, at_fit = (
            float(slopes.log_prob(jax.numpy.asarray(each), False)) for each in (slopes.loc, theta)
        )
    return at_centre - at_fit > _LEAST_COST * data.n


class ConflictLeaps:
    def __init__(self, energy: ByPoint, modes: np.ndarray) -> None:
        self._energy, self._modes = energy, modes

    def spread(self, starts: np.ndarray) -> np.ndarray:
        """The chains' starts, dealt among the modes, so that any failure to mix will show."""
        return np.resize(self._modes, starts.shape) + _JITTER * (starts - starts.mean(axis=0))

    def sweep(self, z: np.ndarray, rng: np.random.Generator) -> Point:
        """A Markov step that tries moving by the gap between two modes, in either direction."""
        at = self._point(z)
        for _ in range(len(self._modes) ** 2):
            source, target = rng.choice(self._modes, 2)
            moved = self._point(at.z + target - source)
            if at.energy - moved.energy > -rng.standard_exponential():
                at = moved
        return at

    def _point(self, z: np.ndarray) -> Point:
        return Point(z, z, *self._energy(z))


def prepare(
    program: Whitened, start: dict[str, float], slopes: Independent
) -> ConflictLeaps | None:
    """From climbs that start at a range of values of sigma. None if they all end together."""
    energy = ByPoint(program, start)
    (sigma,), data = energy.entries("sigma"), slopes.coded
    modes: list[np.ndarray] = []
    for rise in np.linspace(0, np.log(2 * data.noise_scale / data.rough_sigma), _STARTS):
        z = energy.start.copy()
        z[sigma] += rise
        held = [(each, each) if at == sigma else (None, None) for at, each in enumerate(z)]
        for bounds in (held, None):  # the rest must settle first, or sigma would leave with them
            z = minimize(energy, z, jac=True, method="L-BFGS-B", bounds=bounds).x
        if all(abs(z[sigma] - each[sigma]) > _APART for each in modes):
            modes.append(z)
    return ConflictLeaps(energy, np.array(modes)) if len(modes) > 1 else None
