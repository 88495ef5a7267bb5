"""Inverse trigonometric and hyperbolic functions, as formulas over a few primitives.

Each formula avoids overflow on the way, and cancellation near 0, in its gradient too.
"""

import math
from collections.abc import Callable
from typing import Any

from imperative.core.arguments import number
from imperative.core.dispatch import apply
from imperative.core.dtypes import finfo
from imperative.core.tensor import Tensor, dtype_of
from imperative.ops.arithmetic import FloatBinary, Operand, as_float, float_pair, strong_multiply
from imperative.ops.complex import is_complex, real
from imperative.ops.formulas import formula

__all__ = [
    "acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "cosh", "deg2rad", "hypot",
    "rad2deg", "sinc", "sinh", "stanh",
]  # fmt: skip

# sin(x) / x in x * x, from the highest power down. It is exact in float64 up to x = 1.
_SINC_SERIES = tuple((-1) ** n / math.factorial(2 * n + 1) for n in reversed(range(9)))


def _share_of(side: Tensor, length: Tensor) -> Tensor:
    """`side / length`, which is 0 for a length of 0, and 1 for an infinite side."""
    most = float(finfo(dtype_of(side)).max)
    return side.clip(-most, most) / (length == 0).where(1, length.clip(max=most))


def _turn(dout: Tensor, side: Tensor, other: Tensor) -> Tensor:
    length = hypot(side, other)
    return dout * _share_of(side, length) / (length == 0).where(1, length)


class Hypot(FloatBinary):
    @formula
    def grad_x(dout: Tensor, x: Tensor, out: Tensor) -> Tensor:
        return strong_multiply(dout, _share_of(x, out))

    @formula
    def grad_y(dout: Tensor, y: Tensor, out: Tensor) -> Tensor:
        return strong_multiply(dout, _share_of(y, out))


class Atan2(FloatBinary):
    @formula
    def grad_x(dout: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return _turn(dout, y, x)

    @formula
    def grad_y(dout: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return _turn(-dout, x, y)


def hypot(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """`sqrt(x * x + y * y)`, even if the squares would overflow. At 0 the gradient is 0.

    >>> hypot(to_tensor([3.0, 5.0]), to_tensor([4.0, 12.0])).tolist()
    [5.0, 13.0]
    """
    return apply(Hypot, *float_pair(x, y))


def atan2(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """The arc tangent of `x / y` in the quadrant that their signs give, from -pi to pi.

    Note the order: `x` is the vertical coordinate. At the origin the gradient is 0.

    >>> rad2deg(atan2(to_tensor([1.0, -1.0]), to_tensor([0.0, -1.0]))).round().tolist()
    [90.0, -135.0]
    """
    return apply(Atan2, *float_pair(x, y))


def _rotated(hyperbolic: Callable[[Tensor], Any], z: Any) -> Tensor:
    """The circular function of a complex number, from its hyperbolic one."""
    return hyperbolic(z * 1j) * -1j  # type: ignore[no-any-return]


def atan(x: Tensor, name: str | None = None) -> Tensor:
    """The arc tangent, from -pi / 2 to pi / 2."""
    return _rotated(_atanh, x) if is_complex(x) else atan2(as_float(x), 1)


def _other_side(x: Tensor) -> Tensor:
    """sqrt(1 - x * x), which stays accurate near 1."""
    return (1 - x).sqrt() * (1 + x).sqrt()


@formula
def _asin(x: Tensor) -> Tensor:
    return atan2(x, _other_side(x))


def asin(x: Tensor, name: str | None = None) -> Tensor:
    """The arc sine, from -pi / 2 to pi / 2. It is NaN outside `[-1, 1]`."""
    return _rotated(_asinh, x) if is_complex(x) else _asin(as_float(x))


@formula
def _acos(x: Tensor) -> Tensor:
    return atan2(_other_side(x), x)


def acos(x: Tensor, name: str | None = None) -> Tensor:
    """The arc cosine, from 0 to pi. It is NaN outside `[-1, 1]`."""
    return math.pi / 2 - asin(x) if is_complex(x) else _acos(as_float(x))


@formula
def _sinh(x: Tensor) -> Tensor:
    """(expm1(x) - expm1(-x)) / 2 from half of x, since exp(x) overflows before the result does."""
    rise, fall = (x * 0.5).expm1(), (x * -0.5).expm1()
    return rise * (rise * 0.5 + 1) - fall * (fall * 0.5 + 1)


def sinh(x: Tensor, name: str | None = None) -> Tensor:
    """The hyperbolic sine, `(exp(x) - exp(-x)) / 2`."""
    return _sinh(as_float(x))


@formula
def _cosh(x: Tensor) -> Tensor:
    """1 + 2 sinh(x / 2) ** 2, whose gradient does not cancel near 0."""
    twice = (x * 0.5).expm1() - (x * -0.5).expm1()
    return twice * 0.5 * twice + 1


def cosh(x: Tensor, name: str | None = None) -> Tensor:
    """The hyperbolic cosine, `(exp(x) + exp(-x)) / 2`."""
    return _cosh(as_float(x))


@formula
def _asinh(x: Tensor) -> Tensor:
    is_left = (real(x) if is_complex(x) else x) < 0
    size = is_left.where(-x, x)  # abs would have no slope at 0
    is_far = x.abs() > 2 / math.sqrt(finfo(dtype_of(x)).eps)  # where 1 + x * x is x * x
    near, far = is_far.where(0, size), is_far.where(size, 1)
    out = is_far.where(
        far.log() + math.log(2), (near + near * near / (1 + (1 + near * near).sqrt())).log1p()
    )
    return is_left.where(-out, out)


def asinh(x: Tensor, name: str | None = None) -> Tensor:
    """The inverse of `sinh`, `log(x + sqrt(x * x + 1))`."""
    return _asinh(as_float(x))


@formula
def _acosh(x: Tensor) -> Tensor:
    return 2 * _asinh(((x - 1) * 0.5).sqrt())


def acosh(x: Tensor, name: str | None = None) -> Tensor:
    """The inverse of `cosh`, `log(x + sqrt(x * x - 1))`. It is NaN below 1."""
    return _acosh(as_float(x))


@formula
def _atanh(x: Tensor) -> Tensor:
    return (x.log1p() - (-x).log1p()) * 0.5


def atanh(x: Tensor, name: str | None = None) -> Tensor:
    """The inverse of `tanh`, `log((1 + x) / (1 - x)) / 2`. It is NaN outside `[-1, 1]`."""
    return _atanh(as_float(x))


@formula
def _sinc(x: Tensor) -> Tensor:
    """Near 0 it is the series, since the quotient's gradient cancels there."""
    is_near = x.abs() < 1 / math.pi
    square, far = (is_near.where(x, 0) * math.pi).square(), is_near.where(1, x)
    series = square * _SINC_SERIES[0] + _SINC_SERIES[1]
    for coefficient in _SINC_SERIES[2:]:
        series = series * square + coefficient
    whole = far.detach().round()
    sine = ((far - whole) * math.pi).sin() * (1 - whole % 2 * 2)
    return is_near.where(series, sine / math.pi / far)


def sinc(x: Tensor, name: str | None = None) -> Tensor:
    """`sin(pi * x) / (pi * x)`, which is 1 at 0, and exactly 0 at the other integers."""
    return _sinc(as_float(x))


@formula
def _stanh(x: Tensor, inner: float, outer: float) -> Tensor:
    return (x * inner).tanh() * outer


def stanh(
    x: Tensor, scale_a: float = 0.67, scale_b: float = 1.7159, name: str | None = None
) -> Tensor:
    """LeCun's scaled tanh, `scale_b * tanh(scale_a * x)`."""
    return _stanh(as_float(x), number(scale_a, "scale_a"), number(scale_b, "scale_b"))


def deg2rad(x: Tensor, name: str | None = None) -> Tensor:
    """Convert angles from degrees to radians."""
    return as_float(x) * (math.pi / 180)


def rad2deg(x: Tensor, name: str | None = None) -> Tensor:
    """Convert angles from radians to degrees."""
    return as_float(x) * (180 / math.pi)
