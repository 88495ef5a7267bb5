"""`paddle._C_ops`: ops that published code calls directly, with Paddle's order of arguments.

The parameters have the names of the ops' attributes, by which `legacy_c_ops` passes them.
"""
# ruff: noqa: N803

from collections.abc import Sequence
from typing import Any

from imperative.core.errors import not_offered
from imperative.core.tensor import Tensor
from imperative.nn.functional.norm import paddle_spectral_norm
from imperative.ops import gathering, ordering
from imperative.vision import ops
from imperative.vision.ops.boxes import anchor_generator as anchor_generator
from imperative.vision.ops.suppression import multiclass_nms

__getattr__ = not_offered(
    "imperative._C_ops", lambda _: "Only the ops that model suites call are here; use a public one"
)

multiclass_nms3, spectral_norm = multiclass_nms, paddle_spectral_norm


def argsort(
    x: Tensor, axis: int = -1, descending: bool = False, stable: bool = False
) -> tuple[Tensor, Tensor]:
    order = ordering.argsort(x, axis, descending)
    return gathering.take_along_axis(x, order, axis), order


def box_coder(
    prior_box: Tensor,
    prior_box_var: Tensor | None,
    target_box: Tensor,
    code_type: str = "encode_center_size",
    box_normalized: bool = True,
    axis: int = 0,
    variance: Sequence[float] = (),
) -> Tensor:
    variances = (variance or None) if prior_box_var is None else prior_box_var
    return ops.box_coder(prior_box, variances, target_box, code_type, box_normalized, axis)


def prior_box(
    input: Tensor,
    image: Tensor,
    min_sizes: Sequence[float],
    max_sizes: Sequence[float] = (),
    aspect_ratios: Sequence[float] = (1.0,),
    variances: Sequence[float] = (0.1, 0.1, 0.2, 0.2),
    flip: bool = True,
    clip: bool = True,
    step_w: float = 0.0,
    step_h: float = 0.0,
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Tensor, Tensor]:
    boxes = min_sizes, max_sizes or None, aspect_ratios, variances, flip, clip
    return ops.prior_box(
        input, image, *boxes, (step_w, step_h), offset, min_max_aspect_ratios_order
    )


def matrix_nms(
    bboxes: Tensor,
    scores: Tensor,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float = 0.0,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
) -> tuple[Any, ...]:
    limits = score_threshold, post_threshold, nms_top_k, keep_top_k
    out, counts, index = ops.matrix_nms(
        bboxes, scores, *limits, use_gaussian, gaussian_sigma, background_label, normalized, True
    )
    return out, index, counts


def generate_proposals(
    scores: Tensor,
    bbox_deltas: Tensor,
    im_shape: Tensor,
    anchors: Tensor,
    variances: Tensor,
    pre_nms_topN: int,
    post_nms_topN: int,
    nms_thresh: float,
    min_size: float,
    eta: float,
    pixel_offset: bool = True,
) -> tuple[Any, ...]:
    limits = pre_nms_topN, post_nms_topN, nms_thresh, min_size, eta
    return ops.generate_proposals(
        scores, bbox_deltas, im_shape, anchors, variances, *limits, pixel_offset, True
    )


generate_proposals_v2 = generate_proposals


def distribute_fpn_proposals(
    fpn_rois: Tensor,
    rois_num: Tensor | None,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool = True,
) -> tuple[Any, ...]:
    levels = min_level, max_level, refer_level, refer_scale
    rois, order, counts = ops.distribute_fpn_proposals(fpn_rois, *levels, pixel_offset, rois_num)
    return rois, counts, order
