"""How the blocked product packs its operands: as they are, or rounded to pairs of bfloat16.

A block of B becomes panels that follow one another, each WIDTH wide and as long as the depth.
"""

import numpy as np

from kernels_cpu.microkernel import WIDEST
from kernels_cpu.pairing import pack_pairs
from kernels_cpu.runtime.kernel import Floats, Packed, Pairs, helper, routine, subroutine
from kernels_cpu.runtime.pairs import as_floats, paired
from kernels_cpu.runtime.simd import (
    LANES,
    Vector,
    keep_loops_rolled,
    load,
    load_strip,
    peek,
    prefetch,
    splat,
    store,
    store_strip,
    transpose_square,
    zero_strip,
)
from kernels_cpu.runtime.streaming import LINE

WIDTH = WIDEST * LANES  # of a panel
_AHEAD = 8  # rows that are prefetched while packing


@helper
def prefetch_row(array: Packed, start: int) -> None:
    for j in range(0, WIDTH, LINE):
        prefetch(array, start + j)


@helper
def clear(x: Packed) -> None:
    """For what lies beyond an edge: leftover bits can be subnormal numbers, which are very slow."""
    for i in range(0, len(x), LANES):
        store(x, i, LANES, splat(x, 0))


@subroutine
def copy_block(
    x: Floats, start: int, down: int, across: int, rows: int, columns: int, out: Floats, pitch: int
) -> None:
    """Copy a matrix with these strides. A square that would pass an edge is moved back."""
    keep_loops_rolled()
    if across == 1:
        four, whole = zero_strip(x, 4), columns - columns % (4 * LANES)
        for i in range(rows):
            prefetch(x, start + (i + 2 * _AHEAD) * down)
            for j in range(0, whole, 4 * LANES):
                store_strip(out, i * pitch + j, load_strip(four, x, start + i * down + j))
            for j in range(whole, columns, LANES):
                store(out, i * pitch + j, LANES, load(x, start + i * down + j, columns - j))
    elif down == 1 and min(rows, columns) >= LANES:
        for left in range(0, columns, LANES):
            for top in range(0, rows, LANES):
                i, j = min(top, rows - LANES), min(left, columns - LANES)
                for n in range(LANES):
                    prefetch(x, start + i + (j + LANES + n) * across)
                transpose_square(x, start + i + j * across, across, out, i * pitch + j, pitch)
    else:
        for j in range(columns):
            for i in range(rows):
                out[np.uint64(i * pitch + j)] = peek(x, start + i * down + j * across)


@routine
def copy_b(
    b: Floats, start: int, strides: tuple[int, int], depth: int, columns: int, panels: Floats,
    _: bool,
) -> None:  # fmt: skip
    """Contiguous rows are read in order, a few at a time for all the panels."""
    keep_loops_rolled()
    down, across = strides
    whole = columns // WIDTH * WIDTH if across == 1 else 0
    for front in range(0, depth, _AHEAD):
        for left in range(0, whole, WIDTH):
            for k in range(front, min(front + _AHEAD, depth)):
                at, target = start + k * down + left, left * depth + k * WIDTH
                prefetch_row(b, at + _AHEAD * down)
                prefetch_row(panels, target + WIDTH * depth)
                store_strip(panels, target, load_strip(zero_strip(b, WIDEST), b, at))
    for left in range(whole, columns, WIDTH):
        count, panel = min(columns - left, WIDTH), panels[left * depth :]
        clear(panel[: depth * WIDTH * (count < WIDTH)])
        copy_block(b, start + left * across, down, across, depth, count, panel, WIDTH)


@helper
def round_a(
    x: Floats, start: int, down: int, across: int, rows: int, columns: int, out: Pairs, pitch: int
) -> None:
    pack_pairs(x, start, down, across, rows, columns, out, pitch, True)


@helper
def _add_to(totals: Floats, at: int, terms: Vector) -> None:
    store(totals, at, LANES, load(totals, at, LANES) + terms)


@routine
def round_b(
    b: Floats, start: int, strides: tuple[int, int], depth: int, columns: int, panels: Pairs,
    is_summed: bool,
) -> None:  # fmt: skip
    """As `copy_b`. If `is_summed`, B's rows must be contiguous, and their sum follows the panels:
    a bias's gradient is of the numbers before they are rounded."""
    keep_loops_rolled()
    (down, across), steps, width = strides, (depth + 1) // 2, -(-columns // WIDTH) * WIDTH
    whole, even = columns // WIDTH * WIDTH if across == 1 else 0, depth - depth % 2
    totals = as_floats(panels[steps * width : (steps + is_summed) * width])
    clear(totals)
    for front in range(0, even, _AHEAD):
        for left in range(0, whole, WIDTH):
            for k in range(front, min(front + _AHEAD, even), 2):
                at, target = start + k * down + left, left * steps + k // 2 * WIDTH
                prefetch_row(b, at + _AHEAD * down)
                prefetch_row(b, at + (_AHEAD + 1) * down)
                prefetch_row(panels, target + WIDTH * steps)
                for j in range(0, WIDTH, LANES):
                    low, high = load(b, at + j, LANES), load(b, at + down + j, LANES)
                    store(panels, target + j, LANES, paired(low, high))
                    if is_summed:
                        _add_to(totals, left + j, low + high)
    for left in range(whole if depth == even else 0, columns, WIDTH):
        top, count = even if left < whole else 0, min(columns - left, WIDTH)
        panel, at = panels[left * steps + top // 2 * WIDTH :], start + top * down + left * across
        clear(panel[: steps * WIDTH * (count < WIDTH)])
        pack_pairs(b, at, down, across, depth - top, count, panel, WIDTH, False)
        for j in range(0, count * is_summed, LANES):
            total = splat(b, 0)
            for k in range(depth - top):
                total += load(b, at + k * down + j, count - j)
            _add_to(totals, left + j, total)
