"""Reductions over a sorted tuple of axes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from kernels_cpu.dtypes import is_floating
from kernels_cpu.formula import SMALL
from kernels_cpu.reduction_kernels import MAX, MIN, PRODUCT, SQUARES, SUM, reduce
from kernels_cpu.registry import implements
from kernels_cpu.runtime import pool, threads
from kernels_cpu.runtime.kernel import Array, Doubles, Floats, helper, kernel, share_vectors
from kernels_cpu.runtime.numpy_calls import as_array, quiet
from kernels_cpu.runtime.simd import LANES, Vector, load, narrow, splat, store, widen
from kernels_cpu.runtime.stand_ins import StandIn

Axes = tuple[int, ...]

_FLOAT64 = np.dtype(np.float64)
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
    return pool.zeros((parts, count + SPARE), _FLOAT64)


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


def _is_for_kernels(x: Array) -> bool:
    """NumPy is slow to start a row, so short ones repay a kernel sooner."""
    return x.size >= 4096 and is_floating(x.dtype) and (x.size >= SMALL or x.shape[-1] < 64)


@kernel
def _add_rows(part: int, parts: int, x: Floats, out: Floats) -> None:
    """In float64 and in order, as NumPy does. So a plan needs no Python for a bias's gradient."""
    for column in range(0, len(out), LANES):
        total = widen(splat(x, 0))
        for i in range(column, len(x), len(out)):
            total += widen(load(x, i, len(out) - column))
        store(out, column, len(out) - column, narrow(out, total))


def _has_rows_to_add(x: Array, axes: Axes) -> bool:
    are_leading = axes == tuple(range(len(axes)))
    return are_leading and x.flags.c_contiguous and x.size > math.prod(x.shape[: len(axes)])


def sum_floats(x: Array, axes: Axes) -> Array:
    """It keeps the axes. A small sum may be left in float64."""
    if _is_for_kernels(x):
        return reduce(SUM, x, axes)
    if isinstance(x, StandIn) and _has_rows_to_add(x, axes):
        out = pool.empty((1,) * len(axes) + x.shape[len(axes) :], x.dtype)
        _add_rows(1, x.ravel(), out.ravel())
        return out
    return np.add.reduce(x, axes, np.float64, keepdims=True)


def _without(kept: Any, axes: Axes, keepdim: bool) -> Array:
    array: Array = as_array(kept)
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
    total = reduce(SQUARES, x, axes) if _is_for_kernels(x) else np.asarray(sum_floats(x * x, axes))
    limits = np.finfo(x.dtype)
    out = np.asarray(np.sqrt(total / divisor), x.dtype)
    is_lost = np.asarray((total == np.inf) | (total < limits.tiny / limits.eps**2))
    if x.size and is_lost.any():
        rows = np.abs(np.moveaxis(x, axes, range(-len(axes), 0))[is_lost.squeeze(axes)])
        rows = rows.reshape(len(rows), -1)
        peak = rows.max(1, keepdims=True).clip(limits.tiny, limits.max)
        out[is_lost] = np.sqrt(np.square(rows / peak).sum(1) / divisor) * peak[:, 0]
    return out


def _extreme(kind: int, function: np.ufunc) -> Callable[..., Array]:
    def run(x: Array, *, axes: Axes, keepdim: bool) -> Array:
        if _is_for_kernels(x):
            return _without(reduce(kind, x, axes), axes, keepdim)
        return _without(function.reduce(x, axes, keepdims=True), axes, keepdim)

    return run


implements("reduce_max")(_extreme(MAX, np.maximum))
implements("reduce_min")(_extreme(MIN, np.minimum))


@implements("reduce_prod")
@quiet
def reduce_prod(x: Array, *, axes: Axes) -> Array:
    """It keeps the axes. If a partial product overflows, all is done again in order, in float64."""
    if _is_for_kernels(x) and np.isfinite(out := reduce(PRODUCT, x, axes)).all():
        return out
    wide = np.multiply.reduce(x, axes, np.float64, keepdims=True)
    has_met_zero = np.isnan(wide) & ~np.isnan(x).any(axes, keepdims=True)
    return np.where(has_met_zero, 0, wide).astype(x.dtype)


@implements("arg_extreme")
def arg_extreme(x: Array, *, axis: int, keepdim: bool, largest: bool) -> Array:
    """The position of the first maximum or minimum; NaN counts as both."""
    return np.asarray((x.argmax if largest else x.argmin)(axis, keepdims=keepdim), np.int64)
