"""Matrix products, inverses and norms."""

import math
from typing import Any, Unpack

import numpy as np

from imperative.core.arguments import Ints, axes_of, axis_of, integers, number, one_of
from imperative.core.devices import CPU
from imperative.core.dispatch import apply, apply_all, readable
from imperative.core.dtypes import DTypeLike, is_inexact
from imperative.core.errors import op_error
from imperative.core.modes import broadcasts_plainly, modes
from imperative.core.op import (
    Op,
    Spec,
    broadcast_shape,
    common_dtype,
    common_float,
    expect_shape,
    unchanged,
)
from imperative.core.schema import Rank1, Rank2, Rank2Up, Rounding
from imperative.core.symbolic_sizes import hints, is_symbolic
from imperative.core.tensor import Tensor, dtype_of, shape_of, wrap
from imperative.ops.arithmetic import as_float, promote, strong_multiply, whole
from imperative.ops.decompositions import SingularValues, svdvals  # noqa: F401 - old pickles name it here
from imperative.ops.formulas import formula
from imperative.ops.manipulation import permute, with_shape
from imperative.ops.promotion import in_float32
from imperative.ops.reduction import RootSumSquares, unit_near, without_axes
from imperative.ops.solving import Lapack, adjoint, expect_square
from kernels_cpu import kernels
from kernels_cpu.formula import SMALL

__all__ = ["addmm", "bmm", "dot", "inverse", "matmul", "mm", "mv", "norm", "outer", "t"]

_MATRIX_NORMS = "fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf
_LEAST_JOINT = 4096  # weights, for their gradient's kernel to make the bias's too


def _needs_no_op(operand: Tensor) -> bool:
    """Whether nothing would record or keep a view of it that a gradient rule makes."""
    return not modes.grad and modes.builder is None and operand._data.device == CPU


def _flipped(x: Tensor, is_operand: bool = False) -> Tensor:
    if is_operand and _needs_no_op(x):
        return wrap(readable(x).swapaxes(-1, -2))
    rank = len(shape_of(x))
    return x if rank < 2 else permute(x, (*range(rank - 2), rank - 1, rank - 2))


def _as_rows(x: Tensor) -> Tensor:
    *leading, width = shape_of(x)
    if len(leading) == 1:
        return x
    if _needs_no_op(x):
        return wrap(kernels.reshape(readable(x), shape=(math.prod(leading), width)))
    return with_shape(x, (math.prod(leading), width))


class Matmul(Op):
    """out[..., m, n] = x[..., m, k] @ y[..., k, n] + bias[n]. Leading axes broadcast."""

    reads_views = is_product = True

    def infer(x: Rank2Up, y: Rank2Up, bias: Rank1 | None, **_: Unpack[Rounding]) -> Spec:
        if x.ndim < 2 or y.ndim < 2 or x.shape[-1] != y.shape[-2]:
            raise op_error(ValueError, f"needs [..., m, k] and [..., k, n], got {x} and {y}")
        expect_shape(bias, "bias", y.shape[-1:])
        batch = broadcast_shape(x.shape[:-2], y.shape[:-2])
        return Spec((*batch, x.shape[-2], y.shape[-1]), common_dtype(x, y, bias))

    def grad_x(dout: Tensor, y: Tensor, **rounding: str) -> Tensor:
        return apply(Matmul, dout, _flipped(y, is_operand=True), None, **rounding)

    def grad_y(dout: Tensor, x: Tensor, y_spec: Spec, **rounding: str) -> Tensor:
        if y_spec.ndim == 2:  # one deep product, where there would be a batch to add up
            x, dout = _as_rows(x), _as_rows(dout)
        return apply(Matmul, _flipped(x, is_operand=True), dout, None, **rounding)

    grad_bias = unchanged

    def joint_grad(
        dout: Tensor, x: Tensor, y: Tensor, y_spec: Spec, **rounding: str
    ) -> tuple[Tensor, ...]:
        dx, (shape, dtype) = Matmul.grad_x(dout, y, **rounding), y_spec
        if len(shape) > 2 or dtype.kind != "f" or math.prod(hints(shape)) < _LEAST_JOINT:
            return dx, Matmul.grad_y(dout, x, y_spec, **rounding), dout
        operands = _flipped(_as_rows(x), is_operand=True), _as_rows(dout)
        return dx, *apply_all(MatmulAndSums, operands, rounding)


class MatmulAndSums(Op):
    """x @ y, and the sum of the rows of y: the gradients of a linear layer's weight and bias."""

    outputs = "out", "sums"
    is_product = True

    def infer(x: Rank2, y: Rank2, **_: Unpack[Rounding]) -> tuple[Spec, Spec]:
        return Matmul.infer(x, y, None), Spec(y.shape[1:], common_float(x, y))

    def decompose(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        return apply(Matmul, x, y, None), y.sum(0)


class MatmulByTransposed(Matmul):
    """For a matrix y that is stored by columns, such as tied embeddings. So is its gradient."""

    kernel = "matmul"
    joint_grad = None  # type: ignore[assignment]

    def decompose(x: Tensor, y: Tensor, bias: Tensor | None) -> Tensor:
        return apply(Matmul, x, y, bias)

    def grad_y(dout: Tensor, x: Tensor, y_spec: Spec, **rounding: str) -> Tensor:
        return _flipped(Matmul.grad_y(x, dout, y_spec, **rounding))


def _is_transposed_weight(y: Tensor) -> bool:
    data = y._data
    is_large = type(data) is np.ndarray and data.ndim == 2 and data.size >= SMALL
    return is_large and modes.builder is None and data.flags.fnc


class Inverse(Lapack):
    def infer(x: Spec) -> Spec:
        return expect_square(x)

    def grad_x(dout: Tensor, out: Tensor) -> Tensor:
        return -(adjoint(out) @ dout @ adjoint(out))


def _product(x: Tensor, y: Tensor, bias: Tensor | None = None) -> Tensor:
    left, right = shape_of(x), shape_of(y)
    if not left or not right or left[-1] != right[-min(len(right), 2)]:
        raise op_error(
            ValueError, f"needs shapes [..., k] and [k] or [..., k, n], got {x.shape} and {y.shape}"
        )
    if len(right) == 1:
        return _product(x, y.unsqueeze(1), bias).squeeze(-1)
    if len(left) == 1:
        return apply(Matmul, x.unsqueeze(0), y, bias).squeeze(-2)
    return apply(MatmulByTransposed if _is_transposed_weight(y) else Matmul, x, y, bias)


def matmul(
    x: Tensor,
    y: Tensor,
    transpose_x: bool = False,
    transpose_y: bool = False,
    name: str | None = None,
) -> Tensor:
    """The matrix product `x @ y`: `[..., m, k]` and `[..., k, n]` give `[..., m, n]`.

    Leading axes broadcast. A vector counts as one row on the left or one column on the right, and
    that axis is left out of the result. `transpose_x` and `transpose_y` first swap the last two
    axes of an operand.

    >>> paddle.matmul(to_tensor([[1.0, 2.0], [3.0, 4.0]]), to_tensor([10.0, 1.0])).tolist()
    [12.0, 34.0]
    >>> paddle.matmul(paddle.ones([5, 2, 3]), paddle.ones([4, 3]), transpose_y=True).shape
    [5, 2, 4]
    """
    x, y = promote(x, y)
    return _product(_flipped(x) if transpose_x else x, _flipped(y) if transpose_y else y)


def mm(input: Tensor, mat2: Tensor, name: str | None = None) -> Tensor:
    """The matrix product: `[m, k]` and `[k, n]` give `[m, n]`. Other ranks work as in `matmul`.

    >>> paddle.mm(to_tensor([[1.0, 2.0]]), to_tensor([[3.0], [4.0]])).tolist()
    [[11.0]]
    """
    return matmul(input, mat2)


def bmm(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """Batched matrix product: `[b, m, k]` and `[b, k, n]` give `[b, m, n]`.

    >>> paddle.bmm(paddle.ones([5, 2, 3]), paddle.ones([5, 3, 4])).shape
    [5, 2, 4]
    """
    if len(shape_of(x)) != 3 or len(shape_of(y)) != 3:
        raise op_error(ValueError, f"needs [b, m, k] and [b, k, n], got {x.shape} and {y.shape}")
    return matmul(x, y)


def mv(x: Tensor, vec: Tensor, name: str | None = None) -> Tensor:
    """A matrix times a vector: `[m, k]` and `[k]` give `[m]`."""
    if len(shape_of(x)) != 2 or len(shape_of(vec)) != 1:
        raise op_error(ValueError, f"needs [m, k] and [k], got {x.shape} and {vec.shape}")
    return matmul(x, vec)


@formula
def inner_product(x: Tensor, y: Tensor) -> Tensor:
    products = x * y
    return products.sum(-1, products.dtype)


def dot(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The dot product of two vectors `[k]`, or of matching rows of two matrices `[b, k]`."""
    if shape_of(x) != shape_of(y) or x.ndim not in (1, 2):
        raise op_error(
            ValueError, f"needs vectors or rows of one shape, got {x.shape} and {y.shape}"
        )
    return inner_product(x, y)


@broadcasts_plainly
def addmm(
    input: Tensor,
    x: Tensor,
    y: Tensor,
    beta: float = 1.0,
    alpha: float = 1.0,
    name: str | None = None,
) -> Tensor:
    """`beta * input + alpha * (x @ y)`. Integers count as int64."""
    if not any(is_inexact(dtype_of(each)) for each in (input, x, y)):
        input, x, y = (each.astype("int64") for each in (input, x, y))
    return strong_multiply(whole(beta), input) + strong_multiply(whole(alpha), matmul(x, y))


def inverse(x: Tensor, name: str | None = None) -> Tensor:
    """The inverse of each matrix in `[..., n, n]`. A singular one raises `ZeroDivisionError`.

    To compute `inverse(x) @ y`, `linalg.solve` is faster and more accurate.

    >>> paddle.inverse(to_tensor([[2.0, 1.0], [1.0, 1.0]])).tolist()
    [[1.0, -1.0], [-1.0, 2.0]]
    """
    return apply(Inverse, x)


def t(input: Tensor, name: str | None = None) -> Tensor:
    """The transpose of a matrix, as a view. A vector stays as it is, and more axes are an error.

    >>> to_tensor([[1, 2, 3], [4, 5, 6]]).t().tolist()
    [[1, 4], [2, 5], [3, 6]]
    """
    if len(shape_of(input)) > 2:
        raise op_error(ValueError, f"needs at most 2 axes, got {input.shape}; use transpose")
    return input.T


def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, name: str | None = None
) -> Tensor:
    """`x @ weight + bias`: from `[..., in_features]` to `[..., out_features]`.

    `weight` is `[in_features, out_features]`, the transpose of PyTorch's, and `bias` is
    `[out_features]`.

    >>> F.linear(to_tensor([[1.0, 2.0]]), to_tensor([[10.0], [1.0]]), to_tensor([0.5])).tolist()
    [[12.5]]
    """
    if bias is None or shape_of(bias) == shape_of(weight)[1:2] == shape_of(weight)[1:] != ():
        return _product(x, weight, bias)
    return _product(x, weight).add(bias)


def _may_be_zero(size: Any) -> bool:
    return size.depends_on_values if is_symbolic(size) else size == 0


@in_float32
def vector_norm(x: Tensor, p: float, axes: tuple[int, ...]) -> Tensor:
    """It keeps the axes. No power overflows, and a norm or an element of 0 has no gradient."""
    x = x.abs() if dtype_of(x).kind == "c" else x
    if math.isinf(p):
        return x.abs().max(axes, True) if p > 0 else x.abs().min(axes, True)
    if p in (0, 1):
        return (x.abs() if p else (x != 0).astype(dtype_of(x))).sum(axes, keepdim=True)
    if p == 2:
        return apply(RootSumSquares, as_float(x), axes=axes, divisor=1)
    sizes, unit = as_float(x).abs(), None
    if abs(p) > 1 and not any(_may_be_zero(shape_of(x)[axis]) for axis in axes):
        unit = unit_near(sizes.max(axes, True) if p > 0 else sizes.min(axes, True))
    total = ((sizes if unit is None else sizes / unit) ** p).sum(axes, keepdim=True)
    root = (is_zero := total == 0).where(
        0 if p > 0 else math.inf, is_zero.where(1, total) ** (1 / p)
    )
    return root if unit is None else root * unit


@in_float32
def _matrix_norm(x: Tensor, p: float | str, rows: int, columns: int) -> Tensor:
    if p == "fro":
        return vector_norm(x, 2, (rows, columns))
    if p in ("nuc", 2, -2):
        others = [i for i in range(x.ndim) if i not in (rows, columns)]
        values = svdvals(permute(x, (*others, rows, columns)))
        chosen = values.sum(-1) if p == "nuc" else values[..., 0 if p == 2 else -1]
        return chosen.unsqueeze(sorted([rows, columns]))
    summed, compared = (rows, columns) if p in (1, -1) else (columns, rows)
    return vector_norm(vector_norm(x, 1, (summed,)), math.copysign(math.inf, float(p)), (compared,))


def norm(
    x: Tensor,
    p: float | str | None = None,
    axis: Ints | None = None,
    keepdim: bool = False,
    *,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """The p-norm `sum(abs(x) ** p) ** (1 / p)` along one axis, or of all elements.

    By default `p` is 2. inf and -inf give the largest and the smallest absolute value, and 0 counts
    the nonzero elements. Two axes give a matrix norm instead, by default Frobenius's: see
    `linalg.matrix_norm`. Where a vector's norm is 0, so is its gradient.

    >>> x = to_tensor([[3.0, -4.0], [0.0, 0.0]])
    >>> paddle.norm(x).item(), paddle.norm(x, p=1, axis=1).tolist()
    (5.0, [7.0, 0.0])
    """
    x, axes = as_float(x if dtype is None else x.astype(dtype)), axes_of(axis, len(shape_of(x)))
    if axis is not None and len(axes) > 2:
        raise op_error(ValueError, f"axis must be one axis or two, got {axis}")
    if len(axes) == 2 and (axis is not None or p == "nuc"):
        rows, columns = (axis_of(i, x.ndim) for i in integers(axis or axes, "axis"))
        kind = one_of("fro" if p is None else p, "a matrix norm's p", _MATRIX_NORMS)
        return without_axes(_matrix_norm(x, kind, rows, columns), axes, keepdim)
    order = 2 if p is None or p == "fro" else number(p, "p")
    return without_axes(vector_norm(x, order, axes), axes, keepdim)


@broadcasts_plainly
def outer(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The outer product `out[i, j] = x[i] * y[j]`, of the flattened operands."""
    return x.flatten().unsqueeze(1) * y.flatten()
