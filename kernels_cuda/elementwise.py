"""Elementwise kernels. Operands have one dtype and broadcast; the result takes over their layout.

`into` is an operand that is not needed afterwards. The result may take its memory. Half precision
is computed in float32, and rounded once.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from kernels_cpu import faults
from kernels_cpu.dtypes import is_floating, is_half
from kernels_cuda import formulas, layout
from kernels_cuda.device_errors import check_values
from kernels_cuda.registry import implements
from kernels_cuda.runtime.device import Array
from kernels_cuda.runtime.language import helper
from kernels_cuda.strided import evaluate

Formula = Callable[..., Any]

_BOOL = np.dtype(bool)
_common_shape = functools.lru_cache(maxsize=4096)(np.broadcast_shapes)


def compute(
    formula: Formula, dtype: np.dtype[Any], *operands: Array, into: Array | None = None
) -> Array:
    """A layout other than C's wins, so images stay channels-last."""
    shape = _common_shape(*[x.shape for x in operands])
    orders = (x.order for x in operands if x.shape == shape and 0 not in x.strides)
    order = next((order for order in orders if order != tuple(range(len(shape)))), None)
    if (
        into is None
        or into.shape != shape
        or not into.is_dense(order)
        or any(x is not into and layout.overlap(x, into) for x in operands)
    ):
        into = None
    return evaluate(formula, into or operands[0].device.empty(shape, dtype, order), *operands)


def _unary(formula: Formula, for_float32: Formula | None = None) -> Callable[[Array], Array]:
    def run(x: Array) -> Array:
        is_single = x.dtype == np.float32 or is_half(x.dtype)
        return compute(for_float32 if for_float32 and is_single else formula, x.dtype, x)

    return run


def _rounding(formula: Formula) -> Callable[[Array], Array]:
    def run(x: Array) -> Array:
        return compute(formula, x.dtype, x) if is_floating(x.dtype) else layout.copy(x, order=None)

    return run


def _binary(formula: Formula, dtype: np.dtype[Any] | None = None) -> Callable[..., Array]:
    def run(x: Array, y: Array, *, into: Array | None = None) -> Array:
        return compute(formula, dtype or x.dtype, x, y, into=None if dtype else into)

    return run


def _partial(
    for_floats: Formula, for_integers: Formula, is_bad: Formula, fault: Callable[..., Exception]
) -> Callable[[Array, Array], Array]:
    """For a function that has no value for some integers `y`."""

    def run(x: Array, y: Array) -> Array:
        if not is_floating(y.dtype):
            check_values(y, is_bad, fault)
        return compute(for_floats if is_floating(y.dtype) else for_integers, x.dtype, x, y)

    return run


@helper
def _is_zero(y: int) -> bool:
    return y == 0


@helper
def _is_negative(y: int) -> bool:
    return y < 0


@implements("relu")
def relu(x: Array, *, into: Array | None = None) -> Array:
    return compute(formulas.gated, x.dtype, x, x, into=into)


@implements("add_relu")
def add_relu(x: Array, y: Array, *, into: Array | None = None) -> Array:
    return compute(formulas.gated_sum, x.dtype, x, y, into=into)


@implements("relu_grad")
def relu_grad(dout: Array, out: Array, *, into: Array | None = None) -> Array:
    return compute(formulas.gated, dout.dtype, dout, out, into=into)


@implements("gelu_grad")
def gelu_grad(dout: Array, x: Array) -> Array:
    return compute(formulas.gelu_grad, x.dtype, dout, x)


@implements("leak")
def leak(x: Array, gate: Array, slope: Array, *, at_zero: bool) -> Array:
    return compute(formulas.leak_below_zero if at_zero else formulas.leak, x.dtype, x, gate, slope)


@implements("select")
def select(condition: Array, x: Array, y: Array) -> Array:
    return compute(formulas.select, x.dtype, condition, x, y)


add = implements("add")(_binary(formulas.add))
subtract = implements("subtract")(_binary(formulas.subtract))
multiply = implements("multiply")(_binary(formulas.multiply))
strong_multiply = implements("strong_multiply")(_binary(formulas.strong_multiply))
divide = implements("divide")(_binary(formulas.divide))
floor_divide = implements("floor_divide")(
    _partial(
        formulas.float_floor_divide, formulas.integer_floor_divide, _is_zero, faults.zero_divisor
    )
)
remainder = implements("remainder")(
    _partial(formulas.float_remainder, formulas.integer_remainder, _is_zero, faults.zero_divisor)
)
power = implements("power")(
    _partial(formulas.float_power, formulas.integer_power, _is_negative, faults.negative_power)
)
maximum = implements("maximum")(_binary(formulas.maximum))
minimum = implements("minimum")(_binary(formulas.minimum))
atan2 = implements("atan2")(_binary(formulas.atan2))
hypot = implements("hypot")(_binary(formulas.hypot))
copysign = implements("copysign")(_binary(formulas.copysign))
bitwise_and = implements("bitwise_and")(_binary(formulas.bitwise_and))
bitwise_or = implements("bitwise_or")(_binary(formulas.bitwise_or))
bitwise_xor = implements("bitwise_xor")(_binary(formulas.bitwise_xor))
equal = implements("equal")(_binary(formulas.equal, _BOOL))
not_equal = implements("not_equal")(_binary(formulas.not_equal, _BOOL))
less_than = implements("less_than")(_binary(formulas.less_than, _BOOL))
less_equal = implements("less_equal")(_binary(formulas.less_equal, _BOOL))

negative = implements("negative")(_unary(formulas.negative))
absolute = implements("absolute")(_unary(formulas.absolute))
sign = implements("sign")(_unary(formulas.sign))
floor = implements("floor")(_rounding(formulas.floor))
ceil = implements("ceil")(_rounding(formulas.ceil))
rint = implements("rint")(_rounding(formulas.round_half_even))
exp = implements("exp")(_unary(formulas.exp))
log = implements("log")(_unary(formulas.log))
log1p = implements("log1p")(_unary(formulas.log1p))
expm1 = implements("expm1")(_unary(formulas.expm1))
erf = implements("erf")(_unary(formulas.erf))
gelu = implements("gelu")(_unary(formulas.gelu))
sqrt = implements("sqrt")(_unary(formulas.sqrt))
sin = implements("sin")(_unary(formulas.sin, formulas.single_sin))
cos = implements("cos")(_unary(formulas.cos, formulas.single_cos))
tanh = implements("tanh")(_unary(formulas.tanh))
sigmoid = implements("sigmoid")(_unary(formulas.sigmoid))
bitwise_not = implements("bitwise_not")(_unary(formulas.bitwise_not))
