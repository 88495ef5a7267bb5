"""Convolution with one filter for each channel, or with groups too narrow to fill a vector.

A vector holds the outputs of as many whole groups as fit. The source is read where it lies. If a
group has several channels, each is a pass of its own, and a shuffle gives every lane its group's.

A *run* is some neighbouring outputs. Up to three taps that are a stride apart share its loads.
`threes` has six entries for each such set: its first tap's row and column in the window, its
channel within a group, and where each tap's weights start, or -1. `phases` has four for each
phase: its first row and column, and its range in `threes`.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.tuple import tuple_setitem

from kernels_cpu.convolution.passes import Cache, Pass
from kernels_cpu.convolution.winograd_transforms import put_some
from kernels_cpu.layout import CHANNELS_LAST, elements
from kernels_cpu.microkernel import Epilogue, deliver, is_plain
from kernels_cpu.runtime import pool
from kernels_cpu.runtime.kernel import Array, Floats, Offsets, Positions, helper, kernel, own, share
from kernels_cpu.runtime.simd import (
    LANES,
    REGISTERS,
    Strip,
    fma,
    fma_strip,
    load,
    peek,
    shuffle,
    store,
    zero_strip,
)
from kernels_cpu.runtime.stealing import claim, new_queue
from kernels_cpu.runtime.streaming import AHEAD, LINE, fetch

BAND_PIXELS = 512  # of a task
_RUN = 8 if REGISTERS == 32 else 6
_SPAN = _RUN + 2
_THREE = 6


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
    vectors: int  # for one pixel
    source_lanes: int  # channels that a vector reads
    lanes: int  # and writes
    source_lead: int  # from a line's own row of the source to where prefetching is
    source_fetched: int  # what to prefetch with each run
    fetched: int  # the same, of the outputs


@helper
def _load_pixels(
    pixels: Strip, images: Floats, start: int, step: int, count: int, columns: tuple[int, int, int]
) -> Strip:
    """Into a strip of zeros. `columns` is the first pixel's, their stride, and the width."""
    x, stride, width = columns
    if x >= 0 and x + (len(pixels) - 1) * stride < width and count >= LANES:
        for i in range(len(pixels)):
            pixels = tuple_setitem(pixels, i, load(images, start + i * step, LANES))
        return pixels
    for i in range(len(pixels)):
        if np.uint64(x + i * stride) < np.uint64(width):
            pixels = tuple_setitem(pixels, i, load(images, start + i * step, count))
    return pixels


@helper
def _span(
    source: Floats, lanes: Positions, s: _Sizes, row: int, x: int, vector: int, channel: int
) -> Strip:
    """What three taps read for a run, from column x of a row that counts through the batch."""
    first, step = vector * s.source_lanes, s.stride_x * s.source_channels
    start, count = (row * s.width + x) * s.source_channels + first, s.source_channels - first
    columns = x, s.stride_x, s.width
    pixels = _load_pixels(zero_strip(source, _SPAN), source, start, step, count, columns)
    if len(lanes):
        wanted = load(lanes, channel * LANES, LANES)
        for i in range(_SPAN):
            pixels = tuple_setitem(pixels, i, shuffle(pixels[i], wanted))
    return pixels


@helper
def _band(s: _Sizes, task: int) -> tuple[int, int, int]:
    """A task's image and its range of lines."""
    image, band = divmod(task, -(-s.lines // s.band))
    return image, band * s.band, min((band + 1) * s.band, s.lines)


@helper
def _next_rows(s: _Sizes, image: int, y: int) -> tuple[int, int]:
    """Where to start prefetching during a line, in the source and in the outputs."""
    source = (image * s.height + y * s.stride_y) * s.width * s.source_channels + s.source_lead
    out = (image * s.out_height + y * s.step_y) * s.out_width * s.channels
    return source, out + (s.step_y * s.out_width if s.lines > 1 else 2 * _RUN) * s.channels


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
    lanes: Positions,
    threes: Offsets,
    phases: Offsets,
    s: _Sizes,
    epilogue: Epilogue,
    queue: Offsets,
) -> None:
    """The forward pass or the input gradient. A task is a band of one image."""
    out_step = s.step_x * s.channels
    while True:
        task = claim(queue, s.images * -(-s.lines // s.band), part, parts)
        if task < 0:
            return
        image, first, last = _band(s, task)
        for y in range(first, last):
            coming, soon = _next_rows(s, image, y)
            for phase in range(0, len(phases), 4):
                top, left = y * s.step_y + phases[phase], phases[phase + 1]
                outputs = -((left - s.out_width) // s.step_x) if top < s.out_height else 0
                corner = ((image * s.out_height + top) * s.out_width + left) * s.channels
                for x in range(0, outputs, _RUN):
                    for vector in range(s.vectors):
                        coming = fetch(source, coming, s.source_fetched)
                        soon, c = fetch(out, soon, s.fetched), vector * s.lanes
                        count, run = min(s.lanes, s.channels - c), zero_strip(out, _RUN)
                        for i in range(peek(phases, phase + 2), peek(phases, phase + 3), _THREE):
                            row = y * s.stride_y + peek(threes, i)
                            if not 0 <= row < s.height:
                                continue
                            row, column = (
                                image * s.height + row,
                                x * s.stride_x + peek(threes, i + 1),
                            )
                            v = _span(source, lanes, s, row, column, vector, peek(threes, i + 2))
                            run = fma_strip(
                                load(weight, peek(threes, i + 3) + c, count), v[:-2], run
                            )
                            run = _add_tap(weight, peek(threes, i + 4), c, count, v[1:-1], run)
                            run = _add_tap(weight, peek(threes, i + 5), c, count, v[2:], run)
                        target = corner + x * out_step + c
                        if x + _RUN <= outputs and is_plain(epilogue):
                            put_some(out, target, out_step, count, run)
                            continue
                        for i, total in enumerate(run):
                            if x + i < outputs:
                                deliver(total, out, target + i * out_step, count, bias, c, epilogue)


@helper
def _add_products(sums: Floats, place: int, c: int, v: Strip, run: Strip, room: int) -> None:
    if place < 0:
        return
    even, odd = fma(run[0], v[0], load(sums, place + c, LANES)), zero_strip(sums, 1)[0]
    if room < _RUN:  # leave out what is beyond the edge, which may be infinite
        for i in range(1, _RUN):
            odd = fma(run[i], v[i], odd) if i < room else odd
    else:
        odd = run[1] * v[1]
        for i in range(2, _RUN, 2):
            even, odd = fma(run[i], v[i], even), fma(run[i + 1], v[i + 1], odd)
    store(sums, place + c, LANES, even + odd)


@kernel
def _depthwise_correlate(
    part: int,
    parts: int,
    source: Floats,
    dout: Floats,
    out: Floats,
    lanes: Positions,
    threes: Offsets,
    s: _Sizes,
    scratch: Floats,
) -> None:
    """The weight gradient. Each part writes its own copy. Bands are summed apart to round less."""
    out, sums, step = own(out, part, parts), own(scratch, part, parts), s.channels
    taps = len(out) // step
    out[:] = 0
    first_task, last_task = share(s.images * -(-s.lines // s.band), part, parts)
    for task in range(first_task, last_task):
        image, first, last = _band(s, task)
        sums[: taps * s.vectors * LANES] = 0
        for y in range(first, last):
            coming, soon = _next_rows(s, image, y)
            for x in range(0, s.out_width, _RUN):
                corner, room = (
                    ((image * s.out_height + y) * s.out_width + x) * step,
                    s.out_width - x,
                )
                for vector in range(s.vectors):
                    coming = fetch(source, coming, s.source_fetched)
                    soon, c = fetch(dout, soon, s.fetched), vector * s.lanes
                    run = zero_strip(dout, _RUN)
                    run = _load_pixels(run, dout, corner + c, step, step - c, (0, 1, room))
                    for i in range(0, len(threes), _THREE):
                        row = y * s.stride_y + peek(threes, i)
                        if not 0 <= row < s.height:
                            continue
                        row, column = image * s.height + row, x * s.stride_x + peek(threes, i + 1)
                        v = _span(source, lanes, s, row, column, vector, peek(threes, i + 2))
                        _add_products(sums, peek(threes, i + 3), vector * LANES, v[:-2], run, room)
                        _add_products(sums, peek(threes, i + 4), vector * LANES, v[1:-1], run, room)
                        _add_products(sums, peek(threes, i + 5), vector * LANES, v[2:], run, room)
        for tap in range(taps):
            for vector in range(s.vectors):
                c, total = vector * s.lanes, load(sums, (tap * s.vectors + vector) * LANES, LANES)
                count = min(s.lanes, step - c)
                store(out, tap * step + c, count, load(out, tap * step + c, count) + total)


def _groups_in_vector(job: Pass) -> int:
    return min(LANES * job.groups // max(job.source[1], job.out[1]), job.groups)


def depthwise_cost(job: Pass) -> float:
    if _groups_in_vector(job) < 2:
        return math.inf
    terms = job.products * job.source[1] // job.groups
    pixels = math.prod(job.out) // job.out[1]
    return (1.5 * terms + 20 * pixels) * -(-job.groups // _groups_in_vector(job))


def _threes(job: Pass, tap_size: int) -> tuple[Array, Array]:
    """The tables `threes` and `phases`."""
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
                threes += row, first, channel
                threes += [unused.pop(first + i * stride, -1) for i in range(3)]
        phases.append(len(threes))
    return np.array(threes, np.int64), np.array(phases, np.int64)


class Depthwise:
    order = CHANNELS_LAST
    rounds_once = False

    def __init__(self, job: Pass, correlates: bool = False) -> None:
        (images, channels, *_), down, across = job.out, job.down[0], job.across[0]
        depth, columns = job.source[1] // job.groups, channels // job.groups
        groups, is_simple = _groups_in_vector(job), depth == columns == 1
        vectors = -(-job.groups // groups)
        lanes = np.add.outer(
            np.arange(0 if is_simple else depth), np.arange(LANES) // columns * depth
        )
        tap_size = vectors * LANES if correlates else channels  # of its sums, or its weights
        self._tables = lanes.astype(np.int32).ravel(), *_threes(job, tap_size)
        self._regrouping = (
            (-1, job.weight[1], job.groups, depth) if job.is_backward and not is_simple else None
        )

        self.copies, self._sums = job.parts, math.prod(job.weight[2:]) * depth * tap_size
        bands = max(down.outputs * across.outputs // BAND_PIXELS, -(-self.copies // images))
        runs = job.phases * -(-across.outputs // _RUN) * vectors
        source_row, out_row = job.source[1] * job.source[3], channels * job.out[3]
        lowest = max((shift for phase in job.down for shift in phase.shifts), default=0)
        lead = (lowest + 1) * source_row if down.outputs > 1 else AHEAD + 2 * _RUN * job.source[1]
        moved = down.stride * source_row, down.step * out_row
        self._sizes = _Sizes._make([
            *job.source, *job.out[1:], down.stride, across.stride, down.step, across.step,
            down.outputs, -(-down.outputs // bands), vectors, groups * depth, groups * columns,
            lead, *[-(-size // runs // LINE) * LINE for size in moved],
        ])  # fmt: skip

    def convolve(
        self, source: Array, weight: Array, bias: Array, out: Array, how: Epilogue, cache: Cache
    ) -> None:
        if self._regrouping:  # from [tap, channel, group, filter] to [tap, filter, group, channel]
            weight = elements(weight.reshape(self._regrouping), (0, 3, 2, 1))
        arguments = *self._tables, self._sizes, how, new_queue(self.copies)
        _depthwise_convolve(self.copies, source, weight, bias, out, *arguments)

    def correlate(self, source: Array, dout: Array, out: Array, how: Epilogue) -> None:
        scratch = pool.scratch(self.copies, self._sums, out.dtype)
        arguments = *self._tables[:2], self._sizes, scratch
        _depthwise_correlate(self.copies, source, dout, out, *arguments)
