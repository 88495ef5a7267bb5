"""A few rows times a large matrix, as when a language model decodes one token.

The matrix is read once, where it lies and in order, so the time is that of streaming it from
memory. Each thread has some columns of the result, so no bit depends on their number.
A matrix in half precision is widened as it is read, with the results of a float32 copy.
"""

from kernels_cpu.layout import elements
from kernels_cpu.runtime import pool, threads
from kernels_cpu.runtime.halves import bits_of, load_wide
from kernels_cpu.runtime.kernel import (
    Array,
    Floats,
    Narrow,
    helper,
    kernel,
    own,
    share,
    share_vectors,
)
from kernels_cpu.runtime.simd import (
    LANES,
    Strip,
    fma_strip,
    keep_loops_rolled,
    lane_sum,
    load,
    peek,
    prefetch,
    splat,
    store,
    zero_strip,
)
from kernels_cpu.runtime.streaming import LINE

_STREAMS = 6  # rows of the matrix that `_by_rows` reads side by side
_BLOCK = 16384  # elements of the result that it works on at a time
_AHEAD = 128  # elements that each stream prefetches
_MOST_ROWS = 16  # with more, packing pays
_DEEPEST = 16384  # a longer sum should be cut into pieces, which rounds less
_PAIR = 2 * LANES


@helper
def _pair(x: Narrow, at: int, count: int) -> Strip:
    return load_wide(x, at, count), load_wide(x, at + LANES, max(count - LANES, 0))


@helper
def _store_pair(out: Floats, at: int, count: int, pair: Strip) -> None:
    store(out, at, count, pair[0])
    store(out, at + LANES, max(count - LANES, 0), pair[1])


@helper
def _add_six_rows(
    a: Floats, k: int, depth: int, b: Narrow, at: int, count: int, columns: int,
    sums: Floats, j: int, pitch: int,
) -> None:  # fmt: skip
    """sums[:, j : j + count] += a[:, k : k + 6] @ the six rows of b from `at`."""
    b0, b1 = _pair(b, at, count), _pair(b, at + columns, count)
    b2, b3 = _pair(b, at + 2 * columns, count), _pair(b, at + 3 * columns, count)
    b4, b5 = _pair(b, at + 4 * columns, count), _pair(b, at + 5 * columns, count)
    while k < len(a):
        total = fma_strip(peek(a, k + 1), b1, fma_strip(peek(a, k), b0, zero_strip(a, 2)))
        total = fma_strip(peek(a, k + 3), b3, fma_strip(peek(a, k + 2), b2, total))
        total = fma_strip(peek(a, k + 5), b5, fma_strip(peek(a, k + 4), b4, total))
        _store_pair(sums, j, _PAIR, fma_strip(1, total, _pair(sums, j, _PAIR)))
        k, j = k + depth, j + pitch


@kernel
def _by_rows(
    part: int, parts: int, b: Narrow, a: Floats, bias: Floats, out: Floats, depth: int,
    scratch: Floats,
) -> None:  # fmt: skip
    """out = a @ b + bias, where all are row-major. The bias may be empty.

    A block's sums are in the scratch, where they share no cache line with another thread's.
    """
    keep_loops_rolled()
    rows, columns, whole = len(a) // depth, len(b) // depth, depth - depth % _STREAMS
    sums, (first, last) = own(scratch, part, parts), share_vectors(columns, part, parts)
    blocks = -(-(last - first) * rows // _BLOCK)
    for block in range(blocks):
        left, right = share_vectors(last - first, block, blocks)
        left, width = first + left, right - left
        edge, pitch = width - width % _PAIR, ((width + _PAIR) // LINE + 1 | 1) * LINE
        for j in range(0, rows * pitch, LANES):
            store(sums, j, LANES, splat(sums, 0))
        for k in range(0, whole, _STREAMS):
            start = k * columns + left
            for j in range(0, edge, _PAIR):
                soon = start + j + _AHEAD
                soon += _STREAMS * columns - width if j + _AHEAD >= width else 0
                for i in range(_STREAMS):
                    for line in range(0, _PAIR, LINE):
                        prefetch(b, soon + i * columns + line)
                _add_six_rows(a, k, depth, b, start + j, _PAIR, columns, sums, j, pitch)
            if edge < width:
                rest = width - edge
                _add_six_rows(a, k, depth, b, start + edge, rest, columns, sums, edge, pitch)
        for m in range(rows):
            for j in range(0, width, _PAIR):
                at, count = left + j, width - j
                total = _pair(bias, at, count if len(bias) else 0)
                for k in range(whole, depth):
                    total = fma_strip(a[m * depth + k], _pair(b, k * columns + at, count), total)
                total = fma_strip(1, total, _pair(sums, m * pitch + j, _PAIR))
                _store_pair(out, m * columns + at, count, total)


@helper
def _add_products(
    a: Floats, rows: tuple[int, int], b: Narrow, runs: tuple[int, ...], k: int, count: int,
    sums: tuple[Strip, Strip],
) -> tuple[Strip, Strip]:  # fmt: skip
    four = (
        load_wide(b, runs[0] + k, count), load_wide(b, runs[1] + k, count),
        load_wide(b, runs[2] + k, count), load_wide(b, runs[3] + k, count),
    )  # fmt: skip
    upper, lower = load(a, rows[0] + k, count), load(a, rows[1] + k, count)
    return fma_strip(upper, four, sums[0]), fma_strip(lower, four, sums[1])


@helper
def _store_sums(sums: Strip, bias: Floats, out: Floats, row: int, four: tuple[int, ...]) -> None:
    for i in range(4):
        out[row + four[i]] = lane_sum(sums[i]) + bias[four[i]] if len(bias) else lane_sum(sums[i])


@kernel
def _by_columns(
    part: int, parts: int, b: Narrow, a: Floats, bias: Floats, out: Floats, depth: int
) -> None:
    """As `_by_rows`, for a column-major `b`, such as tied embeddings.

    A tile is two rows by four columns, and one that hangs over an edge repeats the last. Those
    columns lie far apart, since memory serves several streams faster than one.
    """
    rows, columns, whole = len(a) // depth, len(b) // depth, depth - depth % LANES
    first, last = share(columns, part, parts)
    gap, final, pace = -(-(last - first) // 4), last - 1, -(-LANES // ((rows + 1) // 2))
    for n in range(first, first + gap):
        four = n, min(n + gap, final), min(n + 2 * gap, final), min(n + 3 * gap, final)
        runs = four[0] * depth, four[1] * depth, four[2] * depth, four[3] * depth
        soon = _AHEAD + (depth if rows > 2 else 0)  # all the tiles of these columns fetch the next
        for m in range(0, rows, 2):
            below, sums = min(m + 1, rows - 1), (zero_strip(a, 4), zero_strip(a, 4))
            two = m * depth, below * depth
            for k in range(0, whole, LANES):
                for run in runs:
                    prefetch(b, run + soon)
                sums, soon = _add_products(a, two, b, runs, k, LANES, sums), soon + pace
            if whole < depth:
                sums = _add_products(a, two, b, runs, whole, depth - whole, sums)
            _store_sums(sums[0], bias, out, m * columns, four)
            _store_sums(sums[1], bias, out, below * columns, four)


def suits(x: Array, y: Array) -> bool:
    """Whether these kernels should multiply x by a matrix y."""
    (depth, columns), flags = y.shape, y.flags
    is_large = y.size >= 32768 and 64 <= depth <= _DEEPEST and columns >= 64
    return is_large and x.size <= _MOST_ROWS * depth and flags.forc and flags.behaved


def matmul(x: Array, y: Array, bias: Array | None) -> Array:
    depth, columns = y.shape
    out = pool.empty((*x.shape[:-1], columns), x.dtype)
    shift = pool.empty((0,), x.dtype) if bias is None else elements(bias, (0,))
    arrays = bits_of(y.ravel("K")), elements(x, tuple(range(x.ndim))), shift, out.ravel()
    parts = min(threads.parts_for(y.size), columns // (64 if y.flags.c_contiguous else 16))
    if y.flags.c_contiguous:
        room = _BLOCK + x.size // depth * (_PAIR + 4 * LINE)
        _by_rows(parts, *arrays, depth, pool.scratch(parts, room, x.dtype))
    else:
        _by_columns(parts, *arrays, depth)
    return out
