"""What the recordings cannot show of 3-D layers and the rarer poolings: edges, errors, layouts."""

import numpy as np
import onnxruntime
import pytest
from support.helpers import assert_close, leaf, normal

import imperative as paddle
import imperative.nn.functional as F
from imperative import nn
from imperative.core import instrumentation
from imperative.static import InputSpec
from kernels_cpu import layout


def ones(*shape):
    return paddle.ones(shape)


VOLUME, FILTERS = (1, 2, 4, 4, 4), (2, 2, 3, 3, 3)
MISTAKES = {
    r"must be \[N, C, D, H, W\]": lambda: F.conv3d(ones(1, 2, 4, 4), ones(*FILTERS)),
    "C / groups, d, h, w": lambda: F.conv3d(ones(*VOLUME), ones(2, 2, 3, 3)),
    "has 3 channels": lambda: F.conv3d(ones(1, 3, 4, 4, 4), ones(*FILTERS)),
    "more than the padded": lambda: F.conv3d(ones(1, 2, 2, 4, 4), ones(*FILTERS)),
    "one integer or three": lambda: nn.Conv3D(2, 2, 3, stride=[1, 2]),
    "1, 3 or 6 integers": lambda: nn.Conv3D(2, 2, 3, padding=[1, 1, 1, 1]),
    "five pairs": lambda: F.max_pool3d(ones(*VOLUME), 2, padding=[[1, 1]] * 5),
    "'NCDHW', 'NDHWC'": lambda: nn.Conv3DTranspose(2, 2, 3, data_format="NHWC"),
    "less than the stride": lambda: nn.Conv3DTranspose(2, 2, 2, 2)(ones(*VOLUME), [10, 8, 8]),
    "larger than the padded": lambda: F.avg_pool3d(ones(*VOLUME), [9, 1, 1]),
    "indices must have shape": lambda: F.max_unpool3d(
        ones(*VOLUME), ones(1, 2, 2, 8, 4).astype("int32"), 2
    ),
    "neither 0 nor -inf": lambda: F.lp_pool1d(ones(1, 1, 4), 0, 2),
    "no room for 5 windows": lambda: F.fractional_max_pool3d(ones(*VOLUME), 5),
    "random_u must be": lambda: F.fractional_max_pool2d(ones(1, 1, 4, 4), 2, random_u=1),
    r"grid \[N, d, h, w, 3\]": lambda: F.grid_sample(ones(*VOLUME), ones(1, 2, 2, 2, 2)),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_explained(message):
    with pytest.raises(ValueError, match=message):
        MISTAKES[message]()


def test_a_mask_points_at_the_first_maximum_or_a_nan_and_is_negative_in_padding():
    x = np.zeros((1, 1, 2, 2, 4), "float32")
    x[0, 0, 0, 1, 1] = x[0, 0, 1, 0, 0] = 1
    x[0, 0, 1, 0, 3] = np.nan
    out, mask = F.max_pool3d(paddle.to_tensor(x), 2, None, [0, 2, 0, 0, 0, 2], return_mask=True)
    assert mask.tolist() == [[[[[5, 11, -1]], [[-1, -1, -1]]]]]
    np.testing.assert_array_equal(out[0, 0, 0, 0, :2], [1, np.nan])


def test_a_window_of_zeros_has_a_gradient_of_zero_in_power_pooling():
    x = leaf(np.float32([[[0, 0, 3, 4]]]))
    assert_close(paddle.grad(F.lp_pool1d(x, 2, 2), x)[0], np.array([[[0, 0, 0.6, 0.8]]]), 1e-6)


@pytest.mark.parametrize(("size", "count"), [(7, 5), (12, 4), (25, 18), (9, 9), (6, 1)])
def test_random_fractional_windows_tile_the_input(size, count):
    paddle.seed(0)
    x, found = paddle.arange(float(size)).reshape([1, 1, 1, size]), set()
    for _ in range(20):
        lasts, firsts = (abs(F.fractional_max_pool2d(y, [1, count]).numpy()) for y in (x, -x))
        assert (firsts.min(), lasts.max()) == (0, size - 1)
        assert set(np.diff(lasts.ravel())) <= {size // count, size // count + 1}
        found.add(lasts.tobytes())
    assert (len(found) > 1) == (size % count > 0)


@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
def test_wild_points_read_zero_from_a_volume(mode):
    x = paddle.full(VOLUME, np.inf)
    grid = leaf(np.float32([[np.nan, 0, 0], [0, 1e30, 0], [0, 0, -np.inf]]).reshape(1, 1, 1, 3, 3))
    assert not F.grid_sample(x, grid, mode).numpy().any()
    assert not paddle.grad(F.grid_sample(ones(*VOLUME), grid, mode), grid)[0].numpy().any()


class UNet(nn.Layer):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(nn.Conv3D(1, 8, 3, padding=1), nn.BatchNorm3D(8), nn.ReLU())
        self.inner = nn.Sequential(
            nn.MaxPool3D(2), nn.Conv3D(8, 8, 3, padding="SAME"), nn.LeakyReLU()
        )
        self.up, self.norm = nn.Conv3DTranspose(8, 8, 2, 2), nn.InstanceNorm3D(24)
        self.head = nn.Conv3D(24, 8, 1)

    def forward(self, x):
        x = self.down(x)
        y = self.inner(x)
        doubled = F.interpolate(y, scale_factor=2, mode="trilinear")
        return F.avg_pool3d(self.head(self.norm(paddle.concat([x, self.up(y), doubled], 1))), 2)


def test_volumes_stay_channels_last_through_a_step():
    orders = set()

    def note(op, arrays, origin, run):
        if op.name.startswith("conv3d"):
            volumes = [x for x in arrays[: 1 + op.name.endswith("weight_grad")] if x.shape[1] > 1]
            orders.update(map(layout.memory_order, volumes))
        return run()

    instrumentation.op_hooks.append(note)
    try:
        UNet()(paddle.to_tensor(normal(2, 1, 8, 16, 16))).square().mean().backward()
    finally:
        instrumentation.op_hooks.remove(note)
    assert orders == {layout.channels_last(5)}


def test_a_saved_unet_takes_volumes_of_any_size(tmp_path):
    model = UNet().eval()
    paddle.jit.save(model, tmp_path / "unet", [InputSpec([None, 1, None, None, None])])
    loaded = paddle.jit.load(tmp_path / "unet")
    for shape in (1, 1, 4, 6, 8), (3, 1, 2, 4, 4), (0, 1, 2, 2, 2):
        x = paddle.to_tensor(normal(*shape))
        assert_close(loaded(x), model(x).numpy(), 1e-5, 1e-6)


def test_an_exported_unet_takes_volumes_of_any_size(tmp_path):
    model = UNet().eval()
    paddle.onnx.export(model, tmp_path / "unet", [InputSpec([None, 1, None, None, None], name="x")])
    x = normal(2, 1, 4, 6, 8)
    (out,) = onnxruntime.InferenceSession(tmp_path / "unet.onnx").run(None, {"x": x})
    assert_close(out, model(paddle.to_tensor(x)).numpy(), 1e-5, 2e-6)
