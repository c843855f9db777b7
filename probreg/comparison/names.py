"""Fits' names in sentences, where a bare name such as `t` or `better` would read as a word."""

from collections.abc import Iterable

from probreg.fits import Fit
from probreg.fits.bayesian import BayesianFit
from probreg.support.errors import listing


def quoted(name: object) -> str:
    return f'"{name}"'


def all_quoted(names: Iterable[object]) -> str:
    return listing(map(quoted, names))


def prior_name(fit: Fit) -> str:
    """A Bayesian fit's prior, briefly. Empty for an MLE."""
    if not isinstance(fit, BayesianFit):
        return ""
    text = repr(fit.prior)
    return text if len(text) <= 40 else f"{text[:39]}…"


def with_prior(name: str, fit: Fit) -> str:
    prior = prior_name(fit)
    return f"{quoted(name)} under {prior}" if prior else quoted(name)
