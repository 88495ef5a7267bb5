"""Batch normalization of large row-major inputs, with the arguments of `batch_norm.py`'s functions.

Such inputs seldom have an activation after them, so it is a pass of its own.
"""

from typing import Any

import numpy as np

from kernels_cpu import elementwise
from kernels_cpu import normalization_planes as planes
from kernels_cpu.formula import Formula
from kernels_cpu.generated import fused
from kernels_cpu.runtime.kernel import Array
from kernels_cpu.runtime.numpy_calls import quiet

Vectors = tuple[Array, Array, Array | None, Array | None]  # the mean, variance, weight and bias


@quiet
def moments(x: Array) -> tuple[Array, Array]:
    mean, variance = planes.pooled(*planes.moments(x), axis=0)
    return mean.astype(x.dtype), variance.astype(x.dtype)


@quiet
def normalize(
    x: Array,
    vectors: Vectors,
    epsilon: float,
    relu: bool = False,
    residual: Array | None = None,
    activation: Formula | None = None,
) -> Array:
    mean, variance, weight, bias = vectors
    scale = (1 if weight is None else weight) / np.sqrt(variance + epsilon)
    out = planes.normalize(x, mean, scale, 0 if bias is None else bias)
    if residual is not None:
        out = elementwise.add(out, residual, into=out)
    if activation:
        return fused(out, formula=activation)[0]
    return elementwise.relu(out, into=out) if relu else out


def activation_grad(
    dout: Array,
    x: Array,
    vectors: Vectors,
    epsilon: float,
    gate: Array | None = None,
    formula: Formula | None = None,
) -> Array:
    gate = normalize(x, vectors, epsilon) if gate is None else gate
    return fused(gate, dout, formula=formula)[0] if formula else elementwise.relu_grad(dout, gate)


@quiet
def parameter_grads(
    dout: Array, x: Array, vectors: Vectors, epsilon: float, relu: bool
) -> tuple[Array, Array]:
    dout = activation_grad(dout, x, vectors, epsilon) if relu else dout
    sums, products = (each.sum(0) for each in planes.grad_sums(dout, x, vectors[0]))
    return (products / np.sqrt(vectors[1] + epsilon)).astype(x.dtype), sums.astype(x.dtype)


@quiet
def input_grad(
    dout: Array, x: Array, vectors: Vectors, grads: Any, epsilon: float, relu: bool
) -> Array:
    mean, variance, weight, _ = vectors
    scale = 1 if weight is None else weight
    slope, shift = (0 if each is None else each * scale / (x.size // len(mean)) for each in grads)
    dout = activation_grad(dout, x, vectors, epsilon) if relu else dout
    return planes.input_grad(dout, x, mean, (variance + epsilon) ** -0.5, scale, slope, shift)
