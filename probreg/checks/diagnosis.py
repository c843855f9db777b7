"""Run every check that applies to a fit."""

import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pandas as pd

from probreg.checks import (
    bayesian,
    collinearity,
    dispersion,
    group_effects,
    grouping,
    independence,
    influence,
    linearity,
    normality,
    sensitivity,
    variance,
)
from probreg.checks.finding import Check, Finding
from probreg.checks.residuals import SAVED_WITH_SAMPLE, Residuals, residuals_of
from probreg.design.passes import lacks_rows
from probreg.fits import Fit
from probreg.fits.base import once_per_fit, require_fit
from probreg.fits.working import is_yes_or_no
from probreg.support.formatting import Readable


def _on_residuals(
    check: Callable[[Residuals], Finding], every_row: bool = False
) -> Callable[[Fit], Finding]:
    def run(fit: Fit) -> Finding:
        residuals = residuals_of(fit)
        if every_row and not residuals.obstacle and lacks_rows(fit.design):
            return Finding.skipped(SAVED_WITH_SAMPLE)
        return Finding.skipped(residuals.obstacle) if residuals.obstacle else check(residuals)

    return run


def _has_draws(fit: Fit) -> bool:
    return fit.is_posterior


def _describes_outcomes(fit: Fit) -> bool:
    """Beyond their mean, which is all there is to a yes or a no."""
    return fit.family.describes_outcomes and not is_yes_or_no(fit)


def _has_groups(fit: Fit) -> bool:
    return bool(fit.design.groups)


CHECKS = (
    Check("linearity", _on_residuals(linearity.check)),
    Check("dispersion", _on_residuals(dispersion.check), dispersion.applies),
    Check("constant_variance", _on_residuals(variance.check), _describes_outcomes),
    Check("normality", _on_residuals(normality.check), _describes_outcomes),
    Check("independence", _on_residuals(independence.check, every_row=True)),
    Check("grouping", _on_residuals(grouping.check)),
    Check("influence", _on_residuals(influence.check, every_row=True)),
    Check("collinearity", collinearity.check),
    Check("group_effects", _on_residuals(group_effects.check), _has_groups),
    Check("convergence", bayesian.convergence, _has_draws),
    Check(
        "calibration",
        bayesian.calibration,
        lambda fit: _has_draws(fit) and _describes_outcomes(fit),
    ),
    Check("prior_conflict", bayesian.prior_conflict, _has_draws),
    Check("prior_sensitivity", sensitivity.check, _has_draws),
)


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis(Readable):
    """The findings of `diagnose`, by check."""

    fit: Fit
    findings: dict[str, Finding]

    def to_frame(self) -> pd.DataFrame:
        """By check: `status` ("ok", "warning" or "skipped"), `value`, `threshold`, `message`."""
        rows = [(*each[:3], each.message) for each in self.findings.values()]
        columns = ["status", "value", "threshold", "message"]
        return pd.DataFrame(rows, pd.Index(self.findings, name="check"), columns)

    @property
    def warnings(self) -> dict[str, Finding]:
        return {check: each for check, each in self.findings.items() if each.status == "warning"}

    @property
    def rows(self) -> pd.DataFrame:
        """Each row's residual, leverage, Cook's distance and weight; past 20,000, a sample's."""
        return residuals_of(self.fit).table.copy()

    @property
    def flagged(self) -> pd.DataFrame:
        """The same for the rows that sway the fit, or that a robust fit discounts."""
        residuals = residuals_of(self.fit)
        if residuals.obstacle:
            return pd.DataFrame()
        found = pd.concat([influence.influential(residuals), influence.discounted(residuals)])
        # The user's labels may repeat, so a row is known by its label and its numbers together.
        labelled = found.reset_index(drop=True).assign(row=found.index.to_flat_index())
        return found[~labelled.duplicated().to_numpy()]

    @property
    def vif(self) -> pd.Series:
        """Each slope's variance inflation factor."""
        return collinearity.variance_inflation(self.fit.design)

    @property
    def sample_note(self) -> str:
        residuals = residuals_of(self.fit)
        if residuals.obstacle or not residuals.sample_note:
            return ""
        return f"The checks of shape and spread, and the plots, use a {residuals.sample_note}."

    def parts(self) -> Sequence[str]:
        lines = [
            textwrap.fill(
                each.message,
                100,
                initial_indent=f"{each.status:<8} {check:<18} ",
                subsequent_indent=" " * 28,
            )
            for check, each in self.findings.items()
        ]
        return [self.fit.heading(), *lines, self.sample_note]

    def _repr_html_(self) -> str:
        with pd.option_context("display.max_colwidth", None):
            return self.to_frame()[["status", "message"]].to_html(
                border=0, classes="tex2jax_ignore mathjax_ignore"
            )


@once_per_fit
def _findings(fit: Fit) -> dict[str, Finding]:
    return {}


def find(fit: Fit, name: str) -> Finding | None:
    """One check's finding; None if it doesn't apply."""
    check, found = next(each for each in CHECKS if each.name == name), _findings(fit)
    if name not in found and check.applies(fit):
        found[name] = check.find(fit)
    return found.get(name)


def diagnose(fit: Fit) -> Diagnosis:
    """Check a fit's assumptions, on its own residuals and against its own family.

    A check warns only of a departure that is both beyond chance and large enough to matter.
    """
    found = {check.name: find(require_fit(fit), check.name) for check in CHECKS}
    return Diagnosis(fit, {name: each for name, each in found.items() if each})
