"""Slices, index arrays and class labels. A bad index raises IndexError before anything is written.

An `index` attribute has an entry for each axis, in order: an integer, which removes the axis, or
(start, stop, step) as for a slice. An entry of None adds an axis. Index arrays broadcast together
and address the leading axes.
"""

import math
from typing import Any

import numpy as np

from kernels_cpu import faults, layout
from kernels_cpu.dtypes import is_floating
from kernels_cpu.registry import implements
from kernels_cpu.runtime import threads
from kernels_cpu.runtime.kernel import Array, Floats, Offsets, kernel, share_vectors
from kernels_cpu.runtime.numpy_calls import quietly
from kernels_cpu.runtime.simd import LANES, load, store

Index = tuple[int | tuple[int | None, int | None, int | None] | None, ...]


@implements("subscript")
def subscript(x: Array, *, index: Index) -> Array:
    """A view."""
    key: Any = [slice(*entry) if isinstance(entry, tuple) else entry for entry in index]
    return x[(*key, ...)]


@implements("replace_slice")
def replace_slice(x: Array, value: Array, *, index: Index) -> Array:
    """A copy of `x` with `value` in place of the slice."""
    out = layout.copy(x, order=None)
    subscript(out, index=index)[...] = value
    return out


@implements("place_slice")
def place_slice(value: Array, *, shape: tuple[int, ...], index: Index) -> Array:
    """Zeros of `shape` with `value` as the slice, in its layout if they have the same axes."""
    order = layout.memory_order(value) if value.ndim == len(shape) else tuple(range(len(shape)))
    out = layout.empty(shape, value.dtype, order)
    out.fill(0)
    subscript(out, index=index)[...] = value
    return out


def _checked(indices: tuple[Array, ...], shape: tuple[int, ...]) -> tuple[Array, ...]:
    for index, size in zip(indices, shape, strict=False):
        for extreme in (index.min(), index.max()) if index.size else ():
            if not -size <= extreme < size:
                raise faults.bad_index(extreme, 0, size)
    return indices


@implements("within_range")
def within_range(x: Array, *, size: int, noun: str) -> Array:
    """`x` itself, if all its integers are from 0 up to `size`."""
    if x.size and (x.min() < 0 or x.max() >= size):
        position = int(((x < 0) | (x >= size)).argmax())
        raise faults.out_of_range(x.flat[position], position, size, noun)
    return x


@implements("take")
def take(x: Array, *indices: Array) -> Array:
    return np.asarray(x[_checked(indices, x.shape)])


@implements("put")
def put(x: Array, value: Array, *indices: Array) -> Array:
    """Write in place. Of several values for one position, the last stays."""
    x[_checked(indices, x.shape)] = value
    return x


@kernel
def _add_rows(
    part: int, parts: int, value: Floats, places: Offsets, out: Floats, width: int
) -> None:
    """A part has some of the columns, so rows add in order however many parts there are."""
    first, last = share_vectors(width, part, parts)
    for row, place in enumerate(places):
        for c in range(first, last, LANES):
            total = load(out, place + c, last - c) + load(value, row * width + c, last - c)
            store(out, place + c, last - c, total)


@implements("scatter_add")
def scatter_add(value: Array, *indices: Array, shape: tuple[int, ...]) -> Array:
    """Zeros of `shape`, with each value added at its position."""
    out = layout.full(shape=shape, value=0, dtype=value.dtype)
    rows, width = _checked(indices, shape)[0], math.prod(shape[1:])
    if len(indices) == 1 and is_floating(value.dtype) and value.size == rows.size * width > 0:
        places = (rows.astype(np.int64) % shape[0] * width).ravel()
        values = layout.arrange(value, tuple(range(value.ndim))).ravel()
        _add_rows(threads.parts_for(value.size), values, places, out.ravel(), width)
    else:
        quietly(np.add.at, out, indices, value)
    return out


@implements("nonzero")
def nonzero(x: Array) -> Array:
    """A row of coordinates for each element that is not zero."""
    return np.ascontiguousarray(np.argwhere(x), np.int64)


@implements("arange")
def arange(*, start: float, step: float, count: int, dtype: np.dtype[Any]) -> Array:
    return (start + step * np.arange(count)).astype(dtype, copy=False)
