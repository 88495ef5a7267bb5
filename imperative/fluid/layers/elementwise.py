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


_BINARY = """{summary}, element by element, and then `act`.

By default the operands broadcast as in NumPy, lined up at their last axes. With `axis`, the operand
with fewer axes is lined up from that axis of the other: `axis=1` fits `[C]` to `[N, C, H, W]`.

{more}"""
_ADDING_TO_ROWS = """\
>>> from imperative import fluid
>>> fluid.layers.elementwise_add(paddle.ones([2, 3]), to_tensor([10.0, 20.0]), axis=0).tolist()
[[11.0, 11.0, 11.0], [21.0, 21.0, 21.0]]
"""


def _binary(
    function: Callable[[Tensor, Tensor], Tensor], summary: str, more: str = ""
) -> Callable[..., Tensor]:
    @operator
    def elementwise(x: Tensor, y: Tensor, axis: int = -1, act: str | None = None) -> Tensor:
        if integer(axis, "axis") != -1 and len(shape_of(x)) >= len(shape_of(y)):
            y = _aligned(y, x.ndim, axis)
        elif axis != -1:
            x = _aligned(x, y.ndim, axis)
        return activated(function(x, y), act)

    elementwise.__doc__ = _BINARY.format(summary=summary, more=more)
    return elementwise


def _divide(x: Tensor, y: Tensor) -> Tensor:
    if "f" in dtype_of(x).kind + dtype_of(y).kind:
        return x / y
    return arithmetic.divide(x, y, rounding_mode="trunc")


def _maximum(x: Tensor, y: Tensor) -> Tensor:
    return ((x > y) | (x != x)).where(x, y)


def _minimum(x: Tensor, y: Tensor) -> Tensor:
    return ((x < y) | (x != x)).where(x, y)


_TIES = "At a tie, `y` gets all the gradient."
elementwise_add = _binary(arithmetic.add, "`x + y`", _ADDING_TO_ROWS)
elementwise_sub = _binary(arithmetic.subtract, "`x - y`")
elementwise_mul = _binary(arithmetic.multiply, "`x * y`")
elementwise_div = _binary(_divide, "`x / y`", "Two integers give an integer, rounded towards 0.")
elementwise_max = _binary(_maximum, "The larger of `x` and `y`", _TIES)
elementwise_min = _binary(_minimum, "The smaller of `x` and `y`", _TIES)
elementwise_pow = _binary(arithmetic.pow, "`x ** y`")
elementwise_mod = _binary(arithmetic.remainder, "`x % y`", "The remainder has the sign of `y`.")
elementwise_floordiv = _binary(arithmetic.floor_divide, "`x // y`", "The quotient is rounded down.")


def _comparison(function: Callable[[Tensor, Tensor], Tensor], symbol: str) -> Callable[..., Tensor]:
    @operator
    def compare(x: Tensor, y: Tensor, cond: Tensor | None = None) -> Tensor:
        return stored_in(cond, function(x, y))

    compare.__doc__ = f"""`x {symbol} y`, element by element, as a bool tensor.

    The operands broadcast. The result is also stored in `cond`, if given.
    """
    return compare


equal, not_equal = _comparison(logic.equal, "=="), _comparison(logic.not_equal, "!=")
less_equal, elementwise_equal = _comparison(logic.less_equal, "<="), operator(logic.equal)
greater_than = _comparison(logic.greater_than, ">")
greater_equal = _comparison(logic.greater_equal, ">=")


@operator
def less_than(
    x: Tensor, y: Tensor, cond: Tensor | None = None, *, force_cpu: bool | None = None
) -> Tensor:
    """`x < y`, element by element, as a bool tensor. The operands broadcast.

    The result is also stored in `cond`, if given, which is how a `While` updates its condition.
    """
    return stored_in(cond, logic.less_than(x, y))


def _logical(function: Callable[[Tensor, Tensor], Tensor], condition: str) -> Callable[..., Tensor]:
    @operator
    def logical(x: Tensor, y: Tensor, out: Tensor | None = None, name: str | None = None) -> Tensor:
        return stored_in(out, function(x, y))

    logical.__doc__ = f"""A bool tensor that is true where {condition} true.

    The operands broadcast. The result is also stored in `out`, if given.
    """
    return logical


logical_and = _logical(logic.logical_and, "both `x` and `y` are")
logical_or = _logical(logic.logical_or, "at least one of `x` and `y` is")
logical_xor = _logical(Tensor.logical_xor, "exactly one of `x` and `y` is")


@operator
def logical_not(x: Tensor, out: Tensor | None = None, name: str | None = None) -> Tensor:
    """The logical negation of each element, as a bool tensor that is also stored in any `out`."""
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
    """Move each element towards 0 by `alpha`, by default 0.5, but not past 0."""
    return _or_default(F.softshrink, x, threshold=alpha)


@operator
def hard_shrink(x: Tensor, threshold: float | None = None) -> Tensor:
    """0 where `abs(x) < threshold`, and `x` elsewhere. The threshold is 0.5 by default."""
    return _or_default(F.hardshrink, x, threshold=threshold)


@operator
def thresholded_relu(x: Tensor, threshold: float | None = None) -> Tensor:
    """`x` where `x > threshold`, and 0 elsewhere. The threshold is 1 by default."""
    return _or_default(F.thresholded_relu, x, threshold=threshold)


@operator
def selu(x: Tensor, scale: float | None = None, alpha: float | None = None) -> Tensor:
    """`scale * x` where `x` is positive, and `scale * alpha * (exp(x) - 1)` elsewhere.

    By default `scale` is about 1.0507 and `alpha` about 1.6733, which keep a variance of 1.
    """
    return _or_default(F.selu, x, scale=scale, alpha=alpha)


@operator
def mish(x: Tensor, threshold: float | None = 20) -> Tensor:
    """`x * tanh(softplus(x))`, in which `softplus(x)` is taken to be `x` above `threshold`."""
    return x * F.softplus(x, 1, threshold if threshold and threshold > 0 else 20).tanh()


@operator
def soft_relu(x: Tensor, threshold: float = 40.0) -> Tensor:
    """`log(1 + exp(x))`, after `x` is clipped to the range from `-threshold` to `threshold`."""
    return F.softplus(x.clip(-threshold, threshold))


@operator
def clip(x: Tensor, min: Any = None, max: Any = None, name: str | None = None) -> Tensor:
    """Limit each element to the range from `min` to `max`. Either bound may be None.

    Integers stay integers if the bounds are whole numbers, even ones written as floats.
    """
    return arithmetic.clip(x, whole(min), whole(max))


@operator
def round(x: Tensor) -> Tensor:
    """Round each element to the nearest whole number. Halves go away from 0, so 2.5 gives 3."""
    whole = x.abs().floor()
    return x.sign() * (whole + (x.abs() - whole >= 0.5))


@operator
def pow(x: Tensor, factor: float | Tensor = 1.0) -> Tensor:
    """`x ** factor`, element by element. Integers stay integers for a whole, nonnegative factor."""
    return x ** (whole(factor) if isinstance(factor, float) and factor >= 0 else factor)


@operator
def scale(
    x: Tensor,
    scale: float | Tensor = 1.0,
    bias: float = 0.0,
    bias_after_scale: bool = True,
    act: str | None = None,
) -> Tensor:
    """`scale * x + bias`, or `scale * (x + bias)` without `bias_after_scale`, and then `act`."""
    return activated(arithmetic.scale(x, scale, bias, bias_after_scale), act)


@operator
def leaky_relu(x: Tensor, alpha: float = 0.02) -> Tensor:
    """`x` where it is positive, and `alpha * x` elsewhere. Today's default slope is 0.01."""
    with on_device_of(x):
        return F.prelu(x, full([], alpha, dtype_of(x)))


@operator
def relu6(x: Tensor, threshold: float = 6.0) -> Tensor:
    """`min(max(x, 0), threshold)`, element by element."""
    return F.hardtanh(x, 0, threshold)


@operator
def brelu(x: Tensor, t_min: float = 0.0, t_max: float = 24.0) -> Tensor:
    """Bounded ReLU: `min(max(x, t_min), t_max)`. Today it is `nn.functional.hardtanh`."""
    return F.hardtanh(x, t_min, t_max)


@operator
def swish(x: Tensor, beta: float = 1.0) -> Tensor:
    """`x * sigmoid(beta * x)`, element by element."""
    return (
        F.swish(x) if beta == 1 else strong_multiply(x, strong_multiply(x, float(beta)).sigmoid())
    )


@operator
def hard_sigmoid(x: Tensor, slope: float = 0.2, offset: float = 0.5) -> Tensor:
    """`slope * x + offset`, clipped to the range from 0 to 1. Today's default slope is 1/6."""
    return F.hardsigmoid(x, slope, offset)


@operator
def hard_swish(
    x: Tensor, threshold: float = 6.0, scale: float = 6.0, offset: float = 3.0
) -> Tensor:
    """`x * min(max(x + offset, 0), threshold) / scale`, element by element."""
    return strong_multiply(x, F.hardtanh(x + float(offset), 0, threshold) / scale)


@operator
def softmax(
    input: Tensor, use_cudnn: bool = False, name: str | None = None, axis: int = -1
) -> Tensor:
    """Turn logits into probabilities along `axis`: `exp(x) / sum(exp(x))`.

    Unlike in `nn.functional.softmax`, no logit counts as more than 64 below the largest. So no
    probability is 0, and `cross_entropy` of the result is finite.

    >>> from imperative import fluid
    >>> fluid.layers.softmax(to_tensor([[0.0, 0.0], [5.0, 5.0]])).tolist()
    [[0.5, 0.5], [0.5, 0.5]]
    """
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
    """Add a list of tensors element by element: today's `add_n`.

    A single tensor is not reduced. For the total of its elements, use `reduce_sum`.
    """
    total, *others = [x] if isinstance(x, Tensor) else x
    for other in others:
        total = total + other
    return total


@operator
def sums(input: Sequence[Tensor], out: Tensor | None = None) -> Tensor:
    """Add a list of tensors element by element, as `sum` does, and store that in any `out`."""
    return stored_in(out, sum(input))
