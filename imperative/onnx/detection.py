"""The rules for the ops of object detection."""

import math
from collections.abc import Callable
from typing import Any

from imperative.core.dtypes import FLOAT32, INT32, INT64
from imperative.core.symbolic_sizes import is_same, maximum
from imperative.onnx.graph import GraphBuilder, NoFormError, Wire, is_empty


def _roi_align(
    g: GraphBuilder, x: Wire, boxes: Wire, images: Wire, *, size: tuple[int, int], samples: int
) -> str:
    g.needs(16)
    edges = g("Add", boxes, g.constant(0.5, x.dtype))  # ONNX has pixels' edges at whole numbers
    bins = {"output_height": size[0], "output_width": size[1], "sampling_ratio": samples}
    # onnxruntime would read outside images with no pixels.
    lacking = tuple(maximum(1 - n, 0) for n in x.shape[2:])
    padded = x if is_same(lacking, (0, 0)) else g.pad(x, [(0, n) for n in (0, 0, *lacking)])
    return g("RoiAlign", padded, edges, g.cast(images, INT64), **bins)


def _best(g: GraphBuilder, x: str, size: Any, most: int) -> tuple[list[str], Any]:
    """The largest of `size` along the last axis, their positions, and how many they are."""
    count = size if most < 0 else -maximum(-size, -most)
    return g.several("TopK", 2, x, g.size(count), axis=-1), count


def _scores_by_image(g: GraphBuilder, scores: Wire, counts: Wire, background: int) -> str:
    """As [images, classes, boxes], with -inf for the background and for other images' boxes."""
    (total, classes), sizes = scores.shape, g.along("Unsqueeze", g.cast(counts, INT64), [1, 2])
    ends, rows = g("CumSum", sizes, g.constant(0)), g.arange(total)
    is_own = g("Xor", g("Less", rows, ends), g("Less", rows, g("Sub", ends, sizes)))
    is_background = g("Equal", g.reshape(g.arange(classes), [classes, 1]), g.constant(background))
    table, never = g("Transpose", scores), g.constant(-math.inf, scores.dtype)
    counts_here = g("And", is_own, g("Not", g("Or", is_background, g("IsNaN", table))))
    return g("Where", counts_here, table, never)


def _nms(g: GraphBuilder, boxes: Wire, scores: Wire, counts: Wire, **how: Any) -> list[str]:
    """To NonMaxSuppression, each class of each image is an image with one class."""
    if how["decay"] != "hard" or how["pixel_offset"] or (how["eta"] < 1 and how["max_iou"] > 0.5):
        raise NoFormError("ONNX has only greedy NMS, of normalized boxes and at a fixed threshold")
    g.needs(12)
    (total, classes), (images,), never = scores.shape, counts.shape, -math.inf
    if is_empty([total, classes, how["candidates"], how["detections"]]):
        nothing = [g.constant([], spec.dtype) for spec in g.results[:3]]
        return [*nothing, g.full([images], 0, INT32)]
    table = _scores_by_image(g, scores, counts, how["background"])
    (entered, rows), each = _best(g, table, total, how["candidates"])
    groups, flat = images * classes, [images, classes * each]
    labels = g.expand(g.reshape(g.arange(classes), [classes, 1]), [images, classes, each])
    own = rows if is_same(boxes.shape[1], 1) else g("Add", g("Mul", rows, g.size(classes)), labels)
    listed = g.reshape(g.cast(boxes, FLOAT32), [total * boxes.shape[1], 4])
    starts, stops = (g.slice(listed, 1, i, i + 2, None) for i in (0, 2))
    listed = g("Concat", starts, g("Max", starts, stops), axis=1)  # ONNX would turn a box around
    selected = g(
        "NonMaxSuppression",
        g.reshape(g("Gather", listed, own), [groups, each, 4]),
        g.reshape(g.cast(entered, FLOAT32), [groups, 1, each]),
        g.size(each if how["detections"] < 0 else how["detections"]),
        g.constant([min(max(how["max_iou"], 0), 1)], FLOAT32),
        g.constant([how["min_score"]], FLOAT32),
    )
    entered = g.reshape(entered, [groups, 1, each])
    blank = g.full([groups, 1, each], never, scores.dtype)
    kept = g("ScatterND", blank, selected, g("GatherND", entered, selected))
    (best, places), count = _best(g, g.reshape(kept, flat), classes * each, how["detections"])
    found = [g("GatherElements", g.reshape(x, flat), places, axis=1) for x in (rows, labels)]
    found.append(best)
    if how["order"] != "score":
        by_row = g("Add", g("Mul", found[1], g.size(total)), found[0])
        keys = by_row if how["order"] == "row" else places
        _, order = g.several("TopK", 2, keys, g.size(count), axis=1, largest=0)
        found = [g("GatherElements", x, order, axis=1) for x in found]
    is_kept = g("Greater", found[2], g.constant(how["min_new_score"], scores.dtype))
    chosen = [g("Compress", x, g.reshape(is_kept, [images * count])) for x in found]
    return [*chosen, g.along("ReduceSum", g.cast(is_kept, INT32), [1], keepdims=0)]


RULES: dict[str, Callable[..., Any]] = {"roi_align": _roi_align, "nms": _nms}
