"""Metropolis jumps between the modes of a Student-t likelihood, tested on the program's energy.

A jump is proposed in x = (b, log sigma, log(df − 1)), and the program's sites are then solved for.
The Jacobian of that map comes from the program too, so the jumps are exact under any prior.
"""

from collections.abc import Callable, Hashable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probreg.engines.robust.modes import Modes, ModeSet, Proposal
from probreg.engines.target import Target, compiled, split, starting_point
from probreg.engines.whiten import Whitened

_NEGLIGIBLE = 15.0  # in log density
_MOST_PER_SWEEP, _LEAST_PER_SWEEP = 32, 2
_SOLVED = 1e-6  # in sigmas


def _coordinates(target: Target, to_b: Array, z: Array) -> Array:
    found = target.parameters(z)
    scales = jnp.array([found["sigma"], found.get("df", 2.0) - 1])
    return jnp.concatenate([to_b @ found["beta"], jnp.log(scales)])


@partial(jax.jit, static_argnums=0)
def _point(form: Hashable, numbers: list, to_b: Array, z: Array) -> tuple:
    target = Target(form, numbers)
    return _coordinates(target, to_b, z), *jax.value_and_grad(target.energy)(z)


@partial(jax.jit, static_argnums=0)
def _jacobian(form: Hashable, numbers: list, to_b: Array, z: Array) -> Array:
    return jax.jacfwd(partial(_coordinates, Target(form, numbers), to_b))(z)


class Point(NamedTuple):
    z: np.ndarray
    x: np.ndarray
    energy: np.ndarray
    gradient: np.ndarray


class _Chart(NamedTuple):
    """z moves along the columns of `span`; `inverse` turns a step in x into one along them."""

    span: np.ndarray
    inverse: np.ndarray
    log_volume: float


class Jumps:
    def __init__(self, program: Whitened, start: dict[str, float], modes: Modes) -> None:
        with jax.enable_x64(True):
            form, numbers = split(program)
            self._start, is_white = starting_point(form, numbers, start)
            self._functions = [
                partial(compiled(each, form, numbers, modes.to_b, self._start), numbers, modes.to_b)
                for each in (_point, _jacobian)
            ]
        jacobian, k = self._jacobian(self._start), len(modes.to_b)
        self._size = k + 1 + int(jacobian[-1].any())  # a given df has no site
        self._is_scale = jacobian[k:].any(axis=0)
        # Beta is affine in the whitened sites. Where they can't reach every b, all sites move.
        self._is_affine = np.linalg.matrix_rank(jacobian[:k] * is_white) == k
        self._moves = is_white if self._is_affine else ~self._is_scale
        kept = (each.take(self._matter(each)) for each in modes.mixtures)
        self.proposals = [Proposal(each) for each in kept if len(each.gaps) > 1]

    def _point(self, z: np.ndarray) -> Point:
        with jax.enable_x64(True):
            return Point(z, *map(np.asarray, self._functions[0](z)))

    def _jacobian(self, z: np.ndarray) -> np.ndarray:
        with jax.enable_x64(True):
            return np.asarray(self._functions[1](z))

    def _chart(self, z: np.ndarray, span: np.ndarray | None = None) -> _Chart:
        """The span depends only on sites that stay put, so a jump and its reverse share it."""
        if span is None:
            slopes = self._jacobian(np.where(self._moves | self._is_scale, self._start, z))[:-2]
            scales = np.eye(len(z))[:, self._is_scale]
            span = np.column_stack([np.linalg.qr((slopes * self._moves).T).Q, scales])
        square = self._jacobian(z)[: self._size] @ span
        sign, log_volume = np.linalg.slogdet(square) if np.isfinite(square).all() else (0, 0)
        if not sign:
            return _Chart(span, np.full(square.shape, np.nan), np.nan)
        return _Chart(span, np.linalg.inv(square), float(log_volume))

    def _move(self, at: Point, chart: _Chart, step: np.ndarray) -> tuple[Point, _Chart] | None:
        """Newton's method for the sites that give x + step; None if there are none."""
        goal, size = at.x + step, self._size
        is_linear = self._is_affine and not step[-2:].any()
        for _ in range(30):
            change = chart.span @ (chart.inverse @ (goal - at.x)[:size])
            # A long step could overflow a site that is transformed.
            longest = np.abs(change[self._is_scale if self._is_affine else slice(None)]).max()
            at = self._point(
                at.z + change * (1 if longest < 1 else np.log(np.e * longest) / longest)
            )
            if not np.isfinite(at.x).all():
                break
            if is_linear:
                return at, chart
            chart = self._chart(at.z, chart.span)
            miss = (goal - at.x) / np.append(np.full(len(goal) - 2, np.exp(goal[-2])), [1, 1])
            if np.linalg.norm(miss) < _SOLVED:
                return at, chart
        return None

    def _at_mode(self, z: np.ndarray, mixture: ModeSet, centre: np.ndarray) -> Point | None:
        at = self._point(z)
        moved = self._move(at, self._chart(z), mixture.basis @ (centre - at.x @ mixture.basis))
        return moved[0] if moved and np.isfinite(moved[0].energy) else None

    def _matter(self, mixture: ModeSet) -> np.ndarray:
        """The modes that either the likelihood or the posterior puts near the top."""
        points = [self._at_mode(self._start, mixture, centre) for centre in mixture.centres]
        energy = np.array([each.energy if each else np.inf for each in points])
        return (mixture.gaps < _NEGLIGIBLE) | (energy < energy.min() + _NEGLIGIBLE)

    def sweep(self, z: np.ndarray, rng: np.random.Generator) -> Point:
        """A Markov step that tries a jump in each subspace, or in a random few of many."""
        at, chart, count = self._point(z), self._chart(z), len(self.proposals)
        tries = min(max(count, _LEAST_PER_SWEEP), _MOST_PER_SWEEP)
        for number in np.resize(rng.permutation(count), tries):
            step, log_ratio = self.proposals[number].draw(at.x, rng)
            if step.any() and (moved := self._move(at, chart, step)):
                log_ratio += at.energy - moved[0].energy + chart.log_volume - moved[1].log_volume
                if log_ratio > -rng.standard_exponential():
                    at, chart = moved
        return at

    def highest(
        self,
        z: np.ndarray,
        climb: Callable[[np.ndarray], np.ndarray],
        loss: Callable[[np.ndarray], float],
    ) -> np.ndarray:
        """Climb from each mode of each subspace in turn, until none gains."""
        least, before = loss(z), np.inf
        while least < before:
            before = least
            for mixture in (each.mixture for each in self.proposals):
                for centre in mixture.centres:
                    start = self._at_mode(z, mixture, centre)
                    if start and loss(found := climb(start.z)) < least - 1e-6:
                        z, least = found, loss(found)
        return z


def prepare(program: Whitened, start: dict[str, float], modes: Modes | None) -> Jumps | None:
    """The jumps that this posterior needs, or None if one mode holds it all."""
    jumps = Jumps(program, start, modes) if modes else None
    return jumps if jumps and jumps.proposals else None
