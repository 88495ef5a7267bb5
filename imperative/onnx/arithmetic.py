"""Rules for ops on two operands, products, and choosing by a condition.

A rule gets the graph, then the op's inputs and attributes, and returns the name of its result.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from imperative.core.dtypes import BOOL, is_floating
from imperative.onnx.graph import GraphBuilder, NoFormError, Wire, plain, widened


def _logical(kind: str) -> Callable[..., str]:
    def rule(g: GraphBuilder, *inputs: Wire) -> str:
        if inputs[0].dtype != BOOL:
            raise NoFormError("it takes only booleans there")
        return g(kind, *inputs)

    return rule


def _truncated(g: GraphBuilder, x: Wire, y: Wire) -> tuple[str, str]:
    """C's quotient and remainder."""
    if is_floating(x.dtype):
        rest = g("Mod", x, y, fmod=1)
        return g("Div", g("Sub", x, rest), y), rest
    # The processor traps if the least integer is divided by -1, but not if it is negated.
    one = g.constant(1, x.dtype)
    sign = g("Where", g("Equal", y, g.constant(-1, x.dtype)), y, one)
    quotient = g("Mul", g("Div", x, g("Mul", y, sign)), sign)
    return quotient, g("Sub", x, g("Mul", quotient, y))


def _was_rounded_up(g: GraphBuilder, rest: str, y: Wire) -> str:
    zero = g.constant(0, y.dtype)
    signs_differ = g("Xor", g("Less", rest, zero), g("Less", y, zero))
    return g("And", signs_differ, g("Not", g("Equal", rest, zero)))


def _floor_divide(g: GraphBuilder, x: Wire, y: Wire) -> str:
    """As Python does it. Floor(x / y) would be 10 for 1 // 0.1, where the answer is 9."""
    quotient, rest = _truncated(g, x, y)
    quotient = g("Sub", quotient, g.cast(_was_rounded_up(g, rest, y), x.dtype))
    if not is_floating(x.dtype):
        return quotient
    whole = g("Floor", quotient)  # of a whole number, but for the division's rounding
    is_short = g("Greater", g("Sub", quotient, whole), g.constant(0.5, x.dtype))
    nearest = g("Add", whole, g.cast(is_short, x.dtype))
    return g("Where", g("Equal", y, g.constant(0, x.dtype)), g("Div", x, y), nearest)


def _remainder(g: GraphBuilder, x: Wire, y: Wire) -> str:
    rest = g("Mod", x, y, fmod=1) if is_floating(x.dtype) else _truncated(g, x, y)[1]
    return g("Where", _was_rounded_up(g, rest, y), g("Add", rest, y), rest)


def _power(g: GraphBuilder, x: Wire, y: Wire) -> str:
    """Of integers by repeated squaring, since runtimes take those through float64."""
    if is_floating(x.dtype):
        return g("Pow", x, y)
    known = g.known.get(y)
    highest = np.iinfo(x.dtype).max if known is None else known.max(initial=1)
    out, square, bits = g.constant(1, x.dtype), str(x), str(y)
    one, two = out, g.constant(2, x.dtype)
    for place in range(int(highest).bit_length()):
        if place:
            square, bits = g("Mul", square, square), g("Div", bits, two)
        out = g("Mul", out, g("Where", g("Equal", g("Mod", bits, two), one), square, one))
    return out


def _strong_multiply(g: GraphBuilder, x: Wire, y: Wire) -> str:
    product = g("Mul", x, y)
    if g.is_activation(x):
        return product
    is_kept = g("Or", g("Or", g("IsNaN", x), g("IsNaN", y)), g("Equal", product, product))
    return g("Where", is_kept, product, g.constant(0, x.dtype))


def _copysign(g: GraphBuilder, x: str, y: Wire) -> str:
    """By a product, since onnxruntime's Where loses the sign of a zero."""
    zero, one, minus_one = (g.constant(n, y.dtype) for n in (0, 1, -1))
    is_negative = g("Or", g("Less", y, zero), g("Less", g("Reciprocal", y), zero))
    return g("Mul", g("Abs", x), g("Where", is_negative, minus_one, one))


def _ratio_of_sizes(g: GraphBuilder, above: str, below: str) -> str:
    """That of two zeros is 0, and of two infinities 1."""
    return g("Where", g("Equal", above, below), g("Sign", above), g("Div", above, below))


def _atan2(g: GraphBuilder, x: Wire, y: Wire) -> str:
    angle = g("Atan", _ratio_of_sizes(g, g("Abs", x), g("Abs", y)))
    is_left = g("Less", _copysign(g, g.constant(1, y.dtype), y), g.constant(0, y.dtype))
    return _copysign(g, g("Where", is_left, g("Sub", g.constant(np.pi, x.dtype), angle), angle), x)


def _hypot(g: GraphBuilder, x: Wire, y: Wire) -> str:
    width, height = g("Abs", x), g("Abs", y)
    is_wide = g("Less", height, width)
    longer, shorter = g("Where", is_wide, width, height), g("Where", is_wide, height, width)
    ratio = _ratio_of_sizes(g, shorter, longer)
    return g("Mul", longer, g("Sqrt", g("Add", g("Mul", ratio, ratio), g.constant(1, x.dtype))))


def _less_equal(g: GraphBuilder, x: Wire, y: Wire) -> str:
    return g("Or", g("Less", x, y), g("Equal", x, y))


def _extreme(kind: str, beats: str) -> Callable[..., str]:
    return lambda g, x, y: (
        g(kind, x, y) if is_floating(x.dtype) else g("Where", g(beats, x, y), x, y)
    )


def _select(g: GraphBuilder, condition: Wire, x: Wire, y: Wire) -> str:
    return widened(lambda g, x, y: g("Where", condition, x, y))(g, x, y)


def _matmul(g: GraphBuilder, x: Wire, y: Wire, bias: Wire | None) -> str:
    return g("MatMul", x, y) if bias is None else g("Add", g("MatMul", x, y), bias)


def _matmul_no_nan(g: GraphBuilder, x: Wire, y: Wire) -> str:
    """The plain product, and two more only if that has a NaN."""
    product, zero, many = g("MatMul", x, y), g.constant(0, x.dtype), g.constant(2.0**40, x.dtype)

    def mended() -> str:
        finite, marks = [], []
        for each in x, y:
            is_finite = g("Equal", g("Mul", each, zero), zero)
            finite.append(g("Where", is_finite, each, zero))
            marks.append(g("Where", is_finite, g("Abs", g("Sign", each)), many))
        return g("Where", g("Less", g("MatMul", *marks), many), g("MatMul", *finite), product)

    return g.unless(g("IsNaN", g("ReduceSum", product, keepdims=0)), product, mended)


_NUMERIC: dict[str, Callable[..., str]] = {
    "add": plain("Add"),
    "subtract": plain("Sub"),
    "multiply": plain("Mul"),
    "divide": plain("Div"),
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "power": _power,
    "maximum": _extreme("Max", "Greater"),
    "minimum": _extreme("Min", "Less"),
    "equal": plain("Equal"),
    "not_equal": lambda g, x, y: g("Not", g("Equal", x, y)),
    "less_than": plain("Less"),
    "less_equal": _less_equal,
    "matmul": _matmul,
}

RULES: dict[str, Callable[..., Any]] = {
    **{name: widened(rule) for name, rule in _NUMERIC.items()},
    **{f"bitwise_{kind.lower()}": _logical(kind) for kind in ("And", "Or", "Xor", "Not")},
    "atan2": _atan2,
    "copysign": _copysign,
    "hypot": _hypot,
    "select": _select,
    "strong_multiply": _strong_multiply,
    "matmul_no_nan": _matmul_no_nan,
}
