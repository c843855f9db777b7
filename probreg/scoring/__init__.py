"""How well a fit predicts."""

from probreg.scoring.leave_one_out import Loo, loo
from probreg.scoring.r2 import bayes_r2

__all__ = ["Loo", "bayes_r2", "loo"]
