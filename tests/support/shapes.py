"""Strategies and checks for generated shapes, on any device."""

import contextlib
import math
from unittest import mock

import numpy as np
import pytest
from hypothesis import strategies as st

import imperative as paddle
import imperative.nn.functional as F
from kernels_cpu import convolution
from kernels_cpu.convolution import (
    col2im,
    depthwise,
    direct_plan,
    planar,
    pointwise,
    trimmed,
    winograd,
)
from kernels_cpu.runtime import threads
from support import references as ref
from support.helpers import assert_close, leaf, normal, rounding


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def paddings(most):
    return st.tuples(*[st.integers(0, most)] * 4)


@contextlib.contextmanager
def divided(parts, band_pixels=256):
    """Make even the smallest job split as a large one would."""
    with (
        mock.patch.multiple(threads, COUNT=parts, GRAIN=1),
        mock.patch.object(direct_plan, "BAND_PIXELS", band_pixels),
        mock.patch.object(depthwise, "BAND_PIXELS", band_pixels),
        mock.patch.object(col2im, "BAND_SIZE", 100 * band_pixels),
    ):
        convolution.forget_choices()
        try:
            yield
        finally:
            convolution.forget_choices()


def only(algorithm):
    """Makes an algorithm cost nothing wherever it applies, and rules out its rivals."""

    def biased(cost):
        return lambda *job: 0 if cost is algorithm and cost(*job) < math.inf else math.inf

    costs = winograd.winograd_cost, col2im.col2im_cost, planar.planar_cost, trimmed.trimmed_cost
    costs += (pointwise.pointwise_cost,)
    return mock.patch.multiple(convolution, **{cost.__name__: biased(cost) for cost in costs})


def spying(kind, method):
    return mock.patch.object(kind, method, autospec=True, side_effect=getattr(kind, method))


def assert_same_slopes(grad, slope):
    """Along random directions, which shows many small errors that each element could excuse."""
    for seed in 5, 6:
        probe = normal(*grad.shape, seed=seed, dtype="float64")
        allowed = 2e-5 * float(np.linalg.norm(grad)) + 1e-6
        assert np.sum(probe * grad) == pytest.approx(slope(probe), abs=allowed)


def check_conv(x_shape, weight_shape, *geometry, spread=lambda depth: 0):
    """`spread` gives an algorithm's further error, from the number of terms in a pass's sums."""

    def reference(x, weight, bias, dout):
        x, weight, dout = (each.astype(float) for each in (x, weight, dout))
        return ref.conv2d(x, weight, bias, *geometry), *ref.conv2d_grads(x, weight, dout, *geometry)

    x, weight, bias = normal(*x_shape), normal(*weight_shape, seed=1), normal(weight_shape[0])
    tensors = leaf(x), leaf(weight)
    out = F.conv2d(*tensors, paddle.to_tensor(bias), *geometry, x_shape[1] // weight_shape[1])
    arrays = x, weight, bias, normal(*out.shape, seed=2)
    results = out, *paddle.grad(out, tensors, paddle.to_tensor(arrays[3]))
    wanted = reference(*arrays)
    depths = weight[0].size, weight[:, 0].size, out.size / len(weight)
    for got, want, terms, depth in zip(
        results, wanted, reference(*map(abs, arrays)), depths, strict=True
    ):
        assert_close(got, want, 2e-5, rounding(terms) + spread(depth))
    for got, want in zip(results[1:], wanted[1:], strict=True):
        assert_same_slopes(got.numpy(), lambda v, want=want: np.sum(v * want))
