"""A result that is not computed until it is read. The gradient graph is the same either way.

If a sum, an activation or both are the first to read a normalization's, one kernel does all, and
the values between are never stored. Elementwise ops and matrix products read the view that
`expand`, or a `reshape` that merges heads, would have copied.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from imperative.core.locks import locks
from imperative.core.storage import Storage
from kernels_cpu import Array


class Deferred:
    """What a tensor holds in place of an array like `like`, until `run()` is needed.

    `run` also takes the attributes that make its op apply an activation, and perhaps a `residual`.
    """

    view: Array | None = None  # for a copy: the array that has its values until `run()`

    def __init__(
        self,
        like: Array,
        run: Callable[..., Array],
        inputs: list[Storage],
        takes_residual: bool = False,
    ) -> None:
        self.shape, self.dtype, self.ndim = like.shape, like.dtype, like.ndim
        self.device, self.dialect = like.device, None
        self.run: Callable[..., Array] | None = run
        self.takes_residual, self._inputs = takes_residual, inputs
        for storage in inputs:
            storage.announce_writes(self)

    def plus(self, residual: Array, storage: Storage) -> "Deferred | None":
        """The sum, if one kernel can still give that."""
        own, run = (self.shape, self.dtype, self.device), self.run
        if run is None or own != (residual.shape, residual.dtype, residual.device):
            return None
        return Deferred(
            residual, functools.partial(run, residual=residual), [*self._inputs, storage]
        )

    def computed(self) -> Array:
        with locks.write:
            if self.run is not None:
                self._array, self.run, self._inputs = self.run(), None, []
        return self._array

    def before_write(self, storage: Storage) -> None:
        self.computed()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.computed(), name)

    def __array__(self, *args: Any, **kwargs: Any) -> Array:
        return np.asarray(self.computed(), *args, **kwargs)
