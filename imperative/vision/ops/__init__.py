"""The ops of object detection, and reading images. A box is `(x1, y1, x2, y2)`."""

from imperative.core.errors import not_offered as _not_offered
from imperative.static.importer import rules as _rules
from imperative.vision.ops.blocks import ConvNormActivation
from imperative.vision.ops.boxes import box_coder, prior_box
from imperative.vision.ops.deformable import DeformConv2D, deform_conv2d
from imperative.vision.ops.files import decode_jpeg, read_file
from imperative.vision.ops.proposals import distribute_fpn_proposals, generate_proposals
from imperative.vision.ops.regions import (
    PSRoIPool,
    RoIAlign,
    RoIPool,
    psroi_pool,
    roi_align,
    roi_pool,
)
from imperative.vision.ops.suppression import matrix_nms, nms
from imperative.vision.ops.yolo import yolo_box, yolo_loss

__all__ = [
    "ConvNormActivation", "DeformConv2D", "PSRoIPool", "RoIAlign", "RoIPool", "box_coder",
    "decode_jpeg", "deform_conv2d", "distribute_fpn_proposals", "generate_proposals", "matrix_nms",
    "nms", "prior_box", "psroi_pool", "read_file", "roi_align", "roi_pool", "yolo_box", "yolo_loss",
]  # fmt: skip
__getattr__ = _not_offered(__name__)
_rules.MODULES.append(f"{__name__}.importing")
