"""Group normalization, as reductions and fused formulas over [sample, pixel, group, channel]."""

import math
from typing import Any

from kernels_cpu.layout import channels_last
from kernels_cuda import elementwise, layout
from kernels_cuda.reduction import reduce_sum
from kernels_cuda.registry import implements
from kernels_cuda.runtime.device import Array
from kernels_cuda.runtime.language import helper
from kernels_cuda.runtime.numbers import like

_WITHIN_A_GROUP, _WITHIN_A_CHANNEL = (1, 3), (0, 1)


@helper
def _scaled_distance(x: Any, origin: Any, scale: Any) -> Any:
    return (x - origin) * scale


@helper
def _scaled_square(x: Any, origin: Any, scale: Any) -> Any:
    return (x - origin) * (x - origin) * scale


@helper
def _inverse_root(variance: Any, epsilon: Any) -> Any:
    return like(variance, 1) / math.sqrt(variance + epsilon)


@helper
def _affine(x: Any, scale: Any, shift: Any) -> Any:
    return x * scale + shift


def _fused(formula: Any, *operands: Array) -> Array:
    return elementwise.compute(formula, operands[0].dtype, *operands)


def _group_sums(x: Array) -> Array:
    return reduce_sum(x, axes=_WITHIN_A_GROUP, keepdim=True)


def _grouped(x: Array, groups: int) -> Array:
    shape = x.shape[0], math.prod(x.shape[2:]), groups, x.shape[1] // groups
    return layout.dense(x, channels_last(x.ndim)).as_dense(shape)


def _ungrouped(result: Array, x: Array) -> Array:
    return layout.dense(result).as_dense(x.shape, channels_last(x.ndim))


def _vector(given: Array | None, grouped: Array, default: int) -> Array:
    if given is None:
        return layout.scalar(default, grouped.dtype)
    return layout.dense(given).as_dense(grouped.shape[2:])


def _share(grouped: Array) -> Array:
    """The weight of one element in its group's mean."""
    return layout.scalar(1 / (grouped.shape[1] * grouped.shape[3]), grouped.dtype)


@implements("group_norm")
def group_norm(
    x: Array, weight: Array | None, bias: Array | None, *, groups: int, epsilon: float
) -> tuple[Array, Array, Array]:
    """The mean is summed about each group's first value, so a large one loses no digits."""
    values = _grouped(x, groups)
    origin, share = values.at(slice(None), slice(1), slice(None), slice(1)), _share(values)
    mean = elementwise.add(_group_sums(_fused(_scaled_distance, values, origin, share)), origin)
    variance = _group_sums(_fused(_scaled_square, values, mean, share))
    inverse = _fused(_inverse_root, variance, layout.scalar(epsilon, x.dtype))
    normal = _fused(_scaled_distance, values, mean, inverse)
    out = _fused(_affine, normal, _vector(weight, values, 1), _vector(bias, values, 0))
    shape = x.shape[0], groups
    return _ungrouped(out, x), mean.reshape(*shape), inverse.reshape(*shape)


@implements("group_norm_grads")
def group_norm_grads(
    dout: Array, x: Array, mean: Array, inverse: Array, weight: Array | None
) -> tuple[Array, Array, Array]:
    grad, values = (_grouped(each, mean.shape[1]) for each in (dout, x))
    mean, inverse = (each.at(slice(None), None, slice(None), None) for each in (mean, inverse))
    normal, scale = _fused(_scaled_distance, values, mean, inverse), _vector(weight, values, 1)
    portion = elementwise.multiply(scale, _share(values))
    # Summing over the pixels first serves the input's gradient and the parameters' alike.
    products, sums = (
        reduce_sum(each, axes=(1,), keepdim=True) if each.shape[1] > 1 else each
        for each in (elementwise.multiply(grad, normal), grad)
    )
    slope, shift = (_group_sums(elementwise.multiply(each, portion)) for each in (products, sums))
    trend = _fused(_affine, normal, slope, shift)
    out = _fused(_scaled_distance, elementwise.multiply(grad, scale), trend, inverse)
    weight_grad, bias_grad = (
        layout.dense(reduce_sum(each, axes=_WITHIN_A_CHANNEL, keepdim=False)).reshape(x.shape[1])
        for each in (products, sums)
    )
    return _ungrouped(out, x), weight_grad, bias_grad
