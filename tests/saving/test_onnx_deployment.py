"""What deployed models need of ONNX: pooling images of any size, and NMS."""

import numpy as np
import pytest
from support.exporting import exported
from support.helpers import assert_close, normal

import imperative as paddle
import imperative.nn.functional as F
from imperative.static import InputSpec
from imperative.vision.ops import matrix_nms
from imperative.vision.ops.suppression import multiclass_nms


def test_pooling_and_resizing_with_open_sizes(tmp_path):
    def model(x):
        return [
            F.avg_pool2d(x, 2, 2, ceil_mode=True),
            F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, exclusive=False),
            F.avg_pool2d(x, 2, divisor_override=3),
            F.adaptive_avg_pool2d(x, (3, 6)),
            F.interpolate(x[:, :, 0], [x.shape[2]], mode="linear", data_format="NCW"),
        ]

    run = exported(model, tmp_path, [InputSpec([None, 2, None, None])])
    for x in normal(1, 2, 7, 4), normal(2, 2, 6, 13):
        for got, want in zip(run(x), model(paddle.to_tensor(x)), strict=True):
            assert_close(got, want, atol=1e-6)


def of_own_boxes(boxes, scores):
    scores = scores.transpose([0, 2, 1]).flatten(0, 1)
    own = boxes.flatten(0, 1).unsqueeze(1) + paddle.arange(3.0).reshape([3, 1])
    return multiclass_nms(own, scores, paddle.to_tensor([7, 0, 33]), 0.2, 9, 12)


@pytest.mark.parametrize(
    "suppress",
    [
        lambda *x: multiclass_nms(*x, None, 0.2, 9, 12, 0.3, False, background_label=1),
        lambda *x: multiclass_nms(*x, None, 2.0),
        lambda *x: matrix_nms(*x, 0.2, 0.3, 9, 12, normalized=False, return_index=True),
        lambda boxes, scores: multiclass_nms(boxes.clip(0, 9), scores),  # most have no area
        of_own_boxes,
    ],
)
def test_nms(suppress, tmp_path):
    random = np.random.default_rng(0)
    corners, scores = random.uniform(0, 20, (2, 20, 2)), random.random((2, 3, 20), "float32")
    boxes = np.concatenate([corners, corners + random.uniform(9, 20, corners.shape)], 2)
    inputs, batch = (boxes.astype("float32"), scores), 2 if suppress is of_own_boxes else None
    run = exported(suppress, tmp_path, [InputSpec([batch, 20, 4]), InputSpec([batch, 3, 20])])
    for got, want in zip(run(*inputs), suppress(*map(paddle.to_tensor, inputs)), strict=True):
        assert_close(got, want)
