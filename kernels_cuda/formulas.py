"""What elementwise kernels compute for one element. Results are NumPy's, also for NaN and inf."""

import math
from typing import Any

from kernels_cuda.runtime.language import cuda, float32, float64, helper, int64, unrolled
from kernels_cuda.runtime.numbers import like, rint

_BELL_HEIGHT = 1 / math.sqrt(math.tau)
# 1 / pi in pieces of 28 bits, each of which times a float32 is exact in float64.
_INVERSE_PI = 0x517CC1B_727220A_94FE13A_BE8FA9A_6EE06DB_14ACC9E_21C820F
_PIECES = tuple(
    (_INVERSE_PI >> 28 * (6 - n) & 2**28 - 1) * 2.0 ** (-28 * (n + 1)) for n in range(7)
)


@helper
def add(x: Any, y: Any) -> Any:
    return x + y


@helper
def subtract(x: Any, y: Any) -> Any:
    return x - y


@helper
def multiply(x: Any, y: Any) -> Any:
    return x * y


@helper
def strong_multiply(x: Any, y: Any) -> Any:
    product = x * y
    return like(x, 0) if product != product and x == x and y == y else product


@helper
def divide(x: Any, y: Any) -> Any:
    return x / y


@helper
def float_remainder(x: Any, y: Any) -> Any:
    rest = math.fmod(x, y)
    if rest == like(x, 0):
        return math.copysign(rest, y)
    return rest + y if (rest < like(x, 0)) != (y < like(x, 0)) else rest


@helper
def float_floor_divide(x: Any, y: Any) -> Any:
    """The floor of the exact quotient, which the rounded one may have passed."""
    zero, rest = like(x, 0), math.fmod(x, y)
    if y == zero:
        return x / y
    is_inexact = rest != zero and (rest < zero) != (y < zero)
    whole = rint((x - rest) / y - like(x, is_inexact))
    return math.copysign(zero, x / y) if whole == zero else whole


@helper
def integer_remainder(x: int, y: int) -> int:
    return 0 if y == 0 or y == -1 else x % y


@helper
def integer_floor_divide(x: int, y: int) -> int:
    return -int64(x) if y == 0 or y == -1 else int64(x) // int64(y)


@helper
def float_power(x: Any, y: Any) -> Any:
    """`x ** y` for two floats, or NaN for a negative `x` and a fractional `y`."""
    return math.pow(x, y)


@helper
def integer_power(x: int, y: int) -> int:
    result, factor, left = 1, int64(x), int64(y)
    while left > 0:
        result, factor, left = result * (factor if left & 1 else 1), factor * factor, left >> 1
    return result


@helper
def maximum(x: Any, y: Any) -> Any:
    """The greater of two numbers, or NaN if either is NaN."""
    return x if x > y or x != x else y


@helper
def minimum(x: Any, y: Any) -> Any:
    """The lesser of two numbers, or NaN if either is NaN."""
    return x if x < y or x != x else y


@helper
def atan2(x: Any, y: Any) -> Any:
    return math.atan2(x, y)


@helper
def hypot(x: Any, y: Any) -> Any:
    return math.hypot(x, y)


@helper
def copysign(x: Any, y: Any) -> Any:
    return math.copysign(x, y)


@helper
def bitwise_and(x: int, y: int) -> int:
    return x & y


@helper
def bitwise_or(x: int, y: int) -> int:
    return x | y


@helper
def bitwise_xor(x: int, y: int) -> int:
    return x ^ y


@helper
def bitwise_not(x: int) -> int:
    return ~x


@helper
def equal(x: Any, y: Any) -> Any:
    return x == y


@helper
def not_equal(x: Any, y: Any) -> Any:
    return x != y


@helper
def less_than(x: Any, y: Any) -> Any:
    return x < y


@helper
def less_equal(x: Any, y: Any) -> Any:
    return x <= y


@helper
def select(condition: bool, x: Any, y: Any) -> Any:
    return x if condition else y


@helper
def gated(x: Any, gate: Any) -> Any:
    """This way round, NaN passes."""
    return like(x, 0) if gate <= like(gate, 0) else x


@helper
def gated_sum(x: Any, y: Any) -> Any:
    return gated(x + y, x + y)


@helper
def leak_below_zero(x: Any, gate: Any, slope: Any) -> Any:
    return strong_multiply(x, slope) if gate < like(gate, 0) else x


@helper
def leak(x: Any, gate: Any, slope: Any) -> Any:
    return x if gate > like(gate, 0) else strong_multiply(x, slope)


@helper
def negative(x: Any) -> Any:
    return -x


@helper
def absolute(x: Any) -> Any:
    return like(x, 0) - x if x <= like(x, 0) else x


@helper
def sign(x: Any) -> Any:
    return x if x != x else like(x, int64(x > like(x, 0)) - int64(x < like(x, 0)))


@helper
def floor(x: Any) -> Any:
    """The greatest whole number that is at most the float `x`."""
    return math.floor(x)


@helper
def ceil(x: Any) -> Any:
    return math.ceil(x)


@helper
def round_half_even(x: Any) -> Any:
    return rint(x)


@helper
def exp(x: Any) -> Any:
    """The exponential `e ** x` of a float, in its dtype."""
    return math.exp(x)


@helper
def log(x: Any) -> Any:
    """The natural logarithm of a float, in its dtype."""
    return math.log(x)


@helper
def log1p(x: Any) -> Any:
    """`log(1 + x)` of a float, which stays accurate near 0."""
    return math.log1p(x)


@helper
def expm1(x: Any) -> Any:
    """`exp(x) - 1` of a float, which stays accurate near 0."""
    return math.expm1(x)


@helper
def erf(x: Any) -> Any:
    """The error function of a float, in its dtype."""
    return math.erf(x)


@helper
def _normal_below(x: Any) -> Any:
    return math.erfc(x * like(x, -(0.5**0.5))) * like(x, 0.5)


@helper
def gelu(x: Any) -> Any:
    return strong_multiply(x, _normal_below(x))


@helper
def gelu_grad(dout: Any, x: Any) -> Any:
    bell = math.exp(x * x * like(x, -0.5)) * like(x, _BELL_HEIGHT)
    return dout * (_normal_below(x) + strong_multiply(x, bell))


@helper
def sqrt(x: Any) -> Any:
    """The square root of a float, in its dtype, or NaN for a negative one."""
    return math.sqrt(x)


@helper
def tanh(x: Any) -> Any:
    """The hyperbolic tangent of a float, in its dtype."""
    return math.tanh(x)


@helper
def sigmoid(x: Any) -> Any:
    """`1 / (1 + exp(-x))` of a float, in its dtype."""
    return like(x, 1) / (like(x, 1) + math.exp(-x))


@helper
def sin(x: float) -> float:
    """The sine of a float in radians, in its dtype."""
    return math.sin(x)


@helper
def cos(x: float) -> float:
    """The cosine of a float in radians, in its dtype."""
    return math.cos(x)


@helper
def _half_turns(x: Any) -> Any:
    """x / pi, less the nearest even number, for any float32. NVIDIA's own way needs a stack."""
    turns = 0.0
    for n in unrolled(len(_PIECES)):
        if n < 3 or abs(x) > float32(2**20):  # below that, later pieces are too small to matter
            part = float64(x) * _PIECES[n]
            turns += part - 2 * rint(part / 2)
    return turns


@helper
def _sine_of_half_turns(turns: float) -> Any:
    whole = rint(turns)
    sine = cuda.libdevice.sinpif(float32(turns - whole))
    return -sine if int64(whole) & 1 else sine


@helper
def single_sin(x: Any) -> Any:
    """The angle is reduced in float64, since float32 would lose all digits of a large one."""
    return x if abs(x) < float32(2**-12) else _sine_of_half_turns(_half_turns(x))


@helper
def single_cos(x: Any) -> Any:
    """The angle is reduced in float64, since float32 would lose all digits of a large one."""
    return _sine_of_half_turns(_half_turns(x) + 0.5)
