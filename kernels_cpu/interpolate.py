"""Resizing and padding along one axis or two, by the tables of `interpolate_taps.py`.

Results are channels-last, except that wide row-major images stay so. Taps are added in their order
on every path, so the bits depend neither on the layout nor on whether two axes go together.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from kernels_cpu.interpolate_taps import Rule, taps
from kernels_cpu.layout import Order, channels_last, elements, empty, flat
from kernels_cpu.registry import implements
from kernels_cpu.runtime import pool, threads
from kernels_cpu.runtime.kernel import Array, Floats, Offsets, Positions, helper, kernel, own, share
from kernels_cpu.runtime.lanes import gather_within
from kernels_cpu.runtime.simd import LANES, fma, load, peek, prefetch, splat, where
from kernels_cpu.runtime.streaming import AHEAD, read, write

Shape = tuple[int, ...]

_WIDE = 16  # pixels in a row that is worth keeping as it is
_MANY_ROWS = 16  # which repay the making of a table of vectors


class _Table(NamedTuple):
    """Output j has the taps from starts[j] up to starts[j + 1]. Without `starts` it is input j.

    With `places`, an output is a vector of a row. A tap then has a range of the row in `sources`,
    and for each lane a weight and a place in that range, or -1.
    """

    starts: Offsets
    sources: Offsets
    weights: Floats
    places: Positions


class _Sizes(NamedTuple):
    height: int
    out_height: int
    row: int  # in elements, as are the rest
    out_row: int
    pixel: int


def _table(dtype: np.dtype[Any], geometry: Any) -> _Table:
    starts, sources, weights = taps(*geometry) if geometry else np.zeros((3, 0), int)
    return _Table(starts, sources, weights.astype(dtype), np.zeros(0, np.int32))


@functools.lru_cache(maxsize=64)
def _table_of_vectors(dtype: np.dtype[Any], geometry: Any, pixel: int) -> _Table:
    starts, sources, weights = taps(*geometry)
    counts, channels = np.diff(starts), np.arange(pixel)
    per_vector = np.maximum.reduceat(counts.repeat(pixel), np.r_[: len(counts) * pixel : LANES])
    vector_starts = np.r_[0, per_vector.clip(1).cumsum()]
    outputs = np.arange(len(counts)).repeat(counts)[:, None]
    vector, lane = divmod(outputs * pixel + channels, LANES)
    tap = vector_starts[vector] + np.arange(len(sources))[:, None] - starts[outputs]
    places = np.full((vector_starts[-1], LANES), -1)
    factors = np.full(places.shape, -0.0, dtype)  # adding -0.0 changes no sum, not even its sign
    places[tap, lane], factors[tap, lane] = sources[:, None] * pixel + channels, weights[:, None]
    stops = places.max(1, keepdims=True) + 1
    firsts = np.where(places < 0, stops, places).min(1, keepdims=True)
    places = (places - firsts).clip(-1).astype(np.int32)
    return _Table(vector_starts, np.c_[firsts, stops].ravel(), factors.ravel(), places.ravel())


@helper
def _blend(x: Floats, start: int, out: Floats, target: int, count: int, t: _Table, j: int) -> None:
    """Output j, where it and each input are `count` elements."""
    first, stop = peek(t.starts, j), peek(t.starts, j + 1)
    if first == stop:
        out[target : target + count] = 0
    for one in range(first, stop, 2):  # two taps at a time, which for most rules is all
        other = min(one + 1, stop - 1)
        a, b = start + peek(t.sources, one) * count, start + peek(t.sources, other) * count
        a_weight, b_weight = splat(x, peek(t.weights, one)), splat(x, peek(t.weights, other))
        for c in range(0, count, LANES):
            earlier = splat(x, -0.0) if one == first else load(out, target + c, count - c)
            total = fma(read(x, a + c, count - c), a_weight, earlier)
            if other != one:
                total = fma(read(x, b + c, count - c), b_weight, total)
            write(out, target + c, count - c, total)


@helper
def _blend_lanes(x: Floats, start: int, t: _Table, j: int) -> Any:
    """Vector j of a row."""
    first = peek(t.starts, j)
    total = where(load(t.places, first * LANES, LANES) < 0, 0, splat(x, -0.0))
    for tap in range(first, peek(t.starts, j + 1)):
        low, high = peek(t.sources, 2 * tap), peek(t.sources, 2 * tap + 1)
        value = gather_within(x, start + low, high - low, load(t.places, tap * LANES, LANES))
        prefetch(x, start + low + AHEAD)
        total = fma(value, load(t.weights, tap * LANES, LANES), total)
    return total


@kernel
def _resample(
    part: int,
    parts: int,
    x: Floats,
    out: Floats,
    scratch: Floats,
    down: _Table,
    across: _Table,
    s: _Sizes,
) -> None:
    """A task is a row of the result. Rows of `x` are blended into `scratch`, and then its pixels.

    With no `scratch` there is only one table, and the blend goes straight to the result.
    """
    line, (first, last) = own(scratch, part, parts), share(len(out) // s.out_row, part, parts)
    for task in range(first, last):
        image, i = divmod(task, s.out_height)
        source, start, target = x, task * s.row, task * s.out_row
        if len(down.starts):
            start, tap = image * s.height * s.row, peek(down.starts, i)
            if peek(down.starts, i + 1) == tap + 1 and peek(down.weights, tap) == 1 and len(line):
                start += peek(down.sources, tap) * s.row
            else:
                blended, place = (line, 0) if len(line) else (out, target)
                _blend(x, start, blended, place, s.row, down, i)
                source, start = line, 0
        if len(across.places):
            for c in range(0, s.out_row, LANES):
                total = _blend_lanes(source, start, across, c // LANES)
                write(out, target + c, s.out_row - c, total)
        else:
            for j in range(len(across.starts) - 1):
                _blend(source, start, out, target + j * s.pixel, s.pixel, across, j)


@functools.lru_cache(maxsize=256)
def _plan(
    old: Shape,
    new: Shape,
    dtype: np.dtype[Any],
    is_row_major: bool,
    axis: int,
    down: Any,
    across: Any,
) -> tuple[Order, _Table, _Table, _Sizes]:
    """`down` has the arguments of `taps` for `axis`, and `across` for a last axis after it."""
    is_kept = is_row_major and new[-1] >= _WIDE
    order, pixel = (tuple(range(len(old))), 1) if is_kept else (channels_last(len(old)), old[1])
    row, out_row = (math.prod(each[axis + 1 :]) * pixel for each in (old, new))
    height, out_height = down[:2] if down else (1, 1)
    has_vectors = pixel < LANES and row < 2**31 and math.prod(new) >= _MANY_ROWS * out_row
    table = (
        _table_of_vectors(dtype, across, pixel) if across and has_vectors else _table(dtype, across)
    )
    return order, _table(dtype, down), table, _Sizes(height, out_height, row, out_row, pixel)


def _launch(x: Array, shape: Shape, axis: int, down: Any, across: Any) -> Array:
    if 0 in shape:
        return pool.empty(shape, x.dtype)
    order, *tables, s = _plan(x.shape, shape, x.dtype, x.flags.c_contiguous, axis, down, across)
    out = empty(shape, x.dtype, order)
    parts = threads.parts_for(x.size + out.size)
    scratch = pool.scratch(parts, s.row + LANES, x.dtype) if down and across else flat(out)[:0]
    _resample(parts, elements(x, order), flat(out), scratch, *tables, s)
    return out


@implements("resample")
def resample(x: Array, *, axis: int, size: int, rule: Rule, transposed: bool) -> Array:
    shape = *x.shape[:axis], size, *x.shape[axis + 1 :]
    geometry = x.shape[axis], size, rule, transposed
    if axis == x.ndim - 1:
        return _launch(x, shape, axis - 1, None, geometry)
    return _launch(x, shape, axis, geometry, None)


@implements("resample2d")
def resample2d(
    x: Array, *, size: tuple[int, int], rules: tuple[Rule, Rule], transposed: bool
) -> Array:
    down, across = ((x.shape[i], size[i], rules[i], transposed) for i in (-2, -1))
    return _launch(x, x.shape[:-2] + size, x.ndim - 2, down, across)
