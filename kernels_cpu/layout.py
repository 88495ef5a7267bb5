"""Memory layouts: views, and copies from one order of axes to another.

An order lists the axes from outermost to innermost in memory. Shapes never change with it.
"""

import functools
import math
from typing import Any

import numpy as np

from kernels_cpu.dtypes import is_floating
from kernels_cpu.registry import implements
from kernels_cpu.runtime import pool, threads
from kernels_cpu.runtime.kernel import Array, Floats, helper, kernel, share, share_vectors
from kernels_cpu.runtime.numpy_calls import quietly
from kernels_cpu.runtime.simd import (
    LANES,
    load,
    peek,
    prefetch,
    store,
    transpose_square,
)
from kernels_cpu.runtime.streaming import read, write

Order = tuple[int, ...]

CHANNELS_LAST = (0, 2, 3, 1)
_ROWS_AHEAD = 12


@helper
def copy_matrix(
    source: Floats,
    start: int,
    row_stride: int,
    column_stride: int,
    rows: int,
    columns: int,
    out: Floats,
    out_start: int,
    out_stride: int,
) -> None:
    """Copy a strided matrix into rows `out_stride` apart. One of its strides should be 1."""
    if column_stride == 1:
        for i in range(rows):
            for j in range(0, columns, LANES):
                prefetch(source, start + (i + _ROWS_AHEAD) * row_stride + j)
                value = load(source, start + i * row_stride + j, columns - j)
                store(out, out_start + i * out_stride + j, columns - j, value)
        return
    for j in range(0, columns, LANES):
        for i in range(0, rows, LANES):
            corner = start + i * row_stride + j * column_stride
            out_corner = out_start + i * out_stride + j
            if row_stride == 1 and i + LANES <= rows and j + LANES <= columns:
                for right in range(LANES):
                    prefetch(source, corner + right * column_stride + 2 * LANES)
                transpose_square(source, corner, column_stride, out, out_corner, out_stride)
                continue
            for right in range(min(LANES, columns - j)):
                for down in range(min(LANES, rows - i)):
                    value = peek(source, corner + down * row_stride + right * column_stride)
                    out[np.uint64(out_corner + down * out_stride + right)] = value


_STRIP = 64


@kernel
def _transpose(part: int, parts: int, x: Floats, out: Floats, rows: int, columns: int) -> None:
    """out[b, i, j] = x[b, j, i]. A part takes strips of the rows of `out`."""
    strips = (rows + _STRIP - 1) // _STRIP
    first, last = share(len(x) // (rows * columns) * strips, part, parts)
    for task in range(first, last):
        start, i = task // strips * rows * columns, task % strips * _STRIP
        height = min(_STRIP, rows - i)
        copy_matrix(x, start + i, 1, rows, height, columns, out, start + i * columns, columns)


@kernel
def _copy(part: int, parts: int, x: Floats, out: Floats) -> None:
    first, last = share_vectors(len(x), part, parts)
    for i in range(first, last, LANES):
        write(out, i, last - i, read(x, i, last - i))


@functools.cache
def channels_last(rank: int) -> Order:
    return 0, *range(2, rank), 1


def memory_order(x: Array) -> Order:
    """The order that `x` has, or is nearest to."""
    return _order_of(x.strides, x.flags.c_contiguous)


@functools.lru_cache(maxsize=1024)
def _order_of(strides: tuple[int, ...], is_row_major: bool) -> Order:
    axes = range(len(strides))
    if is_row_major or 0 in strides:
        return tuple(axes)
    return tuple(sorted(axes, key=lambda axis: -abs(strides[axis])))


def is_dense(x: Array, order: Order) -> bool:
    """Whether `x` fills one writable block of memory in this order."""
    flags = x.transpose(order).flags
    return flags.c_contiguous and flags.writeable


def restore(arranged: Array, order: Order) -> Array:
    """Undo `transpose(order)`."""
    return arranged.transpose(tuple(map(order.index, range(len(order)))))


@functools.lru_cache(maxsize=1024)
def dense_strides(shape: tuple[int, ...], itemsize: int, order: Order) -> tuple[int, ...]:
    strides = [0] * len(shape)
    for axis in reversed(order):
        strides[axis] = itemsize
        itemsize *= shape[axis] or 1
    return tuple(strides)


def empty(shape: tuple[int, ...], dtype: np.dtype[Any], order: Order) -> Array:
    return pool.empty(shape, dtype, dense_strides(shape, dtype.itemsize, order))


def flat(x: Array) -> Array:
    """The elements of a dense array as they lie in memory, without a copy."""
    return x.ravel("K")


def _as_transposition(x: Array) -> tuple[int, int] | None:
    """(rows, columns), if `x` is a dense batch of matrices, each stored transposed."""
    for first in range(x.ndim - 1):
        for split in range(first + 1, x.ndim):
            if is_dense(x, (*range(first), *range(split, x.ndim), *range(first, split))):
                return math.prod(x.shape[first:split]), math.prod(x.shape[split:])
    return None


def _copy_to_contiguous(source: Array, out: Array) -> None:
    worth_a_kernel = source.size >= 4096 and is_floating(source.dtype)
    if worth_a_kernel and not source.flags.c_contiguous and (matrix := _as_transposition(source)):
        _transpose(threads.parts_for(2 * out.size), flat(source), flat(out), *matrix)
    elif worth_a_kernel and source.flags.carray and (parts := threads.parts_for(out.size)) > 1:
        _copy(parts, source.ravel(), out.ravel())
    else:
        out[...] = source


def arrange(x: Array, order: Order) -> Array:
    """`x.transpose(order)`, C-contiguous. Copies only if `x` has another layout."""
    view = x.transpose(order)
    flags = view.flags
    if flags.c_contiguous and flags.writeable:
        return view
    out = pool.empty(view.shape, x.dtype)
    _copy_to_contiguous(view, out)
    return out


def elements(x: Array, order: Order) -> Array:
    """`x` in this order, flat, as a kernel takes it."""
    view = x.transpose(order)
    return view.ravel() if view.flags.carray else arrange(x, order).ravel()


@implements("copy")
def copy(x: Array, *, order: Order | None) -> Array:
    """A dense copy, by default in the layout of `x`."""
    order = memory_order(x) if order is None else order
    out = empty(x.shape, x.dtype, order)
    _copy_to_contiguous(x.transpose(order), out.transpose(order))
    return out


@implements("cast")
def cast(x: Array, *, dtype: np.dtype[Any]) -> Array:
    out = empty(x.shape, dtype, memory_order(x))
    quietly(np.copyto, out, x, "unsafe")
    return out


@implements("assign")
def assign(target: Array, value: Array) -> Array:
    """Overwrite `target` with `value`, which may broadcast and may overlap it."""
    target[...] = value
    return target


@implements("from_host")
def from_host(x: Array, dtype: np.dtype[Any]) -> Array:
    """A copy of a NumPy array that a user owns."""
    out = pool.empty(x.shape, dtype)
    if x.dtype == dtype and x.flags.carray:
        _copy_to_contiguous(x, out)
    else:
        quietly(np.copyto, out, x, "unsafe")
    return out


@implements("scalar")
def scalar(value: float, dtype: np.dtype[Any]) -> Array:
    array: Array = quietly(np.array, value, dtype)
    return array


@implements("to_host")
def to_host(x: Array) -> Array:
    """A C-contiguous NumPy copy, for a user to own."""
    return x.copy()


@implements("full")
def full(*, shape: tuple[int, ...], value: float, dtype: np.dtype[Any]) -> Array:
    out = pool.empty(shape, dtype)
    quietly(out.fill, value)
    return out


@implements("full_like")
def full_like(x: Array, *, value: float) -> Array:
    """An array with the shape, dtype and layout of `x`."""
    out = empty(x.shape, x.dtype, memory_order(x))
    quietly(out.fill, value)
    return out


@implements("concat")
def concat(*arrays: Array, axis: int) -> Array:
    shape = list(arrays[0].shape)
    shape[axis] = sum(x.shape[axis] for x in arrays)
    largest = max(arrays, key=lambda x: x.size)
    out = empty(tuple(shape), largest.dtype, memory_order(largest))
    return np.concatenate(arrays, axis, out=out)


@implements("can_view")
def can_view(x: Array, shape: tuple[int, ...]) -> bool:
    """Whether the strides of `x` allow a reshape without a copy."""
    if not x.flags.c_contiguous:
        try:
            x.reshape(shape, copy=False)
        except ValueError:
            return False
    return True


@implements("reshape")
def reshape(x: Array, *, shape: tuple[int, ...]) -> Array:
    """A view if there is one, or else a C-contiguous copy."""
    return (x if can_view(x, shape) else arrange(x, tuple(range(x.ndim)))).reshape(shape)


@implements("transpose")
def transpose(x: Array, *, order: Order) -> Array:
    return x.transpose(order)


@implements("detach")
def detach(x: Array) -> Array:
    return x


@implements("replace_values")
def replace_values(x: Array, new: Array) -> Array:
    return new


@implements("broadcast")
def broadcast(x: Array, *, shape: tuple[int, ...]) -> Array:
    if x.ndim or not x.flags.carray:
        return np.broadcast_to(x, shape)
    out: Array = np.ndarray(shape, x.dtype, x, 0, (0,) * len(shape))  # several times as fast
    out.flags.writeable = False
    return out


@implements("row_major_alias")
def row_major_alias(x: Array) -> Array:
    """The memory of a dense array with C strides: what its views would be without its layout."""
    return x if x.flags.c_contiguous else flat(x).reshape(x.shape)
