"""What else the blocked product can do with its values while they are in cache.

Each epilogue reads or writes one `other` array, which but for the sums is laid out as the result.
"""

from kernels_cpu.microkernel import ROWS
from kernels_cpu.runtime.elementary import gelu, gelu_grad
from kernels_cpu.runtime.kernel import Floats, subroutine
from kernels_cpu.runtime.simd import LANES, keep_loops_rolled, load, prefetch, splat, store, where

NOTHING = 0
SUM_COLUMNS = 1  # other = the sum of B's rows: a bias's gradient, beside its weight's
RELU, GELU = 2, 3  # other = activation(out). They may be one array
ADD, RELU_GRAD, GELU_GRAD = 4, 5, 6  # out = op(out, other)
BY_NAME = {"relu": RELU, "gelu": GELU, "add": ADD, "relu_grad": RELU_GRAD, "gelu_grad": GELU_GRAD}


@subroutine
def sum_columns(
    panels: Floats, width: int, depth: int, columns: int, sums: Floats, is_first: bool
) -> None:
    """Add the terms of a packed block of B."""
    keep_loops_rolled()
    for j in range(0, columns, LANES):
        start = j // width * width * depth + j % width
        stop, a = start + depth // 4 * 4 * width, splat(sums, 0)
        b = c = d = a
        for i in range(start, stop, 4 * width):
            a, b = a + load(panels, i, LANES), b + load(panels, i + width, LANES)
            c, d = c + load(panels, i + 2 * width, LANES), d + load(panels, i + 3 * width, LANES)
        for i in range(stop, start + depth * width, width):
            a += load(panels, i, LANES)
        earlier = load(sums, j, 0 if is_first else columns - j)
        store(sums, j, columns - j, (a + b) + (c + d) + earlier)


@subroutine
def finish_rows(
    epilogue: int, out: Floats, other: Floats, start: int, stride: int, rows: int, columns: int
) -> None:
    """For a row of tiles. It prefetches what the next one needs of `other`."""
    keep_loops_rolled()
    for row in range(rows):
        first = start + row * stride
        for i in range(first, first + columns, LANES):
            count = first + columns - i
            value = load(out, i, count)
            prefetch(other, i + ROWS * stride)
            if epilogue == RELU:
                store(other, i, count, where(value <= 0, 0, value))
            elif epilogue == GELU:
                store(other, i, count, gelu(value))
            elif epilogue == ADD:
                store(out, i, count, value + load(other, i, count))
            elif epilogue == RELU_GRAD:
                store(out, i, count, where(load(other, i, count) <= 0, 0, value))
            else:
                store(out, i, count, gelu_grad(value, load(other, i, count)))
