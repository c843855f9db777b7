"""Leaps between the modes of a shrinkage prior's scales, tested on the program's energy.

The program whitens the slopes given the scales, so holding that site still carries them along.
"""

import numpy as np
from scipy.special import logsumexp

from probreg.engines.gaussian.hidden_effects import HiddenEffect, RidgeProfile, hidden_effects
from probreg.engines.gaussian.leaps import log_excess, propose_variances
from probreg.engines.gaussian.mixture_solver import solver_for
from probreg.engines.robust.mode_jumps import Point
from probreg.engines.target import ByPoint
from probreg.engines.whiten import Whitened
from probreg.priors.mixture import Mixture, Shrinkage

_TRIES = 3
_WIDTH = 1.2  # of the proposal for log tau about each mode


class ScaleLeaps:
    def __init__(
        self, program: Whitened, slopes: Shrinkage, modes: np.ndarray, hidden: list[HiddenEffect]
    ) -> None:
        self._slopes, self._log_modes, self._hidden = slopes, np.log(modes), hidden
        self._energy = ByPoint(program, {})
        sigma, (self._tau,), self._local = map(self._energy.entries, ("sigma", "tau", "_local"))
        self._sigma = sigma if program.plain.fixed.noise is None else sigma[:0]

    def spread(self, starts: np.ndarray) -> np.ndarray:
        """The chains' starts, dealt among the modes, so that any failure to mix will show."""
        moved = starts.copy()
        for number, z in enumerate(moved):
            z[self._tau] = np.sort(self._log_modes)[::-1][number % len(self._log_modes)]
            for effect in self._hidden if number % 2 == 0 else ():
                z[self._local[effect.columns]] = np.log(np.abs(effect.sizes)) - z[self._tau]
        return moved

    def sweep(self, z: np.ndarray, rng: np.random.Generator) -> Point:
        """A Markov step that tries a few leaps of each kind."""
        kinds = [self._global] * (len(self._log_modes) > 1) + [self._local_leap] * bool(
            self._hidden
        )
        at, solver = self._point(z), solver_for(self._slopes.coded)  # its own, for this thread
        for propose in kinds * _TRIES:
            z = at.z.copy()
            with np.errstate(all="ignore"):  # a proposal that overflows is simply rejected
                log_ratio = propose(z, rng)
                sse = solver.factor(np.vstack([self._variances(z), self._variances(at.z)])).sse
                z[self._sigma] += 0.5 * np.log(sse[0] / sse[1])
            moved = self._point(z)
            if log_ratio + at.energy - moved.energy > -rng.standard_exponential():
                at = moved
        return at

    def _point(self, z: np.ndarray) -> Point:
        return Point(z, z, *self._energy(z))

    def _variances(self, z: np.ndarray) -> np.ndarray:
        local = z[self._local] if len(self._local) else np.zeros(self._slopes.coding.size)
        return np.exp(2 * (z[self._tau] + local).clip(-250, 250))[None]

    def _global(self, z: np.ndarray, rng: np.random.Generator) -> float:
        both = np.array([z[self._tau], rng.normal(rng.choice(self._log_modes), _WIDTH)])
        z[self._tau] = both[1]
        back, forth = logsumexp(-0.5 * ((both[:, None] - self._log_modes) / _WIDTH) ** 2, axis=1)
        return float(back - forth)

    def _local_leap(self, z: np.ndarray, rng: np.random.Generator) -> float:
        assert isinstance(self._slopes, Mixture)
        prior, effect = self._slopes, self._hidden[rng.integers(len(self._hidden))]
        tau = np.exp(z[self._tau]).reshape(1, 1)
        new = propose_variances(rng, prior, effect, tau)
        both = np.vstack([self._variances(z)[:, effect.columns], new])
        z[self._local[effect.columns]] = 0.5 * np.log(new[0]) - z[self._tau]
        log_prior = np.log(prior.local_density(both / tau**2)).sum(axis=1)
        back, forth = log_prior + log_excess(prior, effect, tau, both)
        return float(back - forth)


def prepare(program: Whitened) -> ScaleLeaps | None:
    """The leaps that this posterior needs, or None if its scales have one mode."""
    slopes = program.plain.fixed.prior.slopes
    if not isinstance(slopes, Shrinkage) or slopes.lam is not None:
        return None
    heavy_tailed = isinstance(slopes, Mixture) and slopes.heavy_tailed
    modes, hidden = (
        RidgeProfile.of(slopes).modes,
        hidden_effects(slopes.coded) if heavy_tailed else [],
    )
    return ScaleLeaps(program, slopes, modes, hidden) if len(modes) > 1 or hidden else None
