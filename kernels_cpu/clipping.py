"""Measuring and scaling gradients. Each pass is one launch for all of them."""

import functools
from collections.abc import Sequence
from typing import Annotated

import numpy as np
from numba import types

from kernels_cpu import layout, tables
from kernels_cpu.dtypes import computed_in
from kernels_cpu.reduction import reduce_sum
from kernels_cpu.registry import implements
from kernels_cpu.runtime import capture, pool, threads
from kernels_cpu.runtime.halves import bits_dtype, store_rounded, widened
from kernels_cpu.runtime.kernel import Array, Doubles, Floats, Offsets, kernel, share_vectors
from kernels_cpu.runtime.simd import LANES, fma, lane_sum, magnitude, narrow, splat, where, widen
from kernels_cpu.runtime.streaming import read
from kernels_cpu.tables import array_at, share_of_row

_LEAST_NORMAL = float(np.finfo(np.float32).tiny)
_LARGEST_BFLOAT16 = (2 - 2**-7) * 2.0**127
_GRAIN = threads.GRAIN
# A kernel's argument in the dtype of its first array, or in float32 if that is half precision.
Wide = Annotated[Array, lambda real: (real if real == types.float64 else types.float32)[::1]]


@functools.cache
def _of_dtype(dtype: np.dtype[np.floating]) -> Array:
    """For a kernel whose floats are all in its table."""
    return np.zeros(1, bits_dtype(dtype))


@functools.cache
def largest_finite(dtype: np.dtype[np.floating]) -> Array:
    """As one element of the dtype that a kernel computes in."""
    largest = _LARGEST_BFLOAT16 if dtype.name == "bfloat16" else np.finfo(dtype).max
    return np.array([largest], computed_in(dtype))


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
            value = widen(widened(read(x, i, last - i)))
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
    part: int,
    parts: int,
    like: Floats,
    limit: Wide,
    table: Offsets,
    starts: Offsets,
    factor: Doubles,
    overflows: Doubles,
) -> None:
    """The table has each input and its output. A factor that float32 lacks is kept in float64.

    overflows[part] counts the products that are NaN or beyond `limit`.
    """
    scale, largest, zero = splat(limit, factor[0]), splat(limit, limit[0]), splat(limit, 0)
    is_normal, total = _LEAST_NORMAL <= factor[0] <= 1, 0.0
    for row in range(len(starts) - 1):
        size, first, last = share_of_row(starts, row, part, parts)
        x = array_at(table[2 * row], size, like.dtype)
        out, count = array_at(table[2 * row + 1], size, like.dtype), zero
        for i in range(first, last, LANES):
            value = widened(read(x, i, last - i))
            if is_normal:
                value = value * scale
            else:
                value = narrow(limit, widen(value) * splat(factor, factor[0]))
            count += where(magnitude(value) <= largest, zero, splat(limit, 1))
            store_rounded(out, i, last - i, value)
        total += lane_sum(count)
    overflows[part] = total


def _scaled(arrays: Sequence[Array], factor: Array) -> tuple[tuple[Array, ...], Array]:
    dense, sizes, dtype = list(map(_dense, arrays)), [x.size for x in arrays], arrays[0].dtype
    outs = tuple([layout.empty(x.shape, dtype, layout.memory_order(x)) for x in dense])
    table = capture.addresses(*[each for pair in zip(dense, outs, strict=True) for each in pair])
    parts, starts = threads.parts_for(2 * sum(sizes)), tables.starts_of(*sizes)
    overflows, number = pool.empty((parts,), np.dtype(np.float64)), layout.elements(factor, ())
    _scale(parts, _of_dtype(dtype), largest_finite(dtype), table, starts, number, overflows)
    return outs, overflows


@implements("scale_by")
def scale_by(x: Array, factor: Array, *more: Array) -> tuple[Array, ...]:
    return _scaled((x, *more), factor)[0]


@kernel
def _add_up(part: int, parts: int, counts: Doubles, total: Doubles) -> None:
    """Unlike NumPy's sum, it can be part of a plan."""
    total[0] = 0
    for count in counts:
        total[0] += count


@implements("unscale")
def unscale(x: Array, factor: Array, *more: Array) -> tuple[Array, ...]:
    outs, overflows = _scaled((x, *more), factor)
    total = pool.empty((), overflows.dtype)
    _add_up(1, overflows, total.reshape(1))
    return *outs, total
