"""Normalization within each sample: group, instance and layer norm are one op."""

import math
from typing import Any

from imperative.core.arguments import Ints, integer, integers, number, one_of
from imperative.core.dispatch import apply, apply_all
from imperative.core.errors import op_error
from imperative.core.modes import modes
from imperative.core.op import Op, Spec, common_float, expect_shape
from imperative.core.schema import Count, Rank1, Rank2Up
from imperative.core.tensor import Tensor, shape_of
from imperative.ops.batch_norm import Grads, channels_first, in_own_format, per_channel
from imperative.ops.manipulation import with_shape
from imperative.ops.recording import Recorder

__all__ = ["group_norm", "instance_norm", "layer_norm"]


def _grouped(x: Tensor, groups: int) -> Tensor:
    shape = shape_of(x)
    return with_shape(x, (shape[0], groups, shape[1] // groups, math.prod(shape[2:])))


class _Norm(Op, abstract=True):
    @classmethod
    def printed_as(cls, function: str) -> str:
        """Layer and instance norm run as this op, which their users have not asked for."""
        is_other = function in ("layer_norm", "instance_norm")
        return cls.kernel.replace("group_norm", function) if is_other else cls.kernel


class GroupNorm(_Norm):
    """Over each group of channels, and all the axes after the channels."""

    outputs = "out", "mean", "inverse"
    auxiliary = "mean", "inverse"

    def infer(
        x: Rank2Up, weight: Rank1 | None, bias: Rank1 | None, *, groups: Count, epsilon: float
    ) -> tuple[Spec, ...]:
        per_channel(x, weight=weight, bias=bias)
        if 0 in x.shape[1:] or (type(x.shape[1]) is int and x.shape[1] % groups):
            raise op_error(
                ValueError,
                f"{groups} groups must divide the channels of {x}, and none may be empty",
            )
        statistic = Spec((x.shape[0], groups), x.dtype)
        return x, statistic, statistic

    def grad(
        dout: Tensor, x: Tensor, weight: Tensor | None, mean: Tensor, inverse: Tensor, **how: Any
    ) -> Grads:
        if modes.grad:  # higher derivatives need them as functions of x
            values = _grouped(x, how["groups"])
            mean, inverse = (
                values.mean([2, 3]),
                (values.var([2, 3], False) + how["epsilon"]) ** -0.5,
            )
        return apply_all(GroupNormGrads, (dout, x, mean, inverse, weight), {})


class GroupNormGrads(_Norm):
    outputs = "x_grad", "weight_grad", "bias_grad"

    def infer(y: Spec, x: Spec, mean: Spec, inverse: Spec, weight: Spec | None) -> tuple[Spec, ...]:
        expect_shape(y, "the output's gradient", x.shape)
        vector = Spec(per_channel(x, weight=weight).shape, common_float(y, x, mean, inverse))
        return x, vector, vector

    def decompose(y: Tensor, x: Tensor, mean: Tensor, inverse: Tensor, weight: Any) -> Grads:
        grad, values = (_grouped(each, shape_of(mean)[1]) for each in (y, x))
        mean, inverse = mean.unsqueeze([2, 3]), inverse.unsqueeze([2, 3])
        normal = (values - mean) * inverse
        scaled = grad if weight is None else grad * with_shape(weight, (*shape_of(grad)[1:3], 1))
        centred = scaled - scaled.mean([2, 3], True) - normal * (scaled * normal).mean([2, 3], True)
        sums = [each.sum([0, 3]).flatten() for each in (grad * normal, grad)]
        return with_shape(centred * inverse, shape_of(x)), *sums


def _normalize(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, groups: int, epsilon: float
) -> Tensor:
    return apply(GroupNorm, x, weight, bias, groups=groups, epsilon=number(epsilon, "epsilon", 0))


def group_norm(
    x: Tensor,
    num_groups: int,
    epsilon: float = 1e-5,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Group normalization: `(x - mean) / sqrt(variance + epsilon) * weight + bias`.

    `x` is `[N, C, ...]`, or has its channels last if `data_format` says so. The channels are cut
    into `num_groups` equal groups. The mean and biased variance are taken over each group of each
    sample, at all its positions. `weight` and `bias` are `[C]`.
    """
    groups = integer(num_groups, "num_groups", minimum=1)
    out = _normalize(channels_first(x, data_format), weight, bias, groups, epsilon)
    return in_own_format(out, data_format)


def instance_norm(
    x: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.9,
    eps: float = 1e-5,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Normalize each channel of each sample by itself: `group_norm` with `C` groups.

    As in Paddle, it keeps no running statistics, so `running_mean`, `running_var` and `momentum`
    have no effect, and `use_input_stats` must be True.
    """
    one_of(use_input_stats, "use_input_stats", [True])
    channels = shape_of(channels_first(x, data_format))[1]
    return group_norm(x, channels, eps, weight, bias, data_format)


def _as_vector(x: Tensor | None) -> Tensor | None:
    return x if x is None or len(shape_of(x)) == 1 else x.flatten()


def layer_norm(
    x: Tensor,
    normalized_shape: Ints,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    epsilon: float = 1e-5,
    name: str | None = None,
) -> Tensor:
    """Layer normalization: `(x - mean) / sqrt(variance + epsilon) * weight + bias`.

    The mean and biased variance are taken over the last axes of `x`, whose sizes must be
    `normalized_shape`. `weight` and `bias` have that shape, or are its flattened form.

    >>> F.layer_norm(to_tensor([[1.0, 3.0], [0.0, 10.0]]), [2]).numpy().round(3).tolist()
    [[-1.0, 1.0], [-1.0, 1.0]]
    """
    shape, last = shape_of(x), integers(normalized_shape, "normalized_shape", minimum=1)
    if not last or shape[-len(last) :] != last:
        raise op_error(ValueError, f"the input must end in {list(last)}, got {x.shape}")
    if type(modes.builder) is Recorder:  # so that it is part of the formula
        axes = list(range(-len(last), 0))
        centred = x - x.mean(axes, True)
        out = centred / (centred.square().mean(axes, True) + number(epsilon, "epsilon", 0)).sqrt()
        out = out if weight is None else out * with_shape(weight, last)
        return out if bias is None else out + with_shape(bias, last)
    rows = with_shape(x, (math.prod(shape[: -len(last)]), math.prod(last)))
    return with_shape(_normalize(rows, _as_vector(weight), _as_vector(bias), 1, epsilon), shape)
