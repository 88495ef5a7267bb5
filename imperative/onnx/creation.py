"""Rules for new tensors."""

from collections.abc import Callable
from typing import Any

from imperative.core.dtypes import FLOAT64, INT64, NumpyDType
from imperative.core.schema import Shape
from imperative.onnx.graph import GraphBuilder, Wire, element_type


def _arange(g: GraphBuilder, *, start: Any, step: Any, count: Any, dtype: NumpyDType) -> str:
    wide = FLOAT64 if float in (type(start), type(step)) else INT64
    steps = g("Mul", g.cast(g.arange(count), wide), g.constant(step, wide))
    return g.cast(g("Add", steps, g.constant(start, wide)), dtype)


def _draw(kind: str, **renamed: str) -> Callable[..., str]:
    def rule(g: GraphBuilder, _: Wire, *, shape: Shape, dtype: NumpyDType, **how: float) -> str:
        attributes = {renamed.get(key, key): float(value) for key, value in how.items()}
        return g(kind, g.full(shape, 0, dtype), dtype=element_type(dtype), **attributes)

    return rule


RULES: dict[str, Callable[..., Any]] = {
    "arange": _arange,
    "constant": lambda g, *, value, dtype: g.constant(value.array, dtype),
    "full": lambda g, *, shape, value, dtype: g.full(shape, value, dtype),
    "full_like": lambda g, x, *, value: g.full(x.shape, value, x.dtype),
    "normal": _draw("RandomNormalLike", std="scale"),
    "uniform": _draw("RandomUniformLike"),
}
