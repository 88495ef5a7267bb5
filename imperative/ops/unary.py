"""Functions of one operand. Those that need floats convert integers to the default dtype."""

import math
from typing import Any

from imperative.core.arguments import integer
from imperative.core.dispatch import apply, apply_all, repeat_binary
from imperative.core.dtypes import finfo, is_inexact
from imperative.core.errors import op_error
from imperative.core.op import Op, Spec, common_float, expect_shape, expect_to_fit
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.ops.arithmetic import as_float, pow, strong_multiply
from imperative.ops.creation import scalar_like, zeros_like
from imperative.ops.formulas import Fused, formula
from kernels_cpu.formula import single

__all__ = [
    "abs",
    "ceil",
    "cos",
    "erf",
    "exp",
    "expm1",
    "floor",
    "log",
    "log1p",
    "log2",
    "log10",
    "neg",
    "positive",
    "reciprocal",
    "round",
    "rsqrt",
    "sigmoid",
    "sign",
    "sin",
    "sqrt",
    "square",
    "tan",
    "tanh",
]  # fmt: skip

_AS_RELU = {"relu": True}


class Unary(Op, abstract=True):
    is_elementwise = True

    def infer(x: Spec) -> Spec:
        if x.dtype.kind == "b":
            raise op_error(TypeError, f"expected numbers, got {x}; convert with astype")
        return x


class Step(Unary, abstract=True):
    def grad_x(dout: Tensor) -> Tensor:
        return zeros_like(dout)


class Sign(Step): ...


class Floor(Step): ...


class Ceil(Step): ...


class Rint(Step): ...


class Activation(Unary, abstract=True):
    @classmethod
    def absorbed_as(cls, x: Spec) -> dict[str, Any] | None:
        return Fused.absorbed_as(x, formula=single(cls.name, 1))


class Negative(Unary):
    def grad_x(dout: Tensor) -> Tensor:
        return -dout


class Absolute(Unary):
    @formula
    def grad_x(dout: Tensor, x: Tensor) -> Tensor:
        return strong_multiply(dout, x.sign())


class Exp(Unary):
    def grad_x(dout: Tensor, out: Tensor) -> Tensor:
        return strong_multiply(dout, out)


class Log(Unary):
    def grad_x(dout: Tensor, x: Tensor) -> Tensor:
        return dout / x


class Log1p(Unary):
    @formula
    def grad_x(dout: Tensor, x: Tensor) -> Tensor:
        return dout / (1 + x)


class Expm1(Unary):
    @formula
    def grad_x(dout: Tensor, x: Tensor) -> Tensor:
        return strong_multiply(dout, x.exp())


class Erf(Unary):
    @formula
    def grad_x(dout: Tensor, x: Tensor) -> Tensor:
        return strong_multiply(dout, (-x * x).exp()) * (2 / math.sqrt(math.pi))


class Sqrt(Unary):
    @formula
    def grad_x(dout: Tensor, out: Tensor) -> Tensor:
        return dout * 0.5 / out


class Sin(Unary):
    @formula
    def grad_x(dout: Tensor, x: Tensor) -> Tensor:
        return dout * x.cos()


class Cos(Unary):
    @formula
    def grad_x(dout: Tensor, x: Tensor) -> Tensor:
        return -dout * x.sin()


class Tanh(Activation):
    @formula
    def grad_x(dout: Tensor, out: Tensor) -> Tensor:
        return dout * (1 - out * out)


class Sigmoid(Activation):
    @formula
    def grad_x(dout: Tensor, out: Tensor) -> Tensor:
        return strong_multiply(dout, out * (1 - out))


class Relu(Unary):
    buffer = "into"

    def absorbed_as(x: Spec) -> dict[str, Any]:
        return _AS_RELU

    def grad_x(dout: Tensor, out: Tensor) -> Tensor:
        grad = repeat_binary(ReluGrad, dout, out)
        return apply(ReluGrad, dout, out) if grad is None else grad


class ReluGrad(Op, savable=False):
    """x where gate is positive, and otherwise 0."""

    is_elementwise = True
    buffer = "into"

    def infer(x: Spec, gate: Spec) -> Spec:
        expect_shape(gate, "gate", x.shape)
        return Spec(x.shape, common_float(x, gate))

    def grad_x(dout: Tensor, gate: Tensor) -> Tensor:
        return apply(ReluGrad, dout, gate)


class Gelu(Activation):
    def grad_x(dout: Tensor, x: Tensor) -> Tensor:
        return apply(GeluGrad, dout, x)


class GeluGrad(Op, savable=False):
    """y times the slope of GELU at x."""

    is_elementwise = True

    def infer(y: Spec, x: Spec) -> Spec:
        expect_shape(y, "the output's gradient", x.shape)
        return Spec(x.shape, common_float(y, x))

    def grad_y(dout: Tensor, x: Tensor) -> Tensor:
        return apply(GeluGrad, dout, x)

    def grad_x(dout: Tensor, y: Tensor, x: Tensor) -> Tensor:
        curvature = strong_multiply(2 - x * x, (x * x / -2).exp()) / math.sqrt(math.tau)
        return strong_multiply(dout * y, curvature)


class Leak(Op):
    """x where gate is positive, or with `at_zero` also 0, and otherwise x * slope."""

    is_elementwise = True

    def infer(x: Spec, gate: Spec, slope: Spec, *, at_zero: bool) -> Spec:
        expect_shape(gate, "gate", x.shape)
        expect_to_fit(slope, x.shape)
        return Spec(x.shape, common_float(x, gate, slope))

    def grad_x(dout: Tensor, gate: Tensor, slope: Tensor, at_zero: bool) -> Tensor:
        return apply(Leak, dout, gate, slope, at_zero=at_zero)

    def grad_slope(dout: Tensor, x: Tensor, gate: Tensor, at_zero: bool) -> Tensor:
        if at_zero:
            return strong_multiply(dout, apply(ReluGrad, x, -gate))
        return strong_multiply(dout, apply(Leak, x, -gate, scalar_like(x, 0), at_zero=True))


def neg(x: Tensor, name: str | None = None) -> Tensor:
    """`-x`."""
    return apply(Negative, x)


def positive(x: Tensor, name: str | None = None) -> Tensor:
    """`+x`, which is `x` itself."""
    Unary.infer(Spec(shape_of(x), dtype_of(x)))
    return x


def abs(x: Tensor, name: str | None = None) -> Tensor:
    """The absolute value of each element. That of a complex number is real.

    At 0 the gradient is 0.

    >>> paddle.abs(to_tensor([-2.0, 0.0, 3.0])).tolist()
    [2.0, 0.0, 3.0]
    """
    return apply(Absolute, x)


def sign(x: Tensor, name: str | None = None) -> Tensor:
    """The sign of each element as -1, 0 or 1, in the dtype of `x`. NaN stays NaN."""
    return apply(Sign, x)


def floor(x: Tensor, name: str | None = None) -> Tensor:
    """Round each element down to a whole number, keeping the dtype. The gradient is 0.

    >>> paddle.floor(to_tensor([-1.5, 1.5])).tolist()
    [-2.0, 1.0]
    """
    return apply(Floor, x)


def ceil(x: Tensor, name: str | None = None) -> Tensor:
    """Round each element up to a whole number, keeping the dtype. The gradient is 0."""
    return apply(Ceil, x)


def _round_integers(x: Tensor, unit: int) -> Tensor:
    if unit >= 2**63:
        return zeros_like(x)
    count, rest = x.floor_divide(unit), (x % unit).astype("int64")
    return ((count + (rest + count % 2 > unit // 2)) * unit).astype(dtype_of(x))


def round(x: Tensor, decimals: int = 0, name: str | None = None) -> Tensor:
    """Round to `decimals` places after the point, which may be negative. Halves go to even.

    >>> paddle.round(to_tensor([0.5, 1.5, 2.5, 2.6])).tolist()
    [0.0, 2.0, 2.0, 3.0]
    """
    places = integer(decimals, "decimals")
    if not is_inexact(dtype_of(x)):
        return _round_integers(x, 10 ** min(-places, 19)) if places < 0 else x.clone()
    if not places:
        return apply(Rint, x)
    unit = float(f"1e{max(places, -places)}")  # inf, where a power would raise
    scaled = strong_multiply(x, unit) if places > 0 else x / unit
    near = apply(Rint, scaled)
    out = near / unit if places > 0 else strong_multiply(near, unit)
    has_fraction = scaled.abs() < 1 / float(finfo(dtype_of(x)).eps)  # and has not overflowed
    return has_fraction.where(out, x.detach())


def exp(x: Tensor, name: str | None = None) -> Tensor:
    """The exponential of each element, `e ** x`. Integers give floats.

    >>> paddle.exp(to_tensor([0.0, 1.0])).numpy().round(4)
    array([1.    , 2.7183], dtype=float32)
    """
    return apply(Exp, as_float(x))


def log(x: Tensor, name: str | None = None) -> Tensor:
    """The natural logarithm of each element. It is -inf at 0, and NaN below 0.

    >>> paddle.log(to_tensor([0.0, 1.0, np.e])).numpy().round(4)
    array([-inf,   0.,   1.], dtype=float32)
    """
    return apply(Log, as_float(x))


def log1p(x: Tensor, name: str | None = None) -> Tensor:
    """`log(1 + x)`, which stays accurate near 0."""
    return apply(Log1p, as_float(x))


def expm1(x: Tensor, name: str | None = None) -> Tensor:
    """`exp(x) - 1`, which stays accurate near 0."""
    return apply(Expm1, as_float(x))


@formula
def _logarithm(x: Tensor, base: int) -> Tensor:
    """By way of float64, so that a power of the base gives its very exponent."""
    return (log(x.astype("float64")) / math.log(base)).astype(dtype_of(as_float(x)))


def log2(x: Tensor, name: str | None = None) -> Tensor:
    """The logarithm to base 2, which is exact for powers of 2."""
    return _logarithm(x, 2)


def log10(x: Tensor, name: str | None = None) -> Tensor:
    """The logarithm to base 10."""
    return _logarithm(x, 10)


def erf(x: Tensor, name: str | None = None) -> Tensor:
    """The error function: `2 / sqrt(pi)` times the integral of `exp(-t * t)` from 0 to `x`."""
    return apply(Erf, as_float(x))


def reciprocal(x: Tensor, name: str | None = None) -> Tensor:
    """`1 / x`, as floats."""
    return 1 / as_float(x)


def sqrt(x: Tensor, name: str | None = None) -> Tensor:
    """The square root of each element. It is NaN below 0, and integers give floats.

    >>> paddle.sqrt(to_tensor([4.0, 9.0, -1.0])).tolist()
    [2.0, 3.0, nan]
    """
    return apply(Sqrt, as_float(x))


def sin(x: Tensor, name: str | None = None) -> Tensor:
    """The sine of each element, an angle in radians.

    >>> paddle.sin(to_tensor([0, np.pi / 6, np.pi / 2])).numpy().round(4)
    array([0. , 0.5, 1. ], dtype=float32)
    """
    return apply(Sin, as_float(x))


def cos(x: Tensor, name: str | None = None) -> Tensor:
    """The cosine of each element, an angle in radians.

    >>> paddle.cos(to_tensor([0, np.pi / 3, np.pi])).numpy().round(4)
    array([ 1. ,  0.5, -1. ], dtype=float32)
    """
    return apply(Cos, as_float(x))


def tanh(x: Tensor, name: str | None = None) -> Tensor:
    """The hyperbolic tangent, `(exp(x) - exp(-x)) / (exp(x) + exp(-x))`, from -1 to 1.

    >>> paddle.tanh(to_tensor([-20.0, 0.0, 20.0])).numpy().round(4)
    array([-1.,  0.,  1.], dtype=float32)
    """
    return apply(Tanh, as_float(x))


def sigmoid(x: Tensor, name: str | None = None) -> Tensor:
    """The logistic function, `1 / (1 + exp(-x))`, which maps logits to probabilities.

    >>> F.sigmoid(to_tensor([-20.0, 0.0, 20.0])).numpy().round(4)
    array([0. , 0.5, 1. ], dtype=float32)
    """
    return apply(Sigmoid, as_float(x))


@formula
def _rsqrt(x: Tensor) -> Tensor:
    return 1 / sqrt(x)


def rsqrt(x: Tensor, name: str | None = None) -> Tensor:
    """`1 / sqrt(x)`."""
    return _rsqrt(x)


def square(x: Tensor, name: str | None = None) -> Tensor:
    """`x * x`, element by element.

    >>> paddle.square(to_tensor([-2.0, 3.0])).tolist()
    [4.0, 9.0]
    """
    return pow(x, 2)


def relu(x: Tensor, name: str | None = None) -> Tensor:
    """Rectified linear unit: `max(x, 0)`, element by element.

    The gradient at 0 is 0, and NaN stays NaN.

    >>> F.relu(to_tensor([-2.0, 0.0, 3.0])).tolist()
    [0.0, 0.0, 3.0]
    """
    (out,) = apply_all(Relu, (x,), {})
    if out._node is not None and x._storage.version == 0 and not x._storage.is_shared:
        out._node.absorbed_as = _AS_RELU  # x is still what its op made
    return out


@formula
def _tan(x: Tensor) -> Tensor:
    return x.sin() / x.cos()


def tan(x: Tensor, name: str | None = None) -> Tensor:
    """The tangent of an angle in radians."""
    return _tan(x)
