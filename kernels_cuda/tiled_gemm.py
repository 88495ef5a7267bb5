"""The register-tiled GEMM under matmul and, as an implicit GEMM, the three passes of convolution.

A block computes a square tile of the result. It moves along the depth DEPTH at a time: each thread
fetches one quad of each operand and puts it in shared memory, and after a barrier updates its own
8 x 8 (or 8 x 4) sums. There are two buffers, so one barrier a step is enough, and the fetch for
the next step overlaps the arithmetic of this one.

Split-K: if there are too few tiles to fill the device, or the depth would round badly, several
blocks share the depth, and a second kernel adds their sums in a fixed order.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kernels_cuda.operands import (
    Matrix,
    Target,
    Windows,
    emit,
    in_fours,
    matrix_quad,
    row_of,
    target_of,
    window_quad,
)
from kernels_cuda.runtime.device import Array
from kernels_cuda.runtime.kernel import Kernel, kernel, kernel_with
from kernels_cuda.runtime.language import (
    Divisor,
    In,
    Out,
    blocks_for,
    cuda,
    divisor,
    helper,
    int32,
    split,
    thread_number,
    unrolled,
)
from kernels_cuda.runtime.pointers import is_given, load_quad, pointer_to, store_quad
from kernels_cuda.strided import Indexer, coalesce_dims, indexer_of, offsets_of

DEPTH = 8
LARGE, SMALL = 128, 64  # the sides of a tile, whose blocks have twice as many threads
_RESIDENT = {LARGE: 2, SMALL: 4}  # blocks that a processor should hold at once
_SHALLOWEST_SPLIT, _DEEPEST_SUM = 256, 8192
_MOST_SCRATCH = 2**26  # elements, past which a long sum is not worth splitting


class Operand(NamedTuple):
    """Its array's leading axes are the GEMM's batch."""

    array: Array
    form: Matrix | Windows
    runs_deep: bool  # its lines run along the depth, and not along the result's rows or columns


class _Grid(NamedTuple):
    """Blocks are numbered by [split, batch, tile down, tile across]."""

    across: Divisor
    down: Divisor
    batch: Divisor
    depth: int
    split_depth: int
    split_step: int  # between the splits' results in memory


@helper
def _add_outer_product(sums: Any, a: Any, b: Any) -> None:
    for i in unrolled(4):
        for j in unrolled(4):
            sums[4 * i + j] += a[i] * b[j]


@functools.cache
def _tile_loader(kind: type, runs_deep: bool, side: int) -> tuple[Callable[..., Any], ...]:
    """Helpers that fetch this thread's quad, and put it in a buffer of [DEPTH, side + 4]."""
    quad_at: Any = matrix_quad if kind is Matrix else window_quad
    pitch, quads = side + 4, side // 4  # the pitch keeps a transposing store free of bank conflicts

    @helper
    def fetch(x: In, start: int, form: Any, corner: int, k: int) -> Any:
        thread = cuda.threadIdx.x
        if runs_deep:
            return quad_at(
                x, start, form, int32(corner + (thread >> 1)), int32(k + (thread & 1) * 4)
            )
        return quad_at(
            x, start, form, int32(k + thread // quads), int32(corner + thread % quads * 4)
        )

    @helper
    def put(buffer: Any, quad: Any) -> None:
        thread = cuda.threadIdx.x
        if runs_deep:
            for n in unrolled(4):
                buffer[((thread & 1) * 4 + n) * pitch + (thread >> 1)] = quad[n]
        else:
            store_quad(buffer, thread // quads * pitch + thread % quads * 4, quad)

    return fetch, put


@functools.cache
def _gemm(side: int, a_kind: type, a_runs_deep: bool, b_runs_deep: bool) -> Kernel:
    fetch_a, put_a = _tile_loader(a_kind, a_runs_deep, side)
    fetch_b, put_b = _tile_loader(Matrix, b_runs_deep, side)
    pitch, half, halves = side + 4, side // 2, side // SMALL
    stage_size = 2 * DEPTH * pitch
    shared_size, sums_size = 2 * stage_size, 32 * halves

    @helper
    def multiply(sums: Any, a: Any, b: Any) -> None:
        """A thread's rows are two quads half a tile apart, and so are its columns, or one quad."""
        upper, lower = load_quad(a, 0), load_quad(a, half)
        for h in unrolled(halves):
            columns = load_quad(b, h * half)
            _add_outer_product(sums + 32 * h, upper, columns)
            _add_outer_product(sums + 32 * h + 16, lower, columns)

    @helper
    def finish(out: Out, bias: In, t: Target, sums: Any, row: int, column: int) -> None:
        start = row_of(t, row)
        for h in unrolled(halves):
            own = sums + 32 * h
            emit(out, bias, t, start, column + h * half, (own[0], own[1], own[2], own[3]))

    def gemm(
        out: Out,
        a: In,
        b: In,
        bias: In,
        a_form: a_kind,  # type: ignore[valid-type]
        b_form: Matrix,
        t: Target,
        batch: Indexer,
        grid: _Grid,
    ) -> None:
        shared = pointer_to(cuda.shared.array(shared_size, out.dtype, alignment=16))
        sums = pointer_to(cuda.local.array(sums_size, out.dtype))
        for n in unrolled(sums_size):
            sums[n] = 0
        rest, across = split(cuda.blockIdx.x, grid.across)
        rest, down = split(rest, grid.down)
        part, matrix = split(rest, grid.batch)
        out_start, a_start, b_start, bias_start = offsets_of(batch, matrix)
        top, left = int32(down * side), int32(across * side)
        # A warp covers 4 x 8 quads, in a zigzag that lets shared memory serve it without conflict.
        warp, lane = cuda.threadIdx.x >> 5, cuda.threadIdx.x & 31
        own_row = 4 * ((warp >> 1) * 4 + (lane >> 4) * 2 + (lane & 1))
        own_column = 4 * ((warp & 1) * 8 + (lane >> 1 & 7))

        # What only the epilogue needs is kept in shared memory, or the loop would spill registers.
        later = cuda.shared.array(4, int32)
        if cuda.threadIdx.x == 0:
            later[0], later[1] = out_start + part * grid.split_step, bias_start
            later[2], later[3] = top, left

        k, stage = int32(part * grid.split_depth), int32(0)
        stop = int32(min(k + grid.split_depth, grid.depth))
        a_quad, b_quad = fetch_a(a, a_start, a_form, top, k), fetch_b(b, b_start, b_form, left, k)
        while k < stop:
            a_buffer, b_buffer = shared + stage, shared + (stage + DEPTH * pitch)
            put_a(a_buffer, a_quad)
            put_b(b_buffer, b_quad)
            cuda.syncthreads()
            k, stage = int32(k + DEPTH), int32(stage_size - stage)
            a_quad = fetch_a(a, a_start, a_form, top, k)
            b_quad = fetch_b(b, b_start, b_form, left, k)
            for n in unrolled(DEPTH):
                multiply(sums, a_buffer + own_row + n * pitch, b_buffer + own_column + n * pitch)

        cuda.syncthreads()
        out, bias = out + later[0], bias + (later[1] if is_given(bias) else 0)
        top, left = later[2], later[3]
        for n in unrolled(8):
            row = top + own_row + n // 4 * half + n % 4
            finish(out, bias, t, sums + 4 * n, row, left + own_column)

    return kernel_with(threads=2 * side, resident=_RESIDENT[side])(gemm)


@kernel
def _split_k_reduce(
    out: Out,
    sums: In,
    bias: In,
    t: Target,
    batch: Indexer,
    rows: Divisor,
    quads: Divisor,
    splits: int,
) -> None:
    """`sums` is [split, batch, row, quad]. A thread finishes one quad."""
    rest, quad = split(thread_number(), quads)
    matrix, row = split(rest, rows)
    if matrix < batch.elements:
        a = b = c = d = out.dtype(0)
        for part in range(splits):
            own = load_quad(
                sums, 4 * (part * batch.elements * t.rows * quads.size + thread_number())
            )
            a, b, c, d = a + own[0], b + own[1], c + own[2], d + own[3]
        out_start, _, _, bias_start = offsets_of(batch, matrix)
        bias = bias + (bias_start if is_given(bias) else 0)
        emit(out + out_start, bias, t, row_of(t, row), 4 * quad, (a, b, c, d))


def _tiles(side: int, batch: int, rows: int, columns: int) -> int:
    return batch * blocks_for(rows, side) * blocks_for(columns, side)


def _side_for(sizes: tuple[int, int, int], most_splits: int, processors: int) -> int:
    """The large tile, unless it would be mostly padding or leave processors idle."""
    large, small = _tiles(LARGE, *sizes), _tiles(SMALL, *sizes)
    return LARGE if 4 * large <= 1.25 * small and large * most_splits >= 2 * processors else SMALL


@functools.lru_cache(maxsize=4096)
def _plan(
    batch: int, rows: int, columns: int, depth: int, processors: int, is_single: bool
) -> tuple[int, _Grid]:
    most_splits = max(depth // _SHALLOWEST_SPLIT, 1)
    side = _side_for((batch, rows, columns), most_splits, processors) if is_single else SMALL
    filling = _RESIDENT[side] * processors // _tiles(side, batch, rows, columns)
    rounding = min(blocks_for(depth, _DEEPEST_SUM), _MOST_SCRATCH // (batch * rows * columns))
    splits = max(min(filling, most_splits), rounding, 1)
    split_depth = DEPTH * max(blocks_for(depth, DEPTH * splits), 1)
    counts = map(divisor, (blocks_for(columns, side), blocks_for(rows, side), batch))
    return side, _Grid._make([*counts, depth, split_depth, batch * rows * in_fours(columns)])


def multiply(
    out: Array,
    a: Operand,
    b: Operand,
    bias: Array | None,
    target: Target,
    depth: int,
    precision: str | None,
) -> None:
    """out[batch, row, column] = the sum over the depth of a[batch, row] * b[batch, column].

    `out` ends in the four axes of its target. `bias` is [batch, column]. The batch has at most
    RANK axes.
    """
    if not out.size:
        return
    device, shape = out.device, out.shape[:-4]
    steps = [x.strides[: len(shape)] for x in (out, a.array, b.array, bias or out)]
    batch, is_single = indexer_of(coalesce_dims(shape, *steps)), out.dtype == np.float32
    side, grid = _plan(batch.elements, *target[:2], depth, device.processors, is_single)
    kind: type = type(a.form)
    gemm = _gemm(side, kind, a.runs_deep, b.runs_deep)
    splits = max(blocks_for(depth, grid.split_depth), 1)
    blocks = splits * batch.elements * grid.down.size * grid.across.size
    if splits == 1:
        gemm(blocks, out, a.array, b.array, bias, a.form, b.form, target, batch, grid)
        return
    rows, columns = target.rows, in_fours(target.columns)
    sums = device.empty((splits, batch.elements, 1, 1, rows, columns), out.dtype)
    # The matrices of `sums` are in the order of the indexer.
    numbered, step = [], rows * columns
    for size, own in coalesce_dims(shape, *steps):
        numbered.append((size, (step, *own[1:])))
        step *= size
    plain, indexer = target_of(sums, rows), indexer_of(tuple(numbered))
    gemm(blocks, sums, a.array, b.array, None, a.form, b.form, plain, indexer, grid)
    sizes = divisor(rows), divisor(columns // 4), splits
    _split_k_reduce(blocks_for(grid.split_step // 4), out, sums, bias, target, batch, *sizes)
