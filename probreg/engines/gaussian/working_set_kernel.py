"""Compiled sweeps of the horseshoe over a working set of columns, for one chain.

The scale is sigma · tau. It and sigma move among the points of a lattice.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from probreg.engines.gaussian.collapsed import grow_or_hold
from probreg.engines.gaussian.slope_jumps import detectable, excess
from probreg.priors.horseshoe import HorseshoeSlopes
from probreg.support.lazy import Numbers

_FAR_SHARE = 0.4  # of the proposals for a column that has no lower bound
_HELD = 2.5  # a prior variance, as a multiple of the least-squares slope's variance

_density = HorseshoeSlopes.local_density


class Fixed(NamedTuple):
    X: Numbers  # (columns, rows)
    y: Numbers
    rest: Numbers  # the other columns' fit, per unit of the scale
    least: Numbers  # each column's lower bound on v
    least_sse: float
    sigmas: Numbers
    scales: Numbers
    log_prior: Numbers  # (sigmas, scales), with the likelihood's power of sigma


class State(NamedTuple):
    theta: Numbers
    v: Numbers
    residuals: Numbers
    sigma_at: Numbers
    scale_at: Numbers


class Noise(NamedTuple):
    """The random numbers, with a leading axis for the sweep. `v` is from the bounded prior."""

    v: Numbers
    pick: Numbers
    test: Numbers
    normal: Numbers
    steps: Numbers
    step_tests: Numbers
    gumbel: Numbers


@jax.jit
def run_sweeps(fixed: Fixed, state: State, noise: Noise) -> State:
    squares = (fixed.X**2).sum(axis=1) + 1e-200

    def sweep(state: State, noise: Noise) -> tuple[State, None]:
        state = _update_columns(fixed, squares, state, noise)
        moves = noise.steps, noise.step_tests
        state, _ = jax.lax.scan(partial(_move_scale, fixed, squares), state, moves)
        sse = state.residuals @ state.residuals + fixed.least_sse
        height = fixed.log_prior[:, state.scale_at] - sse / (2 * fixed.sigmas**2)
        return state._replace(sigma_at=jnp.argmax(height + noise.gumbel)), None

    return jax.lax.scan(sweep, state, noise)[0]


def _update_columns(fixed: Fixed, squares: Numbers, state: State, noise: Noise) -> State:
    """For each column in turn, Metropolis for v with the slope integrated out, then the slope."""
    sigma = fixed.sigmas[state.sigma_at]
    tau = fixed.scales[state.scale_at] / sigma
    far, share = detectable(tau, squares), _FAR_SHARE * (fixed.least == 0)
    both = jnp.stack([state.v, noise.v * jnp.where(noise.pick < share, far, 1)])
    weight, phi = excess(_density, both, far, share), tau**2 * both
    widening = 1 + phi * squares
    shrunk = phi / widening
    odds = noise.test * weight[1] / weight[0]
    hurdle = sigma**2 * jnp.log(odds**2 * widening[1] / widening[0])
    scatter = sigma * jnp.sqrt(shrunk) * noise.normal

    def slope(pull: Array, hurdle: Array, shrunk: Array, scatter: Array) -> tuple[Array, Array]:
        accepted = pull**2 * (shrunk[1] - shrunk[0]) > hurdle
        options = pull * shrunk + scatter
        return jnp.where(accepted, options[1], options[0]), accepted

    def visit(residuals: Numbers, column: tuple[Numbers, Array]) -> tuple[Array, Array]:
        x, own = column
        pull = own[0] + x @ residuals
        change = slope(pull, own[2], own[3:5], own[5:])[0] - own[1]
        return -change * x + residuals, pull

    # Every array that the loop slices or fills costs as much as its arithmetic, so they are few.
    packed = jnp.vstack([squares * state.theta, state.theta, hurdle, shrunk, scatter]).T
    residuals, pulls = jax.lax.scan(visit, state.residuals, (fixed.X, packed))
    theta, accepted = slope(pulls, hurdle, shrunk, scatter)
    v = jnp.where(accepted, both[1], both[0])
    return state._replace(theta=theta, v=v, residuals=residuals)


def _move_scale(
    fixed: Fixed, squares: Numbers, state: State, move: tuple[Numbers, Numbers]
) -> tuple[State, None]:
    """Metropolis for the scale. Small slopes follow it, and large ones stay nearly still."""
    step, test = move
    at = jnp.clip(state.scale_at + step, 0, len(fixed.scales) - 1)
    sigma, scale = fixed.sigmas[state.sigma_at], fixed.scales[state.scale_at]
    growth = (fixed.scales[at] / scale) ** 2
    old = (scale / sigma) ** 2 / _HELD * state.v * squares + 1e-200
    new, jacobian = grow_or_hold(old, growth)
    v, theta = state.v * new / (old * growth), state.theta * jnp.sqrt(new / old)
    residuals = fixed.y - fixed.scales[at] * fixed.rest - theta @ fixed.X

    prior = fixed.log_prior[state.sigma_at]
    gain = (state.residuals - residuals) @ (state.residuals + residuals) / (2 * sigma**2)
    gain += prior[at] - prior[state.scale_at]
    gain += jnp.log(_density(v) / _density(state.v) * jacobian).sum()
    accepted = (gain > -test) & (at == state.scale_at + step) & (v >= fixed.least).all()
    moved = State(theta, v, residuals, state.sigma_at, at)
    return jax.tree.map(partial(jnp.where, accepted), moved, state), None
