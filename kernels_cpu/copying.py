"""The strided copy, which every change of layout, join, split and fill comes down to."""

import functools
from typing import Any, NamedTuple

import numpy as np

from kernels_cpu import shuffling, tiles
from kernels_cpu.formula import SMALL, Shape
from kernels_cpu.runtime import simd, threads
from kernels_cpu.runtime.capture import have_one_layout
from kernels_cpu.runtime.kernel import Array, Floats, Kernel, Offsets, kernel, share
from kernels_cpu.runtime.simd import LANES, load, peek, prefetch, splat, store, store_past_cache
from kernels_cpu.runtime.stand_ins import StandIn
from kernels_cpu.tiles import memory_of, rows_and_columns, tile_at

# NumPy is as fast below these sizes: for a transposition, and for long rows.
LEAST, _LEAST_IN_ROWS = 4096, 65536
_SQUARES = 32, 64  # the tile of a transposition


@kernel
def _copy(
    part: int,
    parts: int,
    out: Floats,
    x: Floats,
    walk: Offsets,
    out_ahead: int,
    x_ahead: int,
    skips_cache: bool,
) -> None:
    down, across = rows_and_columns(walk)
    for number in range(*share(peek(walk, 0), part, parts)):
        target, source, _, rows, columns = tile_at(walk, number)
        for _ in range(rows):
            if across.out == 1 and 0 <= across.x <= 1:
                value = splat(x, peek(x, source))
                for j in range(0, columns, LANES):
                    if across.x:
                        prefetch(x, source + j + x_ahead)
                        value = load(x, source + j, columns - j)
                    if skips_cache and j + LANES <= columns:
                        store_past_cache(out, target + j, value)
                    else:
                        prefetch(out, target + j + out_ahead)
                        store(out, target + j, columns - j, value)
            else:
                for j in range(columns):
                    out[np.uint64(target + j * across.out)] = peek(x, source + j * across.x)
            target, source = target + down.out, source + down.x
    simd.fence()


@kernel
def _transpose(
    part: int, parts: int, out: Floats, x: Floats, walk: Offsets, skips_cache: bool
) -> None:
    """`out` is contiguous along a row and `x` along a column, each at least LANES long.

    A square that would pass the end of its axis is moved back, and overlaps the one before.
    """
    down, across = rows_and_columns(walk)
    for number in range(*share(peek(walk, 0), part, parts)):
        target, source, _, rows, columns = tile_at(walk, number)
        next_target, next_source, _, _, _ = tile_at(walk, number + 1)
        for top in range(0, rows, LANES):
            for left in range(0, columns, LANES):
                i, j = min(top, rows - LANES), min(left, columns - LANES)
                to, start = i * down.out + j, j * across.x + i
                for n in range(LANES):
                    prefetch(x, next_source + start + n * across.x)
                    if not skips_cache:
                        prefetch(out, next_target + to + n * down.out)
                if skips_cache:
                    simd.transpose_past_cache(
                        x, source + start, across.x, out, target + to, down.out
                    )
                else:
                    simd.transpose_square(x, source + start, across.x, out, target + to, down.out)
    simd.fence()


class _Plan(NamedTuple):
    launch: Kernel
    arguments: tuple[Any, ...]  # after `out` and `x`
    skips_cache: bool | None = None  # the last one, if it has that


@functools.lru_cache(maxsize=4096)
def _plan(
    size: int, dtype: np.dtype[Any], shape: Shape, out: Shape, x_shape: Shape, x: Shape
) -> _Plan | None:
    """For these strides. None leaves the copy to NumPy."""
    if not tiles.is_movable(dtype) or np.broadcast_shapes(shape, x_shape) != shape:
        return None
    out, x = (tiles.in_elements(strides, dtype.itemsize) for strides in (out, x))
    x = tiles.broadcast_strides(x_shape, x, len(shape))
    axes = tiles.axes_of(shape, out, x, (0,) * len(shape))
    starts = tiles.first_of(shape, out), tiles.first_of(shape, x)
    wide = [axis for axis in axes if axis.size >= LANES]
    rows = next((axis for axis in wide if axis.x == 1 != axis.out), None)
    columns = next((axis for axis in wide if axis.out == 1 and axis.x), None)
    if rows and columns:
        others = [axis for axis in axes if axis not in (rows, columns)]
        fills_lines = LANES * dtype.itemsize >= 64 and not columns.size % LANES
        skips = fills_lines and tiles.is_for_memory(columns, [rows, *others], dtype.itemsize)
        return _Plan(_transpose, (tiles.walk_of(rows, columns, _SQUARES, others, starts),), skips)
    has_rows = axes[0].out == 1 and axes[0].x in (0, 1) and axes[0].size >= LANES
    if size < (_LEAST_IN_ROWS if has_rows and axes[0].size >= 64 else SMALL):
        return None
    if not has_rows and (arguments := shuffling.plan(axes, starts, dtype.itemsize)):
        return _Plan(shuffling.shuffle_blocks, arguments)
    columns = tiles.take_columns(axes)
    skips = tiles.is_for_memory(columns, axes, dtype.itemsize)
    rows = tiles.take_rows(axes, columns)
    walk = tiles.walk_of(rows, columns, tiles.tile_size(rows, columns), axes, starts)
    return _Plan(_copy, (walk, *tiles.ahead(rows, columns, axes[0])), skips)


def copy_into(out: Array, x: Array) -> Array:
    """Overwrite `out` with `x`, which may broadcast. They have no memory in common."""
    size = out.size
    if size and isinstance(out, StandIn) and not have_one_layout(out, x):
        size = max(size, _LEAST_IN_ROWS)  # a plan cannot leave it to NumPy
    if size >= LEAST and out.itemsize == 2 and out.dtype == x.dtype:
        target, source = tiles.in_pairs(out), tiles.in_pairs(x)
        if target is not None and source is not None:
            copy_into(target, source)
            return out
    if (
        size >= LEAST
        and (plan := _plan(size, out.dtype, out.shape, out.strides, x.shape, x.strides))
        and out.dtype == x.dtype
        and out.flags.behaved
        and x.flags.aligned
    ):
        launch, arguments, skips_cache = plan
        if skips_cache is not None:
            arguments = *arguments, skips_cache and tiles.starts_a_line(out)
        launch(threads.parts_for(2 * out.size), memory_of(out), memory_of(x), *arguments)
    else:
        out[...] = x
    return out
