"""The blocked matrix product, in the manner of Goto and van de Geijn.

A block of B is packed into panels, and stays in the second-level cache. Six rows of A at a time are
packed too, stay in the first-level cache, and meet each panel in turn. So A is read once for each
block, and the result is written along its rows. The tiles prefetch what is to be packed next.

A tile is that of `microkernel.py`, but with constant offsets in place of tables. If the scratch
is of pairs, packing rounds to bfloat16, and each *step* of a tile adds two terms.
"""

from typing import NamedTuple

from kernels_cpu.gemm_epilogues import SUM_COLUMNS, finish_rows, sum_columns
from kernels_cpu.gemm_packing import (
    WIDTH,
    clear,
    copy_b,
    copy_block,
    prefetch_row,
    round_a,
    round_b,
)
from kernels_cpu.microkernel import DEPTH, ROWS, WIDEST, Six
from kernels_cpu.pairing import steps_for
from kernels_cpu.runtime.kernel import (
    Floats,
    Offsets,
    Packed,
    helper,
    kernel,
    own,
    routine,
    subroutine,
)
from kernels_cpu.runtime.lockstep import finish_link, wait_for_links
from kernels_cpu.runtime.pairs import as_floats, by_packing, dot_strip, terms_in
from kernels_cpu.runtime.simd import (
    LANES,
    Strip,
    fma_strip,
    keep_loops_rolled,
    load,
    load_strip,
    peek,
    prefetch,
    store,
    store_strip,
    zero_strip,
)
from kernels_cpu.runtime.stealing import claim
from kernels_cpu.runtime.streaming import LINE

Tile = tuple[Strip, ...]

_PITCH = DEPTH + LINE  # of A's packed rows, which then do not compete for the cache's sets
_STEPS = 8  # between two prefetches
_BAND = _STEPS * ROWS  # rows of a transposed A that are packed at a time: whole cache lines
_BAND_SIZE, _TILE_SIZE = _BAND * _PITCH, ROWS * WIDTH


class Gemm(NamedTuple):
    """out[rows, columns] = a[rows, depth] @ b[depth, columns]; strides count elements."""

    rows: int
    columns: int
    depth: int
    a_row_stride: int
    a_depth_stride: int
    b_depth_stride: int
    b_column_stride: int
    out_stride: int
    stretch: int  # terms that are added up at a time: no more than DEPTH steps
    block_rows: int
    block_columns: int  # a multiple of WIDTH
    piece_rows: int  # a multiple of `band_of`
    last_depth: int  # of the batch's last matrix, which is less if the batch is of one sum's slabs


class _Soon(NamedTuple):
    """What a row of tiles prefetches: tile j gets source[start + min(j, last) * jump + i * step],
    with an i for each _STEPS terms of its depth. Of A, it also gets what is half a jump further."""

    source: Floats
    start: int
    step: int
    jump: int
    last: int


def stretch_of(depth: int, terms: int = 1) -> int:
    """They are nearly equal, since a short one would cost a pass over the result for little."""
    count, unit = -(-depth // (DEPTH * terms)), _STEPS * terms
    return min(-(-depth // (count * unit)) * unit, depth)


def scratch_size(p: Gemm, terms: int) -> int:
    """With pairs, the panels are followed by a row for the sums of B's columns."""
    return _BAND_SIZE + _TILE_SIZE + (-(-p.stretch // terms) + terms - 1) * p.block_columns


@helper
def band_of(a_depth_stride: int) -> int:
    """The rows of A that are packed at a time."""
    return ROWS if a_depth_stride == 1 else _BAND


@helper
def _six(start: int, stride: int, rows: int) -> Six:
    """Where a tile's rows start. One that hangs over the edge repeats the last."""
    last = start + (rows - 1) * stride
    return (
        start,
        min(start + stride, last),
        min(start + 2 * stride, last),
        min(start + 3 * stride, last),
        min(start + 4 * stride, last),
        min(start + 5 * stride, last),
    )


@helper
def _step(a: Packed, k: int, b: Strip, tile: Tile) -> Tile:
    """Add the outer product of six elements of A and a row of the panel."""
    return (
        dot_strip(peek(a, k), b, tile[0]),
        dot_strip(peek(a, k + _PITCH), b, tile[1]),
        dot_strip(peek(a, k + 2 * _PITCH), b, tile[2]),
        dot_strip(peek(a, k + 3 * _PITCH), b, tile[3]),
        dot_strip(peek(a, k + 4 * _PITCH), b, tile[4]),
        dot_strip(peek(a, k + 5 * _PITCH), b, tile[5]),
    )


@helper
def _plus(tile: Tile, terms: Floats, rows: Six, at: int) -> Tile:
    return (
        fma_strip(1, load_strip(tile[0], terms, rows[0] + at), tile[0]),
        fma_strip(1, load_strip(tile[0], terms, rows[1] + at), tile[1]),
        fma_strip(1, load_strip(tile[0], terms, rows[2] + at), tile[2]),
        fma_strip(1, load_strip(tile[0], terms, rows[3] + at), tile[3]),
        fma_strip(1, load_strip(tile[0], terms, rows[4] + at), tile[4]),
        fma_strip(1, load_strip(tile[0], terms, rows[5] + at), tile[5]),
    )


@routine
def _whole_tiles(
    a: Packed, panels: Packed, depth: int, count: int, out: Floats, targets: Six,
    resume: bool, bias: Floats, next_a: _Soon, next_b: _Soon,
) -> None:  # fmt: skip
    """Six packed rows of A times `count` panels."""
    zero, whole = zero_strip(out, WIDEST), depth - depth % _STEPS
    stride = targets[1] - targets[0]
    for j in range(count):
        left, start, tile = j * WIDTH, j * WIDTH * depth, (zero, zero, zero, zero, zero, zero)
        following = targets[0] + (left + WIDTH + LINE - 1 if j + 1 < count else ROWS * stride)
        for i in range(ROWS):
            prefetch_row(out, following + i * stride)
        in_a = next_a.start + min(j, next_a.last) * next_a.jump
        in_b = next_b.start + min(j, next_b.last) * next_b.jump
        for front in range(0, whole, _STEPS):
            for _ in range(terms_in(a)):
                prefetch(next_a.source, in_a)
                prefetch(next_a.source, in_a + next_a.jump // 2)
                prefetch(next_b.source, in_b)
                in_a, in_b = in_a + next_a.step, in_b + next_b.step
            for i in range(_STEPS):
                k = front + i
                if WIDTH > LINE:  # the hardware keeps up with one line for each step
                    prefetch_row(panels, start + (k + 16) * WIDTH)
                tile = _step(a, k, load_strip(zero, panels, start + k * WIDTH), tile)
        for k in range(whole, depth):
            tile = _step(a, k, load_strip(zero, panels, start + k * WIDTH), tile)
        if resume:
            tile = _plus(tile, out, targets, left)
        if len(bias):
            tile = _plus(tile, bias, (0, 0, 0, 0, 0, 0), left)
        # From the last row up, so that a real row overwrites those beyond the edge.
        store_strip(out, targets[5] + left, tile[5])
        store_strip(out, targets[4] + left, tile[4])
        store_strip(out, targets[3] + left, tile[3])
        store_strip(out, targets[2] + left, tile[2])
        store_strip(out, targets[1] + left, tile[1])
        store_strip(out, targets[0] + left, tile[0])


@helper
def _narrow_tile(zero: Strip, a: Packed, panel: Packed, depth: int, sums: Floats) -> None:
    tile = zero, zero, zero, zero, zero, zero
    for k in range(depth):
        tile = _step(a, k, load_strip(zero, panel, k * WIDTH), tile)
    for i, row in enumerate(tile):
        store_strip(sums, i * WIDTH, row)


@routine
def _edge_tile(a: Packed, panel: Packed, depth: int, columns: int, sums: Floats) -> None:
    """A tile of fewer than WIDTH columns goes to `sums`."""
    keep_loops_rolled()
    if columns <= LANES:
        _narrow_tile(zero_strip(sums, 1), a, panel, depth, sums)
    elif columns <= 2 * LANES or WIDEST == 2:
        _narrow_tile(zero_strip(sums, 2), a, panel, depth, sums)
    else:
        _narrow_tile(zero_strip(sums, WIDEST), a, panel, depth, sums)


class _Stage(NamedTuple):
    """A block of one matrix and a stretch of its depth, and where they start in each array."""

    rows: int
    columns: int
    depth: int
    a: int
    b: int
    out: int
    left: int
    sums: int  # of B's columns, or -1 if another block makes them
    is_first: bool
    is_last: bool


@subroutine
def _stage(number: int, starts: Offsets, p: Gemm) -> _Stage:
    down, across = -(-p.rows // p.block_rows), -(-p.columns // p.block_columns)
    block, stretch = divmod(number, -(-p.depth // p.stretch))
    final = len(starts) // 3 - 1
    matrix, k = min(block // (down * across), final), stretch * p.stretch
    top, left = block // across % down * p.block_rows, block % across * p.block_columns
    depth = p.last_depth if matrix == final else p.depth
    return _Stage(
        min(p.block_rows, p.rows - top),
        min(p.block_columns, p.columns - left),
        max(min(p.stretch, depth - k), 0),
        peek(starts, 3 * matrix) + top * p.a_row_stride + k * p.a_depth_stride,
        peek(starts, 3 * matrix + 1) + left * p.b_column_stride + k * p.b_depth_stride,
        peek(starts, 3 * matrix + 2) + top * p.out_stride + left,
        left,
        -1 if top else matrix * p.columns + left,
        k == 0,
        k + p.stretch >= p.depth,
    )


@helper
def _next_a(a: Floats, corner: int, turn: int, p: Gemm, depth: int) -> _Soon:
    """The six rows at `corner`, or one of the pieces of the band there."""
    if p.a_depth_stride == 1:
        return _Soon(a, corner, _STEPS, 2 * p.a_row_stride, ROWS // 2 - 1)
    start = corner + turn * (depth // _STEPS) * p.a_depth_stride
    return _Soon(a, start, p.a_depth_stride, 2 * LINE, _BAND // LINE // 2)


@helper
def _next_b(b: Floats, corner: int, turn: int, p: Gemm, depth: int) -> _Soon:
    """One of the pieces of the block at `corner`, or nothing new if there are no more."""
    if p.b_column_stride == 1 and turn < _STEPS * WIDTH // LINE:
        start = corner + turn % _STEPS * (depth // _STEPS) * p.b_depth_stride
        return _Soon(b, start + turn // _STEPS * LINE, p.b_depth_stride, WIDTH, p.columns)
    if p.b_column_stride != 1 and turn < WIDTH:
        start = corner + turn * p.b_column_stride
        return _Soon(b, start, _STEPS, WIDTH * p.b_column_stride, p.columns)
    return _Soon(b, 0, 0, 0, 0)


@helper
def _add_edge(sums: Floats, out: Floats, at: int, s: _Stage, bias: Floats, i: int) -> None:
    """Row i of what `_edge_tile` made."""
    edge = s.columns // WIDTH * WIDTH
    for j in range(edge, s.columns, LANES):
        value = load(sums, i * WIDTH + j - edge, LANES)
        if not s.is_first:
            value += load(out, at + j, s.columns - j)
        if len(bias):
            value += load(bias, j, s.columns - j)
        store(out, at + j, s.columns - j, value)


@kernel
def matmul(
    part: int, parts: int, scratch: Packed, a: Floats, b: Floats, bias: Floats, out: Floats,
    other: Floats, epilogue: int, starts: Offsets, p: Gemm, queue: Offsets, progress: Offsets,
) -> None:  # fmt: skip
    """Sums go a stretch at a time. Then come the bias, which may be empty, and the epilogue.

    Matrix i of the batch starts at starts[3 * i] in `a`, and at the next two in `b` and `out`.
    One of each operand's two strides should be 1. A task is a piece of a stage, a few rows high.
    A part that is done packs another's stage again and helps with it, so a piece may have to wait
    for its own earlier stretch. `progress` counts those, for each piece of each block.
    """
    keep_loops_rolled()
    scratch = own(scratch, part, parts)
    sums, panels = as_floats(scratch[_BAND_SIZE:]), scratch[_BAND_SIZE + _TILE_SIZE :]
    pack_a, pack_b = by_packing(scratch, copy_block, round_a), by_packing(scratch, copy_b, round_b)
    blocks = len(starts) // 3 * -(-p.rows // p.block_rows) * -(-p.columns // p.block_columns)
    stretches, pieces = -(-p.depth // p.stretch), -(-p.block_rows // p.piece_rows)
    band, packed, terms = band_of(p.a_depth_stride), -1, terms_in(scratch)
    s = likely = _stage(0, starts, p)
    while True:
        task = claim(queue, blocks, part, parts, stretches * pieces)
        if task < 0:
            return
        number, piece = divmod(task, pieces)
        if number != packed:
            s, likely, packed = _stage(number, starts, p), _stage(number + 1, starts, p), number
            strides, is_summed = (p.b_depth_stride, p.b_column_stride), epilogue == SUM_COLUMNS
            pack_b(b, s.b, strides, s.depth, s.columns, panels, is_summed and s.sums >= 0)
        depth, edge, first = s.depth, s.columns // WIDTH * WIDTH, piece * p.piece_rows
        chain, steps = number // stretches * pieces + piece, steps_for(scratch, depth)
        shift = bias[s.left :] if s.is_last else bias[:0]
        if not s.is_first:
            wait_for_links(progress, chain, number % stretches)
        if epilogue == SUM_COLUMNS and piece == 0 and s.sums >= 0:
            totals = 0 if terms == 1 else steps * -(-s.columns // WIDTH) * WIDTH
            source, count = as_floats(panels[totals:]), depth if terms == 1 else 1
            sum_columns(source, WIDTH, count, s.columns, other[s.sums :], s.is_first)
        top = first - band
        for m in range(first, min(first + p.piece_rows, s.rows), ROWS):
            if m == top + band:
                top, rows, at = m, min(band, s.rows - m), s.a + m * p.a_row_stride
                pack_a(a, at, p.a_row_stride, p.a_depth_stride, rows, depth, scratch, _PITCH)
                clear(scratch[rows * _PITCH : -(-rows // ROWS) * ROWS * _PITCH])
            six, rows = scratch[(m - top) * _PITCH :], min(ROWS, s.rows - m)
            target = s.out + m * p.out_stride
            soon = s.a + (top + band) * p.a_row_stride if top + band < s.rows else likely.a
            _whole_tiles(
                six, panels, steps, edge // WIDTH, out, _six(target, p.out_stride, rows),
                not s.is_first, shift, _next_a(a, soon, (m - top) // ROWS, p, depth),
                _next_b(b, likely.b, (s.rows - m - 1) // ROWS, p, depth),
            )  # fmt: skip
            if edge < s.columns:
                _edge_tile(six, panels[edge * steps :], steps, s.columns - edge, sums)
                for i in range(rows):
                    _add_edge(sums, out, target + i * p.out_stride, s, shift, i)
            if s.is_last and epilogue > SUM_COLUMNS:
                finish_rows(epilogue, out, other, target, p.out_stride, rows, s.columns)
        if not s.is_last:
            finish_link(progress, chain)
