"""The `compare` function and its result."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from probreg.comparison import crossing, differences, gaps, questions, ranking, variances
from probreg.comparison.kinds import errors_of, mixed_links, noise_of
from probreg.comparison.names import all_quoted, quoted
from probreg.design.held_out import By, HeldOut
from probreg.fits import MLE, Fit, Mode, Posterior, noise_table
from probreg.fits.base import named_fits
from probreg.fits.bayesian import BayesianFit
from probreg.scoring.leave_one_out import SMALL_GAP
from probreg.support import arguments
from probreg.support.errors import ProbregError
from probreg.support.formatting import MISSING, Readable, number

_STACKING = "The weights are the fits' shares in the mixture of them that predicts best."


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Readable):
    """The result of `compare`."""

    fits: dict[str, Fit]
    level: float
    held_out: HeldOut | None = None

    @cached_property
    def coefficients(self) -> pd.DataFrame:
        """One row per coefficient. For each fit: `estimate`, `sd`, `lower`, `upper`.

        A smooth's basis coefficients mean nothing one by one, and are left out.
        """
        tables = {
            name: fit.moments(self.level)[: len(fit.design.fixed.names)]
            for name, fit in self.fits.items()
        }
        return pd.concat(tables, axis=1, names=["fit", None], sort=False)

    @cached_property
    def gaps(self) -> pd.DataFrame:
        """By Bayesian fit and coefficient: its distance from the MLE of the same model.

        `gap` and `mc_error` are in the MLE's standard errors; `cause` says what explains it.
        """
        return gaps.gaps(self.fits)

    @property
    def by(self) -> str | None:
        """What names the groups that are left out whole: as asked, or else any fit's clusters."""
        clusters = (fit.design.formula.cluster for fit in self.fits.values())
        return self.held_out.name if self.held_out else next(filter(None, clusters), None)

    @cached_property
    def _ranking(self) -> ranking.Ranking:
        held = self.held_out or (ranking.groups_of(self.fits, self.by) if self.by else None)
        return ranking.rank(self.fits, held)

    @property
    def predictive(self) -> pd.DataFrame:
        """By fit, best first: `elpd`, `se`, `elpd_diff`, `diff_se` and the stacking `weight`.

        All are over the rows, or with `by` the groups, that every fit can score.
        """
        return self._ranking.table

    @property
    def left_out(self) -> pd.Index:
        """The rows that `predictive` leaves out, because some fit can't predict them."""
        return self._ranking.left_out

    @property
    def contenders(self) -> list[str]:
        """The fits that don't predict clearly worse than the best."""
        table = self.predictive
        return list(
            table.index[table["elpd_diff"] >= -(2 * table["diff_se"]).clip(lower=SMALL_GAP)]
        )

    def _verdict(self) -> list[str]:
        ranked, best = self.predictive.dropna().index, self.contenders
        if worse := [name for name in ranked if name not in best]:
            line = f"Clearly worse than {quoted(ranked[0])} at predicting: {all_quoted(worse)}."
            if -self.predictive.loc[worse, "elpd_diff"].min() < 1e-3 * self.fits[ranked[0]].nobs:
                line += " The gap is under 0.1% in each row's density, too little to matter."
            return [line]
        equal = "No fit predicts clearly worse than the best, so the order and weights mean little."
        return [equal] * (len(ranked) > 1)

    @property
    def scales(self) -> list[str]:
        """The parameters shown below the coefficients: sigma, or those of the user's own family,
        and the variance parameters of groups, smooths and the noise.
        """
        families = (fit.family for fit in self.fits.values() if not fit.design.sigma)
        own = (("sigma",) if each.is_additive else each.parameters for each in families)
        every = (*own, *map(variances.names_of, self.fits.values()))
        return list(dict.fromkeys(name for each in every for name in each))

    def coefficient_text(self, only: Collection[str] | None = None) -> pd.DataFrame:
        """Each estimate with its standard error or posterior sd in brackets, then `scales`.

        Each link has its own rows, since its coefficients are on its own scale.
        """
        if mixed_links(self.fits):
            return self._text_by_link(only)
        table, shown = self.coefficients, {}
        table, scales = table if only is None else table[table.index.isin(only)], self.scales
        finest = table.xs("sd", axis=1, level=1).min(axis=1)
        for name, fit in self.fits.items():
            present = set(fit.design.names)
            rows = zip(table.index, table[name, "estimate"], table[name, "sd"], finest, strict=True)
            shown[name] = [_cell(*numbers) if row in present else "" for row, *numbers in rows]
            shown[name] += [_scale(fit, each) for each in scales]
        return pd.DataFrame(shown, [*table.index, *scales])

    def _text_by_link(self, only: Collection[str] | None) -> pd.DataFrame:
        alike: dict[str, dict[str, Fit]] = {}
        for name, fit in self.fits.items():
            alike.setdefault(fit.family.link, {})[name] = fit
        own = {name for fit in self.fits.values() for name in fit.family.parameters}
        tables = []
        for link, fits in alike.items():
            table = Comparison(fits, self.level).coefficient_text(only)
            tables.append(table.rename({row: f"{row} [{link}]" for row in {*table.index} - own}))
        return pd.concat(tables).fillna("")[list(self.fits)]

    def predictive_text(self) -> tuple[pd.DataFrame | None, list[str]]:
        """The ranking as text, if there is one, and what it says."""
        try:
            table, notes, _ = self._ranking
        except ProbregError as error:
            return None, [str(error)]
        shown = table.map(lambda value: number(value, 1.0))
        shown["weight"] = table["weight"].map(
            lambda weight: MISSING if pd.isna(weight) else f"{weight:.2f}"
        )
        return shown, [*self._verdict(), *notes]

    def explanations(self) -> list[str]:
        """Why the Bayesian fits differ from the MLE, and from each other."""
        lines = [
            gaps.describe(str(name), self.fits[str(name)], table.droplevel(0))
            for name, table in self.gaps.groupby(level=0, sort=False)
        ]
        for name, fit in self.fits.items():
            if isinstance(fit, Posterior) and (mle := gaps.matching_mle(fit, self.fits)):
                lines += variances.describe(name, fit, mle, self.fits[mle], self.level)
        lassos = [
            fit
            for fit in self.fits.values()
            if isinstance(fit, BayesianFit) and fit.prior.has_corner
        ]
        if any(isinstance(fit, Posterior) for fit in lassos) and any(
            isinstance(fit, Mode) for fit in lassos
        ):
            lines.append(
                "The lasso's mode can be exactly zero, because the Laplace prior peaks in a corner"
                " there. Its posterior never is: a single point has no probability, so the mean"
                " averages over small values on both sides."
            )
        if mixed_links(self.fits):
            lines.append(
                "The fits have different links, named in square brackets, so their coefficients are"
                " on different scales. Compare their effects on the outcome instead."
            )
        return [*lines, *differences.of_errors(self.fits)]

    def model_differences(self) -> list[str]:
        """How each other formula, family, noise or kind of errors differs from the first fit's."""
        return list(differences.of_models(self.fits))

    def other_questions(self, asked: str | None = None) -> list[str]:
        """What the fits estimate that don't share the question of `asked`, by default the first."""
        asked = questions.first_asked(self.fits) if asked is None else asked
        found = questions.other_questions(self.fits, asked)
        return [questions.in_words(name, asked, reason) for name, reason in found.items()]

    def crossings(self) -> list[str]:
        """Where fits of different quantiles cross, among the data's rows."""
        return list(crossing.describe(self.fits))

    def parts(self) -> Sequence[str | pd.DataFrame]:
        parts: list[str | pd.DataFrame] = [
            "Estimates (standard error or posterior sd)",
            self.coefficient_text(),
            *self.explanations(),
            *(self.model_differences() if len({*map(_unseen, self.fits.values())}) > 1 else []),
            *self.other_questions(),
            *self.crossings(),
        ]
        if sum(not isinstance(fit, Mode) for fit in self.fits.values()) > 1:
            table, notes = self.predictive_text()
            parts += [
                "",
                f"Prediction of left-out {f'levels of {self.by}' if self.by else 'rows'}",
                *([] if table is None else [table]),
                *notes,
            ]
            if table is not None and self.predictive["weight"].count() > 1:
                parts += [_STACKING]
        return parts


def _unseen(fit: Fit) -> tuple:
    """What the coefficients' rows don't show of a model."""
    return tuple(variances.names_of(fit)), noise_of(fit), errors_of(fit), fit.family.quantile


def _scale(fit: Fit, name: str) -> str:
    if (value := fit.parameters.get(name)) is None:
        return ""
    if name not in variances.names_of(fit):
        return number(value, abs(value) / (2 * fit.nobs) ** 0.5)
    if isinstance(fit, Posterior):
        return _cell(value, float(fit.reported[name].std()), 0)
    if isinstance(fit, MLE) and name in fit.design.noise_labels:
        return _cell(value, noise_table.tests(fit, 0.95)["sd"][name], 0)
    return number(value, digits=3)


def _cell(estimate: float, sd: float, others_sd: float) -> str:
    """An estimate with no sd of its own takes its digits from the other fits'."""
    if pd.isna(sd):
        return number(estimate, others_sd)
    return f"{number(estimate, sd)} ({number(sd, sd)})"


def compare(
    fits: Fit | Sequence[Fit] | Mapping[str, Fit], level: float = 0.95, by: By | None = None
) -> Comparison:
    """Lay fits side by side. `fits` is a dict of them by name, or a list.

    With `by`, as in `loo`, they are ranked by how well they predict whole groups. One fit that has
    the column is enough. By default these are the clusters of the first fit that has any. A fit of
    a quantile is ranked only against fits of the same one.
    """
    named, level = named_fits(fits), arguments.probability("level", level)
    return Comparison(named, level, None if by is None else ranking.groups_of(named, by))
