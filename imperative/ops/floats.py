"""The parts of a float, and functions that choose by its sign or by NaN."""

import math

from imperative.core.dispatch import apply
from imperative.core.dtypes import FLOAT64, finfo, is_floating
from imperative.core.modes import broadcasts_plainly
from imperative.core.op import unchanged
from imperative.core.tensor import Tensor, dtype_of
from imperative.ops.arithmetic import (
    FloatBinary,
    Operand,
    as_float,
    float_pair,
    promote,
    strong_multiply,
)
from imperative.ops.creation import zeros_like
from imperative.ops.formulas import formula

__all__ = [
    "copysign", "fmax", "fmin", "frac", "frexp", "heaviside", "ldexp", "nan_to_num", "nextafter",
    "signbit", "trunc",
]  # fmt: skip


def _flat(dout: Tensor) -> Tensor:
    return zeros_like(dout)


class Copysign(FloatBinary):
    grad_y = _flat

    @formula
    def grad_x(dout: Tensor, x: Tensor, out: Tensor) -> Tensor:
        return strong_multiply(dout, x.sign() * out.sign())


class Nextafter(FloatBinary):
    on_host = True

    grad_x, grad_y = unchanged, _flat


def copysign(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """The magnitude of `x` with the sign of `y`, where -0.0 counts as negative."""
    x, y = promote(x, y)
    if is_floating(dtype_of(x)):
        return apply(Copysign, x, y)
    return (y < 0).where(-x.abs(), x.abs())


def signbit(x: Tensor, name: str | None = None) -> Tensor:
    """True where the sign bit is set. Unlike `x < 0`, that includes -0.0."""
    return (apply(Copysign, *promote(1.0, x.detach())) if is_floating(dtype_of(x)) else x) < 0


def nextafter(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """The float that is next to `x` in the direction of `y`."""
    return apply(Nextafter, *float_pair(x, y))


@formula
def _trunc(x: Tensor) -> Tensor:
    return (x < 0).where(x.ceil(), x.floor())


def trunc(input: Tensor, name: str | None = None) -> Tensor:
    """Round towards 0.

    >>> trunc(to_tensor([-1.7, 2.7])).tolist()
    [-1.0, 2.0]
    """
    return _trunc(input)


@formula
def _frac(x: Tensor) -> Tensor:
    return x - _trunc(x)


def frac(x: Tensor, name: str | None = None) -> Tensor:
    """The fractional part, `x - trunc(x)`, which has the sign of `x`."""
    return _frac(x)


@formula
def _ldexp(x: Tensor, exponent: Tensor) -> Tensor:
    """In three steps, since the power itself may be out of range."""
    third = _trunc(exponent.detach().clip(-3000, 3000) / 3)
    factor = 2**third
    return strong_multiply(strong_multiply(x, factor) * factor, 2 ** (exponent - 2 * third))


@broadcasts_plainly
def ldexp(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """`x * 2 ** y`, as floats."""
    return _ldexp(*float_pair(x, y))


def frexp(x: Tensor, name: str | None = None) -> tuple[Tensor, Tensor]:
    """Split floats into a mantissa and an exponent, with `x = mantissa * 2 ** exponent`.

    Both are floats, and `0.5 <= abs(mantissa) < 1`. The exponent of 0, an infinity or NaN is 0.

    >>> [part.tolist() for part in frexp(to_tensor([8.0, -3.0]))]
    [[0.5, -0.75], [4.0, 2.0]]
    """
    x = as_float(x)
    size = ((x != 0) & x.isfinite()).where(x.detach().abs(), 0.5)
    nearest = (size.astype(FLOAT64).log() / math.log(2)).round().astype(dtype_of(x))
    exponent = nearest + (_ldexp(size, -nearest) >= 1)
    return _ldexp(x, -exponent), exponent


@formula
def _nan_to_num(x: Tensor, nan: Operand, high: Operand, low: Operand) -> Tensor:
    return x.isnan().where(nan, (x == math.inf).where(high, (x == -math.inf).where(low, x)))


def nan_to_num(
    x: Tensor,
    nan: float = 0.0,
    posinf: float | None = None,
    neginf: float | None = None,
    name: str | None = None,
) -> Tensor:
    """Replace NaN, inf and -inf with numbers: by default 0 and the dtype's finite extremes.

    >>> nan_to_num(to_tensor([np.nan, np.inf, 2.0]), posinf=9).tolist()
    [0.0, 9.0, 2.0]
    """
    if not is_floating(dtype_of(x)):
        return x.clone()
    most = float(finfo(dtype_of(x)).max)
    high, low = most if posinf is None else posinf, -most if neginf is None else neginf
    return _nan_to_num(x, nan, high, low)


@formula
def _heaviside(x: Tensor, at_zero: Tensor) -> Tensor:
    return (x == 0).where(at_zero, x.sign().maximum(0))


@broadcasts_plainly
def heaviside(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """The step function: 0 where `x` is negative, `y` where it is 0, and 1 where it is positive."""
    return _heaviside(*promote(x, y))


@formula
def _fmax(x: Tensor, y: Tensor) -> Tensor:
    return ((x >= y) | y.isnan()).where(x, y)


@broadcasts_plainly
def fmax(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """As `maximum`, but NaN is ignored unless both are NaN. At a tie, `x` gets the gradient."""
    return _fmax(*promote(x, y))


@formula
def _fmin(x: Tensor, y: Tensor) -> Tensor:
    return ((x <= y) | y.isnan()).where(x, y)


@broadcasts_plainly
def fmin(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """As `minimum`, but NaN is ignored unless both are NaN. At a tie, `x` gets the gradient."""
    return _fmin(*promote(x, y))
