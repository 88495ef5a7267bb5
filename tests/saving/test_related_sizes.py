"""Open sizes that must agree with each other, although no spec says so."""

import pytest
from support.exporting import exported, reloaded
from support.helpers import assert_close, normal

import imperative as paddle
from imperative import nn
from imperative.core.trees import leaves
from imperative.static import InputSpec

pytestmark = pytest.mark.filterwarnings("error")


def with_states():
    layer = nn.GRU(3, 4)
    return layer, lambda n, t: [normal(n, t, 3), normal(1, n, 4)]


def time_major():
    layer = nn.GRU(3, 4, time_major=True)
    return lambda x, ends: layer(x, None, ends), lambda n, t: [normal(t, n, 3), [t - 1] * n]


def ctc():
    def inputs(n, t):
        return [normal(t + 2, n, 3), [[1, 1, 2, 2, 1, 2, 1][:t]] * n, [t] * n, list(range(n))]

    return nn.CTCLoss(), inputs


def square_mask():
    layer = nn.MultiHeadAttention(4, 2)
    return lambda x, mask: layer(x, attn_mask=mask), lambda n, t: [normal(n, t, 4), normal(t, t)]


def mask_over_a_cache():
    def attend(x, past, mask):
        return layer(x, attn_mask=mask, cache=layer.Cache(past, past))

    layer = nn.MultiHeadAttention(4, 2)
    return attend, lambda n, t: [normal(n, n, 4), normal(n, 2, t, 2), normal(n, 1, 1, t + n)]


@pytest.mark.parametrize("make", [with_states, time_major, ctc, square_mask, mask_over_a_cache])
@pytest.mark.parametrize("served", [reloaded, exported])
def test_saved_and_exported(make, served, tmp_path):
    model, inputs = make()
    calls = [list(map(paddle.to_tensor, inputs(*sizes))) for sizes in ((3, 7), (1, 2))]
    specs = [
        InputSpec([m if m == n else None for m, n in zip(a.shape, b.shape, strict=True)], a.dtype)
        for a, b in zip(*calls, strict=True)
    ]
    run = served(model, tmp_path, specs)
    for tensors in calls:
        for got, want in zip(leaves(run(*tensors)), leaves(model(*tensors)), strict=True):
            assert_close(got, want, 1e-5, 1e-6)
