"""Elementwise kernels. Operands have one dtype and broadcast; the result takes over their layout.

NumPy is the quickest to call on small arrays. Large floats get a generated kernel, except that the
sums, products and ReLUs which a network does at every layer share one, so that it starts sooner.
On stand-ins those are kernels at any size, which give the same bits and can broadcast in a plan.
Half precision is computed in float32 and rounded, by NumPy and by generated kernels alike.

`into` is an operand that is not needed afterwards. The result may take its memory, if that has the
layout that the result would have had anyway.
"""

import contextvars
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from kernels_cpu import faults, layout
from kernels_cpu.dtypes import is_floating, is_half
from kernels_cpu.formula import EXPRESSIONS, SMALL
from kernels_cpu.generated import evaluate
from kernels_cpu.layout import Order, arrange, elements
from kernels_cpu.registry import implements
from kernels_cpu.runtime import elementary, threads
from kernels_cpu.runtime.kernel import Array, Floats, kernel, share_vectors
from kernels_cpu.runtime.numpy_calls import as_array, quiet_context, quietly
from kernels_cpu.runtime.simd import LANES, splat, where
from kernels_cpu.runtime.stand_ins import StandIn
from kernels_cpu.runtime.streaming import read, write

_ADD, _SUBTRACT, _MULTIPLY, _DIVIDE, _ADD_RELU, _GATE, _STRONG_MULTIPLY = range(7)
_BOOL = np.dtype(bool)
_NOTICING_NAN = contextvars.Context()  # in which making a NaN raises, but passing one on does not
_NOTICING_NAN.run(np.seterr, all="ignore", invalid="raise")


@kernel
def _arithmetic(part: int, parts: int, x: Floats, y: Floats, out: Floats, operation: int) -> None:
    """out = x (operation) y. An operand is as long as `out`, or is one element."""
    first, last = share_vectors(len(out), part, parts)
    x_repeated, y_repeated = splat(x, x[0]), splat(y, y[0])
    for i in range(first, last, LANES):
        a = x_repeated if len(x) == 1 else read(x, i, last - i)
        b = y_repeated if len(y) == 1 else read(y, i, last - i)
        if operation == _ADD:
            value = a + b
        elif operation == _SUBTRACT:
            value = a - b
        elif operation == _MULTIPLY:
            value = a * b
        elif operation == _DIVIDE:
            value = a / b
        elif operation == _ADD_RELU:
            value = where(a + b <= 0, 0, a + b)
        elif operation == _STRONG_MULTIPLY:
            value = elementary.strong_multiply(a, b)
        else:
            value = where(b <= 0, 0, a)  # this way round, NaN passes
        write(out, i, last - i, value)


_broadcast = functools.lru_cache(maxsize=1024)(np.broadcast_shapes)


def _is_small(x: Array) -> bool:
    return x.size < SMALL and not isinstance(x, StandIn)


def _plan(*operands: Array) -> tuple[tuple[int, ...], Order]:
    """The result's shape and order. A layout other than C's wins, so images stay channels-last."""
    shape = _broadcast(*[x.shape for x in operands])
    for x in operands:
        if x.shape == shape and not x.flags.c_contiguous and 0 not in x.strides:
            return shape, layout.memory_order(x)
    return shape, tuple(range(len(shape)))


def _with_numpy(function: Callable[..., Any], dtype: np.dtype[Any], *operands: Array) -> Array:
    shape, order = _plan(*operands)
    out = layout.empty(shape, dtype, order)
    # NumPy is slow on operands whose layouts differ.
    aligned = [
        layout.restore(arrange(x, order), order)
        if x.shape == out.shape and 0 not in x.strides and layout.memory_order(x) != order
        else x
        for x in operands
    ]
    quietly(lambda: function(*aligned, out=out))
    return out


def _with_threads(operation: int, x: Array, y: Array, into: Array | None) -> Array:
    shape, order = x.shape, layout.memory_order(x)
    if x.strides != y.strides or shape != y.shape:
        shape, order = _plan(x, y)
    out = into if into is not None and layout.is_dense(into, order) else None
    out = layout.empty(shape, x.dtype, order) if out is None else out
    if out.size:
        a = x.flatten() if x.size == 1 else elements(x, order)
        b = a if y is x else y.flatten() if y.size == 1 else elements(y, order)
        _arithmetic(threads.parts_for(2 * out.size), a, b, out.ravel("K"), operation)
    return out


def _stays_small(x: Array, y: Array) -> bool:
    return x.shape == y.shape or math.prod(_broadcast(x.shape, y.shape)) < SMALL


def _has_no_gaps(x: Array) -> bool:
    """A generated kernel reads slices and broadcasts where they lie."""
    return x.flags.c_contiguous or layout.fills_memory(x)


def _is_generated(name: str, dtype: np.dtype[Any]) -> bool:
    return name in EXPRESSIONS and is_floating(dtype)


def _unary(name: str, function: Callable[..., Any]) -> Callable[[Array], Array]:
    @implements(name)
    def run(x: Array) -> Array:
        if x.size < SMALL:
            return as_array(quietly(function, x))  # type: ignore[no-any-return]
        if _is_generated(name, x.dtype):
            return evaluate(name, x)
        return _with_numpy(function, x.dtype, x)

    return run


def _binary(
    name: str,
    function: Callable[..., Any],
    operation: int | None = None,
    dtype: np.dtype[Any] | None = None,
) -> Callable[..., Array]:
    def run(x: Array, y: Array, *, into: Array | None = None) -> Array:
        is_small = x.size * y.size < SMALL or (x.size < SMALL and _stays_small(x, y))
        if is_small and not (
            isinstance(x, StandIn) and operation is not None and _is_generated(name, x.dtype)
        ):
            out = quiet_context().run(function, x, y)
            return out if x.ndim else as_array(out)  # type: ignore[no-any-return]
        if not _is_generated(name, x.dtype):
            return _with_numpy(function, dtype or x.dtype, x, y)
        is_simple = x.shape == y.shape or x.size == 1 or y.size == 1
        is_simple = is_simple and not is_half(x.dtype)
        if operation is not None and is_simple and _has_no_gaps(x) and _has_no_gaps(y):
            return _with_threads(operation, x, y, into)
        return evaluate(name, x, y)

    return run


def _division(function: Callable[..., Any]) -> Callable[[Array, Array], Array]:
    divide = _binary(function.__name__, function)

    def run(x: Array, y: Array) -> Array:
        if not is_floating(y.dtype) and not y.all():
            raise faults.zero_divisor()
        return divide(x, y)

    return run


def _sigmoid(x: Array, out: Array | None = None) -> Any:
    if is_half(x.dtype):  # and so small, with no `out`
        return _sigmoid(x.astype(np.float32)).astype(x.dtype)
    return np.reciprocal(np.add(np.exp(np.negative(x)), 1), out=out)


def _strong_multiply(x: Array, y: Array, out: Array | None = None) -> Any:
    try:
        return _NOTICING_NAN.copy().run(np.multiply, x, y, out)
    except FloatingPointError:
        product = np.asarray(np.multiply(x, y, out))
        product[np.isnan(product) & (x == x) & (y == y)] = 0
        return product


@functools.cache
def _zero(dtype: np.dtype[Any]) -> Array:
    """NumPy is slow to convert a Python number."""
    return np.zeros((), dtype)


@implements("relu")
def relu(x: Array, *, into: Array | None = None) -> Array:
    if _is_small(x) or not is_floating(x.dtype):
        out = np.maximum(x, _zero(x.dtype))
        return out if x.ndim else np.asarray(out)
    return evaluate("relu", x) if is_half(x.dtype) else _with_threads(_GATE, x, x, into)


@implements("relu_grad")
def relu_grad(dout: Array, out: Array, *, into: Array | None = None) -> Array:
    """`dout` where the ReLU's output is not zero."""
    if _is_small(dout):
        zero = _zero(out.dtype)
        return np.where(out <= zero, zero, dout)
    if is_half(out.dtype):
        return evaluate("relu_grad", dout, out)
    return _with_threads(_GATE, dout, out, into)


@implements("add_relu")
def add_relu(x: Array, y: Array, *, into: Array | None = None) -> Array:
    if _is_small(x) or x.shape != y.shape or is_half(x.dtype):
        total = add(x, y, into=into)
        return relu(total, into=total)
    return _with_threads(_ADD_RELU, x, y, into)


@implements("power")
def power(x: Array, y: Array) -> Array:
    if y.dtype.kind == "i" and y.min(initial=0) < 0:
        raise faults.negative_power(y.min())
    return _power(x, y)


@implements("select")
def select(condition: Array, x: Array, y: Array) -> Array:
    size = math.prod(_broadcast(condition.shape, x.shape, y.shape))
    if size < SMALL or not is_floating(x.dtype):
        return np.where(condition, x, y)
    return evaluate("select", condition, x, y)


# NumPy has none of these, so they are compiled even for small arrays.
implements("erf")(lambda x: evaluate("erf", x))
implements("gelu")(lambda x: evaluate("gelu", x))
implements("gelu_grad")(lambda dout, x: evaluate("gelu_grad", dout, x))


@implements("leak")
def leak(x: Array, gate: Array, slope: Array, *, at_zero: bool) -> Array:
    return evaluate("leak", x, gate, slope, at_zero=at_zero)


add = implements("add")(_binary("add", np.add, _ADD))
subtract = implements("subtract")(_binary("subtract", np.subtract, _SUBTRACT))
multiply = implements("multiply")(_binary("multiply", np.multiply, _MULTIPLY))
strong_multiply = implements("strong_multiply")(
    _binary("strong_multiply", _strong_multiply, _STRONG_MULTIPLY)
)
divide = implements("divide")(_binary("divide", np.divide, _DIVIDE))
floor_divide = implements("floor_divide")(_division(np.floor_divide))
remainder = implements("remainder")(_division(np.remainder))
_power = _binary("power", np.power)
maximum = implements("maximum")(_binary("maximum", np.maximum))
minimum = implements("minimum")(_binary("minimum", np.minimum))
atan2 = implements("atan2")(_binary("atan2", np.arctan2))
hypot = implements("hypot")(_binary("hypot", np.hypot))
copysign = implements("copysign")(_binary("copysign", np.copysign))
bitwise_and = implements("bitwise_and")(_binary("bitwise_and", np.bitwise_and))
bitwise_or = implements("bitwise_or")(_binary("bitwise_or", np.bitwise_or))
bitwise_xor = implements("bitwise_xor")(_binary("bitwise_xor", np.bitwise_xor))
equal = implements("equal")(_binary("equal", np.equal, dtype=_BOOL))
not_equal = implements("not_equal")(_binary("not_equal", np.not_equal, dtype=_BOOL))
less_than = implements("less_than")(_binary("less_than", np.less, dtype=_BOOL))
less_equal = implements("less_equal")(_binary("less_equal", np.less_equal, dtype=_BOOL))

negative = _unary("negative", np.negative)
absolute = _unary("absolute", np.absolute)
sign = _unary("sign", np.sign)
floor = _unary("floor", np.floor)
ceil = _unary("ceil", np.ceil)
rint = _unary("rint", np.rint)
exp = _unary("exp", np.exp)
log = _unary("log", np.log)
log1p = _unary("log1p", np.log1p)
expm1 = _unary("expm1", np.expm1)
sqrt = _unary("sqrt", np.sqrt)
sin = _unary("sin", np.sin)
cos = _unary("cos", np.cos)
tanh = _unary("tanh", np.tanh)
sigmoid = _unary("sigmoid", _sigmoid)
bitwise_not = _unary("bitwise_not", np.bitwise_not)
