"""Index arrays: gathering, scattering and scatter-adding. A bad index raises IndexError before
anything is written.

Index arrays broadcast together and address the leading axes. For the kernel they become one, which
stands for a single axis of the selection: the *indexed* one.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from kernels_cpu import faults, layout, tiles
from kernels_cpu.bounds import is_within
from kernels_cpu.copying import LEAST
from kernels_cpu.dtypes import is_floating, is_native
from kernels_cpu.formula import SMALL, Shape
from kernels_cpu.layout import Order
from kernels_cpu.registry import implements
from kernels_cpu.runtime import pool, threads
from kernels_cpu.runtime.kernel import Array, Floats, Offsets, kernel, share
from kernels_cpu.runtime.numpy_calls import quietly
from kernels_cpu.runtime.simd import LANES, fence, load, peek, prefetch, store, store_past_cache
from kernels_cpu.runtime.stand_ins import StandIn
from kernels_cpu.runtime.streaming import AHEAD, LINE, fetch
from kernels_cpu.tiles import memory_of, rows_and_columns, tile_at

_INT64 = np.dtype(np.int64)
_LEAST_TO_ADD = 512  # elements, since `np.add.at` is slow
_MOST_ROWS_AHEAD = 16


@kernel
def _move(
    part: int,
    parts: int,
    out: Floats,
    x: Floats,
    index: Offsets,
    walk: Offsets,
    out_jump: int,
    x_jump: int,
    adds: bool,
    skips_cache: bool,
) -> None:
    """Copy or add x to out. On each side, an element is its index times the jump further on."""
    down, across = rows_and_columns(walk)
    later = min(2 * AHEAD // across.size + 1, _MOST_ROWS_AHEAD)
    steps = across.out, across.x, across.entry, out_jump, x_jump
    is_within_rows = steps == (1, 0, 1, 0, 1) or steps == (0, 1, 1, 1, 0)  # along the last axis
    for number in range(*share(peek(walk, 0), part, parts)):
        target, source, entry, rows, columns = tile_at(walk, number)
        for i in range(rows):
            if across.out == 1 and across.x == 1 and across.entry == 0:
                gap = min(later, rows - 1 - i)
                n, m = peek(index, entry), peek(index, entry + gap * down.entry)
                to, next_to = target + n * out_jump, target + gap * down.out + m * out_jump
                start, next_start = source + n * x_jump, source + gap * down.x + m * x_jump
                for j in range(0, columns, LANES):
                    prefetch(x, next_start + j)
                    value = load(x, start + j, columns - j)
                    if skips_cache and j + LANES <= columns:
                        store_past_cache(out, to + j, value)
                        continue
                    prefetch(out, next_to + j)
                    if adds:
                        value = load(out, to + j, columns - j) + value
                    store(out, to + j, columns - j, value)
            elif is_within_rows and x_jump:
                fetch(x, source + later * down.x, min(down.x, LINE * columns))
                for j in range(columns):
                    out[np.uint64(target + j)] = peek(x, source + peek(index, entry + j))
            elif is_within_rows and adds:
                fetch(out, target + later * down.out, min(down.out, LINE * columns))
                for j in range(columns):
                    out[np.uint64(target + peek(index, entry + j))] += peek(x, source + j)
            else:
                for j in range(columns):
                    n = peek(index, entry + j * across.entry)
                    to = target + j * across.out + n * out_jump
                    start = source + j * across.x + n * x_jump
                    prefetch(index, entry + j * across.entry + AHEAD)
                    prefetch(x, start + later * down.x)
                    prefetch(out, to + later * down.out)
                    element = peek(out, to) + peek(x, start) if adds else peek(x, start)
                    out[np.uint64(to)] = element
            target, source, entry = target + down.out, source + down.x, entry + down.entry
    fence()


def _walk(axes: list[tiles.Axis], starts: Shape, parts: int) -> Array:
    """Along an axis on which `out` has no stride, places may repeat. Tiles span all of it, so each
    place is written in order and by one thread."""
    ordered = next((axis for axis in axes if axis.size > 1 and not axis.out), None)
    columns = tiles.take_columns(axes)
    if ordered is None or ordered is columns:
        rows = tiles.take_rows(axes, columns)
    else:
        rows = tiles.take_out(axes, lambda axis: axis is ordered)
    height, width = tiles.tile_size(rows, columns)
    if ordered is columns:
        height, width = max(height * width // columns.size, 1), columns.size
    elif ordered is rows:
        shares = -(-parts // math.prod(axis.size for axis in axes))
        height, width = rows.size, min(width, -(-columns.size // (shares * LINE)) * LINE)
    return tiles.walk_of(rows, columns, (height, width), axes, starts)


Layout = tuple[Shape, Shape]  # a shape and its strides, in bytes


@functools.lru_cache(maxsize=4096)
def _plan(
    whole: Layout,
    values: Layout,
    index: Layout,
    itemsize: int,
    indexed: range,
    writes: bool,
    parts: int,
) -> tuple[Array, Shape, bool]:
    """The walk, the two jumps, and whether to skip the cache. One axis of the values stands for the
    `indexed` ones of the whole. If those are several, the index counts elements."""
    shape, dense = values[0], tiles.in_elements(values[1], itemsize)
    strides = tiles.in_elements(whole[1], itemsize)
    jump = strides[indexed[0]] if len(indexed) == 1 else 1
    rest = *strides[: indexed.start], 0, *strides[indexed.stop :]
    entries = tiles.broadcast_strides(index[0], tiles.in_elements(index[1], 8), len(index[0]))
    sides = [
        (dense, 0, tiles.first_of(shape, dense)),
        (rest, jump, tiles.first_of(whole[0], strides)),
    ]
    steps, jumps, starts = zip(*(sides[::-1] if writes else sides), strict=True)
    axes = tiles.axes_of(shape, steps[0], steps[1], entries + (0,) * (len(shape) - len(entries)))
    columns, *others = (axis._replace(x=0) for axis in axes)  # little of `whole` may be read
    skips_cache = not writes and axes[0].is_run and tiles.is_for_memory(columns, others, itemsize)
    return _walk(axes, starts, parts), jumps, skips_cache


def _checked(indices: tuple[Array, ...], shape: Shape) -> tuple[Array, ...]:
    for index, size in zip(indices, shape, strict=False):
        for extreme in (index.min(), index.max()) if index.size else ():
            if not -size <= extreme < size:
                raise faults.bad_index(extreme, 0, size)
    return indices


def _from_zero(index: Array, size: int) -> Array:
    """Checked, in int64, and with none that counts from the end."""
    is_plain = index.dtype == _INT64 and index.flags.aligned and min(index.strides, default=0) >= 0
    wide = index if is_plain else index.astype(_INT64)
    if is_within(wide, size):
        return wide
    _checked((index,), (size,))
    return np.where(wide < 0, wide + size, wide)


_FIRST = np.zeros(1, _INT64)


class _Selection(NamedTuple):
    """What some index arrays select from an array of a given shape.

    If all but one of them just count along their own axes, as for `take_along_axis`, the kernel
    needs only that one. Otherwise the axes that they give are flattened into one, the first.
    """

    indices: tuple[Array, ...]
    shape: Shape  # as users see it
    along: int | None  # the one that does not count
    walked: Shape  # as the kernel sees it

    def order_from(self, order: Order) -> Order:
        """The layout of the selection that is like this one of the whole."""
        merged = len(self.indices) - 1 if self.along is None else 0
        return tuple(dict.fromkeys([max(axis - merged, 0) for axis in order]))

    def whole_order_from(self, order: Order) -> Order:
        merged = len(self.indices) - 1 if self.along is None else 0
        return tuple(n for axis in order for n in ([axis + merged] if axis else range(merged + 1)))

    def index_into(self, whole: Array) -> tuple[Array, range]:
        """One index, and the axes of `whole` that it stands for."""
        count, axis = len(self.indices), self.along
        if axis is not None:
            index = _from_zero(self.indices[axis], whole.shape[axis])
            return index[(None,) * (count - index.ndim)], range(axis, axis + 1)
        terms = list(map(_from_zero, self.indices, whole.shape))
        if count > 1:
            steps = tiles.in_elements(whole.strides, whole.itemsize)
            terms = sorted(map(np.multiply, terms, steps), key=np.size)
        return functools.reduce(np.add, terms).reshape(-1), range(count)


def _counts(index: Array, axis: int, shape: Shape) -> bool:
    own = tuple(size if n == axis else 1 for n, size in enumerate(shape))
    return index.shape == own and np.array_equal(index.ravel(), np.arange(index.size))


def _selection(indices: tuple[Array, ...], whole: Shape, least: int) -> _Selection | None:
    """None if it has fewer than `least` elements."""
    rest = whole[len(indices) :]
    shape = indices[0].shape if len(indices) == 1 else _broadcast(*[i.shape for i in indices])
    if math.prod(shape + rest) < least:
        return None
    if len(shape) == len(indices) > 1:
        others = [axis for axis, index in enumerate(indices) if not _counts(index, axis, shape)]
        if len(others) == 1 and all(n in others or shape[n] <= whole[n] for n in range(len(shape))):
            return _Selection(indices, shape + rest, others[0], shape + rest)
    return _Selection(indices, shape + rest, None, (math.prod(shape), *rest))


_broadcast = functools.lru_cache(maxsize=1024)(np.broadcast_shapes)


def _transfer(
    selection: _Selection, whole: Array, values: Array, *, writes: bool, adds: bool = False
) -> None:
    """From the selected elements of `whole` to `values`, or if it `writes`, the other way."""
    (index, indexed), parts = selection.index_into(whole), threads.parts_for(2 * values.size)
    layouts = [(each.shape, each.strides) for each in (whole, values, index)]
    walk, jumps, skips_cache = _plan(*layouts, whole.itemsize, indexed, writes, parts)
    out, x = (whole, values) if writes else (values, whole)
    arrays = memory_of(out), memory_of(x), memory_of(index, _INT64), walk
    _move(parts, *arrays, *jumps, adds, skips_cache and tiles.starts_a_line(out))


def _is_movable(x: Array) -> bool:
    return tiles.is_movable(x.dtype) and x.flags.aligned


def _is_addable(x: Array) -> bool:
    return is_floating(x.dtype) and is_native(x.dtype) and _is_movable(x)


def _spread(value: Array, selection: _Selection) -> Array:
    whole = value if value.shape == selection.shape else np.broadcast_to(value, selection.shape)
    return layout.reshape(whole, shape=selection.walked)


def add_into(out: Array, x: Array) -> Array:
    """Add `x`, which may broadcast, to `out`. They have no memory in common."""
    least = 1 if isinstance(out, StandIn) else SMALL
    if out.size < least or not _is_addable(x):
        quietly(np.add, out, x, out)
    else:  # a scatter to the one entry of a new axis
        selection = _Selection((_FIRST,), out.shape, None, (1, *out.shape))
        _transfer(selection, out[None], _spread(x, selection), writes=True, adds=True)
    return out


@implements("within_range")
def within_range(x: Array, *, size: int, noun: str) -> Array:
    """`x` itself, if all its integers are from 0 up to `size`."""
    if x.size and not is_within(x.astype(_INT64, copy=False), size):
        position = int(((x < 0) | (x >= size)).argmax())
        raise faults.out_of_range(x.flat[position], position, size, noun)
    return x


@implements("take")
def take(x: Array, *indices: Array) -> Array:
    """A large result keeps the layout of `x`."""
    least = 4 * SMALL if len(indices) == 1 and x.flags.c_contiguous else LEAST
    least = 1 if isinstance(x, StandIn) else least
    if not (selection := _selection(indices, x.shape, least)) or not _is_movable(x):
        return np.asarray(x[_checked(indices, x.shape)])
    out = layout.empty(selection.walked, x.dtype, selection.order_from(layout.memory_order(x)))
    source, target = tiles.in_pairs(x) if x.ndim > len(indices) else None, tiles.in_pairs(out)
    if source is None or target is None:
        source, target = x, out
    _transfer(selection, source, target, writes=False)
    return out.reshape(selection.shape)


@implements("padded_take")
def padded_take(x: Array, index: Array, *, padding: int) -> Array:
    out = take(x, index)
    out[index == padding] = 0
    return out


@implements("put")
def put(x: Array, value: Array, *indices: Array) -> Array:
    """Write in place. Of several values for one position, the last stays."""
    selection = _selection(indices, x.shape, SMALL)
    if (
        selection
        and _is_movable(x)
        and _is_movable(value)
        and x.flags.writeable
        and 0 not in x.strides
        and not any(np.may_share_memory(x, other) for other in (value, *indices))
    ):
        _transfer(selection, x, _spread(value, selection), writes=True)
    else:  # NumPy writes in the order of memory
        value, *in_order = (np.asarray(each, order="C") for each in (value, *indices))
        x[_checked(tuple(in_order), x.shape)] = value
    return x


@implements("scatter_add")
def scatter_add(value: Array, *indices: Array, shape: Shape) -> Array:
    """Zeros of `shape`, with each value added at its position, in order."""
    selection = _selection(indices, shape, 1 if isinstance(value, StandIn) else _LEAST_TO_ADD)
    if not (selection and _is_addable(value)):
        out = layout.full(shape=shape, value=0, dtype=value.dtype)
        if value.ndim:  # into a vector, `np.add.at` reads past the end of one that broadcasts
            selected = _broadcast(*[index.shape for index in indices]) + shape[len(indices) :]
            value = value if value.shape == selected else np.broadcast_to(value, selected)
        quietly(np.add.at, out, _checked(indices, shape), value)
        return out
    values = _spread(value, selection)
    order = selection.whole_order_from(layout.memory_order(values))
    out = layout.filled(layout.empty(shape, value.dtype, order), 0)
    _transfer(selection, out, values, writes=True, adds=True)
    return out


@implements("nonzero")
def nonzero(x: Array) -> Array:
    """A row of coordinates for each element that is not zero. A large result is column-major."""
    if x.size < SMALL:
        return np.ascontiguousarray(np.argwhere(x), np.int64)
    rest = np.flatnonzero(x if x.dtype.kind == "b" else x != 0)
    columns = pool.empty((x.ndim, len(rest)), _INT64)
    for axis in reversed(range(1, x.ndim)):  # NumPy's quotients are vectorised; remainders are not
        column, quotient = columns[axis], np.floor_divide(rest, x.shape[axis], columns[axis - 1])
        np.subtract(rest, quotient * x.shape[axis], column)
        rest = quotient
    columns[0] = rest
    return columns.T
