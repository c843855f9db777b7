"""Fits side by side: their coefficients, and how well they predict."""

from probreg.comparison.comparison import Comparison, compare
from probreg.comparison.nested import f_test

__all__ = ["Comparison", "compare", "f_test"]
