"""2-D pooling of channels-last images, by the CPU's tables of spans. A thread has one element.

Gradients collect through the inverse table, so they need no atomics.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import kernels_cpu
from kernels_cpu import pooling_windows as windows
from kernels_cpu.layout import CHANNELS_LAST
from kernels_cpu.pooling_windows import Pair, Window
from kernels_cuda import elementwise, layout
from kernels_cuda.reduction import reduce_sum
from kernels_cuda.registry import implements
from kernels_cuda.runtime.device import Array, Device
from kernels_cuda.runtime.kernel import Kernel, kernel
from kernels_cuda.runtime.language import (
    Divisor,
    In,
    Out,
    Real,
    blocks_for,
    divisor,
    helper,
    split,
    thread_number,
)
from kernels_cuda.runtime.pointers import atomic_max

_INT32 = np.dtype(np.int32)


class _Sizes(NamedTuple):
    """Of the array that a kernel reads, and of the one that it writes."""

    height: int
    width: int
    channels: Divisor
    out_height: Divisor
    out_width: Divisor
    elements: int


class _Cell(NamedTuple):
    """This thread's element of the output, and the part of the input that it looks at."""

    pixel: int
    plane: int  # where its channel starts in its image of the input
    top: int
    bottom: int
    left: int
    right: int


@helper
def _own_place(s: _Sizes) -> tuple[int, int, int]:
    """The plane, as in a _Cell, then the output's row and column."""
    rest, channel = split(thread_number(), s.channels)
    rest, column = split(rest, s.out_width)
    image, row = split(rest, s.out_height)
    return image * s.height * s.width * s.channels.size + channel, row, column


@helper
def _own_cell(spans: In, s: _Sizes) -> _Cell:
    plane, row, column = _own_place(s)
    down, across = spans + 2 * row, spans + 2 * (s.out_height.size + column)
    return _Cell(row * s.out_width.size + column, plane, down[0], down[1], across[0], across[1])


@kernel
def _max_pool(out: Out, s: _Sizes, x: In, spans: In, mask: Out, lowest: Real) -> None:
    """Each window's first maximum, or a NaN, and its position. No pixels give `lowest` and -1."""
    if thread_number() < s.elements:
        cell, best, place = _own_cell(spans, s), lowest, -1
        for y in range(cell.top, cell.bottom):
            for position in range(y * s.width + cell.left, y * s.width + cell.right):
                value = x[cell.plane + position * s.channels.size]
                if place < 0 or value > best or value != value:
                    best, place = value, position
        out[thread_number()], mask[thread_number()] = best, place


@kernel
def _max_pool_grad(out: Out, s: _Sizes, dout: In, spans: In, mask: In) -> None:
    """Each pixel collects from those of the windows over it whose mask points at it."""
    if thread_number() < s.elements:
        cell, total = _own_cell(spans, s), out.dtype(0)
        for y in range(cell.top, cell.bottom):
            for window in range(y * s.width + cell.left, y * s.width + cell.right):
                i = cell.plane + window * s.channels.size
                total += dout[i] if mask[i] == cell.pixel else out.dtype(0)
        out[thread_number()] = total


@kernel
def _take_pooled(out: Out, s: _Sizes, x: In, mask: In) -> None:
    if thread_number() < s.elements:
        position = mask[thread_number()]
        source = _own_place(s)[0] + position * s.channels.size
        out[thread_number()] = x[source] if 0 <= position < s.height * s.width else out.dtype(0)


@kernel
def _claim_pixels(
    owners: Out, mask: In, pooled: Divisor, channels: Divisor, whole: int, count: int
) -> None:
    """A pixel goes to the last entry of the mask that points at it."""
    if thread_number() < count and 0 <= mask[thread_number()] < whole:
        rest, channel = split(thread_number(), channels)
        image, entry = split(rest, pooled)
        atomic_max(owners, (image * whole + mask[thread_number()]) * channels.size + channel, entry)


@kernel
def _window_sum(out: Out, s: _Sizes, x: In, spans: In, weights: In, weigh_inputs: bool) -> None:
    """Sums over windows, with a weight for each output pixel, or for each input pixel.

    The first is average pooling and the second its gradient. Rows are summed apart to round less.
    """
    if thread_number() < s.elements:
        cell, total = _own_cell(spans, s), out.dtype(0)
        for y in range(cell.top, cell.bottom):
            row_total = out.dtype(0)
            for position in range(y * s.width + cell.left, y * s.width + cell.right):
                weight = weights[position] if weigh_inputs else out.dtype(1)
                row_total += x[cell.plane + position * s.channels.size] * weight
            total += row_total
        out[thread_number()] = total if weigh_inputs else total * weights[cell.pixel]


@functools.lru_cache(maxsize=256)
def _table(
    device: Device, dtype: np.dtype[Any], make: Callable[..., kernels_cpu.Array], *geometry: Any
) -> Array:
    return device.write(make(*geometry).astype(dtype))


def _pool(launch: Kernel, x: Array, size: Pair, *others: Any) -> Array:
    out = x.device.empty((*x.shape[:2], *size), x.dtype, CHANNELS_LAST)
    sizes = _Sizes._make([*x.shape[2:], *map(divisor, out.shape[1:]), out.size])
    launch(blocks_for(out.size), out, sizes, layout.dense(x, CHANNELS_LAST), *others)
    return out


@implements("max_pool2d")
def max_pool2d(x: Array, *, output_size: Pair, window: Window) -> tuple[Array, Array]:
    """The maxima, and a mask of where they are: `row * width + column`."""
    mask = x.device.empty((*x.shape[:2], *output_size), _INT32, CHANNELS_LAST)
    spans = _table(x.device, _INT32, windows.spans, x.shape[2:], output_size, window)
    return _pool(_max_pool, x, output_size, spans, mask, float(np.finfo(x.dtype).min)), mask


@implements("max_pool2d_grad")
def max_pool2d_grad(dout: Array, mask: Array, *, input_size: Pair, window: Window) -> Array:
    spans = _table(dout.device, _INT32, windows.inverse_spans, input_size, dout.shape[2:], window)
    return _pool(_max_pool_grad, dout, input_size, spans, layout.dense(mask, CHANNELS_LAST))


@implements("take_pooled")
def take_pooled(x: Array, mask: Array) -> Array:
    """The pixels of `x` that a mask points at, and 0 where it points outside."""
    size = mask.shape[2], mask.shape[3]
    return _pool(_take_pooled, x, size, layout.dense(mask, CHANNELS_LAST))


@implements("max_unpool2d")
def max_unpool2d(x: Array, mask: Array, *, output_size: Pair) -> Array:
    owners = layout.filled(x.device.empty((*x.shape[:2], *output_size), _INT32, CHANNELS_LAST), -1)
    sizes = divisor(math.prod(x.shape[2:])), divisor(x.shape[1]), math.prod(output_size), x.size
    _claim_pixels(blocks_for(x.size), owners, layout.dense(mask, CHANNELS_LAST), *sizes)
    return take_pooled(x, owners)


@implements("avg_pool2d")
def avg_pool2d(x: Array, *, output_size: Pair, window: Window, divisor: str | float) -> Array:
    geometry = x.shape[2:], output_size, window
    weights = _table(x.device, x.dtype, windows.weights, *geometry, divisor)
    if window is None and math.prod(output_size) == 1:  # too much for one thread
        sums = reduce_sum(x, axes=(2, 3), keepdim=True)
        return elementwise.multiply(sums, weights, into=sums)
    spans = _table(x.device, _INT32, windows.spans, *geometry)
    return _pool(_window_sum, x, output_size, spans, weights, False)


@implements("avg_pool2d_grad")
def avg_pool2d_grad(
    dout: Array, *, input_size: Pair, window: Window, divisor: str | float
) -> Array:
    geometry = input_size, dout.shape[2:], window
    weights = _table(dout.device, dout.dtype, windows.weights, *geometry, divisor)
    spans = _table(dout.device, _INT32, windows.inverse_spans, *geometry)
    return _pool(_window_sum, dout, input_size, spans, weights, True)
