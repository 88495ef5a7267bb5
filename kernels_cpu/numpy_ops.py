"""Ops that are left to NumPy. A GPU sends them to the host."""

from typing import Any

import numpy as np

from kernels_cpu.registry import implements
from kernels_cpu.runtime.kernel import Array


@implements("bitcast")
def bitcast(x: Array, *, dtype: np.dtype[Any]) -> Array:
    out: Array = np.array(x, order="C").view(np.uint8 if dtype.kind == "b" else dtype)
    return out.astype(dtype, copy=False)  # a bool must be 0 or 1
