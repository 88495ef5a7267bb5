"""The steps of attention under a mask, in which what is hidden has no effect, even if it is NaN."""

import math

from imperative.core.dispatch import apply
from imperative.core.op import Op, Spec, broadcast_shape, common_float, expect_shape
from imperative.core.schema import Rank2Up
from imperative.core.tensor import Tensor, dtype_of
from imperative.ops.classification import softmax
from imperative.ops.linalg import Matmul

_MORE_THAN_ANY_COUNT = 2.0**40


def _times(x: Tensor, y: Tensor) -> Tensor:
    """x * y, but 0 where a factor is 0 and the other is not finite."""
    is_dropped = ((x == 0) | (y == 0)) & ~(x * y).isfinite()
    return is_dropped.where(0, x) * is_dropped.where(0, y)


class MaskedSoftmax(Op):
    """Softmax of x + bias along the last axis. A bias of -inf gives 0, whatever x is, and also if
    it fills the row."""

    saved_as = "masked_softmax"

    def infer(x: Rank2Up, bias: Spec) -> Spec:
        return Spec(broadcast_shape(x.shape, bias.shape), common_float(x, bias))

    def grad(dout: Tensor, out: Tensor) -> tuple[Tensor, Tensor]:
        grad = apply(MaskedSoftmaxGrad, dout, out)
        return grad, grad

    def decompose(x: Tensor, bias: Tensor) -> Tensor:
        scores = (bias == -math.inf).where(-math.inf, x + bias)
        return (scores == -math.inf).where(0, softmax(scores))


class MaskedSoftmaxGrad(Op, savable=False):
    """The gradient of the scores, where y is that of the `weights`."""

    def infer(y: Rank2Up, weights: Spec) -> Spec:
        expect_shape(y, "the output's gradient", weights.shape)
        return Spec(y.shape, common_float(y, weights))

    def decompose(y: Tensor, weights: Tensor) -> Tensor:
        return _times(weights, y - _times(weights, y).sum(-1, keepdim=True))


class MatmulNoNan(Op):
    """x @ y without the terms that have a factor of 0, so that inf or NaN does not count there."""

    saved_as = "matmul_no_nan"

    def infer(x: Rank2Up, y: Rank2Up) -> Spec:
        return Spec(Matmul.infer(x, y, None).shape, common_float(x, y))

    def grad_x(dout: Tensor, y: Tensor) -> Tensor:
        return apply(MatmulNoNan, dout, y.transpose(-1, -2))

    def grad_y(dout: Tensor, x: Tensor) -> Tensor:
        return apply(MatmulNoNan, x.transpose(-1, -2), dout)

    def decompose(x: Tensor, y: Tensor) -> Tensor:
        finite, marks = [], []
        for each in x, y:
            is_finite = each.isfinite()
            finite.append(is_finite.where(each, 0))
            marks.append(is_finite.where((each != 0).astype(dtype_of(x)), _MORE_THAN_ANY_COUNT))
        return (marks[0] @ marks[1] < _MORE_THAN_ANY_COUNT).where(finite[0] @ finite[1], x @ y)


class AttentionScores(MatmulNoNan):
    """A plain product, since the mask hides what spoils a score, with gradients that skip zeros."""

    def decompose(x: Tensor, y: Tensor) -> Tensor:
        return x @ y
