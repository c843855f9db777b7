"""What every kind of fit holds and can do."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, wraps
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from probreg.data.columns import screen
from probreg.design.block import Block
from probreg.design.design import Design
from probreg.design.passes import on_sample
from probreg.design.sources import Partitioned
from probreg.families import Family
from probreg.families.on_link import OnLink
from probreg.fits import group_tables, predictions
from probreg.fits.grouped import Grouped
from probreg.fits.predictions import INTERVAL as INTERVAL
from probreg.fits.predictive import ClosedForm, Predictive, ThroughLink, WithEffects
from probreg.fits.smearing import Smearing
from probreg.fits.uncertainty import Draws, Elliptical, Inputs
from probreg.formula.chain import Chain, NotInvertible, chain_of, column_in
from probreg.support import arguments
from probreg.support.errors import ProbregError
from probreg.support.formatting import Readable

MOMENTS = ["estimate", "sd", "lower", "upper"]
LABEL_TESTS = "label_tests"  # what is remembered of columns that a fit doesn't hold
Result = TypeVar("Result")


class RowFit(NamedTuple):
    """The fit on `design.rows`."""

    fitted: np.ndarray
    residuals: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fit(Readable, ABC):
    """A fitted model.

    Attributes
    ----------
    estimates
        `parameters`, as a dict.
    kept, beta
        The positions of the coefficients that aren't aliased, and their estimates.
    method
        The engine that made the fit.
    assumptions
        The likelihood and any priors, in words and numbers.
    carried
        What stands in for the rows on the original scale, once the fit is saved or sent away.
    """

    design: Design
    family: Family
    kept: np.ndarray
    beta: np.ndarray
    estimates: dict[str, float]
    method: str
    assumptions: tuple[str, ...]
    carried: Smearing | None = None
    _once: dict[str, Any] = field(default_factory=dict, init=False)

    is_posterior = False
    has_intervals = True

    def __getstate__(self) -> dict[str, object]:
        """Without what checks and plots have remembered, but for what needs the table."""
        return vars(self) | {"_once": {k: v for k, v in self._once.items() if k == LABEL_TESTS}}

    @property
    @abstractmethod
    def title(self) -> str:
        """What kind of fit this is, in a few words."""

    @abstractmethod
    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """One row per coefficient: `estimate`, `sd`, `lower`, `upper`, and more. Unrounded."""

    @property
    @abstractmethod
    def plausible(self) -> Draws | None:
        """Draws from the posterior or the sampling distribution; None for a penalised mode."""

    @property
    def elliptical(self) -> Elliptical | None:
        """The coefficients' distribution, if it is a Student-t."""
        return None

    @cached_property
    def point(self) -> Draws:
        """The estimates, as one draw."""
        parameters = {name: np.array([self.estimates[name]]) for name in self.family.parameters}
        effects = self.grouped.point if self.design.groups else None
        return Draws(self.beta[None], parameters, self.family, effects)

    @property
    def fixed(self) -> np.ndarray:
        """`kept`, without the smooths' coefficients."""
        return self.kept[self.kept < len(self.design.fixed.names)]

    @property
    def grouped(self) -> Grouped:
        """The group effects, for a model that has some."""
        raise ProbregError(f"{self.title} has no group effects.")

    def dof_of(self, rows: Inputs, known: np.ndarray, observation: bool) -> np.ndarray | float:
        """The degrees of freedom of a closed-form interval. `known` is the mean's variance."""
        return self.elliptical.dof if self.elliptical else float(self.nobs)

    @property
    def errors_allow_for(self) -> tuple[str, ...]:
        """The checks whose faults the coefficients' intervals don't assume away."""
        return ("constant_variance",) if self.family.quantile else ()

    def group_effects(self, grouping: str | None = None, level: float = 0.95) -> pd.DataFrame:
        """Each level's deviations from the population: `estimate`, `sd`, `lower`, `upper`.

        Rows are (level, term). `sd` includes the error of the population's own coefficients.
        """
        return group_tables.group_effects(self, grouping, arguments.probability("level", level))

    def variance_shares(self, level: float = 0.95) -> pd.DataFrame:
        """Each grouping's share, and the noise's, of the variance that the fixed terms leave.

        With varying slopes it is averaged over the rows. Only a posterior gives intervals.
        With known standard errors, as in a meta-analysis, the grouping's share is I².
        """
        return group_tables.variance_shares(self, arguments.probability("level", level))

    def predictive(self, rows: Inputs) -> Predictive:
        """What the fit says about the outcomes of these encoded rows."""
        if self.family.is_linked:
            return ThroughLink(self, rows)
        if self.design.formula.is_mixed or self.method in ("reml", "ml"):
            normal = self.grouped.normal if rows.groups or not self.is_posterior else None
            return Predictive(self, rows) if normal is None else WithEffects(self, rows, normal)
        shape = self.elliptical if self.family.is_additive else None
        return Predictive(self, rows) if shape is None else ClosedForm(self, rows, shape)

    @property
    def parameters(self) -> pd.Series:
        """Every estimated number that isn't a coefficient, such as `sigma`, `df` or `tau`."""
        names = sorted(self.estimates, key=lambda name: name != "sigma")
        names = names[1:] if self.design.sigma else names
        return pd.Series(self.estimates, dtype=float, name="estimate")[names].rename_axis(
            "parameter"
        )

    @property
    def sigma(self) -> float:
        """The noise scale of a row of weight 1; NaN in a family that has none.

        With a formula for sigma it is the rows' geometric mean, less any offset: see `sigmas`.
        """
        return self.estimates.get("sigma", np.nan)

    def sigmas(self, new: object = None, level: float = 0.95) -> pd.DataFrame:
        """Each row's own noise scale: `estimate`, `lower` and `upper`, on the index of `new`."""
        return predictions.sigmas(self, new, level)

    @property
    def df(self) -> float | None:
        """The degrees of freedom of Student-t noise; None in other families."""
        return (self.family.fixed | self.estimates).get("df")

    def moments(self, level: float = 0.95) -> pd.DataFrame:
        """Just `estimate`, `sd`, `lower` and `upper`, for just the coefficients."""
        return self.summary(level)[MOMENTS]

    @property
    def coef(self) -> pd.Series:
        """The coefficients in the data's units. NaN where aliased."""
        return self.by_coefficient({"estimate": self.beta})["estimate"]

    def by_coefficient(self, columns: Mapping[str, np.ndarray | float]) -> pd.DataFrame:
        """Values of the kept coefficients, as a table of all of them."""
        names = pd.Index(self.design.names, name="coef")
        return pd.DataFrame(columns, index=names[self.kept]).reindex(names)

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return self.design.n

    def mean_of(self, block: Block) -> np.ndarray:
        return self.predictive(Inputs.of(block._replace(earlier=None), self.kept)).mean()

    @cached_property
    def total_squares(self) -> float:
        """The sum of squares that a model with no slopes leaves, which R² is a share of."""
        if self.family.is_additive:
            return float(self.design.reduction.length[-1]) ** 2
        y = self.on_rows.fitted + self.on_rows.residuals
        weights = self.on_rows.weights
        return float(weights @ (y - np.average(y, weights=weights)) ** 2)

    @cached_property
    def on_rows(self) -> RowFit:
        def evaluate(block: Block) -> tuple[np.ndarray, ...]:
            fitted = self.mean_of(block)
            return fitted, block.y - fitted, block.weights

        return RowFit(*map(np.concatenate, zip(*self.design.map_blocks(evaluate), strict=True)))

    @property
    def fitted(self) -> pd.Series:
        """The fitted values of the rows used, on the user's index. Lazy for data on Dask."""
        return self._by_row("fitted")

    @property
    def residuals(self) -> pd.Series:
        """The outcome less the fitted values."""
        return self._by_row("residuals")

    def _by_row(self, name: str) -> pd.Series:
        if isinstance(source := self.design.source, Partitioned):
            meta = pd.Series(dtype=float, name=name)
            return source.frame.map_partitions(
                partial(_on_partition, self.portable(), name), meta=meta
            )
        self.design.require_every_row(f"`{name}`")
        return pd.Series(getattr(self.on_rows, name), self.design.rows.index, name=name, copy=True)

    @cached_property
    def on_link(self) -> "Fit":
        """This fit, as one whose predictions are the linear predictor."""
        if self.family.is_additive:
            return self
        found = replace(self, family=OnLink(self.family))
        if self.design.groups:
            vars(found)["grouped"] = self.grouped
        return found

    def portable(self) -> "Fit":
        """This fit without its rows, to send to Dask's workers."""
        sent = replace(self, design=self.design.without_rows())
        if self.design.groups:  # so that the two share what is costly to find
            vars(sent)["grouped"] = self.grouped
        return sent

    @cached_property
    def smearing(self) -> Smearing | None:
        """None for a fit that was saved with neither this nor its rows."""
        design = self.design
        if self.carried is not None or design.source is None:
            return self.carried
        if not isinstance(design.source, Partitioned):
            design = on_sample(design)  # a format-1 file may hold only a sample
        name = column_in(design.formula.outcome.expression) or ""
        return Smearing.of(design, self.portable().mean_of, name).at_least(self.least_spread)

    @property
    def least_spread(self) -> float:
        """The root mean square up to which smearing stretches the residuals."""
        # Each group's own effects take up some of its rows' noise.
        return self.sigma if self.design.groups and self.family.reduces else 0.0

    @cached_property
    def chain(self) -> Chain:
        """The outcome as a function of its column. Refuses one that can't be undone."""

        def span() -> np.ndarray:
            return np.full(2, np.nan) if self.smearing is None else self.smearing.span

        outcome = self.design.formula.outcome
        try:
            return chain_of(outcome.expression, self.design.encoder.states, span)
        except NotInvertible as reason:
            raise ProbregError(
                f'scale="original" needs an invertible function of one column, and the outcome is '
                f'{outcome.label!r}: {reason}. Use scale="model", or fit such a function.'
            ) from None

    def chain_for(self, scale: str) -> Chain:
        """What stands between the model's scale and `scale`."""
        original = arguments.one_of("scale", scale, ("model", "original", "link")) == "original"
        outcome = self.design.formula.outcome
        if original and not self.family.is_additive:
            raise ProbregError(
                f'scale="original" undoes a transformed outcome, and the {self.family.label} '
                f"family predicts the mean of {outcome.label!r} as it stands. Leave it out."
            )
        return self.chain if original else Chain()

    def to_carry(self) -> Smearing | None:
        """`smearing`, if the outcome has any use for it."""
        try:
            chain = self.chain_for("original")
        except ProbregError:
            return None
        # Reading a linear chain, such as abs(y), may still have needed the column's range.
        return vars(self).get("smearing") if chain.is_linear else self.smearing

    def predict(
        self,
        new: object = None,
        kind: str = "mean",
        level: float = 0.95,
        scale: str = "model",
        groups: str = "known",
    ) -> pd.DataFrame:
        """Predictions with intervals: `estimate`, `lower` and `upper`, on the index of `new`.

        Parameters
        ----------
        new
            A table with the predictors; by default the rows used. A Dask frame stays lazy.
        kind
            "mean" for the mean outcome of such rows, "observation" for one new outcome, which for
            the binomial is a count of successes out of the row's trials. With a
            `correlation`, an observation after its series' end is a forecast from its last row.
        level
            The intervals' probability.
        scale
            "original" undoes an invertible function of one column, such as `log(y + 1)`.
            `estimate` is then the column's mean, by Duan's smearing. `median`, `median_lower` and
            `median_upper` are added: the model's prediction and its interval, transformed back.
            "link" gives the linear predictor of a family with a link.
        groups
            "known" gives each row its level's own effect; an unseen level is a new group. "new"
            puts every row in a new group: the estimate is averaged over groups, and the interval
            holds their spread. "typical" sets the effects to zero. The last two need no grouping
            column.
        """
        return predictions.predict(self, new, kind, level, scale, groups)

    def predictive_draws(
        self,
        new: object = None,
        scale: str = "model",
        seed: int | None = None,
        kind: str = "observation",
        groups: str = "known",
    ) -> pd.DataFrame:
        """Simulated outcomes of new rows: one row for each of them, and one column per draw.

        With ``kind="mean"`` they are draws of each row's mean outcome, without the noise.
        `groups` is as in `predict`.
        """
        return predictions.predictive_draws(self, new, scale, seed, kind, groups)

    def probability_above(
        self, threshold: float, new: object = None, scale: str = "model", groups: str = "known"
    ) -> pd.Series:
        """For each row, the probability that a new outcome exceeds `threshold`."""
        return predictions.probability_above(self, threshold, new, scale, groups)

    def require_draws(self, what: str) -> Draws:
        if self.plausible is None:
            raise ProbregError(
                f"A posterior mode has no measure of uncertainty, so it gives no {what}. "
                "Use `model.sample()` or `model.mle()`."
            )
        return self.plausible

    def heading(self) -> str:
        dropped = f", {self.design.dropped_rows:,} dropped" if self.design.dropped_rows else ""
        size = f"{self.nobs:,} rows{dropped}{self.design.group_sizes}"
        return f"{self.title}: {self.design.formula.whole}  ({size})"


def _on_partition(fit: Fit, name: str, frame: pd.DataFrame) -> pd.Series:
    formula = fit.design.formula
    rows = screen(frame, formula.used, formula.weights, fit.design.stored).rows
    block = fit.design.block(rows)
    fitted = fit.mean_of(block)
    return pd.Series(fitted if name == "fitted" else block.y - fitted, rows.index, name=name)


def once_per_fit(compute: Callable[[Fit], Result]) -> Callable[[Fit], Result]:
    """Fits are immutable, so checks, plots and reports can share one result."""

    @wraps(compute)
    def remembered(fit: Fit) -> Result:
        if compute.__name__ not in fit._once:
            fit._once[compute.__name__] = compute(fit)
        return fit._once[compute.__name__]

    return remembered


def require_fit(value: object) -> Fit:
    if not isinstance(value, Fit):
        raise ProbregError(
            f"Expected a fit, got a {type(value).__name__}. "
            "Pass the result of `model.mle()`, `model.map()` or `model.sample()`."
        )
    return value


def named_fits(fits: object) -> dict[str, Fit]:
    """One fit, a list of them or a dict of them, as a dict by name."""
    if isinstance(fits, Mapping):
        named = {str(name): require_fit(fit) for name, fit in fits.items()}
    else:
        listed = [require_fit(fit) for fit in (fits if isinstance(fits, list | tuple) else [fits])]
        kinds = [re.sub(".*MLE", "MLE", type(fit).__name__) for fit in listed]
        named = {
            kind + (f" {at + 1}" if kinds.count(kind) > 1 else ""): fit
            for at, (kind, fit) in enumerate(zip(kinds, listed, strict=True))
        }
    if not named:
        raise ProbregError('There are no fits. Pass them by name, as in {"OLS": model.mle()}.')
    return named
