"""Batch normalization. The ops take channels on axis 1."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypedDict, Unpack

from imperative.core.arguments import number, one_of
from imperative.core.dispatch import apply, apply_all, apply_deferred, train_or_test
from imperative.core.dtypes import is_half
from imperative.core.errors import op_error
from imperative.core.modes import call_with_grad, modes
from imperative.core.op import Op, Spec, common_float, expect_shape
from imperative.core.schema import Rank1, Rank2Up, Shape
from imperative.core.symbolic_sizes import maximum
from imperative.core.tensor import Tensor, dtype_of, shape_of, size_of
from imperative.core.views import as_root
from imperative.ops.arithmetic import Add
from imperative.ops.formulas import Fused
from imperative.ops.manipulation import permute, with_shape
from imperative.ops.promotion import at_least_float32
from imperative.ops.unary import Relu, ReluGrad
from kernels_cpu.formula import Formula

__all__ = ["batch_norm"]

Grads = tuple[Tensor | None, ...]
Statistics = tuple[type[Op], type[Op]]  # the op that finds the moments, and the one that uses them

_CHANNELS_FIRST = "NC", "NCL", "NCHW", "NCDHW"
_CHANNELS_LAST = "NLC", "NHWC", "NDHWC"


def is_channels_last_format(data_format: str) -> bool:
    return one_of(data_format, "data_format", _CHANNELS_FIRST + _CHANNELS_LAST)[1] != "C"


def channels_first(x: Tensor, data_format: str) -> Tensor:
    """With the channels on axis 1, for any number of axes after them."""
    rank = len(shape_of(x))
    if rank < 2:
        raise op_error(ValueError, f"the input needs a batch axis and channels, got {x.shape}")
    is_last = is_channels_last_format(data_format)
    return permute(x, (0, rank - 1, *range(1, rank - 1))) if is_last else x


def in_own_format(out: Tensor, data_format: str) -> Tensor:
    """Undo `channels_first`, for the fresh result of an op."""
    if not is_channels_last_format(data_format):
        return out
    return as_root(permute(out, (0, *range(2, out.ndim), 1)))


def per_channel(x: Spec, **vectors: Spec | None) -> Spec:
    for name, vector in vectors.items():
        if vector is not None and vector.shape != x.shape[1:2]:
            raise op_error(
                ValueError,
                f"the input has {x.shape[1]} channels, but {name} has shape {list(vector.shape)}",
            )
    return Spec(x.shape[1:2], common_float(x, *vectors.values()))


class Options(TypedDict):
    epsilon: float
    relu: bool


def _spread(vector: Tensor, x: Tensor) -> Tensor:
    """Make a value for each channel broadcast against `x`."""
    return with_shape(vector, shape_of(vector) + (1,) * (x.ndim - 2))


def count_of(shape: Shape) -> int:
    """How many values each channel has."""
    return math.prod((shape[0], *shape[2:]))


def moments_grad(dmean: Tensor, dvariance: Tensor, x: Tensor, mean: Tensor, count: Any) -> Tensor:
    return _spread(dmean / count, x) + (x - _spread(mean, x)) * _spread(dvariance * 2 / count, x)


class Moments(Op):
    """The mean and biased variance of each channel."""

    outputs = "mean", "variance"

    def infer(x: Rank2Up) -> tuple[Spec, Spec]:
        if 0 in x.shape or x.ndim < 2:
            raise op_error(ValueError, f"{x} is empty or has no channels, so it has no mean")
        return per_channel(x), per_channel(x)

    def grad_x(dmean: Tensor, dvariance: Tensor, x: Tensor, mean: Tensor) -> Tensor:
        return moments_grad(dmean, dvariance, x, mean, count_of(shape_of(x)))


class MovingAverage(Op):
    writes = ("average",)

    def infer(average: Rank1, value: Rank1, *, momentum: float) -> Spec:
        expect_shape(value, "the batch's statistic", average.shape)
        return Spec(average.shape, common_float(average, value))


def _gated(y: Tensor, *inputs: Tensor | None, **how: Any) -> Tensor:
    """The gradient before any ReLU. The kernel says where that cut, since ops round otherwise."""
    return apply(ReluGrad, y, apply(BatchNorm, *inputs, **how)) if how["relu"] else y


def gradient_rule(moments: type[Op] | None, share: type[Op] | None = None) -> Callable[..., Grads]:
    """`moments` is the op that found them from x, if one did. `share` brings in other ranks."""

    def grad(
        dout: Tensor,
        x: Tensor,
        mean: Tensor,
        variance: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        wanted: tuple[bool, ...],
        **how: Any,
    ) -> Grads:
        if moments and modes.grad:  # higher derivatives need them as functions of x
            mean, variance = apply_all(moments, (x,), {})
        inputs = dout, x, mean, variance, weight, bias
        if how["relu"] and modes.grad:  # once, so that they have the bits of a separate ReLU's
            inputs, how = (_gated(*inputs, **how), *inputs[1:]), how | {"relu": False}
        none: Grads = None, None
        sums, x_grad = none, None
        if activation := how.pop("activation", None):  # which the backward pass has absorbed
            own = {"epsilon": how["epsilon"], "formula": activation.backward}
            grads = apply_all(FusedBatchNormGrads, (*inputs, None), own)
            sums, inputs = grads[:2], (grads[2], *inputs[1:])
        elif moments or wanted[3] or wanted[4]:
            sums = apply_all(BatchNormParameterGrads, inputs, how)
        if wanted[0]:
            totals = apply_all(share, (x, *sums), {}) if share else sums
            x_grad = apply(BatchNormInputGrad, *inputs, *(totals if moments else none), **how)
        return x_grad, *none, *sums

    return grad


class BatchNorm(Op):
    """(x - mean) / sqrt(variance + epsilon) * weight + bias, through a ReLU if asked."""

    absorbs_relu = True

    def infer(
        x: Rank2Up,
        mean: Rank1,
        variance: Rank1,
        weight: Rank1 | None,
        bias: Rank1 | None,
        **_: Unpack[Options],
    ) -> Spec:
        per_channel(x, mean=mean, variance=variance, weight=weight, bias=bias)
        return x

    grad = gradient_rule(None)


class BatchNormOwnMoments(BatchNorm):
    """For a mean and variance that are the Moments of x: the gradient of x includes theirs."""

    kernel = "batch_norm"
    grad = gradient_rule(Moments)


def _grad_terms(y: Tensor, inputs: Sequence[Any], epsilon: float, relu: bool) -> tuple[Tensor, ...]:
    """The gradient before the ReLU, the normalized x, and 1 over its standard deviation."""
    x, mean, variance = inputs[:3]
    inverse = _spread((variance + epsilon) ** -0.5, x)
    return _gated(y, *inputs, epsilon=epsilon, relu=relu), (x - _spread(mean, x)) * inverse, inverse


class BatchNormInputGrad(Op):
    """Takes the output's gradient, BatchNorm's inputs, and the two parameter gradients or None."""

    def infer(y: Spec, x: Spec, *vectors: Spec | None, **_: Unpack[Options]) -> Spec:
        expect_shape(y, "the output's gradient", x.shape)
        per_channel(x, **{f"input {i}": vector for i, vector in enumerate(vectors, 2)})
        return Spec(x.shape, common_float(y, x))

    def decompose(y: Tensor, *inputs: Any, **how: Any) -> Tensor:
        grad, normal, inverse = _grad_terms(y, inputs[:5], **how)
        weight, _, weight_grad, bias_grad = inputs[3:]
        if weight_grad is not None:
            count = maximum(count_of(shape_of(y)), 1)
            grad = grad - _spread(bias_grad / count, y) - normal * _spread(weight_grad / count, y)
        return grad * (inverse if weight is None else inverse * _spread(weight, y))


class BatchNormParameterGrads(Op):
    """Takes the output's gradient and BatchNorm's inputs."""

    outputs = "weight_grad", "bias_grad"

    def infer(y: Spec, x: Spec, *vectors: Spec | None, **how: Unpack[Options]) -> tuple[Spec, ...]:
        vector = per_channel(BatchNormInputGrad.infer(y, x, *vectors, **how))
        return vector, vector

    def decompose(y: Tensor, *inputs: Any, **how: Any) -> tuple[Tensor, Tensor]:
        (grad, normal, _), axes = _grad_terms(y, inputs, **how), [0, *range(2, y.ndim)]
        return (grad * normal).sum(axes), grad.sum(axes)


class FusedBatchNorm(Op):
    """BatchNorm, plus `residual`, through a ReLU or another activation, with the bits of those."""

    kernel = "batch_norm"
    normalization: ClassVar[type[Op]] = BatchNorm

    def infer(
        x: Rank2Up,
        mean: Rank1,
        variance: Rank1,
        weight: Rank1 | None,
        bias: Rank1 | None,
        residual: Spec | None,
        *,
        activation: Formula | None = None,
        **how: Unpack[Options],
    ) -> Spec:
        expect_shape(residual, "the residual", x.shape)
        common_float(x, residual)
        _expect_elementwise(activation, x)
        return BatchNorm.infer(x, mean, variance, weight, bias, **how)

    @classmethod
    def decompose(cls, *inputs: Any, epsilon: float, relu: bool, activation: Any) -> Tensor:
        """Eagerly, these are fused again."""
        out = _deferred(cls.normalization, *inputs[:5], epsilon=epsilon, relu=False)
        out = out if inputs[5] is None else apply(Add, out, inputs[5])
        out = apply(Relu, out) if relu else out
        return apply(Fused, out, formula=activation) if activation else out


class FusedBatchNormOwnMoments(FusedBatchNorm):
    kernel = "batch_norm"
    normalization = BatchNormOwnMoments


class FusedBatchNormGrads(Op):
    """An activation's gradient, `formula(gate, y)`, and the BatchNormParameterGrads of that.

    By default, the gate is BatchNorm's result and the formula is a ReLU's.
    """

    outputs = "weight_grad", "bias_grad", "before"

    def infer(
        y: Spec, x: Spec, *others: Spec | None, epsilon: float, formula: Formula | None
    ) -> tuple[Spec, ...]:
        *vectors, gate = others
        expect_shape(gate, "the gate", x.shape)
        common_float(x, gate)
        _expect_elementwise(formula, x, x)
        return *BatchNormParameterGrads.infer(y, x, *vectors, epsilon=epsilon, relu=False), x

    def decompose(y: Tensor, *others: Any, epsilon: float, formula: Any) -> tuple[Tensor, ...]:
        (*inputs, gate), how = others, {"epsilon": epsilon, "relu": False}
        gate = apply(BatchNorm, *inputs, **how) if gate is None else gate
        before = apply(Fused, gate, y, formula=formula) if formula else apply(ReluGrad, y, gate)
        return *apply_all(BatchNormParameterGrads, (before, *inputs), how), before


def _expect_elementwise(formula: Formula | None, *inputs: Spec) -> None:
    if formula and (formula.inputs != len(inputs) or len(formula.outputs) != 1):
        raise op_error(ValueError, f"{formula} must have {len(inputs)} inputs and one output")


_deferred = functools.partial(apply_deferred, FusedBatchNorm)


def _has_one_value(shape: Shape) -> bool:
    return type(count := count_of(shape)) is int and count == 1


def normalize_batch(
    x: Tensor,
    running: tuple[Tensor, Tensor],
    weight: Tensor | None,
    bias: Tensor | None,
    *,
    own_moments: bool,
    momentum: float,
    epsilon: float,
    data_format: str,
    relu: bool,
    shared: Statistics | None = None,
    defers: bool = False,
) -> Tensor:
    """With `own_moments`, use the batch's statistics and move the running ones towards them.

    `shared` takes them over all ranks, which a rank with an empty batch must join too. If it
    `defers`, the result waits to see whether an activation reads it.
    """
    run: Callable[..., Tensor] = _deferred if defers and not relu else apply
    find, normalize = shared or (Moments, BatchNormOwnMoments)
    dtype = dtype_of(x)
    x = at_least_float32(channels_first(x, data_format))  # so that the moments are not rounded
    how = {"epsilon": number(epsilon, "epsilon", low=0), "relu": relu}

    def with_running_moments() -> Tensor:
        # Training may change them before this call's gradient reads them.
        fixed = [vector.detach().clone() for vector in running] if modes.grad else running
        return run(BatchNorm, x, *fixed, weight, bias, **how)

    def with_own_moments() -> Tensor:
        fitting = [(shape_of(x)[1:2], each) for each in (dtype, dtype_of(x))]
        if any((shape_of(average), dtype_of(average)) not in fitting for average in running):
            with_running_moments()  # raises, before either is written
        moments = call_with_grad(False, apply_all, find, (x,), {})  # `normalize` has their gradient
        out = run(normalize, x, *moments, weight, bias, **how)
        for average, value in zip(running, moments, strict=True):
            apply(MovingAverage, average, value, momentum=number(momentum, "momentum", 0, 1))
        return out

    def unchanged() -> Tensor:
        """What Paddle makes of one value for each channel. Its parameters get zero gradients."""
        zeros = [_spread(vector, x) * 0 for vector in (weight, bias) if vector is not None]
        out = sum(zeros, x.clone())
        return apply(Relu, out) if relu else out

    if own_moments and modes.follows_paddle and not shared and _has_one_value(shape_of(x)):
        out = train_or_test(x, unchanged, with_running_moments)
    elif own_moments and (shared or size_of(x)):
        out = train_or_test(x, with_own_moments, with_running_moments)
    else:
        out = with_running_moments()
    return in_own_format(out.astype(dtype) if is_half(dtype) else out, data_format)


def batch_norm(
    x: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
    use_global_stats: bool | None = None,
    name: str | None = None,
) -> Tensor:
    """Batch normalization: `(x - mean) / sqrt(variance + epsilon) * weight + bias` by channel.

    `x` is `[N, C, ...]`, or has its channels last if `data_format` says so. The running statistics,
    `weight` and `bias` are vectors `[C]`.

    Args:
        training: Use the batch's mean and biased variance, taken over all axes but the channels,
            and update the running statistics in place. If False, use the running statistics.
        momentum: An update is `running = momentum * running + (1 - momentum) * batch`, so 0.9 here
            means what 0.1 does in PyTorch.
        use_global_stats: If given, it overrides `training`: True uses the running statistics, and
            False the batch's.
    """
    return normalize_batch(
        x,
        (running_mean, running_var),
        weight,
        bias,
        own_moments=training if use_global_stats is None else not use_global_stats,
        momentum=momentum,
        epsilon=epsilon,
        data_format=data_format,
        relu=False,
    )
