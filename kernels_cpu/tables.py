"""One launch over many arrays, which a kernel finds through a table of their addresses.

The table has a row for each set of arrays that go together, such as a weight, its state and its
gradient. The rows' elements are shared out among the parts as if they lay end to end.
"""

import functools
import itertools
from typing import Any

import numpy as np
from numba import types
from numba.np.arrayobj import populate_array

from kernels_cpu.runtime.kernel import Array, Offsets, helper, share_vectors
from kernels_cpu.runtime.simd import intrinsic


@functools.lru_cache(maxsize=256)
def starts_of(*sizes: int) -> Array:
    """Where each row would start if they lay end to end, and where the last would end."""
    return np.array([*itertools.accumulate(sizes, initial=0)], np.int64)


@helper
def share_of_row(starts: Offsets, row: int, part: int, parts: int) -> tuple[int, int, int]:
    """A row's size, and the range of it that falls to one part, which is on cache lines."""
    first, last = share_vectors(starts[len(starts) - 1], part, parts)
    size, first, last = starts[row + 1] - starts[row], first - starts[row], last - starts[row]
    return size, (max(first, 0) + 15) & -16, min((last + 15) & -16, size)


@intrinsic
def array_at(_: Any, address: Any, size: Any, dtype: Any) -> Any:
    """The flat array of this size and dtype at an address."""
    kind = types.Array(dtype.dtype, 1, "C")

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(kind)(context, builder)
        step = context.get_constant(types.intp, kind.dtype.bitwidth // 8)
        data = builder.inttoptr(args[0], array.data.type)
        populate_array(array, data, [args[1]], [step], step, meminfo=None)
        return array._getvalue()

    return kind(types.int64, types.intp, dtype), emit
