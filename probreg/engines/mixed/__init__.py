"""Gaussian models with group-level terms or smooths, from their sums by group."""
