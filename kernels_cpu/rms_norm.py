"""RMS normalization of a few rows, as in decoding. Large inputs get a generated kernel."""

import numpy as np

from kernels_cpu.reduction import sum_floats
from kernels_cpu.registry import implements
from kernels_cpu.runtime.kernel import Array
from kernels_cpu.runtime.numpy_calls import quiet


@implements("small_rms_norm")
@quiet
def small_rms_norm(x: Array, weight: Array, *, eps: float) -> tuple[Array, Array]:
    total = sum_floats(x * x, (x.ndim - 1,)).astype(x.dtype, copy=False)
    inverse = 1 / np.sqrt(total / len(weight) + eps)
    return x * inverse * weight, inverse.ravel()
