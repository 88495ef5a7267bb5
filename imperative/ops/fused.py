"""Ops that only passes make. Each gives the very bits of the ops that it stands for."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from imperative.core.dispatch import apply, apply_all, builder_for
from imperative.core.modes import modes
from imperative.core.op import Op, Spec, common_float
from imperative.ops.arithmetic import Add, Binary
from imperative.ops.convolution import Conv2d
from imperative.ops.normalization import BatchNorm, per_channel
from imperative.ops.unary import Relu, ReluGrad

if TYPE_CHECKING:
    from imperative.core.tensor import Tensor


class AddRelu(Op):
    buffer = "into"

    @staticmethod
    def infer(x: Spec, y: Spec) -> Spec:
        return Spec(Binary.infer(x, y).shape, common_float(x, y))

    @staticmethod
    def grad(dout: Tensor, out: Tensor) -> tuple[Tensor, Tensor]:
        grad = apply(ReluGrad, dout, out)
        return grad, grad

    @classmethod
    def rerun(cls, inputs: tuple[Any, ...], attributes: dict[str, Any]) -> tuple[Any, ...]:
        """A program that is being built gets the two ops, which can be saved and exported."""
        if builder_for(*inputs) is None:
            return apply_all(cls, inputs, attributes)
        return (apply(Relu, apply(Add, *inputs)),)


class FusedConv2d(Op):
    """Conv2d, then BatchNorm if there is a `mean`, then a ReLU if asked, all in one pass."""

    caches = "weight"

    @staticmethod
    def infer(
        x: Spec,
        weight: Spec,
        bias: Spec | None,
        mean: Spec | None,
        variance: Spec | None,
        scale: Spec | None,
        shift: Spec | None,
        *,
        epsilon: float,
        relu: bool,
        **geometry: Any,
    ) -> Spec:
        out = Conv2d.infer(x, weight, bias, **geometry)
        per_channel(out, mean=mean, variance=variance, weight=scale, bias=shift)
        return out

    @classmethod
    def rerun(cls, inputs: tuple[Any, ...], attributes: dict[str, Any]) -> tuple[Any, ...]:
        """The steps come apart in a program, and for a gradient, which needs what is between."""
        if builder_for(*inputs) is None and not (
            modes.grad and any(x is not None and not x.stop_gradient for x in inputs)
        ):
            return apply_all(cls, inputs, attributes)
        geometry = dict(attributes)
        how = {name: geometry.pop(name) for name in ("epsilon", "relu")}
        out = apply(Conv2d, *inputs[:3], **geometry)
        if inputs[3] is not None:
            return (apply(BatchNorm, out, *inputs[3:], **how),)
        return (apply(Relu, out) if how["relu"] else out,)
