"""Keep what is computed from a fit for as long as the fit lives."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

from probreg.fits import Fit

Result = TypeVar("Result")


def once_per_fit(compute: Callable[[Any], Result]) -> Callable[[Any], Result]:
    """Fits are immutable, so checks, plots and reports can share one result."""
    key = f"_once:{compute.__module__}.{compute.__name__}"

    @wraps(compute)
    def remembered(fit: Fit) -> Result:
        if key not in vars(fit):
            vars(fit)[key] = compute(fit)
        return vars(fit)[key]

    return remembered
