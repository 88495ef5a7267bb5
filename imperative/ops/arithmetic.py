"""Arithmetic on two operands, which broadcast and are promoted to one dtype."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from imperative.core import dtypes, tensor
from imperative.core.arguments import one_of
from imperative.core.devices import kernels_of
from imperative.core.dispatch import apply, builder_for, dtype_of, repeat_binary, shape_of, wrap
from imperative.core.dtypes import NumpyDType
from imperative.core.errors import refusal
from imperative.core.modes import building
from imperative.core.op import Op, Spec, broadcast_shape, common_dtype
from imperative.core.symbols import Dim, Unknown
from imperative.ops.creation import beside, full, tensor_beside, to_tensor
from kernels_cpu import Array

if TYPE_CHECKING:
    from imperative.core.tensor import Tensor

Operand: TypeAlias = "Tensor | float | Array"


def is_operand(value: object) -> bool:
    return isinstance(value, tensor.Tensor | int | float | np.ndarray | np.number | np.bool_)


def promoted_dtype(tensors: Sequence[Tensor]) -> NumpyDType:
    """Floats beat integers, and a 0-D float does not widen one that has axes."""
    floats = [x for x in tensors if dtype_of(x).kind == "f"]
    deciding = [x for x in floats if shape_of(x)] or floats or tensors
    return np.result_type(*map(dtype_of, deciding))


def _with_scalar(x: Tensor, scalar: float) -> tuple[Tensor, Tensor]:
    """A Python number takes the tensor's dtype if it can."""
    dtype = dtype_of(x)
    if dtype.kind != "f" and not isinstance(scalar, bool):
        if isinstance(scalar, float):
            dtype = dtypes.resolve(None)
        elif dtype.kind == "b" or not np.iinfo(dtype).min <= scalar <= np.iinfo(dtype).max:
            dtype = dtypes.INT64
        x = x.astype(dtype)
    if builder := builder_for(x):
        with building(builder), beside(x):
            return x, full([], scalar, dtype)
    return x, wrap(kernels_of(x._data).scalar(scalar, dtype))


def promote(x: Any, y: Any) -> tuple[Tensor, Tensor]:
    """Two tensors of one dtype."""
    if isinstance(x, tensor.Tensor):
        if isinstance(y, tensor.Tensor):
            if x._data.dtype == y._data.dtype:
                return x, y
            dtype = promoted_dtype([x, y])
            return x.astype(dtype), y.astype(dtype)
        if type(y) in (int, float, bool, Dim, Unknown):
            return _with_scalar(x, y)
        if not is_operand(y):
            raise refusal(TypeError, f"expected a Tensor, array or number, got {y!r:.80}")
        return promote(
            x, tensor_beside(x, y) if isinstance(y, np.ndarray) else np.asarray(y).item()
        )
    if isinstance(y, tensor.Tensor):
        return promote(y, x)[::-1]
    return promote(to_tensor(x), y)


def as_float(x: Tensor) -> Tensor:
    return x if dtype_of(x).kind == "f" else x.astype(dtypes.resolve(None))


class Binary(Op):
    @staticmethod
    def infer(x: Spec, y: Spec) -> Spec:
        return Spec(broadcast_shape(x.shape, y.shape), common_dtype(x, y))


class NumericBinary(Op):
    @staticmethod
    def infer(x: Spec, y: Spec) -> Spec:
        if x.dtype.kind == "b":
            raise refusal(TypeError, f"expected numbers, got {x} and {y}; convert with astype")
        return Binary.infer(x, y)


class Add(Binary):
    buffer = "into"

    @staticmethod
    def grad_x(dout: Tensor) -> Tensor:
        return dout

    @staticmethod
    def grad_y(dout: Tensor) -> Tensor:
        return dout


class Subtract(NumericBinary):
    buffer = "into"

    @staticmethod
    def grad_x(dout: Tensor) -> Tensor:
        return dout

    @staticmethod
    def grad_y(dout: Tensor) -> Tensor:
        return -dout


class Multiply(Binary):
    buffer = "into"

    @staticmethod
    def grad_x(dout: Tensor, y: Tensor) -> Tensor:
        return dout * y

    @staticmethod
    def grad_y(dout: Tensor, x: Tensor) -> Tensor:
        return dout * x


class Divide(NumericBinary):
    buffer = "into"

    @staticmethod
    def grad_x(dout: Tensor, y: Tensor) -> Tensor:
        return dout / y

    @staticmethod
    def grad_y(dout: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return -dout * (x / y) / y


class FloorDivide(NumericBinary):
    """A step function: no gradient flows through it."""


class Remainder(NumericBinary):
    @staticmethod
    def grad_x(dout: Tensor) -> Tensor:
        return dout

    @staticmethod
    def grad_y(dout: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return -dout * (x // y)


class Power(NumericBinary):
    @staticmethod
    def grad_x(dout: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return dout * y * x ** (y - (y != 0))  # x ** 0 is flat, also at x = 0

    @staticmethod
    def grad_y(dout: Tensor, x: Tensor, out: Tensor) -> Tensor:
        return dout * out * (x + (x == 0)).log()  # and so is 0 ** y


def _share(dout: Tensor, wins: Tensor, ties: Tensor) -> Tensor:
    return wins.where(dout, ties.where(dout * 0.5, 0))


class Maximum(Binary):
    @staticmethod
    def grad_x(dout: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return _share(dout, x > y, x == y)

    @staticmethod
    def grad_y(dout: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return _share(dout, y > x, x == y)


class Minimum(Binary):
    @staticmethod
    def grad_x(dout: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return _share(dout, x < y, x == y)

    @staticmethod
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


def clip(
    x: Tensor, min: Operand | None = None, max: Operand | None = None, name: str | None = None
) -> Tensor:
    """Limit `x` to a range. At a bound, all of the gradient goes to `x`."""
    if isinstance(min, int | float) and isinstance(max, int | float) and min > max:
        raise refusal(ValueError, f"min ({min}) must not be greater than max ({max})")
    out = x if min is None else (x < min).where(min, x)
    out = out if max is None else (out > max).where(max, out)
    return x.clone() if out is x else out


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
