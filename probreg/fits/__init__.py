"""Fits hold numbers and predict. Whatever analyses a fit is a function of it."""

from probreg.fits.base import Fit
from probreg.fits.mle import MLE
from probreg.fits.mode import Mode
from probreg.fits.posterior import Posterior

__all__ = ["MLE", "Fit", "Mode", "Posterior"]
