"""Whether a fit can be trusted."""

from probreg.checks.diagnosis import Diagnosis, diagnose

__all__ = ["Diagnosis", "diagnose"]
