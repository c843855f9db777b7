"""JAX, NumPyro and ArviZ, imported on first use: most fits never need their seconds of start-up.

Import them only through these names. Unlike `importlib`'s lazy modules, they stay out of
`sys.modules`, so they can't affect anyone else's imports.
"""

import importlib
import sys
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING, Any

__all__ = ["Numbers", "arviz_plots", "arviz_stats", "dist", "jax", "jnp", "numpyro"]

#: An array of NumPy's or of JAX's, for code that both run. Their operators' types don't mix.
Numbers = Any


class _OnFirstUse(ModuleType):
    def __getattr__(self, attribute: str) -> object:
        return getattr(_load(self.__name__), attribute)


@cache
def _load(name: str) -> ModuleType:
    _withdraw_lazy_modules()
    module = importlib.import_module(name)
    _withdraw_lazy_modules()
    return module


def _withdraw_lazy_modules() -> None:
    """Turn those that ArviZ 1 leaves in `sys.modules` into our kind.

    Under a lazy package, `import numpyro.distributions` runs twice and ends half imported.
    """
    for name in ("jax", "numpyro"):
        if type(sys.modules.get(name)).__name__ == "_LazyModule":
            sys.modules.pop(name).__class__ = _OnFirstUse


if TYPE_CHECKING:
    import arviz_plots
    import arviz_stats
    import jax
    import jax.numpy as jnp
    import numpyro
    import numpyro.distributions as dist
else:
    arviz_plots, arviz_stats = _OnFirstUse("arviz_plots"), _OnFirstUse("arviz_stats")
    jax, jnp = _OnFirstUse("jax"), _OnFirstUse("jax.numpy")
    numpyro, dist = _OnFirstUse("numpyro"), _OnFirstUse("numpyro.distributions")
