"""A fit as the call that makes it, which can be changed, run and printed."""

import json
import re
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from probreg.checks.change import Change
from probreg.data.columns import LABELLED, PLAIN, as_numbers
from probreg.data.times import in_zone
from probreg.design.design import Design
from probreg.design.sources import Partitioned
from probreg.fits import MLE, Fit, Posterior
from probreg.fits.robust_errors import SandwichMLE
from probreg.formula.correlation import AR1
from probreg.formula.formula import is_factor
from probreg.formula.tokens import column_names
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
        parts += ["no HC3 errors"] * self._replaces_hc3
        return "; ".join(parts + ["the default priors"] * self.default_priors)

    @property
    def condition(self) -> str:
        """What the changes take for granted, as a sentence."""
        clauses = dict.fromkeys(each.condition for each in self.changes if each.condition)
        return f"It assumes that {', and that '.join(clauses)}." * bool(clauses)

    @property
    def _replaces_hc3(self) -> bool:
        """A model of the noise takes the place of errors that only allow for it."""
        fit = self.original
        has_hc3 = isinstance(fit, SandwichMLE) and not fit.clusters
        return has_hc3 and any(
            each.sigma or each.correlation or each.term.startswith("(") for each in self.changes
        )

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

    def _how(self) -> dict[str, Any]:
        fit = self.original
        if isinstance(fit, Posterior):
            chains, draws = fit.run.sites["beta"].shape[:2]
            own = {"draws": draws} if draws != 1000 else {}
            return own | ({"chains": chains} if chains != 4 else {}) | {"seed": fit.seed}
        if isinstance(fit, SandwichMLE) and not self._replaces_hc3:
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
        return fit(**self._how())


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
    formula, frame = design.formula, design.table.frame
    if frame is not None and (not formula.cluster or formula.cluster in frame.columns):
        return frame
    table = pd.DataFrame({name: _restored(design, name) for name in formula.used})
    # `. - x` needs there to be an x.
    absent = [name for name in column_names(formula.text) if name not in table]
    return table.assign(**dict.fromkeys(absent, 0.0))


def _restored(design: Design, name: str) -> pd.Series:
    """A column as the table had it, as far as the formula can tell."""
    rows, kind, stored = design.rows, design.formula.used[name], design.stored.get(name, PLAIN)
    values = pd.Series(held := rows.columns[name], rows.index)
    if kind == "category":
        # A saved column has lost the order of its levels, which says which is the reference.
        for variable in filter(is_factor, design.formula.variables):
            if variable.is_column_as_factor(name):
                levels = pd.Categorical(variable.values(rows, design.encoder.states)).categories
                if set(values.unique()) == set(levels):
                    return values.cat.set_categories(levels)
    if kind in LABELLED:
        return values.astype(object) if kind == "text" else values
    if stored.whole and isinstance(held, pd.Categorical):  # long IDs don't survive being floats
        return pd.Series(pd.to_numeric(held.categories)[held.codes], rows.index)
    values = pd.Series(as_numbers(held, kind), rows.index)
    if kind == "date":
        utc = pd.to_datetime((values * 86_400e6).round(), unit="us", utc=True)
        return in_zone(utc, stored.zone)
    if kind == "duration":
        return pd.to_timedelta(values, unit="D")
    return values.astype(bool) if kind == "logical" else values
