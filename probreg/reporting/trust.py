"""Whether the fits can be trusted: the report's checks, flagged rows and chains."""

from dataclasses import dataclass
from itertools import islice

import numpy as np
import pandas as pd

from probreg.checks import Diagnosis
from probreg.checks.influence import MOST_LISTED
from probreg.checks.residuals import residuals_of
from probreg.comparison.kinds import likelihood_of
from probreg.engines.chain_statistics import statistics
from probreg.fits import Fit, Posterior
from probreg.reporting import figures
from probreg.reporting.next_steps import spaced
from probreg.support.formatting import number, rounded_summary

MOST_PARAMETERS, MOST_OTHER_MODELS = 15, 2
DOUBTS = ("convergence", "prior_conflict")
OF_THE_FIT_ALONE = (*DOUBTS, "prior_sensitivity")


@dataclass(frozen=True, eq=False)
class Trust:
    fits: dict[str, Fit]
    diagnoses: dict[str, Diagnosis]
    lead: str

    def section(self) -> dict[str, object]:
        lead = self.diagnoses[self.lead]
        statuses = {name: each.to_frame()["status"] for name, each in self.diagnoses.items()}
        matrix = pd.concat(statuses, axis=1, sort=False).fillna("").rename(index=spaced)
        others, told = [], set(lead.warnings)
        for name, diagnosis in self.diagnoses.items():
            for check, finding in diagnosis.warnings.items():
                # Other checks fail for the same reason in each fit, so they are told once.
                if name != self.lead and (check in OF_THE_FIT_ALONE or check not in told):
                    told.add(check)
                    others.append((name, spaced(check), finding))
        problems, healthy = self._check_figures()
        for name, diagnosis in self.diagnoses.items():
            if "convergence" in diagnosis.warnings and isinstance(diagnosis.fit, Posterior):
                problems += figures.chains(name, diagnosis.fit)
                break
        conflicts = (each for pair in self.diagnoses.items() for each in figures.priors(*pair))
        return {
            "warnings": [(spaced(check), each) for check, each in lead.warnings.items()],
            "problems": [*problems, *islice(conflicts, 1)],
            "matrix": matrix if len(self.fits) > 1 else None,
            "findings": [(spaced(check), each) for check, each in lead.findings.items()],
            "others": others,
            "sample_note": lead.sample_note,
            "flagged": self._flagged(),
            "figures": healthy,
            "convergence": self._convergence(),
        }

    def _distinct_models(self) -> dict[str, Fit]:
        """The lead fit, and one for each of a few other formulas or families."""
        first: dict[tuple, str] = {likelihood_of(self.fits[self.lead]): self.lead}
        for name, fit in self.fits.items():
            first.setdefault(likelihood_of(fit), name)
        names = list(first.values())[: 1 + MOST_OTHER_MODELS]
        return {
            name: self.fits[name] for name in names if self.fits[name].design.source is not None
        }

    def _check_figures(self) -> tuple[list[figures.Shown], list[figures.Shown]]:
        """Those that show a problem, from the first fit that has it, and the rest."""
        problems, rest = [], []
        told: set[str] = set()
        for name, fit in self._distinct_models().items():
            if residuals_of(fit).obstacle:
                continue
            diagnosis = self.diagnoses[name]
            shown = list(figures.basic_checks(name, fit))
            if name == self.lead:
                shown += figures.further_checks(diagnosis)
            failed = diagnosis.warnings.keys() - told
            problems += [each for each in shown if each.check in failed]
            rest += [each for each in shown if each.check not in failed]
            told |= failed
        return problems, rest

    def _flagged(self) -> dict[str, pd.DataFrame]:
        tables = {}
        for name, fit in self._distinct_models().items():
            if len(rows := self.diagnoses[name].flagged[:MOST_LISTED]):
                digits = {"digits": 3} if fit.family.is_linked else {"sd": fit.sigma}
                table = rows[["observed", "fitted", "residual"]].map(number, **digits)
                family = fit.family
                discounts = family.is_additive and not (family.reduces or family.quantile)
                last = "weight" if discounts else "cooks_distance"
                table[last.replace("cooks_", "Cook's ")] = [
                    number(each, sd=0.1) for each in rows[last]
                ]
                tables[name] = table.rename_axis("row") if table.index.nlevels == 1 else table
        return tables

    def _convergence(self) -> dict[str, object] | None:
        posteriors = {name: fit for name, fit in self.fits.items() if isinstance(fit, Posterior)}
        if not posteriors:
            return None
        name = next((each for each, fit in posteriors.items() if fit.run.problems), None)
        name = name or (self.lead if self.lead in posteriors else next(iter(posteriors)))
        fit, note = posteriors[name], ""
        values = fit.by_parameter()[1]
        shown = np.arange(len(values))
        if not fit.run.problems:  # which may lie with a smooth's basis coefficients
            shown = np.delete(shown, slice(len(fit.fixed), len(fit.kept)))
        if len(shown) > MOST_PARAMETERS:
            note = f"The {MOST_PARAMETERS} slowest to mix of {len(shown):,} parameters."
            slowest = np.argsort(statistics(values[shown], ["ess_bulk"])["ess_bulk"])
            shown = np.sort(shown[slowest[:MOST_PARAMETERS]])
        table = rounded_summary(fit.summary_of(shown)).drop(columns=["lower", "upper"])
        table.columns = ["mean", "sd", "MCSE", "bulk ESS", "tail ESS", "R-hat"]
        return {
            "name": name,
            "table": table,
            "note": note,
            "figures": []
            if "convergence" in self.diagnoses[name].warnings
            else list(figures.chains(name, fit)),
        }
