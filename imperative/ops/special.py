"""Special functions. SciPy computes them on the host, and their gradient rules are here."""

import math

from imperative.core.arguments import integer, number
from imperative.core.dispatch import apply
from imperative.core.dtypes import FLOAT64
from imperative.core.modes import broadcasts_plainly
from imperative.core.op import Op, Spec, common_float
from imperative.core.schema import Margin
from imperative.core.tensor import Tensor, dtype_of
from imperative.ops.arithmetic import FloatBinary, Operand, as_float, float_pair, strong_multiply
from imperative.ops.complex import real_float
from imperative.ops.formulas import formula

__all__ = [
    "digamma", "erfinv", "gammainc", "gammaincc", "gammaln", "i0", "i0e", "i1", "i1e", "lgamma",
    "logaddexp", "logit", "multigammaln", "polygamma",
]  # fmt: skip


class Special(Op, abstract=True):
    is_elementwise = on_host = True


def _like(x: Spec) -> Spec:
    return Spec(x.shape, common_float(x))


class Erfinv(Special):
    infer = _like

    @formula
    def grad_x(dout: Tensor, out: Tensor) -> Tensor:
        return strong_multiply(dout, (out * out).exp()) * (math.sqrt(math.pi) / 2)


class Gammaln(Special):
    infer = _like

    def grad_x(dout: Tensor, x: Tensor) -> Tensor:
        return strong_multiply(dout, digamma(x))


class Polygamma(Special):
    def infer(x: Spec, *, order: Margin) -> Spec:
        return _like(x)

    def grad_x(dout: Tensor, x: Tensor, order: int) -> Tensor:
        return strong_multiply(dout, polygamma(x, order + 1))


class Bessel(Special):
    """The modified Bessel function of the first kind, if `scaled` times exp(-|x|)."""

    def infer(x: Spec, *, order: Margin, scaled: bool) -> Spec:
        return _like(x)

    def grad_x(dout: Tensor, x: Tensor, out: Tensor, order: int, scaled: bool) -> Tensor:
        slope = _bessel(x, order + 1, scaled)
        if order:
            slope = (slope + _bessel(x, order - 1, scaled)) / 2
        return strong_multiply(dout, slope - x.sign() * out if scaled else slope)


class Gammainc(Special):
    """The share of a gamma distribution of shape x that is below y, or if `upper` above it."""

    def infer(x: Spec, y: Spec, *, upper: bool) -> Spec:
        return FloatBinary.infer(x, y)

    def grad_x(dout: Tensor, x: Tensor, y: Tensor, upper: bool) -> Tensor:
        return strong_multiply(-dout if upper else dout, gammainc_slope(x, y).astype(dtype_of(x)))

    def grad_y(dout: Tensor, x: Tensor, y: Tensor, upper: bool) -> Tensor:
        return strong_multiply(-dout if upper else dout, gamma_density(x, y).astype(dtype_of(x)))


def xlogy(x: Tensor, y: Tensor) -> Tensor:
    """`x * log(y)`, which is 0 where x is."""
    return x * ((x == 0) & (y == 0)).where(1, y).log()


def gamma_density(shape: Tensor, at: Tensor) -> Tensor:
    """The slope of `gammainc` in its second operand. In float64, since the terms cancel."""
    shape, at = shape.astype(FLOAT64), at.astype(FLOAT64)
    return (xlogy(shape - 1, at) - at - gammaln(shape)).exp()


def gammainc_slope(shape: Tensor, at: Tensor) -> Tensor:
    """The slope of `gammainc` in its first operand, in float64.

    It has no closed form, so this is a central difference of fourth order, of the smaller tail.
    """
    shape, at = shape.astype(FLOAT64), at.astype(FLOAT64)
    step = shape.detach().minimum(shape.detach().sqrt()) / 256

    def slope(upper: bool) -> Tensor:
        a, b, c, d = (apply(Gammainc, shape + n * step, at, upper=upper) for n in (-2, -1, 1, 2))
        return (8 * (c - b) - (d - a)) / (12 * step)

    return (at > shape).where(-slope(upper=True), slope(upper=False))


def erfinv(x: Tensor, name: str | None = None) -> Tensor:
    """The inverse of `erf`. It is infinite at -1 and 1, and NaN beyond them."""
    return apply(Erfinv, as_float(x))


def gammaln(x: Tensor, name: str | None = None) -> Tensor:
    """`log(abs(gamma(x)))`, which for a positive integer is the logarithm of `(x - 1)!`.

    >>> gammaln(to_tensor([1.0, 5.0])).exp().round().tolist()
    [1.0, 24.0]
    """
    return apply(Gammaln, as_float(x))


def multigammaln(x: Tensor, p: int, name: str | None = None) -> Tensor:
    """The logarithm of the gamma function of dimension `p`, for `x > (p - 1) / 2`.

    That is `sum(gammaln(x - i / 2) for i in range(p)) + log(pi) * p * (p - 1) / 4`.
    """
    count = integer(p, "p", minimum=1)
    constant = math.log(math.pi) * count * (count - 1) / 4
    return sum((gammaln(x - i / 2) for i in range(1, count)), gammaln(x) + constant)


def digamma(x: Tensor, name: str | None = None) -> Tensor:
    """The derivative of `gammaln`."""
    return polygamma(x, 0)


def polygamma(x: Tensor, n: int, name: str | None = None) -> Tensor:
    """The derivative of order `n` of `digamma`."""
    return apply(Polygamma, as_float(x), order=integer(n, "n", minimum=0))


def gammainc(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """The regularized lower incomplete gamma function, for `x > 0` and `y >= 0`.

    That is the integral of `t ** (x - 1) * exp(-t) / gamma(x)` over `t` from 0 to `y`.
    """
    return apply(Gammainc, *float_pair(x, y), upper=False)


def gammaincc(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """`1 - gammainc(x, y)`, which is accurate also where it is small."""
    return apply(Gammainc, *float_pair(x, y), upper=True)


def _bessel(x: Tensor, order: int, scaled: bool) -> Tensor:
    return apply(Bessel, as_float(x), order=order, scaled=scaled)


def i0(x: Tensor, name: str | None = None) -> Tensor:
    """The modified Bessel function of the first kind and order 0."""
    return _bessel(x, 0, scaled=False)


def i0e(x: Tensor, name: str | None = None) -> Tensor:
    """`exp(-|x|) * i0(x)`, which does not overflow."""
    return _bessel(x, 0, scaled=True)


def i1(x: Tensor, name: str | None = None) -> Tensor:
    """The modified Bessel function of the first kind and order 1."""
    return _bessel(x, 1, scaled=False)


def i1e(x: Tensor, name: str | None = None) -> Tensor:
    """`exp(-|x|) * i1(x)`, which does not overflow."""
    return _bessel(x, 1, scaled=True)


@formula
def _logaddexp(x: Tensor, y: Tensor) -> Tensor:
    is_first = x >= y
    high, low = is_first.where(x, y), is_first.where(y, x)
    return high + ((low == high) & high.isinf()).where(0, low - high).exp().log1p()


@broadcasts_plainly
def logaddexp(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """`log(exp(x) + exp(y))`, without overflow.

    >>> logaddexp(to_tensor([1000.0, -np.inf]), to_tensor([0.0, -np.inf])).tolist()
    [1000.0, -inf]
    """
    return _logaddexp(*float_pair(x, y))


@formula
def _logit(x: Tensor, margin: float | None) -> Tensor:
    if margin is None:
        return x.log() - (-x).log1p()
    is_low, is_high = x < margin, 1 - x < margin  # 1 - margin may round to 1
    end = math.log1p(-margin) - math.log(margin)
    return is_low.where(-end, is_high.where(end, _logit((is_low | is_high).where(0.5, x), None)))


def logit(x: Tensor, eps: float | None = None, name: str | None = None) -> Tensor:
    """`log(x / (1 - x))`, the inverse of `sigmoid`. It is NaN below 0 and above 1.

    With an `eps` above 0, `x` is first clipped to the range from `eps` to `1 - eps`.
    """
    return _logit(real_float(x), number(eps, "eps", 0, 0.5) if eps else None)


lgamma = gammaln
