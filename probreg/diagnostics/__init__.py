"""Whether a fit can be trusted, and how well it predicts."""

from probreg.diagnostics.diagnosis import Diagnosis, diagnose
from probreg.diagnostics.leave_one_out import Loo, loo
from probreg.diagnostics.r2 import bayes_r2

__all__ = ["Diagnosis", "Loo", "bayes_r2", "diagnose", "loo"]
