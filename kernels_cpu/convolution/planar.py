"""Convolution for a few output channels, which would leave most of a vector empty.

Here a vector holds neighbouring pixels. The source is padded into a *plane* for each channel, where
every tap of a line of outputs reads one contiguous run. A line is then a thin product for `gemv`.
"""

import math

import numpy as np

from kernels_cpu.convolution.passes import Cache, Pass
from kernels_cpu.gemv import LEAST_SAVING, Gemv, Sizes, axpy_cost, dot_cost
from kernels_cpu.microkernel import Epilogue, deliver
from kernels_cpu.reduction import sum_floats
from kernels_cpu.runtime import pool, threads
from kernels_cpu.runtime.kernel import Array, Floats, kernel, own, share
from kernels_cpu.runtime.numpy_calls import quiet
from kernels_cpu.runtime.simd import LANES, keep_loops_rolled, load, peek

_MOVE_COST = 4  # of an element, in vector multiplications
_PIXELS = 16 * LANES  # interleaved at a time


@kernel
def _interleave(
    part: int,
    parts: int,
    lines: Floats,
    bias: Floats,
    out: Floats,
    channels: int,
    width: int,
    epilogue: Epilogue,
    scratch: Floats,
) -> None:
    """From [line, channel, pixel] through the epilogue, whose vectors repeat for _PIXELS pixels."""
    keep_loops_rolled()
    pixels, pieces = own(scratch, part, parts), -(-width // _PIXELS)
    first, last = share(len(out) // (channels * width) * pieces, part, parts)
    for task in range(first, last):
        start, left = task // pieces * channels * width, task % pieces * _PIXELS
        count = min(_PIXELS, width - left)
        for c in range(channels if channels > 1 else 0):
            for x in range(count):
                pixels[np.uint64(x * channels + c)] = peek(lines, start + c * width + left + x)
        values, size = pixels if channels > 1 else lines[start + left :], count * channels
        for i in range(0, size, LANES):
            value = load(values, i, size - i)
            deliver(value, out, start + left * channels + i, size - i, bias, i, epilogue)


def planar_cost(job: Pass, correlates: bool = False) -> float:
    images, channels, height, width = job.out
    down, across = job.down[0], job.across[0]
    if channels > LANES // 2 or max(down.step, across.step, across.stride) > 1:
        return math.inf
    rows, taps = channels // job.groups, math.prod(job.weight[2:]) - len(job.zero_taps)
    depth = taps * job.source[1] // job.groups
    if correlates:
        line = dot_cost(rows, depth, width) + _MOVE_COST * rows * depth
    else:
        line = axpy_cost(rows, width, depth)
    moves = _MOVE_COST * (math.prod(job.source) + math.prod(job.out))
    return 4 * LEAST_SAVING + images * height * job.groups * line + moves if depth else math.inf


class Planar:
    order = 0, 1, 2, 3
    copies, rounds_once = 1, False

    def __init__(self, job: Pass, correlates: bool = False) -> None:
        (images, channels, *size), (_, columns, lines, width) = job.source, job.out
        (down,), (across,), groups = job.down, job.across, job.groups
        self._inside: list[slice] = []  # where the planes hold the source
        self._used: list[slice] = []  # and which part of it
        self._job, frame = job, []
        for axis, length in zip((down, across), size, strict=True):
            first, last = min(axis.shifts), (axis.outputs - 1) * axis.stride + max(axis.shifts) + 1
            start = min(max(first, 0), last)
            stop = max(min(last, length), start)
            self._inside.append(slice(start - first, stop - first))
            self._used.append(slice(start, stop))
            frame.append(last - first)
        self._shape, plane = (images, channels, *frame), math.prod(frame)

        ys, xs = (np.array(axis.shifts) - min(axis.shifts) for axis in (down, across))
        self._taps = [tap for tap in range(len(ys) * len(xs)) if tap not in job.zero_taps]
        corners = np.add.outer(ys * frame[1], xs).ravel()[self._taps]
        runs = np.add.outer(corners, np.arange(channels // groups) * plane).ravel()
        image, line, group = np.indices((images, lines, groups))
        rows, depth = columns // groups, len(runs)
        windows = (image * channels + group * channels // groups) * plane
        windows += line * down.stride * frame[1]
        if correlates:
            lefts = ((image * columns + group * rows) * lines + line) * width
            sizes = Sizes(rows, depth, width, lines * width, 1, 0)
        else:
            lefts, sizes = group * rows * depth, Sizes(rows, width, depth, depth, 1, 0)
        self._gemv = Gemv(correlates, sizes, np.stack([lefts, windows], -1).ravel(), runs)

    def _planes(self, source: Array) -> Array:
        if self._shape == self._job.source and self._inside == self._used:
            return source
        planes, (rows, columns) = pool.empty(self._shape, source.dtype), self._inside
        planes[..., : rows.start, :] = planes[..., rows.stop :, :] = 0
        planes[..., : columns.start] = planes[..., columns.stop :] = 0
        planes[..., rows, columns] = source.reshape(self._job.source)[
            ..., self._used[0], self._used[1]
        ]
        return planes.ravel()

    def convolve(
        self, source: Array, weight: Array, bias: Array, out: Array, how: Epilogue, cache: Cache
    ) -> None:
        job, (_, channels, _, width) = self._job, self._job.out
        taps = weight.reshape(-1, job.weight[1], job.groups, job.weight[0] // job.groups)
        filters = taps[self._taps].transpose((2, 1, 0, 3) if job.is_backward else (2, 3, 0, 1))
        lines = pool.empty(out.shape, out.dtype)
        self._gemv(filters.flatten(), self._planes(source), lines)
        if how.add_bias or how.normalize:
            bias = np.tile(bias.reshape(-1, channels), _PIXELS).ravel()
        how, parts = (
            how._replace(normalize=how.normalize * _PIXELS),
            threads.parts_for(2 * out.size),
        )
        scratch = pool.scratch(parts, channels * _PIXELS, out.dtype)
        _interleave(parts, lines, bias, out, channels, width, how, scratch)

    @quiet
    def correlate(self, source: Array, dout: Array, out: Array, how: Epilogue) -> None:
        images, filters, height, _ = self._job.out
        lines = pool.empty((images * height, filters, len(out) // filters), out.dtype)
        self._gemv(dout, self._planes(source), lines.ravel())
        out[:] = sum_floats(lines, (0,))[0].T.ravel()
