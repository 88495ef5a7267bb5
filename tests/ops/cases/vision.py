import numpy as np
from support import references as ref
from support.case import Case

import imperative.nn.functional as F

WINDOW = (3, 2), (2, 1), (1, 0, 2, 1), (1, 2)  # size, stride, padding and dilation

CASES = [
    Case(
        "affine_grid",
        lambda theta: F.affine_grid(theta, [2, 1, 3, 5]),
        lambda theta: (
            np.stack(np.broadcast_arrays(np.linspace(-1, 1, 5), np.c_[-1:2], 1), -1)
            @ theta.mT[:, None]
        ),
        [(2, 2, 3)],
    ),
    Case(
        "pixel_shuffle",
        lambda x: F.pixel_shuffle(x, 2),
        lambda x: x.reshape(2, 3, 2, 2, 4, 5).transpose(0, 1, 4, 2, 5, 3).reshape(2, 3, 8, 10),
        [(2, 12, 4, 5)],
    ),
    Case(
        "unfold",
        lambda x: F.unfold(x, 2),
        lambda x: np.lib.stride_tricks.sliding_window_view(x, (3, 4), (2, 3)).reshape(2, 12, 12),
        [(2, 3, 4, 5)],
    ),
    Case(
        "unfold-large",
        lambda x: F.unfold(x, *WINDOW),
        lambda x: ref.unfold(x, *WINDOW),
        [(3, 5, 37, 39)],
    ),
    Case(
        "fold",
        lambda x: F.fold(x, (5, 6), *WINDOW),
        lambda x: ref.fold(x, (5, 6), *WINDOW),
        [(2, 12, 15)],
        is_linear=True,
    ),
]
