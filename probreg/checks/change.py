"""A change to a model, as a check proposes it."""

from typing import NamedTuple

from probreg.formula.correlation import AR1


class Change(NamedTuple):
    """Each field is empty unless it changes.

    Attributes
    ----------
    term
        A term to add to the formula.
    edit
        In place of adding it: a pattern in the formula's text, and what to put there.
    sigma
        A term to add to the formula for sigma.
    default_priors
        Whether to drop the user's priors.
    condition
        What the change takes for granted that only the user can know, as a clause.
    """

    term: str = ""
    edit: tuple[str, str] | None = None
    sigma: str = ""
    correlation: AR1 | None = None
    family: str = ""
    default_priors: bool = False
    condition: str = ""
