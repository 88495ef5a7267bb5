"""Looking for rows of zeros, in a way that can be planned."""

import numpy as np

from kernels_cpu.runtime import capture, pool
from kernels_cpu.runtime.kernel import Array, Floats, Offsets, kernel
from kernels_cpu.runtime.stand_ins import StandIn

_GLANCE = 1024  # elements of a row, among which even pruned weights have some that are not zero


@kernel
def _count_zero_rows(part: int, parts: int, x: Floats, count: Offsets, width: int) -> None:
    for start in range(0, len(x), width):
        i = start
        while i < start + width and x[i] == 0:
            i += 1
        count[0] += i == start + width


def zero_rows(x: Array, width: int) -> frozenset[int]:
    """The numbers of a flat matrix's rows that are all zeros. Most are cleared by their first."""
    if isinstance(x, StandIn):
        count = pool.zeros((1,), np.dtype(np.int64))
        _count_zero_rows(1, x, count, width)
        capture.is_set(count)  # a plan is made for none
        return frozenset()
    if np.count_nonzero(firsts := x[::width]) == len(firsts):
        return frozenset()
    rows = x.reshape(-1, width)
    suspects = np.flatnonzero(~rows[:, :_GLANCE].any(1)).tolist()
    return frozenset(i for i in suspects if not rows[i].any())
