"""The tiled GEMM on tensor cores. `tiled_gemm.py` plans and launches it.

Four warps each compute a quarter of the block's tile. A *stage* of shared memory has two steps of
both operands. While one stage is multiplied, asynchronous copies fill the others, so there is one
barrier for a stage, and operands never pass through registers on their way in.
"""

import functools
from typing import Any

from kernels_cuda.fragments import (
    SQUARE,
    THREADS,
    chunk_size,
    column_of_sum,
    copier,
    loader,
    multiplier,
    row_of_sum,
)
from kernels_cuda.operands import Grid, Matrix, Target, emit, row_of
from kernels_cuda.runtime.instructions import CHUNK, commit_copies, shared_address, wait_for_copies
from kernels_cuda.runtime.kernel import Kernel, kernel_with
from kernels_cuda.runtime.language import WARP, In, Out, cuda, helper, int32, split, unrolled
from kernels_cuda.runtime.pointers import is_given, load_quad, pointer_to
from kernels_cuda.strided import Indexer, offsets_of

_STAGES, _STEPS = 3, 2  # three stages of the large tile are the 48 KiB that a kernel may declare
_DEPTH_CHUNKS = 2 * _STEPS
DEEPEST_STAGE = _DEPTH_CHUNKS * chunk_size("bfloat16")


@functools.cache
def _operand(size: int, side: int, kind: type, runs_deep: bool, is_left: bool) -> tuple[Any, Any]:
    """Helpers that copy its part of a stage, and load a square from there."""
    lines, chunks = (side, _DEPTH_CHUNKS) if runs_deep else (_DEPTH_CHUNKS * size, side // size)
    copy_tile = copier(kind, size, lines, chunks)

    @helper
    def copy(tile: int, x: In, start: int, form: Any, corner: int, k: int) -> None:
        line, position = (corner, k) if runs_deep else (k, corner)
        copy_tile(tile, x, start, form, line, position)

    return copy, loader(size, chunks, runs_deep, is_left)


@functools.cache
def tensor_gemm(
    precision: str, side: int, a_kind: type, a_runs_deep: bool, b_runs_deep: bool, resident: int
) -> Kernel:
    size, multiply_squares = chunk_size(precision), multiplier(precision)
    copy_a, load_a = _operand(size, side, a_kind, a_runs_deep, True)
    copy_b, load_b = _operand(size, side, Matrix, b_runs_deep, False)
    squares, depth = side // 2 // SQUARE, _DEPTH_CHUNKS * size  # along a warp's side; of a stage
    tile_bytes = side * _DEPTH_CHUNKS * CHUNK
    stage_bytes = 2 * tile_bytes
    shared_words, sums_size = _STAGES * stage_bytes // 4, 8 * squares**2
    quads, pitch = side // 8, side // 2 + 8  # of a strip. Four of its rows cover all banks.

    @helper
    def multiply_step(sums: Any, stage: int, down: int, across: int, step: int) -> None:
        rows = cuda.local.array(16, int32)
        for i in unrolled(squares):
            rows[4 * i], rows[4 * i + 1], rows[4 * i + 2], rows[4 * i + 3] = load_a(
                stage, int32(down + i), step
            )
        for j in unrolled(squares):
            b = load_b(int32(stage + tile_bytes), int32(across + j), step)
            for i in unrolled(squares):
                a = rows[4 * i], rows[4 * i + 1], rows[4 * i + 2], rows[4 * i + 3]
                multiply_squares(sums + 8 * (squares * i + j), a, b)

    @helper
    def finish(out: Out, bias: In, t: Target, strip: Any, sums: Any, top: int, left: int) -> None:
        """A row of squares goes through the warp's strip of shared memory, and out by quads."""
        cuda.syncthreads()
        own = strip + (row_of_sum(0) * pitch + column_of_sum(0))
        for n in unrolled(8 * squares):
            own[8 * (n >> 1 & 1) * pitch + 8 * (n >> 2) + (n & 1)] = sums[n]
        cuda.syncthreads()
        for n in range(cuda.threadIdx.x % WARP, SQUARE * quads, WARP):
            row, column = int32(n) // quads, 4 * (int32(n) % quads)
            quad = load_quad(strip, row * pitch + column)
            emit(out, bias, t, row_of(t, int32(top + row)), int32(left + column), quad)

    def tensor_gemm(
        out: Out,
        a: In,
        b: In,
        bias: In,
        a_form: a_kind,  # type: ignore[valid-type]
        b_form: Matrix,
        t: Target,
        batch: Indexer,
        grid: Grid,
    ) -> None:
        memory = pointer_to(cuda.shared.array(shared_words, out.dtype, alignment=128))
        shared = shared_address(memory)
        sums = pointer_to(cuda.local.array(sums_size, out.dtype))
        for n in unrolled(sums_size):
            sums[n] = 0
        rest, across = split(cuda.blockIdx.x, grid.across)
        rest, down = split(rest, grid.down)
        part, matrix = split(rest, grid.batch)
        out_start, a_start, b_start, bias_start = offsets_of(batch, matrix)
        top, left = int32(down * side), int32(across * side)
        warp = cuda.threadIdx.x >> 5
        own_down, own_across = int32((warp >> 1 & 1) * squares), int32((warp & 1) * squares)

        first = int32(part * grid.split_depth)
        for n in unrolled(_STAGES - 1):
            stage, k = int32(shared + n * stage_bytes), int32(first + n * depth)
            copy_a(stage, a, a_start, a_form, top, k)
            copy_b(int32(stage + tile_bytes), b, b_start, b_form, left, k)
            commit_copies()
        stage, free = shared, int32(shared + (_STAGES - 1) * stage_bytes)
        stop = int32(min(first + grid.split_depth, grid.depth) + (_STAGES - 1) * depth)
        k = int32(k + depth)  # of the copies, which run ahead of the products
        while k < stop:
            wait_for_copies(_STAGES - 2)
            cuda.syncthreads()
            for step in unrolled(_STEPS):
                multiply_step(sums, stage, own_down, own_across, int32(step))
            copy_a(free, a, a_start, a_form, top, k)
            copy_b(int32(free + tile_bytes), b, b_start, b_form, left, k)
            commit_copies()
            is_last = stage == int32(shared + (_STAGES - 1) * stage_bytes)
            free, stage, k = (
                stage,
                shared if is_last else int32(stage + stage_bytes),
                int32(k + depth),
            )
        wait_for_copies(0)

        out = out + (out_start + part * grid.split_step)
        bias = bias + (bias_start if is_given(bias) else 0)
        for i in unrolled(squares):
            corner = int32(top + SQUARE * (own_down + i)), int32(left + SQUARE * own_across)
            finish(out, bias, t, memory + warp * SQUARE * pitch, sums + 8 * squares * i, *corner)

    return kernel_with(threads=THREADS, resident=resident)(tensor_gemm)
