"""The register-tiled GEMM under matmul and, as an implicit GEMM, the three passes of convolution.

A block computes a square tile of the result. It moves along the depth DEPTH at a time: each thread
fetches one quad of each operand and puts it in shared memory, and after a barrier updates its own
8 x 8 (or 8 x 4) sums. There are two buffers, so one barrier a step is enough, and the fetch for
the next step overlaps the arithmetic of this one.

Split-K: if there are too few tiles to fill the device, or the depth would round badly, several
blocks share the depth, and a second kernel adds their sums in a fixed order.

`tensor_gemm.py` has the same kernel for tensor cores.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kernels_cuda import tensor_cores
from kernels_cuda.operands import (
    LOCATORS,
    Grid,
    Matrix,
    Target,
    Windows,
    emit,
    has_quads,
    in_fours,
    padded,
    quad_at,
    row_of,
    target_of,
)
from kernels_cuda.runtime.device import Array, Device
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
from kernels_cuda.tensor_gemm import DEEPEST_STAGE, tensor_gemm

DEPTH = 8
LARGE, SMALL = 128, 64  # the sides of a tile, whose blocks have twice as many threads
_RESIDENT = {LARGE: 2, SMALL: 4}  # blocks that a processor should hold at once
_SHALLOWEST_SPLIT, _DEEPEST_SUM = 256, 8192
_MOST_SCRATCH = 2**26  # elements, past which a long sum is not worth splitting

Sizes = tuple[int, int, int, int]  # batch, rows, columns and depth
Forms = tuple[type, bool, bool]  # the left operand's kind, and whether each operand runs deep


class Operand(NamedTuple):
    """Its array's leading axes are the GEMM's batch."""

    array: Array
    form: Matrix | Windows
    runs_deep: bool  # its lines run along the depth, and not along the result's rows or columns


class Cores(NamedTuple):
    """A choice of tensor cores for a product, whose operands must then be `packed`."""

    precision: str
    side: int


@helper
def _add_outer_product(sums: Any, a: Any, b: Any) -> None:
    for i in unrolled(4):
        for j in unrolled(4):
            sums[4 * i + j] += a[i] * b[j]


@functools.cache
def _tile_loader(kind: type, runs_deep: bool, side: int) -> tuple[Callable[..., Any], ...]:
    """Helpers that fetch this thread's quad, and put it in a buffer of [DEPTH, side + 4]."""
    locate = LOCATORS[kind]
    pitch, quads = side + 4, side // 4  # the pitch keeps a transposing store free of bank conflicts

    @helper
    def fetch(x: In, start: int, form: Any, corner: int, k: int) -> Any:
        thread = cuda.threadIdx.x
        if runs_deep:
            line, position = corner + (thread >> 1), k + (thread & 1) * 4
        else:
            line, position = k + thread // quads, corner + thread % quads * 4
        return quad_at(x, start, locate(form, int32(line), int32(position)))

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
        grid: Grid,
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


def _most_splits(depth: int) -> int:
    return max(depth // _SHALLOWEST_SPLIT, 1)


def _side_for(sizes: Sizes, processors: int) -> int:
    """The large tile, unless it would be mostly padding or leave processors idle."""
    large, small = _tiles(LARGE, *sizes[:3]), _tiles(SMALL, *sizes[:3])
    fills = large * _most_splits(sizes[3]) >= 2 * processors
    return LARGE if fills and 4 * large <= 1.25 * small else SMALL


@functools.lru_cache(maxsize=4096)
def _plan(sizes: Sizes, side: int, step: int, processors: int) -> Grid:
    """Each split's depth is a multiple of `step`."""
    batch, rows, columns, depth = sizes
    filling = _RESIDENT[side] * processors // _tiles(side, batch, rows, columns)
    rounding = min(blocks_for(depth, _DEEPEST_SUM), _MOST_SCRATCH // (batch * rows * columns))
    splits = max(min(filling, _most_splits(depth)), rounding, 1)
    split_depth = step * max(blocks_for(depth, step * splits), 1)
    counts = map(divisor, (blocks_for(columns, side), blocks_for(rows, side), batch))
    return Grid._make([*counts, depth, split_depth, batch * rows * in_fours(columns)])


def multiply(
    out: Array,
    a: Operand,
    b: Operand,
    bias: Array | None,
    target: Target,
    depth: int,
    cores: Cores | None,
) -> None:
    """out[batch, row, column] = the sum over the depth of a[batch, row] * b[batch, column].

    `out` ends in the four axes of its target. `bias` is [batch, column]. The batch has at most
    RANK axes.
    """
    if not out.size:
        return
    device, shape = out.device, out.shape[:-4]
    steps = [x.strides[: len(shape)] for x in (out, a.array, b.array, bias or out)]
    batch = indexer_of(coalesce_dims(shape, *steps))
    whole = batch.elements, target.rows, target.columns, depth
    forms: Forms = type(a.form), a.runs_deep, b.runs_deep
    if cores:
        gemm = tensor_gemm(*cores, *forms, resident=_RESIDENT[cores.side])
        grid = _plan(whole, cores.side, DEEPEST_STAGE, device.processors)
    else:
        side = _side_for(whole, device.processors) if out.dtype == np.float32 else SMALL
        gemm, grid = _gemm(side, *forms), _plan(whole, side, DEPTH, device.processors)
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


def line_length(count: int, cores: Cores | None) -> int:
    """With its padding."""
    return tensor_cores.in_chunks(count, cores.precision) if cores else in_fours(count)


def as_lines(x: Array, cores: Cores | None, lines: int | None = None) -> Array:
    """`x` as a kernel can read it. With `lines`, a dense copy that is padded to so many."""
    if cores:
        return tensor_cores.packed(x, cores.precision, lines)
    if lines is None and has_quads(x):
        return x
    return padded(x, (*x.shape[:-2], lines or x.shape[-2], in_fours(x.shape[-1])))


def _trial(device: Device, forms: Forms, cores: Cores | None) -> list[Array]:
    """A product with partial tiles and more stages than there are buffers, whose sums are exact."""
    (kind, a_runs_deep, b_runs_deep), size, rng = forms, 144, np.random.default_rng(0)
    x, y = (device.write(rng.integers(-8, 9, (size, size)).astype(np.float32)) for _ in range(2))
    matrix = Matrix(size, size, size)
    counts = map(divisor, (9, 8, 3, 16))  # 3 x 3 windows on images of 9 x 8 with 16 channels
    windows = Windows._make(
        [size, size, *counts, (1, 1), (-1, -1), (1, 1), (9, 8), (1152, 128, 16)]
    )
    a = Operand(as_lines(x, cores), matrix if kind is Matrix else windows, a_runs_deep)
    b, out = Operand(as_lines(y, cores), matrix, b_runs_deep), device.empty(x.shape, x.dtype)
    images = out.reshape(1, 1, size, size)
    multiply(images, a, b, None, target_of(images, size), size, cores)
    return [out]


@functools.cache
def _is_sound(device: Device, forms: Forms, cores: Cores) -> bool:
    trial = functools.partial(_trial, device, forms)
    return tensor_cores.agrees(device, f"{cores.precision} product", trial, cores, tolerance=0)


def cores_for(precision: str | None, forms: Forms, sizes: Sizes, *operands: Array) -> Cores | None:
    """None where float32 is to be kept."""
    precision = tensor_cores.worthwhile(precision, math.prod(sizes), *operands)
    if precision is None:
        return None
    device = operands[0].device
    cores = Cores(precision, _side_for(sizes, device.processors))
    return cores if _is_sound(device, forms, cores) else None
