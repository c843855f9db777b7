"""What two fits have in common: the question, the noise, the model and the kind of errors."""

from collections.abc import Mapping

from probreg.fits import Fit
from probreg.fits.robust_errors import SandwichMLE


def question_of(fit: Fit) -> tuple:
    """Empty for a fit of the mean. A quantile's loss also depends on the outcome's scale."""
    quantile = fit.family.quantile
    return (quantile, fit.design.formula.outcome.expression.key) if quantile else ()


def mixed_links(fits: Mapping[str, Fit]) -> bool:
    """Whether a link puts some fits' coefficients on another scale than the others'."""
    families = [fit.family for fit in fits.values()]
    return any(each.is_linked for each in families) and len({each.link for each in families}) > 1


def noise_of(fit: Fit) -> tuple:
    """The formula for sigma, however it is spelt, and the correlation."""
    formula = fit.design.formula
    offsets = frozenset(each.label for each in formula.sigma.offsets) if formula.sigma else None
    return frozenset(fit.design.noise_labels), offsets, formula.correlation


def errors_of(fit: Fit) -> str:
    """In words. Empty if they are the model's own."""
    if not isinstance(fit, SandwichMLE):
        return ""
    return f"errors clustered by {fit.design.formula.cluster}" if fit.clusters else "HC3 errors"


def likelihood_of(fit: Fit) -> tuple:
    """What fits share when they differ only in their prior and their kind of errors."""
    formula = fit.design.formula
    return formula.text, formula.weights, noise_of(fit), fit.family, fit.nobs


def model_of(fit: Fit) -> tuple:
    """What fits share when they differ only in their prior."""
    return *likelihood_of(fit), errors_of(fit)


def has_sounder_twin(fit: Fit, fits: Mapping[str, Fit]) -> bool:
    """Whether another fit of its model has errors that assume less."""
    return any(
        likelihood_of(each) == likelihood_of(fit)
        and {*each.errors_allow_for} > {*fit.errors_allow_for}
        for each in fits.values()
    )
