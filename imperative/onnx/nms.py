"""The rule for non-maximum suppression.

Each class of each image gets a row of as many candidates as any other, in which -inf marks the
places that are empty. Only the last step drops those.
"""

import math
from collections.abc import Callable
from typing import Any

from imperative.core.dtypes import FLOAT32, INT32, INT64
from imperative.core.symbolic_sizes import is_same, maximum, symbol
from imperative.onnx.graph import GraphBuilder, NoFormError, Wire


def _limited(size: Any, limit: int) -> Any:
    return size if limit < 0 else size - maximum(size - limit, 0)


def _above(g: GraphBuilder, scores: str, least: float, dtype: Any) -> str:
    is_above = g("Greater", scores, g.constant(least, dtype))
    return g("Where", is_above, scores, g.constant(-math.inf, dtype))


def _candidates(
    g: GraphBuilder, scores: Wire, counts: Wire, background: int, min_score: float, most: int
) -> tuple[str, str, Any]:
    """The best scores and their rows, both [images, classes, candidates], and that last size."""
    (total, classes), images, numbers = scores.shape, counts.shape[0], g.cast(counts, INT64)
    longest: Any = symbol(g.fresh("longest"), None)
    g.define(longest, g.along("ReduceMax", g.pad(numbers, [(0, 1)]), [0]))
    starts = g.reshape(g("CumSum", numbers, g.constant(0), exclusive=1), (images, 1, 1))
    places, labels = g.arange(longest), g.reshape(g.arange(classes), (classes, 1))
    is_there = g("Less", places, g.reshape(numbers, (images, 1, 1)))
    is_there = g("And", is_there, g("Not", g("Equal", labels, g.constant(background))))
    spare = g.constant(total)  # a row of -inf
    rows = g("Where", is_there, g("Add", starts, places), spare)
    padded = g.pad(scores, [(0, 1), (0, 0)], g.constant(-math.inf, scores.dtype))
    elements = g("Add", g("Mul", rows, g.constant(classes)), labels)
    listed = g("Gather", g.reshape(padded, ((total + 1) * classes,)), elements)
    count = _limited(longest, most)
    best, chosen = g.several("TopK", 2, _above(g, listed, min_score, scores.dtype), g.size(count))
    return best, g("GatherElements", rows, chosen, axis=2), count


def _greedy(g: GraphBuilder, boxes: str, scores: str, shape: Any, most: int, max_iou: float) -> str:
    lists, count = shape[0] * shape[1], shape[2]
    scores, nothing = g.reshape(scores, (lists, 1, count)), g.constant([-math.inf], FLOAT32)
    limits = g.size(count if most < 0 else most), g.constant([max_iou], FLOAT32), nothing
    kept = g("NonMaxSuppression", g.reshape(boxes, (lists, count, 4)), scores, *limits)
    new = g("ScatterND", g.expand(nothing, (lists, 1, count)), kept, g("GatherND", scores, kept))
    return g.reshape(new, shape)


def _suppressed(g: GraphBuilder, boxes: str, scores: str, shape: Any, how: dict[str, Any]) -> str:
    """The node would turn round a box whose corners are swapped, so such a box gets no area."""
    zero, offset = g.constant(0, FLOAT32), float(how["pixel_offset"])
    low, high = (g.slice(boxes, 3, start, start + 2, 1) for start in (0, 2))
    is_ordered = g.cast(g("Or", g("Less", low, high), g("Equal", low, high)), FLOAT32)
    is_box = g("Greater", g.along("ReduceMin", is_ordered, [3]), zero)
    corners = g("Where", is_box, g("Add", boxes, g.constant([0, 0, offset, offset], FLOAT32)), zero)
    if offset or how["empty_iou"] <= how["max_iou"]:
        return _greedy(g, corners, scores, shape, how["detections"], how["max_iou"])
    # Boxes with no area suppress each other if they touch. Grown by a last bit, those overlap.
    is_flat = g("Equal", g.along("ReduceMin", g("Sub", high, low), [3], keepdims=0), zero)
    bit = g(
        "Add", g("Mul", g("Abs", high), g.constant(2**-23, FLOAT32)), g.constant(1e-12, FLOAT32)
    )
    grown, nothing = g("Concat", low, g("Add", high, bit), axis=3), g.constant(-math.inf, FLOAT32)
    usual, flat = g("Where", is_flat, nothing, scores), g("Where", is_flat, scores, nothing)
    return g(
        "Max",
        _greedy(g, corners, usual, shape, how["detections"], how["max_iou"]),
        _greedy(g, grown, flat, shape, how["detections"], 0),
    )


def _decays(g: GraphBuilder, boxes: str, count: Any, offset: float, sigma: float | None) -> str:
    """Matrix NMS's factor for each box. In the tables, the better box of a pair has axis 2."""
    zero, one, extra = (g.constant(number, FLOAT32) for number in (0, 1, offset))

    def paired(x: str) -> tuple[str, str]:
        return g.along("Unsqueeze", x, [3]), g.along("Unsqueeze", x, [2])

    def area(sides: list[str]) -> str:
        return g("Mul", *(g("Add", side, extra) for side in sides))

    edges = [g("Gather", boxes, g.constant(i), axis=3) for i in range(4)]
    own = area([g("Sub", edges[i + 2], edges[i]) for i in (0, 1)])
    sides = [g("Sub", g("Min", *paired(edges[i + 2])), g("Max", *paired(edges[i]))) for i in (0, 1)]
    shared, ranks = area(sides), g.arange(count)
    union = g("Sub", g("Add", *paired(own)), shared)
    iou = g("Div", shared, union)
    is_unrelated = g("Or", g("Less", g("Min", *sides), zero), g("Equal", union, zero))
    is_pair = g("And", g("Less", g.reshape(ranks, (count, 1)), ranks), g("Greater", iou, zero))
    iou = g("Where", g("And", is_pair, g("Not", is_unrelated)), iou, zero)
    worst, _ = paired(g.along("ReduceMax", iou, [2], keepdims=0))
    if sigma is None:
        factors = g("Div", g("Sub", one, iou), g("Sub", one, worst))
    else:
        gap = g("Sub", g("Mul", worst, worst), g("Mul", iou, iou))
        factors = g("Exp", g("Mul", gap, g.constant(sigma, FLOAT32)))
    return g.along("ReduceMin", g("Where", g("Greater", iou, worst), factors, one), [2], keepdims=0)


def _detections(
    g: GraphBuilder, rows: str, scores: str, shape: Any, total: Any, most: int, order: str
) -> list[str]:
    """Each image's best, as the op's outputs."""
    images, width = shape[0], shape[1] * shape[2]
    count = g.size(_limited(width, most))
    best, places = g.several("TopK", 2, g.reshape(scores, (images, width)), count)
    rows = g("GatherElements", g.reshape(rows, (images, width)), places, axis=1)
    columns = [rows, g("Div", places, g.constant(maximum(shape[2], 1))), best]
    if order != "score":
        by_row = g("Add", g("Mul", columns[1], g.constant(total + 1)), rows)
        _, moved = g.several("TopK", 2, by_row if order == "row" else places, count, largest=0)
        columns = [g("GatherElements", column, moved, axis=1) for column in columns]
    is_kept = g("Greater", columns[2], g.constant(-math.inf, FLOAT32))
    counts = g.along("ReduceSum", g.cast(is_kept, INT32), [1], keepdims=0)
    mask = g.reshape(is_kept, (images * _limited(width, most),))
    return [*(g("Compress", column, mask) for column in columns), counts]


def _nms(g: GraphBuilder, boxes: Wire, scores: Wire, counts: Wire, **how: Any) -> list[str]:
    if scores.dtype != FLOAT32 or (how["decay"] == "hard" and how["eta"] < 1):
        raise NoFormError("it needs float32, and a threshold that does not adapt")
    limits = how["background"], how["min_score"], how["candidates"]
    best, rows, count = _candidates(g, scores, counts, *limits)
    total, classes = scores.shape
    shape, sets = (counts.shape[0], classes, count), boxes.shape[1]
    numbers = g("Mul", rows, g.constant(sets))
    if not is_same(sets, 1):
        labels = g.reshape(g.arange(classes), (classes, 1))
        numbers = g("Add", numbers, g("Mod", labels, g.constant(sets)))
    listed = g.reshape(g.pad(boxes, [(0, 1), (0, 0), (0, 0)]), ((total + 1) * sets, 4))
    corners = g("Gather", listed, numbers)
    if how["decay"] == "hard":
        new = _suppressed(g, corners, best, shape, how)
    else:
        sigma = how["sigma"] if how["decay"] == "gaussian" else None
        new = g("Mul", best, _decays(g, corners, count, float(how["pixel_offset"]), sigma))
    new = _above(g, new, how["min_new_score"], FLOAT32)
    return _detections(g, rows, new, shape, total, how["detections"], how["order"])


RULES: dict[str, Callable[..., Any]] = {"nms": _nms}
