"""The `compare` function and its result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from probreg.comparison import gaps, ranking, variances
from probreg.comparison.names import all_quoted, quoted
from probreg.design.held_out import By, HeldOut
from probreg.fits import Fit, Mode, Posterior
from probreg.fits.base import named_fits
from probreg.fits.bayesian import BayesianFit
from probreg.support import arguments
from probreg.support.errors import ProbregError, listing
from probreg.support.formatting import MISSING, Readable, number

SMALL_GAP = 4.0  # in elpd, whatever its standard error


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

    @cached_property
    def _ranking(self) -> ranking.Ranking:
        return ranking.rank(self.fits, self.held_out)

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
        and the variance parameters of groups and smooths.
        """
        families = (fit.family for fit in self.fits.values())
        own = (("sigma",) if each.is_additive else each.parameters for each in families)
        every = (*own, *map(variances.names_of, self.fits.values()))
        return list(dict.fromkeys(name for each in every for name in each))

    def coefficient_text(self) -> pd.DataFrame:
        """Each estimate with its standard error or posterior sd in brackets, then `scales`."""
        table, shown = self.coefficients, {}
        scales = self.scales
        finest = table.xs("sd", axis=1, level=1).min(axis=1)
        for name, fit in self.fits.items():
            present = set(fit.design.names)
            rows = zip(table.index, table[name, "estimate"], table[name, "sd"], finest, strict=True)
            shown[name] = [_cell(*numbers) if row in present else "" for row, *numbers in rows]
            shown[name] += [_scale(fit, each) for each in scales]
        return pd.DataFrame(shown, [*table.index, *scales])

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
        return lines

    def model_differences(self) -> list[str]:
        """How each other formula or family differs from the first fit's."""
        (first_name, first), lines = next(iter(self.fits.items())), []
        seen = {(first.design.formula.text, first.family)}
        for name, fit in self.fits.items():
            if (fit.design.formula.text, fit.family) in seen:
                continue
            seen.add((fit.design.formula.text, fit.family))
            ours, theirs = (dict.fromkeys(variances.terms_of(each.design)) for each in (fit, first))
            changes = []
            if (outcome := fit.design.formula.outcome.label) != first.design.formula.outcome.label:
                changes.append(f"has the outcome {outcome}")
            if added := [term for term in ours if term not in theirs]:
                changes.append(f"adds {listing(added, 4)}")
            if removed := [term for term in theirs if term not in ours]:
                changes.append(f"leaves out {listing(removed, 4)}")
            if fit.family != first.family:
                noise = f"assumes {fit.family.label} noise, {fit.family.effect}"
                own = f"has the distribution {fit.family.describe('X beta', None)}"
                changes.append(noise if fit.family.effect else own)
            if changes:
                lines.append(
                    f"Unlike {quoted(first_name)}, the fit {quoted(name)} {'; '.join(changes)}."
                    + variances.independence(first_name, first, name, fit)
                )
        return lines

    def parts(self) -> Sequence[str | pd.DataFrame]:
        parts: list[str | pd.DataFrame] = [
            "Estimates (standard error or posterior sd)",
            self.coefficient_text(),
            *self.explanations(),
            *(
                []
                if len({str(variances.names_of(fit)) for fit in self.fits.values()}) < 2
                else self.model_differences()
            ),
        ]
        if sum(not isinstance(fit, Mode) for fit in self.fits.values()) > 1:
            (table, notes), held = self.predictive_text(), self.held_out
            parts += [
                "",
                f"Prediction of left-out {f'levels of {held.name}' if held else 'rows'}",
                *([] if table is None else [table]),
                *notes,
            ]
        return parts


def _scale(fit: Fit, name: str) -> str:
    if (value := fit.estimates.get(name)) is None:
        return ""
    if name not in variances.names_of(fit):
        return number(value, abs(value) / (2 * fit.nobs) ** 0.5)
    if isinstance(fit, Posterior):
        return _cell(value, float(fit.reported[name].std()), 0)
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
    the column is enough.
    """
    named, level = named_fits(fits), arguments.probability("level", level)
    return Comparison(named, level, None if by is None else ranking.groups_of(named, by))
