"""Leaps between the modes that a prior makes when it conflicts with the data.

The data may win, with little noise; or the prior may, with the misfit put down to a large sigma, a
large sd of some groups, or a family's own dispersion.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from scipy.optimize import minimize

from probreg.design.design import Design
from probreg.engines import whiten
from probreg.engines.mixed.posterior import LEAST_CONFLICT
from probreg.engines.robust.mode_jumps import Point
from probreg.engines.target import ByPoint
from probreg.priors.independent import Independent

_LEAST_RANGE = 2.0  # of sigma, from least squares' to that at the prior's centre
_LEAST_COST = 0.25  # of least squares' fit to the prior's log density, for each row or group
_STARTS = 5
_APART = 0.3  # in a scale's log
_BELOW_NOISE = 3.0  # how far the log of a well-estimated sd may lie below log sigma
_NEGLIGIBLE = 30.0  # in log density
_JITTER = 0.05


def has_conflict(slopes: Independent, design: Design) -> bool:
    """Whether giving up the fit could gain more from the prior than it loses from the data."""
    data, least = slopes.coded, _LEAST_COST * design.n
    if design.formula.is_mixed:
        counts = [len(each.levels) for each in design.groups]
        counts += [each.width for each in design.encoder.smooths]
        least = min(least, max(_LEAST_COST * min(counts), LEAST_CONFLICT))
    elif _range(slopes) < _LEAST_RANGE:
        return False
    if data.total_df <= data.p:
        return False
    lengths = np.where(data.constant, 1, data.length)[:-1]
    theta = (
        slopes.loc + np.linalg.lstsq(data.X / lengths, data.y - data.X @ slopes.loc)[0] / lengths
    )
    with jax.enable_x64(True):
        at_centre, at_fit = (
            float(slopes.log_prob(jax.numpy.asarray(each), False)) for each in (slopes.loc, theta)
        )
    return at_centre - at_fit > least


def _range(slopes: Independent) -> float:
    """The size of the residuals at the prior's centre, over least squares'."""
    data = slopes.coded
    return (data.sse(slopes.loc) / max(data.total_df, 1)) ** 0.5 / data.rough_sigma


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


class _Scale(NamedTuple):
    """Its place in the unconstrained vector, a step of 1 in its log, and the steps to try."""

    entry: int
    unit: float
    rises: np.ndarray


def _scales(
    program: whiten.Whitened, energy: ByPoint, sds: Sequence[str], reach: float
) -> Iterator[_Scale]:
    family, rises = program.plain.family, np.linspace(0, 1, _STARTS)[1:]
    if program.groups and program.groups.log_sigma:
        unit = 1 / program.groups.log_sigma[1][0, 0]
        yield _Scale(energy.entries(whiten.NOISE)[0], unit, reach * rises)
    elif family.is_additive:
        yield from (_Scale(entry, 1, reach * rises) for entry in energy.entries("sigma"))
    else:  # it may be a variance, or the reciprocal of one
        entries = (entry for name in family.parameters for entry in energy.entries(name))
        yield from (_Scale(entry, 1, 2 * reach * np.append(rises, -rises)) for entry in entries)
    yield from (_Scale(energy.entries(name)[0], 1, (reach + _BELOW_NOISE) * rises) for name in sds)


def _climb(energy: ByPoint, entry: int, step: float) -> tuple[float, np.ndarray]:
    z = energy.start.copy()
    z[entry] += step
    held = [(each, each) if at == entry else (None, None) for at, each in enumerate(z)]
    for bounds in (held, None):  # the rest must settle first, or the scale would leave with them
        found = minimize(energy, z, jac=True, method="L-BFGS-B", bounds=bounds)
        z = found.x
    return found.fun, z


def prepare(
    program: whiten.Whitened, start: dict[str, float], slopes: Independent, sds: Sequence[str]
) -> ConflictLeaps | None:
    """From climbs that start at a range of values of each scale. `sds` names the groups' sites.

    None if the only mode that matters is the one beside `start`.
    """
    energy, reach = ByPoint(program, start), np.log(2 * _range(slopes))
    if not (scales := list(_scales(program, energy, sds, reach))):
        return None
    ends = [_climb(energy, scales[0].entry, 0)]
    ends += [_climb(energy, entry, unit * rise) for entry, unit, rises in scales for rise in rises]

    def are_apart(a: np.ndarray, b: np.ndarray) -> bool:
        return any(abs(a[entry] - b[entry]) > _APART * unit for entry, unit, _ in scales)

    # A lower mode may be the wider one, along every coefficient.
    least = np.nanmin([value for value, _ in ends]) + _NEGLIGIBLE + reach * (slopes.coded.p + 1)
    modes: list[np.ndarray] = []
    for value, z in ends:
        if value < least and all(are_apart(z, each) for each in modes):
            modes.append(z)
    return (
        None
        if all(each is ends[0][1] for each in modes)
        else ConflictLeaps(energy, np.array(modes))
    )
