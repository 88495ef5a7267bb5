"""Running sums along the middle axis of a dense [outer, length, inner], in order, in float64."""

import numpy as np

from kernels_cpu import layout
from kernels_cpu.dtypes import is_floating
from kernels_cpu.registry import implements
from kernels_cpu.runtime import pool, threads
from kernels_cpu.runtime.kernel import Array, Doubles, Floats, kernel, own, share
from kernels_cpu.runtime.numpy_calls import quiet
from kernels_cpu.runtime.simd import (
    LANES,
    keep_loops_rolled,
    load,
    narrow,
    peek,
    splat,
    store,
    widen,
)
from kernels_cpu.runtime.squares import SQUARE, load_square, store_square
from kernels_cpu.runtime.streaming import read, write

_TILE = 1024  # columns, whose totals stay in the first-level cache


@kernel
def _running_sums(
    part: int,
    parts: int,
    x: Floats,
    out: Floats,
    scratch: Doubles,
    length: int,
    inner: int,
    reverse: bool,
) -> None:
    keep_loops_rolled()
    totals, tiles = own(scratch, part, parts), -(-inner // _TILE)
    first, last = share(len(x) // (length * inner) * tiles, part, parts)
    offset, step = ((length - 1) * inner, -inner) if reverse else (0, inner)
    for task in range(first, last):
        if inner == 1:
            total, i = -0.0, task * length + offset
            for _ in range(length):
                total += peek(x, i)
                out[np.uint64(i)], i = total, i + step
            continue
        left = task % tiles * _TILE
        i, width = task // tiles * length * inner + offset + left, min(_TILE, inner - left)
        for row in range(length):
            for c in range(0, width, LANES):
                sums = widen(read(x, i + c, width - c))
                if row:
                    sums += load(totals, c, LANES)
                store(totals, c, LANES, sums)
                write(out, i + c, width - c, narrow(out, sums))
            i += step


@kernel
def _running_sums_of_rows(
    part: int, parts: int, x: Floats, out: Floats, scratch: Floats, length: int, reverse: bool
) -> None:
    """The same bits for many rows, which go side by side."""
    keep_loops_rolled()
    table, (first, last) = own(scratch, part, parts), share(len(x) // length, part, parts)
    for top in range(first, last, LANES):
        rows, total = min(LANES, last - top), widen(splat(x, -0.0))
        for done in range(0, length, LANES):
            columns = min(LANES, length - done)
            start = top * length + (length - done - columns if reverse else done)
            load_square(x, start, length, rows, columns, table, 0)
            for n in range(columns):
                i = (columns - 1 - n if reverse else n) * LANES
                total += widen(load(table, i, LANES))
                store(table, i, LANES, narrow(table, total))
            store_square(out, start, length, rows, columns, table, 0)


@implements("cumsum")
@quiet
def cumsum(x: Array, *, axis: int, reverse: bool = False) -> Array:
    if x.size < 4096 or not is_floating(x.dtype):
        wide = np.float64 if is_floating(x.dtype) else None
        if reverse:
            return np.flip(np.cumsum(np.flip(x, axis), axis, wide), axis).astype(x.dtype)
        return np.cumsum(x, axis, wide).astype(x.dtype, copy=False)
    order, parts = layout.memory_order(x), threads.parts_for(2 * x.size)
    out = layout.empty(x.shape, x.dtype, order)
    arrays = layout.elements(x, order), layout.flat(out)
    length, inner = x.shape[axis], out.strides[axis] // x.itemsize
    if inner == 1 and x.itemsize == 4 and min(length, x.size // length // parts) >= LANES // 2:
        scratch = pool.scratch(parts, 2 * SQUARE, x.dtype)
        _running_sums_of_rows(parts, *arrays, scratch, length, reverse)
    else:
        scratch = pool.scratch(parts, _TILE, np.dtype(float))
        _running_sums(parts, *arrays, scratch, length, inner, reverse)
    return out
