import numpy as np
from support.case import BOX, Case, Positive, labels

import imperative.nn.functional as F


def logistic(x):
    return 1 / (1 + np.exp(-x))


BITS = labels(2, *BOX).astype(float)


CASES = [
    Case("mse_loss", F.mse_loss, lambda x, y: np.mean((x - y) ** 2), [(4, 3), (4, 3)]),
    Case(
        "l1_loss",
        lambda x, y: F.l1_loss(x, y, "sum"),
        lambda x, y: np.abs(x - y).sum(),
        [(4, 3), (3,)],
    ),
    *(
        Case(
            name,
            op,
            lambda x, y: -np.mean(y * np.log(logistic(x)) + (1 - y) * np.log(logistic(-x))),
            [BOX, BITS],
        )
        for name, op in [
            ("bce", lambda x, y: F.binary_cross_entropy(x.sigmoid(), y)),
            ("bce-logits", F.binary_cross_entropy_with_logits),
        ]
    ),
    Case(
        "focal",
        lambda x, y: F.sigmoid_focal_loss(x, y, alpha=0.5, gamma=0.5, reduction="none"),
        lambda x, y: -np.log(logistic((2 * y - 1) * x)) * np.sqrt(logistic((1 - 2 * y) * x)) / 2,
        [BOX, BITS],
    ),
    Case("kl_div", F.kl_div, lambda x, y: np.mean(y * (np.log(y) - x)), [BOX, Positive(BOX)]),
    Case(
        "smooth_l1",
        F.smooth_l1_loss,
        lambda x, y: np.where(abs(x - y) < 1, (x - y) ** 2 / 2, abs(x - y) - 0.5).mean(),
        [BOX, BOX],
    ),
]
