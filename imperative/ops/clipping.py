"""Measuring and shrinking gradients whose norm may be beyond the range of float32."""

from imperative.core.dtypes import FLOAT64
from imperative.core.op import Op, Spec, common_dtype, common_float, expect_shape
from imperative.core.tensor import Tensor, dtype_of


class SumOfSquares(Op):
    """Of all elements, in float64."""

    def infer(x: Spec) -> Spec:
        common_float(x)
        return Spec((), FLOAT64)

    def decompose(x: Tensor) -> Tensor:
        return x.astype(FLOAT64).square().sum()


class ScaleBy(Op):
    """x times one float64 number, which may be too small for the dtype of x."""

    def infer(x: Spec, factor: Spec) -> Spec:
        expect_shape(factor, "factor", ())
        common_dtype(factor, Spec((), FLOAT64))
        return Spec(x.shape, common_float(x))

    def decompose(x: Tensor, factor: Tensor) -> Tensor:
        return (x.astype(FLOAT64) * factor).astype(dtype_of(x))
