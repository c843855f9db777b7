"""Gibbs sampling for Gaussian noise under any Gaussian scale mixture prior.

An iteration costs nothing per row. Chains that haven't converged run twice as long, keeping every
second draw, until they have or the bound on work is reached.
"""

from dataclasses import replace

import numpy as np

from probreg.engines import convergence
from probreg.engines.gaussian import savings
from probreg.engines.gaussian.gibbs_runner import Runner
from probreg.engines.gaussian.gibbs_start import start
from probreg.engines.gaussian.kept import Kept
from probreg.engines.gaussian.mixture_solver import THREADED_WORK
from probreg.engines.run import Request, Run
from probreg.priors.base import JointPrior
from probreg.priors.mixture import Mixture
from probreg.support.parallel import one_blas_thread
from probreg.support.progress import progress_bar

MOST_THINNING = 64
MOST_WORK = 8e12  # floating-point operations, roughly
_WORK_PER_SLOPE = 20_000  # the equivalent of all that isn't a factorisation


def sample(prior: JointPrior, names: list[str], request: Request) -> Run:
    slopes = prior.slopes
    assert isinstance(slopes, Mixture)
    data, work = slopes.coded, savings.factoring_work(slopes)
    batches = 2 if work > THREADED_WORK or savings.may_sweep(slopes) else 1
    rng = np.random.default_rng(request.seed)
    with one_blas_thread(), progress_bar("Gibbs", request.draws * request.chains) as bar:
        runner = Runner(slopes, start(prior, request.chains, batches, rng, bar), bar)
        warmup = runner.warm_up(request.warmup)
        kept, thin = runner.collect(request.draws), 1
        while True:
            theta, sigma, tau, local = kept
            sites = prior.sites(theta, sigma, rng)
            sites |= {"tau": tau, **slopes.implied(sigma, tau)} if slopes.lam is None else {}
            run = Run("gibbs", sites | ({"_local": local} if local.size else {}), {}, warmup, thin)
            if not request.until_converged:
                return run
            labels, values = convergence.by_parameter(run.draws, names)
            worst = convergence.worst(values)
            enough = worst.r_hat <= convergence.MOST_R_HAT and worst.ess >= sigma.size / 10
            spent = (work + _WORK_PER_SLOPE * data.p) * thin * sigma.size
            if enough or np.isnan(worst.ess) or thin == MOST_THINNING or 2 * spent > MOST_WORK:
                break
            del sites, run, values
            runner.try_harder(kept)
            thin *= 2
            older = kept.take(slice(request.draws % 2 + 1, None, 2))
            newer = runner.collect(request.draws - older.tau.shape[1], thin)
            kept = Kept.joined([older, newer], axis=1)
    advice = "Ask for more `draws`, or remove nearly duplicate predictors."
    return replace(run, troubles=worst.troubles(labels, advice))
