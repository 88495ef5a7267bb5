import numpy as np
from support.case import LARGE, Case, Last

import imperative as paddle

CASES = [
    Case(
        "concat",
        lambda *x: paddle.concat(x, 1),
        lambda *x: np.concatenate(x, 1),
        [Last((2, 3, 4, 5)), (2, 0, 4, 5), (2, 1, 4, 5)],
    ),
    Case("stack", lambda *x: paddle.stack(x, -1), lambda *x: np.stack(x, -1), [(2, 3), (2, 3)]),
    Case(
        "split",
        lambda x: x.split([1, -1, 2], 1),
        lambda x: np.split(x, [1, 5], 1),
        [(2, 7)],
        outputs=3,
    ),
    Case("chunk", lambda x: x.chunk(3), lambda x: np.split(x, 3), [(6, 2)], outputs=3),
    Case("stack-inner", lambda *x: paddle.stack(x, 1), lambda *x: np.stack(x, 1), [(2, 3), (2, 3)]),
    Case(
        "concat-two-layouts",
        lambda *x: paddle.concat(x, 1),
        lambda *x: np.concatenate(x, 1),
        [LARGE, Last(LARGE)],
    ),
]
