"""The two passes of clipping a gradient by its norm."""

import numpy as np

from kernels_cpu import elementwise, layout
from kernels_cpu.reduction import SPARE, zero_totals
from kernels_cpu.registry import implements
from kernels_cpu.runtime import threads
from kernels_cpu.runtime.kernel import Array, Doubles, Floats, kernel, share_vectors
from kernels_cpu.runtime.numpy_calls import quiet
from kernels_cpu.runtime.simd import LANES, fma, lane_sum, splat, widen
from kernels_cpu.runtime.streaming import read

_LEAST_NORMAL = float(np.finfo(np.float32).tiny)


@kernel
def _sum_of_squares(part: int, parts: int, x: Floats, totals: Doubles) -> None:
    first, last = share_vectors(len(x), part, parts)
    total = splat(totals, 0)
    for i in range(first, last, LANES):
        value = widen(read(x, i, last - i))
        total = fma(value, value, total)
    totals[part * (1 + SPARE)] = lane_sum(total)


@implements("sum_of_squares")
@quiet
def sum_of_squares(x: Array) -> Array:
    parts = threads.parts_for(x.size)
    totals = zero_totals(parts, 1).ravel()
    _sum_of_squares(parts, layout.elements(x, layout.memory_order(x)), totals)
    return np.asarray(totals.sum())


@implements("scale_by")
def scale_by(x: Array, factor: Array) -> Array:
    if _LEAST_NORMAL <= float(factor) <= 1:
        return elementwise.multiply(x, factor.astype(x.dtype))
    return layout.cast(
        elementwise.multiply(layout.cast(x, dtype=factor.dtype), factor), dtype=x.dtype
    )
