"""The primitives of object detection. `vision.ops` has the functions that are made of them.

A box is (x1, y1, x2, y2). The kernels stay within the images whatever the boxes hold.
"""

import math
from typing import Any, Literal

from imperative.core.dispatch import apply
from imperative.core.dtypes import INT32, INT64
from imperative.core.errors import op_error
from imperative.core.op import Op, Spec, common_float, expect_shape
from imperative.core.schema import Margin, Pair, Rank1, Rank2, Rank3, Rank4, Shape
from imperative.core.tensor import Tensor


def _expect_regions(x: Spec, boxes: Spec, images: Spec) -> None:
    common_float(x, boxes)
    expect_shape(boxes, "boxes", (*images.shape, 4))
    if images.dtype != INT32:
        raise op_error(TypeError, f"each box's image must be an int32, got {images}")
    if type(count := math.prod(x.shape)) is int and count >= 2**31:
        raise op_error(ValueError, f"the images {x} are too large; pool a few at a time")


class RoiAlign(Op):
    """Cuts each box into `size` bins, and averages a grid of bilinear samples in each.

    Pixels' centres are at whole numbers. A bin has `samples` along each side, or with 0 as many as
    it is pixels long. A sample more than a pixel off the image is 0; a nearer one reads the edge.
    """

    def infer(x: Rank4, boxes: Rank2, images: Rank1, *, size: Pair, samples: Margin) -> Spec:
        _expect_regions(x, boxes, images)
        return Spec((boxes.shape[0], x.shape[1], *size), x.dtype)

    def grad_x(dout: Tensor, boxes: Tensor, images: Tensor, x_spec: Spec, samples: int) -> Tensor:
        return apply(RoiAlignGrad, dout, boxes, images, shape=x_spec.shape, samples=samples)


class RoiAlignGrad(Op, savable=False):
    def infer(y: Spec, boxes: Spec, images: Spec, *, shape: Shape, samples: Margin) -> Spec:
        expect_shape(y, "the output's gradient", (boxes.shape[0], shape[1], *y.shape[2:]))
        return Spec(shape, common_float(y, boxes))

    def grad_y(dout: Tensor, boxes: Tensor, images: Tensor, y_spec: Spec, samples: int) -> Tensor:
        return apply(RoiAlign, dout, boxes, images, size=y_spec.shape[2:], samples=samples)


class RoiArgmax(Op):
    """Where each channel is first largest among the pixels x1 <= x < x2, y1 <= y < y2 of a box.

    The position counts elements of x as [N, H, W, C], and is -1 for a box with no pixels.
    """

    def infer(x: Rank4, boxes: Rank2, images: Rank1) -> Spec:
        _expect_regions(x, boxes, images)
        return Spec((boxes.shape[0], x.shape[1]), INT32)


class Nms(Op):
    """Non-maximum suppression, within each class of each image.

    `scores` is [M, classes], `boxes` is [M, classes or 1, 4], and `counts` says how many of the M
    each image has. `kernels_cpu/nms.py` explains the attributes. It gives the row, class and score
    of each detection, and how many each image has.
    """

    outputs = "rows", "classes", "new_scores", "new_counts"
    auxiliary = ("new_scores",)
    on_host = True

    def infer(
        boxes: Rank3,
        scores: Rank2,
        counts: Rank1,
        *,
        decay: Literal["hard", "linear", "gaussian"] = "hard",
        order: Literal["score", "class", "row"] = "score",
        background: int = -1,
        min_score: float = -math.inf,
        min_new_score: float = -math.inf,
        candidates: int = -1,
        detections: int = -1,
        max_iou: float = 1.0,
        eta: float = 1.0,
        sigma: float = 2.0,
        pixel_offset: bool = False,
        empty_iou: float = 0.0,
    ) -> Any:
        if boxes.shape[1] != 1:
            expect_shape(boxes, "boxes", (*scores.shape, 4))
        expect_shape(boxes, "boxes", (scores.shape[0], boxes.shape[1], 4))
        if counts.dtype.kind != "i":
            raise op_error(TypeError, f"the numbers of boxes must be integers, got {counts}")
        index, found = Spec((-1,), INT64), Spec((-1,), common_float(boxes, scores))
        return index, index, found, Spec(counts.shape, INT32)
