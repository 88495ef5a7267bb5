"""Functions that only move integers, or compute with whole numbers, keep every digit."""

import numpy as np
import pytest

import imperative as paddle
import imperative.nn.functional as F
from imperative.fluid import layers

BIG = 2**62 + 1
SIDES = [(0, 0), (0, 0), (2, 0), (1, 1)]


def doubled(x):
    return x.repeat(2, 2).repeat(2, 3)


def windows(x):
    view = np.lib.stride_tricks.sliding_window_view(x, (2, 2), (2, 3))
    return view.transpose(0, 1, 4, 5, 2, 3).reshape(1, 16, -1)


MOVES = {
    **{
        f"pad-{mode}": (
            lambda x, mode=mode: F.pad(x, [1, 1, 2, 0], mode),
            lambda x, own=own: np.pad(x, SIDES, own),
        )
        for mode, own in [
            ("constant",) * 2,
            ("reflect",) * 2,
            ("replicate", "edge"),
            ("circular", "wrap"),
        ]
    },
    "pad-value": (
        lambda x: F.pad(x, [1, 1, 2, 0], value=x.flatten()[1].item()),
        lambda x: np.pad(x, SIDES, constant_values=x.flat[1]),
    ),
    "pad-channels-last": (
        lambda x: F.pad(x, [1, 1, 2, 0], "reflect", data_format="NHWC"),
        lambda x: np.pad(x, [*SIDES[1:], (0, 0)], "reflect"),
    ),
    "interpolate": (lambda x: F.interpolate(x, scale_factor=2), doubled),
    "pixel_shuffle": (
        lambda x: F.pixel_shuffle(x, 2),
        lambda x: x.reshape(2, 2, 3, 3).transpose(2, 0, 3, 1).reshape(1, 1, 6, 6),
    ),
    "unfold": (lambda x: F.unfold(x, 2), windows),
    "embedding": (
        lambda x: F.embedding(paddle.to_tensor([2, 1]), x[0, 0], padding_idx=1),
        lambda x: np.stack([x[0, 0, 2], np.zeros_like(x[0, 0, 2])]),
    ),
    "dropout": (lambda x: F.dropout(x, training=False), lambda x: x),
    "fluid-pad": (
        lambda x: layers.pad(x, np.ravel(SIDES).tolist(), 1.0),
        lambda x: np.pad(x, SIDES, constant_values=1),
    ),
    "fluid-pad2d": (
        lambda x: layers.pad2d(x, [2, 0, 1, 1], "edge"),
        lambda x: np.pad(x, SIDES, "edge"),
    ),
    "fluid-resize": (lambda x: layers.resize_nearest(x, scale=2, align_corners=False), doubled),
    "fluid-resize-corners": (
        lambda x: layers.resize_nearest(x, [2, 2]),
        lambda x: x[..., ::2, ::2],
    ),
}


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "int64"])
@pytest.mark.parametrize("name", MOVES)
def test_moving(name, dtype):
    function, reference = MOVES[name]
    x = np.random.default_rng(0).integers(-(2**63), 2**63, (1, 4, 3, 3))
    x = x > 0 if dtype == "bool" else x.astype(dtype)
    np.testing.assert_array_equal(function(paddle.to_tensor(x)).numpy(), reference(x), strict=True)


def like(x, value):
    return paddle.full_like(x, value)


# Each is given [BIG, -2 ** 63].
ARITHMETIC = {
    "relu": (F.relu, [BIG, 0]),
    "scale": (lambda x: layers.scale(x, 1.0, 1.0), [BIG + 1, 1 - 2**63]),
    "increment": (lambda x: layers.increment(x, 1.0), [BIG + 1, 1 - 2**63]),
    "div": (lambda x: layers.elementwise_div(x, like(x, 3)), [BIG // 3, -(2**63 // 3)]),
    "floordiv": (lambda x: layers.elementwise_floordiv(x, like(x, 2)), [2**61, -(2**62)]),
    "mod": (lambda x: layers.elementwise_mod(x, like(x, 2)), [1, 0]),
    "pow": (layers.pow, [BIG, -(2**63)]),
    "round": (layers.round, [BIG, -(2**63)]),
    "clip": (lambda x: layers.clip(x, 0.0, 5e18), [BIG, 0]),
    "brelu": (lambda x: layers.brelu(x, 0.0, 5e18), [BIG, 0]),
    "matmul": (lambda x: layers.matmul(x[:1], like(x[:1], 1), alpha=-1.0), [-BIG]),
    "cumsum": (layers.cumsum, [BIG, BIG - 2**63]),
    "reduce_sum": (layers.reduce_sum, [BIG - 2**63]),
    "assign": (lambda x: layers.assign(x.numpy(), like(x, 0)), [BIG, -(2**63)]),
    "fill": (lambda x: layers.fill_constant_batch_size_like(x, [1], "int64", BIG), [BIG, BIG]),
    "one_hot": (lambda x: layers.one_hot(x[:, None] + 1, 2, True).sum(1, "int64"), [0, 0]),
    "sequence_mask": (lambda x: layers.sequence_mask(x, 2).sum(1), [2, 0]),
}


@pytest.mark.parametrize("name", ARITHMETIC)
def test_arithmetic(name):
    function, want = ARITHMETIC[name]
    got = function(paddle.to_tensor([BIG, -(2**63)]))
    assert (got.dtype, got.tolist()) == (paddle.int64, want)


def test_one_hot_does_not_take_a_huge_label_for_a_small_one():
    with pytest.raises(IndexError, match=str(2**32)):
        F.one_hot(paddle.to_tensor([2**32]), 2)


def test_one_hot_finds_its_classes():
    assert F.one_hot(paddle.to_tensor([2, 0])).tolist() == [[0, 0, 1], [1, 0, 0]]
