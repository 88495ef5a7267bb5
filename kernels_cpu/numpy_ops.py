"""Ops that are left to NumPy. A GPU sends them to the host."""

from typing import Any

import numpy as np

from kernels_cpu.registry import implements
from kernels_cpu.runtime.kernel import Array
from kernels_cpu.runtime.numpy_calls import quiet


@implements("singular_values")
@quiet
def singular_values(x: Array) -> tuple[Array, Array, Array]:
    """The values, largest first, and the left and right vectors, both as columns."""
    is_finite = np.asarray(np.isfinite(x).all((-2, -1), keepdims=True))
    left, values, right = np.linalg.svd(np.where(is_finite, x, 0), full_matrices=False)
    return np.where(is_finite[..., 0], values, np.nan), left, right.mT


@implements("bitcast")
def bitcast(x: Array, *, dtype: np.dtype[Any]) -> Array:
    out: Array = np.array(x, order="C").view(np.uint8 if dtype.kind == "b" else dtype)
    return out.astype(dtype, copy=False)  # a bool must be 0 or 1
