"""Batch normalization over every axis but axis 1, with an optional residual and activation.

Training reads the input twice going forward and twice going back. Kernels see it as a channels-last
matrix, with a row for each pixel. The backward ones find the activation's slope by normalizing
again, which is cheaper than reading a saved output.
"""

from typing import Any

import numpy as np

from kernels_cpu import batch_norm_planes as planes
from kernels_cpu.copying import copy_into
from kernels_cpu.formula import Formula, interpret, is_interpreted
from kernels_cpu.generated import with_formula
from kernels_cpu.layout import channels_last, elements, empty, flat
from kernels_cpu.normalization_planes import is_planar
from kernels_cpu.reduction import SPARE, add_to, block_rows, in_next_block, zero_totals
from kernels_cpu.registry import implements, kernels
from kernels_cpu.runtime import pool, threads
from kernels_cpu.runtime.kernel import (
    Array,
    Doubles,
    Floats,
    Real,
    helper,
    kernel,
    own,
    share,
    share_vectors,
)
from kernels_cpu.runtime.simd import (
    LANES,
    Vector,
    fma,
    load,
    prefetch,
    splat,
    sqrt,
    store,
    where,
    widen,
)
from kernels_cpu.runtime.streaming import read, write

# The rows of a part's table of per-channel values. Each repeats its start, so that a vector may
# run from one pixel's last channels into the next one's first.
_MEAN, _SCALE, _BIAS, _GRAD_MEAN, _GRAD_SLOPE, _TABLE_ROWS = range(6)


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
                distance = load(x, row * channels + c, count) - origin
                prefetch(x, in_next_block(top, block, channels, row, c))
                total += distance
                squares = fma(distance, distance, squares)
            shift = widen(origin) - widen(load(x, c, count))
            moved = fma(shift, rows, widen(total))
            add_to(totals, c, count, moved)
            add_to(totals, channels + c, count, fma(shift, moved + widen(total), widen(squares)))


@helper
def both_totals(totals: Doubles, channels: int, c: int) -> tuple[float, float]:
    first = second = 0.0
    for i in range(c, len(totals), 2 * channels + SPARE):
        first, second = first + totals[i], second + totals[i + channels]
    return first, second


@kernel
def _finish_moments(
    part: int, parts: int, x: Floats, totals: Doubles, mean: Floats, variance: Floats
) -> None:
    rows = len(x) // len(mean)
    for c in range(len(mean)):
        total, squares = both_totals(totals, len(mean), c)
        spread = squares / rows - (total / rows) ** 2
        mean[c], variance[c] = x[c] + total / rows, 0 if spread < 0 else spread


@helper
def _row_size(channels: int) -> int:
    return (channels // LANES + 2) * LANES


@helper
def _entry(table: Floats, row: int, channels: int, c: int) -> Vector:
    return load(table, row * _row_size(channels) + c, LANES)


@helper
def _or(vector: Floats, c: int, default: int) -> Vector:
    """An empty array stands for a parameter that is absent."""
    return load(vector, c, len(vector) - c) if len(vector) else splat(vector, default)


@helper
def _fill_table(
    table: Floats,
    mean: Floats,
    variance: Floats,
    weight: Floats,
    bias: Floats,
    weight_grad: Floats,
    bias_grad: Floats,
    epsilon: float,
    rows: int,
) -> None:
    channels, size = len(mean), _row_size(len(mean))
    for c in range(0, channels, LANES):
        deviation = sqrt(_or(variance, c, 1) + epsilon)
        store(table, _MEAN * size + c, LANES, _or(mean, c, 0))
        store(table, _SCALE * size + c, LANES, _or(weight, c, 1) / deviation)
        store(table, _BIAS * size + c, LANES, _or(bias, c, 0))
        store(table, _GRAD_MEAN * size + c, LANES, _or(bias_grad, c, 0) / rows)
        store(table, _GRAD_SLOPE * size + c, LANES, _or(weight_grad, c, 0) / (deviation * rows))
    for start in range(0, _TABLE_ROWS * size, size):
        for c in range(start, start + LANES):
            table[c + channels] = table[c]


@helper
def _normalized(centred: Vector, table: Floats, channels: int, c: int) -> Vector:
    return fma(centred, _entry(table, _SCALE, channels, c), _entry(table, _BIAS, channels, c))


@helper
def _activated(x: Vector, numbers: Floats) -> Vector:
    """A copy of the kernel has the activation's formula here."""
    return x


@helper
def _activation_grad(x: Vector, dout: Vector, numbers: Floats) -> Vector:
    """A copy of the kernel has the formula of another activation's gradient here."""
    return where(x <= 0, 0, dout)


@helper
def _next_channel(c: int, step: int, channels: int) -> int:
    """`step` is LANES % channels, which is too slow to find each time."""
    c += step
    return c - channels if c >= channels else c


@kernel
def _normalize(
    part: int,
    parts: int,
    x: Floats,
    mean: Floats,
    variance: Floats,
    weight: Floats,
    bias: Floats,
    residual: Floats,
    out: Floats,
    epsilon: Real,
    relu: bool,
    numbers: Floats,
    scratch: Floats,
) -> None:
    """out = (x - mean) * scale + bias + residual, if that is not empty."""
    table, channels = own(scratch, part, parts), len(mean)
    _fill_table(table, mean, variance, weight, bias, mean[:0], mean[:0], epsilon, 1)
    first, last = share_vectors(len(x), part, parts)
    c, step = first % channels, LANES % channels
    for i in range(first, last, LANES):
        centred = read(x, i, last - i) - _entry(table, _MEAN, channels, c)
        value = _normalized(centred, table, channels, c)
        value = _activated(value + read(residual, i, last - i) if len(residual) else value, numbers)
        write(out, i, last - i, where(value <= 0, 0, value) if relu else value)
        c = _next_channel(c, step, channels)


@kernel
def _normalize_grad_sums(
    part: int,
    parts: int,
    dout: Floats,
    x: Floats,
    mean: Floats,
    variance: Floats,
    weight: Floats,
    bias: Floats,
    gate: Floats,
    totals: Doubles,
    before: Floats,
    epsilon: Real,
    relu: bool,
    numbers: Floats,
    scratch: Floats,
) -> None:
    """Sums of dout * (x - mean) and of dout, for each channel, in this part's row of `totals`.

    `before`, unless it is empty, gets the gradient before the activation, which is slow to repeat.
    That is a function of `gate`, or if that is empty, of the normalized x.
    """
    table, channels = own(scratch, part, parts), len(mean)
    _fill_table(table, mean, variance, weight, bias, mean[:0], mean[:0], epsilon, 1)
    totals, block = own(totals, part, parts), block_rows(2 * channels)
    first, last = share(len(x) // channels, part, parts)
    for top in range(first, last, block):
        for c in range(0, channels, LANES):
            count, centre = channels - c, _entry(table, _MEAN, channels, c)
            products = total = splat(x, 0)
            for row in range(top, min(top + block, last)):
                i = row * channels + c
                centred, grad = load(x, i, count) - centre, load(dout, i, count)
                ahead = in_next_block(top, block, channels, row, c)
                prefetch(x, ahead)
                prefetch(dout, ahead)
                if relu:
                    grad = where(_normalized(centred, table, channels, c) <= 0, 0, grad)
                elif len(before):
                    if len(gate):
                        prefetch(gate, ahead)
                        value = load(gate, i, count)
                    else:
                        value = _normalized(centred, table, channels, c)
                    grad = _activation_grad(value, grad, numbers)
                    prefetch(before, ahead)
                    store(before, i, count, grad)
                products = fma(grad, centred, products)
                total += grad
            add_to(totals, c, count, products)
            add_to(totals, channels + c, count, total)


@kernel
def _finish_grad_sums(
    part: int,
    parts: int,
    variance: Floats,
    totals: Doubles,
    weight_grad: Floats,
    bias_grad: Floats,
    epsilon: Real,
) -> None:
    for c in range(len(variance)):
        products, bias_grad[c] = both_totals(totals, len(variance), c)
        weight_grad[c] = products / np.sqrt(variance[c] + epsilon)


@kernel
def _normalize_input_grad(
    part: int,
    parts: int,
    dout: Floats,
    x: Floats,
    mean: Floats,
    variance: Floats,
    weight: Floats,
    bias: Floats,
    weight_grad: Floats,
    bias_grad: Floats,
    out: Floats,
    epsilon: Real,
    relu: bool,
    scratch: Floats,
) -> None:
    """out = scale * (dout - grad_mean - grad_slope * (x - mean))."""
    table, channels = own(scratch, part, parts), len(mean)
    rows = len(x) // channels
    _fill_table(table, mean, variance, weight, bias, weight_grad, bias_grad, epsilon, rows)
    first, last = share_vectors(len(x), part, parts)
    c, step = first % channels, LANES % channels
    for i in range(first, last, LANES):
        centred = read(x, i, last - i) - _entry(table, _MEAN, channels, c)
        grad = read(dout, i, last - i)
        if relu:
            grad = where(_normalized(centred, table, channels, c) <= 0, 0, grad)
        slope = _entry(table, _GRAD_SLOPE, channels, c)
        trend = fma(centred, slope, _entry(table, _GRAD_MEAN, channels, c))
        write(out, i, last - i, (grad - trend) * _entry(table, _SCALE, channels, c))
        c = _next_channel(c, step, channels)


@kernel
def _fold(
    part: int,
    parts: int,
    out: Floats,
    mean: Floats,
    variance: Floats,
    weight: Floats,
    bias: Floats,
    first: Floats,
    epsilon: Real,
) -> None:
    size = len(mean)
    for c in range(0, size, LANES):
        scale = _or(weight, c, 1) / sqrt(_or(variance, c, 1) + epsilon)
        for i, value in enumerate((_or(first, c, 0), _or(mean, c, 0), scale, _or(bias, c, 0))):
            store(out, i * size + c, size - c, value)


@kernel
def _move_average(
    part: int, parts: int, average: Floats, value: Floats, kept: Real, taken: Real
) -> None:
    for c in range(len(average)):
        average[c] = average[c] * kept + taken * value[c]


def _vectors(*vectors: Array | None) -> list[Array]:
    """As the kernels take them. The first is never absent."""
    absent = np.empty(0, vectors[0].dtype)  # type: ignore[union-attr]
    return [absent if v is None else v if v.flags.carray else elements(v, (0,)) for v in vectors]


def _tables(parts: int, x: Array) -> Array:
    return pool.scratch(parts, _TABLE_ROWS * (x.shape[1] + 2 * LANES), x.dtype)


def epilogue_vectors(
    first: Array | None,
    mean: Array,
    variance: Array,
    weight: Array | None,
    bias: Array | None,
    epsilon: float,
) -> Array:
    """What an `Epilogue` reads to add the bias `first`, and then to normalize as we do here."""
    out = pool.empty((4 * len(mean),), mean.dtype)
    _fold(1, out, *_vectors(mean, variance, weight, bias, first), epsilon)
    return out


@implements("moments")
def moments(x: Array) -> tuple[Array, Array]:
    """The mean and biased variance of each channel. `x` is not empty."""
    if is_planar(x):
        return planes.moments(x)
    channels, parts = x.shape[1], threads.parts_for(x.size)
    matrix, totals = elements(x, channels_last(x.ndim)), zero_totals(parts, 2 * channels).ravel()
    mean, variance = pool.empty((channels,), x.dtype), pool.empty((channels,), x.dtype)
    _moments(parts, matrix, totals, channels)
    _finish_moments(1, matrix, totals, mean, variance)
    return mean, variance


def _matrix(x: Array | None, dtype: np.dtype[Any]) -> Array:
    return np.empty(0, dtype) if x is None else elements(x, channels_last(x.ndim))


@implements("batch_norm")
def batch_norm(
    x: Array,
    mean: Array,
    variance: Array,
    weight: Array | None,
    bias: Array | None,
    residual: Array | None = None,
    *,
    epsilon: float,
    relu: bool,
    activation: Formula | None = None,
) -> Array:
    """Then it adds `residual`, and applies a ReLU or another `activation`."""
    vectors = mean, variance, weight, bias
    if activation and is_interpreted(activation, x.size):  # fused for a larger batch
        out = batch_norm(x, *vectors, residual, epsilon=epsilon, relu=relu)
        return interpret(activation, kernels, [out])[0]  # type: ignore[no-any-return]
    if is_planar(x):
        return planes.normalize(x, vectors, epsilon, relu, residual, activation)
    out, parts = empty(x.shape, x.dtype, channels_last(x.ndim)), threads.parts_for(2 * x.size)
    if x.size:
        inputs = _matrix(x, x.dtype), *_vectors(*vectors), _matrix(residual, x.dtype)
        launch, numbers = with_formula(_normalize, "_activated", activation, x.dtype)
        launch(parts, *inputs, flat(out), epsilon, relu, numbers, _tables(parts, x))
    return out


def _parameter_grads(
    dout: Array,
    x: Array,
    vectors: planes.Vectors,
    epsilon: float,
    relu: bool,
    gate: Array | None = None,
    before: Array | None = None,
    formula: Formula | None = None,
) -> tuple[Array, Array]:
    channels, parts = x.shape[1], threads.parts_for(2 * x.size)
    grads = pool.zeros((channels,), x.dtype), pool.zeros((channels,), x.dtype)
    if x.size:
        totals = zero_totals(parts, 2 * channels).ravel()
        dout, gate, before, matrix = (_matrix(each, x.dtype) for each in (dout, gate, before, x))
        inputs = dout, matrix, *_vectors(*vectors), gate
        launch, numbers = with_formula(_normalize_grad_sums, "_activation_grad", formula, x.dtype)
        launch(parts, *inputs, totals, before, epsilon, relu, numbers, _tables(parts, x))
        _finish_grad_sums(1, inputs[3], totals, *grads, epsilon)
    return grads


@implements("batch_norm_parameter_grads")
def batch_norm_parameter_grads(
    dout: Array, x: Array, *vectors: Any, epsilon: float, relu: bool
) -> tuple[Array, Array]:
    """The gradients of the weight and the bias."""
    sums = planes.parameter_grads if is_planar(x) else _parameter_grads
    return sums(dout, x, vectors, epsilon, relu)


@implements("fused_batch_norm_grads")
def fused_batch_norm_grads(
    dout: Array, x: Array, *others: Any, epsilon: float, formula: Formula | None
) -> tuple[Array, Array, Array]:
    """The same after an activation, and the gradient before it: `formula(gate, dout)`.

    `others` are the four vectors and the gate, which by default is the normalized x. The formula
    is by default a ReLU's.
    """
    vectors, gate = others[:4], others[4]
    if formula and is_interpreted(formula, x.size):
        gate = batch_norm(x, *vectors, epsilon=epsilon, relu=False) if gate is None else gate
        (before,) = interpret(formula, kernels, [gate, dout])
        return *_parameter_grads(before, x, vectors, epsilon, False), before
    if is_planar(x):
        before = planes.activation_grad(dout, x, vectors, epsilon, gate, formula)
        return *planes.parameter_grads(before, x, vectors, epsilon, False), before
    before = empty(x.shape, x.dtype, channels_last(x.ndim))
    return *_parameter_grads(dout, x, vectors, epsilon, False, gate, before, formula), before


@implements("batch_norm_input_grad")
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
    if is_planar(x):
        grads = weight_grad, bias_grad
        return planes.input_grad(dout, x, (mean, variance, weight, bias), grads, epsilon, relu)
    order, parts = channels_last(x.ndim), threads.parts_for(3 * x.size)
    out = empty(x.shape, x.dtype, order)
    if x.size:
        vectors = _vectors(mean, variance, weight, bias, weight_grad, bias_grad)
        inputs = elements(dout, order), elements(x, order), *vectors
        _normalize_input_grad(parts, *inputs, flat(out), epsilon, relu, _tables(parts, x))
    return out


@implements("moving_average")
def moving_average(average: Array, value: Array, *, momentum: float) -> Array:
    """Move the vector `average` towards `value`, in place."""
    moved, value = _vectors(average, value)
    _move_average(1, moved, value, momentum, 1 - momentum)
    return average if moved is average else copy_into(average, moved)
