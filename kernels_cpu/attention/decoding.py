"""Attention for too few queries to fill a vector's lanes. Keys and values are read in place."""

from typing import NamedTuple

import numpy as np

from kernels_cpu.attention.tiles import ROWS_AHEAD, Operand, Rows, key_start, row_start
from kernels_cpu.runtime.elementary import flushed_exp
from kernels_cpu.runtime.kernel import Floats, Real, helper, kernel, own, share
from kernels_cpu.runtime.simd import (
    LANES,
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

_BLOCK = 256  # keys whose values are summed apart, which rounds less


class Sizes(NamedTuple):
    batch: int
    heads: int  # of keys
    group: int
    rows: int
    keys: int


@helper
def _score(w: Floats, k: Operand, start: int) -> float:
    """The query is at the start of `w`."""
    total = splat(w, 0)
    for c in range(0, k.features, LANES):
        prefetch(k.data, start + ROWS_AHEAD * k.position + c)
        total = fma(load(w, c, LANES), load(k.data, start + c, k.features - c), total)
    return lane_sum(total)  # type: ignore[no-any-return]


@helper
def _softmax(w: Floats, start: int, stop: int) -> tuple[float, float]:
    """Turn scores into powers. Gives their peak, and the inverse of their total."""
    peaks = splat(w, -np.inf)
    for i in range(start, stop, LANES):
        score = load(w, i, LANES)
        peaks = where(first_lanes(stop - i) & (score > peaks), score, peaks)
    peak, totals = lane_max(where(splat(w, lane_max(peaks)) == -np.inf, 0, peaks)), splat(w, 0)
    for i in range(start, stop, LANES):
        power = where(first_lanes(stop - i), flushed_exp(load(w, i, stop - i) - peak), 0)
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
    sizes: Sizes,
    scale: Real,
    is_causal: bool,
) -> None:
    """A task is one row. The scratch holds a query or its sums, and then a score for each key."""
    keep_loops_rolled()
    batch, heads, group, rows, keys = sizes
    w, scores = own(scratch, part, parts), -(-max(q.features, v.features) // LANES) * LANES
    for task in range(*share(batch * heads * rows, part, parts)):
        row = Rows(task // rows // heads, task // rows % heads, group, task % rows, 1)
        count = min(keys, row.first // group + 1) if is_causal else keys
        query, terms, target = row_start(q, row, 0), row_start(bias, row, 0), row_start(out, row, 0)
        for c in range(0, q.features, LANES):
            store(w, c, LANES, load(q.data, query + c, q.features - c) * scale)
        for key in range(count):
            score = peek(bias.data, terms + key) if bias.features else np.float32(0)
            if score != -np.inf:
                score += _score(w, k, key_start(k, row, key))
            w[np.uint64(scores + key)] = score
        peak, inverse = _softmax(w, scores, scores + count)
        statistics.data[row_start(statistics, row, 0)] = peak
        statistics.data[row_start(statistics, row, 0) + 1] = inverse
        for c in range(0, v.features, LANES):
            store(w, c, LANES, splat(w, 0))
        for first in range(0, count, _BLOCK):
            for key in range(first, min(first + _BLOCK, count)):
                weight, start = peek(w, scores + key), key_start(v, row, key)
                for c in range(0, v.features if weight else 0, LANES):
                    prefetch(v.data, start + ROWS_AHEAD * v.position + c)
                    value = load(v.data, start + c, v.features - c)
                    store(w, c, LANES, fma(value, weight, load(w, c, LANES)))
            for c in range(0, v.features, LANES):
                rest = v.features - c
                earlier = load(out.data, target + c, rest if first else 0)
                store(out.data, target + c, rest, fma(load(w, c, LANES), inverse, earlier))
                store(w, c, LANES, splat(w, 0))
