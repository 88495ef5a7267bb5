"""Attention that is spelt out splits and merges its heads without copies. Only speed shows that."""

import numpy as np
import pytest
from support.helpers import assert_close, leaf, normal

import imperative as paddle
import imperative.nn.functional as F
from imperative.core.deferred import Deferred
from imperative.ops import manipulation
from kernels_cpu import kernels

BATCH, LENGTH, HEADS, WIDTH = 2, 70, 3, 40


def block(x, weight, bias, projection):
    qkv = F.linear(x, weight, bias).reshape([BATCH, LENGTH, 3, HEADS, WIDTH])
    query, key, value = (qkv.transpose([2, 0, 3, 1, 4])[i] for i in range(3))
    y = (query @ key.transpose([0, 1, 3, 2]) * 0.01) @ value
    return y.transpose([0, 2, 1, 3]).reshape([BATCH, LENGTH, -1]) @ projection


def results():
    shapes = (BATCH, LENGTH, 9), (9, 3 * HEADS * WIDTH), (3 * HEADS * WIDTH,), (HEADS * WIDTH, 50)
    inputs = [leaf(normal(*shape, seed=seed)) for seed, shape in enumerate(shapes)]
    out = block(*inputs)
    return [out, *paddle.grad(out, inputs, paddle.to_tensor(normal(*out.shape, seed=9)))]


def test_no_large_copy_is_made_and_no_bit_changes(monkeypatch):
    sizes, copy = [0], kernels.copy
    with monkeypatch.context() as patch:
        patch.setattr(kernels, "copy", lambda x, **how: sizes.append(x.size) or copy(x, **how))
        got = results()
    assert max(sizes) < BATCH * LENGTH * HEADS * WIDTH
    monkeypatch.setattr(manipulation, "SMALL", 2**62)
    for each, want in zip(got, results(), strict=True):
        np.testing.assert_array_equal(each.numpy(), want.numpy())


@pytest.fixture
def pair():
    """Heads, and their merger, which as in Paddle is a copy."""
    values = leaf(normal(BATCH, LENGTH, HEADS, WIDTH)).transpose([0, 2, 1, 3])
    heads = paddle.eye(LENGTH) @ values
    merged = heads.transpose([0, 2, 1, 3]).reshape([BATCH, LENGTH, -1])
    assert type(merged._data) is Deferred
    return heads, merged


@pytest.mark.parametrize("written", [0, 1])
@pytest.mark.parametrize("write", [paddle.Tensor.zero_, lambda x: x[1].scale_(0)])
def test_a_write_to_one_side_stays_there(pair, written, write):
    want = normal(BATCH, LENGTH, HEADS, WIDTH)
    write(pair[written])
    assert not pair[written].numpy()[1].any()
    kept = pair[0].transpose([0, 2, 1, 3]) if written else pair[1]
    np.testing.assert_array_equal(kept.numpy().ravel(), want.ravel())


def test_a_gradient_reads_the_values_from_before_a_write(pair):
    heads, merged = pair
    weight = leaf(normal(HEADS * WIDTH, 1))
    total = (merged @ weight).sum()
    heads.detach().zero_()
    want = normal(BATCH, LENGTH, HEADS, WIDTH).sum((0, 1), float).ravel()
    assert_close(paddle.grad(total, weight)[0], want[:, None], atol=1e-5)


def test_views_under_no_grad_share_memory_each_time():
    for _ in range(2):  # the second time takes the fast path
        x = paddle.zeros([2, 3, 4])
        with paddle.no_grad():
            x.reshape([6, 4]).transpose([1, 0])[1].fill_(1)
            x.transpose([2, 1, 0]).reshape([-1]).fill_(2)  # a copy
        assert x.tolist() == [[[0, 1, 0, 0]] * 3] * 2


def test_the_gradient_of_tied_embeddings_has_their_layout():
    x, weight = paddle.to_tensor(normal(2, 20, 70)), leaf(normal(300, 70))
    (grad,) = paddle.grad(paddle.matmul(x, weight, transpose_y=True).square().sum(), weight)
    assert grad._data.flags.c_contiguous
