"""im2col and col2im, on row-major images. `window` is (size, stride, padding, dilation)."""

import math
from typing import Any, NamedTuple

import numpy as np

from kernels_cpu.layout import elements
from kernels_cpu.registry import implements
from kernels_cpu.runtime import pool, threads
from kernels_cpu.runtime.kernel import Array, Floats, helper, kernel, share
from kernels_cpu.runtime.simd import LANES, keep_loops_rolled, load, peek, splat, store
from kernels_cpu.runtime.streaming import read, write


class Axis(NamedTuple):
    """Tap k of window i is pixel i * stride + k * dilation - padding."""

    size: int
    windows: int
    taps: int
    stride: int
    padding: int
    dilation: int


def axes(size: tuple[int, ...], window: Any) -> list[Axis]:
    made = []
    for i, (taps, stride, dilation) in enumerate(zip(*window[:2], window[3], strict=True)):
        before, after = window[2][2 * i : 2 * i + 2]
        windows = (before + size[i] + after - (taps - 1) * dilation - 1) // stride + 1
        made.append(Axis(size[i], windows, taps, stride, before, dilation))
    return made


@helper
def _reach(a: Axis, tap: int) -> tuple[int, int, int]:
    """The tap's pixel in window 0, and the range of windows in which it is not padding."""
    pixel = tap * a.dilation - a.padding
    stop = min(max((a.size - 1 - pixel) // a.stride + 1, 0), a.windows)
    return pixel, min(max(-(pixel // a.stride), 0), stop), stop


@helper
def _clear(out: Floats, start: int, stop: int) -> None:
    for i in range(start, stop, LANES):
        store(out, i, stop - i, splat(out, 0))


@kernel
def _unfold(part: int, parts: int, x: Floats, out: Floats, down: Axis, across: Axis) -> None:
    """A task is one row of the result: a tap of a plane."""
    keep_loops_rolled()
    windows = down.windows * across.windows
    for task in range(*share(len(out) // windows, part, parts)):
        plane, tap = divmod(task, down.taps * across.taps)
        y, top, bottom = _reach(down, tap // across.taps)
        left, first, stop = _reach(across, tap % across.taps)
        done, count = task * windows, stop - first
        for row in range(top, bottom):
            source = (plane * down.size + y + row * down.stride) * across.size
            source += left + first * across.stride
            target = task * windows + row * across.windows + first
            _clear(out, done, target)
            done = target + count
            if across.stride == 1:
                for i in range(0, count, LANES):
                    write(out, target + i, count - i, load(x, source + i, count - i))
            else:
                for i in range(count):
                    out[np.uint64(target + i)] = peek(x, source + i * across.stride)
        _clear(out, done, (task + 1) * windows)


@kernel
def _fold(part: int, parts: int, x: Floats, out: Floats, down: Axis, across: Axis) -> None:
    """A part has whole planes, so no two add to one pixel."""
    keep_loops_rolled()
    taps, pixels = down.taps * across.taps, down.size * across.size
    for plane in range(*share(len(out) // pixels, part, parts)):
        _clear(out, plane * pixels, (plane + 1) * pixels)
        for tap in range(taps):
            y, top, bottom = _reach(down, tap // across.taps)
            left, first, stop = _reach(across, tap % across.taps)
            count = stop - first
            for row in range(top, bottom):
                source = ((plane * taps + tap) * down.windows + row) * across.windows + first
                target = plane * pixels + (y + row * down.stride) * across.size
                target += left + first * across.stride
                if across.stride == 1:
                    for i in range(0, count, LANES):
                        total = load(out, target + i, count - i) + read(x, source + i, count - i)
                        store(out, target + i, count - i, total)
                else:
                    for i in range(count):
                        out[np.uint64(target + i * across.stride)] += peek(x, source + i)


@implements("unfold")
def unfold(x: Array, *, window: Any) -> Array:
    down, across = axes(x.shape[2:], window)
    shape = len(x), x.shape[1] * math.prod(window[0]), down.windows * across.windows
    out = pool.empty(shape, x.dtype)
    _unfold(threads.parts_for(2 * out.size), elements(x, (0, 1, 2, 3)), out.ravel(), down, across)
    return out


@implements("fold")
def fold(x: Array, *, size: tuple[int, int], window: Any) -> Array:
    out = pool.empty((len(x), x.shape[1] // math.prod(window[0]), *size), x.dtype)
    if out.size:
        parts = threads.parts_for(x.size + out.size)
        _fold(parts, elements(x, (0, 1, 2)), out.ravel(), *axes(size, window))
    return out
