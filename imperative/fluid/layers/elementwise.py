"""Arithmetic, comparisons, activations and reductions."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from imperative.core.arguments import Ints, axes_of, integer, one_of
from imperative.core.dtypes import finfo
from imperative.core.errors import op_error
from imperative.core.symbolic_sizes import is_same
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.fluid.layers.variables import stored_in
from imperative.fluid.mode import operator
from imperative.nn import functional as F
from imperative.nn.functional.features import unit_scale
from imperative.ops import arithmetic, logic, reduction, unary
from imperative.ops.arithmetic import strong_multiply, whole
from imperative.ops.creation import full, on_device_of
from imperative.ops.manipulation import with_shape

__all__ = [
    "abs",
    "argmax",
    "argmin",
    "argsort",
    "brelu",
    "ceil",
    "clip",
    "cos",
    "cos_sim",
    "cumsum",
    "elementwise_add",
    "elementwise_div",
    "elementwise_floordiv",
    "elementwise_max",
    "elementwise_min",
    "elementwise_mod",
    "elementwise_mul",
    "elementwise_pow",
    "elementwise_sub",
    "elu",
    "equal",
    "erf",
    "exp",
    "floor",
    "gelu",
    "greater_equal",
    "greater_than",
    "hard_sigmoid",
    "hard_swish",
    "l2_normalize",
    "leaky_relu",
    "less_equal",
    "less_than",
    "log",
    "logical_and",
    "logical_not",
    "logical_or",
    "logsigmoid",
    "matmul",
    "mean",
    "mul",
    "not_equal",
    "pow",
    "reciprocal",
    "reduce_all",
    "reduce_any",
    "reduce_max",
    "reduce_mean",
    "reduce_min",
    "reduce_prod",
    "reduce_sum",
    "relu",
    "relu6",
    "round",
    "rsqrt",
    "scale",
    "sigmoid",
    "sign",
    "sin",
    "soft_relu",
    "softmax",
    "softplus",
    "sqrt",
    "square",
    "sum",
    "sums",
    "swish",
    "tanh",
    "topk",
]


def _aligned(y: Tensor, rank: int, axis: int) -> Tensor:
    """With its first axis at `axis` of the other operand."""
    shape = shape_of(y)
    while axis + len(shape) > rank and shape and is_same(shape[-1], 1):
        shape = shape[:-1]
    if not 0 <= axis <= rank - len(shape):
        raise op_error(ValueError, f"{y.shape} does not fit from axis {axis} on, of {rank} axes")
    return with_shape(y, shape + (1,) * (rank - axis - len(shape)))


def _binary(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    @operator
    def elementwise(x: Tensor, y: Tensor, axis: int = -1, act: str | None = None) -> Tensor:
        """The operand with fewer axes is lined up from `axis` on, or by default at the end."""
        if integer(axis, "axis") != -1 and len(shape_of(x)) >= len(shape_of(y)):
            y = _aligned(y, x.ndim, axis)
        elif axis != -1:
            x = _aligned(x, y.ndim, axis)
        return activated(function(x, y), act)

    return elementwise


def _divide(x: Tensor, y: Tensor) -> Tensor:
    if "f" in dtype_of(x).kind + dtype_of(y).kind:
        return x / y
    return arithmetic.divide(x, y, rounding_mode="trunc")


elementwise_add, elementwise_sub = _binary(arithmetic.add), _binary(arithmetic.subtract)
elementwise_mul, elementwise_div = _binary(arithmetic.multiply), _binary(_divide)
elementwise_max, elementwise_min = _binary(arithmetic.maximum), _binary(arithmetic.minimum)
elementwise_pow, elementwise_mod = _binary(arithmetic.pow), _binary(arithmetic.remainder)
elementwise_floordiv = _binary(arithmetic.floor_divide)


def _comparison(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    @operator
    def compare(x: Tensor, y: Tensor, cond: Tensor | None = None) -> Tensor:
        return stored_in(cond, function(x, y))

    return compare


equal, not_equal = _comparison(logic.equal), _comparison(logic.not_equal)
less_than, less_equal = _comparison(logic.less_than), _comparison(logic.less_equal)
greater_than, greater_equal = _comparison(logic.greater_than), _comparison(logic.greater_equal)
logical_and, logical_or = operator(logic.logical_and), operator(logic.logical_or)
logical_not = operator(logic.logical_not)

abs, ceil, floor, sign = map(operator, (unary.abs, unary.ceil, unary.floor, unary.sign))
exp, log, sqrt, rsqrt = map(operator, (unary.exp, unary.log, unary.sqrt, unary.rsqrt))
sin, cos, square, erf = map(operator, (unary.sin, unary.cos, unary.square, unary.erf))
relu, sigmoid, tanh = map(operator, (unary.relu, unary.sigmoid, unary.tanh))
reciprocal, logsigmoid = operator(unary.reciprocal), operator(F.log_sigmoid)
elu = operator(F.elu)
gelu = operator(F.gelu)
softplus = operator(F.softplus)


@operator
def soft_relu(x: Tensor, threshold: float = 40.0) -> Tensor:
    """log(1 + exp(x)), of x clipped to within `threshold`."""
    return F.softplus(x.clip(-threshold, threshold))


@operator
def clip(x: Tensor, min: Any = None, max: Any = None, name: str | None = None) -> Tensor:
    """Integers stay integers between whole bounds."""
    return arithmetic.clip(x, whole(min), whole(max))


@operator
def round(x: Tensor) -> Tensor:
    """Halves go away from 0."""
    whole = x.abs().floor()
    return x.sign() * (whole + (x.abs() - whole >= 0.5))


@operator
def pow(x: Tensor, factor: float | Tensor = 1.0) -> Tensor:
    return x ** (whole(factor) if isinstance(factor, float) and factor >= 0 else factor)


@operator
def scale(
    x: Tensor,
    scale: float | Tensor = 1.0,
    bias: float = 0.0,
    bias_after_scale: bool = True,
    act: str | None = None,
) -> Tensor:
    return activated(arithmetic.scale(x, scale, bias, bias_after_scale), act)


@operator
def leaky_relu(x: Tensor, alpha: float = 0.02) -> Tensor:
    with on_device_of(x):
        return F.prelu(x, full([], alpha, dtype_of(x)))


@operator
def relu6(x: Tensor, threshold: float = 6.0) -> Tensor:
    return F.hardtanh(x, 0, threshold)


@operator
def brelu(x: Tensor, t_min: float = 0.0, t_max: float = 24.0) -> Tensor:
    return F.hardtanh(x, t_min, t_max)


@operator
def swish(x: Tensor, beta: float = 1.0) -> Tensor:
    return (
        F.swish(x) if beta == 1 else strong_multiply(x, strong_multiply(x, float(beta)).sigmoid())
    )


@operator
def hard_sigmoid(x: Tensor, slope: float = 0.2, offset: float = 0.5) -> Tensor:
    return F.hardsigmoid(x, slope, offset)


@operator
def hard_swish(
    x: Tensor, threshold: float = 6.0, scale: float = 6.0, offset: float = 3.0
) -> Tensor:
    return strong_multiply(x, F.hardtanh(x + float(offset), 0, threshold) / scale)


@operator
def softmax(
    input: Tensor, use_cudnn: bool = False, name: str | None = None, axis: int = -1
) -> Tensor:
    """No logit counts as more than 64 below the largest, so no probability has an infinite loss."""
    highest = input.detach().max(axis, keepdim=True).clip(float(finfo(dtype_of(input)).min))
    shifted = (input - highest).clip(-1e30)
    fixed = shifted.detach()
    return F.softmax(fixed.clip(-64) + (shifted - fixed), axis)


_ACTIVATIONS: dict[str, Any] = {
    f.__name__: f
    for f in (
        relu,
        sigmoid,
        tanh,
        softmax,
        leaky_relu,
        relu6,
        brelu,
        swish,
        hard_sigmoid,
        hard_swish,
        elu,
        gelu,
        softplus,
        abs,
        exp,
        sqrt,
        square,
    )
}


def activated(x: Tensor, act: str | None) -> Tensor:
    """With the old default slopes."""
    return x if act is None else _ACTIVATIONS[one_of(act, "act", _ACTIVATIONS)](x)


def _reduction(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @operator
    def reduce(input: Tensor, dim: Ints | None = None, keep_dim: bool = False) -> Tensor:
        return function(input, axis=dim, keepdim=keep_dim)

    return reduce


reduce_sum, reduce_mean = _reduction(reduction.sum), _reduction(reduction.mean)
reduce_max, reduce_min = _reduction(reduction.max), _reduction(reduction.min)
reduce_all, reduce_any = _reduction(reduction.all), _reduction(reduction.any)
reduce_prod = _reduction(Tensor.prod)


@operator
def mean(x: Tensor) -> Tensor:
    return reduction.mean(x)


@operator
def sum(x: Tensor | Sequence[Tensor]) -> Tensor:
    """Of a list of tensors, element by element."""
    total, *others = [x] if isinstance(x, Tensor) else x
    for other in others:
        total = total + other
    return total


@operator
def sums(input: Sequence[Tensor], out: Tensor | None = None) -> Tensor:
    return stored_in(out, sum(input))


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
def cumsum(x: Tensor, axis: int = -1) -> Tensor:
    return x.cumsum(axis)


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
