import numpy as np
from support.case import BOX, LARGE, Case, Last

import imperative.nn.functional as F


def prelu(name, shape, slopes, aligned):
    return Case(
        f"prelu-{name}",
        F.prelu,
        lambda x, w: np.where(x > 0, x, x * w.reshape(aligned)),
        [shape, slopes],
    )


CASES = [
    Case("relu6", lambda x: F.relu6(5 * x), lambda x: np.clip(5 * x, 0, 6), [(6, 5)]),
    Case("swish", F.swish, lambda x: x / (1 + np.exp(-x)), [(3, 5)]),
    Case("leaky_relu", F.leaky_relu, lambda x: np.maximum(x, x / 100), [(3, 5)]),
    prelu("shared", (3, 4), (1,), ()),
    prelu("channels", (2, 3, 4, 5), (3,), (3, 1, 1)),
    prelu("channels-last", Last(LARGE), (37,), (37, 1, 1)),
    prelu("elements", Last((2, 3, 4, 5)), (3, 4, 5), (3, 4, 5)),
    Case("elu", F.elu, lambda x: np.where(x > 0, x, np.expm1(x)), [BOX]),
    Case("mish", F.mish, lambda x: x * np.tanh(np.logaddexp(x, 0)), [BOX]),
    Case(
        "gelu-tanh",
        lambda x: F.gelu(x, True),
        lambda x: x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2,
        [BOX],
    ),
    Case("softplus", F.softplus, lambda x: np.logaddexp(x, 0), [BOX]),
    Case(
        "hardswish",
        lambda x: F.hardswish(3 * x),
        lambda x: 3 * x * (3 * x + 3).clip(0, 6) / 6,
        [BOX],
    ),
]
