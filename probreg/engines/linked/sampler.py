"""Independence Metropolis for a family with a link, under normal priors. It needs no JAX.

The first proposal is the normal at the posterior's peak. Where that fits badly and the parameters
are few, a mixture is adapted to the posterior, and the chain is thinned.
"""

import numpy as np
from scipy.linalg import block_diag
from scipy.special import softmax

from probreg.engines.linked.newton import Surface
from probreg.engines.metropolis import MOST_WEIGHT, thinned_walk
from probreg.engines.mixed import proposal
from probreg.engines.mixed.newton import Minimum
from probreg.engines.mixed.proposal import Mixture, slowness
from probreg.engines.run import Request, Run, Unsuited
from probreg.support.errors import ProbregError
from probreg.support.parallel import map_with_progress, one_blas_thread

_WARMUP, _TRIAL, _BATCH = 25, 256, 128
_CLOSE, _MOST_SLOWNESS, _MOST_ADAPTED = 1.6, 12.0, 40
_SPARE_CELLS = 1e7  # rows × proposals that may go on more than mixing needs


def sample(surface: Surface, to_beta: np.ndarray, request: Request) -> Run:
    rng, peak, (n, p) = np.random.default_rng(request.seed), surface.climb(), surface.basis.shape
    root = surface.root(surface.slopes(surface.linear(peak.b), peak.logs).curvature)
    root = block_diag(root, surface.best_size(peak).root) if len(peak.logs) else root
    centre, size = np.append(peak.b, peak.logs), len(root)

    def log_density(z: np.ndarray) -> np.ndarray:
        def of_batch(x: np.ndarray) -> np.ndarray:
            with np.errstate(all="ignore"):
                return surface.log_density(x[:, :p], x[:, p:])

        batches = np.array_split(centre + z @ root.T, -(-len(z) // _BATCH))
        with one_blas_thread():
            found = np.concatenate(map_with_progress("Proposals", of_batch, batches))
        return np.where(np.isfinite(found), found, -np.inf)

    wide = np.array([1, 1.2])[:, None, None] * np.eye(size)
    mixture = Mixture(np.array([0.94, 0.06]), np.zeros((2, size)), wide, np.array([1e6, 4]))
    warmup = _WARMUP if request.warmup is None else request.warmup
    kept = request.chains * (warmup + request.draws)
    z = mixture.draw(rng, _TRIAL)
    slow = slowness(log_density(z) - mixture.log_density(z))
    for is_adapted in (False, True):
        if is_adapted:
            if size > _MOST_ADAPTED:
                break
            start = Minimum(np.zeros(size), 0.0, np.eye(size))
            mixture, slow = proposal.adapt(log_density, [start], rng, 300 * size + 500)
        if slow > (_MOST_SLOWNESS if is_adapted or size > _MOST_ADAPTED else 2 * _CLOSE):
            continue
        thin = int(np.clip(_SPARE_CELLS / n / kept, np.ceil(slow / _CLOSE), np.ceil(2 * slow)))
        z = mixture.draw(rng, kept * thin)
        log_weights = log_density(z) - mixture.log_density(z)
        # A large weight shows mass that the proposal seldom reaches.
        if softmax(log_weights).max() * len(z) > MOST_WEIGHT * thin:
            continue
        at, rate = thinned_walk(log_weights, request.chains, warmup, thin, rng)
        x = centre + z[at] @ root.T
        sites = {"beta": x[..., :p] @ to_beta.T}
        for name in surface.family.parameters:
            sites[name] = np.exp(surface.sizes(x[..., p:].reshape(-1, 1))[0]).reshape(x.shape[:2])
        return Run("independence", sites, {"acceptance_rate": rate}, warmup, thin)
    raise Unsuited("no simple proposal fits its posterior")


def improper(error: ProbregError) -> ProbregError:
    cause = str(error).partition(" A coefficient would")[0]
    return ProbregError(
        f"{cause} Under a flat prior the posterior is then improper. Use the default prior, or "
        "give every coefficient a proper one."
    )
