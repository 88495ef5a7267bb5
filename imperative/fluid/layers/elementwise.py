"""Arithmetic, comparisons and activations."""

from collections.abc import Callable, Sequence
from typing import Any

from imperative.core.arguments import integer, one_of
from imperative.core.dtypes import finfo
from imperative.core.errors import op_error
from imperative.core.symbolic_sizes import is_same
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.fluid.layers.variables import stored_in
from imperative.fluid.mode import operator
from imperative.nn import functional as F
from imperative.ops import arithmetic, logic, unary
from imperative.ops.arithmetic import strong_multiply, whole
from imperative.ops.creation import full, on_device_of
from imperative.ops.manipulation import with_shape

__all__ = [
    "abs",
    "acos",
    "asin",
    "atan",
    "brelu",
    "ceil",
    "clip",
    "cos",
    "elementwise_add",
    "elementwise_div",
    "elementwise_equal",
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
    "hard_shrink",
    "hard_sigmoid",
    "hard_swish",
    "leaky_relu",
    "less_equal",
    "less_than",
    "log",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "logsigmoid",
    "mish",
    "not_equal",
    "pow",
    "reciprocal",
    "relu",
    "relu6",
    "round",
    "rsqrt",
    "scale",
    "selu",
    "sigmoid",
    "sign",
    "sin",
    "soft_relu",
    "softmax",
    "softplus",
    "softshrink",
    "softsign",
    "sqrt",
    "square",
    "stanh",
    "sum",
    "sums",
    "swish",
    "tanh",
    "tanh_shrink",
    "thresholded_relu",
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


def _maximum(x: Tensor, y: Tensor) -> Tensor:
    """At a tie, `y` gets all the gradient."""
    return ((x > y) | (x != x)).where(x, y)


def _minimum(x: Tensor, y: Tensor) -> Tensor:
    return ((x < y) | (x != x)).where(x, y)


elementwise_add, elementwise_sub = _binary(arithmetic.add), _binary(arithmetic.subtract)
elementwise_mul, elementwise_div = _binary(arithmetic.multiply), _binary(_divide)
elementwise_max, elementwise_min = _binary(_maximum), _binary(_minimum)
elementwise_pow, elementwise_mod = _binary(arithmetic.pow), _binary(arithmetic.remainder)
elementwise_floordiv = _binary(arithmetic.floor_divide)


def _comparison(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    @operator
    def compare(x: Tensor, y: Tensor, cond: Tensor | None = None) -> Tensor:
        return stored_in(cond, function(x, y))

    return compare


equal, not_equal = _comparison(logic.equal), _comparison(logic.not_equal)
less_equal, elementwise_equal = _comparison(logic.less_equal), operator(logic.equal)
greater_than, greater_equal = _comparison(logic.greater_than), _comparison(logic.greater_equal)


@operator
def less_than(
    x: Tensor, y: Tensor, cond: Tensor | None = None, *, force_cpu: bool | None = None
) -> Tensor:
    return stored_in(cond, logic.less_than(x, y))


def _logical(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    @operator
    def logical(x: Tensor, y: Tensor, out: Tensor | None = None, name: str | None = None) -> Tensor:
        return stored_in(out, function(x, y))

    return logical


logical_and, logical_or = _logical(logic.logical_and), _logical(logic.logical_or)
logical_xor = _logical(Tensor.logical_xor)


@operator
def logical_not(x: Tensor, out: Tensor | None = None, name: str | None = None) -> Tensor:
    return stored_in(out, logic.logical_not(x))


abs, ceil, floor, sign = map(operator, (unary.abs, unary.ceil, unary.floor, unary.sign))
exp, log, sqrt, rsqrt = map(operator, (unary.exp, unary.log, unary.sqrt, unary.rsqrt))
sin, cos, square, erf = map(operator, (unary.sin, unary.cos, unary.square, unary.erf))
relu, sigmoid, tanh = map(operator, (unary.relu, unary.sigmoid, unary.tanh))
reciprocal, logsigmoid = operator(unary.reciprocal), operator(F.log_sigmoid)
acos, asin, atan = map(operator, (Tensor.acos, Tensor.asin, Tensor.atan))
elu, gelu = operator(F.elu), operator(F.gelu)
softplus, softsign = operator(F.softplus), operator(F.softsign)
tanh_shrink, stanh = operator(F.tanhshrink), operator(Tensor.stanh)


def _or_default(function: Callable[..., Tensor], x: Tensor, **settings: float | None) -> Tensor:
    """A setting of None stands for today's default."""
    return function(x, **{name: value for name, value in settings.items() if value is not None})


@operator
def softshrink(x: Tensor, alpha: float | None = None) -> Tensor:
    return _or_default(F.softshrink, x, threshold=alpha)


@operator
def hard_shrink(x: Tensor, threshold: float | None = None) -> Tensor:
    return _or_default(F.hardshrink, x, threshold=threshold)


@operator
def thresholded_relu(x: Tensor, threshold: float | None = None) -> Tensor:
    return _or_default(F.thresholded_relu, x, threshold=threshold)


@operator
def selu(x: Tensor, scale: float | None = None, alpha: float | None = None) -> Tensor:
    return _or_default(F.selu, x, scale=scale, alpha=alpha)


@operator
def mish(x: Tensor, threshold: float | None = 20) -> Tensor:
    """x * tanh(softplus(x)). Above a positive `threshold`, softplus(x) is x."""
    return x * F.softplus(x, 1, threshold if threshold and threshold > 0 else 20).tanh()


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


_ACTIVATIONS = """
abs brelu elu exp gelu hard_shrink hard_sigmoid hard_swish leaky_relu log logsigmoid mish relu relu6
selu sigmoid soft_relu softmax softplus softshrink softsign sqrt square stanh swish tanh tanh_shrink
thresholded_relu
""".split()  # noqa: SIM905


def activated(x: Tensor, act: str | None) -> Tensor:
    """With the old default slopes."""
    return x if act is None else globals()[one_of(act, "act", _ACTIVATIONS)](x)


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
