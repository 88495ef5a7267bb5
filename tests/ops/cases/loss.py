import numpy as np
from support import references as ref
from support.case import Case, Last, labels

import imperative.nn.functional as F

WEIGHTS = np.array([0.5, 1, 2, 3])


SOFT = np.exp(ref.log_softmax(np.arange(24.0).reshape(6, 4) % 5))


def loss(name, op, reference):
    return Case(f"cross_entropy-{name}", op, reference, [(6, 4), labels(4, 6), WEIGHTS])


CASES = [
    loss("plain", lambda x, y, w: F.cross_entropy(x, y), lambda x, y, w: ref.cross_entropy(x, y)),
    loss("weighted", F.cross_entropy, ref.cross_entropy),
    loss(
        "ignoring",
        lambda x, y, w: F.cross_entropy(x, y, w, 1),
        lambda x, y, w: ref.cross_entropy(x, y, w, 1),
    ),
    loss(
        "smoothed",
        lambda x, y, w: F.cross_entropy(x, y, w, 1, label_smoothing=0.2),
        lambda x, y, w: ref.cross_entropy(x, y, w, 1, 0.2),
    ),
    loss(
        "probabilities",
        lambda x, y, w: F.cross_entropy(F.softmax(x), y, use_softmax=False),
        lambda x, y, w: ref.cross_entropy(x, y),
    ),
    loss("nll", lambda x, y, w: F.nll_loss(F.log_softmax(x), y, w), ref.cross_entropy),
    Case(
        "cross_entropy-soft",
        lambda x, y: F.cross_entropy(x, y, soft_label=True, reduction="sum"),
        lambda x, y: -(y * ref.log_softmax(x)).sum(),
        [(6, 4), SOFT],
    ),
    Case(
        "cross_entropy-pixels",
        lambda x, y: F.cross_entropy(x, y, axis=1, reduction="none"),
        lambda x, y: -np.take_along_axis(ref.log_softmax(x, 1), y, 1),
        [Last((2, 3, 4, 5)), labels(3, 2, 1, 4, 5)],
    ),
    Case(
        "cross_entropy-large",
        F.cross_entropy,
        ref.cross_entropy,
        [(2200, 30), labels(30, 2200)],
    ),
    Case(
        "cross_entropy-vocabulary",
        lambda x, y: F.cross_entropy(x, y, ignore_index=1),
        lambda x, y: ref.cross_entropy(x, y, np.ones(1029), 1),
        [(33, 1029), np.array([1028, 1, 0] * 11)],
        saved_atol=2e-6,
    ),
]
