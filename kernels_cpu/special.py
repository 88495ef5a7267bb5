"""Elementwise kernels that NumPy lacks, or is slow at."""

import math

import numpy as np

from kernels_cpu import layout
from kernels_cpu.elementwise import strong_product
from kernels_cpu.layout import arrange, flat
from kernels_cpu.registry import implements
from kernels_cpu.runtime import threads
from kernels_cpu.runtime.kernel import Array, Floats, helper, kernel, share, share_vectors
from kernels_cpu.runtime.simd import LANES, Vector, fma, load, low_bits_as_exponent, where
from kernels_cpu.runtime.streaming import read, write

# erf(x) / x as a ratio of polynomials in x * x, fitted on [-4, 4] to a relative error of 2.5e-8.
_ABOVE = 1.98677739e-6, 2.84567521e-4, 3.88340011e-3, 0.053101921, 0.193546315, 1.12837914
_BELOW = 3.74202086e-5, 1.18558541e-3, 0.0152073636, 0.115350526, 0.504858511, 1.0
_FLAT = 40.0  # from here on, erf is 1 and the bell curve 0
_ROOT_HALF, _BELL_HEIGHT = math.sqrt(0.5), 1 / math.sqrt(math.tau)
_ROUNDER = (
    1.5 * 2**23 + 127
)  # adding it leaves a whole number, plus the exponent's bias, in the low bits
_LN2_HIGH = 355 / 512  # so short that its multiples are exact
_ERF, _GELU, _GELU_GRAD = range(3)


@helper
def _single_erf(value: Vector) -> Vector:
    """For values within _FLAT. Beyond the fitted range, the ratio is over 1."""
    square = value * value
    above, below = fma(square, _ABOVE[0], _ABOVE[1]), fma(square, _BELOW[0], _BELOW[1])
    for n in range(2, len(_ABOVE)):
        above, below = fma(above, square, _ABOVE[n]), fma(below, square, _BELOW[n])
    ratio = value * above / below
    ratio = where(ratio > 1, 1, ratio)
    return where(ratio < -1, -1, ratio)


@helper
def single_exp(value: Vector) -> Vector:
    """exp in float32, for values up to 88. Results that would be subnormal are 0."""
    biased = fma(value, math.log2(math.e), _ROUNDER)
    twos = biased - _ROUNDER
    rest = fma(twos, _LN2_HIGH - math.log(2), fma(twos, -_LN2_HIGH, value))
    series = fma(rest, 1 / 5040, 1 / 720)
    for coefficient in 1 / 120, 1 / 24, 1 / 6, 1 / 2, 1.0, 1.0:
        series = fma(series, rest, coefficient)
    return where(value < -87, 0, series * low_bits_as_exponent(biased))


@helper
def single_log_of_sum(value: Vector) -> Vector:
    """log in float32, for values from 1 to 256: the series of 2 atanh, after some halving."""
    twos = value - value
    for count, power in (4, 16.0), (2, 4.0), (1, 2.0), (1, 2.0):
        is_large = value > power * _ROOT_HALF
        value, twos = (
            where(is_large, value * (1 / power), value),
            where(is_large, twos + count, twos),
        )
    ratio = (value - 1) / (value + 1)
    square = ratio * ratio
    series = fma(fma(fma(fma(square, 2 / 9, 2 / 7), square, 2 / 5), square, 2 / 3), square, 2)
    return fma(twos, math.log(2), ratio * series)


@helper
def _double(x: float, dout: float, function: int) -> float:
    if function == _ERF:
        return math.erf(x)
    below = math.erfc(-x * _ROOT_HALF) / 2
    if function == _GELU:
        return x * below if below else 0.0
    return dout * (below if math.isinf(x) else below + x * math.exp(-x * x / 2) * _BELL_HEIGHT)


@kernel
def _erf(part: int, parts: int, x: Floats, dout: Floats, out: Floats, function: int) -> None:
    """erf, or GELU or its gradient, which are made of it. float64 goes through the C library."""
    first, last = share_vectors(len(x), part, parts)
    if x.itemsize == 8:
        for i in range(first, last):
            out[i] = _double(float(x[i]), float(dout[i]), function)
        return
    for i in range(first, last, LANES):
        value = read(x, i, last - i)
        value = where(value < -_FLAT, -_FLAT, value)  # so that no infinity meets a factor of 0
        near = where(value > _FLAT, _FLAT, value)
        result = _single_erf(near if function == _ERF else near * _ROOT_HALF)
        if function == _GELU:
            result = value * fma(result, 0.5, 0.5)
        elif function == _GELU_GRAD:
            slopes = fma(near * _BELL_HEIGHT, single_exp(-0.5 * near * near), fma(result, 0.5, 0.5))
            result = read(dout, i, last - i) * slopes
        write(out, i, last - i, result)


@kernel
def _leak(
    part: int, parts: int, x: Floats, gate: Floats, slopes: Floats, out: Floats, at_zero: bool
) -> None:
    """`slopes` repeats along `x`. A task is one repeat, or what there is of the last."""
    period = len(slopes)
    first, last = share(-(-len(x) // period), part, parts)
    for start in range(first * period, last * period, period):
        length = min(period, len(x) - start)
        for j in range(0, length, LANES):
            value, count = read(x, start + j, length - j), length - j
            leaked = strong_product(value, load(slopes, j, count))
            level = read(gate, start + j, count)
            kept = where(level < 0, leaked, value) if at_zero else where(level > 0, value, leaked)
            write(out, start + j, count, kept)


def _with_erf(function: int, x: Array, dout: Array | None = None) -> Array:
    order = layout.memory_order(x)
    out, values = layout.empty(x.shape, x.dtype, order), arrange(x, order).ravel()
    grads = values if dout is None else arrange(dout, order).ravel()
    _erf(threads.parts_for(4 * x.size), values, grads, flat(out), function)
    return out


@implements("erf")
def erf(x: Array) -> Array:
    return _with_erf(_ERF, x)


@implements("gelu")
def gelu(x: Array) -> Array:
    return _with_erf(_GELU, x)


@implements("gelu_grad")
def gelu_grad(dout: Array, x: Array) -> Array:
    return _with_erf(_GELU_GRAD, x, dout)


@implements("leak")
def leak(x: Array, gate: Array, slope: Array, *, at_zero: bool) -> Array:
    """`x` where the gate is positive, or with `at_zero` 0, and elsewhere `x * slope`."""
    order = layout.memory_order(gate)
    out = layout.empty(x.shape, x.dtype, order)
    if out.size:
        slopes = np.broadcast_to(slope, x.shape).transpose(order)
        while slopes.ndim and (len(slopes) == 1 or slopes.strides[0] == 0):
            slopes = slopes[0, ...]
        repeated = np.tile(slopes.ravel(), max(256 // slopes.size, 1))  # to fill whole vectors
        operands = arrange(x, order).ravel(), arrange(gate, order).ravel(), repeated
        _leak(threads.parts_for(2 * x.size), *operands, flat(out), at_zero)
    return out
