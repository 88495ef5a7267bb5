"""Batch normalization of large row-major inputs, with the arguments of `batch_norm.py`'s functions.

Such inputs seldom have an activation after them, so it is a pass of its own.
"""

from typing import Any

import numpy as np

from kernels_cpu import elementwise
from kernels_cpu import normalization_planes as planes
from kernels_cpu.formula import Activation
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
    x: Array, vectors: Vectors, epsilon: float, relu: bool, activation: Activation | None
) -> Array:
    mean, variance, weight, bias = vectors
    scale = (1 if weight is None else weight) / np.sqrt(variance + epsilon)
    out = planes.normalize(x, mean, scale, 0 if bias is None else bias)
    if activation:
        return fused(out, formula=activation.forward)[0]
    return elementwise.relu(out, into=out) if relu else out


def _before_relu(dout: Array, x: Array, vectors: Vectors, epsilon: float, relu: bool) -> Array:
    return (
        elementwise.relu_grad(dout, normalize(x, vectors, epsilon, False, None)) if relu else dout
    )


@quiet
def parameter_grads(
    dout: Array,
    x: Array,
    vectors: Vectors,
    epsilon: float,
    relu: bool,
    activation: Activation | None,
) -> tuple[Array, ...]:
    dout = _before_relu(dout, x, vectors, epsilon, relu)
    if activation:
        (dout,) = fused(
            normalize(x, vectors, epsilon, False, None), dout, formula=activation.backward
        )
    sums, products = (each.sum(0) for each in planes.grad_sums(dout, x, vectors[0]))
    grads = (products / np.sqrt(vectors[1] + epsilon)).astype(x.dtype), sums.astype(x.dtype)
    return (*grads, dout) if activation else grads


@quiet
def input_grad(
    dout: Array, x: Array, vectors: Vectors, grads: Any, epsilon: float, relu: bool
) -> Array:
    mean, variance, weight, _ = vectors
    scale = 1 if weight is None else weight
    slope, shift = (0 if each is None else each * scale / (x.size // len(mean)) for each in grads)
    dout = _before_relu(dout, x, vectors, epsilon, relu)
    return planes.input_grad(dout, x, mean, (variance + epsilon) ** -0.5, scale, slope, shift)
