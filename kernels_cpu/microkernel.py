"""The register-tiled microkernel under matmul and all three passes of convolution.

It multiplies a matrix A by a *panel*: some columns of B, copied so that each row of `width`
elements follows the one before. A is never copied. It is described by two tables of offsets,

    A[m, k] = a[rows[m] + steps[k]]

which cover any stride, and any window of an image: for a convolution, `rows` says where each output
pixel's window starts and `steps` walks over a window. Swapping the tables transposes A.
"""

from typing import NamedTuple

from kernels_cpu.layout import copy_matrix
from kernels_cpu.runtime.kernel import Floats, Offsets, helper
from kernels_cpu.runtime.simd import (
    LANES,
    REGISTERS,
    Strip,
    Vector,
    fma,
    fma_strip,
    load,
    load_strip,
    peek,
    prefetch,
    splat,
    store,
    store_strip,
    where,
    zero_strip,
)
from kernels_cpu.runtime.streaming import LINE, fetch

# A tile of the result stays in registers: ROWS times up to WIDEST of them. One row of the panel
# and one element of A take the rest.
ROWS = 6
WIDEST = 4 if REGISTERS == 32 else 2
# Callers pass at most this many steps at a time, so that the panel stays in cache for all the
# tiles. It also makes a long sum a sum of short ones, which rounds less.
DEPTH = 256
# The microkernel does about this many multiplications in the time it takes to move one element.
MULTIPLICATIONS_PER_MOVE = LANES


Six = tuple[int, int, int, int, int, int]


class Product(NamedTuple):
    """One stretch of A @ panel, which may take several over its depth."""

    a: Floats
    rows: Offsets
    steps: Offsets
    panel: Floats
    width: int  # from `panel_width`
    sums: Floats  # whole_tiles(len(rows)) * width elements, which carry the total between stretches
    resume: bool  # whether there was an earlier one
    soon: Floats  # what to prefetch meanwhile


class Epilogue(NamedTuple):
    """What happens to a finished sum, in this order.

    Unless it is 0, `normalize` is the length of the bias, which a mean, a scale and a shift follow.
    """

    add_bias: bool
    normalize: int
    relu: bool
    accumulate: bool


@helper
def is_plain(epilogue: Epilogue) -> bool:
    return not (epilogue.add_bias or epilogue.normalize > 0 or epilogue.relu or epilogue.accumulate)


def panel_width(columns: int) -> int:
    """The width that covers `columns` with the fewest panels and the least padding."""
    vectors = -(-columns // LANES)
    panels = -(-vectors // WIDEST)
    return -(-vectors // panels) * LANES


def whole_tiles(rows: int) -> int:
    return -(-rows // ROWS) * ROWS


@helper
def _tile_rows(rows: Offsets, m: int) -> Six:
    """A tile that hangs over the edge repeats the last row."""
    last = len(rows) - 1
    return (
        peek(rows, m),
        peek(rows, min(m + 1, last)),
        peek(rows, min(m + 2, last)),
        peek(rows, min(m + 3, last)),
        peek(rows, min(m + 4, last)),
        peek(rows, min(m + 5, last)),
    )


@helper
def _evenly(start: int, step: int) -> Six:
    third = start + 3 * step
    return start, start + step, start + 2 * step, third, third + step, third + 2 * step


@helper
def _step(p: Product, rows: Six, k: int, tile: tuple[Strip, ...]) -> tuple[Strip, ...]:
    """Add the outer product of six elements of A and a row of the panel."""
    step, b = peek(p.steps, k), load_strip(tile[0], p.panel, k * len(tile[0]) * LANES)
    return (
        fma_strip(peek(p.a, rows[0] + step), b, tile[0]),
        fma_strip(peek(p.a, rows[1] + step), b, tile[1]),
        fma_strip(peek(p.a, rows[2] + step), b, tile[2]),
        fma_strip(peek(p.a, rows[3] + step), b, tile[3]),
        fma_strip(peek(p.a, rows[4] + step), b, tile[4]),
        fma_strip(peek(p.a, rows[5] + step), b, tile[5]),
    )


@helper
def _tile(
    zero: Strip, p: Product, m: int, start: int, out: Floats, targets: Six, pace: int
) -> None:
    """The tile from row m, as wide as `zero`.

    Its earlier sums, if any, are at `sums[start]`. Row i goes to `out[targets[i]]`.
    """
    width, steps, ahead = len(zero) * LANES, len(p.steps), m // ROWS * len(p.steps) * pace
    rows, tile = _tile_rows(p.rows, m), (zero, zero, zero, zero, zero, zero)
    for k in range(0, steps - 1, 2):  # two at a time, since counting costs instructions too
        if len(zero) > 1:  # the narrowest tile has no load to spare
            prefetch(p.soon, ahead + k * pace)
        tile = _step(p, rows, k + 1, _step(p, rows, k, tile))
    if steps % 2:
        tile = _step(p, rows, steps - 1, tile)
    for i, row in enumerate(tile):
        total = fma_strip(1, load_strip(row, p.sums, start + i * width), row) if p.resume else row
        store_strip(out, targets[i], total)


@helper
def _any_tile(p: Product, m: int, start: int, out: Floats, targets: Six, pace: int) -> None:
    if p.width == LANES:
        _tile(zero_strip(out, 1), p, m, start, out, targets, pace)
    elif p.width == 2 * LANES or WIDEST == 2:
        _tile(zero_strip(out, 2), p, m, start, out, targets, pace)
    elif p.width == 3 * LANES:
        _tile(zero_strip(out, 3), p, m, start, out, targets, pace)
    else:
        _tile(zero_strip(out, 4), p, m, start, out, targets, pace)


@helper
def _pace(p: Product) -> int:
    """How far to go through `soon` at each step, to be done with the last."""
    if len(p.soon) == 0:
        return 0
    return min(len(p.soon) * ROWS // (len(p.rows) * len(p.steps) + 1) + 1, LINE // 2)


@helper
def multiply_into(p: Product) -> None:
    """A stretch whose result stays in `sums`."""
    pace = _pace(p)
    for m in range(0, len(p.rows), ROWS):
        _any_tile(p, m, m * p.width, p.sums, _evenly(m * p.width, p.width), pace)


@helper
def pack_panel(
    b: Floats,
    start: int,
    row_stride: int,
    column_stride: int,
    rows: int,
    columns: int,
    panel: Floats,
    width: int,
) -> None:
    """Unused columns are zeroed: leftover bits can be subnormal numbers, which are very slow."""
    for j in range(columns // LANES * LANES, width, LANES):
        for i in range(rows):
            store(panel, i * width + j, LANES, splat(panel, 0))
    copy_matrix(b, start, row_stride, column_stride, rows, columns, panel, 0, width)


@helper
def deliver(
    value: Vector,
    out: Floats,
    offset: int,
    count: int,
    bias: Floats,
    column: int,
    epilogue: Epilogue,
) -> None:
    """Write a finished vector of sums, the first of which is for `column`."""
    if epilogue.add_bias:
        value += load(bias, column, count)
    if epilogue.normalize > 0:
        size = epilogue.normalize
        scale, shift = load(bias, 2 * size + column, count), load(bias, 3 * size + column, count)
        value = fma(value - load(bias, size + column, count), scale, shift)
    if epilogue.relu:
        value = where(value <= 0, 0, value)
    if epilogue.accumulate:
        value += load(out, offset, count)
    store(out, offset, count, value)


@helper
def multiply(
    p: Product,
    finish: bool,
    out: Floats,
    targets: Offsets,
    columns: int,
    bias: Floats,
    epilogue: Epilogue,
    coming: Floats,
) -> None:
    """With `finish`, the first `columns` of row m go through the epilogue to `out[targets[m]:]`.

    Otherwise they stay in `sums`. `coming` is prefetched too, a little before each tile.
    """
    rows, width, pace = len(p.rows), p.width, _pace(p)
    goes_straight = finish and columns == width and is_plain(epilogue)
    fetched, portion = 0, len(coming) * ROWS // rows // LINE * LINE
    for m in range(0, rows, ROWS):
        fetched = fetch(coming, fetched, portion)
        start = m * width if p.resume or not finish else 0  # one call: stay on the same cache lines
        if goes_straight:
            home, places = out, _tile_rows(targets[:rows], m)
        else:
            home, places = p.sums, _evenly(start, width)
        _any_tile(p, m, start, home, places, pace)
        for i in range(min(ROWS, rows - m) if finish and not goes_straight else 0):
            target = peek(targets, m + i)
            for j in range(0, columns, LANES):
                value = load(p.sums, start + i * width + j, LANES)
                deliver(value, out, target + j, columns - j, bias, j, epilogue)
