"""`saved_tensors_hooks`."""

import weakref

import pytest
from support.helpers import assert_close

import imperative as paddle
from imperative import nn
from imperative.autograd import PyLayer, saved_tensors_hooks


def as_arrays():
    return saved_tensors_hooks(lambda x: x.numpy(), paddle.to_tensor)


class Cube(PyLayer):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x, None, out := x**3)
        return out

    @staticmethod
    def backward(ctx, dout):
        x, _, out = ctx.saved_tensor()
        return dout * 3 * out / x


@pytest.fixture
def x():
    return paddle.to_tensor([1.0, 2.0], stop_gradient=False)


def test_a_network_gets_the_same_gradients(device):
    net = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1D(4), nn.ReLU(), nn.Linear(4, 2), nn.GELU())
    batch = paddle.randn([5, 3])
    with saved_tensors_hooks(lambda x: x.cpu().clone(), lambda x: x):
        packed = net(batch).square().sum()
    weights = [layer.weight for layer in net if hasattr(layer, "weight")]
    plain = paddle.grad(net(batch).square().sum(), weights)
    for got, want in zip(paddle.grad(packed, weights), plain, strict=True):
        assert_close(got, want)


@pytest.mark.parametrize("cube", [lambda x: x * x * x, Cube.apply])
def test_only_what_was_packed_is_kept_and_second_derivatives_work(x, cube):
    memory = weakref.ref((hidden := x + 1)._data)
    with as_arrays():
        y = cube(hidden)
    del hidden
    assert memory() is None
    (slope,) = paddle.grad(y, x, create_graph=True)
    assert (slope.tolist(), paddle.grad(slope, x)[0].tolist()) == ([12, 27], [12, 18])


def test_hooks_apply_to_a_trace_and_within_one(x):
    seen = []

    def hooks():
        return saved_tensors_hooks(lambda x: x, lambda x: seen.append(1) or x)

    traced = paddle.jit.to_static(lambda x: x.exp())
    for _ in range(2):
        with hooks():
            y = traced(x)
        y.backward()
    assert len(seen) == 2
    with pytest.warns(UserWarning, match="saved_tensors_hooks"):
        paddle.jit.to_static(lambda x: hooks()(paddle.exp)(x))(x).backward()
    assert len(seen) == 3


def test_a_later_write_is_harmless_only_to_a_copy(x):
    with as_arrays():
        copied = x.exp()
    with saved_tensors_hooks(lambda x: x, lambda x: x):
        kept = x.exp()
    assert_close(paddle.grad(copied.add_(1), x)[0], x.exp())
    with pytest.raises(RuntimeError, match="keep a clone"):
        kept.add_(1).backward()


def test_what_is_unpacked_is_checked(x):
    with saved_tensors_hooks(lambda x: x[:1], lambda x: x):
        y = x.exp()
    with pytest.raises(TypeError, match=r"float32\[2\], got float32\[1\]"):
        y.backward()
