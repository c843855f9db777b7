"""Any family's likelihood, by Newton's method on its NumPyro distribution. Imports JAX."""

from collections.abc import Iterator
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

_CANDIDATES, _PILOT_WIDTH = 32, 10.0


class _Rows(NamedTuple):
    """The linear predictor is `basis @ b + offset`. The parameters follow b, unconstrained."""

    basis: np.ndarray
    offset: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    priors: tuple[Distribution, ...]
    unit: float  # of b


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
    @property
    def _is_plain(self) -> bool:
        return self.family.link == "identity"

    def _guesses(self) -> Iterator[tuple[np.ndarray, float]]:
        """What the linear predictor may be like, less its offset, and its unit if it is."""
        y, offset = self.block.y, self.block.offset
        inside = (y + y.mean()) / 2  # as a link may be infinite at y
        with np.errstate(all="ignore"):
            guesses = [(LINKS[self.family.link].apply(inside), 1.0)]
            if self._is_plain:
                # The distribution may apply a link of its own. At a logit of exactly zero,
                # NumPyro's gradient is wrong.
                guesses = [
                    (y, (y - offset).std() or 1.0),
                    (np.log(inside), 1.0),
                    (0 * y + 1e-9, 1.0),
                ]
        for linked, unit in guesses:
            linear = np.where(np.isfinite(linked), linked - offset, 1e-9)
            yield linear, unit
            yield np.full_like(y, linear.mean()), unit  # a line may leave the location's range

    def _setup(self, Q: np.ndarray) -> tuple[_Rows, np.ndarray]:
        """The best of many starts, and the rows with b in its unit."""
        family, block = self.family, self.block
        root_weights, spread = np.sqrt(block.weights / block.weights.mean()), block.y.std() or 1.0
        priors = [
            family.default_prior(name) or Exponential(1 / spread) for name in family.parameters
        ]
        basis = Q / root_weights[:, None] * len(Q) ** 0.5
        rows = _Rows(basis, block.offset, block.y, block.weights, tuple(priors), 1.0)
        guesses, units = zip(*self._guesses(), strict=True)
        fits = (np.array(guesses) * root_weights) @ Q / len(Q) ** 0.5
        rng = np.random.default_rng(0)
        free = rng.normal(0, 2, (_CANDIDATES, len(priors)))
        free += np.log(spread) * rng.integers(-1, 2, free.shape)
        candidates = np.column_stack(
            [fits.repeat(_CANDIDATES, axis=0), np.tile(free, (len(fits), 1))]
        )
        heights, possible = map(np.asarray, _at_each(family, rows, candidates))
        if not np.isfinite(heights).any():
            at, outcome = possible.argmin(), self.design.formula.outcome.label
            raise ProbregError(
                f"The outcome {outcome!r} has the value {block.y[at]:g} in row {block.labels[at]}, "
                f"which is impossible under the {family.label} family. Correct such values, or "
                "use a family, link and priors that allow them."
            )
        best = np.where(np.isfinite(heights), heights, -np.inf).argmax()
        start, unit = candidates[best], float(units[best // _CANDIDATES])
        start[: Q.shape[1]] /= unit
        return rows._replace(basis=basis * unit, unit=unit), start

    def _climb(self, rows: _Rows, x: np.ndarray, steadied: bool) -> tuple[np.ndarray, Derivatives]:
        return newton(partial(_derivatives, self.family, rows, x, steadied), x)

    @cached_property
    def _steadied(self) -> tuple[_Rows, np.ndarray, Derivatives]:
        # With too few rows for the coefficients, the pilot fit is the intercept alone.
        Q = self.Q if self.has_rows_to_spare else self.Q[:, : self.design.formula.intercept]
        with jax.enable_x64(True):
            rows, start = self._setup(Q)
            return rows, *self._climb(rows, start, True)

    def working_response(self) -> np.ndarray:
        rows, x, found = self._steadied
        scores = found.extra[0]
        information = np.mean(scores**2 / rows.weights) or 1.0
        return rows.basis @ x[: rows.basis.shape[1]] + scores / (information * rows.weights)

    def find_pilot(self) -> Pilot:
        block, parameters = self.block, self._steadied[2].extra[1]
        reduced = reduce_arrays(
            block.X, self.working_response(), block.weights, self.design.formula.intercept
        )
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
        unit = rows.unit * weights.sum() ** 0.5
        to_beta = self.design.rank.inverse_with_intercept * unit
        parameters = {name: float(found.extra[1][name]) for name in self.family.parameters}
        return Maximum(
            "newton", to_beta @ x[:k], to_beta @ root[:k], parameters, -found.value, root[k:]
        )
