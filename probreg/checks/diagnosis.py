"""Run every check that applies to a fit."""

import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pandas as pd

from probreg.checks import bayesian as posterior
from probreg.checks import collinearity, independence, influence, linearity, normality, variance
from probreg.checks.finding import Finding
from probreg.checks.residuals import Residuals, residuals_of
from probreg.design.passes import lacks_rows
from probreg.fits import Fit, Posterior
from probreg.fits.base import require_fit
from probreg.scoring.memo import once_per_fit
from probreg.support.formatting import Readable


def _on_residuals(
    check: Callable[[Residuals], Finding], every_row: bool = False
) -> Callable[[Fit], Finding]:
    def run(fit: Fit) -> Finding:
        residuals = residuals_of(fit)
        if every_row and not residuals.obstacle and lacks_rows(fit.design):
            return Finding.skipped("It needs every row, and the fit was saved with a sample.")
        return Finding.skipped(residuals.obstacle) if residuals.obstacle else check(residuals)

    return run


CHECKS: dict[str, tuple[type[Fit], Callable]] = {
    "linearity": (Fit, _on_residuals(linearity.check)),
    "constant_variance": (Fit, _on_residuals(variance.check)),
    "normality": (Fit, _on_residuals(normality.check)),
    "independence": (Fit, _on_residuals(independence.check, every_row=True)),
    "influence": (Fit, _on_residuals(influence.check, every_row=True)),
    "collinearity": (Fit, collinearity.check),
    "convergence": (Posterior, posterior.convergence),
    "calibration": (Posterior, posterior.calibration),
    "prior_conflict": (Posterior, posterior.prior_conflict),
}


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
    return {name: check(fit) for name, (kind, check) in CHECKS.items() if isinstance(fit, kind)}


def diagnose(fit: Fit) -> Diagnosis:
    """Check a fit's assumptions, on its own residuals and against its own family.

    A check warns only of a departure that is both beyond chance and large enough to matter.
    """
    return Diagnosis(fit, dict(_findings(require_fit(fit))))
