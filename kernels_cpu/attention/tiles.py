"""What the two passes of tiled attention share. `w` is a thread's scratch, which `plan.py` maps.

`z` is the same memory, as floats or as the pairs of `rounding.py`.
"""

from typing import NamedTuple

import numpy as np

from kernels_cpu.attention.plan import Plan
from kernels_cpu.attention.rounding import careful_step, query_factor
from kernels_cpu.microkernel import ROWS, Product, multiply_into
from kernels_cpu.pairing import steps_for
from kernels_cpu.random import fraction_bits, stream_of
from kernels_cpu.runtime.kernel import Floats, Offsets, Packed, Real, helper, subroutine
from kernels_cpu.runtime.pairs import as_floats
from kernels_cpu.runtime.simd import (
    LANES,
    Vector,
    first_lanes,
    keep_loops_rolled,
    lane_bits,
    load,
    load_strip,
    peek,
    prefetch,
    splat,
    store,
    store_strip,
    transpose_square,
    where,
    zero_strip,
)
from kernels_cpu.runtime.streaming import LINE

ROWS_AHEAD = 8  # how far to prefetch: the hardware does not follow rows that are pages apart


class Operand(NamedTuple):
    """[batch, length, heads, features], with these strides and adjacent features.

    A bias has a feature for each key, or none if it is absent.
    """

    data: Floats
    batch: int
    position: int
    head: int
    features: int


class Settings(NamedTuple):
    scale: float
    is_causal: bool
    threshold: int  # a weight is dropped if its random bits are less
    kept: float  # the factor of the others
    stream: int  # of those bits
    is_careful: bool  # terms with a factor of 0 are left out, which only matters if there is a NaN


@helper
def seeded(how: Settings, seed: Offsets) -> Settings:
    """With the stream of this seed, unless that is empty."""
    stream = np.int64(stream_of(seed)) if len(seed) else 0
    return Settings(how.scale, how.is_causal, how.threshold, how.kept, stream, how.is_careful)  # type: ignore[arg-type]


class Rows(NamedTuple):
    """Some of the rows that share a head of keys."""

    batch: int
    head: int
    group: int
    first: int
    size: int


@helper
def rows_from(rows: Rows, start: int, most: int) -> Rows:
    return Rows(rows.batch, rows.head, rows.group, rows.first + start, min(most, rows.size - start))


@helper
def row_start(x: Operand, rows: Rows, r: int) -> int:
    row = rows.first + r
    position, member = (row, 0) if rows.group == 1 else divmod(row, rows.group)
    return rows.batch * x.batch + position * x.position + (rows.head * rows.group + member) * x.head


@helper
def key_start(x: Operand, rows: Rows, key: int) -> int:
    return rows.batch * x.batch + key * x.position + rows.head * x.head


@helper
def keys_seen(keys: int, how: Settings, rows: Rows) -> int:
    """How many the last of the rows may see."""
    return min(keys, (rows.first + rows.size - 1) // rows.group + 1) if how.is_causal else keys


@helper
def seen_in_block(p: Plan, how: Settings, rows: Rows, key: int) -> int:
    """`keys_seen` in the block that starts at `key`, rounded up to whole tiles."""
    seen = keys_seen(p.keys, how, rows) - key
    return min(p.block, p.keys - key, (seen + ROWS - 1) // ROWS * ROWS)


@helper
def times(a: Vector, b: Vector, is_careful: bool) -> Vector:
    return where((a == 0) | (b == 0), 0, a * b) if is_careful else a * b


@helper
def fill(w: Floats, start: int, stop: int, value: Real) -> None:
    for i in range(start, stop, LANES):
        store(w, i, LANES, splat(w, value))


@helper
def reach_of(x: Operand, rows: int) -> int:
    """How far to prefetch: some rows on, or if there are few, to the same row of the next head."""
    return x.head if rows <= 4 * ROWS_AHEAD else ROWS_AHEAD * x.position


@subroutine
def read_keys(w: Floats, at: int, pitch: int, x: Operand, start: int, count: int) -> None:
    keep_loops_rolled()
    ahead, pair = reach_of(x, count), zero_strip(w, 2)
    whole = x.features - x.features % (2 * LANES)
    for i in range(count):
        row = start + i * x.position
        for c in range(0, whole, 2 * LANES):
            prefetch(x.data, row + ahead + c)
            store_strip(w, at + i * pitch + c, load_strip(pair, x.data, row + c))
        for c in range(whole, x.features, LANES):
            prefetch(x.data, row + ahead + c)
            store(w, at + i * pitch + c, LANES, load(x.data, row + c, x.features - c))


@helper
def _whole_squares(rows: Rows, r: int, count: int) -> int:
    """How many columns of the rows from r can be transposed in place, without being staged."""
    return count // LANES * LANES if rows.group == 1 and r + LANES <= rows.size else 0


@subroutine
def read_panel(
    w: Floats, at: int, p: Plan, x: Operand, rows: Rows, column: int, count: int, factor: float
) -> None:
    """`count` columns of the rows, transposed. Spare lanes repeat the last row."""
    keep_loops_rolled()
    pitch, ahead, width = p.stage_pitch, reach_of(x, p.rows), p.width
    for r in range(0, width, LANES):
        whole, start = _whole_squares(rows, r, count), row_start(x, rows, r) + column
        for c in range(0, whole, LANES):
            for i in range(LANES if c % LINE == 0 else 0):
                prefetch(x.data, start + i * x.position + ahead + c)
            transpose_square(x.data, start + c, x.position, w, at + c * width + r, width)
        for i in range(LANES if whole < count else 0):
            start = row_start(x, rows, min(r + i, rows.size - 1)) + column
            for c in range(whole, count, LANES):
                prefetch(x.data, start + ahead + c)
                store(w, i * pitch + c, LANES, load(x.data, start + c, count - c))
        for c in range(whole, count, LANES):
            transpose_square(w, c, pitch, w, at + c * width + r, width)
    for i in range(at, at + count * width if factor != 1 else 0, LANES):
        store(w, i, LANES, load(w, i, LANES) * factor)


@subroutine
def write_panel(
    w: Floats,
    at: int,
    p: Plan,
    out: Operand,
    rows: Rows,
    column: int,
    count: int,
    factor: float,
    accumulates: bool,
) -> bool:
    """The reverse of `read_panel`, which leaves the panel scaled. Says whether it wrote a NaN."""
    keep_loops_rolled()
    pitch, ahead, width, is_nan = p.stage_pitch, reach_of(out, p.rows), p.width, first_lanes(0)
    for r in range(0, rows.size, LANES):
        is_own = first_lanes(rows.size - r)
        for i in range(at + r, at + count * width, width):
            value = load(w, i, LANES) * factor
            store(w, i, LANES, value)
            is_nan |= is_own & (value != value)
        whole = 0 if accumulates else _whole_squares(rows, r, count)
        start = row_start(out, rows, r) + column
        for c in range(0, whole, LANES):
            for i in range(LANES if c % LINE == 0 else 0):
                prefetch(out.data, start + i * out.position + ahead + c)
            transpose_square(w, at + c * width + r, width, out.data, start + c, out.position)
        for c in range(whole, count, LANES):
            transpose_square(w, at + c * width + r, width, w, c, pitch)
        for i in range(min(LANES, rows.size - r) if whole < count else 0):
            start = row_start(out, rows, r + i) + column
            for c in range(whole, count, LANES):
                value = load(w, i * pitch + c, LANES)
                if accumulates:
                    value += load(out.data, start + c, count - c)
                store(out.data, start + c, count - c, value)
    return bool(lane_bits(is_nan))


@subroutine
def multiply(
    z: Packed,
    a: int,
    rows: Offsets,
    steps: Offsets,
    panel: int,
    width: int,
    sums: int,
    accumulates: bool,
    is_careful: bool,
) -> None:
    """The microkernel's product, within the scratch. It may write whole tiles of rows.

    A careful one leaves out terms with a factor of 0, and rounds the rest as the microkernel does.
    """
    keep_loops_rolled()
    w = as_floats(z)
    if not is_careful:
        multiply_into(Product(z[a:], rows, steps, z[panel:], width, w[sums:], accumulates, w[:0]))
        return
    for m in range(len(rows)):
        for j in range(0, width, LANES):
            total, target = splat(w, 0), sums + m * width + j
            for k in range(len(steps)):
                x = splat(z, peek(z, a + peek(rows, m) + peek(steps, k)))
                total = careful_step(z, x, load(z, panel + k * width + j, LANES), total)
            store(w, target, LANES, total + load(w, target, LANES) if accumulates else total)


@helper
def _is_hidden(w: Floats, start: int, stop: int) -> bool:
    for i in range(start, stop, LANES):  # noqa: SIM110 - Numba has no `all` of a generator
        if lane_bits(load(w, i, LANES) != -np.inf):
            return False
    return True


@subroutine
def make_scores(
    z: Packed,
    scores: int,
    queries: int,
    p: Plan,
    how: Settings,
    bias: Operand,
    rows: Rows,
    features: int,
    key: int,
) -> tuple[int, int]:
    """A panel's scores with the block that starts at `key`, and -inf for those that are hidden.

    Gives the range of the block that it made: whole tiles at either end that no row sees are left
    out. The range ends on a whole tile too, unless the block ends first.
    """
    keep_loops_rolled()
    w, first, last, width = as_floats(z), 0, seen_in_block(p, how, rows, key), p.width
    if bias.features and last > 0:
        read_panel(w, p.at.bias, p, bias, rows, key, last, 1.0)
        while first < last and _is_hidden(
            w, p.at.bias + first * width, p.at.bias + min(first + ROWS, last) * width
        ):
            first += ROWS
        while first < last and _is_hidden(
            w, p.at.bias + (last - 1) // ROWS * ROWS * width, p.at.bias + last * width
        ):
            last = (last - 1) // ROWS * ROWS
    if first >= last:
        return 0, 0
    keys, steps = p.block_rows[first:last], p.features[: steps_for(z, features)]
    multiply(z, p.at.keys, keys, steps, queries, width, scores + first * width, False, False)
    if query_factor(z, how.scale) != how.scale:
        for i in range(scores + first * width, scores + last * width, LANES):
            store(w, i, LANES, load(w, i, LANES) * how.scale)
    for i in range(first * width, last * width if bias.features else 0, LANES):
        term = load(w, p.at.bias + i, LANES)
        store(w, scores + i, LANES, where(term == -np.inf, term, load(w, scores + i, LANES) + term))
    for i in range(max(first, rows.first // rows.group + 1 - key), last if how.is_causal else 0):
        earlier = (key + i) * rows.group - rows.first  # rows that come before this key
        for j in range(0, min(earlier, width), LANES):
            at = scores + i * width + j
            store(w, at, LANES, where(first_lanes(earlier - j), -np.inf, load(w, at, LANES)))
    return first, last


@subroutine
def draw_factors(
    w: Floats, p: Plan, how: Settings, rows: Rows, key: int, first: int, last: int
) -> None:
    """A panel of what `dropout_mask` gives for weights of [batch, heads, queries, keys]."""
    stream, queries = np.uint64(how.stream), p.rows // p.group
    for r in range(p.width):
        position, member = divmod(rows.first + r, p.group)
        head = (rows.batch * p.heads + rows.head) * p.group + member
        start = (head * queries + position) * p.keys + key
        for i in range(first, last):
            w[np.uint64(i)] = how.kept * (fraction_bits(stream, start + i) >= how.threshold)
        for i in range(first, last):
            w[np.uint64(p.at.bias + i * p.width + r)] = peek(w, i)
