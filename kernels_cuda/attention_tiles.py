"""What the attention kernels share. A block makes a tile of 64 queries by 64 keys at a time, of
which each thread holds 4 x 4 elements, 16 apart."""

import math
from typing import Any, NamedTuple

from kernels_cpu.random import fraction_bits
from kernels_cuda.attention_weights import times_no_nan
from kernels_cuda.runtime.language import (
    ALL_LANES,
    BLOCK,
    Long,
    Real,
    cuda,
    helper,
    int32,
    unrolled,
)
from kernels_cuda.runtime.numbers import like
from kernels_cuda.runtime.pointers import is_given

TILE, _DEPTH = 64, 8
PITCH = TILE + 1  # so that a column of shared memory has no bank conflicts
STAGE = 2 * _DEPTH * PITCH  # two operands' pieces, which a tile of weights follows
SHARED = STAGE + TILE * PITCH
SPOTS = tuple(16 * (i * PITCH + j) for i in range(4) for j in range(4))
# What a gradient's launch sums: dscores @ x, dscores.T @ x, weights.T @ x, or dscores.
FOR_QUERIES, FOR_KEYS, FOR_VALUES, FOR_BIAS = range(4)


class Axes(NamedTuple):
    """Sizes or strides."""

    batch: int
    position: int
    head: int
    feature: int


class Problem(NamedTuple):
    size: Axes  # of the query
    keys: int
    group: int
    value_features: int
    q: Axes
    k: Axes
    v: Axes
    bias: Axes
    scale: Real
    is_causal: bool
    threshold: Long  # a weight is dropped if its random bits are less
    kept: Real
    stream: Long


class Matrix(NamedTuple):
    """Up to TILE rows, along which a product sums."""

    data: Any
    row_step: int
    step: int
    rows: int


@helper
def greater(peak: Any, score: Any) -> Any:
    """Never NaN, so that what is hidden stays 0."""
    return score if score > peak else peak


@helper
def finite(peak: Any) -> Any:
    return like(peak, 0) if peak == like(peak, -math.inf) else peak


@helper
def after_dropout(x: Any, dropped: int, p: Problem) -> Any:
    """By the lowest of the bits."""
    return like(x, 0) if dropped & 1 else x * p.kept


@helper
def own_row(i: int) -> int:
    return int32((cuda.threadIdx.x >> 4) + 16 * i)


@helper
def own_column(j: int) -> int:
    return int32((cuda.threadIdx.x & 15) + 16 * j)


@helper
def offset_at(steps: Axes, batch: int, position: int, head: int, feature: int) -> int:
    start = batch * steps.batch + position * steps.position
    return int32(start + head * steps.head + feature * steps.feature)


@helper
def by_position(x: Any, steps: Axes, batch: int, first: int, head: int, length: int) -> Matrix:
    start = offset_at(steps, batch, first, head, 0)
    return Matrix(x + start, steps.position, steps.feature, int32(length - first))


@helper
def by_feature(x: Any, steps: Axes, corner: tuple[int, ...], count: int) -> Matrix:
    batch, position, head, first = corner
    start = offset_at(steps, batch, position, head, first)
    return Matrix(x + start, steps.feature, steps.position, int32(count - first))


@helper
def _stage(shared: Any, x: Matrix, first: int, depth: int) -> None:
    """Adjacent threads read adjacent elements, whichever way those lie."""
    for n in range(cuda.threadIdx.x, TILE * _DEPTH, BLOCK):
        row, k = (n >> 3, n & 7) if x.step == 1 else (n & 63, n >> 6)
        is_inside = row < x.rows and first + k < depth
        value = x.data[row * x.row_step + (first + k) * x.step] if is_inside else shared.dtype(0)
        shared[k * PITCH + row] = value


@helper
def _multiply(sums: Any, shared: Any, a: Matrix, b: Matrix, depth: int) -> None:
    """This thread's part of a @ b.T. The whole block must call it."""
    for n in unrolled(16):
        sums[n] = 0
    for first in range(0, depth, _DEPTH):
        _stage(shared, a, first, depth)
        _stage(shared + _DEPTH * PITCH, b, first, depth)
        cuda.syncthreads()
        for k in range(_DEPTH):
            left = shared + (k * PITCH + own_row(0))
            right = shared + ((k + _DEPTH) * PITCH + own_column(0))
            for n in unrolled(16):
                sums[n] += left[n // 4 * 16] * right[n % 4 * 16]
        cuda.syncthreads()


@helper
def multiply_no_nan(sums: Any, shared: Any, a: Matrix, b: Matrix, depth: int) -> None:
    """A thread that gets a NaN sums again, without the terms that have a factor of 0."""
    _multiply(sums, shared, a, b, depth)
    total = sums[0]
    for n in unrolled(15):
        total += sums[n + 1]
    if total != total:
        for n in unrolled(16):
            sums[n] = 0
        for k in range(depth):
            for i in unrolled(4):
                x = a.data[min(own_row(i), a.rows - 1) * a.row_step + k * a.step]
                for j in unrolled(4):
                    y = b.data[min(own_column(j), b.rows - 1) * b.row_step + k * b.step]
                    sums[4 * i + j] += times_no_nan(x, y)


@helper
def term_at(bias: Any, p: Problem, batch: int, query: int, head: int, key: int) -> Any:
    """What is added to a score: -inf if it is hidden, or past an edge."""
    if query >= p.size.position or key >= p.keys or (p.is_causal and key > query):
        return bias.dtype(-math.inf)
    return bias[offset_at(p.bias, batch, query, head, key)] if is_given(bias) else bias.dtype(0)


@helper
def own_part(shared: Any) -> Any:
    """Of the tile in shared memory. This thread's elements are at SPOTS from there."""
    return shared + (STAGE + own_row(0) * PITCH + own_column(0))


@helper
def _in_any_thread(flag: int, warps: Any) -> int:
    """The whole block must call it. `warps` is shared memory, with an element for each."""
    for bit in unrolled(5):
        flag |= cuda.shfl_xor_sync(ALL_LANES, int32(flag), int32(1 << bit))
    if cuda.threadIdx.x & 31 == 0:
        warps[cuda.threadIdx.x >> 5] = flag
    cuda.syncthreads()
    for warp in range(8):
        flag |= warps[warp]
    return flag


@helper
def make_scores(
    shared: Any, sums: Any, q: Any, k: Any, bias: Any, p: Problem, place: tuple[int, ...]
) -> bool:
    """Into the tile in shared memory, unless none is seen. Says whether any is."""
    batch, top, head, left = place
    is_seen, hidden = int32(0), q.dtype(-math.inf)
    cuda.syncthreads()  # the last tile's readers are done
    for n in range(cuda.threadIdx.x, TILE * TILE, BLOCK):
        term = term_at(bias, p, batch, top + (n >> 6), head, left + (n & 63))
        shared[STAGE + (n >> 6) * PITCH + (n & 63)] = term
        is_seen |= int32(term != hidden)
    is_seen = _in_any_thread(is_seen, cuda.shared.array(8, int32))
    if is_seen:
        queries = by_position(q, p.q, batch, top, head, p.size.position)
        keys = by_position(k, p.k, batch, left, head // p.group, p.keys)
        _multiply(sums, shared, queries, keys, p.size.feature)
        own = own_part(shared)
        for n in unrolled(16):
            term = own[SPOTS[n]]
            own[SPOTS[n]] = term if term == hidden else sums[n] * p.scale + term
    return bool(is_seen)


@helper
def is_dropped(p: Problem, batch: int, query: int, head: int, key: int) -> bool:
    """Whether `dropout_mask`, for [batch, heads, queries, keys], has a 0 there."""
    row = (batch * p.size.head + head) * p.size.position + query
    return fraction_bits(p.stream, row * p.keys + key) < p.threshold


@helper
def dropped_bits(p: Problem, place: tuple[int, ...]) -> int:
    """Bit 4 * i + j is for this thread's row i and column j."""
    (batch, top, head, left), bits = place, 0
    for n in range(16 if p.threshold else 0):
        bits |= is_dropped(p, batch, top + own_row(n >> 2), head, left + own_column(n & 3)) << n
    return int32(bits)


@helper
def corner_of(size: Axes) -> tuple[int, int, int, int]:
    """This block's corner in a result. One with no features still has a block for each tile."""
    rest, across = divmod(cuda.blockIdx.x, max((size.feature + TILE - 1) // TILE, 1))
    rest, down = divmod(rest, (size.position + TILE - 1) // TILE)
    batch, head = divmod(rest, size.head)
    return int32(batch), int32(down * TILE), int32(head), int32(across * TILE)


@helper
def row_number(size: Axes, batch: int, position: int, head: int) -> int:
    """Its number in a dense array."""
    return int32((batch * size.position + position) * size.head + head)


@helper
def has_nan(out: Any, size: Axes) -> int:
    """In this block's tile."""
    (batch, top, head, left), found = corner_of(size), int32(0)
    for n in range(16):
        row, column = top + own_row(n >> 2), left + own_column(n & 3)
        if row < size.position and column < size.feature:
            found |= math.isnan(out[row_number(size, batch, row, head) * size.feature + column])
    return _in_any_thread(found, cuda.shared.array(8, int32))


@helper
def write_tile(out: Any, size: Axes, sums: Any) -> None:
    batch, top, head, left = corner_of(size)
    for n in unrolled(16):
        row, column = top + own_row(n // 4), left + own_column(n % 4)
        if row < size.position and column < size.feature:
            out[row_number(size, batch, row, head) * size.feature + column] = sums[n]
