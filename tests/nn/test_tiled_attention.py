"""The tiled kernels give what the spelt-out steps do, on shapes that end on partial tiles."""

import numpy as np
import pytest
from support.helpers import assert_close, leaf, normal

import imperative as paddle
import imperative.nn.functional as F
from imperative import nn, static
from imperative.core import devices
from imperative.distributed.fleet.utils import recompute
from imperative.nn.functional.attention import attend, attend_with_weights
from kernels_cpu.runtime import pool, threads

pytestmark = pytest.mark.exhaustive_if_emulated

# batch, queries, keys, heads, heads of keys, width, width of values, and the shape of a bias
SHAPES = {
    "one-query": (2, 1, 300, 2, 2, 20, 9, (2, 1, 1, 300)),
    "two-grouped-queries": (1, 2, 70, 4, 2, 8, 8, (4, 2, 70)),
    "short": (3, 5, 5, 2, 2, 3, 3, (5, 5)),
    "one-shared-head": (1, 70, 67, 3, 1, 5, 70, (1, 3, 70, 67)),
    "few-keys": (2, 67, 3, 1, 1, 70, 4, (2, 1, 67, 1)),
    "several-blocks": (1, 150, 160, 1, 1, 16, 16, (160,)),
}


def inputs_for(batch, queries, keys, heads, shared, width, value_width, bias_shape):
    bias = normal(*bias_shape, seed=3)
    bias[bias > 1] = -np.inf
    if bias_shape[-1] > 1:
        bias[..., keys // 8 : keys // 2] = bias[..., keys - keys // 4 :] = -np.inf
    q, k = normal(batch, queries, heads, width), normal(batch, keys, shared, width, seed=1)
    return q, k, normal(batch, keys, shared, value_width, seed=2), bias


def with_gradients(function, arrays, dtype="float32", **how):
    paddle.seed(1)
    inputs = [paddle.to_tensor(x, dtype, stop_gradient=False) for x in arrays]
    out = function(*inputs, *[None] * (4 - len(inputs)), **how)
    dout = paddle.to_tensor(normal(*out.shape, seed=4), dtype)
    return [x.numpy() for x in (out, *paddle.grad(out, inputs, dout))]


def spelt_out(*inputs, **how):
    return attend_with_weights(*inputs, **how)[0]


def assert_as_spelt_out(arrays, **how):
    with devices.on("cpu"):
        wanted = with_gradients(spelt_out, arrays, "float64", **how)
    for got, want in zip(with_gradients(attend, arrays, **how), wanted, strict=True):
        atol = 5e-6 * max(1, abs(want).max(initial=0))  # some gradients are terms that cancel to 0
        np.testing.assert_allclose(got, want, 0, atol)


@pytest.mark.parametrize(
    "how", [{}, {"is_causal": True}, {"is_causal": True, "dropout": 0.3}], ids=str
)
@pytest.mark.parametrize("count", [3, 4], ids=["plain", "biased"])
@pytest.mark.parametrize("name", SHAPES)
def test_values_and_gradients(name, count, how, device):
    assert_as_spelt_out(inputs_for(*SHAPES[name])[:count], **how)


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("bias_shape", [(700,), (600, 700)])
def test_threads_share_a_long_head(count, bias_shape, monkeypatch):
    monkeypatch.setattr(threads, "COUNT", count)
    assert_as_spelt_out(inputs_for(1, 600, 700, 1, 1, 8, 8, bias_shape), is_causal=True)


@pytest.mark.parametrize("empty", range(7))
def test_an_axis_may_be_empty(empty, device):
    sizes = [
        0 if i == empty or (empty, i) == (4, 3) else n for i, n in enumerate([2, 9, 3, 2, 2, 4, 5])
    ]
    assert_as_spelt_out(inputs_for(*sizes, (1,)))


def test_what_is_hidden_changes_no_bit(device):
    q, k, v, bias = inputs_for(2, 20, 24, 2, 2, 8, 8, (24,))
    wanted = with_gradients(attend, [q, k, v, bias])
    k[:, bias == -np.inf], v[:, bias == -np.inf] = np.inf, np.nan
    for got, want in zip(with_gradients(attend, [q, k, v, bias]), wanted, strict=True):
        np.testing.assert_array_equal(got, want)


def test_a_row_of_very_low_terms_has_the_right_gradient(device):
    q, k, v, _ = inputs_for(1, 9, 4, 1, 1, 4, 4, (1,))
    dv = with_gradients(attend, [q, k, v, np.float32([-1e30] * 4)])[3]
    assert_close(dv, normal(1, 9, 1, 4, seed=4).sum(1, keepdims=True).repeat(4, 1) / 4, atol=1e-6)


def test_any_layout_and_broadcast_batches_and_heads(device):
    q, k, v = normal(4, 6, 1, 1), normal(2, 3, 5, 4), normal(1, 5, 1, 4)
    views = [
        leaf(q).transpose([3, 1, 2, 0]),
        leaf(k).transpose([0, 2, 1, 3])[:, ::-1],
        leaf(v)[..., ::2],
    ]
    shapes = (2, 6, 3, 4), (2, 5, 3, 4), (2, 5, 3, 2)
    copies = [
        leaf(np.broadcast_to(x.numpy(), s).copy()) for x, s in zip(views, shapes, strict=True)
    ]
    assert_close(*[F.scaled_dot_product_attention(*each) for each in (views, copies)], atol=1e-7)


def test_the_result_and_the_gradients_are_all_that_is_allocated(monkeypatch):
    qkv, dout = leaf(normal(1, 1024, 3, 2, 16)), leaf(normal(1, 1024, 32))
    sizes, empty, head = [], pool.empty, 1024 * 32
    monkeypatch.setattr(pool, "scratch", lambda parts, n, dtype: np.empty(parts * n, dtype))
    monkeypatch.setattr(pool, "empty", lambda *x: sizes.append(np.prod(x[0])) or empty(*x))
    monkeypatch.setattr(threads, "COUNT", 2)
    out = F.scaled_dot_product_attention(qkv[:, :, 0], qkv[:, :, 1], qkv[:, :, 2], dropout_p=0.1)
    paddle.grad(out.reshape([1, 1024, 32]), qkv, dout)
    assert [size / head for size in sizes if size >= head] == [1, 1, 1, 1, 3]


def test_dropout_is_one_draw_and_drops_all_at_one():
    x = leaf(normal(1, 9, 2, 4))
    paddle.seed(0)
    first, second = (F.scaled_dot_product_attention(x, x, x, dropout_p=0.5) for _ in range(2))
    assert (first != second).any()
    assert paddle.get_rng_state()[0].tolist() == [0, 2]
    assert not F.scaled_dot_product_attention(x, x, x, dropout_p=1).any()


def test_recompute_repeats_dropout():
    layer, grads = nn.MultiHeadAttention(8, 2, dropout=0.5), []
    for run in layer, lambda x: recompute(layer, x):
        paddle.seed(0)
        x = leaf(normal(2, 9, 8))
        run(x).square().sum().backward()
        grads.append(x.grad.numpy())
    np.testing.assert_array_equal(*grads)


def test_dropout_is_traced():
    paddle.check_trace(nn.MultiHeadAttention(8, 2, dropout=0.5), [leaf(normal(2, 9, 8))])


def test_a_clone_for_testing_drops_nothing():
    main, array = static.Program(), normal(2, 9, 2, 4)
    with static.program_guard(main):
        x = static.data("x", [-1, -1, 2, 4])
        out = F.scaled_dot_product_attention(x, x, x, dropout_p=0.5)
    (got,) = static.Executor().run(main.clone(for_test=True), {"x": array}, [out])
    assert_close(got, F.scaled_dot_product_attention(*[leaf(array)] * 3))


@pytest.mark.parametrize(
    ("key", "value", "mask", "words"),
    [
        ((2, 5, 4, 7), (2, 5, 4, 8), (5,), r"\[2, 5, 4, 7\]"),
        ((2, 5, 3, 8), (2, 5, 3, 8), (5,), "heads divide"),
        ((2, 5, 4, 8), (2, 6, 4, 8), (5,), "a value for each key"),
        ((3, 5, 4, 8), (3, 5, 4, 8), (5,), "broadcast"),
        ((2, 5, 4, 8), (2, 5, 4, 8), (3, 4), "broadcast"),
        ((2, 5, 4, 8), (2, 5, 4, 8), (1, 1, 1, 3, 5), "broadcast"),
    ],
)
def test_wrong_shapes(key, value, mask, words):
    with pytest.raises(ValueError, match=words):
        F.scaled_dot_product_attention(*map(paddle.ones, [(2, 3, 4, 8), key, value, mask]))


def test_packed_groups_of_queries():
    qkv = leaf(normal(2, 5, 4, 3, 8))
    out, weights = F.flash_attn_qkvpacked(qkv, causal=True)
    parts = qkv[:, :, :2].flatten(2, 3), qkv[:, :, 2], qkv[:, :, 3]
    assert_close(out, F.scaled_dot_product_attention(*parts, is_causal=True))
    assert weights is None
    with pytest.raises(ValueError, match=r"group \+ 2"):
        F.flash_attn_qkvpacked(qkv[:, :, :2])
    with pytest.raises(NotImplementedError, match="rng_name"):
        F.flash_attn_qkvpacked(qkv, 0.5, rng_name="local")
