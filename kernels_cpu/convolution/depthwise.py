"""Convolution with one filter for each channel, or with groups too narrow to fill a vector.

A vector holds the outputs of as many whole groups as fit. The source is read where it lies. If a
group has several channels, each is a pass of its own, and a shuffle gives every lane its group's.
"""

import itertools
import math

import numpy as np

from kernels_cpu.convolution import depthwise_kernels as kernels
from kernels_cpu.convolution.depthwise_kernels import RUN, SPAN, Sizes, Tables
from kernels_cpu.convolution.passes import Cache, Pass
from kernels_cpu.layout import CHANNELS_LAST, elements
from kernels_cpu.microkernel import Epilogue
from kernels_cpu.runtime import pool
from kernels_cpu.runtime.kernel import Array
from kernels_cpu.runtime.simd import LANES
from kernels_cpu.runtime.stealing import new_queue
from kernels_cpu.runtime.streaming import AHEAD, LINE

BAND_PIXELS = 512  # of a task


def _groups_in_vector(job: Pass) -> int:
    return min(LANES * job.groups // max(job.source[1], job.out[1]), job.groups)


def depthwise_cost(job: Pass) -> float:
    if _groups_in_vector(job) < 2:
        return math.inf
    terms = job.products * job.source[1] // job.groups
    pixels = math.prod(job.out) // job.out[1]
    return (1.5 * terms + 20 * pixels) * -(-job.groups // _groups_in_vector(job))


def _tables(job: Pass, tap_size: int, lanes: Array) -> Tables:
    (_, channels, _, width), stride = job.source, job.across[0].stride
    depth, spans = channels // job.groups, list[tuple[int, int]]()
    threes: list[int] = []
    phases: list[int] = []
    for ys, xs in itertools.product(job.down, job.across):
        phases += ys.first, xs.first, len(spans)
        rows = sorted(zip(ys.shifts, ys.taps, strict=True))
        for (row, y), channel in itertools.product(rows, range(depth)):
            unused = {
                shift: (tap * depth + channel) * tap_size
                for x, shift in zip(xs.taps, xs.shifts, strict=True)
                if (tap := y * job.weight[3] + x) not in job.zero_taps
            }
            while unused:
                first = min(unused)
                places = [unused.pop(first + i * stride, -1) for i in range(3)]
                threes += row, channel, (row * width + first) * channels, *places
                spans.append((first, SPAN - (places[2] < 0) - (max(places[1:]) < 0)))
        phases.append(len(spans))
    firsts, lengths = np.array(spans, np.int64).reshape(-1, 2).T
    columns = np.add.outer(np.arange(0, job.across[0].outputs, RUN) * stride, firsts)
    inside = np.zeros(columns.shape, np.int32)
    for i in range(SPAN):
        inside[(i < lengths) & (columns >= -i * stride) & (columns < width - i * stride)] |= 1 << i
    return Tables(np.array(phases), np.array(threes, np.int64), inside.ravel(), lanes)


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
        self._tables = _tables(job, tap_size, lanes.astype(np.int32).ravel())
        self._regrouping = (
            (-1, job.weight[1], job.groups, depth) if job.is_backward and not is_simple else None
        )

        self.copies, self._sums = job.parts, math.prod(job.weight[2:]) * depth * tap_size
        bands = max(down.outputs * across.outputs // BAND_PIXELS, -(-self.copies // images))
        runs = job.phases * -(-across.outputs // RUN) * vectors
        source_row, out_row = job.source[1] * job.source[3], channels * job.out[3]
        lowest = max((shift for phase in job.down for shift in phase.shifts), default=0)
        lead = (lowest + 1) * source_row if down.outputs > 1 else AHEAD + 2 * RUN * job.source[1]
        moved = down.stride * source_row, down.step * out_row
        self._sizes = Sizes._make([
            *job.source, *job.out[1:], down.stride, across.stride, down.step, across.step,
            down.outputs, -(-down.outputs // bands), vectors, groups * depth, groups * columns,
            lead, *[-(-size // runs // LINE) * LINE for size in moved],
        ])  # fmt: skip

    def convolve(
        self, source: Array, weight: Array, bias: Array, out: Array, how: Epilogue, cache: Cache
    ) -> None:
        if self._regrouping:  # from [tap, channel, group, filter] to [tap, filter, group, channel]
            weight = elements(weight.reshape(self._regrouping), (0, 3, 2, 1))
        arguments = self._tables, self._sizes, how, new_queue(self.copies)
        kernels.depthwise_convolve(self.copies, source, weight, bias, out, *arguments)

    def correlate(self, source: Array, dout: Array, out: Array, how: Epilogue) -> None:
        scratch = pool.scratch(self.copies, self._sums, out.dtype)
        arguments = self._tables, self._sizes, scratch
        kernels.depthwise_correlate(self.copies, source, dout, out, *arguments)
