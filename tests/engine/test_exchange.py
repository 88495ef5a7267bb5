"""Sharing memory with other libraries, pickling and copying."""

import copy
import gc
import pickle

import numpy as np
import pytest
from support.helpers import assert_close, normal

import imperative as paddle
from imperative import nn
from imperative.utils import dlpack


@pytest.mark.parametrize("share", [np.from_dlpack, lambda x: np.asarray(x, copy=False)])
def test_others_share_a_tensors_memory(share):
    images = nn.Conv2D(3, 4, 1)(paddle.randn([2, 3, 30, 30])).detach()  # channels-last, pooled
    want, array = images.numpy() + 1, share(images)
    images.add_(1)
    del images
    gc.collect()
    paddle.zeros([2, 4, 30, 30])
    np.testing.assert_array_equal(array, want)
    x = paddle.zeros([2])
    share(x)[0], np.asarray(x)[1] = 5, 7
    assert x.tolist() == [5, 0]


@pytest.mark.parametrize("given", [lambda array: array, lambda array: array.__dlpack__()])
def test_a_tensor_shares_an_arrays_memory(given):
    array = normal(4, 6)
    x = paddle.from_dlpack(given(array[1:, ::2]))
    x[0, 0], array[2, 2] = 5, 7
    assert (array[1, 0], x[1, 1].item()) == (5, 7)
    assert_close(x @ x, array[1:, ::2] @ array[1:, ::2])


def test_what_cannot_be_shared_is_copied_or_refused():
    backwards = paddle.arange(3)[::-1]
    assert np.from_dlpack(backwards).strides == (8,)
    with pytest.raises(BufferError, match="copy=False"):
        np.from_dlpack(backwards, copy=False)
    misaligned = np.zeros(13, "uint8")[1:].view("float32")
    for array in (
        np.broadcast_to(np.float32(0), [3]),
        np.frombuffer(bytes(12), "float32"),
        misaligned,
    ):
        assert (paddle.from_dlpack(array).add_(1).tolist(), array.tolist()) == ([1] * 3, [0] * 3)
        with pytest.raises(BufferError, match="copy=False"):
            paddle.from_dlpack(array, copy=False)
    with pytest.raises(TypeError, match="uint32"):
        paddle.from_dlpack(np.zeros(1, "uint32"))
    dlpack.from_dlpack(capsule := dlpack.to_dlpack(backwards))
    with pytest.raises(TypeError, match="unused capsule"):
        dlpack.from_dlpack(capsule)


def test_a_write_from_outside_reaches_a_convolutions_packed_filters():
    conv, x = nn.Conv2D(8, 8, 3, bias_attr=False), paddle.randn([1, 8, 6, 6])
    filters = np.from_dlpack(conv.weight)
    with paddle.no_grad():
        before = conv(x)
        filters *= 2
        assert_close(conv(x), 2 * before)


@pytest.mark.parametrize("share", [np.from_dlpack, lambda x: np.asarray(x, copy=False)])
def test_sharing_a_reshape_that_is_secretly_a_copy_warns(share):
    weight = nn.Conv2D(4, 4, 3).weight.detach()
    flat = weight.flatten()
    np.from_dlpack(flat, copy=True), share(flat.clone())
    for either in flat, weight:
        with pytest.warns(UserWarning, match="writes will not pass.*clone"):
            share(either)
    with pytest.warns(UserWarning, match="writes will not pass"):
        weight.flatten()


def test_a_reshape_of_a_transposed_array_is_a_copy_as_in_numpy():
    array = np.zeros((2, 3), "float32")
    flat = paddle.from_dlpack(array.T).flatten()
    array[1] = 5
    flat[0] = 1
    assert array.tolist() == [[0, 0, 0], [5, 5, 5]]


def test_dlpack_on_a_gpu(gpu):
    x = paddle.arange(6.0).reshape([2, 3]).T
    assert x.__dlpack_device__() == (2, x.place.gpu_device_id())
    back = paddle.from_dlpack(paddle.to_dlpack(x))
    assert (back.tolist(), back.place) == (x.tolist(), x.place)
    assert np.from_dlpack(x, device="cpu").tolist() == x.tolist()
    with pytest.raises((BufferError, RuntimeError), match="device"):
        np.from_dlpack(x)


LAYERS = [
    lambda: nn.Sequential(nn.Conv2D(4, 4, 3), nn.BatchNorm(4, act="relu"), nn.PReLU(4), nn.FC(2)),
    lambda: nn.Sequential(nn.GELU(), nn.Upsample(scale_factor=2), nn.MaxPool2D(2), nn.Softmax()),
    lambda: nn.Sequential(nn.Flatten(2), nn.TransformerEncoderLayer(16, 2, 8), nn.Dropout()),
    lambda: nn.utils.weight_norm(nn.Conv2DTranspose(4, 2, 2)),
    lambda: nn.utils.spectral_norm(nn.Linear(4, 2)),
    lambda: paddle.jit.to_static(nn.Linear(4, 2)),
]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize("make", LAYERS)
def test_a_duplicate_layer_computes_the_same_and_trains_apart(make, duplicate):
    layer, x = make().eval(), paddle.randn([2, 4, 4, 4])
    want, twin = layer(x).tolist(), duplicate(layer)
    assert twin(x).tolist() == want
    for parameter in twin.parameters():
        parameter.set_value(parameter * 0)
    assert layer(x).tolist() == want
