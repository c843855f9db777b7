"""Any family's likelihood, by Newton's method on its NumPyro distribution. Imports JAX."""

from functools import cached_property, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import Distribution, Exponential, biject_to

from probreg.engines.likelihood import Likelihood, Maximum, Pilot
from probreg.engines.optimise import Derivatives, newton
from probreg.families import Family
from probreg.families.links import LINKS
from probreg.linalg.reduction import Reduction, reduce_arrays
from probreg.priors.base import OutcomeScales
from probreg.support.errors import ProbregError

_CANDIDATES, _PILOT_WIDTH = 96, 10.0


class _Rows(NamedTuple):
    """The linear predictor is `basis @ b + offset`. The parameters follow b, unconstrained."""

    basis: np.ndarray
    offset: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    priors: tuple[Distribution, ...]


def _parameters(family: Family, rows: _Rows, x: Array) -> dict[str, Array]:
    free = zip(family.parameters, rows.priors, x[rows.basis.shape[1] :], strict=True)
    return {name: biject_to(prior.support)(value) for name, prior, value in free}


def _by_row(family: Family, rows: _Rows, x: Array, shift: Array | float = 0.0) -> Array:
    linear = rows.basis @ x[: rows.basis.shape[1]] + rows.offset + shift
    found = family.at(linear, rows.weights, **_parameters(family, rows, x))
    return jnp.where(found.support(rows.y), found.log_prob(rows.y), -jnp.inf)


@partial(jax.jit, static_argnums=0)
def _at_each(family: Family, rows: _Rows, candidates: Array) -> tuple[Array, Array]:
    """Each candidate's log likelihood, and which rows any of them finds possible."""

    def one(possible: Array, x: Array) -> tuple[Array, Array]:
        density = _by_row(family, rows, x)
        return possible | jnp.isfinite(density), density.sum()

    return jax.lax.scan(one, jnp.zeros(len(rows.y), bool), candidates)[::-1]


@partial(jax.jit, static_argnums=0)
def _derivatives(family: Family, rows: _Rows, centre: Array, steadied: Array, x: Array) -> tuple:
    """Of minus the log likelihood and, if `steadied`, of weak priors that give it a minimum."""
    k = rows.basis.shape[1]

    def loss(x: Array) -> Array:
        prior = -0.5 * jnp.sum(((x - centre)[:k] / _PILOT_WIDTH) ** 2)
        for each, free in zip(rows.priors, x[k:], strict=True):
            value = (transform := biject_to(each.support))(free)
            prior += each.log_prob(value) + transform.log_abs_det_jacobian(free, value)
        return -_by_row(family, rows, x).sum() - jnp.where(steadied, prior, 0)

    scores = jax.grad(lambda shift: _by_row(family, rows, x, shift).sum())(jnp.zeros(len(rows.y)))
    return (
        *jax.value_and_grad(loss)(x),
        jax.hessian(loss)(x),
        (scores, _parameters(family, rows, x)),
    )


class General(Likelihood):
    @cached_property
    def _rough(self) -> tuple[np.ndarray, float]:
        """The outcome on the linear predictor's scale, less its offset, and its spread there."""
        y = self.block.y
        with np.errstate(all="ignore"):  # halfway to the mean, as the link may be infinite at y
            linked = LINKS[self.family.link].apply(y if self._is_plain else (y + y.mean()) / 2)
        linked = np.where(np.isfinite(linked), linked - self.block.offset, 0)
        return linked, float(linked.std() if self._is_plain else 1) or 1.0

    @property
    def _is_plain(self) -> bool:
        return self.family.link == "identity"

    def _setup(self, Q: np.ndarray) -> tuple[_Rows, np.ndarray]:
        """The rows, with b in units of that spread, and the best of many starts."""
        (linked, unit), family, block = self._rough, self.family, self.block
        root_weights = np.sqrt(block.weights / block.weights.mean())
        basis = Q / root_weights[:, None] * (len(Q) ** 0.5 * unit)
        priors = [family.default_prior(name) or Exponential(1 / unit) for name in family.parameters]
        rows = _Rows(basis, block.offset, block.y, block.weights, tuple(priors))
        # The distribution may apply a link of its own, so zero is tried too.
        fits = (linked * root_weights) @ Q / (len(Q) ** 0.5 * unit) * np.array([[1], [1], [0]])
        rng = np.random.default_rng(0)
        free = rng.normal(0, 2, (_CANDIDATES, len(priors)))
        free += np.log(unit) * rng.integers(-1, 2, free.shape)
        candidates = np.column_stack([np.resize(fits, (_CANDIDATES, Q.shape[1])), free])
        heights, possible = map(np.asarray, _at_each(family, rows, candidates))
        if not np.isfinite(heights).any():
            at, outcome = possible.argmin(), self.design.formula.outcome.label
            raise ProbregError(
                f"The outcome {outcome!r} has the value {block.y[at]:g} in row {block.labels[at]}, "
                f"which is impossible under the {family.label} family. Correct such values, or "
                "use a family, link and priors that allow them."
            )
        return rows, candidates[np.where(np.isfinite(heights), heights, -np.inf).argmax()]

    def _climb(self, rows: _Rows, x: np.ndarray, steadied: bool) -> tuple[np.ndarray, Derivatives]:
        return newton(partial(_derivatives, self.family, rows, x, steadied), x)

    @cached_property
    def _steadied(self) -> tuple[_Rows, np.ndarray, Derivatives]:
        # With too few rows for the coefficients, the pilot fit is the intercept alone.
        Q = self.Q if self.has_rows_to_spare else self.Q[:, : self.design.formula.intercept]
        with jax.enable_x64(True):
            rows, start = self._setup(Q)
            return rows, *self._climb(rows, start, True)

    def find_pilot(self) -> Pilot:
        rows, x, found = self._steadied
        scores, parameters = found.extra
        information = np.mean(scores**2 / rows.weights) or 1.0
        working = rows.basis @ x[: rows.basis.shape[1]] + scores / (information * rows.weights)
        reduced = reduce_arrays(self.block.X, working, rows.weights, self.design.formula.intercept)
        return Pilot(reduced, {name: float(value) for name, value in parameters.items()})

    def scales(self, working: Reduction) -> OutcomeScales:
        """Under a link, the linear predictor has no units."""
        found = OutcomeScales.of(working)
        return found if self._is_plain else found._replace(sd=1.0)

    def maximum(self) -> Maximum:
        with jax.enable_x64(True):
            rows, start = self._steadied[:2] if self.has_rows_to_spare else self._setup(self.Q)
            x, found = self._climb(rows, start, False)
        if not found.is_minimum:
            raise ProbregError(
                f"The {self.family.label} likelihood has no smooth maximum on these rows: a "
                "coefficient or parameter runs to the end of its range, or the density has a "
                "corner there. Use `sample()`."
            )
        k, weights = self.Q.shape[1], self.block.weights
        root = np.linalg.inv(np.linalg.cholesky(found.hessian)).T
        unit = self._rough[1] * weights.sum() ** 0.5
        to_beta = self.design.rank.inverse_with_intercept * unit
        parameters = {name: float(found.extra[1][name]) for name in self.family.parameters}
        return Maximum(
            "newton", to_beta @ x[:k], to_beta @ root[:k], parameters, -found.value, root[k:]
        )
