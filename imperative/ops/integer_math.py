"""Counting, shifts and common divisors. Results wrap round as those of `*` do."""

import math

from imperative.core.arguments import number
from imperative.core.dispatch import apply
from imperative.core.dtypes import is_floating
from imperative.core.errors import op_error
from imperative.core.modes import broadcasts_plainly
from imperative.core.op import Spec
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.ops.arithmetic import Binary, Operand, promote
from imperative.ops.inplace import assign, into

__all__ = ["bitwise_left_shift", "bitwise_right_shift", "gcd", "increment", "lcm"]


def increment(x: Tensor, value: float = 1.0, name: str | None = None) -> Tensor:
    """Add `value` to a counter of one element, in place. An integer one drops the fraction."""
    if math.prod(shape_of(x)) != 1:
        raise op_error(ValueError, f"a counter has one element, got {x.shape}; use add_")
    step = number(value, "value") if is_floating(dtype_of(x)) else int(value)
    return assign(x + step, x)


def _expect_integers(x: Spec) -> Spec:
    if x.dtype.kind not in "iu":
        raise op_error(TypeError, f"expected integers, got {x}; convert with astype")
    return x


class Gcd(Binary):
    on_host = True

    def infer(x: Spec, y: Spec) -> Spec:
        return _expect_integers(Binary.infer(x, y))


def gcd(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """The greatest common divisor of `abs(x)` and `abs(y)`, for integers. That of 0 and 0 is 0.

    >>> gcd(to_tensor([12, -20]), to_tensor(8)).tolist()
    [4, 4]
    """
    return apply(Gcd, *promote(x, y))


@broadcasts_plainly
def lcm(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """The least common multiple of `abs(x)` and `abs(y)`, for integers. It is 0 if either is."""
    x, y = promote(x, y)
    divisor = gcd(x, y)
    return (x // (divisor == 0).where(1, divisor)).abs() * y.abs()


def _shift_operands(x: Tensor, y: Operand) -> tuple[Tensor, Tensor, int]:
    """With the dtype's width, which also takes the place of a count that is out of range."""
    x, y = promote(x, y)
    width = 8 * _expect_integers(Spec(shape_of(x), dtype_of(x))).dtype.itemsize
    return x, ((y < 0) | (y > width)).where(width, y), width


@broadcasts_plainly
def bitwise_left_shift(
    x: Tensor,
    y: Operand,
    is_arithmetic: bool = True,
    out: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """`x << y`. A count that is negative or beyond the dtype's width shifts all the bits out.

    To the left, arithmetic and logical shifts are the same.
    """
    x, count, _ = _shift_operands(x, y)
    return into(out, x * 2**count)


@broadcasts_plainly
def bitwise_right_shift(
    x: Tensor,
    y: Operand,
    is_arithmetic: bool = True,
    out: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """`x >> y`, filling with the sign bit, or without `is_arithmetic` with zeros.

    A count that is negative or beyond the dtype's width shifts all the bits out.

    >>> x = to_tensor([-8, 8], "int8")
    >>> bitwise_right_shift(x, 1).tolist(), bitwise_right_shift(x, 1, False).tolist()
    ([-4, 4], [124, 4])
    """
    x, count, width = _shift_operands(x, y)
    half = count // 2  # the whole power may not fit
    shifted = x // 2**half // 2 ** (count - half)
    if not is_arithmetic:
        shifted = (x < 0).where(shifted + 2 ** (width - count), shifted)
    return into(out, shifted)
