"""Convolution with one filter for each channel, or with groups too narrow to fill a vector.

A vector holds neighbouring output channels, of different groups. A band of rows is first copied
into a *frame*, where each lane has the source channel that it needs, and where pixels that are a
stride apart lie side by side, padded and aligned:

    frame[row][vector of outputs][channel within a group][position within a stride][pixel]

A *run* is six neighbouring outputs. Up to three taps that are a stride apart share its eight loads.
`threes` has four entries for each such group: its offset in the frame, and where each tap's weights
start, or -1. `phases` has four for each phase: its first row and column, and its range in `threes`.
"""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kernels_cpu.convolution.passes import Cache, Pass
from kernels_cpu.convolution.winograd_transforms import put_some
from kernels_cpu.microkernel import Epilogue, deliver, is_plain
from kernels_cpu.runtime import pool
from kernels_cpu.runtime.kernel import (
    Array,
    Floats,
    Offsets,
    Positions,
    helper,
    kernel,
    own,
    routine,
    share,
)
from kernels_cpu.runtime.simd import (
    LANES,
    Strip,
    fma,
    fma_strip,
    keep_loops_rolled,
    load,
    load_strip,
    peek,
    prefetch,
    shuffle,
    store,
    where,
    zero_strip,
)
from kernels_cpu.runtime.stealing import claim, new_queue
from kernels_cpu.runtime.streaming import LINE, fetch, read

FRAME = 48_000  # elements, so that it stays in the second-level cache
_RUN = 6


class _Sizes(NamedTuple):
    images: int
    source_channels: int
    height: int
    width: int
    channels: int
    out_height: int
    out_width: int
    stride_y: int
    stride_x: int
    step_y: int
    step_x: int
    lines: int  # in an image; a line is one row of each phase
    band: int  # lines
    top: int  # the source row of the first line's frame
    window_height: int
    pixels: int  # for each position within a stride
    depth: int  # source channels in a group
    channel_size: int
    vector_size: int
    row_size: int
    fetched: int  # what to prefetch of the next band with each run


@helper
def _copy_pixels(source: Floats, row: int, x: int, width: int, s: _Sizes, frame: Floats) -> None:
    """From column x on, a stride apart, of the row that starts at pixel `row`."""
    for place in range(0, s.pixels * LANES, LANES):
        start, target = (row + x) * s.channels, place
        for c in range(0, s.channels, LANES):
            value = read(source, start + c, s.channels - c if 0 <= x < width else 0)
            store(frame, target, LANES, value)
            target += s.vector_size
        x += s.stride_x


@routine
def _spread_pixels(
    source: Floats, row: int, left: int, width: int, lanes: Positions, s: _Sizes, frame: Floats
) -> None:
    """The same for wider groups. For each vector of outputs, `lanes` has where its source channels
    start, and then, for each channel within a group, how far on each lane's is."""
    keep_loops_rolled()
    size = (s.depth + 1) * LANES
    for vector in range(len(lanes) // size):
        first, x = peek(lanes, vector * size), left
        for place in range(
            vector * s.vector_size, vector * s.vector_size + s.pixels * LANES, LANES
        ):
            start = (row + x) * s.source_channels + first
            count = s.source_channels - first if 0 <= x < width else 0
            low, high = (
                read(source, start, count),
                load(source, start + LANES, max(count - LANES, 0)),
            )
            for channel in range(s.depth):
                wanted = load(lanes, vector * size + (channel + 1) * LANES, LANES)
                value = where(wanted < LANES, shuffle(low, wanted), shuffle(high, wanted))
                store(frame, place + channel * s.channel_size, LANES, value)
            x += s.stride_x


@helper
def _fill_frame(
    source: Floats, lefts: Offsets, lanes: Positions, s: _Sizes, task: int, frame: Floats
) -> tuple[int, int, int]:
    """Gives the task's image and its range of lines. `lefts` has each position's first column."""
    image, band = divmod(task, -(-s.lines // s.band))
    first, last = band * s.band, min((band + 1) * s.band, s.lines)
    for row in range((last - first - 1) * s.stride_y + s.window_height):
        y = first * s.stride_y + s.top + row
        start, width = (image * s.height + y) * s.width, s.width if 0 <= y < s.height else 0
        for position, x in enumerate(lefts):
            pixels = frame[row * s.row_size + position * s.pixels * LANES :]
            if len(lanes):
                _spread_pixels(source, start, x, width, lanes, s, pixels)
            else:
                _copy_pixels(source, start, x, width, s, pixels)
    return image, first, last


@helper
def _next_band(s: _Sizes, image: int, line: int) -> int:
    return (image * s.height + min(line * s.stride_y, s.height)) * s.width * s.source_channels


@helper
def _add_tap(weight: Floats, place: int, c: int, count: int, pixels: Strip, run: Strip) -> Strip:
    return run if place < 0 else fma_strip(load(weight, place + c, count), pixels, run)


@kernel
def _depthwise_convolve(
    part: int,
    parts: int,
    source: Floats,
    weight: Floats,
    bias: Floats,
    out: Floats,
    lefts: Offsets,
    lanes: Positions,
    threes: Offsets,
    phases: Offsets,
    s: _Sizes,
    epilogue: Epilogue,
    scratch: Floats,
    queue: Offsets,
) -> None:
    """The forward pass or the input gradient. A task is a band of one image."""
    frame, out_step = own(scratch, part, parts), s.step_x * s.channels
    while True:
        task = claim(queue, s.images * -(-s.lines // s.band), part, parts)
        if task < 0:
            return
        image, first, last = _fill_frame(source, lefts, lanes, s, task, frame)
        coming = _next_band(s, image, last)
        for y in range(first, last):
            for phase in range(0, len(phases), 4):
                top, left = y * s.step_y + phases[phase], phases[phase + 1]
                outputs = -((left - s.out_width) // s.step_x) if top < s.out_height else 0
                corner = ((image * s.out_height + top) * s.out_width + left) * s.channels
                for x in range(0, outputs, _RUN):
                    start = (y - first) * s.stride_y * s.row_size + x * LANES
                    for c in range(0, s.channels, LANES):
                        count, run = s.channels - c, zero_strip(frame, _RUN)
                        coming = fetch(source, coming, s.fetched)
                        for i in range(peek(phases, phase + 2), peek(phases, phase + 3), 4):
                            v = load_strip(zero_strip(frame, 8), frame, start + peek(threes, i))
                            run = _add_tap(weight, peek(threes, i + 1), c, count, v[:6], run)
                            run = _add_tap(weight, peek(threes, i + 2), c, count, v[1:7], run)
                            run = _add_tap(weight, peek(threes, i + 3), c, count, v[2:], run)
                        start, target = start + s.vector_size, corner + x * out_step + c
                        for i in range(2 * _RUN, 3 * _RUN):
                            prefetch(out, target + i * out_step)
                        if x + _RUN <= outputs and is_plain(epilogue):
                            put_some(out, target, out_step, count, run)
                            continue
                        for i, total in enumerate(run):
                            if x + i < outputs:
                                deliver(total, out, target + i * out_step, count, bias, c, epilogue)


@helper
def _add_products(sums: Floats, place: int, c: int, v: Strip, run: Strip, room: int) -> None:
    if place >= 0 and room < _RUN:  # leave out what is beyond the edge, which may be infinite
        total = load(sums, place + c, LANES)
        for i in range(_RUN):
            total = fma(run[i], v[i], total) if i < room else total
        store(sums, place + c, LANES, total)
    elif place >= 0:
        some = fma(run[0], v[0], fma(run[1], v[1], run[2] * v[2]))
        more = fma(run[3], v[3], fma(run[4], v[4], run[5] * v[5]))
        store(sums, place + c, LANES, load(sums, place + c, LANES) + (some + more))


@kernel
def _depthwise_correlate(
    part: int,
    parts: int,
    source: Floats,
    dout: Floats,
    out: Floats,
    lefts: Offsets,
    lanes: Positions,
    threes: Offsets,
    s: _Sizes,
    scratch: Floats,
) -> None:
    """The weight gradient. Each part writes its own copy. Bands are summed apart to round less."""
    out, sums, step = own(out, part, parts), own(scratch, part, parts), s.channels
    taps, padded = len(out) // step, -(-step // LANES) * LANES
    frame = sums[taps * padded :]
    out[:] = 0
    first_task, last_task = share(s.images * -(-s.lines // s.band), part, parts)
    for task in range(first_task, last_task):
        image, first, last = _fill_frame(source, lefts, lanes, s, task, frame)
        sums[: taps * padded], coming = 0, _next_band(s, image, last)
        for y in range(first, last):
            for x in range(0, s.out_width, _RUN):
                start, room = (y - first) * s.stride_y * s.row_size + x * LANES, s.out_width - x
                for c in range(0, step, LANES):
                    count, at = step - c, ((image * s.out_height + y) * s.out_width + x) * step + c
                    coming = fetch(source, coming, s.fetched)
                    run = (
                        read(dout, at, count),
                        read(dout, at + step, count if room > 1 else 0),
                        read(dout, at + 2 * step, count if room > 2 else 0),
                        read(dout, at + 3 * step, count if room > 3 else 0),
                        read(dout, at + 4 * step, count if room > 4 else 0),
                        read(dout, at + 5 * step, count if room > 5 else 0),
                    )
                    for i in range(0, len(threes), 4):
                        v = load_strip(zero_strip(frame, 8), frame, start + peek(threes, i))
                        _add_products(sums, peek(threes, i + 1), c, v[:6], run, room)
                        _add_products(sums, peek(threes, i + 2), c, v[1:7], run, room)
                        _add_products(sums, peek(threes, i + 3), c, v[2:], run, room)
                    start += s.vector_size
        for tap in range(taps):
            for c in range(0, step, LANES):
                total = load(out, tap * step + c, step - c) + load(sums, tap * padded + c, LANES)
                store(out, tap * step + c, step - c, total)


def _lanes(job: Pass) -> Array:
    """[vector of outputs, 1 + channel within a group, lane], as `_spread_pixels` reads them."""
    depth, columns = job.source[1] // job.groups, job.out[1] // job.groups
    outputs = np.minimum(np.arange(-(-job.out[1] // LANES) * LANES), job.out[1] - 1)
    firsts = outputs.reshape(-1, 1, LANES) // columns * depth
    distances = firsts - firsts[..., :1] + np.arange(depth)[:, None]
    return np.hstack([firsts, distances]).astype(np.int32)


def is_depthwise(job: Pass) -> bool:
    """Also if panels would be mostly empty, so long as the frame does not outgrow the saving."""
    depth, columns = job.source[1] // job.groups, job.out[1] // job.groups
    widest = LANES // 2 if len(job.down) > 1 else LANES // 2 - 1  # phases slow a direct sweep
    copied = depth * job.down[0].stride * job.across[0].stride  # vectors for each one of outputs
    if job.groups == 1 or columns > widest or (depth > 1 and max(2 * depth, copied) > LANES):
        return False
    return bool(_lanes(job)[:, 1:].max() < 2 * LANES)


def _threes(job: Pass, offset: Callable[[int, int, int], int], tap_size: int) -> list[list[int]]:
    """The tables `threes` and `phases`. `offset` places a channel and two shifts in the frame."""
    depth, stride = job.source[1] // job.groups, job.across[0].stride
    threes: list[int] = []
    phases: list[int] = []
    for ys, xs in itertools.product(job.down, job.across):
        phases += ys.first, xs.first, len(threes)
        for (y, row), channel in itertools.product(
            zip(ys.taps, ys.shifts, strict=True), range(depth)
        ):
            unused = {
                shift: (tap * depth + channel) * tap_size
                for x, shift in zip(xs.taps, xs.shifts, strict=True)
                if (tap := y * job.weight[3] + x) not in job.zero_taps
            }
            while unused:
                first = min(unused)
                threes.append(offset(channel, row, first))
                threes += [unused.pop(first + i * stride, -1) for i in range(3)]
        phases.append(len(threes))
    return [threes, phases]


class Depthwise:
    rounds_once = False

    def __init__(self, job: Pass, correlates: bool = False) -> None:
        (images, columns, *_), down, across = job.out, job.down[0], job.across[0]
        rows = [shift for phase in job.down for shift in phase.shifts] or [0]
        shifts = [shift for phase in job.across for shift in phase.shifts] or [0]
        top, left, window_height = min(rows), min(shifts), max(rows) - min(rows) + 1
        depth, vectors = job.source[1] // job.groups, -(-columns // LANES)
        positions = sorted({(shift - left) % across.stride for shift in shifts})
        pixels = -(-across.outputs // _RUN) * _RUN + (max(shifts) - left) // across.stride
        channel_size = (len(positions) * pixels | 1) * LANES  # odd, to stagger cache sets
        row_size = vectors * depth * channel_size

        def offset(channel: int, row: int, shift: int) -> int:
            pixel, position = divmod(shift - left, across.stride)
            pixel += positions.index(position) * pixels
            return (row - top) * row_size + channel * channel_size + pixel * LANES

        tap_size = vectors * LANES if correlates else columns  # of its sums, or its weights
        tables = [[left + position for position in positions], *_threes(job, offset, tap_size)]
        lefts, threes, phases = (np.array(table, np.int64) for table in tables)
        is_simple = job.source[1] == columns == job.groups
        self._tables = lefts, _lanes(job).ravel()[: 0 if is_simple else None], threes, phases
        self._regrouping = (
            (-1, job.weight[1], job.groups, depth) if job.is_backward and not is_simple else None
        )

        self.copies = job.parts
        most = max(FRAME // row_size, 3 * window_height) // down.stride or 1
        band = -(-down.outputs // max(-(-down.outputs // most), -(-self.copies // images)))
        runs = len(phases) // 4 * down.outputs * -(-across.outputs // _RUN) * vectors
        fetched = -(-math.prod(job.source[1:]) // runs // LINE) * LINE
        self._sizes = _Sizes._make([
            *job.source, *job.out[1:], down.stride, across.stride, down.step, across.step,
            down.outputs, band, top, window_height, pixels, depth, channel_size,
            depth * channel_size, row_size, fetched,
        ])  # fmt: skip
        frame = ((band - 1) * down.stride + window_height) * row_size + 2 * LANES
        self._scratch = frame + math.prod(job.weight[2:]) * depth * tap_size

    def convolve(
        self, source: Array, weight: Array, bias: Array, out: Array, how: Epilogue, cache: Cache
    ) -> None:
        if self._regrouping:  # from [tap, channel, group, filter] to [tap, filter, group, channel]
            weight = weight.reshape(self._regrouping).swapaxes(1, 3).flatten()
        scratch = pool.scratch(self.copies, self._scratch, out.dtype)
        arguments = *self._tables, self._sizes, how, scratch, new_queue(self.copies)
        _depthwise_convolve(self.copies, source, weight, bias, out, *arguments)

    def correlate(self, source: Array, dout: Array, out: Array, how: Epilogue) -> None:
        scratch = pool.scratch(self.copies, self._scratch, out.dtype)
        arguments = *self._tables[:3], self._sizes, scratch
        _depthwise_correlate(self.copies, source, dout, out, *arguments)
