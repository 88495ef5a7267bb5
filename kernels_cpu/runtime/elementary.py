"""The elementary functions of SIMD vectors. Special values are treated as NumPy treats them.

Each is written on `Lanes`, whose operators emit instructions, so it costs Numba no type inference.
docs/kernels.md has the error bounds.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from kernels_cpu.runtime.simd import LANES, Vector, as_vectors, call_llvm, intrinsic, vector_of

EXP_SCALE = 2.0**64

_LN2_HIGH, _LN2_LOW = 355 / 512, -2.121944400546905827679e-4  # the first has exact multiples
_PI_LOW = 1.2246467991473532e-16  # what math.pi lacks
# (exp(x) - 1 - x) / x ** 2, fitted on [-ln 2 / 2, ln 2 / 2] so that exp is off by 3e-9 at most.
_EXP_TAIL = 0.499999934, 0.1666652, 0.0416683959, 0.00836879733, 0.00138144315
# erf(x) / x as a ratio of polynomials in x * x, fitted on [-4, 4] to a relative error of 2.5e-8.
_ERF_ABOVE = 1.12837914, 0.193546315, 0.053101921, 3.88340011e-3, 2.84567521e-4, 1.98677739e-6
_ERF_BELOW = 1.0, 0.504858511, 0.115350526, 0.0152073636, 1.18558541e-3, 3.74202086e-5
# The normal tail over the density, in 1 / (1 + scale * x): Abramowitz and Stegun's formula 26.2.17.
_MILLS_SCALE, _MILLS = 0.2316419, (0.31938153, -0.356563782, 1.781477937, -1.821255978, 1.330274429)


def _operator(
    instruction: str, *relation: str, is_reflected: bool = False
) -> Callable[["Lanes", Any], "Lanes"]:
    def emit(self: "Lanes", other: Any) -> "Lanes":
        pair = (self.value, self.like(other).value)[:: -1 if is_reflected else 1]
        return Lanes(self.builder, getattr(self.builder, instruction)(*relation, *pair))

    return emit


class Lanes:
    """A vector while its kernel is being compiled. Numbers beside it take its type."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value
        self.is_single = value.type.element == ir.FloatType()
        self.limits: Any = np.finfo(np.float32 if self.is_single else np.float64)

    __add__ = __radd__ = _operator("fadd")
    __mul__ = __rmul__ = _operator("fmul")
    __sub__, __rsub__ = _operator("fsub"), _operator("fsub", is_reflected=True)
    __truediv__, __rtruediv__ = _operator("fdiv"), _operator("fdiv", is_reflected=True)
    __lt__, __gt__ = _operator("fcmp_ordered", "<"), _operator("fcmp_ordered", ">")
    __eq__, __ne__ = _operator("fcmp_ordered", "=="), _operator("fcmp_unordered", "!=")  # type: ignore[assignment]
    __and__, __or__ = _operator("and_"), _operator("or_")

    def __neg__(self) -> "Lanes":
        return Lanes(self.builder, self.builder.fneg(self.value))

    def __abs__(self) -> "Lanes":
        return self.llvm("fabs")

    def like(self, value: Any) -> "Lanes":
        if isinstance(value, Lanes):
            return value
        return Lanes(self.builder, ir.Constant(self.value.type, [float(value)] * LANES))

    def llvm(self, name: str, *others: Any) -> "Lanes":
        kind, operands = self.value.type, [self.like(each).value for each in (self, *others)]
        return Lanes(self.builder, call_llvm(self.builder, name, kind, kind, operands))

    def fma(self, factor: Any, term: Any) -> "Lanes":
        return self.llvm("fmuladd", factor, term)

    def put(self, mask: "Lanes", value: Any) -> "Lanes":
        """`value` where the mask is set, and otherwise this."""
        chosen = self.builder.select(mask.value, self.like(value).value, self.value)
        return Lanes(self.builder, chosen)

    def clip(self, low: float, high: float) -> "Lanes":
        return self.put(self < low, low).put(self > high, high)

    def polynomial(self, coefficients: Any) -> "Lanes":
        """From the constant term up. Estrin's scheme, whose products need not wait in line."""
        terms, power = list(map(self.like, coefficients)), self
        while len(terms) > 1:
            pairs = zip(terms[::2], terms[1::2], strict=False)
            terms = [high.fma(power, low) for low, high in pairs] + terms[len(terms) // 2 * 2 :]
            power = power * power
        return terms[0]

    def on_bits(self, instruction: str, number: int) -> "Lanes":
        kind = ir.VectorType(ir.IntType(self.limits.bits), LANES)
        bits = self.builder.bitcast(self.value, kind)
        bits = getattr(self.builder, instruction)(bits, ir.Constant(kind, [number] * LANES))
        return Lanes(self.builder, self.builder.bitcast(bits, self.value.type))

    def converted(self, is_single: bool) -> "Lanes":
        kind = ir.VectorType(ir.FloatType() if is_single else ir.DoubleType(), LANES)
        convert = self.builder.fptrunc if is_single else self.builder.fpext
        return Lanes(self.builder, convert(self.value, kind))

    def from_libm(self, name: str, *others: "Lanes") -> "Lanes":
        """The C library's function, a lane at a time."""
        builder, element = self.builder, self.value.type.element
        kind = ir.FunctionType(element, [element] * (1 + len(others)))
        function = cgutils.get_or_insert_function(builder.module, kind, name + "f" * self.is_single)
        out = cgutils.alloca_once_value(builder, self.value)
        with cgutils.for_range(builder, ir.IntType(32)(LANES)) as loop:
            operands = [builder.extract_element(x.value, loop.index) for x in (self, *others)]
            result = builder.call(function, operands)
            builder.store(builder.insert_element(builder.load(out), result, loop.index), out)
        return Lanes(builder, builder.load(out))

    def first_of(self, cases: list[tuple["Lanes", Any]], otherwise: Any) -> "Lanes":
        """What the first function gives whose mask is set in every lane. Only that one is run."""
        builder = self.builder
        out, end = cgutils.alloca_once(builder, self.value.type), builder.append_basic_block()
        for mask, function in cases:
            bits = builder.bitcast(mask.value, ir.IntType(LANES))
            with builder.if_then(builder.icmp_signed("==", bits, bits.type(-1))):
                builder.store(function().value, out)
                builder.branch(end)
        builder.store(otherwise().value, out)
        builder.branch(end)
        builder.position_at_end(end)
        return Lanes(builder, builder.load(out))

    def unless(self, mask: "Lanes", rarely: Callable[[], "Lanes"]) -> "Lanes":
        """`put`, for a value that is computed only if some lane needs it."""
        builder = self.builder
        out = cgutils.alloca_once_value(builder, self.value)
        bits = builder.bitcast(mask.value, ir.IntType(LANES))
        with builder.if_then(cgutils.is_not_null(builder, bits), likely=False):
            builder.store(self.put(mask, rarely()).value, out)
        return Lanes(builder, builder.load(out))


def _for_kernels(
    function: Callable[..., Lanes], name: str = "", what: str = ""
) -> Callable[..., Vector]:
    """Make a function of one or two `Lanes` one of vectors. One of two may be a number.

    `what` starts the docstring.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        operands = as_vectors(context, builder, signature.return_type, signature.args, args)
        return function(*[Lanes(builder, each) for each in operands]).value

    def of_one(_: Any, x: Any) -> Any:
        return (vector := vector_of(types.Float, x)) and (vector(x), emit)

    def of_two(_: Any, x: Any, y: Any) -> Any:
        return (vector := vector_of(types.Float, x, y)) and (vector(x, y), emit)

    count = function.__code__.co_argcount - len(function.__defaults__ or ())
    typer: Any = of_one if count == 1 else of_two
    typer.__name__ = name or function.__name__.lstrip("_")
    note = "For a single number, use `math`." if count == 1 else "One of the two may be a number."
    typer.__doc__ = f"{what or typer.__name__} in each lane of a vector of floats.\n\n{note}"
    return intrinsic(typer)


def _power_of_two(whole: Lanes, shift: int = 0) -> Lanes:
    """2 ** (whole + shift). Adding a large number leaves the biased exponent in the low bits."""
    digits, bias = whole.limits.nmant, whole.limits.maxexp - 1
    return (whole + float(1.5 * 2**digits + bias + shift)).on_bits("shl", digits)


def _nearest(x: Lanes, factor: float) -> Lanes:
    """The whole number nearest to x * factor, if that is far from the limit of precision."""
    rounder: float = 1.5 * 2**x.limits.nmant
    return x.fma(factor, rounder) - rounder


def _exp_parts(x: Lanes, terms: int = 13) -> tuple[Lanes, Lanes]:
    """exp(x) is 2 ** n * (1 + p). Gives n and p."""
    twos = _nearest(x, math.log2(math.e))
    rest = twos.fma(-_LN2_LOW, twos.fma(-_LN2_HIGH, x))
    tail = _EXP_TAIL if x.is_single else [1 / math.factorial(n) for n in range(2, 1 + terms)]
    return twos, (rest * rest).fma(rest.polynomial(tail), rest)


def _exp(x: Lanes, terms: int = 13) -> Lanes:
    is_zero = x < math.log(x.limits.smallest_subnormal) - 0.7  # CPUs are slow to underflow
    highest = math.log(x.limits.max) + 0.25
    twos, part = _exp_parts(x.put(is_zero, 0).put(x > highest, highest), terms)
    half = _nearest(twos, 0.5)  # two factors, since 2 ** n may be out of range
    factor = _power_of_two(half)
    return (part.fma(factor, factor) * _power_of_two(twos - half)).put(is_zero, 0)


def _scaled_exp(x: Lanes) -> Lanes:
    """exp(x) * EXP_SCALE for x <= 0. That is never subnormal, so it takes fewer steps than exp."""
    twos, part = _exp_parts(x)
    factor = _power_of_two(twos, int(math.log2(EXP_SCALE)))
    return part.fma(factor, factor).put(x < math.log(x.limits.smallest_subnormal) - 0.7, 0)


def _flushed_exp(x: Lanes) -> Lanes:
    """exp(x) for x <= 0, or 0 if that is nearly subnormal, which would slow what it multiplies."""
    twos, part = _exp_parts(x)
    factor = _power_of_two(twos)
    return part.fma(factor, factor).put(x < math.log(x.limits.tiny) + 7, 0)


def _expm1(x: Lanes) -> Lanes:
    twos, part = _exp_parts(x.clip(-40, math.log(x.limits.max) + 0.25))
    half = _power_of_two(twos, -1)
    return (2 * part.fma(half, half - 0.5)).put(twos == 0, part.llvm("copysign", x))


def _sigmoid(x: Lanes) -> Lanes:
    """With half of exp(-x), which is in range until the result is 0."""
    twos, part = _exp_parts((-x).clip(-40, math.log(x.limits.max) + 0.75))
    return 0.5 / (1 + part).fma(_power_of_two(twos, -1), 0.5)


def _log_of_normal(x: Lanes, terms: int, shift: Any = 0) -> Lanes:
    """x is 2 ** n * m with m near 1, whose log is the series of 2 atanh((m - 1) / (m + 1)).

    `shift` is taken from n.
    """
    digits, bias = x.limits.nmant, x.limits.maxexp - 1
    field = x.on_bits("lshr", digits).on_bits("or_", bias + digits << digits)
    twos = field - (x.like(shift) + (2.0**digits + bias))
    m = x.on_bits("and_", 2**digits - 1).on_bits("or_", bias << digits)
    is_large = m > math.sqrt(2)
    twos, near = twos.put(is_large, twos + 1), m.put(is_large, m * 0.5) - 1
    ratio = near / (near + 2)
    square, count = ratio * ratio, terms or (4 if x.is_single else 10)
    series = square * square.polynomial([2 / (2 * n + 3) for n in range(count)])
    out: Lanes = twos.fma(_LN2_HIGH, twos.fma(_LN2_LOW, ratio.fma(series - near, near)))
    return out


def _log(x: Lanes, terms: int = 0) -> Lanes:
    def of_the_rest() -> Lanes:
        out = _log_of_normal(x * 2.0**x.limits.nmant, terms, x.limits.nmant)
        return out.put((x == math.inf) | (x != x), x).put(x < 0, math.nan).put(x == 0, -math.inf)

    is_odd = (x < x.limits.tiny) | (x == math.inf) | (x != x)
    return _log_of_normal(x, terms).unless(is_odd, of_the_rest)


def _log1p(x: Lanes) -> Lanes:
    whole = 1 + x
    lost = (x - (whole - 1)) / whole  # to rounding, or NaN at -1 and at infinity
    return (_log(whole) + lost.put(lost != lost, 0)).put(x == 0, x)


def _tanh(x: Lanes) -> Lanes:
    rise = _expm1(2 * abs(x).put(abs(x) > 20, 20))
    return (rise / (rise + 2)).llvm("copysign", x)


def _erf(x: Lanes) -> Lanes:
    if not x.is_single:
        return x.from_libm("erf")
    near = x.clip(-40, 40)  # beyond the fitted range, the ratio is over 1
    square = near * near
    return (near * square.polynomial(_ERF_ABOVE) / square.polynomial(_ERF_BELOW)).clip(-1, 1)


def _normal_below(x: Lanes) -> Lanes:
    scaled = x * math.sqrt(0.5)
    return _erf(scaled).fma(0.5, 0.5) if x.is_single else 0.5 * (-scaled).from_libm("erfc")


def _gelu(x: Lanes) -> Lanes:
    return x.put(x < -40, -40) * _normal_below(x)  # so that no infinity meets a factor of 0


def _gelu_grad(dout: Lanes, x: Lanes) -> Lanes:
    near = x.clip(-40, 40)
    if not x.is_single:
        bell = _exp(-0.5 * near * near) * (1 / math.sqrt(math.tau))
        return dout * near.fma(bell, _normal_below(near))
    size = abs(near)
    bell = _flushed_exp(size.fma(-0.5 * size, -math.log(math.tau) / 2))
    t = 1 / size.fma(_MILLS_SCALE, 1)
    at_minus_size = bell * t.fma(t.polynomial(_MILLS), -size)
    return dout * at_minus_size.put(x > 0, 1 - at_minus_size).put(x == 0, 0.5)


def _sine(x: Lanes, name: str, shift: float) -> Lanes:
    """sin(x + shift * pi). float32 angles are reduced in float64."""
    if not x.is_single:
        return x.from_libm(name)
    wide = x.converted(is_single=False)
    whole = _nearest(wide.fma(1 / math.pi, shift), 1)
    high = math.ldexp(round(math.ldexp(math.pi, 28)), -28)  # which has exact multiples
    turns = whole - shift
    rest = turns.fma(high - math.pi - _PI_LOW, turns.fma(-high, wide))
    is_odd = 2 * _nearest(whole, 0.5) != whole
    angle = rest.put(is_odd, -rest).converted(is_single=True)
    square = angle * angle
    series = square.polynomial([(-1) ** n / math.factorial(2 * n + 1) for n in range(2, 7)])
    series = series.fma(square, -1 / 6)  # added last, it is rounded once
    out = (angle * square).fma(series, angle).clip(-1, 1)
    out = out if shift else out.put(x == 0, x)
    return out.unless(abs(x) > 2**20, lambda: x.from_libm(name))


def _atan2(y: Lanes, x: Lanes) -> Lanes:
    """The series about the nearest multiple of pi / 4."""
    is_steep, width, height = abs(y) > abs(x), abs(x), abs(y)
    slope = height.put(is_steep, width) / width.put(is_steep, height)
    slope = slope.put(width == height, 1).put((y == 0) & (x == 0), 0)
    is_diagonal = slope > math.tan(math.pi / 8)
    rest = slope.put(is_diagonal, (slope - 1) / (slope + 1))
    square, count = rest * rest, 9 if x.is_single else 20
    series = square.polynomial([(-1) ** n / (2 * n + 1) for n in range(1, count)])
    angle = (rest * square).fma(series, rest)
    angle = angle.put(is_diagonal, angle + math.pi / 4)
    angle = angle.put(is_steep, math.pi / 2 - angle)
    return angle.put(x.like(1).llvm("copysign", x) < 0, math.pi - angle).llvm("copysign", y)


def _hypot(x: Lanes, y: Lanes) -> Lanes:
    """The squares of float32 are in range in float64."""
    if not x.is_single:
        return x.from_libm("hypot", y)
    a, b = x.converted(is_single=False), y.converted(is_single=False)
    length = a.fma(a, b * b).llvm("sqrt").converted(is_single=True)
    return length.put((abs(x) == math.inf) | (abs(y) == math.inf), math.inf)


# The usual exponents, and those of their gradients.
_SHORTCUTS: dict[float, Callable[[Lanes], Lanes]] = {
    0.5: lambda x: x.llvm("sqrt"),
    -0.5: lambda x: 1 / x.llvm("sqrt"),
    1.5: lambda x: x * x.llvm("sqrt"),
    -1.5: lambda x: 1 / x.llvm("sqrt") / x,
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / x / x,
    -3: lambda x: 1 / x / x / x,
}


def _power_of_size(x: Lanes, y: Lanes) -> Lanes:
    """That of float32 is exp(y * log(x)) in float64."""
    if not x.is_single:
        return x.from_libm("pow", y)
    exponent = y.converted(is_single=False) * _log(x.converted(is_single=False), terms=6)
    size = _exp(exponent.clip(-110, 90), terms=8).converted(is_single=True)
    return size.put((y == 0) | (x == 1), 1)


def _power(x: Lanes, y: Lanes) -> Lanes:
    cases = [(y == n, functools.partial(each, abs(x))) for n, each in _SHORTCUTS.items()]
    size = x.first_of(cases, lambda: _power_of_size(abs(x), y))
    is_fraction = y.llvm("floor") != y
    is_odd = (y * 0.5 - (y * 0.5).llvm("floor") == 0.5) & (y.llvm("floor") == y)
    signed = size.put(is_odd, size.llvm("copysign", x))
    return signed.put(is_fraction & (x < 0) & (x > -math.inf), math.nan)


def _fmod(x: Lanes, y: Lanes) -> Lanes:
    """In float64, that of float32 is exact unless the quotient is very large."""
    if not x.is_single:
        return x.from_libm("fmod", y)
    above, below = x.converted(is_single=False), y.converted(is_single=False)
    whole = (above / below).llvm("trunc")
    rest = (above - whole * below).converted(is_single=True)
    is_hard = (rest != rest) | (abs(whole).converted(is_single=True) > 2**27)
    return rest.unless(is_hard, lambda: x.from_libm("fmod", y))


def _passes_zero(rest: Lanes, y: Lanes) -> Lanes:
    return (rest < 0) & (y > 0) | (rest > 0) & (y < 0)


def _remainder(x: Lanes, y: Lanes) -> Lanes:
    rest = _fmod(x, y)
    return rest.put(_passes_zero(rest, y), rest + y).put(rest == 0, y.like(0).llvm("copysign", y))


def _floor_divide(x: Lanes, y: Lanes) -> Lanes:
    """The floor of the exact quotient, which the rounded one may have passed."""
    rest, rounded = _fmod(x, y), x / y
    near = (x - rest) / y
    near = near.put(_passes_zero(rest, y), near - 1)
    whole = near.llvm("floor")
    whole = whole.put(near - whole > 0.5, whole + 1)
    return whole.put(near == 0, y.like(0).llvm("copysign", rounded)).put(y == 0, rounded)


def _maximum(x: Lanes, y: Lanes) -> Lanes:
    return y.put((x > y) | (x != x), x)


def _minimum(x: Lanes, y: Lanes) -> Lanes:
    return y.put((x < y) | (x != x), x)


def _strong_multiply(x: Lanes, y: Lanes) -> Lanes:
    """x * y, with 0 for a NaN that neither was."""
    product = x * y
    return product.unless(product != product, lambda: product.put((x == x) & (y == y), 0))


def _across(x: Lanes, combine: Callable[[Lanes, Lanes], Lanes]) -> Lanes:
    """The result for all lanes, in each."""
    for bit in range(LANES.bit_length() - 1):
        partners = [lane ^ 1 << bit for lane in range(LANES)]
        order = ir.Constant(ir.VectorType(ir.IntType(32), LANES), partners)
        x = combine(x, Lanes(x.builder, x.builder.shuffle_vector(x.value, x.value, order)))
    return x


exp = _for_kernels(_exp, what="The exponential `e ** x`")
scaled_exp = _for_kernels(_scaled_exp)
flushed_exp = _for_kernels(_flushed_exp)
expm1 = _for_kernels(_expm1, what="`exp(x) - 1`, which stays accurate near 0,")
log = _for_kernels(_log, what="The natural logarithm")
log1p = _for_kernels(_log1p, what="`log(1 + x)`, which stays accurate near 0,")
power = _for_kernels(_power, what="`x ** y`")
remainder = _for_kernels(_remainder)
floor_divide = _for_kernels(_floor_divide)
tanh = _for_kernels(_tanh, what="The hyperbolic tangent")
sigmoid = _for_kernels(_sigmoid, what="`1 / (1 + exp(-x))`")
erf = _for_kernels(_erf, what="The error function")
gelu = _for_kernels(_gelu)
gelu_grad = _for_kernels(_gelu_grad)
sin = _for_kernels(lambda x: _sine(x, "sin", 0), "sin", "The sine of radians")
cos = _for_kernels(lambda x: _sine(x, "cos", 0.5), "cos", "The cosine of radians")
atan2 = _for_kernels(_atan2)
hypot = _for_kernels(_hypot)
copysign = _for_kernels(lambda x, y: x.llvm("copysign", y), "copysign")
floor = _for_kernels(lambda x: x.llvm("floor"), "floor", "The floor, as a float,")
ceil = _for_kernels(lambda x: x.llvm("ceil"))
rint = _for_kernels(lambda x: x.llvm("rint"))
sign = _for_kernels(lambda x: x.put(x == 0, 0).put(x > 0, 1).put(x < 0, -1))
maximum = _for_kernels(_maximum, what="The greater of `x` and `y`, or NaN if either is NaN,")
minimum = _for_kernels(_minimum, what="The lesser of `x` and `y`, or NaN if either is NaN,")
strong_multiply = _for_kernels(_strong_multiply)
sum_of_lanes = _for_kernels(lambda x: _across(x, Lanes.__add__))
product_of_lanes = _for_kernels(lambda x: _across(x, Lanes.__mul__))
max_of_lanes = _for_kernels(lambda x: _across(x, _maximum))
min_of_lanes = _for_kernels(lambda x: _across(x, _minimum))
