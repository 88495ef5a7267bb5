"""The register-tiled microkernel under matmul and all three passes of convolution.

It multiplies a matrix A by a *panel*: some columns of B, copied so that each row of `width`
elements follows the one before. A is never copied. It is described by two tables of offsets,

    A[m, k] = a[rows[m] + steps[k]]

which cover any stride, and any window of an image: for a convolution, `rows` says where each output
pixel's window starts and `steps` walks over a window. Swapping the tables transposes A.

A and the panel are both floats, or both pairs of bfloat16 along the depth (`runtime/pairs.py`).
Offsets and steps then count pairs, and the sums are float32.
"""

from typing import Any, NamedTuple

import numpy as np

from kernels_cpu.layout import copy_matrix
from kernels_cpu.runtime.kernel import Floats, Offsets, Packed, helper
from kernels_cpu.runtime.pairs import dot_strip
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
WIDE = min(3, WIDEST)  # so that no width is compiled which cannot occur
# Callers pass at most this many steps at a time, so that the panel stays in cache for all the
# tiles. It also makes a long sum a sum of short ones, which rounds less.
DEPTH = 256
# The microkernel does about this many multiplications in the time it takes to move one element.
MULTIPLICATIONS_PER_MOVE = LANES
OVERWRITE, ADD, ADD_RELU, RELU_GRAD = range(4)  # the last three are as those ops of (new, old)


Six = tuple[int, int, int, int, int, int]
Tile = tuple[Strip, ...]


class Product(NamedTuple):
    """One stretch of A @ panel, which may take several over its depth."""

    a: Packed
    rows: Offsets
    steps: Offsets
    panel: Packed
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
    merge: int  # with what the result's array holds


@helper
def is_plain(epilogue: Epilogue) -> bool:
    return not (epilogue.add_bias or epilogue.normalize > 0 or epilogue.relu or epilogue.merge > 0)


def panel_width(columns: int) -> int:
    """The width that covers `columns` with the fewest panels and the least padding."""
    vectors = -(-columns // LANES)
    panels = -(-vectors // WIDEST)
    return -(-vectors // panels) * LANES


@helper
def whole_tiles(rows: int) -> int:
    return -(-rows // ROWS) * ROWS


@helper
def six_from(table: Offsets, m: int, origin: int) -> Six:
    """origin + table[m : m + ROWS], which must all be there."""
    return (
        origin + peek(table, m),
        origin + peek(table, m + 1),
        origin + peek(table, m + 2),
        origin + peek(table, m + 3),
        origin + peek(table, m + 4),
        origin + peek(table, m + 5),
    )


@helper
def _tile_rows(rows: Offsets, m: int, count: int) -> Six:
    """A tile that hangs over the edge repeats the last row."""
    if m + ROWS <= count:
        return six_from(rows, m, 0)
    last = count - 1
    return (
        peek(rows, m),
        peek(rows, min(m + 1, last)),
        peek(rows, min(m + 2, last)),
        peek(rows, min(m + 3, last)),
        peek(rows, min(m + 4, last)),
        peek(rows, last),
    )


@helper
def _step(a: Packed, rows: Six, step: int, b: Strip, tile: Tile) -> Tile:
    """Add the outer product of six elements of A and a row of the panel."""
    return (
        dot_strip(peek(a, rows[0] + step), b, tile[0]),
        dot_strip(peek(a, rows[1] + step), b, tile[1]),
        dot_strip(peek(a, rows[2] + step), b, tile[2]),
        dot_strip(peek(a, rows[3] + step), b, tile[3]),
        dot_strip(peek(a, rows[4] + step), b, tile[4]),
        dot_strip(peek(a, rows[5] + step), b, tile[5]),
    )


@helper
def tile_product(
    zero: Strip, a: Packed, rows: Six, steps: Offsets, panel: Packed, corner: int,
    soon: Floats, ahead: int, pace: int,
) -> Tile:  # fmt: skip
    """Six rows of A times the panel at `corner`, which is as wide as `zero`.

    Meanwhile it prefetches from `soon[ahead]` on, `pace` elements for each step.
    """
    width, depth, tile = len(zero) * LANES, len(steps), (zero, zero, zero, zero, zero, zero)
    for k in range(0, depth - 1, 2):  # two at a time, since counting costs instructions too
        if len(zero) > 1:  # the narrowest tile has no load to spare
            prefetch(soon, ahead + k * pace)
        for i in range(k, k + 2):
            tile = _step(a, rows, peek(steps, i), load_strip(zero, panel, corner + i * width), tile)
    if depth % 2:
        last = load_strip(zero, panel, corner + (depth - 1) * width)
        tile = _step(a, rows, peek(steps, depth - 1), last, tile)
    return tile


@helper
def _tiles(zero: Strip, p: Product, out: Floats, targets: Offsets, coming: Floats) -> None:
    """The rows stay in `sums` if there are no `targets`."""
    start: Any = np.intp(0)  # for a literal, Numba would compile the helpers once more
    width, last, pace, ahead = len(zero) * LANES, len(p.rows), _pace(p), start
    fetched, portion = start, len(coming) * ROWS // last // LINE * LINE if len(coming) else 0
    for m in range(0, last, ROWS):
        fetched, rows = fetch(coming, fetched, portion), _tile_rows(p.rows, m, last)
        tile = tile_product(zero, p.a, rows, p.steps, p.panel, start, p.soon, ahead, pace)
        ahead += len(p.steps) * pace
        places = _tile_rows(targets, m, last) if len(targets) else rows
        for i, row in enumerate(tile):
            own = (m + i) * width
            total = fma_strip(1, load_strip(row, p.sums, own), row) if p.resume else row
            if len(targets):
                store_strip(out, places[i], total)
            else:
                store_strip(p.sums, own, total)


@helper
def _any_tiles(p: Product, out: Floats, targets: Offsets, coming: Floats) -> None:
    if p.width == LANES:
        _tiles(zero_strip(out, 1), p, out, targets, coming)
    elif p.width == 2 * LANES or WIDEST == 2:
        _tiles(zero_strip(out, 2), p, out, targets, coming)
    elif p.width == 3 * LANES:
        _tiles(zero_strip(out, WIDE), p, out, targets, coming)
    else:
        _tiles(zero_strip(out, WIDEST), p, out, targets, coming)


@helper
def _pace(p: Product) -> int:
    """How far to go through `soon` at each step, to be done with the last."""
    if len(p.soon) == 0:
        return 0
    return min(len(p.soon) * ROWS // (len(p.rows) * len(p.steps) + 1) + 1, LINE // 2)


@helper
def multiply_into(p: Product) -> None:
    """A stretch whose result stays in `sums`."""
    _any_tiles(p, p.sums, p.rows[:0], p.sums[:0])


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
def _relu(value: Vector) -> Vector:
    return where(value <= 0, 0, value)


@helper
def _merged(new: Vector, out: Floats, offset: int, count: int, merge: int) -> Vector:
    old = load(out, offset, count)
    if merge == ADD:
        return new + old
    return where(old <= 0, 0, new) if merge == RELU_GRAD else _relu(new + old)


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
        value = _relu(value)
    if epilogue.merge > 0:
        value = _merged(value, out, offset, count, epilogue.merge)
    store(out, offset, count, value)


@helper
def deliver_four(
    values: Strip, out: Floats, places: tuple[int, int, int, int], count: int, bias: Floats,
    column: int, epilogue: Epilogue,
) -> None:  # fmt: skip
    """`deliver` for four rows, which share its branches. One may repeat another."""
    a, b, c, d = values
    if epilogue.add_bias:
        term = load(bias, column, count)
        a, b, c, d = a + term, b + term, c + term, d + term
    if epilogue.normalize > 0:
        size, mean = epilogue.normalize, load(bias, epilogue.normalize + column, count)
        scale, shift = load(bias, 2 * size + column, count), load(bias, 3 * size + column, count)
        centred = a - mean, b - mean, c - mean, d - mean
        a, b, c, d = fma_strip(scale, centred, (shift, shift, shift, shift))
    if epilogue.relu:
        a, b, c, d = _relu(a), _relu(b), _relu(c), _relu(d)
    if epilogue.merge > 0:
        a = _merged(a, out, places[0], count, epilogue.merge)
        b = _merged(b, out, places[1], count, epilogue.merge)
        c = _merged(c, out, places[2], count, epilogue.merge)
        d = _merged(d, out, places[3], count, epilogue.merge)
    store(out, places[0], count, a)
    store(out, places[1], count, b)
    store(out, places[2], count, c)
    store(out, places[3], count, d)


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
    goes_straight = finish and columns == p.width and is_plain(epilogue)
    _any_tiles(p, out, targets[: len(p.rows) * goes_straight], coming)
    last, width = len(p.rows) - 1, p.width
    for j in range(0, columns if finish and not goes_straight else 0, LANES):
        for m in range(0, last + 1, 4):
            rows = m, min(m + 1, last), min(m + 2, last), min(m + 3, last)
            values = (
                load(p.sums, rows[0] * width + j, LANES),
                load(p.sums, rows[1] * width + j, LANES),
                load(p.sums, rows[2] * width + j, LANES),
                load(p.sums, rows[3] * width + j, LANES),
            )
            places = (
                peek(targets, rows[0]),
                peek(targets, rows[1]),
                peek(targets, rows[2]),
                peek(targets, rows[3]),
            )
            deliver_four(values, out[j:], places, columns - j, bias, j, epilogue)
