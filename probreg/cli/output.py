"""Standard output, and fits as JSON."""

import json
import math
import os
import sys

from probreg.fits import MLE, Fit, Posterior
from probreg.fits.bayesian import BayesianFit
from probreg.support.errors import ProbregError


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
    found: dict[str, object] = {
        "formula": fit.design.formula.text,
        "family": fit.family.name,
        "link": fit.family.link,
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
    if isinstance(fit, BayesianFit):
        found |= {"prior": repr(fit.prior), "lam": fit.lam}
    if isinstance(fit, Posterior):
        found |= {"seed": fit.seed, "problems": fit.run.problems}
    return found
