"""Attention on tensor cores, in the manner of FlashAttention-2. `attention.py` calls it.

A block owns 64 positions of one result, and each warp keeps its 16 in registers: queries, or for
the gradients of keys and values, keys. The *other* positions come through shared memory 32 at a
time, in two stages. A lane's 16 scores become the left operand of the next product where they lie.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from kernels_cuda.attention_tiles import (
    FOR_QUERIES,
    FOR_VALUES,
    Axes,
    Problem,
    after_dropout,
    finite,
    greater,
    is_dropped,
    row_number,
    term_at,
)
from kernels_cuda.fragments import (
    SQUARE,
    THREADS,
    chunk_size,
    column_of_sum,
    copier,
    loader,
    multiplier,
    rounder,
    row_of_sum,
)
from kernels_cuda.operands import Matrix
from kernels_cuda.runtime.device import Array
from kernels_cuda.runtime.instructions import CHUNK, commit_copies, shared_address, wait_for_copies
from kernels_cuda.runtime.kernel import Kernel, kernel_with
from kernels_cuda.runtime.language import (
    ALL_LANES,
    In,
    Out,
    Real,
    blocks_for,
    cuda,
    helper,
    int32,
    unrolled,
)
from kernels_cuda.runtime.pointers import is_given, pointer_to
from kernels_cuda.tensor_cores import packed

_OWN, _OTHERS = 64, 32
_MOST_CHUNKS = 16  # in a head, beyond which its fragments would spill


class Cores(NamedTuple):
    precision: str
    width: int  # to which heads are padded


def cores_for(precision: str, features: int) -> Cores | None:
    width = max(1 << (features - 1).bit_length(), 32)
    return Cores(precision, width) if width <= _MOST_CHUNKS * chunk_size(precision) else None


class _Place(NamedTuple):
    """Of a tile of scores, whose rows are this warp's own positions."""

    batch: int
    head: int  # of the queries
    top: int
    left: int
    by_key: bool  # its rows are keys


@helper
def _corner_of(size: Axes) -> tuple[int, int, int]:
    """This block's batch, first position and head."""
    rest, down = divmod(cuda.blockIdx.x, (size.position + _OWN - 1) // _OWN)
    batch, head = divmod(rest, size.head)
    return int32(batch), int32(down * _OWN), int32(head)


@helper
def _warps_top(top: int) -> int:
    return int32(top + SQUARE * (cuda.threadIdx.x >> 5))


@helper
def _seen(p: Problem, top: int, by_key: bool) -> tuple[int, int]:
    """The other positions that a block has to visit."""
    if by_key:
        return int32(top if p.is_causal else 0), p.size.position
    return int32(0), int32(min(p.keys, top + _OWN) if p.is_causal else p.keys)


@helper
def _query_and_key(at: _Place, n: int) -> tuple[int, int]:
    row, column = int32(at.top + row_of_sum(n)), int32(at.left + column_of_sum(n))
    return (column, row) if at.by_key else (row, column)


@helper
def _score(product: Any, bias: In, p: Problem, at: _Place, n: int) -> Any:
    query, key = _query_and_key(at, n)
    term = term_at(bias, p, at.batch, query, at.head, key)
    return term if term == bias.dtype(-math.inf) else product * p.scale + term


@helper
def _to_scores(tile: Any, bias: In, p: Problem, at: _Place) -> None:
    bottom, right = at.top + SQUARE, at.left + _OTHERS
    first, queries, keys = (at.left, right, bottom) if at.by_key else (at.top, bottom, right)
    is_cut = queries > p.size.position or keys > p.keys or (p.is_causal and keys > first + 1)
    if is_cut or is_given(bias):
        for n in unrolled(16):
            tile[n] = _score(tile[n], bias, p, at, int32(n))
    else:
        for n in unrolled(16):
            tile[n] *= p.scale


@helper
def _dropped_bits(p: Problem, at: _Place) -> int:
    bits = 0
    for n in range(16 if p.threshold else 0):
        query, key = _query_and_key(at, int32(n))
        bits |= is_dropped(p, at.batch, query, at.head, key) << n
    return int32(bits)


@helper
def _write_square(out: Out, size: Axes, sums: Any, left: int, factors: Any) -> None:
    batch, top, head = _corner_of(size)
    for n in unrolled(8):
        row, column = _warps_top(top) + row_of_sum(int32(n)), left + column_of_sum(int32(n))
        if row < size.position and column < size.feature:
            at = row_number(size, batch, row, head) * size.feature + column
            out[at] = sums[n] * factors[n >> 1 & 1]


@functools.cache
def _parts(precision: str, width: int) -> tuple[Any, ...]:
    """The helpers that both kernels are made of."""
    size, rounded, multiply = chunk_size(precision), rounder(precision), multiplier(precision)
    chunks, is_tf32 = width // size, precision == "tf32"
    copy_tile, tile_bytes = copier(Matrix, size, _OTHERS, chunks), _OTHERS * chunks * CHUNK
    load_left, load_right = loader(size, chunks, True, True), loader(size, chunks, True, False)
    load_across = loader(size, chunks, False, False, interleaves=True)

    @helper
    def fetch(tile: int, x: In, shape: Axes, batch: int, first: int, head: int) -> None:
        """Start to copy 32 positions of a packed array."""
        start = row_number(shape, batch, int32(0), head) * shape.feature
        form = Matrix(shape.position, shape.feature, int32(shape.head * shape.feature))
        copy_tile(tile, x, int32(start), form, first, int32(0))

    @helper
    def take(own: Any, shared: int, x: In, shape: Axes, batch: int, top: int, head: int) -> None:
        """This warp's positions, into its registers."""
        fetch(shared, x, shape, batch, top, head)
        fetch(int32(shared + tile_bytes), x, shape, batch, int32(top + _OTHERS), head)
        commit_copies()
        wait_for_copies(0)
        cuda.syncthreads()
        for step in unrolled(chunks // 2):
            a = own + 4 * step
            a[0], a[1], a[2], a[3] = load_left(shared, cuda.threadIdx.x >> 5, step)
        cuda.syncthreads()

    @helper
    def dot(tile: Any, own: Any, others: int) -> None:
        """tile = own @ others.T"""
        for n in unrolled(16):
            tile[n] = 0
        for step in unrolled(chunks // 2):
            a = own[4 * step], own[4 * step + 1], own[4 * step + 2], own[4 * step + 3]
            for j in unrolled(2):
                multiply(tile + 8 * j, a, load_right(others, int32(j), int32(step)))

    @helper
    def accumulate(sums: Any, tile: Any, others: int) -> None:
        """sums += tile @ others"""
        for step in unrolled(16 // size):
            w = rounded(tile + size * step)
            a = (w[0], w[2], w[1], w[3]) if is_tf32 else w
            for j in unrolled(width // SQUARE):
                multiply(sums + 8 * j, a, load_across(others, int32(j), int32(step)))

    @helper
    def write(out: Out, shape: Axes, sums: Any, factors: Any) -> None:
        """There is a factor for each of a lane's two rows."""
        for j in unrolled(width // SQUARE):
            _write_square(out, shape, sums + 8 * j, int32(SQUARE * j), factors)

    return fetch, take, dot, accumulate, write


def _sizes(precision: str, width: int) -> tuple[int, int, int, int]:
    """The bytes of a tile, the words of four, and a lane's words of one operand, and its sums."""
    chunks = width // chunk_size(precision)
    return _OTHERS * chunks * CHUNK, _OTHERS * chunks * CHUNK, 2 * chunks, width // 2


@helper
def _soften(row: Any, peak: Any, total: Any, dropped: int, p: Problem) -> tuple[Any, Any, Any]:
    """A step of the online softmax, on a lane's quarter of one row.

    Returns the new peak and total, and the factor by which the sums so far shrink.
    """
    before = peak
    for n in unrolled(8):
        peak = greater(peak, row[n // 2 * 4 + n % 2])
    for bit in unrolled(2):
        peak = greater(peak, cuda.shfl_xor_sync(ALL_LANES, peak, int32(1 << bit)))
    shift = finite(peak)
    shrink = math.exp(before - shift)
    total *= shrink
    for n in unrolled(8):
        power = math.exp(row[n // 2 * 4 + n % 2] - shift)
        total += power
        row[n // 2 * 4 + n % 2] = after_dropout(power, dropped >> n // 2 * 4 + n % 2, p)
    return peak, total, shrink


@helper
def _conclude(statistics: Out, size: Axes, n: int, peak: Any, total: Any) -> Any:
    """Note the statistics of the row that has sum n, and give the inverse of its total."""
    for bit in unrolled(2):
        total += cuda.shfl_xor_sync(ALL_LANES, total, int32(1 << bit))
    inverse = total if total == statistics.dtype(0) else statistics.dtype(1) / total
    batch, top, head = _corner_of(size)
    query = _warps_top(top) + row_of_sum(n)
    if cuda.threadIdx.x & 3 == 0 and query < size.position:
        row = row_number(size, batch, query, head)
        statistics[2 * row], statistics[2 * row + 1] = finite(peak), inverse
    return inverse


@functools.cache
def _forward(precision: str, width: int) -> Kernel:
    fetch, take, dot, accumulate, write = _parts(precision, width)
    tile_bytes, shared_words, own_words, sums_size = _sizes(precision, width)

    def tensor_attention(
        out: Out,
        statistics: Out,
        q: In,
        k: In,
        v: In,
        bias: In,
        size: Axes,
        shapes: tuple[Axes, Axes, Axes],
        p: Problem,
    ) -> None:
        shared = shared_address(pointer_to(cuda.shared.array(shared_words, int32, alignment=128)))
        queries = pointer_to(cuda.local.array(own_words, int32))
        tile = pointer_to(cuda.local.array(16, out.dtype))
        sums = pointer_to(cuda.local.array(sums_size, out.dtype))
        for n in unrolled(sums_size):
            sums[n] = 0
        peaks, totals = (out.dtype(-math.inf), out.dtype(-math.inf)), (out.dtype(0), out.dtype(0))
        batch, top, head = _corner_of(size)
        take(queries, shared, q, shapes[0], batch, top, head)
        stop, group = _seen(p, top, False)[1], int32(head // p.group)
        stage, free = shared, int32(shared + 2 * tile_bytes)
        for left in range(-_OTHERS, stop, _OTHERS):  # the first turn only fetches
            wait_for_copies(0)
            cuda.syncthreads()
            if left + _OTHERS < stop:
                fetch(free, k, shapes[1], batch, int32(left + _OTHERS), group)
                fetch(int32(free + tile_bytes), v, shapes[2], batch, int32(left + _OTHERS), group)
                commit_copies()
            if left >= 0:
                at = _Place(batch, head, _warps_top(top), int32(left), False)
                dot(tile, queries, stage)
                _to_scores(tile, bias, p, at)
                dropped = _dropped_bits(p, at)
                upper = _soften(tile, peaks[0], totals[0], dropped, p)
                lower = _soften(tile + 2, peaks[1], totals[1], int32(dropped >> 2), p)
                peaks, totals = (upper[0], lower[0]), (upper[1], lower[1])
                for n in unrolled(sums_size // 4):
                    s = sums + 4 * n
                    s[0], s[1] = s[0] * upper[2], s[1] * upper[2]
                    s[2], s[3] = s[2] * lower[2], s[3] * lower[2]
                accumulate(sums, tile, int32(stage + tile_bytes))
            stage, free = free, stage
        first = _conclude(statistics, size, int32(0), peaks[0], totals[0])
        write(out, size, sums, (first, _conclude(statistics, size, int32(2), peaks[1], totals[1])))

    return kernel_with(threads=THREADS, resident=2)(tensor_attention)


@helper
def _weight(score: Any, statistics: In, deltas: In, p: Problem, at: _Place, n: int) -> Any:
    """And its row's delta."""
    query = min(_query_and_key(at, n)[0], p.size.position - 1)
    row = row_number(p.size, at.batch, query, at.head)
    return math.exp(score - statistics[2 * row]) * statistics[2 * row + 1], deltas[row]


@helper
def _heads(p: Problem, own: int, member: int, by_key: bool) -> tuple[int, int]:
    """That of the queries, and that of the other positions. Queries' heads share a key's."""
    shared = int32(own * p.group + member)
    return (shared, shared) if by_key else (own, int32(own // p.group))


@functools.cache
def _gradient(precision: str, width: int, target: int) -> Kernel:
    fetch, take, dot, accumulate, write = _parts(precision, width)
    tile_bytes, shared_words, own_words, sums_size = _sizes(precision, width)
    by_key, for_values = target != FOR_QUERIES, target == FOR_VALUES

    @helper
    def to_terms(tile: Any, grads: Any, statistics: In, deltas: In, p: Problem, at: _Place) -> None:
        """From scores to weights after dropout, or else to the scores' gradient."""
        dropped = _dropped_bits(p, at)
        for n in unrolled(16):
            weight, delta = _weight(tile[n], statistics, deltas, p, at, int32(n))
            if for_values:
                tile[n] = after_dropout(weight, dropped >> n, p)
            else:
                tile[n] = weight * (after_dropout(grads[n], dropped >> n, p) - delta)

    def tensor_attention_grad(
        out: Out,
        a: In,
        b: In,
        c: In,
        d: In,
        bias: In,
        statistics: In,
        deltas: In,
        size: Axes,
        shapes: tuple[Axes, Axes, Axes, Axes],
        p: Problem,
        factor: Real,
    ) -> None:
        """The scores come from a @ c.T, and the weights' gradient from b @ d.T."""
        shared = shared_address(pointer_to(cuda.shared.array(shared_words, int32, alignment=128)))
        own_a = pointer_to(cuda.local.array(own_words, int32))
        own_b = pointer_to(cuda.local.array(own_words, int32))
        tile = pointer_to(cuda.local.array(16, out.dtype))
        grads = pointer_to(cuda.local.array(16, out.dtype))
        sums = pointer_to(cuda.local.array(sums_size, out.dtype))
        for n in unrolled(sums_size):
            sums[n] = 0
        batch, top, own_head = _corner_of(size)
        take(own_a, shared, a, shapes[0], batch, top, own_head)
        if not for_values:
            take(own_b, shared, b, shapes[1], batch, top, own_head)
        start, stop = _seen(p, top, by_key)
        stage, free = shared, int32(shared + 2 * tile_bytes)
        for member in range(p.group if by_key else 1):
            head, other = _heads(p, own_head, member, by_key)
            for left in range(start - _OTHERS, stop, _OTHERS):  # the first turn only fetches
                wait_for_copies(0)
                cuda.syncthreads()
                ahead = int32(left + _OTHERS)
                if ahead < stop:
                    fetch(free, c, shapes[2], batch, ahead, other)
                    fetch(int32(free + tile_bytes), d, shapes[3], batch, ahead, other)
                    commit_copies()
                if left >= start:
                    at = _Place(batch, head, _warps_top(top), int32(left), by_key)
                    dot(tile, own_a, stage)
                    _to_scores(tile, bias, p, at)
                    if not for_values:
                        dot(grads, own_b, int32(stage + tile_bytes))
                    to_terms(tile, grads, statistics, deltas, p, at)
                    accumulate(sums, tile, int32(stage + for_values * tile_bytes))
                stage, free = free, stage
        write(out, size, sums, (factor, factor))

    return kernel_with(threads=THREADS, resident=2)(tensor_attention_grad)


def _layout(out: Array, operands: Sequence[Array]) -> tuple[int, Axes, tuple[Axes, ...]]:
    """The number of blocks, the result's size and the operands' shapes."""
    size = Axes(*out.shape)
    blocks = size.batch * size.head * blocks_for(size.position, _OWN)
    return blocks, size, tuple(Axes(*x.shape) for x in operands)


def forward(
    out: Array,
    statistics: Array,
    qkv: Sequence[Array],
    bias: Array | None,
    p: Problem,
    cores: Cores,
) -> None:
    operands = [packed(x, cores.precision) for x in qkv]
    blocks, *sizes = _layout(out, operands)
    _forward(*cores)(blocks, out, statistics, *operands, bias, *sizes, p)


def gradient(
    out: Array,
    inputs: Sequence[Array],
    bias: Array | None,
    rows: Sequence[Array],
    p: Problem,
    target: int,
    factor: float,
    cores: Cores,
) -> None:
    """`inputs` are the packed query, key, value and dout, and `rows` the statistics and deltas."""
    q, k, v, dout = inputs
    operands = (q, dout, k, v) if target == FOR_QUERIES else (k, v, q, dout)
    blocks, *sizes = _layout(out, operands)
    _gradient(*cores, target)(blocks, out, *operands, bias, *rows, *sizes, p, factor)
