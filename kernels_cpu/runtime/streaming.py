"""Loads and stores for kernels that pass through memory in order.

They also prefetch what comes a little later. The hardware does that poorly for masked loads and
across pages, and a copy that misses the cache can take twice as long without it.
"""

from kernels_cpu.runtime.kernel import Array, helper
from kernels_cpu.runtime.simd import Vector, load, prefetch, store

AHEAD = 512  # elements
LINE = 16  # float32 elements in a cache line


@helper
def read(array: Array, offset: int, count: int) -> Vector:
    """Load a vector from `array[offset : offset + min(count, LANES)]`. Further lanes are zeros.

    `array` is flat and contiguous. `count` is usually the number of elements that are left in a
    loop, so that the last vector needs no code of its own. Neither it nor `offset` may be negative.
    The memory a little further on is prefetched.
    """
    prefetch(array, offset + AHEAD)
    return load(array, offset, count)


@helper
def fetch(array: Array, start: int, count: int) -> int:
    """Prefetch some elements, and say where they end."""
    for i in range(start, start + count, LINE):
        prefetch(array, i)
    return start + count


@helper
def write(array: Array, offset: int, count: int, value: Vector) -> None:
    """Store the first `min(count, LANES)` lanes of the vector `value` in `array`, from `offset` on.

    `array` is flat and contiguous, and has the vector's dtype. Neither `offset` nor `count` may be
    negative. The memory a little further on is prefetched.
    """
    prefetch(array, offset + AHEAD)
    store(array, offset, count, value)
