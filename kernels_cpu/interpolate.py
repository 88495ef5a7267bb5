"""Resizing along one axis, and sampling images at a grid of points. Results are channels-last.

A grid is [image, y, x, 2] and holds (x, y). `placing` says what its numbers mean: "pixels", or -1
to 1 between the centres of the "corners" or between the image's "edges". Outside, the image is 0.
`slopes` says for x and for y whether to give the derivative by that coordinate instead.
"""

import math
from typing import Any, NamedTuple

from kernels_cpu.interpolate_taps import Rule, taps
from kernels_cpu.layout import CHANNELS_LAST, arrange, channels_last, empty, flat
from kernels_cpu.registry import implements
from kernels_cpu.runtime import pool, threads
from kernels_cpu.runtime.kernel import Array, Doubles, Floats, Offsets, helper, kernel, share
from kernels_cpu.runtime.simd import (
    LANES,
    fma,
    lane_sum,
    load,
    peek,
    splat,
    store,
)
from kernels_cpu.runtime.streaming import read, write

Pair = tuple[int, int]
Slopes = tuple[bool, bool]


@kernel
def _resample(
    part: int,
    parts: int,
    x: Floats,
    out: Floats,
    starts: Offsets,
    sources: Offsets,
    weights: Doubles,
    size: int,
    inner: int,
) -> None:
    """From [outer, size, inner]. A task is one output along the middle axis."""
    outputs = len(starts) - 1
    first, last = share(len(out) // inner, part, parts)
    outer, j = divmod(first, outputs)
    for task in range(first, last):
        tap, stop, target = peek(starts, j), peek(starts, j + 1), task * inner
        if tap == stop:
            out[target : target + inner] = 0
        for one in range(tap, stop, 2):  # two taps at a time, which for most rules is all
            other = min(one + 1, stop - 1)
            a = (outer * size + peek(sources, one)) * inner
            b = (outer * size + peek(sources, other)) * inner
            a_weight, b_weight = splat(x, peek(weights, one)), splat(x, peek(weights, other))
            for c in range(0, inner, LANES):
                total = read(x, a + c, inner - c) * a_weight
                if other != one:
                    total = fma(load(x, b + c, inner - c), b_weight, total)
                if one != tap:
                    total += load(out, target + c, inner - c)
                write(out, target + c, inner - c, total)
        outer, j = (outer + 1, 0) if j + 1 == outputs else (outer, j + 1)


@implements("resample")
def resample(x: Array, *, axis: int, size: int, rule: Rule, transposed: bool) -> Array:
    order = channels_last(x.ndim)
    out = empty((*x.shape[:axis], size, *x.shape[axis + 1 :]), x.dtype, order)
    if out.size:
        table, inner = taps(x.shape[axis], size, rule, transposed), math.prod(x.shape[axis + 1 :])
        arrays = arrange(x, order).ravel(), flat(out), *table
        _resample(threads.parts_for(x.size + out.size), *arrays, x.shape[axis], inner * x.shape[1])
    return out


class _Ruler(NamedTuple):
    """One axis of the image: pixel = (coordinate + start) * scale + shift."""

    size: int
    start: float
    scale: float
    shift: float
    is_slope: bool


class _Sampling(NamedTuple):
    images: int
    points: int  # of one image
    channels: int
    across: _Ruler
    down: _Ruler
    nearest: bool


def ruler(size: int, placing: str, is_slope: bool) -> tuple[int, float, float, float, bool]:
    if placing == "pixels":
        return size, 0.0, 1.0, 0.0, is_slope
    if placing == "corners":
        return size, 1.0, (size - 1) / 2, 0.0, is_slope
    return size, 1.0, size / 2, -0.5, is_slope


@helper
def _between(grid: Floats, entry: int, r: _Ruler, nearest: bool) -> tuple[int, float]:
    """The pixel before a point, and how far past it the point is. NaN is far outside.

    It rounds as Paddle does, since an identity grid lies on the kinks between pixels, where the
    last bit chooses the slope.
    """
    real = grid.dtype.type
    position = float((peek(grid, entry) + real(r.start)) * real(r.scale) + real(r.shift))
    position = position if -2 < position < r.size + 1 else -2.0
    before = round(position) if nearest else math.floor(position)
    return before, 0.0 if nearest else position - before


@helper
def _weight(fraction: float, step: int, r: _Ruler, is_slope: bool) -> float:
    if is_slope:
        return r.scale if step else -r.scale
    return fraction if step else 1 - fraction


@helper
def _corner(grid: Floats, point: int, corner: int, s: _Sampling) -> tuple[int, float, Any]:
    """One of the four pixels round a point: its number or -1, its weight, and that one's slopes."""
    left, x = _between(grid, 2 * point, s.across, s.nearest)
    top, y = _between(grid, 2 * point + 1, s.down, s.nearest)
    right, below = corner & 1, corner >> 1
    across = _weight(x, right, s.across, s.across.is_slope)
    down = _weight(y, below, s.down, s.down.is_slope)
    slopes = _weight(x, right, s.across, True) * down, across * _weight(y, below, s.down, True)
    is_inside = (0 <= left + right < s.across.size) & (0 <= top + below < s.down.size)
    pixel = (top + below) * s.across.size + left + right
    return pixel if is_inside and not (s.nearest and corner) else -1, across * down, slopes


@helper
def _corners(grid: Floats, point: int, s: _Sampling) -> tuple[Any, Any, Any, Any]:
    return (
        _corner(grid, point, 0, s),
        _corner(grid, point, 1, s),
        _corner(grid, point, 2, s),
        _corner(grid, point, 3, s),
    )


@kernel
def _grid_sample(part: int, parts: int, x: Floats, grid: Floats, out: Floats, s: _Sampling) -> None:
    first, last = share(s.images * s.points, part, parts)
    for point in range(first, last):
        image, corners = point // s.points * s.down.size * s.across.size, _corners(grid, point, s)
        for c in range(0, s.channels, LANES):
            total = splat(x, 0)
            for pixel, weight, _ in corners:
                if pixel >= 0 and weight:  # the pixel may be infinite
                    value = load(x, (image + pixel) * s.channels + c, s.channels - c)
                    total = fma(value, weight, total)
            store(out, point * s.channels + c, s.channels - c, total)


@kernel
def _grid_sample_image_grad(
    part: int, parts: int, dout: Floats, grid: Floats, out: Floats, s: _Sampling
) -> None:
    """A part has whole images, so no two add to one pixel."""
    (first, last), pixels = share(s.images, part, parts), s.down.size * s.across.size
    out[first * pixels * s.channels : last * pixels * s.channels] = 0
    for point in range(first * s.points, last * s.points):
        image, source = point // s.points * pixels, point * s.channels
        for pixel, weight, _ in _corners(grid, point, s):
            if pixel < 0 or not weight:
                continue
            target, whole = (image + pixel) * s.channels, s.channels - s.channels % LANES
            for c in range(0, whole, LANES):
                total = fma(load(dout, source + c, LANES), weight, load(out, target + c, LANES))
                store(out, target + c, LANES, total)
            for c in range(whole, s.channels):  # a masked store would stall the next point's load
                out[target + c] += weight * peek(dout, source + c)


@kernel
def _grid_sample_grid_grad(
    part: int, parts: int, dout: Floats, x: Floats, grid: Floats, out: Floats, s: _Sampling
) -> None:
    first, last = share(s.images * s.points, part, parts)
    for point in range(first, last):
        image, corners = point // s.points * s.down.size * s.across.size, _corners(grid, point, s)
        across = down = splat(x, 0)
        for c in range(0, s.channels, LANES):
            grad = load(dout, point * s.channels + c, s.channels - c)
            for pixel, _, slopes in corners:
                if pixel >= 0:
                    value = grad * load(x, (image + pixel) * s.channels + c, s.channels - c)
                    across, down = fma(value, slopes[0], across), fma(value, slopes[1], down)
        out[2 * point], out[2 * point + 1] = lane_sum(across), lane_sum(down)


def _prepare(
    shape: tuple[int, ...], grid: Array, placing: str, nearest: bool, slopes: Slopes
) -> tuple[int, Array, _Sampling]:
    across, down = (_Ruler(*ruler(shape[3 - i], placing, slopes[i])) for i in (0, 1))
    sampling = _Sampling(shape[0], grid.shape[1] * grid.shape[2], shape[1], across, down, nearest)
    parts = threads.parts_for(grid.size * (8 + shape[1]))
    return parts, arrange(grid, (0, 1, 2, 3)).ravel(), sampling


@implements("grid_sample")
def grid_sample(x: Array, grid: Array, *, placing: str, nearest: bool, slopes: Slopes) -> Array:
    out = empty((*x.shape[:2], *grid.shape[1:3]), x.dtype, CHANNELS_LAST)
    parts, points, sampling = _prepare(x.shape, grid, placing, nearest, slopes)
    _grid_sample(parts, arrange(x, CHANNELS_LAST).ravel(), points, flat(out), sampling)
    return out


@implements("grid_sample_image_grad")
def grid_sample_image_grad(
    dout: Array, grid: Array, *, size: Pair, placing: str, nearest: bool, slopes: Slopes
) -> Array:
    out = empty((*dout.shape[:2], *size), dout.dtype, CHANNELS_LAST)
    parts, points, sampling = _prepare(out.shape, grid, placing, nearest, slopes)
    _grid_sample_image_grad(
        parts, arrange(dout, CHANNELS_LAST).ravel(), points, flat(out), sampling
    )
    return out


@implements("grid_sample_grid_grad")
def grid_sample_grid_grad(dout: Array, x: Array, grid: Array, *, placing: str) -> Array:
    out = pool.empty(grid.shape, grid.dtype)
    parts, points, sampling = _prepare(x.shape, grid, placing, False, (False, False))
    images = [arrange(each, CHANNELS_LAST).ravel() for each in (dout, x)]
    _grid_sample_grid_grad(parts, *images, points, flat(out), sampling)
    return out
