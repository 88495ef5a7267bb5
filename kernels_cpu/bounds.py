"""Checking indices before a kernel trusts them."""

import numpy as np

from kernels_cpu.runtime import capture, pool
from kernels_cpu.runtime.kernel import Array, Offsets, kernel
from kernels_cpu.runtime.stand_ins import StandIn


@kernel
def _find_outside(
    part: int, parts: int, index: Offsets, status: Offsets, size: int, ignored: int
) -> None:
    count = 0
    for i in index:
        count += ((i < 0) | (i >= size)) & (i != ignored)
    status[0] = count


def is_within(index: Array, size: int, ignored: int | None = None) -> bool:
    """Whether all of an int64 array is from 0 up to `size`. If one is `ignored`, it may say no."""
    if not size or not isinstance(index, StandIn):
        return bool(index.view(np.uint64).max(initial=0) < size)  # unsigned, negatives are huge
    status = pool.empty((1,), index.dtype)
    _find_outside(1, index.ravel("K"), status, size, 0 if ignored is None else ignored)
    return not capture.is_set(status)
