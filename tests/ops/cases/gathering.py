import numpy as np
from support.case import BOX, Case, labels

import imperative as paddle

CASES = [
    Case("masked_fill", lambda x: x.masked_fill(x > 0, 2), lambda x: np.where(x > 0, 2, x), [BOX]),
    Case("gather_nd", paddle.gather_nd, lambda x, i: x[i[:, 0], i[:, 1]], [BOX, labels(3, 7, 2)]),
    Case(
        "take_along_axis",
        lambda x, i: x.take_along_axis(i, 1),
        lambda x, i: np.take_along_axis(x, i, 1),
        [BOX, labels(4, 3, 6, 1)],
    ),
]
