"""The regions that the first stage of Faster R-CNN proposes to the second."""

import math

from imperative.core.arguments import integer, number
from imperative.core.symbolic_sizes import maximum
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.ops.creation import zeros_like
from imperative.ops.gathering import coordinates
from imperative.ops.joining import concat
from imperative.ops.manipulation import permute, with_shape
from imperative.vision.ops.arguments import image_of_each, sizes_of
from imperative.vision.ops.boxes import centre_and_size, decoded
from imperative.vision.ops.suppression import suppress

_MOST_GROWTH = math.log(1000 / 16)  # of an anchor's side, as in Detectron


def generate_proposals(
    scores: Tensor,
    bbox_deltas: Tensor,
    img_size: Tensor,
    anchors: Tensor,
    variances: Tensor,
    pre_nms_top_n: int = 6000,
    post_nms_top_n: int = 1000,
    nms_thresh: float = 0.5,
    min_size: float = 0.1,
    eta: float = 1.0,
    pixel_offset: bool = False,
    return_rois_num: bool = False,
    name: str | None = None,
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Move the best anchors by their deltas, clip them, drop the small ones, and apply NMS.

    `scores` is `[N, A, H, W]`, `bbox_deltas` is `[N, A * 4, H, W]`, `anchors` and `variances` are
    `[H, W, A, 4]`, and `img_size` has each image's height and width. `min_size` counts as at least
    1. `eta` shrinks `nms_thresh` after each kept box, while it is over 0.5. With `pixel_offset`,
    boxes include their last pixel.

    Returns boxes `[R, 4]`, their scores `[R, 1]`, and how many each image has, or None. An image
    that would have none gets one box of zeros. Nothing has a gradient.
    """
    batch, kinds, height, width = sizes_of(scores, "scores", "N", "A", "H", "W")
    sizes_of(bbox_deltas, "bbox_deltas", batch, kinds * 4, height, width)
    sizes_of(img_size, "img_size", batch, 2)
    count, before = height * width * kinds, integer(pre_nms_top_n, "pre_nms_top_n")
    sizes_of(anchors := anchors.detach().flatten(0, -2), "the anchors' list", count, 4)
    sizes_of(variances := variances.detach().flatten(0, -2), "the variances' list", count, 4)
    scores = permute(scores.detach(), (0, 2, 3, 1)).flatten(1)
    scores, best = scores.topk(count - maximum(count - before, 0) if before > 0 else count)
    deltas = with_shape(permute(bbox_deltas.detach(), (0, 2, 3, 1)), (batch, count, 4))
    deltas = deltas.take_along_axis(best.unsqueeze(2), 1) * variances[best]
    deltas = concat([deltas[..., :2], deltas[..., 2:].clip(max=_MOST_GROWTH)], -1)
    extent = img_size.detach().astype(dtype_of(scores)).flip(1).unsqueeze(1)
    boxes = decoded(anchors[best], deltas, pixel_offset)
    boxes = boxes.minimum(extent.tile([2]) - int(pixel_offset)).clip(0)

    _, size = centre_and_size(boxes, pixel_offset)
    is_large = (size >= max(number(min_size, "min_size"), 1)).all(-1)
    spare = is_large.any(1, keepdim=True).where(-math.inf, zeros_like(scores[:, :1]))
    scores = concat([is_large.where(scores, -math.inf), spare], 1)
    boxes = concat([boxes, zeros_like(boxes[:, :1])], 1)
    suppresses, after = (
        number(nms_thresh, "nms_thresh") > 0,
        integer(post_nms_top_n, "post_nms_top_n"),
    )
    rows, _, kept, counts = suppress(
        boxes,
        scores.unsqueeze(1),
        max_iou=float(nms_thresh) if suppresses else math.inf,
        detections=after if suppresses and after > 0 else -1,
        eta=number(eta, "eta"),
        pixel_offset=bool(pixel_offset),
    )
    return boxes.flatten(0, 1)[rows], kept.unsqueeze(1), counts if return_rois_num else None


def distribute_fpn_proposals(
    fpn_rois: Tensor,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool = False,
    rois_num: Tensor | None = None,
    name: str | None = None,
) -> tuple[list[Tensor], Tensor, list[Tensor] | None]:
    """Share boxes `[R, 4]` among the levels of a feature pyramid, by their size.

    `level = floor(refer_level + log2(sqrt(area) / refer_scale)), within `min_level` to `max_level``

    Returns each level's boxes; the indices `[R, 1]` that put their concatenation back in order;
    and, if `rois_num` says how many boxes each image has, the same for each level.
    """
    sizes_of(boxes := fpn_rois.detach(), "fpn_rois", "R", 4)
    lowest = integer(min_level, "min_level")
    levels = range(lowest, integer(max_level, "max_level", minimum=lowest) + 1)
    _, size = centre_and_size(boxes, pixel_offset)
    side = (size >= int(pixel_offset)).all(1).where(size[:, 0] * size[:, 1], 0).sqrt()
    level = (side / number(refer_scale, "refer_scale", 0) + 1e-6).log2() + refer_level
    level = level.floor().clip(levels[0], levels[-1])
    restore = level.argsort(stable=True).argsort().astype("int32").unsqueeze(1)
    members, counts = [level == each for each in levels], None
    if rois_num is not None:
        images = image_of_each(boxes, rois_num, "rois_num")
        is_in = images == coordinates(boxes, shape_of(rois_num)[0], 0, 2).astype("int32")
        counts = [(is_in & each).sum(1).astype("int32") for each in members]
    return [boxes[each] for each in members], restore, counts
