"""Arrays for xarray that are computed when they are first read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from xarray.backends import BackendArray
from xarray.core import indexing

Arrays = Mapping[str, np.ndarray]


@dataclass(eq=False)
class _Source:
    compute: Callable[[], Arrays]
    kind: type

    @cached_property
    def arrays(self) -> Arrays:
        return {name: each.astype(self.kind, copy=False) for name, each in self.compute().items()}


class _Deferred(BackendArray):
    def __init__(self, source: _Source, name: str, shape: tuple[int, ...]) -> None:
        self.source, self.name, self.shape = source, name, shape
        self.dtype: np.dtype = np.dtype(source.kind)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        basic = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, basic, self._read)

    def _read(self, key: tuple) -> np.ndarray:
        return np.asarray(self.source.arrays[self.name].reshape(self.shape)[key])


def deferred(
    compute: Callable[[], Arrays], shapes: Mapping[str, tuple[int, ...]], kind: type = float
) -> dict[str, indexing.MemoryCachedArray]:
    """Stand-ins for the arrays that `compute` returns. It is called at most once."""
    source = _Source(compute, kind)
    lazy = (indexing.LazilyIndexedArray(_Deferred(source, *each)) for each in shapes.items())
    return {
        name: indexing.MemoryCachedArray(indexing.CopyOnWriteArray(each))  # type: ignore[arg-type]
        for name, each in zip(shapes, lazy, strict=True)
    }
