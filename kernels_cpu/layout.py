"""Memory layouts: views, and copies from one order of axes to another.

An order lists the axes from outermost to innermost in memory. Shapes never change with it.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from kernels_cpu import casting
from kernels_cpu.copying import LEAST, copy_into
from kernels_cpu.dtypes import complex_of, real_of
from kernels_cpu.formula import SMALL
from kernels_cpu.registry import implements
from kernels_cpu.runtime import pool
from kernels_cpu.runtime.kernel import Array, Floats, helper
from kernels_cpu.runtime.numpy_calls import quietly
from kernels_cpu.runtime.simd import (
    LANES,
    load,
    peek,
    prefetch,
    store,
    transpose_square,
)
from kernels_cpu.runtime.stand_ins import StandIn

Order = tuple[int, ...]

CHANNELS_LAST = (0, 2, 3, 1)
_ROWS_AHEAD = 12
_LEAST_FILL = 1 << 17  # elements, for a kernel to be faster than NumPy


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


def arrange(x: Array, order: Order) -> Array:
    """`x.transpose(order)`, C-contiguous. Copies only if `x` has another layout."""
    view = x.transpose(order)
    flags = view.flags
    if flags.c_contiguous and flags.writeable:
        return view
    return copy_into(pool.empty(view.shape, x.dtype), view)


def elements(x: Array, order: Order) -> Array:
    """`x` in this order, flat, as a kernel takes it."""
    view = x.transpose(order)
    return view.ravel() if view.flags.carray else arrange(x, order).ravel()


@implements("copy")
def copy(x: Array, *, order: Order | None) -> Array:
    """A dense copy, by default in the layout of `x`."""
    return copy_into(empty(x.shape, x.dtype, memory_order(x) if order is None else order), x)


def _converted(x: Array, dtype: np.dtype[Any], order: Order) -> Array:
    out = empty(x.shape, dtype, order)
    if x.dtype == dtype:
        copy_into(out, x)
    elif casting.has_kernel(x, out.dtype):
        casting.convert(flat(out), elements(x, order))
    else:
        casting.convert_with_numpy(out, x)
    return out


@implements("cast")
def cast(x: Array, *, dtype: np.dtype[Any]) -> Array:
    return _converted(x, dtype, memory_order(x))


@implements("assign")
def assign(target: Array, value: Array) -> Array:
    """Overwrite `target` with `value`, which may broadcast and may overlap it."""
    if (target.size >= LEAST or isinstance(target, StandIn)) and not np.may_share_memory(
        target, value
    ):
        return copy_into(target, value)
    target[...] = value
    return target


@implements("from_host")
def from_host(x: Array, dtype: np.dtype[Any]) -> Array:
    """A copy of a NumPy array that a user owns."""
    if x.dtype == dtype:
        return copy_into(pool.empty(x.shape, dtype), x)
    return _converted(x, dtype, tuple(range(x.ndim)))


@implements("scalar")
def scalar(value: float, dtype: np.dtype[Any]) -> Array:
    array: Array = quietly(np.array, value, dtype)
    return array


@implements("to_host")
def to_host(x: Array) -> Array:
    """A C-contiguous NumPy copy, for a user to own."""
    return x.copy() if x.flags.c_contiguous else copy_into(np.empty(x.shape, x.dtype), x)


def filled(out: Array, value: float) -> Array:
    """Set every element of a dense array."""
    if out.size < _LEAST_FILL:
        quietly(out.fill, value)
    else:
        copy_into(out, filled(pool.empty((), out.dtype), value))
    return out


@implements("full")
def full(*, shape: tuple[int, ...], value: float, dtype: np.dtype[Any]) -> Array:
    return filled(pool.empty(shape, dtype), value)


@implements("full_like")
def full_like(x: Array, *, value: float) -> Array:
    """An array with the shape, dtype and layout of `x`."""
    return filled(empty(x.shape, x.dtype, memory_order(x)), value)


@implements("concat")
def concat(*arrays: Array, axis: int) -> Array:
    """In the layout of the largest part. Among large equals, one other than C's wins."""
    sizes = [x.shape[axis] for x in arrays]
    largest = arrays[sizes.index(most := max(sizes))]
    if largest.size >= SMALL:
        equals = (x for x in arrays if x.shape[axis] == most and not x.flags.c_contiguous)
        largest = next(equals, largest)
    shape = *largest.shape[:axis], sum(sizes), *largest.shape[axis + 1 :]
    out = empty(shape, largest.dtype, memory_order(largest))
    is_appending = 8 * (shape[axis] - most) < most and largest.flags.c_contiguous  # as to a cache
    least = _LEAST_FILL if is_appending and shape[-1] >= 16 else SMALL
    if largest.size < least and not isinstance(out, StandIn):
        return np.concatenate(arrays, axis, out=out)
    for piece, x in zip(_pieces(out, axis, sizes), arrays, strict=True):
        copy_into(piece, x)
    return out


@implements("split")
def split(x: Array, *, axis: int, sizes: tuple[int, ...]) -> tuple[Array, ...]:
    """Copies, in the layout of `x`. Equal ones lie in one block, which one copy fills."""
    order = memory_order(x)
    if len(set(sizes)) > 1:
        return tuple(copy(piece, order=order) for piece in _pieces(x, axis, sizes))
    cut = x.reshape(*x.shape[:axis], len(sizes), sizes[0], *x.shape[axis + 1 :])
    stacked = cut.transpose(axis, *range(axis), *range(axis + 1, cut.ndim))
    return tuple(copy(stacked, order=(0, *[n + 1 for n in order])))


def _pieces(x: Array, axis: int, sizes: Sequence[int]) -> list[Array]:
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [x[(*[slice(None)] * axis, slice(start, stop))] for start, stop in bounds]


@implements("fills_memory")
def fills_memory(x: Array) -> bool:
    """Whether `x` is dense in some order, as a fresh array is."""
    return is_dense(x, memory_order(x))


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


@implements("as_real")
def as_real(x: Array) -> Array:
    return x[..., None].view(real_of(x.dtype))


@implements("as_complex")
def as_complex(x: Array) -> Array:
    """A view if each pair lies as a complex number does, or else a copy."""
    pairs = x if has_complex_layout(x) else copy(x, order=tuple(range(x.ndim)))
    return pairs.view(complex_of(x.dtype))[..., 0]


@implements("has_complex_layout")
def has_complex_layout(x: Array) -> bool:
    size = x.itemsize
    return x.strides[-1] == size and not any(step % (2 * size) for step in x.strides[:-1])


@implements("detach")
def detach(x: Array) -> Array:
    return x


@implements("replace_values")
def replace_values(x: Array, new: Array) -> Array:
    return new


@implements("broadcast")
def broadcast(x: Array, *, shape: tuple[int, ...]) -> Array:
    if x.ndim or not x.flags.carray or isinstance(x, StandIn):
        return np.broadcast_to(x, shape)
    out: Array = np.ndarray(shape, x.dtype, x, 0, (0,) * len(shape))  # several times as fast
    out.flags.writeable = False
    return out


@implements("row_major_alias")
def row_major_alias(x: Array) -> Array:
    """The memory of a dense array with C strides: what its views would be without its layout."""
    return x if x.flags.c_contiguous else flat(x).reshape(x.shape)
