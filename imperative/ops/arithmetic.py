"""Arithmetic on two operands, which broadcast and are promoted to one dtype."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from imperative.core import dtypes
from imperative.core.arguments import one_of
from imperative.core.devices import kernels_of
from imperative.core.dispatch import apply, builder_for, repeat_binary
from imperative.core.dtypes import NumpyDType, is_floating
from imperative.core.errors import op_error
from imperative.core.modes import broadcasts_plainly, building
from imperative.core.op import Op, Spec, broadcast_shape, common_dtype, unchanged
from imperative.core.symbolic_sizes import Dim, Unknown
from imperative.core.tensor import Tensor, dtype_of, shape_of, wrap
from imperative.ops.creation import full, on_device_of, tensor_on_device_of, to_tensor
from kernels_cpu import Array

__all__ = [
    "add", "clamp", "clip", "div", "divide", "floor_divide", "lerp", "maximum", "minimum", "mod",
    "multiply", "pow", "remainder", "scale", "subtract",
]  # fmt: skip

Operand: TypeAlias = Tensor | float | Array


def is_operand(value: object) -> bool:
    return isinstance(value, Tensor | int | float | np.ndarray | np.number | np.bool_)


def promoted_dtype(tensors: Sequence[Tensor]) -> NumpyDType:
    """Floats beat integers, and a 0-D float does not widen one that has axes."""
    floats = [x for x in tensors if is_floating(dtype_of(x))]
    deciding = [x for x in floats if shape_of(x)] or floats or tensors
    return np.result_type(*map(dtype_of, deciding))


def _with_scalar(x: Tensor, scalar: float) -> tuple[Tensor, Tensor]:
    """A Python number takes the tensor's dtype if it can."""
    dtype = dtype_of(x)
    if not is_floating(dtype) and not isinstance(scalar, bool):
        if isinstance(scalar, float):
            dtype = dtypes.resolve(None)
        elif dtype.kind == "b" or not np.iinfo(dtype).min <= scalar <= np.iinfo(dtype).max:
            dtype = dtypes.INT64
        x = x.astype(dtype)
    if builder := builder_for(x):
        with building(builder), on_device_of(x):
            return x, full([], scalar, dtype)
    return x, wrap(kernels_of(x._data).scalar(scalar, dtype))


def promote(x: Any, y: Any) -> tuple[Tensor, Tensor]:
    """Two tensors of one dtype."""
    if isinstance(x, Tensor):
        if isinstance(y, Tensor):
            if x._data.dtype == y._data.dtype:
                return x, y
            dtype = promoted_dtype([x, y])
            return x.astype(dtype), y.astype(dtype)
        if type(y) in (int, float, bool, Dim, Unknown):
            return _with_scalar(x, y)
        if not is_operand(y):
            raise op_error(TypeError, f"expected a Tensor, array or number, got {y!r:.80}")
        return promote(
            x, tensor_on_device_of(x, y) if isinstance(y, np.ndarray) else np.asarray(y).item()
        )
    if isinstance(y, Tensor):
        return promote(y, x)[::-1]
    return promote(to_tensor(x), y)


def as_float(x: Tensor) -> Tensor:
    return x if is_floating(dtype_of(x)) else x.astype(dtypes.resolve(None))


class Binary(Op, abstract=True):
    is_elementwise = True

    def infer(x: Spec, y: Spec) -> Spec:
        return Spec(broadcast_shape(x.shape, y.shape), common_dtype(x, y))


class NumericBinary(Binary, abstract=True):
    def infer(x: Spec, y: Spec) -> Spec:
        if x.dtype.kind == "b":
            raise op_error(TypeError, f"expected numbers, got {x} and {y}; convert with astype")
        return Binary.infer(x, y)


class Add(Binary):
    buffer = "into"

    grad_x = grad_y = unchanged


class Subtract(NumericBinary):
    buffer = "into"

    grad_x = unchanged

    def grad_y(dout: Tensor) -> Tensor:
        return -dout


class Multiply(Binary):
    buffer = "into"

    def grad_x(dout: Tensor, y: Tensor) -> Tensor:
        return dout * y

    def grad_y(dout: Tensor, x: Tensor) -> Tensor:
        return dout * x


class Divide(NumericBinary):
    buffer = "into"

    def grad_x(dout: Tensor, y: Tensor) -> Tensor:
        return dout / y

    def grad_y(dout: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return -dout * (x / y) / y


class FloorDivide(NumericBinary):
    """A step function: no gradient flows through it."""


class Remainder(NumericBinary):
    grad_x = unchanged

    def grad_y(dout: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return -dout * (x // y)


class Power(NumericBinary):
    def grad_x(dout: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return dout * y * x ** (y - (y != 0))  # x ** 0 is flat, also at x = 0

    def grad_y(dout: Tensor, x: Tensor, out: Tensor) -> Tensor:
        return dout * out * (x + (x == 0)).log()  # and so is 0 ** y


def _share(dout: Tensor, wins: Tensor, ties: Tensor) -> Tensor:
    return wins.where(dout, ties.where(dout * 0.5, 0))


class Maximum(Binary):
    def grad_x(dout: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return _share(dout, x > y, x == y)

    def grad_y(dout: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return _share(dout, y > x, x == y)


class Minimum(Binary):
    def grad_x(dout: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return _share(dout, x < y, x == y)

    def grad_y(dout: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return _share(dout, y < x, x == y)


def add(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    out = repeat_binary(Add, x, y)
    return apply(Add, *promote(x, y)) if out is None else out


def subtract(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    out = repeat_binary(Subtract, x, y)
    return apply(Subtract, *promote(x, y)) if out is None else out


def multiply(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    out = repeat_binary(Multiply, x, y)
    return apply(Multiply, *promote(x, y)) if out is None else out


def divide(
    x: Tensor, y: Operand, name: str | None = None, *, rounding_mode: str | None = None
) -> Tensor:
    """The true quotient, also of integers, unless `rounding_mode` is "floor" or "trunc"."""
    if rounding_mode is not None:
        x, y = promote(x, y)
        rounds_up = one_of(rounding_mode, "rounding_mode", ("floor", "trunc")) == "trunc"
        return x // y + (((x < 0) != (y < 0)) & (x % y != 0)) if rounds_up else x // y
    return apply(Divide, *map(as_float, promote(x, y)))


def floor_divide(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    return apply(FloorDivide, *promote(x, y))


def remainder(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """With the sign of `y`, as in Python."""
    return apply(Remainder, *promote(x, y))


def pow(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    if type(y) is int and y == 2:
        return multiply(x, x)
    return apply(Power, *promote(x, y))


def maximum(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """At a tie, each operand gets half of the gradient."""
    return apply(Maximum, *promote(x, y))


def minimum(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """At a tie, each operand gets half of the gradient."""
    return apply(Minimum, *promote(x, y))


@broadcasts_plainly
def clip(
    x: Tensor, min: Operand | None = None, max: Operand | None = None, name: str | None = None
) -> Tensor:
    """Limit `x` to a range. At a bound, all of the gradient goes to `x`."""
    if isinstance(min, int | float) and isinstance(max, int | float) and min > max:
        raise op_error(ValueError, f"min ({min}) must not be greater than max ({max})")
    out = x if min is None else (x < min).where(min, x)
    out = out if max is None else (out > max).where(max, out)
    return x.clone() if out is x else out


@broadcasts_plainly
def scale(
    x: Tensor,
    scale: Operand = 1.0,
    bias: float = 0.0,
    bias_after_scale: bool = True,
    *,
    name: str | None = None,
) -> Tensor:
    """`x * scale + bias`, or `(x + bias) * scale`, in the dtype of `x`."""
    out = x * scale + bias if bias_after_scale else (x + bias) * scale
    return out.astype(dtype_of(x))


@broadcasts_plainly
def lerp(x: Tensor, y: Tensor, weight: Operand, name: str | None = None) -> Tensor:
    """The point that is `weight` of the way from x to y."""
    return x + (y - x) * weight


clamp = clip
div = divide
mod = remainder
