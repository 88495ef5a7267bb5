"""Matrix products."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from imperative.core.dispatch import apply, shape_of
from imperative.core.errors import refusal
from imperative.core.modes import modes
from imperative.core.op import Op, Spec, broadcast_shape, common_dtype, common_float, expect_shape
from imperative.ops.arithmetic import promote
from imperative.ops.manipulation import Transpose, permute, with_shape

if TYPE_CHECKING:
    from imperative.core.tensor import Tensor


def _flipped(x: Tensor) -> Tensor:
    """Only as an operand: unless gradients are recorded, it is not a view that may be written."""
    if (rank := len(shape_of(x))) < 2:
        return x
    order = *range(rank - 2), rank - 1, rank - 2
    return permute(x, order) if modes.grad else apply(Transpose, x, order=order)


class Matmul(Op):
    """out[..., m, n] = x[..., m, k] @ y[..., k, n] + bias[n]. Leading axes broadcast."""

    @staticmethod
    def infer(x: Spec, y: Spec, bias: Spec | None) -> Spec:
        if x.ndim < 2 or y.ndim < 2 or x.shape[-1] != y.shape[-2]:
            raise refusal(ValueError, f"needs [..., m, k] and [..., k, n], got {x} and {y}")
        expect_shape(bias, "bias", y.shape[-1:])
        batch = broadcast_shape(x.shape[:-2], y.shape[:-2])
        return Spec((*batch, x.shape[-2], y.shape[-1]), common_dtype(x, y, bias))

    @staticmethod
    def grad_x(dout: Tensor, y: Tensor) -> Tensor:
        return apply(Matmul, dout, _flipped(y), None)

    @staticmethod
    def grad_y(dout: Tensor, x: Tensor) -> Tensor:
        return apply(Matmul, _flipped(x), dout, None)

    @staticmethod
    def grad_bias(dout: Tensor) -> Tensor:
        return dout


class Inverse(Op):
    @staticmethod
    def infer(x: Spec) -> Spec:
        if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
            raise refusal(ValueError, f"needs square matrices, [..., n, n], got {x}")
        return Spec(x.shape, common_float(x))

    @staticmethod
    def grad_x(dout: Tensor, out: Tensor) -> Tensor:
        return -(_flipped(out) @ dout @ _flipped(out))


def _product(x: Tensor, y: Tensor, bias: Tensor | None = None) -> Tensor:
    left, right = shape_of(x), shape_of(y)
    if not left or not right or left[-1] != right[-min(len(right), 2)]:
        raise refusal(
            ValueError, f"needs shapes [..., k] and [k] or [..., k, n], got {x.shape} and {y.shape}"
        )
    if len(right) == 1:
        return _product(x, y.unsqueeze(1), bias).squeeze(-1)
    if len(right) == 2 and len(left) != 2:  # one tall product, and one for the gradient of y
        rows = with_shape(x, (math.prod(left[:-1]), left[-1]))
        return with_shape(apply(Matmul, rows, y, bias), (*left[:-1], right[-1]))
    if len(left) == 1:
        return apply(Matmul, x.unsqueeze(0), y, bias).squeeze(-2)
    return apply(Matmul, x, y, bias)


def matmul(
    x: Tensor,
    y: Tensor,
    transpose_x: bool = False,
    transpose_y: bool = False,
    name: str | None = None,
) -> Tensor:
    """As in NumPy: leading axes broadcast, and a vector counts as one row or one column."""
    x, y = promote(x, y)
    return _product(_flipped(x) if transpose_x else x, _flipped(y) if transpose_y else y)


def mm(input: Tensor, mat2: Tensor, name: str | None = None) -> Tensor:
    return matmul(input, mat2)


def bmm(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    if len(shape_of(x)) != 3 or len(shape_of(y)) != 3:
        raise refusal(ValueError, f"needs [b, m, k] and [b, k, n], got {x.shape} and {y.shape}")
    return matmul(x, y)


def mv(x: Tensor, vec: Tensor, name: str | None = None) -> Tensor:
    if len(shape_of(x)) != 2 or len(shape_of(vec)) != 1:
        raise refusal(ValueError, f"needs [m, k] and [k], got {x.shape} and {vec.shape}")
    return matmul(x, vec)


def dot(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """Of two vectors, or of the rows of two matrices."""
    if shape_of(x) != shape_of(y) or x.ndim not in (1, 2):
        raise refusal(
            ValueError, f"needs vectors or rows of one shape, got {x.shape} and {y.shape}"
        )
    products = x * y
    return products.sum(-1, products.dtype)


def addmm(
    input: Tensor,
    x: Tensor,
    y: Tensor,
    beta: float = 1.0,
    alpha: float = 1.0,
    name: str | None = None,
) -> Tensor:
    """`beta * input + alpha * (x @ y)`."""
    return beta * input + alpha * matmul(x, y)


def inverse(x: Tensor, name: str | None = None) -> Tensor:
    """Of each matrix. A singular one raises ZeroDivisionError."""
    return apply(Inverse, x)


def t(input: Tensor, name: str | None = None) -> Tensor:
    """The transpose of a matrix. A vector stays as it is."""
    if len(shape_of(input)) > 2:
        raise refusal(ValueError, f"needs at most 2 axes, got {input.shape}; use transpose")
    return input.T


def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, name: str | None = None
) -> Tensor:
    """`x @ weight + bias`, with `weight` as [in_features, out_features]."""
    if bias is None or shape_of(bias) == shape_of(weight)[1:2] == shape_of(weight)[1:] != ():
        return _product(x, weight, bias)
    return _product(x, weight) + bias
