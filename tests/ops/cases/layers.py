"""Integers in the activations, losses and other functions of `nn` that are made of other ops."""

import numpy as np
from support.case import IntegerCase

import imperative as paddle
import imperative.nn.functional as F


def as_floats(function, prepare=lambda x, y: [y], **options):
    return IntegerCase(
        f"F.{function.__name__}", lambda x, y: function(*prepare(x, y), **options), rounds=True
    )


def moved(function, op, reference):
    return IntegerCase(f"F.{function}", lambda x, y: op(y), lambda x, y: reference(y))


def bits(x):
    return (x > 0).astype(x.dtype)


def small(x, y):
    """For sums of products, whose terms would cancel."""
    return bits(x), bits(y)


def labels(x):
    return paddle.arange(len(x))


def seeded(function):
    def call(x, y):
        paddle.seed(0)
        return function(y.astype("float32") if y.is_floating_point() else y)

    return IntegerCase(f"F.{function.__name__}", call, rounds=True)


def spelling(frames):
    return map(paddle.to_tensor, ([[1]], [frames], [1]))


def last_four(y, *shape):
    return y[0, -4:].reshape(shape)


INTEGER_CASES = [
    *map(as_floats, [F.celu, F.hardshrink, F.softshrink, F.softsign, F.tanhshrink]),
    *map(seeded, [F.rrelu, F.gumbel_softmax, F.alpha_dropout, F.feature_alpha_dropout]),
    as_floats(F.thresholded_relu),
    as_floats(F.swiglu, lambda x, y: (x, y)),
    as_floats(F.dropout1d, p=0),
    as_floats(F.dropout3d, lambda x, y: [y[None, None, None]], p=0),
    as_floats(F.local_response_norm, lambda x, y: [y.clip(max=99).clip(0), 3]),
    IntegerCase("F.rms_norm", lambda x, y: F.rms_norm(y // 4, len(y))[0], rounds=True),
    as_floats(F.pairwise_distance, lambda x, y: (x, bits(y))),
    as_floats(F.bilinear, lambda x, y: (*small(x, y), bits(x)[None])),
    as_floats(F.soft_margin_loss, lambda x, y: (x, bits(y)), reduction="none"),
    as_floats(F.multi_label_soft_margin_loss, lambda x, y: (x, bits(y)), reduction="none"),
    as_floats(F.hinge_embedding_loss, lambda x, y: (x, y), reduction="none"),
    as_floats(F.poisson_nll_loss, small),
    as_floats(F.gaussian_nll_loss, lambda x, y: (x // 4, bits(y), y.clip(1))),
    as_floats(F.log_loss, small, epsilon=0.5),
    as_floats(F.dice_loss, lambda x, y: (y.clip(0), labels(y))),
    as_floats(F.margin_cross_entropy, lambda x, y: (bits(y), labels(y))),
    as_floats(F.multi_margin_loss, lambda x, y: (y, labels(y))),
    as_floats(F.multi_label_margin_loss, lambda x, y: (y, bits(x).astype("int64"))),
    as_floats(F.cosine_embedding_loss, lambda x, y: (x, y.clip(0), bits(y[0]))),
    as_floats(F.triplet_margin_loss, lambda x, y: (bits(x), y, bits(y))),
    as_floats(F.triplet_margin_with_distance_loss, lambda x, y: (bits(x), y, bits(y))),
    as_floats(F.npair_loss, lambda x, y: (*small(x, y), bits(y[0]))),
    as_floats(F.hsigmoid_loss, lambda x, y: (bits(x), labels(x), len(x), bits(y))),
    IntegerCase(
        "F.adaptive_log_softmax_with_loss",
        lambda x, y: F.adaptive_log_softmax_with_loss(bits(x), labels(x), bits(y), [], [len(x)])[0],
        rounds=True,
    ),
    as_floats(F.ctc_loss, lambda x, y: (bits(y)[:, None], *spelling(len(y)))),
    as_floats(F.rnnt_loss, lambda x, y: (bits(y)[None, -2:][None], *spelling(1))),
    moved("maxout", lambda y: F.maxout(y[:, -4:], 2), lambda y: y[:, [-3, -1]]),
    moved("zeropad2d", lambda y: F.zeropad2d(y, 1), lambda y: np.pad(y, 1)),
    moved(
        "channel_shuffle",
        lambda y: F.channel_shuffle(last_four(y, 1, 4, 1, 1), 2).flatten(),
        lambda y: y[0, [-4, -2, -3, -1]],
    ),
    moved(
        "pixel_unshuffle",
        lambda y: F.pixel_unshuffle(last_four(y, 1, 1, 2, 2), 2).flatten(),
        lambda y: y[0, -4:],
    ),
    moved(
        "temporal_shift",
        lambda y: F.temporal_shift(last_four(y, 2, 2, 1, 1), 2, 0.5).flatten(),
        lambda y: [0, y[0, -1], y[0, -4], 0],
    ),
    moved("sequence_mask", lambda y: F.sequence_mask(y, 3), lambda y: y[..., None] > [0, 1, 2]),
    moved(
        "gather_tree",
        lambda y: F.gather_tree(y[None], paddle.zeros_like(y)[None]),
        lambda y: y[None],
    ),
]
