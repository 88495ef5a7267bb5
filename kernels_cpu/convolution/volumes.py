"""The three passes of a 3-D convolution.

The direct algorithm and Winograd's take volumes whole. The others, such as the depthwise one, take
them slicewise, where that repays the copies.
"""

import math
from typing import Any, Literal

import numpy as np

from kernels_cpu import convolution
from kernels_cpu.convolution.passes import Shape, backward_pass, forward_pass
from kernels_cpu.convolution.slicewise import Slicewise, split_geometry
from kernels_cpu.registry import implements, kernels
from kernels_cpu.runtime import pool
from kernels_cpu.runtime.kernel import Array

Which = Literal["forward", "input_grad", "weight_grad"]

_MOVE_COST = 2  # of an element of the input or output, for each tap, in vector multiplications

_slicewise = Slicewise(kernels, lambda like, shape: pool.empty(shape, like.dtype))


def _least_cost(
    which: Which, dtype: np.dtype[Any], x: Shape, weight: Shape, **geometry: Shape
) -> float:
    forward = forward_pass(x, weight, **geometry)
    job = backward_pass(forward) if which == "input_grad" else forward
    if which == "weight_grad":
        return min(cost for cost, _ in convolution.correlators(job, dtype))
    return min(cost for cost, _ in convolution.convolvers(job, forward, dtype))


@convolution.choice
def goes_slicewise(
    which: Which,
    dtype: np.dtype[Any],
    x: Shape,
    weight: Shape,
    **geometry: Shape,
) -> bool:
    deep, planar = split_geometry(x, weight, **geometry)
    if x[0] == 0:
        return False
    if (deep.outputs, deep.stride, deep.shifts) == (x[2], 1, [0]):  # nothing is copied
        return True
    images, filters = (x[0] * deep.outputs, x[1], *x[3:]), weight[:2] + weight[3:]
    moves = math.prod(images) + math.prod(forward_pass(images, filters, **planar).out)
    each = _least_cost(which, dtype, images, filters, **planar) + _MOVE_COST * moves
    return weight[2] * each < _least_cost(which, dtype, x, weight, **geometry)


def _by_slices(
    which: Which, source: Array, *shapes: Shape, precision: str | None = None, **geometry: Shape
) -> bool:
    return goes_slicewise(which, convolution.operand_type(source, precision), *shapes, **geometry)


@implements("conv3d")
def conv3d(
    x: Array,
    weight: Array,
    bias: Array | None,
    *,
    accumulate: Array | None = None,
    cache: Any = None,
    **geometry: Any,
) -> Any:
    by_slices = _by_slices("forward", x, x.shape, weight.shape, **geometry)
    run = _slicewise.convolve if by_slices else convolution.conv2d
    return run(x, weight, bias, accumulate=accumulate, cache=cache, **geometry)


@implements("conv3d_input_grad")
def conv3d_input_grad(
    dout: Array,
    weight: Array,
    bias: Array | None,
    *,
    x_shape: Shape,
    accumulate: Array | None = None,
    **geometry: Any,
) -> Any:
    by_slices = _by_slices("input_grad", dout, x_shape, weight.shape, **geometry)
    run = _slicewise.input_grad if by_slices else convolution.conv2d_input_grad
    return run(dout, weight, bias, x_shape=x_shape, accumulate=accumulate, **geometry)


@implements("conv3d_weight_grad")
def conv3d_weight_grad(
    x: Array, dout: Array, *, weight_shape: Shape, accumulate: Array | None = None, **geometry: Any
) -> Any:
    by_slices = _by_slices("weight_grad", x, x.shape, weight_shape, **geometry)
    run = _slicewise.weight_grad if by_slices else convolution.conv2d_weight_grad
    return run(x, dout, weight_shape=weight_shape, accumulate=accumulate, **geometry)
