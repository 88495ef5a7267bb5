"""2-D pooling, vectorised over the channels of channels-last images.

Large row-major float32 inputs with few channels, or one row, go to `pooling_planes.py` as they are.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kernels_cpu import pooling_windows as windows
from kernels_cpu.formula import SMALL
from kernels_cpu.layout import CHANNELS_LAST, elements, empty, flat
from kernels_cpu.pooling_planes import (
    Planes,
    max_pool_planes,
    max_pool_planes_grad,
    window_sum_planes,
)
from kernels_cpu.pooling_windows import Pair, Window
from kernels_cpu.reduction import reduce_sum
from kernels_cpu.registry import implements
from kernels_cpu.runtime import pool, threads
from kernels_cpu.runtime.capture import table
from kernels_cpu.runtime.kernel import (
    Array,
    Doubles,
    Floats,
    Offsets,
    Positions,
    Real,
    helper,
    kernel,
    share,
)
from kernels_cpu.runtime.simd import (
    LANES,
    fma,
    keep_loops_rolled,
    load,
    peek,
    splat,
    where,
)
from kernels_cpu.runtime.streaming import read, write

_INT32 = np.dtype(np.int32)
_MANY_CHANNELS = 8  # or columns: enough to be worth a vector


class _Sizes(NamedTuple):
    """Of the array that a kernel reads, and of the one that it writes."""

    images: int
    channels: int
    height: int
    width: int
    out_height: int
    out_width: int


@helper
def _span(spans: Offsets, index: int) -> tuple[int, int]:
    return peek(spans, 2 * index), peek(spans, 2 * index + 1)


@kernel
def _max_pool(
    part: int,
    parts: int,
    x: Floats,
    out: Floats,
    mask: Positions,
    spans: Offsets,
    s: _Sizes,
    lowest: Real,
) -> None:
    """Each window's first maximum, or a NaN, and its position. No pixels give `lowest` and -1."""
    keep_loops_rolled()
    first, last = share(s.images * s.out_height, part, parts)
    for line in range(first, last):
        image = line // s.out_height * s.height * s.width
        top, bottom = _span(spans, line % s.out_height)
        for column in range(s.out_width):
            left, right = _span(spans, s.out_height + column)
            has_pixels = top < bottom and left < right
            for c in range(0, s.channels, LANES):
                count = s.channels - c
                best = splat(x, -np.inf if has_pixels else lowest)
                place = splat(mask, top * s.width + left if has_pixels else -1)
                for y in range(top, bottom):
                    for position in range(y * s.width + left, y * s.width + right):
                        value = read(x, (image + position) * s.channels + c, count)
                        better = (value > best) | (value != value)
                        best, place = where(better, value, best), where(better, position, place)
                target = (line * s.out_width + column) * s.channels + c
                write(out, target, count, best)
                write(mask, target, count, place)


@kernel
def _max_pool_grad(
    part: int, parts: int, dout: Floats, out: Floats, mask: Positions, spans: Offsets, s: _Sizes
) -> None:
    """Each pixel collects from those of the windows over it whose mask points at it."""
    keep_loops_rolled()
    first, last = share(s.images * s.out_height, part, parts)
    for line in range(first, last):
        image, row = line // s.out_height * s.height * s.width, line % s.out_height
        top, bottom = _span(spans, row)
        for column in range(s.out_width):
            left, right = _span(spans, s.out_height + column)
            target, here = (line * s.out_width + column) * s.channels, row * s.out_width + column
            if bottom - top == right - left == 1:  # as for every pixel, unless windows overlap
                start = (image + top * s.width + left) * s.channels
                for c in range(0, s.channels, LANES):
                    chosen = load(mask, start + c, s.channels - c) == here
                    grad = where(chosen, load(dout, start + c, s.channels - c), 0)
                    write(out, target + c, s.channels - c, grad)
                continue
            for c in range(0, s.channels, LANES):
                count, total = s.channels - c, splat(dout, 0)
                for y in range(top, bottom):
                    for window in range(y * s.width + left, y * s.width + right):
                        i = (image + window) * s.channels + c
                        total += where(read(mask, i, count) == here, read(dout, i, count), 0)
                write(out, target + c, count, total)


@kernel
def _follow_mask(
    part: int, parts: int, x: Floats, out: Floats, mask: Positions, s: _Sizes, unpools: bool
) -> None:
    """Scatter or gather. Each channel has its own position, so there is nothing to vectorise."""
    inputs, outputs = s.height * s.width, s.out_height * s.out_width
    pooled, whole = (inputs, outputs) if unpools else (outputs, inputs)
    first, last = share(s.images, part, parts)
    for image in range(first, last):
        if unpools:
            out[image * whole * s.channels : (image + 1) * whole * s.channels] = 0
        for row in range(
            image * pooled * s.channels, (image + 1) * pooled * s.channels, s.channels
        ):
            for c in range(s.channels):
                position = peek(mask, row + c)
                place = (image * whole + position) * s.channels + c
                is_inside = 0 <= position < whole
                if not unpools:
                    out[np.uint64(row + c)] = peek(x, place) if is_inside else 0
                elif is_inside:
                    out[np.uint64(place)] = peek(x, row + c)


@kernel
def _window_sum(
    part: int,
    parts: int,
    x: Floats,
    out: Floats,
    weights: Doubles,
    spans: Offsets,
    s: _Sizes,
    weigh_inputs: bool,
) -> None:
    """Sums over windows, with a weight for each output pixel, or for each input pixel.

    The first is average pooling and the second its gradient. Rows are summed apart to round less.
    """
    keep_loops_rolled()
    first, last = share(s.images * s.out_height, part, parts)
    end = (
        last * s.out_width * s.channels
    )  # masks are slow, and the next pixel overwrites any excess
    for line in range(first, last):
        image, row = line // s.out_height * s.height * s.width, line % s.out_height
        top, bottom = _span(spans, row)
        for column in range(s.out_width):
            left, right = _span(spans, s.out_height + column)
            if weigh_inputs and bottom - top == right - left == 1:  # unless windows overlap
                position, target = top * s.width + left, (line * s.out_width + column) * s.channels
                factor = splat(x, peek(weights, position))
                for c in range(0, s.channels, LANES):
                    start = (image + position) * s.channels + c
                    write(
                        out, target + c, end - target - c, load(x, start, len(x) - start) * factor
                    )
                continue
            for c in range(0, s.channels, LANES):
                count, total = s.channels - c, splat(x, 0)
                for y in range(top, bottom):
                    row_total = splat(x, 0)
                    for position in range(y * s.width + left, y * s.width + right):
                        value = read(x, (image + position) * s.channels + c, count)
                        weight = peek(weights, position) if weigh_inputs else 1.0
                        row_total = fma(value, weight, row_total)
                    total += row_total
                if not weigh_inputs:
                    total = total * peek(weights, row * s.out_width + column)
                write(out, (line * s.out_width + column) * s.channels + c, count, total)


def _prepare(x: Array, size: Pair) -> tuple[Array, _Sizes, int]:
    out = empty((*x.shape[:2], *size), x.dtype, CHANNELS_LAST)
    return out, _Sizes._make(x.shape + size), threads.parts_for(x.size + out.size)


def _pixels(x: Array) -> Array:
    return elements(x, CHANNELS_LAST)


def _stays_row_major(x: Array, pooled_size: tuple[int, ...], window: Window) -> bool:
    """A window of one pixel is how a caller asks for channels-last."""
    return (
        x.size >= SMALL
        and (x.shape[1] < _MANY_CHANNELS or x.shape[2] == 1)
        and pooled_size[1] >= _MANY_CHANNELS
        and x.flags.carray
        and x.itemsize == 4
        and (window is None or window[0] != (1, 1))
    )


@functools.lru_cache(maxsize=64)
def _spans_of_planes(
    make: Callable[..., Array], size: Pair, out_height: int, geometry: tuple[Pair, Pair, Window]
) -> Planes:
    return Planes.of(size, out_height, make(*geometry))


@implements("max_pool2d")
def max_pool2d(x: Array, *, output_size: Pair, window: Window) -> tuple[Array, Array]:
    """The maxima, and a mask of where they are: `row * width + column`."""
    geometry, lowest = (x.shape[2:], output_size, window), float(np.finfo(x.dtype).min)
    if _stays_row_major(x, output_size, window):
        out, mask = (pool.empty(x.shape[:2] + output_size, kind) for kind in (x.dtype, _INT32))
        rows = _spans_of_planes(windows.spans, x.shape[2:], output_size[0], geometry)
        max_pool_planes(threads.parts_for(2 * x.size), flat(x), flat(out), flat(mask), rows, lowest)
        return out, mask
    out, sizes, parts = _prepare(x, output_size)
    mask = empty(out.shape, _INT32, CHANNELS_LAST)
    _max_pool(parts, _pixels(x), flat(out), flat(mask), windows.spans(*geometry), sizes, lowest)
    return out, mask


@implements("max_pool2d_grad")
def max_pool2d_grad(dout: Array, mask: Array, *, input_size: Pair, window: Window) -> Array:
    if _stays_row_major(mask, mask.shape[2:], window) and dout.itemsize == 4:
        out = pool.empty(dout.shape[:2] + input_size, dout.dtype)
        arrays = elements(dout, (0, 1, 2, 3)), flat(out), flat(mask)
        max_pool_planes_grad(
            threads.parts_for(2 * out.size),
            *arrays,
            math.prod(mask.shape[2:]),
            math.prod(input_size),
        )
        return out
    out, sizes, parts = _prepare(dout, input_size)
    spans = windows.inverse_spans(input_size, dout.shape[2:], window)
    _max_pool_grad(parts, _pixels(dout), flat(out), _pixels(mask), spans, sizes)
    return out


def _by_mask(x: Array, mask: Array, size: Pair, unpools: bool) -> Array:
    out, sizes, parts = _prepare(x, size)
    positions = _pixels(mask).astype(np.int32, copy=False)
    if out.size:
        _follow_mask(parts, _pixels(x), flat(out), positions, sizes, unpools)
    return out


@implements("take_pooled")
def take_pooled(x: Array, mask: Array) -> Array:
    """The pixels of `x` that a mask points at, and 0 where it points outside."""
    return _by_mask(x, mask, mask.shape[2:], unpools=False)


@implements("max_unpool2d")
def max_unpool2d(x: Array, mask: Array, *, output_size: Pair) -> Array:
    """Zeros, with each pixel of `x` where the mask points. The last for one place stays."""
    return _by_mask(x, mask, output_size, unpools=True)


def _weighted_sums(
    x: Array, size: Pair, geometry: tuple[Pair, Pair, Window], divisor: str | float, is_grad: bool
) -> Array:
    weights = windows.weights(*geometry, divisor)
    make = windows.inverse_spans if is_grad else windows.spans
    if _stays_row_major(x, *geometry[1:]):
        out = pool.empty(x.shape[:2] + size, x.dtype)
        tables = (
            table(weights.astype(x.dtype)),
            _spans_of_planes(make, x.shape[2:], size[0], geometry),
        )
        window_sum_planes(
            threads.parts_for(x.size + out.size), flat(x), flat(out), *tables, is_grad
        )
        return out
    out, sizes, parts = _prepare(x, size)
    _window_sum(parts, _pixels(x), flat(out), weights, make(*geometry), sizes, is_grad)
    return out


@implements("avg_pool2d")
def avg_pool2d(x: Array, *, output_size: Pair, window: Window, divisor: str | float) -> Array:
    """`divisor` is a number, "pixels", or "padded" to count a window's padding as well."""
    geometry = x.shape[2:], output_size, window
    whole = [0, x.shape[2], 0, x.shape[3]]
    if x.size >= SMALL and output_size == (1, 1) and windows.spans(*geometry).tolist() == whole:
        divisor = 1 / windows.weights(*geometry, divisor).item()
        x, geometry = reduce_sum(x, axes=(2, 3), keepdim=True), ((1, 1), (1, 1), None)
    return _weighted_sums(x, output_size, geometry, divisor, is_grad=False)


@implements("avg_pool2d_grad")
def avg_pool2d_grad(
    dout: Array, *, input_size: Pair, window: Window, divisor: str | float
) -> Array:
    geometry = input_size, dout.shape[2:], window
    return _weighted_sums(dout, input_size, geometry, divisor, is_grad=True)
