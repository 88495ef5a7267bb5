"""Combining the middle axis of a dense [outer, length, inner], by sums, products or extremes.

A long axis is cut into *pieces*, whose results a later launch combines. So rounding grows with the
logarithm of the length, and no bit depends on the number of threads.
"""

import functools
import itertools
import math
from typing import NamedTuple

from kernels_cpu import layout
from kernels_cpu.runtime import pool, threads
from kernels_cpu.runtime.elementary import (
    max_of_lanes,
    maximum,
    product_of_lanes,
    sum_of_lanes,
)
from kernels_cpu.runtime.kernel import Array, Floats, helper, kernel, own, share, share_vectors
from kernels_cpu.runtime.simd import (
    LANES,
    Vector,
    first_lanes,
    keep_loops_rolled,
    load,
    prefetch,
    splat,
    store,
    where,
)
from kernels_cpu.runtime.squares import SQUARE, load_square
from kernels_cpu.runtime.streaming import LINE, read

Shape = tuple[int, ...]

SUM, SQUARES, PRODUCT, MAX, MIN = range(5)  # a minimum is minus the maximum of the negatives

_NEUTRAL = 0.0, 0.0, 1.0, -math.inf, -math.inf
_ROW_PIECE, _COLUMN_PIECE = 128 * LANES, 256
_WIDEST_TILE = 2048  # columns, whose running results stay in the first-level cache


@helper
def _term(kind: int, x: Vector) -> Vector:
    return x * x if kind == SQUARES else -x if kind == MIN else x


@helper
def _combine(kind: int, a: Vector, b: Vector) -> Vector:
    return a + b if kind < PRODUCT else a * b if kind == PRODUCT else maximum(a, b)


@helper
def _larger(a: Vector, b: Vector) -> Vector:
    """One instruction, which gives `b` if either is NaN."""
    return where(a > b, a, b)


@helper
def _of_four(kind: int, total: Vector, a: Vector, b: Vector, c: Vector, d: Vector) -> Vector:
    """Four vectors go in pairs, so that only one step waits for `total`."""
    if kind == SUM:
        return total + ((a + b) + (c + d))
    if kind == SQUARES:
        return total + ((a * a + b * b) + (c * c + d * d))
    if kind == PRODUCT:
        return total * ((a * b) * (c * d))
    if kind == MIN:
        a, b, c, d = -a, -b, -c, -d
    peak = _larger(_larger(_larger(a, b), _larger(c, d)), total)
    return where(((a != a) | (b != b)) | ((c != c) | (d != d)), math.nan, peak)


@kernel
def _reduce_rows(
    part: int, parts: int, x: Floats, out: Floats, kind: int, neutral: float, length: int
) -> None:
    """out[row, piece] combines that piece of x[row]."""
    keep_loops_rolled()
    pieces, (first, last) = -(-length // _ROW_PIECE), share(len(out), part, parts)
    i, end = first // pieces * length + first % pieces * _ROW_PIECE, (first // pieces + 1) * length
    for task in range(first, last):
        stop, total = min(i + _ROW_PIECE, end), splat(x, neutral)
        while i + 4 * LANES <= stop:
            a, b = read(x, i, LANES), read(x, i + LANES, LANES)
            c, d = read(x, i + 2 * LANES, LANES), read(x, i + 3 * LANES, LANES)
            total, i = _of_four(kind, total, a, b, c, d), i + 4 * LANES
        while i < stop:
            term = where(first_lanes(stop - i), _term(kind, read(x, i, stop - i)), neutral)
            total, i = _combine(kind, total, term), i + LANES
        if kind < PRODUCT:
            total = sum_of_lanes(total)
        else:
            total = product_of_lanes(total) if kind == PRODUCT else max_of_lanes(total)
        store(out, task, 1, -total if kind == MIN else total)
        i, end = stop, end + length if stop == end else end


@kernel
def _reduce_short_rows(
    part: int, parts: int, x: Floats, out: Floats, kind: int, length: int, scratch: Floats
) -> None:
    keep_loops_rolled()
    table, (first, last) = own(scratch, part, parts), share_vectors(len(out), part, parts)
    for top in range(first, last, LANES):
        load_square(x, top * length, length, min(LANES, last - top), length, table, 0)
        total = _term(kind, load(table, 0, LANES))
        for column in range(1, length):
            total = _combine(kind, total, _term(kind, load(table, column * LANES, LANES)))
        store(out, top, last - top, -total if kind == MIN else total)


@kernel
def _reduce_columns(
    part: int,
    parts: int,
    x: Floats,
    out: Floats,
    kind: int,
    neutral: float,
    length: int,
    inner: int,
    width: int,
) -> None:
    """out[outer, piece, :] combines that piece of x[outer], `width` columns to a task.

    A few rows at a time are read down their columns, while the next few are prefetched.
    """
    keep_loops_rolled()
    pieces, tiles = -(-length // _COLUMN_PIECE), -(-inner // width)
    first, last = share(len(out) // inner * tiles, part, parts)
    block = (8 if inner > 64 else 32) * inner
    ahead = block if width >= inner else 4 * LINE
    for task in range(first, last):
        line, left = task // tiles, task % tiles * width
        start = (line // pieces * length + line % pieces * _COLUMN_PIECE) * inner
        end = min(start + _COLUMN_PIECE * inner, (line // pieces + 1) * length * inner)
        for top in range(start, end, block):
            for column in range(left, min(left + width, inner), LANES):
                i, stop, count = top + column, min(top + block, end), inner - column
                total = splat(x, neutral)
                while i + 3 * inner < stop:
                    for n in range(4):
                        prefetch(x, i + n * inner + ahead)
                    a, b = load(x, i, count), load(x, i + inner, count)
                    c, d = load(x, i + 2 * inner, count), load(x, i + 3 * inner, count)
                    total, i = _of_four(kind, total, a, b, c, d), i + 4 * inner
                while i < stop:
                    total, i = _combine(kind, total, _term(kind, load(x, i, count))), i + inner
                if top > start:
                    before = load(out, line * inner + column, count)
                    total = _combine(kind, -before if kind == MIN else before, total)
                store(out, line * inner + column, count, -total if kind == MIN else total)


class _Stage(NamedTuple):
    length: int
    inner: int
    results: int


def _stages_along(outer: int, length: int, inner: int) -> list[_Stage]:
    rows = math.gcd(length, LANES)
    if 1 < inner < LANES and length > _COLUMN_PIECE and rows > 1:  # to fill the vectors
        wider = _stages_along(outer, length // rows, rows * inner)
        return wider + _stages_along(outer, rows, inner)
    pieces = -(-length // (_ROW_PIECE if inner == 1 else _COLUMN_PIECE))
    later = _stages_along(outer, pieces, inner) if pieces > 1 else []
    return [_Stage(length, inner, outer * pieces * inner), *later]


@functools.lru_cache(maxsize=1024)
def _stages(shape: Shape, axes: Shape, order: layout.Order) -> list[_Stage]:
    """Each run of axes that are adjacent in memory is reduced by itself, the longest first."""
    present = [axis for axis in order if shape[axis] > 1]
    runs = [list(run) for _, run in itertools.groupby(present, axes.__contains__)]
    sizes, stages = [math.prod(shape[axis] for axis in run) for run in runs], []
    for i in sorted(range(len(runs)), key=lambda i: -sizes[i]):
        if runs[i][0] in axes:
            stages += _stages_along(math.prod(sizes[:i]), sizes[i], math.prod(sizes[i + 1 :]))
            sizes[i] = 1
    return stages or [_Stage(1, math.prod(shape), math.prod(shape))]


def reduce(kind: int, x: Array, axes: Shape) -> Array:
    """Of floats, at least one. It keeps the axes and the layout."""
    order = layout.memory_order(x)
    values, stages = layout.elements(x, order), _stages(x.shape, axes, order)
    kept = layout.empty(
        tuple([1 if i in axes else n for i, n in enumerate(x.shape)]), x.dtype, order
    )
    for stage in stages:
        length, inner, results = stage
        out = layout.flat(kept) if stage is stages[-1] else pool.empty((results,), x.dtype)
        parts = threads.parts_for(len(values))
        if inner == 1 and length <= LANES < results:
            scratch = pool.scratch(parts, 2 * SQUARE, x.dtype)
            _reduce_short_rows(parts, values, out, kind, length, scratch)
        elif inner == 1:
            _reduce_rows(parts, values, out, kind, _NEUTRAL[kind], length)
        else:
            tiles = parts if results < 8 * parts * inner else 1
            width = min(-(-inner // (tiles * 64)) * 64, _WIDEST_TILE)
            _reduce_columns(parts, values, out, kind, _NEUTRAL[kind], length, inner, width)
        values, kind = out, SUM if kind == SQUARES else kind
    return kept
