"""Leaps between the modes that a prior makes when it conflicts with the data.

The data may win, with little noise; or the prior may, with the misfit put down to a large sigma, a
large sd of some groups, or a family's own dispersion.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np
from numpyro.distributions import biject_to
from scipy.optimize import minimize

from probreg.engines import whiten
from probreg.engines.mixed.posterior import LEAST_CONFLICT
from probreg.engines.robust.mode_jumps import Point
from probreg.engines.target import ByPoint
from probreg.families.distributions import bounds
from probreg.priors.independent import Independent

_LEAST_RANGE = 2.0  # of sigma, from least squares' to that at the prior's centre
_LEAST_COST = 0.25  # of least squares' fit to the prior's log density, for each row or group
_STARTS = 5
_APART = 0.3  # in a scale's log
_BELOW_NOISE = 3.0  # how far the log of a well-estimated sd may lie below log sigma
_NEGLIGIBLE = 30.0  # in log density
_JITTER = 0.05
_GRID = np.linspace(-15, 15, 3001)  # on a bounded prior's unconstrained scale
_NUDGE, _LEAST_CURVATURE, _MOST_RESCALED = 1e-6, 1e-2, 300


def has_conflict(slopes: Independent, counts: Sequence[int] = ()) -> bool:
    """Whether giving up the fit could gain more from the prior than it loses from the data.

    `counts` has the number of levels of each grouping, and of columns of each smooth.
    """
    data, least = slopes.coded, _LEAST_COST * slopes.coded.n
    if counts:
        least = min(least, max(_LEAST_COST * min(counts), LEAST_CONFLICT))
    elif _range(slopes) < _LEAST_RANGE:
        return False
    if data.total_df <= data.p:
        return False
    lengths = np.where(data.constant, 1, data.length)[:-1]
    theta = (
        slopes.loc + np.linalg.lstsq(data.X / lengths, data.y - data.X @ slopes.loc)[0] / lengths
    )
    for at, prior in slopes.bounded:
        theta[at] = theta[at].clip(*bounds(prior))
    with jax.enable_x64(True):
        at_centre, at_fit = (
            float(slopes.log_prob(jax.numpy.asarray(each))) for each in (_centre(slopes), theta)
        )
    return at_centre - at_fit > least


def _centre(slopes: Independent) -> np.ndarray:
    """Where the prior is highest. A bounded one's peak is sought on a grid."""
    centre = slopes.loc.copy()
    with jax.enable_x64(True):
        for at, prior in slopes.bounded:
            grid = biject_to(prior.support)(np.repeat(_GRID[:, None], len(at), axis=1))
            best = np.asarray(prior.log_prob(grid)).argmax(axis=0)
            centre[at] = np.asarray(grid)[best, np.arange(len(at))]
    return centre


def _range(slopes: Independent) -> float:
    """The size of the residuals at the prior's centre, over least squares'."""
    data = slopes.coded
    return (data.sse(_centre(slopes)) / max(data.total_df, 1)) ** 0.5 / data.rough_sigma


class _Shape(NamedTuple):
    """A mode's covariance is about ``root @ root``. `log_volume` is the root's log determinant."""

    root: np.ndarray
    inverse: np.ndarray
    log_volume: float

    @classmethod
    def at(cls, energy: ByPoint, z: np.ndarray) -> "_Shape":
        rises = [energy(z + step)[1] - energy(z - step)[1] for step in _NUDGE * np.eye(len(z))]
        hessian = np.nan_to_num(rises, posinf=0, neginf=0) / (2 * _NUDGE)
        curvature, axes = np.linalg.eigh((hessian + hessian.T) / 2)
        widths = np.abs(curvature).clip(_LEAST_CURVATURE) ** -0.5
        return cls(axes * widths @ axes.T, axes / widths @ axes.T, float(np.log(widths).sum()))


class ConflictLeaps:
    """`modes` are those that matter, as unconstrained vectors. There may be only one."""

    def __init__(self, energy: ByPoint, modes: np.ndarray) -> None:
        self._energy, self.modes = energy, modes

    @cached_property
    def _shapes(self) -> list[_Shape]:
        is_small = self.modes.shape[1] <= _MOST_RESCALED
        return [_Shape.at(self._energy, each) for each in self.modes] if is_small else []

    def spread(self, starts: np.ndarray) -> np.ndarray:
        """The chains' starts, dealt among the modes, so that any failure to mix will show."""
        return np.resize(self.modes, starts.shape) + _JITTER * (starts - starts.mean(axis=0))

    def sweep(self, z: np.ndarray, rng: np.random.Generator) -> Point:
        """A Markov step that tries moving by the gap between each two modes, in either direction.

        Half the tries also rescale, since one mode may be far the narrower. The rest serve where
        the curvature at a mode says little of its width, as under Laplace noise.
        """
        at, count = self._point(z), len(self.modes)
        for _ in range(2 * count * (count - 1)):
            source, target = rng.choice(count, 2, replace=False)
            gap, log_jacobian = at.z - self.modes[source], 0.0
            if self._shapes and rng.random() < 0.5:
                here, there = self._shapes[source], self._shapes[target]
                gap = there.root @ (here.inverse @ gap)
                log_jacobian = there.log_volume - here.log_volume
            moved = self._point(self.modes[target] + gap)
            if at.energy - moved.energy + log_jacobian > -rng.standard_exponential():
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
    for limits in (held, None):  # the rest must settle first, or the scale would leave with them
        found = minimize(energy, z, jac=True, method="L-BFGS-B", bounds=limits)
        z = found.x
    return found.fun, z


def prepare(
    program: whiten.Whitened, start: dict[str, float], slopes: Independent, sds: Sequence[str]
) -> ConflictLeaps | None:
    """From climbs that start at a range of values of each scale. `sds` names the groups' sites.

    None if they all end together.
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
    for _, z in sorted((each for each in ends if each[0] < least), key=lambda each: each[0]):
        if all(are_apart(z, each) for each in modes):
            modes.append(z)
    # A mode of no mass can still hold an engine that starts elsewhere than at these.
    has_several = any(are_apart(z, each) for _, z in ends for each in modes)
    return ConflictLeaps(energy, np.array(modes)) if has_several else None
