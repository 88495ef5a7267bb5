"""Reductions, scans, products and norms."""

import functools
import math
from collections.abc import Callable
from typing import Any

from imperative.core.arguments import Ints, axes_of, axis_of, number
from imperative.core.dtypes import is_floating
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.fluid.mode import operator
from imperative.ir.static_builder import Variable
from imperative.nn import functional as F
from imperative.nn.functional.features import unit_scale
from imperative.ops import arithmetic, reduction
from imperative.ops.arithmetic import whole
from imperative.ops.gathering import coordinates
from imperative.ops.manipulation import with_shape

__all__ = [
    "argmax",
    "argmin",
    "argsort",
    "clip_by_norm",
    "cos_sim",
    "cumsum",
    "fsp_matrix",
    "has_inf",
    "has_nan",
    "isfinite",
    "l2_normalize",
    "matmul",
    "mean",
    "mul",
    "reduce_all",
    "reduce_any",
    "reduce_max",
    "reduce_mean",
    "reduce_min",
    "reduce_prod",
    "reduce_sum",
    "topk",
]


def _reduction(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @operator
    def reduce(input: Tensor, dim: Ints | None = None, keep_dim: bool = False) -> Tensor:
        return function(input, axis=dim, keepdim=keep_dim)

    return reduce


def _extreme(
    function: Callable[..., Tensor], x: Tensor, axis: Ints | None, keepdim: bool
) -> Tensor:
    """Tied elements do not share the gradient: each gets all of it."""
    best = function(x, axis, keepdim)
    if not is_floating(dtype_of(x)) or (x.stop_gradient and not isinstance(x, Variable)):
        return best
    ties = (x == function(x.detach(), axis, True)).astype(dtype_of(x)).sum(axis, keepdim=keepdim)
    fixed = best.detach()
    return fixed.isfinite().where(fixed + (best - fixed) * ties, best)


reduce_sum, reduce_mean = _reduction(reduction.sum), _reduction(reduction.mean)
reduce_max = _reduction(functools.partial(_extreme, reduction.max))
reduce_min = _reduction(functools.partial(_extreme, reduction.min))
reduce_all, reduce_any = _reduction(reduction.all), _reduction(reduction.any)
reduce_prod = _reduction(Tensor.prod)


@operator
def mean(x: Tensor) -> Tensor:
    return reduction.mean(x)


@operator
def argmax(x: Tensor, axis: int = 0) -> Tensor:
    return reduction.argmax(x, axis)


@operator
def argmin(x: Tensor, axis: int = 0) -> Tensor:
    return reduction.argmin(x, axis)


@operator
def argsort(input: Tensor, axis: int = -1, descending: bool = False) -> tuple[Tensor, Tensor]:
    """The sorted values, and their positions."""
    return input.sort(axis, descending), input.argsort(axis, descending)


@operator
def cumsum(
    x: Tensor, axis: int | None = -1, exclusive: bool | None = None, reverse: bool | None = None
) -> Tensor:
    """By default along the last axis. An `exclusive` sum leaves out the element at its position."""
    axis = axis_of(-1 if axis is None else axis, x.ndim)
    if reverse:
        return cumsum(x.flip(axis), axis, exclusive).flip(axis)
    if exclusive:
        x = (coordinates(x, shape_of(x)[axis], axis, x.ndim) > 0).where(x.roll(1, axis), 0)
    return x.cumsum(axis).astype(dtype_of(x))


@operator
def topk(input: Tensor, k: int) -> Any:
    return input.topk(k)


@operator
def matmul(
    x: Tensor, y: Tensor, transpose_x: bool = False, transpose_y: bool = False, alpha: float = 1.0
) -> Tensor:
    product = x.matmul(y, transpose_x, transpose_y)
    return product if alpha == 1 else product * whole(alpha)


@operator
def mul(x: Tensor, y: Tensor, x_num_col_dims: int = 1, y_num_col_dims: int = 1) -> Tensor:
    """The product of two tensors that are each flattened to a matrix, with so many axes as rows."""
    product = x.flatten(x_num_col_dims) @ y.flatten(y_num_col_dims).flatten(0, -2)
    return with_shape(product, shape_of(x)[:x_num_col_dims] + shape_of(y)[y_num_col_dims:])


@operator
def l2_normalize(x: Tensor, axis: int, epsilon: float = 1e-12) -> Tensor:
    factor = unit_scale(arithmetic.as_float(x), axes_of(axis, len(shape_of(x))), math.sqrt(epsilon))
    x = x * factor
    squares = x.square().sum(axis, keepdim=True) + epsilon * factor * factor
    return x / (squares == 0).where(1, squares).sqrt()


@operator
def cos_sim(X: Tensor, Y: Tensor) -> Tensor:  # noqa: N803 - Paddle's names
    return F.cosine_similarity(X.flatten(1), Y.flatten(1), eps=0).unsqueeze(1)


@operator
def clip_by_norm(x: Tensor, max_norm: float) -> Tensor:
    """Scaled down, if need be, to a Euclidean norm of `max_norm`."""
    return x * (max_norm / x.norm().clip(number(max_norm, "max_norm", low=1e-30)))


@operator
def fsp_matrix(x: Tensor, y: Tensor) -> Tensor:
    """For each channel of images `x` with each of `y`, the mean product over the pixels."""
    return x.flatten(2).matmul(y.flatten(2), transpose_y=True) / math.prod(shape_of(x)[2:])


@operator
def has_inf(x: Tensor) -> Tensor:
    return x.isinf().any()


@operator
def has_nan(x: Tensor) -> Tensor:
    return x.isnan().any()


@operator
def isfinite(x: Tensor) -> Tensor:
    """Whether all the elements are."""
    return x.isfinite().all()
