"""Resizing along one axis, by the CPU's tables, and sampling images at a grid of points."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from kernels_cpu.grid_sample import Pair, Slopes, ruler
from kernels_cpu.interpolate_taps import Rule, taps
from kernels_cpu.layout import CHANNELS_LAST, channels_last
from kernels_cuda import indexing, layout
from kernels_cuda.block_reduce import ReducePlan, plan_reduction, rows_of, thread_work
from kernels_cuda.reduction import block_sum
from kernels_cuda.registry import implements
from kernels_cuda.runtime.array import Shape
from kernels_cuda.runtime.device import Array, Device
from kernels_cuda.runtime.kernel import kernel
from kernels_cuda.runtime.language import (
    BLOCK,
    Divisor,
    In,
    Out,
    Real,
    blocks_for,
    cuda,
    divisor,
    helper,
    int32,
    is_within,
    split,
    thread_number,
    unrolled,
)
from kernels_cuda.runtime.numbers import like, rint
from kernels_cuda.runtime.pointers import atomic_add, is_given

_INT32 = np.dtype(np.int32)


@kernel
def _resample(
    out: Out,
    x: In,
    starts: In,
    sources: In,
    weights: In,
    size: int,
    outputs: Divisor,
    inner: Divisor,
    count: int,
) -> None:
    """From [outer, size, inner] to [outer, outputs, inner]."""
    if thread_number() < count:
        rest, column = split(thread_number(), inner)
        (outer, j), total = split(rest, outputs), out.dtype(0)
        for tap in range(starts[j], starts[j + 1]):
            total += x[(outer * size + sources[tap]) * inner.size + column] * weights[tap]
        out[thread_number()] = total


@functools.lru_cache(maxsize=256)
def _table(device: Device, dtype: np.dtype[Any], *geometry: Any) -> list[Array]:
    columns = zip(taps(*geometry), (_INT32, _INT32, dtype), strict=True)
    return [device.write(column.astype(kind)) for column, kind in columns]


@implements("resample")
def resample(x: Array, *, axis: int, size: int, rule: Rule, transposed: bool) -> Array:
    order = channels_last(x.ndim)
    out = x.device.empty((*x.shape[:axis], size, *x.shape[axis + 1 :]), x.dtype, order)
    if out.size:
        table = _table(x.device, x.dtype, x.shape[axis], size, rule, transposed)
        sizes = x.shape[axis], divisor(size), divisor(x.shape[1] * math.prod(x.shape[axis + 1 :]))
        _resample(blocks_for(out.size), out, layout.dense(x, order), *table, *sizes, out.size)
    return out


@implements("resample2d")
def resample2d(
    x: Array, *, size: tuple[int, int], rules: tuple[Rule, Rule], transposed: bool
) -> Array:
    for axis, new, rule in zip((x.ndim - 2, x.ndim - 1), size, rules, strict=True):
        x = resample(x, axis=axis, size=new, rule=rule, transposed=transposed)
    return x


class _Ruler(NamedTuple):
    """One axis of the image: pixel = (coordinate + start) * scale + shift."""

    size: int
    start: Real
    scale: Real
    shift: Real
    is_slope: bool


class _Sampling(NamedTuple):
    elements: int  # of the sampled result
    points: Divisor  # of one image
    channels: Divisor
    across: _Ruler
    down: _Ruler
    nearest: bool


@helper
def _along(coordinate: Any, step: int, r: _Ruler, nearest: bool) -> tuple[int, Any, Any]:
    """A pixel beside a point, its weight, and that one's slope. NaN is outside."""
    position, one = (coordinate + r.start) * r.scale + r.shift, like(coordinate, 1)
    position = position if -one - one < position < like(one, r.size + 1) else -one - one
    before = rint(position) if nearest else math.floor(position)
    fraction, slope = one - one if nearest else position - before, r.scale if step else -r.scale
    return (
        int32(int32(before) + step),
        slope if r.is_slope else fraction if step else one - fraction,
        slope,
    )


@helper
def _corner(grid: In, point: int, corner: int, s: _Sampling) -> tuple[int, Any, Any, Any]:
    """One of the four pixels round a point: its offset or -1, its weight, and that one's slopes."""
    x, across, x_slope = _along(grid[2 * point], corner & 1, s.across, s.nearest)
    y, down, y_slope = _along(grid[2 * point + 1], corner >> 1, s.down, s.nearest)
    pixel = (split(point, s.points)[0] * s.down.size + y) * s.across.size + x
    counts = (
        is_within(x, s.across.size) and is_within(y, s.down.size) and not (s.nearest and corner)
    )
    offset = int32(pixel * s.channels.size if counts else -1)
    return offset, across * down, x_slope * down, across * y_slope


@kernel
def _grid_sample(out: Out, x: In, grid: In, s: _Sampling) -> None:
    if thread_number() < s.elements:
        (point, channel), total = split(thread_number(), s.channels), out.dtype(0)
        for corner in unrolled(4):
            offset, weight, _, _ = _corner(grid, point, corner, s)
            if offset >= 0 and weight != like(weight, 0):  # the pixel may be infinite
                total += x[offset + channel] * weight
        out[thread_number()] = total


@kernel
def _grid_sample_image_grad(out: Out, dout: In, grid: In, places: Out, s: _Sampling) -> None:
    """Adds to the image, or with `places` lists the terms as [point, corner, channel]."""
    if thread_number() < s.elements:
        point, channel = split(thread_number(), s.channels)
        for corner in unrolled(4):
            offset, weight, _, _ = _corner(grid, point, corner, s)
            value = weight if weight == like(weight, 0) else dout[thread_number()] * weight
            if is_given(places):
                out[(4 * point + corner) * s.channels.size + channel] = value
                if channel == 0:
                    places[4 * point + corner] = offset if offset >= 0 else indexing.NO_PLACE
            elif offset >= 0:
                atomic_add(out, offset + channel, value)


@kernel
def _grid_sample_grid_grad(
    out: Out, dout: In, x: In, grid: In, s: _Sampling, p: ReducePlan
) -> None:
    """A thread group sums over the channels of one point."""
    work, shared = thread_work(p), cuda.shared.array(BLOCK, out.dtype)
    across = down = out.dtype(0)
    for corner in unrolled(4):
        offset, _, x_slope, y_slope = _corner(grid, work.outer, corner, s)
        if offset >= 0:
            for channel in rows_of(work):
                value = dout[work.start + channel] * x[offset + channel]
                across, down = across + value * x_slope, down + value * y_slope
    across, down = block_sum(across, p, shared), block_sum(down, p, shared)
    if work.result >= 0:
        out[2 * work.result], out[2 * work.result + 1] = across, down


def _sampling(shape: Shape, grid: Array, placing: str, nearest: bool, slopes: Slopes) -> _Sampling:
    across, down = (_Ruler(*ruler(shape[3 - i], placing, slopes[i])) for i in (0, 1))
    counts = divisor(grid.shape[1] * grid.shape[2]), divisor(shape[1])
    return _Sampling(grid.size // 2 * shape[1], *counts, across, down, nearest)


@implements("grid_sample")
def grid_sample(x: Array, grid: Array, *, placing: str, nearest: bool, slopes: Slopes) -> Array:
    out = x.device.empty((*x.shape[:2], *grid.shape[1:3]), x.dtype, CHANNELS_LAST)
    arrays = out, layout.dense(x, CHANNELS_LAST), layout.dense(grid)
    _grid_sample(blocks_for(out.size), *arrays, _sampling(x.shape, grid, placing, nearest, slopes))
    return out


@implements("grid_sample_image_grad")
def grid_sample_image_grad(
    dout: Array, grid: Array, *, size: Pair, placing: str, nearest: bool, slopes: Slopes
) -> Array:
    device, blocks = dout.device, blocks_for(dout.size)
    out = layout.filled(device.empty((*dout.shape[:2], *size), dout.dtype, CHANNELS_LAST), 0)
    inputs = layout.dense(dout, CHANNELS_LAST), layout.dense(grid)
    sampling = _sampling(out.shape, grid, placing, nearest, slopes)
    if not (device.is_deterministic and blocks):
        _grid_sample_image_grad(blocks, out, *inputs, None, sampling)
        return out
    places = device.empty((2 * grid.size,), _INT32)
    values = device.empty((places.size, dout.shape[1]), dout.dtype)
    _grid_sample_image_grad(blocks, values, *inputs, places, sampling)
    return indexing.add_rows(out, values, places)


@implements("grid_sample_grid_grad")
def grid_sample_grid_grad(dout: Array, x: Array, grid: Array, *, placing: str) -> Array:
    out, plan = (
        x.device.empty(grid.shape, x.dtype),
        plan_reduction(grid.size // 2, x.shape[1], 1, None),
    )
    images = [layout.dense(each, CHANNELS_LAST) for each in (dout, x)]
    sampling = _sampling(x.shape, grid, placing, False, (False, False))
    _grid_sample_grid_grad(
        plan.blocks if out.size else 0, out, *images, layout.dense(grid), sampling, plan
    )
    return out
