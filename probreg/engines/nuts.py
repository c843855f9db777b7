"""NumPyro's NUTS, with one thread per chain and one compilation per shape."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.infer.hmc import HMCState, hmc
from numpyro.infer.hmc_util import build_adaptation_schedule
from numpyro.infer.util import ParamInfo

from probreg.engines.conflict_leaps import ConflictLeaps
from probreg.engines.robust.mode_jumps import Jumps
from probreg.engines.run import Request, Run, Trouble
from probreg.engines.scale_leaps import ScaleLeaps
from probreg.engines.target import Target, compiled, new_keys, split, starting_point
from probreg.engines.whiten import Whitened
from probreg.support.errors import ProbregError
from probreg.support.parallel import thread_map
from probreg.support.progress import progress_bar

Mover = Jumps | ScaleLeaps | ConflictLeaps

_WARMUP = 500
_TARGET_ACCEPT, _CAUTIOUS_ACCEPT = 0.9, 0.99
_MOST_STEPS_PER_CALL = 100
_UNKNOWN_ENERGY = 1e300
_MOST_DENSE = 60  # parameters, for a dense mass matrix
_PROBES, _NUDGE, _LEAST_UNIT, _MOST_PASSES = 16, 1e-3, 1e-12, 4
_WIDEST_START = 30  # in units
_NARROW = 0.1
_FAR = 0.4  # in Newton's step along one entry; that of too small a log sigma tends to 0.5


class _Given(NamedTuple):
    """The program's numbers, and the units in which the chains measure its unconstrained vector."""

    numbers: list
    units: np.ndarray


def _kernel(form: tuple, given: _Given, z: Array, key: Array, accept: Array) -> tuple:
    program_form, warmup = form
    target = Target(program_form, given.numbers)
    initialise, step = hmc(potential_fn=lambda z: target.energy(z * given.units))
    # A start that any first step improves on spares compiling the gradient a second time.
    state = initialise(
        ParamInfo(z, jnp.asarray(_UNKNOWN_ENERGY), jnp.zeros_like(z)),
        warmup,
        step_size=0.1,
        dense_mass=len(z) <= _MOST_DENSE,
        target_accept_prob=accept,
        rng_key=key,
    )
    return target, state, step


@partial(jax.jit, static_argnums=0)
def _initialise(form: tuple, given: _Given, z: Array, key: Array, accept: Array) -> HMCState:
    return _kernel(form, given, z, key, accept)[1]


@partial(jax.jit, static_argnums=0)
def _advance(form: tuple, given: _Given, state: HMCState, steps: Array, accept: Array) -> tuple:
    target, _, step = _kernel(form, given, state.z, state.rng_key, accept)

    def record(state: HMCState) -> tuple[dict, dict]:
        statistics = {
            "diverging": state.diverging,
            "energy": state.energy,
            "n_steps": state.num_steps,
            "acceptance_rate": state.accept_prob,
        }
        return target.parameters(state.z * given.units), statistics

    def advance(index: Array, carried: tuple) -> tuple:
        state = step(carried[0])
        return state, jax.tree.map(
            lambda kept, new: kept.at[index].set(new), carried[1], record(state)
        )

    empty = jax.tree.map(
        lambda each: jnp.zeros((_MOST_STEPS_PER_CALL, *each.shape), each.dtype),
        jax.eval_shape(record, state),
    )
    return jax.lax.fori_loop(0, steps, advance, (state, empty))


def sample(
    program: Whitened, start: dict[str, float], request: Request, jumps: Sequence[Mover] = ()
) -> Run:
    """With `jumps`, each transition follows a round of Metropolis jumps between modes."""
    run = _sample(program, start, request, jumps, request.target_accept or _TARGET_ACCEPT)
    if run.troubles and request.target_accept is None and request.until_converged:
        return _sample(program, start, request, jumps, _CAUTIOUS_ACCEPT)
    return run


def _sample(
    program: Whitened,
    start: dict[str, float],
    request: Request,
    jumps: Sequence[Mover],
    target_accept: float,
) -> Run:
    warmup = _WARMUP if request.warmup is None else request.warmup
    total, accept = warmup + request.draws, np.float64(target_accept)
    rng, stop = np.random.default_rng(request.seed), threading.Event()
    with jax.enable_x64(True):
        program_form, numbers = split(program)
        form = program_form, warmup
        centre, _ = starting_point(program_form, numbers, start)
        given, keys = _Given(numbers, np.ones(len(centre))), new_keys(rng, request.chains)
        initialise = compiled(_initialise, form, given, centre, keys[0], accept)
        state = initialise(given, centre, keys[0], accept)
        advance = compiled(_advance, form, given, state, np.int64(1), accept)
        units = _units(partial(advance, given), state, accept, rng)
        # Far wider apart than the posterior, so that any failure to mix will show.
        reach = np.minimum(np.sqrt(units), _WIDEST_START * units)
        starts = centre + rng.uniform(-1, 1, (request.chains, len(centre))) * reach
        for each in jumps:
            starts = starts if isinstance(each, Jumps) else each.spread(starts)
        given = _Given(numbers, units)
        states = [
            _started(partial(advance, given), initialise(given, z, key, accept), accept)
            for z, key in zip(starts / units, keys, strict=True)
        ]
        if not all(each.potential_energy < _UNKNOWN_ENERGY for each in states):
            raise ProbregError(
                "The model's density isn't finite where NUTS starts. Check that the priors' "
                "parameters are valid, and that a prior function returns finite slopes."
            )

    # The mass matrix must describe one mode, not the gaps between them: no jumps while it adapts.
    windows = build_adaptation_schedule(warmup)
    settling = range(windows[0].end + 1, windows[-1].start)
    most_steps = 1 if jumps else _MOST_STEPS_PER_CALL

    def run_chain(chain: tuple[HMCState, np.random.Generator]) -> tuple | None:
        (state, rng), pieces, done, steps = chain, [], 0, 1
        with jax.enable_x64(True):
            while done < total and not stop.is_set():
                began, steps = perf_counter(), min(steps, total - done)
                for each in jumps if done not in settling else ():
                    at = each.sweep(np.asarray(state.z) * units, rng)
                    state = state._replace(
                        z=at.z / units, potential_energy=at.energy, z_grad=at.gradient * units
                    )
                state, recorded = advance(given, state, np.int64(steps), accept)
                pieces.append(
                    jax.tree.map(lambda each, n=steps: np.array(np.asarray(each)[:n]), recorded)
                )
                done += steps
                bar.update(steps)
                # Short calls keep the bar moving and let Ctrl-C through; the draws don't change.
                pace = 0.2 / (perf_counter() - began)
                steps = int(np.clip(steps * pace, 1, min(2 * steps, most_steps)))
        return jax.tree.map(lambda *each: np.concatenate(each)[warmup:], *pieces or [None])

    with progress_bar("NUTS", total * request.chains) as bar:
        chains = list(
            thread_map(run_chain, list(zip(states, rng.spawn(len(states)), strict=True)), stop)
        )
    draws, statistics = jax.tree.map(lambda *each: np.stack(each), *chains)
    troubles = _divergences(statistics["diverging"], target_accept)
    return Run("nuts", draws, statistics, warmup, troubles=troubles)


def _units(
    advance: Callable, state: HMCState, accept: np.float64, rng: np.random.Generator
) -> np.ndarray:
    """Rough posterior sds, from the Hessian's diagonal by Hutchinson's estimator.

    With many rows, sigma and the other scales are far narrower than the whitened sites. Until its
    mass matrix had learned that, NUTS would take hundreds of steps in each transition.
    """
    centre = np.asarray(state.z)
    units = np.ones(len(centre))
    for _ in range(_MOST_PASSES):
        signs = rng.choice([-1.0, 1.0], (_PROBES, len(centre)))
        points = np.vstack([centre, centre + _NUDGE * units * signs])
        found = np.array([_started(advance, state._replace(z=z), accept).z_grad for z in points])
        products = signs * units * (found[1:] - found[0]) / _NUDGE
        # An entry that the other entries' curvature could explain keeps its unit.
        least = products.mean(axis=0) - 2 * products.std(axis=0) / _PROBES**0.5
        narrowing = np.nan_to_num(least).clip(1) ** -0.5
        units = (units * narrowing).clip(_LEAST_UNIT)
        if narrowing.min() > _NUDGE:  # or the nudges were many sds long, and hid the other entries
            break
    # A prior function's slopes start far from the posterior, where the curvature would mislead.
    is_far = (units < _NARROW) & (np.abs(found[0]) * units**2 > _FAR)
    return np.ones(len(centre)) if is_far.any() else units


def _started(advance: Callable, state: HMCState, accept: np.float64) -> HMCState:
    """With its energy and gradient, from one transition that has no momentum and stays put."""
    tuning = state.adapt_state
    massless = np.zeros(tuning.mass_matrix_sqrt.shape)
    tuning = tuning._replace(step_size=np.float64(1e-300), mass_matrix_sqrt=massless)
    still = state._replace(adapt_state=tuning)
    found = advance(still, np.int64(1), accept)[0]
    return state._replace(potential_energy=found.potential_energy, z_grad=found.z_grad)


def _divergences(diverging: np.ndarray, target_accept: float) -> tuple[Trouble, ...]:
    trouble = Trouble(
        f"{diverging.sum():,} of {diverging.size:,} NUTS transitions diverged, so the draws may "
        "miss part of the posterior.",
        f"Raise `target_accept` from {target_accept:g} towards 1, or tighten the priors.",
    )
    return (trouble,) if diverging.any() else ()
