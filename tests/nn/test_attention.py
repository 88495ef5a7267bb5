"""What a mask hides has no effect, forward or backward, and a query that sees nothing gives 0."""

import numpy as np
import pytest
from support.exporting import exported, reloaded
from support.helpers import assert_close, leaf, normal

import imperative as paddle
import imperative.nn.functional as F
from imperative import nn

SPOILERS = [1e12, -3e38, np.inf, np.nan]
MASKS = {
    "bool": lambda seen: seen,
    "int64": lambda seen: seen * 7,
    "uint8": lambda seen: seen.astype("uint8"),
    "float32": lambda seen: np.where(seen, 0, -np.inf).astype("float32"),
    "float64": lambda seen: np.where(seen, 0, -np.inf),
}
pytestmark = pytest.mark.exhaustive_if_emulated
every_mask = pytest.mark.parametrize("as_mask", MASKS.values(), ids=MASKS)
every_spoiler = pytest.mark.parametrize("spoiler", SPOILERS)
# Query 1 sees no key, and no query sees key 2.
SEEN = np.array([[1, 1, 0, 0, 1], [0, 0, 0, 0, 0], [0, 1, 0, 1, 1]], bool)


def reference(q, k, v, seen, dout):
    """The result and the three gradients in float64, a query at a time, from what it sees."""
    q, k, v = (x.astype(float) for x in (q, k, v))
    out, (dq, dk, dv) = np.zeros(dout.shape), map(np.zeros_like, (q, k, v))
    scale = q.shape[1] ** -0.5
    for i, keys in enumerate(seen):
        if keys.any():
            powers = np.exp(k[keys] @ q[i] * scale)
            weights, along = powers / powers.sum(), v[keys] @ dout[i]
            dscores = weights * (along - weights @ along) * scale
            out[i], dq[i] = weights @ v[keys], dscores @ k[keys]
            dk[keys] += np.outer(dscores, q[i])
            dv[keys] += np.outer(weights, dout[i])
    return out, dq, dk, dv


def one_head(*arrays):
    return [leaf(x[None, :, None]) for x in arrays]


def with_gradients(arrays, dout, **how):
    inputs = one_head(*arrays)
    out = F.scaled_dot_product_attention(*inputs, **how)
    return [x[0, :, 0] for x in (out, *paddle.grad(out, inputs, one_head(dout)))]


def spoiled(spoiler):
    q, k, v = normal(3, 4), normal(5, 4), normal(5, 4, seed=1)
    q[1] = k[2] = v[2] = spoiler
    return q, k, v


@every_mask
@every_spoiler
def test_hidden_keys_values_and_queries_have_no_effect(as_mask, spoiler, device):
    arrays, dout = spoiled(spoiler), normal(3, 4, seed=2)
    results = with_gradients(arrays, dout, attn_mask=paddle.to_tensor(as_mask(SEEN)))
    for got, want in zip(results, reference(*arrays, SEEN, dout), strict=True):
        assert_close(got, want, atol=5e-7)
        assert not got.numpy()[want == 0].any()


@every_spoiler
@pytest.mark.parametrize("part", [0, 1, 2], ids=["query", "key", "value"])
def test_the_future_does_not_reach_the_past(part, spoiler, device):
    arrays, dout = [normal(21, 4, seed=i) for i in range(3)], normal(21, 4, seed=3)
    arrays[part][-1], dout[-1] = spoiler, 0
    wanted = reference(*(x[:-1] for x in arrays), np.tri(20, dtype=bool), dout[:-1])
    for got, want in zip(with_gradients(arrays, dout, is_causal=True), wanted, strict=True):
        assert_close(got[:-1], want, atol=1e-6)


@pytest.mark.parametrize(("part", "spoiler"), [(1, np.nan), (2, np.nan), (2, np.inf)])
def test_what_is_seen_is_not_cleaned(part, spoiler, device):
    arrays = [normal(3, 4, seed=i) for i in range(3)]
    arrays[part][1, 0] = spoiler
    out = F.scaled_dot_product_attention(*one_head(*arrays), is_causal=True).numpy()[0, :, 0]
    assert np.isfinite(out[0]).all()
    np.testing.assert_array_equal(out[1:, 0], spoiler)


def test_a_key_is_seen_however_low_its_score():
    q, k, v = one_head(*map(np.float32, ([[1e6]], [[-1e6], [1]], [[3], [5]])))
    out = F.scaled_dot_product_attention(q, k, v, paddle.to_tensor([True, False]))
    assert out.item() == 3


def test_groups_of_query_heads_share_keys_and_values():
    q, k, v = normal(1, 3, 4, 2), normal(1, 3, 2, 2), normal(1, 3, 2, 2, seed=1)
    inputs = [paddle.to_tensor(x) for x in (q, k, v)]
    out = F.scaled_dot_product_attention(*inputs, is_causal=True)
    for head in range(4):
        own = q[0, :, head], k[0, :, head // 2], v[0, :, head // 2]
        want = reference(*own, np.tri(3, dtype=bool), np.zeros((3, 2)))[0]
        assert_close(out[0, :, head], want, atol=2e-7)
    with pytest.raises(ValueError, match="broadcast"):
        F.scaled_dot_product_attention(*inputs, enable_gqa=False)


def test_second_derivatives_of_a_query_that_sees_nothing_are_zero():
    inputs = one_head(*spoiled(1.0))
    out = F.scaled_dot_product_attention(*inputs, paddle.to_tensor(SEEN))
    grads = paddle.grad(out.square().sum(), inputs, create_graph=True)
    seconds = paddle.grad([grad.square() for grad in grads], inputs)
    assert all(x.isfinite().all() for x in seconds)
    assert not seconds[0][0, 1].any()


@pytest.mark.parametrize("convert", [reloaded, exported])
def test_a_saved_model_hides_as_much(convert, tmp_path):
    arrays = spoiled(np.nan)
    inputs = [*(x.detach() for x in one_head(*arrays)), paddle.to_tensor(SEEN)]
    model = convert(lambda *x: [F.scaled_dot_product_attention(*x)], tmp_path, inputs)
    want = reference(*arrays, SEEN, np.zeros((3, 4)))[0]
    assert_close(model(*inputs)[0][0, :, 0], want, atol=5e-7)


@every_mask
def test_multi_head_attention_gives_no_weight_to_what_is_hidden(as_mask):
    layer = nn.MultiHeadAttention(4, 2, need_weights=True)
    layer.out_proj.bias.set_value(normal(4))
    memory = normal(1, 5, 4)
    memory[0, 2] = 1e20
    query, memory = leaf(normal(1, 3, 4)), leaf(memory)
    out, weights = layer(query, memory, memory, paddle.to_tensor(as_mask(SEEN)))
    out.sum().backward()
    assert not weights.numpy()[..., ~SEEN].any()
    assert out[0, 1].tolist() == normal(4).tolist()
    assert not memory.grad[0, 2].any()
    assert all(p.grad.isfinite().all() for p in layer.parameters())


@every_spoiler
def test_a_transformer_ignores_its_padding(spoiler):
    model = nn.Transformer(4, 2, 2, 2, 8, dropout=0)
    source, target = normal(1, 5, 4), paddle.to_tensor(normal(1, 3, 4))
    future = model.generate_square_subsequent_mask(3)
    want = model(paddle.to_tensor(source[:, :3]), target, None, future)
    source[:, 3:] = spoiler
    is_token = paddle.arange(5) < 3
    assert_close(model(paddle.to_tensor(source), target, is_token, future, is_token), want, 1e-4)
