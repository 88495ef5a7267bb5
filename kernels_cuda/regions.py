"""Pooling regions of interest. A thread has one channel of one bin."""

import math
from typing import Any, NamedTuple

import numpy as np

from kernels_cpu import regions as on_cpu
from kernels_cpu.layout import CHANNELS_LAST
from kernels_cpu.regions import LONGEST_BIN
from kernels_cuda import layout
from kernels_cuda.registry import implements
from kernels_cuda.runtime.array import Shape
from kernels_cuda.runtime.device import Array
from kernels_cuda.runtime.kernel import kernel
from kernels_cuda.runtime.language import (
    Divisor,
    In,
    Out,
    blocks_for,
    divisor,
    helper,
    int32,
    is_within,
    split,
    thread_number,
    unrolled,
)
from kernels_cuda.runtime.numbers import like
from kernels_cuda.runtime.pointers import atomic_add


class _Images(NamedTuple):
    batch: int
    channels: Divisor
    height: int
    width: int


class _Bins(NamedTuple):
    down: Divisor
    across: Divisor
    samples: int


def _images(shape: Shape) -> _Images:
    return _Images(shape[0], divisor(shape[1]), shape[2], shape[3])


@helper
def _samples(low: Any, high: Any, index: int, bins: int, samples: int) -> tuple[Any, Any, int]:
    """Along one axis of a bin: the first sample, the step to the next, and how many there are."""
    length = (high - low) / like(low, bins)
    count = int32(0)
    if abs(length) < like(low, LONGEST_BIN):
        count = int32(samples if samples else int32(math.ceil(length)))
    step = length / like(low, max(count, 1))
    return low + length * like(low, index) + step * like(low, 0.5), step, count


@helper
def _neighbour(position: Any, size: int, is_after: int) -> tuple[int, Any]:
    """The pixel before or after a sample, and its weight, which is 0 off the image."""
    zero, one = like(position, 0), like(position, 1)
    if not -one <= position <= like(one, size):
        return int32(0), zero
    position = min(max(position, zero), like(one, size - 1))
    before = math.floor(position)
    fraction = position - before
    return int32(int32(before) + is_after), fraction if is_after else one - fraction


@helper
def _align_one(
    x: Out, pooled: Out, boxes: In, images: In, s: _Images, b: _Bins, i: int, is_backward: bool
) -> None:
    cell, channel = split(i, s.channels)
    cell, across = split(cell, b.across)
    box, down = split(cell, b.down)
    if not is_within(images[box], s.batch):
        return
    top, dy, rows = _samples(boxes[4 * box + 1], boxes[4 * box + 3], down, b.down.size, b.samples)
    left, dx, columns = _samples(
        boxes[4 * box], boxes[4 * box + 2], across, b.across.size, b.samples
    )
    total, count = x.dtype(0), x.dtype(max(rows, 1)) * x.dtype(max(columns, 1))
    for row in range(rows):
        y = top + dy * x.dtype(row)
        for column in range(columns if x.dtype(-1) <= y <= x.dtype(s.height) else 0):
            for corner in unrolled(4):
                v, v_weight = _neighbour(y, s.height, corner >> 1)
                u, u_weight = _neighbour(left + dx * x.dtype(column), s.width, corner & 1)
                weight = v_weight * u_weight / count
                pixel = ((images[box] * s.height + v) * s.width + u) * s.channels.size + channel
                if weight != x.dtype(0) and is_backward:
                    atomic_add(x, pixel, pooled[i] * weight)
                elif weight != x.dtype(0):
                    total += x[pixel] * weight
    if not is_backward:
        pooled[i] = total


@kernel
def _roi_align(
    x: Out,
    pooled: Out,
    boxes: In,
    images: In,
    s: _Images,
    bins: _Bins,
    count: int,
    threads: int,
    is_backward: bool,
) -> None:
    """Pools x, or adds `pooled` back to it. With a thread for each channel, sums have one order."""
    if thread_number() < threads:
        for i in range(thread_number(), count, threads):
            _align_one(x, pooled, boxes, images, s, bins, int32(i), is_backward)


def _align(
    x: Array, pooled: Array, boxes: Array, images: Array, samples: int, is_backward: bool
) -> None:
    if x.size and pooled.size:
        threads = x.shape[1] if is_backward and x.device.is_deterministic else pooled.size
        arrays = layout.dense(x, CHANNELS_LAST), layout.dense(pooled, CHANNELS_LAST)
        regions = layout.dense(boxes), layout.dense(images), _images(x.shape)
        bins = _Bins(divisor(pooled.shape[2]), divisor(pooled.shape[3]), samples)
        _roi_align(blocks_for(threads), *arrays, *regions, bins, pooled.size, threads, is_backward)


@implements("roi_align")
def roi_align(
    x: Array, boxes: Array, images: Array, *, size: tuple[int, int], samples: int
) -> Array:
    out = x.device.empty((boxes.shape[0], x.shape[1], *size), x.dtype, CHANNELS_LAST)
    _align(x, layout.filled(out, 0), boxes, images, samples, False)
    return out


@implements("roi_align_grad")
def roi_align_grad(
    dout: Array, boxes: Array, images: Array, *, shape: Shape, samples: int
) -> Array:
    if dout.device.is_deterministic:  # the number of terms is not known, to sort them
        arrays = map(layout.to_host, (dout, boxes, images))
        return dout.device.write(on_cpu.roi_align_grad(*arrays, shape=shape, samples=samples))
    out = layout.filled(dout.device.empty(shape, dout.dtype, CHANNELS_LAST), 0)
    _align(out, dout, boxes, images, samples, True)
    return out


@helper
def _within(position: Any, size: int) -> int:
    """NaN gives 0."""
    return int32(min(position, like(position, size))) if position > like(position, 0) else int32(0)


@kernel
def _roi_argmax(x: In, out: Out, boxes: In, images: In, s: _Images, count: int) -> None:
    """NaN counts as the largest."""
    if thread_number() < count:
        (box, channel), found, peak = split(thread_number(), s.channels), int32(-1), x.dtype(0)
        left, right = _within(boxes[4 * box], s.width), _within(boxes[4 * box + 2], s.width)
        top, bottom = _within(boxes[4 * box + 1], s.height), _within(boxes[4 * box + 3], s.height)
        for row in range(top, bottom if is_within(images[box], s.batch) else top):
            for column in range(left, right):
                i = ((images[box] * s.height + row) * s.width + column) * s.channels.size + channel
                if found < 0 or x[i] > peak or x[i] != x[i]:
                    found, peak = int32(i), x[i]
        out[thread_number()] = found


@implements("roi_argmax")
def roi_argmax(x: Array, boxes: Array, images: Array) -> Array:
    out = x.device.empty((boxes.shape[0], x.shape[1]), np.dtype(np.int32))
    regions = layout.dense(boxes), layout.dense(images), _images(x.shape)
    _roi_argmax(blocks_for(out.size), layout.dense(x, CHANNELS_LAST), out, *regions, out.size)
    return out
