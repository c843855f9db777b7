"""A fit as the call that makes it, which can be changed, run and printed."""

import json
import re
from dataclasses import dataclass, replace

import pandas as pd

from probreg.checks.change import Change
from probreg.data.columns import LABELLED, PLAIN, as_numbers
from probreg.data.times import in_zone
from probreg.design.design import Design
from probreg.design.sources import Partitioned
from probreg.fits import MLE, Fit, Posterior
from probreg.fits.robust_errors import SandwichMLE
from probreg.formula.correlation import AR1
from probreg.model import Model
from probreg.support.errors import ProbregError


@dataclass(frozen=True, eq=False)
class Written:
    """`family` is empty while it is the original's."""

    original: Fit
    formula: str
    sigma: str | None
    correlation: AR1 | None
    family: str = ""
    default_priors: bool = False
    changes: tuple[Change, ...] = ()

    @classmethod
    def of(cls, fit: Fit) -> "Written":
        formula = fit.design.formula
        return cls(
            fit, formula.text, formula.sigma.text if formula.sigma else None, formula.correlation
        )

    def changed(self, change: Change) -> "Written":
        formula, sigma = self.formula, self.sigma
        if edit := change.edit:
            formula = re.sub(edit[0], lambda _: edit[1], formula, count=1)
        elif change.term:
            formula = f"{formula} + {change.term}"
        if change.sigma:
            sigma = f"{sigma} + {change.sigma}" if sigma else f"~ {change.sigma}"
        return replace(
            self,
            formula=formula,
            sigma=sigma,
            correlation=change.correlation or self.correlation,
            family=change.family or self.family,
            default_priors=change.default_priors or self.default_priors,
            changes=(*self.changes, change),
        )

    @property
    def description(self) -> str:
        """What has changed, in a few words."""
        # An edit takes the place of the term that it changes.
        edits = {each.term.split(",")[0]: each.term for each in self.changes if each.edit}
        added = (each.term for each in self.changes if each.term and each.term in self.formula)
        terms = list(dict.fromkeys([*added, *edits.values()]))
        parts = [f"add {', '.join(terms)}"] * bool(terms)
        parts += [f"sigma={_quoted(self.sigma)}"] * any(each.sigma for each in self.changes)
        parts += [f"correlation={self.correlation!r}"] * any(
            each.correlation for each in self.changes
        )
        parts += [f"family={_quoted(self.family)}"] * bool(self.family)
        return "; ".join(parts + ["the default priors"] * self.default_priors)

    def _options(self) -> dict[str, tuple[object, str]]:
        """`Model`'s, each as a value and as code."""
        fit = self.original
        found: dict[str, tuple[object, str]] = {}
        if self.family:
            found["family"] = self.family, _quoted(self.family)
        elif not fit.family.reduces:
            is_usual = repr(fit.family) == repr(_usual(fit.family))
            found["family"] = fit.family, _quoted(fit.family.name) if is_usual else "fit.family"
        if weights := fit.design.formula.weights:
            found["weights"] = weights, "weights" if weights.startswith("(") else _quoted(weights)
        if self.sigma:
            found["sigma"] = self.sigma, _quoted(self.sigma)
        if self.correlation:
            found["correlation"] = self.correlation, f"pr.{self.correlation!r}"
        if isinstance(fit, Posterior) and not self.default_priors:
            if repr(fit.prior) != "WeaklyInformative()":
                found["prior"] = fit.prior, "fit.prior"
            if fit.parameter_priors:
                found["parameter_priors"] = fit.parameter_priors, "fit.parameter_priors"
        return found

    def _how(self) -> dict[str, object]:
        fit = self.original
        if isinstance(fit, Posterior):
            chains, draws = fit.run.sites["beta"].shape[:2]
            own = {"draws": draws} if draws != 1000 else {}
            return own | ({"chains": chains} if chains != 4 else {}) | {"seed": fit.seed}
        if isinstance(fit, SandwichMLE):
            return {"cluster": fit.design.formula.cluster} if fit.clusters else {"cov": "HC3"}
        return {"reml": False} if fit.method == "ml" else {}

    def code(self) -> str:
        """With `data` for the table, and `fit` for the original where that holds what is needed."""
        options = "".join(f", {name}={text}" for name, (_, text) in self._options().items())
        how = ", ".join(
            f"{name}={_quoted(each) if isinstance(each, str) else each}"
            for name, each in self._how().items()
        )
        method = "sample" if self.original.is_posterior else "mle"
        return f"pr.Model({_quoted(self.formula)}, data{options}).{method}({how})"

    def model(self, table: object) -> Model:
        options = {name: value for name, (value, _) in self._options().items()}
        return Model(self.formula, table, **options)  # type: ignore[arg-type]

    def fitted(self, model: Model) -> MLE | Posterior:
        """Of the original's kind."""
        fit = model.sample if self.original.is_posterior else model.mle
        return fit(**self._how())  # type: ignore[operator]


def _usual(family: object) -> object:
    try:
        return type(family)()
    except TypeError:  # it has a required argument
        return None


def _quoted(text: str | None) -> str:
    return json.dumps(text, ensure_ascii=False)


def table_of(design: Design) -> object:
    """The user's table or, if it is no longer at hand, the columns that the fit kept."""
    if isinstance(design.source, Partitioned):
        return design.source.frame
    if design.source is None or design.is_sampled:
        raise ProbregError("Repairs are refitted, and this fit was saved without all of its rows.")
    rows, cluster = design.rows, design.formula.cluster
    if (frame := design.table.frame) is not None and (not cluster or cluster in frame.columns):
        return frame
    columns = {}
    for name, kind in design.formula.used.items():
        values = pd.Series(as_numbers(rows.columns[name], kind), rows.index)
        if kind == "date":
            utc = pd.to_datetime((values * 86_400e6).round(), unit="us", utc=True)
            values = in_zone(utc, design.stored.get(name, PLAIN).zone)
        elif kind == "duration":
            values = pd.to_timedelta(values, unit="D")
        elif kind not in LABELLED:
            values = values.astype(bool) if kind == "logical" else values
        columns[name] = values.astype(object) if kind == "text" else values
    return pd.DataFrame(columns)
