"""Laplace and Student-t noise, on the rows themselves."""
