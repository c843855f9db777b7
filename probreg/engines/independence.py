"""Independence Metropolis, for posteriors that many rows have made nearly normal.

Proposals don't depend on the chain, so the program's density is evaluated in batches. The normal
proposal is fitted to the program's gradients, which also works where the density has corners.
"""

from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array
from scipy.special import gammaln, logsumexp

from probreg.engines.metropolis import MOST_WEIGHT, walk
from probreg.engines.run import Request, Run, Unsuited
from probreg.engines.target import Target, compiled, split, starting_point
from probreg.engines.whiten import Whitened
from probreg.support.parallel import one_blas_thread
from probreg.support.progress import progress_bar

LEAST_ACCEPTANCE = 0.4

_BATCH_CELLS = 2**21  # rows × proposals in memory at once
_WARMUP = 25
_WIDE_SHARE, _WIDE_DF, _WIDE_SCALE = 0.06, 4.0, 1.2
_TRIAL = 256


@partial(jax.jit, static_argnums=0)
def _evaluate(form: Hashable, numbers: list, z: Array) -> tuple:
    target = Target(form, numbers)
    return jax.vmap(lambda z: (target.energy(z), target.parameters(z)))(z)


@partial(jax.jit, static_argnums=0)
def _gradients(form: Hashable, numbers: list, z: Array) -> Array:
    return jax.vmap(jax.grad(Target(form, numbers).energy))(z)


def sample(program: Whitened, start: dict[str, float], request: Request) -> Run:
    rng, n = np.random.default_rng(request.seed), len(program.plain.y)
    warmup = _WARMUP if request.warmup is None else request.warmup
    count = request.chains * (warmup + request.draws)
    with jax.enable_x64(True), one_blas_thread():
        form, numbers = split(program)
        centre, is_white = starting_point(form, numbers, start)
        example = np.zeros((int(np.clip(_BATCH_CELLS // n, 8, 64)), len(centre)))

        def batched(function: Callable) -> Callable:
            with jax.enable_x64(True):
                return partial(
                    _in_batches, compiled(function, form, numbers, example), numbers, len(example)
                )

        with ThreadPoolExecutor(2) as pool:
            gradients, evaluate = pool.map(batched, (_gradients, _evaluate))
        mean, root = _fit_proposal(gradients, centre, np.diag(np.where(is_white, 1, n**-0.5)), rng)

        def weigh(count: int) -> tuple[np.ndarray, dict]:
            z, log_proposal = _propose(rng, count, len(mean))
            energy, parameters = evaluate(mean + z @ root.T)
            log_weight = np.nan_to_num(-energy - log_proposal, nan=-np.inf, neginf=-np.inf)
            _require_even(log_weight)
            return log_weight, parameters

        weigh(_TRIAL)
        log_weight, parameters = weigh(count)
    states = walk(log_weight, request.chains, rng)[:, warmup:]
    accepted = states == np.arange(count).reshape(request.chains, -1)[:, warmup:]
    draws = {name: values[states] for name, values in parameters.items()}
    return Run("independence", draws, {"acceptance_rate": accepted * 1.0}, warmup)


def _in_batches(function: Callable, numbers: list, size: int, z: np.ndarray) -> Any:
    padded, pieces = np.resize(z, (-(-len(z) // size), size, z.shape[1])), []
    with progress_bar("Proposals", len(padded), "batch") as bar:
        for batch in padded:
            pieces.append(jax.tree.map(np.asarray, function(numbers, batch)))
            bar.update()
    return jax.tree.map(lambda *each: np.concatenate(each)[: len(z)], *pieces)


def _fit_proposal(
    gradients: Callable, mean: np.ndarray, root: np.ndarray, rng: np.random.Generator
) -> tuple:
    """Regress the gradients on draws from the proposal: the slope is the precision. Repeat."""
    size = len(mean)
    for _ in range(12):
        half = np.linalg.qr(rng.standard_normal((max(4 * size // 3, 32), size))).Q
        z = np.vstack([half, -half]) * len(half) ** 0.5
        found = gradients(mean + z @ root.T) @ root
        if not np.isfinite(found).all():
            break
        precision = z.T @ found / len(z)
        values, vectors = np.linalg.eigh((precision + precision.T) / 2)
        widen = vectors / np.sqrt(values.clip(0.02))
        step = -found.mean(axis=0) @ widen
        length = np.linalg.norm(step)
        root = root @ widen
        mean = mean + root @ step * min(1, 30 / (length + 1e-300))
        if length < 1 and np.abs(np.log(values.clip(0.02))).max() < 0.5:
            return mean, root
    raise Unsuited("no normal distribution fits it")


def _propose(rng: np.random.Generator, count: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Standard normal draws mixed with wide Student-t ones, and their log density."""
    stretch = _WIDE_SCALE * np.sqrt(_WIDE_DF / rng.chisquare(_WIDE_DF, count))
    z = (
        rng.standard_normal((count, size))
        * np.where(rng.random(count) < _WIDE_SHARE, stretch, 1)[:, None]
    )
    squares, spread = (z * z).sum(axis=1), _WIDE_DF * _WIDE_SCALE**2
    normal = -0.5 * (squares + size * np.log(2 * np.pi))
    wide = (
        gammaln((_WIDE_DF + size) / 2) - gammaln(_WIDE_DF / 2) - size / 2 * np.log(np.pi * spread)
    )
    wide = wide - (_WIDE_DF + size) / 2 * np.log1p(squares / spread)
    return z, np.logaddexp(normal + np.log1p(-_WIDE_SHARE), wide + np.log(_WIDE_SHARE))


def _require_even(log_weight: np.ndarray) -> None:
    weights = np.sort(np.exp(log_weight - logsumexp(log_weight))) * len(log_weight)
    # The mean, over all pairs, of the smaller weight is the expected acceptance rate.
    acceptance = 2 * weights @ (np.arange(len(weights))[::-1] + 0.5) / len(weights) ** 2
    if not acceptance >= LEAST_ACCEPTANCE:
        raise Unsuited(f"only {acceptance:.0%} of its proposals would be accepted")
    if weights[-1] > MOST_WEIGHT:
        raise Unsuited("its tails are heavier than the proposal's")
