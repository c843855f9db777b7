"""A reparameteriser that gives a program coordinates in which its posterior is nearly normal.

It changes nothing in the model. The coordinates are those that would be exactly standard normal
if the working response had Gaussian noise and the slopes had a normal prior.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from jax.scipy.linalg import solve_triangular
from numpyro import handlers
from numpyro.distributions import Distribution, constraints

from probreg.engines.mixed.whitening import GroupWhitening
from probreg.linalg.conditional import Conditional
from probreg.priors.base import CentredIntercept, JointPrior
from probreg.priors.densities import Coefficients, Density, Effects, can_draw, with_intercept
from probreg.priors.independent import Independent
from probreg.priors.noise import LOG_SIGMA, SCALE
from probreg.program import Program, Smooth, Varying

SLOPES, INTERCEPT, PREFIX = "_white_slopes", "_white_intercept", "_white_"
NOISE, BOUNDED = PREFIX + "log_sigma", PREFIX + "bounded"
_MOST_JOINTLY_WHITENED = 40


class Affine(Protocol):
    def forward(self, z: Array) -> Array: ...
    def inverse(self, value: Array) -> Array: ...
    def log_jacobian(self) -> Array: ...


class _Jointly(NamedTuple):
    """theta = scale · L⁻ᵀ (shift + z): the posterior given every scale."""

    scale: Array
    L: Array
    shift: Array

    def forward(self, z: Array) -> Array:
        return self.scale * solve_triangular(self.L.T, self.shift + z)

    def inverse(self, value: Array) -> Array:
        return self.L.T @ (value / self.scale) - self.shift

    def log_jacobian(self) -> Array:
        return jnp.log(self.scale / self.L.diagonal()).sum()


class _Singly(NamedTuple):
    mean: Array
    sd: Array

    def forward(self, z: Array) -> Array:
        return self.mean + self.sd * z

    def inverse(self, value: Array) -> Array:
        return (value - self.mean) / self.sd

    def log_jacobian(self) -> Array:
        return jnp.log(self.sd).sum()


class _Triangular(NamedTuple):
    mean: Array | np.ndarray
    L: Array | np.ndarray

    def forward(self, z: Array) -> Array:
        return self.mean + jnp.dot(self.L, z)

    def inverse(self, value: Array) -> Array:
        return solve_triangular(self.L, value - self.mean, lower=True)

    def log_jacobian(self) -> Array:
        return jnp.log(self.L.diagonal()).sum()


class _White(Density):
    def sample(self, key: Array | None, sample_shape: tuple[int, ...] = ()) -> Array:
        # Given draws of beta, NumPyro runs the program without this site's value, and replaces
        # whatever follows from it. Its initialisers ask for several draws, and expect the error.
        if key is None or (self.draw is None and not sample_shape):
            return jnp.full(self.event_shape, jnp.nan)
        return super().sample(key, sample_shape)


def _sample_through(name: str, prior: Distribution, affine: Affine) -> Array:
    """Draw from the prior, through a site whose distribution is the prior's under that map."""
    if prior.event_shape == (0,):
        return jnp.zeros(0)
    white = _White(
        lambda z: prior.log_prob(affine.forward(z)) + affine.log_jacobian(),
        (lambda key: affine.inverse(prior.sample(key))) if can_draw(prior) else None,
        constraints.independent(constraints.real, len(prior.event_shape)),
        prior.event_shape,
    )
    return affine.forward(numpyro.sample(name, white))


@dataclass(frozen=True, eq=False)
class Whitened:
    """`plain` under `handlers.reparam`, so that `beta` is a deterministic site.

    `working` is the coded reduction's matrix, if each slope has its own scale; `noise` is a rough
    sigma.
    """

    plain: Program
    conditional: Conditional | None
    working: np.ndarray | None
    noise: float
    intercept: CentredIntercept | None
    groups: GroupWhitening | None

    @classmethod
    def of(
        cls,
        plain: Program,
        noise: float,
        seeing: JointPrior | None = None,
        groups: GroupWhitening | None = None,
    ) -> "Whitened":
        """`seeing` is the prior, bound to the data as they are with any groups integrated out."""
        joint = seeing or plain.fixed.prior
        slopes = joint.slopes
        conditional = slopes.conditional if slopes.variances in ("fixed", "global") else None
        working = slopes.coded.R if slopes.variances == "local" else None
        return cls(plain, conditional, working, noise, joint.intercept, groups)

    def __call__(self, observed: bool = True) -> None:
        """Condition on the outcome or, with `observed=False`, simulate it."""

        def replacing(draw: Callable[[Distribution, Array], Array]) -> Callable:
            def reparameterise(name: str, prior: Distribution, obs: None) -> tuple[None, Array]:
                noise, site = self.plain.fixed.noise, seen.get(SCALE, seen.get("sigma"))
                return None, draw(prior, jnp.asarray(site["value"] if noise is None else noise))

            return reparameterise

        def effects(term: Varying | Smooth, prior: Effects, sigma: Array) -> Array:
            groups: GroupWhitening = self.groups  # type: ignore[assignment]
            sigma = sigma if self.plain.fixed.noise is None else jnp.asarray(groups.noise)
            affine = groups.affine(self.plain, term, prior.root, sigma, seen)
            return _sample_through(PREFIX + term.site, prior, affine)

        sites: dict[str, Callable] = {
            "beta": self._beta,
            "_effects": self._theta,
            "_centred_intercept": self._centre,
        }
        sites |= {term.site: partial(effects, term) for term in self.plain.penalised}
        config = {name: replacing(draw) for name, draw in sites.items()}
        if self.groups and self.groups.log_sigma:
            affine = _Triangular(*self.groups.log_sigma)
            config[LOG_SIGMA] = lambda _, prior, obs: (None, _sample_through(NOISE, prior, affine))
        with handlers.trace() as seen, handlers.reparam(config=config):
            self.plain(observed)

    def _beta(self, prior: Coefficients, sigma: Array) -> Array:
        joint = self.plain.fixed.prior
        slopes = joint.slopes.coding.to_slopes(self._theta(prior.theta, sigma))
        if joint.intercept is None:
            return slopes
        centre = self._centre(prior.centre, sigma)
        return with_intercept(centre, slopes, joint.intercept.predictor_means)

    def _centre(self, prior: Distribution, sigma: Array) -> Array:
        given = self.intercept.given(sigma)  # type: ignore[union-attr,arg-type]
        return _sample_through(INTERCEPT, prior, _Singly(*given))  # type: ignore[arg-type]

    def _theta(self, prior: Distribution, sigma: Array) -> Array:
        slopes = self.plain.fixed.prior.slopes
        if self.working is not None:
            return _sample_through(SLOPES, prior, self._given_scales(prior.variance**0.5, sigma))
        if self.conditional is None:
            return numpyro.sample(f"{PREFIX}theta", prior)
        if isinstance(slopes, Independent) and slopes.bounded:
            return self._with_bounds(slopes, self.conditional, prior, sigma)
        gamma = prior.variance[0] ** 0.5 if slopes.variances == "global" else 1.0
        return _sample_through(SLOPES, prior, self.conditional.whitening(sigma, gamma, jnp))

    def _with_bounds(
        self, slopes: Independent, conditional: Conditional, prior: Distribution, sigma: Array
    ) -> Array:
        """Bounded slopes keep sites of their own, and the rest are whitened given those."""
        theta, free = jnp.zeros(slopes.coding.size), slopes.free
        for number, (at, own) in enumerate(slopes.bounded):
            own = own.expand([len(at)]).to_event(1)
            draw = (
                None
                if isinstance(own.base_dist, numpyro.distributions.ImproperUniform)
                else own.sample
            )
            site = _White(own.log_prob, draw, own.support, own.event_shape)
            theta = theta.at[at].set(numpyro.sample(f"{BOUNDED}{number}", site))
        rest = Density(
            lambda values: slopes.log_prob(theta.at[free].set(values), with_bounded=False),
            (lambda key: prior.sample(key)[free]) if can_draw(prior) else None,
            constraints.real_vector,
            (len(free),),
        )
        held = jnp.delete(theta, free, assume_unique_indices=True)
        whitening = conditional.whitening(sigma, 1.0, jnp, held)
        return theta.at[free].set(_sample_through(SLOPES, rest, whitening))

    def _given_scales(self, scale: Array, sigma: Array) -> Affine:
        X, y = self.working[:, :-1], self.working[:, -1]  # type: ignore[index]
        if len(scale) > _MOST_JOINTLY_WHITENED:  # a factorisation per gradient would cost too much
            # Non-centred where the prior rules, and centred where the data do.
            sd = scale / jnp.sqrt(1 + (scale / self.noise) ** 2 * (X**2).sum(axis=0))
            return _Singly(jnp.zeros(()), sd)
        A = X * (scale / sigma)
        gram = A.T @ A
        # Any factor is a valid whitening, so the diagonal can be padded against rounding.
        L = jnp.linalg.cholesky(gram + jnp.diag(1 + 1e3 * jnp.finfo(A.dtype).eps * gram.diagonal()))
        return _Jointly(scale, L, solve_triangular(L, A.T @ y / sigma, lower=True))
