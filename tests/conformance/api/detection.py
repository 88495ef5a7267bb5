"""`vision.ops`."""

import numpy as np
from support.api_table import Between, Row

import imperative as paddle

ops = paddle.vision.ops
random = np.random.RandomState(0)


def uniform(*shape, low=0, high=1):
    return random.uniform(low, high, shape).astype("float32")


def boxes(*shape, span=10, least=2, most=8):
    corner = uniform(*shape, 2, high=span)
    return np.concatenate([corner, corner + uniform(*shape, 2, low=least, high=most)], -1)


def constant(id, function, inputs, **options):
    return Row(id, function, inputs, differentiable=False, **options)


def pooled(id, function, *arguments, **options):
    """Boxes get no gradient, so they are no inputs of the row."""
    regions = ROIS, np.int32([1, 3])
    return Row(
        id,
        lambda x: function(x, *map(paddle.to_tensor, regions), *arguments, **options),
        [(2, 4, 5, 6)],
    )


def yolo_loss(x, *arguments, boxes=None, scores=None, **options):
    truth, scores = (
        map(paddle.to_tensor, (TRUTH if boxes is None else boxes, LABELS)),
        None if scores is None else paddle.to_tensor(scores),
    )
    return ops.yolo_loss(x, *truth, ANCHORS, *arguments, gt_score=scores, **options)


def given(results):
    return [x for x in results if x is not None]


def multiclass_nms(*arguments):
    if paddle.__name__ == "paddle":
        return paddle._C_ops.multiclass_nms3(*arguments)
    return ops.suppression.multiclass_nms(*arguments)


def anchor_generator(x, **options):
    if paddle.__name__ == "paddle":
        return paddle._legacy_C_ops.anchor_generator(x, *sum(options.items(), ()))
    return ops.boxes.anchor_generator(x, **options)


# Within the image, over its edges, and wholly outside.
ROIS = np.float32([[1.2, 0.6, 9.1, 7.5], [-3, -4.4, 5, 6.5], [6.3, 4, 17, 15], [30, 30, 35, 36]])
FLAT = np.float32([[1, 1, 1, 3], [1, 2, 1, 4], [0, 0, 2, 2], [5, 5, 5, 5]])
DETECTIONS = [boxes(2, 12), uniform(2, 3, 12)]
SCORED = [boxes(20), uniform(20), random.randint(0, 3, 20)]
RPN = [uniform(2, 2, 3, 4), uniform(2, 8, 3, 4, low=-1), np.float32([[14, 12], [9, 16]])]
RPN += [boxes(3, 4, 2), uniform(3, 4, 2, 4)]
MAPS = [uniform(1, 1, 2, 3), uniform(1, 3, 20, 36)]
YOLO = [uniform(2, 16, 3, 3, low=-2, high=2), np.int32([[40, 60], [50, 30]])]
TRUTH = np.concatenate([uniform(2, 5, 2), uniform(2, 5, 2, low=0.1, high=0.7)], -1)
TRUTH[..., :2] = (TRUTH[..., :2] + np.array([[0, 0], [2, 0], [1, 1], [0, 2], [2, 1]])) / 3
TRUTH[0, 3:] = 0  # padding
LABELS, WEIGHTS = random.randint(0, 3, (2, 5)).astype("int32"), uniform(2, 5)
ANCHORS = [4, 5, 8, 12, 15, 10]

ROWS = [
    Row(
        "deform_conv2d",
        lambda x, offset, weight: ops.deform_conv2d(x, offset, weight),
        [(1, 2, 4, 5), (1, 12, 3, 3), (3, 2, 2, 3)],
        atol=1e-5,
    ),
    Row(
        "deform_conv2d-v2",
        lambda x, offset, weight, bias, mask: ops.deform_conv2d(
            x, offset, weight, bias, (2, 1), (1, 0), (1, 2), 3, 2, mask
        ),
        [(2, 6, 4, 5), (2, 24, 3, 3), (6, 3, 2, 2), (6,), (2, 12, 3, 3)],
        atol=1e-5,
    ),
    Row(
        "DeformConv2D",
        lambda: ops.DeformConv2D(2, 4, 3, padding=1, groups=2),
        [(1, 2, 3, 3), (1, 18, 3, 3), Between(0, 1, (1, 9, 3, 3))],
        is_layer=True,
        atol=1e-5,
    ),
    Row(
        "ConvNormActivation",
        lambda: ops.ConvNormActivation(2, 3, dilation=2),
        [(2, 2, 4, 4)],
        True,
        atol=1e-5,
    ),
    pooled("roi_align", ops.roi_align, (2, 3), 0.5),
    pooled("roi_align-ratio", ops.roi_align, 2, 0.5, 3, aligned=False),
    pooled("roi_align-small", ops.roi_align, 2, 0.1, aligned=False),
    pooled("roi_pool", ops.roi_pool, (2, 3), 0.5),
    pooled("psroi_pool", ops.psroi_pool, (1, 2), 0.5),
    pooled("RoIAlign", ops.RoIAlign(2, 0.5)),
    pooled("RoIPool", ops.RoIPool(3)),
    pooled("PSRoIPool", ops.PSRoIPool((2, 1), 0.4)),
    constant("nms-no-area", ops.nms, [FLAT]),
    constant(
        "multiclass_nms-no-area",
        lambda *x: multiclass_nms(*x, None, 0.0, -1, -1, 0.5, True, 1.0, -1),
        [FLAT[None], np.float32([[[4, 3, 2, 1]]])],
    ),
    constant(
        "matrix_nms-no-area",
        lambda *x: given(ops.matrix_nms(*x, 0.0, 0.0, -1, -1, background_label=-1)),
        [FLAT[None], np.float32([[[4, 3, 2, 1]]])],
    ),
    constant("nms", ops.nms, SCORED[:1]),
    constant("nms-scores", lambda x, scores: ops.nms(x, 0.2, scores), SCORED[:2]),
    constant("nms-categories", lambda x, *rest: ops.nms(x, 0.1, *rest, [0, 2], 6), SCORED),
    constant("matrix_nms", lambda *x: given(ops.matrix_nms(*x, 0.2, 0.3, 8, 9)), DETECTIONS),
    constant(
        "matrix_nms-gaussian",
        lambda *x: ops.matrix_nms(*x, 0.1, 0.4, -1, -1, True, 1.5, -1, False, True),
        DETECTIONS,
    ),
    constant("matrix_nms-none", lambda *x: given(ops.matrix_nms(*x, 2.0, 0.3, 8, 9)), DETECTIONS),
    constant(
        "multiclass_nms",
        lambda *x: multiclass_nms(*x, None, 0.2, 8, 7, 0.2, True, 1.0, 0),
        DETECTIONS,
    ),
    constant(
        "multiclass_nms-eta",
        lambda *x: multiclass_nms(*x, None, 0.1, -1, -1, 0.7, False, 0.5, -1),
        DETECTIONS,
    ),
    constant(
        "multiclass_nms-own-boxes",
        lambda *x: multiclass_nms(*x, 0.2, -1, 8, 0.2, True, 1.0, 3),
        [boxes(14, 3), uniform(14, 3), np.int32([9, 5])],
    ),
    constant(
        "box_coder", lambda x, y: ops.box_coder(x, [0.1, 0.1, 0.2, 0.2], y), [boxes(3), boxes(2)]
    ),
    constant(
        "box_coder-pixels",
        lambda *x: ops.box_coder(*x, box_normalized=False),
        [boxes(3), uniform(3, 4, low=0.1), boxes(2)],
    ),
    constant(
        "box_coder-decode",
        lambda *x: ops.box_coder(*x, "decode_center_size"),
        [boxes(3), uniform(3, 4), uniform(2, 3, 4)],
    ),
    constant(
        "box_coder-decode-axis",
        lambda *x: ops.box_coder(*x, "decode_center_size", False, 1),
        [boxes(3), uniform(3, 4), uniform(3, 2, 4)],
    ),
    constant(
        "prior_box",
        lambda *x: ops.prior_box(*x, [4.0, 8.0], [9.0, 12.0], [2.0, 1.0], flip=True),
        MAPS,
    ),
    constant(
        "prior_box-order",
        lambda *x: ops.prior_box(
            *x,
            [8.0],
            [16.0],
            [3.0],
            clip=True,
            steps=[8.0, 6.0],
            offset=0.2,
            min_max_aspect_ratios_order=True,
        ),
        MAPS,
    ),
    constant(
        "anchor_generator",
        lambda x: anchor_generator(
            x,
            anchor_sizes=[32.0, 64.0],
            aspect_ratios=[0.5, 2.0],
            variances=[1.0, 1.0, 0.5, 0.5],
            stride=[16.0, 8.0],
            offset=0.5,
        ),
        MAPS[:1],
    ),
    constant(
        "generate_proposals", lambda *x: ops.generate_proposals(*x, return_rois_num=True), RPN
    ),
    constant(
        "generate_proposals-limits",
        lambda *x: ops.generate_proposals(*x, 16, 5, 0.7, 3.0, 0.8, True, True),
        RPN,
    ),
    constant(
        "generate_proposals-none",
        lambda *x: ops.generate_proposals(*x, min_size=50.0, return_rois_num=True),
        RPN,
    ),
    constant(
        "distribute_fpn_proposals",
        lambda x, counts: ops.distribute_fpn_proposals(x, 2, 6, 4, 40, True, counts),
        [boxes(12, most=90), np.int32([5, 7])],
    ),
    constant("yolo_box", lambda *x: ops.yolo_box(*x, ANCHORS[:4], 3, 0.3, 8), YOLO, atol=1e-5),
    constant(
        "yolo_box-iou",
        lambda *x: ops.yolo_box(*x, ANCHORS[:4], 2, 0.3, 8, False, None, 1.2, True, 0.4),
        [uniform(2, 16, 2, 3, low=-2, high=2), YOLO[1]],
        atol=1e-5,
    ),
    Row("yolo_loss", lambda x: yolo_loss(x, [1, 2], 3, 0.3, 8), [(2, 16, 3, 3)]),
    Row(
        "yolo_loss-scores",
        lambda x: yolo_loss(
            x, [2, 0], 3, 0.2, 8, scores=WEIGHTS, use_label_smooth=False, scale_x_y=1.2
        ),
        [(2, 16, 3, 3)],
    ),
    # Of two boxes for one prediction, Paddle's gradient has only the last, and its loss both.
    Row(
        "yolo_loss-crowded",
        lambda x: yolo_loss(
            x, [0, 1, 2], 3, 0.7, 8, boxes=TRUTH[:, [0, 0, 1, 1, 2]], scores=WEIGHTS
        ),
        [(2, 24, 3, 3)],
        recorded_grad=False,
    ),
]
