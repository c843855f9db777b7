"""What the report says, as plain data for the template."""

import platform
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from itertools import islice

import numpy as np
import pandas as pd

import probreg
from probreg.checks import Diagnosis, diagnose
from probreg.checks.influence import MOST_LISTED
from probreg.checks.residuals import residuals_of
from probreg.comparison import Comparison
from probreg.comparison.answers import Answers, able_to_answer, able_to_lead
from probreg.comparison.comparison import SMALL_GAP
from probreg.comparison.crossing import in_order
from probreg.comparison.gaps import CHANCE
from probreg.comparison.kinds import has_sounder_twin, likelihood_of
from probreg.comparison.names import quoted
from probreg.design.passes import lacks_rows
from probreg.effects import explain
from probreg.effects.ratios import ratio_name
from probreg.effects.wording import predicted, quantile_of
from probreg.engines.chain_statistics import statistics
from probreg.fits import MLE, Fit, Mode, Posterior
from probreg.fits.bayesian import BayesianFit
from probreg.plot.coefficients import largest_slopes
from probreg.plot.relationships import sigma_reflects_lam
from probreg.reporting import figures, selection, variation
from probreg.reporting.bearing import ESTIMATE, INTERVAL, NEITHER, bearing
from probreg.reporting.next_steps import NextSteps, spaced
from probreg.scoring import bayes_r2, loo
from probreg.support.errors import ProbregError, listing, quietly
from probreg.support.formatting import number, rounded_summary

MOST_COEFFICIENTS, MOST_PARAMETERS, MOST_OTHER_MODELS, MOST_GROUPINGS = 30, 15, 2, 4
COEFFICIENTS_IN_VIEW = 14
_DOUBTS = ("convergence", "prior_conflict")
_OF_THE_FIT_ALONE = (*_DOUBTS, "prior_sensitivity")
_PACKAGES = ("numpyro", "jax", "arviz-stats", "numpy", "scipy", "pandas")


def _share(value: float) -> str:
    return "over 99%" if value > 0.99 else f"{max(value, 0):.0%}"


def _link_meanings(fit: Fit) -> Iterator[str]:
    text = f"Under the {fit.family.link} link, coefficients are on that scale"
    if ratio := ratio_name(fit).replace("_", " "):
        ratio += " of means" * (ratio == "ratio")
        text += f", and the exponential of a slope is the {ratio} for one unit of its column"
    yield f"{text}."
    if "theta" in fit.family.parameters:
        yield "A count's variance is mean + mean²/theta, so a small theta means a wide spread."
    if "shape" in fit.family.parameters:
        yield "The outcome's standard deviation is its mean over √shape."


@dataclass(frozen=True, eq=False)
class Content:
    comparison: Comparison
    focus: str | None = None
    by: str | None = None
    repairs: bool = False

    def __post_init__(self) -> None:
        # A question that no fit can answer is refused before any work.
        able_to_answer({name: fit.design for name, fit in self.fits.items()}, self.focus, self.by)

    @property
    def fits(self) -> dict[str, Fit]:
        return self.comparison.fits

    @cached_property
    def diagnoses(self) -> dict[str, Diagnosis]:
        return {name: diagnose(fit) for name, fit in self.fits.items()}

    @cached_property
    def lead(self) -> str:
        """Of the fits of the first question, the first sound posterior that predicts best."""
        try:
            behind = -self.comparison.predictive["elpd_diff"].dropna()
        except ProbregError:
            behind = pd.Series(dtype=float)
        able = able_to_lead(self.fits, self.focus, self.by)
        if len(rivals := behind[behind.index.isin(able)]):
            behind = behind - rivals.min()

        def preference(name: str) -> tuple:
            fit, gap = self.fits[name], behind.get(name, 1e300)
            doubted = self.diagnoses[name].warnings.keys() & _DOUBTS
            return (
                isinstance(fit, Mode),
                bool(doubted),
                gap > SMALL_GAP,
                has_sounder_twin(fit, self.fits),
                isinstance(fit, MLE),
                gap // 2,
            )

        return min(able, key=preference)

    @property
    def fit(self) -> Fit:
        return self.fits[self.lead]

    @cached_property
    def answers(self) -> Answers | None:
        return None if self.focus is None else Answers(self.fits, self.lead, self.focus, self.by)

    def answer(self) -> dict[str, object] | None:
        """What the first screen says of the focus."""
        if (answers := self.answers) is None:
            return None
        shown, folded = selection.of_the_answer(answers.each[self.lead])
        return {
            "sentences": shown,
            "more_sentences": folded,
            "figures": list(figures.effect(answers)),
            "agreement": answers.agreement(),
            "bearings": self._bearings,
            "table": answers.text() if answers.tables else None,
            "caption": answers.caption,
        }

    @cached_property
    def _bearings(self) -> dict[str, list[str]]:
        """The lead's failed checks, by what they bear on, the gravest first."""
        found: dict[str, list[str]] = {ESTIMATE: [], INTERVAL: [], NEITHER: []}
        if self.answers is not None:
            for check in self.diagnoses[self.lead].warnings:
                on, reason = bearing(check, self.answers, self.steps.effect)
                found[on].append(f"{spaced(check)} ({reason})")
        return {on: checks for on, checks in found.items() if checks}

    def _gravest_bearing(self) -> str:
        words = {
            ESTIMATE: "may move",
            INTERVAL: "bears only on the interval of",
            NEITHER: "doesn't bear on",
        }
        on = next(iter(self._bearings), None)
        return f" That {words[on]} the estimated effect of {self.focus}." if on else ""

    def verdict(self) -> dict[str, str]:
        disagreement = self.answers.disagreement() if self.answers else ""
        verdict = self._verdict_of_checks() | {"disagreement": disagreement}
        if disagreement and verdict["status"] == "ok":
            verdict["headline"] = "No check fails, but the fits differ."
        return verdict

    def _verdict_of_checks(self) -> dict[str, str]:
        findings = self.diagnoses[self.lead].findings
        made = [check for check, each in findings.items() if each.status != "skipped"]
        warned = list(self.diagnoses[self.lead].warnings)
        skipped = len(findings) - len(made)
        unmade = f" Of the other checks, {skipped} couldn't be made." if skipped else ""
        if warned:
            text = (
                f"The fit {quoted(self.lead)} fails {len(warned)} of {len(made)} checks:"
                f" {listing(map(spaced, warned), 9)}.{self._gravest_bearing()}{unmade}"
            )
            return {"status": "warning", "headline": "Read with care.", "text": text}
        if (
            "linearity" not in made
            and "normality" not in made
            and "dispersion" not in made
            and ("normality" in findings or "influence" not in made)
        ):
            text = (
                f"The residuals of the fit {quoted(self.lead)} couldn't be checked."
                f" {findings.get('normality', findings['linearity']).message}"
            )
            return {"status": "skipped", "headline": "Not fully checked.", "text": text}
        text = f"The fit {quoted(self.lead)} passes all {len(made)} checks that were made.{unmade}"
        return {"status": "ok", "headline": "No problem found.", "text": text}

    def found(self) -> dict[str, object]:
        fit, shown, note = self.fit, None, ""
        curves = variation.curve_names(self.fits)
        slopes = len(set(self.comparison.coefficients.index) - curves - {"Intercept"})
        if slopes > MOST_COEFFICIENTS:
            shown = ["Intercept", *largest_slopes(self.fits, MOST_COEFFICIENTS)]
            note = f"The {MOST_COEFFICIENTS} slopes of {slopes:,} that move the outcome most."
        table = self.comparison.coefficient_text(shown)
        explanation = explain(fit, focus=self.focus, by=self.by)
        sentences, more_sentences = selection.of_the_rest(explanation)
        pictures = list(figures.relationships(fit, self.focus))
        # With a focus, its own picture and table take the place of these and the coefficients.
        in_view = int(self.focus is None)
        fans = list(figures.fan(self.fits, self.focus))
        if fans:  # it shows the lead's line too, if that is a quantile's
            pictures, in_view = [*fans, *pictures], 1 + in_view * (not fit.family.quantile)
        pictures += figures.forecast(fit)
        return {
            "sentences": [*sentences, *([] if self.focus else self._other_quantiles())],
            "other_questions": [] if self.focus else self.comparison.other_questions(self.lead),
            "crossings": self.comparison.crossings(),
            "more_sentences": more_sentences,
            "forest": list(figures.forest(self.fits, fit)),
            "caveat": explanation.caveat,
            "table_in_view": self.focus is None and len(table) <= COEFFICIENTS_IN_VIEW,
            "strength": self._strength(),
            "boundaries": list(variation.boundaries(self.fits)),
            "table": table,
            "note": " ".join([note, variation.smooth_note(self.fits), *self._sigma_meanings()]),
            "figures": pictures[:in_view],
            "more_figures": [*pictures[in_view:], *figures.regression_to_the_mean(self.fits)],
        }

    def _other_quantiles(self) -> list[str]:
        """The first finding for each quantile but the lead's."""
        first = {self.fit.family.quantile: self.lead}
        for name, fit in in_order(self.fits).items():
            first.setdefault(fit.family.quantile, name)
        return [
            f"From the fit {quoted(name)}: {explain(self.fits[name]).sentences[0]}"
            for name in list(first.values())[1:]
        ]

    def groups(self) -> dict[str, object] | None:
        """From the lead fit, or else the first that has groups."""
        name = next(
            (each for each in (self.lead, *self.fits) if self.fits[each].design.groups), None
        )
        if name is None:
            return None
        fit = self.fits[name]
        first, *others = (
            list(figures.groups(fit, at)) for at in fit.design.largest_first[:MOST_GROUPINGS]
        )
        return {
            "name": name,
            "sentences": list(variation.of_groups(fit)),
            "figures": first,
            "more_figures": [each for pictures in others for each in pictures],
        }

    def _sigma_meanings(self) -> list[str]:
        of_lam = [name for name, fit in self.fits.items() if sigma_reflects_lam(fit)]
        opening = "Otherwise, with" if of_lam else "With"
        meanings = dict.fromkeys(
            f"For a quantile, sigma is {fit.family.sigma_meaning}."
            if fit.family.quantile
            else f"{opening} {fit.family.label} noise, sigma is {fit.family.sigma_meaning}."
            for name, fit in self.fits.items()
            if name not in of_lam and fit.family.sigma_meaning and fit.design.has_scale
        )
        for name, fit in self.fits.items():
            if fit.design.sigma and fit.design.sigma.labels:
                meanings["The rows that begin with sigma: are coefficients of log(sigma)."] = None
            if series := fit.design.series:
                meanings[f"Under {series.given}, the {series.describe()}."] = None
            if fit.family.is_linked:
                meanings |= dict.fromkeys(_link_meanings(fit))
            elif not fit.family.is_additive:
                caution = "so a slope needn't be a change in the mean"
                meanings[f"In {quoted(name)}, {fit.assumptions[0]}, {caution}."] = None
        return [
            *(f"In {quoted(name)}, sigma reflects lam and not the noise." for name in of_lam),
            *meanings,
        ]

    def _strength(self) -> str:
        fit, outcome = self.fit, self.fit.design.formula.outcome.label
        if quantile := fit.family.quantile:
            return (
                f"The model describes {quantile_of(quantile, outcome)}: the value that"
                f" {100 * quantile:g}% of rows with the same inputs lie below."
            )
        if fit.family.is_linked:  # the variance grows with the mean, so R² says little
            what = "mean of " * (fit.family.predicts != "probability") + predicted(fit)
            return (
                f"The model describes the {what}, with the {fit.family.label} family and a"
                f" {fit.family.link} link."
            )
        if isinstance(fit, Mode) or not (fit.design.formula.terms or fit.design.groups):
            return ""
        with quietly():
            r2 = fit.r2 if isinstance(fit, MLE) else bayes_r2(fit)["estimate"]
        kind = "R²" if isinstance(fit, MLE) else "Bayesian R²"
        spread = "variance" if fit.design.formula.intercept else "uncentred sum of squares"
        cluster = fit.design.formula.cluster
        with quietly():
            left_out = np.nan if lacks_rows(fit.design) else loo(fit).r2
        whole = f"of the {spread} of {outcome}"
        if pd.isna(r2) and isinstance(fit, Posterior):
            text = f"Under {fit.prior!r}, sigma reflects lam and not the noise, so there is no R²"
            if not pd.isna(left_out):
                text += f". In left-out rows the model accounts for {_share(left_out)} {whole}"
            return f"{text}."
        if pd.isna(r2):
            return ""
        text = f"The model accounts for {_share(r2)} {whole} ({kind})"
        if fit.design.groups:
            text += ", including the groups' own effects"
        if pd.isna(left_out):
            return f"{text}."
        text += f", and {_share(left_out)}"
        if cluster:
            text += f" in whole levels of {cluster} left out of the fit"
        elif fit.design.series:
            text += " when each row is predicted one step ahead, with the help of the row before"
        else:
            text += " in rows left out of the fit"
            has_company = any(len(each.levels) < fit.nobs for each in fit.design.groups)
            text += " while the rest of their group stays in" * has_company
        return f"{text}."

    def trust(self) -> dict[str, object]:
        lead = self.diagnoses[self.lead]
        statuses = {name: each.to_frame()["status"] for name, each in self.diagnoses.items()}
        matrix = pd.concat(statuses, axis=1, sort=False).fillna("").rename(index=spaced)
        others, told = [], set(lead.warnings)
        for name, diagnosis in self.diagnoses.items():
            for check, finding in diagnosis.warnings.items():
                # Other checks fail for the same reason in each fit, so they are told once.
                if name != self.lead and (check in _OF_THE_FIT_ALONE or check not in told):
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
        first: dict[tuple, str] = {likelihood_of(self.fit): self.lead}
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
        values, note = posteriors[name].by_parameter()[1], ""
        shown, fit = np.arange(len(values)), posteriors[name]
        if not fit.run.problems:  # which may lie with a smooth's basis coefficients
            shown = np.delete(shown, slice(len(fit.fixed), len(fit.kept)))
        if len(shown) > MOST_PARAMETERS:
            note = f"The {MOST_PARAMETERS} slowest to mix of {len(shown):,} parameters."
            slowest = np.argsort(statistics(values[shown], ["ess_bulk"])["ess_bulk"])
            shown = np.sort(shown[slowest[:MOST_PARAMETERS]])
        summary = posteriors[name].summary_of(shown)
        table = rounded_summary(summary).drop(columns=["lower", "upper"])
        table.columns = ["mean", "sd", "MCSE", "bulk ESS", "tail ESS", "R-hat"]
        return {
            "name": name,
            "table": table,
            "note": note,
            "figures": []
            if "convergence" in self.diagnoses[name].warnings
            else list(figures.chains(name, posteriors[name])),
        }

    def differences(self) -> dict[str, object]:
        ranking, notes = self.comparison.predictive_text() if len(self.fits) > 1 else (None, [])
        if ranking is not None:
            ranking.columns = ["elpd", "se", "gap to best", "its se", "weight"]
        bayesian = [fit for fit in self.fits.values() if isinstance(fit, BayesianFit)]
        bridges = dict.fromkeys(tuple(fit.bridge()) for fit in bayesian if fit.bridge())
        gaps = None
        if (self.comparison.gaps["cause"] != CHANCE).any():
            gaps = self.comparison.gaps["gap"].unstack(0, sort=False)
            gaps = gaps[~gaps.index.isin(variation.curve_names(self.fits))]
            largest = gaps.abs().max(axis=1).nlargest(MOST_PARAMETERS).index
            gaps = gaps[gaps.index.isin(largest)].map(number, sd=0.1)
        return {
            "lines": [*self.comparison.explanations(), *self.comparison.model_differences()],
            "differ": gaps is not None or bool(self.comparison.model_differences()),
            "gaps": gaps,
            "bridges": list(bridges),
            "ranking": ranking,
            "unit": f"each level of {by}" if (by := self.comparison.by) else "each row",
            "notes": notes,
            "figures": list(figures.path(self.fits)),
        }

    @cached_property
    def steps(self) -> NextSteps:
        return NextSteps(self.diagnoses[self.lead], self.focus, self.repairs)

    def next_steps(self) -> list[tuple[str, str]]:
        """The advice that no fitted repair stands for."""
        steps = list(self.steps.in_words())
        for name, diagnosis in self.diagnoses.items():
            for check in _OF_THE_FIT_ALONE:
                if name != self.lead and check in diagnosis.warnings:
                    steps.append(
                        (f"{spaced(check)} of {quoted(name)}", diagnosis.warnings[check].repair)
                    )
        return steps

    def reproduction(self) -> dict[str, object]:
        fits = []
        for name, fit in self.fits.items():
            design = fit.design
            reasons = listing(
                f"{count:,} with {reason}" for reason, count in design.dropped.items()
            )
            dropped = (
                f"{design.dropped_rows:,} dropped ({reasons})"
                if design.dropped_rows
                else "none dropped"
            )
            how = fit.provenance() if isinstance(fit, Posterior) else f"method {fit.method}"
            facts = f"{fit.title}; {how}. {fit.nobs:,} rows used, {dropped}."
            fits.append(
                {
                    "name": name,
                    "formula": design.formula.whole,
                    "facts": facts,
                    "lines": fit.assumptions[:40],
                }
            )
        versions = {"probreg": probreg.__version__, "Python": platform.python_version()}
        return {
            "fits": fits,
            "versions": versions | {package: version(package) for package in _PACKAGES},
        }
