"""Rules for the ops that move elements."""

import math
from collections.abc import Callable
from typing import Any

from imperative.core.dtypes import BOOL, INT64, is_floating
from imperative.core.op import Spec, broadcast_shape
from imperative.core.schema import Index, Shape
from imperative.core.symbolic_sizes import is_same
from imperative.onnx.graph import GraphBuilder, Wire, is_empty
from imperative.ops.indexing import Subscript


def _subscript(g: GraphBuilder, x: str, *, index: Index) -> str:
    axis = 0
    for entry in index:
        if entry is None:
            x = g.along("Unsqueeze", x, [axis])
        elif not isinstance(entry, tuple):
            x = g("Gather", x, g.constant(entry), axis=axis)
            continue
        elif any(bound is not None for bound in entry):
            x = g.slice(x, axis, *entry)
        axis += 1
    return x


def _replace_slice(g: GraphBuilder, x: Wire, value: Wire, *, index: Index) -> str:
    """Slicing the elements' numbers tells where the values go."""
    size, part = math.prod(x.shape), Subscript.infer(Spec(x.shape, x.dtype), index=index).shape
    if is_empty(part):
        return x
    places = _subscript(g, g.reshape(g.arange(size), x.shape), index=index)
    flat = [g.reshape(each, [math.prod(part)]) for each in (places, g.expand(value, part))]
    return g.reshape(g("ScatterElements", g.reshape(x, [size]), *flat), x.shape)


def _place_slice(g: GraphBuilder, value: Wire, *, shape: Shape, index: Index) -> str:
    def start_of(entry: Any) -> Any:
        is_dense = isinstance(entry, tuple) and (entry[2] is None or is_same(entry[2], 1))
        return None if not is_dense else 0 if entry[0] is None else entry[0]

    starts = [start_of(entry) for entry in index]
    part = Subscript.infer(Spec(shape, value.dtype), index=index).shape
    if all(type(start) is int and start >= 0 for start in starts) and is_floating(value.dtype):
        starts += [0] * (len(shape) - len(starts))
        sides = [(n, whole - n - size) for n, whole, size in zip(starts, shape, part, strict=True)]
        return g.pad(value if is_same(value.shape, part) else g.expand(value, part), sides)
    zeros = Wire(g.full(shape, 0, value.dtype), Spec(shape, value.dtype))
    return _replace_slice(g, zeros, value, index=index)


def _coordinates(g: GraphBuilder, indices: tuple[Wire, ...]) -> tuple[str, Shape]:
    shape = broadcast_shape(*[index.shape for index in indices])
    columns = [g.along("Unsqueeze", g.expand(g.cast(x, INT64), shape), [-1]) for x in indices]
    return g("Concat", *columns, axis=-1), shape


def _take(g: GraphBuilder, x: Wire, *indices: Wire) -> str:
    if len(indices) == 1:
        return g("Gather", x, g.cast(indices[0], INT64))
    return g("GatherND", x, _coordinates(g, indices)[0])


def _put(g: GraphBuilder, x: Wire, value: Wire, *indices: Wire, **how: str) -> str:
    """Not by ScatterND, whose threads race in onnxruntime where a position is repeated."""
    leading, rest = x.shape[: len(indices)], x.shape[len(indices) :]
    rows, shape = g.cast(indices[0], INT64), indices[0].shape
    if len(indices) > 1:
        coordinates, shape = _coordinates(g, indices)
        rows = g("GatherND", g.reshape(g.arange(math.prod(leading)), leading), coordinates)
    if is_empty(part := (math.prod(shape), *rest)):
        return x
    places = g.expand(g.reshape(rows, part[:1] + (1,) * len(rest)), part)
    values = g.reshape(g.expand(value, shape + rest), part)
    flat = g.reshape(x, (math.prod(leading), *rest))
    return g.reshape(g("ScatterElements", flat, places, values, **how), x.shape)


def _scatter_add(g: GraphBuilder, value: Wire, *indices: Wire, shape: Shape) -> str:
    g.needs(16)
    zeros = Wire(g.full(shape, 0, value.dtype), Spec(shape, value.dtype))
    return _put(g, zeros, value, *indices, reduction="add")


def _counts(g: GraphBuilder, labels: str, ignore_index: int) -> str:
    return g("Not", g("Equal", labels, g.constant(ignore_index)))


def _pick_class(g: GraphBuilder, x: Wire, label: Wire, *, ignore_index: int | None) -> str:
    def picked(labels: str) -> str:
        column = g("GatherElements", x, g.along("Unsqueeze", labels, [1]), axis=1)
        return g.along("Squeeze", column, [1])

    labels = g.cast(label, INT64)
    if ignore_index is None:
        return picked(labels)
    counts = _counts(g, labels, ignore_index)
    values = picked(g("Where", counts, labels, g.constant(0)))
    return g("Where", counts, values, g.constant(0, x.dtype))


def _mean_class_loss(g: GraphBuilder, x: Wire, label: Wire, *, ignore_index: int) -> list[str]:
    def total(values: str) -> str:
        return g.along("ReduceSum", values, [0], keepdims=0)

    count = total(g.cast(_counts(g, g.cast(label, INT64), ignore_index), x.dtype))
    factor = g("Div", g.constant(-1, x.dtype), g("Max", count, g.constant(1, x.dtype)))
    terms = g("Mul", _pick_class(g, x, label, ignore_index=ignore_index), factor)
    return [total(terms), factor]


def _place_class(
    g: GraphBuilder, value: Wire, label: Wire, *, classes: int, ignore_index: Any
) -> str:
    labels, values = (g.along("Unsqueeze", x, [1]) for x in (g.cast(label, INT64), value))
    chosen = g("Equal", labels, g.arange(classes))
    if ignore_index is not None:
        chosen = g("And", chosen, _counts(g, labels, ignore_index))
    return g("Where", chosen, values, g.constant(0, value.dtype))


def _nonzero(g: GraphBuilder, x: Wire) -> str:
    rows = g("Transpose", g("NonZero", g.cast(x if x.shape else g.reshape(x, [1]), BOOL)))
    return rows if x.shape else g.slice(rows, 1, 0, 0, 1)


def _first(g: GraphBuilder, x: Wire, **_: Any) -> str:
    return x


RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["copy", "detach", "within_range"], _first),
    "replace_values": lambda g, x, new: new,
    "assign": lambda g, target, value: g.expand(value, target.shape),
    "broadcast": lambda g, x, *, shape: g.expand(x, shape),
    "reshape": lambda g, x, *, shape: g.reshape(x, shape),
    "transpose": lambda g, x, *, order: g("Transpose", x, perm=order) if order else x,
    "concat": lambda g, *parts, axis: g("Concat", *parts, axis=axis),
    "subscript": _subscript,
    "replace_slice": _replace_slice,
    "place_slice": _place_slice,
    "take": _take,
    "put": _put,
    "scatter_add": _scatter_add,
    "pick_class": _pick_class,
    "mean_class_loss": _mean_class_loss,
    "place_class": _place_class,
    "nonzero": _nonzero,
}
