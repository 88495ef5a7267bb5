"""`x[:, :1] = layer(x[:, :1])` overwrites what the layer saved for its gradient."""

import pytest
from support.helpers import assert_close, leaf, normal

import imperative as paddle
from imperative import nn


@pytest.mark.parametrize("is_traced", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LayerNorm(4),
        lambda: nn.Conv2D(1, 1, 3, padding=1),
        lambda: nn.BatchNorm2D(1),
        lambda: nn.Linear(4, 4),
        lambda: paddle.sin,
    ],
)
def test_the_gradient_is_that_of_the_old_values(make, is_traced):
    layer, x = make(), leaf(normal(2, 3, 4, 4))
    leaves = [x, layer.weight] if isinstance(layer, nn.Layer) else [x]

    def joined(x):
        return paddle.concat([layer(x[:, :1]), x[:, 1:]], 1)

    def written(x):
        x = x.clone()
        x[:, :1] = layer(x[:, :1])
        return x

    written = paddle.jit.to_static(written) if is_traced else written
    weights = paddle.to_tensor(normal(2, 3, 4, 4, seed=1))
    for _ in range(2):
        got, want = (paddle.grad(function(x), leaves, weights) for function in (written, joined))
        for pair in zip(got, want, strict=True):
            assert_close(*pair, atol=1e-6)


def test_a_write_that_spoils_a_gradient_is_quoted():
    def block(x):
        out = nn.GroupNorm(1, 2)(x)
        x[:, :1] = 0
        return out

    out = block(leaf(normal(1, 2, 2, 2)) * 2)
    quoted = r"test_writing_over_a_slice.py:\d+ in block: x\[:, :1\] = 0\n"
    with pytest.raises(RuntimeError, match=f"(?s)gradient of group_norm.*{quoted}"):
        out.sum().backward()


def test_a_live_graph_is_remembered_among_many_dead_ones():
    data, weight = paddle.ones([2, 1]), leaf([1.0])
    kept = data[0] * weight
    for _ in range(500):
        data[1] * weight
    assert len(data._storage._readers) < 50
    data.zero_()
    assert paddle.grad(kept, weight)[0].item() == 1
