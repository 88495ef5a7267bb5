"""Packing that rounds: from float32 to the pairs of `runtime/pairs.py`.

A number that has no partner is paired with 0. Nothing is written beyond the pairs themselves.
"""

from kernels_cpu.runtime.kernel import Floats, Packed, Pairs, helper, subroutine
from kernels_cpu.runtime.pairs import paired, paired_neighbours, terms_in
from kernels_cpu.runtime.simd import (
    LANES,
    keep_loops_rolled,
    load,
    peek,
    prefetch,
    splat,
    store,
    transpose_square,
)
from kernels_cpu.runtime.streaming import LINE

_AHEAD = 16  # lines of the matrix that are prefetched


@helper
def steps_for(packed: Packed, depth: int) -> int:
    """How many elements of this array `depth` numbers take."""
    return (depth + terms_in(packed) - 1) // terms_in(packed)  # type: ignore[no-any-return]


@helper
def pair_run(x: Floats, start: int, count: int, out: Pairs, at: int) -> None:
    """`count` consecutive numbers, each even one with the next."""
    whole = count // (2 * LANES) * LANES
    for j in range(0, whole, LANES):
        first, second = load(x, start + 2 * j, LANES), load(x, start + 2 * j + LANES, LANES)
        store(out, at + j, LANES, paired_neighbours(first, second))
    rest = count - 2 * whole
    if rest > 0:
        first = load(x, start + 2 * whole, rest)
        second = load(x, start + 2 * whole + LANES, max(rest - LANES, 0))
        store(out, at + whole, (rest + 1) // 2, paired_neighbours(first, second))


@helper
def pair_rows(x: Floats, first: int, second: int, count: int, out: Pairs, at: int) -> None:
    """out[at + j] = (x[first + j], x[second + j]). A negative `second` stands for zeros."""
    whole = count // LANES * LANES if second >= 0 else 0
    for j in range(0, whole, LANES):
        store(out, at + j, LANES, paired(load(x, first + j, LANES), load(x, second + j, LANES)))
    for j in range(whole, count, LANES):
        high = load(x, second + j, count - j if second >= 0 else 0)
        store(out, at + j, count - j, paired(load(x, first + j, count - j), high))


@helper
def _pack_transposed(
    x: Floats, start: int, stride: int, lines: int, length: int, out: Pairs, pitch: int,
    is_run: bool,
) -> None:  # fmt: skip
    """Lines of x become columns. Pairs lie within a line if `is_run`, or else across two.

    A square is rounded into its place and transposed there. One that would pass an edge is moved
    back.
    """
    rows, columns = ((length + 1) // 2, lines) if is_run else (length, (lines + 1) // 2)
    down, across, partner = (2, stride, LANES) if is_run else (1, 2 * stride, stride)
    for left in range(0, columns, LANES):
        for top in range(0, rows, LANES):
            i, j = min(top, rows - LANES), min(left, columns - LANES)
            corner, highs = i * pitch + j, length - 2 * i - LANES if is_run else LANES
            for n in range(LANES):
                at = start + i * down + (j + n) * across
                prefetch(x, at + LANES * across)
                prefetch(x, at + LANES * across + partner)
                count = highs if is_run or 2 * (j + n) + 1 < lines else 0
                first, second = load(x, at, LANES), load(x, at + partner, count)
                pairs = paired_neighbours(first, second) if is_run else paired(first, second)
                store(out, corner + n * pitch, LANES, pairs)
            transpose_square(out, corner, pitch, out, corner, pitch)


@subroutine
def pack_pairs(
    x: Floats, start: int, down: int, across: int, rows: int, columns: int, out: Pairs, pitch: int,
    along_rows: bool,
) -> None:  # fmt: skip
    """A matrix with these strides, of which one should be 1. out[i * pitch + j] gets
    (x[i, 2j], x[i, 2j + 1]) if `along_rows`, as for A, or (x[2i, j], x[2i + 1, j]), as for B."""
    keep_loops_rolled()
    height, width = (rows, (columns + 1) // 2) if along_rows else ((rows + 1) // 2, columns)
    if across == 1 and along_rows:
        for i in range(rows):
            prefetch(x, start + (i + _AHEAD) * down)
            pair_run(x, start + i * down, columns, out, i * pitch)
    elif across == 1:
        for i in range(0, rows, 2):
            first = start + i * down
            for j in range(0, columns, LINE):
                prefetch(x, first + _AHEAD * down + j)
                prefetch(x, first + (_AHEAD + 1) * down + j)
            pair_rows(x, first, first + down if i + 1 < rows else -1, columns, out, i // 2 * pitch)
    elif down == 1 and min(height, width) >= LANES:
        _pack_transposed(x, start, across, columns, rows, out, pitch, not along_rows)
    else:
        for j in range(width):
            for i in range(height):
                row, column = (i, 2 * j) if along_rows else (2 * i, j)
                at, high = start + row * down + column * across, splat(x, 0)
                if column + 1 < columns if along_rows else row + 1 < rows:
                    high = splat(x, peek(x, at + (across if along_rows else down)))
                store(out, i * pitch + j, 1, paired(splat(x, peek(x, at)), high))
