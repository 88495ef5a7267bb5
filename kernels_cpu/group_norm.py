"""Normalization of each sample over groups of channels, and over all axes after those.

Instance norm has a group for each channel. Layer norm has one group, and no further axes.
A task is a sample, as a channels-last matrix, or a *slab* of its groups if samples are few. It is
read twice each way, in blocks of rows. Large row-major inputs stay so, and go plane by plane.
"""

import math
from typing import NamedTuple

import numpy as np

from kernels_cpu import layer_norm_kernels, layout
from kernels_cpu import normalization_planes as planes
from kernels_cpu.batch_norm import both_totals
from kernels_cpu.layout import arrange, channels_last, empty, flat
from kernels_cpu.reduction import add_to, block_rows, in_next_block, zero_totals
from kernels_cpu.registry import implements
from kernels_cpu.runtime import capture, pool, threads
from kernels_cpu.runtime.kernel import Array, Doubles, Floats, helper, kernel, own, share
from kernels_cpu.runtime.numpy_calls import quietly
from kernels_cpu.runtime.simd import LANES, Vector, fma, load, prefetch, splat, store, widen
from kernels_cpu.runtime.streaming import LINE
from kernels_cpu.zero_rows import zero_rows

# The rows of a part's table of per-channel values.
_MEAN, _INVERSE, _SLOPE, _SHIFT, _ROWS = range(5)
_FLOAT64 = np.dtype(np.float64)


class _Sizes(NamedTuple):
    samples: int
    pixels: int
    channels: int
    groups: int
    slabs: int


@helper
def _task(task: int, s: _Sizes) -> tuple[int, int, int]:
    """Its sample, and its range of channels."""
    (sample, slab), width = divmod(task, s.slabs), s.channels // s.slabs
    return sample, slab * width, (slab + 1) * width


@helper
def _row(table: Floats, row: int, c: int, s: _Sizes) -> Vector:
    return load(table, row * s.channels + c, s.channels - c)


@helper
def _spread(table: Floats, row: int, first: int, value: float, s: _Sizes) -> None:
    """Give a value to each channel of the group that starts at `first`."""
    for c in range(first, first + s.channels // s.groups):
        table[np.uint64(row * s.channels + c)] = value


@helper
def _ahead(top: int, block: int, row: int, c: int, s: _Sizes) -> int:
    if s.slabs > 1:
        return (row + block) * s.channels + c
    return in_next_block(top, block, s.channels, row, c)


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
    wide_scratch: Doubles,
    s: _Sizes,
    epsilon: float,
) -> None:
    """Each block is summed about its own mean, and moved in float64 to the first value of its
    group, so a large mean loses no digits."""
    table, sums = own(scratch, part, parts), own(wide_scratch, part, parts)
    each, block = s.channels // s.groups, block_rows(s.channels)
    for task in range(*share(s.samples * s.slabs, part, parts)):
        sample, low, high = _task(task, s)
        begin, end = sample * s.pixels, (sample + 1) * s.pixels
        sums[: 2 * s.channels] = 0
        for first in range(low, high, each):
            _spread(table, _MEAN, first, x[begin * s.channels + first], s)
        for top in range(begin, end, block):
            rows = min(block, end - top)
            for c in range(low, high, LANES):
                origin = load(x, top * s.channels + c, high - c)
                total = squares = rough = splat(x, 0)
                for row in range(top, top + rows):
                    prefetch(x, _ahead(top, block, row, c, s))
                    rough += load(x, row * s.channels + c, high - c) - origin
                origin += rough / rows
                for row in range(top, top + rows):
                    distance = load(x, row * s.channels + c, high - c) - origin
                    total, squares = total + distance, fma(distance, distance, squares)
                shift = widen(origin) - widen(_row(table, _MEAN, c, s))
                moved = fma(shift, rows, widen(total))
                add_to(sums, c, high - c, moved)
                add_to(
                    sums, s.channels + c, high - c, fma(shift, moved + widen(total), widen(squares))
                )
        for first in range(low, high, each):
            offset = square = 0.0
            for c in range(first, first + each):
                offset, square = offset + sums[c], square + sums[s.channels + c]
            offset, entry = offset / (each * s.pixels), sample * s.groups + first // each
            variance = square / (each * s.pixels) - offset**2
            means[entry] = x[begin * s.channels + first] + offset
            inverses[entry] = 1 / math.sqrt((0 if variance < 0 else variance) + epsilon)
            _spread(table, _MEAN, first, means[entry], s)
            _spread(table, _INVERSE, first, inverses[entry], s)
        for top in range(begin, end, block):
            for c in range(low, high, LANES):
                mean, shift = _row(table, _MEAN, c, s), load(bias, c, high - c)
                scale = _row(table, _INVERSE, c, s) * load(weight, c, high - c)
                for row in range(top, min(top + block, end)):
                    i, ahead = row * s.channels + c, _ahead(top, block, row, c, s)
                    prefetch(x, ahead)
                    prefetch(out, ahead)
                    store(out, i, high - c, fma(load(x, i, high - c) - mean, scale, shift))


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
    wide_scratch: Doubles,
    s: _Sizes,
) -> None:
    """This part's row of `totals` gets its share of the weight's gradient, then of the bias's."""
    table, sums = own(scratch, part, parts), own(wide_scratch, part, parts)
    totals, each, block = (
        own(totals, part, parts),
        s.channels // s.groups,
        block_rows(2 * s.channels),
    )
    for task in range(*share(s.samples * s.slabs, part, parts)):
        sample, low, high = _task(task, s)
        begin, end = sample * s.pixels, (sample + 1) * s.pixels
        sums[: 2 * s.channels] = 0
        for first in range(low, high, each):
            _spread(table, _MEAN, first, means[sample * s.groups + first // each], s)
            _spread(table, _INVERSE, first, inverses[sample * s.groups + first // each], s)
        for top in range(begin, end, block):
            for c in range(low, high, LANES):
                mean, inverse = _row(table, _MEAN, c, s), _row(table, _INVERSE, c, s)
                total = products = splat(x, 0)
                for row in range(top, min(top + block, end)):
                    i, ahead = row * s.channels + c, _ahead(top, block, row, c, s)
                    prefetch(x, ahead)
                    prefetch(dout, ahead)
                    grad, normal = load(dout, i, high - c), (load(x, i, high - c) - mean) * inverse
                    total, products = total + grad, fma(grad, normal, products)
                add_to(sums, c, high - c, products)
                add_to(sums, s.channels + c, high - c, total)
        for first in range(low, high, each):
            slope = shift = 0.0
            for c in range(first, first + each):
                totals[c] += sums[c]
                totals[s.channels + c] += sums[s.channels + c]
                slope, shift = slope + sums[c] * weight[c], shift + sums[s.channels + c] * weight[c]
            _spread(table, _SLOPE, first, slope / (each * s.pixels), s)
            _spread(table, _SHIFT, first, shift / (each * s.pixels), s)
        for top in range(begin, end, block):
            for c in range(low, high, LANES):
                mean, inverse = _row(table, _MEAN, c, s), _row(table, _INVERSE, c, s)
                slopes, shifts = _row(table, _SLOPE, c, s), _row(table, _SHIFT, c, s)
                scale = load(weight, c, high - c)
                for row in range(top, min(top + block, end)):
                    i, ahead = row * s.channels + c, _ahead(top, block, row, c, s)
                    prefetch(x, ahead)
                    prefetch(dout, ahead)
                    prefetch(out, ahead)
                    trend = fma((load(x, i, high - c) - mean) * inverse, slopes, shifts)
                    store(out, i, high - c, (load(dout, i, high - c) * scale - trend) * inverse)


@kernel
def _add_totals(
    part: int, parts: int, weight_grad: Floats, bias_grad: Floats, totals: Doubles
) -> None:
    for c in range(len(weight_grad)):
        weight_grad[c], bias_grad[c] = both_totals(totals, len(weight_grad), c)


def _prepare(x: Array, groups: int) -> tuple[int, Array, Array, Array, _Sizes]:
    """Slabs start on cache lines, so no two threads write to one."""
    parts, channels = threads.parts_for(3 * x.size), x.shape[1]
    most = math.gcd(groups, channels // LINE) if channels % LINE == 0 else 1
    slabs = math.gcd(most, parts // math.gcd(parts, len(x))) if len(x) < 4 * parts else 1
    sizes = _Sizes(len(x), math.prod(x.shape[2:]), channels, groups, slabs)
    scratch = pool.scratch(parts, _ROWS * channels, x.dtype)
    out = empty(x.shape, x.dtype, channels_last(x.ndim))
    return parts, out, scratch, pool.empty((parts * (2 * channels + LINE),), _FLOAT64), sizes


def _matrices(x: Array) -> Array:
    return layout.elements(x, channels_last(x.ndim))


def _vector(given: Array | None, x: Array, default: int) -> Array:
    return (
        capture.table(np.full(x.shape[1], default, x.dtype))
        if given is None
        else arrange(given, (0,))
    )


def _by_rows(x: Array, weight: Array, bias: Array, epsilon: float) -> tuple[Array, Array, Array]:
    out, column = pool.empty(x.shape, x.dtype), (len(x), 1)
    mean, inverse = pool.empty(column, x.dtype), pool.empty(column, x.dtype)
    arrays = _matrices(x), weight, bias, out.ravel(), mean.ravel(), inverse.ravel()
    layer_norm_kernels.layer_norm(threads.parts_for(3 * x.size), *arrays, epsilon)
    return out, mean, inverse


def _by_planes(
    x: Array, weight: Array, bias: Array, groups: int, epsilon: float
) -> tuple[Array, Array, Array]:
    means, variances = (each.reshape(len(x), groups, -1) for each in planes.moments(x))
    mean, variance = planes.pooled(means, variances, axis=2)
    mean, inverse = mean.astype(x.dtype), ((variance + epsilon) ** -0.5).astype(x.dtype)
    means, inverses = (each.repeat(x.shape[1] // groups, 1) for each in (mean, inverse))
    return planes.normalize(x, means, inverses * weight, bias), mean, inverse


def _grads_by_planes(
    dout: Array, x: Array, weight: Array, mean: Array, inverse: Array
) -> tuple[Array, Array, Array]:
    each = x.shape[1] // mean.shape[1]
    dout = arrange(dout, tuple(range(x.ndim)))
    means, inverses = mean.repeat(each, 1), inverse.repeat(each, 1)
    sums, products = planes.grad_sums(dout, x, means)
    products *= inverses
    slope, shift = (
        (terms * weight).reshape(*mean.shape, each).sum(2).repeat(each, 1) / (x.size // mean.size)
        for terms in (products, sums)
    )
    out = planes.input_grad(dout, x, means, inverses, weight, slope, shift)
    return out, products.sum(0).astype(x.dtype), sums.sum(0).astype(x.dtype)


@implements("group_norm")
def group_norm(
    x: Array, weight: Array | None, bias: Array | None, *, groups: int, epsilon: float
) -> tuple[Array, Array, Array]:
    """The result, and as [sample, group] the means and the inverse deviations."""
    vectors = _vector(weight, x, 1), _vector(bias, x, 0)
    if planes.is_planar(x):
        out, mean, inverse = quietly(_by_planes, x, *vectors, groups, epsilon)
    elif x.size == len(x) * x.shape[1] and groups == 1:
        out, mean, inverse = _by_rows(x, *vectors, epsilon)
    else:
        parts, out, *scratch, sizes = _prepare(x, groups)
        mean, inverse = (pool.empty((len(x), groups), x.dtype) for _ in range(2))
        arrays = _matrices(x), *vectors, flat(out), flat(mean), flat(inverse)
        _group_norm(parts, *arrays, *scratch, sizes, epsilon)
    if x.itemsize == 4 and zero_rows(flat(inverse), 1):  # squares have overflowed
        wide = [each if each is None else each.astype(np.float64) for each in (x, weight, bias)]
        results = group_norm(*wide, groups=groups, epsilon=epsilon)  # type: ignore[arg-type]
        out, mean, inverse = (layout.cast(each, dtype=x.dtype) for each in results)
    return out, mean, inverse


@implements("group_norm_grads")
def group_norm_grads(
    dout: Array, x: Array, mean: Array, inverse: Array, weight: Array | None
) -> tuple[Array, Array, Array]:
    """The gradients of the input, the weight and the bias."""
    weight = _vector(weight, x, 1)
    if planes.is_planar(x):
        return quietly(_grads_by_planes, dout, x, weight, mean, inverse)  # type: ignore[no-any-return]
    parts, out, scratch, wide_scratch, sizes = _prepare(x, mean.shape[1])
    totals = zero_totals(parts, 2 * sizes.channels)
    inputs = _matrices(dout), _matrices(x), weight, _matrices(mean), _matrices(inverse)
    arrays = *inputs, flat(out), totals.ravel(), scratch
    if sizes.pixels == sizes.groups == 1:
        layer_norm_kernels.layer_norm_grads(parts, *arrays)
    else:
        _group_norm_grads(parts, *arrays, wide_scratch, sizes)
    weight_grad, bias_grad = pool.empty(weight.shape, x.dtype), pool.empty(weight.shape, x.dtype)
    _add_totals(1, weight_grad, bias_grad, totals.ravel())
    return out, weight_grad, bias_grad
