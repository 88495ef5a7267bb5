"""The rules by which the detection ops in Paddle's saved models become this package's functions."""

from typing import Any

from imperative.core.symbolic_sizes import presumed
from imperative.core.tensor import Tensor, shape_of
from imperative.ops.creation import full
from imperative.static.importer.rules.registry import few, rule
from imperative.vision.ops import boxes, proposals, regions, suppression
from imperative.vision.ops.deformable import deform_conv2d
from imperative.vision.ops.yolo import yolo_box

rule("yolo_box", outputs="Boxes Scores")(yolo_box)
rule(
    "multiclass_nms3",
    legacy="multiclass_nms multiclass_nms2",
    outputs="Out Index NmsRoisNum",
)(suppression.multiclass_nms)


@rule("matrix_nms", outputs="Out Index RoisNum")
def _matrix_nms(
    bboxes: Tensor,
    scores: Tensor,
    *,
    score_threshold: float,
    post_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    use_gaussian: bool,
    gaussian_sigma: float,
    background_label: int,
    normalized: bool,
) -> tuple[Tensor | None, ...]:
    limits = score_threshold, post_threshold, nms_top_k, keep_top_k
    how = use_gaussian, gaussian_sigma, background_label, normalized
    out, counts, index = suppression.matrix_nms(bboxes, scores, *limits, *how, return_index=True)
    return out, index, counts


rule("nms", iou_threshold="threshold")(suppression.nms)


@rule("prior_box", outputs="Boxes Variances")
def _prior_box(
    input: Tensor,
    image: Tensor,
    *,
    min_sizes: list[float],
    max_sizes: Any = None,
    aspect_ratios: list[float],
    variances: list[float],
    flip: bool,
    clip: bool,
    step_w: float,
    step_h: float,
    offset: float,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Tensor, ...]:
    sizes: Any = min_sizes, max_sizes or None, aspect_ratios, variances
    how: Any = flip, clip, (step_w, step_h), offset, min_max_aspect_ratios_order
    return boxes.prior_box(input, image, *sizes, *how)


rule(legacy="anchor_generator", outputs="Anchors Variances")(boxes.anchor_generator)


@rule("box_coder")
def _box_coder(
    prior_box: Tensor,
    prior_box_var: Tensor | None = None,
    target_box: Any = None,
    *,
    code_type: str,
    box_normalized: bool,
    axis: int = 0,
    variance: Any = None,
) -> Tensor:
    spread = variance or None if prior_box_var is None else prior_box_var
    return boxes.box_coder(prior_box, spread, target_box, code_type, box_normalized, axis)


def _counts(x: Tensor, rois: Tensor, rois_num: Tensor | None) -> Tensor:
    """Without them, Paddle would read levels of detail, so the boxes must be of one image."""
    if rois_num is None and not presumed(shape_of(x)[0], "==", 1):
        raise ValueError("it has no RoisNum to tell which of several images a box is of")
    return full([1], shape_of(rois)[0], "int32") if rois_num is None else rois_num


@rule("roi_align")
def _roi_align(
    x: Tensor,
    rois: Tensor,
    rois_num: Tensor | None = None,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool = False,
) -> Tensor:
    size, counts = (pooled_height, pooled_width), _counts(x, rois, rois_num)
    return regions.roi_align(x, rois, counts, size, spatial_scale, sampling_ratio, aligned)


@rule("roi_pool")
def _roi_pool(
    x: Tensor,
    rois: Tensor,
    rois_num: Tensor | None = None,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
) -> Tensor:
    size = pooled_height, pooled_width
    return regions.roi_pool(x, rois, _counts(x, rois, rois_num), size, spatial_scale)


@rule(
    pir="generate_proposals",
    legacy="generate_proposals_v2",
    outputs="RpnRois RpnRoiProbs RpnRoisNum",
)
def _generate_proposals(
    scores: Tensor,
    bbox_deltas: Tensor,
    im_shape: Tensor,
    anchors: Tensor,
    variances: Tensor,
    *,
    pre_nms_top_n: int,
    post_nms_top_n: int,
    nms_thresh: float,
    min_size: float,
    eta: float,
    pixel_offset: bool = True,
) -> Any:
    inputs: Any = scores, bbox_deltas, im_shape, anchors, variances
    how: Any = pre_nms_top_n, post_nms_top_n, nms_thresh, min_size, eta, pixel_offset, True
    return proposals.generate_proposals(*inputs, *how)


@rule("distribute_fpn_proposals", outputs="MultiFpnRois MultiLevelRoIsNum RestoreIndex")
def _distribute_fpn_proposals(
    fpn_rois: Tensor,
    rois_num: Tensor | None = None,
    *,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool = True,
) -> tuple[Any, ...]:
    few(max_level - min_level, "levels")
    rois, order, counts = proposals.distribute_fpn_proposals(
        fpn_rois, min_level, max_level, refer_level, refer_scale, pixel_offset, rois_num
    )
    return rois, counts, order


@rule("deformable_conv", legacy="deformable_conv_v1", ignores="im2col_step")
def _deformable_conv(
    input: Tensor,
    offset: Tensor,
    filter: Tensor,
    mask: Tensor | None = None,
    *,
    strides: list[int],
    paddings: list[int],
    dilations: list[int],
    deformable_groups: int,
    groups: int,
) -> Tensor:
    how = strides, paddings, dilations, deformable_groups, groups
    return deform_conv2d(input, offset, filter, None, *how, mask)
