"""The marginal engine: independence Metropolis on the variances, and then the rest exactly."""

import numpy as np

from probreg.engines.metropolis import thinned_walk
from probreg.engines.mixed import proposal
from probreg.engines.mixed.posterior import Hyperposterior
from probreg.engines.run import Request, Run, Unsuited

_WARMUP, _MOST_SLOWNESS = 25, 60
_SPARE = 2e8  # nanoseconds that may go on more proposals than mixing needs
_WANTED, _NEEDED = 1.3, 3.0  # autocorrelation times after thinning


def sample(posterior: Hyperposterior, request: Request, effort: int = 1) -> Run:
    """`effort` multiplies the proposals, both for adapting and for each draw."""
    rng, marginal = np.random.default_rng(request.seed), posterior.marginal
    size = len(posterior.start)
    count = effort * int(np.clip(_SPARE / 4 / marginal.cost, 100 * size, 500 * size))
    mixture, slow = proposal.adapt(
        lambda x: posterior.evaluate(x)[0], posterior.modes(), rng, count
    )
    if slow > _MOST_SLOWNESS:
        raise Unsuited(f"no simple proposal fits the posterior of its {size} variance parameters")
    warmup = _WARMUP if request.warmup is None else request.warmup
    kept = request.chains * (warmup + request.draws)
    # Beyond what the estimate of slowness says, since rare states hold a chain longest.
    thin = effort * int(
        np.clip(
            _SPARE / marginal.cost / kept, np.ceil(slow / _NEEDED), np.ceil(1.5 * slow / _WANTED)
        )
    )
    x = mixture.draw(rng, kept * thin)
    density, dense = posterior.evaluate(x, rng.standard_normal((len(x), marginal.size)))
    log_weights = density - mixture.log_density(x)
    at, rate = thinned_walk(log_weights, request.chains, warmup, thin, rng)
    sites = posterior.sites(x[at.ravel()], dense[at.ravel()])
    by_chain = {name: each.reshape(*at.shape, *each.shape[1:]) for name, each in sites.items()}
    return Run("marginal", by_chain, {"acceptance_rate": rate}, warmup, thin)
