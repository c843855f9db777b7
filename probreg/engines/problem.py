"""A design, a prior and a family made concrete: what the engines are given."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from probreg.design.design import Design
from probreg.engines.gaussian.hidden_effects import global_modes
from probreg.engines.gaussian.left_out_sigma import LeftOutSigma, calibrate
from probreg.engines.gaussian.penalised import Penalised, solve
from probreg.engines.robust.rows import RobustRows
from probreg.families import Family, Gaussian
from probreg.formula.formula import is_factor
from probreg.linalg.reduction import Reduction
from probreg.priors.base import JointPrior, Prior, Scales
from probreg.priors.mixture import Shrinkage
from probreg.priors.penalties import PenalisedSlopes, Penalty
from probreg.priors.sigma import as_sigma_prior
from probreg.program import Program
from probreg.support.errors import ProbregError, listing, warn

_MANY_COEFFICIENTS = 0.5  # per row


@dataclass(frozen=True, eq=False)
class Problem:
    """`scales` replaces the prior's scales from the outcome, as calibration needs."""

    design: Design
    prior: Prior
    sigma_prior: Any
    family: Family
    scales: Scales | None = None

    @property
    def is_gaussian(self) -> bool:
        return isinstance(self.family, Gaussian)

    @cached_property
    def robust(self) -> RobustRows:
        return RobustRows(self.design, self.family)

    @cached_property
    def kept(self) -> np.ndarray:
        """The positions of the coefficients that the prior lets the model estimate."""
        if self.prior.shrinks:
            return np.arange(len(self.design.names))
        require_residual_df(self.design)
        return self.design.rank.kept_coefficients

    @property
    def kept_names(self) -> list[str]:
        return [self.design.names[at] for at in self.kept]

    @cached_property
    def data(self) -> Reduction:
        """The reduction of the kept slopes. Under robust noise, of an outcome without outliers."""
        design, first = self.design, int(self.design.formula.intercept)
        if design.reduction.constant[-1]:
            raise ProbregError(
                f"The outcome {design.formula.outcome.label!r} is {design.reduction.mean[-1]:g} in "
                f"all {design.n:,} rows, so there is no noise to estimate. Check the data."
            )
        if not self.is_gaussian:
            return self.robust.pilot[0].select(self.kept[first:] - first)
        return design.reduction if len(self.kept) == len(design.names) else design.rank.independent

    @cached_property
    def bound(self) -> JointPrior:
        return self.prior.bind(self.data, self.design.encoder, self.scales or Scales.of(self.data))

    @property
    def given_lam(self) -> float | None:
        return self.prior.lam if isinstance(self.prior, Penalty) else None

    @property
    def penalised_slopes(self) -> PenalisedSlopes:
        assert isinstance(self.bound.slopes, PenalisedSlopes)
        return self.bound.slopes

    @cached_property
    def at_given_lam(self) -> Penalised:
        assert self.given_lam is not None
        return solve(self.penalised_slopes, self.given_lam)

    @cached_property
    def _left_out_sigma(self) -> LeftOutSigma:
        assert self.given_lam is not None
        return calibrate(self.penalised_slopes, self.given_lam, self.at_given_lam)

    @property
    def sigma_reflects_lam(self) -> bool:
        """Whether the posterior's sigma says more about a given lam than about the noise."""
        return self.given_lam is not None and self._left_out_sigma.reflects_lam

    @cached_property
    def joint(self) -> JointPrior:
        if self.sigma_prior is not None:
            return replace(self.bound, sigma=as_sigma_prior(self.sigma_prior))
        if self.given_lam is not None:
            return replace(self.bound, sigma=self._left_out_sigma.prior)
        return self.bound

    @property
    def start(self) -> dict[str, float]:
        robust = {} if self.is_gaussian else self.robust.pilot[1]
        start, slopes = {"sigma": self.data.rough_sigma, **robust}, self.joint.slopes
        # From its prior's scale, tau could shrink the slopes into another mode of the likelihood.
        if isinstance(slopes, Shrinkage) and slopes.lam is None:
            start["tau"] = float(global_modes(slopes)[0])
        return start

    @cached_property
    def program(self) -> Program:
        """The program on the rows."""
        block = self.design.dense("The NumPyro program") if self.is_gaussian else self.robust.block
        X = block.X if len(self.kept) == block.X.shape[1] else block.X[:, self.kept]
        formula = self.design.formula
        offset = block.offset if formula.offsets else 0.0
        weights = block.weights if formula.weights else 1.0
        return Program(self.joint, self.family, X, block.y, offset, weights)

    @cached_property
    def fastest_program(self) -> Program:
        """A program with the same posterior: on the QR reduction when the noise is Gaussian."""
        if not self.is_gaussian:
            return self.program
        data = self.data.with_intercept_column()
        R = np.vstack([data.R, np.append(np.zeros(data.p), self.data.rounding[-1])])
        return Program(
            self.joint, self.family, R[:, :-1], R[:, -1], unseen_rows=float(data.n - len(R))
        )

    def likelihood_lines(self) -> list[str]:
        formula = self.design.formula
        mean = " + ".join(["X beta", *(offset.label for offset in formula.offsets)])
        scale = f"sigma / √{formula.weights}" if formula.weights else "sigma"
        first, *rest = self.family.describe(mean, scale)
        return [f"{formula.outcome.label} ~ {first}", *rest]

    def unit_lines(self) -> list[str]:
        units = {"date": "days since 1970-01-01", "duration": "days"}
        formula = self.design.formula
        numeric = [each for each in formula.predictors if not is_factor(each)]
        counted = {
            name for each in (formula.outcome, *numeric, *formula.offsets) for name in each.columns
        }
        used = {name: kind for name, kind in formula.used.items() if name in counted}
        return [
            f"{name} is measured in {units[kind]}" for name, kind in used.items() if kind in units
        ]

    def assumptions(self, with_sigma: bool = True) -> tuple[str, ...]:
        """The likelihood and every prior, with its numbers."""
        joint = self.bound
        level = [joint.level.describe()] if joint.level else []
        priors = [*level, *self.prior.describe(joint)]
        if with_sigma:
            priors.append(self.joint.sigma.describe())
            priors += [self.sigma_note()] if self.sigma_reflects_lam else []
        return (*self.likelihood_lines(), *priors, *self.unit_lines())

    def sigma_note(self) -> str:
        return (
            f"Under {self.prior!r} the columns can fit most of the noise, so sigma reflects lam "
            f"and not the noise. To estimate it, learn lam with {type(self.prior).__name__}()."
        )

    def warn_about_design(self) -> None:
        """What the user should know before reading a fit under this prior."""
        design = self.design
        if self.prior.shrinks:
            constant = np.flatnonzero(design.reduction.constant[:-1])
            if len(constant):
                warn(
                    f"These columns never vary, so the data say nothing about their slopes: "
                    f"{listing(design.slope_names[at] for at in constant)}. Remove them."
                )
        else:
            warn_about_rank(design)
            if len(self.kept) > _MANY_COEFFICIENTS * design.n and len(self.kept) > 2:
                warn(
                    f"{len(self.kept):,} coefficients from {design.n:,} rows will overfit, since "
                    "this prior barely shrinks. Consider Ridge() or Lasso()."
                )


def require_residual_df(design: Design) -> None:
    if design.n <= len(design.names) and design.rank.residual_df < 1:
        widest = max(design.encoder.terms, key=lambda term: term.width, default=None)
        culprit = (
            f" ({widest.width:,} are from {widest.label!r})" if widest and widest.width > 1 else ""
        )
        raise ProbregError(
            f"{len(design.names):,} coefficients{culprit} fit {design.n:,} rows exactly, leaving "
            "nothing from which to estimate the noise. Use fewer terms, or sample with "
            "prior=Ridge() or prior=Lasso()."
        )


def warn_about_rank(design: Design) -> None:
    rank, names = design.rank, design.slope_names
    if len(rank.aliased):
        aliases = rank.aliases(names)
        more = f"; and {len(aliases) - 8:,} more" if len(aliases) > 8 else ""
        warn(
            f"Collinear columns: {'; '.join(aliases[:8])}{more}. Each is left out, and its "
            "coefficient is NaN. Remove it, or use Ridge() to share the effect."
        )
    if note := rank.ill_conditioning(names):
        warn(note)
    if rank.fits_exactly:
        warn(
            f"The model fits {design.formula.outcome.label!r} exactly, so sigma and the intervals "
            "show only rounding error. Check whether a predictor is computed from the outcome."
        )
