"""The log density of a posterior's draws under the priors that someone chose.

A learned hierarchy's lower levels, such as group effects given their sd, are part of the model, and
are left out.
"""

import numpy as np

from probreg.fits.posterior import Posterior
from probreg.priors.independent import Independent
from probreg.priors.mixture import Shrinkage
from probreg.priors.noise import LOG_SIGMA
from probreg.support.errors import ProbregError


def log_prior(fit: Posterior) -> np.ndarray:
    """(draws,), up to a constant. It loads JAX only for the user's own distributions."""
    problem, count = fit.problem, len(fit.plausible)
    sites = {name: each.reshape(count, *each.shape[2:]) for name, each in fit.run.sites.items()}
    found, centre = _of_slopes(fit, sites), problem.joint.intercept
    if centre is not None and centre.scale is not None:
        height = sites["beta"] @ np.append(1, centre.predictor_means)
        found -= ((height - centre.center) / centre.scale) ** 2 / 2
    priors = {name: problem.prior_of(name) for name in fit.family.parameters if name in sites}
    for spread in problem.spreads:
        priors |= dict(zip(spread.sd_sites, spread.priors, strict=True))
    if problem.correlation_prior:
        priors[problem.correlation_prior.site] = problem.correlation_prior.prior
    # A default's 1 / sigma is only a choice of scale, so it is taken on the log.
    for name, prior in priors.items():
        is_scale_free = name == "sigma" and not fit.has_own_prior(name)
        found += 0 if is_scale_free else prior.log_density(sites[name])
    if problem.log_sigma_prior and LOG_SIGMA in sites:
        found += problem.log_sigma_prior.log_density(sites[LOG_SIGMA])
    return found


def _of_slopes(fit: Posterior, sites: dict[str, np.ndarray]) -> np.ndarray:
    joint = fit.problem.joint
    slopes, beta = joint.slopes, sites["beta"][:, int(joint.intercept is not None) :]
    if isinstance(slopes, Shrinkage) and slopes.lam is None:
        return np.array(slopes.tau.log_density(sites["tau"]))
    if not isinstance(slopes, Independent | Shrinkage):
        raise ProbregError("The prior is a function. Use ArviZ's `psense_summary` on `fit.idata`.")
    theta = sites["_effects"] if "_effects" in sites else slopes.coding.to_theta(beta)[0]
    if isinstance(slopes, Shrinkage):
        sizes = np.abs(theta) if fit.prior.has_corner else theta**2
        return -slopes.lam * sizes.sum(axis=1) / (2 * sites["sigma"] ** 2)  # type: ignore[operator]
    at = slopes.normal
    found = -(((theta[:, at] - slopes.loc[at]) / slopes.scale[at]) ** 2).sum(axis=1) / 2
    for at, prior in (*slopes.others, *slopes.bounded):
        from probreg.priors.densities import log_prob_or_minus_infinity
        from probreg.support.lazy import jax

        with jax.enable_x64(True):
            found += np.asarray(log_prob_or_minus_infinity(prior, theta[:, at])).sum(axis=1)
    return found
