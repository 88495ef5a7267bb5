"""A batch norm layer's result, and that of `expand`, wait. Nothing but the speed may show that."""

import copy
import pickle

import numpy as np
import pytest
from support.helpers import leaf, normal

import imperative as paddle
import imperative.nn.functional as F
from imperative import nn
from imperative.core import dispatch
from imperative.core.deferred import Deferred
from imperative.ops.batch_norm import FusedBatchNormGrads
from kernels_cpu import kernels

SHAPE = 3, 19, 17, 18  # large enough for generated kernels


def make_layer(is_training=True):
    layer = nn.BatchNorm2D(SHAPE[1])
    layer.weight.set_value(normal(SHAPE[1], seed=1))
    layer.bias.set_value(normal(SHAPE[1], seed=2))
    layer.training = is_training
    return layer


def deferred_and_not(monkeypatch, use, is_training=True, is_channels_last=True):
    """`use(x, layer, y)` gives some tensors. They must have the same bits either way."""
    results = []
    for is_deferred in True, False:
        monkeypatch.setattr(dispatch, "SMALL", 0 if is_deferred else 2**62)
        x, layer = leaf(normal(*SHAPE)), make_layer(is_training)
        x = F.max_pool2d(x, 1) if is_channels_last else x * 1
        y = layer(x)
        assert (type(y._data) is Deferred) == is_deferred
        results.append([np.asarray(each) for each in use(x, layer, y)])
    for got, want in zip(*results, strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


def gradients(out, *inputs, **options):
    return paddle.grad(out, inputs, paddle.to_tensor(normal(*out.shape, seed=3)), **options)


ACTIVATIONS = [
    F.relu,
    F.silu,
    *(
        pytest.param(activation, marks=pytest.mark.exhaustive)
        for activation in (F.sigmoid, F.gelu, F.hardswish, nn.ELU(0.3), nn.ReLU6())
    ),
    pytest.param(paddle.fuse(lambda x: x * (0.3 * x).tanh() + 0.7), marks=pytest.mark.exhaustive),
]


@pytest.mark.parametrize("is_training", [True, False])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_an_activation_has_no_pass_of_its_own(activation, is_training, monkeypatch):
    def use(x, layer, y):
        with monkeypatch.context() as patch:
            for name in "relu", "relu_grad", "fused", "sigmoid", "gelu", "gelu_grad":
                if type(y._data) is Deferred:
                    patch.setattr(kernels, name, lambda *_, **__: pytest.fail("a separate pass"))
            out = activation(y)
            return out, *gradients(out, x, layer.weight, layer.bias)

    deferred_and_not(monkeypatch, use, is_training)


@pytest.mark.parametrize("activation", [F.relu, F.silu])
def test_an_activation_after_row_major_images(activation, monkeypatch):
    def use(x, layer, y):
        out = activation(y)
        return out, *gradients(out, x, layer.weight, layer.bias)

    deferred_and_not(monkeypatch, use, is_channels_last=False)


@pytest.mark.parametrize("is_channels_last", [True, False])
@pytest.mark.parametrize("activation", [F.relu, F.silu, lambda total: total])
def test_a_residual_has_no_pass_of_its_own(activation, is_channels_last, monkeypatch):
    def use(x, layer, y):
        waiting, skip = y._data, make_layer()(x * x)
        out = activation(y + skip)
        results = out, *gradients(out, x, layer.weight, layer.bias)
        assert type(waiting) is not Deferred or waiting.run is not None
        return results

    deferred_and_not(monkeypatch, use, is_channels_last=is_channels_last)


def test_a_residual_may_be_overwritten_before_the_sum_is_read(monkeypatch):
    def use(x, layer, y):
        skip = x.detach() * 2
        total, wider = skip + y, y + skip[:1]
        skip.zero_()
        layer.bias.set_value(normal(SHAPE[1], seed=5))
        return total, wider, y + y

    deferred_and_not(monkeypatch, use)


@pytest.mark.exhaustive_if_emulated
@pytest.mark.parametrize("activation", [F.relu, nn.LeakyReLU(0.3)])
def test_on_each_device(activation, device, monkeypatch):
    monkeypatch.setattr(dispatch, "SMALL", 0)
    monkeypatch.setattr("imperative.ops.formulas.SMALL", 0)
    x, layer = leaf(normal(2, 3, 4, 5)), nn.BatchNorm2D(3)
    out = activation(y := layer(x))
    assert y._data.run is not None
    want = activation(layer(x) + 0)
    assert out.tolist() == want.tolist()
    assert gradients(out, x)[0].tolist() == gradients(want, x)[0].tolist()
    assert activation(layer(x) + x).tolist() == activation(layer(x) * 1 + x).tolist()


def test_a_gated_gradient_on_each_device(device):
    dout, x, gate = (paddle.to_tensor(normal(2, 3, 4, 5, seed=seed)) for seed in range(3))
    inputs, how = (
        (dout, x, x[0, :, 0, 0], x[1, :, 0, 0].abs(), None, None, gate),
        {"epsilon": 0.1, "formula": None},
    )
    fused = dispatch.apply_all(FusedBatchNormGrads, inputs, how)
    for got, want in zip(fused, FusedBatchNormGrads.decompose(*inputs, **how), strict=True):
        assert got.tolist() == want.tolist()


def read_twice(x, layer, y):
    return gradients(F.silu(y) * y, x)


def asked_for(x, layer, y):
    return gradients(F.silu(y), y, x)


def hooked_later(x, layer, y):
    out = F.silu(y)
    y.register_hook(lambda grad: grad * 3)
    return gradients(out, x)


def differentiated_twice(x, layer, y):
    return gradients(gradients(F.silu(y), x, create_graph=True)[0], x, layer.weight)


def input_overwritten(x, layer, y):
    x.zero_()
    return [F.silu(y)]


def input_overwritten_through_a_flat_copy(x, layer, y):
    image = F.max_pool2d(x.detach(), 1)
    y = layer(image)
    image.flatten(1).zero_()
    return [y]


def input_overwritten_through_numpy(x, layer, y):
    np.from_dlpack(x.detach())[...] = 0
    return [y]


def weights_updated(x, layer, y):
    gradient = layer(x).square().sum()
    gradient.backward()
    paddle.optimizer.SGD(0.1, layer.parameters()).step()
    return [F.relu(y)]


def statistics_moved(x, layer, y):
    layer.eval()
    with paddle.no_grad():
        y = layer(x)
    layer.train()
    layer(x * 5)
    return [y]


def overwritten_after_the_activation(x, layer, y):
    out = F.silu(y)
    y.scale_(2)
    return y, *gradients(out + y, x)


def overwritten_by_the_activation(x, layer, y):
    return gradients(F.silu(y, inplace=True), x)


def handed_on(x, layer, y):
    traced = paddle.jit.to_static(lambda y: F.silu(y) + 1)
    copies = copy.deepcopy, lambda y: pickle.loads(pickle.dumps(y)), paddle.to_tensor, paddle.Tensor
    uses = *copies, traced, traced, repr, np.from_dlpack, paddle.Tensor.detach, lambda y: y[1].T
    with paddle.no_grad():
        return [use(layer(x)) for use in (*uses, lambda y: paddle.matmul(x, y, transpose_y=True))]


@pytest.mark.parametrize(
    "use",
    [
        *(read_twice, asked_for, hooked_later, differentiated_twice, weights_updated),
        *(input_overwritten, input_overwritten_through_a_flat_copy, statistics_moved),
        *(input_overwritten_through_numpy, overwritten_after_the_activation),
        *(overwritten_by_the_activation, handed_on),
    ],
)
def test_whatever_else_is_done(use, monkeypatch):
    deferred_and_not(monkeypatch, use)


def test_arithmetic_and_its_gradient_do_not_make_the_copy_of_an_expand():
    row, other = leaf(normal(1, 300)), leaf(normal(400, 300, seed=1))
    x = row.expand([400, 300])
    got = paddle.grad(x * other, [x, other])
    assert x._data.run is not None
    np.testing.assert_array_equal(got[0], other)
    np.testing.assert_array_equal(got[1], np.tile(row.numpy(), (400, 1)))


@pytest.mark.parametrize("change", ["nothing", "source", "result", "view", "elsewhere"])
def test_an_expanded_tensor_is_a_copy(change):
    source, ones = paddle.arange(300.0)[None], paddle.ones([400, 300])
    x = source.expand([400, 300])
    if change == "source":
        source[0, 0] = 7
    elif change == "result":
        x[1, 0] = 7
    elif change == "view":
        x.T[0, 1] = 7
    elif change == "elsewhere":
        np.from_dlpack(x)[1, 0] = 7
    want = np.tile(np.arange(300.0), (400, 1))
    want[1, 0] = 0 if change in ("nothing", "source") else 7
    for got in x * ones, F.relu(x), x.astype("int64"), F.relu6(x) * 0 + x, copy.deepcopy(x):
        np.testing.assert_array_equal(got, want)


def test_the_gradient_of_a_sum_is_a_tensor_of_its_own():
    x, seed = leaf(normal(300, 300)), paddle.arange(300.0)
    first, second = (paddle.grad(x.sum(1), x, seed)[0] for _ in range(2))
    assert type(first._data) is Deferred
    seed.zero_()
    first[0, 0] = 7
    want = np.arange(300.0).repeat(300).reshape(300, 300)
    assert second.tolist() == want.tolist()
    want[0, 0] = 7
    assert first.tolist() == want.tolist()
