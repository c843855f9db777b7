"""Engines for the built-in families with a link, in NumPy."""
