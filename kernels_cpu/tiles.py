"""Cutting strided arrays of one shape into tiles, for the kernels that move data.

A tile is some rows and columns, along two of the axes. A *walk* is a flat table. Its header has the
number of tiles, where the first starts in `out` and in `x`, and where the entries of the rows and
the columns are. Each axis has an entry: into how many pieces it is cut, their length, and the
`Axis`. The first varies fastest. Strides count elements.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernels_cpu.dtypes import is_half
from kernels_cpu.formula import Shape, coalesced
from kernels_cpu.runtime.kernel import Array, Offsets, helper
from kernels_cpu.runtime.pool import ALIGNMENT, SMALLEST_POOLED
from kernels_cpu.runtime.simd import peek
from kernels_cpu.runtime.stand_ins import StandIn, bytes_at, extent_of
from kernels_cpu.runtime.streaming import AHEAD

_HEADER, _ENTRY = 5, 6
_BITS: dict[int, np.dtype[Any]] = {
    2: np.dtype(np.uint16),
    4: np.dtype(np.float32),
    8: np.dtype(np.float64),
}
_SHORT_RUN, _SHORT_ROW, _SMALL_TILE = 8, 16, 256  # below these, the loop around costs too much
TILE = 16384  # elements
_STRIDED_COLUMNS = 512  # whose cache lines are still there for the next row
_UNCACHED = 8 << 20  # bytes: with more on one side, the two push each other out of the cache


class Axis(NamedTuple):
    """A size, and each array's stride."""

    size: int
    out: int
    x: int
    entry: int  # of an index array

    @property
    def is_run(self) -> bool:
        """Whether a vector can be moved along it."""
        return (self.out, self.x, self.entry) == (1, 1, 0) and self.size >= _SHORT_RUN


_SINGLE = Axis(1, 0, 0, 0)


def distance(axis: Axis) -> float:
    """How near the memory of its neighbouring elements is, on the nearer side."""
    return min((abs(stride) for stride in (axis.out, axis.x) if stride), default=math.inf)


def axes_of(shape: Shape, out: Shape, x: Shape, index: Shape) -> list[Axis]:
    """Merged where the strides allow, and the nearest first."""
    order = sorted(range(len(shape)), key=lambda axis: -abs(out[axis] or x[axis]))
    sizes, *strides = (tuple(each[axis] for axis in order) for each in (shape, out, x, index))
    axes = [Axis(size, *steps) for size, steps in coalesced(sizes, strides)]
    return [*sorted(axes, key=distance), *[_SINGLE] * 3]  # for axes that it lacks


def take_out(axes: list[Axis], suits: Callable[[Axis], bool]) -> Axis:
    """Remove the first axis that suits, or else the longest."""
    axis = next(filter(suits, axes), None) or max(axes, key=lambda axis: axis.size)
    axes.remove(axis)
    return axis


def take_columns(axes: list[Axis]) -> Axis:
    has_run = axes[0].is_run
    return take_out(axes, lambda axis: has_run or axis.size >= _SHORT_ROW)


def take_rows(axes: list[Axis], columns: Axis) -> Axis:
    return take_out(axes, lambda axis: axis.size > 1 and axis.size * columns.size >= _SMALL_TILE)


def _share_lines(rows: Axis, columns: Axis) -> bool:
    return not columns.is_run and distance(rows) < _SHORT_ROW


def tile_size(rows: Axis, columns: Axis) -> tuple[int, int]:
    width = min(columns.size, _STRIDED_COLUMNS if _share_lines(rows, columns) else TILE)
    return TILE // width, width


def walk_of(rows: Axis, columns: Axis, size: Shape, others: Sequence[Axis], starts: Shape) -> Array:
    """For tiles with `size` rows and columns. `starts` is `first_of` the two arrays."""
    cuts = [(rows, size[0]), (columns, size[1]), *((axis, 1) for axis in others if axis.size > 1)]
    order = sorted(range(len(cuts)), key=lambda n: distance(cuts[n][0]) * cuts[n][1])
    entries = [(-(-cuts[n][0].size // cuts[n][1]), cuts[n][1], *cuts[n][0]) for n in order]
    count = math.prod(entry[0] for entry in entries)
    header = count, *starts, *(_HEADER + _ENTRY * order.index(n) for n in (0, 1))
    return np.array([*header, *(number for entry in entries for number in entry)], np.int64)


@helper
def tile_at(walk: Offsets, number: int) -> tuple[int, int, int, int, int]:
    """Where a tile starts in `out`, in `x` and in the index, and its rows and columns."""
    out, x, entry, rows, columns = peek(walk, 1), peek(walk, 2), 0, 0, 0
    for at in range(_HEADER, len(walk), _ENTRY):
        count, length = peek(walk, at), peek(walk, at + 1)
        position, number = number % count * length, number // count
        out += position * peek(walk, at + 3)
        x += position * peek(walk, at + 4)
        entry += position * peek(walk, at + 5)
        length = min(length, peek(walk, at + 2) - position)
        rows = length if at == peek(walk, 3) else rows
        columns = length if at == peek(walk, 4) else columns
    return out, x, entry, rows, columns


@helper
def rows_and_columns(walk: Offsets) -> tuple[Axis, Axis]:
    a, b = peek(walk, 3) + 2, peek(walk, 4) + 2
    return (
        Axis(peek(walk, a), peek(walk, a + 1), peek(walk, a + 2), peek(walk, a + 3)),
        Axis(peek(walk, b), peek(walk, b + 1), peek(walk, b + 2), peek(walk, b + 3)),
    )


def ahead(rows: Axis, columns: Axis, outer: Axis) -> Shape:
    """How far on to prefetch in `out` and in `x`. What follows a short row may be a gap."""
    if columns.size > 4 * AHEAD:
        return AHEAD * columns.out, AHEAD * columns.x
    later = 2 * AHEAD // columns.size + 1
    if 4 * later > rows.size and outer.size > 1:  # and what follows a few rows
        later, rows = later // rows.size + 1, outer
    return later * rows.out, later * rows.x


def is_for_memory(columns: Axis, others: Sequence[Axis], itemsize: int) -> bool:
    """Whether one side is too large for the cache, and the rows of `out` are whole cache lines."""
    axes = [axis for axis in others if axis.size > 1]
    span = max(sum((axis.size - 1) * abs(axis[n]) for axis in (columns, *axes)) for n in (1, 2))
    lengths = [*(axis.out for axis in axes), columns.size] if axes else []
    is_whole = columns.out == 1 and not any(n * itemsize % ALIGNMENT for n in lengths)
    size = columns.size * math.prod(axis.size for axis in axes)
    is_whole &= itemsize >= 4  # only floats are stored past the cache
    return is_whole and min(span + 1, 4 * size) * itemsize >= _UNCACHED


def starts_a_line(x: Array) -> bool:
    if isinstance(x, StandIn):
        return x.buffer.is_new and x.buffer.size >= SMALLEST_POOLED and not x.offset % ALIGNMENT
    return not x.ctypes.data % ALIGNMENT


def is_movable(dtype: np.dtype[Any]) -> bool:
    """Whether kernels can take its elements for others of their size, whose bits they only move."""
    return dtype.itemsize in _BITS and (dtype.kind in "fiu" or is_half(dtype))


def in_pairs(x: Array) -> Array | None:
    """16-bit data viewed as pairs, which move twice as fast, if it has such a view."""
    if x.itemsize != 2 or not x.ndim or x.strides[-1] != 2 or x.shape[-1] % 2:
        return None
    pairs = x.view(_BITS[4])
    return pairs if pairs.flags.aligned else None


def in_elements(strides: Shape, itemsize: int) -> Shape:
    return tuple(stride // itemsize for stride in strides)


def broadcast_strides(shape: Shape, strides: Shape, rank: int) -> Shape:
    own = [stride if size > 1 else 0 for size, stride in zip(shape, strides, strict=True)]
    return (0,) * (rank - len(own)) + tuple(own)


def first_of(shape: Shape, strides: Shape) -> int:
    """How far an array's first element is from its lowest."""
    return sum([(1 - size) * step for size, step in zip(shape, strides, strict=True) if step < 0])


def memory_of(x: Array, dtype: np.dtype[Any] | None = None) -> Array:
    """All that lies from the lowest of its elements to the highest: flat, writable, and by
    default as floats."""
    dtype = _BITS[x.itemsize] if dtype is None else dtype
    if x.flags.carray:
        return x.ravel() if x.dtype is dtype else x.ravel().view(dtype)
    low, high = extent_of(x.shape, x.strides, x.itemsize)
    if isinstance(x, StandIn):
        return x.viewed(bytes_at, low, high - low).view(dtype)
    return bytes_at(x, low, high - low).view(dtype)
