"""What a fit says about its variables, rather than its coefficients."""

from probreg.interpretation.effects import contrast, slope
from probreg.interpretation.explanation import Explanation, explain
from probreg.interpretation.inverse import solve
from probreg.interpretation.resampling import bootstrap

__all__ = ["Explanation", "bootstrap", "contrast", "explain", "slope", "solve"]
