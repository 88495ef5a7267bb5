"""Activations, padding, dropout, normalization and the layers that move channels."""

import functools

import numpy as np
from support.api_table import Row

import imperative as paddle

nn, F = paddle.nn, paddle.nn.functional
ROWS_OF_4, IMAGES, VOLUMES = (3, 4), (2, 4, 4, 6), (1, 2, 3, 4, 3)


def layer(name, *args, on=(ROWS_OF_4,), variant="", **options):
    make = functools.partial(getattr(nn, name), *args)
    return Row(f"nn.{name}{variant}", make, list(on), is_layer=True, **options)


def evaluating(name, shape):
    def run(x):
        made = getattr(nn, name)()
        made.eval()
        return made(x) * 1

    return Row(f"nn.{name}", run, [shape])


def by_frequency(table):
    embedding = nn.Embedding(4, 2, padding_idx=0, scale_grad_by_freq=True)
    embedding.weight.set_value(table)
    out = embedding(paddle.to_tensor([[1, 3, 1], [0, 1, 3]]))
    (out * paddle.arange(6.0).reshape([2, 3, 1])).sum().backward()
    return out, embedding.weight.grad


class BeamSearch(nn.Layer):
    def __init__(self):
        super().__init__()
        self.cell, self.embedding, self.head = (
            nn.LSTMCell(3, 4),
            nn.Embedding(5, 3),
            nn.Linear(4, 5),
        )

    def forward(self, hidden, memory):
        decoder = nn.BeamSearchDecoder(self.cell, 0, 1, 3, self.embedding, self.head)
        return nn.dynamic_decode(decoder, (hidden, memory), 4, return_length=True)


class Countdown:
    """A decoder whose sequences end one after another."""

    tracks_own_finished = False

    def initialize(self, inits):
        return None, inits, inits[:, 0] < 0

    def step(self, time, inputs, states, by):
        return states * time.astype("float32"), states - by, None, states[:, 0] <= by

    def finalize(self, outputs, final_states, sequence_lengths):
        return -outputs, final_states


_ACTIVATIONS = [
    *(
        Row(f"F.{name}", getattr(F, name), [ROWS_OF_4])
        for name in ("celu", "hardshrink", "softshrink", "softsign", "tanhshrink", "swiglu")
    ),
    Row("F.thresholded_relu", F.thresholded_relu, [ROWS_OF_4]),
    Row("F.swiglu-pair", F.swiglu, [ROWS_OF_4, ROWS_OF_4]),
    Row("F.maxout", lambda x: F.maxout(x, 2), [IMAGES]),
    Row("F.rrelu", lambda x: F.rrelu(x, 0.1, 0.4, training=False), [ROWS_OF_4]),
    Row(
        "F.shrinking-at-the-threshold",
        lambda x: [F.hardshrink(x), F.softshrink(x), F.thresholded_relu(x, 0.5)],
        [np.float32([-0.5, 0.5])],
    ),
    layer("CELU", 0.3),
    layer("GLU"),
    layer("Hardshrink", 0.8),
    layer("Softshrink", 0.2),
    layer("Softsign"),
    layer("Tanhshrink"),
    layer("ThresholdedReLU", 0.3, -2.0),
    layer("Maxout", 3, -1, on=[IMAGES]),
    layer("Softmax2D", on=[(3, 2, 2)]),
    evaluating("RReLU", ROWS_OF_4),
]

_PADDING = [
    *(
        layer(f"{kind}Pad{rank}D", [1, 2, 0, 1, 2, 1][: 2 * rank], *value, on=[VOLUMES[: rank + 2]])
        for kind, *value in [
            ("Zero",), ("Constant", 1.5), ("Reflection",), ("Replication",), ("Circular",)
        ]
        for rank in (1, 2, 3)
    ),
    layer("Pad3D", 1, "replicate", 0.0, "NDHWC", on=[VOLUMES]),
    layer("ZeroPad2D", [1, 0, 2, 0], on=[(2, 2, 3)], variant="-one-image"),
    Row("F.zeropad2d", lambda x: F.zeropad2d(x, [1, 0, 2, 1], "NHWC"), [(1, 2, 3, 2)]),
]  # fmt: skip

_CHANNELS = [
    Row("F.channel_shuffle", lambda x: F.channel_shuffle(x, 2), [(2, 6, 2, 3)]),
    Row("F.pixel_unshuffle", lambda x: F.pixel_unshuffle(x, 2), [(2, 2, 4, 6)]),
    Row("F.temporal_shift", lambda x: F.temporal_shift(x, 3, 0.3), [(6, 5, 1, 2)]),
    Row(
        "F.temporal_shift-last",
        lambda x: F.temporal_shift(x, 2, data_format="NHWC"),
        [(2, 1, 2, 4)],
    ),
    Row("F.local_response_norm", lambda x: F.local_response_norm(x, 4, 0.5), [(2, 5, 3)]),
    layer("LocalResponseNorm", 3, 0.5, 0.6, 2.0, "NHWC", on=[(1, 2, 2, 4)]),
    layer("ChannelShuffle", 3, "NHWC", on=[(1, 2, 2, 6)]),
    layer("PixelUnshuffle", 2, "NHWC", on=[(1, 4, 2, 3)]),
]

ROWS = [
    *_ACTIVATIONS,
    *_PADDING,
    *_CHANNELS,
    evaluating("Dropout3D", VOLUMES),
    evaluating("AlphaDropout", ROWS_OF_4),
    evaluating("FeatureAlphaDropout", ROWS_OF_4),
    Row("F.dropout1d", lambda x: F.dropout1d(x, training=False) * 1, [ROWS_OF_4]),
    Row("nn.Embedding-by-frequency", by_frequency, [(4, 2)], differentiable=False),
    Row("F.bilinear", F.bilinear, [(2, 3), (2, 4), (5, 3, 4)]),
    layer("Bilinear", 3, 4, 2, on=[(2, 3), (2, 4)]),
    Row("F.pairwise_distance", F.pairwise_distance, [ROWS_OF_4, (4,)]),
    layer("PairwiseDistance", 3.0, 0.1, True, on=[ROWS_OF_4, ROWS_OF_4]),
    layer("Unflatten", -1, [2, -1]),
    # Paddle's gradient is not that of its result.
    layer("SpectralNorm", [2, 3, 2], 1, 2, on=[(2, 3, 2)], recorded_grad=False),
    Row("nn.BeamSearchDecoder", BeamSearch, [ROWS_OF_4] * 2, is_layer=True, differentiable=False),
    Row(
        "nn.dynamic_decode",
        lambda x: nn.dynamic_decode(Countdown(), x, None, True, True, return_length=True, by=1),
        [np.float32([[1, 5], [3, 7]])],
    ),
    Row("F.sequence_mask", F.sequence_mask, [np.int64([[2, 0], [1, 3]])]),
    Row("F.sequence_mask-maxlen", lambda x: F.sequence_mask(x, 2, "float32"), [np.int32([1, 3])]),
    Row("F.gather_tree", F.gather_tree, [*np.random.RandomState(0).randint(0, 3, (2, 4, 2, 3))]),
]
