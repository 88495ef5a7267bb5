"""Rules for ops along axes. ONNX does not say how NaN is ordered, so these rules see to that."""

from collections.abc import Callable
from typing import Any

import numpy as np

from imperative.core.dtypes import BOOL, FLOAT32, FLOAT64, is_floating
from imperative.core.schema import Shape
from imperative.core.symbolic_sizes import is_same
from imperative.onnx.graph import GraphBuilder, Wire, widened


def _with_ones(shape: Shape, axes: list[int]) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


def _sum(g: GraphBuilder, x: Wire, *, axes: Shape, keepdim: bool) -> str:
    if not axes:
        return x
    if is_floating(x.dtype):
        return g.along("ReduceSum", x, axes, keepdims=int(keepdim))
    # onnxruntime's ReduceSum takes integers through float64, and its CumSum does not.
    out = str(x)
    for axis in axes:
        zero = g.full(_with_ones(x.shape, [i for i in axes if i <= axis]), 0, x.dtype)
        sums = g("CumSum", g("Concat", zero, out, axis=axis), g.constant(axis))
        out = g.slice(sums, axis, -1, None, None)
    return out if keepdim else g.along("Squeeze", out, axes)


def _any(g: GraphBuilder, flags: str, axes: Shape, keepdim: bool) -> str:
    return g.cast(g.along("ReduceSum", flags, axes, keepdims=int(keepdim)), BOOL)


def _extreme(kind: str) -> Callable[..., str]:
    def rule(g: GraphBuilder, x: Wire, *, axes: Shape, keepdim: bool) -> str:
        if not axes:
            return x
        out = g.along(kind, x, axes, keepdims=int(keepdim))
        if not is_floating(x.dtype):
            return out
        has_nan = _any(g, g.cast(g("IsNaN", x), FLOAT32), axes, keepdim)
        return g("Where", has_nan, g.constant(np.nan, x.dtype), out)

    return rule


def _product(g: GraphBuilder, x: Wire, *, axes: Shape) -> str:
    """In float64, and 0 where that meets an infinity."""
    if not axes:
        return x
    wide = g.cast(g.along("ReduceProd", g.cast(x, FLOAT64), axes, keepdims=1), x.dtype)
    has_nan = _any(g, g.cast(g("IsNaN", x), FLOAT32), axes, keepdim=True)
    return g("Where", g("And", g("IsNaN", wide), g("Not", has_nan)), g.constant(0, x.dtype), wide)


def _arg_extreme(g: GraphBuilder, x: Wire, *, axis: int, keepdim: bool, largest: bool) -> str:
    position = g("ArgMax" if largest else "ArgMin", x, axis=axis, keepdims=int(keepdim))
    if not is_floating(x.dtype):
        return position
    nans = g.cast(g("IsNaN", x), FLOAT32)
    first_nan = g("ArgMax", nans, axis=axis, keepdims=int(keepdim))
    return g("Where", _any(g, nans, (axis,), keepdim), first_nan, position)


def _first_in_order(g: GraphBuilder, x: Wire, axis: int, descending: bool, count: int) -> str:
    def order_of(keys: str, count: int = count) -> str:
        return g.several("TopK", 2, keys, g.size(count), axis=axis, largest=int(descending))[1]

    if not is_floating(x.dtype):
        return order_of(x)
    nans, top = g("IsNaN", x), g.constant(np.inf, FLOAT64)
    if x.dtype == FLOAT32:  # as float64, infinity can make room for NaN
        below_top = g("Min", g.cast(x, FLOAT64), g.constant(1e300, FLOAT64))
        return order_of(g("Where", nans, top, below_top))
    # TopK is stable, so a second sort parts the two.
    order = order_of(g("Where", nans, top, x), x.shape[axis])
    again = order_of(g("GatherElements", g.cast(nans, FLOAT32), order, axis=axis))
    return g("GatherElements", order, again, axis=axis)


def _argsort(
    g: GraphBuilder,
    x: Wire,
    *,
    axis: int,
    descending: bool,
    start: int = 0,
    stop: int | None = None,
) -> str:
    first = _first_in_order(g, x, axis, descending, x.shape[axis] if stop is None else stop)
    return first if is_same(start, 0) else g.slice(first, axis, start, None, None)


def _cumsum(g: GraphBuilder, x: Wire, *, axis: int, reverse: bool = False) -> str:
    # As in the kernel. In float32, a running sum drops each term that is small beside it.
    is_single, along = x.dtype == FLOAT32, g.constant(axis)
    sums = g("CumSum", g.cast(x, FLOAT64) if is_single else x, along, reverse=int(reverse))
    return g.cast(sums, FLOAT32) if is_single else sums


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


def _log_softmax(g: GraphBuilder, x: Wire, *, axis: int) -> str:
    if x.dtype == FLOAT32 or not x.shape:
        return _softmax("LogSoftmax")(g, x, axis=axis)
    # In float64, onnxruntime's LogSoftmax makes numbers of a row that holds NaN.
    shifted = g("Sub", x, g.along("ReduceMax", x, [axis]))
    return g("Sub", shifted, g("Log", g.along("ReduceSum", g("Exp", shifted), [axis])))


RULES: dict[str, Callable[..., Any]] = {
    "reduce_sum": widened(_sum),
    "reduce_max": widened(_extreme("ReduceMax")),
    "reduce_min": widened(_extreme("ReduceMin")),
    "reduce_prod": _product,
    "arg_extreme": widened(_arg_extreme),
    "argsort": widened(_argsort),
    "cumsum": widened(_cumsum),
    "softmax": _softmax("Softmax"),
    "log_softmax": _log_softmax,
}
