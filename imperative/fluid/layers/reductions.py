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


def _reduction(
    function: Callable[..., Tensor], summary: str, more: str = ""
) -> Callable[..., Tensor]:
    @operator
    def reduce(input: Tensor, dim: Ints | None = None, keep_dim: bool = False) -> Tensor:
        return function(input, axis=dim, keepdim=keep_dim)

    reduce.__doc__ = f"""{summary} over `dim`, which is an axis or a list of them, by default all.

    The reduced axes are removed, or kept with size 1 if `keep_dim`. If none is left, the result
    has shape `[1]`. {more}
    """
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


_TIES = "Each of several tied elements gets the whole gradient."
reduce_sum = _reduction(reduction.sum, "The sum")
reduce_mean = _reduction(reduction.mean, "The mean")
reduce_prod = _reduction(Tensor.prod, "The product")
reduce_max = _reduction(functools.partial(_extreme, reduction.max), "The maximum", _TIES)
reduce_min = _reduction(functools.partial(_extreme, reduction.min), "The minimum", _TIES)
reduce_all = _reduction(reduction.all, "Whether all elements are true")
reduce_any = _reduction(reduction.any, "Whether any element is true")


@operator
def mean(x: Tensor) -> Tensor:
    """The mean of all the elements, of shape `[1]`. For chosen axes, use `reduce_mean`.

    >>> from imperative import fluid
    >>> fluid.layers.mean(to_tensor([[1.0, 2.0], [3.0, 6.0]])).tolist()
    [3.0]
    """
    return reduction.mean(x)


@operator
def argmax(x: Tensor, axis: int = 0) -> Tensor:
    """The int64 position of the largest element along `axis`, which is removed.

    The default is axis 0, whereas today's `argmax` flattens the tensor.
    """
    return reduction.argmax(x, axis)


@operator
def argmin(x: Tensor, axis: int = 0) -> Tensor:
    """The int64 position of the smallest element along `axis`, which is removed.

    The default is axis 0, whereas today's `argmin` flattens the tensor.
    """
    return reduction.argmin(x, axis)


@operator
def argsort(input: Tensor, axis: int = -1, descending: bool = False) -> tuple[Tensor, Tensor]:
    """Sort along `axis`, and return `(values, positions)`. Today's gives only the positions."""
    return input.sort(axis, descending), input.argsort(axis, descending)


@operator
def cumsum(
    x: Tensor, axis: int | None = -1, exclusive: bool | None = None, reverse: bool | None = None
) -> Tensor:
    """The running sums along `axis`, by default the last, in the shape and dtype of `x`.

    An `exclusive` sum leaves out the element at its own position, and `reverse` sums from the end.
    """
    axis = axis_of(-1 if axis is None else axis, x.ndim)
    if reverse:
        return cumsum(x.flip(axis), axis, exclusive).flip(axis)
    if exclusive:
        x = (coordinates(x, shape_of(x)[axis], axis, x.ndim) > 0).where(x.roll(1, axis), 0)
    return x.cumsum(axis).astype(dtype_of(x))


@operator
def topk(input: Tensor, k: int) -> Any:
    """The `k` largest elements along the last axis, largest first, as `(values, positions)`."""
    return input.topk(k)


@operator
def matmul(
    x: Tensor, y: Tensor, transpose_x: bool = False, transpose_y: bool = False, alpha: float = 1.0
) -> Tensor:
    """The matrix product `alpha * (x @ y)`: `[..., m, k]` and `[..., k, n]` give `[..., m, n]`.

    The leading axes broadcast. `transpose_x` and `transpose_y` first swap an operand's last two
    axes.
    """
    product = x.matmul(y, transpose_x, transpose_y)
    return product if alpha == 1 else product * whole(alpha)


@operator
def mul(x: Tensor, y: Tensor, x_num_col_dims: int = 1, y_num_col_dims: int = 1) -> Tensor:
    """The matrix product of two tensors that are each flattened to a matrix.

    The first `x_num_col_dims` axes of `x` make its rows, and likewise for `y`. The result's shape
    is `x.shape[:x_num_col_dims] + y.shape[y_num_col_dims:]`. For a product element by element, use
    `elementwise_mul`.
    """
    product = x.flatten(x_num_col_dims) @ y.flatten(y_num_col_dims).flatten(0, -2)
    return with_shape(product, shape_of(x)[:x_num_col_dims] + shape_of(y)[y_num_col_dims:])


@operator
def l2_normalize(x: Tensor, axis: int, epsilon: float = 1e-12) -> Tensor:
    """`x / sqrt(sum(x ** 2) + epsilon)`, with the sum along `axis`.

    Today's `nn.functional.normalize` uses `epsilon` as a lower bound on the norm instead.
    """
    factor = unit_scale(arithmetic.as_float(x), axes_of(axis, len(shape_of(x))), math.sqrt(epsilon))
    x = x * factor
    squares = x.square().sum(axis, keepdim=True) + epsilon * factor * factor
    return x / (squares == 0).where(1, squares).sqrt()


@operator
def cos_sim(X: Tensor, Y: Tensor) -> Tensor:  # noqa: N803 - Paddle's names
    """The cosine similarity `[N, 1]` of each row of `X` `[N, ...]` with the same row of `Y`.

    `Y` may also have a single row, which is compared with all.
    """
    return F.cosine_similarity(X.flatten(1), Y.flatten(1), eps=0).unsqueeze(1)


@operator
def clip_by_norm(x: Tensor, max_norm: float) -> Tensor:
    """`x * min(1, max_norm / norm)`, where `norm` is the Euclidean norm of all the elements."""
    return x * (max_norm / x.norm().clip(number(max_norm, "max_norm", low=1e-30)))


@operator
def fsp_matrix(x: Tensor, y: Tensor) -> Tensor:
    """The mean product over the pixels of each channel of `x` with each of `y`, for distillation.

    Images `[N, A, H, W]` and `[N, B, H, W]` give `[N, A, B]`.
    """
    return x.flatten(2).matmul(y.flatten(2), transpose_y=True) / math.prod(shape_of(x)[2:])


@operator
def has_inf(x: Tensor) -> Tensor:
    """Whether any element is infinite, as a bool tensor `[1]`."""
    return x.isinf().any()


@operator
def has_nan(x: Tensor) -> Tensor:
    """Whether any element is NaN, as a bool tensor `[1]`."""
    return x.isnan().any()


@operator
def isfinite(x: Tensor) -> Tensor:
    """Whether all elements are finite, as a bool tensor `[1]`.

    Today's `isfinite` answers for each element instead.
    """
    return x.isfinite().all()
