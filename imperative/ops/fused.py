"""Ops that only passes make. Each gives the very bits of its decomposition."""

from typing import Any, Unpack

from imperative.core.dispatch import apply
from imperative.core.op import Op, Spec, common_float
from imperative.core.schema import Rank1, Rank4
from imperative.core.tensor import Tensor
from imperative.ops.arithmetic import Add, Binary
from imperative.ops.batch_norm import BatchNorm, per_channel
from imperative.ops.convolution import Conv2d, Geometry
from imperative.ops.unary import Relu, ReluGrad


class AddRelu(Binary):
    buffer = "into"

    def infer(x: Spec, y: Spec) -> Spec:
        return Spec(Binary.infer(x, y).shape, common_float(x, y))

    def grad(dout: Tensor, out: Tensor) -> tuple[Tensor, Tensor]:
        grad = apply(ReluGrad, dout, out)
        return grad, grad

    def decompose(x: Tensor, y: Tensor) -> Tensor:
        return apply(Relu, apply(Add, x, y))


class FusedConv2d(Op):
    """Conv2d, then BatchNorm if there is a `mean`, then a ReLU if asked, all in one pass."""

    caches = "weight"

    def infer(
        x: Rank4,
        weight: Rank4,
        bias: Rank1 | None,
        mean: Rank1 | None,
        variance: Rank1 | None,
        scale: Rank1 | None,
        shift: Rank1 | None,
        *,
        epsilon: float,
        relu: bool,
        **geometry: Unpack[Geometry],
    ) -> Spec:
        out = Conv2d.infer(x, weight, bias, **geometry)
        per_channel(out, mean=mean, variance=variance, weight=scale, bias=shift)
        return out

    def decompose(*inputs: Tensor | None, epsilon: float, relu: bool, **geometry: Any) -> Tensor:
        out = apply(Conv2d, *inputs[:3], **geometry)
        if inputs[3] is not None:
            return apply(BatchNorm, out, *inputs[3:], epsilon=epsilon, relu=relu)
        return apply(Relu, out) if relu else out
