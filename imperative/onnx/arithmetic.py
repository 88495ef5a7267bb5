"""Rules for elementwise ops, products, reductions and new tensors.

A rule gets the graph, then the op's inputs and attributes, and returns the name of its result.
"""

import math
from collections.abc import Callable
from typing import Any

from imperative.core.dtypes import BOOL, FLOAT64, INT32, INT64, NumpyDType, is_floating
from imperative.core.schema import Shape
from imperative.onnx.graph import GraphBuilder, NoFormError, Wire, element_type


def _plain(kind: str) -> Callable[..., str]:
    return lambda g, *inputs, **_: g(kind, *inputs)


def _numeric(kind: str) -> Callable[..., str]:
    """Runtimes have few kernels for booleans and short integers, so those go through int32."""

    def rule(g: GraphBuilder, *inputs: Wire) -> str:
        if inputs[0].dtype.itemsize >= 4:
            return g(kind, *inputs)
        return g.cast(g(kind, *(g.cast(x, INT32) for x in inputs)), g.results[0].dtype)

    return rule


def _logical(kind: str) -> Callable[..., str]:
    def rule(g: GraphBuilder, *inputs: Wire) -> str:
        if inputs[0].dtype != BOOL:
            raise NoFormError("it takes only booleans there")
        return g(kind, *inputs)

    return rule


def _rounding(kind: str) -> Callable[..., str]:
    return lambda g, x: g(kind, x) if is_floating(x.dtype) else x


def _floor_divide(g: GraphBuilder, x: Wire, y: Wire) -> str:
    return g("Floor", g("Div", x, y)) if is_floating(x.dtype) else g.floor_divide(x, y)


def _remainder(g: GraphBuilder, x: Wire, y: Wire) -> str:
    return (
        g("Sub", x, g("Mul", _floor_divide(g, x, y), y)) if is_floating(x.dtype) else g("Mod", x, y)
    )


def _less_equal(g: GraphBuilder, x: Wire, y: Wire) -> str:
    return g("Or", _numeric("Less")(g, x, y), g("Equal", x, y))


def _expm1(g: GraphBuilder, x: Wire) -> str:
    """tanh(x / 2) * (exp(x) + 1), which does not cancel near 0."""
    half, one = g.constant(0.5, x.dtype), g.constant(1, x.dtype)
    return g("Mul", g("Tanh", g("Mul", x, half)), g("Add", g("Exp", x), one))


def _gelu(g: GraphBuilder, x: Wire) -> str:
    root, one, half = (g.constant(n, x.dtype) for n in (math.sqrt(2), 1, 0.5))
    return g("Mul", g("Mul", x, g("Add", g("Erf", g("Div", x, root)), one)), half)


def _leak(g: GraphBuilder, x: Wire, gate: Wire, slope: Wire, *, at_zero: bool) -> str:
    if str(x) != str(gate):
        raise NoFormError("it is a gradient")
    return g("PRelu", x, slope)


def _select(g: GraphBuilder, condition: Wire, x: Wire, y: Wire) -> str:
    if x.dtype.itemsize >= 4:
        return g("Where", condition, x, y)
    return g.cast(g("Where", condition, g.cast(x, INT32), g.cast(y, INT32)), x.dtype)


def _matmul(g: GraphBuilder, x: Wire, y: Wire, bias: Wire | None) -> str:
    return g("MatMul", x, y) if bias is None else g("Add", g("MatMul", x, y), bias)


def _reduction(kind: str) -> Callable[..., str]:
    def rule(g: GraphBuilder, x: Wire, *, axes: Shape, keepdim: bool) -> str:
        if not axes:
            return x
        if x.dtype.itemsize >= 4:
            return g.along(kind, x, axes, keepdims=int(keepdim))
        return g.cast(g.along(kind, g.cast(x, INT32), axes, keepdims=int(keepdim)), x.dtype)

    return rule


def _softmax(kind: str) -> Callable[..., str]:
    def rule(g: GraphBuilder, x: Wire, *, axis: int) -> str:
        order = list(range(len(x.shape)))
        if not order:
            return g.reshape(g(kind, g.reshape(x, [1]), axis=0), ())
        if g.opset >= 13 or axis == order[-1]:
            return g(kind, x, axis=axis)
        order[axis], order[-1] = order[-1], axis  # before 13 it took all the axes from `axis` on
        return g("Transpose", g(kind, g("Transpose", x, perm=order), axis=-1), perm=order)

    return rule


def _arg_extreme(g: GraphBuilder, x: Wire, *, axis: int, keepdim: bool, largest: bool) -> str:
    values = x if is_floating(x.dtype) else g.cast(x, FLOAT64)
    return g("ArgMax" if largest else "ArgMin", values, axis=axis, keepdims=int(keepdim))


def _argsort(g: GraphBuilder, x: Wire, *, axis: int, descending: bool) -> str:
    return g.several("TopK", 2, x, g.size(x.shape[axis]), axis=axis, largest=int(descending))[1]


def _arange(g: GraphBuilder, *, start: Any, step: Any, count: Any, dtype: NumpyDType) -> str:
    wide = FLOAT64 if float in (type(start), type(step)) else INT64
    steps = g("Mul", g.cast(g.arange(count), wide), g.constant(step, wide))
    return g.cast(g("Add", steps, g.constant(start, wide)), dtype)


def _draw(kind: str, **renamed: str) -> Callable[..., str]:
    def rule(g: GraphBuilder, _: Wire, *, shape: Shape, dtype: NumpyDType, **how: float) -> str:
        attributes = {renamed.get(key, key): float(value) for key, value in how.items()}
        return g(kind, g.full(shape, 0, dtype), dtype=element_type(dtype), **attributes)

    return rule


_SAME = "Cos", "Erf", "Exp", "Log", "Relu", "Sigmoid", "Sign", "Sin", "Sqrt", "Tanh"
_NUMERIC = {"add": "Add", "subtract": "Sub", "multiply": "Mul", "maximum": "Max", "minimum": "Min"}
_NUMERIC |= {"absolute": "Abs", "negative": "Neg", "less_than": "Less", "power": "Pow"}

RULES: dict[str, Callable[..., Any]] = {
    **{kind.lower(): _plain(kind) for kind in _SAME},
    **{name: _numeric(kind) for name, kind in _NUMERIC.items()},
    **{f"bitwise_{kind.lower()}": _logical(kind) for kind in ("And", "Or", "Xor", "Not")},
    "ceil": _rounding("Ceil"),
    "floor": _rounding("Floor"),
    "rint": _rounding("Round"),
    "divide": _plain("Div"),
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "equal": _plain("Equal"),
    "not_equal": lambda g, x, y: g("Not", g("Equal", x, y)),
    "less_equal": _less_equal,
    "log1p": lambda g, x: g("Log", g("Add", x, g.constant(1, x.dtype))),
    "expm1": _expm1,
    "gelu": _gelu,
    "leak": _leak,
    "select": _select,
    "cast": lambda g, x, *, dtype: g.cast(x, dtype),
    "matmul": _matmul,
    "reduce_sum": _reduction("ReduceSum"),
    "reduce_max": _reduction("ReduceMax"),
    "reduce_min": _reduction("ReduceMin"),
    "softmax": _softmax("Softmax"),
    "log_softmax": _softmax("LogSoftmax"),
    "arg_extreme": _arg_extreme,
    "argsort": _argsort,
    "cumsum": lambda g, x, *, axis: g("CumSum", x, g.constant(axis)),
    "arange": _arange,
    "constant": lambda g, *, value, dtype: g.constant(value.array, dtype),
    "full": lambda g, *, shape, value, dtype: g.full(shape, value, dtype),
    "full_like": lambda g, x, *, value: g.full(x.shape, value, x.dtype),
    "normal": _draw("RandomNormalLike", std="scale"),
    "uniform": _draw("RandomUniformLike"),
}
