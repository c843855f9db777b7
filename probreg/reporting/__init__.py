"""The HTML report."""

from probreg.reporting.page import Report, report

__all__ = ["Report", "report"]
