"""im2col and col2im, on row-major images. A thread has one element of the result."""

import math
from typing import Any, NamedTuple

from kernels_cpu.unfold import axes
from kernels_cuda import layout
from kernels_cuda.registry import implements
from kernels_cuda.runtime.device import Array
from kernels_cuda.runtime.kernel import kernel
from kernels_cuda.runtime.language import (
    Divisor,
    In,
    Out,
    blocks_for,
    divisor,
    helper,
    is_within,
    split,
    thread_number,
)


class _Axis(NamedTuple):
    """Tap k of window i is pixel i * stride + k * dilation - padding."""

    size: Divisor
    windows: Divisor
    taps: Divisor
    stride: Divisor
    padding: int
    dilation: int


@kernel
def _unfold(out: Out, x: In, down: _Axis, across: _Axis, count: int) -> None:
    if thread_number() < count:
        rest, j = split(thread_number(), across.windows)
        rest, i = split(rest, down.windows)
        rest, right = split(rest, across.taps)
        plane, below = split(rest, down.taps)
        row = i * down.stride.size + below * down.dilation - down.padding
        column = j * across.stride.size + right * across.dilation - across.padding
        is_inside = is_within(row, down.size.size) and is_within(column, across.size.size)
        source = (plane * down.size.size + row) * across.size.size + column
        out[thread_number()] = x[source] if is_inside else out.dtype(0)


@helper
def _window_of(pixel: int, tap: int, a: _Axis) -> int:
    """The window in which a tap reads this pixel, or -1."""
    distance = pixel + a.padding - tap * a.dilation
    if distance < 0:
        return -1
    window, rest = split(distance, a.stride)
    return window if rest == 0 and window < a.windows.size else -1


@kernel
def _fold(out: Out, x: In, down: _Axis, across: _Axis, count: int) -> None:
    """Each pixel collects from the windows over it, so there are no atomics."""
    if thread_number() < count:
        rest, column = split(thread_number(), across.size)
        (plane, row), total = split(rest, down.size), out.dtype(0)
        for below in range(down.taps.size):
            i = _window_of(row, below, down)
            for right in range(across.taps.size if i >= 0 else 0):
                j = _window_of(column, right, across)
                if j >= 0:
                    tap = (plane * down.taps.size + below) * across.taps.size + right
                    total += x[(tap * down.windows.size + i) * across.windows.size + j]
        out[thread_number()] = total


def _axes(size: tuple[int, ...], window: Any) -> list[_Axis]:
    return [_Axis._make([*map(divisor, each[:4]), *each[4:]]) for each in axes(size, window)]


@implements("unfold")
def unfold(x: Array, *, window: Any) -> Array:
    windows = math.prod(each.windows for each in axes(x.shape[2:], window))
    out = x.device.empty((x.shape[0], x.shape[1] * math.prod(window[0]), windows), x.dtype)
    if not x.size:
        return layout.filled(out, 0)
    _unfold(blocks_for(out.size), out, layout.dense(x), *_axes(x.shape[2:], window), out.size)
    return out


@implements("fold")
def fold(x: Array, *, size: tuple[int, int], window: Any) -> Array:
    out = x.device.empty((x.shape[0], x.shape[1] // math.prod(window[0]), *size), x.dtype)
    if out.size:
        _fold(blocks_for(out.size), out, layout.dense(x), *_axes(size, window), out.size)
    return out
