"""Arithmetic on two operands, which broadcast and are promoted to one dtype."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from imperative.core import dtypes
from imperative.core.arguments import one_of
from imperative.core.dispatch import apply, repeat_binary
from imperative.core.dtypes import DTypeLike, is_floating, is_inexact
from imperative.core.errors import op_error
from imperative.core.modes import broadcasts_plainly, modes
from imperative.core.op import OPS, Op, Spec, broadcast_shape, common_dtype, common_float, unchanged
from imperative.core.schema import Shape
from imperative.core.symbolic_sizes import Dim, Unknown, is_same, is_unknown
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.ops.creation import (
    expect_in_range,
    scalar_like,
    tensor_on_device_of,
    to_tensor,
)
from imperative.ops.formulas import formula
from imperative.ops.promotion import in_float32, promoted_dtype
from kernels_cpu import Array

__all__ = [
    "add", "clamp", "clip", "div", "divide", "floor_divide", "lerp", "maximum", "minimum", "mod",
    "multiply", "pow", "remainder", "scale", "subtract",
]  # fmt: skip

Operand: TypeAlias = Tensor | float | Array

_MOST_FACTORS = 8  # up to here a power is a product, whose roundings add up to 4 ulps
_FLOAT16 = dtypes.finfo("float16")
_HALF = 2**32  # where an int64 is cut in two


def is_operand(value: object) -> bool:
    if isinstance(value, Tensor | int | float | complex | np.ndarray | np.number | np.bool_):
        return True
    return isinstance(value, np.generic) and is_floating(value.dtype)  # bfloat16 is no np.number


def _with_scalar(x: Tensor, scalar: Any) -> tuple[Tensor, Tensor]:
    """A Python number takes the tensor's dtype if it can."""
    dtype = dtype_of(x)
    if type(scalar) is complex:
        x = x.astype(dtypes.complex_of(dtype if is_inexact(dtype) else dtypes.resolve(None)))
    elif dtype.kind != "f" and not is_inexact(dtype) and not isinstance(scalar, bool):
        if isinstance(scalar, float):
            dtype = dtypes.resolve(None)
        elif is_unknown(scalar):  # a size of a static program
            dtype = dtype if dtype.itemsize >= 4 else dtypes.INT64
        elif dtype.kind == "b" or not np.iinfo(dtype).min <= scalar <= np.iinfo(dtype).max:
            dtype = dtypes.INT64
            expect_in_range(scalar, dtype)
        x = x.astype(dtype)
    return x, scalar_like(x, scalar)


def promote(x: Any, y: Any) -> tuple[Tensor, Tensor]:
    """Two tensors of one dtype."""
    if isinstance(x, Tensor):
        if isinstance(y, Tensor):
            if x._data.dtype == y._data.dtype:
                return x, y
            dtype = promoted_dtype([x, y])
            return x.astype(dtype), y.astype(dtype)
        if type(y) in (int, float, bool, complex, Dim, Unknown):
            return _with_scalar(x, y)
        if not is_operand(y):
            raise op_error(TypeError, f"expected a Tensor, array or number, got {y!r:.80}")
        return promote(
            x, tensor_on_device_of(x, y) if isinstance(y, np.ndarray) else np.asarray(y).item()
        )
    if isinstance(y, Tensor) or (
        isinstance(y, np.ndarray) and isinstance(x, int | float | complex)
    ):
        return promote(y, x)[::-1]
    return promote(to_tensor(x), y)


def as_float(x: Tensor) -> Tensor:
    dtype = dtype_of(x)
    return x if dtype.kind == "f" or is_inexact(dtype) else x.astype(dtypes.resolve(None))


def float_pair(x: Operand, y: Operand) -> tuple[Tensor, Tensor]:
    """Two tensors of one float dtype."""
    x, y = promote(x, y)
    return as_float(x), as_float(y)


def whole(value: Any) -> Any:
    """A float such as 2.0 as an int, so that integers which meet it stay exact."""
    is_whole = isinstance(value, float | np.floating) and value.is_integer()
    return int(value) if is_whole and -(2**63) <= int(value) < 2**63 else value


@broadcasts_plainly
def exactly(linear: Callable[..., Tensor], *integers: Tensor) -> Tensor:
    """A sum or difference of integers that cannot wrap round, rounded once to float64."""
    wide = [x.astype(dtypes.INT64) for x in integers]
    if all(dtype_of(x).itemsize < 8 for x in integers):
        return linear(*wide).astype(dtypes.FLOAT64)
    high, low = linear(*[x // _HALF for x in wide]), linear(*[x % _HALF for x in wide])
    return (high + low // _HALF).astype(dtypes.FLOAT64) * _HALF + low % _HALF


def difference(x: Operand, y: Operand, dtype: DTypeLike | None = None) -> Tensor:
    """`x - y` as floats. That of integers is exact, until it is rounded to `dtype`."""
    x, y = promote(x, y)
    if is_floating(dtype_of(x)):
        return x - y
    return exactly(subtract, x, y).astype(dtypes.resolve(dtype))


class Binary(Op, abstract=True):
    is_elementwise = True

    def infer(x: Spec, y: Spec) -> Spec:
        return Spec(broadcast_shape(x.shape, y.shape), common_dtype(x, y))


class NumericBinary(Binary, abstract=True):
    def infer(x: Spec, y: Spec) -> Spec:
        if x.dtype.kind == "b":
            raise op_error(TypeError, f"expected numbers, got {x} and {y}; convert with astype")
        return Binary.infer(x, y)


class FloatBinary(Binary, abstract=True):
    def infer(x: Spec, y: Spec) -> Spec:
        return Spec(broadcast_shape(x.shape, y.shape), common_float(x, y))


class Add(Binary):
    buffer = "into"

    grad_x = grad_y = unchanged


class Subtract(NumericBinary):
    buffer = "into"

    grad_x = unchanged

    def grad_y(dout: Tensor) -> Tensor:
        return -dout


@formula
def _summed_product(dout: Tensor, other: Tensor, *shape: int) -> Tensor:
    return apply(OPS["sum_to"], dout * other, shape=shape)


def _factor_grad(dout: Tensor, other: Tensor, shape: Shape) -> Tensor:
    """A gate's or a scale's is added up as its terms are made."""
    is_whole = modes.builder is None and dout._data.shape == shape
    if is_whole and (out := repeat_binary(Multiply, dout, other)) is not None:
        return out
    is_whole = is_whole or is_same(shape_of(dout), shape)
    return dout * other if is_whole else _summed_product(dout, other, *shape)


class Multiply(Binary):
    buffer = "into"

    def grad_x(dout: Tensor, y: Tensor, x_spec: Spec) -> Tensor:
        return _factor_grad(dout, y, x_spec.shape)

    def grad_y(dout: Tensor, x: Tensor, y_spec: Spec) -> Tensor:
        return _factor_grad(dout, x, y_spec.shape)


class StrongMultiply(FloatBinary):
    """x * y with a strong zero: 0 times infinity is 0. An operand that is NaN still gives NaN."""

    saved_as = "strong_multiply"
    buffer = "into"

    def grad_x(dout: Tensor, y: Tensor) -> Tensor:
        return strong_multiply(dout, y)

    def grad_y(dout: Tensor, x: Tensor) -> Tensor:
        return strong_multiply(dout, x)

    def decompose(x: Tensor, y: Tensor) -> Tensor:
        product = x * y
        return (product.isnan() & (x == x) & (y == y)).where(0, product)


class Square(Multiply):
    """x times itself, which is flat at 0 even under a root, whose slope is infinite there."""

    kernel = "multiply"

    grad_x, grad_y = StrongMultiply.grad_x, StrongMultiply.grad_y  # type: ignore[assignment]

    def decompose(x: Tensor, y: Tensor) -> Tensor:
        return x * y


class Divide(NumericBinary):
    buffer = "into"

    def grad_x(dout: Tensor, y: Tensor) -> Tensor:
        return dout / y

    @formula
    def grad_y(dout: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return strong_multiply(-dout, x / y) / y


class FloorDivide(NumericBinary):
    """A step function: no gradient flows through it."""


class Remainder(NumericBinary):
    grad_x = unchanged

    @formula
    def grad_y(dout: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return strong_multiply(-dout, x // y)


class Power(NumericBinary):
    @formula
    def grad_x(dout: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return strong_multiply(strong_multiply(dout, y), x ** (y - (y != 0)))  # x ** 0 is flat

    @formula
    def grad_y(dout: Tensor, x: Tensor, out: Tensor) -> Tensor:
        return strong_multiply(dout, strong_multiply(out, (x + (x == 0)).log()))  # so is 0 ** y


@formula
def _share(dout: Tensor, larger: Tensor, smaller: Tensor) -> Tensor:
    return (larger > smaller).where(dout, (larger == smaller).where(dout * 0.5, 0))


class Maximum(Binary):
    def grad_x(dout: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return _share(dout, x, y)

    def grad_y(dout: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return _share(dout, y, x)


class Minimum(Binary):
    def grad_x(dout: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return _share(dout, y, x)

    def grad_y(dout: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return _share(dout, x, y)


def _overflows_float16(x: Any, y: Any) -> bool:
    """Whether one is a float16 tensor, and the other a number that would become inf or 0 in it."""
    tensor, value = (x, y) if isinstance(x, Tensor) else (y, x)
    if not isinstance(tensor, Tensor) or tensor._data.dtype.char != "e":
        return False
    if isinstance(value, int | float):
        return value != 0 and not _FLOAT16.tiny <= abs(value) <= _FLOAT16.max
    return isinstance(value, Dim | Unknown)


def _promoted(op: type[Op], x: Any, y: Any) -> Tensor:
    """Once a number is a tensor, the fast path may take it."""
    if _overflows_float16(x, y):
        return in_float32(_promoted)(op, x, y)
    x, y = promote(x, y)
    out = repeat_binary(op, x, y)
    return apply(op, x, y) if out is None else out


def add(x: Tensor, y: Operand, name: str | None = None, *, alpha: float = 1) -> Tensor:
    """`x + alpha * y`, element by element.

    The operands broadcast against each other as in NumPy, and `y` may be a number or an array.
    Operands of different dtypes are promoted to a common one.

    >>> paddle.add(to_tensor([[10], [20]]), to_tensor([1, 2])).tolist()
    [[11, 12], [21, 22]]
    """
    if alpha != 1:
        y = y * alpha
    out = repeat_binary(Add, x, y)
    return _promoted(Add, x, y) if out is None else out


def subtract(x: Tensor, y: Operand, name: str | None = None, *, alpha: float = 1) -> Tensor:
    """`x - alpha * y`, element by element. The operands broadcast, as in `add`."""
    if alpha != 1:
        y = y * alpha
    out = repeat_binary(Subtract, x, y)
    return _promoted(Subtract, x, y) if out is None else out


def multiply(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """`x * y`, element by element. The operands broadcast, as in `add`.

    >>> paddle.multiply(to_tensor([[1, 2], [3, 4]]), to_tensor([10, 100])).tolist()
    [[10, 200], [30, 400]]
    """
    out = repeat_binary(Multiply, x, y)
    return _promoted(Multiply, x, y) if out is None else out


def strong_multiply(x: Operand, y: Operand) -> Tensor:
    """`x * y`, where a factor of 0 means that the other one does not count, even if infinite."""
    out = repeat_binary(StrongMultiply, x, y)
    if out is None:
        x, y = promote(x, y)
        out = _promoted(StrongMultiply if is_floating(dtype_of(x)) else Multiply, x, y)
    return out


def divide(
    x: Tensor, y: Operand, name: str | None = None, *, rounding_mode: str | None = None
) -> Tensor:
    """`x / y`, element by element. The operands broadcast, and integers give floats.

    With `rounding_mode` as "floor" or "trunc", the quotient is rounded down or towards 0, and
    integers stay integers.

    >>> paddle.divide(to_tensor([7, -7]), 2).tolist()
    [3.5, -3.5]
    """
    if _overflows_float16(x, y):
        return in_float32(divide)(x, y, rounding_mode=rounding_mode)
    if rounding_mode is None:
        return apply(Divide, *float_pair(x, y))
    x, y = promote(x, y)
    if one_of(rounding_mode, "rounding_mode", ("floor", "trunc")) == "floor":
        return x // y
    if is_floating(dtype_of(x)):
        return (x / y).detach().trunc()
    return x // y + (((x < 0) != (y < 0)) & (x % y != 0))


def floor_divide(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """`x // y`: the quotient rounded down, as in Python. An integer 0 in `y` is an error."""
    return apply(FloorDivide, *promote(x, y))


def remainder(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """`x % y`, which has the sign of `y`, as in Python."""
    return apply(Remainder, *promote(x, y))


@formula
def _square(x: Tensor) -> Tensor:
    """As a formula, its two factors' gradients are one pass."""
    out = repeat_binary(Square, x, x)
    return apply(Square, *promote(x, x)) if out is None else out


@formula
def _small_power(x: Tensor, exponent: int) -> Tensor:
    half = _small_power(x, exponent // 2) if exponent > 3 else x
    return strong_multiply(half**2, x) if exponent % 2 else half**2


def pow(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """`x ** y`, element by element. The operands broadcast, and `y` may be a number.

    Raising integers to a negative integer power is an error.

    >>> paddle.pow(to_tensor([2.0, -3.0]), 3).tolist()
    [8.0, -27.0]
    """
    if type(y) is int and y == 2:
        return _square(x)
    is_small = type(y) in (int, float) and y in range(2, _MOST_FACTORS + 1)
    if is_small and isinstance(x, Tensor) and is_floating(dtype_of(x)):
        return _small_power(x, int(y))
    return apply(Power, *promote(x, y))


def maximum(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """The larger of each pair of elements, or NaN if either is NaN.

    The operands broadcast. At a tie, each gets half of the gradient.

    >>> paddle.maximum(to_tensor([1.0, 5.0]), to_tensor([3.0, 2.0])).tolist()
    [3.0, 5.0]
    """
    return apply(Maximum, *promote(x, y))


def minimum(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """The smaller of each pair of elements, or NaN if either is NaN. See `maximum`."""
    return apply(Minimum, *promote(x, y))


@formula
def _clip(x: Tensor, low: Operand | None, high: Operand | None) -> Tensor:
    out = x if low is None else (x < low).where(low, x)
    return out if high is None else (out > high).where(high, out)


@broadcasts_plainly
def clip(
    x: Tensor, min: Operand | None = None, max: Operand | None = None, name: str | None = None
) -> Tensor:
    """Limit each element to the range from `min` to `max`.

    A bound is a number, a tensor that broadcasts, or None for no limit. The gradient of `x` is 0
    outside the range, and passes through inside it and at the bounds.

    >>> paddle.clip(to_tensor([-2.0, 0.5, 3.0]), 0, 1).tolist()
    [0.0, 0.5, 1.0]
    """
    if isinstance(min, int | float) and isinstance(max, int | float) and min > max:
        raise op_error(ValueError, f"min ({min}) must not be greater than max ({max})")
    return x.clone() if min is None and max is None else _clip(x, min, max)


@broadcasts_plainly
def scale(
    x: Tensor,
    scale: Operand = 1.0,
    bias: float = 0.0,
    bias_after_scale: bool = True,
    act: str | None = None,
    name: str | None = None,
) -> Tensor:
    """`x * scale + bias`, or with `bias_after_scale=False`, `(x + bias) * scale`.

    The result has the dtype of `x`. `act` names an activation to apply to it: "gelu", "relu",
    "sigmoid" or "tanh".
    """

    def scaled(values: Tensor, factor: Operand, offset: float) -> Tensor:
        out = values * factor + offset if bias_after_scale else (values + offset) * factor
        return out.astype(dtype_of(x))

    if act is not None:
        activation = OPS[one_of(act, "act", ("gelu", "relu", "sigmoid", "tanh"))]
        return apply(activation, as_float(scaled(x, scale, bias)))
    if is_inexact(dtype_of(x)):
        return scaled(x, scale, bias)
    factor, offset, wide = whole(scale), whole(bias), x.astype(dtypes.INT64)
    if isinstance(factor, int) and isinstance(offset, int):
        return scaled(wide, factor, offset)
    rounded = scaled(x.astype(dtypes.FLOAT64), factor, offset)
    if not (isinstance(factor, Tensor) and isinstance(offset, int)):
        return rounded
    truncated = factor.astype(dtypes.INT64)
    return (factor == truncated).where(scaled(wide, truncated, offset), rounded)


def _from_nearer_end(x: Tensor, y: Tensor, gap: Tensor, weight: Operand) -> Tensor:
    if isinstance(weight, int | float):
        start, share = (x, weight) if weight < 0.5 else (y, weight - 1)
        return start + strong_multiply(gap, share)
    gap, shares = promote(gap, weight)
    is_near = shares < 0.5
    return is_near.where(x, y) + strong_multiply(gap, is_near.where(shares, shares - 1))


@formula
def _lerp(x: Tensor, y: Tensor, weight: Operand) -> Tensor:
    return _from_nearer_end(x, y, y - x, weight)


@broadcasts_plainly
def lerp(x: Tensor, y: Tensor, weight: Operand, name: str | None = None) -> Tensor:
    """Linear interpolation, `x + weight * (y - x)`. A weight of 0 or 1 gives exactly `x` or `y`."""
    x, y = promote(x, y)
    if is_floating(dtype_of(x)):
        return _lerp(x, y, weight)
    if not is_floating(dtype := dtype_of(promote(x, weight)[1])):
        return x + (y.astype(dtypes.INT64) - x) * weight
    ends = x.astype(dtypes.FLOAT64), y.astype(dtypes.FLOAT64)
    return _from_nearer_end(*ends, exactly(subtract, y, x), weight).astype(dtype)


clamp = clip
div = divide
mod = remainder
