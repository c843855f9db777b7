"""Restricted or plain maximum likelihood, with sigma and the coefficients profiled out."""

from typing import NamedTuple

import numpy as np

from probreg.design.design import Design
from probreg.engines.likelihood import Maximum
from probreg.engines.mixed import newton
from probreg.engines.mixed.identified import require_identified, require_known_shape
from probreg.engines.mixed.marginal import Factored, Marginal
from probreg.engines.mixed.profile import Profile
from probreg.engines.mixed.shaped import ShapedMarginal
from probreg.formula.noise import Shape
from probreg.priors.variances import blocks_of

_NOISELESS = 26  # as x: an sd of about 1e11 times the noise


class Variances(NamedTuple):
    """The relative roots, and how what rests on them moves by one standard error.

    The moves have one entry for each independent direction of the estimates' error. They give
    Satterthwaite's degrees of freedom for any combination of coefficients, effects and noise.

    Attributes
    ----------
    of_coefficients : (directions, p, p)
        Of the coefficients' covariance, in coordinates in which that is the identity.
    of_groups, of_noise
        Of each grouping's covariance, and of σ².
    widening
        Multiplies the root of the unpenalised coefficients' covariance, given the variances.
    """

    roots: list[np.ndarray]
    of_coefficients: np.ndarray
    of_groups: list[np.ndarray]
    of_noise: np.ndarray
    reml: bool
    sigma_ml: float
    widening: np.ndarray | None = None


def maximum(design: Design, reml: bool) -> tuple[Maximum, Variances]:
    marginal = even = Marginal(design, design.fixed.rank.kept_coefficients)
    even.require_noise()
    if design.formula.models_noise:
        marginal = ShapedMarginal(design, even.fixed)
    profile = Profile(marginal)
    profile, restricted = profile.polished(True, profile.best(True))
    if restricted.x[profile.on_diagonal].max(initial=0) > _NOISELESS:
        raise marginal.no_noise()
    # Average-information steps stop sooner, where a flat direction still seems a little curved.
    is_flat = np.linalg.norm(restricted.root) > (1 if profile.has_gradient else newton.WIDEST / 4)
    if design.formula.is_mixed and (is_flat or marginal.is_cheap):
        require_identified(Profile(even))
    if isinstance(marginal, ShapedMarginal):
        require_known_shape(marginal, profile, restricted)
    by_ml, plain = profile, profile.best(False, restricted)
    if not reml or marginal.is_cheap:
        by_ml, plain = profile.polished(False, plain)
    sigma_ml = _at(by_ml, False, plain.x).sigma
    profile, found = (profile, restricted) if reml else (by_ml, plain)
    found = profile.refined(reml, found)
    x = profile.settled(reml, found)
    points = x + newton.STEP * np.vstack([0 * x, found.root.T, -found.root.T])
    moved = [_at(profile, reml, each) for each in points]
    roots, factored, sigma, root = moved[0]

    def moves(values: list[np.ndarray]) -> np.ndarray:
        ahead, behind = np.split(np.array(values)[1:], 2)
        with_sigma = values[0] * (2 / profile.df(reml)) ** 0.5 * design.has_scale
        return np.concatenate([(ahead - behind) / (2 * newton.STEP), [with_sigma]])

    whiten = np.linalg.pinv(root, 1e-14)
    variances = Variances(
        roots[: len(roots) - design.formula.models_noise],
        moves([(own := whiten @ each.root) @ own.T for each in moved]),
        [
            moves([each.sigma**2 * each.roots[at][0] @ each.roots[at][0].T for each in moved])
            for at in range(len(design.groups))
        ],
        moves([np.array(each.sigma**2) for each in moved]),
        reml,
        sigma_ml if reml else sigma,
    )
    parameters = {"sigma": sigma}
    for block in blocks_of(design):
        own = block.basis @ roots[block.root][:, block.columns, block.columns]
        parameters |= {name: float(each[0]) for name, each in block.reported(sigma * own).items()}
    beta = marginal.coefficients(marginal.scaled(roots, factored.solve())[0])
    best = Maximum(
        "reml" if reml else "ml", beta, marginal.to_beta @ root, parameters, -plain.value
    )
    if not design.formula.models_noise:
        return best, variances
    shape = Shape(roots[-1][0, :-1], float(roots[-1][0, -1]))
    own = np.pad(found.root[~profile.of_roots], ((0, int(not design.series)), (0, 1)))
    return best._replace(
        parameters=parameters | design.noise_parameters(sigma, shape),
        shape=shape,
        noise_root=np.vstack([variances.of_noise / (2 * sigma**2), own]),
    ), variances


class _At(NamedTuple):
    """`root` is of the covariance of the design's columns' unknowns."""

    roots: list[np.ndarray]
    factored: Factored
    sigma: float
    root: np.ndarray


def _at(profile: Profile, reml: bool, x: np.ndarray) -> _At:
    marginal, roots = profile.marginal, profile.roots(x[None])
    factored = profile.factor(x)
    sigma = float(factored.sse[0] / profile.df(reml)) ** 0.5 if marginal.design.has_scale else 1.0
    return _At(roots, factored, sigma, sigma * marginal.root_of_columns(roots, factored))
