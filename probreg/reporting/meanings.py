"""What a fit's parameters and its R² mean, in words."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from probreg.comparison.names import quoted
from probreg.design.passes import lacks_rows
from probreg.effects.ratios import ratio_name
from probreg.effects.wording import predicted, quantile_of
from probreg.fits import MLE, Fit, Mode, Posterior
from probreg.fits.bayesian import sigma_reflects_lam
from probreg.scoring import bayes_r2, loo
from probreg.support.errors import quietly
from probreg.support.formatting import percent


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


def of_parameters(fits: dict[str, Fit]) -> list[str]:
    of_lam = [name for name, fit in fits.items() if sigma_reflects_lam(fit)]
    opening = "Otherwise, with" if of_lam else "With"
    meanings = dict.fromkeys(
        f"For a quantile, sigma is {fit.family.sigma_meaning}."
        if fit.family.quantile
        else f"{opening} {fit.family.label} noise, sigma is {fit.family.sigma_meaning}."
        for name, fit in fits.items()
        if name not in of_lam and fit.family.sigma_meaning and fit.design.has_scale
    )
    for name, fit in fits.items():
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


def _share(value: float) -> str:
    return percent(value) if value > 0 else "none"


def strength(fit: Fit) -> str:
    """What the model describes, or how much of the outcome it accounts for."""
    outcome = fit.design.formula.outcome.label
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
        left_out = np.nan if lacks_rows(fit.design) else loo(fit).r2
    kind = "R²" if isinstance(fit, MLE) else "Bayesian R²"
    spread = "variance" if fit.design.formula.intercept else "uncentred sum of squares"
    cluster = fit.design.formula.cluster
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
