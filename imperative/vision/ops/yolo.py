"""The head of YOLOv3, after Redmon and Farhadi, 2018."""

from collections.abc import Sequence

from imperative.core.arguments import integer, integers, number
from imperative.core.errors import op_error
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.nn import functional as F
from imperative.ops.creation import ones_like, tensor_on_device_of
from imperative.ops.gathering import coordinates, put_along_axis
from imperative.ops.joining import concat
from imperative.ops.manipulation import permute, with_shape
from imperative.vision.ops.arguments import sizes_of
from imperative.vision.ops.boxes import cells_of, corners, extent_of


def _anchor_sizes(x: Tensor, anchors: Sequence[int], downsample_ratio: int) -> Tensor:
    """[A, 2], as fractions of the network's input."""
    sizes_of(x, "x", "N", "C", "H", "W")
    sides = [number(side, "anchors", 0) for side in anchors]
    if not sides or len(sides) % 2:
        raise op_error(ValueError, f"anchors must be widths and heights in turn, got {anchors}")
    pixels = extent_of(x, x) * integer(downsample_ratio, "downsample_ratio", minimum=1)
    return tensor_on_device_of(x, sides, dtype_of(x)).reshape([-1, 2]) / pixels


def _predictions(x: Tensor, anchors: int, class_num: int) -> Tensor:
    """[N, A, H, W, 5 + classes]: a box, its objectness, and its classes."""
    fields = 5 + integer(class_num, "class_num", minimum=1)
    batch, _, height, width = sizes_of(x, "x", "N", anchors * fields, "H", "W")
    return permute(with_shape(x, (batch, anchors, fields, height, width)), (0, 1, 3, 4, 2))


def _boxes(x: Tensor, predictions: Tensor, sizes: Tensor, scale_x_y: float) -> Tensor:
    """[N, A * H * W, 4], as fractions of the image."""
    scale = number(scale_x_y, "scale_x_y")
    within_cell = F.sigmoid(predictions[..., :2]) * scale - (scale - 1) / 2
    centre = (cells_of(x) + within_cell) / extent_of(x, x)
    return corners(centre, predictions[..., 2:4].exp() * sizes[:, None, None]).flatten(1, 3)


def yolo_box(
    x: Tensor,
    img_size: Tensor,
    anchors: Sequence[int],
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool = True,
    name: str | None = None,
    scale_x_y: float = 1.0,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> tuple[Tensor, Tensor]:
    """Decode a YOLOv3 head into boxes `[N, A * H * W, 4]` and scores `[N, A * H * W, class_num]`.

    x is `[N, A * (5 + class_num), H, W]`, for the A widths and heights in `anchors`. Boxes are in
    pixels of `img_size`, which has each image's height and width. Where the objectness is under
    `conf_thresh`, box and scores are 0. With `iou_aware`, x starts with A more channels that
    predict the IoU, whose share in the objectness is `iou_aware_factor`. Nothing has a gradient.
    """
    sizes = _anchor_sizes(x := x.detach(), anchors, downsample_ratio)
    count = shape_of(sizes)[0]
    sizes_of(img_size, "img_size", shape_of(x)[0], 2)
    predictions = _predictions(x[:, count:] if iou_aware else x, count, class_num)
    confidence = F.sigmoid(predictions[..., 4])
    if iou_aware:
        share = number(iou_aware_factor, "iou_aware_factor", 0, 1)
        confidence = confidence ** (1 - share) * F.sigmoid(x[:, :count]) ** share
    confidence = confidence.flatten(1).unsqueeze(2)
    extent = img_size.detach().astype(dtype_of(x)).flip(1).unsqueeze(1)
    boxes = _boxes(x, predictions, sizes, scale_x_y) * extent.tile([2])
    if clip_bbox:
        boxes = concat([boxes[..., :2].clip(0), boxes[..., 2:].minimum(extent - 1)], -1)
    scores = F.sigmoid(predictions[..., 5:]).flatten(1, 3) * confidence
    is_faint = confidence < number(conf_thresh, "conf_thresh")
    return is_faint.where(0, boxes), is_faint.where(0, scores)


def _iou(a: Tensor, b: Tensor) -> Tensor:
    """Of boxes that broadcast."""

    def area(low: Tensor, high: Tensor) -> Tensor:
        sides = (high - low).clip(0)
        return sides[..., 0] * sides[..., 1]

    shared = area(a[..., :2].maximum(b[..., :2]), a[..., 2:].minimum(b[..., 2:]))
    return shared / (area(a[..., :2], a[..., 2:]) + area(b[..., :2], b[..., 2:]) - shared)


def _cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits, targets, reduction="none")


def yolo_loss(
    x: Tensor,
    gt_box: Tensor,
    gt_label: Tensor,
    anchors: Sequence[int],
    anchor_mask: Sequence[int],
    class_num: int,
    ignore_thresh: float,
    downsample_ratio: int,
    gt_score: Tensor | None = None,
    use_label_smooth: bool = True,
    name: str | None = None,
    scale_x_y: float = 1.0,
) -> Tensor:
    """The loss of one YOLOv3 head for each image: location, class and objectness, summed.

    x is as for `yolo_box`, with the anchors that `anchor_mask` picks. `gt_box` is `[N, B, 4]` and
    has centres and sizes as fractions of the image; a box of no size is padding. `gt_label` and the
    weights `gt_score` are `[N, B]`. A true box is learnt in its centre's cell, by the anchor
    nearest in shape, if this head has that one. Every other prediction learns that it is no object,
    unless its IoU with a true box is over `ignore_thresh`. Only x gets a gradient.
    """
    sizes, dtype = _anchor_sizes(x, anchors, downsample_ratio), dtype_of(x)
    mask, (batch, _, height, width) = integers(anchor_mask, "anchor_mask", 0), shape_of(x)
    if not mask or max(mask) >= shape_of(sizes)[0]:
        raise op_error(ValueError, f"anchor_mask {mask} must pick among {len(sizes)} anchors")
    _, count, _ = sizes_of(gt_box, "gt_box", batch, "B", 4)
    sizes_of(gt_label, "gt_label", batch, count)
    weight = ones_like(gt_label, dtype) if gt_score is None else gt_score.detach().astype(dtype)
    sizes_of(weight, "gt_score", batch, count)
    predictions, picked = _predictions(x, len(mask), class_num), tensor_on_device_of(x, mask)
    truth = gt_box.detach().astype(dtype)
    is_real = (truth[..., 2:] >= 1e-6).all(-1)
    truth = is_real.unsqueeze(2).where(truth, 0.5)  # so that padding makes no NaN
    centre, size = truth[..., :2], truth[..., 2:]

    # Which prediction answers for each true box.
    nearest = _iou(corners(size * 0, size).unsqueeze(2), corners(sizes * 0, sizes)).argmax(-1)
    matches = nearest.unsqueeze(2) == picked
    is_own, extent = is_real & matches.any(-1), extent_of(x, x)
    cell = (centre * extent).floor().clip(0).minimum(extent - 1)
    column, row = cell.astype("int64").unbind(-1)
    anchor = matches.astype("int64").argmax(-1)
    chosen = predictions[coordinates(x, batch, 0, 2), anchor, row, column]

    location = _cross_entropy(chosen[..., :2], centre * extent - cell)
    location = location + (chosen[..., 2:4] - (size / sizes[nearest]).log()).abs()
    smoothing = min(1 / class_num, 1 / 40) if use_label_smooth else 0
    labels = F.one_hot(is_own.where(gt_label, 0), class_num).astype(dtype)
    classes = _cross_entropy(chosen[..., 5:], labels * (1 - 2 * smoothing) + smoothing)
    each = location.sum(-1) * (2 - size[..., 0] * size[..., 1]) + classes.sum(-1)

    # A prediction's objectness has its true box's weight, or -1 to be ignored, or 0 for no object.
    boxes = _boxes(x, predictions.detach(), sizes[picked], scale_x_y)
    overlaps = _iou(boxes.unsqueeze(2), corners(centre, size).unsqueeze(1))
    is_near = (overlaps > number(ignore_thresh, "ignore_thresh")) & is_real.unsqueeze(1)
    marks = -is_near.any(-1).astype(dtype)
    spare = shape_of(marks)[1]  # a last place, for the boxes of other heads
    places = is_own.where((anchor * height + row) * width + column, spare)
    marks = put_along_axis(concat([marks, marks[:, :1]], 1), places, weight, 1)[:, :-1]
    logits, is_object = predictions[..., 4].flatten(1), marks > 1e-5
    objectness = _cross_entropy(logits, is_object.astype(dtype))
    objectness = objectness * is_object.where(marks, (marks > -0.5).astype(dtype))
    return is_own.where(each * weight, 0).sum(1) + objectness.sum(1)
