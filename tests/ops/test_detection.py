"""`vision.ops` on wild boxes, on bad input and in programs. The API table has Paddle's results."""

import numpy as np
import pytest
from support.helpers import assert_close, normal

import imperative as paddle
from imperative import to_tensor
from imperative.core import devices
from imperative.static import InputSpec
from imperative.vision import ops

POOLS = pytest.mark.parametrize("pool", [ops.roi_align, ops.roi_pool, ops.psroi_pool])
BOXES = np.float32([[0, 0, 4, 4], [0, 0, 4, 5], [6, 6, 8, 8]])


def ones(*shape):
    return paddle.ones(shape)


def counts(*numbers):
    return to_tensor(numbers, "int32")


@POOLS
@pytest.mark.exhaustive_if_emulated
def test_wild_boxes_stay_within_the_image(pool, device):
    x = to_tensor(normal(1, 4, 3, 3), "float32", stop_gradient=False)
    wild = [[np.nan] * 4, [-np.inf, 0, np.inf, 2], [-1e30, -1e30, 1e30, 1e30], [9, 9, -9, -9]]
    out = pool(x, to_tensor(wild), counts(4), 2)
    assert out.isfinite().all()
    assert paddle.grad(out, x)[0].isfinite().all()


@POOLS
@pytest.mark.exhaustive_if_emulated
def test_no_boxes(pool, device):
    x = to_tensor(normal(2, 4, 3, 3), "float32", stop_gradient=False)
    out = pool(x, ones(0, 4), counts(0, 0), 2)
    assert out.shape == [0, 1 if pool is ops.psroi_pool else 4, 2, 2]
    assert not paddle.grad(out, x)[0].any()


@POOLS
def test_an_infinite_pixel_reaches_only_its_own_bin(pool):
    x = ones(1, 4, 4, 4)
    x[..., 3, 3] = np.inf
    out = pool(
        x,
        to_tensor([[0.0, 0, 3, 3]]) + (pool is ops.roi_align) * to_tensor([0.0, 0, 1, 1]),
        counts(1),
        2,
    )
    assert out[0, 0].tolist() == [[1, 1], [1, np.inf]]


@pytest.mark.exhaustive_if_emulated
def test_the_deterministic_gradient_of_roi_align(device, monkeypatch):
    x = to_tensor(normal(1, 3, 6, 6), "float32", stop_gradient=False)
    grads = []
    for flag in True, False:
        monkeypatch.setitem(devices.FLAGS, "FLAGS_cudnn_deterministic", flag)
        grads += paddle.grad(ops.roi_align(x, to_tensor(BOXES), counts(3), 2), x)
    assert_close(*grads, 1e-5)


def test_taps_that_start_in_the_padding_get_no_gradient_as_in_paddle():
    offset = to_tensor(np.zeros((1, 18, 1, 1), "float32"), stop_gradient=False)
    out = ops.deform_conv2d(ones(1, 1, 1, 1), offset, ones(1, 1, 3, 3), padding=1)
    assert paddle.grad(out, offset)[0].flatten().tolist() == [0] * 8 + [-1, -1] + [0] * 8


def test_top_k_counts_without_categories_too():
    assert ops.nms(to_tensor(BOXES), 0.9, top_k=2).tolist() == [0, 1]
    assert ops.nms(to_tensor(BOXES), 0.5, to_tensor([1, 2, 3]), top_k=1).tolist() == [2]
    assert ops.nms(ones(0, 4)).tolist() == []


def test_boxes_without_scores_rank_as_they_come_across_categories():
    kept = ops.nms(to_tensor(BOXES), 0.5, None, counts(1, 0, 1), [0, 1], top_k=2)
    assert kept.tolist() == [0, 1]


def saved_pooling(batch, path):
    specs = [InputSpec([batch, 1, 4, 4]), InputSpec([None, 4]), InputSpec([batch], "int32")]
    paddle.jit.save(ops.RoIAlign(2), path / "model", specs)
    return paddle.jit.load(path / "model")


def test_pooling_one_image_is_saved_for_any_number_of_boxes(tmp_path):
    inputs = paddle.randn([1, 1, 4, 4]), to_tensor(BOXES), counts(3)
    assert_close(saved_pooling(1, tmp_path)(*inputs), ops.roi_align(*inputs, 2))


@pytest.mark.parametrize("numbers", [(-1, 3), (1, 1), (0, 2**31 - 1)])
def test_a_saved_model_refuses_bad_counts(numbers, tmp_path):
    pool = saved_pooling(None, tmp_path)
    with pytest.raises(IndexError, match="out of range"):
        pool(ones(2, 1, 4, 4), to_tensor(BOXES), counts(*numbers))


def test_results_that_paddle_gives_no_gradient_have_none():
    x = to_tensor(normal(1, 6, 2, 2), "float32", stop_gradient=False)
    boxes = to_tensor(BOXES, stop_gradient=False)
    results = [
        *ops.yolo_box(x, counts(8, 8)[None], [2, 3], 1, 0.1, 4),
        ops.box_coder(boxes, boxes + 1, boxes),
        ops.matrix_nms(boxes[None], boxes.T[None], 0, 0, -1, -1)[0],
        *ops.distribute_fpn_proposals(boxes, 2, 3, 2, 2)[0],
    ]
    assert all(out.stop_gradient for out in results)


class Detector(paddle.nn.Layer):
    """Both stages of a Faster R-CNN, in which values decide the shapes."""

    def __init__(self):
        super().__init__()
        self.head, self.conv = paddle.nn.Conv2D(2, 7, 1), ops.DeformConv2D(2, 2, 1)

    def forward(self, x, size):
        scores, deltas, offset = self.head(x).split([1, 4, 2], 1)
        anchors = ops.boxes.anchor_generator(x, 8, 1, [0.1] * 4, [4, 4])
        boxes, _, numbers = ops.generate_proposals(
            scores, deltas, size, *anchors, 10, 4, return_rois_num=True
        )
        levels, restore, shares = ops.distribute_fpn_proposals(boxes, 2, 3, 3, 7, rois_num=numbers)
        features = self.conv(x, offset)
        pooled = [
            ops.roi_align(features, *each, 2, 0.25) for each in zip(levels, shares, strict=True)
        ]
        return paddle.concat(pooled)[restore[:, 0]]


@pytest.mark.exhaustive
def test_a_detector_is_saved_for_any_size(tmp_path):
    model, specs = Detector(), [InputSpec([None, 2, None, None]), InputSpec([None, 2])]
    paddle.jit.save(model, tmp_path / "model", specs)
    for batch, height, width in (1, 2, 3), (3, 5, 4):
        inputs = (
            paddle.randn([batch, 2, height, width]),
            to_tensor([[4.0 * height, 4 * width]] * batch),
        )
        assert_close(paddle.jit.load(tmp_path / "model")(*inputs), model(*inputs), 1e-5)


IMAGE, ONE_BOX, TRUTH = (1, 6, 4, 4), (1, 4), (1, 1, 4)
MISTAKES = {
    r"boxes_num \[2\] must be counts that add up to 1 boxes": lambda: ops.roi_align(
        ones(*IMAGE), ones(*ONE_BOX), counts(2), 2
    ),
    r"boxes_num must have shape \[1\], got \[2\]": lambda: ops.roi_pool(
        ones(*IMAGE), ones(*ONE_BOX), counts(1, 0), 2
    ),
    r"boxes must have shape \[R, 4\], got \[1, 5\]": lambda: ops.roi_align(
        ones(*IMAGE), ones(1, 5), counts(1), 2
    ),
    "must divide the 6 channels": lambda: ops.psroi_pool(
        ones(*IMAGE), ones(*ONE_BOX), counts(1), 2
    ),
    r"offset must have shape \[1, 18, 2, 2\]": lambda: ops.deform_conv2d(
        ones(*IMAGE), ones(1, 18, 4, 4), ones(1, 6, 3, 3)
    ),
    r"mask must have shape \[1, 9, 2, 2\]": lambda: ops.DeformConv2D(6, 1, 3)(
        ones(*IMAGE), ones(1, 18, 2, 2), ones(1, 1, 2, 2)
    ),
    "does not fit": lambda: ops.deform_conv2d(ones(*IMAGE), ones(1, 50, 1, 1), ones(1, 6, 5, 5)),
    "deformable_groups=4 must divide": lambda: ops.deform_conv2d(
        ones(*IMAGE), ones(1, 8, 4, 4), ones(1, 6, 1, 1), deformable_groups=4
    ),
    "groups=4 must divide": lambda: ops.DeformConv2D(6, 4, 3, groups=4),
    "give the list of categories": lambda: ops.nms(ones(*ONE_BOX), 0.5, ones(1), counts(0)),
    r"scores must have shape \[1, classes, 1\]": lambda: ops.matrix_nms(
        ones(*TRUTH), ones(1, 1, 2), 0, 0, 1, 1
    ),
    "must add up to the 1 boxes": lambda: ops.suppression.multiclass_nms(
        ones(*TRUTH), ones(1, 1), counts(3)
    ),
    "variance must have 4 numbers": lambda: ops.box_coder(ones(*ONE_BOX), [1, 2], ones(*ONE_BOX)),
    "max_sizes must have 2 numbers": lambda: ops.prior_box(ones(*IMAGE), ones(*IMAGE), [1, 2], [3]),
    "aspect_ratios must be above 0": lambda: ops.prior_box(
        ones(*IMAGE), ones(*IMAGE), 1, None, 0, flip=True
    ),
    r"x must have shape \[N, 7, H, W\]": lambda: ops.yolo_box(
        ones(*IMAGE), ones(1, 2), [1, 1], 2, 0.1, 8
    ),
    "widths and heights in turn": lambda: ops.yolo_box(ones(*IMAGE), ones(1, 2), [1], 1, 0.1, 8),
    "must pick among 1 anchors": lambda: ops.yolo_loss(
        ones(*IMAGE), ones(*TRUTH), counts(0)[None], [1, 1], [1], 1, 0.7, 8
    ),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes(message):
    with pytest.raises(ValueError, match=message):
        MISTAKES[message]()


def test_a_label_that_is_no_class():
    with pytest.raises(IndexError, match="5"):
        ops.yolo_loss(ones(*IMAGE), ones(*TRUTH) / 2, counts(5)[None], [1, 1], [0], 1, 0.7, 8)
