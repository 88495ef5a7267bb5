"""Copies that rearrange neighbouring elements in registers: a flip of the last axis, a channel
shuffle, and rows shorter than a vector.

Such a copy repeats a small *block*, which has the short axes and up to a vector's length of the
columns. A block is a list of *steps*, each of which loads a vector, shuffles it and stores it.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from kernels_cpu import tiles
from kernels_cpu.formula import Shape
from kernels_cpu.runtime import simd
from kernels_cpu.runtime.kernel import Array, Floats, Offsets, Positions, kernel, share
from kernels_cpu.runtime.simd import LANES, load, peek, prefetch, shuffle, store_where
from kernels_cpu.tiles import Axis, rows_and_columns, tile_at

Move = tuple[int, int]  # an element's offset in `out` and in `x`

_MOST_IN_BLOCK = 128  # elements, on the short axes
_LEAST_IN_STEP = 7  # elements on average. With fewer, moving them one by one is as fast
_PASS = 1024  # elements that each step goes over while they stay in the nearest cache


@kernel
def shuffle_blocks(
    part: int,
    parts: int,
    out: Floats,
    x: Floats,
    walk: Offsets,
    steps: Offsets,
    lanes: Positions,
    width: int,
    out_ahead: int,
    x_ahead: int,
) -> None:
    """A step is the offset and length of a load and of a store. Its lanes say where each comes
    from, or are negative. The last block of a row may overlap the one before."""
    down, across = rows_and_columns(walk)
    for number in range(*share(peek(walk, 0), part, parts)):
        target, source, _, rows, columns = tile_at(walk, number)
        for _ in range(rows):
            for n in range(len(steps) // 4):
                start, loaded = source + peek(steps, 4 * n), peek(steps, 4 * n + 1)
                to, stored = target + peek(steps, 4 * n + 2), peek(steps, 4 * n + 3)
                chosen = load(lanes, n * LANES, LANES)
                for j in range(0, columns, width):
                    at = min(j, columns - width)
                    prefetch(x, start + at * across.x + x_ahead)
                    prefetch(out, to + at * across.out + out_ahead)
                    value = shuffle(load(x, start + at * across.x, loaded), chosen)
                    store_where(out, to + at * across.out, stored, chosen >= 0, value)
            target, source = target + down.out, source + down.x


def _vectors(moves: Sequence[Move], side: int) -> Iterator[tuple[int, int, list[Move]]]:
    """Group the moves by vectors on one side: where each starts, its length, and its moves."""
    groups: list[list[Move]] = []
    for move in sorted(moves, key=lambda move: move[side]):
        if not groups or move[side] >= groups[-1][0][side] + LANES:
            groups.append([])
        groups[-1].append(move)
    return ((each[0][side], each[-1][side] - each[0][side] + 1, each) for each in groups)


def _steps(moves: Sequence[Move]) -> tuple[Array, Array] | None:
    steps, lanes = [], []
    for to, length, stored in _vectors(moves, 0):
        for start, count, loaded in _vectors(stored, 1):
            sources = {target - to: source - start for target, source in loaded}
            steps.append([start, count, to, length])
            lanes.append([sources.get(lane, -1) for lane in range(LANES)])
    if len(moves) < (_LEAST_IN_STEP if simd.HAS_MASKS else LANES) * len(steps):
        return None
    return np.array(steps, np.int64).ravel(), np.array(lanes, np.int32).ravel()


def _repeated(moves: Sequence[Move], axis: Axis, count: int) -> list[Move]:
    return [(to + n * axis.out, start + n * axis.x) for n in range(count) for to, start in moves]


def plan(axes: Sequence[Axis], starts: Shape, itemsize: int) -> tuple[Any, ...] | None:
    """The kernel's arguments after `x`, if it pays."""
    if itemsize != 4 or not simd.HAS_SHUFFLE:
        return None
    moves, others = [(0, 0)], list(axes)
    for axis in sorted(axes, key=lambda axis: axis.size):
        is_short = axis.size < 4 * LANES and len(moves) * axis.size <= _MOST_IN_BLOCK
        if is_short and tiles.distance(axis) < LANES:
            moves = _repeated(moves, axis, axis.size)
            others.remove(axis)
    columns = tiles.take_out(others, lambda axis: axis.size > 1)
    width = min(LANES, columns.size) if tiles.distance(columns) < LANES else 1
    if (tables := _steps(_repeated(moves, columns, width))) is None:
        return None
    rows = tiles.take_out(others, lambda axis: axis.size > 1)
    length = math.ceil(_PASS / len(moves) / width) * width
    if length < columns.size:
        size, ahead = (1, length), (length * columns.out, length * columns.x)
    else:
        later = math.ceil(_PASS / len(moves) / columns.size)
        size, ahead = (16 * later, columns.size), (later * rows.out, later * rows.x)
    return tiles.walk_of(rows, columns, size, others, starts), *tables, width, *ahead
