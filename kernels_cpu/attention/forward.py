"""Attention with an online softmax: each row keeps the peak of its scores so far, the total of
their powers and the sum of values that those weigh, and rescales the last two as the peak rises.
"""

import numpy as np

from kernels_cpu.attention.plan import Plan
from kernels_cpu.attention.rounding import pair_along, pair_down, query_factor
from kernels_cpu.attention.tiles import (
    Operand,
    Rows,
    Settings,
    draw_factors,
    fill,
    key_start,
    keys_seen,
    make_scores,
    multiply,
    read_keys,
    read_panel,
    row_start,
    rows_from,
    seeded,
    times,
    write_panel,
)
from kernels_cpu.pairing import steps_for
from kernels_cpu.runtime.elementary import flushed_exp
from kernels_cpu.runtime.kernel import Floats, Offsets, Packed, helper, kernel, own, subroutine
from kernels_cpu.runtime.pairs import as_floats
from kernels_cpu.runtime.simd import (
    LANES,
    fma,
    keep_loops_rolled,
    lane_bits,
    load,
    splat,
    store,
    where,
)
from kernels_cpu.runtime.stealing import claim


@subroutine
def _exponentiate(
    w: Floats, start: int, stop: int, width: int, statistics: int, sums: int, sums_end: int
) -> None:
    """Turn a panel's scores into powers, and bring its statistics and sums to the new peaks."""
    keep_loops_rolled()
    for j in range(0, width, LANES):
        old = peak = load(w, statistics + j, LANES)
        for i in range(start + j, stop, width):
            score = load(w, i, LANES)
            peak = where(score > peak, score, peak)  # never NaN, so what is hidden stays 0
        base, total = where(peak == -np.inf, 0, peak), splat(w, 0)
        for i in range(start + j, stop, width):
            power = flushed_exp(load(w, i, LANES) - base)
            store(w, i, LANES, power)
            total += power
        shrink, at = flushed_exp(old - base), statistics + width + j
        store(w, statistics + j, LANES, peak)
        store(w, at, LANES, fma(load(w, at, LANES), shrink, total))
        if lane_bits((peak > old) & (old > -np.inf)):
            for i in range(sums + j, sums_end, width):
                store(w, i, LANES, where(shrink == 0, 0, load(w, i, LANES) * shrink))


@helper
def _normalize(w: Floats, width: int, statistics: int, sums: int, sums_end: int) -> None:
    for j in range(0, width, LANES):
        peak, total = load(w, statistics + j, LANES), load(w, statistics + width + j, LANES)
        inverse = where(total == 0, 0, 1 / total)
        store(w, statistics + j, LANES, where(peak == -np.inf, 0, peak))
        store(w, statistics + width + j, LANES, inverse)
        for i in range(sums + j, sums_end, width):
            store(w, i, LANES, load(w, i, LANES) * inverse)


@kernel
def attend_tiles(
    part: int,
    parts: int,
    scratch: Packed,
    q: Operand,
    k: Operand,
    v: Operand,
    bias: Operand,
    out: Operand,
    statistics: Operand,
    p: Plan,
    how: Settings,
    seed: Offsets,
    queue: Offsets,
) -> None:
    """A task is a chunk. The last element of `queue` is set if the result has a NaN.

    `statistics` gets each row's peak and the inverse of its total, or zeros if it sees no key.
    """
    keep_loops_rolled()
    z, at, width, chunks = own(scratch, part, parts), p.at, p.width, -(-p.rows // p.chunk)
    w, features, how = as_floats(z), p.features[: v.features], seeded(how, seed)
    while True:
        task = claim(queue, p.batch * p.heads * chunks, part, parts)
        if task < 0:
            return
        pair, start = task // chunks, (chunks - 1 - task % chunks) * p.chunk  # the longest first
        chunk = Rows(pair // p.heads, pair % p.heads, p.group, start, min(p.chunk, p.rows - start))
        for r in range(0, chunk.size, width):
            rows, peaks = rows_from(chunk, r, width), at.statistics + r * LANES
            queries = at.queries + r * p.depth
            read_panel(w, queries, p, q, rows, 0, q.features, query_factor(z, how.scale))
            pair_down(z, queries, width, q.features, width, queries)
            fill(w, at.sums + r * p.depth, at.sums + (r + width) * p.depth, 0.0)
            fill(w, peaks, peaks + width, -np.inf)
            fill(w, peaks + width, peaks + 2 * width, 0.0)
        for key in range(0, keys_seen(p.keys, how, chunk), p.block):
            count = min(p.block, p.keys - key)
            read_keys(w, at.keys, p.pitch, k, key_start(k, chunk, key), count)
            read_keys(w, at.values, p.pitch, v, key_start(v, chunk, key), count)
            pair_along(z, at.keys, p.pitch, count, k.features)
            pair_down(z, at.values, p.pitch, count, v.features, at.values)
            for r in range(0, chunk.size, width):
                rows, sums = rows_from(chunk, r, width), at.sums + r * p.depth
                first, last = make_scores(
                    z, at.scores, at.queries + r * p.depth, p, how, bias, rows, q.features, key
                )
                if first == last:
                    continue
                top, bottom = at.scores + first * width, at.scores + last * width
                peaks = at.statistics + r * LANES
                _exponentiate(w, top, bottom, width, peaks, sums, sums + v.features * width)
                if how.threshold:
                    draw_factors(w, p, how, rows, key, first, last)
                    for i in range(top, bottom, LANES):
                        factor = load(w, at.bias + i - at.scores, LANES)
                        store(w, i, LANES, times(load(w, i, LANES), factor, how.is_careful))
                pair_down(z, top, width, last - first, width, top)
                keys = p.block_rows[steps_for(z, first) : steps_for(z, last)]
                multiply(z, at.values, features, keys, top, width, sums, True, how.is_careful)
        for r in range(0, chunk.size, width):
            rows, sums = rows_from(chunk, r, width), at.sums + r * p.depth
            _normalize(w, width, at.statistics + r * LANES, sums, sums + v.features * width)
            for i in range(rows.size):
                peak, target = at.statistics + r * LANES + i, row_start(statistics, rows, i)
                statistics.data[target], statistics.data[target + 1] = w[peak], w[peak + width]
            if write_panel(w, sums, p, out, rows, 0, v.features, 1.0, False):
                queue[-1] = 1
