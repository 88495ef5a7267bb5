"""Elementwise kernels. Operands have one dtype and broadcast; the result takes over their layout.

NumPy is the quickest to call on small arrays, and has vectorised transcendental functions. Large
sums, products and ReLUs, which a network does at every layer, are spread over the threads.

`into` is an operand that is not needed afterwards. The result may take its memory, if that has the
layout that the result would have had anyway.
"""

import contextvars
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from kernels_cpu import faults, layout
from kernels_cpu.dtypes import is_floating
from kernels_cpu.layout import Order, arrange, elements
from kernels_cpu.registry import implements
from kernels_cpu.runtime import threads
from kernels_cpu.runtime.kernel import Array, Floats, helper, kernel, share_vectors
from kernels_cpu.runtime.numpy_calls import quiet_context, quietly
from kernels_cpu.runtime.simd import LANES, Vector, splat, where
from kernels_cpu.runtime.streaming import read, write

_SMALL = 16384
_ADD, _SUBTRACT, _MULTIPLY, _DIVIDE, _ADD_RELU, _GATE, _STRONG_MULTIPLY = range(7)
_BOOL = np.dtype(bool)
_NOTICING_NAN = contextvars.Context()  # in which making a NaN raises, but passing one on does not
_NOTICING_NAN.run(np.seterr, all="ignore", invalid="raise")


@helper
def strong_product(a: Vector, b: Vector) -> Vector:
    """a * b, with 0 for a NaN that neither was."""
    product = a * b
    return where((product != product) & (a == a) & (b == b), 0, product)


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
            value = strong_product(a, b)
        else:
            value = where(b <= 0, 0, a)  # this way round, NaN passes
        write(out, i, last - i, value)


def _plan(*operands: Array) -> tuple[tuple[int, ...], Order]:
    """The result's shape and order. A layout other than C's wins, so images stay channels-last."""
    shape = np.broadcast(*operands).shape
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


def _unary(
    function: Callable[..., Any], dtype: np.dtype[Any] | None = None
) -> Callable[[Array], Array]:
    def run(x: Array) -> Array:
        if x.size < _SMALL:
            return np.asarray(quietly(function, x))
        return _with_numpy(function, dtype or x.dtype, x)

    return run


def _binary(
    function: Callable[..., Any], operation: int | None = None, dtype: np.dtype[Any] | None = None
) -> Callable[..., Array]:
    def run(x: Array, y: Array, *, into: Array | None = None) -> Array:
        if x.size < _SMALL and y.size < _SMALL:
            out = quiet_context().run(function, x, y)
            return out if x.ndim else np.asarray(out)
        simple = x.shape == y.shape or x.size == 1 or y.size == 1
        if operation is not None and simple and is_floating(x.dtype):
            return _with_threads(operation, x, y, into)
        return _with_numpy(function, dtype or x.dtype, x, y)

    return run


def _division(function: Callable[..., Any]) -> Callable[[Array, Array], Array]:
    divide = _binary(function)

    def run(x: Array, y: Array) -> Array:
        if not is_floating(y.dtype) and not y.all():
            raise faults.zero_divisor()
        return divide(x, y)

    return run


def _sigmoid(x: Array, out: Array | None = None) -> Any:
    return np.reciprocal(1 + np.exp(-x), out=out)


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
    if x.size < _SMALL or not is_floating(x.dtype):
        out = np.maximum(x, _zero(x.dtype))
        return out if x.ndim else np.asarray(out)
    return _with_threads(_GATE, x, x, into)


@implements("relu_grad")
def relu_grad(dout: Array, out: Array, *, into: Array | None = None) -> Array:
    """`dout` where the ReLU's output is not zero."""
    if dout.size < _SMALL:
        zero = _zero(out.dtype)
        return np.where(out <= zero, zero, dout)
    return _with_threads(_GATE, dout, out, into)


@implements("add_relu")
def add_relu(x: Array, y: Array, *, into: Array | None = None) -> Array:
    if x.size < _SMALL or x.shape != y.shape:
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
    return np.where(condition, x, y)


add = implements("add")(_binary(np.add, _ADD))
subtract = implements("subtract")(_binary(np.subtract, _SUBTRACT))
multiply = implements("multiply")(_binary(np.multiply, _MULTIPLY))
strong_multiply = implements("strong_multiply")(_binary(_strong_multiply, _STRONG_MULTIPLY))
divide = implements("divide")(_binary(np.divide, _DIVIDE))
floor_divide = implements("floor_divide")(_division(np.floor_divide))
remainder = implements("remainder")(_division(np.remainder))
_power = _binary(np.power)
maximum = implements("maximum")(_binary(np.maximum))
minimum = implements("minimum")(_binary(np.minimum))
bitwise_and = implements("bitwise_and")(_binary(np.bitwise_and))
bitwise_or = implements("bitwise_or")(_binary(np.bitwise_or))
bitwise_xor = implements("bitwise_xor")(_binary(np.bitwise_xor))
equal = implements("equal")(_binary(np.equal, dtype=_BOOL))
not_equal = implements("not_equal")(_binary(np.not_equal, dtype=_BOOL))
less_than = implements("less_than")(_binary(np.less, dtype=_BOOL))
less_equal = implements("less_equal")(_binary(np.less_equal, dtype=_BOOL))

negative = implements("negative")(_unary(np.negative))
absolute = implements("absolute")(_unary(np.absolute))
sign = implements("sign")(_unary(np.sign))
floor = implements("floor")(_unary(np.floor))
ceil = implements("ceil")(_unary(np.ceil))
rint = implements("rint")(_unary(np.rint))
exp = implements("exp")(_unary(np.exp))
log = implements("log")(_unary(np.log))
log1p = implements("log1p")(_unary(np.log1p))
expm1 = implements("expm1")(_unary(np.expm1))
sqrt = implements("sqrt")(_unary(np.sqrt))
sin = implements("sin")(_unary(np.sin))
cos = implements("cos")(_unary(np.cos))
tanh = implements("tanh")(_unary(np.tanh))
sigmoid = implements("sigmoid")(_unary(_sigmoid))
bitwise_not = implements("bitwise_not")(_unary(np.bitwise_not))
