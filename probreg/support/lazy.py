"""JAX and NumPyro, imported on first use: most fits never need their second of start-up."""

import importlib
from typing import TYPE_CHECKING, Any

__all__ = ["dist", "jax", "jnp", "numpyro"]


class _OnFirstUse:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(importlib.import_module(self._name), attribute)


if TYPE_CHECKING:
    import jax
    import jax.numpy as jnp
    import numpyro
    import numpyro.distributions as dist
else:
    jax, jnp = _OnFirstUse("jax"), _OnFirstUse("jax.numpy")
    numpyro, dist = _OnFirstUse("numpyro"), _OnFirstUse("numpyro.distributions")
