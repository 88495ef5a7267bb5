"""Pooling regions of interest. Images and results are channels-last."""

from typing import Any, NamedTuple

import numpy as np

from kernels_cpu.layout import CHANNELS_LAST, elements, empty, filled, flat
from kernels_cpu.registry import implements
from kernels_cpu.runtime import pool, threads
from kernels_cpu.runtime.kernel import (
    Array,
    Doubles,
    Floats,
    Positions,
    helper,
    kernel,
    own,
    share,
    share_vectors,
)
from kernels_cpu.runtime.simd import LANES, fma, load, store

# In pixels. A longer bin gives 0: it lies nearly all off the image, and would take long to sample.
LONGEST_BIN = 2.0**16


class _Images(NamedTuple):
    batch: int
    channels: int
    height: int
    width: int


class _Bins(NamedTuple):
    down: int
    across: int
    samples: int


@helper
def _weigh(
    weights: Doubles, low: Any, high: Any, index: int, bins: int, samples: int
) -> tuple[int, int]:
    """Along one axis, what each pixel gives to a bin's mean. Returns the range that it has set.

    Bilinear sampling is separable, so a pixel is then read once, however many samples touch it.
    """
    size, length = len(weights), (high - low) / np.float32(bins)
    if not (abs(length) < LONGEST_BIN and size):
        return 0, 0
    count, first, stop = samples or int(np.ceil(length)), size, 0
    weights[:] = 0
    for i in range(count):
        position = low + length * (index + (i + 0.5) / count)
        if -1 <= position <= size:
            position = min(max(position, 0), size - 1)
            before = int(position)
            after = before + (position > before)
            weights[before] += (1 - (position - before)) / count
            weights[after] += (position - before) / count
            first, stop = min(first, before), max(stop, after + 1)
    return first, stop


@helper
def _add_scaled(out: Floats, to: int, x: Floats, start: int, count: int, weight: float) -> None:
    factor = x.dtype.type(weight)
    for c in range(0, count, LANES):
        total = fma(load(x, start + c, count - c), factor, load(out, to + c, count - c))
        store(out, to + c, count - c, total)


@kernel
def _roi_align(
    part: int,
    parts: int,
    x: Floats,
    pooled: Floats,
    boxes: Floats,
    images: Positions,
    scratch: Doubles,
    s: _Images,
    bins: _Bins,
    is_backward: bool,
) -> None:
    """Adds x to `pooled`, a part having some of the boxes; or the reverse, some of the channels."""
    weights = own(scratch, part, parts)
    rows, columns = weights[: s.height], weights[s.height : s.height + s.width]
    first, last = (0, len(images)) if is_backward else share(len(images), part, parts)
    channel, end = share_vectors(s.channels, part, parts) if is_backward else (0, s.channels)
    for box in range(first, last):
        if not 0 <= images[box] < s.batch:
            continue
        x1, y1, x2, y2 = boxes[4 * box], boxes[4 * box + 1], boxes[4 * box + 2], boxes[4 * box + 3]
        for i in range(bins.down):
            top, bottom = _weigh(rows, y1, y2, i, bins.down, bins.samples)
            for j in range(bins.across):
                left, right = _weigh(columns, x1, x2, j, bins.across, bins.samples)
                cell = ((box * bins.down + i) * bins.across + j) * s.channels + channel
                for row in range(top, bottom):
                    for column in range(left, right):
                        weight = rows[row] * columns[column]
                        if weight == 0:  # the pixel may be infinite
                            continue
                        pixel = (images[box] * s.height + row) * s.width + column
                        pixel = pixel * s.channels + channel
                        if is_backward:
                            _add_scaled(x, pixel, pooled, cell, end - channel, weight)
                        else:
                            _add_scaled(pooled, cell, x, pixel, end - channel, weight)


def _align(
    x: Array, pooled: Array, boxes: Array, images: Array, samples: int, is_backward: bool
) -> None:
    parts = threads.parts_for(8 * pooled.size)
    arrays = elements(x, CHANNELS_LAST), elements(pooled, CHANNELS_LAST)
    regions = elements(boxes, (0, 1)), elements(images, (0,))
    scratch = pool.scratch(parts, x.shape[2] + x.shape[3], np.dtype(np.float64))
    bins = _Bins(pooled.shape[2], pooled.shape[3], samples)
    _roi_align(parts, *arrays, *regions, scratch, _Images(*x.shape), bins, is_backward)


@implements("roi_align")
def roi_align(
    x: Array, boxes: Array, images: Array, *, size: tuple[int, int], samples: int
) -> Array:
    out = filled(empty((len(boxes), x.shape[1], *size), x.dtype, CHANNELS_LAST), 0)
    _align(x, out, boxes, images, samples, False)
    return out


@implements("roi_align_grad")
def roi_align_grad(
    dout: Array, boxes: Array, images: Array, *, shape: tuple[int, ...], samples: int
) -> Array:
    out = filled(empty(shape, dout.dtype, CHANNELS_LAST), 0)
    _align(out, dout, boxes, images, samples, True)
    return out


@helper
def _within(position: float, size: int) -> int:
    return int(min(position, size)) if position > 0 else 0  # also for NaN


@kernel
def _roi_argmax(
    part: int,
    parts: int,
    x: Floats,
    out: Positions,
    boxes: Floats,
    images: Positions,
    scratch: Floats,
    s: _Images,
) -> None:
    """`out` starts as -1. NaN counts as the largest."""
    peaks = own(scratch, part, parts)
    for box in range(*share(len(images), part, parts)):
        if not 0 <= images[box] < s.batch:
            continue
        left, right = _within(boxes[4 * box], s.width), _within(boxes[4 * box + 2], s.width)
        top, bottom = _within(boxes[4 * box + 1], s.height), _within(boxes[4 * box + 3], s.height)
        found = out[box * s.channels : (box + 1) * s.channels]
        for row in range(top, bottom):
            for column in range(left, right):
                start = ((images[box] * s.height + row) * s.width + column) * s.channels
                pixel = x[start : start + s.channels]
                for c in range(s.channels):
                    wins = (found[c] < 0) | (pixel[c] > peaks[c]) | (pixel[c] != pixel[c])
                    peaks[c] = pixel[c] if wins else peaks[c]
                    found[c] = start + c if wins else found[c]


@implements("roi_argmax")
def roi_argmax(x: Array, boxes: Array, images: Array) -> Array:
    out = filled(pool.empty((len(boxes), x.shape[1]), np.dtype(np.int32)), -1)
    parts, regions = (
        threads.parts_for(8 * out.size),
        (elements(boxes, (0, 1)), elements(images, (0,))),
    )
    scratch = pool.scratch(parts, x.shape[1], x.dtype)
    _roi_argmax(parts, elements(x, CHANNELS_LAST), flat(out), *regions, scratch, _Images(*x.shape))
    return out
