"""Elementwise kernels that NumPy lacks, or is slow at."""

import math

import numpy as np

from kernels_cpu import layout
from kernels_cpu.layout import arrange, flat
from kernels_cpu.runtime import threads
from kernels_cpu.runtime.kernel import Array, Floats, kernel, share, share_vectors
from kernels_cpu.runtime.simd import LANES, fma, load, splat, where
from kernels_cpu.runtime.streaming import read, write

# erf(x) / x as a ratio of polynomials in x * x, fitted on [-4, 4] to a relative error of 2.5e-8.
_ABOVE = 1.98677739e-6, 2.84567521e-4, 3.88340011e-3, 0.053101921, 0.193546315, 1.12837914
_BELOW = 3.74202086e-5, 1.18558541e-3, 0.0152073636, 0.115350526, 0.504858511, 1.0
_SATURATED = 3.9  # from here on, erf is 1 in float32


@kernel
def _erf(part: int, parts: int, x: Floats, out: Floats) -> None:
    first, last = share_vectors(len(x), part, parts)
    if x.itemsize == 8:
        for i in range(first, last):
            out[i] = math.erf(x[i])
        return
    for i in range(first, last, LANES):
        value = read(x, i, last - i)
        square, above, below = value * value, splat(x, _ABOVE[0]), splat(x, _BELOW[0])
        for n in range(1, len(_ABOVE)):
            above, below = fma(above, square, _ABOVE[n]), fma(below, square, _BELOW[n])
        ratio = value * above / below
        ratio = where((value > _SATURATED) | (ratio > 1), 1, ratio)
        write(out, i, last - i, where((value < -_SATURATED) | (ratio < -1), -1, ratio))


@kernel
def _leak(part: int, parts: int, x: Floats, gate: Floats, slopes: Floats, out: Floats) -> None:
    """`slopes` repeats along `x`. A task is one repeat, or what there is of the last."""
    period = len(slopes)
    first, last = share(-(-len(x) // period), part, parts)
    for start in range(first * period, last * period, period):
        length = min(period, len(x) - start)
        for j in range(0, length, LANES):
            value, count = read(x, start + j, length - j), length - j
            leaked = value * load(slopes, j, count)
            write(out, start + j, count, where(read(gate, start + j, count) > 0, value, leaked))


def erf(x: Array) -> Array:
    order = layout.memory_order(x)
    out = layout.empty(x.shape, x.dtype, order)
    _erf(threads.parts_for(4 * x.size), arrange(x, order).ravel(), flat(out))
    return out


def leak(x: Array, gate: Array, slope: Array) -> Array:
    """`x` where the gate is positive, and elsewhere `x * slope`, which broadcasts."""
    order = layout.memory_order(gate)
    out = layout.empty(x.shape, x.dtype, order)
    if out.size:
        slopes = np.broadcast_to(slope, x.shape).transpose(order)
        while slopes.ndim and (len(slopes) == 1 or slopes.strides[0] == 0):
            slopes = slopes[0, ...]
        repeated = np.tile(slopes.ravel(), max(256 // slopes.size, 1))  # to fill whole vectors
        operands = arrange(x, order).ravel(), arrange(gate, order).ravel(), repeated
        _leak(threads.parts_for(2 * x.size), *operands, flat(out))
    return out
