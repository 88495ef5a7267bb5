"""Batch normalization. The ops take channels on axis 1."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from imperative.core.arguments import number, one_of
from imperative.core.dispatch import apply, apply_all, dtype_of, shape_of, size_of, train_or_test
from imperative.core.errors import refusal
from imperative.core.modes import modes
from imperative.core.op import Op, Spec, common_float, expect_shape
from imperative.core.views import as_root
from imperative.ops.manipulation import permute, with_shape
from imperative.ops.unary import ReluGrad

if TYPE_CHECKING:
    from imperative.core.tensor import Tensor

Grads = tuple["Tensor | None", ...]
Mean = Callable[["Tensor", Sequence[int]], "Tensor"]  # over some axes, which it keeps
Statistics = tuple[type[Op], type[Op]]  # the op that finds the moments, and the one that uses them

_CHANNELS_FIRST = "NC", "NCL", "NCHW", "NCDHW"
_CHANNELS_LAST = "NLC", "NHWC", "NDHWC"


def is_channels_last_format(data_format: str) -> bool:
    return one_of(data_format, "data_format", _CHANNELS_FIRST + _CHANNELS_LAST)[1] != "C"


def channels_first(x: Tensor, data_format: str) -> Tensor:
    """With the channels on axis 1, for any number of axes after them."""
    rank = len(shape_of(x))
    if rank < 2:
        raise refusal(ValueError, f"the input needs a batch axis and channels, got {x.shape}")
    return (
        permute(x, (0, rank - 1, *range(1, rank - 1)))
        if is_channels_last_format(data_format)
        else x
    )


def in_own_format(out: Tensor, data_format: str) -> Tensor:
    """Undo `channels_first`, for the fresh result of an op."""
    if not is_channels_last_format(data_format):
        return out
    return as_root(permute(out, (0, *range(2, out.ndim), 1)))


def per_channel(x: Spec, **vectors: Spec | None) -> Spec:
    for name, vector in vectors.items():
        if vector is not None and vector.shape != x.shape[1:2]:
            raise refusal(
                ValueError,
                f"the input has {x.shape[1]} channels, but {name} has shape {list(vector.shape)}",
            )
    return Spec(x.shape[1:2], common_float(x, *vectors.values()))


class Moments(Op):
    """The mean and biased variance of each channel. BatchNormOwnMoments has their gradient."""

    outputs = "mean", "variance"

    @staticmethod
    def infer(x: Spec) -> tuple[Spec, Spec]:
        if 0 in x.shape:
            raise refusal(ValueError, f"{x} is empty, so it has no mean")
        return per_channel(x), per_channel(x)


class MovingAverage(Op):
    writes = ("average",)

    @staticmethod
    def infer(average: Spec, value: Spec, *, momentum: float) -> Spec:
        expect_shape(value, "the batch's statistic", average.shape)
        return Spec(average.shape, common_float(average, value))


def _composed_grads(
    dout: Tensor, inputs: tuple[Any, ...], mean_of: Mean | None, epsilon: float, relu: bool
) -> Grads:
    """The gradients in ordinary ops, which can be differentiated again."""
    x, axes = inputs[0], [0, *range(2, inputs[0].ndim)]
    mean, variance, weight = (
        default if vector is None else with_shape(vector, shape_of(vector) + (1,) * (x.ndim - 2))
        for vector, default in zip(inputs[1:4], (0, 1, 1), strict=True)
    )
    if mean_of is not None:
        mean = mean_of(x, axes)
        variance = mean_of((x - mean).square(), axes)
    inverse = (variance + epsilon) ** -0.5
    normal = (x - mean) * inverse
    grad = centred = dout
    if relu:  # the kernel says where it cut, since `normal` rounds otherwise
        grad = centred = apply(
            ReluGrad, dout, apply(BatchNorm, *inputs, epsilon=epsilon, relu=True)
        )
    if mean_of is not None:
        centred = grad - mean_of(grad, axes) - normal * mean_of(grad * normal, axes)
    return centred * (inverse * weight), None, None, (grad * normal).sum(axes), grad.sum(axes)


def gradient_rule(
    mean_of: Mean | None, share: Callable[[Tensor, Grads], Grads] | None = None
) -> Callable[..., Grads]:
    """`mean_of` says how the moments come from x, if they do. `share` brings in other ranks."""
    own_moments = mean_of is not None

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
        inputs = x, mean, variance, weight, bias
        if modes.grad:
            return _composed_grads(dout, inputs, mean_of, **how)
        none: Grads = None, None
        sums, x_grad = none, None
        if own_moments or wanted[3] or wanted[4]:
            sums = apply_all(BatchNormParameterGrads, (dout, *inputs), how)
        if wanted[0]:
            through_moments = share(x, sums) if share else sums if own_moments else none
            x_grad = apply(BatchNormInputGrad, dout, *inputs, *through_moments, **how)
        return x_grad, *none, *sums

    return grad


class BatchNorm(Op):
    """(x - mean) / sqrt(variance + epsilon) * weight + bias, through a ReLU if asked."""

    absorbs_relu = True

    @staticmethod
    def infer(
        x: Spec, mean: Spec, variance: Spec, weight: Spec | None, bias: Spec | None, **_: Any
    ) -> Spec:
        per_channel(x, mean=mean, variance=variance, weight=weight, bias=bias)
        return x

    grad = staticmethod(gradient_rule(None))


class BatchNormOwnMoments(BatchNorm):
    """For a mean and variance that are the Moments of x: the gradient of x includes theirs."""

    kernel = "batch_norm"
    grad = staticmethod(gradient_rule(lambda x, axes: x.mean(axes, keepdim=True)))


class BatchNormInputGrad(Op):
    """Takes the output's gradient, BatchNorm's inputs, and the two parameter gradients or None."""

    @staticmethod
    def infer(y: Spec, x: Spec, *vectors: Spec | None, **_: Any) -> Spec:
        expect_shape(y, "the output's gradient", x.shape)
        per_channel(x, **{f"input {i}": vector for i, vector in enumerate(vectors, 2)})
        return Spec(x.shape, common_float(y, x))


class BatchNormParameterGrads(Op):
    """Takes the output's gradient and BatchNorm's inputs."""

    outputs = "weight_grad", "bias_grad"

    @staticmethod
    def infer(y: Spec, x: Spec, *vectors: Spec | None, **_: Any) -> tuple[Spec, Spec]:
        vector = per_channel(BatchNormInputGrad.infer(y, x, *vectors))
        return vector, vector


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
) -> Tensor:
    """With `own_moments`, use the batch's statistics and move the running ones towards them.

    `shared` takes them over all ranks, which a rank with an empty batch must join too.
    """
    find, normalize = shared or (Moments, BatchNormOwnMoments)
    x = channels_first(x, data_format)
    how = {"epsilon": number(epsilon, "epsilon", low=0), "relu": relu}

    def with_running_moments() -> Tensor:
        # Training may change them before this call's gradient reads them.
        fixed = [vector.detach().clone() for vector in running] if modes.grad else running
        return apply(BatchNorm, x, *fixed, weight, bias, **how)

    def with_own_moments() -> Tensor:
        vector = Spec(shape_of(x)[1:2], dtype_of(x))
        if any((shape_of(average), dtype_of(average)) != vector for average in running):
            with_running_moments()  # raises, before either is written
        moments = apply_all(find, (x,), {})
        out = apply(normalize, x, *moments, weight, bias, **how)
        for average, value in zip(running, moments, strict=True):
            apply(MovingAverage, average, value, momentum=number(momentum, "momentum", 0, 1))
        return out

    if own_moments and (shared or size_of(x)):
        out = train_or_test(x, with_own_moments, with_running_moments)
    else:
        out = with_running_moments()
    return in_own_format(out, data_format)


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
    """Normalize each channel, by the batch's statistics in training and the running ones otherwise.

    `use_global_stats`, if given, decides that instead. Using the batch's statistics also sets each
    running one to `momentum * running + (1 - momentum) * batch`, with the biased variance.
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
