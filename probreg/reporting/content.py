"""What the report says, as plain data for the template."""

import platform
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version

import pandas as pd

import probreg
from probreg.checks import Diagnosis, diagnose
from probreg.comparison import Comparison
from probreg.comparison.answers import Answers, able_to_answer, able_to_lead
from probreg.comparison.crossing import in_order
from probreg.comparison.gaps import CHANCE
from probreg.comparison.kinds import has_sounder_twin
from probreg.comparison.names import quoted
from probreg.effects import explain
from probreg.fits import MLE, Fit, Mode, Posterior
from probreg.fits.bayesian import BayesianFit
from probreg.plot.coefficients import largest_slopes
from probreg.reporting import figures, meanings, selection, variation
from probreg.reporting.bearing import ESTIMATE, INTERVAL, NEITHER, bearing
from probreg.reporting.next_steps import NextSteps, spaced
from probreg.reporting.trust import DOUBTS, MOST_PARAMETERS, OF_THE_FIT_ALONE, Trust
from probreg.scoring.leave_one_out import SMALL_GAP
from probreg.support.errors import ProbregError, listing
from probreg.support.formatting import number

MOST_COEFFICIENTS, COEFFICIENTS_IN_VIEW, MOST_GROUPINGS = 30, 14, 4
_PACKAGES = ("numpyro", "jax", "arviz-stats", "numpy", "scipy", "pandas")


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
            doubted = self.diagnoses[name].warnings.keys() & DOUBTS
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
            "strength": meanings.strength(fit),
            "boundaries": list(variation.boundaries(self.fits)),
            "table": table,
            "note": " ".join(
                [note, variation.smooth_note(self.fits), *meanings.of_parameters(self.fits)]
            ),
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

    def trust(self) -> dict[str, object]:
        return Trust(self.fits, self.diagnoses, self.lead).section()

    def differences(self) -> dict[str, object]:
        ranking, notes = self.comparison.predictive_text() if len(self.fits) > 1 else (None, [])
        if ranking is not None:
            ranking.columns = ["elpd", "se", "gap to best", "its se", "weight"]
        bayesian = [fit for fit in self.fits.values() if isinstance(fit, BayesianFit)]
        bridges = dict.fromkeys(tuple(fit.bridge()) for fit in bayesian if fit.bridge())
        gaps, of_models = None, self.comparison.model_differences()
        if (self.comparison.gaps["cause"] != CHANCE).any():
            gaps = self.comparison.gaps["gap"].unstack(0, sort=False)
            gaps = gaps[~gaps.index.isin(variation.curve_names(self.fits))]
            largest = gaps.abs().max(axis=1).nlargest(MOST_PARAMETERS).index
            gaps = gaps[gaps.index.isin(largest)].map(number, sd=0.1)
        return {
            "lines": [*self.comparison.explanations(), *of_models],
            "differ": gaps is not None or bool(of_models),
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
            for check in OF_THE_FIT_ALONE:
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
            made = fit.title if fit.title.lower() == fit.method else f"{fit.title}; {how}"
            facts = f"{made}. {fit.nobs:,} rows used, {dropped}."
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
