"""The gradients of attention. Each tile's weights are made again, from the rows' statistics.

With P for the weights and delta = sum(dout * out) for each row:

    dscores = P * (dout @ v.T - delta)    dq = dscores @ k    dk = dscores.T @ q    dv = P.T @ dout
"""

from typing import NamedTuple

from kernels_cpu.attention.plan import Plan
from kernels_cpu.attention.rounding import as_multiplied, pair_along, pair_down, query_factor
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
    reach_of,
    read_keys,
    read_panel,
    row_start,
    rows_from,
    seeded,
    seen_in_block,
    times,
    write_panel,
)
from kernels_cpu.pairing import steps_for
from kernels_cpu.runtime.elementary import flushed_exp
from kernels_cpu.runtime.kernel import Floats, Offsets, Packed, kernel, own, share, subroutine
from kernels_cpu.runtime.pairs import as_floats
from kernels_cpu.runtime.simd import (
    LANES,
    first_lanes,
    fma,
    keep_loops_rolled,
    lane_bits,
    load,
    prefetch,
    splat,
    store,
    where,
)
from kernels_cpu.runtime.stealing import claim


class Inputs(NamedTuple):
    dout: Operand
    q: Operand
    k: Operand
    v: Operand
    bias: Operand
    out: Operand
    statistics: Operand


@subroutine
def _read_strips(z: Packed, at: int, p: Plan, x: Operand, chunk: Rows, factor: float) -> None:
    keep_loops_rolled()
    for r in range(chunk.size):
        start = row_start(x, chunk, r)
        for left in range(0, x.features, p.strip):
            target = at + left * p.chunk + r * p.strip
            for c in range(0, p.strip, LANES):
                value = load(x.data, start + left + c, max(x.features - left - c, 0))
                store(as_floats(z), target + c, LANES, value * factor)
    for strip in range(at, at + x.features * p.chunk, p.strip * p.chunk):
        pair_down(z, strip, p.strip, chunk.size, p.strip, strip)


@subroutine
def _write_strips(
    w: Floats, at: int, p: Plan, out: Operand, start: int, count: int, accumulates: bool
) -> bool:
    """A block's gradient. Says whether it wrote a NaN."""
    keep_loops_rolled()
    is_nan, ahead = first_lanes(0), reach_of(out, count)
    for i in range(count):
        row = start + i * out.position
        for left in range(0, out.features, p.strip):
            source = at + left * p.block + i * p.strip - left
            prefetch(out.data, row + ahead + left)
            for c in range(left, min(left + p.strip, out.features), LANES):
                rest = out.features - c
                total = load(w, source + c, rest)
                if accumulates:
                    total += load(out.data, row + c, rest)
                store(out.data, row + c, rest, total)
                is_nan |= total != total
    return bool(lane_bits(is_nan))


@subroutine
def _read_chunk(z: Packed, p: Plan, how: Settings, x: Inputs, chunk: Rows) -> None:
    keep_loops_rolled()
    w, at, width = as_floats(z), p.at, p.width
    for r in range(0, chunk.size, width):
        rows, panel = rows_from(chunk, r, width), r * p.depth
        read_panel(w, at.queries + panel, p, x.q, rows, 0, x.q.features, query_factor(z, how.scale))
        read_panel(w, at.douts + panel, p, x.dout, rows, 0, x.v.features, 1.0)
        read_panel(w, at.sums + panel, p, x.out, rows, 0, x.v.features, 1.0)
        for i in range(width):
            peak = at.statistics + r * LANES + i
            source = row_start(x.statistics, rows, min(i, rows.size - 1))
            w[peak], w[peak + width] = x.statistics.data[source], x.statistics.data[source + 1]
        for j in range(0, width, LANES):
            delta = splat(w, 0)  # in the microkernel's order, so that a lone key's terms cancel
            for i in range(panel + j, panel + x.v.features * width, width):
                dout, out = load(w, at.douts + i, LANES), load(w, at.sums + i, LANES)
                dout = as_multiplied(z, dout)
                delta = fma(where(out == 0, 0, dout), where(dout == 0, 0, out), delta)
            store(w, at.statistics + r * LANES + 2 * width + j, LANES, delta)
        fill(w, at.sums + panel, at.sums + panel + width * p.depth, 0.0)
        pair_down(z, at.queries + panel, width, x.q.features, width, at.queries + panel)
        pair_down(z, at.douts + panel, width, x.v.features, width, at.douts + panel)
    _read_strips(z, at.query_rows, p, x.q, chunk, how.scale)
    _read_strips(z, at.dout_rows, p, x.dout, chunk, 1.0)


@subroutine
def _differentiate(
    w: Floats, p: Plan, how: Settings, panel: int, statistics: int, first: int, last: int
) -> None:
    """Turn scores into weights, and the weights' gradient into that of the scores."""
    keep_loops_rolled()
    width, scores, dscores = p.width, p.at.scores + panel, p.at.dscores + panel
    for j in range(0, width, LANES):
        peak, inverse = load(w, statistics + j, LANES), load(w, statistics + width + j, LANES)
        delta = load(w, statistics + 2 * width + j, LANES)
        for i in range(first * width + j, last * width, width):
            weight = times(flushed_exp(load(w, scores + i, LANES) - peak), inverse, how.is_careful)
            used, dweight = weight, load(w, dscores + i, LANES)
            if how.threshold:
                factor = load(w, p.at.bias + i, LANES)
                used = times(weight, factor, how.is_careful)
                dweight = times(dweight, factor, how.is_careful)
            store(w, scores + i, LANES, used)
            store(w, dscores + i, LANES, times(weight, dweight - delta, how.is_careful))


@subroutine
def _band(
    z: Packed, p: Plan, how: Settings, x: Inputs, dbias: Operand, chunk: Rows, top: int, key: int,
    keys_down: int,
) -> None:  # fmt: skip
    """Add the terms of one block and the band of rows from `top`.

    At `keys_down` is the block, packed for a sum over its keys.
    """
    keep_loops_rolled()
    at, width, band, careful = p.at, p.width, rows_from(chunk, top, p.band), how.is_careful
    w, count = as_floats(z), seen_in_block(p, how, band, key)
    low, high = count, 0
    for r in range(top, top + band.size if count > 0 else 0, width):
        rows, own_panel = rows_from(chunk, r, width), r * p.depth
        panel = p.band_lanes[steps_for(z, r - top)]
        scores, dscores = at.scores + panel, at.dscores + panel
        first, last = make_scores(
            z, scores, at.queries + own_panel, p, how, x.bias, rows, x.q.features, key
        )
        if first < last:
            low, high = min(low, first), max(high, last)
            keys, grads = p.block_rows[first:last], dscores + first * width
            steps = p.features[: steps_for(z, x.v.features)]
            multiply(z, at.values, keys, steps, at.douts + own_panel, width, grads, False, careful)
            if how.threshold:
                draw_factors(w, p, how, rows, key, first, last)
            _differentiate(w, p, how, panel, at.statistics + r * LANES, first, last)
            features, sums = p.features[: x.q.features], at.sums + own_panel
            steps = p.block_rows[steps_for(z, first) : steps_for(z, last)]
            grads = pair_down(z, grads, width, last - first, width, at.bias)
            multiply(z, keys_down, features, steps, grads, width, sums, True, careful)
        for start in scores, dscores:
            fill(w, start, start + first * width, 0.0)
            fill(w, start + last * width, start + count * width, 0.0)
        if dbias.features and first < last:
            write_panel(w, dscores, p, dbias, rows, key, last, 1.0, True)
        pair_along(z, scores, width, 1, count * width)
        pair_along(z, dscores, width, 1, count * width)
    keys, lanes = p.panel_rows[low:high], p.band_lanes[: steps_for(z, band.size)]
    for left, right, sums, size in (
        (at.dscores, at.query_rows, at.dkeys, x.q.features),
        (at.scores, at.dout_rows, at.dvalues, x.v.features),
    ):
        for c in range(0, size if low < high else 0, p.strip):
            strip = right + c * p.chunk + steps_for(z, top) * p.strip
            target = sums + c * p.block + low * p.strip
            multiply(z, left, keys, lanes, strip, p.strip, target, True, careful)


@kernel
def attend_tiles_grad(
    part: int,
    parts: int,
    scratch: Packed,
    x: Inputs,
    dq: Operand,
    dk: Operand,
    dv: Operand,
    dbias: Operand,
    bias_step: int,
    p: Plan,
    how: Settings,
    seed: Offsets,
    queue: Offsets,
) -> None:
    """A task is one of `p.copies` shares of a head's chunks, and has a copy of its dk and dv.

    The copies lie one after another, as more of the batch. `dbias` is added to, and each part has
    its own, `bias_step` after the last. Shares are then fixed, so that each sum has one order. The
    last element of `queue` is set if a result has a NaN.
    """
    keep_loops_rolled()
    z, at, how = own(scratch, part, parts), p.at, seeded(how, seed)
    own_dbias = Operand(
        dbias.data[part * bias_step :], dbias.batch, dbias.position, dbias.head, dbias.features
    )
    w, tasks = as_floats(z), p.batch * p.heads * p.copies
    task, last = share(tasks, part, parts)
    while True:
        task = task if bias_step else claim(queue, tasks, part, parts)
        if task < 0 or (bias_step and task == last):
            return
        pair, copy = divmod(task, p.copies)
        batch, head = divmod(pair, p.heads)
        home = Rows(copy * p.batch + batch, head, p.group, 0, 0)
        written = 0  # keys whose gradients have been begun
        for start in range(copy * p.chunk, p.rows, p.copies * p.chunk):
            chunk = Rows(batch, head, p.group, start, min(p.chunk, p.rows - start))
            _read_chunk(z, p, how, x, chunk)
            for key in range(0, keys_seen(p.keys, how, chunk), p.block):
                count = min(p.block, p.keys - key)
                read_keys(w, at.keys, p.pitch, x.k, key_start(x.k, chunk, key), count)
                read_keys(w, at.values, p.pitch, x.v, key_start(x.v, chunk, key), count)
                down = pair_down(z, at.keys, p.pitch, count, x.k.features, at.paired_keys)
                pair_along(z, at.keys, p.pitch, count, x.k.features)
                pair_along(z, at.values, p.pitch, count, x.v.features)
                fill(w, at.dkeys, at.end, 0.0)
                for top in range(0, chunk.size, p.band):
                    _band(z, p, how, x, own_dbias, chunk, top, key, down)
                for sums, grad in (at.dkeys, dk), (at.dvalues, dv):
                    first = key_start(grad, home, key)
                    if _write_strips(w, sums, p, grad, first, count, key < written):
                        queue[-1] = 1
                written = max(written, key + count)
            for r in range(0, chunk.size, p.width):
                rows, sums = rows_from(chunk, r, p.width), at.sums + r * p.depth
                if write_panel(w, sums, p, dq, rows, 0, dq.features, how.scale, False):
                    queue[-1] = 1
        fill(w, at.dkeys, at.end if written < p.keys else 0, 0.0)
        for key in range(written, p.keys, p.block):  # which no query sees
            for grad in dk, dv:
                count = min(p.block, p.keys - key)
                _write_strips(w, at.dkeys, p, grad, key_start(grad, home, key), count, False)
        task += 1
