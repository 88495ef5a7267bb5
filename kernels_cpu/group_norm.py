"""Normalization of each sample over groups of channels, and over all axes after those.

Instance norm has a group for each channel. Layer norm has one group, and no further axes.
A part takes whole samples, as channels-last matrices, which stay in cache between its passes.
Per-channel values lie in rows of a scratch table.
"""

import math
from typing import NamedTuple

import numpy as np

from kernels_cpu import layer_norm_kernels, layout
from kernels_cpu.layout import arrange, channels_last, empty, flat
from kernels_cpu.reduction import add_to, block_rows, zero_totals
from kernels_cpu.registry import implements
from kernels_cpu.runtime import pool, threads
from kernels_cpu.runtime.kernel import Array, Doubles, Floats, helper, kernel, own, share
from kernels_cpu.runtime.numpy_calls import quietly
from kernels_cpu.runtime.simd import LANES, Vector, fma, lane_sum, load, splat, store, widen
from kernels_cpu.runtime.streaming import read, write

# The rows of the table.
_MEAN, _INVERSE, _SUM, _PRODUCTS = range(4)
_ROWS = 4


class _Sizes(NamedTuple):
    samples: int
    pixels: int
    channels: int
    groups: int


@helper
def _row(table: Floats, row: int, c: int, s: _Sizes) -> Vector:
    return load(table, row * s.channels + c, s.channels - c)


@helper
def _spread(table: Floats, row: int, group: int, value: float, s: _Sizes) -> None:
    """Give a value to each channel of a group."""
    each = s.channels // s.groups
    for c in range(0, each, LANES):
        store(table, row * s.channels + group * each + c, each - c, splat(table, value))


@helper
def _group_mean(table: Floats, row: int, group: int, s: _Sizes) -> float:
    each, total = s.channels // s.groups, widen(splat(table, 0))
    for c in range(0, each, LANES):
        total += widen(load(table, row * s.channels + group * each + c, each - c))
    return lane_sum(total) / (each * s.pixels)  # type: ignore[no-any-return]


@helper
def _sum_distances(x: Floats, start: int, table: Floats, squared: bool, s: _Sizes) -> None:
    """Sum each channel's distances from its _MEAN into _SUM."""
    block = block_rows(s.channels)
    for top in range(0, s.pixels, block):
        for c in range(0, s.channels, LANES):
            mean, total = _row(table, _MEAN, c, s), splat(x, 0)
            for pixel in range(top, min(top + block, s.pixels)):
                distance = read(x, start + pixel * s.channels + c, s.channels - c) - mean
                total = fma(distance, distance, total) if squared else total + distance
            total = total + _row(table, _SUM, c, s) if top else total
            store(table, _SUM * s.channels + c, s.channels - c, total)


@kernel
def _group_norm(
    part: int,
    parts: int,
    x: Floats,
    weight: Floats,
    bias: Floats,
    out: Floats,
    means: Floats,
    inverses: Floats,
    scratch: Floats,
    s: _Sizes,
    epsilon: float,
) -> None:
    """The mean is summed about each group's first value, so a large one loses no digits."""
    table, (first, last) = own(scratch, part, parts), share(s.samples, part, parts)
    for sample in range(first, last):
        start, entry = sample * s.pixels * s.channels, sample * s.groups
        for group in range(s.groups):
            means[entry + group] = x[start + group * (s.channels // s.groups)]
            _spread(table, _MEAN, group, means[entry + group], s)
        _sum_distances(x, start, table, False, s)
        for group in range(s.groups):
            means[entry + group] += _group_mean(table, _SUM, group, s)
            _spread(table, _MEAN, group, means[entry + group], s)
        _sum_distances(x, start, table, True, s)
        for group in range(s.groups):
            inverses[entry + group] = 1 / math.sqrt(_group_mean(table, _SUM, group, s) + epsilon)
            _spread(table, _INVERSE, group, inverses[entry + group], s)
        for row in range(start, start + s.pixels * s.channels, s.channels):
            for c in range(0, s.channels, LANES):
                count = s.channels - c
                centred = load(x, row + c, count) - _row(table, _MEAN, c, s)
                scale = _row(table, _INVERSE, c, s) * load(weight, c, count)
                write(out, row + c, count, fma(centred, scale, load(bias, c, count)))


@helper
def _normal(x: Floats, i: int, table: Floats, c: int, s: _Sizes) -> Vector:
    return (read(x, i, s.channels - c) - _row(table, _MEAN, c, s)) * _row(table, _INVERSE, c, s)


@kernel
def _group_norm_grads(
    part: int,
    parts: int,
    dout: Floats,
    x: Floats,
    weight: Floats,
    means: Floats,
    inverses: Floats,
    out: Floats,
    totals: Doubles,
    scratch: Floats,
    s: _Sizes,
) -> None:
    """This part's row of `totals` gets its share of the weight's gradient, then of the bias's."""
    table, totals = own(scratch, part, parts), own(totals, part, parts)
    (first, last), block = share(s.samples, part, parts), block_rows(s.channels)
    for sample in range(first, last):
        start = sample * s.pixels * s.channels
        for group in range(s.groups):
            _spread(table, _MEAN, group, means[sample * s.groups + group], s)
            _spread(table, _INVERSE, group, inverses[sample * s.groups + group], s)
        for top in range(0, s.pixels, block):
            for c in range(0, s.channels, LANES):
                count, total, products = s.channels - c, splat(x, 0), splat(x, 0)
                for pixel in range(top, min(top + block, s.pixels)):
                    i = start + pixel * s.channels + c
                    grad = read(dout, i, count)
                    total, products = total + grad, fma(grad, _normal(x, i, table, c, s), products)
                add_to(totals, c, count, products)
                add_to(totals, s.channels + c, count, total)
                for row, value in (_SUM, total), (_PRODUCTS, products):
                    earlier = _row(table, row, c, s) if top else splat(x, 0)
                    store(
                        table,
                        row * s.channels + c,
                        count,
                        fma(value, load(weight, c, count), earlier),
                    )
        for group in range(s.groups):
            _spread(table, _SUM, group, _group_mean(table, _SUM, group, s), s)
            _spread(table, _PRODUCTS, group, _group_mean(table, _PRODUCTS, group, s), s)
        for row in range(start, start + s.pixels * s.channels, s.channels):
            for c in range(0, s.channels, LANES):
                count, normal = s.channels - c, _normal(x, row + c, table, c, s)
                trend = fma(normal, _row(table, _PRODUCTS, c, s), _row(table, _SUM, c, s))
                grad = load(dout, row + c, count) * load(weight, c, count)
                write(out, row + c, count, (grad - trend) * _row(table, _INVERSE, c, s))


def _prepare(x: Array, groups: int) -> tuple[int, Array, Array, _Sizes]:
    sizes = _Sizes(len(x), math.prod(x.shape[2:]), x.shape[1], groups)
    parts = threads.parts_for(3 * x.size)
    scratch = pool.scratch(parts, _ROWS * sizes.channels, x.dtype)
    return parts, empty(x.shape, x.dtype, channels_last(x.ndim)), scratch, sizes


def _matrices(x: Array) -> Array:
    return arrange(x, channels_last(x.ndim)).ravel()


def _vector(given: Array | None, x: Array, default: int) -> Array:
    return np.full(x.shape[1], default, x.dtype) if given is None else arrange(given, (0,))


@implements("group_norm")
def group_norm(
    x: Array, weight: Array | None, bias: Array | None, *, groups: int, epsilon: float
) -> tuple[Array, Array, Array]:
    """The result, and as [sample, group] the means and the inverse deviations."""
    parts, out, scratch, sizes = _prepare(x, groups)
    mean, inverse = (pool.empty((len(x), groups), x.dtype) for _ in range(2))
    inputs = _matrices(x), _vector(weight, x, 1), _vector(bias, x, 0)
    arrays = *inputs, flat(out), flat(mean), flat(inverse)
    if sizes.pixels == groups == 1:
        layer_norm_kernels.layer_norm(parts, *arrays, epsilon)
    else:
        _group_norm(parts, *arrays, scratch, sizes, epsilon)
    if x.itemsize == 4 and np.count_nonzero(inverse) < inverse.size:  # squares have overflowed
        wide = [each if each is None else each.astype(np.float64) for each in (x, weight, bias)]
        results = group_norm(*wide, groups=groups, epsilon=epsilon)  # type: ignore[arg-type]
        out, mean, inverse = (layout.cast(each, dtype=x.dtype) for each in results)
    return out, mean, inverse


@implements("group_norm_grads")
def group_norm_grads(
    dout: Array, x: Array, mean: Array, inverse: Array, weight: Array | None
) -> tuple[Array, Array, Array]:
    """The gradients of the input, the weight and the bias."""
    parts, out, scratch, sizes = _prepare(x, mean.shape[1])
    totals, channels = zero_totals(parts, 2 * sizes.channels), sizes.channels
    inputs = (
        _matrices(dout),
        _matrices(x),
        _vector(weight, x, 1),
        _matrices(mean),
        _matrices(inverse),
    )
    arrays = *inputs, flat(out), totals.ravel(), scratch
    if sizes.pixels == sizes.groups == 1:
        layer_norm_kernels.layer_norm_grads(parts, *arrays)
    else:
        _group_norm_grads(parts, *arrays, sizes)
    sums = quietly(np.add.reduce, totals)
    sums = layout.cast(sums, dtype=x.dtype)
    return out, sums[:channels].copy(), sums[channels : 2 * channels].copy()
