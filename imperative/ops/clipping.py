"""Measuring and scaling many gradients in one op, for clipping and for loss scaling."""

from imperative.core.dispatch import apply
from imperative.core.dtypes import FLOAT64
from imperative.core.op import Op, Spec, common_dtype, common_float, expect_shape
from imperative.core.tensor import Tensor, dtype_of
from imperative.ops.joining import stack


class SumOfSquares(Op):
    """Of all elements of all inputs, in float64."""

    takes_half = True

    def infer(*xs: Spec) -> Spec:
        common_float(*xs)
        return Spec((), FLOAT64)

    def decompose(*xs: Tensor) -> Tensor:
        sums = [x.astype(FLOAT64).square().sum() for x in xs]
        return stack(sums).sum() if len(sums) > 1 else sums[0]


class ScaleBy(Op):
    """x, and any more, times one float64 number, which may be too small for their dtype."""

    takes_half = True

    def infer(x: Spec, factor: Spec, *more: Spec) -> tuple[Spec, ...]:
        expect_shape(factor, "factor", ())
        common_dtype(factor, Spec((), FLOAT64))
        common_float(x, *more)
        return x, *more

    def decompose(x: Tensor, factor: Tensor, *more: Tensor) -> list[Tensor]:
        return [(each.astype(FLOAT64) * factor).astype(dtype_of(x)) for each in (x, *more)]


class ScaleLoss(Op):
    """x * scale. It is an op of its own so that the anomaly mode can tell scaled gradients."""

    kernel = "multiply"

    def infer(x: Spec, scale: Spec) -> Spec:
        expect_shape(scale, "scale", ())
        common_float(x, scale)
        return x

    def grad_x(dout: Tensor, scale: Tensor) -> Tensor:
        return apply(ScaleLoss, dout, scale)

    def decompose(x: Tensor, scale: Tensor) -> Tensor:
        return x * scale


class Unscale(Op):
    """ScaleBy's results, and then how many of their elements are infinite or NaN, in float64."""

    takes_half = True

    def infer(x: Spec, factor: Spec, *more: Spec) -> tuple[Spec, ...]:
        return *ScaleBy.infer(x, factor, *more), Spec((), FLOAT64)

    def decompose(x: Tensor, factor: Tensor, *more: Tensor) -> list[Tensor]:
        outs = ScaleBy.decompose(x, factor, *more)
        return [*outs, stack([(~out.isfinite()).astype(FLOAT64).sum() for out in outs]).sum()]
