"""What a fit says about its variables, rather than its coefficients."""

from probreg.effects.changes import contrast, slope
from probreg.effects.explanation import Explanation, explain
from probreg.effects.inverse import solve
from probreg.effects.resampling import bootstrap

__all__ = ["Explanation", "bootstrap", "contrast", "explain", "slope", "solve"]
