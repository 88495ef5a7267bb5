"""Thin matrix products: few rows, little depth, or a batch of tiny matrices.

Packing a panel pays only if many rows use it. These two kernels read the right operand where it
lies, once. It is a set of contiguous *runs*, which a table of offsets locates:

| Kernel | A run is | out[m, n] |
|---|---|---|
| `axpy` | a row | sum over k of a[m, k] * b[runs[k] + n] |
| `dot` | a column | sum over k of a[m, k] * b[runs[n] + k], where a's rows are contiguous too |

A long sum is cut into *slabs*, each with a result of its own, which rounds less and gives threads
something to share. No size depends on their number, so neither do the bits.
"""

from typing import NamedTuple

import numpy as np

from kernels_cpu.reduction import add_copies
from kernels_cpu.runtime import pool, threads
from kernels_cpu.runtime.kernel import Array, Floats, Offsets, helper, kernel, share
from kernels_cpu.runtime.simd import (
    LANES,
    Strip,
    fma,
    keep_loops_rolled,
    lane_sum,
    load,
    peek,
    prefetch,
    splat,
    store,
    zero_strip,
)
from kernels_cpu.runtime.streaming import AHEAD, LINE, write

BLOCK = 8192  # elements that a task reuses, so that they stay in the first-level cache
SLAB = 512  # terms that one lane adds up
LEAST_SAVING = 60_000  # vector multiplications, or 10 microseconds; less is not worth compiling
_STREAMS = 8  # about how many distant runs can be in use before they evict each other
_TILE = 4  # independent sums, which hide each other's latency


class Sizes(NamedTuple):
    """out[rows, columns] = a[rows, depth] @ b[depth, columns]; strides count elements."""

    rows: int
    columns: int
    depth: int
    a_row_stride: int
    a_depth_stride: int
    run_stride: int  # the table has one block's runs; this places the other blocks


class _Blocks(NamedTuple):
    rows: int
    columns: int
    slab: int
    stretch: int  # runs that `axpy` adds to the result at a time
    ahead: int  # how far on in `b` to prefetch


@helper
def _tasks(s: Sizes, block: _Blocks, matrices: int, part: int, parts: int) -> tuple[int, int]:
    """A task is one block of one matrix. Those for the same block are adjacent."""
    blocks = -(-s.depth // block.slab) * -(-s.rows // block.rows) * -(-s.columns // block.columns)
    return share(blocks * matrices, part, parts)


@helper
def _corner(s: Sizes, block: _Blocks, number: int) -> tuple[int, int, int]:
    """A block's slab, first row and first column."""
    rest, across = divmod(number, -(-s.columns // block.columns))
    slab, down = divmod(rest, -(-s.rows // block.rows))
    return slab, down * block.rows, across * block.columns


@helper
def _add_runs(
    a: Floats, at: int, step: int, b: Floats, start: int, runs: Offsets,
    out: Floats, target: int, count: int, resume: bool, ahead: int,
) -> None:  # fmt: skip
    """A tile of out[target:], of which `count` elements remain in the row."""
    if count <= LANES:
        total = splat(out, 0)
        for k in range(len(runs)):
            total = fma(peek(a, at + k * step), load(b, start + peek(runs, k), count), total)
        store(out, target, count, total + load(out, target, count) if resume else total)
        return
    counts = LANES, count - LANES, max(count - 2 * LANES, 0), max(count - 3 * LANES, 0)
    t0 = t1 = t2 = t3 = splat(out, 0)
    for k in range(len(runs)):
        factor, run = peek(a, at + k * step), start + peek(runs, k)
        if ahead:
            for line in range(0, _TILE * LANES, LINE):
                prefetch(b, run + ahead + line)
        t0 = fma(factor, load(b, run, LANES), t0)
        t1 = fma(factor, load(b, run + LANES, counts[1]), t1)
        t2 = fma(factor, load(b, run + 2 * LANES, counts[2]), t2)
        t3 = fma(factor, load(b, run + 3 * LANES, counts[3]), t3)
    if resume:
        t0 += load(out, target, LANES)
        t1 += load(out, target + LANES, counts[1])
        t2 += load(out, target + 2 * LANES, counts[2])
        t3 += load(out, target + 3 * LANES, counts[3])
    write(out, target, LANES, t0)
    write(out, target + LANES, counts[1], t1)
    write(out, target + 2 * LANES, counts[2], t2)
    write(out, target + 3 * LANES, counts[3], t3)


@kernel
def _gemv_axpy(
    part: int,
    parts: int,
    a: Floats,
    b: Floats,
    out: Floats,
    starts: Offsets,
    runs: Offsets,
    s: Sizes,
    block: _Blocks,
) -> None:
    """`out` is [slab, matrix, row, column]. `runs` is for the rows of one slab."""
    keep_loops_rolled()
    matrices, step = len(starts) // 2, s.a_depth_stride
    task, last = _tasks(s, block, matrices, part, parts)
    while task < last:
        number, first = divmod(task, matrices)
        slab, top, left = _corner(s, block, number)
        bottom, right = min(top + block.rows, s.rows), min(left + block.columns, s.columns)
        front, count = slab * block.slab, min(matrices - first, last - task)
        own_runs = runs[: s.depth - front]
        for matrix in range(first, first + count):
            at = peek(starts, 2 * matrix) + front * step
            start = peek(starts, 2 * matrix + 1) + front * s.run_stride
            corner, k = (slab * matrices + matrix) * s.rows * s.columns, 0
            while k < len(own_runs):  # a range with a variable step would cost a division
                stretch = own_runs[k : k + block.stretch]
                for n in range(left, right, _TILE * LANES):
                    for m in range(top, bottom):
                        _add_runs(
                            a, at + m * s.a_row_stride + k * step, step, b, start + n, stretch,
                            out, corner + m * s.columns + n, right - n, k > 0,
                            block.ahead if m == top else 0,
                        )  # fmt: skip
                k += block.stretch
        task += count


@helper
def _add_products(
    a: Floats, at: int, b: Floats, runs: tuple[int, ...], k: int, count: int, sums: Strip
) -> Strip:
    row = load(a, at + k, count)
    return (
        fma(row, load(b, runs[0] + k, count), sums[0]),
        fma(row, load(b, runs[1] + k, count), sums[1]),
        fma(row, load(b, runs[2] + k, count), sums[2]),
        fma(row, load(b, runs[3] + k, count), sums[3]),
    )


@helper
def _dots(
    a: Floats, at: int, b: Floats, runs: tuple[int, ...], depth: int, ahead: int
) -> tuple[float, ...]:
    sums, whole = zero_strip(a, _TILE), depth - depth % LANES
    for k in range(0, whole, LANES):
        if ahead:
            for run in runs:
                prefetch(b, run + k + ahead)
        sums = _add_products(a, at, b, runs, k, LANES, sums)
    if whole < depth:
        sums = _add_products(a, at, b, runs, whole, depth - whole, sums)
    return lane_sum(sums[0]), lane_sum(sums[1]), lane_sum(sums[2]), lane_sum(sums[3])


@kernel
def _gemv_dot(
    part: int,
    parts: int,
    a: Floats,
    b: Floats,
    out: Floats,
    starts: Offsets,
    runs: Offsets,
    s: Sizes,
    block: _Blocks,
) -> None:
    """`out` is [slab, matrix, row, column]. `runs` is for the columns of one block."""
    keep_loops_rolled()
    matrices = len(starts) // 2
    task, last = _tasks(s, block, matrices, part, parts)
    while task < last:
        number, first = divmod(task, matrices)
        slab, top, left = _corner(s, block, number)
        bottom, edge = min(top + block.rows, s.rows), min(block.columns, s.columns - left) - 1
        front, count = slab * block.slab, min(matrices - first, last - task)
        depth = min(block.slab, s.depth - front)
        for matrix in range(first, first + count):
            at = peek(starts, 2 * matrix) + front
            start = peek(starts, 2 * matrix + 1) + front + left * s.run_stride
            corner = (slab * matrices + matrix) * s.rows * s.columns + left
            for n in range(0, edge + 1, _TILE):  # a tile over the edge repeats the last column
                n1, n2, n3 = min(n + 1, edge), min(n + 2, edge), min(n + 3, edge)
                tile = (
                    start + peek(runs, n), start + peek(runs, n1),
                    start + peek(runs, n2), start + peek(runs, n3),
                )  # fmt: skip
                for m in range(top, bottom):
                    row, ahead = corner + m * s.columns, block.ahead if m == top else 0
                    sums = _dots(a, at + m * s.a_row_stride, b, tile, depth, ahead)
                    out[np.uint64(row + n)], out[np.uint64(row + n1)] = sums[0], sums[1]
                    out[np.uint64(row + n2)], out[np.uint64(row + n3)] = sums[2], sums[3]
        task += count


def _vectors(count: int) -> int:
    return -(-count // LANES)


def _tiles(count: int) -> int:
    return -(-count // _TILE)


def axpy_cost(rows: int, columns: int, depth: int) -> float:
    """In vector multiplications, for one matrix."""
    return rows * (_tiles(_vectors(columns)) * 10 if columns > LANES else 5) * (depth + 2)


def dot_cost(rows: int, columns: int, depth: int) -> float:
    return rows * _tiles(columns) * (12 * _vectors(depth) + 28)


class Gemv:
    """A batch of products. Matrix i starts at starts[2 * i] in `a`, and starts[2 * i + 1] in `b`.

    Runs are `run_stride` apart, unless `runs` lists them all. They are then taken to be in cache.
    """

    def __init__(self, is_dot: bool, s: Sizes, starts: Array, runs: Array | None = None) -> None:
        if is_dot:
            slab = min(s.depth, SLAB * LANES)
            rows, columns = max(BLOCK // slab, _STREAMS), _TILE * -(-BLOCK // slab)
            block = _Blocks(rows, columns, slab, 0, AHEAD)
        else:
            columns = min(s.columns, BLOCK // min(s.rows, _STREAMS) // LINE * LINE)
            is_large = s.depth * s.columns > AHEAD and s.depth > _STREAMS
            # Several rows of the result take their share of the cache's ways.
            streams = _STREAMS // 2 if is_large and s.rows > 1 else 2 * _STREAMS
            stretch = max(streams, 4 * AHEAD // max(s.run_stride, 1))
            ahead = (stretch * s.run_stride + AHEAD // 2) * is_large
            block = _Blocks(BLOCK // columns, columns, min(s.depth, SLAB), stretch, ahead)
        if runs is None:
            runs = np.arange(block.columns if is_dot else block.slab) * s.run_stride
        else:
            block = block._replace(columns=len(runs)) if is_dot else block._replace(slab=len(runs))
            block = block._replace(stretch=SLAB, ahead=0)
        self._kernel = _gemv_dot if is_dot else _gemv_axpy
        self._arguments, self._slabs = (starts, runs, s, block), -(-s.depth // block.slab)
        self._work = len(starts) // 2 * int((dot_cost if is_dot else axpy_cost)(*s[:3]))

    def __call__(self, a: Array, b: Array, out: Array) -> None:
        """All three are flat."""
        slabs = out if self._slabs == 1 else pool.empty((self._slabs * len(out),), out.dtype)
        self._kernel(threads.parts_for(2 * self._work), a, b, slabs, *self._arguments)
        if self._slabs > 1:
            add_copies(slabs, out)
