"""Slices.

An `index` attribute has an entry for each axis, in order: an integer, which removes the axis, or
(start, stop, step) as for a slice. An entry of None adds an axis.
"""

import functools
import itertools
import operator
from typing import Any

import numpy as np

from kernels_cpu import layout
from kernels_cpu.copying import copy_into
from kernels_cpu.formula import SMALL, Shape
from kernels_cpu.gathering import add_into
from kernels_cpu.registry import implements
from kernels_cpu.runtime.kernel import Array
from kernels_cpu.runtime.stand_ins import StandIn

Index = tuple[int | tuple[int | None, int | None, int | None] | None, ...]


def _key(index: Index) -> Any:
    return *[slice(*entry) if isinstance(entry, tuple) else entry for entry in index], ...


@functools.lru_cache(maxsize=256)
def _keys(indices: tuple[Index, ...]) -> list[Any]:
    return list(map(_key, indices))


@implements("subscript")
def subscript(x: Array, *, index: Index) -> Array:
    """A view."""
    view: Array = x[_key(index)]
    return view


def subscripts(x: Array, indices: tuple[Index, ...]) -> list[Array]:
    return list(map(x.__getitem__, _keys(indices)))


@implements("replace_slice")
def replace_slice(x: Array, value: Array, *, index: Index) -> Array:
    """A copy of `x` with `value` in place of the slice."""
    # A constant is the frame around a padded value.
    order = layout.memory_order(value if not any(x.strides) and value.ndim == x.ndim else x)
    out = layout.copy(x, order=order)
    copy_into(subscript(out, index=index), value)
    return out


def _empty_for(value: Array, shape: Shape) -> Array:
    """In the layout of `value`, if they have the same axes.

    Queries, keys and values that are [batch, head, position, feature], with the heads stored side
    by side, are stacked just outside the heads: as the product made them that they were cut from.
    """
    order = layout.memory_order(value)
    if len(shape) == 5 and value.shape == shape[1:] and order == (0, 2, 1, 3):
        order = 1, 3, 0, 2, 4
    elif value.ndim != len(shape):
        order = tuple(range(len(shape)))
    return layout.empty(shape, value.dtype, order)


@implements("place_slice")
def place_slice(value: Array, *, shape: Shape, index: Index) -> Array:
    """Zeros of `shape` with `value` as the slice."""
    out = _empty_for(value, shape)
    part = subscript(out, index=index)
    if part.size < out.size:
        layout.filled(out, 0)
    copy_into(part, value)
    return out


@functools.lru_cache(maxsize=256)
def _is_partition(shape: Shape, indices: tuple[Index, ...]) -> bool:
    """Whether the slices, which differ along one axis, hold each element exactly once."""
    boxes = []
    for index in indices:
        entries = itertools.zip_longest(shape, [entry for entry in index if entry is not None])
        boxes.append([_positions(size, entry) for size, entry in entries])
    cut = [n for n, size in enumerate(shape) if any(len(box[n]) < size for box in boxes)]
    if len(cut) != 1:
        return False
    spans, size = [box[cut[0]] for box in boxes], shape[cut[0]]
    if sum(map(len, spans)) != size:
        return False
    is_held = np.zeros(size, bool)
    for span in spans:
        is_held[span.start : span.stop : span.step] = True
    return bool(is_held.all())


def _positions(size: int, entry: Any) -> range:
    """Those that an entry of an index names, in rising order."""
    if entry is None or isinstance(entry, tuple):
        span = range(size)[slice(*entry or [None])]
        return span if span.step > 0 else span[::-1]
    return range(entry % size, entry % size + 1)


@implements("add_slices")
def add_slices(x: Array | None, *values: Array, shape: Shape, indices: tuple[Index, ...]) -> Array:
    """A copy of `x`, or zeros, with each value added to its slice in turn."""
    largest = max(values, key=operator.attrgetter("size"))
    out = _empty_for(largest, shape) if x is None else layout.copy(x, order=None)
    pairs = zip(subscripts(out, indices), values, strict=True)
    if x is not None or not _is_partition(shape, indices):
        if x is None:
            layout.filled(out, 0)
        for part, value in pairs:
            add_into(part, value)
    elif largest.size >= SMALL or isinstance(out, StandIn):
        for part, value in pairs:
            copy_into(part, value)
    else:
        for part, value in pairs:
            part[...] = value
    return out


@implements("arange")
def arange(*, start: float, step: float, count: int, dtype: np.dtype[Any]) -> Array:
    return (start + step * np.arange(count)).astype(dtype, copy=False)
