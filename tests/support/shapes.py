"""Strategies and checks for generated shapes, on any device."""

import numpy as np
import pytest
from hypothesis import strategies as st

import imperative as paddle
import imperative.nn.functional as F
from support import references as ref
from support.helpers import assert_close, leaf, normal


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def paddings(most):
    return st.tuples(*[st.integers(0, most)] * 4)


def assert_adjoint(out, weights, tensor, reference):
    """For a linear map f, <f(v), weights> = <v, gradient> for every v."""
    (grad,) = paddle.grad(out, tensor, paddle.to_tensor(weights), retain_graph=True)
    for seed in 5, 6:
        probe = normal(*tensor.shape, seed=seed, dtype="float64")
        allowed = 2e-5 * float(np.linalg.norm(grad.numpy())) + 1e-6
        want = np.sum(reference(probe) * weights)
        assert np.sum(probe * grad.numpy()) == pytest.approx(want, abs=allowed)


def check_conv(x_shape, weight_shape, *geometry):
    x, weight, bias = normal(*x_shape), normal(*weight_shape, seed=1), normal(weight_shape[0])
    tensors = leaf(x), leaf(weight)
    out = F.conv2d(*tensors, paddle.to_tensor(bias), *geometry, x_shape[1] // weight_shape[1])
    assert_close(out, ref.conv2d(x.astype(float), weight, bias, *geometry), 2e-5)
    dout = normal(*out.shape, seed=2)
    assert_adjoint(out, dout, tensors[0], lambda v: ref.conv2d(v, weight, None, *geometry))
    assert_adjoint(out, dout, tensors[1], lambda v: ref.conv2d(x, v, None, *geometry))
