"""The rules for the ops of object detection."""

from collections.abc import Callable
from typing import Any

from imperative.core.dtypes import INT64
from imperative.core.symbolic_sizes import is_same, maximum
from imperative.onnx.graph import GraphBuilder, Wire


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


RULES: dict[str, Callable[..., Any]] = {"roi_align": _roi_align}
