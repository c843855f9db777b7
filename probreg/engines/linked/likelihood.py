"""The likelihood of a built-in family with a link: its maximum, and a pilot fit."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from probreg.engines.likelihood import Likelihood, Maximum, Pilot
from probreg.engines.linked.newton import LARGEST_SIZE, Peak, Surface
from probreg.engines.linked.separation import separation_error
from probreg.engines.robust.lad import weighted_gram
from probreg.families.linked import LOG_NORMAL, Linked
from probreg.linalg.reduction import Reduction, reduce_arrays
from probreg.priors.base import WIDTH, OutcomeScales
from probreg.priors.scalar import LogNormal


class LinkedLikelihood(Likelihood):
    family: Linked

    @cached_property
    def to_beta(self) -> np.ndarray:
        """From the coefficients b of orthogonal columns with a mean square of 1."""
        return self.design.rank.inverse_with_intercept * self.design.reduction.weight**0.5

    @cached_property
    def surface(self) -> Surface:
        block, kept = self.block, self.design.rank.kept_coefficients
        X = block.X if len(kept) == block.X.shape[1] else block.X[:, kept]
        basis = (self.to_beta.T @ X.T).T  # column by column, which keeps NumPy's inner loops long
        return Surface(self.family, basis, block.offset, block.y, block.weights)

    @cached_property
    def centre(self) -> float:
        """The intercept of a model with nothing else."""
        if not self.design.formula.intercept:
            return 0.0
        vague = np.array([[0.01, 0.0]])  # for an outcome that never leaves its edge
        alone = replace(self.surface, basis=np.ones((self.design.n, 1)), prior=vague)
        return float(replace(alone, size_prior=LogNormal(*LOG_NORMAL)).climb().b[0])

    @cached_property
    def steadied(self) -> tuple[Surface, Peak]:
        """Under priors like the defaults, which give it a peak."""
        basis, first = self.surface.basis, int(self.design.formula.intercept)
        # With too few rows for the coefficients, the pilot fit is the intercept alone.
        basis = basis if basis.shape[1] < self.design.n else basis[:, :first]
        prior = np.eye(basis.shape[1], basis.shape[1] + 1)
        prior[:first, -1] = self.centre * basis[0, :first]
        surface = replace(
            self.surface, basis=basis, prior=prior / WIDTH, size_prior=LogNormal(*LOG_NORMAL)
        )
        return surface, surface.climb()

    def working_response(self) -> np.ndarray:
        surface, peak = self.steadied
        score, _, information = surface.slopes(surface.linear(peak.b), peak.logs)
        typical = max(information.sum() / surface.weights.sum(), 1e-300)
        return surface.basis @ peak.b + score / (typical * surface.weights)

    def find_pilot(self) -> Pilot:
        block, intercept = self.block, self.design.formula.intercept
        working = reduce_arrays(block.X, self.working_response(), block.weights, intercept)
        return Pilot(working, self._sizes(*self.steadied))

    def _sizes(self, surface: Surface, peak: Peak) -> dict[str, float]:
        values = np.exp(surface.sizes(peak.logs[None])[0][0]).tolist()
        return dict(zip(self.family.parameters, values, strict=True))

    def scales(self, working: Reduction) -> OutcomeScales:
        """The linear predictor has no units."""
        return OutcomeScales.of(working)._replace(center=self.centre, sd=1.0)

    def as_least_squares(self) -> tuple[np.ndarray, np.ndarray] | None:
        surface, peak = self.steadied
        if len(peak.b) < len(self.to_beta):
            return None
        score, curvature, _ = surface.slopes(surface.linear(peak.b), peak.logs)
        precision = weighted_gram(surface.basis, curvature)
        precision += np.eye(len(precision)) * (1e-6 + 1e-13 * precision.diagonal().max())
        b = peak.b + np.linalg.solve(precision, score @ surface.basis)
        return np.linalg.cholesky(precision).T @ np.linalg.inv(self.to_beta), self.to_beta @ b

    @cached_property
    def peak(self) -> Peak:
        found = self.surface.climb()
        if found.escape is not None:
            raise separation_error(self.design, self.surface, self.block.X, found.escape)
        return found

    def maximum(self) -> Maximum:
        surface, peak, family = self.surface, self.peak, self.family
        linear = surface.linear(peak.b)
        score, _, information = surface.slopes(linear, peak.logs)
        root = self.to_beta @ surface.root(information)
        if not family.is_exact_in_scale:  # Pearson's dispersion, as in R, is less biased
            root *= np.sqrt(np.sum(score**2 / information) / self.design.rank.residual_df)
        own = surface.best_size(peak).root if family.size else np.empty((0, 0))
        sizes = self._sizes(surface, peak)
        outcomes = family.outcomes({name: np.array([each]) for name, each in sizes.items()})
        return Maximum(
            "newton",
            self.to_beta @ peak.b,
            np.pad(root, ((0, 0), (0, len(own)))),
            sizes,
            outcomes.log_density(surface.y, linear, surface.weights).sum(),
            np.pad(own * (not self.is_poisson(sizes)), ((0, 0), (len(root), 0))),
        )

    def is_poisson(self, sizes: dict[str, float]) -> bool:
        return sizes.get("theta", 0) > 1e-3 * LARGEST_SIZE * max(self.block.y.mean(), 1)
