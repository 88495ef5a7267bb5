"""Sums, ReLUs and their gradients move into the epilogues of large convolutions."""

from collections import Counter

import numpy as np
import pytest
from support.helpers import normal

import imperative as paddle
import imperative.nn.functional as F
from imperative import nn, static
from imperative.core.dispatch import run_kernel
from imperative.core.tensor import wrap
from imperative.ops.fused import MergedConv2d


def merges(forward, channels, is_trained=True):
    """Those of an optimized program, which must keep every bit."""
    shape, main, startup = (2, channels, 22, 23), static.Program(), static.Program()
    paddle.enable_static()
    try:
        with static.program_guard(main, startup):
            fetches = [forward(nn.Conv2D(channels, channels, 1)(static.data("x", shape)))]
            if is_trained:
                fetches += [grad for _, grad in static.append_backward(fetches[0].square().sum())]
        executor, images = static.Executor(), normal(*shape)
        images[0, :, :9] = 1e4  # which leaks in Winograd's tiles
        executor.run(startup)
        plain, fused = (
            static.CompiledProgram(main, static.BuildStrategy(fuse_epilogues=is_on))
            for is_on in (False, True)
        )
        results = [executor.run(each, {"x": images}, fetches) for each in (plain, fused)]
    finally:
        paddle.disable_static()
    for got, want in zip(*results, strict=True):
        np.testing.assert_array_equal(got, want, strict=True)
    return Counter(
        op.attributes["merge"] for op in fused.optimized(fetches).ops if op.op is MergedConv2d
    )


@pytest.mark.parametrize(("taps", "groups"), [(1, 1), (3, 1), (3, 35)])
def test_a_residual_block(taps, groups):
    def block(x):
        first, second = (nn.Conv2D(35, 35, taps, padding="SAME", groups=groups) for _ in range(2))
        return F.relu(x * 2 + second(F.relu(first(x))))

    assert merges(block, 35) == {"add_relu": 1, "relu_grad": 1, "add": 1}


def test_with_running_statistics():
    def block(x):
        layers = nn.Sequential(
            nn.Conv2D(32, 32, 3, padding=1), nn.BatchNorm2D(32, use_global_stats=True)
        )
        return F.relu(layers(x * 2) + x)

    assert merges(block, 32, is_trained=False) == {"add_relu": 1}


def test_a_convolution_does_not_overwrite_its_own_input():
    assert merges(lambda x: x + nn.Conv2D(32, 32, 3, padding=1)(x), 32, False) == {"add": 1}


def test_transposed_convolutions():
    def decoder(x):
        return nn.Conv2DTranspose(17, 3, 4, 2, 1)(F.relu(nn.Conv2DTranspose(17, 17, 2, 2)(x)))

    assert merges(decoder, 17) == {"relu": 1, "relu_grad": 1}


@pytest.mark.parametrize("merge", ["add", "add_relu", "relu_grad"])
def test_in_place_on_each_device(merge, device):
    x, other = (F.max_pool2d(paddle.to_tensor(normal(1, 3, 4, 5, seed=n)), 1) for n in range(2))
    inputs = other, x, paddle.to_tensor(normal(3, 3, 1, 1)), *[None] * 5
    how = {"stride": (1, 1), "padding": (0,) * 4, "dilation": (1, 1), "x_shape": None}
    how |= {"merge": merge, "epsilon": 0.0}
    want = MergedConv2d.decompose(*inputs, **how).tolist()
    arrays = [each if each is None else each._data for each in inputs]
    assert wrap(run_kernel(MergedConv2d, arrays, how | {"into": arrays[0]}, False)).tolist() == want
