"""Batch normalization over every axis but axis 1, with an optional ReLU.

Training reads the input twice going forward and twice going back. Kernels see it as a channels-last
matrix, with a row for each pixel. The backward ones find the ReLU's mask by normalizing again,
which is cheaper than reading a saved output.
"""

import numpy as np

from kernels_cpu.layout import arrange, channels_last, empty, flat
from kernels_cpu.reduction import add_to, block_rows, zero_totals
from kernels_cpu.runtime import threads
from kernels_cpu.runtime.kernel import Array, Doubles, Floats, helper, kernel, own, share
from kernels_cpu.runtime.numpy_calls import quiet
from kernels_cpu.runtime.simd import (
    LANES,
    Vector,
    fma,
    load,
    splat,
    where,
    widen,
)
from kernels_cpu.runtime.streaming import read, write

# The rows of a table of per-channel values.
_MEAN, _SCALE, _BIAS, _GRAD_MEAN, _GRAD_SLOPE = range(5)


@kernel
def _moments(part: int, parts: int, x: Floats, totals: Doubles, channels: int) -> None:
    """Sums of x - x[0] and of its square, for each channel, in this part's row of `totals`.

    Plain sums of squares cancel when the mean is large. So each block of rows is summed in x's
    dtype as distances from its own first row, then moved to the common origin in float64.
    """
    totals, block = own(totals, part, parts), block_rows(channels)
    first, last = share(len(x) // channels, part, parts)
    for top in range(first, last, block):
        rows = min(block, last - top)
        for c in range(0, channels, LANES):
            count = channels - c
            origin = load(x, top * channels + c, count)
            total = squares = splat(x, 0)
            for row in range(top + 1, top + rows):
                distance = read(x, row * channels + c, count) - origin
                total += distance
                squares = fma(distance, distance, squares)
            shift = widen(origin) - widen(load(x, c, count))
            moved = fma(shift, rows, widen(total))
            add_to(totals, c, count, moved)
            add_to(totals, channels + c, count, fma(shift, moved + widen(total), widen(squares)))


@helper
def _entry(table: Floats, row: int, channels: int, c: int) -> Vector:
    return load(table, row * channels + c, channels - c)


@helper
def _normalized(centred: Vector, table: Floats, channels: int, c: int) -> Vector:
    return fma(centred, _entry(table, _SCALE, channels, c), _entry(table, _BIAS, channels, c))


@kernel
def _normalize(
    part: int, parts: int, x: Floats, table: Floats, out: Floats, channels: int, relu: bool
) -> None:
    """out = (x - mean) * scale + bias."""
    first, last = share(len(x) // channels, part, parts)
    for row in range(first, last):
        for c in range(0, channels, LANES):
            i, count = row * channels + c, channels - c
            centred = read(x, i, count) - _entry(table, _MEAN, channels, c)
            value = _normalized(centred, table, channels, c)
            write(out, i, count, where(value < 0, 0, value) if relu else value)


@kernel
def _normalize_grad_sums(
    part: int,
    parts: int,
    dout: Floats,
    x: Floats,
    table: Floats,
    totals: Doubles,
    channels: int,
    relu: bool,
) -> None:
    """Sums of dout * (x - mean) and of dout, for each channel, in this part's row of `totals`."""
    totals, block = own(totals, part, parts), block_rows(channels)
    first, last = share(len(x) // channels, part, parts)
    for top in range(first, last, block):
        for c in range(0, channels, LANES):
            count, mean = channels - c, _entry(table, _MEAN, channels, c)
            products = total = splat(x, 0)
            for row in range(top, min(top + block, last)):
                i = row * channels + c
                centred, grad = read(x, i, count) - mean, read(dout, i, count)
                if relu:
                    grad = where(_normalized(centred, table, channels, c) <= 0, 0, grad)
                products = fma(grad, centred, products)
                total += grad
            add_to(totals, c, count, products)
            add_to(totals, channels + c, count, total)


@kernel
def _normalize_input_grad(
    part: int,
    parts: int,
    dout: Floats,
    x: Floats,
    table: Floats,
    out: Floats,
    channels: int,
    relu: bool,
) -> None:
    """out = scale * (dout - grad_mean - grad_slope * (x - mean))."""
    first, last = share(len(x) // channels, part, parts)
    for row in range(first, last):
        for c in range(0, channels, LANES):
            i, count = row * channels + c, channels - c
            centred = read(x, i, count) - _entry(table, _MEAN, channels, c)
            grad = read(dout, i, count)
            if relu:
                grad = where(_normalized(centred, table, channels, c) <= 0, 0, grad)
            slope = _entry(table, _GRAD_SLOPE, channels, c)
            trend = fma(centred, slope, _entry(table, _GRAD_MEAN, channels, c))
            write(out, i, count, (grad - trend) * _entry(table, _SCALE, channels, c))


def _matrix(x: Array) -> Array:
    return arrange(x, channels_last(x.ndim)).ravel()


def _table(mean: Array, deviation: Array, weight: Array | None, bias: Array | None) -> Array:
    table = np.zeros((5, len(mean)), mean.dtype)
    table[_MEAN] = mean
    np.divide(1 if weight is None else weight, deviation, out=table[_SCALE])
    if bias is not None:
        table[_BIAS] = bias
    return table


@quiet
def moments(x: Array) -> tuple[Array, Array]:
    """The mean and biased variance of each channel. `x` is not empty."""
    channels, parts, matrix = x.shape[1], threads.parts_for(x.size), _matrix(x)
    totals = zero_totals(parts, 2 * channels)
    _moments(parts, matrix, totals.ravel(), channels)
    means = np.add.reduce(totals) / (x.size // channels)
    shift = means[:channels]
    variance = np.maximum(means[channels : 2 * channels] - shift * shift, 0)
    return (shift + matrix[:channels]).astype(x.dtype), variance.astype(x.dtype)


@quiet
def batch_norm(
    x: Array,
    mean: Array,
    variance: Array,
    weight: Array | None,
    bias: Array | None,
    *,
    epsilon: float,
    relu: bool,
) -> Array:
    out = empty(x.shape, x.dtype, channels_last(x.ndim))
    if x.size:
        table = _table(mean, np.sqrt(variance + epsilon), weight, bias).ravel()
        _normalize(threads.parts_for(2 * x.size), _matrix(x), table, flat(out), len(mean), relu)
    return out


@quiet
def batch_norm_parameter_grads(
    dout: Array,
    x: Array,
    mean: Array,
    variance: Array,
    weight: Array | None,
    bias: Array | None,
    *,
    epsilon: float,
    relu: bool,
) -> tuple[Array, Array]:
    """The gradients of the weight and the bias."""
    channels, parts = len(mean), threads.parts_for(2 * x.size)
    totals, deviation = zero_totals(parts, 2 * channels), np.sqrt(variance + epsilon)
    if x.size:
        table = _table(mean, deviation, weight, bias).ravel()
        _normalize_grad_sums(
            parts, _matrix(dout), _matrix(x), table, totals.ravel(), channels, relu
        )
    sums = np.add.reduce(totals).astype(x.dtype)
    return sums[:channels] / deviation, sums[channels : 2 * channels].copy()


@quiet
def batch_norm_input_grad(
    dout: Array,
    x: Array,
    mean: Array,
    variance: Array,
    weight: Array | None,
    bias: Array | None,
    weight_grad: Array | None,
    bias_grad: Array | None,
    *,
    epsilon: float,
    relu: bool,
) -> Array:
    """Given the two other gradients, it includes what flows through the batch's statistics."""
    out = empty(x.shape, x.dtype, channels_last(x.ndim))
    if x.size:
        deviation, rows = np.sqrt(variance + epsilon), x.size // len(mean)
        table = _table(mean, deviation, weight, bias)
        if weight_grad is not None and bias_grad is not None:
            table[_GRAD_MEAN] = bias_grad / rows
            table[_GRAD_SLOPE] = weight_grad / (deviation * rows)
        parts = threads.parts_for(3 * x.size)
        _normalize_input_grad(
            parts, _matrix(dout), _matrix(x), table.ravel(), flat(out), len(mean), relu
        )
    return out


@quiet
def moving_average(average: Array, value: Array, *, momentum: float) -> Array:
    """Move `average` towards `value`, in place."""
    average *= momentum
    average += (1 - momentum) * value
    return average
