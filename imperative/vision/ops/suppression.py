"""Non-maximum suppression (NMS): of boxes that overlap, keeping the best."""

import math
from collections.abc import Sequence
from typing import Any

from imperative.core.arguments import integer, integers, number
from imperative.core.dispatch import apply_all
from imperative.core.errors import op_error
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.ops.arithmetic import as_float
from imperative.ops.creation import full, on_device_of, tensor_on_device_of
from imperative.ops.detection import Nms
from imperative.ops.gathering import coordinates
from imperative.ops.joining import concat
from imperative.ops.manipulation import permute
from imperative.vision.ops.arguments import sizes_of


def suppress(boxes: Tensor, scores: Tensor, **how: Any) -> tuple[Tensor, ...]:
    """`Nms` for boxes [N, M, 4] and scores [N, classes, M]. Rows count on through the batch."""
    batch, count, _ = shape_of(boxes)
    with on_device_of(boxes):
        counts = full([batch], count, "int64")
    listed = boxes.flatten(0, 1).unsqueeze(1), permute(scores, (0, 2, 1)).flatten(0, 1)
    return apply_all(Nms, (*listed, counts), how)


def nms(
    boxes: Tensor,
    iou_threshold: float = 0.3,
    scores: Tensor | None = None,
    category_idxs: Tensor | None = None,
    categories: Sequence[int] | None = None,
    top_k: int | None = None,
) -> Tensor:
    """The int64 indices of the boxes that overlap no better kept box by over `iou_threshold`.

    `boxes` is `[M, 4]`. They are ranked by `scores`, or else as they come, and at most `top_k` are
    returned, best first. With `category_idxs`, only boxes of one category suppress each other, and
    those that are not of the listed `categories` are dropped. So is one that scores NaN or -inf.

    >>> boxes = paddle.to_tensor([[0.0, 0, 4, 4], [0, 0, 4, 5], [6, 6, 8, 8]])
    >>> nms(boxes, 0.5, paddle.to_tensor([0.6, 0.9, 0.7])).tolist()
    [1, 2]
    """
    (count, _), boxes = sizes_of(boxes, "boxes", "M", 4), as_float(boxes)
    if scores is None:
        scores = -coordinates(boxes, count, 0, 1).astype(dtype_of(boxes))
    scores = as_float(scores)
    sizes_of(scores, "scores", count)
    if dtype_of(scores) != dtype_of(boxes):
        boxes, scores = boxes.astype("float64"), scores.astype("float64")
    scores = scores.unsqueeze(0)
    if category_idxs is not None:
        sizes_of(category_idxs, "category_idxs", count)
        if categories is None:
            raise op_error(ValueError, "with category_idxs, give the list of categories too")
        listed = sorted(set(integers(categories, "categories")))
        wanted = tensor_on_device_of(boxes, listed, dtype_of(category_idxs)).unsqueeze(1)
        scores = (category_idxs == wanted).where(scores, -math.inf)
    return suppress(
        boxes.unsqueeze(0),
        scores.unsqueeze(0),
        max_iou=number(iou_threshold, "iou_threshold"),
        detections=-1 if top_k is None else integer(top_k, "top_k", minimum=0),
    )[0]


def _settings(
    score_threshold: float, nms_top_k: int, keep_top_k: int, background: int, normalized: bool
) -> dict[str, Any]:
    return {
        "min_score": number(score_threshold, "score_threshold"),
        "candidates": integer(nms_top_k, "nms_top_k"),
        "detections": integer(keep_top_k, "keep_top_k"),
        "background": integer(background, "background_label"),
        "pixel_offset": not normalized,
    }


def _detections(boxes: Tensor, index: Tensor, classes: Tensor, scores: Tensor) -> list[Tensor]:
    """Rows of (class, score, x1, y1, x2, y2), and `index` as a column."""
    labels, chosen = classes.astype(dtype_of(scores)), boxes.detach().flatten(0, 1)[index]
    out = concat([labels.unsqueeze(1), scores.unsqueeze(1), chosen], 1)
    return [out, index.astype("int32").unsqueeze(1)]


def matrix_nms(
    bboxes: Tensor,
    scores: Tensor,
    score_threshold: float,
    post_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
    return_index: bool = False,
    return_rois_num: bool = True,
    name: str | None = None,
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """Matrix NMS, from SOLOv2: lower each box's score by its overlap with better ones of its class.

    `bboxes` is `[N, M, 4]` and `scores` is `[N, classes, M]`. Each class but the background enters
    its best `nms_top_k` above `score_threshold`. Each image keeps its best `keep_top_k` that are
    still above `post_threshold`. A limit of -1 is none. Unless `normalized`, boxes include their
    last pixel.

    Returns rows of `(class, score, x1, y1, x2, y2)`, how many each image has, and their indices
    among all N * M boxes. The last two are None unless asked for.
    """
    batch, count, _ = sizes_of(bboxes, "bboxes", "N", "M", 4)
    sizes_of(scores, "scores", batch, "classes", count)
    *found, counts = suppress(
        bboxes,
        scores,
        decay="gaussian" if use_gaussian else "linear",
        sigma=number(gaussian_sigma, "gaussian_sigma", 0),
        min_new_score=number(post_threshold, "post_threshold"),
        **_settings(score_threshold, nms_top_k, keep_top_k, background_label, normalized),
    )
    out, index = _detections(bboxes, *found)
    return out, counts if return_rois_num else None, index if return_index else None


def multiclass_nms(
    bboxes: Tensor,
    scores: Tensor,
    rois_num: Tensor | None = None,
    score_threshold: float = 0.0,
    nms_top_k: int = -1,
    keep_top_k: int = -1,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = 0,
) -> tuple[Tensor, ...]:
    """Greedy NMS for each class, with the arguments of `matrix_nms`. Results are ordered by class.

    With `rois_num` boxes to each image, classes may have their own: `bboxes` [M, classes, 4] and
    `scores` [M, classes]. Returns the detections, their indices, and how many each image has.
    """
    how = _settings(score_threshold, nms_top_k, keep_top_k, background_label, normalized)
    how |= {"max_iou": number(nms_threshold, "nms_threshold"), "eta": number(nms_eta, "nms_eta")}
    how["empty_iou"] = 1.0  # Paddle drops such boxes here, and keeps them in `nms`
    first, second, _ = sizes_of(bboxes, "bboxes", "N", "M", 4)
    if scores.ndim == 2 and rois_num is not None:
        sizes_of(scores, "scores", first, second)
        sizes_of(rois_num, "rois_num", "N")
        inputs = bboxes, scores, rois_num
        rows, classes, best, counts = apply_all(Nms, inputs, how | {"order": "row"})
        rows = rows * second + classes
    else:
        sizes_of(scores, "scores", first, "classes", second)
        rows, classes, best, counts = suppress(bboxes, scores, order="class", **how)
    return *_detections(bboxes, rows, classes, best), counts
