"""Comparisons and boolean logic. None has a gradient."""

import math

import numpy as np

from imperative.core.dispatch import apply
from imperative.core.dtypes import BOOL, FLOAT64, is_complex, is_floating, is_inexact, result_type
from imperative.core.errors import op_error
from imperative.core.modes import broadcasts_plainly
from imperative.core.op import Op, Spec
from imperative.core.signatures import name_was_in_place_of
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.ops.arithmetic import (
    Binary,
    Operand,
    exactly,
    promote,
    subtract,
    whole,
)
from imperative.ops.complex import imag, real
from imperative.ops.creation import full, tensor_on_device_of
from imperative.ops.inplace import into

__all__ = [
    "allclose", "bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor", "equal", "equal_all",
    "greater_equal", "greater_than", "isclose", "isfinite", "isinf", "isnan", "isneginf",
    "isposinf", "less_equal", "less_than", "logical_and", "logical_not", "logical_or",
    "logical_xor", "not_equal",
]  # fmt: skip


class Comparison(Binary, abstract=True):
    def infer(x: Spec, y: Spec) -> Spec:
        return Spec(Binary.infer(x, y).shape, BOOL)


class Equal(Comparison): ...


class NotEqual(Comparison): ...


class LessThan(Comparison): ...


class LessEqual(Comparison): ...


class BitwiseNot(Op):
    is_elementwise = True

    def infer(x: Spec) -> Spec:
        if is_floating(x.dtype):
            raise op_error(
                TypeError, f"expected booleans or integers, got {x}; convert with astype"
            )
        return x


class Bitwise(Binary, abstract=True):
    def infer(x: Spec, y: Spec) -> Spec:
        return BitwiseNot.infer(Binary.infer(x, y))


class BitwiseAnd(Bitwise): ...


class BitwiseOr(Bitwise): ...


class BitwiseXor(Bitwise): ...


def _comparable(x: Operand, y: Operand) -> tuple[Tensor, Tensor]:
    """`promote`, but an integer is not rounded to float32 in order to be compared with one."""
    if not _holds_integers(x):
        return _comparable(y, x)[::-1] if _holds_integers(y) else promote(x, y)
    assert isinstance(x, Tensor)
    other = whole(y.item() if isinstance(y, np.generic) else y)
    if type(other) in (int, float) and not -(2**63) <= other < 2**63 and other == other:
        other = math.inf if other > 0 else -math.inf
    if isinstance(other, float):
        return promote(x.astype(FLOAT64), other)
    if isinstance(other, np.ndarray):
        other = tensor_on_device_of(x, other)
    if isinstance(other, Tensor) and dtype_of(other) != dtype_of(x):
        dtype = result_type(dtype_of(x), dtype_of(other))
        return x.astype(dtype), other.astype(dtype)
    return promote(x, other)


def _holds_integers(x: Operand) -> bool:
    return isinstance(x, Tensor) and x._data.dtype.kind in "biu"


def equal(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """`x == y`, element by element, as a bool tensor.

    The operands broadcast, and `y` may be a number. NaN equals nothing. For one answer about whole
    tensors, use `equal_all` or `allclose`.

    >>> paddle.equal(to_tensor([1, 2, 3]), to_tensor([1, 0, 3])).tolist()
    [True, False, True]
    """
    return apply(Equal, *_comparable(x, y))


def not_equal(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """`x != y`, element by element, as a bool tensor. It is True wherever either is NaN."""
    return apply(NotEqual, *_comparable(x, y))


def less_than(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """`x < y`, element by element, as a bool tensor."""
    return apply(LessThan, *_comparable(x, y))


def less_equal(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """`x <= y`, element by element, as a bool tensor."""
    return apply(LessEqual, *_comparable(x, y))


def greater_than(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """`x > y`, element by element, as a bool tensor."""
    return apply(LessThan, *_comparable(y, x))


def greater_equal(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """`x >= y`, element by element, as a bool tensor."""
    return apply(LessEqual, *_comparable(y, x))


@name_was_in_place_of("out")
def bitwise_and(
    x: Tensor, y: Operand, out: Tensor | None = None, name: str | None = None
) -> Tensor:
    """`x & y`, of integers or booleans."""
    return into(out, apply(BitwiseAnd, *promote(x, y)))


@name_was_in_place_of("out")
def bitwise_or(x: Tensor, y: Operand, out: Tensor | None = None, name: str | None = None) -> Tensor:
    """`x | y`, of integers or booleans."""
    return into(out, apply(BitwiseOr, *promote(x, y)))


@name_was_in_place_of("out")
def bitwise_xor(
    x: Tensor, y: Operand, out: Tensor | None = None, name: str | None = None
) -> Tensor:
    """`x ^ y`, of integers or booleans."""
    return into(out, apply(BitwiseXor, *promote(x, y)))


@name_was_in_place_of("out")
def bitwise_not(x: Tensor, out: Tensor | None = None, name: str | None = None) -> Tensor:
    """`~x`, of integers or booleans."""
    return into(out, apply(BitwiseNot, x))


def logical_and(x: Tensor, y: Tensor, *, name: str | None = None) -> Tensor:
    """True where both `x` and `y` are true or nonzero. The operands broadcast.

    >>> paddle.logical_and(to_tensor([True, True, False]), to_tensor([2, 0, 2])).tolist()
    [True, False, False]
    """
    return not_equal(x, 0) & not_equal(y, 0)


def logical_or(x: Tensor, y: Tensor, *, name: str | None = None) -> Tensor:
    """True where at least one of `x` and `y` is true or nonzero. The operands broadcast."""
    return not_equal(x, 0) | not_equal(y, 0)


def logical_xor(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """True where exactly one of `x` and `y` is true or nonzero. The operands broadcast."""
    return bitwise_xor(not_equal(x, 0), not_equal(y, 0))


def logical_not(x: Tensor, *, name: str | None = None) -> Tensor:
    """True where `x` is false or 0."""
    return equal(x, 0)


def isnan(x: Tensor, name: str | None = None) -> Tensor:
    """True where `x` is NaN."""
    return not_equal(x, x)


def isposinf(x: Tensor, name: str | None = None) -> Tensor:
    """True where `x` is +inf."""
    return equal(x, math.inf)


def isneginf(x: Tensor, name: str | None = None) -> Tensor:
    """True where `x` is -inf."""
    return equal(x, -math.inf)


def isinf(x: Tensor, name: str | None = None) -> Tensor:
    """True where `x` is +inf or -inf."""
    if isinstance(x, Tensor) and is_complex(dtype_of(x)):
        return isinf(real(x)) | isinf(imag(x))
    return isposinf(x) | isneginf(x)


def isfinite(x: Tensor, name: str | None = None) -> Tensor:
    """True where `x` is neither infinite nor NaN."""
    if isinstance(x, Tensor) and is_complex(dtype_of(x)):
        return isfinite(real(x)) & isfinite(imag(x))
    return less_than(x, math.inf) & greater_than(x, -math.inf)


def allclose(
    x: Tensor,
    y: Tensor,
    rtol: float = 1e-5,
    atol: float = 1e-8,
    equal_nan: bool = False,
    name: str | None = None,
) -> Tensor:
    """Whether `isclose` holds for all elements, as a 0-D bool tensor."""
    return isclose(x, y, rtol, atol, equal_nan).all()


def equal_all(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """Whether the shapes and all the values are the same, as a 0-D bool tensor."""
    return equal(x, y).all() if shape_of(x) == shape_of(y) else full([], False)


@broadcasts_plainly
def isclose(
    x: Tensor,
    y: Tensor,
    rtol: float = 1e-5,
    atol: float = 1e-8,
    equal_nan: bool = False,
    name: str | None = None,
) -> Tensor:
    """True where `abs(x - y) <= atol + rtol * abs(y)`, or with `equal_nan`, both are NaN."""
    x, y = _comparable(x, y)
    if not is_inexact(dtype_of(x)):
        return exactly(subtract, x, y).abs() <= atol + rtol * y.astype(FLOAT64).abs()
    close = (x == y) | (y.isfinite() & ((x - y).abs() <= atol + rtol * y.abs()))
    return close | (x.isnan() & y.isnan()) if equal_nan else close
