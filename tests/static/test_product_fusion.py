"""Products that take over the elementwise op after them."""

import numpy as np
import pytest
from support.helpers import leaf, normal

import imperative as paddle
import imperative.nn.functional as F
from imperative import nn, static


def compared(main, feed, fetches):
    """The fused program's products, once it is seen to give the plain one's bits."""
    on, off = (
        static.CompiledProgram(main, static.BuildStrategy(fuse_epilogues=fuses))
        for fuses in (True, False)
    )
    np.testing.assert_equal(*(static.Executor().run(each, feed, fetches) for each in (on, off)))
    fused = [op for op in on.optimized(fetches).ops if op.type in ("fused_matmul", "matmul_gelu")]
    return [op.attributes.get("epilogue", op.type) for op in fused]


@pytest.mark.parametrize(
    ("activation", "inferring", "training"),
    [(F.relu, "relu", ["relu", "relu_grad"]), (F.gelu, "gelu", ["matmul_gelu", "gelu_grad"])],
)
def test_a_feed_forward_block(activation, inferring, training):
    widen, narrow, main = nn.Linear(64, 96), nn.Linear(96, 64), static.Program()
    with static.program_guard(main):
        x = static.data("x", [3, 100, 64])
        out = x + narrow(activation(widen(x)))
        grads = [grad for _, grad in static.append_backward(out.sin().mean())]
    feed = {"x": normal(*x.shape)}
    assert compared(main, feed, [out]) == [inferring, "add"]
    assert compared(main, feed, grads) == [training[0], "add", training[1]]


def test_a_product_that_is_fetched_or_broadcast_stays():
    layer, main = nn.Linear(64, 64), static.Program()
    with static.program_guard(main):
        x = static.data("x", [300, 64])
        product, other = layer(x), layer(x)
        fetches = [product, F.relu(product), layer(x) + x[0], other + other]
    assert compared(main, {"x": normal(*x.shape)}, fetches) == []


def test_sequential_joins_linear_and_relu(kernel_calls):
    layer, x, results = nn.Linear(24, 96), leaf(normal(2, 100, 24)), []
    for function in nn.Sequential(layer, nn.ReLU()), lambda x: F.relu(layer(x)):
        out = function(x)
        grads = paddle.grad(out.sin().sum(), [x, *layer.parameters()])
        results.append([each.numpy() for each in (out, *grads)])
    assert (kernel_calls["fused_matmul"], kernel_calls["relu"]) == (1, 1)
    np.testing.assert_equal(*results)
    with pytest.raises(ValueError, match=r"\[2, 100, 23\] and \[24, 96\]"):
        nn.Sequential(layer, nn.ReLU())(x[..., 1:])
