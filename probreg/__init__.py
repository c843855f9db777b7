"""Bayesian linear regression: one NumPyro program, fitted by MLE, mode and posterior sampling."""

import lazy_loader

__version__ = "0.1.0"

# The public names are in __init__.pyi. They load on first use, so that `probreg --help` and a
# plain fit import only what they need.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
