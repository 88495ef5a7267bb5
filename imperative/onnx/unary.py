"""Rules for functions of one operand. Their small results must be as accurate as their large."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from imperative.core.dtypes import FLOAT32, is_floating
from imperative.onnx.graph import GraphBuilder, NoFormError, Wire, plain, widened


def _rounding(kind: str) -> Callable[..., str]:
    return lambda g, x: g(kind, x) if is_floating(x.dtype) else x


def _relu(g: GraphBuilder, x: Wire) -> str:
    if is_floating(x.dtype):
        return g("Relu", x)
    zero = g.constant(0, x.dtype)
    return g("Where", g("Less", x, zero), zero, x)


def _log1p(g: GraphBuilder, x: Wire) -> str:
    """log(1 + x), scaled by how much of x the sum kept."""
    one = g.constant(1, x.dtype)
    total = g("Add", x, one)
    kept, log = g("Sub", total, one), g("Log", total)
    scaled = g("Where", g("Equal", kept, x), log, g("Mul", log, g("Div", x, kept)))
    return g("Where", g("Equal", total, one), x, scaled)


def _expm1(g: GraphBuilder, x: Wire) -> str:
    """tanh(x / 2) * (exp(x) + 1), which does not cancel near 0."""
    half, one = g.constant(0.5, x.dtype), g.constant(1, x.dtype)
    return g("Mul", g("Tanh", g("Mul", x, half)), g("Add", g("Exp", x), one))


def _sigmoid(g: GraphBuilder, x: Wire) -> str:
    """onnxruntime's Sigmoid is off by up to 1e-7, which does for a gate, but not for a chance."""
    if g.is_activation(x) and g.readers[0] <= {"multiply", "strong_multiply"}:
        return g("Sigmoid", x)
    return g("Reciprocal", g("Add", g("Exp", g("Neg", x)), g.constant(1, x.dtype)))


def _gelu(g: GraphBuilder, x: Wire) -> str:
    root, one, half = (g.constant(n, x.dtype) for n in (math.sqrt(2), 1, 0.5))
    low = g.constant(-40, x.dtype)  # so that -inf gives 0
    y = x if g.is_activation(x) else g("Where", g("Less", x, low), low, x)
    return g("Mul", g("Mul", y, half), g("Add", g("Erf", g("Div", y, root)), one))


def _leak(g: GraphBuilder, x: Wire, gate: Wire, slope: Wire, *, at_zero: bool) -> str:
    if str(x) != str(gate):
        raise NoFormError("it is a gradient")
    if x.dtype == FLOAT32 and np.all(g.known.get(slope, 1)):
        return g("PRelu", x, slope)
    zero = g.constant(0, x.dtype)  # a slope of 0 gives 0 at -inf too
    leaked = g("Mul", g("Where", g("Equal", slope, zero), zero, x), slope)
    return g("Where", g("Less", x, zero), leaked, x)


RULES: dict[str, Callable[..., Any]] = {
    **{kind.lower(): plain(kind) for kind in ("Cos", "Erf", "Exp", "Log", "Sin", "Sqrt", "Tanh")},
    "absolute": widened(plain("Abs")),
    "negative": widened(plain("Neg")),
    "sign": widened(plain("Sign")),
    "relu": widened(_relu),
    "ceil": _rounding("Ceil"),
    "floor": _rounding("Floor"),
    "rint": _rounding("Round"),
    "log1p": _log1p,
    "expm1": _expm1,
    "sigmoid": _sigmoid,
    "gelu": _gelu,
    "leak": _leak,
    "cast": lambda g, x, *, dtype: g.cast(x, dtype),
}
