"""The joint density of a left-out group's rows, with its own effects integrated out."""

from probreg.design.held_out import HeldOut
from probreg.fits import Fit
from probreg.fits.left_out_groups.base import LeftOutGroups
from probreg.fits.left_out_groups.by_cell import ByCell
from probreg.fits.left_out_groups.crossed import Crossed
from probreg.fits.left_out_groups.simulated import Simulated


def left_out_groups(fit: Fit, held: HeldOut) -> LeftOutGroups:
    if not fit.family.reduces or fit.design.formula.models_noise:
        return Simulated(fit, held)
    by_cell, crossed = ByCell(fit, held), Crossed(fit, held)
    return crossed if by_cell.leaves_effects and crossed.suits else by_cell
