"""Reductions over a sorted tuple of axes."""

import functools
import math
from typing import Any

import numpy as np

from kernels_cpu import layout
from kernels_cpu.dtypes import is_floating
from kernels_cpu.elementwise import multiply
from kernels_cpu.registry import implements
from kernels_cpu.runtime import threads
from kernels_cpu.runtime.kernel import (
    Array,
    Doubles,
    Floats,
    helper,
    kernel,
    own,
    share,
    share_vectors,
)
from kernels_cpu.runtime.numpy_calls import quiet
from kernels_cpu.runtime.simd import LANES, Vector, load, prefetch, splat, store, widen

Axes = tuple[int, ...]

SPARE = 8  # doubles between two parts' totals: a cache line


@helper
def block_rows(columns: int) -> int:
    """Rows to add in float32 before going to float64. They are read once for each vector of
    columns, so they should fit the first-level cache."""
    return min(max(4096 // columns, 8), 128)


@helper
def in_next_block(top: int, block: int, columns: int, row: int, c: int) -> int:
    """What to prefetch: while a block is read down its columns, the next is fetched in order."""
    return (top + block) * columns + c * block + (row - top) * LANES


@helper
def add_to(totals: Doubles, offset: int, count: int, value: Vector) -> None:
    store(totals, offset, count, load(totals, offset, count) + widen(value))


def zero_totals(parts: int, count: int) -> Array:
    """A row of float64 totals for each part, with a cache line to spare between them."""
    return np.zeros((parts, count + SPARE))


@kernel
def _column_sums(part: int, parts: int, x: Floats, totals: Doubles, columns: int) -> None:
    """Add this part's rows of the matrix `x` into its own row of `totals`."""
    totals, block = own(totals, part, parts), block_rows(columns)
    first, last = share(len(x) // columns, part, parts)
    for top in range(first, last, block):
        for c in range(0, columns, LANES):
            total = splat(x, 0)
            for row in range(top, min(top + block, last)):
                total += load(x, row * columns + c, columns - c)
                prefetch(x, in_next_block(top, block, columns, row, c))
            add_to(totals, c, columns - c, total)


@kernel
def _finish_sums(part: int, parts: int, out: Floats, totals: Doubles, columns: int) -> None:
    for c in range(len(out)):
        total = 0.0
        for start in range(c, len(totals), columns + SPARE):
            for i in range(start, start - c + columns, len(out)):
                total += totals[i]
        out[c] = total


@kernel
def _add_copies(part: int, parts: int, copies: Floats, out: Floats) -> None:
    first, last = share_vectors(len(out), part, parts)
    for i in range(first, last, LANES):
        total = load(copies, i, last - i)
        for other in range(i + len(out), len(copies), len(out)):
            total += load(copies, other, last - i)
        store(out, i, last - i, total)


def add_copies(copies: Array, out: Array) -> None:
    """Add up the partial results that parts left, one after another, in a flat array."""
    _add_copies(threads.parts_for(len(copies)), copies, out)


@functools.lru_cache(maxsize=512)
def _placing(shape: Axes, axes: Axes, order: layout.Order) -> tuple[bool, Axes | None]:
    """Whether the summed axes are innermost in memory; and if outermost, the result's shape."""
    summed = [axis in axes for axis in order if shape[axis] > 1]
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    return summed == sorted(summed), kept if summed == sorted(summed, reverse=True) else None


def _sum_outer_axes(x: Array, shape: Axes, order: layout.Order) -> Array:
    """The gradient of a bias. Short rows are taken several at a time, to fill the vectors."""
    out, parts = layout.empty(shape, x.dtype, order), threads.parts_for(x.size)
    columns = out.size * (math.gcd(x.size // out.size, LANES) if out.size < LANES else 1)
    totals = zero_totals(parts, columns).ravel()
    _column_sums(parts, layout.elements(x, order), totals, columns)
    _finish_sums(1, layout.flat(out), totals, columns)
    return out


def sum_floats(x: Array, axes: Axes) -> Array:
    if x.size >= 4096:
        order = layout.memory_order(x)
        is_inner, shape = _placing(x.shape, axes, order)
        if is_inner and layout.is_dense(x, order):
            return np.add.reduce(x, axes, keepdims=True)  # NumPy sums contiguous runs pairwise
        if shape is not None:
            return _sum_outer_axes(x, shape, order)
    return np.add.reduce(x, axes, np.float64, keepdims=True)


def _without(kept: Any, axes: Axes, keepdim: bool) -> Array:
    array = np.asarray(kept)
    return array if keepdim else array.squeeze(axes)


@implements("reduce_sum")
@quiet
def reduce_sum(x: Array, *, axes: Axes, keepdim: bool) -> Array:
    """Long sums of floats do not lose accuracy with their length."""
    kept = sum_floats(x, axes) if is_floating(x.dtype) else np.add.reduce(x, axes, keepdims=True)
    return _without(kept, axes, keepdim).astype(x.dtype, copy=False)


@implements("sum_to")
def sum_to(x: Array, *, shape: tuple[int, ...]) -> Array:
    """Undo a broadcast from `shape`. If there was none, the result is `x` itself."""
    if x.shape == shape:
        return x
    added = x.ndim - len(shape)
    axes = *range(added), *(added + i for i, size in enumerate(shape) if size == 1)
    return reduce_sum(x, axes=axes, keepdim=True).squeeze(tuple(range(added)))


@implements("root_sum_squares")
@quiet
def root_sum_squares(x: Array, *, axes: Axes, divisor: int) -> Array:
    """It keeps the axes. Rows whose squares overflow or underflow are done again, scaled."""
    total, limits = np.asarray(sum_floats(multiply(x, x), axes)), np.finfo(x.dtype)
    out = np.asarray(np.sqrt(total / divisor), x.dtype)
    is_lost = np.asarray((total == np.inf) | (total < limits.tiny / limits.eps**2))
    if x.size and is_lost.any():
        rows = np.abs(np.moveaxis(x, axes, range(-len(axes), 0))[is_lost.squeeze(axes)])
        rows = rows.reshape(len(rows), -1)
        peak = rows.max(1, keepdims=True).clip(limits.tiny, limits.max)
        out[is_lost] = np.sqrt(np.square(rows / peak).sum(1) / divisor) * peak[:, 0]
    return out


@implements("reduce_max")
def reduce_max(x: Array, *, axes: Axes, keepdim: bool) -> Array:
    return _without(np.maximum.reduce(x, axes, keepdims=True), axes, keepdim)


@implements("reduce_min")
def reduce_min(x: Array, *, axes: Axes, keepdim: bool) -> Array:
    return _without(np.minimum.reduce(x, axes, keepdims=True), axes, keepdim)


@implements("arg_extreme")
def arg_extreme(x: Array, *, axis: int, keepdim: bool, largest: bool) -> Array:
    """The position of the first maximum or minimum; NaN counts as both."""
    return np.asarray((x.argmax if largest else x.argmin)(axis, keepdims=keepdim), np.int64)
