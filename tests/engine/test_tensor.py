import copy
import pickle

import numpy as np
import pytest
from support.helpers import assert_close, leaf, normal

import imperative as paddle
import imperative.nn.functional as F
from imperative import nn
from imperative.core import devices

NAN, INF = float("nan"), float("inf")


def of(dtype, shape=(2,)):
    return paddle.ones(shape, dtype)


@pytest.mark.parametrize(
    ("make", "dtype"),
    [
        (lambda: paddle.to_tensor([1.5]), "float32"),
        (lambda: paddle.to_tensor(np.ones(1)), "float64"),
        (lambda: paddle.to_tensor(np.ones(1, ">i4")), "int32"),
        (lambda: paddle.to_tensor([of("float64"), of("float64")]), "float64"),
        (lambda: paddle.to_tensor(np.ones(1, "float16"), "float32"), "float32"),
        (lambda: paddle.Tensor([True]), "bool"),
        (lambda: of("float32") + of("float64"), "float64"),
        (lambda: of("float32") + of("float64", ()), "float32"),
        (lambda: of("float32") + of("int64"), "float32"),
        (lambda: of("int32") + of("int64"), "int64"),
        (lambda: of("int32") + 1, "int32"),
        (lambda: of("uint8") + 300, "int64"),
        (lambda: of("int64") * 0.5, "float32"),
        (lambda: of("int64") / 2, "float32"),
        (lambda: of("bool").sum(), "int64"),
        (lambda: np.float64(2) * of("float32"), "float32"),
        (lambda: np.ones(2, "float32") - of("float32"), "float32"),
        (lambda: paddle.arange(3.0), "float32"),
    ],
)
def test_dtypes(make, dtype):
    tensor = make()
    assert isinstance(tensor, paddle.Tensor)
    assert tensor.dtype == getattr(paddle, dtype) == dtype == tensor.numpy().dtype.name


def test_sizes_and_axes_may_be_given_one_by_one():
    x = paddle.ones([6, 1])
    assert (x.reshape(-1, 3).shape, x.expand(6, 2).shape) == ([2, 3], [6, 2])
    assert x[None].transpose(0, 1).shape == [6, 1, 1]
    with pytest.raises(TypeError):
        x.unsqueeze(0, 1)


def test_assign_copy_and_data():
    weight, target = leaf([1.0, 2.0]), paddle.zeros([2])
    weight.data = weight.data * 2
    paddle.assign(weight * weight, target).sum().backward()
    assert (weight.grad.tolist(), weight.numel().item()) == ([4, 8], 2)
    assert paddle.assign([0, 1], weight).tolist() == target.copy_(weight).tolist() == [0, 1]


def test_default_dtype():
    paddle.set_default_dtype("float64")
    try:
        made = paddle.to_tensor(0.1), paddle.rand([1]), nn.Linear(1, 1).weight
    finally:
        paddle.set_default_dtype(paddle.float32)
    assert [x.dtype for x in made] == [paddle.float64] * 3
    assert made[0].item() == 0.1


def test_repr():
    assert repr(leaf([[1.5, 2], [3, 4]])) == (
        "Tensor(shape=[2, 2], dtype=float32, place=Place(cpu), stop_gradient=False,\n"
        "       [[1.5, 2. ],\n"
        "        [3. , 4. ]])"
    )
    assert len(repr(paddle.zeros([1000, 1000]))) < 500
    assert f"{paddle.to_tensor([0.126]):.2f} {paddle.to_tensor(3)}" == "0.13 3"


def test_python_protocols():
    x = paddle.arange(6).reshape([2, 3])
    assert (len(x), x.ndim, x.size, x.item(1, 2)) == (2, 2, 6, 5)
    assert [row.tolist() for row in x] == [[0, 1, 2], [3, 4, 5]]
    assert ("abc"[x[0, 1]], float(x[1, 0]), bool(x[0, 0])) == ("b", 3.0, False)
    assert x.reshape([x[1, 0], -1]).shape == [3, 2]
    assert x not in (None, "x")
    assert {x: 1}[x] == 1


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_keep_values_and_leave_the_graph(duplicate):
    x = leaf([1.0, 2.0]) * 2
    twin = duplicate(x)
    assert (twin.tolist(), twin.stop_gradient, twin.is_leaf) == ([2, 4], False, True)
    twin.set_value([0, 0])
    assert x.tolist() == [2, 4]


def test_comparing_whole_tensors():
    x = paddle.to_tensor([1, INF, NAN])
    assert not x.allclose(x)
    assert x.allclose(x * 1.000001, equal_nan=True)
    assert not paddle.allclose(x[0], x[1])
    assert x[:2].equal_all(x[:2])
    assert not x[:1].equal_all(x[0])


def test_overflow_and_division_by_zero_give_no_warning():
    for size in 2, 10_000:
        x = paddle.full([size], 1e38)
        assert paddle.stack([x * x, x / 0, x.exp(), x * 1e60]).isinf().all()
        assert (-x).log().isnan().all()
        assert (-x).sigmoid().sum() == 0


@pytest.mark.parametrize("size", [4, 5000])
def test_nan_is_never_hidden(size):
    values = normal(size, 1, 2, 2)
    values.reshape(size, 4)[range(size), np.arange(size) % 4] = NAN
    x = paddle.to_tensor(values)
    np.testing.assert_array_equal(F.relu(x), np.maximum(values, 0))
    for out in F.max_pool2d(x, 2), x.max([2, 3]), nn.BatchNorm(1, "relu")(x):
        assert out.isnan().all()


def test_a_window_of_minus_infinity_keeps_its_own_position(device):
    out, mask = F.max_pool2d(paddle.to_tensor([[[[3, 8, -INF, -INF]]]]), (1, 2), return_mask=True)
    assert (out.tolist(), mask.tolist()) == ([[[[8, -INF]]]], [[[[1, 2]]]])


def test_long_float32_sums_stay_accurate(device):
    x, tenth = paddle.full([3, 500_000, 2], 0.1), float(np.float32(0.1))
    for axes, count in (None, 3e6), ([0, 1], 1.5e6), (1, 5e5), ([1, 2], 1e6):
        np.testing.assert_allclose(x.sum(axes), count * tenth, 2e-6)


@pytest.mark.parametrize("spoil", [lambda x: x + 1e4, lambda x: np.vstack([x[:1] + 1e3, x[1:]])])
def test_batch_variance_survives_a_large_mean_or_a_first_outlier(spoil, device):
    x, layer = spoil(normal(200_000, 3)), nn.BatchNorm1D(3, momentum=0)
    layer(paddle.to_tensor(x))
    assert_close(layer._variance, x.astype(float).var(0), 1e-4)


def test_cross_entropy_of_extreme_scores(device):
    scores = leaf([[3e8, 3e8], [500, -500], [-INF, 1]])
    loss = F.cross_entropy(scores, paddle.to_tensor([0, 1, 1]), reduction="none")
    loss.backward()
    assert_close(loss, [np.log(2), 1000, 0], 1e-7)
    assert_close(scores.grad, [[-0.5, 0.5], [1, -1], [0, 0]])
    assert F.cross_entropy(scores[2:], paddle.to_tensor([[0.0, 1.0]]), soft_label=True) == 0
    assert F.cross_entropy(scores, paddle.to_tensor([-100] * 3)) == 0


def test_asking_for_a_gpu_warns_once(monkeypatch):
    monkeypatch.setattr(devices, "_fallbacks", [])
    with pytest.warns(UserWarning, match="runs on the CPU"):
        assert paddle.set_device("gpu:0") == paddle.CPUPlace()
    paddle.set_device("gpu")
    assert paddle.get_device() == "cpu"
