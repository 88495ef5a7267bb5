"""Batch normalization over every axis but axis 1, with an optional residual and activation.

Kernels see the input as a channels-last matrix. A thread stays in one column, so it keeps that
channel's constants in registers. The backward ones find the ReLU's mask by normalizing again.
"""

import math
from typing import Any, NamedTuple

from kernels_cpu.formula import Formula
from kernels_cpu.layout import channels_last
from kernels_cuda import layout
from kernels_cuda.block_reduce import ReducePlan, plan_reduction, rows_of, thread_work
from kernels_cuda.generated import with_formula
from kernels_cuda.reduction import block_sum, reduce_middle
from kernels_cuda.registry import implements
from kernels_cuda.runtime.device import Array
from kernels_cuda.runtime.kernel import kernel
from kernels_cuda.runtime.language import (
    BLOCK,
    In,
    Out,
    Real,
    blocks_for,
    cuda,
    helper,
    thread_number,
)
from kernels_cuda.runtime.numbers import like
from kernels_cuda.runtime.pointers import is_given

Moments = tuple[Any, Any, Any]  # a count, a mean, and the sum of squared distances from it


class _Channel(NamedTuple):
    mean: Any
    deviation: Any
    scale: Any
    bias: Any


@helper
def _merged(first: Moments, second: Moments) -> Moments:
    """After Chan, Golub and LeVeque. Plain sums of squares would cancel when the mean is large."""
    count, distance = first[0] + second[0], second[1] - first[1]
    moved = distance * (second[0] / count)
    return count, first[1] + moved, first[2] + second[2] + distance * moved * first[0]


@helper
def _pooled(own: Moments, p: ReducePlan, shared: Any) -> tuple[Any, Any]:
    """A thread group's mean and squares, from those of its members."""
    count, mean, squares = own
    common = block_sum(count * mean, p, shared) / block_sum(count, p, shared)
    return common, block_sum(squares + count * (mean - common) * (mean - common), p, shared)


@kernel
def _part_moments(means: Out, squares: Out, x: In, p: ReducePlan) -> None:
    """For each part and channel. Means are measured from the channel's first value."""
    work, zero = thread_work(p), x.dtype(0)
    own, origin = (zero, zero, zero), x[work.column]
    for row in rows_of(work):
        own = _merged(own, (x.dtype(1), x[work.column + row * p.inner] - origin, zero))
    part = _pooled(own, p, cuda.shared.array(BLOCK, x.dtype))
    if work.result >= 0:
        means[work.result], squares[work.result] = part


@kernel
def _moments(
    mean: Out, variance: Out, means: In, squares: In, x: In, p: ReducePlan, first_stage: ReducePlan
) -> None:
    """Pools the parts. Each weighs as many rows as it had."""
    work, rows, each = thread_work(p), first_stage.length, first_stage.part_length
    own = x.dtype(0), x.dtype(0), x.dtype(0)
    for part in rows_of(work):
        i = work.column + part * p.inner
        own = _merged(own, (x.dtype(min(each, rows - part * each)), means[i], squares[i]))
    whole = _pooled(own, p, cuda.shared.array(BLOCK, x.dtype))
    if work.result >= 0:
        mean[work.column] = whole[0] + x[work.column]
        variance[work.column] = whole[1] / x.dtype(rows)


@helper
def _channel(mean: In, variance: In, weight: In, bias: In, epsilon: Real, c: int) -> _Channel:
    deviation = math.sqrt(variance[c] + epsilon)
    scale = (weight[c] if is_given(weight) else mean.dtype(1)) / deviation
    return _Channel(mean[c], deviation, scale, bias[c] if is_given(bias) else mean.dtype(0))


@helper
def _normalized(centred: Any, c: _Channel) -> Any:
    """Fused by hand, so that every kernel rounds it alike."""
    return cuda.fma(centred, c.scale, c.bias)


@helper
def _activated(x: Any, numbers: In) -> Any:
    """A copy of the kernel has the activation's formula here."""
    return x


@helper
def _activation_grad(x: Any, dout: Any, numbers: In) -> Any:
    """A copy of the kernel has the formula of another activation's gradient here."""
    return like(dout, 0) if x <= like(x, 0) else dout


@helper
def _passed(grad: Any, centred: Any, c: _Channel, relu: bool) -> Any:
    return like(grad, 0) if relu and _normalized(centred, c) <= like(grad, 0) else grad


@kernel
def _normalize(
    out: Out,
    x: In,
    mean: In,
    variance: In,
    weight: In,
    bias: In,
    residual: In,
    epsilon: Real,
    relu: bool,
    numbers: In,
    p: ReducePlan,
) -> None:
    work = thread_work(p)
    c = _channel(mean, variance, weight, bias, epsilon, work.column)
    for row in rows_of(work):
        i = work.column + row * p.inner
        value = _normalized(x[i] - c.mean, c)
        value = _activated(value + residual[i] if is_given(residual) else value, numbers)
        out[i] = x.dtype(0) if relu and value < x.dtype(0) else value


@kernel
def _normalize_grad_sums(
    sums: Out,
    dout: In,
    x: In,
    mean: In,
    variance: In,
    weight: In,
    bias: In,
    epsilon: Real,
    relu: bool,
    numbers: In,
    gate: In,
    before: Out,
    p: ReducePlan,
) -> None:
    """sums[0] and sums[1] are each part's share of the weight's and the bias's gradient.

    `before`, if it is given, gets the gradient before the activation. That is a function of
    `gate`, or without one, of the normalized x.
    """
    work, shared = thread_work(p), cuda.shared.array(BLOCK, x.dtype)
    c = _channel(mean, variance, weight, bias, epsilon, work.column)
    products = total = x.dtype(0)
    for row in rows_of(work):
        i = work.column + row * p.inner
        grad = _passed(dout[i], x[i] - c.mean, c, relu)
        if is_given(before):
            value = gate[i] if is_given(gate) else _normalized(x[i] - c.mean, c)
            grad = before[i] = _activation_grad(value, grad, numbers)
        products, total = products + grad * (x[i] - c.mean), total + grad
    products, total = block_sum(products, p, shared), block_sum(total, p, shared)
    if work.result >= 0:
        sums[work.result], sums[p.parts * p.inner + work.result] = products / c.deviation, total


@kernel
def _normalize_input_grad(
    out: Out,
    dout: In,
    x: In,
    mean: In,
    variance: In,
    weight: In,
    bias: In,
    weight_grad: In,
    bias_grad: In,
    epsilon: Real,
    relu: bool,
    p: ReducePlan,
) -> None:
    work = thread_work(p)
    c = _channel(mean, variance, weight, bias, epsilon, work.column)
    grad_mean = slope = x.dtype(0)
    if is_given(weight_grad) and is_given(bias_grad):
        grad_mean = bias_grad[work.column] / x.dtype(p.length)
        slope = weight_grad[work.column] / (c.deviation * x.dtype(p.length))
    for row in rows_of(work):
        i = work.column + row * p.inner
        centred = x[i] - c.mean
        out[i] = (_passed(dout[i], centred, c, relu) - (centred * slope + grad_mean)) * c.scale


@kernel
def _moving_average(
    average: Out, value: In, kept: Real, taken: Real, step: int, count: int
) -> None:
    i = thread_number()
    if i < count:
        average[i * step] = average[i * step] * kept + taken * value[i]


def _matrix(x: Array) -> Array:
    return layout.dense(x, channels_last(x.ndim))


def _vectors(*vectors: Array | None) -> list[Array | None]:
    return [vector and layout.dense(vector) for vector in vectors]


def _plan_for(x: Array) -> ReducePlan:
    return plan_reduction(1, x.shape[0] * math.prod(x.shape[2:]), x.shape[1], x.device.processors)


@implements("moments")
def moments(x: Array) -> tuple[Array, Array]:
    """The mean and biased variance of each channel. `x` is not empty."""
    first, matrix = _plan_for(x), _matrix(x)
    second = plan_reduction(1, first.parts, first.inner, None)
    means, squares = (x.device.empty((first.parts, first.inner), x.dtype) for _ in range(2))
    mean, variance = (x.device.empty((first.inner,), x.dtype) for _ in range(2))
    _part_moments(first.blocks, means, squares, matrix, first)
    _moments(second.blocks, mean, variance, means, squares, matrix, second, first)
    return mean, variance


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
    out, plan = x.device.empty(x.shape, x.dtype, channels_last(x.ndim)), _plan_for(x)
    if x.size:
        inputs = _matrix(x), *_vectors(mean, variance, weight, bias), residual and _matrix(residual)
        launch, numbers = with_formula(_normalize, "_activated", activation, x.dtype, x.device)
        launch(plan.blocks, out, *inputs, epsilon, relu, numbers, plan)
    return out


def _parameter_grads(
    dout: Array,
    x: Array,
    vectors: tuple[Any, ...],
    epsilon: float,
    relu: bool,
    gate: Array | None = None,
    before: Array | None = None,
    formula: Formula | None = None,
) -> tuple[Array, Array]:
    plan = _plan_for(x)
    sums = x.device.empty((2, plan.parts, plan.inner), x.dtype)
    if sums.size:
        how = "_activation_grad", formula, x.dtype, x.device
        launch, numbers = with_formula(_normalize_grad_sums, *how)
        inputs, gate = (_matrix(dout), _matrix(x), *_vectors(*vectors)), gate and _matrix(gate)
        launch(plan.blocks, sums, *inputs, epsilon, relu, numbers, gate, before, plan)
    totals = sums if plan.parts == 1 else reduce_middle(sums)
    return totals.at(0, 0), totals.at(1, 0)


@implements("batch_norm_parameter_grads")
def batch_norm_parameter_grads(
    dout: Array, x: Array, *vectors: Any, epsilon: float, relu: bool
) -> tuple[Array, Array]:
    return _parameter_grads(dout, x, vectors, epsilon, relu)


@implements("fused_batch_norm_grads")
def fused_batch_norm_grads(
    dout: Array, x: Array, *others: Any, epsilon: float, formula: Formula | None
) -> tuple[Array, Array, Array]:
    before = x.device.empty(x.shape, x.dtype, channels_last(x.ndim))
    grads = _parameter_grads(dout, x, others[:4], epsilon, False, others[4], before, formula)
    return *grads, before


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
    out, plan = x.device.empty(x.shape, x.dtype, channels_last(x.ndim)), _plan_for(x)
    if x.size:
        vectors = _vectors(mean, variance, weight, bias, weight_grad, bias_grad)
        _normalize_input_grad(
            plan.blocks, out, _matrix(dout), _matrix(x), *vectors, epsilon, relu, plan
        )
    return out


@implements("moving_average")
def moving_average(average: Array, value: Array, *, momentum: float) -> Array:
    """Move the vector `average` towards `value`, in place."""
    settings = momentum, 1 - momentum, average.strides[0], average.size
    _moving_average(blocks_for(average.size), average, layout.dense(value), *settings)
    return average
