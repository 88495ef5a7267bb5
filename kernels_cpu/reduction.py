"""Reductions over a sorted tuple of axes, and softmax."""

import math
from typing import Any

import numpy as np

from kernels_cpu import layout
from kernels_cpu.runtime import threads
from kernels_cpu.runtime.kernel import Array, Doubles, Floats, helper, kernel, own, share
from kernels_cpu.runtime.numpy_calls import quiet
from kernels_cpu.runtime.simd import LANES, Vector, load, splat, store, widen

Axes = tuple[int, ...]


@helper
def block_rows(columns: int) -> int:
    """Rows to add in float32 before going to float64. They are read once for each vector of
    columns, so they should fit the first-level cache."""
    return min(max(4096 // columns, 8), 128)


@helper
def add_to(totals: Doubles, offset: int, count: int, value: Vector) -> None:
    store(totals, offset, count, load(totals, offset, count) + widen(value))


def zero_totals(parts: int, count: int) -> Array:
    """A row of float64 totals for each part, with a cache line to spare between them."""
    return np.zeros((parts, count + 8))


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
            add_to(totals, c, columns - c, total)


def _sum_outer_axes(x: Array, axes: Axes, order: layout.Order) -> Array:
    """The gradient of a bias: the summed axes are outermost in memory."""
    shape = [1 if axis in axes else x.shape[axis] for axis in order]
    columns, parts = math.prod(shape), threads.parts_for(x.size)
    totals = zero_totals(parts, columns)
    _column_sums(parts, layout.arrange(x, order).ravel(), totals.ravel(), columns)
    return layout.restore(np.add.reduce(totals)[:columns].reshape(shape), order)


def _sum_floats(x: Array, axes: Axes) -> Array:
    if x.size >= 4096:
        order = layout.memory_order(x)
        summed = [axis in axes for axis in order if x.shape[axis] > 1]
        if summed == sorted(summed) and layout.is_dense(x, order):
            return np.add.reduce(x, axes, keepdims=True)  # NumPy sums contiguous runs pairwise
        if summed == sorted(summed, reverse=True):
            return _sum_outer_axes(x, axes, order)
    return np.add.reduce(x, axes, np.float64, keepdims=True)


def _without(kept: Any, axes: Axes, keepdim: bool) -> Array:
    array = np.asarray(kept)
    return array if keepdim else array.squeeze(axes)


@quiet
def reduce_sum(x: Array, *, axes: Axes, keepdim: bool) -> Array:
    """Long sums of floats do not lose accuracy with their length."""
    kept = _sum_floats(x, axes) if x.dtype.kind == "f" else np.add.reduce(x, axes, keepdims=True)
    return _without(kept, axes, keepdim).astype(x.dtype, copy=False)


def sum_to(x: Array, *, shape: tuple[int, ...]) -> Array:
    """Undo a broadcast from `shape`. If there was none, the result is `x` itself."""
    if x.shape == shape:
        return x
    added = x.ndim - len(shape)
    axes = *range(added), *(added + i for i, size in enumerate(shape) if size == 1)
    return reduce_sum(x, axes=axes, keepdim=True).squeeze(tuple(range(added)))


def reduce_max(x: Array, *, axes: Axes, keepdim: bool) -> Array:
    return _without(np.maximum.reduce(x, axes, keepdims=True), axes, keepdim)


def reduce_min(x: Array, *, axes: Axes, keepdim: bool) -> Array:
    return _without(np.minimum.reduce(x, axes, keepdims=True), axes, keepdim)


def arg_extreme(x: Array, *, axis: int, keepdim: bool, largest: bool) -> Array:
    """The position of the first maximum or minimum; NaN counts as both."""
    return np.asarray((x.argmax if largest else x.argmin)(axis, keepdims=keepdim), np.int64)


def _below_maximum(x: Array, axis: int) -> Array:
    """Softmax does not change with a shift, and this one keeps exp from overflowing."""
    out = layout.empty(x.shape, x.dtype, layout.memory_order(x))
    return np.subtract(x, np.maximum.reduce(x, axis, keepdims=True, initial=-np.inf), out=out)


@quiet
def softmax(x: Array, *, axis: int) -> Array:
    out = _below_maximum(x, axis)
    np.exp(out, out=out)
    out /= _sum_floats(out, (axis,)).astype(x.dtype)
    return out


@quiet
def log_softmax(x: Array, *, axis: int) -> Array:
    out = _below_maximum(x, axis)
    out -= np.log(_sum_floats(np.exp(out), (axis,))).astype(x.dtype)
    return out
