"""The two passes of clipping gradients by their joint norm. Each is one launch for all of them."""

import functools

import numpy as np

from kernels_cpu import layout, tables
from kernels_cpu.reduction import reduce_sum
from kernels_cpu.registry import implements
from kernels_cpu.runtime import capture, pool, threads
from kernels_cpu.runtime.kernel import Array, Doubles, Floats, Offsets, kernel, share_vectors
from kernels_cpu.runtime.simd import LANES, fma, lane_sum, splat, store, widen
from kernels_cpu.runtime.streaming import read
from kernels_cpu.tables import array_at, share_of_row

_LEAST_NORMAL = float(np.finfo(np.float32).tiny)
_GRAIN = threads.GRAIN


@functools.cache
def _of_dtype(dtype: np.dtype[np.floating]) -> Array:
    """For a kernel whose floats are all in its table."""
    return np.zeros(1, dtype)


def _dense(x: Array) -> Array:
    order = layout.memory_order(x)
    return x if layout.is_dense(x, order) else layout.copy(x, order=order)


@kernel
def _sums_of_squares(
    part: int, parts: int, like: Floats, table: Offsets, starts: Offsets, totals: Doubles
) -> None:
    """totals[row, piece]. How a row is cut up does not depend on the other rows."""
    for row in range(len(table)):
        x = array_at(table[row], starts[row + 1] - starts[row], like.dtype)
        piece, pieces = (part + row) % parts, min(max(len(x) // _GRAIN, 1), parts)
        first, last = share_vectors(len(x), piece, pieces)
        total = splat(totals, 0)
        for i in range(first, last, LANES):
            value = widen(read(x, i, last - i))
            total = fma(value, value, total)
        totals[row * parts + piece] = lane_sum(total)


@implements("sum_of_squares")
def sum_of_squares(*arrays: Array) -> Array:
    dense, sizes = list(map(_dense, arrays)), [x.size for x in arrays]
    parts, like = threads.parts_for(sum(sizes)), _of_dtype(arrays[0].dtype)
    totals = pool.empty((len(arrays), parts), np.dtype(np.float64))
    _sums_of_squares(
        parts, like, capture.addresses(*dense), tables.starts_of(*sizes), totals.ravel()
    )
    return reduce_sum(reduce_sum(totals, axes=(1,), keepdim=False), axes=(0,), keepdim=False)


@kernel
def _scale(
    part: int, parts: int, like: Floats, table: Offsets, starts: Offsets, factor: Doubles
) -> None:
    """The table has each input and its output. A factor that float32 lacks is kept in float64."""
    for row in range(len(starts) - 1):
        size, first, last = share_of_row(starts, row, part, parts)
        x = array_at(table[2 * row], size, like.dtype)
        out = array_at(table[2 * row + 1], size, like.dtype)
        if _LEAST_NORMAL <= factor[0] <= 1:
            scale = splat(like, factor[0])
            for i in range(first, last, LANES):
                store(out, i, last - i, read(x, i, last - i) * scale)
        else:
            for i in range(first, last):
                out[i] = x[i] * factor[0]


@implements("scale_by")
def scale_by(x: Array, factor: Array, *more: Array) -> tuple[Array, ...]:
    dense, sizes = list(map(_dense, (x, *more))), [each.size for each in (x, *more)]
    outs = tuple([layout.empty(each.shape, x.dtype, layout.memory_order(each)) for each in dense])
    table = capture.addresses(*[each for pair in zip(dense, outs, strict=True) for each in pair])
    parts, starts = threads.parts_for(2 * sum(sizes)), tables.starts_of(*sizes)
    _scale(parts, _of_dtype(x.dtype), table, starts, layout.elements(factor, ()))
    return outs
