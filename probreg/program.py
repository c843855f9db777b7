"""The model, written once. Every engine is tested against this program."""

from dataclasses import dataclass
from typing import Any

from probreg.families import Family
from probreg.priors.base import JointPrior
from probreg.support.lazy import jnp, numpyro


@dataclass(frozen=True, eq=False)
class Program:
    """y = X beta + offset + noise, as a NumPyro model.

    The prior draws beta in whitened coordinates, where the posterior is close to a standard
    normal. That changes nothing in the model, and lets stock NUTS sample it well. Sites whose
    names start with an underscore hold such working coordinates.
    """

    prior: JointPrior
    family: Family
    X: Any
    y: Any
    offset: Any = 0.0
    weights: Any = 1.0
    unseen_rows: Any = 0.0

    def __call__(self, observed: bool = True) -> None:
        """Condition on the outcome or, with `observed=False`, simulate it."""
        sigma = numpyro.sample("sigma", self.prior.sigma.distribution())
        beta = numpyro.deterministic("beta", self.prior.coefficients(sigma))

        mean = jnp.dot(self.X, beta) + self.offset
        outcome = self.family.distribution(mean, sigma / jnp.sqrt(self.weights))
        with numpyro.plate("row", len(self.y)):
            numpyro.sample("y", outcome, obs=self.y if observed else None)

        # Given the QR reduction in place of the rows, the other rows have residuals of zero.
        numpyro.factor("_unseen_rows", -self.unseen_rows * jnp.log(sigma))
