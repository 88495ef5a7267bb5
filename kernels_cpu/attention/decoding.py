"""Attention for too few queries to fill a vector's lanes. Keys and values are read in place."""

from typing import NamedTuple

import numpy as np

from kernels_cpu.attention.tiles import ROWS_AHEAD, Operand, Rows, fill, key_start, row_start
from kernels_cpu.runtime.elementary import flushed_exp
from kernels_cpu.runtime.kernel import Floats, Real, helper, kernel, own, share
from kernels_cpu.runtime.simd import (
    LANES,
    Vector,
    first_lanes,
    fma,
    keep_loops_rolled,
    lane_max,
    lane_sum,
    load,
    peek,
    prefetch,
    splat,
    store,
    where,
)

BUNDLE = 16  # rows that go through the keys together, since heads often lie side by side
_BLOCK = 32  # keys that each of them takes in its turn


class Sizes(NamedTuple):
    batch: int
    heads: int  # of keys
    group: int
    rows: int
    keys: int
    sums: int  # in a row's scratch: room for its query and later its sums, which its scores follow
    slot: int  # the length of that scratch


@helper
def _row(s: Sizes, task: int) -> Rows:
    pair, row = divmod(task, s.rows)
    return Rows(pair // s.heads, pair % s.heads, s.group, row, 1)


@helper
def _read(x: Operand, offset: int, count: int) -> Vector:
    prefetch(x.data, offset + ROWS_AHEAD * x.position)
    return load(x.data, offset, count)


@helper
def _others(x: Operand, start: int, keys: int) -> tuple[int, int, int]:
    """Where the next three keys start. If there are fewer, the last is repeated."""
    last, step = start + (keys - 1) * x.position, x.position
    return min(start + step, last), min(start + 2 * step, last), min(start + 3 * step, last)


@helper
def _four_scores(w: Floats, at: int, k: Operand, start: int, keys: int) -> None:
    """With the query at the start of `w`."""
    second, third, fourth = _others(k, start, keys)
    a = b = c = d = splat(w, 0)
    for i in range(0, k.features, LANES):
        query, rest = load(w, i, LANES), k.features - i
        a = fma(query, _read(k, start + i, rest), a)
        b = fma(query, _read(k, second + i, rest), b)
        c = fma(query, _read(k, third + i, rest), c)
        d = fma(query, _read(k, fourth + i, rest), d)
    for j, total in enumerate((a, b, c, d)):
        w[np.uint64(at + j)] = lane_sum(total)


@helper
def _add_four_values(w: Floats, at: int, v: Operand, start: int, keys: int) -> None:
    """To the sums at the start of `w`. A value whose weight is 0 is not read."""
    second, third, fourth = _others(v, start, keys)
    a, b, c, d = peek(w, at), peek(w, at + 1), peek(w, at + 2), peek(w, at + 3)
    for i in range(0, v.features if a or b or c or d else 0, LANES):
        total, rest = load(w, i, LANES), v.features - i
        total = fma(_read(v, start + i, rest if a else 0), a, total)
        total = fma(_read(v, second + i, rest if b else 0), b, total)
        total = fma(_read(v, third + i, rest if c else 0), c, total)
        store(w, i, LANES, fma(_read(v, fourth + i, rest if d else 0), d, total))


@helper
def _mask(w: Floats, s: Sizes, bias: Operand, start: int, seen: int) -> None:
    """Add the bias, and hide all but the first keys, up to the end of a vector."""
    for key in range(0, s.keys, LANES):
        score = load(w, s.sums + key, LANES)
        if bias.features:
            term = load(bias.data, start + key, s.keys - key)
            score = where(term == -np.inf, term, score + term)
        store(w, s.sums + key, LANES, where(first_lanes(max(seen - key, 0)), score, -np.inf))


@helper
def _softmax(w: Floats, start: int, stop: int) -> tuple[float, float]:
    """Turn scores into powers. Gives their peak, and the inverse of their total."""
    peaks = splat(w, -np.inf)
    for i in range(start, stop, LANES):
        score = load(w, i, LANES)
        peaks = where(score > peaks, score, peaks)
    peak, totals = lane_max(where(splat(w, lane_max(peaks)) == -np.inf, 0, peaks)), splat(w, 0)
    for i in range(start, stop, LANES):
        power = flushed_exp(load(w, i, LANES) - peak)
        store(w, i, LANES, power)
        totals += power
    return peak, 1 / lane_sum(totals) if lane_sum(totals) else 0.0


@kernel
def attend_rows(
    part: int,
    parts: int,
    scratch: Floats,
    q: Operand,
    k: Operand,
    v: Operand,
    bias: Operand,
    out: Operand,
    statistics: Operand,
    s: Sizes,
    scale: Real,
    is_causal: bool,
) -> None:
    """A task is one row. `statistics` is as `attend_tiles` gives it."""
    keep_loops_rolled()
    slots = own(scratch, part, parts)
    first, last = share(s.batch * s.heads * s.rows, part, parts)
    for top in range(first, last, BUNDLE):
        size = min(BUNDLE, last - top)
        for i in range(size):
            query = row_start(q, _row(s, top + i), 0)
            for c in range(0, q.features, LANES):
                store(slots, i * s.slot + c, LANES, load(q.data, query + c, q.features - c) * scale)
        for block in range(0, s.keys, _BLOCK):
            for i in range(size):
                w, row = slots[i * s.slot :], _row(s, top + i)
                for key in range(block, min(block + _BLOCK, s.keys), 4):
                    _four_scores(w, s.sums + key, k, key_start(k, row, key), s.keys - key)
        for i in range(size):
            w, row = slots[i * s.slot :], _row(s, top + i)
            seen = min(s.keys, row.first // s.group + 1) if is_causal else s.keys
            _mask(w, s, bias, row_start(bias, row, 0), seen)
            at = row_start(statistics, row, 0)
            statistics.data[at], statistics.data[at + 1] = _softmax(w, s.sums, s.sums + s.keys)
        for block in range(0, s.keys, _BLOCK):
            for i in range(size):
                w, row = slots[i * s.slot :], _row(s, top + i)
                fill(w, 0, s.sums, 0.0)
                for key in range(block, min(block + _BLOCK, s.keys), 4):
                    _add_four_values(w, s.sums + key, v, key_start(v, row, key), s.keys - key)
                at = row_start(out, row, 0)
                inverse = peek(statistics.data, row_start(statistics, row, 0) + 1)
                for c in range(0, v.features, LANES):
                    rest = v.features - c
                    earlier = load(out.data, at + c, rest) if block else splat(w, 0)
                    store(out.data, at + c, rest, fma(load(w, c, LANES), inverse, earlier))
