"""Normalization of row-major images and sequences, in which each channel of a sample is a *plane*.

Kernels sum over each plane or map it, and their callers combine the planes' sums into statistics.
What is given or returned for each plane is an array that broadcasts to [sample, channel].
"""

from typing import Any

import numpy as np

from kernels_cpu.formula import SMALL
from kernels_cpu.layer_norm_kernels import BLOCK, row_mean
from kernels_cpu.layout import elements, flat
from kernels_cpu.runtime import pool, threads
from kernels_cpu.runtime.kernel import Array, Doubles, Floats, kernel, share
from kernels_cpu.runtime.simd import LANES, first_lanes, fma, lane_sum, splat, where, widen
from kernels_cpu.runtime.streaming import read, write

_LEAST_PIXELS = 48  # under this, too many vectors are partly empty


def is_planar(x: Array) -> bool:
    """Whether `x` is row-major, and worth compiling these kernels for."""
    is_large = x.size >= max(SMALL, _LEAST_PIXELS * len(x) * x.shape[1])
    return is_large and x.flags.carray and x.dtype == np.float32


@kernel
def _moments_of_planes(
    part: int, parts: int, x: Floats, means: Doubles, variances: Doubles
) -> None:
    pixels = len(x) // len(means)
    for plane in range(*share(len(means), part, parts)):
        start = plane * pixels
        means[plane] = x[start] + row_mean(x, start, pixels, x[start], False)
        centre = x.dtype.type(means[plane])
        variances[plane] = row_mean(x, start, pixels, centre, True) - (means[plane] - centre) ** 2


@kernel
def _normalize_planes(
    part: int, parts: int, x: Floats, out: Floats, means: Floats, scales: Floats, biases: Floats
) -> None:
    pixels = len(x) // len(means)
    for plane in range(*share(len(means), part, parts)):
        mean, scale, bias, stop = means[plane], scales[plane], biases[plane], (plane + 1) * pixels
        for i in range(plane * pixels, stop, LANES):
            write(out, i, stop - i, fma(read(x, i, stop - i) - mean, scale, bias))


@kernel
def _grad_sums_of_planes(
    part: int, parts: int, dout: Floats, x: Floats, means: Floats, sums: Doubles, products: Doubles
) -> None:
    pixels = len(x) // len(means)
    for plane in range(*share(len(means), part, parts)):
        mean, stop = means[plane], (plane + 1) * pixels
        wide_total = wide_product = widen(splat(x, 0))
        for top in range(plane * pixels, stop, BLOCK):
            total = product = splat(x, 0)
            for i in range(top, min(top + BLOCK, stop), LANES):
                grad = read(dout, i, stop - i)
                centred = where(first_lanes(stop - i), read(x, i, stop - i) - mean, 0)
                total, product = total + grad, fma(grad, centred, product)
            wide_total, wide_product = wide_total + widen(total), wide_product + widen(product)
        sums[plane], products[plane] = lane_sum(wide_total), lane_sum(wide_product)


@kernel
def _input_grad_of_planes(
    part: int, parts: int, dout: Floats, x: Floats, out: Floats, table: Floats
) -> None:
    pixels = 5 * len(x) // len(table)
    for plane in range(*share(len(table) // 5, part, parts)):
        row, stop = table[5 * plane :], (plane + 1) * pixels
        mean, inverse, weight, slope, shift = row[0], row[1], row[2], row[3], row[4]
        for i in range(plane * pixels, stop, LANES):
            trend = fma((read(x, i, stop - i) - mean) * inverse, slope, shift)
            write(out, i, stop - i, (read(dout, i, stop - i) * weight - trend) * inverse)


def _table(x: Array, *columns: Any) -> Array:
    table = np.empty((*x.shape[:2], len(columns)), x.dtype)
    for i, column in enumerate(columns):
        table[..., i] = column
    return table.ravel()


def _row_major(x: Array) -> Array:
    return elements(x, tuple(range(x.ndim)))


def moments(x: Array) -> tuple[Array, Array]:
    """The mean and the biased variance of each plane, in float64."""
    means, variances = np.empty((2, *x.shape[:2]))
    _moments_of_planes(threads.parts_for(2 * x.size), flat(x), means.ravel(), variances.ravel())
    return means, variances


def pooled(means: Array, variances: Array, axis: int) -> tuple[Array, Array]:
    """The moments of all the planes along an axis, from those of each."""
    mean = means.mean(axis, keepdims=True)
    return mean.squeeze(axis), (variances.clip(0) + (means - mean) ** 2).mean(axis)


def normalize(x: Array, mean: Array, scale: Array, bias: Any) -> Array:
    """(x - mean) * scale + bias."""
    out, tables = pool.empty(x.shape, x.dtype), [_table(x, each) for each in (mean, scale, bias)]
    _normalize_planes(threads.parts_for(2 * x.size), flat(x), flat(out), *tables)
    return out


def grad_sums(dout: Array, x: Array, mean: Array) -> tuple[Array, Array]:
    """The sums of dout and of dout * (x - mean) over each plane, in float64."""
    sums, products = np.empty((2, *x.shape[:2]))
    arrays = _row_major(dout), flat(x), _table(x, mean), sums.ravel(), products.ravel()
    _grad_sums_of_planes(threads.parts_for(2 * x.size), *arrays)
    return sums, products


def input_grad(
    dout: Array, x: Array, mean: Array, inverse: Array, weight: Any, slope: Any, shift: Any
) -> Array:
    """(dout * weight - (x - mean) * inverse * slope - shift) * inverse."""
    out, table = pool.empty(x.shape, x.dtype), _table(x, mean, inverse, weight, slope, shift)
    _input_grad_of_planes(
        threads.parts_for(3 * x.size), _row_major(dout), flat(x), flat(out), table
    )
    return out
