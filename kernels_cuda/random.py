"""Counter-based random numbers, by the CPU's formulas, so that a seed gives both the same values.

`state` stays on the host, and a kernel gets its two numbers as parameters.
"""

import math
from typing import Any

import numpy as np

import kernels_cpu
from kernels_cpu import random as cpu
from kernels_cuda.registry import implements
from kernels_cuda.runtime.array import Shape
from kernels_cuda.runtime.device import Array, selected
from kernels_cuda.runtime.kernel import Kernel, kernel
from kernels_cuda.runtime.language import Long, Out, Real, blocks_for, cuda, thread_number

State = tuple[Long, Long]


@kernel
def _uniform(out: Out, count: int, state: State, low: float, high: float, highest: float) -> None:
    """In float64, to round as the CPU does."""
    i = thread_number()
    if i < count:
        out[i] = min(low + (high - low) * cpu.unit(cpu.stream_of(state), i), highest)


@kernel
def _dropout_mask(out: Out, count: int, state: State, threshold: Long, kept: Real) -> None:
    i = thread_number()
    if i < count:
        out[i] = out.dtype(0) if cpu.fraction_bits(cpu.stream_of(state), i) < threshold else kept


@kernel
def _normal(out: Out, count: int, state: State, mean: float, std: float) -> None:
    """Box and Muller's transform. In float64, to round as the CPU does."""
    i, stream = thread_number(), cpu.stream_of(state)
    if i < count:
        radius = std * math.sqrt(-2 * math.log(1 - cpu.unit(stream, i & -2)))
        turns = 2 * cpu.unit(stream, i | 1)
        side = cuda.libdevice.sinpi(turns) if i & 1 else cuda.libdevice.cospi(turns)
        out[i] = mean + radius * side


@kernel
def _truncated_normal(
    out: Out, count: int, state: State, mean: float, std: float, low: float, high: float
) -> None:
    """In float64, since float32 cannot tell the far tails apart."""
    i = thread_number()
    if i < count:
        tails = cpu.tails_of(mean, std, low, high)
        out[i] = cpu.between_tails(tails, cpu.unit(cpu.stream_of(state), i), mean, low, high)


def _draw(
    fill: Kernel, state: kernels_cpu.Array, shape: Shape, dtype: np.dtype[Any], *settings: float
) -> Array:
    out = selected.device.empty(shape, dtype)
    fill(blocks_for(out.size), out, out.size, tuple(state.tolist()), *settings)
    state[1] += 1
    return out


@implements("uniform")
def uniform(
    state: kernels_cpu.Array, *, shape: Shape, dtype: np.dtype[Any], low: float, high: float
) -> Array:
    return _draw(_uniform, state, shape, dtype, low, high, cpu.just_below(high, low, dtype))


@implements("dropout_mask")
def dropout_mask(
    state: kernels_cpu.Array, *, shape: Shape, dtype: np.dtype[Any], p: float, kept: float
) -> Array:
    return _draw(_dropout_mask, state, shape, dtype, math.ceil(p * 2**53), kept)


@implements("normal")
def normal(
    state: kernels_cpu.Array, *, shape: Shape, dtype: np.dtype[Any], mean: float, std: float
) -> Array:
    return _draw(_normal, state, shape, dtype, mean, std)


@implements("truncated_normal")
def truncated_normal(
    state: kernels_cpu.Array,
    *,
    shape: Shape,
    dtype: np.dtype[Any],
    mean: float,
    std: float,
    low: float,
    high: float,
) -> Array:
    return _draw(_truncated_normal, state, shape, dtype, mean, std, low, high)


@implements("randint")
def randint(
    state: kernels_cpu.Array, *, shape: Shape, dtype: np.dtype[Any], low: int, high: int
) -> Array:
    """Drawn on the host, which does not wait for the copy."""
    return selected.device.write(cpu.randint(state, shape=shape, dtype=dtype, low=low, high=high))


@implements("randperm")
def randperm(state: kernels_cpu.Array, *, count: int) -> Array:
    """Drawn on the host, which does not wait for the copy."""
    return selected.device.write(cpu.randperm(state, count=count))
