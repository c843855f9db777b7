"""Standard output, and fits as JSON."""

import json
import math
import os
import sys
from collections.abc import Iterator

import numpy as np
import pandas as pd

from probreg.data.columns import level_name
from probreg.families import Quantile
from probreg.fits import MLE, Fit, Posterior
from probreg.fits.bayesian import BayesianFit
from probreg.fits.mixed_mle import MixedMLE
from probreg.fits.robust_errors import SandwichMLE
from probreg.support.errors import ProbregError, printable
from probreg.support.formatting import for_stdout, number

_MOST_LEVELS, _AT_EACH_END = 20, 5


def show(text: str) -> None:
    try:
        print(text, end="", flush=True)
    except OSError as error:
        # Python would try the rest again as it exits, and complain a second time.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        # A reader that closes the pipe, such as `head`, has all that it wants.
        if not isinstance(error, BrokenPipeError):
            raise ProbregError(
                f"Can't write the output: {error.strerror}. Check where it goes."
            ) from None


def as_json(value: object) -> str:
    """Strict JSON, with null for what isn't finite."""
    return json.dumps(_finite(value), indent=2, allow_nan=False)


def _finite(value: object) -> object:
    if isinstance(value, dict):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def describe(fit: Fit) -> dict[str, object]:
    formula = fit.design.formula
    found: dict[str, object] = {
        "formula": formula.text,
        "sigma_formula": formula.sigma and formula.sigma.text,
        "correlation": None,
        "family": fit.family.name,
        "q": fit.family.q if isinstance(fit.family, Quantile) else None,
        "link": fit.family.link,
        "success": fit.design.encoder.success,
        "method": fit.method,
        "nobs": fit.nobs,
        "dropped": fit.design.dropped_rows,
        "coef": fit.coef.to_dict(),
        "sigma": fit.sigma,
        "df": fit.df,
        "parameters": fit.parameters.to_dict(),
        "summary": fit.summary().to_dict("index"),
    }
    if isinstance(fit, MLE):
        found |= {"r2": fit.r2, "loglik": fit.loglik, "aic": fit.aic, "bic": fit.bic}
    if isinstance(fit, SandwichMLE):
        found["cov"] = "CR2" if fit.clusters else "HC3"
        found |= {"cluster": formula.cluster, "clusters": fit.clusters} if fit.clusters else {}
    if series := fit.design.series:
        found["correlation"] = vars(series.given) | {"meaning": series.describe()}
    if isinstance(fit, BayesianFit):
        found |= {"prior": repr(fit.prior), "lam": fit.lam}
    if isinstance(fit, Posterior):
        found |= {"seed": fit.seed, "problems": fit.run.problems}
    if isinstance(fit, MixedMLE):
        found |= {"boundary": fit.boundary}
    if groups := fit.design.groups:
        found["group_effects"] = {each.label: _effects(fit, each.label) for each in groups}
        if fit.family.is_additive:
            found["variance_shares"] = fit.variance_shares().to_dict("index")
    return found


def _effects(fit: Fit, grouping: str) -> list[dict]:
    table = fit.group_effects(grouping).rename_axis(["level", "term"]).reset_index()
    return table.assign(level=table["level"].map(level_name)).to_dict("records")


def group_text(fits: dict[str, Fit]) -> Iterator[str]:
    """A table for each grouping of the first posterior that has any, or else of the first fit."""
    grouped = [name for name, fit in fits.items() if fit.design.groups]
    for name in sorted(grouped, key=lambda name: not fits[name].is_posterior)[:1]:
        for coder in fits[name].design.groups:
            table, k = fits[name].group_effects(coder.label), len(coder.names)
            estimates, sds = (table[each].to_numpy().reshape(-1, k) for each in ("estimate", "sd"))
            order, some = np.argsort(estimates[:, 0], kind="stable"), ""
            if len(order) > _MOST_LEVELS:
                some = f": the {_AT_EACH_END} lowest and highest of {len(order):,}"
                order = np.append(order[:_AT_EACH_END], order[-_AT_EACH_END:])
            cells = [
                [
                    f"{number(value, unit)} ({number(sd, unit)})"
                    for value, sd, unit in zip(estimates[at], sds[at], sds.min(axis=0), strict=True)
                ]
                for at in order
            ]
            levels = table.index.get_level_values(0)[k * order]
            rows = [printable(level_name(each)) for each in levels]
            shown = pd.DataFrame(cells, rows, list(map(printable, coder.names)))
            title = printable(f"Effects (sd) of {coder.label} in {name}{some}")
            yield for_stdout(f"{title}\n{shown.to_string()}")
