"""How far each Bayesian estimate lies from the MLE of the same model, and why."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy import special

from probreg.comparison import variances
from probreg.comparison.kinds import errors_of, noise_of
from probreg.comparison.names import prior_name, quoted
from probreg.engines.chain_statistics import statistics
from probreg.fits import MLE, Fit, Posterior
from probreg.fits.bayesian import BayesianFit

PRIOR, CHANCE, SKEW = "prior", "Monte Carlo error", "skewed likelihood"
VARIANCES = "uncertain variances"


def matching_mle(fit: Fit, fits: Mapping[str, Fit]) -> str | None:
    """The name of the first MLE with this fit's family, columns, noise and data.

    One whose errors are the model's own comes before a sandwich.
    """
    ours = fit.design
    for name, other in sorted(fits.items(), key=lambda each: bool(errors_of(each[1]))):
        theirs = other.design
        if (
            isinstance(other, MLE)
            and other.family == fit.family
            and theirs.names == ours.names
            and noise_of(other) == noise_of(fit)
            and set(variances.names_of(other)) == set(variances.names_of(fit))
            and np.allclose(theirs.reduction.length, ours.reduction.length, rtol=1e-9, atol=0)
        ):
            return name
    return None


def gaps(fits: Mapping[str, Fit]) -> pd.DataFrame:
    tables = {}
    for name, fit in fits.items():
        if isinstance(fit, BayesianFit) and (reference := matching_mle(fit, fits)) is not None:
            mle = fits[reference].moments()
            mcse = np.zeros(len(fit.kept))
            if isinstance(fit, Posterior):
                mcse = statistics(np.moveaxis(fit.reported["beta"], -1, 0), ["mcse"])["mcse"]
            table = fit.by_coefficient({"gap": fit.beta, "mc_error": mcse})
            table["gap"] -= mle["estimate"]
            table = table[: len(fit.design.fixed.names)]
            table = table.div(mle["sd"].where(mle["sd"] > 0), axis=0).reindex(table.index).dropna()
            chance = (
                table["gap"].abs() <= -special.ndtri(0.005 / max(len(table), 1)) * table["mc_error"]
            )
            # Under robust noise a posterior's mean differs from its peak, whatever the prior.
            is_skew = fit.is_posterior and not (fit.prior.shrinks or fit.family.reduces)
            other = SKEW if is_skew else PRIOR
            is_gls = fit.family.reduces and bool(fit.design.noise_labels)
            if (fit.design.formula.is_mixed or is_gls) and not fit.prior.shrinks:
                other = VARIANCES
            tables[name] = table.assign(cause=np.where(chance, CHANCE, other), mle=reference)
    if not tables:
        index = pd.MultiIndex.from_arrays([[], []], names=["fit", "coef"])
        return pd.DataFrame(index=index, columns=["gap", "mc_error", "cause", "mle"])
    return pd.concat(tables, names=["fit"])


def describe(name: str, bayesian: Fit, table: pd.DataFrame) -> str:
    """One fit's gaps, in a sentence."""
    real, size = table[table["cause"] != CHANCE], table["gap"].abs()
    fit, mle = f"The fit {quoted(name)}", quoted(table["mle"].iloc[0])
    if real.empty:
        what = " in its coefficients," * bool(variances.names_of(bayesian))
        return (
            f"{fit} matches {mle}{what} to within Monte Carlo error: the largest gap is"
            f" {size.max():.2f} standard errors."
        )
    slopes = real.drop(index="Intercept", errors="ignore")
    worst = (slopes if len(slopes) else real)["gap"].abs().idxmax()
    held = "variances" if bayesian.design.formula.is_mixed else "noise parameters"
    cause = {
        PRIOR: f"the prior, {prior_name(bayesian)}",
        SKEW: "its weak priors and " * bayesian.family.is_linked
        + "a skewed likelihood, whose mean isn't its peak",
        VARIANCES: f"its priors and its averaging over {held} that the MLE holds fixed",
    }[real.loc[worst, "cause"]]
    return (
        f"{fit} differs from {mle} in {len(real):,} of {len(table):,} coefficients because of"
        f" {cause}; {worst} moves by {size[worst]:.2f} standard errors."
    )
