"""The factor whose many levels are better absorbed than treated as columns."""

from probreg.design.design import Design
from probreg.design.scan import large_factor
from probreg.formula.encoding import CodedTerm, Encoder
from probreg.linalg.absorption import Absorbed

_LEAST_SHARE = 0.75  # of the columns, below which dense algebra costs about the same


def dominant_factor(encoder: Encoder) -> CodedTerm | None:
    """The main effect of a factor that makes most of the design's columns."""
    factor = large_factor(encoder)
    return factor if factor and factor.width >= _LEAST_SHARE * len(encoder.names) else None


def separable_factor(encoder: Encoder) -> CodedTerm | None:
    """`dominant_factor`, if there is an intercept and no other term's coding depends on it."""
    factor = dominant_factor(encoder)
    if factor is None or not encoder.formula.intercept:
        return None
    uses = sum(factor.variables[0] in term.variables for term in encoder.terms)
    return factor if uses == 1 else None


def absorbed_of(design: Design) -> Absorbed | None:
    """The basis of the estimable columns, under the given weights, if a factor dominates them."""
    if (factor := dominant_factor(design.encoder)) is None:
        return None
    return Absorbed.of(design.reduction, design.rank.kept_coefficients, factor.columns)
