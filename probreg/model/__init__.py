"""The model: it ties a design, a prior and a family together, and chooses the engine."""

from probreg.model.model import Model

__all__ = ["Model"]
