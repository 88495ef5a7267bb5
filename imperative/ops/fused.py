"""Ops that only passes make. Each gives the very bits of its decomposition."""

from typing import Any, Literal, Unpack

from imperative.core.dispatch import apply
from imperative.core.errors import op_error
from imperative.core.op import Op, Spec, common_float, expect_shape
from imperative.core.schema import Rank1, Rank4, Shape
from imperative.core.tensor import Tensor
from imperative.ops.arithmetic import Add, Binary
from imperative.ops.batch_norm import BatchNorm, per_channel
from imperative.ops.convolution import Conv2d, Conv2dInputGrad, Geometry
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


MERGES: dict[str, type[Op]] = {op.name: op for op in (Relu, Add, AddRelu, ReluGrad)}


class MergedConv2d(Op):
    """One of the MERGES, of a result and any `other`, in one pass that may overwrite that.

    The result is that of FusedConv2d, or with an `x_shape`, of Conv2dInputGrad.
    """

    buffer = "into"
    caches = "weight"

    def infer(
        other: Rank4 | None,
        x: Rank4,
        weight: Rank4,
        bias: Rank1 | None,
        *vectors: Rank1 | None,
        merge: Literal["relu", "add", "add_relu", "relu_grad"],
        epsilon: float,
        x_shape: Shape | None,
        **geometry: Unpack[Geometry],
    ) -> Spec:
        if (other is None) != (merge == "relu") or len(vectors) != 4 or (x_shape and any(vectors)):
            raise op_error(
                ValueError, f"these inputs do not suit merge={merge!r}, x_shape={x_shape}"
            )
        if x_shape is None:
            out = FusedConv2d.infer(
                x, weight, bias, *vectors, epsilon=epsilon, relu=False, **geometry
            )
        else:
            out = Conv2dInputGrad.infer(x, weight, bias, x_shape=x_shape, **geometry)
        expect_shape(other, "the other operand", out.shape)
        return Spec(out.shape, common_float(out, other))

    def decompose(
        other: Any, *inputs: Any, merge: str, epsilon: float, x_shape: Any, **geometry: Any
    ) -> Tensor:
        if x_shape is None:
            out = FusedConv2d.decompose(*inputs, epsilon=epsilon, relu=False, **geometry)
        else:
            out = apply(Conv2dInputGrad, *inputs[:3], x_shape=x_shape, **geometry)
        return apply(MERGES[merge], out, *([] if other is None else [other]))
