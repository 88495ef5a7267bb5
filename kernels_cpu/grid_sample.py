"""Sampling images at a grid of points. Results are channels-last.

A grid is [image, y, x, 2] and holds (x, y). `placing` says what its numbers mean: "pixels", or -1
to 1 between the centres of the "corners" or between the image's "edges". Outside, the image is 0.
`slopes` says for x and for y whether to give the derivative by that coordinate instead.
"""

from typing import Any, NamedTuple

import numpy as np

from kernels_cpu.layout import CHANNELS_LAST, elements, empty, flat
from kernels_cpu.registry import implements
from kernels_cpu.runtime import pool, threads
from kernels_cpu.runtime.elementary import floor, rint
from kernels_cpu.runtime.kernel import Array, Floats, Positions, helper, kernel, own, share
from kernels_cpu.runtime.lanes import truncate
from kernels_cpu.runtime.simd import (
    LANES,
    Vector,
    deinterleave,
    fma,
    lane_sum,
    load,
    peek,
    splat,
    store,
    where,
)
from kernels_cpu.runtime.streaming import read

Pair = tuple[int, int]
Slopes = tuple[bool, bool]

_FEW_CHANNELS = 2  # which are quicker one by one than as a vector
_BLOCK = 4 * LANES  # points that are located together, a vector at a time, before they are visited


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


class _Corners(NamedTuple):
    """For a block of points, as [corner, point], the four pixels round each."""

    pixels: Positions  # where they start in their image, or -1
    weights: Floats  # or their slopes by x, followed by those by y


@helper
def _along(coordinate: Vector, r: _Ruler, nearest: bool) -> tuple[Vector, Vector, Vector]:
    """The pixel before each point, its weight and that of the next. NaN is far outside.

    It rounds as Paddle does, since an identity grid lies on the kinks between pixels, where the
    last bit chooses the slope.
    """
    position = (coordinate + r.start) * r.scale + r.shift
    position = where((position > -2) & (position < r.size + 1), position, -2)
    position = rint(position) if nearest else position
    before = floor(position)
    fraction = position - before
    weight = fraction * 0 + r.scale if r.is_slope else fraction
    return truncate(before), -weight if r.is_slope else 1 - weight, weight


@helper
def _locate(grid: Floats, first: int, count: int, c: _Corners, s: _Sampling, slopes: bool) -> None:
    for i in range(0, count, LANES):
        start, rest = 2 * (first + i), 2 * (count - i)
        xs, ys = deinterleave(
            read(grid, start, rest), read(grid, start + LANES, max(rest - LANES, 0))
        )
        left, left_weight, right_weight = _along(xs, s.across, s.nearest)
        top, top_weight, bottom_weight = _along(ys, s.down, s.nearest)
        for corner in range(4):
            right, below, place = corner & 1, corner >> 1, corner * _BLOCK + i
            if s.nearest and corner:
                store(c.pixels, place, LANES, splat(c.pixels, -1))
                continue
            x, y = left + right, top + below
            across = right_weight if right else left_weight
            down = bottom_weight if below else top_weight
            counts = (x >= 0) & (x < s.across.size) & (y >= 0) & (y < s.down.size)
            if slopes:
                store(c.weights, place, LANES, down * (s.across.scale * (2 * right - 1)))
                store(
                    c.weights, 4 * _BLOCK + place, LANES, across * (s.down.scale * (2 * below - 1))
                )
            else:
                store(c.weights, place, LANES, across * down)
                counts = counts & (across * down != 0)  # the pixel may be infinite
            store(c.pixels, place, LANES, where(counts, (y * s.across.size + x) * s.channels, -1))


@helper
def _own_corners(c: _Corners, part: int, parts: int) -> _Corners:
    return _Corners(own(c.pixels, part, parts), own(c.weights, part, parts))


@helper
def _blocks(s: _Sampling) -> int:
    """Of one image."""
    return (s.points + _BLOCK - 1) // _BLOCK


@helper
def _block(task: int, s: _Sampling) -> tuple[int, int, int]:
    """Where its image starts, its first point, and how many it has."""
    image, block = divmod(task, _blocks(s))
    start, first = image * s.down.size * s.across.size * s.channels, block * _BLOCK
    return start, image * s.points + first, min(_BLOCK, s.points - first)


@helper
def _corner(c: _Corners, corner: int, i: int) -> tuple[int, float]:
    return peek(c.pixels, corner * _BLOCK + i), peek(c.weights, corner * _BLOCK + i)


@kernel
def _grid_sample(
    part: int, parts: int, x: Floats, out: Floats, grid: Floats, scratch: _Corners, s: _Sampling
) -> None:
    corners = _own_corners(scratch, part, parts)
    for task in range(*share(s.images * _blocks(s), part, parts)):
        image, first, count = _block(task, s)
        _locate(grid, first, count, corners, s, False)
        if s.nearest and s.channels <= 2 * _FEW_CHANNELS:
            for c in range(s.channels):
                for i in range(count):
                    pixel = peek(corners.pixels, i)
                    number = peek(x, image + pixel + c) if pixel >= 0 else x.dtype.type(0)
                    out[np.uint64((first + i) * s.channels + c)] = number
            continue
        if s.channels <= _FEW_CHANNELS:
            for c in range(s.channels):
                for i in range(count):
                    number = x.dtype.type(0)
                    for corner in range(4):
                        pixel, weight = _corner(corners, corner, i)
                        if pixel >= 0:
                            number += peek(x, image + pixel + c) * weight
                    out[np.uint64((first + i) * s.channels + c)] = number
            continue
        # Masks are slow. A point writes more lanes than it has, if the next one covers them.
        spills = s.channels < LANES
        has_room = image + s.down.size * s.across.size * s.channels + LANES <= len(x)
        for c in range(0, s.channels, LANES):
            lanes = LANES if has_room else s.channels - c
            for i in range(count):
                total = splat(x, 0)
                for corner in range(4):
                    pixel, weight = _corner(corners, corner, i)
                    if pixel >= 0:
                        total = fma(load(x, image + pixel + c, lanes), weight, total)
                room = (count - i) * s.channels if spills else s.channels - c
                store(out, (first + i) * s.channels + c, room, total)


@kernel
def _grid_sample_image_grad(
    part: int, parts: int, dout: Floats, out: Floats, grid: Floats, scratch: _Corners, s: _Sampling
) -> None:
    """A part has whole images, so no two add to one pixel."""
    corners, whole = _own_corners(scratch, part, parts), s.channels - s.channels % LANES
    (begin, end), size = share(s.images, part, parts), s.down.size * s.across.size * s.channels
    out[begin * size : end * size] = 0
    for task in range(begin * _blocks(s), end * _blocks(s)):
        image, first, count = _block(task, s)
        _locate(grid, first, count, corners, s, False)
        for c in range(0, whole, LANES):
            for i in range(count):
                grad = load(dout, (first + i) * s.channels + c, LANES)
                for corner in range(4):
                    pixel, weight = _corner(corners, corner, i)
                    if pixel >= 0:
                        total = fma(grad, weight, load(out, image + pixel + c, LANES))
                        store(out, image + pixel + c, LANES, total)
        for c in range(whole, s.channels):  # a masked store would stall the next point's load
            for i in range(count):
                number = peek(dout, (first + i) * s.channels + c)
                for corner in range(4):
                    pixel, weight = _corner(corners, corner, i)
                    if pixel >= 0:
                        out[np.uint64(image + pixel + c)] += number * weight


@kernel
def _grid_sample_grid_grad(
    part: int,
    parts: int,
    dout: Floats,
    x: Floats,
    out: Floats,
    grid: Floats,
    scratch: _Corners,
    s: _Sampling,
) -> None:
    corners = _own_corners(scratch, part, parts)
    for task in range(*share(s.images * _blocks(s), part, parts)):
        image, first, count = _block(task, s)
        _locate(grid, first, count, corners, s, True)
        if s.channels <= _FEW_CHANNELS + 1:  # since adding up a vector's lanes is slow, too
            for i in range(count):
                by_x = by_y = x.dtype.type(0)
                for c in range(s.channels):
                    number = peek(dout, (first + i) * s.channels + c)
                    for corner in range(4):
                        pixel, slope = _corner(corners, corner, i)
                        if pixel >= 0:
                            term = number * peek(x, image + pixel + c)
                            by_x += term * slope
                            by_y += term * peek(corners.weights, (4 + corner) * _BLOCK + i)
                out[2 * (first + i)], out[2 * (first + i) + 1] = by_x, by_y
            continue
        for i in range(count):
            across = down = splat(x, 0)
            for c in range(0, s.channels, LANES):
                grad = load(dout, (first + i) * s.channels + c, s.channels - c)
                for corner in range(4):
                    pixel, slope = _corner(corners, corner, i)
                    if pixel >= 0:
                        value = grad * load(x, image + pixel + c, s.channels - c)
                        across = fma(value, slope, across)
                        down = fma(value, peek(corners.weights, (4 + corner) * _BLOCK + i), down)
            out[2 * (first + i)], out[2 * (first + i) + 1] = lane_sum(across), lane_sum(down)


def _prepare(
    shape: tuple[int, ...], grid: Array, placing: str, nearest: bool, slopes: Slopes
) -> tuple[int, Any]:
    """The parts, and the kernels' last arguments."""
    across, down = (_Ruler(*ruler(shape[3 - i], placing, slopes[i])) for i in (0, 1))
    sampling = _Sampling(shape[0], grid.shape[1] * grid.shape[2], shape[1], across, down, nearest)
    parts, kinds = threads.parts_for(grid.size * (4 + shape[1])), (np.dtype(np.int32), grid.dtype)
    scratch = _Corners(*(pool.scratch(parts, 8 * _BLOCK, kind) for kind in kinds))
    return parts, (elements(grid, (0, 1, 2, 3)), scratch, sampling)


@implements("grid_sample")
def grid_sample(x: Array, grid: Array, *, placing: str, nearest: bool, slopes: Slopes) -> Array:
    out = empty((*x.shape[:2], *grid.shape[1:3]), x.dtype, CHANNELS_LAST)
    parts, points = _prepare(x.shape, grid, placing, nearest, slopes)
    _grid_sample(parts, elements(x, CHANNELS_LAST), flat(out), *points)
    return out


@implements("grid_sample_image_grad")
def grid_sample_image_grad(
    dout: Array, grid: Array, *, size: Pair, placing: str, nearest: bool, slopes: Slopes
) -> Array:
    out = empty((*dout.shape[:2], *size), dout.dtype, CHANNELS_LAST)
    parts, points = _prepare(out.shape, grid, placing, nearest, slopes)
    _grid_sample_image_grad(parts, elements(dout, CHANNELS_LAST), flat(out), *points)
    return out


@implements("grid_sample_grid_grad")
def grid_sample_grid_grad(dout: Array, x: Array, grid: Array, *, placing: str) -> Array:
    out = pool.empty(grid.shape, grid.dtype)
    parts, points = _prepare(x.shape, grid, placing, False, (False, False))
    images = [elements(each, CHANNELS_LAST) for each in (dout, x)]
    _grid_sample_grid_grad(parts, *images, flat(out), *points)
    return out
