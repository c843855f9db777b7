"""Fit the repair for each failed check."""

from probreg.repair.results import Repair, Repairs
from probreg.repair.search import repairs

__all__ = ["Repair", "Repairs", "repairs"]
